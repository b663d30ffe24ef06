"""The flags of the cystic fibrosis programme."""

from collections.abc import Callable
from itertools import islice

from trajecta.programmes.common_rules import build_overdue_rule
from trajecta.programmes.cystic_fibrosis import drop_rules, lung_function
from trajecta.programmes.cystic_fibrosis.case import CfCase
from trajecta.programmes.cystic_fibrosis.drop_rules import build_lung_evaluator, evaluate_acute_drop, report_raised_run
from trajecta.programmes.cystic_fibrosis.infection_rules import INFECTION_RULES
from trajecta.programmes.cystic_fibrosis.lung_function import MIN_DECLINE_MONTHS, Fev1Reading, has_enough_readings
from trajecta.programmes.cystic_fibrosis.nutrition_rules import NUTRITION_RULES
from trajecta.programmes.findings import Forecasts, Rule, RuleEvaluator, RuleResult
from trajecta.programmes.formatting import format_number, format_probability, is_at_least, to_max_years
from trajecta.programmes.growth.course import GrowthCourse, evaluate_course
from trajecta.programmes.growth.hormone_rules import evaluate_treatment_failure
from trajecta.programmes.growth.rules import FALTERING_TEMPLATE, SHORT_TEMPLATE
from trajecta.programmes.growth.stature_rules import evaluate_faltering, evaluate_short_stature
from trajecta.programmes.results import report_clear, report_inapplicable, report_missing, report_raised
from trajecta_models.core.forecast import NoForecast
from trajecta_models.fev1.episodes import SAME_DAY_YEARS, AgeInterval

ADULT_AGE_YEARS = 18


def _evaluate_sustained_decline(case: CfCase, lungs: lung_function.LungFunction) -> RuleResult:
    if decline := (case.sustained_decline if lungs is case.lungs else lung_function.find_sustained_decline(lungs)):
        slope, first, latest = decline
        change = f"from {case.format_reading(first)} to {case.format_reading(latest)}.{case.equation_note}"
        reason = f"Measured FEV1 has fallen by about {format_number(-slope, 1)} points a year, {change}"
        # After a gap with no test, the fall may be one step, which `drop_from_best` reports.
        is_step = lungs.find_best(latest.time) is None
        return report_raised(reason, -latest.value)._replace(covered_by=("drop_from_best",) if is_step else ())
    if not has_enough_readings(readings := lung_function.get_trend_readings(lungs)):
        reset_text = ", since the last modulator response or transplant" if lungs.resets else ""
        reason = f"A trend needs three values off IV treatment over {MIN_DECLINE_MONTHS} months{reset_text}."
        return report_missing(reason)
    return report_clear(
        f"The {len(readings)} values since the test {case.format_time(readings[0].time)} show no steady loss of "
        f"{case.thresholds.sustained_decline_points:g} points or more that their scatter cannot explain."
    )


def _build_child_evaluator(evaluate: Callable[[GrowthCourse], RuleResult]) -> RuleEvaluator:
    """Adapt a rule of the growth programme, so that it does not apply to an adult."""

    def evaluate_case(case: CfCase, _: Forecasts) -> RuleResult:
        if case.has_origin and (case.history.origin_time or 0) >= ADULT_AGE_YEARS:
            return report_inapplicable("The patient is an adult.")
        return evaluate_course(evaluate, case.growth) if case.growth.heights else report_missing("There is no height.")

    return evaluate_case


def _evaluate_height_course(course: GrowthCourse) -> RuleResult:
    return evaluate_treatment_failure(course) if course.case.is_on_hormone else evaluate_faltering(course)


