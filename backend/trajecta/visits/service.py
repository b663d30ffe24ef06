"""Stores visits, and corrects or withdraws their observations."""

from collections.abc import Sequence

from sqlalchemy import Connection

from trajecta.catalogue import MEASURES, VALUE_QUALIFIERS
from trajecta.core.errors import ConflictError, InvalidInputError, NotFoundError, ValidationIssue, build_input_error
from trajecta.db.database import Database
from trajecta.patients.declared_fields import parse_value
from trajecta.patients.id_sequences import create_id_sequences
from trajecta.patients.locks import MAX_LOCKED_PATIENTS, lock_patients
from trajecta.patients.read_tracking import record_reads
from trajecta.patients.repository import get_patient_key, load_record, load_resolving_merges
from trajecta.patients.schemas import NewPatient
from trajecta.patients.writes import (
    amend_record,
    build_change_sets,
    commit_change_sets,
    write_rows,
)
from trajecta.records import record as stored
from trajecta.records.amend import amend_observation, correct_conflicting_values, require_version
from trajecta.records.change_set import RecordChangeSet
from trajecta.records.conflicts import ConflictPolicy
from trajecta.records.record import Write
from trajecta.records.rows import NO_TIME, ReportedTime, Row, group_by_patient, normalize_patient_id
from trajecta.records.visit_moves import move_observations
from trajecta.visits.schemas import ObservationChange, StoredVisit, VisitResult, VisitResults, build_visit
from trajecta.web.errors import FieldError

MISSING_VALUE_ISSUE = ValidationIssue("body", f"a visit needs at least one of {', '.join(MEASURES)}")


def store_visit(database: Database, row: Row, write: Write, policy: ConflictPolicy, reason: str | None) -> StoredVisit:
    if not row.values:
        raise InvalidInputError([MISSING_VALUE_ISSUE])
    if policy == "replace" and not reason:
        raise build_input_error("reason", "is needed for a correction")
    with database.write_concurrently() as connection:
        lock_patients(connection, [row.patient_id])
        amendment = write._replace(channel="amendment", reason=reason)
        is_corrected = policy != "keep_both" and _resolve_conflicts(connection, row, policy, amendment)
        [change_set] = write_rows(connection, [row], write)
        record = change_set.after if change_set.has_changes else load_record(connection, row.patient_id)
    record_reads([record.key])
    versions = [version for version in record.observation_versions if version.time.key == row.time.key]
    observations = [record.newest_observations[i] for i in dict.fromkeys(version.id for version in versions)]
    visit = build_visit(record.visits.get(row.time, versions[-1].visit), row.time, observations)
    return StoredVisit(**dict(visit), outcome="changed" if is_corrected else change_set.outcomes[0])


def _resolve_conflicts(connection: Connection, row: Row, policy: ConflictPolicy, write: Write) -> bool:
    """Apply policy to the stored values that row contradicts, and return whether any was corrected."""
    records = load_resolving_merges(connection, [normalize_patient_id(row.patient_id)]).values()
    change_sets = [RecordChangeSet(record, write, create_id_sequences(connection)) for record in records]
    for change_set in change_sets:
        correct_conflicting_values(change_set, row, policy)
    commit_change_sets(connection, change_sets, write)
    return any(change_set.has_changes for change_set in change_sets)


def store_visits(database: Database, visits: Sequence[NewPatient | InvalidInputError], write: Write) -> VisitResults:
    issues_by_row: dict[int, list[ValidationIssue]] = {}
    rows: dict[int, Row] = {}
    for number, visit in enumerate(visits):
        if isinstance(visit, InvalidInputError):
            issues_by_row[number] = list(visit.issues)
        elif (row := visit.to_row(visit.patient_id, number)).values:
            rows[number] = row
        else:
            issues_by_row[number] = [MISSING_VALUE_ISSUE]
    patient_ids = {row.patient_id for row in rows.values()}
    with database.write() if len(patient_ids) > MAX_LOCKED_PATIENTS else database.write_concurrently() as connection:
        lock_patients(connection, patient_ids)
        # A rejected row's patient fields must not be stored, so the change sets are rebuilt without it.
        while True:
            change_sets = build_change_sets(connection, group_by_patient(rows.values()), write)
            if not (issues := [issue for change_set in change_sets for issue in change_set.issues]):
                break
            for issue in issues:
                rows.pop(issue.row, None)
                issues_by_row.setdefault(issue.row, []).append(issue)
        commit_change_sets(connection, change_sets, write)
        results = {number: _build_rejected_result(issues) for number, issues in issues_by_row.items()}
        for change_set in change_sets:
            visit_ids = {observation.time.key: observation.visit for observation in change_set.after.observations}
            patient_id = change_set.before.patient_id
            for number, outcome in change_set.outcomes.items():
                visit_id = visit_ids.get(rows[number].time.key)
                results[number] = VisitResult(outcome=outcome, patient_id=patient_id, visit_id=visit_id, errors=[])
    return VisitResults(refused=len(issues_by_row), results=[results[number] for number in range(len(visits))])


