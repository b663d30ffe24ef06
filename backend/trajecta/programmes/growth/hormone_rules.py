"""The rules on the response to growth hormone."""

import math

from trajecta.programmes.findings import Forecasts, RuleResult
from trajecta.programmes.formatting import format_number, is_at_least, to_max_years, to_min_years
from trajecta.programmes.growth.case import GrowthCase
from trajecta.programmes.growth.course import GrowthCourse, get_annual_velocity, remove_spikes
from trajecta.programmes.growth.heights import ScoredHeight
from trajecta.programmes.growth.measures import IGF1
from trajecta.programmes.results import report_clear, report_inapplicable, report_missing, report_past, report_raised

# The starting height is from this many months before growth hormone began, up to this many after.
STARTING_HEIGHT_MONTHS = (3, 1)
MAX_IGF1_AGE_MONTHS = 15  # it is measured at least yearly


def evaluate_poor_response(course: GrowthCourse) -> RuleResult:
    case, latest, thresholds = course.case, course.latest, course.case.thresholds
    start, stop = course.case.hormone_courses[0]

    def find_nearest_height(age: float, min_age: float, max_age: float) -> ScoredHeight | None:
        candidates = (height for height in course.heights if min_age <= height.age_years <= max_age)
        return min(candidates, key=lambda height: abs(height.age_years - age), default=None)

    months_before, months_after = STARTING_HEIGHT_MONTHS
    min_months, max_months = thresholds.response_earliest_months, thresholds.response_latest_months
    puberty_onset, min_gain = case.puberty_onset, thresholds.poor_response_sds
    window_start, window_end = start + to_min_years(min_months), start + to_max_years(max_months)
    if puberty_onset <= window_start:
        return report_inapplicable("Puberty had begun by the end of the first year, and this rule is for before it.")
    first = find_nearest_height(start, start - to_max_years(months_before), start + to_max_years(months_after))
    if first is None:
        reason = f"There is no height from the {months_before} months before growth hormone began, or the month after."
        return report_missing(reason)
    last = find_nearest_height(start + 1, window_start, min(window_end, stop, math.nextafter(puberty_onset, 0)))
    if last is None:
        window_text = f"{min_months:g} to {max_months:g} months in"
        return report_missing(f"There is no height on treatment and before puberty, {window_text}.")
    if puberty_onset == math.inf and last.age_years >= course.ages.latest_onset:
        return report_missing(f"At age {last.age_years:.1f} the rule needs the start of puberty, and none is recorded.")
    gain = (last.sds - first.sds) / (last.age_years - max(start, first.age_years))
    gain_text = f"{format_number(gain, 2, min_gain, signed=True)} SDS, by the height {course.format_time(last)}"
    reason = f"The gain in the first year of growth hormone was {gain_text}."
    if is_at_least(gain, min_gain):
        return report_clear(reason)
    if stop <= (case.history.origin_time or 0):
        return report_past(f"{reason} That treatment stopped {case.format_time(stop)}.")
    if latest.age_years > last.age_years + to_max_years(thresholds.past_flag_months):
        total_gain = latest.sds - first.sds
        change_text = f"a change of {format_number(total_gain, 2, min_gain, signed=True)} since the start"
        reason += f" Height {course.format_time(latest)} is {course.format_sds(latest)} SDS, {change_text}."
        if is_at_least(total_gain, min_gain) or is_at_least(latest.sds, thresholds.short_sds):
            return report_past(reason)
    return report_raised(reason, -gain, -latest.sds)


def evaluate_treatment_failure(course: GrowthCourse) -> RuleResult:
    thresholds, latest = course.case.thresholds, course.latest
    if not course.case.is_on_hormone:
        return report_inapplicable("The child is not on growth hormone.")
    start = max(start for start, _ in course.case.hormone_courses if start <= course.case.present_age)
    min_age = start - to_max_years(STARTING_HEIGHT_MONTHS[0])
    heights = remove_spikes([height for height in course.heights if height.age_years >= min_age])
    min_months, max_fall = thresholds.velocity_months, thresholds.treatment_fall_sds
    if not heights or (velocity := get_annual_velocity(heights, min_months)) is None:
        return report_missing(f"A velocity needs two heights on growth hormone, {min_months:g} months apart.")
    reason = f"On growth hormone, growth {course.describe_velocity(velocity)}"
    is_slow = not is_at_least(velocity.cm_per_year, thresholds.low_velocity_cm_per_year)
    is_falling = is_at_least(-velocity.sds_per_year, max_fall)
    peak = max(heights, key=lambda height: height.sds)
    # At the age of puberty, the SDS of a late maturer drifts down at a normal velocity.
    if latest.age_years <= course.pubertal_age and is_at_least(peak.sds - latest.sds, 2 * max_fall):
        is_falling = True
        reason += f" Height has fallen from {course.format_sds(peak)} to {course.format_sds(latest)} SDS."
    if not (is_slow or is_falling):
        return report_clear(reason)
    if course.is_past_spurt:
        return report_raised(f"{reason} Growth is slowing after puberty.", -latest.sds, severity="information")
    return report_raised(reason, -latest.sds)


def evaluate_high_igf1(case: GrowthCase, _: Forecasts) -> RuleResult:
    if not case.is_on_hormone:
        return report_inapplicable("The child is not on growth hormone.")
    start = max(start for start, _ in case.hormone_courses if start <= (case.history.origin_time or 0))
    results, limit = case.get_series(IGF1.name), case.thresholds.high_igf1_sds
    if not (results := results.where(results.times > start)):
        return report_missing("There is no IGF-1 on growth hormone.")
    # Of one day's results the highest sorts last.
    age, sds = float(results.times[-1]), float(results.values[-1])
    reason = f"On growth hormone, IGF-1 was {format_number(sds, 1, limit, signed=True)} SDS {case.format_time(age)}."
    if not is_at_least(limit, sds):
        return report_raised(reason, age, sds)
    if (case.history.origin_time or 0) - age > to_max_years(MAX_IGF1_AGE_MONTHS):
        return report_missing(f"{reason} That is more than {MAX_IGF1_AGE_MONTHS} months ago.")
    return report_clear(reason)
