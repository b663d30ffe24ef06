"""The rules on the height of a child who is not on growth hormone."""

import math
from itertools import takewhile

from trajecta.programmes.findings import RuleResult, get_run_magnitudes
from trajecta.programmes.formatting import format_number, is_at_least
from trajecta.programmes.growth.course import INFANT_SHIFT_END_YEARS, GrowthCourse, get_annual_velocity, remove_spikes
from trajecta.programmes.growth.heights import ScoredHeight
from trajecta.programmes.results import report_clear, report_inapplicable, report_missing, report_past, report_raised

SEVERE_SHORT_SDS = -2.5
FAMILIAL_DISTANCE_SDS = 1.0
# A change smaller than this is tracking along a centile.
TRACKING_SDS = 0.25
CATCH_UP_SDS = 0.5
RESOLVED_FALL_YEARS = 3.0
# Catch-down slows with age, so from this age it explains no fall of `faltering_sds` in one year.
FAST_CATCH_DOWN_END_YEARS = 0.75
# Just before puberty, a healthy child's velocity can be this fraction of `low_velocity_cm_per_year`.
PREPUBERTAL_DIP_FRACTION = 0.625
BLOCKED_VELOCITY_FRACTION = 0.75  # the same, on a puberty blocker
_FINAL_HEIGHT_REASON = "Growth has finished."


def _get_untreated_heights(course: GrowthCourse) -> list[ScoredHeight] | RuleResult:
    if course.case.is_on_hormone:
        return report_inapplicable("The child is on growth hormone, and this rule is for untreated children.")
    return course.untreated_heights or report_missing("There is no height since growth hormone stopped.")


def _describe_change(course: GrowthCourse, start: ScoredHeight) -> str:
    return f"from {course.format_sds(start)} {course.format_time(start)} to {course.format_sds(course.latest)}"


def evaluate_short_stature(course: GrowthCourse) -> RuleResult:
    heights, thresholds, latest = _get_untreated_heights(course), course.case.thresholds, course.latest
    if isinstance(heights, RuleResult):
        return heights
    reason = f"{latest.cm:g} cm {course.format_time(latest)} is {course.format_sds(latest)} SDS."
    run = list(takewhile(lambda height: not is_at_least(height.sds, thresholds.short_sds), reversed(heights)))
    if not run:
        return report_clear(reason)
    if course.target_sds is not None:
        reason += f" The mid-parental height is {format_number(course.target_sds, 2, signed=True)} SDS."
    magnitudes = get_run_magnitudes((height.age_years, -height.sds) for height in run)
    if explanation := _explain_short_stature(course, heights):
        return report_raised(f"{reason} {explanation}", *magnitudes, severity="information")
    return report_raised(reason, *magnitudes)


def _explain_short_stature(course: GrowthCourse, heights: list[ScoredHeight]) -> str | None:
    latest = course.latest
    if course.has_final_height:
        return _FINAL_HEIGHT_REASON
    if latest.sds < SEVERE_SHORT_SDS or len(heights) < 2:
        return None
    if latest.age_years < INFANT_SHIFT_END_YEARS:
        is_catching_up = latest.sds - heights[0].sds >= CATCH_UP_SDS and latest.sds > heights[-2].sds
        return "The child is catching up." if is_catching_up else None
    childhood = [height for height in heights if height.age_years >= INFANT_SHIFT_END_YEARS]
    is_familial = (
        course.target_sds is not None
        and course.target_sds - latest.sds < FAMILIAL_DISTANCE_SDS
        and latest.age_years - childhood[0].age_years >= 1
        and max(height.sds for height in childhood) - latest.sds < TRACKING_SDS
    )
    return "The child is tracking a centile close to it." if is_familial else None


def evaluate_below_target(course: GrowthCourse) -> RuleResult:
    heights, thresholds, latest = _get_untreated_heights(course), course.case.thresholds, course.latest
    if isinstance(heights, RuleResult):
        return heights
    if latest.age_years < INFANT_SHIFT_END_YEARS:
        reason = f"Before age {INFANT_SHIFT_END_YEARS:g}, a child may not have reached the genetic centile."
        return report_inapplicable(reason)
    if (target_sds := course.target_sds) is None:
        return report_missing("The mid-parental height needs both parents' heights.")
    distance = target_sds - latest.sds
    reason = (
        f"Height {course.format_time(latest)} is {course.format_sds(latest)} SDS, which is "
        f"{format_number(abs(distance), 2, thresholds.below_target_sds)} SDS {'below' if distance >= 0 else 'above'} "
        f"the mid-parental height of {format_number(target_sds, 2, signed=True)} SDS."
    )
    run = list(takewhile(lambda h: not is_at_least(thresholds.below_target_sds, target_sds - h.sds), reversed(heights)))
    if not run:
        return report_clear(reason)
    if course.has_final_height:
        return report_past(f"{reason} {_FINAL_HEIGHT_REASON}")
    return report_raised(reason, *get_run_magnitudes((height.age_years, target_sds - height.sds) for height in run))


