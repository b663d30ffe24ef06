"""Patient forecasts and population curves, from a fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise, starmap
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import QUANTILES, Forecast, PatientForecast
from trajecta_models.fev1 import kalman_filter
from trajecta_models.fev1.covariates import CovariateRows, compute_covariates
from trajecta_models.fev1.curves import SEX_CODES, to_fev1
from trajecta_models.fev1.data import RowIndices, VisitTable, forecast_in_batches, join_covariates
from trajecta_models.fev1.decline import estimate_sustained_declines
from trajecta_models.fev1.episode_risk import RISK_OFFSETS_YEARS, compute_episode_risks
from trajecta_models.fev1.episode_rows import build_episode_rows
from trajecta_models.fev1.episodes import is_within, list_episodes
from trajecta_models.fev1.kalman_filter import FilterResult, Projection, project_states, run_filter
from trajecta_models.fev1.parameters import PopulationParameters, is_outside_cohort_ages
from trajecta_models.fev1.present import chance_of_decline, estimate_slopes
from trajecta_models.fev1.rate_ratios import compute_rate_ratios, rank_missing_inputs
from trajecta_models.fev1.scoring import SCHEDULED_VISIT
from trajecta_models.fev1.serialization import FittedModel, load_fitted_model
from trajecta_models.history import Floats, History, Sex

BATCH_ROWS = 60_000


class _Quantiles(NamedTuple):
    measured: Floats
    underlying: Floats
    event_probability: Floats
    event_quantiles: Floats
    scheduled_probability: Floats


_NO_ROWS = np.empty((0, len(QUANTILES)))
_NO_QUANTILES = _Quantiles(_NO_ROWS, _NO_ROWS, np.empty(0), _NO_ROWS, np.empty(0))


def forecast_patients(
    fit: Fit, histories: Sequence[History], times: Sequence[Floats], *, measured_only: bool = False
) -> list[PatientForecast]:
    forecast_batch = partial(_forecast_by_age_group, load_fitted_model(fit), measured_only=measured_only)
    return forecast_in_batches(forecast_batch, histories, times, BATCH_ROWS)


def forecast_population(fit: Fit, times: Floats, sex: Sex | None) -> PatientForecast:
    fitted, ages = load_fitted_model(fit), np.asarray(times, dtype=float)
    p, cohort, codes = fitted.parameters, fitted.cohort, np.full(len(ages), SEX_CODES[sex])
    is_extrapolated = _is_extrapolated(p, ages)
    is_event_extrapolated = is_extrapolated | (not fitted.records_episodes)
    fev1 = Forecast(ages, *cohort.compute_fev1_quantiles(p, ages, codes), is_extrapolated)
    exacerbation = Forecast(ages, *cohort.compute_event_quantiles(p, ages, codes), is_event_extrapolated)
    return {"fev1_pct": fev1, "exacerbation": exacerbation}


def _forecast_by_age_group(
    fitted: FittedModel, histories: list[History], ages: list[Floats], *, measured_only: bool
) -> list[PatientForecast]:
    is_outside = [is_outside_cohort_ages(fitted.parameters, history) for history in histories]
    results: dict[int, PatientForecast] = {}
    for key in set(is_outside):
        indices = [index for index, value in enumerate(is_outside) if value == key]
        group = [histories[index] for index in indices], [ages[index] for index in indices]
        model = replace(fitted, parameters=fitted.other_age_parameters) if key else fitted
        results.update(zip(indices, _forecast_batch(model, *group, measured_only=measured_only), strict=True))
    return [results[index] for index in range(len(histories))]


def _forecast_batch(
    fitted: FittedModel, histories: list[History], ages: list[Floats], *, measured_only: bool
) -> Iterator[PatientForecast]:
    p, offsets = fitted.parameters, RISK_OFFSETS_YEARS[: 0 if measured_only else None]
    visits, origins, covariates = _build_rows(fitted, histories, ages, offsets)
    curves = p.compute_curves(visits.lag_risk_factors())
    # The slope is estimated at the default odds, since a lower factor would suppress the flag of rapid decline.
    odds_factors = [p.decline_odds_factor] + [1.0] * (p.decline_odds_factor != 1 and not measured_only)
    declines = estimate_sustained_declines(p, visits, curves[1], odds_factors)
    filtered = run_filter(p, visits, declines[0], curves)
    projection = project_states(p, visits, filtered, origins, covariates)

    bounds = list(accumulate(map(len, ages), initial=0))
    spans, requested = list(starmap(slice, pairwise(bounds))), slice(bounds[-1])
    quantiles = _NO_QUANTILES
    if bounds[-1]:
        at_ages = projection.select_rows(requested), origins[requested], covariates.select_rows(requested)
        episode_flags = map(is_within, map(list_episodes, histories), ages, strict=True)
        quantiles = _compute_quantiles(fitted, visits, filtered, *at_ages, episode_flags)
    measured, underlying, event_probability, event_quantiles, scheduled_probability = quantiles
    is_extrapolated = _is_extrapolated(p, covariates.age)
    is_event_extrapolated = is_extrapolated | (not fitted.records_episodes)
    fev1 = [
        (times, measured[rows], underlying[rows], is_extrapolated[rows])
        for times, rows in zip(ages, spans, strict=True)
    ]
    events = [
        (times, event_quantiles[rows], event_quantiles[rows], is_event_extrapolated[rows])
        for times, rows in zip(ages, spans, strict=True)
    ]
    if measured_only:
        yield from ({"fev1_pct": Forecast(*a), "exacerbation": Forecast(*b)} for a, b in zip(fev1, events, strict=True))
        return

    # A treatment that starts today has taken effect by the middle of the first quarter.
    today, first_quarter = (slice(requested.stop + index, None, len(offsets)) for index in (0, 1))
    today_covariates, last = covariates.select_rows(today), origins[today]
    slope_projection = projection.select_rows(today)
    if not np.array_equal(declines[0].slope, declines[-1].slope):
        slope_filtered = run_filter(p, visits, declines[-1], curves)
        slope_projection = project_states(p, visits, slope_filtered, last, today_covariates)
    slopes = estimate_slopes(p, slope_projection, today_covariates)
    risk_projection = projection.select_rows(slice(requested.stop, None))
    years_until_at_risk = visits.at_risk_from[last] - today_covariates.age
    risks = compute_episode_risks(p, fitted.recalibration, risk_projection, years_until_at_risk)
    rate_ratios = compute_rate_ratios(p, projection.select_rows(first_quarter), covariates.select_rows(first_quarter))
    missing_inputs = rank_missing_inputs(p, today_covariates)

    for index, (rows, slope, missing) in enumerate(zip(spans, slopes, missing_inputs, strict=True)):
        chances, estimates = {"rapid_decline": chance_of_decline(slope)}, {"slope_per_year": slope}
        by_time = {"exacerbation_probability": event_probability[rows], SCHEDULED_VISIT: scheduled_probability[rows]}
        risk, ratios = risks[index], rate_ratios[index]
        yield {
            "fev1_pct": Forecast(*fev1[index], {}, chances, estimates, missing_inputs=missing),
            "exacerbation": Forecast(*events[index], by_time, risk, rate_ratios=ratios, missing_inputs=missing),
        }


def _build_rows(
    fitted: FittedModel, histories: list[History], ages: list[Floats], offsets_years: Floats
) -> tuple[VisitTable, RowIndices, CovariateRows]:
    """Return the visits, and each forecast row's origin and covariates. An origin is the latest visit, or the first.

    The forecast rows are all of `ages`, followed by each patient's present plus `offsets_years`.
    """
    rows, table, patients = build_episode_rows(histories), fitted.parameters.layout.covariates, np.arange(len(ages))
    present_ages = np.maximum(np.array([history.now for history in histories]), rows.age[rows.starts[1:] - 1])
    patient = np.concatenate([patients.repeat(list(map(len, ages))), patients.repeat(len(offsets_years))])
    forecast_ages = np.concatenate([*ages, (present_ages[:, None] + offsets_years).ravel()])
    # Without dates, the present is the last visit, and an input can be later.
    known_ages: Floats = np.maximum(present_ages, list(map(_get_latest_input_age, histories)))
    all_patients, all_ages = np.concatenate([rows.patient, patient]), np.concatenate([rows.age, forecast_ages])
    all_covariates = compute_covariates(histories, all_patients, all_ages, table, known_ages[all_patients])
    visits = join_covariates(rows, all_covariates.select_rows(slice(len(rows.age))))
    if not fitted.records_episodes:
        visits = visits.zero_exposure_without_episodes()

    latest_rows = (rows.patient + 1j * rows.age).searchsorted(patient + 1j * forecast_ages, "right") - 1
    origins, covariates = (
        np.maximum(latest_rows, rows.starts[patient]),
        all_covariates.select_rows(slice(len(rows.age), None)),
    )
    years_since_input = np.maximum(forecast_ages - known_ages[patient], 0)
    years_since_visit = np.maximum(forecast_ages - rows.age[origins], 0)
    for index, covariate in enumerate(table.values()):
        if covariate.compute is None:
            covariates.values[:, index] = visits.covariates.values[origins, index]
        if 0 < covariate.memory_years < inf:
            years = years_since_input if covariate.compute else years_since_visit
            covariates.values[:, index] *= np.exp(years / -covariate.memory_years)
    return visits, origins, covariates


def _get_latest_input_age(history: History) -> float:
    ages = [series.times[-1] for series in history.covariates.values() if len(series)]
    return max([-inf, *ages, *(event.start for event in history.events[-1:])])


def _compute_quantiles(
    fitted: FittedModel,
    visits: VisitTable,
    filtered: FilterResult,
    projection: Projection,
    origins: RowIndices,
    covariates: CovariateRows,
    episode_flags: Iterable[NDArray[np.bool_]],
) -> _Quantiles:
    """At ages before the patient's last row, `projection` is first overwritten with the smoothed level."""
    p, last_rows = fitted.parameters, visits.starts[visits.patient[origins] + 1] - 1
    is_past = covariates.age < visits.covariates.age[last_rows]
    if has_past := is_past.any():
        smoothed = kalman_filter.compute_smoothed_level(
            p, visits, filtered, origins[is_past], covariates.select_rows(is_past)
        )
        projection.level[is_past], projection.variance[is_past] = smoothed
        projection.years[is_past] = projection.in_episode[is_past] = projection.state.fall_probability[is_past] = 0
    probability, *scheduled = fitted.calibration.compute_event_forecast(projection)
    dip_probability = np.where(is_past, np.concatenate(list(episode_flags)), probability) if has_past else probability
    measured, underlying = map(to_fev1, fitted.calibration.compute_fev1_quantiles(p, projection, dip_probability))
    return _Quantiles(measured, underlying, probability, *scheduled)


def _is_extrapolated(p: PopulationParameters, ages: Floats) -> NDArray[np.bool_]:
    return (ages < p.age_range[0]) | (ages > p.age_range[1])
