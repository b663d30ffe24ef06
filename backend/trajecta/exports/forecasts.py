"""The rows of the forecasts export."""

import datetime
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic_core import to_json
from sqlalchemy import Connection

from trajecta.catalogue import TRAJECTORY_MEASURES
from trajecta.fits.repository import get_active_fit
from trajecta.forecasting.active_fit import ActiveFit
from trajecta.forecasting.service import ForecastRequest, forecast_patients
from trajecta.programmes.histories import build_case, has_inputs
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.standards import Standards
from trajecta.records.record import Record
from trajecta.standards.repository import load_standards
from trajecta.tabular.fields import TIME_FIELDS
from trajecta.tabular.writing import format_csv
from trajecta_models.core.forecast import QUANTILES, Forecast, NoForecast

HEADER = ("patient_id", "measure", *TIME_FIELDS, *QUANTILES, "source", "extrapolated", "no_forecast_reason")


@dataclass(frozen=True)
class ForecastFormatter:
    """Holds what forecasts need from the database, so that a subprocess needs no connection."""

    active_fits: dict[str, list[ActiveFit]]  # by programme
    standards: Standards
    today: datetime.date

    def __call__(self, records: Sequence[Record]) -> Iterator[tuple[Record, str]]:
        for name, active_fits in self.active_fits.items():
            programme = DEFINITIONS[name]
            cases = [
                build_case(item, programme, self.standards, self.today)
                for item in records
                if has_inputs(item, programme)
            ]
            for fit in active_fits:
                requests = [ForecastRequest(case) for case in cases if fit.target.get_start_time(case) is not None]
                results = forecast_patients(requests, fit, measured_only=True)
                for request, forecasts in zip(requests, results, strict=True):
                    record = request.case.record
                    if isinstance(forecasts, NoForecast):
                        blanks = [None] * (len(HEADER) - 3)
                        yield record, format_csv([(record.patient_id, fit.target.measure, *blanks, forecasts.reason)])
                        continue
                    for measure, forecast in forecasts.items():
                        yield record, _format_points(record, measure, forecast, "fit" if fit.id else "prior")


def load_forecast_formatter(connection: Connection) -> ForecastFormatter:
    active_fits = {
        name: [fit for target in programme.targets if (fit := get_active_fit(connection, programme, target=target))]
        for name, programme in DEFINITIONS.items()
    }
    return ForecastFormatter(active_fits, load_standards(connection), datetime.date.today())


def _format_points(record: Record, measure: str, forecast: Forecast, source: str) -> str:
    """Join the cells directly, since only the patient id needs escaping. The csv module takes seven times as long."""
    axis, prefix = TRAJECTORY_MEASURES[measure].axis, format_csv([[record.patient_id, measure, None]])[:-1]
    index = TIME_FIELDS.index(axis)
    before_years, after_years = "," * index, "," * (len(TIME_FIELDS) - index)
    days = record.timeline.get_ordinal_days(forecast.times, axis)
    dates = [""] * len(forecast.times) if days is None else map(_format_day, np.rint(days).tolist())
    # JSON has the same shortest digits as repr().
    years = to_json(forecast.times.tolist()).decode()[1:-1].split(",")
    quantiles = to_json(forecast.measured.tolist()).decode()[2:-2].split("],[")
    suffixes = f",{source},no,\n", f",{source},yes,\n"
    points = zip(dates, years, quantiles, forecast.extrapolated.tolist(), strict=True)
    return "".join(
        [f"{prefix}{date}{before_years}{time}{after_years}{q}{suffixes[flag]}" for date, time, q, flag in points]
    )


@functools.lru_cache(maxsize=1 << 15)
def _format_day(ordinal_day: float) -> str:
    return datetime.date.fromordinal(int(ordinal_day)).isoformat()
