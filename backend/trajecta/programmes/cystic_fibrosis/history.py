"""Builds the FEV1 and exacerbation series of a history.

% predicted is computed from litres on reading, so it follows a corrected height, sex or birth date.
"""

import math
from collections import defaultdict
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from trajecta.programmes.cystic_fibrosis.thresholds import CfThresholds
from trajecta.programmes.definition import SeriesPoints
from trajecta.programmes.growth.heights import FINAL_HEIGHT_AGE_YEARS, build_heights, clip_to_reference_ages
from trajecta.programmes.histories import collect_series_points
from trajecta.programmes.standards import Standards
from trajecta.records.record import USED_STATUSES, Observation, Record, cache_on_record
from trajecta.records.timeline import Timeline
from trajecta.records.values import get_conditions
from trajecta_models.fev1.episodes import AgeInterval, is_within, list_episodes, merge_iv_courses
from trajecta_models.history import Floats, History, Series, Sex
from trajecta_models.references.lung import AGE_RANGE_YEARS, compute_percent_predicted
lazy from trajecta.catalogue import MEASURES

# The maximum time over which a child's height is extrapolated along its centile to the test date.
MAX_CARRY_YEARS = 1.0
# The largest relative difference between two equations' % predicted for one test.
SAME_TEST_TOLERANCE = 0.2
UNNAMED_EQUATION = "an equation that the sender did not name"


class Fev1Volume(NamedTuple):
    observation: Observation
    age_years: float | None
    percent: float | None
    missing_reason: str | None  # why `percent` is None
    # For the same test. True also if that value is excluded or withdrawn, so that the volume does not restore it.
    has_reported_percent: bool

    @property
    def is_used(self) -> bool:
        return self.percent is not None and self.observation.status in USED_STATUSES and not self.has_reported_percent


@cache_on_record
def build_volumes(record: Record, standards: Standards) -> list[Fev1Volume]:
    if not (litres := record.get_observations("fev1_l")):
        return []
    reported = defaultdict(list)
    for version in record.observation_versions:
        if version.measure == "fev1_pct" and record.newest_observations[version.id].status != "superseded":
            reported[version.time.key].append(version)
    write_ids = defaultdict(set)
    for version in record.observation_versions if reported else ():
        write_ids[version.id].add(version.write.id)
    ages = [record.timeline.get_years(observation.time, "age_years") for observation in litres]
    percents = heights = np.full(len(litres), np.nan)
    if sex := record.details.sex:
        age_array, values = np.array(ages, dtype=float), [volume.value for volume in litres]
        heights = _estimate_heights(age_array, sex, record, standards)
        percents = compute_percent_predicted(sex, age_array, heights, values, standards.lung_equation)
    min_percent, max_percent = MEASURES["fev1_pct"].min_value, MEASURES["fev1_pct"].max_value
    volumes = []
    for observation, age, height, percent in zip(litres, ages, heights.tolist(), percents.tolist(), strict=True):
        has_reported_percent = any(
            _is_same_test(record, observation, write_ids[observation.id], percent, version)
            for version in reported.get(observation.time.key, ())
        )
        reason = None if min_percent <= percent <= max_percent else _get_missing_reason(sex, age, height)
        volumes.append(Fev1Volume(observation, age, None if reason else percent, reason, has_reported_percent))
    return volumes


def _is_same_test(record: Record, volume: Observation, write_ids: set[int], percent: float, other: Observation) -> bool:
    """Whether `other`, a version of a % predicted on the day of `volume`, reports the same test.

    `write_ids` are the writes that reported `volume`, and `percent` is its computed % predicted or NaN.
    """
    latest_version = record.newest_observations[other.id]
    if latest_version.time.key != volume.time.key or get_conditions(other) != get_conditions(volume):
        return False
    if other.time_of_day and volume.time_of_day and other.time_of_day != volume.time_of_day:
        return False
    if other.write.id in write_ids:
        return True
    if latest_version.status not in USED_STATUSES and min(write_ids) > latest_version.write.id:
        return False
    return math.isnan(percent) or abs(percent - other.value) <= SAME_TEST_TOLERANCE * other.value


