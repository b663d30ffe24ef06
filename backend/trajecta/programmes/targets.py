"""Declares what a programme forecasts, with the notes on forecasts that programmes share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from trajecta.programmes.case import Case
from trajecta.programmes.what_ifs import WhatIf
from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import MEDIAN_INDEX, Forecast
from trajecta_models.history import Floats, History
from trajecta_models.model import MODELS, Model, load_model
lazy from trajecta.catalogue import TRAJECTORY_MEASURES


def format_interval(quantiles: Floats, format_spec: str, unit: str) -> str:
    lower, median, upper = (format(value, format_spec) for value in quantiles[[0, MEDIAN_INDEX, -1]])
    interval = f" (95% prediction interval {lower} to {upper})" if quantiles[0] <= quantiles[-1] else ""
    return f"{median}{unit}{interval}"


def summarize_value(_: Case, measure: str, forecast: Forecast, index: int, time_text: str, spec: str = ".3g") -> str:
    interval = format_interval(forecast.measured[index], spec, f" {TRAJECTORY_MEASURES[measure].unit}".rstrip())
    return f"{TRAJECTORY_MEASURES[measure].label} {time_text} is forecast at {interval}."


def has_untimed_visits(case: Case, measure: str) -> bool:
    """Whether a visit with `measure`, or any visit if none has it, has no time on the programme's axis."""
    record = case.record
    visits = {observation.time for observation in record.get_observations(measure)}
    return any(record.timeline.get_years(visit, case.programme.axis) is None for visit in visits or record.visit_times)


def list_missing_demographics(case: Case, measure: str, missing_sex_effect: str) -> list[str]:
    notes = []
    if has_untimed_visits(case, measure):
        notes.append("The birth date is missing, so values without an age are left out of the forecast.")
    if case.record.details.sex is None:
        notes.append(f"The sex is missing, so {missing_sex_effect}, and any forecast is for either sex.")
    return notes


class RiskOutcome(NamedTuple):
    """The event whose probability a forecast gives."""

    label: str
    window_years: float | None = None  # from now, for a probability that is not by time
    is_cumulative: bool = False  # a probability by time is cumulative, not a point probability


# Compared and hashed by identity.
@dataclass(frozen=True, kw_only=True, eq=False)
class ForecastTarget[C: Case = Any]:
    """The measures that one model forecasts jointly, from one population fit."""

    measures: tuple[str, ...]
    models: Mapping[str, Model]  # the first is the default
    horizon_years: float  # the default, if a request has none
    is_assessed: bool = True  # False if no rule or worklist column reads it, so that assessments skip it
    # The times after the present that the rules and the worklist read. Without any, they get no quantiles.
    assessed_years_ahead: tuple[float, ...] = (1,)
    population_times: Floats | None = None  # the grid of the population's curves; None for no curves
    cohort_chart_years: tuple[float, ...] = ()  # times that a cohort's chart covers, besides its members' times
    what_ifs: tuple[WhatIf[C], ...] = ()

    # Called before the model runs.
    # Whether a patient with no value is forecast, from time 0 of the axis.
    can_forecast_without_values: Callable[[C], bool] = lambda case: False
    get_max_horizon_years: Callable[[C], float] = lambda case: math.inf
    adjust_history: Callable[[C, History], History] = lambda case, history: history
    # The keyword arguments of `Model.forecast`. They may depend only on the case's standards.
    get_model_options: Callable[[C, Model], Mapping[str, Any]] = lambda case, model: {}

    # Called after the model runs, with the measure's name.
    postprocess: Callable[[C, str, Forecast, Fit], Forecast] = lambda case, measure, forecast, fit: forecast
    list_caveats: Callable[[C, str, Forecast, Model, Fit], list[str]] = lambda *_: []
    # One sentence, from `summarize_overall` or else from `summarize_at`, given a time's index and its description.
    summarize_overall: Callable[[Forecast], str | None] = lambda forecast: None
    summarize_at: Callable[[C, str, Forecast, int, str], str] = summarize_value

    # Why neither the record nor the fit supports a risk for this patient.
    get_no_risk_reason: Callable[[C, Fit], str | None] = lambda case, fit: None
    describe_outcome: Callable[[str], RiskOutcome] = RiskOutcome  # from the name of a probability
    estimate_labels: Mapping[str, str] = field(default_factory=dict)  # of the estimates that FHIR exports
    risk_factor_labels: Mapping[str, str] = field(default_factory=dict)  # by the keys of `Forecast.rate_ratios`

    @property
    def measure(self) -> str:
        """The measure on which a fit is validated and its intervals are corrected."""
        return self.measures[0]

    @property
    def default_model_name(self) -> str:
        return next(iter(self.models))

    def resolve_model_name(self, name: str | None) -> str:
        if name is not None and name not in self.models:
            raise ValueError(f"There is no model {name!r} for {self.measure}. Choose from {', '.join(self.models)}.")
        return name or self.default_model_name

    def get_last_value_time(self, case: C) -> float | None:
        series = (case.history[measure] for measure in self.measures)
        return max((float(values.times[-1]) for values in series if len(values)), default=None)

    def get_start_time(self, case: C) -> float | None:
        """Return the time at which the forecast of `case` starts, or None if there is nothing to forecast from."""
        last_time = self.get_last_value_time(case)
        return max(last_time or 0, 0) if self.can_forecast_without_values(case) else last_time

    def get_model_history(self, case: C) -> History:
        """Return the part of `case.history` that this target's models read."""
        history = self.adjust_history(case, case.history)
        series = {name: values for name, values in history.series.items() if name in self.measures and len(values)}
        return history if len(series) == len(history.series) else replace(history, series=series)


def load_builtin_models(measure: str) -> dict[str, Model]:
    return {name: load_model(measure, name) for name in MODELS[measure]}


def get_covering_slice(grid: Floats, start: float, stop: float) -> slice:
    """Return the shortest slice of `grid` that covers `start` to `stop`, clipped to the grid."""
    return slice(max(int(grid.searchsorted(start, side="right")) - 1, 0), int(grid.searchsorted(stop)) + 1)
