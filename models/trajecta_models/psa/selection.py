"""Condition a forecast on no further treatment: men whose PSA rises are treated, so high values are seldom measured."""

import math

import numpy as np
from scipy.special import logit

from trajecta_models.core.forecast import QUANTILE_LEVELS
from trajecta_models.history import Floats

EXTENDED_LEVELS = np.array([0.004, *QUANTILE_LEVELS, 0.996])
# The hazard of treatment rises by HAZARD_PER_LOG_UNIT for each unit of log PSA above TREATMENT_LEVEL.
TREATMENT_LEVEL, HAZARD_PER_LOG_UNIT = math.log(0.5), 0.2
# Some men are never treated, and those who have long declined treatment seldom start it.
MIN_RELATIVE_SURVIVAL, MAX_EXPOSURE_YEARS = 0.05, 4.0


def condition_on_no_treatment(quantiles: Floats, origin_level: Floats, years: Floats) -> Floats:
    """Map (cases, EXTENDED_LEVELS) quantiles of log PSA, `years` after `origin_level`, to (cases, QUANTILE_LEVELS)."""
    # The mean excess over TREATMENT_LEVEL of a straight path to each quantile.
    start = np.minimum(origin_level[:, None], quantiles)
    first, last = (start - TREATMENT_LEVEL).clip(0), (quantiles - TREATMENT_LEVEL).clip(0)
    excess = (first + last) / 2 * (last - first + 1e-9) / (quantiles - start + 1e-9)
    hazard = HAZARD_PER_LOG_UNIT * MAX_EXPOSURE_YEARS * np.tanh(years[:, None] / MAX_EXPOSURE_YEARS) * excess
    survival = MIN_RELATIVE_SURVIVAL + np.exp(hazard[:, :1] - hazard)

    padded = np.pad(survival, ((0, 0), (1, 1)), mode="edge")
    level_steps = np.diff([0, *EXTENDED_LEVELS, 1])
    cumulative = np.cumsum(level_steps * (padded[:, 1:] + padded[:, :-1]), axis=1)
    knots, targets = logit(cumulative[:, :-1] / cumulative[:, -1:]), logit(QUANTILE_LEVELS)
    # Piecewise linear interpolation, as the sum of the completed fractions of each step.
    fractions = (targets[:, None] - knots[:, None, :-1]) / np.diff(knots)[:, None]
    return quantiles[:, :1] + (fractions.clip(0, 1) * np.diff(quantiles)[:, None]).sum(axis=2)
