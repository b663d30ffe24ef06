"""Quantiles of many mixture distributions at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import erf, erfinv, logit

from trajecta_models.history import Floats

# Far below the solver's tolerance. Without rounding, BLAS would make the last bits depend on the rest of the batch.
_ROUNDING_STEP = 2.0**-26


class Distribution(NamedTuple):
    """A symmetric distribution, whose 2 × CDF − 1 at z standard deviations is a sigmoid of `rate` × z."""

    rate: float
    # Returns the sigmoid and its derivative. It overwrites its argument, since this is most of a forecast's time.
    evaluate: Callable[[Floats], tuple[Floats, Floats]]
    invert: Callable[[Floats], Floats]


def _evaluate_tanh(x: Floats) -> tuple[Floats, Floats]:
    # 2 / (1 + exp(-2x)) - 1 takes half as long as np.tanh.
    with np.errstate(over="ignore"):
        sigmoid = np.exp(np.multiply(x, -2, out=x))
    sigmoid += 1
    np.divide(2, sigmoid, out=sigmoid)
    sigmoid -= 1
    return sigmoid, np.subtract(1, np.square(sigmoid, out=x), out=x)


def _evaluate_erf(x: Floats) -> tuple[Floats, Floats]:
    sigmoid = erf(x)
    return sigmoid, np.exp(np.subtract(np.log(2 / np.sqrt(np.pi)), np.square(x, out=x), out=x), out=x)


LOGISTIC = Distribution(np.pi / np.sqrt(12), _evaluate_tanh, np.arctanh)
NORMAL = Distribution(np.sqrt(0.5), _evaluate_erf, erfinv)


def compute_mixture_quantiles(
    distribution: Distribution, weight: Floats, centre: Floats, variance: Floats, levels: Floats, tolerance: float
) -> Floats:
    """Map (components, cases) to (cases, ascending levels), by bracketed Newton iteration on the log odds.

    Iteration stops after a step of `tolerance` standard deviations, which leaves an error of about `tolerance` squared.
    """
    target = logit(levels)[:, None]
    z_scores, sd = distribution.invert(2 * levels - 1)[:, None] / distribution.rate, np.sqrt(variance)
    mean = (weight * centre).sum(axis=0)
    total_sd = np.sqrt((weight * (variance + (centre - mean) ** 2)).sum(axis=0))
    # Cantelli's inequality brackets each quantile.
    low, high = mean - total_sd * np.exp(-target / 2), mean + total_sd * np.exp(target / 2)
    x = mean + z_scores * total_sd
    quantiles, cases, step_size = x.copy(), np.arange(len(mean)), high - low
    is_active, components = np.ones(x.shape, dtype=bool), np.array([weight, centre, distribution.rate / sd])
    while len(cases):
        weight, centre, rate = components
        deviation = x - centre[:, None]
        sigmoids, derivatives = distribution.evaluate(np.multiply(deviation, rate[:, None], out=deviation))
        signed_cdf = np.einsum("kc,klc->lc", weight, sigmoids).clip(-1 + 1e-15, 1 - 1e-15)
        slope = 2 * np.einsum("kc,klc->lc", weight * rate, derivatives) + 1e-300
        error = 2 * np.arctanh(signed_cdf) - target
        low, high = np.where(error < 0, x, low), np.where(error < 0, high, x)
        step = error * (signed_cdf * signed_cdf - 1) / slope
        is_safe = (x + step >= low) & (x + step <= high) & (np.abs(step) < 0.7 * step_size)
        step = np.where(is_safe, step, (low + high) / 2 - x) * is_active
        quantiles[:, cases] = x = x + step
        step_size = np.abs(step)
        is_unconverged = (step_size > tolerance * total_sd) | (np.abs(error) > 3 * tolerance)
        is_active = np.where(is_safe, is_unconverged, step_size > 1e-11) & (step_size > 0)
        remaining = np.flatnonzero(is_active.any(axis=0))
        if len(remaining) < len(cases):
            cases = cases[remaining]
            arrays = (components, total_sd, x, low, high, step_size, is_active)
            components, total_sd, x, low, high, step_size, is_active = (a.take(remaining, axis=-1) for a in arrays)
    return np.sort(np.rint(quantiles.T / _ROUNDING_STEP) * _ROUNDING_STEP)
