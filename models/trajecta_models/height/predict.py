"""Forecast each child's height and adult height, and the population's curves, from a fit."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import ndtri

from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import MEDIAN_INDEX, QUANTILE_LEVELS, Estimate, Forecast, NoForecast, PatientForecast
from trajecta_models.height.change_detection import is_excluded, iter_adapted_posteriors
from trajecta_models.height.data import MEASURE, ChildBatch, build_unmeasured_child
from trajecta_models.height.growth_curve import ADULT_AGE
from trajecta_models.height.parameters import GrowthPopulation
from trajecta_models.height.posterior import HeightPosterior, compute_posterior, predict_moments
from trajecta_models.height.schedule import find_visit_interval
from trajecta_models.height.treatments import MAX_AGE_YEARS
from trajecta_models.history import Floats, History, Sex
from trajecta_models.inference.mixtures import NORMAL, compute_mixture_quantiles
from trajecta_models.references.growth import SEXES

GROWTH_END_AGE = 20.0
MIN_REMAINING_GROWTH_CM = 2.0
HEIGHT_RANGE_CM = (20.0, 275.0)
QUANTILE_TOLERANCE = 0.03  # in SDs, for the search for a quantile
BATCH_POINTS = 1024  # children times ages, to stay within the processor's cache
NO_HEIGHT = NoForecast("No height is recorded with an age, or none that is plausible for that age.")


def forecast_patients(
    fit: Fit, histories: Sequence[History], times: Sequence[Floats], *, measured_only: bool = False
) -> list[PatientForecast]:
    population = GrowthPopulation.from_fit(fit)
    results: list[PatientForecast] = [NO_HEIGHT] * len(histories)
    for posterior, verdicts in iter_adapted_posteriors(population, histories):
        indices = posterior.children.input_index
        forecast_times = [np.asarray(times[index], dtype=float) for index in indices]
        last_ages = posterior.children.last_ages
        last_heights = _get_last_heights(posterior.children)
        # After the requested ages come a year after the last height, adult age, and the age at the last height.
        pairs = zip(forecast_times, last_ages, strict=True)
        ages = [np.append(item, (last + 1, ADULT_AGE, last)) for item, last in pairs]
        for child, quantiles in _iter_quantiles(population, posterior, ages, 3 if measured_only else None):
            if last_ages[child] < GROWTH_END_AGE:
                # A normal tail would allow height to decrease, so each quantile's floor is its value at the last visit.
                elapsed, floor = ages[child][:, None] - last_ages[child], quantiles[:, -1:].copy()
                np.copyto(quantiles, floor, where=(elapsed == 0) | ((elapsed > 0) & (quantiles < floor)))
                _floor_at_last_height(quantiles, elapsed[:, 0] >= 0, last_heights[child])
            measured, underlying = quantiles
            child_times, adult = forecast_times[child], underlying[-2].tolist()
            estimates = {"adult_height_cm": Estimate(adult[MEDIAN_INDEX], adult[0], adult[-1])}
            last_age, velocity = float(last_ages[child]), underlying[-3, MEDIAN_INDEX] - underlying[-1, MEDIAN_INDEX]
            interval = find_visit_interval(population, last_age, velocity, posterior.children.visit_variance[child])
            arrays = child_times, measured[:-3], underlying[:-3], child_times > population.oldest_supported_age
            forecast = Forecast(
                *arrays, estimates=estimates, verdict=verdicts[child], next_visit_time=interval and last_age + interval
            )
            results[indices[child]] = {MEASURE: forecast}
    return results


def _get_last_heights(children: ChildBatch) -> Floats:
    """Return each child's lowest height on the last day with a height that is not an outlier."""
    ages = np.where(children.is_height & ~is_excluded(children), children.ages, -np.inf)
    return np.where(ages == ages.max(axis=1, keepdims=True), children.values, np.inf).min(axis=1)


def _floor_at_last_height(quantiles: Floats, is_future: NDArray[np.bool_], last_height_cm: float) -> None:
    """Raise the future `quantiles` to `last_height_cm`, in place. Their second to last age is ADULT_AGE.

    Near final height, noise makes half of all later measurements lower than the last, so `measured` is not floored.
    """
    is_growing = quantiles[1, -2, MEDIAN_INDEX] - last_height_cm > MIN_REMAINING_GROWTH_CM
    floored = quantiles if is_growing else quantiles[1:]
    future = floored[:, is_future]
    # An interval whose median is lower is shifted up, so that it keeps a nonzero width.
    future += np.maximum(last_height_cm - future[..., [MEDIAN_INDEX]], 0)
    floored[:, is_future] = np.clip(future, last_height_cm, HEIGHT_RANGE_CM[1])


