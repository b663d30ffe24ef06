"""Queries on fits, and the lookup of the active fit. With a cutoff, the fit excludes the patient's later data."""

import functools
import threading
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cachetools import LRUCache, cached
from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, func, select

from trajecta.core.errors import NotFoundError, build_input_error
from trajecta.db.base import get_utc_now
from trajecta.db.scope import unrestricted
from trajecta.fits.tables import backtests, fits
from trajecta.forecasting.active_fit import ActiveFit, TrackRecord
from trajecta.patients.tables import changes, writes
from trajecta.programmes.case import Case, Cutoff
from trajecta.programmes.definition import ProgrammeDefinition
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.targets import ForecastTarget
from trajecta.records.rows import NO_TIME
from trajecta_models.core.fit import Diagnostics, Fit, deserialize_arrays
from trajecta_models.evaluation.correction import Correction

# Building a statement takes longer than running it, and every forecast runs these.
MODEL_FITS = select(*fits.c["id", "job", "finished_at", "newest_write"]).filter_by(
    programme=bindparam("programme"), model=bindparam("model")
)
_ACTIVE_FIT = MODEL_FITS.where(fits.c.live)
_NEWEST_BACKTEST = (
    select(*backtests.c["id", "data_revision", "newest_write", "track_record"])
    .filter_by(programme=bindparam("programme"), status="done", scope_centres=None)
    .order_by(backtests.c.id.desc())
    .limit(1)
)


def resolve_model(
    programme: ProgrammeDefinition, model_name: str | None, target: ForecastTarget | None = None
) -> tuple[ForecastTarget, str]:
    """`target` defaults to that of `model_name` or else the programme's first, and `model_name` to its default."""
    target = target or programme.target_by_model.get(model_name or "", programme.targets[0])
    try:
        return target, target.resolve_model_name(model_name or None)
    except ValueError as error:
        raise build_input_error("model", str(error)) from error


def get_active_fit(
    connection: Connection,
    programme: ProgrammeDefinition,
    model_name: str | None = None,
    before_write: int | None = None,
    target: ForecastTarget | None = None,
) -> ActiveFit | None:
    """Return the active fit, or the newest that predates `before_write`, or else the model's prior if it has one."""
    target, model_name = resolve_model(programme, model_name, target)
    parameters = {"programme": programme.name, "model": model_name}
    row = connection.execute(_ACTIVE_FIT, parameters).first()
    if row and before_write is not None and row.newest_write >= before_write:
        earlier = MODEL_FITS.where(fits.c.status == "passed", fits.c.id < row.id, fits.c.newest_write < before_write)
        row = connection.execute(earlier.order_by(fits.c.id.desc()).limit(1), parameters).first()
    if row:
        active_fit = ActiveFit(target, model_name, _load_stored_fit(connection, row.job), row.id, row.finished_at)
    elif load_prior := target.models[model_name].prior:
        active_fit = ActiveFit(target, model_name, _get_cached_prior(load_prior))
    else:
        return None
    is_backtested = model_name == programme.targets[0].default_model_name
    if not is_backtested or (track_record := get_track_record(connection, programme.name)) is None:
        return active_fit
    correction = track_record.get_correction(active_fit.fit.source, before_write)
    return replace(active_fit, track_record=track_record, correction=correction)


@functools.cache
def _get_cached_prior(load_prior: Callable[[], Fit]) -> Fit:
    return load_prior()


# A fit is immutable, and its job id is unique across databases.
@cached(LRUCache(maxsize=32), key=lambda _, job: job, lock=threading.Lock())
def _load_stored_fit(connection: Connection, job: str) -> Fit:
    row = connection.execute(select(fits).where(fits.c.job == job)).one()
    diagnostics = Diagnostics(row.method, (), row.diagnostics)
    return Fit("fit", deserialize_arrays(row.parameters), diagnostics, row.seed, row.patients, row.observations)


def build_request_columns(programme: str, requested_by: str | None) -> dict[str, Any]:
    """Return the columns that a new fit and a new backtest share."""
    job = uuid.uuid4().hex
    return {"job": job, "programme": programme, "requested_by": requested_by, "requested_at": get_utc_now()}


def match_model(programme: str, model: str) -> ColumnElement[bool]:
    return (fits.c.programme == programme) & (fits.c.model == model)


def select_fits(programme: str | None = None, is_active: bool | None = None) -> Select[Any]:
    """Select every column except the parameters, which are large."""
    query = select(*(column for column in fits.c if column is not fits.c.parameters))
    query = query.where(fits.c.programme == programme) if programme else query
    return query if is_active is None else query.where(fits.c.live == is_active)


def get_fit(connection: Connection, fit_id: int) -> Row[Any]:
    row = connection.execute(select_fits().where(fits.c.id == fit_id)).first()
    if row is None:
        raise NotFoundError("There is no such fit.")
    return row


def get_newest_write_id(connection: Connection) -> int:
    return connection.scalar(select(func.max(writes.c.id))) or 0


@unrestricted()
def get_track_record(connection: Connection, programme: str) -> TrackRecord | None:
    """Return the track record of the newest backtest of all centres, unless an import that it read was undone."""
    row = connection.execute(_NEWEST_BACKTEST, {"programme": programme}).first()
    if row is None:
        return None
    undone = select(writes.c.programmes).where(writes.c.state == "undone", writes.c.revision > row.data_revision)
    if any(programme in names for names in connection.scalars(undone.where(writes.c.id <= row.newest_write)).all()):
        return None
    stored = row.track_record
    correction = stored["correction"] and Correction(**stored["correction"])
    return TrackRecord(row.id, row.newest_write, stored["source"], stored["line"], correction, stored["corrected_line"])


def get_fit_for_case(connection: Connection, case: Case, target: ForecastTarget, model: str | None) -> ActiveFit | None:
    programme, cutoff = DEFINITIONS[case.programme.name], case.cutoff
    # A record that is not stored is in no fit's training data.
    if cutoff is None or not cutoff.full_record.revision:
        return get_active_fit(connection, programme, model, target=target)
    active_fit = get_active_fit(connection, programme, model, _find_first_later_write(cutoff), target)
    while active_fit and active_fit.id and (write_id := _find_undone_write(connection, cutoff, active_fit.id)):
        active_fit = get_active_fit(connection, programme, model, write_id, target)
    return active_fit


def _find_first_later_write(cutoff: Cutoff) -> int | None:
    """Return the id of the first write with data after `cutoff`, including data that were later withdrawn."""
    record = cutoff.full_record
    reports = [(version.time, version.write.id) for version in record.observation_versions]
    reports += [(time, event.write.id) for event in record.event_versions for time in event.reported[1:3]]
    return min((write_id for time, write_id in reports if time != NO_TIME and not cutoff.includes(time)), default=None)


def _find_undone_write(connection: Connection, cutoff: Cutoff, fit_id: int) -> int | None:
    """Return the first undone write of this patient in fit `fit_id`. It has no times, so it counts as later."""
    was_in_fit = (writes.c.id <= fits.c.newest_write) & (writes.c.revision > fits.c.data_revision)
    query = select(func.min(writes.c.id)).select_from(changes.join(writes).join(fits, was_in_fit))
    is_undone = (changes.c.patient == cutoff.full_record.key) & (writes.c.state == "undone")
    return connection.scalar(query.where(is_undone, fits.c.id == fit_id))
