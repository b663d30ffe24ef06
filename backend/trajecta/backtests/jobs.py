"""Run a backtest on the database, and store its report."""

import datetime
import itertools
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import structlog
from sqlalchemy import Connection, insert, select, update

from trajecta.backtests.report import Report, describe_corrected_coverage, describe_coverage
from trajecta.backtests.repository import IS_UNFINISHED
from trajecta.backtests.service import build_backtest_cohort, get_sample_key, run_backtest
from trajecta.db.base import get_utc_now
from trajecta.db.database import Database
from trajecta.db.scope import AccessScope, use_scope
from trajecta.fits.repository import build_request_columns, get_newest_write_id
from trajecta.fits.tables import backtests
from trajecta.patients.repository import RECORD_BATCH_SIZE, get_data_revision, load_records
from trajecta.patients.tables import patients
from trajecta.programmes.registry import DEFINITIONS
from trajecta.records.record import Record
from trajecta.standards.repository import load_standards
from trajecta_models.model import ProgressCallback

log = structlog.get_logger(__name__)


def run_stored_backtest(database: Database, job: str) -> None:
    """Run the backtest `job`. It is idempotent, so it can be retried after a crash."""

    def update_backtest(**values: Any) -> None:
        with database.write() as connection:
            connection.execute(update(backtests).where(backtests.c.job == job, IS_UNFINISHED).values(values))

    update_backtest(status="running", stage="Reading the cohort")
    with database.read() as connection:
        query = select(*backtests.c["programme", "scope"]).where(backtests.c.job == job, IS_UNFINISHED)
        programme, scope = connection.execute(query).first() or (None, None)
    if programme:
        with_nuts = database.settings.fit_paper_model
        with use_scope(AccessScope.from_json(scope)):
            _, columns = _compute_backtest(database, programme, with_nuts, lambda stage: update_backtest(stage=stage))
        update_backtest(**columns)
        log.info("backtest finished", programme=programme)


def fail_backtest(database: Database, job: str, reason: str) -> None:
    with database.write() as connection:
        statement = update(backtests).where(backtests.c.job == job, IS_UNFINISHED)
        statement = statement.values(finished_at=get_utc_now(), data_revision=get_data_revision(connection))
        connection.execute(statement.values(status="failed", stage=None, reason=reason))


def run_backtest_in_process(
    database: Database, programme: str, actor: str, with_nuts: bool, progress: ProgressCallback
) -> Report | None:
    """Run a backtest and store it when done, so that no worker also runs it. Return None if there are no patients."""
    request_columns = build_request_columns(programme, actor)
    report, columns = _compute_backtest(database, programme, with_nuts, progress)
    if not report.patients:
        return None
    with database.write() as connection:
        connection.execute(insert(backtests).values(request_columns | columns))
    return report


def _compute_backtest(
    database: Database, programme: str, with_nuts: bool, progress: ProgressCallback
) -> tuple[Report, dict[str, Any]]:
    with database.read() as connection:
        revision, newest_write = get_data_revision(connection), get_newest_write_id(connection)
        records, standards = _iter_sampled_records(connection), load_standards(connection)
        cohort = build_backtest_cohort(records, DEFINITIONS[programme], standards, datetime.date.today())
    report = run_backtest(cohort, with_nuts=with_nuts, progress=progress)
    return report, {
        "status": "done",
        "stage": None,
        "finished_at": get_utc_now(),
        "data_revision": revision,
        "newest_write": newest_write,
        "track_record": _build_track_record(report),
        "report": asdict(report),
    }


def _iter_sampled_records(connection: Connection) -> Iterator[Record]:
    patient_rows = connection.execute(select(patients.c.key, patients.c.patient_id)).all()
    keys = [row.key for row in sorted(patient_rows, key=lambda row: get_sample_key(row.patient_id))]
    for batch in itertools.batched(keys, RECORD_BATCH_SIZE, strict=False):
        records = [record for record in load_records(connection, batch) if record.revision]
        yield from sorted(records, key=lambda record: get_sample_key(record.patient_id))


def _build_track_record(report: Report) -> dict[str, Any]:
    correction = report.trial.correction if report.trial.outcome == "helped" else None
    corrected_line = correction and describe_corrected_coverage(report.trial)
    correction_fields = {"correction": correction and asdict(correction), "corrected_line": corrected_line}
    return {"source": report.source, "line": describe_coverage(report), **correction_fields}
