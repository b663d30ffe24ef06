"""A patient's filter state, and its time and measurement updates, which accept both arrays and scalars."""

from math import e, pi
from typing import NamedTuple

import numpy as np

from trajecta_models.fev1.parameters import PopulationParameters
from trajecta_models.history import Floats

# Fixed, since they are barely identifiable separately from the SDs of the same components.
SLOPE_MEMORY_YEARS = 4.0
ROUGH_MEMORY_YEARS = 1 / 3
NOISE_MEMORY_YEARS = 2.0
# A jump of any size raises the patient's variance scale only as much as this standardized squared residual.
OUTLIER_SQUARED_RESIDUAL = 3.0
# The limit of test repeatability, so that values that were copied forward cannot reduce the variance to zero.
MIN_NOISE_VARIANCE = 1.0
# The ratio of the t(4) normalizing constant to the normal's. Densities here omit the normal's constant.
STUDENT_T_CONSTANT = 0.375 * (2 * pi) ** 0.5


class FilterState(NamedTuple):
    """A patient's deviation from the population curve. `ls` is the covariance of level and slope, and so on."""

    level: Floats
    slope: Floats
    rough: Floats
    ll: Floats
    ls: Floats
    lr: Floats
    ss: Floats
    sr: Floats
    rr: Floats
    residual_sum: Floats  # discounted sums of squared residuals and of tests, for the patient's variance scale
    test_count: Floats
    episode_count: Floats  # discounted sums of observed and expected episodes, for the patient's frailty
    expected_count: Floats
    recent_episodes: Floats  # the same sums, discounted by NOISE_MEMORY_YEARS; not used in the likelihood
    recent_expected: Floats
    fall_probability: Floats  # that the latest test began a permanent fall, which is not yet in `level`
    fall_size: Floats
    fall_ll: Floats  # the fall's contribution to `ll`, `ls` and `lr`
    fall_ls: Floats
    fall_lr: Floats
    previous_fall_probability: Floats  # that the previous test began a fall, which is now in `level`
    # The patient's own offset of home readings, beyond the population's. It has the slope's memory.
    home: Floats
    lh: Floats
    sh: Floats
    rh: Floats
    hh: Floats
    fall_lh: Floats


class StateTransition(NamedTuple):
    """The transition coefficients for an interval of `years`, which depend on no fitted parameter."""

    years: Floats
    slope_gain: Floats
    slope_decay: Floats
    rough_decay: Floats
    new_ll: Floats  # per unit of the slope's variance
    new_ls: Floats
    half_noise_decay: Floats

    @classmethod
    def from_years(cls, years: Floats) -> StateTransition:
        memory = SLOPE_MEMORY_YEARS
        gain = -memory * np.expm1(-years / memory)
        slope_decay, rough_decay = np.exp(-years / memory), np.exp(-years / ROUGH_MEMORY_YEARS)
        new_ll, new_ls = np.maximum(2 * memory * (years - gain) - gain**2, 0), gain**2 / memory
        return cls(years, gain, slope_decay, rough_decay, new_ll, new_ls, np.exp(-years / (2 * NOISE_MEMORY_YEARS)))


def compute_variance_scale(p: PopulationParameters, state: FilterState, transition: StateTransition) -> Floats:
    """Return the ratio of the patient's variances to the population's, at the midpoint of `transition`."""
    decay = transition.half_noise_decay
    return (p.variance_prior_count + state.residual_sum * decay) / (p.variance_prior_count + state.test_count * decay)


def compute_episode_rate(p: PopulationParameters, mean_risk: Floats, level: Floats, scale: Floats) -> Floats:
    """Return the episodes per year, without the patient's frailty."""
    return e ** (mean_risk + p.loading * level) * scale**p.variance_loading


