"""Computes worklist rows from one snapshot, and stores them in one short transaction."""

import datetime
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import structlog
from sqlalchemy import Connection, bindparam, delete, insert, select
from sqlalchemy.exc import SQLAlchemyError

from trajecta.alerts.outbox import enqueue_alerts
from trajecta.db.base import get_utc_now
from trajecta.db.database import WRITE_LOCK_TIMEOUT_SECONDS, Database
from trajecta.db.scope import unrestricted
from trajecta.fits.repository import get_active_fit
from trajecta.forecasting.active_fit import ActiveFit
from trajecta.forecasting.assessment import FAILURE_RULE, AssessedRecord, assess_records
from trajecta.patients.read_tracking import track_reads
from trajecta.patients.repository import PATIENT_EXISTS, get_data_revision, load_records
from trajecta.patients.tables import patients
from trajecta.programmes.common_rules import OVERDUE
from trajecta.programmes.definition import ProgrammeDefinition
from trajecta.programmes.findings import Severity
from trajecta.programmes.histories import get_worklist_exclusion_reason
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.targets import ForecastTarget
from trajecta.records.membership import get_memberships
from trajecta.records.record import Record
from trajecta.records.state import describe_age, describe_treatments
from trajecta.standards.repository import load_standards
from trajecta.worklist.acknowledgements import Acknowledgement, FlagKey, load_latest_acknowledgements
from trajecta.worklist.repository import COUNTED_COLUMNS
from trajecta.worklist.staleness import compute_basis_hashes, enqueue_changes, find_keys_changed_between
from trajecta.worklist.tables import raised_flags, stale_patients, worklist_edition, worklist_rows

_FEED_COLUMNS = ("patient", "programme", "rule", "label", "reason", "severity")
# Added to the weight of an urgent flag. It exceeds any rule's weight, so that urgent flags rank first.
URGENT_WEIGHT = 100
# Its holder alone adds to `raised_flags`, so their ids are committed in order, as the change feed needs.
LOCK_NAME = "worklist"

_KEYS: Any = bindparam("keys", expanding=True)
_EXISTING_KEYS = select(patients.c.key).where(patients.c.key.in_(_KEYS), PATIENT_EXISTS)
_DEQUEUE = delete(stale_patients).where(stale_patients.c.patient.in_(_KEYS))
_DELETE_ROWS = (
    delete(worklist_rows)
    .where(worklist_rows.c.patient.in_(_KEYS))
    .returning(*worklist_rows.c[(*COUNTED_COLUMNS, "value", "flags")])
)
_INSERT_ROWS, _INSERT_FLAGS = insert(worklist_rows), insert(raised_flags)

log = structlog.get_logger(__name__)


class AssessedBatch(NamedTuple):
    """The assessments of the patients `keys` in one snapshot. A patient who is on no worklist has none."""

    keys: set[int]
    revision: int
    basis: Mapping[str, str]  # by programme
    today: datetime.date
    assessments: list[AssessedRecord]


def refresh_rows(database: Database, keys: Collection[int], today: datetime.date) -> None:
    with database.read() as connection:
        batch = assess_patients(connection, keys, today)
    store_batch(database, batch)


@unrestricted()
def assess_patients(
    connection: Connection, keys: Collection[int], today: datetime.date, basis: Mapping[str, str] | None = None
) -> AssessedBatch:
    """`basis` saves a second call of `compute_basis_hashes` on this snapshot."""
    # A refresh that a request triggers is not audited as that caller's read.
    with track_reads():
        records = [record for record in load_records(connection, keys) if record.revision]
    members: dict[str, list[Record]] = {name: [] for name in DEFINITIONS}
    for record in records:
        for name, membership in get_memberships(record).items():
            if not get_worklist_exclusion_reason(record, membership, today):
                members[name].append(record)
    assessments: list[AssessedRecord] = []
    for name, cohort in members.items():
        assessments += assess_with_active_fits(connection, cohort, DEFINITIONS[name], today)
    basis = basis or compute_basis_hashes(connection, today)
    return AssessedBatch(set(keys), get_data_revision(connection), basis, today, assessments)


@unrestricted()
def store_batch(
    database: Database, batch: AssessedBatch, timeout_seconds: float = WRITE_LOCK_TIMEOUT_SECONDS
) -> set[int]:
    """Return the keys whose rows were stored."""
    with database.write_concurrently(LOCK_NAME, timeout_seconds=timeout_seconds) as connection:
        revision = enqueue_changes(connection)
        # A patient who has changed since the snapshot stays in the queue, and may already have a newer row.
        keys = batch.keys - find_keys_changed_between(connection, batch.keys, batch.revision, revision)
        if keys:
            rows_by_key = build_rows(connection, batch._replace(keys=keys))
            _store_rows(connection, keys, [row for rows in rows_by_key.values() for row in rows])
    return keys


