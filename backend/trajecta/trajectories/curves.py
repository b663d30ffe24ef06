"""Convert forecasts to API schemas, with a chart's context: past values, population curves, centiles and risks."""

import functools
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from trajecta.forecasting.active_fit import ActiveFit
from trajecta.forecasting.service import ForecastResult
from trajecta.programmes.case import Case
from trajecta.programmes.registry import DEFINITION_BY_MEASURE, TARGET_BY_MEASURE
from trajecta.programmes.targets import ForecastTarget, get_covering_slice
from trajecta.trajectories import schemas
from trajecta.trajectories.points import build_plotted_observations
from trajecta.trajectories.schemas import ChartContext, ExacerbationPanel, Point
from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import QUANTILES, Forecast, NoForecast
from trajecta_models.history import Floats, Sex
from trajecta_models.model import Model

PAST_POINT_COUNT = 60
CHART_MARGIN_YEARS = 0.5

Results = Mapping[str, ForecastResult | NoForecast]  # by measure
_POINTS = TypeAdapter(list[Point])


def _replace_non_finite(numbers: Mapping[str, float]) -> dict[str, float | None]:
    return {name: number if math.isfinite(number) else None for name, number in numbers.items()}


def _list_quantiles(quantiles: Floats) -> list[dict[str, Any]]:
    is_finite = np.isfinite(quantiles)
    rows = (quantiles if is_finite.all() else np.where(is_finite, quantiles, np.array(None))).tolist()
    return [dict(zip(QUANTILES, row, strict=True)) for row in rows]


def build_points(forecast: Forecast | None, case: Case | None = None) -> list[Point]:
    if forecast is None:
        return []
    points, chances = (
        _list_quantiles(forecast.measured),
        {name: item.tolist() for name, item in forecast.chances_by_time.items()},
    )
    columns = forecast.times.tolist(), _list_quantiles(forecast.underlying), forecast.extrapolated.tolist()
    for index, (point, time, underlying, is_extrapolated) in enumerate(zip(points, *columns, strict=True)):
        point["time"], point["underlying"], point["extrapolated"] = time, underlying, is_extrapolated
        point["date"] = case.record.timeline.get_date(time, case.programme.axis) if case else None
        point["chances"] = {name: probabilities[index] for name, probabilities in chances.items()}
    return _POINTS.validate_python(points)


def build_forecast_schema(result: ForecastResult) -> schemas.Forecast:
    case, measure, forecast, active_fit = result.case, result.measure, result.forecast, result.active_fit
    track_record = active_fit.track_record if measure == active_fit.target.measure else None
    estimates = {name: _replace_non_finite(asdict(value)) for name, value in forecast.estimates.items()}
    band_correction = coverage_text = None
    if track_record:
        coverage_text = track_record.get_coverage_text(active_fit.fit.source, bool(active_fit.correction))
        if correction := active_fit.get_correction(measure, case.history):
            below, above = correction.below, correction.above
            band_correction = schemas.BandCorrection(backtest_id=track_record.backtest_id, below=below, above=above)
    return schemas.Forecast(
        source=active_fit.fit.source,
        model=active_fit.model_name,
        fit_id=active_fit.id,
        fitted_at=active_fit.fitted_at,
        fit_patients=active_fit.fit.patients,
        now=case.history.origin_time,
        points=build_points(forecast, case),
        chances=dict(forecast.chances),
        estimates={name: schemas.Estimate(**numbers) for name, numbers in estimates.items()},
        verdict=schemas.Verdict(**asdict(forecast.verdict)) if forecast.verdict else None,
        band_correction=band_correction,
        track_record=coverage_text,
    )


def describe_risk(results: Results) -> dict[str, Any]:
    """Return the trajectory's `risk_factors` and `missing_inputs`, if one of `results` has a risk to explain."""
    factors, missing_inputs = list[schemas.RiskFactor](), dict[str, None]()
    for result in (result for result in results.values() if isinstance(result, ForecastResult)):
        target, ratios = result.active_fit.target, result.forecast.rate_ratios
        if not target.get_no_risk_reason(result.case, result.active_fit.fit):
            labels = target.risk_factor_labels
            factors += [schemas.RiskFactor(name=name, label=labels[name], rate_ratio=ratios[name]) for name in ratios]
            missing_inputs |= dict.fromkeys(result.forecast.missing_inputs)
    return {"risk_factors": sorted(factors, key=lambda item: -item.rate_ratio), "missing_inputs": list(missing_inputs)}


def get_population_points(active_fit: ActiveFit, sex: Sex | None, start: float, stop: float) -> dict[str, list[Point]]:
    """Return, by measure, the population points that cover `start` to `stop`, clipped to the grid."""
    if (grid := active_fit.target.population_times) is None:
        return {}
    points_by_measure = _compute_population_points(active_fit.target, active_fit.model, active_fit.fit, sex)
    return {measure: points[get_covering_slice(grid, start, stop)] for measure, points in points_by_measure.items()}


@functools.lru_cache(maxsize=32)
def _compute_population_points(
    target: ForecastTarget, model: Model, fit: Fit, sex: Sex | None
) -> dict[str, list[Point]]:
    grid = target.population_times
    forecasts = model.forecast_population(fit, grid, sex) if model.forecast_population and grid is not None else {}
    if isinstance(forecasts, NoForecast):
        return {}
    # Probabilities depend on the clinic's thresholds, and a population curve does not need them.
    return {measure: build_points(replace(forecast, chances_by_time={})) for measure, forecast in forecasts.items()}


def get_past_times(case: Case, measure: str) -> list[float]:
    times = np.concatenate([case.history[name].times for name in TARGET_BY_MEASURE[measure].measures])
    fitted = times[times >= case.min_fitted_time]
    return np.unique(np.linspace(fitted.min(), fitted.max(), PAST_POINT_COUNT)).tolist() if len(fitted) else []


def build_chart_context(
    case: Case, full_case: Case, measure: str, active_fit: ActiveFit | None, results: Results
) -> ChartContext:
    """`full_case` also includes the data after the cutoff of `case`."""
    context, definition = ChartContext(past=[], population=[], centiles=None), DEFINITION_BY_MEASURE[measure].trajectory
    times = [time for name in results for time in full_case.history[name].times.tolist()]
    if not times or not full_case.has_origin:
        return context
    if isinstance(result := results[measure], ForecastResult):
        times += result.forecast.times.tolist()
        context.past = build_points(result.past, case)
    start, stop = min(times) - CHART_MARGIN_YEARS, max(times) + CHART_MARGIN_YEARS
    if active_fit:
        context.population = get_population_points(active_fit, case.history.sex, start, stop).get(measure, [])
    if centiles := definition.compute_centiles(case, measure, start, stop):
        context.centiles = schemas.Centiles(**centiles)
    if panel_measure := definition.risk_panels.get(measure):
        context.exacerbations = _build_risk_panel(case, full_case, panel_measure, results)
    return context


def _build_risk_panel(case: Case, full_case: Case, measure: str, results: Results) -> ExacerbationPanel:
    visits = build_plotted_observations(full_case, measure, case.cutoff)
    positive_visits = [visit for visit in visits if visit.value and visit.status != "excluded"]
    panel = ExacerbationPanel(yes=positive_visits, past=[], points=[], chances={}, no_risk_reason=None)
    if isinstance(result := results[measure], ForecastResult):
        panel.no_risk_reason = result.active_fit.target.get_no_risk_reason(case, result.active_fit.fit)
        if not panel.no_risk_reason:
            panel.past, panel.points = build_points(result.past, case), build_points(result.forecast, case)
            panel.chances = dict(result.forecast.chances)
    return panel
