"""A Kalman filter for each regime, with the regimes reweighted at every visit."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import expit

from trajecta_models.history import Floats
from trajecta_models.psa import state_space
from trajecta_models.psa.data import SegmentTable
from trajecta_models.psa.parameters import PsaParameters, select_parameters
from trajecta_models.psa.state_space import FALLING, MIN_WEIGHT, QUIET, RISING, RegimeDynamics, RegimeMixture

OUTLIER_VARIANCE = 1.5
# The logistic function with this scale is within 0.01 of the normal CDF.
PROBIT_SCALE = 1.702
# Therapy is not always recorded, so a fall can begin without an event.
UNRECORDED_FALLS_PER_YEAR = 0.02
TRUE_JUMP_FRACTION = 0.6

FilterStep = tuple[NDArray[np.intp], RegimeMixture, Floats]


def compute_noise_variance(parameters: PsaParameters, log_psa: Floats) -> Floats:
    """Return the variance of one measured log PSA, which increases toward the detection limit."""
    return parameters["noise"] ** 2 + np.minimum(parameters["floor_noise"] ** 2 * np.exp(-log_psa), 0.5)


def iter_filter_steps(
    parameters: PsaParameters, visits: SegmentTable, columns: NDArray[np.intp]
) -> Iterator[FilterStep]:
    """Yield the rows, the updated mixture and each value's log likelihood, for the start and then for each visit.

    `columns` indexes segments, longest first, and may repeat them. Each parameter has one value or one per column, and
    its dtype sets the precision of the arithmetic.
    """
    dtype = parameters["noise"].dtype
    by_row = visits.years, visits.log_psa, visits.log_limit, visits.rounding_variance
    years, log_psa, log_limit, rounding = np.array(by_row, dtype)
    rows, counts, after_salvage = visits.first_rows[columns], visits.counts[columns], visits.after_salvage[columns]
    dynamics = state_space.build_dynamics(parameters)
    cured = state_space.get_cure_fractions(parameters, after_salvage)
    mixture = state_space.create_initial_mixture(parameters, dynamics, visits, columns)
    adt_years, has_treatment = visits.adt_years[columns].astype(dtype), after_salvage.any()
    previous_survival = np.ones_like(cured)
    yield rows, mixture, np.zeros(len(rows))

    for visit in range(1, counts[0] + 1):
        if counts[len(rows) - 1] < visit:
            active = slice(np.count_nonzero(counts >= visit))
            parameters = {name: value[active] for name, value in parameters.items()}
            mixture, dynamics = mixture.select(patients=active), dynamics.select(patients=active)
            rows, cured, previous_survival = rows[active], cured[:, active], previous_survival[:, active]
            after_salvage, adt_years = after_salvage[active], adt_years[active]
        previous_rows, rows = rows, rows + 1
        gap = years[rows] - years[previous_rows]
        survival = state_space.compute_quiet_survival(parameters, cured, adt_years, years[rows])
        staying, previous_survival = survival / previous_survival, survival
        if has_treatment:
            staying **= state_space.compute_hazard_ratios(parameters, mixture, dynamics, after_salvage)
        onset_weight = mixture.weight[QUIET] * (1 - staying).clip(0)

        recovery = state_space.compute_recovery(adt_years, years[previous_rows], years[rows])
        mixture = state_space.predict_mixture(
            mixture._replace(weight=mixture.weight + MIN_WEIGHT), dynamics, gap, recovery
        )
        rising, quiet, previous_limit = dynamics.select(RISING), mixture.select(QUIET), log_limit[previous_rows]
        regrowth = state_space.compute_onset_mixture(parameters, rising, quiet, onset_weight, previous_limit, gap)
        mixture.weight[QUIET] -= onset_weight
        state_space.merge_mixtures(mixture.select(RISING), regrowth)
        if visit > 1:
            _add_fall_transition(mixture, dynamics.initial_slope[FALLING], log_psa[previous_rows], gap)
        noise = compute_noise_variance(parameters, log_psa[rows]) + rounding[rows]
        is_censored, outliers = visits.is_censored[rows], parameters["outliers"]
        likelihood, jump_probability = _update_mixture(mixture, log_psa[rows], is_censored, noise, outliers)
        _add_jump_transition(mixture, dynamics.select(RISING), jump_probability, log_psa[rows], noise)
        yield rows, mixture, np.log(likelihood)


def run_filter(parameters: PsaParameters, visits: SegmentTable) -> RegimeMixture:
    """Return the filtered mixture at every row, given its segment's values up to that row."""
    states, order = np.empty((6, 3 + len(state_space.GROWTH_Z_SCORES), len(visits.years))), np.argsort(-visits.counts)
    for rows, mixture, _ in iter_filter_steps(select_parameters(parameters, order), visits, order):
        states[:, :, rows] = mixture
    return RegimeMixture(*states)


