"""The filter against dense covariances, and its moment matching against exact sampling."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_expit

from trajecta_models.duan.data import DesignPoints, ModelStructure, build_cells
from trajecta_models.duan.kalman_filter import FEV1_VIEW, run_filter, run_smoother
from trajecta_models.duan.parameters import PatientDynamics, PolynomialBasis

NOISE, INTERCEPT, PROCESS, LOADING, LOG_ODDS = 0.7, 1.3, 1.5, -0.8, -0.4
PROCESSES = [("ar1", -0.8), ("ar1", 0.6), ("ar1", 0.0), ("brownian", 1.0), (None, 0.0)]
POINTS = DesignPoints(np.repeat(np.arange(5), 15), np.tile(np.arange(1, 16), 5), np.zeros((75, 0)))


def build_dynamics(structure, rho, process=PROCESS):
    values = NOISE, INTERCEPT * structure.intercept, process * bool(structure.process), rho, LOADING
    return PatientDynamics(structure, 1, *np.array(values)[:, None])


def build_means(structure, cells):
    means = np.array([0.0] * structure.fev1 + [LOG_ODDS] * structure.events)
    return np.broadcast_to(means[:, None, None], (len(means), len(cells), 1))


def compute_process_covariance(dynamics, first, second):
    if dynamics.structure.process == "brownian":
        kernel = np.minimum.outer(first.quarter, second.quarter)
    else:
        kernel = dynamics.autocorrelation ** np.abs(first.quarter[:, None] - second.quarter)
    return dynamics.process_variance * kernel * (first.patient[:, None] == second.patient)


def compute_level_covariance(dynamics, first, second):
    shared = dynamics.intercept_variance * (first.patient[:, None] == second.patient)
    return compute_process_covariance(dynamics, first, second) + shared


def compute_dense_fev1(dynamics, visits):
    """The values, their covariance, and their log density without the filter's constant."""
    observed = visits.where(~np.isnan(visits.fev1) & dynamics.structure.fev1)
    covariance = compute_level_covariance(dynamics, observed, observed) + NOISE * np.eye(len(observed))
    density = -(np.linalg.slogdet(covariance)[1] + observed.fev1 @ np.linalg.solve(covariance, observed.fev1)) / 2
    counts = build_cells(visits, dynamics.structure).fev1_count
    return observed, covariance, density + np.log(counts[counts > 0]).sum() / 2


@pytest.mark.parametrize(("process", "rho"), PROCESSES)
def test_fev1_likelihood_equals_the_dense_one(ragged_visits, process, rho):
    structure = ModelStructure(process, events=False)
    dynamics, cells = build_dynamics(structure, rho), build_cells(ragged_visits, structure)
    result = run_filter(dynamics, cells, build_means(structure, cells))
    assert result.log_likelihood[0] == pytest.approx(compute_dense_fev1(dynamics, ragged_visits)[2], abs=1e-10)


@pytest.mark.parametrize(("process", "rho"), PROCESSES)
def test_smoother_equals_the_dense_conditional_before_among_and_after_the_visits(ragged_visits, process, rho):
    structure = ModelStructure(process, events=False)
    dynamics, cells = build_dynamics(structure, rho), build_cells(ragged_visits, structure)
    mean, variance = run_smoother(dynamics, cells, build_means(structure, cells), POINTS).project_onto(FEV1_VIEW)

    observed, covariance, _ = compute_dense_fev1(dynamics, ragged_visits)
    cross = compute_level_covariance(dynamics, POINTS, observed)
    expected = compute_level_covariance(dynamics, POINTS, POINTS) - cross @ np.linalg.solve(covariance, cross.T)
    np.testing.assert_allclose(mean[:, 0], cross @ np.linalg.solve(covariance, observed.fev1), atol=1e-10)
    np.testing.assert_allclose(variance[:, 0], np.diag(expected), atol=1e-10)


