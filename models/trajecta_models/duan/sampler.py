"""Sample the posterior of joint.stan by adaptive importance sampling, with NUTS when that fails its diagnostics."""

import numpy as np

from trajecta_models.core.fit import Diagnostics
from trajecta_models.duan.data import ModelStructure, QuarterlyVisits, build_cells
from trajecta_models.duan.nuts import NutsSampler
from trajecta_models.duan.parameters import PolynomialBasis, PosteriorDraws
from trajecta_models.duan.proposal import Component, build_initial_mixture, fit_mixture
from trajecta_models.duan.stan_program import PROGRAM_PATH, StanProgram, fit_laplace
from trajecta_models.history import Floats
from trajecta_models.inference import cmdstan, importance_sampling
from trajecta_models.inference.importance_sampling import ProposalBatch, sample_proposal
from trajecta_models.model import ProgressCallback, ignore_progress

# A density costs a sixth of a gradient, so all rounds together cost about half of the shortest NUTS run.
DRAWS_BY_ROUND = (1500, 1500, 2000, 3000, 4000, 6000, 8000, 12_000)
# Pareto-k cannot detect a region that no draw has reached, so the proposal is refitted twice before any result.
MIN_ROUND_COUNT = 3
RESAMPLED_DRAW_COUNT = 1000


def sample_posterior(
    structure: ModelStructure, visits: QuarterlyVisits, seed: int = 1, progress: ProgressCallback = ignore_progress
) -> PosteriorDraws:
    """The draws include Stan's `log_likelihood`. If Stan fails, `draws` is empty and the diagnostics report it."""
    cells, rng = build_cells(visits, structure), np.random.default_rng(seed)
    basis = PolynomialBasis.from_quarters(int(visits.quarter.min()), int(visits.quarter.max()), structure.curve_terms)
    progress("Preparing the model")
    cmdstan.load_stan_model(PROGRAM_PATH)
    progress("Finding the mode")
    try:
        program, mode, covariance = fit_laplace(structure, basis, cells)
        progress("Sampling")
        if posterior := _run_importance_sampling(program, mode, covariance, rng):
            return posterior
        progress("Sampling with NUTS")
        return NutsSampler(program, mode, covariance, rng).sample_posterior()
    except RuntimeError:
        return PosteriorDraws(structure, basis, {}, Diagnostics("NUTS", ("Stan could not sample this cohort.",)))


def _run_importance_sampling(
    program: StanProgram, mode: Floats, covariance: Floats, rng: np.random.Generator
) -> PosteriorDraws | None:
    """Add rounds of draws until the diagnostics pass, with the effective sample size of NUTS. Otherwise return None."""
    hyperparameter_count, batches = len(mode) - program.weight_count, []
    curve_count, rough_decay = program.structure.outcome_count, program.data["decay_knee"]
    components = build_initial_mixture(mode, covariance, hyperparameter_count, curve_count, rough_decay)
    for round_count, draw_count in enumerate(DRAWS_BY_ROUND, 1):
        batches += _sample_components(program, components, draw_count, rng)
        # An exception in Stan makes every density of its run NaN.
        if any(np.isnan(batch.log_densities).all() for batch in batches):
            return None
        draws, weights, pareto_k = importance_sampling.compute_importance_weights(batches)
        diagnostics = importance_sampling.compute_weight_diagnostics(
            "importance sampling", pareto_k, float(1 / (weights @ weights)), len(draws), cmdstan.MIN_EFFECTIVE_DRAWS
        )
        if round_count >= MIN_ROUND_COUNT and diagnostics.passed:
            # Systematic resampling, shuffled so that any subset of the result is a sample too.
            positions = (np.arange(RESAMPLED_DRAW_COUNT) + rng.random()) / RESAMPLED_DRAW_COUNT
            rows = rng.permutation(np.cumsum(weights[:-1]).searchsorted(positions))
            results = program.compute_results(draws[rows])
            return PosteriorDraws(program.structure, program.basis, program.parse_results(results), diagnostics)
        components = fit_mixture(draws, weights, hyperparameter_count, rng)
    return None


def _sample_components(
    program: StanProgram, components: list[Component], draw_count: int, rng: np.random.Generator
) -> list[ProposalBatch]:
    total = sum(component.fraction for component in components)
    heavy_count = len(components[0].centre) - program.weight_count
    parts = [
        centre + sample_proposal(scale_matrix, round(draw_count * fraction / total), rng, heavy_count)
        for fraction, centre, scale_matrix in components
    ]
    densities = np.split(program.compute_log_densities(np.vstack(parts)), np.cumsum([len(part) for part in parts[:-1]]))
    return [
        ProposalBatch(component.centre, component.scale_matrix, part, log_densities, heavy_count)
        for component, part, log_densities in zip(components, parts, densities, strict=True)
    ]
