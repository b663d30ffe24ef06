"""Exacerbations as episodes, since an ill patient is tested more often and rows would count one episode many times."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trajecta_models.history import DAYS_PER_YEAR, History

COURSES_MERGE_DAYS = 7.0
SAME_EPISODE_DAYS = 21.0
# The assumed duration of a course with no recorded stop.
OPEN_COURSE_DAYS = 21.0
# Ages are rounded, so two times this close are the same day.
SAME_DAY_YEARS = 0.25 / DAYS_PER_YEAR


class AgeInterval(NamedTuple):
    """Ages in years, both ends included."""

    start: float
    stop: float


def merge_iv_courses(history: History, merge_days: float = COURSES_MERGE_DAYS) -> list[AgeInterval]:
    """Return the recorded courses of IV antibiotics, merged and sorted."""
    open_years, events = OPEN_COURSE_DAYS / DAYS_PER_YEAR, history.get_events("iv_antibiotics")
    courses = (AgeInterval(e.start, e.start + open_years if e.stop is None else e.stop) for e in events)
    return _merge_intervals(courses, merge_days)


def list_episodes(
    history: History, merge_days: float = COURSES_MERGE_DAYS, same_episode_days: float = SAME_EPISODE_DAYS
) -> list[AgeInterval]:
    """Return the IV courses, and the runs of positive exacerbation statuses outside any course, sorted."""
    return add_status_runs(history, merge_iv_courses(history, merge_days), merge_days, same_episode_days)


def add_status_runs(
    history: History,
    courses: list[AgeInterval],
    merge_days: float = COURSES_MERGE_DAYS,
    same_episode_days: float = SAME_EPISODE_DAYS,
) -> list[AgeInterval]:
    """Return the episodes of `history`, given the result of `merge_iv_courses`."""
    statuses = history["exacerbation"]
    positive_times = statuses.times[statuses.values == 1]
    if not len(positive_times):
        return courses
    outside_courses = positive_times[~is_within(courses, positive_times)].tolist()
    if not outside_courses:
        return courses
    runs = _merge_intervals((AgeInterval(time, time) for time in outside_courses), same_episode_days)
    return _merge_intervals([*courses, *runs], merge_days) if courses else runs


def is_within(spans: Sequence[AgeInterval], times: ArrayLike) -> NDArray[np.bool_]:
    """Whether each of `times` lies in one of the sorted, disjoint `spans`."""
    times = np.asarray(times, dtype=float)
    if not spans:
        return np.zeros(times.shape, dtype=bool)
    starts, stops = map(np.array, zip(*spans, strict=True))
    return is_within_bounds(starts, stops, times, SAME_DAY_YEARS)


def is_within_bounds(starts: np.ndarray, stops: np.ndarray, times: np.ndarray, tolerance: complex) -> NDArray[np.bool_]:
    return (starts - tolerance).searchsorted(times) > (stops + tolerance).searchsorted(times)


def _merge_intervals(spans: Iterable[AgeInterval], gap_days: float) -> list[AgeInterval]:
    gap = gap_days / DAYS_PER_YEAR + SAME_DAY_YEARS
    merged: list[AgeInterval] = []
    for span in sorted(spans):
        if merged and span.start - merged[-1].stop <= gap:
            merged[-1] = AgeInterval(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return merged
