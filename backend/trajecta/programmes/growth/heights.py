"""Height SDS, plausibility checks, height velocity and mid-parental height."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trajecta.programmes.definition import SeriesPoints
from trajecta.programmes.formatting import format_number, is_at_least, to_min_years
from trajecta.programmes.growth.conditions import FINAL_HEIGHT_AGE_YEARS, get_height_reference
from trajecta.programmes.growth.thresholds import GrowthThresholds
from trajecta.programmes.standards import Standards
from trajecta.records.record import USED_STATUSES, Observation, Record, cache_on_record
from trajecta.records.rows import PatientDetails
from trajecta.records.timeline import Timeline
from trajecta_models.history import Floats, Sex
from trajecta_models.references.gestation import CORRECTION_END_YEARS
from trajecta_models.references.growth import SEXES, GrowthReference

TANNER_SEX_DIFFERENCE_CM = 13
# The references give length under this age and height from it. WHO Child Growth Standards (2006) convert by 0.7 cm.
STANDING_AGE_YEARS, LYING_EXCESS_CM = 2, 0.7


class ScoredHeight(NamedTuple):
    age_years: float
    cm: float  # converted to the position that the reference assumes at this age
    sds: float  # NaN with no sex, or outside the reference's ages
    plausibility_sds: float  # the SDS for plausibility checks, also defined for an adult and for an unknown sex
    is_held_out: bool  # excluded as implausible until it is confirmed
    observation: Observation

    @property
    def is_used(self) -> bool:
        return not self.is_held_out and self.observation.status in USED_STATUSES


def convert_position(height: Observation, age_years: float) -> float:
    """Return `height` as a length under STANDING_AGE_YEARS, and as a standing height from that age."""
    if height.position == "lying" and age_years >= STANDING_AGE_YEARS:
        return round(height.value - LYING_EXCESS_CM, 9)
    if height.position == "standing" and age_years < STANDING_AGE_YEARS:
        return round(height.value + LYING_EXCESS_CM, 9)
    return height.value


def build_heights(record: Record, standards: Standards, timeline: Timeline | None = None) -> list[ScoredHeight]:
    """Return the visible heights that have a time, oldest first. A `timeline` other than the record's gives no SDS."""
    return _score_heights(record, standards, timeline or record.timeline)


@cache_on_record
def _score_heights(record: Record, standards: Standards, timeline: Timeline) -> list[ScoredHeight]:
    aged = ((timeline.get_years(o.time, "age_years"), o) for o in record.get_observations("height_cm"))
    timed = sorted((age, convert_position(o, age), o.id, o) for age, o in aged if age is not None)
    if not timed:
        return []
    ages, cm = np.array([height[:2] for height in timed]).T
    reference, sex = get_height_reference(record, standards), record.details.sex
    reference_ages = clip_to_reference_ages(reference, ages)
    if timeline is not record.timeline:
        plausibility_sds = sds = np.full(len(ages), np.nan)
    elif sex:
        plausibility_sds = reference.compute_sds(sex, reference_ages, cm)
        sds = np.where(ages == reference_ages, plausibility_sds, np.nan)
    else:
        female, male = (reference.compute_sds(reference_sex, reference_ages, cm) for reference_sex in SEXES)
        plausibility_sds, sds = np.where(np.abs(female) < np.abs(male), female, male), np.full(len(ages), np.nan)
    max_sds = standards.get_thresholds(GrowthThresholds).unfitted_sds
    scores = zip(sds.tolist(), plausibility_sds.tolist(), strict=True)
    return [
        ScoredHeight(age, value, score, plausibility, abs(plausibility) > max_sds and o.status == "current", o)
        for (age, value, _, o), (score, plausibility) in zip(timed, scores, strict=True)
    ]


def read_heights(record: Record, standards: Standards, timeline: Timeline) -> SeriesPoints:
    return {(h.age_years, h.cm, False) for h in build_heights(record, standards, timeline) if h.is_used}


