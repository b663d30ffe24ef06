"""A history on the working scale, log(value / M) / S, with M and S of the reference at the patient's age.

Unlike an SDS, this score is not compressed at high values (Freedman et al. 2017). For an adult it is linear in log
weight, since M and S stay at their last age.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from trajecta_models.fev1.covariates import list_modulator_courses
from trajecta_models.history import Floats, History, Sex
from trajecta_models.references import weight
from trajecta_models.references.gestation import get_correction_years
from trajecta_models.references.growth import SEXES
from trajecta_models.references.weight import BMI, CDC_END_YEARS, CDC_START_YEARS, WEIGHT

MEASURES = (WEIGHT, BMI)
# Values in one interval are averaged, so that daily weights do not outweigh the earlier course.
BIN_YEARS = 7 / 365.25
# Beyond this count, older values are averaged over longer intervals.
MAX_POINTS = 40
# The gain on a modulator, and its loss after a stop, has a fast and a slow phase: time constants and shares.
_RESPONSE_YEARS, _RESPONSE_SHARES = np.array([0.25, 1.25]), np.array([0.7, 0.3])
# Children aged 6 to 11 gain little on a modulator beyond normal growth.
_RESPONSE_BY_AGE = ((8.0, 16.0), (0.4, 1.0))
_BLEND_END_YEARS = 4.9
_REFERENCE_AGES = np.concatenate([np.arange(0, 0.25, 1 / 104), np.arange(3, 12 * CDC_END_YEARS + 1) / 12])


@cache
def _load_reference_curves(measure: str, sex: Sex | None) -> Floats:
    """Return log M and S at _REFERENCE_AGES. WHO fades into CDC, so that there is no step at age 2."""
    if sex is None:
        return np.mean([_load_reference_curves(measure, known_sex) for known_sex in SEXES], axis=0)
    curves = weight.load_age_reference(measure).interpolate_lms(sex, _REFERENCE_AGES)[1:]
    who_curves = weight.load_who_reference(measure).interpolate_lms(sex, _REFERENCE_AGES)[1:]
    who_share = np.interp(_REFERENCE_AGES, (CDC_START_YEARS, _BLEND_END_YEARS), (1, 0))
    median, variation = np.where(who_share > 0, curves + who_share * (who_curves - curves), curves)
    return np.array([np.log(median), variation])


def interpolate_reference(measure: str, sex: Sex | None, ages: Floats) -> tuple[Floats, Floats]:
    """Return log M and S. With no `sex`, they are the means of both sexes."""
    log_median, variation = _load_reference_curves(measure, sex)
    return np.interp(ages, _REFERENCE_AGES, log_median), np.interp(ages, _REFERENCE_AGES, variation)


def get_term_age(history: History) -> float:
    """Return the age at which a preterm child reached term, or 0. The model counts the reference's ages from it."""
    return get_correction_years(history.patient_fields.get("gestation_weeks"))


class Design(NamedTuple):
    """The model's inputs at a sequence of ages. Each array has one item per age."""

    ages: Floats
    log_median: Floats
    variation: Floats
    growth: Floats  # the reference's log median weight, whose change measures the growth between two ages
    # The fraction of a modulator's full effect on log weight, divided by `variation`.
    triple_exposure: Floats
    other_exposure: Floats
    size_exposure: Floats  # `triple_exposure` times the BMI score before the first triple therapy

    def select(self, index: slice) -> Design:
        return Design(*(column[index] for column in self))

    def to_values(self, scores: Floats) -> Floats:
        """Convert (..., ages, quantiles) `scores` to the measure's unit."""
        return np.exp(self.log_median[..., None] + self.variation[..., None] * scores)


def build_design(history: History, measure: str, ages: Floats) -> Design:
    corrected_ages = ages - get_term_age(history)
    log_median, variation = interpolate_reference(measure, history.sex, corrected_ages)
    exposures = np.zeros((2, len(ages)))
    for course in list_modulator_courses(history):
        elapsed = np.maximum(ages - np.array([[course.start], [course.stop]]), 0)
        since_start, since_stop = np.exp(-elapsed[..., None] / _RESPONSE_YEARS) @ _RESPONSE_SHARES
        exposures[int(not course.is_triple)] += (since_stop - since_start) * np.interp(course.start, *_RESPONSE_BY_AGE)
    growth = log_median if measure == WEIGHT else interpolate_reference(WEIGHT, history.sex, corrected_ages)[0]
    triple, other = exposures / variation
    return Design(ages, log_median, variation, growth, triple, other, triple * _get_pretreatment_bmi_score(history))


def _get_pretreatment_bmi_score(history: History) -> float:
    """Return the score of the last BMI before the first triple therapy, or 0 if there is none."""
    start = min((course.start for course in list_modulator_courses(history) if course.is_triple), default=-np.inf)
    bmis = history[BMI]
    if (index := bmis.times.searchsorted(start + BIN_YEARS, "right") - 1) < 0:
        return 0.0
    log_median, variation = interpolate_reference(BMI, history.sex, bmis.times[index])
    return min(max(float((np.log(bmis.values[index]) - log_median) / variation), -2), 2)


@dataclass(frozen=True)
class ScoredSeries:
    design: Design
    scores: Floats
    height_scores: Floats  # roughly the height SDS at each age, from the latest BMI; 0 with no BMI
    adult_growth: float  # the final value of `design.growth`


def _average_by_interval(ages: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Return at most MAX_POINTS means. Intervals widen with the time before the last age."""
    bins = np.floor((ages[-1] - ages) / BIN_YEARS)
    if np.count_nonzero(bins[1:] != bins[:-1]) >= MAX_POINTS:
        bins = np.floor((MAX_POINTS - 1) * np.log1p(bins / 4) / np.log1p(bins[0] / 4))
    index = np.concatenate([[0], (bins[1:] != bins[:-1]).cumsum()])
    counts = np.bincount(index)
    return np.bincount(index, ages) / counts, np.bincount(index, scores) / counts


def _compute_height_scores(history: History, ages: Floats) -> Floats:
    weights, bmis = history[WEIGHT], history[BMI]
    if not (len(weights) and len(bmis)):
        return np.zeros(len(ages))
    corrected_ages = bmis.times - get_term_age(history)
    log_weight, log_bmi = (interpolate_reference(measure, history.sex, corrected_ages)[0] for measure in MEASURES)
    log_squared_height = np.log(np.interp(bmis.times, weights.times, weights.values) / bmis.values)
    # Height has a coefficient of variation near 0.04.
    scores = np.clip((log_squared_height - log_weight + log_bmi) / (2 * 0.04), -4, 4)
    return scores[np.maximum(bmis.times.searchsorted(ages + BIN_YEARS) - 1, 0)]


def build_scored_series(history: History, measure: str) -> ScoredSeries:
    """`history` must have a value of `measure`."""
    series = history[measure]
    log_median, variation = interpolate_reference(measure, history.sex, series.times - get_term_age(history))
    ages, scores = _average_by_interval(series.times, (np.log(series.values) - log_median) / variation)
    design, adult_growth = build_design(history, measure, ages), _load_reference_curves(WEIGHT, history.sex)[0, -1]
    return ScoredSeries(design, scores, _compute_height_scores(history, ages), adult_growth)
