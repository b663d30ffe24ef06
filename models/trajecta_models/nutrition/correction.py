"""What a Gaussian process cannot express: a drift and a spread that depend on the patient's size, and heavy tails.

A forecast score is two-piece Student t. Its centre is the process's mean plus the drift, which is 0 at the last value.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from trajecta_models.core.forecast import QUANTILE_LEVELS
from trajecta_models.history import Floats
from trajecta_models.nutrition.data import Design, ScoredSeries
from trajecta_models.nutrition.prior import DRIFT_PRIORS

DEGREES_OF_FREEDOM = 5
T_QUANTILES = stdtrit(DEGREES_OF_FREEDOM, QUANTILE_LEVELS)
SKEW_SIGNS = np.sign(QUANTILE_LEVELS - 0.5)
# The features saturate, so that an extreme patient or horizon is not extrapolated to.
MAX_LEVEL, SATURATION_YEARS, SATURATION_GROWTH = 3.5, 4.0, 1.0
MIN_SLOPE_YEARS = 0.75


class Features(NamedTuple):
    drift: Floats  # (ages, DRIFT_PRIORS)
    spread: Floats  # (ages, SPREAD_PRIORS without the skew)


def build_features(series: ScoredSeries, origin_index: int, design: Design) -> Features:
    """Return the features of forecasts at the ages of `design`, from the value of `series` at `origin_index`."""
    level, origin = min(max(series.scores[origin_index], -MAX_LEVEL), MAX_LEVEL), series.design
    time = -np.expm1(-np.maximum(design.ages - origin.ages[origin_index], 0) / SATURATION_YEARS)
    growth = np.tanh(np.maximum(design.growth - origin.growth[origin_index], 0) / SATURATION_GROWTH)
    immaturity = np.tanh(series.adult_growth - origin.growth[origin_index])
    # A height that has been rising through the centiles marks an early spurt, with less growth to come.
    heights, origin_age = series.height_scores, origin.ages[origin_index]
    earlier_index = max(origin.ages.searchsorted(origin_age - MIN_SLOPE_YEARS, side="right") - 1, 0)
    height, years = heights[origin_index], max(origin_age - origin.ages[earlier_index], MIN_SLOPE_YEARS)
    height_slope = min(max((height - heights[earlier_index]) / years, -1), 1)
    patient_terms = np.array([1, level, level**2, height, height_slope, level * height])
    horizon_terms = np.array([growth, time, growth * time, time * immaturity]).T
    drift = (horizon_terms[:, :, None] * patient_terms).reshape(len(time), len(DRIFT_PRIORS))
    constant_terms = patient_terms[:3, None].repeat(len(time), axis=1)
    return Features(drift, np.array([*constant_terms, time, growth, time * immaturity, time * level]).T)


def compute_scale_factors(features: Features, spread: Floats) -> Floats:
    """Return the factor on the process's SD. It is (..., ages, quantiles)."""
    return np.exp((features.spread @ spread[:-1])[..., None] + spread[-1] * SKEW_SIGNS)