def clip_to_reference_ages(reference: GrowthReference, ages: Floats) -> Floats:
    """Clip `ages` to the reference's maximum age, if the reference extends to FINAL_HEIGHT_AGE_YEARS."""
    max_age = reference.max_age_years
    return np.minimum(ages, max_age) if max_age >= FINAL_HEIGHT_AGE_YEARS else ages


def remove_correction_step(
    heights: list[ScoredHeight], reference: GrowthReference, sex: Sex | None
) -> list[ScoredHeight]:
    """Once gestational correction has ended, lower each corrected SDS by the step that its end makes."""
    if not (
        reference.correction_years and heights and heights[0].age_years < CORRECTION_END_YEARS <= heights[-1].age_years
    ):
        return heights
    ages = np.array([math.nextafter(CORRECTION_END_YEARS, 0), CORRECTION_END_YEARS])
    first_uncorrected = next(height for height in heights if height.age_years >= CORRECTION_END_YEARS)
    cm = reference.compute_value(sex, ages[1], np.nan_to_num(first_uncorrected.sds))
    step = float(
        reference.compute_sds(sex, ages[0], cm) - replace(reference, correction_years=0).compute_sds(sex, ages[0], cm)
    )
    return [h._replace(sds=h.sds - step) if h.age_years < CORRECTION_END_YEARS else h for h in heights]


def find_implausible_heights(heights: Sequence[ScoredHeight], thresholds: GrowthThresholds) -> dict[int, str]:
    """Return, by observation id, why a height should be confirmed or corrected."""
    warnings = {}
    usable = [height for height in heights if height.is_used]
    ages = [height.age_years for height in usable]
    for height in heights:
        if height.observation.status != "current":
            continue
        earlier_count = bisect.bisect_left(ages, height.age_years)
        fall = usable[earlier_count - 1].cm - height.cm if earlier_count else 0.0
        if abs(height.plausibility_sds) > thresholds.doubtful_sds:
            problem = f"{thresholds.format_sds(height.plausibility_sds)} SDS. Confirm or correct it."
        elif not is_at_least(thresholds.doubtful_fall_cm, fall):
            fall_text = format_number(fall, 1, thresholds.doubtful_fall_cm)
            problem = f"{fall_text} cm less than the height before. Confirm it, or correct whichever is wrong."
        else:
            continue
        warnings[height.observation.id] = f"{height.cm:g} cm is {problem}"
    return warnings


class Velocity(NamedTuple):
    cm_per_year: float
    sds_per_year: float
    years: float  # between the two heights

    @classmethod
    def from_heights(cls, earlier: ScoredHeight, later: ScoredHeight) -> Velocity:
        years = later.age_years - earlier.age_years
        return cls((later.cm - earlier.cm) / years, (later.sds - earlier.sds) / years, years)


def compute_velocities(heights: Sequence[ScoredHeight], thresholds: GrowthThresholds) -> dict[int, Velocity]:
    """Return, by observation id, the velocity over at least `velocity_months`. An implausible fall has none."""
    usable = [height for height in heights if height.is_used]
    ages = [height.age_years for height in usable]
    velocity_by_id = {}
    for height in usable:
        earlier_count = bisect.bisect_right(ages, height.age_years - to_min_years(thresholds.velocity_months))
        if earlier_count and is_at_least(thresholds.doubtful_fall_cm, usable[earlier_count - 1].cm - height.cm):
            velocity_by_id[height.observation.id] = Velocity.from_heights(usable[earlier_count - 1], height)
    return velocity_by_id


def compute_target_height_cm(details: PatientDetails, sex: Sex | None = None) -> float | None:
    """Return the mid-parental height by Tanner's method, for `sex` or else the recorded sex."""
    sex = sex or details.sex
    if not (sex and details.mother_height_cm and details.father_height_cm):
        return None
    difference = TANNER_SEX_DIFFERENCE_CM if sex == "male" else -TANNER_SEX_DIFFERENCE_CM
    return (details.father_height_cm + details.mother_height_cm + difference) / 2