def forecast_population(fit: Fit, times: Floats, sex: Sex | None) -> PatientForecast:
    """Return the curves of untreated children. If `sex` is None, the mean curve averages both sexes."""
    population, times = GrowthPopulation.from_fit(fit), np.asarray(times, dtype=float)
    prior_posterior = compute_posterior(population, build_unmeasured_child(sex))
    [(_, (measured, _))] = _iter_quantiles(population, prior_posterior, [times])
    means, variances = [], []
    for index in (0, 1) if sex is None else (SEXES.index(sex),):
        phases, heights = population.compute_mean_phases(index, times)
        means.append(heights)
        variances.append(((phases @ population.mean_uncertainty[index]) * phases).sum(axis=1))
    z = ndtri(QUANTILE_LEVELS)
    mean_curve = np.mean(means, axis=0)[:, None] + np.sqrt(np.mean(variances, axis=0))[:, None] * z
    return {MEASURE: Forecast(times, measured, mean_curve, times > population.oldest_supported_age)}


def _iter_quantiles(
    population: GrowthPopulation, posterior: HeightPosterior, ages: Sequence[Floats], true_age_count: int | None = None
) -> Iterator[tuple[int, Floats]]:
    """Yield each child's index and quantiles, as (measured or true height, ages, levels).

    With `true_age_count`, the true height is NaN except at that many of each child's last ages.
    """
    counts = np.array([len(item) for item in ages])
    pending = np.argsort(-counts, kind="stable")
    while len(pending):
        # Group children with similar numbers of ages, to minimize padding.
        max_count = int(counts[pending[0]])
        group, pending = np.split(pending, [max(1, BATCH_POINTS // max(max_count, 1))])
        group.sort()
        subset = posterior.select_children(np.isin(np.arange(len(ages)), group))
        padded = np.zeros((len(group), max_count))
        padded[np.arange(max_count) < counts[group, None]] = np.concatenate([ages[child] for child in group.tolist()])
        needs_true_height = np.arange(max_count) >= counts[group, None] - (true_age_count or max_count)
        quantiles = np.empty((2, len(group), max_count, len(QUANTILE_LEVELS)))
        for first in range(0, max_count, BATCH_POINTS):
            columns = slice(first, first + BATCH_POINTS)
            batch_ages = padded[:, columns].clip(0, MAX_AGE_YEARS)
            quantiles[:, :, columns] = _compute_quantiles(population, subset, batch_ages, needs_true_height[:, columns])
        for row, child in enumerate(group.tolist()):
            yield child, quantiles[:, row, : counts[child]]


def _compute_quantiles(
    population: GrowthPopulation, posterior: HeightPosterior, ages: Floats, needs_true_height: NDArray[np.bool_]
) -> Floats:
    """Return quantiles as (measured or true height, children, ages, levels)."""
    mean, variance, noise = predict_moments(population, posterior, ages)
    state_weights = np.broadcast_to(posterior.weights[:, None], mean.shape)
    table = posterior.states.pad_by_child(np.array([state_weights, mean, variance, noise]))
    weight, mean, variance, noise = table.reshape(4, -1, ages.size)
    variance += weight == 0  # for the padding
    quantiles, cases = np.full((2, ages.size, len(QUANTILE_LEVELS)), np.nan), np.flatnonzero(needs_true_height)
    quantiles[0] = compute_mixture_quantiles(
        NORMAL, weight, mean, variance + noise, QUANTILE_LEVELS, QUANTILE_TOLERANCE
    )
    weight, mean, variance = (array.take(cases, axis=1) for array in (weight, mean, variance))
    quantiles[1, cases] = compute_mixture_quantiles(NORMAL, weight, mean, variance, QUANTILE_LEVELS, QUANTILE_TOLERANCE)
    return np.clip(quantiles, *HEIGHT_RANGE_CM).reshape(2, *ages.shape, len(QUANTILE_LEVELS))
