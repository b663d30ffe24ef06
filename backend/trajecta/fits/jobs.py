"""Run a fit, and activate it if it passes its diagnostics and holdout validation."""

import random
from typing import Any

import structlog
from sqlalchemy import Connection, func, select, update

from trajecta.db.base import get_utc_now
from trajecta.db.database import Database
from trajecta.fits.repository import get_active_fit, get_newest_write_id, match_model
from trajecta.fits.schedule import IS_UNFINISHED
from trajecta.fits.service import IS_CONCLUSIVE, activate_newest_fit, publish_active_fit
from trajecta.fits.tables import fits
from trajecta.patients.repository import get_data_revision, iter_records
from trajecta.patients.tables import changes, observations, patients, writes
from trajecta.programmes.definition import ProgrammeDefinition
from trajecta.programmes.histories import build_model_history, is_confirmed_member
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.targets import ForecastTarget
from trajecta.standards.repository import load_standards
from trajecta_models.core.fit import Fit, InsufficientDataError, serialize_arrays
from trajecta_models.evaluation.validation import IncumbentFit, fit_and_validate, has_holdout_result
from trajecta_models.history import History

SEED = 1
# The papers' models can need NUTS and are only for comparison, so they are fitted on a sample of a large cohort.
MAX_COMPARISON_PATIENTS = 200

log = structlog.get_logger(__name__)


def load_training_histories(
    connection: Connection, programme: ProgrammeDefinition, target: ForecastTarget | None = None
) -> list[History]:
    measured_keys = select(observations.c.patient).where(observations.c.measure.in_(programme.input_measures))
    is_measured = patients.c.key.in_(measured_keys)
    standards = load_standards(connection)
    members = (record for record in iter_records(connection, is_measured) if is_confirmed_member(record, programme))
    histories = (build_model_history(record, programme, None, standards, target) for record in members)
    return sorted((history for history in histories if history.series), key=lambda history: history.patient_id)


def run_fit(database: Database, job: str) -> None:
    """Run the fit `job`. It is idempotent, so it can be retried after a crash."""

    def update_fit(**values: Any) -> None:
        with database.write() as connection:
            connection.execute(update(fits).where(fits.c.job == job, IS_UNFINISHED).values(values))

    update_fit(status="running", started_at=get_utc_now(), stage="Reading the cohort")
    with database.read() as connection:
        row = connection.execute(select(fits.c.programme, fits.c.model).where(fits.c.job == job, IS_UNFINISHED)).first()
        if row is None:
            return
        programme = DEFINITIONS[row.programme]
        target = programme.target_by_model[row.model]
        revision, newest_write = get_data_revision(connection), get_newest_write_id(connection)
        histories = load_training_histories(connection, programme, target)
        current_fit = get_active_fit(connection, programme, row.model)
        active_id, reference_fit = current_fit.id if current_fit else None, None
        # A fit with no holdout result is no reference: it was trained on the held-out visits, and may do harm.
        if current_fit and active_id and has_holdout_result(current_fit.fit.diagnostics.figures):
            reference_fit = IncumbentFit(current_fit.fit, _list_changed_patients(connection, active_id))
    update_fit(data_revision=revision, newest_write=newest_write, stage="Fitting")
    if row.model != target.default_model_name and len(histories) > MAX_COMPARISON_PATIENTS:
        histories = random.Random(SEED).sample(histories, MAX_COMPARISON_PATIENTS)
    model, is_active_rejected = target.models[row.model], False
    try:
        fit, is_active_rejected = fit_and_validate(
            model, target.measure, histories, seed=SEED, active=reference_fit, progress=lambda s: update_fit(stage=s)
        )
        result = _build_result_columns(fit)
        is_active_rejected |= reference_fit is None and has_holdout_result(fit.diagnostics.figures)
    except InsufficientDataError as error:
        result = {"status": "too_little_data", "reason": str(error)}
    with database.write() as connection:
        if is_active_rejected and result["status"] == "failed":
            # Otherwise a fit that is worse than the prior would stay active while its successors are rejected.
            deactivation = update(fits).where(fits.c.id == active_id, fits.c.live, ~fits.c.pinned).values(live=False)
            if connection.execute(deactivation).rowcount:
                cause = "worse than the default estimates too" if reference_fit else "never tested on held-out visits"
                result["reason"] += f" Fit {active_id} was {cause}, so the default estimates are now used."
                publish_active_fit(connection, row.programme, row.model)
        finish_fit(connection, job, result)
    log.info("fit finished", programme=programme.name, model=row.model, status=result["status"])


def _list_changed_patients(connection: Connection, fit_id: int) -> set[str]:
    """Return the ids of patients whose records have changed since the fit `fit_id` read them."""
    revision = select(fits.c.data_revision).where(fits.c.id == fit_id).scalar_subquery()
    changed = select(changes.c.patient).join(writes).where(writes.c.revision > revision)
    return set(connection.scalars(select(patients.c.patient_id).where(patients.c.key.in_(changed))))


def _build_result_columns(fit: Fit) -> dict[str, Any]:
    return {
        "status": "passed" if fit.diagnostics.passed else "failed",
        "reason": " ".join(fit.diagnostics.problems) or None,
        "method": fit.diagnostics.method,
        "diagnostics": dict(fit.diagnostics.figures),
        "parameters": serialize_arrays(fit.parameters) if fit.diagnostics.passed else None,
        "seed": fit.seed,
        "patients": fit.patients,
        "observations": fit.observations,
    }


def finish_fit(connection: Connection, job: str, result: dict[str, Any]) -> None:
    statement = update(fits).where(fits.c.job == job, IS_UNFINISHED)
    statement = statement.values(finished_at=get_utc_now(), stage=None, **result)
    row = connection.execute(statement.returning(*fits.c["programme", "model", "data_revision"])).first()
    if row is None or result["status"] == "failed":
        return
    same_model = match_model(row.programme, row.model)
    newer = select(fits.c.id).where(same_model, IS_CONCLUSIVE, fits.c.data_revision > row.data_revision)
    if connection.scalar(newer.limit(1)) is None:
        activate_newest_fit(connection, row.programme, row.model)


def fail_fit(database: Database, job: str, reason: str) -> None:
    with database.write() as connection:
        # Record the current data revision, or the scheduler would queue the failed fit again immediately.
        revision = func.coalesce(fits.c.data_revision, get_data_revision(connection))
        started_at = func.coalesce(fits.c.started_at, fits.c.requested_at)
        result = {"status": "failed", "reason": reason, "data_revision": revision, "started_at": started_at}
        finish_fit(connection, job, result)
