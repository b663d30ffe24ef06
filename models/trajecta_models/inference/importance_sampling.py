"""Adaptive importance sampling with Pareto-smoothed weights (Vehtari and others)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trajecta_models.core.fit import Diagnostics
from trajecta_models.history import Floats
lazy from trajecta_models.inference.libraries import array_stats

# Independent Student-t tails on each axis, since it is individual variance parameters whose posteriors are skewed.
DEGREES_OF_FREEDOM, PROPOSAL_SCALE = 15, 0.97
HEAVY_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class ProposalBatch:
    """Draws from one proposal, with the posterior's log density at each."""

    centre: Floats
    scale_matrix: Floats
    draws: Floats
    log_densities: Floats
    heavy_axis_count: int = 0  # the same in all batches that are pooled, since the density omits its constant

    def compute_log_proposal(self, points: Floats) -> Floats:
        squares = (np.linalg.inv(PROPOSAL_SCALE * self.scale_matrix) @ (points - self.centre).T) ** 2
        log_density = -np.linalg.slogdet(self.scale_matrix).logabsdet
        blocks = np.split(squares, [self.heavy_axis_count])
        for block, degrees in zip(blocks, (HEAVY_DEGREES_OF_FREEDOM, DEGREES_OF_FREEDOM), strict=True):
            # One logarithm for each point, not for each axis. An overflow is a density of 0.
            with np.errstate(over="ignore"):
                log_density -= (degrees + 1) / 2 * np.log(np.prod(1 + block / degrees, axis=0))
        return log_density


def sample_proposal(scale_matrix: Floats, count: int, rng: np.random.Generator, heavy_axis_count: int = 0) -> Floats:
    """Return `count` offsets from the proposal's centre. The first `heavy_axis_count` axes have heavier tails."""
    degrees = np.where(np.arange(len(scale_matrix)) < heavy_axis_count, HEAVY_DEGREES_OF_FREEDOM, DEGREES_OF_FREEDOM)
    return PROPOSAL_SCALE * rng.standard_t(degrees, (count, len(scale_matrix))) @ scale_matrix.T


def compute_importance_weights(batches: Sequence[ProposalBatch]) -> tuple[Floats, Floats, float]:
    """Return the pooled draws of `batches`, their weights against the mixture of all proposals, and Pareto-k."""
    draws = np.vstack([batch.draws for batch in batches])
    mixture = np.logaddexp.reduce([np.log(len(batch.draws)) + batch.compute_log_proposal(draws) for batch in batches])
    log_ratios = np.hstack([batch.log_densities for batch in batches]) - mixture
    # psislw takes negated log ratios, and only finite ones. A draw with no density gets a weight of 0.
    log_weights, pareto_k = array_stats.psislw(np.where(np.isfinite(log_ratios), -log_ratios, 1e300))
    return draws, np.exp(log_weights), float(pareto_k)


def compute_max_pareto_k(draw_count: int) -> float:
    """Return the Pareto-k above which `draw_count` weighted draws are unreliable."""
    return min(1 - 1 / float(np.log10(draw_count)), 0.7)


def compute_weight_diagnostics(
    method: str, pareto_k: float, effective_draws: float, draw_count: int, min_effective_draws: int
) -> Diagnostics:
    problems, max_k = [], compute_max_pareto_k(draw_count)
    # Negated, so that NaN fails.
    if not pareto_k < max_k:
        detail = f"Pareto-k is {pareto_k:.2f}, and must be under {max_k:.2g}"
        problems.append(f"The approximation misses part of the posterior: {detail}.")
    if not effective_draws >= min_effective_draws:
        problems.append(f"Only {effective_draws:.0f} draws count, and {min_effective_draws} or more must.")
    figures = {"pareto_k": pareto_k, "effective_draws": effective_draws}
    return Diagnostics(method, tuple(problems), {name: x for name, x in figures.items() if np.isfinite(x)})


def adapt_proposal(last: ProposalBatch, draws: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the next centre and (inflated) scale: the weighted moments, shrunk to `last` by effective sample size."""
    effective_size, dimension = 1 / (weights @ weights), len(last.centre)
    centre = last.centre + (weights @ draws - last.centre) * effective_size / (effective_size + dimension / 2)
    sample_weight = effective_size / (effective_size + 4 * dimension)
    sample_covariance = (draws - centre).T * weights @ (draws - centre)
    covariance = sample_weight * sample_covariance + (1 - sample_weight) * last.scale_matrix @ last.scale_matrix.T
    return centre, 1.04 * np.linalg.cholesky(covariance)
