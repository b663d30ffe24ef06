"""The importance sampler's proposal: a mixture, refitted after each round to the weighted draws so far.

A point holds the hyperparameters and then the whitened curve weights. Only the hyperparameters are far from normal, so
they alone assign draws to components. Within a component the curve weights are linear in them, with independent errors.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from trajecta_models.history import Floats

COMPONENT_COUNT, EM_STEP_COUNT = 4, 8
MIN_COMPONENT_FRACTION = 0.05
# Importance weights are tempered up to this effective sample size, so that a few draws cannot collapse the proposal.
MIN_ADAPTATION_DRAWS = 200
# A component's estimates are shrunk to those of all draws, with the weight of this many effective draws.
PRIOR_DRAW_COUNT = 15
# A regression estimate whose square is under this multiple of its sampling variance is set to zero.
SHRINKAGE_THRESHOLD = 3.0
# Factors on the hyperparameters' SDs: in a fitted component, and in the wide component of the first round.
FITTED_INFLATION, INITIAL_INFLATION = 1.0, 1.4


class Component(NamedTuple):
    fraction: float  # of a round's draws, before normalization
    centre: Floats
    scale_matrix: Floats


class _Regression(NamedTuple):
    """The curve weights given the hyperparameters."""

    intercept: Floats
    slopes: Floats  # (hyperparameters, curve weights)
    variances: Floats


def build_initial_mixture(
    mode: Floats, covariance: Floats, hyperparameter_count: int, curve_count: int, rough_decay: float
) -> list[Component]:
    """Return the Laplace approximation, a wider copy, and a copy for each curve with its decay at `rough_decay`.

    A small cohort can have a second mode with a rough curve, which draws about the first would not reach.
    """
    scale_matrix = np.linalg.cholesky(covariance)
    indices = np.arange(len(mode))
    wide_scale_matrix = scale_matrix * np.where(indices < hyperparameter_count, INITIAL_INFLATION, 1)
    decay_indices = range(hyperparameter_count - curve_count, hyperparameter_count)
    rough = [Component(0.5, np.where(indices == index, rough_decay, mode), scale_matrix) for index in decay_indices]
    return [Component(1, mode, scale_matrix), Component(1, mode, wide_scale_matrix), *rough]


def fit_mixture(draws: Floats, weights: Floats, hyperparameter_count: int, rng: np.random.Generator) -> list[Component]:
    inputs, outputs = np.split(draws, [hyperparameter_count], axis=1)
    weights, output_count = _temper_weights(weights), outputs.shape[1]
    standard_normal = _Regression(
        np.zeros(output_count), np.zeros((hyperparameter_count, output_count)), np.ones(output_count)
    )
    pooled = _fit_regression(inputs, outputs, weights, *_compute_moments(inputs, weights), standard_normal)
    components = []
    for fraction, row_weights, mean, covariance in _fit_clusters(inputs, weights, rng):
        regression = _fit_regression(inputs, outputs, row_weights, mean, covariance, pooled)
        root = FITTED_INFLATION * np.linalg.cholesky(covariance)
        scale_matrix = np.diag(np.append(np.zeros(hyperparameter_count), np.sqrt(regression.variances)))
        scale_matrix[:, :hyperparameter_count] = np.vstack([root, regression.slopes.T @ root])
        centre = np.append(mean, regression.intercept + mean @ regression.slopes)
        components.append(Component(max(fraction, MIN_COMPONENT_FRACTION), centre, scale_matrix))
    return components


def _temper_weights(weights: Floats) -> Floats:
    for power in np.linspace(1, 0, 21):
        tempered = weights**power / np.sum(weights**power)
        if tempered @ tempered * MIN_ADAPTATION_DRAWS <= 1:
            break
    return tempered


def _compute_moments(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = weights @ points
    return mean, (points - mean).T * weights @ (points - mean)


def _whiten_points(points: Floats, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """Return the whitened points, and the triangular matrix that whitens them."""
    matrix = np.linalg.inv(np.linalg.cholesky(covariance)).T
    return (points - mean) @ matrix, matrix


def _fit_clusters(
    points: Floats, weights: Floats, rng: np.random.Generator
) -> list[tuple[float, Floats, Floats, Floats]]:
    """Fit a normal mixture by weighted EM. Return each cluster's fraction, row weights, mean and covariance."""
    pooled_mean, pooled_covariance = _compute_moments(points, weights)
    starts = (pooled_mean + rng.choice(points, COMPONENT_COUNT, replace=False, p=weights)) / 2
    clusters = [(1.0, weights, start, pooled_covariance) for start in starts]
    for _ in range(EM_STEP_COUNT):
        log_densities = []
        for fraction, _, mean, covariance in clusters:
            whitened, matrix = _whiten_points(points, mean, covariance)
            log_densities.append(np.log(fraction * matrix.diagonal().prod()) - np.vecdot(whitened, whitened) / 2)
        clusters = []
        for shares in softmax(log_densities, axis=0) * weights + np.finfo(float).tiny:
            row_weights = shares / shares.sum()
            mean, covariance = _compute_moments(points, row_weights)
            sample_weight = 1 / (1 + PRIOR_DRAW_COUNT * row_weights @ row_weights)
            covariance = sample_weight * covariance + (1 - sample_weight) * pooled_covariance
            clusters.append((shares.sum(), row_weights, mean, covariance))
    return clusters


def _fit_regression(
    inputs: Floats, outputs: Floats, weights: Floats, mean: Floats, covariance: Floats, prior: _Regression
) -> _Regression:
    """Return `prior`, changed only where the weighted draws differ from it by more than their sampling error."""
    whitened, matrix = _whiten_points(inputs, mean, covariance)
    features, inverse_size = np.column_stack([np.ones(len(inputs)), whitened]), weights @ weights
    residuals = outputs - prior.intercept - inputs @ prior.slopes
    gram = features.T * weights @ features + PRIOR_DRAW_COUNT * inverse_size * np.eye(features.shape[1])
    changes = np.linalg.solve(gram, features.T * weights @ residuals)
    changes = _shrink_estimates(changes, inverse_size * weights @ (residuals - features @ changes) ** 2)
    log_ratios = np.log(weights @ (residuals - features @ changes) ** 2 / prior.variances)
    variances, slopes = prior.variances * np.exp(_shrink_estimates(log_ratios, 2 * inverse_size)), matrix @ changes[1:]
    return _Regression(prior.intercept + changes[0] - mean @ slopes, prior.slopes + slopes, variances)


def _shrink_estimates(estimates: Floats, sampling_variance: Floats) -> Floats:
    """The non-negative garrote."""
    threshold = SHRINKAGE_THRESHOLD * sampling_variance
    return estimates * (1 - threshold / np.maximum(estimates**2, threshold))
