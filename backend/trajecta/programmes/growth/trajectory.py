"""What the trajectory shows of height: SDS, centiles, target height, maturity, treatment years and the next visit."""

import math
from dataclasses import asdict
from statistics import NormalDist
from typing import Any

import numpy as np

from trajecta.programmes.definition import Annotations, TrajectoryDefinition
from trajecta.programmes.growth.case import GrowthCase
from trajecta.programmes.growth.conditions import find_condition_reference
from trajecta.programmes.growth.course import GrowthCourse, get_courses
from trajecta.programmes.growth.forecast import CHILDHOOD_AGES, HEIGHT_TARGET, find_most_informative_input
from trajecta.programmes.growth.heights import (
    TANNER_SEX_DIFFERENCE_CM,
    compute_target_height_cm,
    compute_velocities,
    find_implausible_heights,
)
from trajecta.programmes.growth.measures import BONE_AGE, HEIGHT, IGF1, TANNER_STAGE
from trajecta.programmes.targets import get_covering_slice
from trajecta.records.record import Observation
from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import Forecast
from trajecta_models.height import schedule, velocity
from trajecta_models.height.response import compare_treatment_years
from trajecta_models.history import Floats
from trajecta_models.references.gestation import CORRECTION_END_YEARS
from trajecta_models.references.growth import compute_centile

CENTILES = (3, 10, 25, 50, 75, 90, 97)
USUAL_VISIT_INTERVAL_YEARS = 0.5
MAX_HEIGHT_GAP_YEARS = 0.5  # between a bone age and the height that is plotted with it


def _annotate_values(case: GrowthCase, measure: str, _: list[Observation], annotations: Annotations) -> None:
    if measure != "height_cm":
        return
    heights, thresholds = case.heights, case.thresholds
    warnings, velocities = find_implausible_heights(heights, thresholds), compute_velocities(heights, thresholds)
    names = case.reference.get_table_names(case.history.sex, [height.age_years for height in heights])
    for height, name in zip(heights, names, strict=True):
        observation_id, sds = height.observation.id, height.sds
        annotation, velocity = annotations[observation_id], velocities.get(observation_id)
        annotation.update(doubt=warnings.get(observation_id), velocity_cm_per_year=velocity and velocity.cm_per_year)
        if not math.isnan(sds):
            sds_text = thresholds.format_sds(sds)
            annotation.update(sds=sds, sds_text=sds_text, centile=compute_centile(sds), reference=name)
        if height.is_held_out:
            annotation["not_fitted_reason"] = f"Beyond ±{thresholds.unfitted_sds:g} SDS, and not yet confirmed."


def _describe_target_height(case: GrowthCase) -> dict[str, Any] | None:
    if (target := compute_target_height_cm(case.record.details)) is None:
        return None
    margin, course = case.thresholds.target_range_cm, next(iter(get_courses(case).values()))
    method = f"Tanner: (father + mother ± {TANNER_SEX_DIFFERENCE_CM}) / 2, range ±{margin:g} cm"
    sds = course.target_sds if isinstance(course, GrowthCourse) else None
    return {"height_cm": target, "lower_cm": target - margin, "upper_cm": target + margin, "method": method, "sds": sds}


def _estimate_heights(case: GrowthCase, ages: Floats) -> Floats:
    """Return the nearest height to each of `ages`, moved along its centile, or NaN."""
    if not (case.usable_heights and len(ages)):
        return np.full(len(ages), np.nan)
    height_ages, cm, sds = np.array([height[:3] for height in case.usable_heights]).T
    distinct_ages, first_indices = np.unique(height_ages, return_index=True)
    nearest = first_indices[((distinct_ages[1:] + distinct_ages[:-1]) / 2).searchsorted(ages)]
    gaps, moved = (
        np.abs(height_ages[nearest] - ages),
        case.reference.compute_value(case.history.sex, ages, sds[nearest]),
    )
    return np.where(gaps > MAX_HEIGHT_GAP_YEARS, np.nan, np.where((gaps == 0) | np.isnan(moved), cm[nearest], moved))


def _list_readings(case: GrowthCase, measure: str) -> list[dict[str, Any]]:
    series = case.get_series(measure)
    heights = (None if math.isnan(cm) else cm for cm in _estimate_heights(case, series.times).tolist())
    readings = zip(series.times.tolist(), series.values.tolist(), heights, strict=True)
    return [case.describe_time(age) | {"value": value, "height_cm": cm} for age, value, cm in readings]


def _derive_fields(case: GrowthCase, _full_case: GrowthCase, measure: str) -> dict[str, Any]:
    fields: dict[str, Any] = {"target_height": _describe_target_height(case)}
    if measure != HEIGHT.name or not case.has_origin:
        return fields
    readings = {"bone_ages": BONE_AGE, "tanner_stages": TANNER_STAGE, "igf1": IGF1}
    reference = find_condition_reference(case.record, case.standards)
    return fields | {
        "gestational_correction_years": case.reference.correction_years,
        "condition_reference": reference and reference.tables[0].name,
        "growth_readings": {name: _list_readings(case, item.name) for name, item in readings.items()},
        "most_informative_field": find_most_informative_input(case),
    }


