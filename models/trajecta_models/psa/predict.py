"""Each patient's quantiles, threshold probabilities, doubling time and verdict, under one set of parameters."""

import math
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise, starmap

import numpy as np

from trajecta_models.core.forecast import QUANTILE_LEVELS, Estimate, Forecast
from trajecta_models.history import Floats
from trajecta_models.psa import crossings
from trajecta_models.psa.correction import apply_correction, project_measured
from trajecta_models.psa.data import MAX_NG_ML, MIN_NG_ML, build_segment_table
from trajecta_models.psa.parameters import PsaParameters, build_segment_parameters
from trajecta_models.psa.projection import LogisticMixture, filter_segments
from trajecta_models.psa.schedule import find_test_interval
from trajecta_models.psa.segments import MAX_DOUBLING_MONTHS, Segment
from trajecta_models.psa.state_space import RISING, RegimeMixture
from trajecta_models.psa.strata import get_fit_weights
from trajecta_models.psa.verdict import detect_changes

MAX_VALUES_PER_SEGMENT = 100  # the filter is sequential in the values
BATCH_SIZE = 1000
# A result of "<0.1" means any value up to 0.1, so the measured interval spans that range. This is each quantile's
# minimum as a fraction of the limit, with a tolerance that keeps the limit inside after a log and exp round trip.
MIN_LIMIT_FRACTIONS = np.array([0, 0.1, 0.25, 0.5, 0.75, 1, 1]) * (1 + 1e-12)
MIN_RISING_PROBABILITY = 0.8


def forecast_segments(
    arrays: PsaParameters,
    patients: list[list[Segment]],
    times: list[Floats],
    thresholds: Mapping[str, float],
    *,
    measured_only: bool = False,
) -> Iterator[Forecast]:
    """Yield one forecast for each patient from the fit `arrays`. `thresholds` has the keys of `chances_by_time`."""
    segments = [item.thin_values(MAX_VALUES_PER_SEGMENT) for patient in patients for item in patient]
    visits, starts = build_segment_table(segments), np.array([item.start for item in segments])
    segment_counts = [len(patient) for patient in patients]
    fit_weights = get_fit_weights(arrays, [patient[-1] for patient in patients]).repeat(segment_counts)
    filtered = filter_segments(build_segment_parameters(arrays, visits.design, fit_weights), visits)
    current = np.cumsum(segment_counts) - 1

    forecast_times = np.concatenate(times).astype(float)
    segment = np.repeat(current, [len(patient_times) for patient_times in times])
    while (earlier := visits.after_salvage[segment] & (forecast_times <= starts[segment])).any():
        segment -= earlier
    years = (forecast_times - starts[segment]).clip(0, 200)
    horizon, log_thresholds = years - visits.years[visits.last_rows[segment]], np.log([*thresholds.values()])

    measured, underlying = np.full((2, len(years), len(QUANTILE_LEVELS)), np.nan)
    past_probabilities = np.empty((len(thresholds), len(years)))
    rows, past, future = visits.last_rows[segment], np.flatnonzero(horizon < 0), np.flatnonzero(horizon >= 0)
    if len(past):
        rows[past] = visits.find_rows(segment[past], years[past])
        level = filtered.smooth_level(rows[past], years[past])
        underlying[past] = level.compute_quantiles(QUANTILE_LEVELS)
        measured[past] = filtered.add_noise(level, rows[past]).compute_quantiles(QUANTILE_LEVELS)
        for index, log_threshold in enumerate(log_thresholds):
            past_probabilities[index, past] = (1 - level.compute_cdf(log_threshold)).clip(0, 1)
    for cases in np.split(future, range(BATCH_SIZE, len(future), BATCH_SIZE)) if len(future) else ():
        level = filtered.project_level(rows[cases], horizon[cases])
        projection = project_measured(filtered, rows[cases], horizon[cases], level)
        measured[cases] = apply_correction(arrays, filtered, projection, fit_weights[segment[cases]])
        if not measured_only:
            shifts = measured[cases] - projection.natural[:, 1:-1]
            underlying[cases] = np.sort(level.compute_quantiles(QUANTILE_LEVELS) + shifts)
    measured, underlying = np.exp(np.clip([measured, underlying], math.log(MIN_NG_ML), math.log(MAX_NG_ML)))
    measured = np.maximum(measured, np.exp(visits.log_limit[rows, None]) * MIN_LIMIT_FRACTIONS)
    extrapolated = forecast_times > arrays["support_years"]
    spans = list(starmap(slice, pairwise(accumulate(map(len, times), initial=0))))
    by_time = [(forecast_times[span], measured[span], underlying[span], extrapolated[span]) for span in spans]
    if measured_only:
        yield from starmap(Forecast, by_time)
        return

    projected = np.union1d(current, segment[horizon >= 0])
    curves = crossings.compute_crossing_curves(filtered, projected, log_thresholds, horizon.max(initial=0))
    probabilities = crossings.interpolate_curves(curves, projected.searchsorted(segment), horizon)
    probabilities[:, past] = past_probabilities[:, past]
    cured = filtered.compute_cure_probability()[current].clip(0, 1).tolist()
    doubling = _estimate_doubling_times(filtered.states.select(patients=visits.last_rows[current]))
    verdicts = detect_changes(filtered, current, starts[current])
    origins = (starts + visits.years[visits.last_rows])[current].tolist()
    for patient, patient_curves in enumerate(curves[:, projected.searchsorted(current)].swapaxes(0, 1)):
        estimates = {"doubling_time_months": doubling[patient]} if patient in doubling else {}
        for key, curve in zip(thresholds, patient_curves, strict=True):
            if estimate := crossings.estimate_crossing_time(curve, origins[patient]):
                estimates[f"{key}_at"] = estimate
        # The lowest threshold is the action threshold, and has the highest probabilities.
        interval = find_test_interval(patient_curves.max(axis=0, initial=0))
        yield Forecast(
            *by_time[patient],
            chances_by_time=dict(zip(thresholds, probabilities[:, spans[patient]], strict=True)),
            chances={"no_regrowth": cured[patient]},
            estimates=estimates,
            verdict=verdicts[patient],
            next_visit_time=origins[patient] + interval,
        )


def _estimate_doubling_times(state: RegimeMixture) -> dict[int, Estimate]:
    """Estimate at the last visit, for patients with a rising PSA. Bounds are capped at MAX_DOUBLING_MONTHS."""
    patients = np.flatnonzero(state.weight[RISING].sum(axis=0) >= MIN_RISING_PROBABILITY)
    rising = state.select(patients=patients)
    slope = LogisticMixture(rising.weight, rising.slope, rising.slope_variance + 1e-6)
    log2_months = 12 * math.log(2)
    slopes = slope.compute_quantiles(np.array([0.025, 0.5, 0.975]))[:, [1, 2, 0]]  # a larger slope is a shorter time
    months = log2_months / np.maximum(slopes, log2_months / MAX_DOUBLING_MONTHS)
    is_rising = slopes[:, 0] > log2_months / MAX_DOUBLING_MONTHS
    return {int(patients[index]): Estimate(*months[index].tolist()) for index in np.flatnonzero(is_rising)}