def _evaluate_rapid_decline(case: CfCase, forecasts: Forecasts) -> RuleResult:
    lungs, thresholds = case.lungs, case.thresholds
    if isinstance(forecast := forecasts["fev1_pct"], NoForecast):
        return report_inapplicable(forecast.reason) if lungs.transplants else report_missing(forecast.reason)
    min_age, max_slope = thresholds.youngest_fitted_age, thresholds.rapid_decline_slope
    fitted = [reading for reading in islice(lungs.iter_latest_first(), 2) if reading.time >= min_age]
    if len(fitted) < 2:
        return report_missing(f"A slope needs FEV1 values from two days, from age {min_age:g}.")
    probability, slope = forecast.chances["rapid_decline"], forecast.estimates["slope_per_year"]
    reason = (
        f"The underlying slope is about {format_number(slope.median, 1, signed=True)} points a year, and the chance "
        f"that it is worse than {format_number(max_slope, 1, max_slope)} is "
        f"{format_probability(probability, thresholds.rapid_decline_chance_percent)}.{case.equation_note}"
    )
    if 100 * probability < thresholds.rapid_decline_chance_percent:
        if (measured := case.sustained_decline) and measured.slope_per_year < max_slope:
            return report_inapplicable("Reported under Sustained decline. The model understates the measured fall.")
        return report_clear(reason)
    # A fit of a small, declining cohort can predict a decline for a patient whose own values show none.
    if is_flat := lung_function.is_flat(lungs):
        reason += " The patient's own values show no such fall."
    # The probability varies between fits, so the magnitude is the measured value.
    return report_raised(reason, -fitted[0].value, severity="information" if is_flat else None)


def _evaluate_advanced_disease(case: CfCase, lungs: lung_function.LungFunction) -> RuleResult:
    thresholds = case.thresholds

    def compute_fall_percent(reading: Fev1Reading) -> float | None:
        return None if (best := lungs.find_best(reading.time)) is None else 100 * (best - reading.value) / best

    def is_advanced(reading: Fev1Reading) -> bool:
        has_fallen = not is_at_least(thresholds.advanced_fall_percent, compute_fall_percent(reading) or 0)
        limit = thresholds.advanced_falling_fev1 if has_fallen else thresholds.advanced_fev1
        is_child = reading.time < ADULT_AGE_YEARS
        return not is_at_least(reading.value, max(limit, thresholds.advanced_child_fev1) if is_child else limit)

    if (latest := lungs.find_latest(off_iv=True)) is None:
        if (on_iv_reading := lungs.find_latest()) and is_advanced(on_iv_reading):
            reason = f"FEV1 was {case.format_reading(on_iv_reading)}, with no value off IV treatment."
            return report_raised_run(lungs, reason, is_advanced)
        return drop_rules.report_missing_fev1(case, " off IV treatment")
    reason = f"FEV1 off IV treatment was {case.format_reading(latest, *thresholds.advanced_limits)}"
    is_under_limits = (not is_at_least(latest.value, limit) for limit in thresholds.advanced_limits)
    is_under_limit, is_under_falling_limit, is_under_child_limit = is_under_limits
    if latest.time < ADULT_AGE_YEARS and is_under_child_limit:
        reason += f", and the limit before age {ADULT_AGE_YEARS} is {thresholds.advanced_child_fev1:g}"
    elif is_under_falling_limit and not is_under_limit:
        if (fall_percent := compute_fall_percent(latest)) is None:
            return report_missing(f"{reason}, and there is no earlier value to measure a fall from.")
        reason += f", after a fall of {format_number(max(fall_percent, 0), 0, thresholds.advanced_fall_percent)}%"
    if is_advanced(latest):
        return report_raised_run(lungs, f"{reason}.", is_advanced, off_iv=True)
    if not case.has_origin and is_under_child_limit:
        return report_missing(f"{reason}. The limit depends on the age, and the birth date is missing.")
    return report_clear(f"{reason}.")


def _evaluate_incomplete_recovery(case: CfCase, _: Forecasts) -> RuleResult:
    """Evaluate each recent IV course. One too recent to assess does not hide an earlier incomplete recovery."""
    lungs, months = case.lungs, case.thresholds.baseline_months
    min_time = max([(case.history.last_visit or 0) - to_max_years(months), *lungs.transplants])
    results = [_evaluate_recovery(case, course) for course in reversed(lungs.episodes) if course.stop >= min_time]
    if not results:
        return report_inapplicable(f"No IV course is recorded in the {months:g} months before the last visit.")
    assessed_result = next((result for result in results if result.status != "not_assessable"), results[0])
    return assessed_result if assessed_result.status == "raised" else results[0]


