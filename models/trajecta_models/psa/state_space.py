"""The regimes that log PSA can follow, and the time update of their mixture.

In every regime the slope decays exponentially, which gives a Gompertz curve, and level and slope have process noise.
Three regimes are quiet (not rising). The others are regrowth, at growth rates from slow to fast.
"""

import math
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trajecta_models.history import Floats
from trajecta_models.psa.data import SegmentTable
from trajecta_models.psa.parameters import PsaParameters
from trajecta_models.psa.segments import STANDARD_LIMIT_NG_ML

UNDETECTABLE, FLAT, FALLING = range(3)
QUIET, RISING = slice(0, 3), slice(3, None)
# In standard deviations of the log growth rate.
GROWTH_Z_SCORES = np.linspace(-2.2, 2.2, 5)[:, None]
GROWTH_WEIGHTS = np.exp(-(GROWTH_Z_SCORES**2) / 2) / np.exp(-(GROWTH_Z_SCORES**2) / 2).sum()

UNDETECTABLE_LEVEL, UNDETECTABLE_VARIANCE = math.log(0.006), 0.8
ONSET_VARIANCE = 0.1
# The probabilities of the quiet regimes if a treatment stops the rise, by whether PSA was detectable at its start.
RESPONSES = np.array([(0.12, 0.9), (0.06, 0.05), (0.82, 0.05)])
FALL_RELATIVE_SD = 0.45
# After treatment, a nadir above this level raises the hazard of regrowth.
SAFE_NADIR, MAX_NADIR_EXCESS = math.log(0.05), 5.0
TESTOSTERONE_RECOVERY_YEARS, REBOUND_RELATIVE_SD = 0.8, 0.6
# A weight of zero could never recover, and tiny floats are slow.
MIN_WEIGHT = 1e-12


class RegimeMixture(NamedTuple):
    """Each regime's probability and the normal moments of log PSA and its slope. All are (regimes, patients)."""

    weight: Floats
    level: Floats
    slope: Floats
    level_variance: Floats
    covariance: Floats
    slope_variance: Floats

    def select(self, regimes: slice = slice(None), patients: slice | NDArray[np.intp] = slice(None)) -> RegimeMixture:
        return RegimeMixture(*map(itemgetter((regimes, patients)), self))


class RegimeDynamics(NamedTuple):
    """Each regime's process parameters. All are (regimes, patients), or (regimes, 1) if patients share parameters."""

    decay_rate: Floats
    asymptotic_slope: Floats
    walk_variance: Floats  # per year
    growth_variance: Floats  # per unit change in the level
    stationary_variance: Floats  # of the slope
    initial_slope: Floats
    rebound: Floats  # the rise of the level over the whole recovery of testosterone
    onset_weight: Floats  # the regime's probability at the onset of regrowth

    def select(self, regimes: slice = slice(None), patients: slice | NDArray[np.intp] = slice(None)) -> RegimeDynamics:
        return RegimeDynamics(*map(itemgetter((regimes, patients)), self))


def build_dynamics(parameters: PsaParameters) -> RegimeDynamics:
    dtype = parameters["noise"].dtype
    growth_factor = np.exp(GROWTH_Z_SCORES.astype(dtype) * parameters["tempo_spread"])
    growth = parameters["growth_per_year"] * growth_factor
    slowing = parameters["slowing_per_year"] * growth_factor ** parameters["slowing_with_tempo"]

    def stack_regimes(constant: Floats | float, falling: Floats | float, rising: Floats) -> Floats:
        array = np.empty((3 + len(GROWTH_Z_SCORES), growth_factor.shape[1]), dtype)
        array[:FALLING], array[FALLING], array[RISING] = constant, falling, rising
        return array

    dynamics = RegimeDynamics(
        decay_rate=stack_regimes(1.0, parameters["fall_slowing_per_year"], slowing),
        asymptotic_slope=stack_regimes(0.0, 0.0, parameters["lasting_growth"] * growth),
        walk_variance=stack_regimes(parameters["quiet_walk"] ** 2, 0.1, parameters["rising_walk"] ** 2 * growth_factor),
        growth_variance=stack_regimes(0.0, 0.0, parameters["growth_walk"] ** 2),
        stationary_variance=stack_regimes(0.0, 0.0, (parameters["slope_wander"] * growth) ** 2),
        initial_slope=stack_regimes(0.0, -parameters["fall_per_year"], growth),
        rebound=stack_regimes(0.0, parameters["rebound"], parameters["rebound"]),
        onset_weight=stack_regimes(0.0, 0.0, GROWTH_WEIGHTS),
    )
    dynamics.rebound[FLAT] = parameters["rebound"]
    return dynamics


