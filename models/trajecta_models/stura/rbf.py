"""Reconstruct a curve from scattered values with radial basis functions and Tikhonov regularisation."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from trajecta_models.history import Floats

KERNELS: dict[str, Callable[[Floats], Floats]] = {
    "Gaussian": lambda distance: np.exp(-(distance**2)),
    "inverse multiquadric": lambda distance: 1 / np.sqrt(1 + distance**2),
    "Matérn C2": lambda distance: (1 + distance) * np.exp(-distance),
}
# On times scaled to run from 0 to 1.
SHAPES = (1.0, 3.0, 9.0)
TIKHONOV_WEIGHTS = np.logspace(0, -6, 7)
# A linear kernel is added to every kernel, so that regularisation shrinks toward the trend and not toward zero.
LINE_WEIGHT = 10.0
SAMPLE_TIMES = np.linspace(0, 1, 20)
BATCH_SIZE = 200


def reconstruct_curves(times: Sequence[Floats], values: Sequence[Floats]) -> Floats:
    """Return (curves, SAMPLE_TIMES) values, evenly spaced over each curve's strictly increasing `times`."""
    by_length = defaultdict(list)
    for curve, curve_times in enumerate(times):
        by_length[len(curve_times)].append(curve)
    reconstructed = np.empty((len(times), len(SAMPLE_TIMES)))
    for curves in by_length.values():
        for batch in np.split(curves, range(BATCH_SIZE, len(curves), BATCH_SIZE)):
            batch_times, batch_values = np.array([(times[i], values[i]) for i in batch]).swapaxes(0, 1)
            reconstructed[batch] = _fit_best_kernel(batch_times, batch_values)
    return reconstructed


def build_kernel_matrix(kernel: str, shape: float, rows: Floats, columns: Floats) -> Floats:
    rows, columns = rows[..., :, None], columns[..., None, :]
    return KERNELS[kernel](shape * np.abs(rows - columns)) + LINE_WEIGHT * (1 + 4 * (rows - 0.5) * (columns - 0.5))


def solve_regularised(matrices: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Coefficients and leave-one-out errors, each (curves, values, TIKHONOV_WEIGHTS).

    By Rippa's rule, the error at a value left out is its coefficient over the inverse matrix's diagonal.
    """
    eigenvalues, vectors = np.linalg.eigh(matrices)
    inverse = 1 / (eigenvalues[:, :, None] + TIKHONOV_WEIGHTS)
    coefficients = vectors @ (inverse * (vectors.swapaxes(1, 2) @ values[:, :, None]))
    return coefficients, coefficients / (vectors**2 @ inverse)


def _fit_best_kernel(times: Floats, values: Floats) -> Floats:
    """For each curve, use the kernel, shape and Tikhonov weight that minimize its leave-one-out error."""
    if times.shape[1] == 2:
        return values[:, :1] + SAMPLE_TIMES * np.diff(values)
    scaled = (times - times[:, :1]) / (times[:, -1:] - times[:, :1])
    mean = values.mean(axis=1, keepdims=True)
    errors, candidates = [], []
    for kernel, shape in itertools.product(KERNELS, SHAPES):
        coefficients, loo_errors = solve_regularised(build_kernel_matrix(kernel, shape, scaled, scaled), values - mean)
        errors.append((loo_errors**2).sum(axis=1))
        candidates.append(build_kernel_matrix(kernel, shape, SAMPLE_TIMES, scaled) @ coefficients)
    best = np.concatenate(errors, axis=1).argmin(axis=1)
    return mean + np.concatenate(candidates, axis=2)[np.arange(len(times)), :, best]