def predict_state(
    p: PopulationParameters,
    state: FilterState,
    transition: StateTransition,
    scale: Floats,
    changes: Floats,
    onset: Floats | float = 0.0,
    added_count: Floats | float = 0.0,
) -> FilterState:
    """`added_count` is the expected number of episodes during `transition` for an average patient at this level."""
    years, gain, slope_decay, rough_decay, new_ll, new_ls, half_noise_decay = transition
    slope_variance, rough_variance = scale * p.slope_sd**2, scale * p.rough_sd**2
    ls, home_variance = state.ls + gain * state.ss, p.home_offset_sd**2
    squared_decay, cross_decay = slope_decay * slope_decay, slope_decay * rough_decay
    shocks = scale * p.walk_sd**2 * years + p.step_sd**2 * changes + p.loss_sd**2 * onset
    decay, noise_decay = e ** (-p.frailty_decay_rate * years), half_noise_decay * half_noise_decay
    return FilterState(
        state.level + gain * state.slope + p.loss * onset,
        state.slope * slope_decay,
        state.rough * rough_decay,
        state.ll + gain * (state.ls + ls) + slope_variance * new_ll + shocks,
        ls * slope_decay + slope_variance * new_ls,
        (state.lr + gain * state.sr) * rough_decay,
        slope_variance + (state.ss - slope_variance) * squared_decay,
        state.sr * cross_decay,
        rough_variance + (state.rr - rough_variance) * rough_decay * rough_decay,
        state.residual_sum * noise_decay,
        state.test_count * noise_decay,
        state.episode_count * decay + onset,
        state.expected_count * decay + added_count * (1 + decay) / 2,
        state.recent_episodes * noise_decay + onset,
        state.recent_expected * noise_decay + added_count * half_noise_decay,
        state.fall_probability,
        state.fall_size,
        state.fall_ll + 2 * gain * state.fall_ls,
        state.fall_ls * slope_decay,
        state.fall_lr * rough_decay,
        state.previous_fall_probability,
        state.home * slope_decay,
        (state.lh + gain * state.sh) * slope_decay,
        state.sh * squared_decay,
        state.rh * cross_decay,
        home_variance + (state.hh - home_variance) * squared_decay,
        state.fall_lh * slope_decay,
    )


