"""joint.stan against NumPy and the paper's priors, and the recovery of known parameters."""

import tempfile
from dataclasses import replace

import cmdstanpy
import numpy as np
import pytest
from scipy import stats

from trajecta_models.duan import nuts, sampler
from trajecta_models.duan.data import ModelStructure, QuarterlyVisits, build_cells
from trajecta_models.duan.kalman_filter import run_filter
from trajecta_models.duan.parameters import JITTER, STORED_KEYS_BY_STAN_NAME, PatientDynamics, PolynomialBasis
from trajecta_models.duan.simulate import FEV1_CURVE, LOG_ODDS_CURVE, SIMULATION_STRUCTURE, simulate_patients
from trajecta_models.duan.stan_program import StanProgram, compute_initial_values
from trajecta_models.inference import importance_sampling

STRUCTURES = {
    "ar1": ModelStructure("ar1"),
    "as simulated": SIMULATION_STRUCTURE,
    "inverse gamma": ModelStructure("ar1", inverse_gamma_noise=True),
    "brownian": ModelStructure("brownian"),
    "population": ModelStructure(None, intercept=False),
    "intercept": ModelStructure(None),
    "fev1 alone": ModelStructure("ar1", events=False),
    "events alone": ModelStructure("ar1", intercept=False, fev1=False),
    "events alone, brownian": ModelStructure("brownian", intercept=False, fev1=False),
    "logistic": ModelStructure(None, intercept=False, fev1=False),
}


def compute_log_prior(structure, basis, data, named):
    """The paper's priors, on the parameters as the paper writes them."""
    scales = [named["process_variance"]] * bool(structure.process) + [*named["curve_variance"], *named["curve_decay"]]
    total = stats.halfcauchy(scale=5).logpdf(scales).sum()
    if structure.intercept:
        total += stats.gamma(2, scale=200).logpdf(named["intercept_variance"])
    if structure.fev1:
        noise = stats.invgamma(2) if structure.inverse_gamma_noise else stats.halfcauchy(scale=5)
        total += noise.logpdf(named["noise_variance"])
    lags = np.arange(basis.quarter_count)[:, None] - np.arange(basis.quarter_count)
    for k, weights in enumerate(named["weights"].reshape(structure.outcome_count, -1)):
        kernel = basis.polynomials.T @ np.exp(-named["curve_decay"][k] * lags**2) @ basis.polynomials
        covariance = named["curve_variance"][k] * (kernel + JITTER * np.eye(basis.term_count))
        total += stats.multivariate_normal(cov=covariance).logpdf(weights[: basis.term_count])
        total += stats.norm(scale=data["effect_sd"][k]).logpdf(weights[basis.term_count :]).sum()
    return total


