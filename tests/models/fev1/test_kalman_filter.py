"""The filter against independent reference implementations."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from trajecta_models.core.forecast import QUANTILE_LEVELS
from trajecta_models.fev1.curves import compute_maturity, to_fev1
from trajecta_models.fev1.data import build_visit_table
from trajecta_models.fev1.kalman_filter import project_states, run_filter, smooth_rows
from trajecta_models.fev1.predictive_quantiles import DEFAULT_CALIBRATION, DEFAULT_Z_SCORES, LOGISTIC_SCALE
from trajecta_models.fev1.serialization import get_default_prior, load_fitted_model
from trajecta_models.fev1.state_space import (
    MIN_NOISE_VARIANCE,
    NOISE_MEMORY_YEARS,
    ROUGH_MEMORY_YEARS,
    SLOPE_MEMORY_YEARS,
    StateTransition,
    compute_variance_scale,
)
from trajecta_models.history import Event, History, Series

PRIOR_PARAMETERS = load_fitted_model(get_default_prior()).parameters
FIXED_VARIANCE_PARAMETERS = replace(PRIOR_PARAMETERS, variance_prior_count=1e12)
GAUSSIAN_PARAMETERS = replace(
    FIXED_VARIANCE_PARAMETERS,
    outlier_odds=1e-14,
    fall_rate=1e-14,
    curve_covariance=0 * PRIOR_PARAMETERS.curve_covariance,
)
AGES = np.array([12, 12.01, 12.3, 12.3, 12.9, 14.2, 14.25, 17])
VALUES = np.array([88.0, 84, 90, 91, 80, 95, 97, 89])


def build_table(ages=AGES, values=VALUES, events=(), **other_series):
    return build_visit_table([History("P", {"fev1_pct": Series.of(ages, values), **other_series}, "female", events)])


def compute_dense_covariance(p, ages):
    """Of level plus rough component. The slope's part is the double integral of its exponential kernel."""
    s, t, memory = ages[:, None] - ages[0], ages - ages[0], SLOPE_MEMORY_YEARS
    decay_term = np.exp(-s / memory) + np.exp(-t / memory) - np.exp(-abs(s - t) / memory) - 1
    return (
        (p.entry_sd * np.exp(p.entry_growth * compute_maturity(ages[0]))) ** 2
        + p.slope_sd**2 * memory * (2 * np.minimum(s, t) + memory * decay_term)
        + p.walk_sd**2 * np.minimum(s, t)
        + p.rough_sd**2 * np.exp(-abs(s - t) / ROUGH_MEMORY_YEARS)
    )


def build_noise_covariance(p, count):
    return (p.noise_sd**2 + MIN_NOISE_VARIANCE) * np.eye(count)


def test_likelihood_and_smoother_equal_a_dense_covariance():
    p, visits = GAUSSIAN_PARAMETERS, build_table(events=(Event("modulator", 13, detail="Trikafta"),))
    signal = compute_dense_covariance(p, AGES) + p.step_sd**2 * np.outer(AGES > 13, AGES > 13)
    total, deviation = signal + build_noise_covariance(p, 8), visits.value - p.compute_curves(visits.covariates)[1]
    filtered = run_filter(p, visits)
    constant = 8 * np.log(2 * np.pi) / 2
    assert filtered.log_likelihood - constant == pytest.approx(stats.multivariate_normal(cov=total).logpdf(deviation))
    mean, variance = smooth_rows(p, visits, filtered)
    np.testing.assert_allclose(mean, signal @ np.linalg.solve(total, deviation), atol=1e-6)
    np.testing.assert_allclose(variance, np.diag(signal - signal @ np.linalg.solve(total, signal)), rtol=1e-6)


@pytest.mark.parametrize("visit_count", [1, 7])
def test_projection_equals_the_dense_conditional(visit_count):
    p, past, full = GAUSSIAN_PARAMETERS, build_table(AGES[:visit_count], VALUES[:visit_count]), build_table()
    signal, mean = compute_dense_covariance(p, AGES), p.compute_curves(full.covariates)[1]
    gain = np.linalg.solve(
        signal[:visit_count, :visit_count] + build_noise_covariance(p, visit_count), signal[:visit_count, -1]
    )
    projection = project_states(
        p, past, run_filter(p, past), np.array([visit_count - 1]), full.covariates.select_rows(np.array([7]))
    )
    assert projection.level[0] == pytest.approx(mean[-1] + gain @ (past.value - mean[:visit_count]))
    assert projection.variance[0] == pytest.approx(signal[-1, -1] - gain @ signal[:visit_count, -1])


@pytest.mark.parametrize("multiple", [0.5, 2])
def test_variance_scale_is_the_conjugate_estimate_within_monte_carlo_error(multiple):
    """Every patient's variances are `multiple` times the population's. Older tests are discounted."""
    p, ages, patients = (
        replace(GAUSSIAN_PARAMETERS, variance_prior_count=PRIOR_PARAMETERS.variance_prior_count),
        20 + np.arange(17) / 4,
        400,
    )
    entry = compute_dense_covariance(p, ages)[0, 0] - p.rough_sd**2
    covariance = entry + multiple * (compute_dense_covariance(p, ages) - entry + p.noise_sd**2 * np.eye(17))
    mean = p.compute_curves(build_table(ages, np.full(17, 70)).covariates)[1]
    samples = np.random.default_rng(1).multivariate_normal(mean, covariance + MIN_NOISE_VARIANCE * np.eye(17), patients)
    visits = build_visit_table(
        [History("P", {"fev1_pct": Series.of(ages, values)}, "female") for values in to_fev1(samples)]
    )
    scales = compute_variance_scale(
        p, run_filter(p, visits).get_state(visits.starts[1:] - 1), StateTransition.from_years(np.zeros(patients))
    )
    tests = np.exp((ages[1:] - ages[-1]) / NOISE_MEMORY_YEARS).sum()
    expected = (p.variance_prior_count + tests * multiple) / (p.variance_prior_count + tests)
    assert scales.mean() == pytest.approx(expected, abs=3 * scales.std() / np.sqrt(patients))