def update_state(
    p: PopulationParameters,
    state: FilterState,
    scale: Floats,
    deviation: Floats,
    in_episode: Floats,
    since_counted: Floats,
    home_variance: Floats,
) -> tuple[FilterState, Floats]:
    """Return the state after a test at `deviation` from the population curve, and the test's density.

    One test cannot distinguish an outlier from a permanent fall. So the state matches the moments of the hypotheses in
    which no fall begins, and a possible fall is stored separately until the next test resolves it.
    """
    level, slope, rough, ll, ls, lr, ss, sr, rr = state[:9]
    size, fall_ll, fall_ls, fall_lr = state.fall_size, state.fall_ll, state.fall_ls, state.fall_lr
    home, lh, sh, rh, hh, fall_lh = state[-6:]
    # As floats, since a product with a Boolean needs a conversion.
    is_home = 1.0 * (home_variance > 0.0)
    is_clinic = 1.0 - is_home
    residual = deviation - level - rough - p.dip * in_episode - is_home * (p.home_offset + home)
    noise = is_clinic * scale * p.noise_sd**2 + home_variance * p.home_noise_sd**2
    noise = noise + MIN_NOISE_VARIANCE + p.dip_sd**2 * in_episode
    # The test's covariance with each component: without the pending fall (stay), and with it (fall).
    stay_l, stay_s, stay_r = ll + lr + is_home * lh, ls + sr + is_home * sh, lr + rr + is_home * rh
    fall_l, fall_s, fall_r = stay_l + fall_ll + fall_lr + is_home * fall_lh, stay_s + fall_ls, stay_r + fall_lr
    stay_h = lh + rh + is_home * hh
    fall_h = stay_h + fall_lh
    stay_variance, fall_variance = stay_l + stay_r + is_home * stay_h, fall_l + fall_r + is_home * fall_h
    stay_terms = _compute_density_terms(p, 1 - state.fall_probability, residual, stay_variance + noise)
    fall_terms = _compute_density_terms(p, state.fall_probability, residual - size, fall_variance + noise)
    stay, stay_score, stay_info, stay_square, stay_t, stay_t_score = stay_terms
    fall, fall_score, fall_info, fall_square, fall_t, fall_t_score = fall_terms

    normalizer = 1 / (stay + fall)
    p_fall, stay_score, fall_score = fall * normalizer, stay_score * normalizer, fall_score * normalizer
    stay_info, fall_info, cross = stay_info * normalizer, fall_info * normalizer, size * fall_score
    dl = stay_l * stay_score + fall_l * fall_score + size * p_fall
    ds = stay_s * stay_score + fall_s * fall_score
    dr = stay_r * stay_score + fall_r * fall_score
    dh = stay_h * stay_score + fall_h * fall_score
    stay_shrink, fall_shrink = stay_l * stay_info, fall_l * fall_info - cross
    ll = ll + p_fall * (fall_ll + size * size) - stay_l * stay_shrink - fall_l * (fall_shrink - cross) - dl * dl
    ls = ls + p_fall * fall_ls - stay_s * stay_shrink - fall_s * fall_shrink - dl * ds
    lr = lr + p_fall * fall_lr - stay_r * stay_shrink - fall_r * fall_shrink - dl * dr
    ss = ss - stay_s * stay_s * stay_info - fall_s * fall_s * fall_info - ds * ds
    sr = sr - stay_s * stay_r * stay_info - fall_s * fall_r * fall_info - ds * dr
    rr = rr - stay_r * stay_r * stay_info - fall_r * fall_r * fall_info - dr * dr
    lh = lh + p_fall * fall_lh - stay_h * stay_shrink - fall_h * fall_shrink - dl * dh
    sh = sh - stay_s * stay_h * stay_info - fall_s * fall_h * fall_info - ds * dh
    rh = rh - stay_r * stay_h * stay_info - fall_r * fall_h * fall_info - dr * dh
    hh = hh - stay_h * stay_h * stay_info - fall_h * fall_h * fall_info - dh * dh

    fall_odds, t_density = p.fall_rate * since_counted, stay_t + fall_t
    density, is_informative = stay + fall + fall_odds * t_density, (since_counted > 0.0) * is_clinic
    jump_square = (p.outlier_odds + fall_odds) * t_density * OUTLIER_SQUARED_RESIDUAL
    residual_sum = state.residual_sum + scale * is_informative * ((stay_square + fall_square + jump_square) / density)
    # After a fall, the sum of the test's components is known from this test alone.
    size = residual - noise * (stay_t_score + fall_t_score) / t_density - dl - dr - is_home * dh
    moments = level + dl, slope + ds, rough + dr, ll, ls, lr, ss, sr, rr
    episode_sums = state.episode_count, state.expected_count, state.recent_episodes, state.recent_expected
    fall_ll, fall_ls = noise + rr + is_home * (2 * rh + hh) - ll, -sr - is_home * sh - ls
    pending_fall = fall_odds * t_density / density, size, fall_ll, fall_ls, -rr - is_home * rh - lr
    home_moments = home + dh, lh, sh, rh, hh, -rh - is_home * hh - lh
    test_count, previous_fall = state.test_count + is_informative, (fall + fall_odds * fall_t) / density
    updated = FilterState._make(
        (*moments, residual_sum, test_count, *episode_sums, *pending_fall, previous_fall, *home_moments)
    )
    return updated, density / (1 + p.outlier_odds + fall_odds)


def _compute_density_terms(p: PopulationParameters, probability: Floats, residual: Floats, variance: Floats) -> tuple:
    """Return the terms of a test's density under the normal and outlier components.

    They are the density, its first and negated second derivatives in the level, the normal component times its squared
    residual, and a jump's density and derivative. A jump is Student-t with four degrees of freedom, so the influence of
    a value decreases with its residual.
    """
    jump_variance = p.departure_scale**2
    score, t_residual, t_variance = residual / variance, residual - p.departure, variance + jump_variance
    t_factor = 1 + t_residual * t_residual / (4 * t_variance)
    normal = probability * e ** (-0.5 * residual * score) / variance**0.5
    t_density = probability * STUDENT_T_CONSTANT / (t_factor * t_factor * (t_variance * t_factor) ** 0.5)
    # Given its size, the t acts as a normal of this precision.
    t_precision = 1 / (variance + 0.8 * t_factor * jump_variance)
    t_score, outlier = t_residual * t_precision, t_density * p.outlier_odds
    density, first_derivative = normal + outlier, normal * score + outlier * t_score
    curvature = normal * (1 / variance - score * score) + outlier * (t_precision - t_score * t_score)
    return density, first_derivative, curvature, normal * residual * score, t_density, t_density * t_score
