"""The write path of all channels: open a write, stage it in one or more transactions, and publish it atomically."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from trajecta.auth.roles import Caller
from trajecta.core.errors import InvalidInputError, build_input_error
from trajecta.db.base import get_utc_now, metadata
from trajecta.db.bulk_insert import check_foreign_keys_in_bulk, insert_columns
from trajecta.db.database import is_concurrent
from trajecta.db.scope import get_scope, unrestricted
from trajecta.patients import tables
from trajecta.patients.erased_ids import find_erased_ids
from trajecta.patients.id_sequences import create_id_sequences
from trajecta.patients.insert_batch import TableInserts, build_inserts
from trajecta.patients.locks import lock_record, require_locked
from trajecta.patients.repository import load_record
from trajecta.patients.revisions import set_write_state
from trajecta.patients.scope_checks import UNAVAILABLE_ID, confine_change_set, load_writable_records, reject_rows
from trajecta.patients.scope_index import (
    PatientScopes,
    compute_patient_scopes,
    keeps_scope,
    update_patient_scopes,
)
from trajecta.patients.tables import changes, events, observations, patients, visits, writes
from trajecta.patients.undo import copy_details, delete_unused_copies, select_patients_to_keep
from trajecta.records.change_set import IdSequences, RecordChangeSet
from trajecta.records.checks import check_text
from trajecta.records.details import KEPT_AFTER_UNDO
from trajecta.records.reconcile import reconcile_rows, skip_erased_patient
from trajecta.records.record import Record, Write
from trajecta.records.rows import PatientRows, Row, concatenate_by_patient, group_by_patient

MAX_KEYS_PER_QUERY = 10_000

_INSERT_WRITE = insert(writes).returning(writes.c.id)
_STORED_KEYS = select(patients.c.key).where(patients.c.key.in_(bindparam("keys", expanding=True)))


def write_rows(
    connection: Connection, rows: Sequence[Row], write: Write, skip_refused: bool = False
) -> list[RecordChangeSet]:
    """Validate and store rows in the caller's transaction. Unless skip_refused, any issue raises and stores nothing."""
    change_sets = build_change_sets(connection, group_by_patient(rows), write)
    if not skip_refused and (issues := [issue for change_set in change_sets for issue in change_set.issues]):
        raise InvalidInputError(issues)
    commit_change_sets(connection, change_sets, write)
    return change_sets


def amend_record(
    connection: Connection, patient: str | int, write: Write, apply_change: Callable[[RecordChangeSet], None]
) -> Record:
    """Lock the patient, commit what apply_change adds to their change set, and return the updated record."""
    change_set = RecordChangeSet(lock_record(connection, patient), write, create_id_sequences(connection))
    apply_change(change_set)
    commit_change_sets(connection, [change_set], write)
    return load_record(connection, patient)


def commit_change_sets(connection: Connection, change_sets: Sequence[RecordChangeSet], write: Write) -> None:
    """Store and publish change_sets. The `write` of each that has changes then has its id and time."""
    if not (changed := [change_set for change_set in change_sets if change_set.has_changes]):
        return
    require_locked(connection, (change_set.before.patient_id for change_set in changed))
    write, inserts = _insert_write(connection, write), build_inserts(changed)
    programme_names = get_affected_programmes(changed)
    if all(change_set.before.revision for change_set in changed):
        del inserts["patients"]
    stage_inserts(connection, inserts, write.id)
    if all(map(keeps_scope, changed)):
        set_write_state(connection, write.id, "committed", programme_names)
    else:
        publish_write(connection, write.id, programme_names, compute_patient_scopes(changed))
    for change_set in changed:
        change_set.write = write


def build_change_sets(
    connection: Connection,
    rows: Mapping[str, PatientRows],
    write: Write,
    ids: IdSequences | None = None,
    current_records: Collection[Record] = (),
) -> list[RecordChangeSet]:
    """Return a change set per patient. It can be staged while its record is unchanged and its ids are unused.

    `current_records` were loaded in this transaction and scope, have not changed since, and are not loaded again.
    """
    ids = ids or create_id_sequences(connection)
    current = {record.patient_id: record for record in current_records if record.patient_id in rows}
    unloaded_ids = [patient_id for patient_id in rows if patient_id not in current]
    records, hidden_ids = load_writable_records(connection, unloaded_ids) if unloaded_ids else ({}, set())
    records |= current
    if any(patient_id != record.patient_id for patient_id, record in records.items()):
        rows = concatenate_by_patient(
            (records[name].patient_id if name in records else name, patient_rows) for name, patient_rows in rows.items()
        )
        records = {record.patient_id: record for record in records.values()}
    erased_ids = find_erased_ids(connection, [patient_id for patient_id in rows if patient_id not in records])
    if get_scope().is_restricted and write.channel != "import":
        hidden_ids |= erased_ids  # the patient may have been another centre's

    def build_change_set(patient_id: str, patient_rows: PatientRows) -> RecordChangeSet:
        if patient_id in hidden_ids:
            return reject_rows(Record(next(ids.patients), patient_id), patient_rows, write, ids, UNAVAILABLE_ID)
        if patient_id in erased_ids:
            return skip_erased_patient(patient_id, patient_rows, write, ids)
        record = records.get(patient_id) or Record(next(ids.patients), patient_id)
        return confine_change_set(reconcile_rows(record, patient_rows, write, ids), patient_rows)

    return list(itertools.starmap(build_change_set, rows.items()))