def _build_rejected_result(issues: list[ValidationIssue]) -> VisitResult:
    errors = [FieldError(field=issue.field, reason=issue.reason) for issue in issues]
    return VisitResult(outcome="refused", patient_id=None, visit_id=None, errors=errors)


def get_visit_observations(
    record: stored.Record, visit_id: int, expected_version: int | None = None
) -> list[stored.Observation]:
    observations = [observation for observation in record.newest_observations.values() if observation.visit == visit_id]
    if not observations:
        raise NotFoundError("There is no such visit.")
    require_version(max(observation.version for observation in observations), expected_version)
    return observations


def withdraw_visit(database: Database, visit_id: int, expected_version: int | None, write: Write) -> None:
    def apply_change(change_set: RecordChangeSet) -> None:
        for observation in get_visit_observations(change_set.before, visit_id, expected_version):
            if observation.status in stored.VISIBLE_STATUSES:
                change_set.set_status(observation, "withdrawn")

    with database.write_concurrently() as connection:
        amend_record(connection, get_patient_key(connection, "visit", visit_id), write, apply_change)


def move_visit(
    database: Database,
    visit_id: int,
    patient_id: str | None,
    reported_time: ReportedTime | None,
    policy: ConflictPolicy,
    expected_version: int | None,
    write: Write,
) -> tuple[stored.Record, int]:
    """Move the visit in one write, and return its new record and id. None keeps its patient, or its time."""
    with database.write_concurrently() as connection:
        key = get_patient_key(connection, "visit", visit_id)
        lock_patients(connection, [key] if patient_id is None else [key, patient_id])
        record, ids = load_record(connection, key), create_id_sequences(connection)
        observations = get_visit_observations(record, visit_id, expected_version)
        if not (visible := [item for item in observations if item.status in stored.VISIBLE_STATUSES]):
            raise ConflictError("This visit is withdrawn.")
        change_sets = [RecordChangeSet(record, write, ids)]
        if patient_id is not None:
            change_sets.append(RecordChangeSet(_load_other_record(connection, patient_id, record.key), write, ids))
        source, target = change_sets[0], change_sets[-1]
        new_visit_id = move_observations(source, target, visible, reported_time or visible[0].time, policy)
        commit_change_sets(connection, change_sets, write)
        return load_record(connection, target.before.key), new_visit_id


def _load_other_record(connection: Connection, patient_id: str, source_key: int) -> stored.Record:
    try:
        record = load_record(connection, patient_id)
    except NotFoundError:
        raise build_input_error("patient_id", "there is no such patient") from None
    if record.key == source_key:
        raise build_input_error("patient_id", "is the patient who has this visit already")
    return record


def apply_observation_change(
    database: Database,
    observation_id: int,
    body: ObservationChange,
    policy: ConflictPolicy,
    expected_version: int | None,
    write: Write,
) -> stored.Record:
    def apply_change(change_set: RecordChangeSet) -> None:
        value = None
        if body.value is not None and (observation := change_set.before.newest_observations.get(observation_id)):
            try:
                value = parse_value(MEASURES[observation.measure], body.value)
            except ValueError as error:
                raise build_input_error("value", str(error)) from error
            if value is None:
                raise build_input_error("value", "must be yes or no. To take it away, set the status to withdrawn")
        amend_observation(
            change_set,
            observation_id,
            expected_version=expected_version,
            value=value,
            reported_time=None if body.time == NO_TIME else body.time,
            status=body.status,
            qualifiers=body.model_dump(include=set(VALUE_QUALIFIERS), exclude_none=True),
            policy=policy,
        )

    with database.write_concurrently() as connection:
        return amend_record(connection, get_patient_key(connection, "observation", observation_id), write, apply_change)
