"""Queue fits, and change the active fit."""

from collections.abc import Sequence

from sqlalchemy import Connection, insert, select, update

from trajecta.core.errors import ConflictError, build_input_error
from trajecta.db.base import get_utc_now
from trajecta.fits.repository import build_request_columns, get_fit, match_model, resolve_model
from trajecta.fits.tables import fits, publications
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.targets import ForecastTarget

# The fits that determine the active fit. A failed fit leaves the previous one active.
IS_CONCLUSIVE = fits.c.status.in_(("passed", "too_little_data"))


def request_fits(
    connection: Connection, programme: str, requested_by: str, model: str | None = None, measure: str | None = None
) -> list[int]:
    """Queue `model`, or else the default model of the target with `measure`, or else that of every target."""
    if model:
        return [request_fit(connection, programme, model, requested_by)]
    targets = DEFINITIONS[programme].targets
    models = list_fitted_models([target for target in targets if measure in target.measures] or targets)
    return [request_fit(connection, programme, name, requested_by) for name in models]


def list_fitted_models(targets: Sequence[ForecastTarget]) -> list[str]:
    """Return the names of the targets' default models that have a population to fit."""
    return [target.default_model_name for target in targets if target.models[target.default_model_name].fit_cohort]


def request_fit(connection: Connection, programme: str, model: str | None, requested_by: str | None) -> int:
    """Queue a fit, unless the same one is queued already. `model` defaults to that of the first target."""
    target, model = resolve_model(DEFINITIONS[programme], model)
    if not target.models[model].fit_cohort:
        raise build_input_error("model", f"{model} looks at one patient at a time, so it has no population to fit")
    existing = select(fits.c.id).where(match_model(programme, model), fits.c.status == "queued")
    columns = build_request_columns(programme, requested_by)
    statement = insert(fits).values(model=model, status="queued", live=False, **columns)
    return connection.scalar(existing) or connection.execute(statement.returning(fits.c.id)).scalar_one()


def pin_fit(connection: Connection, fit_id: int) -> None:
    """Activate the fit `fit_id` until it is released or another is pinned."""
    row = get_fit(connection, fit_id)
    if row.status != "passed":
        raise ConflictError("Only a fit that passed its checks can go live.")
    same_model = update(fits).where(match_model(row.programme, row.model))
    connection.execute(same_model.values(live=fits.c.id == fit_id, pinned=fits.c.id == fit_id))
    publish_active_fit(connection, row.programme, row.model)


def release_fit(connection: Connection, fit_id: int) -> None:
    """Unpin the fit `fit_id` and activate the newest fit that passed. Do nothing if it is not pinned."""
    row = get_fit(connection, fit_id)
    if row.pinned:
        connection.execute(update(fits).where(fits.c.id == fit_id).values(pinned=False))
        activate_newest_fit(connection, row.programme, row.model)


def activate_newest_fit(connection: Connection, programme: str, model: str) -> None:
    """Activate the newest conclusive fit, unless one is pinned. If it had insufficient data, the prior is used."""
    same_model = match_model(programme, model)
    if connection.scalar(select(fits.c.id).where(same_model, fits.c.pinned)):
        return
    conclusive = select(fits.c.id).where(same_model, IS_CONCLUSIVE)
    newest_id = connection.scalar(conclusive.order_by(fits.c.data_revision.desc(), fits.c.id.desc()).limit(1))
    connection.execute(update(fits).where(same_model, fits.c.live).values(live=False))
    connection.execute(update(fits).where(fits.c.id == newest_id, fits.c.status == "passed").values(live=True))
    publish_active_fit(connection, programme, model)


def publish_active_fit(connection: Connection, programme: str, model: str) -> None:
    """Add an entry to the change feed if the active fit of `model` has changed."""
    active_id = connection.scalar(select(fits.c.id).where(match_model(programme, model), fits.c.live))
    query = select(publications.c.fit).where(publications.c.programme == programme, publications.c.model == model)
    if active_id != connection.scalar(query.order_by(publications.c.id.desc()).limit(1)):
        statement = insert(publications).values(programme=programme, model=model, fit=active_id, at=get_utc_now())
        connection.execute(statement)