def _evaluate_recovery(case: CfCase, course: AgeInterval) -> RuleResult:
    lungs, months, min_percent = case.lungs, case.thresholds.recovery_months, case.thresholds.recovery_percent
    course_text = f"the course that began {case.format_time(course.start)}"
    if (baseline := lungs.compute_baseline(course.start)) is None:
        return report_missing(f"There is no baseline from before {course_text}.")
    points = zip(lungs.times, lungs.values, strict=True)
    after_start = ((time, value) for time, value in points if time > course.start + SAME_DAY_YEARS)
    percents = [(time, 100 * value / baseline) for time, value in after_start if time >= course.stop - SAME_DAY_YEARS]
    for time, percent in percents:
        if is_at_least(percent, min_percent):
            late_text = "" if time <= course.stop + to_max_years(months) else f", though not within {months:g} months"
            recovery_text = f"{percent:.0f}% of baseline {case.format_time(time)}{late_text}"
            return report_clear(f"After {course_text}, FEV1 was back to {recovery_text}.")
    if (case.history.origin_time or 0) < course.stop + months / 12:
        return report_missing(f"FEV1 is not back yet after {course_text}, and has {months:g} months from its end.")
    if not percents:
        return report_missing(f"FEV1 has not been measured since {course_text}.")
    best_text = format_number(max(percent for _, percent in percents), 0, min_percent)
    reason = f"Since {course_text}, FEV1 has reached only {best_text}% of the baseline of {format_number(baseline, 1)}."
    return report_raised(reason, course.start, -lungs.values[-1])


RULES = (
    Rule(
        "acute_drop", "Acute drop", 9,
        "A relative fall of {acute_drop_percent}% or more from baseline, or {low_baseline_drop_percent}% when the "
        "baseline is under {low_baseline}. The baseline is the mean of the two best values of the previous "
        "{baseline_months} months, off IV treatment. A new class of modulator or a transplant resets it.",
        build_lung_evaluator(evaluate_acute_drop, accepts_litres=True), confirm_locally=True, severity="urgent",
    ),
    Rule(
        "advanced_disease", "Advanced disease", 7,
        "FEV1 off IV treatment under {advanced_fev1}% predicted ({advanced_child_fev1}% before age 18), or under "
        "{advanced_falling_fev1}% after a relative fall of more than {advanced_fall_percent}% in "
        "{baseline_months} months.",
        build_lung_evaluator(_evaluate_advanced_disease), confirm_locally=True,
    ),
    Rule(
        "incomplete_recovery", "Incomplete recovery", 6,
        "FEV1 is not back to {recovery_percent}% of baseline within {recovery_months} months of an IV course.",
        _evaluate_incomplete_recovery,
    ),
    Rule(
        "sustained_decline", "Sustained decline", 6,
        "Measured FEV1 off IV treatment has a slope of {sustained_decline_slope} points a year or worse over two to "
        "three years, and has lost {sustained_decline_points} points beyond what its scatter or any one test explains.",
        build_lung_evaluator(_evaluate_sustained_decline),
    ),
    Rule("faltering", "Faltering growth", 6, FALTERING_TEMPLATE, _build_child_evaluator(_evaluate_height_course)),
    Rule(
        "rapid_decline", "Rapid decline", 5,
        "A chance of {rapid_decline_chance_percent}% or more that the underlying slope is worse than "
        "{rapid_decline_slope} points a year.",
        _evaluate_rapid_decline, confirm_locally=True, covered_by=("sustained_decline",),
    ),
    Rule(
        "drop_from_best", "Drop from best", 4,
        "FEV1 is {drop_from_best_points} points or more below the best of the previous {baseline_months} months.",
        build_lung_evaluator(drop_rules.evaluate_drop_from_best), covered_by=("acute_drop",),
    ),
    Rule(
        "short", "Short", 3, SHORT_TEMPLATE, _build_child_evaluator(evaluate_short_stature), covered_by=("faltering",),
    ),
    Rule(
        "home_fall", "Fall at home", 7,
        "The median home FEV1 of the last 3, 7 or 14 days with a reading is {home_fall_percent}% or more below the "
        "level expected at home, after allowing for the patient's daily variation.",
        drop_rules.evaluate_home_fall, confirm_locally=True,
    ),
    *INFECTION_RULES,
    *NUTRITION_RULES,
    build_overdue_rule("No visit for {cf_overdue_months} months.", lambda case, _: case.thresholds.cf_overdue_months),
)  # fmt: skip
