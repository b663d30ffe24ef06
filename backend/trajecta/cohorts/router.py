import datetime
from typing import get_args

import numpy as np
from fastapi import APIRouter
from sqlalchemy import Connection, exists, select

from trajecta.auth.dependencies import Viewer
from trajecta.catalogue import MEASURES
from trajecta.cohorts.schemas import Cohort, Curve, LatestValue
from trajecta.fits.repository import get_active_fit
from trajecta.patients.keys import format_patient_key
from trajecta.programmes.registry import DEFINITIONS
from trajecta.trajectories.curves import get_population_points
from trajecta.trajectories.schemas import Point
from trajecta.web.dependencies import Db
from trajecta.web.schemas import ProgrammeName
from trajecta.worklist.backlog import read_worklist_rows, try_refresh_backlog
from trajecta.worklist.repository import sample_latest_values
from trajecta.worklist.tables import worklist_rows
from trajecta_models.history import Sex

router = APIRouter(tags=["cohorts"])

# This limit keeps the response size independent of the cohort size.
MAX_POINTS = 50


def _downsample_points(points: list[Point]) -> list[Point]:
    indices = np.linspace(0, len(points) - 1, min(len(points), MAX_POINTS))
    return [points[round(index)] for index in indices.tolist()]


def _has_member_of_sex(connection: Connection, programme: str, sex: Sex) -> bool:
    is_match = exists().where(worklist_rows.c.programme == programme, worklist_rows.c.sex == sex)
    return bool(connection.scalar(select(is_match)))


@router.get("/cohorts/{programme}")
def read_cohort(
    programme: ProgrammeName, _: Viewer, database: Db, sex: Sex | None = None, model: str | None = None
) -> Cohort:
    """The curves come from the fit, and the values from the worklist's rows, so no visit is read."""
    backlog = try_refresh_backlog(database, datetime.date.today())
    with read_worklist_rows(database, backlog) as connection:
        active_fit = get_active_fit(connection, DEFINITIONS[programme], model)
        member_count, values = sample_latest_values(connection, programme, sex)
        has_both_sexes = all(_has_member_of_sex(connection, programme, item) for item in get_args(Sex))
    # A patient with no birth or surgery date has a value but no time on the axis.
    values = [value for value in values if value["time"] is not None]
    times = [*(active_fit.target.cohort_chart_years if active_fit else ()), *(value["time"] for value in values)]
    curves = get_population_points(active_fit, sex, min(times), max(times)) if active_fit and times else {}
    # A fit that saw no exacerbation has only the prior's curve of them.
    curves = {name: points for name, points in curves.items() if not all(point.extrapolated for point in points)}
    reason = (
        "This model describes no population."
        if active_fit
        else "This model has not been trained on this clinic's patients."
    )
    return Cohort(
        programme=programme,
        axis=DEFINITIONS[programme].axis,
        sex=sex,
        patients=member_count,
        has_both_sexes=has_both_sexes,
        source=active_fit.fit.source if active_fit else None,
        model=active_fit.model_name if active_fit else model,
        fit_id=active_fit.id if active_fit else None,
        fitted_at=active_fit.fitted_at if active_fit else None,
        fit_patients=active_fit.fit.patients if active_fit else 0,
        curves=[
            Curve(measure=name, unit=MEASURES[name].unit, points=_downsample_points(points))
            for name, points in curves.items()
        ],
        no_curves_reason=None if curves else reason,
        latest_values=[LatestValue(**value, patient_key=format_patient_key(value["patient"])) for value in values],
        catching_up=bool(backlog),
    )
