"""A cohort's rows, one for each test, exacerbation status and episode onset, with each row's relation to episodes.

A time is a complex key, with the patient's index as its real part and the age as its imaginary part. NumPy sorts and
searches complex numbers in that order, so one call serves every patient, and no age is rounded.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trajecta_models.fev1 import episodes
from trajecta_models.fev1.curves import MIN_AGE_YEARS
from trajecta_models.fev1.episodes import (
    SAME_DAY_YEARS,
    AgeInterval,
    add_status_runs,
    is_within_bounds,
    merge_iv_courses,
)
from trajecta_models.fev1.home import HOME_FEV1, summarize_home_readings
from trajecta_models.history import DAYS_PER_YEAR, Floats, History

Keys = NDArray[np.complex128]

# An exacerbation status covers at most this long before it, and a patient's first covers a typical visit interval.
MAX_RECALL_YEARS = 1.25
FIRST_RECALL_YEARS = 0.25
# After a longer gap a positive status summarizes the whole gap, and the episode is imputed at the midpoint.
REVIEW_GAP_YEARS = 0.5
SAME_DAY_KEY = 1j * SAME_DAY_YEARS
_NO_KEY = np.array([-1 + 0j])


class EpisodeRows(NamedTuple):
    """`VisitTable` describes the fields."""

    starts: NDArray[np.intp]
    patient: NDArray[np.intp]
    age: Floats
    fev1: Floats
    home_variance: Floats
    is_counted: Floats
    exacerbation: Floats
    in_episode: Floats
    onset: Floats
    exposure: Floats
    at_risk_from: Floats


def build_episode_rows(histories: Sequence[History]) -> EpisodeRows:
    """Each history must be a result of `select_eligible_data`."""
    courses = list(map(merge_iv_courses, histories))
    spans = list(map(add_status_runs, histories, courses, strict=True))
    span_starts, span_stops = _build_interval_keys(spans)
    statuses = _build_keys([history["exacerbation"].times for history in histories])
    onsets = span_starts[span_starts.imag >= MIN_AGE_YEARS]
    keys, fev1, home_variance = _merge_rows(histories, spans, np.concatenate([statuses, onsets]))
    patient, age = keys.real.astype(np.intp), keys.imag.copy()
    starts = patient.searchsorted(np.arange(len(histories) + 1))

    exacerbation, onset = np.full(len(keys), np.nan), np.zeros(len(keys))
    status_values = np.concatenate([history["exacerbation"].values for history in histories])
    exacerbation[keys.searchsorted(statuses, "right") - 1] = status_values
    exacerbation[is_within_bounds(*_build_interval_keys(courses), keys, SAME_DAY_KEY) & np.isfinite(exacerbation)] = 1
    onset[keys.searchsorted(onsets)] = 1
    in_episode = is_within_bounds(span_starts, span_stops, keys, SAME_DAY_KEY)

    # The cohort's latest episode that has started by each row, counted from 1. It can be an earlier patient's.
    episode = (span_starts - SAME_DAY_KEY).searchsorted(keys)
    # Only an episode's latest test counts, so that testing more often during one changes nothing.
    is_counted = np.isfinite(fev1).astype(float)
    [episode_rows] = (in_episode * is_counted).nonzero()
    is_counted[episode_rows[:-1][episode[episode_rows[1:]] == episode[episode_rows[:-1]]]] = 0

    has_courses = np.array([bool(item) for item in courses])
    refractory_years = np.where(has_courses, episodes.COURSES_MERGE_DAYS, episodes.SAME_EPISODE_DAYS) / DAYS_PER_YEAR
    stops = np.concatenate([_NO_KEY, span_stops])[episode]
    stop_ages = np.where(stops.real == patient, stops.imag, -np.inf)
    at_risk_from = np.where(has_courses[patient], stop_ages, np.minimum(stop_ages, age)) + refractory_years[patient]
    at_risk_from[np.array([not item for item in spans])[patient]] = 0

    extended_spans = [
        [AgeInterval(start, stop + years) for start, stop in item]
        for item, years in zip(spans, refractory_years.tolist(), strict=True)
    ]
    years_within, exposure = _compute_years_within(extended_spans, keys), np.empty(len(keys))
    exposure[1:] = (age[1:] - age[:-1]) - (years_within[1:] - years_within[:-1])
    exposure[starts[:-1]] = FIRST_RECALL_YEARS
    exposure = np.minimum(np.maximum(exposure, 0), MAX_RECALL_YEARS)
    # Without courses, only a status shows that an episode would have been recorded.
    next_statuses, lacks_courses = (
        np.concatenate([statuses, _NO_KEY])[statuses.searchsorted(keys)],
        ~has_courses[patient],
    )
    exposure[lacks_courses & ((next_statuses.real != patient) | (next_statuses.imag - age > MAX_RECALL_YEARS))] = 0
    exposure[lacks_courses & (exposure > REVIEW_GAP_YEARS) & (onset > 0)] /= 2
    return EpisodeRows(
        starts,
        patient,
        age,
        fev1,
        home_variance,
        is_counted,
        exacerbation,
        1.0 * in_episode,
        onset,
        exposure,
        at_risk_from,
    )


def _build_keys(ages_by_patient: Sequence[Floats]) -> Keys:
    patient = np.arange(len(ages_by_patient)).repeat(list(map(len, ages_by_patient)))
    return patient + 1j * np.concatenate(ages_by_patient)


def _build_interval_keys(intervals_by_patient: Sequence[Sequence[AgeInterval]]) -> tuple[Keys, Keys]:
    keys = [complex(index, age) for index, item in enumerate(intervals_by_patient) for span in item for age in span]
    return np.array(keys[::2], dtype=complex), np.array(keys[1::2], dtype=complex)


def _merge_rows(
    histories: Sequence[History], spans: Sequence[Sequence[AgeInterval]], other_keys: Keys
) -> tuple[Keys, Floats, Floats]:
    """Return the key, FEV1 and home variance of each row. Each of `other_keys` without a clinic test adds a row."""
    no_blocks = (np.empty(0),) * 3
    blocks = [
        summarize_home_readings(history, item) if history.covariates.get(HOME_FEV1) else no_blocks
        for history, item in zip(histories, spans, strict=True)
    ]
    home_ages, home_values, home_variances = zip(*blocks, strict=True)
    tests = [history["fev1_pct"] for history in histories]
    test_keys = _build_keys([series.times for series in tests])
    is_untested = np.concatenate([test_keys, _NO_KEY])[test_keys.searchsorted(other_keys)] != other_keys
    untested = np.array(list(set(other_keys[is_untested].tolist())), dtype=complex)
    # A block of home readings precedes another row of the same age.
    keys = np.concatenate([_build_keys(home_ages), test_keys, untested])
    fev1 = np.concatenate([*home_values, *(series.values for series in tests), np.full(len(untested), np.nan)])
    home_variance = np.concatenate([*home_variances, np.zeros(len(test_keys) + len(untested))])
    order = keys.argsort(kind="stable")
    return keys[order], fev1[order], home_variance[order]


def _compute_years_within(spans_by_patient: Sequence[Sequence[AgeInterval]], keys: Keys) -> Floats:
    """Return the patient's cumulative time in their sorted, disjoint spans at each of `keys`."""
    starts, stops = _build_interval_keys(spans_by_patient)
    # Summed for each patient alone, so that rounding is the same in any batch.
    earlier_years = [
        years
        for spans in spans_by_patient
        if spans
        for years in accumulate((stop - start for start, stop in spans[:-1]), initial=0.0)
    ]
    latest = starts.searchsorted(keys)
    start, stop = np.concatenate([_NO_KEY, starts])[latest], np.concatenate([_NO_KEY, stops])[latest]
    years = np.array([0, *earlier_years])[latest] + (np.minimum(keys.imag, stop.imag) - start.imag)
    return np.where(start.real == keys.real, years, 0)