def create_initial_mixture(
    parameters: PsaParameters, dynamics: RegimeDynamics, visits: SegmentTable, segment: NDArray[np.intp]
) -> RegimeMixture:
    """Return the mixture at surgery, or at the start of a treatment."""
    after_salvage, is_undetectable = visits.after_salvage[segment], visits.starts_undetectable[segment]
    pretreatment = visits.log_psa[visits.first_rows[segment]]
    mixture = RegimeMixture(*np.zeros((6, len(dynamics.onset_weight), len(segment)), dynamics.onset_weight.dtype))
    rising, detectable = parameters["rising_at_once"], parameters["detectable"]
    after_surgery = ((1 - rising) * (1 - detectable), (1 - rising) * detectable, np.array(0.005), rising)
    failure = parameters["salvage_failure"] * np.where(is_undetectable, 0.2, 1)
    after_treatment = (*(1 - failure) * RESPONSES[:, is_undetectable.astype(int)], failure)
    for regime, salvage, surgery in zip((*range(3), RISING), after_treatment, after_surgery, strict=True):
        mixture.weight[regime] = np.where(after_salvage, salvage, surgery)
    mixture.weight[RISING] *= dynamics.onset_weight[RISING]
    mixture.weight[:] /= mixture.weight.sum(axis=0)
    is_unknown = np.isnan(pretreatment)
    mixture.level[:] = np.where(is_unknown, np.log(parameters["detectable_ng_ml"]), pretreatment)
    mixture.level_variance[:] = np.where(is_unknown, parameters["detectable_spread"] ** 2 + after_salvage, 0.15)
    mixture.level[UNDETECTABLE], mixture.level_variance[UNDETECTABLE] = UNDETECTABLE_LEVEL, UNDETECTABLE_VARIANCE
    mixture.slope[:] = dynamics.initial_slope
    mixture.slope[RISING] *= _compute_level_factor(parameters, mixture.level[FLAT])
    mixture.slope_variance[FALLING] = (FALL_RELATIVE_SD * mixture.slope[FALLING]) ** 2
    mixture.slope_variance[RISING] = (parameters["slope_spread"] * mixture.slope[RISING]) ** 2
    return mixture


def predict_mixture(
    mixture: RegimeMixture, dynamics: RegimeDynamics, years: Floats, recovery: Floats | None = None
) -> RegimeMixture:
    """Return `mixture` propagated by `years` within each regime, as the fraction `recovery` of testosterone returns."""
    decay_complement = -np.expm1(-dynamics.decay_rate * years)
    decay, gain = 1 - decay_complement, decay_complement / dynamics.decay_rate
    transient = mixture.slope - dynamics.asymptotic_slope
    cross = mixture.covariance + gain * mixture.slope_variance
    slope_term = dynamics.stationary_variance * gain * decay_complement
    rise = dynamics.asymptotic_slope * years + transient * gain
    added = dynamics.walk_variance * years + dynamics.growth_variance * np.abs(rise)
    added += (2 * dynamics.stationary_variance * (years - gain) - slope_term) / dynamics.decay_rate
    if recovery is not None:
        rise += dynamics.rebound * recovery
        added += (REBOUND_RELATIVE_SD * dynamics.rebound) ** 2 * recovery
    return RegimeMixture(
        mixture.weight,
        mixture.level + rise,
        dynamics.asymptotic_slope + transient * decay,
        mixture.level_variance + gain * (mixture.covariance + cross) + added,
        decay * cross + slope_term,
        dynamics.stationary_variance + decay * decay * (mixture.slope_variance - dynamics.stationary_variance),
    )


def get_cure_fractions(parameters: PsaParameters, after_salvage: NDArray[np.bool_]) -> Floats:
    """Return the (quiet regimes, patients) fraction who never have regrowth, by initial regime."""
    by_salvage = parameters["cured_by_salvage"]
    names = ("cured", "cured_if_detectable", "cured_by_salvage")
    return np.stack([np.where(after_salvage, by_salvage, parameters[name]) for name in names])


