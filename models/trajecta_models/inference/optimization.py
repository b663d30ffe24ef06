"""Point estimates: posterior modes, and weighted regressions with a ridge `penalty` toward `prior_mean`.

The mode is that of parameters with a standard normal prior, by SciPy's trust-region Newton method.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, ndtri

from trajecta_models.core.forecast import QUANTILE_LEVELS
from trajecta_models.history import Floats
lazy from trajecta_models.inference.libraries import optimize

# Maps a point to the log likelihood and its scores: the (patients, parameters) derivatives.
Objective = Callable[[Floats], tuple[float, Floats]]

SECANT_MEMORY = 6
MIN_RADIUS = 0.001  # of the trust region, in prior SDs


class Iterate(NamedTuple):
    point: Floats
    log_posterior: float
    gradient: Floats
    information: Floats  # the outer product of the scores, plus the prior's precision
    hessian: Floats  # of the negative log posterior

    @property
    def expected_gain(self) -> float:
        """The gain in log posterior that a Newton step predicts."""
        return float(self.gradient @ np.linalg.solve(self.hessian, self.gradient) / 2)


def find_mode(
    objective: Objective, start: Floats, get_tolerance: Callable[[float], float], max_radius: float, max_steps: int
) -> tuple[Iterate, float, int]:
    """Return the best iterate, its gain in log posterior over `start`, and the step count.

    The search ends when the expected gain is under `get_tolerance(gain)`.
    """
    secants: list[tuple[Floats, Floats]] = []
    first = best = latest = _evaluate(objective, start)

    def get_iterate(point: Floats) -> Iterate:
        """SciPy requests the value and the Hessian separately, but one call of `objective` gives both."""
        nonlocal best, latest
        if np.array_equal(point, best.point):
            return best
        if not np.array_equal(point, latest.point):
            latest = _evaluate(objective, point)
            secants.append((point - best.point, best.gradient - latest.gradient))
            best = _correct_hessian(latest if latest.log_posterior > best.log_posterior else best, secants)
        return best if np.array_equal(point, best.point) else latest._replace(hessian=best.hessian)

    def is_finished() -> bool:
        tolerance = get_tolerance(best.log_posterior - first.log_posterior)
        return len(secants) >= max_steps or not best.expected_gain > tolerance

    def check_step(_: Floats) -> None:
        if is_finished() or latest.log_posterior < best.log_posterior:
            raise StopIteration

    # SciPy would keep its Hessian after a rejected step. A restart lets it use that step's secant.
    radius = 0.999 * max_radius
    while radius > MIN_RADIUS and not is_finished():
        optimize.minimize(
            lambda point: (-get_iterate(point).log_posterior, -get_iterate(point).gradient),
            best.point,
            method="trust-exact",
            jac=True,
            hess=lambda point: get_iterate(point).hessian,
            callback=check_step,
            options={"initial_trust_radius": radius, "max_trust_radius": max_radius, "eta": 0},
        )
        radius = min(float(np.linalg.norm(latest.point - best.point)), max_radius) / 2
    return best, best.log_posterior - first.log_posterior, len(secants)


def _evaluate(objective: Objective, point: Floats) -> Iterate:
    log_likelihood, scores = objective(point)
    centred = scores - scores.mean(axis=0)
    information = centred.T @ centred + np.eye(len(point))
    log_posterior = float(log_likelihood - point @ point / 2) if np.isfinite(log_likelihood + scores.sum()) else -np.inf
    return Iterate(point, log_posterior, scores.sum(axis=0) - point, information, information)


def _correct_hessian(iterate: Iterate, secants: list[tuple[Floats, Floats]]) -> Iterate:
    """The outer product is accurate only for a large cohort and a correctly specified model, so BFGS corrects it."""
    bfgs = optimize.BFGS(min_curvature=0.1, init_scale=iterate.information)
    bfgs.initialize(len(iterate.point), "hess")
    for step, change in secants[-SECANT_MEMORY:]:
        # BFGS skips a secant of negative curvature, which replaces one that is not finite.
        bfgs.update(step, change if np.isfinite(change).all() else -step)
    return iterate._replace(hessian=bfgs.get_matrix())


NORMAL_QUANTILES = ndtri(QUANTILE_LEVELS)
SMOOTHING = 0.1
MAX_JOINT_RESIDUALS = 50_000  # of the quantile levels that are solved together, which bounds the memory


def compute_softplus(x: Floats) -> tuple[Floats, Floats]:
    """Return log(1 + exp(x)) and its derivative, several times as fast as np.logaddexp and expit."""
    # The clip avoids overflow, and subnormal numbers, which are slow.
    odds = np.exp(clipped := x.clip(-40, 40))
    total = 1 + odds
    return np.log(total) + np.maximum(x - clipped, 0), odds / total


def fit_quantile_regression(
    features: Floats, outcome: Floats, weights: Floats, prior_mean: Floats, penalty: Floats
) -> Floats:
    """Return (features, QUANTILE_LEVELS) coefficients. `outcome` has an SD near 1, and is (cases,) or (levels, cases).

    The pinball loss, smoothed over SMOOTHING, is the loss of a logistic regression whose outcome is the quantile level.
    """
    offsets = np.broadcast_to(np.ascontiguousarray(-outcome / SMOOTHING), (len(QUANTILE_LEVELS), len(features)))
    # The data carry less information about an outer quantile, so its penalty is scaled down too.
    penalties = np.outer(np.exp(-(NORMAL_QUANTILES**2) / 2), penalty)
    features, weights, levels = features / SMOOTHING, weights * SMOOTHING, QUANTILE_LEVELS[:, None]
    coefficients, step = np.empty(prior_mean.T.shape), max(MAX_JOINT_RESIDUALS // max(len(features), 1), 1)
    for start in range(0, len(levels), step):
        rows = slice(start, start + step)
        prior = prior_mean.T[rows], penalties[rows]
        coefficients[rows] = fit_logistic_regression(features, levels[rows], weights, *prior, offsets[rows])[0]
    return coefficients.T


def fit_logistic_regression(
    features: Floats, outcome: ArrayLike, weights: Floats, prior_mean: Floats, penalty: Floats, offset: ArrayLike = 0
) -> tuple[Floats, Floats]:
    """Return the coefficients, shaped as `prior_mean`, and their covariance.

    Each row of a two-dimensional `prior_mean` and `penalty` is a separate regression on `features`. They are solved
    together, since SciPy's overhead for each step exceeds a small cohort's arithmetic.
    """
    by_feature, means, penalties = np.ascontiguousarray(features.T), prior_mean.ravel(), penalty.ravel()

    def compute_log_odds(coefficients: Floats) -> Floats:
        return coefficients.reshape(-1, len(by_feature)) @ by_feature + offset

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        log_odds, deviation = compute_log_odds(coefficients), coefficients - means
        softplus, probabilities = compute_softplus(log_odds)
        loss = ((softplus - outcome * log_odds) @ weights).sum() + penalties @ deviation**2 / 2
        return loss, (weights * (probabilities - outcome) @ features).ravel() + penalties * deviation

    def compute_hessian(coefficients: Floats) -> Floats:
        probabilities = expit(compute_log_odds(coefficients))
        hessian, size = np.diag(penalties).astype(float), len(by_feature)
        # scipy.linalg.block_diag would take longer than the products.
        for start, row in zip(itertools.count(0, size), weights * probabilities * (1 - probabilities), strict=False):
            hessian[start : start + size, start : start + size] += by_feature * row @ features
        return hessian

    result = optimize.minimize(compute_loss, means, method="dogleg", jac=True, hess=compute_hessian, tol=1e-6)
    return result.x.reshape(prior_mean.shape), np.linalg.inv(result.hess)
