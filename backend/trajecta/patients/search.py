"""Patient search by a substring of the id or name, or by measure.

No index common to both databases supports substring search, and an index on measure would slow imports. So each process
caches the searched text and scans it.
"""

import bisect
import heapq
import itertools
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

from sqlalchemy import Connection, Engine, Executable, Select, select, union_all

from trajecta.db.scope import get_scope, unrestricted
from trajecta.patients.repository import PATIENT_EXISTS, get_data_revision
from trajecta.patients.tables import changes, merges, observations, patient_fields, patients, writes
from trajecta.records.rows import normalize_patient_id

_BLOCK_SIZE = 1024


class _TextBlock:
    """The concatenated search texts of a range of patient keys."""

    def __init__(self, texts: dict[int, str]) -> None:
        self.texts = texts
        self.keys = sorted(texts)
        self.joined = "".join(texts[key] for key in self.keys)
        self.ends = list(itertools.accumulate(len(texts[key]) for key in self.keys))

    def find_keys(self, text: str) -> Iterator[int]:
        start = 0
        while (offset := self.joined.find(text, start)) >= 0:
            index = bisect.bisect_right(self.ends, offset)
            yield self.keys[index]
            start = self.ends[index]


class _SearchIndex:
    """A cached search text per patient, reloaded after a write to that patient. For read transactions only."""

    def __init__(self, build_query: Callable[[Select[Any]], Executable]) -> None:
        self.build_query = build_query
        self.cache: weakref.WeakKeyDictionary[Engine, tuple[int, dict[int, _TextBlock]]] = weakref.WeakKeyDictionary()
        self.lock = threading.Lock()

    def find_keys(self, connection: Connection, text: str, after_key: int) -> Iterator[int]:
        """Yield matching keys in order. The cache spans all scopes and snapshots, so verify them in the database."""
        blocks = [block for block in self._get_blocks(connection) if block.keys[-1] > after_key]
        return (key for block in blocks for key in block.find_keys(text) if key > after_key)

    @unrestricted()
    def _get_blocks(self, connection: Connection) -> list[_TextBlock]:
        revision = get_data_revision(connection)
        with self.lock:
            cached_revision, blocks = self.cache.get(connection.engine, (0, {}))
            if revision > cached_revision:
                for block_index, texts in self._load_changed_texts(connection, cached_revision).items():
                    previous = blocks[block_index].texts if block_index in blocks else {}
                    blocks[block_index] = _TextBlock(previous | texts)
                self.cache[connection.engine] = revision, blocks
            return [blocks[block_index] for block_index in sorted(blocks)]

    def _load_changed_texts(self, connection: Connection, revision: int) -> dict[int, dict[int, str]]:
        later_writes = select(writes.c.id).where(writes.c.revision > revision)
        changed_keys = select(changes.c.patient).where(changes.c.write.in_(later_writes))
        changed: dict[int, dict[int, str]] = defaultdict(dict)
        for key in connection.scalars(changed_keys):
            changed[key // _BLOCK_SIZE][key] = ""
        for key, line in connection.execute(self.build_query(changed_keys)):
            changed[key // _BLOCK_SIZE][key] += normalize_patient_id(f"{line or ''}\n").casefold()
        return changed


def _select_ids_and_names(keys: Select[Any]) -> Executable:
    """Select the search terms of keys, including former names and the ids of merged records."""
    ids = select(patients.c.key, patients.c.patient_id).where(patients.c.key.in_(keys), PATIENT_EXISTS)
    merged = merges.join(patients, patients.c.key == merges.c.duplicate)
    merged_ids = select(merges.c.survivor, patients.c.patient_id).select_from(merged).where(merges.c.survivor.in_(keys))
    fields = patient_fields.c
    names = select(fields.patient, fields.value).join(writes).where(writes.c.state == "committed")
    names = names.where(fields.patient.in_(keys), fields.name == "name")
    return union_all(ids, merged_ids, names)


_NAMES = _SearchIndex(_select_ids_and_names)
_MEASURES = _SearchIndex(
    lambda keys: select(*observations.c["patient", "measure"]).where(observations.c.patient.in_(keys)).distinct()
)


def clear_search_indexes(engine: Engine) -> None:
    for index in (_NAMES, _MEASURES):
        with index.lock:
            index.cache.pop(engine, None)


def find_patients(connection: Connection, search: str, after_key: int, limit: int) -> list[int]:
    """Return up to limit keys after after_key whose id or name contains search, in ascending order."""
    query = select(patients.c.key).where(patients.c.key > after_key, PATIENT_EXISTS)
    text = normalize_patient_id(search).strip().casefold()
    if not text:
        return list(connection.scalars(query.order_by(patients.c.key).limit(limit)))
    if not text.isprintable():
        return []
    matches = _NAMES.find_keys(connection, text, after_key)
    matching_keys: list[int] = []
    batch_size = 10 * limit if get_scope().is_restricted else limit
    while len(matching_keys) < limit and (keys := list(itertools.islice(matches, batch_size))):
        matching_keys += connection.scalars(query.where(patients.c.key.in_(keys)).order_by(patients.c.key))
        batch_size = min(2 * batch_size, _BLOCK_SIZE)  # most matches may be outside the scope
    return matching_keys[:limit]


def iter_keys_with_measures(connection: Connection, measures: Collection[str], after_key: int) -> Iterator[int]:
    """Yield, in ascending order, the keys of the patients who may have a value of one of measures."""
    merged = heapq.merge(*(_MEASURES.find_keys(connection, f"{measure}\n", after_key) for measure in measures))
    return (key for key, _ in itertools.groupby(merged))
