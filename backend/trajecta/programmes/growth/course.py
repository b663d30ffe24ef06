"""The course of a child's height SDS, with the stage of growth that decides which changes are normal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trajecta.programmes.common_rules import report_missing_input
from trajecta.programmes.findings import Forecasts, RuleResult
from trajecta.programmes.formatting import format_number, is_at_least, to_min_years
from trajecta.programmes.growth.case import PUBERTY_AGES, GrowthCase, PubertyAges
from trajecta.programmes.growth.heights import (
    ScoredHeight,
    Velocity,
    clip_to_reference_ages,
    compute_target_height_cm,
    remove_correction_step,
)
from trajecta.programmes.growth.measures import ADULT_AGE_YEARS
from trajecta.programmes.results import report_missing
from trajecta.records.record import Record, cache_on_record
from trajecta_models.height.treatments import (
    BLOCKED_MATURATION_RATE,
)
from trajecta_models.history import Sex
from trajecta_models.references.growth import SEXES

# Before this age a child moves toward the genetic centile, by up to MAX_INFANT_SHIFT_SDS from birth.
INFANT_SHIFT_END_YEARS, MAX_INFANT_SHIFT_SDS = 3.0, 2.0
# From the onset of puberty to the end of growth.
PUBERTY_YEARS = 4.0
FINAL_VELOCITY_CM_PER_YEAR = 2.0
# A height this far above or below both its neighbours is a measurement error.
SPIKE_SDS = 0.7


@dataclass(frozen=True)
class GrowthCourse:
    case: GrowthCase
    sex: Sex
    heights: list[ScoredHeight]  # one a day, oldest first, each with an SDS; never empty

    @property
    def latest(self) -> ScoredHeight:
        return self.heights[-1]

    @property
    def ages(self) -> PubertyAges:
        return PUBERTY_AGES[self.sex]

    @property
    def pubertal_age(self) -> float:
        """The age from which the timing of puberty, and not only health, moves the SDS."""
        return min(self.ages.earliest_onset + 1, self.case.puberty_onset)

    @cached_property
    def untreated_heights(self) -> list[ScoredHeight]:
        """The heights since growth hormone last stopped."""
        last_stop = max(
            (stop for start, stop in self.case.hormone_courses if start <= self.case.present_age), default=-math.inf
        )
        return [height for height in self.heights if height.age_years >= last_stop]

    @cached_property
    def target_sds(self) -> float | None:
        """The SDS of the mid-parental target height, at the reference's adult age."""
        if (target_cm := compute_target_height_cm(self.case.record.details, self.sex)) is None:
            return None
        reference = self.case.standards.growth
        adult_age = clip_to_reference_ages(reference, np.array([float(ADULT_AGE_YEARS)]))
        [sds] = reference.compute_sds(self.sex, adult_age, np.array([target_cm]))
        return None if math.isnan(sds) else float(sds)

    @cached_property
    def velocity(self) -> Velocity | None:
        return get_annual_velocity(self.heights, self.case.thresholds.velocity_months)

    @property
    def has_stopped_growing(self) -> bool:
        return self.velocity is not None and self.velocity.cm_per_year < FINAL_VELOCITY_CM_PER_YEAR

    @property
    def is_past_spurt(self) -> bool:
        """Whether a low velocity is normal. With no recorded onset, a short child may not have entered puberty."""
        age = self.latest.age_years
        if self.case.puberty_onset < math.inf:
            age -= sum(max(min(stop, age) - start, 0) for start, stop in self.case.blocker_courses) * (
                1 - BLOCKED_MATURATION_RATE
            )
            has_stopped_early = self.has_stopped_growing and age < self.ages.earliest_final_height
            return age >= self.case.puberty_onset + (PUBERTY_YEARS if has_stopped_early else self.ages.spurt_years)
        is_short = self.latest.sds < self.case.thresholds.short_sds
        return age >= (self.ages.typical_final_height if is_short else self.ages.earliest_final_height)

    @property
    def is_in_puberty(self) -> bool:
        """Whether a recorded onset precedes the whole of the last year's growth."""
        return self.case.puberty_onset + 1 <= self.latest.age_years

    @property
    def is_consistent_with_late_puberty(self) -> bool:
        """Whether the last year's growth is that of a healthy child whose peers are in their spurt."""
        velocity, thresholds = self.velocity, self.case.thresholds
        if velocity is None or self.is_in_puberty:
            return False
        is_fast_enough = is_at_least(velocity.cm_per_year, thresholds.low_velocity_cm_per_year)
        return is_fast_enough and velocity.sds_per_year > -thresholds.faltering_sds_per_year

    @property
    def has_final_height(self) -> bool:
        return self.latest.age_years >= ADULT_AGE_YEARS or (self.is_past_spurt and self.has_stopped_growing)

    def get_expected_sds(self, height: ScoredHeight) -> float:
        """Return the SDS that `height` predicts for later ages, after any normal catch-down in infancy."""
        max_shift = MAX_INFANT_SHIFT_SDS * max(1 - height.age_years / INFANT_SHIFT_END_YEARS, 0)
        return min(height.sds, max(self.target_sds or 0, height.sds - max_shift)) if max_shift else height.sds

    def format_sds(self, height: ScoredHeight) -> str:
        return self.case.thresholds.format_sds(height.sds)

    def format_time(self, height: ScoredHeight) -> str:
        return self.case.format_time(height.age_years)

    def describe_velocity(self, velocity: Velocity, *sds_thresholds: float) -> str:
        period = f"{12 * velocity.years:.0f} months to the height {self.format_time(self.latest)}"
        cm = format_number(velocity.cm_per_year, 1, self.case.thresholds.low_velocity_cm_per_year)
        sds = format_number(velocity.sds_per_year, 2, *sds_thresholds, signed=True)
        return f"in the {period} was {cm} cm a year ({sds} SDS a year)."