def _derive_next_visit(case: GrowthCase, measure: str, forecast: Forecast | None) -> dict[str, Any]:
    if measure != HEIGHT.name or forecast is None or (time := forecast.next_visit_time) is None:
        return {}
    last_time = float(case.history[measure].times[-1])
    usual = case.describe_time(last_time + USUAL_VISIT_INTERVAL_YEARS)
    reason = "By then a halving of the forecast velocity could be told from measurement error."
    if math.isclose(time - last_time, schedule.MAX_INTERVAL_YEARS):
        reason = "Growth is too slow for a change to be told from measurement error in under a year."
    fields = {"reason": reason, "guideline_time": usual["time"], "guideline_date": usual["date"], "sooner": False}
    return {"next_test": case.describe_time(time) | fields}


def _derive_treatment_years(case: GrowthCase, measure: str, fit: Fit) -> dict[str, Any]:
    if measure != HEIGHT.name or not (case.hormone_courses and case.has_origin):
        return {}
    years = []
    for year in compare_treatment_years(fit, HEIGHT_TARGET.get_model_history(case)):
        gains = np.array([0, year.gain_cm, year.expected_gain_cm.median])
        ages = [year.start_age, year.end_age, year.end_age]
        start_sds, *end_scores = case.reference.compute_sds(case.history.sex, ages, year.start_cm + gains).tolist()
        gain_sds, expected_sds = (None if math.isnan(sds - start_sds) else sds - start_sds for sds in end_scores)
        bounds = {"start": case.describe_time(year.start_age), "end": case.describe_time(year.end_age)}
        expected = {"expected_gain_cm": asdict(year.expected_gain_cm), "expected_gain_sds": expected_sds}
        years.append({"number": year.number, **bounds, "gain_cm": year.gain_cm, "gain_sds": gain_sds, **expected})
    return {"treatment_years": years}


def get_centile_ages(min_age: float, max_age: float, correction_years: float) -> Floats:
    """Return the chronological ages of a chart's centile lines. A preterm child's begin at term."""
    infancy = CHILDHOOD_AGES + correction_years
    corrected_ages = infancy[infancy < CORRECTION_END_YEARS]
    later_ages = CHILDHOOD_AGES[CHILDHOOD_AGES >= CORRECTION_END_YEARS]
    ages = np.concatenate([corrected_ages, later_ages])
    return ages[get_covering_slice(ages, min_age, max_age)]


def _compute_velocity_centiles(case: GrowthCase, min_age: float, max_age: float) -> dict[str, Any] | None:
    if case.history.sex is None or find_condition_reference(case.record, case.standards):
        return None
    ages = velocity.VELOCITY_AGES + case.reference.correction_years
    rows = get_covering_slice(ages, min_age, max_age)
    lower, median, upper = velocity.compute_velocity_centiles(case.history.sex)[rows].T.tolist()
    return {"times": ages[rows].tolist(), "lower": lower, "median": median, "upper": upper}


def _compute_centiles(case: GrowthCase, measure: str, min_age: float, max_age: float) -> dict[str, Any] | None:
    reference, sex = case.reference, case.history.sex
    if bone_ages := case.history[BONE_AGE.name]:
        min_age, max_age = min(min_age, bone_ages.values.min() - 0.5), max(max_age, bone_ages.values.max() + 0.5)
    ages = get_centile_ages(min_age, max_age, reference.correction_years)
    names = reference.get_table_names(sex, ages)
    reference_by_age = {age: name for age, name in zip(ages.tolist(), names, strict=True) if name}
    if measure != "height_cm" or not reference_by_age:
        return None
    scores = [NormalDist().inv_cdf(percent / 100) for percent in CENTILES]
    lines = reference.compute_value(sex, np.array(list(reference_by_age))[:, None], scores).T.tolist()
    centile_lines = zip(CENTILES, scores, lines, strict=True)
    curves = [
        {"centile": percent, "sds": sds, "heights_cm": line, "values": line} for percent, sds, line in centile_lines
    ]
    return {
        "times": list(reference_by_age),
        "references": list(reference_by_age.values()),
        "curves": curves,
        "velocity": _compute_velocity_centiles(case, min_age, max_age),
    }


TRAJECTORY = TrajectoryDefinition[GrowthCase](
    annotate=_annotate_values,
    derive_fields=_derive_fields,
    derive_forecast_fields=_derive_next_visit,
    derive_fit_fields=_derive_treatment_years,
    compute_centiles=_compute_centiles,
    higher_is_worse=(IGF1.name,),
)
