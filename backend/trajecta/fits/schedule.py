"""Schedule fits from stored state alone, so that a crash cannot lose a due fit."""

import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from trajecta.core.settings import Settings
from trajecta.db.base import get_utc_now
from trajecta.db.database import Database
from trajecta.fits.repository import MODEL_FITS
from trajecta.fits.service import list_fitted_models, request_fit
from trajecta.fits.tables import fits
from trajecta.patients.tables import cohort_revisions, writes
from trajecta.programmes.registry import DEFINITIONS
from trajecta_models.evaluation.validation import has_holdout_result

IS_UNFINISHED = fits.c.status.in_(("queued", "running"))

# If changes never pause for `fit_quiet_seconds`, a fit starts this many such periods after the first of them.
MAX_QUIET_PERIODS = 10
# The cooldown as a multiple of the last fit's duration, so that fits take at most a fifth of the time.
COOLDOWN_FACTOR = 4
MAX_COOLDOWN = datetime.timedelta(minutes=30)
RETRY_INTERVAL = datetime.timedelta(days=1)
PAPER_MODEL_INTERVAL = datetime.timedelta(days=1)

# Building a statement takes longer than running it, and each poll runs these.
_UNFINISHED_FITS = select(*fits.c["programme", "model", "job"]).where(IS_UNFINISHED).order_by(fits.c.id.desc())
_COHORT_REVISIONS = select(cohort_revisions)
_LAST_FIT = (
    MODEL_FITS.with_only_columns(*fits.c["status", "method", "started_at", "finished_at", "data_revision"])
    .order_by(fits.c.id.desc())
    .limit(1)
)
_UNPINNED_DIAGNOSTICS = MODEL_FITS.with_only_columns(fits.c.diagnostics).where(fits.c.live, ~fits.c.pinned)
_FIRST_WRITE_TIME = (
    select(func.coalesce(writes.c.undone_at, writes.c.at))
    .where(writes.c.revision > bindparam("revision"))
    .order_by(writes.c.revision)
    .limit(1)
)


def schedule_fits(database: Database) -> list[str]:
    """Queue the fits that are due, and return the oldest unfinished job of each programme and model."""
    with database.read() as connection:
        is_any_due = bool(_list_due_fits(connection, database.settings))
    if is_any_due:
        with database.write() as connection:
            for programme, model in _list_due_fits(connection, database.settings):
                request_fit(connection, programme, model, None)
    with database.read() as connection:
        newest_first = connection.execute(_UNFINISHED_FITS)
        return list({(programme, model): job for programme, model, job in newest_first}.values())


def _list_due_fits(connection: Connection, settings: Settings) -> list[tuple[str, str]]:
    due, quiet_period = [], datetime.timedelta(seconds=settings.fit_quiet_seconds)
    for programme, revision, changed_at in connection.execute(_COHORT_REVISIONS).all():
        if (definition := DEFINITIONS.get(programme)) is None:
            continue
        for model in list_fitted_models(definition.targets):
            last_fit = _get_last_fit(connection, programme, model)
            if last_fit and last_fit.finished_at is None:
                continue
            fitted_revision = (last_fit and last_fit.data_revision) or 0
            if fitted_revision < revision and (last_fit is None or _has_cooldown_elapsed(last_fit)):
                is_quiet = get_utc_now() - changed_at >= quiet_period
                if is_quiet or _has_max_delay_elapsed(connection, fitted_revision, quiet_period):
                    due.append((programme, model))
            elif last_fit and _needs_holdout_test(connection, programme, model, last_fit):
                due.append((programme, model))
            paper_name = definition.backtest and definition.backtest.paper_model
            if paper_name and settings.fit_paper_model and last_fit and last_fit.status == "passed":
                paper = definition.target_by_model[model].models.get(paper_name)
                if paper and paper.fit_cohort and _is_paper_fit_due(connection, programme, paper_name, revision):
                    due.append((programme, paper_name))
    return due


def _has_cooldown_elapsed(last_fit: Any) -> bool:
    """A fit that crashed or had insufficient data has no `method`, and no cooldown."""
    duration = last_fit.finished_at - last_fit.started_at if last_fit.method else datetime.timedelta()
    return bool(get_utc_now() - last_fit.finished_at >= min(COOLDOWN_FACTOR * duration, MAX_COOLDOWN))


def _needs_holdout_test(connection: Connection, programme: str, model: str, last_fit: Any) -> bool:
    """Whether the active fit lacks a holdout result, as after an upgrade. A failed `last_fit` waits RETRY_INTERVAL."""
    if last_fit.status == "failed" and get_utc_now() - last_fit.finished_at < RETRY_INTERVAL:
        return False
    row = connection.execute(_UNPINNED_DIAGNOSTICS, {"programme": programme, "model": model}).first()
    return row is not None and not has_holdout_result(row.diagnostics)


def _has_max_delay_elapsed(connection: Connection, fitted_revision: int, quiet_period: datetime.timedelta) -> bool:
    """Whether the first write after `fitted_revision` is MAX_QUIET_PERIODS old, as it becomes under a steady feed."""
    first_write_at = connection.scalar(_FIRST_WRITE_TIME, {"revision": fitted_revision})
    return first_write_at is not None and get_utc_now() - first_write_at >= MAX_QUIET_PERIODS * quiet_period


def _is_paper_fit_due(connection: Connection, programme: str, model: str, revision: int) -> bool:
    last_fit = _get_last_fit(connection, programme, model)
    if last_fit is None:
        return True
    is_old = last_fit.finished_at is not None and get_utc_now() - last_fit.finished_at >= PAPER_MODEL_INTERVAL
    return is_old and (last_fit.data_revision or 0) < revision


def _get_last_fit(connection: Connection, programme: str, model: str) -> Any:
    return connection.execute(_LAST_FIT, {"programme": programme, "model": model}).first()