@pytest.mark.parametrize("structure", STRUCTURES.values(), ids=STRUCTURES)
def test_stan_is_the_numpy_likelihood_times_the_papers_priors(ragged_visits, structure):
    """At random points, with the Jacobian of Stan's coordinates taken by finite differences."""
    visits = QuarterlyVisits(**vars(ragged_visits) | {"covariates": ragged_visits.patient[:, None] % 2 - 0.5})
    cells, basis, rng = (
        build_cells(visits, structure),
        PolynomialBasis.from_quarters(1, 12, 3),
        np.random.default_rng(2),
    )
    free, point = compute_initial_values(structure, basis, cells)
    program = StanProgram.whiten_at(structure, basis, cells, free, point)
    perturbations = 1e-6 * np.vstack([np.zeros(len(free)), np.eye(len(free))])
    points = free + rng.normal(0, 0.5, (3, 1, len(free))) + perturbations

    differences = []
    for results in np.split(program.compute_results(np.vstack(points)), len(points)):
        draws = program.parse_results(results)
        means = basis.build_design(cells) @ draws["weights"].transpose(1, 2, 0)
        log_likelihood = run_filter(PatientDynamics.from_draws(structure, basis, draws), cells, means).log_likelihood
        np.testing.assert_allclose(draws["log_likelihood"], log_likelihood, atol=1e-9)

        natural = np.column_stack([draws[key].reshape(len(results), -1) for key in STORED_KEYS_BY_STAN_NAME.values()])
        jacobian = (natural[1:] - natural[0])[:, np.ptp(natural, axis=0) > 0] / 1e-6
        prior = compute_log_prior(structure, basis, program.data, {name: values[0] for name, values in draws.items()})
        differences.append(results[0, 0] - log_likelihood[0] - prior - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(differences) < 1e-3


def assert_recovered(draws, truth):
    assert np.all(np.abs(draws.mean(axis=0) - truth) < 3.5 * draws.std(axis=0))


def test_known_parameters_and_curves_are_recovered():
    fit = sampler.sample_posterior(SIMULATION_STRUCTURE, simulate_patients(-0.7, 0.5, seed=5, subject_count=24).visits)
    assert fit.diagnostics.passed
    for name, truth, max_sd in [("autocorrelation", -0.7, 0.05), ("loading", 0.5, 0.15), ("process_variance", 1, 0.15)]:
        assert_recovered(fit.draws[name], truth)
        assert fit.draws[name].std() < max_sd
    for outcome, truth in enumerate([FEV1_CURVE, LOG_ODDS_CURVE]):
        assert_recovered(fit.draws["weights"][:, outcome] @ fit.basis.polynomials.T, truth)


def test_nuts_is_the_fallback_for_importance_sampling_and_agrees_with_it(monkeypatch):
    structure = replace(SIMULATION_STRUCTURE, curve_terms=4)
    visits = simulate_patients(-0.7, 0.5, seed=3, subject_count=8).visits
    weighted = sampler.sample_posterior(structure, visits)
    monkeypatch.setattr(importance_sampling, "compute_max_pareto_k", lambda _: -np.inf)
    monkeypatch.setattr(sampler, "DRAWS_BY_ROUND", (200, 200, 200))
    exact = sampler.sample_posterior(structure, visits)
    assert (weighted.diagnostics.method, weighted.diagnostics.passed) == ("importance sampling", True)
    assert (exact.diagnostics.method, exact.diagnostics.passed) == ("NUTS", True)
    assert set(exact.diagnostics.figures) == {"r_hat", "bulk_ess", "tail_ess", "divergences"}
    # With 400 effective draws on each side, a fraction has a standard error of at most 0.035.
    levels = np.array([0.1, 0.5, 0.9])
    for name in exact.draws.keys() - {"intercept_variance"}:
        draws = exact.draws[name]
        fractions = (weighted.draws[name][:, None] < np.quantile(draws, levels, axis=0)).mean(axis=0)
        assert (np.abs(fractions.T - levels) < 3.5 * np.sqrt(2 * levels * (1 - levels) / 400)).all(), name


def test_a_run_that_is_too_short_fails_its_diagnostics(ragged_visits, monkeypatch):
    monkeypatch.setattr(sampler, "DRAWS_BY_ROUND", (100, 100, 100))
    monkeypatch.setattr(nuts, "INITIAL_DRAWS", 30)
    monkeypatch.setattr(nuts, "MAX_CELL_STEPS", 0)
    assert "Too few effective draws" in " ".join(
        sampler.sample_posterior(STRUCTURES["population"], ragged_visits).diagnostics.problems
    )


def test_stans_files_are_private_and_removed_even_when_it_fails(ragged_visits, monkeypatch, tmp_path):
    modes = []

    def raise_error(model, data, **settings):
        modes.append(data.parent.stat().st_mode & 0o777)
        raise RuntimeError(data.read_text())

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cmdstanpy.CmdStanModel, "optimize", raise_error)
    assert sampler.sample_posterior(STRUCTURES["ar1"], ragged_visits).diagnostics.problems == (
        "Stan could not sample this cohort.",
    )
    assert modes == [0o700]
    assert not list(tmp_path.iterdir())