def evaluate_faltering(course: GrowthCourse) -> RuleResult:
    heights, thresholds, latest = _get_untreated_heights(course), course.case.thresholds, course.latest
    if isinstance(heights, RuleResult):
        return heights
    if course.has_final_height:
        return report_inapplicable(_FINAL_HEIGHT_REASON)
    if blocker_courses := course.case.blocker_courses:
        start, stop = blocker_courses[-1]
        if start < latest.age_years <= stop:
            return _evaluate_velocity_on_blocker(course, [height for height in heights if height.age_years >= start])
        # A blocker lowers the SDS, which is its purpose.
        heights = [height for height in heights if height.age_years >= stop] or heights
    if len(heights) < 2:
        return report_missing("A fall needs untreated heights from two days.")
    result = _evaluate_fall(course, heights)
    # A loss of height is a measurement error, which `doubtful_height` reports, unless the fall was there before it.
    has_lost_height = not is_at_least(thresholds.doubtful_fall_cm, heights[-2].cm - latest.cm)
    if has_lost_height and latest.observation.status == "current":
        earlier = GrowthCourse(course.case, course.sex, course.heights[:-1])
        if _evaluate_fall(earlier, heights[:-1]).status != "raised":
            return result._replace(severity="review", covered_by=("doubtful_height",))
    return result


def _evaluate_velocity_on_blocker(course: GrowthCourse, heights: list[ScoredHeight]) -> RuleResult:
    thresholds = course.case.thresholds
    if (velocity := get_annual_velocity(remove_spikes(heights), thresholds.velocity_months)) is None:
        return report_missing(
            f"A velocity needs two heights on the blocker, {thresholds.velocity_months:g} months apart."
        )
    reason = f"On a puberty blocker, growth {course.describe_velocity(velocity)}"
    if velocity.cm_per_year >= BLOCKED_VELOCITY_FRACTION * thresholds.low_velocity_cm_per_year:
        return report_clear(reason)
    return report_raised(reason, *get_run_magnitudes([(course.latest.age_years, -velocity.cm_per_year)]))


def _evaluate_fall(course: GrowthCourse, heights: list[ScoredHeight]) -> RuleResult:
    thresholds, latest, heights = course.case.thresholds, course.latest, remove_spikes(heights)
    # After an early spurt the SDS returns to its prepubertal level, so a pubertal peak is no reference.
    is_after_peak = latest.age_years >= min(course.case.puberty_onset + 2, course.ages.latest_onset - 1)
    peak, peak_sds, falls = heights[0], course.get_expected_sds(heights[0]), []
    for height in heights:
        is_pubertal_peak = is_after_peak and peak.age_years <= course.pubertal_age < height.age_years
        expected_sds = course.get_expected_sds(height)
        if not is_pubertal_peak and (expected_sds, height.sds) >= (peak_sds, peak.sds):
            peak, peak_sds = height, expected_sds
        falls.append((height.age_years, peak_sds - height.sds))
    if latest.sds >= peak.sds:
        level = "its level before puberty" if is_after_peak and peak is not latest else "its earlier level"
        reason = f"Height is {course.format_sds(latest)} SDS, and is not below {level}."
        return _evaluate_last_year(course, heights, 0) or report_clear(reason)
    fall_text = format_number(peak.sds - latest.sds, 2, thresholds.faltering_sds)
    reason = f"Height has fallen by {fall_text} SDS, {_describe_change(course, peak)}."
    run = list(takewhile(lambda fall: is_at_least(fall[1], thresholds.faltering_sds), reversed(falls)))
    if not run:
        if peak_sds < peak.sds:
            reason += " Catch-down toward the genetic centile is normal before age 3."
        return _evaluate_last_year(course, heights, falls[-1][1]) or report_clear(reason)
    magnitudes, resolved_age = get_run_magnitudes(run), latest.age_years - RESOLVED_FALL_YEARS
    earlier_scores = [height.sds for height in heights if height.age_years <= resolved_age]
    if earlier_scores and run[-1][0] <= resolved_age and earlier_scores[-1] - latest.sds < TRACKING_SDS:
        return report_past(f"{reason} It has not fallen further in {RESOLVED_FALL_YEARS:g} years.")
    if run[-1][0] > course.pubertal_age and (explanation := _explain_pubertal_fall(course)):
        return report_raised(f"{reason} {explanation}", *magnitudes, severity="information")
    is_severe = is_at_least(falls[-1][1], 2 * thresholds.faltering_sds)
    return report_raised(reason, *magnitudes, severity="urgent" if is_severe else None)


