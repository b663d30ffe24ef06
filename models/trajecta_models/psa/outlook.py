"""The public forecast functions of the PSA model. predict.py computes each batch."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import MEDIAN_INDEX, QUANTILE_LEVELS, PatientForecast
from trajecta_models.history import Floats, History, Sex
from trajecta_models.psa.pathology import has_pathology
from trajecta_models.psa.predict import forecast_segments
from trajecta_models.psa.segments import MEASURE, NO_ELIGIBLE_VALUES, Segment, split_segments

THRESHOLDS_NG_ML = (0.2, 0.5)
BATCH_SIZE = 150


def forecast(
    fit: Fit,
    histories: Sequence[History],
    times: Sequence[Floats],
    thresholds: Sequence[float] = THRESHOLDS_NG_ML,
    *,
    measured_only: bool = False,
) -> list[PatientForecast]:
    """Each of `thresholds` adds a `format_threshold_key` entry to `chances_by_time`."""
    if not all(threshold > 0 for threshold in thresholds):
        raise ValueError("A PSA threshold must be above 0 ng/mL.")
    patients, by_key = [split_segments(history) for history in histories], _name_thresholds(thresholds)
    results: list[PatientForecast] = [NO_ELIGIBLE_VALUES] * len(patients)
    eligible = [index for index, patient in enumerate(patients) if _has_inputs(histories[index], patient)]
    for indices in itertools.batched(eligible, BATCH_SIZE, strict=False):
        segments, batch_times = [patients[index] for index in indices], [times[index] for index in indices]
        batch = forecast_segments(fit.parameters, segments, batch_times, by_key, measured_only=measured_only)
        for index, result in zip(indices, batch, strict=True):
            results[index] = {MEASURE: result}
    return results


def _has_inputs(history: History, segments: list[Segment]) -> bool:
    return any(len(segment.series) for segment in segments) or has_pathology(history.patient_fields)


def forecast_population(fit: Fit, times: Floats, sex: Sex | None = None) -> PatientForecast:
    """Forecast patients with no therapy since surgery. A fit is a point estimate, so `underlying` has zero width."""
    by_key = _name_thresholds(THRESHOLDS_NG_ML)
    unstratified = {
        name: array for name, array in fit.parameters.items() if name not in ("stratum_weights", "correction")
    }
    [marginal] = forecast_segments(unstratified, [split_segments(History("", {}))], [times], by_key)
    median_curve = np.repeat(marginal.measured[:, [MEDIAN_INDEX]], len(QUANTILE_LEVELS), axis=1)
    return {MEASURE: replace(marginal, underlying=median_curve, verdict=None)}


def format_threshold_key(threshold: float) -> str:
    return f"passes_{threshold:g}"


def _name_thresholds(thresholds: Sequence[float]) -> dict[str, float]:
    return {format_threshold_key(threshold): threshold for threshold in thresholds}
