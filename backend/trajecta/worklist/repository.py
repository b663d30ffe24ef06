"""Sorts, filters and counts the stored rows."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from cachetools import LRUCache, cached
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Integer,
    RowMapping,
    Select,
    bindparam,
    case,
    func,
    select,
    sql,
)

from trajecta.core.errors import build_input_error
from trajecta.db.policies import patient_scopes
from trajecta.db.scope import get_scope, unrestricted
from trajecta.patients.read_tracking import record_reads
from trajecta.patients.repository import PATIENT_EXISTS, find_survivors
from trajecta.patients.search import find_patients
from trajecta.patients.tables import erasures, patients
from trajecta.worklist.clinic_sheet import KnownPatient
from trajecta.worklist.tables import worklist_edition, worklist_rows

MAX_INDEXED_MATCHES = 200
MAX_SAMPLE_SIZE = 200
LOOKUP_BATCH_SIZE = 5000
_ROW = worklist_rows.c
_ROW_NAMES = _ROW.keys()
_SHOW_CONDITIONS: dict[str, ColumnElement[bool]] = {
    "all": sql.true(),
    "attention": _ROW.attention,
    "flagged": _ROW.raised != "",
    "acknowledged": _ROW.acknowledged,
    "overdue": _ROW.overdue,
}
_SORT_COLUMNS = {"last_visit": _ROW.last_visit_date, "name": _ROW.folded_name}
_DESCENDING_SORTS = ("priority", "risk")

type StoredRow = Mapping[Any, Any]


@dataclass(frozen=True)
class RowQuery:
    programme: str | None = None
    search: str = ""
    patients: Collection[int] | None = None
    show: str = "all"
    flag: str | None = None
    # The order is not part of the cache key of a count.
    sort: str = field(default="priority", repr=False)
    order: str | None = field(default=None, repr=False)

    @property
    def sort_column(self) -> Column[Any]:
        return _SORT_COLUMNS[self.sort] if self.sort in _SORT_COLUMNS else _ROW[self.sort]

    @property
    def is_descending(self) -> bool:
        return self.order == "desc" if self.order else self.sort in _DESCENDING_SORTS

    def select_matching(self, *columns: Any) -> Select[*tuple[Any, ...]]:
        query = select(*columns).select_from(worklist_rows).where(_SHOW_CONDITIONS[self.show])
        if self.programme:
            # The concatenation stops SQLite from scanning the programme's index to find a few patient keys.
            query = query.where((_ROW.programme if self.patients is None else _ROW.programme + "") == self.programme)
        if self.patients is not None:
            query = query.where(_ROW.patient.in_(self.patients))
        if self.flag:
            query = query.where(_ROW.raised.contains(f" {self.flag} ", autoescape=True))
        for word in self.search.casefold().split()[:10]:
            query = query.where(_ROW.search_text.contains(word, autoescape=True) if word.isprintable() else sql.false())
        return query

    def select_sorted(self, *columns: Any) -> Select[*tuple[Any, ...]]:
        first = self.sort_column.desc() if self.is_descending else self.sort_column.asc()
        first = first.nulls_last() if self.sort_column.nullable else first
        return self.select_matching(*columns).order_by(first, _ROW.patient_id, _ROW.programme)

    def resolve_search(self, connection: Connection) -> RowQuery:
        """Return an equivalent query that reads only the matching patients' rows, if the search matches few."""
        if self.patients is None and (words := self.search.split()[:10]):
            matches = find_patients(connection, max(words, key=len), 0, MAX_INDEXED_MATCHES + 1)
            return replace(self, patients=matches) if len(matches) <= MAX_INDEXED_MATCHES else self
        return self

    def encode_cursor(self, row: StoredRow) -> str:
        """Encode the sort key of `row`, which stays valid when other rows are added, removed or reordered."""
        return to_json([row[self.sort_column.name], row["patient_id"], row["programme"]]).decode()

    def build_cursor_condition(self, cursor: str) -> ColumnElement[bool]:
        column = self.sort_column
        try:
            value, *ids = _get_cursor_adapter(column.name).validate_json(cursor)
        except ValidationError:
            ids = []
        if not ids or "\\u0000" in cursor:
            raise build_input_error("cursor", "is not one that this list gave")
        has_later_id = sql.tuple_(_ROW.patient_id, _ROW.programme) > sql.tuple_(*ids)
        if value is None:
            return column.is_(None) & has_later_id
        is_later = column < value if self.is_descending else column > value
        return is_later | column.is_(None) | ((column == value) & has_later_id)


@functools.cache
def _get_cursor_adapter(column: str) -> TypeAdapter[Any]:
    value_type: Any = _ROW[column].type.python_type
    return TypeAdapter(tuple[value_type | None, str, str])


# The edition changes with these columns, and with whether a row has a value. Cached queries read no others.
COUNTED_COLUMNS = ("patient", "programme", "search_text", "sex", "raised", "attention", "acknowledged", "overdue")
_SCOPE_REVISION = select(func.max(patient_scopes.c.revision))
_EDITION = select(worklist_edition.c.token, select(func.count()).select_from(erasures).scalar_subquery())


def _get_scope_key(connection: Connection) -> tuple[object, ...]:
    """A patient can change centre without a new edition."""
    if not (scope := get_scope()).is_restricted:
        return ()
    with unrestricted():
        return scope, connection.scalar(_SCOPE_REVISION)


def _cache_by_edition[Read: Callable[..., Any]](read: Read) -> Read:
    """Cache a query that scans the cohort. The key also counts erasures, which delete rows without a new edition."""

    def build_key(connection: Connection, *arguments: object) -> tuple[object, ...]:
        return *(connection.execute(_EDITION).first() or ()), *_get_scope_key(connection), repr(arguments)

    return cast(Read, cached(LRUCache(maxsize=256), build_key, threading.Lock())(read))


