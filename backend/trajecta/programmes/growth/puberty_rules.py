"""The rules on the timing of puberty."""

import math

from trajecta.programmes.findings import Forecasts, RuleResult
from trajecta.programmes.formatting import format_number
from trajecta.programmes.growth.case import PUBERTY_AGES, GrowthCase
from trajecta.programmes.growth.course import evaluate_for_either_sex, get_courses
from trajecta.programmes.growth.heights import compute_velocities
from trajecta.programmes.growth.puberty import PubertyOnset
from trajecta.programmes.results import report_clear, report_inapplicable, report_missing, report_past, report_raised
from trajecta_models.history import Sex

# In a girl under this age, and in any boy, an early puberty often has an organic cause.
URGENT_GIRL_ONSET_YEARS = 6
MIN_SPURT_CM_PER_YEAR = 6.5
DELAY_FALL_SDS = 0.5
_NO_BIRTH_DATE = report_missing("The age at puberty needs the birth date.")


def _describe_onset(onset: PubertyOnset, limit_years: float) -> str:
    age_text = format_number(onset.age_years, 1, limit_years)
    if not onset.sign:
        return f"Puberty began at age {age_text}."
    return f"{onset.sign} was recorded at age {onset.sign_age_years:.1f}, so puberty began by age {age_text}."


def evaluate_early_puberty(case: GrowthCase, _: Forecasts) -> RuleResult:
    if (onset := case.puberty_onset) == math.inf:
        return report_inapplicable("No start of puberty is recorded.")
    if not case.has_origin:
        return _NO_BIRTH_DATE

    def evaluate_sex(sex: Sex) -> RuleResult:
        ages = PUBERTY_AGES[sex]
        reason = _describe_onset(case.puberty, ages.earliest_onset)
        if onset >= ages.earliest_onset:
            # A sign gives only the latest possible onset.
            is_known = not case.puberty.sign or case.puberty.last_prepubertal_age >= ages.earliest_onset
            return report_clear(reason) if is_known else report_inapplicable(f"{reason} Its start is not recorded.")
        reason += f" It is early before {ages.earliest_onset:g}."
        if (case.history.origin_time or 0) >= ages.latest_onset - 1:
            return report_past(reason)
        if case.is_during(case.blocker_courses):
            start = case.format_time(case.blocker_courses[-1][0])
            return report_raised(f"{reason} A puberty blocker began {start}.", -onset, severity="information")
        if case.blocker_courses and (case.history.origin_time or 0) >= ages.earliest_onset:
            return report_past(f"{reason} It was treated with a puberty blocker.")
        is_urgent = sex == "male" or onset < URGENT_GIRL_ONSET_YEARS
        return report_raised(reason, -onset, severity="urgent" if is_urgent else None)

    return evaluate_for_either_sex(case, evaluate_sex)


def evaluate_late_puberty(case: GrowthCase, _: Forecasts) -> RuleResult:
    if not case.has_origin:
        return _NO_BIRTH_DATE
    if (age := case.history.origin_time) is None:
        return report_missing("There is no height.")
    onset = case.puberty_onset

    def evaluate_sex(sex: Sex) -> RuleResult:
        max_onset_age = PUBERTY_AGES[sex].latest_onset
        prepubertal_age = case.puberty.last_prepubertal_age
        if onset == math.inf and prepubertal_age >= max_onset_age:
            age_text = format_number(prepubertal_age, 1, max_onset_age)
            return report_raised(f"Tanner stage was 1 at age {age_text}. Puberty is late after {max_onset_age:g}.", 0)
        if onset == math.inf:
            is_due = age >= max_onset_age
            return _infer_delay(case, sex) if is_due else report_inapplicable("The child is too young for this rule.")
        reason = _describe_onset(case.puberty, max_onset_age)
        if case.puberty.sign and prepubertal_age < max_onset_age < onset:
            return report_inapplicable(f"{reason} Its start is not recorded.")
        if onset <= max_onset_age:
            return report_clear(reason)
        reason += f" It is late after {max_onset_age:g}."
        is_past = age > onset + case.thresholds.past_flag_months / 12
        return report_past(reason) if is_past else report_raised(reason, 0)

    return evaluate_for_either_sex(case, evaluate_sex)


def _infer_delay(case: GrowthCase, sex: Sex) -> RuleResult:
    """Many clinics record no onset, so its absence is flagged only where the heights show no spurt either."""
    not_assessable = report_missing("No start of puberty is recorded, and the heights do not show a delay.")
    course = get_courses(case)[sex]
    if isinstance(course, RuleResult) or course.velocity is None or course.latest.age_years < course.ages.latest_onset:
        return not_assessable
    latest = course.latest
    heights = [height for height in course.heights if height.age_years >= course.ages.earliest_onset]
    velocities_cm = [velocity.cm_per_year for velocity in compute_velocities(heights, case.thresholds).values()]
    fall = heights[0].sds - latest.sds
    # An SDS that is short already can show no further fall on growth hormone.
    is_delayed = fall >= DELAY_FALL_SDS or latest.sds < case.thresholds.short_sds
    has_grown_without_spurt = velocities_cm and max(velocities_cm) < MIN_SPURT_CM_PER_YEAR
    # A first height after the typical age of the spurt cannot exclude a spurt.
    is_spurt_observable = heights[0].age_years <= course.ages.latest_onset - 2 or course.velocity.cm_per_year >= 3.5
    if course.has_stopped_growing or not (is_delayed and has_grown_without_spurt and is_spurt_observable):
        return not_assessable
    reason = (
        f"No start of puberty is recorded by age {latest.age_years:.1f}, and the heights since age "
        f"{heights[0].age_years:.1f} show no spurt. If puberty has begun, record its start."
    )
    return report_raised(reason, 0)
