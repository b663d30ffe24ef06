"""The posterior mode of the population parameters, from finite-difference scores of each segment."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from trajecta_models.core.fit import Diagnostics, Fit, InsufficientDataError
from trajecta_models.core.forecast import MIN_SUPPORT_PATIENTS
from trajecta_models.core.memory import raise_malloc_trim_threshold
from trajecta_models.history import Floats, History
from trajecta_models.inference.optimization import find_mode
from trajecta_models.model import ProgressCallback, ignore_progress
from trajecta_models.psa.correction import fit_correction
from trajecta_models.psa.data import SegmentTable, build_segment_table
from trajecta_models.psa.kalman_filter import iter_filter_steps
from trajecta_models.psa.parameters import (
    build_fit_arrays,
    build_segment_parameters,
    compute_shifts,
    create_prior_point,
    decode_shifts,
    list_effects,
)
from trajecta_models.psa.prior import MAX_UNCERTAINTIES, PRIORS
from trajecta_models.psa.projection import filter_segments
from trajecta_models.psa.segments import Segment, split_segments
from trajecta_models.psa.strata import compute_stratum_weights

MIN_PATIENTS = 10
MAX_VALUES_PER_SEGMENT = 24  # so that one long series neither slows nor dominates the fit
# The optimizer is initialized on a small sample. More than MAX_SEGMENTS would not improve a forecast.
INITIAL_SAMPLE_SIZE, MAX_SEGMENTS = 120, 1500
MAX_CORRECTION_SEGMENTS, MAX_CORRECTION_VALUES = 5000, 40
BATCH_SIZE = 100
MAX_STEPS = 60
# In prior standard deviations.
DIFFERENCE_STEP = 0.004
MAX_TRUST_RADIUS = 2.5


def fit_cohort(
    histories: Sequence[History],
    *,
    seed: int = 1,
    previous: Fit | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Fit:
    """`previous` is not used: the optimizer is fast, and starting from the default prior makes it reproducible."""
    patients = [[segment for segment in split_segments(history) if len(segment.series)] for history in histories]
    patients = [patient for patient in patients if patient]
    if sum(any(len(segment.series) > 1 for segment in patient) for patient in patients) < MIN_PATIENTS:
        reason = f"A fit needs {MIN_PATIENTS} men with two or more PSA values from six weeks after surgery."
        raise InsufficientDataError(reason)
    raise_malloc_trim_threshold()
    # Ordered by content, so that the order of patients never changes a fit.
    segments = sorted((segment for patient in patients for segment in patient), key=_get_sort_key)
    point = create_prior_point()
    for size in (INITIAL_SAMPLE_SIZE, MAX_SEGMENTS) if len(segments) > 2 * INITIAL_SAMPLE_SIZE else (MAX_SEGMENTS,):
        sample = _sample_evenly(segments, size)
        progress(f"Fitting {len(sample)} PSA series")
        sample = [segment.thin_values(MAX_VALUES_PER_SEGMENT) for segment in sample]
        point, sds, diagnostics = find_posterior_mode(sample, point)
    support = sorted(float(patient[-1].series.times[-1]) for patient in patients)[-MIN_SUPPORT_PATIENTS]
    parameters = build_fit_arrays(point, support)
    parameters["stratum_weights"] = compute_stratum_weights(sample)
    for name, max_sd in MAX_UNCERTAINTIES.items():
        parameters[f"{name}_sd"] = np.array([min(PRIORS[name].sd * sds[list(PRIORS).index(name)], max_sd)])
    progress("Learning from the errors on later visits")
    sample = _sample_evenly(segments, MAX_CORRECTION_SEGMENTS)
    visits = build_segment_table([segment.thin_values(MAX_CORRECTION_VALUES) for segment in sample])
    filtered = filter_segments(build_segment_parameters(parameters, visits.design, np.ones(len(sample))), visits)
    parameters |= fit_correction(filtered)
    return Fit("fit", parameters, diagnostics, seed, len(patients), sum(len(segment.series) for segment in segments))


def find_posterior_mode(
    segments: Sequence[Segment], point: Floats, max_steps: int = MAX_STEPS
) -> tuple[Floats, Floats, Diagnostics]:
    """Return the mode with its Laplace standard deviations. `segments` are sorted longest first."""
    batches = [build_segment_table(batch) for batch in itertools.batched(segments, BATCH_SIZE, strict=False)]
    # A posterior draw's log density is about ten below the mode's. A large cohort's posterior is far narrower than any
    # forecast can resolve, so there the tolerance is per series.
    tolerance = max(1.0, 0.01 * len(segments))
    objective = functools.partial(_compute_scores, batches)
    mode, _, steps = find_mode(objective, point, lambda _: tolerance / 2, MAX_TRUST_RADIUS, max_steps)
    gain, problems = mode.expected_gain, []
    if not gain <= tolerance:
        reason = f"it expected the log posterior to rise by {gain:.2f}, and that must be under {tolerance:.2f}"
        problems.append(f"The search had not settled after {steps} steps: {reason}.")
    figures = {"steps": steps, "log_posterior": mode.log_posterior, "expected_gain": gain, "tolerance": tolerance}
    finite = {name: float(value) for name, value in figures.items() if np.isfinite(value)}
    sds = np.sqrt(np.diag(np.linalg.inv(mode.information)))
    return mode.point, sds, Diagnostics("posterior mode", tuple(problems), finite)


def _compute_scores(batches: Sequence[SegmentTable], point: Floats) -> tuple[float, Floats]:
    """Return the log likelihood, and each segment's derivatives of it by finite differences in one filter pass."""
    sds, effects = np.array([prior.sd for prior in PRIORS.values()]), list_effects()
    steps = DIFFERENCE_STEP * sds[:, None] * np.eye(len(sds), len(sds) + 1, 1)
    totals = []
    for visits in batches:
        shifts = compute_shifts(point[:, None], visits.design)[:, :, None] + steps[:, None]
        # Single precision is twice as fast, and ample for these differences.
        parameters: Any = {name: value.astype(np.float32).ravel() for name, value in decode_shifts(shifts).items()}
        columns = np.arange(len(visits.counts)).repeat(steps.shape[1])
        total = np.zeros(len(columns))
        for rows, _, log_likelihood in iter_filter_steps(parameters, visits, columns):
            total[: len(rows)] += log_likelihood
        totals.append(total.reshape(len(visits.counts), -1))
    likelihoods, design = np.concatenate(totals), np.concatenate([visits.design for visits in batches])
    scores = (likelihoods[:, 1:] - likelihoods[:, :1]) / DIFFERENCE_STEP
    # An effect acts only through its parameter, so the chain rule gives its score.
    effect_scores = [scores[:, index] / sds[index] * sd * design[:, column] for _, column, index, _, sd in effects]
    return likelihoods[:, 0].sum(), np.column_stack([scores, *effect_scores])


def _sample_evenly(segments: list[Segment], max_count: int) -> list[Segment]:
    size = min(max_count, len(segments))
    return [segments[(2 * index + 1) * len(segments) // (2 * size)] for index in range(size)]


def _get_sort_key(segment: Segment) -> tuple[int, list[float], bytes, tuple[float, ...]]:
    series = segment.series
    return -len(series), series.values[::-1].tolist(), series.times.tobytes(), segment.covariates