@_cache_by_edition
def count_rows(connection: Connection, query: RowQuery) -> int:
    return connection.execute(query.select_matching(func.count())).scalar_one()


# If SQLite's planner can read a small limit, it sorts the whole cohort instead of using the sort column's index.
_PAGE_SIZE = bindparam("limit", type_=Integer) + sql.literal_column("0")
_ROWS_BY_KEY = select(worklist_rows).where(_ROW.patient.in_(bindparam("keys", expanding=True)))


def _select_page_keys(query: RowQuery) -> Select[*tuple[Any, ...]]:
    """Only the keys are sorted, because sorting complete rows makes a large offset slow."""
    return query.select_sorted(_ROW.patient, _ROW.programme).offset(bindparam("offset")).limit(_PAGE_SIZE)


_select_cached_page_keys = functools.cache(_select_page_keys)


def load_page(connection: Connection, query: RowQuery, cursor: str | None, offset: int, limit: int) -> list[StoredRow]:
    has_patient_filter = query.search or query.patients is not None
    keys = (_select_page_keys if has_patient_filter else _select_cached_page_keys)(query)
    if cursor:
        keys = keys.where(query.build_cursor_condition(cursor))
    page = connection.execute(keys, {"offset": offset, "limit": limit}).all()
    result = connection.execute(_ROWS_BY_KEY, {"keys": list({patient for patient, _ in page})})
    # Unpacking a RowMapping calls Python code for each column.
    dicts = (dict(zip(_ROW_NAMES, row, strict=True)) for row in result.all())
    rows = {(row["patient"], row["programme"]): row for row in dicts}
    record_reads(patient for patient, _ in page)
    return [rows[patient, programme] for patient, programme in page]


def iter_rows(connection: Connection, query: RowQuery) -> Iterator[RowMapping]:
    for row in connection.execute(query.select_sorted(worklist_rows)).mappings():
        record_reads([row["patient"]])
        yield row


def find_listed_keys(connection: Connection, keys: Collection[int], programme: str | None) -> set[int]:
    return set(connection.scalars(RowQuery(programme, patients=keys).select_matching(_ROW.patient))) if keys else set()


@_cache_by_edition
def count_by_programme(connection: Connection, keys: Collection[int] | None = None) -> dict[str, dict[str, int]]:
    counts = [func.count(case((_SHOW_CONDITIONS[name], 1))).label(name) for name in ("attention", "flagged", "overdue")]
    query = RowQuery(patients=keys).select_matching(_ROW.programme, func.count().label("patients"), *counts)
    query = query.group_by(_ROW.programme)
    return {row["programme"]: dict(row) for row in connection.execute(query).mappings()}


_LATEST_VALUES = (
    select(*_ROW["patient", "patient_id", "value", "comparator"], _ROW.last_visit_time.label("time"))
    .add_columns((_ROW.attention | _ROW.acknowledged).label("flagged"))
    .where(_ROW.patient.in_(bindparam("sample", expanding=True)), _ROW.programme + "" == bindparam("programme"))
    .order_by(_ROW.patient)
)


def sample_latest_values(connection: Connection, programme: str, sex: str | None) -> tuple[int, Sequence[RowMapping]]:
    """Return the member count, and a systematic sample of at most MAX_SAMPLE_SIZE latest values."""
    count, sample = _sample_member_keys(connection, programme, sex, MAX_SAMPLE_SIZE)
    record_reads(sample)
    return count, connection.execute(_LATEST_VALUES, {"sample": sample, "programme": programme}).mappings().all()


@_cache_by_edition
def _sample_member_keys(connection: Connection, programme: str, sex: str | None, size: int) -> tuple[int, list[int]]:
    members = [_ROW.programme == programme, *([_ROW.sex == sex] if sex else [])]
    count = connection.execute(select(func.count()).select_from(worklist_rows).where(*members)).scalar_one()
    numbered = select(_ROW.patient, func.row_number().over(order_by=_ROW.patient).label("number"))
    rows = numbered.where(*members, _ROW.value.is_not(None)).subquery()
    step = max(math.ceil(count / size), 1)
    return count, list(connection.scalars(select(rows.c.patient).where(rows.c.number % step == 0)))


def load_keys_by_id(connection: Connection, ids: Sequence[str]) -> dict[str, int]:
    has_id = patients.c.patient_id.in_({text for text in ids if text.isprintable()})
    rows = connection.execute(select(patients).where(has_id, PATIENT_EXISTS))
    return {patient_id: key for key, patient_id in rows}


def load_known_patients(connection: Connection, texts: Collection[str]) -> dict[str, KnownPatient]:
    """Return the patient of each of `texts` that is an id. A patient without a worklist row has no name here."""
    known: dict[str, KnownPatient] = {}
    name = select(_ROW.name).where(_ROW.patient == patients.c.key).limit(1).scalar_subquery()
    for batch in itertools.batched({text for text in texts if text.isprintable()}, LOOKUP_BATCH_SIZE, strict=False):
        matches = connection.execute(select(patients).where(patients.c.patient_id.in_(batch))).all()
        survivor_keys = find_survivors(connection, [key for key, _ in matches])
        keys = {patient_id: survivor_keys.get(key, key) for key, patient_id in matches}
        query = select(patients, name).where(patients.c.key.in_(keys.values()), PATIENT_EXISTS)
        existing = {key: KnownPatient(*fields) for key, *fields in connection.execute(query)}
        known |= {patient_id: existing[key] for patient_id, key in keys.items() if key in existing}
    return known