@unrestricted()
def build_rows(connection: Connection, batch: AssessedBatch) -> dict[int, list[dict[str, Any]]]:
    """Return each patient's rows, allowing for erasures and acknowledgements since the batch's snapshot."""
    existing_keys = set(connection.scalars(_EXISTING_KEYS, {"keys": list(batch.keys)}))
    acknowledgements = load_latest_acknowledgements(connection, batch.keys)
    rows_by_key: dict[int, list[dict[str, Any]]] = {key: [] for key in batch.keys}
    for assessment in batch.assessments:
        if assessment.record.key in existing_keys:
            row = _build_row(assessment, acknowledgements, batch.today)
            rows_by_key[assessment.record.key].append(row | {"basis": batch.basis[assessment.programme.name]})
    return rows_by_key


def _store_rows(connection: Connection, keys: set[int], rows: list[dict[str, Any]]) -> None:
    connection.execute(_DEQUEUE, {"keys": list(keys)})
    previous_rows = connection.execute(_DELETE_ROWS, {"keys": list(keys)}).mappings().all()
    open_severities = {
        (row["patient"], row["programme"], flag["rule"]): flag.get("severity", "urgent")
        for row in previous_rows
        for flag in row["flags"]
        if _needs_attention(flag)
    }
    newly_raised = [
        {name: (row | flag)[name] for name in _FEED_COLUMNS} | {"at": get_utc_now()}
        for row in rows
        for flag in row["flags"]
        if _needs_attention(flag)
        and open_severities.get((row["patient"], row["programme"], flag["rule"])) not in ("urgent", flag["severity"])
    ]
    if _get_counted_values(rows) != _get_counted_values(previous_rows):
        connection.execute(delete(worklist_edition))
        connection.execute(insert(worklist_edition).values(token=uuid.uuid4().hex))
    for statement, new_rows in ((_INSERT_ROWS, rows), (_INSERT_FLAGS, newly_raised)):
        if new_rows:
            connection.execute(statement, new_rows)
    enqueue_alerts(connection, newly_raised)


def _get_counted_values(rows: Iterable[Mapping[Any, Any]]) -> set[tuple[Any, ...]]:
    return {(*(row[name] for name in COUNTED_COLUMNS), row["value"] is None) for row in rows}


def _needs_attention(flag: Mapping[str, Any]) -> bool:
    """A row that release 0.2.0 stored has no `severity` until it is refreshed."""
    return not (flag["acknowledged"] or flag.get("past") or flag.get("severity") == "information")


def _build_row(
    assessment: AssessedRecord, acknowledgements: Mapping[FlagKey, Acknowledgement], today: datetime.date
) -> dict[str, Any]:
    record, programme, findings, summary = assessment
    flags: list[dict[str, Any]] = []
    weights, not_assessable = [], []
    for finding in findings:
        rule, result = finding
        if result.status == "raised":
            acknowledgement = acknowledgements.get((record.key, programme.name, rule.name))
            is_covered = acknowledgement is not None and acknowledgement.covers_finding(finding, today)
            flag = {"rule": rule.name, "label": rule.label, "reason": result.reason, "severity": finding.severity}
            flags.append(flag | {"acknowledged": is_covered, "past": result.is_past})
            if _needs_attention(flags[-1]):
                weights.append(rule.weight + URGENT_WEIGHT * (finding.severity == "urgent"))
        elif result.status == "not_assessable" and result.is_applicable:
            not_assessable.append(rule.label)
    flags.sort(key=lambda flag: (get_args(Severity).index(flag["severity"]), flag["past"]))
    names, name = [flag["rule"] for flag in flags], record.details.name
    return summary._asdict() | {
        "patient": record.key,
        "programme": programme.name,
        "patient_id": record.patient_id,
        "name": name,
        "folded_name": name and name.casefold(),
        "search_text": f"{record.patient_id}\n{name or ''}".casefold(),
        "sex": record.details.sex,
        "simulated": bool(record.details.simulated),
        # Rank by the highest severity and weight, then by the number of flags, then by the risk.
        "priority": max(weights, default=0) + len(weights) / 10 + (summary.risk or 0) / 11,
        "raised": f" {' '.join(names)} " if names else "",
        "attention": bool(weights),
        "acknowledged": any(flag["acknowledged"] for flag in flags),
        "overdue": OVERDUE in names,
        "failed": FAILURE_RULE.name in names,
        "flags": flags,
        "not_assessable": not_assessable,
        "details": {
            "age_text": describe_age(record, today),
            "treatments": describe_treatments(record, today),
            "recent_values": summary.recent_values,
            "risk_note": summary.risk_note,
        },
    }


def assess_with_active_fits(
    connection: Connection, records: Sequence[Record], programme: ProgrammeDefinition, today: datetime.date
) -> list[AssessedRecord]:
    if not records:
        return []
    active_fits = [_load_fit(connection, programme, target) for target in programme.assessed_targets]
    return assess_records(records, programme, load_standards(connection), active_fits, today)


def _load_fit(connection: Connection, programme: ProgrammeDefinition, target: ForecastTarget) -> ActiveFit | None:
    """Return None if the fit cannot be loaded, so that the rules on measured values still run."""
    try:
        return get_active_fit(connection, programme, target=target)
    except SQLAlchemyError:
        raise
    except Exception:
        log.exception("a fit could not be loaded")
        return None
