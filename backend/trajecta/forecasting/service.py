"""The forecast path shared by the API, the worklist, exports, backtests, the CLI and the notebook."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trajecta.catalogue import TRAJECTORY_MEASURES
from trajecta.forecasting.active_fit import ActiveFit
from trajecta.programmes.case import Case
from trajecta.programmes.histories import get_no_forecast_reason
from trajecta.programmes.targets import ForecastTarget
from trajecta_models.core.forecast import Forecast, NoForecast, PatientForecast
from trajecta_models.history import Floats

FORECAST_POINT_COUNT = 41

_UNTRAINED = NoForecast(
    "This method must first be trained on this clinic's patients. An administrator can start that under Admin, Fits."
)
_UNTRAINED_AT_CUTOFF = NoForecast(
    "This method was not trained before this patient's later values were recorded. It can forecast from now, once an "
    "administrator has trained it under Admin, Fits."
)


@dataclass(frozen=True)
class ForecastRequest:
    case: Case
    times: Sequence[float] | Floats | None = None  # by default, evenly from the last value to the horizon
    horizon_years: float | None = None  # by default the target's
    past_times: Sequence[float] = ()  # times of the smoothed past values, which precede `times` in the model's output


@dataclass(frozen=True)
class ForecastResult:
    case: Case
    active_fit: ActiveFit
    measure: str
    forecast: Forecast
    past: Forecast | None = None


def forecast_patients(
    requests: Sequence[ForecastRequest],
    active_fit: ActiveFit,
    *,
    check_eligibility: bool = True,
    measured_only: bool = False,
) -> list[PatientForecast]:
    """Return the forecasts of each request. All cases have the same programme and standards.

    A backtest forecasts from past visits of patients who may since have left, so it turns off `check_eligibility`.
    With `measured_only`, the caller reads only `times`, `measured` and `extrapolated`, so a model may omit the rest.
    """
    target, model = active_fit.target, active_fit.model
    exclusions = [_check_eligibility(request.case, target) if check_eligibility else None for request in requests]
    eligible = [request for request, no_forecast in zip(requests, exclusions, strict=True) if no_forecast is None]
    if not eligible:
        return [no_forecast for no_forecast in exclusions if no_forecast]
    cases = [request.case for request in eligible]
    histories, options = list(map(target.get_model_history, cases)), target.get_model_options(cases[0], model)
    times = [np.concatenate([request.past_times, _get_times(request, target)]) for request in eligible]
    forecast = model.forecast_measured if measured_only and model.forecast_measured else model.forecast
    patient_forecasts = zip(cases, forecast(active_fit.fit, histories, times, **options), strict=True)
    return [no_forecast or _postprocess_forecasts(*next(patient_forecasts), active_fit) for no_forecast in exclusions]


def forecast_patient(
    request: ForecastRequest, target: ForecastTarget, active_fit: ActiveFit | None
) -> dict[str, ForecastResult | NoForecast]:
    if active_fit is None:
        return dict.fromkeys(target.measures, _UNTRAINED_AT_CUTOFF if request.case.cutoff else _UNTRAINED)
    [forecasts] = forecast_patients([request], active_fit)
    results, past_count = dict[str, ForecastResult | NoForecast](), len(request.past_times)
    for measure in target.measures:
        if isinstance(forecast := get_measure_forecast(forecasts, measure), NoForecast):
            results[measure] = forecast
        else:
            past, future = forecast.select_times(slice(past_count)), forecast.select_times(slice(past_count, None))
            results[measure] = ForecastResult(request.case, active_fit, measure, future, past)
    return results


def get_measure_forecast(forecasts: PatientForecast, measure: str) -> Forecast | NoForecast:
    if isinstance(forecasts, NoForecast):
        return forecasts
    return forecasts.get(measure) or NoForecast(
        f"The model has nothing to forecast {TRAJECTORY_MEASURES[measure].label} from."
    )


def get_default_horizon_years(case: Case, target: ForecastTarget) -> float:
    return min(target.horizon_years, target.get_max_horizon_years(case))


def _check_eligibility(case: Case, target: ForecastTarget) -> NoForecast | None:
    if reason := get_no_forecast_reason(case, target):
        return NoForecast(reason)
    return NoForecast("There is no value to forecast from yet.") if target.get_start_time(case) is None else None


def _get_times(request: ForecastRequest, target: ForecastTarget) -> Floats:
    if request.times is not None:
        return np.asarray(request.times, dtype=float)
    start_time = target.get_start_time(request.case)
    assert start_time is not None
    present = max(request.case.history.origin_time or 0, start_time)
    horizon_years = request.horizon_years or get_default_horizon_years(request.case, target)
    return np.linspace(start_time, present + horizon_years, FORECAST_POINT_COUNT)


def _postprocess_forecasts(case: Case, forecasts: PatientForecast, active_fit: ActiveFit) -> PatientForecast:
    """Apply the backtest's interval correction, and then the target's own post-processing."""
    if isinstance(forecasts, NoForecast):
        return forecasts
    processed = {}
    for measure, forecast in forecasts.items():
        if correction := active_fit.get_correction(measure, case.history):
            forecast = correction.apply_to_forecast(measure, forecast, case.history, active_fit.model.scoring)
        processed[measure] = active_fit.target.postprocess(case, measure, forecast, active_fit.fit)
    return processed