def open_write(connection: Connection, write: Write) -> int:
    return _insert_write(connection, write).id


def _insert_write(connection: Connection, write: Write) -> Write:
    if violation := check_text("source", write.source) or check_text("reason", write.reason or ""):
        raise build_input_error(*violation)
    write = write._replace(at=get_utc_now())
    values = write._asdict() | {"state": "staging", "programmes": []}
    del values["id"]
    return write._replace(id=connection.execute(_INSERT_WRITE, values).scalar_one())


def stage_inserts(connection: Connection, inserts: TableInserts, write_id: int) -> None:
    """Insert rows that stay invisible until write_id is published. A write stages each patient once."""
    by_table, constants = {metadata.tables[name]: columns for name, columns in inserts.items()}, {"write": write_id}
    if columns := by_table.get(patients):
        stored_keys = _find_stored_keys(connection, columns["key"])
        is_new = [key not in stored_keys for key in columns["key"]]
        by_table[patients] = {name: list(itertools.compress(column, is_new)) for name, column in columns.items()}
    # Only an exclusive writer can rely on referenced rows that it has not locked.
    with nullcontext() if is_concurrent(connection) else check_foreign_keys_in_bulk(connection, by_table, constants):
        insert_columns(connection, by_table, constants)


@unrestricted()
def _find_stored_keys(connection: Connection, keys: Sequence[int]) -> set[int]:
    batches = itertools.batched(keys, MAX_KEYS_PER_QUERY, strict=False)
    return {key for batch in batches for key in connection.scalars(_STORED_KEYS, {"keys": batch})}


@unrestricted()
def delete_staged_rows(connection: Connection, write_id: int, keys: Collection[int]) -> None:
    """Delete write_id's staged rows for keys, except visits and patients that another write uses."""
    for table in (observations, events, tables.patient_fields, tables.programmes, changes):
        connection.execute(delete(table).where(table.c.patient.in_(keys), table.c.write == write_id))
    used_visits = select(observations.c.visit).where(observations.c.patient.in_(keys))
    connection.execute(delete(visits).where(visits.c.patient.in_(keys), visits.c.id.not_in(used_visits)))
    used_keys = select(changes.c.patient).where(changes.c.patient.in_(keys))
    connection.execute(delete(patients).where(patients.c.key.in_(keys), patients.c.key.not_in(used_keys)))


def get_affected_programmes(change_sets: Sequence[RecordChangeSet]) -> set[str]:
    states = [state for change_set in change_sets if change_set.has_changes for state in change_set.memberships]
    return {name for memberships in states for name, membership in memberships.items() if membership.is_confirmed}


def publish_write(
    connection: Connection, write_id: int, programme_names: Collection[str], scopes: PatientScopes | None = None
) -> None:
    """Make the staged rows visible. The record of each patient who is not in `scopes` is loaded to compute theirs."""
    set_write_state(connection, write_id, "committed", programme_names)
    update_patient_scopes(connection, write_id, scopes or {})


def undo_write(connection: Connection, write_id: int, actor: str) -> None:
    """Mark write_id as undone. Later writes remain, with their patients' fields and enrolments."""
    statement = update(writes).where(writes.c.id == write_id).values(undone_by=actor, undone_at=get_utc_now())
    statement = statement.returning(*writes.c["programmes", "channel", "source"])
    programme_names, channel, source = connection.execute(statement).one()
    set_write_state(connection, write_id, "undone", programme_names)
    if channel == "import":
        delete_unused_copies(connection, write_id)
        if connection.scalar(select_patients_to_keep(write_id).limit(1)):
            copy_write_id = open_write(connection, Write(channel, source, actor, KEPT_AFTER_UNDO))
            copy_details(connection, write_id, copy_write_id)
            set_write_state(connection, copy_write_id, "committed", programme_names)
    update_patient_scopes(connection, write_id, {})


def build_report_write(caller: Caller) -> Write:
    """Use the channel "entry" for a user, who may re-enter a withdrawn value, and "api" for a system, which may not."""
    return Write("entry", "clinic", caller.actor) if caller.user_id else Write("api", caller.name, caller.actor)


def build_amendment_write(caller: Caller, reason: str | None) -> Write:
    return build_report_write(caller)._replace(channel="amendment", reason=reason)
