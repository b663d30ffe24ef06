"""Classify a weight for its height: by weight for length under 2 years, BMI for age to 20, and then BMI."""

import math
from typing import Literal, NamedTuple

from trajecta.programmes.cystic_fibrosis.thresholds import CfThresholds
from trajecta.programmes.formatting import format_number, is_at_least
from trajecta_models.history import History, Sex
from trajecta_models.references import weight
from trajecta_models.references.growth import compute_centile
from trajecta_models.references.weight import BMI, CDC_END_YEARS, CDC_START_YEARS, WEIGHT

Category = Literal["underweight", "below_goal", "at_goal", "overweight", "obesity"]
# WHO's limit for an infant is +2 SDS, and obesity is not diagnosed at that age.
INFANT_OVERWEIGHT_CENTILE = 97.7


class NutritionState(NamedTuple):
    time: float
    category: Category
    text: str  # the index and its value, as in "BMI was 17.2 (centile 8)"
    limit_text: str  # the limit that gives the category, as in "under centile 10"
    value: float  # a centile, or an adult's BMI
    is_adult: bool
    goal: float


def get_adult_goal(sex: Sex | None, thresholds: CfThresholds) -> float:
    """With no `sex`, the higher goal applies."""
    goals = {"female": thresholds.goal_bmi_women, "male": thresholds.goal_bmi_men}
    return goals[sex] if sex else max(goals.values())


def classify_latest_bmi(history: History, thresholds: CfThresholds, low_centile: float) -> NutritionState | str:
    """Classify the lowest BMI of the latest day that has one, or return what is missing. Times must be true ages."""
    bmis, weights = history[BMI], history[WEIGHT]
    if not len(bmis):
        return "A BMI needs a height from near the time of a weight." if len(weights) else "There is no weight."
    age = float(bmis.times[-1])
    bmi, kg = (float(series.values[series.times.searchsorted(age)]) for series in (bmis, weights))
    if is_adult := age >= CDC_END_YEARS:
        goal = get_adult_goal(history.sex, thresholds)
        value, limits = bmi, (thresholds.low_bmi, goal, thresholds.overweight_bmi, thresholds.obesity_bmi)
        text = f"BMI was {format_number(bmi, 1, *limits)}"
    else:
        limits = (
            low_centile,
            thresholds.goal_bmi_centile,
            thresholds.overweight_centile,
            thresholds.obesity_centile,
        )
        if age < CDC_START_YEARS:
            sds = weight.compute_weight_for_length_sds(history.sex, round(100 * math.sqrt(kg / bmi), 6), kg)
            subject, limits = "Weight for length was", (*limits[:2], INFANT_OVERWEIGHT_CENTILE, math.inf)
        else:
            sds, subject = weight.compute_sds(BMI, history.sex, age, bmi), f"BMI was {bmi:.1f},"
        if math.isnan(sds):
            return "Weight for length is defined from 45 to 110 cm." if history.sex else "A centile needs the sex."
        value = compute_centile(float(sds))
        text = f"{subject} {_format_centile(value, limits)} ({format_number(float(sds), 2, signed=True)} SDS)"
    return NutritionState(
        age, *_classify_value(value, limits, "" if is_adult else "centile ", text), value, is_adult, limits[1]
    )


def _format_centile(centile: float, limits: tuple[float, ...]) -> str:
    if not 1 <= centile <= 99:
        return "under centile 1" if centile < 1 else "over centile 99"
    return f"on centile {format_number(centile, 0, *limits)}"


def _classify_value(value: float, limits: tuple[float, ...], unit: str, text: str) -> tuple[Category, str, str]:
    low, goal, overweight, obesity = limits
    if not is_at_least(value, low):
        return "underweight", text, f"under {unit}{low:g}"
    if is_at_least(value, obesity):
        return "obesity", text, f"{unit}{obesity:g} or more"
    if is_at_least(value, overweight):
        return "overweight", text, f"{unit}{overweight:g} or more"
    return "at_goal" if is_at_least(value, goal) else "below_goal", text, f"{unit}{goal:g}"