def _evaluate_last_year(course: GrowthCourse, heights: list[ScoredHeight], total_fall_sds: float) -> RuleResult | None:
    """Return a raised result for a year of slow growth, although `total_fall_sds` is under `faltering_sds`."""
    thresholds, latest = course.case.thresholds, course.latest
    is_infant = latest.age_years < INFANT_SHIFT_END_YEARS
    min_age = FAST_CATCH_DOWN_END_YEARS if is_infant else INFANT_SHIFT_END_YEARS - 1
    heights = [height for height in heights if height.age_years >= min_age]
    if not heights or course.is_past_spurt or (velocity := get_annual_velocity(heights, min_months=10)) is None:
        return None
    max_fall = thresholds.faltering_sds if is_infant else thresholds.faltering_sds_per_year
    is_falling = -velocity.sds_per_year > max_fall and (is_infant or total_fall_sds > max_fall)
    min_velocity = thresholds.low_velocity_cm_per_year
    if course.is_in_puberty:
        is_slow = velocity.cm_per_year < min_velocity and -velocity.sds_per_year > TRACKING_SDS
    else:
        # At a later age, a low velocity may follow an early spurt whose onset was not recorded.
        is_before_spurt = latest.age_years < course.ages.latest_onset - 1
        is_slow = is_before_spurt and velocity.cm_per_year < PREPUBERTAL_DIP_FRACTION * min_velocity
    if not (is_falling or is_slow):
        return None
    reason = f"Growth {course.describe_velocity(velocity, -max_fall)}"
    return report_raised(reason, *get_run_magnitudes([(latest.age_years, total_fall_sds)]))


def _explain_pubertal_fall(course: GrowthCourse) -> str | None:
    if course.is_past_spurt:
        return "Growth is slowing after puberty."
    if course.is_consistent_with_late_puberty and (velocity := course.velocity):
        cause = "and puberty began only recently" if course.case.puberty_onset < math.inf else "as in a late puberty"
        return f"Velocity is normal, at {format_number(velocity.cm_per_year, 1)} cm a year, {cause}."
    return None


def evaluate_acceleration(course: GrowthCourse) -> RuleResult:
    heights, thresholds, latest = _get_untreated_heights(course), course.case.thresholds, course.latest
    if isinstance(heights, RuleResult):
        return heights
    if not INFANT_SHIFT_END_YEARS <= latest.age_years <= course.ages.earliest_onset + 1:
        return report_inapplicable("This rule is for the years between infancy and a normal puberty.")
    if course.ages.earliest_onset <= course.case.puberty_onset <= latest.age_years:
        return report_inapplicable("Puberty has begun at a normal age.")
    childhood = remove_spikes([height for height in heights if height.age_years >= INFANT_SHIFT_END_YEARS - 1])
    if len(childhood) < 2:
        return report_missing("A rise needs untreated heights from two days, from age 2.")
    trough = min(childhood, key=lambda height: height.sds)
    if trough is latest:
        return report_clear(f"Height is {course.format_sds(latest)} SDS, and has not risen.")
    rise = latest.sds - trough.sds
    rise_text = format_number(rise, 2, thresholds.acceleration_sds)
    reason = f"Height has risen by {rise_text} SDS, {_describe_change(course, trough)}."
    if not is_at_least(rise, thresholds.acceleration_sds):
        return report_clear(reason)
    earlier_sds = max((height.sds for height in heights if height.age_years < trough.age_years), default=trough.sds)
    if latest.sds <= max(earlier_sds, course.target_sds or 0) + TRACKING_SDS:
        return report_raised(f"{reason} This fits catch-up growth.", latest.sds, severity="information")
    return report_raised(reason, latest.sds)
