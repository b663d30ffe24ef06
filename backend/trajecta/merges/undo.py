"""Undoes a merge from its undo log. A later correction follows the value, event or note that it corrects."""

from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import Connection, Row, Table, delete, insert, intersect, select, union, update

from trajecta.core.errors import ConflictError, NotFoundError
from trajecta.db.scope import unrestricted
from trajecta.events.schemas import build_event
from trajecta.fhir.statements.tables import fhir_statements
from trajecta.fhir.tables import fhir_patient_names, fhir_results
from trajecta.lists.tables import saved_lists
from trajecta.merges.schemas import KeptData, MergeUndo
from trajecta.merges.service import require_no_staging_write
from trajecta.merges.undo_log import MOVED_TABLES, UndoLog, load_logged_rows
from trajecta.notes.tables import notes
from trajecta.patients.id_sequences import create_id_sequences
from trajecta.patients.repository import load_record
from trajecta.patients.schemas import build_patient
from trajecta.patients.tables import changes, events, merges, observations, patient_fields, programmes, visits, writes
from trajecta.patients.writes import open_write, publish_write, undo_write
from trajecta.records.details import KEPT_AFTER_UNDO
from trajecta.records.record import MERGE_UNDO_SOURCE, Record, Write
from trajecta.visits.schemas import build_observation
from trajecta.worklist.tables import acknowledgements

_REMEDY = "Move the visits to the right patient instead."
type _Merge = Row[*tuple[Any, ...]]  # a row of `merges`, with the `at` and `programmes` of its write


def undo_merge(connection: Connection, survivor: Record, merge_id: int, write: Write) -> MergeUndo:
    require_no_staging_write(connection)
    merge = _load_undoable_merge(connection, survivor.key, merge_id)
    log: UndoLog = merge.undo_log
    with unrestricted():
        _require_separable_data(connection, survivor, merge)
        _restore_observations(connection, survivor, merge)
        _restore_other_rows(connection, survivor, merge)
        later_write_ids = _restore_changes(connection, merge)
        later_rows = {
            name: [row for row in rows if row not in log["survivor"][name]]
            for name, rows in load_logged_rows(connection, survivor.key).items()
            if name in ("saved_list_members", fhir_patient_names.name)
        }
        # An identifier that was first sent during the merge may be either patient's.
        names = [name for (name,) in later_rows[fhir_patient_names.name]]
        connection.execute(delete(fhir_patient_names).where(fhir_patient_names.c.name.in_(names)))
        # An acknowledgement of the mixed data could hide a flag of the survivor's own.
        withdrawal = update(acknowledgements).filter_by(patient=survivor.key, withdrawn_by=None)
        withdrawal = withdrawal.where(acknowledgements.c.at > merge.at).values(withdrawn_by=write.actor)
        withdrawn_count = connection.execute(withdrawal).rowcount
        connection.execute(delete(merges).filter_by(duplicate=merge.duplicate))
        aliases = merges.c.duplicate.in_([key for (key,) in log["duplicate"]["merges"]])
        connection.execute(update(merges).where(aliases).values(survivor=merge.duplicate))
    undo_write(connection, merge.write, write.actor)
    write_id = open_write(connection, write._replace(source=MERGE_UNDO_SOURCE))
    connection.execute(
        insert(changes), [{"patient": key, "write": write_id} for key in (survivor.key, merge.duplicate)]
    )
    publish_write(connection, write_id, merge.programmes)
    survivor = load_record(connection, survivor.key)
    list_versions = {version for version, _ in later_rows["saved_list_members"]}
    return MergeUndo(
        survivor=build_patient(survivor),
        duplicate=build_patient(load_record(connection, merge.duplicate)),
        kept=_list_kept_data(connection, survivor, later_write_ids, list_versions),
        withdrawn_acknowledgement_count=withdrawn_count,
        removed_identifier_count=len(names),
    )


def has_undone_merge(connection: Connection, key: int, other_key: int) -> bool:
    """Whether a merge of the two records was undone."""
    undos = select(changes.c.write).join(writes).where(writes.c.source == MERGE_UNDO_SOURCE)
    common = intersect(*(undos.where(changes.c.patient == patient) for patient in (key, other_key)))
    return connection.scalar(common) is not None