@pytest.mark.parametrize("fev1", [True, False])
@pytest.mark.parametrize(
    ("process", "rho", "variance"), [("ar1", -0.8, 1.5), ("ar1", 0.9, 3.0), ("brownian", 1.0, 0.3)]
)
def test_moment_matching_agrees_with_exact_sampling(ragged_visits, process, rho, variance, fev1):
    """Given FEV1 the process is exactly normal, so its draws need only be weighted by the events' likelihood."""
    structure = ModelStructure(process).with_outcomes(fev1=fev1, events=True)
    dynamics, cells = build_dynamics(structure, rho, variance), build_cells(ragged_visits, structure)
    observed, covariance, log_likelihood = compute_dense_fev1(dynamics, ragged_visits)
    state, rng = run_smoother(dynamics, cells, build_means(structure, cells), POINTS), np.random.default_rng(1)

    for patient in range(4):
        mask = POINTS.patient == patient
        points, event_visits = (
            POINTS.where(mask),
            ragged_visits.where((ragged_visits.patient == patient) & ~np.isnan(ragged_visits.event)),
        )
        cross = compute_process_covariance(dynamics, points, observed)
        gain = np.linalg.solve(covariance, cross.T).T
        conditional_covariance = compute_process_covariance(dynamics, points, points) - gain @ cross.T
        draws = rng.multivariate_normal(gain @ observed.fev1, conditional_covariance, 100_000, method="cholesky")
        log_odds = LOG_ODDS + LOADING * draws[:, event_visits.quarter - 1]
        weights = np.exp(log_expit(log_odds * (2 * event_visits.event - 1)).sum(axis=1))
        log_likelihood += np.log(weights.mean())
        mean = np.average(draws, axis=0, weights=weights)
        sd = np.sqrt(np.average((draws - mean) ** 2, axis=0, weights=weights))
        np.testing.assert_allclose((state.first[1, mask, 0] - mean) / sd, 0, atol=0.06)
        np.testing.assert_allclose(np.sqrt(state.second[1, 1, mask, 0]), sd, rtol=0.04)
    result = run_filter(dynamics, cells, build_means(structure, cells))
    assert result.log_likelihood[0] == pytest.approx(log_likelihood, abs=0.05)


def test_cells_keep_every_value_and_split_a_quarter_with_many_outcomes(ragged_visits):
    cells = build_cells(ragged_visits, ModelStructure("ar1"))
    assert cells.fev1_count.sum() == 15
    assert (cells.yes_count.sum(), cells.no_count.sum()) == (
        np.sum(ragged_visits.event == 1),
        np.sum(ragged_visits.event == 0),
    )
    assert (cells.yes_count + cells.no_count)[(cells.patient == 1) & (cells.quarter == 2)].tolist() == [3, 3]
    pooled = build_cells(ragged_visits, replace(ModelStructure(None), intercept=False))
    assert pooled.quarter.tolist() == np.unique(ragged_visits.quarter).tolist()


@pytest.mark.parametrize("decay", [1e-4, 0.02, 3.0])
def test_a_full_basis_gives_the_squared_exponential_kernel(decay):
    basis, lags = PolynomialBasis.from_quarters(30, 39, 10), np.arange(10)
    covariance = (basis.compute_lag_products() @ np.exp(-decay * lags**2)).reshape(10, 10)
    expected = np.exp(-decay * (lags[:, None] - lags) ** 2)
    np.testing.assert_allclose(basis.polynomials @ covariance @ basis.polynomials.T, expected, atol=1e-12)


def test_curve_extrapolation_equals_the_gaussian_process_conditional():
    basis, inside, outside = (
        PolynomialBasis.from_quarters(30, 35, 6),
        np.arange(30, 36),
        np.array([25, 29, 36, 40, 200]),
    )
    values, draws = np.array([1.0, 1.4, 1.1, 0.2, -0.3, 0.1]), 20
    curves = basis.compute_curves(
        np.tile(basis.polynomials.T @ values, (draws, 1)), np.full(draws, 4.0), np.full(draws, 0.1)
    )

    cross, inner_covariance = (4 * np.exp(-0.1 * (quarters[:, None] - inside) ** 2) for quarters in (outside, inside))
    gain = np.linalg.solve(inner_covariance, cross.T).T
    np.testing.assert_allclose(curves[inside, 0], values, atol=1e-9)
    np.testing.assert_allclose(curves[outside].mean(axis=1), gain @ values, atol=1e-4)
    np.testing.assert_allclose(curves[outside].var(axis=1), 4 - np.sum(gain * cross, axis=1), atol=1e-4)
