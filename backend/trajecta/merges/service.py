"""Merges two records of one patient. Versions keep their ids and their writes, so an import can still be undone."""

from typing import Any

from sqlalchemy import Connection, Select, delete, func, insert, literal, select, update

from trajecta.core.errors import ConflictError
from trajecta.merges.undo_log import MOVED_TABLES, UndoLog, load_logged_rows
from trajecta.patients.id_sequences import create_id_sequences
from trajecta.patients.insert_batch import build_inserts
from trajecta.patients.repository import load_record
from trajecta.patients.tables import changes, events, merges, observations, patients, visits, writes
from trajecta.patients.writes import open_write, publish_write, stage_inserts, undo_write
from trajecta.records.change_set import RecordChangeSet
from trajecta.records.membership import get_memberships
from trajecta.records.merge import MergePlan, apply_merge_plan, plan_merge
from trajecta.records.record import Record, Write

_PLACEHOLDER_VISIT_ID = -1


def merge_records(connection: Connection, survivor: Record, duplicate: Record, write: Write) -> Record:
    """Merge `duplicate` into `survivor`, and make the duplicate's id an alias of the survivor."""
    if survivor.key == duplicate.key:
        raise ConflictError("These are already one record.")
    require_no_staging_write(connection)
    merge = plan_merge(survivor, duplicate)
    undo_log = UndoLog(
        survivor=load_logged_rows(connection, survivor.key), duplicate=load_logged_rows(connection, duplicate.key)
    )
    _move_visits(connection, survivor, duplicate)
    _move_other_rows(connection, survivor, duplicate)
    _merge_duplicates(connection, survivor.key, merge)
    # A patient whose only write is undone does not exist, and the undo also queues their worklist rows.
    removal_id = open_write(connection, write)
    connection.execute(insert(changes).values(patient=duplicate.key, write=removal_id))
    undo_write(connection, removal_id, write.actor)

    change_set = RecordChangeSet(load_record(connection, survivor.key), write, create_id_sequences(connection))
    apply_merge_plan(change_set, merge)
    write_id = open_write(connection, write)
    stage_inserts(connection, build_inserts([change_set]), write_id)
    if not change_set.has_changes:
        connection.execute(insert(changes).values(patient=survivor.key, write=write_id))
    connection.execute(update(merges).where(merges.c.survivor == duplicate.key).values(survivor=survivor.key))
    connection.execute(
        insert(merges).values(duplicate=duplicate.key, survivor=survivor.key, write=write_id, undo_log=undo_log)
    )
    records = (survivor, duplicate, change_set.after)
    memberships = [membership for record in records for membership in get_memberships(record).values()]
    publish_write(connection, write_id, {membership.programme for membership in memberships if membership.is_confirmed})
    return load_record(connection, survivor.key)


def require_no_staging_write(connection: Connection) -> None:
    if connection.scalar(select(writes.c.id).where(writes.c.revision.is_(None), writes.c.state == "staging").limit(1)):
        raise ConflictError("An import is being committed. Try again when it has ended.")


def select_merges(survivor_key: int) -> Select[Any]:
    return (
        select(writes.c.id, patients.c.patient_id.label("duplicate_id"), writes.c.reason)
        .add_columns(writes.c.actor.label("merged_by"), writes.c.at.label("merged_at"))
        .select_from(merges.join(writes).join(patients, patients.c.key == merges.c.duplicate))
        .where(merges.c.survivor == survivor_key)
        .order_by(writes.c.id)
    )


def _move_visits(connection: Connection, survivor: Record, duplicate: Record) -> None:
    """A composite foreign key links observations to their visit, so they move through a placeholder visit."""
    for reported_time, visit in duplicate.visits.items():
        moved = update(observations).where(observations.c.patient == duplicate.key, observations.c.visit == visit)
        if reported_time in survivor.visits:
            connection.execute(moved.values(patient=survivor.key, visit=survivor.visits[reported_time]))
            continue
        connection.execute(insert(visits).values(id=_PLACEHOLDER_VISIT_ID, patient=survivor.key))
        connection.execute(moved.values(patient=survivor.key, visit=_PLACEHOLDER_VISIT_ID))
        connection.execute(update(visits).where(visits.c.id == visit).values(patient=survivor.key))
        detached = update(observations).where(
            observations.c.patient == survivor.key, observations.c.visit == _PLACEHOLDER_VISIT_ID
        )
        connection.execute(detached.values(visit=visit))
        connection.execute(delete(visits).where(visits.c.id == _PLACEHOLDER_VISIT_ID))


def _move_other_rows(connection: Connection, survivor: Record, duplicate: Record) -> None:
    for table in MOVED_TABLES:
        connection.execute(update(table).where(table.c.patient == duplicate.key).values(patient=survivor.key))
    duplicate_writes = select(literal(survivor.key), changes.c.write).where(changes.c.patient == duplicate.key)
    survivor_writes = select(changes.c.write).where(changes.c.patient == survivor.key)
    new_changes = duplicate_writes.where(changes.c.write.not_in(survivor_writes))
    connection.execute(insert(changes).from_select(["patient", "write"], new_changes))
    connection.execute(delete(changes).where(changes.c.patient == duplicate.key))


def _merge_duplicates(connection: Connection, key: int, merge: MergePlan) -> None:
    """Give all copies of one observation or event the same id, which keeps the versions of each."""
    observation_id = func.coalesce(observations.c.first_version, observations.c.version)
    for primary, *copies in merge.observations:
        statement = update(observations).where(
            observations.c.patient == key, observation_id.in_([copy.id for copy in copies])
        )
        connection.execute(statement.values(first_version=primary.id))
    for event, *event_copies in merge.events:
        copy_ids = [copy.id for copy in event_copies]
        connection.execute(update(events).where(events.c.id.in_(copy_ids)).values(id=event.id))