def _list_kept_data(connection: Connection, survivor: Record, write_ids: set[int], list_versions: set[int]) -> KeptData:
    note_ids = select(notes.c.id).where(notes.c.patient == survivor.key, notes.c.write.in_(write_ids))
    list_ids = select(saved_lists.c.id).where(saved_lists.c.version.in_(list_versions))
    return KeptData(
        observations=[
            build_observation(item) for item in survivor.newest_observations.values() if item.write.id in write_ids
        ],
        events=[build_event(item) for item in survivor.newest_events.values() if item.write.id in write_ids],
        fields=[name for name, item in survivor.fields.items() if item.write.id in write_ids],
        programmes=[name for name, item in survivor.enrolments.items() if item.write.id in write_ids],
        note_ids=sorted(set(connection.scalars(note_ids))),
        list_ids=sorted(set(connection.scalars(list_ids))),
    )


def _load_undoable_merge(connection: Connection, survivor_key: int, merge_id: int) -> _Merge:
    query = select(merges, *writes.c["at", "programmes"]).join(writes).where(merges.c.survivor == survivor_key)
    rows = {row.write: row for row in connection.execute(query)}
    if merge_id not in rows:
        raise NotFoundError("There is no such merge.")
    if rows[merge_id].undo_log is None:
        raise ConflictError(f"Release 0.4.0 or earlier made this merge, and kept no record of what it moved. {_REMEDY}")
    if merge_id != max(rows):
        raise ConflictError("This record has a later merge. Undo that one first.")
    return rows[merge_id]


def _require_separable_data(connection: Connection, survivor: Record, merge: _Merge) -> None:
    logged = merge.undo_log["duplicate"]
    own_ids = {table.name: _find_exclusive_ids(connection, table, merge) for table in (observations, events)}
    corrections = [item.write for item in survivor.observation_versions if item.id in own_ids["observations"]]
    corrections += [item.write for item in survivor.event_versions if item.id in own_ids["events"]]
    current = load_logged_rows(connection, survivor.key)
    if any(write.id > merge.write and write.channel == "fhir" for write in corrections) or any(
        row not in current[table.name] for table in (fhir_results, fhir_statements) for row in logged[table.name]
    ):
        raise ConflictError(
            "Since the merge, a FHIR or HL7 sender has changed a result or treatment of the duplicate, "
            f"and may have meant either patient. {_REMEDY}"
        )
    later_writes = select(writes.c.id).join(changes).where(changes.c.patient == survivor.key, writes.c.id > merge.write)
    if connection.scalar(later_writes.where(writes.c.reason == KEPT_AFTER_UNDO).limit(1)):
        raise ConflictError(f"Since the merge, an import that created one of the two records was undone. {_REMEDY}")


def _load_versions(connection: Connection, table: Table, key: int) -> Iterator[tuple[int, int]]:
    """Yield each version of the patient's observations or events, with its present id."""
    id_column = table.c.first_version if table is observations else table.c.id
    for version, item_id in connection.execute(select(table.c.version, id_column).where(table.c.patient == key)).all():
        yield version, item_id or version


def _map_ids(connection: Connection, table: Table, merge: _Merge, side: str) -> dict[int, int]:
    """Map the present id of each observation or event of `side` to its id before the merge."""
    logged = {version: item_id or version for version, item_id in merge.undo_log[side][table.name]}
    versions = _load_versions(connection, table, merge.survivor)
    return {item_id: logged[version] for version, item_id in versions if version in logged}


def _find_exclusive_ids(connection: Connection, table: Table, merge: _Merge) -> Collection[int]:
    """Return the present ids of the observations or events that only the duplicate had."""
    return (
        _map_ids(connection, table, merge, "duplicate").keys() - _map_ids(connection, table, merge, "survivor").keys()
    )