def get_annual_velocity(heights: list[ScoredHeight], min_months: float) -> Velocity | None:
    """Return the velocity over about the last year of `heights`, or over all of them if they span `min_months`."""
    latest = heights[-1]
    earlier = next((h for h in reversed(heights) if latest.age_years - h.age_years >= to_min_years(10)), heights[0])
    is_long_enough = latest.age_years - earlier.age_years >= to_min_years(min_months)
    return Velocity.from_heights(earlier, latest) if is_long_enough else None


def remove_spikes(heights: list[ScoredHeight]) -> list[ScoredHeight]:
    """Drop each height that is SPIKE_SDS above, or below, both of its neighbours."""
    spikes = {
        height.age_years
        for before, height, after in zip(heights, heights[1:], heights[2:], strict=False)
        if abs(before.sds - after.sds) < SPIKE_SDS
        and min(abs(height.sds - before.sds), abs(height.sds - after.sds)) > SPIKE_SDS
    }
    return [height for height in heights if height.age_years not in spikes]


def get_courses(case: GrowthCase) -> dict[Sex, GrowthCourse | RuleResult]:
    """Return, by possible sex, the course of each day's lowest height, or the result that names the missing input."""
    return _build_courses(case.record, case)


@cache_on_record
def _build_courses(_: Record, case: GrowthCase) -> dict[Sex, GrowthCourse | RuleResult]:
    return {sex: _build_course(case, sex) for sex in ([case.history.sex] if case.history.sex else SEXES)}


def _build_course(case: GrowthCase, sex: Sex) -> GrowthCourse | RuleResult:
    if not case.has_origin:
        return report_missing("An SDS needs the birth date.")
    if not (usable := case.comparable_heights):
        return report_missing_input(case, "There is no usable height.")
    if sex != case.history.sex:
        ages, cm = np.array([height[:2] for height in usable]).T
        scores = case.reference.compute_sds(sex, ages, cm).tolist()
        usable = [height._replace(sds=sds) for height, sds in zip(usable, scores, strict=True)]
        usable = remove_correction_step(usable, case.reference, sex)
    daily_minima = {height.age_years: height for height in reversed(usable) if not math.isnan(height.sds)}
    if not daily_minima:
        return report_missing("The growth reference does not cover this age.")
    if not math.isnan(usable[-1].plausibility_sds) and math.isnan(usable[-1].sds):
        # An adult is compared with the reference's last age.
        daily_minima[usable[-1].age_years] = usable[-1]._replace(sds=usable[-1].plausibility_sds)
    return GrowthCourse(case, sex, sorted(daily_minima.values()))


def evaluate_for_either_sex(case: GrowthCase, evaluate: Callable[[Sex], RuleResult]) -> RuleResult:
    """Run `evaluate` for the recorded sex. If the sex is missing, keep only a result that holds for both sexes."""
    if case.history.sex:
        return evaluate(case.history.sex)
    results = [evaluate(sex) for sex in SEXES]
    if all(result.status == "raised" and not result.is_past and result.severity != "information" for result in results):
        sex, result = min(zip(SEXES, results, strict=True), key=lambda pair: pair[1].magnitudes)
        return result._replace(reason=f"{result.reason} The sex is missing. This holds for both; figures are {sex}.")
    is_same_missing_input = results[0].status == "not_assessable" and results[0] == results[1]
    return results[0] if is_same_missing_input else report_missing("An SDS needs the sex.")


def evaluate_course(evaluate: Callable[[GrowthCourse], RuleResult], case: GrowthCase, *_: Forecasts) -> RuleResult:
    """Run a rule on the course of `case`, which may lack heights, the birth date or the sex."""

    def evaluate_sex(sex: Sex) -> RuleResult:
        course = get_courses(case)[sex]
        return course if isinstance(course, RuleResult) else evaluate(course)

    return evaluate_for_either_sex(case, evaluate_sex)
