"""The scale on which FEV1 is modelled, and the population's curves on that scale."""

import numpy as np

from trajecta_models.history import Floats, Sex

MIN_AGE_YEARS = 6.0
MIN_FEV1, MAX_FEV1 = 8.0, 200.0
# Above about twice KNEE the working scale is nearly FEV1 itself. Below, it expands, so that at low FEV1 decline slows,
# intervals narrow and no forecast reaches zero.
KNEE = 25.0
TYPICAL_FEV1 = 70.0  # zero on the working scale
SCALE_AT_TYPICAL = 1 + (KNEE / TYPICAL_FEV1) ** 2
_ORIGIN = TYPICAL_FEV1 - KNEE**2 / TYPICAL_FEV1

SEX_CODES: dict[Sex | None, float] = {"female": 0.5, "male": -0.5, None: 0.0}
COSINE_TERM_COUNT = 4  # the constant and three cosines
_FREQUENCIES = np.pi * np.arange(COSINE_TERM_COUNT)

# The annual decline of an untreated patient, in percentage points (Liou et al. 2010; Konstan et al. 2012).
_AGES = np.arange(0.0, 121.0, 0.25)
_DECLINE = np.interp(_AGES, [6, 14.5, 21, 28], [1.0, 2.3, 1.92, 1.45])
_CUMULATIVE_DECLINE = SCALE_AT_TYPICAL * np.cumsum(_DECLINE) * 0.25


def to_working_scale(fev1: Floats) -> Floats:
    fev1 = np.minimum(np.maximum(fev1, MIN_FEV1), MAX_FEV1)
    return fev1 - KNEE**2 / fev1 - _ORIGIN


def to_fev1(working: Floats) -> Floats:
    shifted = working + _ORIGIN
    return np.minimum((shifted + np.hypot(shifted, 2 * KNEE)) / 2, MAX_FEV1)


def compute_fev1_derivative(working: Floats) -> Floats:
    return 1 / (1 + (KNEE / to_fev1(working)) ** 2)


def compute_prior_level(ages: Floats) -> Floats:
    """Return the cross-sectional mean, which plateaus after age 30 through survivorship bias."""
    return to_working_scale(60 + 35 * np.exp(-((np.maximum(ages - MIN_AGE_YEARS, 0) / 16) ** 2)))


def compute_prior_trajectory(ages: Floats, entry_ages: Floats) -> Floats:
    """The prior's mean level of one untreated patient, who starts at the cohort's level at entry."""
    decline = np.interp(ages, _AGES, _CUMULATIVE_DECLINE) - np.interp(entry_ages, _AGES, _CUMULATIVE_DECLINE)
    return compute_prior_level(entry_ages) - decline


def compute_maturity(ages: Floats) -> Floats:
    """Return a value from −1 to 1 that scales the between-patient SD, which increases with age."""
    return np.tanh((ages - 18) / 12)


def build_cosine_basis(ages: Floats, age_range: Floats) -> Floats:
    """Return the basis of a low-rank Gaussian process over `age_range`, which is constant outside that range."""
    min_age, max_age = age_range
    position = np.minimum(np.maximum((ages - min_age) / max(max_age - min_age, 2.0), 0), 1)
    return np.cos(position[:, None] * _FREQUENCIES)