def _plan_versions(connection: Connection, table: Table, merge: _Merge) -> list[tuple[int, int, int]]:
    """Return the version, patient key and id of each row. A later version of a shared item stays with the survivor."""
    logged: dict[int, tuple[int, int]] = {}
    later: dict[int, tuple[int, int]] = {}
    for side in ("duplicate", "survivor"):
        key = getattr(merge, side)
        logged |= {version: (key, item_id or version) for version, item_id in merge.undo_log[side][table.name]}
        later |= {present: (key, former) for present, former in _map_ids(connection, table, merge, side).items()}
    owners = {
        version: logged.get(version) or later.get(item_id) or (merge.survivor, item_id)
        for version, item_id in _load_versions(connection, table, merge.survivor)
    }
    return [(version, key, item_id) for version, (key, item_id) in owners.items()]


def _restore_observations(connection: Connection, survivor: Record, merge: _Merge) -> None:
    """A composite foreign key links observations to their visit, so a visit is emptied before it moves back."""
    plan, new_ids = _plan_versions(connection, observations, merge), create_id_sequences(connection).visits
    own_visit_ids = {visit for (visit,) in merge.undo_log["duplicate"]["visits"]}
    own_observations = update(observations).filter_by(patient=survivor.key)
    times, substitute_ids = {visit: time for time, visit in survivor.visits.items()}, []
    for time, visit in survivor.visits.items():
        if visit in own_visit_ids:
            substitute_ids.append(substitute := next(new_ids))
            times[substitute] = time
            connection.execute(insert(visits).values(id=substitute, patient=survivor.key, **time._asdict()))
            connection.execute(own_observations.filter_by(visit=visit).values(visit=substitute))
            connection.execute(update(visits).filter_by(id=visit).values(patient=merge.duplicate))
    rows = connection.execute(select(visits).filter_by(patient=merge.duplicate))
    duplicate_visits = {tuple(time): visit for visit, _, *time in rows}
    used_visits = select(observations.c.version, observations.c.visit).filter_by(patient=survivor.key)
    visit_by_version = dict(connection.execute(used_visits).all())
    for version, key, item_id in plan:
        time, visit = times[visit_by_version[version]], visit_by_version[version]
        if key == merge.duplicate:
            if time not in duplicate_visits:
                duplicate_visits[time] = next(new_ids)
                connection.execute(insert(visits).values(id=duplicate_visits[time], patient=key, **time._asdict()))
            visit = duplicate_visits[time]
        values = {"patient": key, "visit": visit, "first_version": None if item_id == version else item_id}
        connection.execute(update(observations).filter_by(version=version).values(values))
    is_used = visits.c.id.in_(used_visits.with_only_columns(observations.c.visit))
    connection.execute(delete(visits).where(visits.c.id.in_(substitute_ids), ~is_used))


def _restore_other_rows(connection: Connection, survivor: Record, merge: _Merge) -> None:
    logged = merge.undo_log["duplicate"]
    for version, key, event_id in _plan_versions(connection, events, merge):
        connection.execute(update(events).filter_by(version=version).values(patient=key, id=event_id))
    for table in MOVED_TABLES:
        statement = update(table).filter_by(patient=survivor.key).values(patient=merge.duplicate)
        # The log of an earlier release lacks the tables that were added since.
        for row in logged.get(table.name, ()):
            primary_key = dict(zip(table.primary_key.columns.keys(), row, strict=False))
            connection.execute(statement.filter_by(**{"id": row[1]} if table is notes else primary_key))


def _restore_changes(connection: Connection, merge: _Merge) -> set[int]:
    """Link each write to the patients whose rows it now has. Return the survivor's writes since the merge."""

    def load_write_ids(key: int, *tables: Table) -> set[int]:
        return set(connection.scalars(union(*(select(table.c.write).filter_by(patient=key) for table in tables))))

    tables = observations, events, notes, patient_fields, programmes
    survivor_ids, duplicate_ids = (
        {write for _, write in merge.undo_log[side]["changes"]}
        | load_write_ids(getattr(merge, side), *tables)
        | {merge.write}
        for side in ("survivor", "duplicate")
    )
    own_changes = delete(changes).filter_by(patient=merge.survivor)
    connection.execute(own_changes.where(changes.c.write.in_(duplicate_ids - survivor_ids)))
    missing_ids = duplicate_ids - load_write_ids(merge.duplicate, changes)
    connection.execute(insert(changes), [{"patient": merge.duplicate, "write": write} for write in missing_ids])
    return {write for write in load_write_ids(merge.survivor, changes) if write > merge.write}
