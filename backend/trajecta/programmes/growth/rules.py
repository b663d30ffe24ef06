"""The flags of the growth programme."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import partial
from operator import attrgetter

from trajecta.programmes.common_rules import build_overdue_rule, report_missing_input
from trajecta.programmes.findings import Forecasts, Rule, RuleEvaluator, RuleResult
from trajecta.programmes.formatting import is_at_least
from trajecta.programmes.growth import stature_rules
from trajecta.programmes.growth.case import GrowthCase
from trajecta.programmes.growth.course import (
    INFANT_SHIFT_END_YEARS,
    SPIKE_SDS,
    GrowthCourse,
    evaluate_course,
    get_courses,
)
from trajecta.programmes.growth.heights import ScoredHeight, find_implausible_heights
from trajecta.programmes.growth.hormone_rules import (
    evaluate_high_igf1,
    evaluate_poor_response,
    evaluate_treatment_failure,
)
from trajecta.programmes.growth.puberty_rules import evaluate_early_puberty, evaluate_late_puberty
from trajecta.programmes.results import report_clear, report_inapplicable, report_missing, report_raised
from trajecta_models.core.forecast import NoForecast, Verdict

MAX_TRACKING_FALL_SDS_PER_YEAR = 0.1


def _build_hormone_evaluator(evaluate: Callable[[GrowthCourse], RuleResult]) -> RuleEvaluator:
    untreated = report_inapplicable("No growth hormone is recorded.")
    return lambda case, _: evaluate_course(evaluate, case) if case.history.get_events("growth_hormone") else untreated


def _evaluate_growth_change(case: GrowthCase, forecasts: Forecasts) -> RuleResult:
    if isinstance(forecast := forecasts["height_cm"], NoForecast):
        return report_missing(forecast.reason)
    verdict = forecast.verdict
    assert verdict is not None
    if verdict.outcome != "changed":
        return report_clear(verdict.reason) if verdict.outcome == "as_forecast" else report_missing(verdict.reason)
    sds, is_benign = case.usable_heights[-1].plausibility_sds, _is_benign_change(case, verdict)
    magnitudes = verdict.frozen_at or 0, 0 if math.isnan(sds) else -sds
    return report_raised(verdict.reason, *magnitudes, severity="information" if is_benign else None)


def _is_benign_change(case: GrowthCase, verdict: Verdict) -> bool:
    """Whether the change is a shift in infancy, catch-up, or the timing of puberty, which other rules evaluate."""
    course = get_courses(case)[case.history.sex] if case.history.sex else None
    if not isinstance(course, GrowthCourse):
        return False
    latest, velocity = course.latest, course.velocity
    if latest.age_years < INFANT_SHIFT_END_YEARS or course.is_past_spurt:
        return True
    if verdict.direction == "faster":
        is_spurt = latest.age_years > course.ages.earliest_onset and case.puberty_onset <= latest.age_years
        return course.case.is_on_hormone or is_spurt or latest.sds <= (course.target_sds or 0)
    if velocity is None:
        return False
    if case.is_during(case.blocker_courses):
        return True  # `faltering` evaluates the velocity
    if latest.age_years > course.pubertal_age:
        return course.is_consistent_with_late_puberty and -velocity.sds_per_year < stature_rules.TRACKING_SDS
    since_freeze = [height.sds for height in course.heights if height.age_years >= (verdict.frozen_at or 0) - 1]
    is_tracking = max(since_freeze, default=math.inf) - latest.sds < stature_rules.TRACKING_SDS / 2
    return is_tracking or velocity.sds_per_year > -MAX_TRACKING_FALL_SDS_PER_YEAR


def _evaluate_implausible_heights(case: GrowthCase, _: Forecasts) -> RuleResult:
    if not case.heights:
        return report_missing_input(case, "There is no height.")
    warnings = find_implausible_heights(case.heights, case.thresholds)
    if not (implausible := [height for height in case.heights if height.observation.id in warnings]):
        return report_clear("No height awaits confirmation.")
    overflow_text = f" {len(implausible) - 1} more await confirmation." if len(implausible) > 1 else ""
    latest = implausible[-1]
    reason = f"Measured {case.format_time(latest.age_years)}: {warnings[latest.observation.id]}{overflow_text}"
    magnitude = max(height.observation.version for height in implausible)
    if all(_is_corroborated(height, case) for height in implausible):
        return report_raised(f"{reason} The child's other heights agree with it.", magnitude, severity="information")
    return report_raised(reason, magnitude)


def _is_corroborated(height: ScoredHeight, case: GrowthCase) -> bool:
    """Whether a very low SDS agrees with the adjacent visits. The stature rules then report the child."""
    usable, get_age = case.usable_heights, attrgetter("age_years")
    start, stop = (search(usable, height.age_years, key=get_age) for search in (bisect_left, bisect_right))
    adjacent = usable[max(start - 1, 0) : start] + usable[stop : stop + 1]
    if not (height.is_used and height.sds < -case.thresholds.doubtful_sds and adjacent):
        return False
    fall_cm = adjacent[0].cm - height.cm if adjacent[0] < height else 0
    is_consistent = all(abs(other.sds - height.sds) < SPIKE_SDS for other in adjacent)
    return is_consistent and is_at_least(case.thresholds.doubtful_fall_cm, fall_cm)


SHORT_TEMPLATE = "Untreated, a height under {short_sds} SDS."
FALTERING_TEMPLATE = (
    "Untreated, a fall of {faltering_sds} SDS or more from the highest earlier SDS, or from age 3 of more than "
    "{faltering_sds_per_year} SDS in a year, or a very low velocity. "
    "Catch-down before age 3 and the timing of puberty are allowed for."
)

RULES = (
    Rule(
        "poor_response", "Poor response", 7,
        "Before puberty, a gain under {poor_response_sds} SDS in the first year of growth hormone (Bang), from a "
        "height {response_earliest_months} to {response_latest_months} months after the start, scaled to a year. "
        "It is past once treatment stops, or after {past_flag_months} months unless the child is still short and has "
        "not gained that much in all.",
        _build_hormone_evaluator(evaluate_poor_response),
    ),
    Rule(
        "treatment_failure", "Failing on growth hormone", 7,
        "On growth hormone, in any year before the end of the pubertal spurt: a velocity under "
        "{low_velocity_cm_per_year} cm a year, or a fall of {treatment_fall_sds} SDS a year.",
        _build_hormone_evaluator(evaluate_treatment_failure), covered_by=("poor_response",),
    ),
    Rule(
        "early_puberty", "Early puberty", 7,
        "Puberty began before age 8 in a girl, or 9 in a boy, by its recorded start, a Tanner stage or menarche.",
        evaluate_early_puberty,
    ),
    Rule(
        "faltering", "Faltering growth", 6, FALTERING_TEMPLATE,
        partial(evaluate_course, stature_rules.evaluate_faltering),
    ),
    Rule(
        "high_igf1", "High IGF-1", 5, "On growth hormone, the latest IGF-1 is over +{high_igf1_sds} SDS.",
        evaluate_high_igf1, confirm_locally=True,
    ),
    Rule(
        "acceleration", "Accelerated growth", 5,
        "Untreated, between age 3 and a normal puberty: a rise of {acceleration_sds} SDS or more that is not catch-up.",
        partial(evaluate_course, stature_rules.evaluate_acceleration), covered_by=("early_puberty",),
    ),
    Rule(
        "late_puberty", "Late puberty", 5,
        "Puberty began after age 13 in a girl or 14 in a boy. Or by then the Tanner stage is 1, or no start is "
        "recorded and there is no spurt.",
        evaluate_late_puberty,
    ),
    Rule(
        "response_changed", "Growth has changed", 5,
        "Later heights differ from what the first four predicted, counting from the last change of treatment "
        "(Stura et al.). Growth that is as predicted can still be poor.",
        _evaluate_growth_change,
        covered_by=("poor_response", "treatment_failure", "early_puberty", "faltering", "acceleration", "late_puberty"),
    ),
    Rule("short", "Short", 4, SHORT_TEMPLATE, partial(evaluate_course, stature_rules.evaluate_short_stature)),
    Rule(
        "below_target", "Below target height", 4,
        "Untreated, from age 3: a height more than {below_target_sds} SDS below the mid-parental height.",
        partial(evaluate_course, stature_rules.evaluate_below_target), covered_by=("short", "faltering"),
    ),
    Rule(
        "doubtful_height", "Height to confirm", 3,
        "A height beyond ±{doubtful_sds} SDS, or a fall of more than {doubtful_fall_cm} cm, asks for confirmation. "
        "Beyond ±{unfitted_sds} SDS it is not used until it is confirmed.",
        _evaluate_implausible_heights,
    ),
    build_overdue_rule(
        "No height for {growth_overdue_months} months.", lambda case, _: case.thresholds.growth_overdue_months
    ),
)  # fmt: skip
