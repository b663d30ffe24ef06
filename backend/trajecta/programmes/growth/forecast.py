"""The forecast of height, and its notes."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from trajecta.programmes.growth import adult_height
from trajecta.programmes.growth.case import GrowthCase
from trajecta.programmes.growth.conditions import EARLY_MATURATION, find_hormone_indication
from trajecta.programmes.growth.course import GrowthCourse, get_courses
from trajecta.programmes.growth.measures import ADULT_AGE_YEARS, BONE_AGE
from trajecta.programmes.growth.what_ifs import WHAT_IFS
from trajecta.programmes.targets import ForecastTarget, list_missing_demographics, load_builtin_models, summarize_value
from trajecta.records.membership import get_memberships
from trajecta.records.state import get_diagnoses
from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import Forecast
from trajecta_models.height.covariates import CONDITION_FIELD, Condition
from trajecta_models.history import History
from trajecta_models.model import Model
from trajecta_models.references.gestation import CORRECTION_END_YEARS

CHILDHOOD_AGES = np.concatenate([np.arange(0, 2, 1 / 12), np.arange(2, 20.1, 0.25)])
# A longer forecast would amount to an adult height prediction, which is invalid for these conditions.
UNSUPPORTED_CONDITION_HORIZON_YEARS = 1.0
MIN_BONE_AGE_YEARS = 6  # at a younger age, a bone age says less of adult height than the parents' heights do
_INPUT_PHRASES = {
    BONE_AGE.name: "a recent bone age",
    "gestation_weeks": "the gestation at birth",
    "mother_height_cm": "the mother's height",
    "father_height_cm": "the father's height",
}


def _get_max_horizon_years(case: GrowthCase) -> float:
    return UNSUPPORTED_CONDITION_HORIZON_YEARS if adult_height.find_unsupported_condition(case) else math.inf


def _find_model_condition(case: GrowthCase) -> Condition | None:
    is_early = any(name in EARLY_MATURATION for name in case.growth_conditions)
    return "early_maturation" if is_early else find_hormone_indication(case.record)


def _add_condition(case: GrowthCase, history: History) -> History:
    condition = _find_model_condition(case)
    return (
        replace(history, patient_fields={**history.patient_fields, CONDITION_FIELD: condition})
        if condition
        else history
    )


def _select_adult_height(case: GrowthCase, _measure: str, forecast: Forecast, _fit: Fit) -> Forecast:
    estimates = dict(forecast.estimates)
    if (modelled := estimates.pop("adult_height_cm", None)) and (
        adult := adult_height.select_adult_height(case, modelled)
    ):
        estimates["adult_height_cm"] = adult
    return replace(forecast, estimates=estimates)


def find_most_informative_input(case: GrowthCase) -> str | None:
    """Return the name of the missing input that would narrow the forecast most, while the child is still growing."""
    courses, details = get_courses(case).values(), case.record.details
    if not case.usable_heights or any(
        isinstance(course, GrowthCourse) and course.has_final_height for course in courses
    ):
        return None
    age = case.usable_heights[-1].age_years
    is_missing = {
        BONE_AGE.name: age >= MIN_BONE_AGE_YEARS and not adult_height.has_recent_bone_age(case),
        "gestation_weeks": age < CORRECTION_END_YEARS / 2 and details.gestation_weeks is None,
        "mother_height_cm": not details.mother_height_cm,
        "father_height_cm": not details.father_height_cm,
    }
    return next((name for name in is_missing if is_missing[name]), None)


def _summarize_adult_height(forecast: Forecast) -> str | None:
    if adult := forecast.estimates.get("adult_height_cm"):
        interval = f"95% prediction interval {adult.lower:.0f} to {adult.upper:.0f}"
        return f"Adult height is forecast at {adult.median:.0f} cm ({interval})."
    return None


def _list_caveats(case: GrowthCase, _measure: str, forecast: Forecast, model: Model, _fit: Fit) -> list[str]:
    has_adult_height = "adult_height_cm" in forecast.estimates
    # The paper's methods never give an adult height.
    is_explained = model.fit_cohort or case.growth_conditions
    if is_explained and (explanation := adult_height.explain_adult_height(case, has_adult_height)):
        if case.growth_conditions or has_adult_height:
            return [explanation]
        caveats = [explanation]
    else:
        caveats = []
    diagnoses = get_diagnoses(case.record) or ["cystic fibrosis"] * ("cf" in get_memberships(case.record))
    condition = _find_model_condition(case) if model.fit_cohort else None
    if condition == "early_maturation":
        caveats.append("Adult height in early maturation rests on the bone age, and on published figures only.")
    if len(diagnoses) > bool(condition):
        scope = "may not allow for every" if condition else "does not allow for the"
        caveats.append(f"The model {scope} diagnosis ({'; '.join(diagnoses)}), which may change growth.")
    if case.is_during(case.blocker_courses) and case.history.get_events("puberty_blocker")[-1].stop is None:
        caveats.append(f"It assumes that the puberty blocker stops at age {case.blocker_courses[-1][1]:.1f}.")
    if case.is_on_hormone and case.hormone_courses[-1][1] > ADULT_AGE_YEARS:
        caveats.append("It assumes that growth hormone goes on until growth ends.")
    if model.fit_cohort and (name := find_most_informative_input(case)):
        caveats.append(f"Of what is not recorded, {_INPUT_PHRASES[name]} would narrow the forecast most.")
    return caveats


def list_missing_inputs(case: GrowthCase, measure: str) -> list[str]:
    notes = list_missing_demographics(case, measure, "there is no SDS, centile or target height")
    if not (case.record.details.mother_height_cm and case.record.details.father_height_cm):
        notes.append("A parent's height is missing, so there is no target height.")
    return notes


HEIGHT_TARGET = ForecastTarget[GrowthCase](
    measures=("height_cm",),
    models=load_builtin_models("height_cm"),
    horizon_years=5,
    population_times=CHILDHOOD_AGES,
    cohort_chart_years=(2, 18),
    get_max_horizon_years=_get_max_horizon_years,
    what_ifs=WHAT_IFS,
    adjust_history=_add_condition,
    postprocess=_select_adult_height,
    list_caveats=_list_caveats,
    summarize_overall=_summarize_adult_height,
    summarize_at=partial(summarize_value, spec=".0f"),
    estimate_labels={"adult_height_cm": "Adult height"},
)
