"""Forecast weight and BMI, each from its own values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched, repeat

import numpy as np

from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import Forecast, NoForecast, PatientForecast
from trajecta_models.history import Floats, History
from trajecta_models.nutrition.correction import T_QUANTILES, Features, build_features, compute_scale_factors
from trajecta_models.nutrition.data import MEASURES, Design, ScoredSeries, build_design, build_scored_series
from trajecta_models.nutrition.gaussian_process import Kernel, compute_conditional_moments
from trajecta_models.nutrition.parameters import Parameters

BATCH_SIZE = 32  # patients, whose covariances stay within the processor's cache


def forecast_patients(fit: Fit, histories: Sequence[History], times: Sequence[Floats]) -> list[PatientForecast]:
    results: list[dict[str, Forecast]] = [{} for _ in histories]
    for measure in MEASURES:
        parameters, by_shape = Parameters.from_fit(fit, measure), defaultdict(list)
        for result, history, ages in zip(results, histories, times, strict=True):
            if len(history[measure]):
                series, design = build_scored_series(history, measure), build_design(history, measure, ages)
                by_shape[len(series.scores), len(ages)].append((result, series, design))
        for batch in (batch for group in by_shape.values() for batch in batched(group, BATCH_SIZE, strict=False)):
            batch_results, cohort, designs = zip(*batch, strict=True)
            for result, forecast in zip(batch_results, _forecast_batch(parameters, cohort, designs), strict=True):
                result[measure] = forecast
    return [result or NoForecast("There is no weight to forecast from.") for result in results]


def _forecast_batch(
    parameters: Parameters, cohort: Sequence[ScoredSeries], designs: Sequence[Design]
) -> Iterator[Forecast]:
    """All of `cohort` have equally many scores, and all `designs` equally many ages."""
    past, future = (Design(*np.array(items).swapaxes(0, 1)) for items in ([item.design for item in cohort], designs))
    centre, variance = compute_conditional_moments(parameters, past, np.array([item.scores for item in cohort]), future)
    features = Features(
        *map(np.array, zip(*map(build_features, cohort, repeat(-1), designs, strict=False), strict=True))
    )
    centre += features.drift @ parameters.drift
    offsets = T_QUANTILES * compute_scale_factors(features, parameters.spread)
    underlying_variance = np.maximum(variance - Kernel(*np.exp(parameters.kernel)).noise_sd ** 2, 0)
    measured, underlying = (
        future.to_values(centre[..., None] + np.sqrt(item)[..., None] * offsets)
        for item in (variance, underlying_variance)
    )
    min_age, max_age = parameters.support_years
    is_extrapolated = (future.ages < min_age) | (future.ages > max_age)
    return map(Forecast, future.ages, measured, underlying, is_extrapolated, strict=True)