def compute_recovery(adt_years: Floats, start: Floats, stop: Floats) -> Floats | None:
    """Return the fraction of testosterone that returns between two times of a segment, or None if nobody had ADT."""
    if not adt_years.any():
        return None
    before, after = (
        np.exp(-(((time - adt_years).clip(0, 5) / TESTOSTERONE_RECOVERY_YEARS) ** 2)) for time in (start, stop)
    )
    return (before - after) * (adt_years > 0)


def compute_quiet_survival(parameters: PsaParameters, cured: Floats, adt_years: Floats, years: Floats) -> Floats:
    """Return the fraction with no regrowth `years` into a segment.

    The uncured regrow at log-logistic times: during ADT by resistance, and otherwise counted from its stop.
    """
    on_adt, sharpness = np.minimum(years, adt_years), parameters["onset_sharpness"]
    resistance_odds = (on_adt / parameters["resistance_years"]) ** sharpness
    onset_odds = ((years - on_adt) / parameters["onset_years"]) ** sharpness
    return cured + (1 - cured) / ((1 + resistance_odds) * (1 + onset_odds))


def compute_hazard_ratios(
    parameters: PsaParameters, mixture: RegimeMixture, dynamics: RegimeDynamics, after_salvage: NDArray[np.bool_]
) -> Floats:
    """Return the (quiet regimes, patients) hazard ratios of regrowth, from the nadir that each regime approaches."""
    nadir = mixture.level[QUIET] + np.minimum(mixture.slope[QUIET], 0) / dynamics.decay_rate[QUIET]
    return np.exp(after_salvage * parameters["nadir_effect"] * (nadir - SAFE_NADIR).clip(0, MAX_NADIR_EXCESS))


def compute_onset_mixture(
    parameters: PsaParameters,
    rising: RegimeDynamics,
    quiet: RegimeMixture,
    onset_weight: Floats,
    log_limit: Floats,
    years: Floats,
) -> RegimeMixture:
    """Return the regrowth regimes for `onset_weight`, which left the quiet regimes within the last `years`.

    Regrowth begins when it becomes detectable: at the assay's limit, or at the patient's level if that is higher.
    """
    total = onset_weight.sum(axis=0) + MIN_WEIGHT
    floors = np.maximum(quiet.level, log_limit - 0.3)
    floor = (onset_weight * floors).sum(axis=0) / total
    variances = (floors - floor) ** 2 + quiet.level_variance * (quiet.level > log_limit)
    floor_variance = (onset_weight * variances).sum(axis=0) / total + ONSET_VARIANCE
    slope = rising.initial_slope * _compute_level_factor(parameters, floor)
    slope_variance = (parameters["slope_spread"] * slope) ** 2
    weight = total * rising.onset_weight
    initial = RegimeMixture(weight, floor, slope, floor_variance, np.zeros_like(floor), slope_variance)
    midway = predict_mixture(initial, rising, years / 2)
    # The uniform uncertainty in the onset time adds variance along the curve.
    rise, change = 2 * (midway.level - floor), 2 * (midway.slope - slope)
    level_variance = midway.level_variance + rise * rise / 12
    covariance = midway.covariance + rise * change / 12
    slope_variance = midway.slope_variance + change * change / 12
    return midway._replace(level_variance=level_variance, covariance=covariance, slope_variance=slope_variance)


def merge_mixtures(target: RegimeMixture, source: RegimeMixture) -> None:
    """Replace `target`, in place, by one normal that matches the moments of `target` and `source` together."""
    target.weight[:] += source.weight
    fraction = source.weight / target.weight
    level_gap, slope_gap = source.level - target.level, source.slope - target.slope
    level_offset, slope_offset = (1 - fraction) * level_gap, (1 - fraction) * slope_gap
    target.level[:] += fraction * level_gap
    target.slope[:] += fraction * slope_gap
    target.level_variance[:] += fraction * (source.level_variance - target.level_variance + level_offset * level_gap)
    target.covariance[:] += fraction * (source.covariance - target.covariance + level_offset * slope_gap)
    target.slope_variance[:] += fraction * (source.slope_variance - target.slope_variance + slope_offset * slope_gap)


def _compute_level_factor(parameters: PsaParameters, level: Floats) -> Floats:
    return np.exp(-parameters["level_effect"] * (level - math.log(STANDARD_LIMIT_NG_ML)))