def _estimate_heights(ages: Floats, sex: Sex, record: Record, standards: Standards) -> Floats:
    """Return the height at each of `ages` from the previous height, or else the next; NaN if neither is usable."""
    usable_heights = [(h.age_years, h.cm, h.plausibility_sds) for h in build_heights(record, standards) if h.is_used]
    if not usable_heights:
        return np.full(len(ages), np.nan)
    height_ages, cm, sds = np.array(usable_heights).T

    def is_usable(index: np.ndarray) -> np.ndarray:
        is_grown = np.minimum(ages, height_ages[index]) >= FINAL_HEIGHT_AGE_YEARS
        return is_grown | (np.abs(ages - height_ages[index]) <= MAX_CARRY_YEARS)

    next_index = height_ages.searchsorted(ages, side="right")
    latest, following = np.maximum(next_index - 1, 0), np.minimum(next_index, len(usable_heights) - 1)
    source = np.where(is_usable(latest), latest, following)
    heights = cm[source]
    is_growing = (ages != height_ages[source]) & (np.minimum(ages, height_ages[source]) < FINAL_HEIGHT_AGE_YEARS)
    if is_growing.any():
        carried = standards.growth.compute_value(sex, clip_to_reference_ages(standards.growth, ages), sds[source])
        heights = np.where(is_growing, carried, heights)
    return np.where(is_usable(source), heights, np.nan)


def _get_missing_reason(sex: Sex | None, age: float | None, height: float) -> str:
    if sex is None or age is None:
        return f"% predicted needs the {'sex' if sex is None else 'birth date'}."
    if not AGE_RANGE_YEARS[0] <= age <= AGE_RANGE_YEARS[1]:
        return f"% predicted is defined from age {AGE_RANGE_YEARS[0]:g} to {AGE_RANGE_YEARS[1]:g}."
    if np.isnan(height):
        return "% predicted needs a height from within a year, or an adult height."
    return "The volume and the height give no possible % predicted. Check both."


def read_fev1(record: Record, standards: Standards, timeline: Timeline, *, is_home: bool = False) -> SeriesPoints:
    """Return one setting's % predicted values, reported or computed from litres, that are not post-bronchodilator."""

    def is_selected(observation: Observation) -> bool:
        return observation.bronchodilator != "post" and (observation.setting == "home") == is_home

    reported = filter(is_selected, record.get_observations("fev1_pct"))
    return collect_series_points(reported, timeline, "age_years") | {
        (volume.age_years, volume.percent, False)
        for volume in build_volumes(record, standards)
        if volume.is_used and volume.age_years and volume.percent and is_selected(volume.observation)
    }


def read_home_fev1(record: Record, standards: Standards, timeline: Timeline) -> SeriesPoints:
    has_readings = "home" in map(attrgetter("setting"), record.observations)
    return read_fev1(record, standards, timeline, is_home=True) if has_readings else set()


def infer_exacerbations(history: History, record: Record, standards: Standards) -> History:
    """Set visits during an IV course to 1, and unrecorded visits to 0 only if `iv_courses_complete` is set."""
    is_complete, thresholds = record.details.iv_courses_complete, standards.get_thresholds(CfThresholds)
    if not (is_complete or history.get_events("iv_antibiotics")):
        return history
    recorded = history["exacerbation"]
    unrecorded_times = np.array(sorted(set(history["fev1_pct"].times.tolist()) - set(recorded.times.tolist())))
    courses = merge_iv_courses(history, thresholds.courses_merge_days)
    if not len(unrecorded_times) and recorded.values[is_within(courses, recorded.times)].all():
        return history
    times = np.concatenate([recorded.times, unrecorded_times])
    values = np.concatenate([recorded.values, np.full(len(unrecorded_times), np.nan)])
    if is_complete:
        values[len(recorded) :] = is_within(find_episodes(history, thresholds), unrecorded_times)
    values[is_within(courses, times)] = 1
    is_known = ~np.isnan(values)
    if not is_known.any():
        return history
    return replace(history, series={**history.series, "exacerbation": Series.of(times[is_known], values[is_known])})


def find_episodes(history: History, thresholds: CfThresholds) -> list[AgeInterval]:
    return list_episodes(history, thresholds.courses_merge_days, thresholds.same_episode_days)
