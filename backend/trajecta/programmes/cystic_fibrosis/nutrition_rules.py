"""The nutrition flags of the cystic fibrosis programme. They read measured values, and no forecast."""

import numpy as np

from trajecta.programmes.cystic_fibrosis.case import CfCase
from trajecta.programmes.cystic_fibrosis.nutrition_state import NutritionState
from trajecta.programmes.findings import Forecasts, Rule, RuleResult
from trajecta.programmes.formatting import format_number, is_at_least, to_max_years, to_min_years
from trajecta.programmes.results import report_clear, report_inapplicable, report_missing, report_raised
from trajecta_models.history import Floats, Series
from trajecta_models.nutrition.data import interpolate_reference
from trajecta_models.references import weight
from trajecta_models.references.gestation import CORRECTION_END_YEARS
from trajecta_models.references.weight import CDC_END_YEARS, CDC_START_YEARS, WEIGHT

# An older value can keep a flag raised, but cannot clear one.
MAX_VALUE_AGE_MONTHS = 12
# With no weight in a rule's own window, the one before counts if it is at most this much older.
MAX_VISIT_GAP_MONTHS = 15
FALTERING_MONTHS, MIN_FALTERING_SPAN_MONTHS = 24, 1
# A newborn loses up to a tenth of the birth weight, and has regained it by this age.
NEWBORN_YEARS = 3 / 52
# Up to this age a child above the median may move toward it.
CATCH_DOWN_END_YEARS, MAX_CATCH_DOWN_SDS = 2.0, 1.33
# A value this far above both its neighbours is no baseline.
SPIKE_LOG_WEIGHT, SPIKE_SDS = 0.03, 0.3
_NO_WEIGHT = report_inapplicable("There is no weight to compare.")


def _report_clear_if_current(case: CfCase, time: float, reason: str) -> RuleResult:
    """Report a normal result at `time` as clear, unless it is old or a later weight is unused."""
    if (case.history.origin_time or time) - time > to_max_years(MAX_VALUE_AGE_MONTHS):
        return report_missing(f"{reason} That is over {MAX_VALUE_AGE_MONTHS} months ago.")
    if case.unconfirmed_weight:
        return report_missing(f"{reason} The latest weight is not yet confirmed.")
    if case.history[WEIGHT].times[-1] > time:
        return report_missing(f"{reason} The latest weight has no height from near its time.")
    return report_clear(reason)


def _is_overweight(case: CfCase) -> bool:
    state = case.nutrition_state
    is_current = isinstance(state, NutritionState) and state.time == case.history[WEIGHT].times[-1]
    return isinstance(state, NutritionState) and is_current and state.category in ("overweight", "obesity")


def _evaluate_underweight(case: CfCase, _: Forecasts) -> RuleResult:
    if isinstance(state := case.nutrition_state, str):
        return report_missing(state)
    reason = f"{state.text} {case.format_time(state.time)}."
    if state.category == "underweight":
        # The magnitude is rounded, so that a normal fluctuation seldom ends an acknowledgement.
        magnitude = -round(2 * state.value) / 2 if state.is_adult else -round(state.value)
        return report_raised(f"{reason} Underweight is {state.limit_text}.", state.is_adult, magnitude)
    goal_text = f" That is below the goal of {state.limit_text}." if state.category == "below_goal" else ""
    return _report_clear_if_current(case, state.time, reason + goal_text)


def _evaluate_obesity(case: CfCase, _: Forecasts) -> RuleResult:
    if isinstance(state := case.nutrition_state, str):
        return report_inapplicable("There is no BMI to classify.")
    if state.time < CDC_START_YEARS:
        return report_inapplicable(f"Obesity is not diagnosed before age {CDC_START_YEARS:g}.")
    reason = f"{state.text} {case.format_time(state.time)}."
    if state.category == "obesity":
        return report_raised(f"{reason} Obesity is {state.limit_text}.", round(state.value))
    return _report_clear_if_current(case, state.time, reason)


def _get_daily_minima(series: Series) -> tuple[Floats, Floats]:
    is_first = np.concatenate([[True], series.times[1:] > series.times[:-1]])
    return series.times[is_first], series.values[is_first]


def _select_baselines(times: Floats, scores: Floats, months: float, spike: float) -> np.ndarray:
    """Return the indices of the earlier `scores` within `months` of the last, or else of the previous visit."""
    is_spike = np.zeros(len(times), bool)
    rises, falls = scores[1:-1] - scores[:-2], scores[1:-1] - scores[2:]
    is_spike[1:-1] = np.minimum(rises, falls) > spike
    earlier = np.flatnonzero(~is_spike[:-1])
    gaps = times[-1] - times[earlier]
    if (is_within := gaps <= to_max_years(months)).any():
        return earlier[is_within]
    return earlier[gaps <= to_max_years(MAX_VISIT_GAP_MONTHS)][-1:]