def compute_exact_mixture(p, visits, draws=2000):
    """Return the log likelihood, and the last level's mean and SD, over every assignment of tests to components.

    Each t is a normal with a sampled variance, and given those variances the tests are one dense Gaussian.
    """
    ages, count = visits.covariates.age, len(visits)
    deviation, rows, terms = visits.value - p.compute_curves(visits.covariates)[1], np.arange(count), []
    odds = np.column_stack([np.ones(count), np.full(count, p.outlier_odds), p.fall_rate * visits.gap])
    jump_variances = p.departure_scale**2 * 4 / np.random.default_rng(1).chisquare(4, (draws, 1, count))
    for kinds in map(np.array, itertools.product(range(3), repeat=count)):
        permanent, transient = np.tri(count) * (kinds == 2), np.diag(kinds == 1)
        signal = compute_dense_covariance(p, ages) + permanent * jump_variances @ permanent.T
        total = signal + build_noise_covariance(p, count) + transient * jump_variances
        residual = deviation - p.departure * (permanent + transient).sum(axis=1)
        precision = np.linalg.inv(total)
        density = np.exp(-residual @ precision @ residual / 2) / np.sqrt(np.linalg.det(total))
        gain = np.einsum("dij,dj->di", precision, signal[:, -1])
        terms.append(
            (
                np.prod(odds[rows, kinds] / odds.sum(axis=1)) * density / draws,
                p.departure * permanent[-1].sum() + gain @ residual,
                signal[:, -1, -1] - (gain * signal[:, -1]).sum(axis=1),
            )
        )
    weights, means, variances = np.concatenate(terms, axis=1)
    mean = np.average(means, weights=weights)
    return np.log(weights.sum()), mean, np.sqrt(np.average(variances + (means - mean) ** 2, weights=weights))


@pytest.mark.parametrize("last_two", [(83, 84), (83, 72), (83, 60), (60, 84), (72, 70), (62, 60), (40, 42), (65, 45)])
def test_heavy_tails_stay_close_to_the_exact_mixture(last_two):
    p, visits = (
        replace(FIXED_VARIANCE_PARAMETERS, fall_rate=0.2),
        build_table(20 + np.arange(4) / 4, [85, 86, *last_two]),
    )
    log_likelihood, mean, sd = compute_exact_mixture(p, visits)
    filtered = run_filter(p, visits)
    state = filtered.get_state(3)
    pending = state.fall_probability * (
        state.fall_ll + 2 * state.fall_lr + (1 - state.fall_probability) * state.fall_size**2
    )
    assert state.level + state.rough + state.fall_probability * state.fall_size == pytest.approx(mean, abs=0.05 * sd)
    assert np.sqrt(state.ll + 2 * state.lr + state.rr + pending) == pytest.approx(sd, rel=0.03)
    assert filtered.log_likelihood == pytest.approx(log_likelihood, abs=0.5)


def test_episode_likelihood_equals_an_integral_over_the_frailty():
    p = replace(PRIOR_PARAMETERS, frailty_decay_rate=0, loading=0)
    visits = build_table([], [], exacerbation=Series.of(20 + np.arange(9) / 4, [0, 1, 0, 0, 1, 1, 0, 0, 0]))
    rates = np.exp(p.compute_curves(visits.lag_risk_factors())[2])

    def compute_density(frailty):
        poisson = np.prod((frailty * rates) ** visits.onset * np.exp(-frailty * rates * visits.exposure))
        return poisson * stats.gamma(p.frailty_shape, scale=1 / p.frailty_shape).pdf(frailty)

    assert run_filter(p, visits).log_likelihood == pytest.approx(np.log(integrate.quad(compute_density, 0, 60)[0]))


@pytest.mark.parametrize("last_value", [84, 68, 30, 130])
def test_a_possible_fall_moves_each_quantile_as_a_mixture_does(last_value):
    visits, last = build_table(20 + np.arange(5) / 2, [85, 86, 83, 84, last_value]), np.array([4])
    projection = project_states(
        PRIOR_PARAMETERS, visits, run_filter(PRIOR_PARAMETERS, visits), last, visits.covariates.select_rows(last)
    )
    sd, probability, size = (
        np.sqrt(projection.variance[0]),
        projection.state.fall_probability[0],
        projection.state.fall_size[0],
    )
    component = stats.logistic(scale=LOGISTIC_SCALE * sd)

    def compute_cdf_error(x, level):
        return (1 - probability) * component.cdf(x) + probability * component.cdf(x - size) - level

    shifts = [
        optimize.brentq(compute_cdf_error, -300, 300, args=(level,)) - component.ppf(level) for level in QUANTILE_LEVELS
    ]
    _, underlying = DEFAULT_CALIBRATION.compute_fev1_quantiles(PRIOR_PARAMETERS, projection, np.zeros(1))
    np.testing.assert_allclose(underlying[0], projection.level[0] + sd * DEFAULT_Z_SCORES + shifts, atol=1e-6)