def _add_fall_transition(mixture: RegimeMixture, slope: Floats, last_log: Floats, gap: Floats) -> None:
    probability = -np.expm1(-UNRECORDED_FALLS_PER_YEAR * gap)
    weight = probability * mixture.weight[1:].sum(axis=0)
    mixture.weight[1:] *= 1 - probability
    zero = np.zeros_like(gap)
    fall = RegimeMixture(weight, last_log - 1.5, slope, zero + 2, zero, slope * slope / 4)
    state_space.merge_mixtures(mixture.select(slice(FALLING, FALLING + 1)), fall)


def _add_jump_transition(
    mixture: RegimeMixture, rising: RegimeDynamics, jump_probability: Floats, log_psa: Floats, noise: Floats
) -> None:
    """A high outlier in a quiet regime may be a sample error, but until the next test regrowth is more probable."""
    onset_weight = TRUE_JUMP_FRACTION * jump_probability * mixture.weight[QUIET]
    mixture.weight[QUIET] -= onset_weight
    weight, slope = onset_weight.sum(axis=0) * rising.onset_weight, rising.initial_slope
    regrowth = RegimeMixture(weight, log_psa, slope, noise, np.zeros_like(log_psa), slope * slope / 4)
    state_space.merge_mixtures(mixture.select(RISING), regrowth)


def _update_mixture(
    mixture: RegimeMixture, log_psa: Floats, is_censored: NDArray[np.bool_], noise: Floats, outliers: Floats
) -> tuple[Floats, Floats]:
    """Condition `mixture` in place on one value per patient.

    Return the value's likelihood and, for each quiet regime, the probability that the value is a high outlier.
    """
    weight, level, slope, level_variance, covariance, slope_variance = mixture
    residual, variance = log_psa - level, level_variance + noise
    # The likelihood of an inlier, with the first and (negated) second derivative of its log in the level.
    score, information = residual / variance, 1 / variance
    inlier = np.exp(np.maximum(-0.5 * residual * score, -40)) * np.sqrt(information / (2 * math.pi))
    # An outlier follows Student's t with two degrees of freedom.
    t_scale = 2 * (variance + OUTLIER_VARIANCE)
    distance = t_scale + residual * residual
    root = np.sqrt(distance)
    outlier = t_scale / (2 * distance * root)
    if len(censored := np.flatnonzero(is_censored)):
        scale, excess = PROBIT_SCALE * np.sqrt(information.take(censored, axis=1)), residual.take(censored, axis=1)
        probability = expit(np.clip(scale * excess, -40, 40))
        censored_score = scale * (1 - probability)
        inlier[:, censored], outlier[:, censored] = probability, 0.5 + excess / (2 * root.take(censored, axis=1))
        score[:, censored], information[:, censored] = -censored_score, censored_score * scale * probability
        # A censored value is never a high outlier.
        residual[:, censored] = np.minimum(excess, 0)

    inlier *= 1 - outliers
    likelihood = inlier + outliers * outlier
    inlier_weight = inlier / likelihood
    information = inlier_weight * (information - (1 - inlier_weight) * score * score)
    score *= inlier_weight
    shift = level_variance * score
    level += shift
    slope += covariance * score
    slope_variance -= covariance * covariance * information
    remaining = 1 - level_variance * information
    covariance *= remaining
    level_variance *= remaining

    # In a falling or rising regime half of the outliers are true jumps, but a falling regime never jumps up.
    jump, remainder = (1 - inlier_weight[FALLING:]) / 2, residual[FALLING:] - shift[FALLING:]
    remainder[0] = np.minimum(remainder[0], 0)
    level[FALLING:] += jump * remainder
    level_variance[FALLING:] += jump * (1 - jump) * remainder * remainder

    weight *= likelihood
    total = weight.sum(axis=0)
    weight /= total
    return total, (1 - inlier_weight[QUIET]) * (residual[QUIET] / 2).clip(0, 1)