def _evaluate_weight_loss(case: CfCase, _: Forecasts) -> RuleResult:
    if not len(case.history[WEIGHT]):
        return _NO_WEIGHT
    thresholds, (times, kg) = case.thresholds, _get_daily_minima(case.history[WEIGHT])
    if times[-1] < NEWBORN_YEARS:
        return report_inapplicable("A newborn normally loses weight.")
    # Relative to the median, so that the last weight of normal growth is not a spike.
    log_ratios = np.log(kg) - interpolate_reference(WEIGHT, case.history.sex, times)[0]
    if not len(indices := _select_baselines(times, log_ratios, thresholds.weight_loss_months, SPIKE_LOG_WEIGHT)):
        return report_missing(f"A change needs two weights within {MAX_VISIT_GAP_MONTHS} months.")
    peak, min_percent = indices[kg[indices].argmax()], thresholds.weight_loss_percent
    percent = 100 * (1 - kg[-1] / kg[peak])
    latest, earlier = (f"{kg[index]:.4g} kg {case.format_time(times[index])}" for index in (-1, peak))
    if not is_at_least(percent, min_percent):
        return _report_clear_if_current(case, times[-1], f"Weight was {latest}, against {earlier}.")
    reason = f"Weight fell by {format_number(percent, 1, min_percent)}%, from {earlier} to {latest}."
    if _is_overweight(case) and not is_at_least(percent, 2 * min_percent):
        return report_raised(f"{reason} The patient is still overweight.", -kg[-1], severity="information")
    return report_raised(reason, -kg[-1])


def _evaluate_weight_faltering(case: CfCase, _: Forecasts) -> RuleResult:
    if not len(case.history[WEIGHT]):
        return _NO_WEIGHT
    times, kg = _get_daily_minima(case.history[WEIGHT])
    if not case.has_origin:
        return report_missing("An SDS needs the birth date.")
    if times[-1] >= CDC_END_YEARS:
        return report_inapplicable("The patient is an adult.")
    if (sex := case.history.sex) is None:
        return report_missing("An SDS needs the sex.")
    # The correction applies to the whole window or to none of it, so that its end is no fall.
    is_window_corrected = times[-1] - to_max_years(FALTERING_MONTHS) < CORRECTION_END_YEARS
    ages = times - is_window_corrected * case.growth.reference.correction_years
    # WHO and CDC differ by up to 0.4 SDS at age 2, so a window that spans that age uses WHO throughout.
    if times[-1] - to_max_years(FALTERING_MONTHS) < CDC_START_YEARS and times[0] < CDC_START_YEARS <= times[-1]:
        sds, reference_note = weight.compute_who_sds(weight.load_who_reference(WEIGHT), sex, ages, kg), " (WHO)"
    else:
        sds, reference_note = weight.compute_sds(WEIGHT, sex, ages, kg), ""
    indices = _select_baselines(times, sds, FALTERING_MONTHS, SPIKE_SDS)
    if not len(indices := indices[times[-1] - times[indices] >= to_min_years(MIN_FALTERING_SPAN_MONTHS)]):
        return report_missing(
            f"A change needs two weights {MIN_FALTERING_SPAN_MONTHS} to {FALTERING_MONTHS} months apart."
        )
    catch_down = MAX_CATCH_DOWN_SDS * np.maximum(1 - times / CATCH_DOWN_END_YEARS, 0)
    expected_sds = sds - np.clip(sds, 0, catch_down)
    peak, min_fall = indices[expected_sds[indices].argmax()], case.thresholds.weight_fall_sds
    latest, earlier = (f"{format_number(sds[i], 2, signed=True)} SDS {case.format_time(times[i])}" for i in (-1, peak))
    if not is_at_least(expected_sds[peak] - sds[-1], min_fall):
        return _report_clear_if_current(
            case, times[-1], f"Weight for age{reference_note} was {latest}, against {earlier}."
        )
    reason, magnitude = f"Weight for age{reference_note} fell from {earlier} to {latest}.", -round(sds[-1], 1)
    if _is_overweight(case):
        return report_raised(f"{reason} The patient is still overweight.", magnitude, severity="information")
    return report_raised(reason, magnitude)


def _evaluate_unconfirmed_weight(case: CfCase, _: Forecasts) -> RuleResult:
    if (latest := case.unconfirmed_weight) is None:
        return report_inapplicable("The latest weight needs no confirmation.")
    return report_raised(
        f"The weight {case.format_time(latest.age_years)} is not used: {latest.doubt}", latest.age_years
    )


NUTRITION_RULES = (
    Rule(
        "underweight", "Underweight", 6,
        "Weight for length (under 2 years) or BMI under centile {low_bmi_centile}, or from age 20 a BMI under "
        "{low_bmi}. The goal is centile {goal_bmi_centile}, or a BMI of {goal_bmi_women} for women and "
        "{goal_bmi_men} for men.",
        _evaluate_underweight, confirm_locally=True,
    ),
    Rule(
        "weight_loss", "Weight loss", 6,
        "Weight is {weight_loss_percent}% or more below the highest of the previous {weight_loss_months} months.",
        _evaluate_weight_loss, confirm_locally=True,
    ),
    Rule(
        "weight_faltering", "Faltering weight", 5,
        "Before age 20, weight for age has fallen by {weight_fall_sds} SDS or more within two years, beyond an "
        "infant's normal move toward the median.",
        _evaluate_weight_faltering, confirm_locally=True, covered_by=("weight_loss",),
    ),
    Rule(
        "unconfirmed_weight", "Weight to confirm", 3,
        "The latest weight is implausible, so no rule or forecast uses it until it is confirmed.",
        _evaluate_unconfirmed_weight,
    ),
    Rule(
        "obesity", "Obesity", 1,
        "BMI on centile {obesity_centile} or above, or from age 20 a BMI of {obesity_bmi} or more.",
        _evaluate_obesity, severity="information",
    ),
)  # fmt: skip
