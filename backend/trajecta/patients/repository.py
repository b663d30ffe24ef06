"""Loading of complete records, in a fixed number of queries for any number of patients."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, select

from trajecta.core.errors import NotFoundError
from trajecta.db.database import Database
from trajecta.db.policies import bypass_policy
from trajecta.patients.read_tracking import record_reads
from trajecta.patients.record_rows import build_records, fetch_record_rows
from trajecta.patients.tables import changes, events, merges, observations, patients, visits, writes
from trajecta.records.record import Record
from trajecta.records.rows import normalize_patient_id

RECORD_BATCH_SIZE = 500

_KEYS: Any = bindparam("keys", expanding=True)
_SURVIVORS = select(merges.c.duplicate, merges.c.survivor).where(merges.c.duplicate.in_(_KEYS))
_DATA_REVISION = select(func.max(writes.c.revision))

_UNFILTERED_CHANGES = bypass_policy(changes).c
# For a query on `patients`: excludes patients who are only in a staging or undone import.
PATIENT_EXISTS: ColumnElement[bool] = exists().where(
    _UNFILTERED_CHANGES.patient == patients.c.key,
    _UNFILTERED_CHANGES.write == writes.c.id,
    writes.c.state == "committed",
)


def load_record(connection: Connection, patient: str | int) -> Record:
    """Load a record by patient id or key. A merged record resolves to its survivor."""
    if isinstance(patient, int):
        records = load_records(connection, [patient])
    else:
        records = load_records(connection, [normalize_patient_id(patient)]) if patient.isprintable() else []
    if records and not records[0].revision:
        records = load_records(connection, find_survivors(connection, [records[0].key]).values())
    if not records or not records[0].revision:
        raise NotFoundError("There is no such patient.")
    return records[0]


def read_record(database: Database, patient_id: str) -> Record:
    """As `load_record` in a snapshot of its own. One statement is a snapshot, and needs no transaction."""
    if patient_id.isprintable():
        requested = [normalize_patient_id(patient_id)]
        for record in database.read_without_snapshot(lambda connection: load_records(connection, requested)):
            if record.revision:
                return record
    with database.read() as connection:
        return load_record(connection, patient_id)


def find_survivors(connection: Connection, keys: Collection[int]) -> dict[int, int]:
    """Map each of keys whose record was merged to its survivor's key."""
    return dict(connection.execute(_SURVIVORS, {"keys": list(keys)}).all()) if keys else {}


def load_resolving_merges(connection: Connection, patient_ids: Collection[str]) -> dict[str, Record]:
    """Load records by patient id. The id of a merged record maps to its survivor."""
    records = load_records(connection, [patient_id for patient_id in patient_ids if patient_id.isprintable()])
    survivor_keys = find_survivors(connection, [record.key for record in records if not record.revision])
    survivors = {record.key: record for record in load_records(connection, set(survivor_keys.values()))}
    return {record.patient_id: survivors.get(survivor_keys.get(record.key, 0), record) for record in records}


def load_records(connection: Connection, requested: Collection[int] | Collection[str]) -> list[Record]:
    """Load records by key or by patient id. A record with revision 0 has a key but no committed data."""
    records = build_records(fetch_record_rows(connection, requested))
    record_reads(record.key for record in records if record.revision)
    return records


def iter_records(connection: Connection, *conditions: ColumnElement[bool]) -> Iterator[Record]:
    for batch in list_key_batches(connection, *conditions):
        yield from (record for record in load_records(connection, batch) if record.revision)


def list_key_batches(connection: Connection, *conditions: ColumnElement[bool]) -> list[tuple[int, ...]]:
    keys = connection.scalars(select(patients.c.key).where(*conditions).order_by(patients.c.key)).all()
    return list(itertools.batched(keys, RECORD_BATCH_SIZE, strict=False))


def load_revisions(connection: Connection) -> dict[int, int]:
    """Return `Record.revision` of each existing patient in scope, by key."""
    has_committed_write = func.count().filter(writes.c.state == "committed") > 0
    query = select(changes.c.patient, func.max(writes.c.revision)).join(writes).group_by(changes.c.patient)
    return {key: revision for key, revision in connection.execute(query.having(has_committed_write)).all()}  # noqa: C416


def get_data_revision(connection: Connection) -> int:
    """Return the global revision, which increases with every commit and undo."""
    return connection.scalar(_DATA_REVISION) or 0


def get_patient_key(connection: Connection, entity: Literal["visit", "observation", "event"], entity_id: int) -> int:
    id_column = {"visit": visits.c.id, "observation": observations.c.version, "event": events.c.version}[entity]
    key = connection.scalar(select(id_column.table.c.patient).where(id_column == entity_id))
    if key is None:
        raise NotFoundError(f"There is no such {entity}.")
    return key
