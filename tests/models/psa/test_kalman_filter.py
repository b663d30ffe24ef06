"""Each recursion against an independent reference implementation."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from trajecta_models.core.forecast import QUANTILE_LEVELS
from trajecta_models.history import Series
from trajecta_models.psa import kalman_filter, state_space
from trajecta_models.psa.data import build_segment_table
from trajecta_models.psa.learn import prior
from trajecta_models.psa.projection import LogisticMixture
from trajecta_models.psa.segments import Segment

STRONG_SLOWING = prior().parameters | {"slowing_per_year": np.array([1.5]), "growth_walk": np.array([0.0])}


def test_each_regime_matches_its_differential_equations():
    dynamics = state_space.build_dynamics(STRONG_SLOWING)
    start = [-1.0, 1.2, 0.3, 0.1, 0.2]
    mixture = state_space.RegimeMixture(*(np.full((8, 1), value) for value in (1.0, *start)))
    later = state_space.predict_mixture(mixture, dynamics, np.array([1.7]))
    for regime in range(8):
        regime_dynamics = state_space.RegimeDynamics(*(array[regime, 0] for array in dynamics))

        def compute_derivatives(_, state, regime_dynamics=regime_dynamics):
            _, slope, _, covariance, slope_variance = state
            return [
                slope,
                regime_dynamics.decay_rate * (regime_dynamics.asymptotic_slope - slope),
                2 * covariance + regime_dynamics.walk_variance,
                slope_variance - regime_dynamics.decay_rate * covariance,
                2 * regime_dynamics.decay_rate * (regime_dynamics.stationary_variance - slope_variance),
            ]

        solved = integrate.solve_ivp(compute_derivatives, (0, 1.7), start, rtol=1e-9, atol=1e-11).y[:, -1]
        assert [array[regime, 0] for array in later[1:]] == pytest.approx(solved, abs=1e-7)


def filter_flat_regime(series, monkeypatch):
    """Return the FLAT regime's filtered moments, with no transitions or outliers, and that regime's dense prior."""
    monkeypatch.setattr(kalman_filter, "UNRECORDED_FALLS_PER_YEAR", 0.0)
    parameters = prior().parameters | {"outliers": np.array([1e-15]), "quiet_walk": np.array([0.3])}
    state = kalman_filter.run_filter(parameters, visits := build_segment_table([Segment(0.0, series)]))
    noise = kalman_filter.compute_noise_variance(parameters, np.log(series.values)) + visits.rounding_variance[1:]
    covariance = parameters["detectable_spread"] ** 2 + 0.3**2 * np.minimum.outer(series.times, series.times)
    actual = state.level[state_space.FLAT, -1], state.level_variance[state_space.FLAT, -1]
    return actual, np.log(parameters["detectable_ng_ml"][0]), covariance, noise


def test_the_filter_matches_a_dense_gaussian(monkeypatch):
    series = Series.of([0.3, 0.5, 0.5, 1.4, 3.0], [0.21, 0.25, 0.22, 0.31, 0.27])
    actual, mean, covariance, noise = filter_flat_regime(series, monkeypatch)
    gain = np.linalg.solve(covariance + np.diag(noise), covariance[-1])
    exact = mean + gain @ (np.log(series.values) - mean), covariance[-1, -1] - gain @ covariance[-1]
    assert actual == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize("limit", [0.05, 0.1, 0.5])
def test_a_censored_value_moves_the_level_about_as_integration_does(limit, monkeypatch):
    actual, mean, covariance, noise = filter_flat_regime(Series.of([1.0], [limit], [True]), monkeypatch)
    level = np.linspace(-12, 8, 4001)
    weight = stats.norm.pdf(level, mean, covariance[0, 0] ** 0.5) * stats.norm.cdf(np.log(limit), level, noise**0.5)
    exact_mean = np.average(level, weights=weight)
    exact_sd = np.average((level - exact_mean) ** 2, weights=weight) ** 0.5
    assert actual[0] == pytest.approx(exact_mean, abs=0.25 * exact_sd)
    assert 0.8 < actual[1] ** 0.5 / exact_sd < 1.7


def test_merging_keeps_the_moments_of_a_sample():
    rng = np.random.default_rng(1)
    samples = [rng.normal(centre, 1, (size, 2)) @ rng.normal(size=(2, 2)) for centre, size in ((0, 30), (3, 70))]

    def compute_moments(sample):
        (level, covariance), (_, slope) = np.cov(sample.T, bias=True)
        return state_space.RegimeMixture(
            *np.array([len(sample), *sample.mean(axis=0), level, covariance, slope]).reshape(6, 1, 1)
        )

    merged = compute_moments(samples[0])
    state_space.merge_mixtures(merged, compute_moments(samples[1]))
    np.testing.assert_allclose(merged, compute_moments(np.concatenate(samples)))


def test_quantiles_of_mixtures_with_distant_modes_match_a_root_finder():
    rng = np.random.default_rng(2)
    mixture = LogisticMixture(rng.dirichlet([0.3] * 5, 30).T, rng.normal(0, 6, (5, 30)), rng.lognormal(-3, 2, (5, 30)))
    for actual, (weight, centre, variance) in zip(
        mixture.compute_quantiles(QUANTILE_LEVELS), np.transpose(mixture, (2, 0, 1)), strict=True
    ):

        def compute_cdf_error(value, level, weight=weight, centre=centre, variance=variance):
            return weight @ stats.logistic.cdf(value, centre, np.sqrt(3 * variance) / np.pi) - level

        assert actual == pytest.approx(
            [optimize.brentq(compute_cdf_error, -99, 99, (level,)) for level in QUANTILE_LEVELS], abs=1e-8
        )
