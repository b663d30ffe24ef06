"""Fit the paper's Gompertz curve to the RBF reconstruction of each growth period."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trajecta_models.history import Series
from trajecta_models.stura.parameters import CurveBounds, GompertzCurve, UnknownCount
from trajecta_models.stura.rbf import SAMPLE_TIMES, reconstruct_curves
from trajecta_models.stura.swarms import Float32s, SearchSettings, SwarmOptimizer

# The paper's value, for both cm and ng/mL.
FIXED_CAPACITY = 200.0
# By the number of unknowns: the swarm size and the number of cost evaluations.
SEARCH_BUDGETS = {1: (12, 420), 2: (24, 2400)}
# The search scale for the rate is linear up to about this value, and logarithmic above it.
LINEAR_RATE_SCALE = 0.02
BATCH_SIZE = 500
# Longer series are averaged down to this many values, since the reconstruction's cost is cubic.
MAX_VALUES = 64


class CurveTargets(NamedTuple):
    """The reconstructed curves that the swarms fit. The last axis of every array indexes the curve."""

    years: Float32s  # (samples, 1, curves), since the first value
    values: Float32s  # the same shape
    first_log: Float32s
    fixed_log_capacity: Float32s
    bounds: CurveBounds

    def decode_position(self, position: Float32s) -> tuple[Float32s, Float32s]:
        """Return the rate and the log capacity at `position` in the unit cube."""
        low, high = np.arcsinh(np.array(self.bounds[:2]) / LINEAR_RATE_SCALE).tolist()
        rate = LINEAR_RATE_SCALE * np.sinh(low + (high - low) * position[0])
        if len(position) == 1:
            return rate, self.fixed_log_capacity
        max_log_capacity = np.maximum(np.float32(np.log(self.bounds.max_capacity)), self.fixed_log_capacity)
        return rate, self.first_log + (max_log_capacity - self.first_log) * position[1]

    def compute_squared_error(self, position: Float32s) -> Float32s:
        rate, log_capacity = self.decode_position(position)
        # In place and in single precision, since this dominates the run time.
        curve = self.years * -rate
        np.exp(np.minimum(curve, 30, out=curve), out=curve)
        curve *= self.first_log - log_capacity
        curve += log_capacity
        np.exp(np.maximum(curve, -30, out=curve), out=curve)
        curve -= self.values
        curve *= curve
        return curve.sum(axis=0)


def fit_curves(
    periods: Sequence[Series], swarm: SwarmOptimizer, bounds: CurveBounds, unknowns: UnknownCount, seed: int
) -> list[GompertzCurve]:
    """Each period has positive values at two or more different times."""
    search = SearchSettings(unknowns, *SEARCH_BUDGETS[unknowns], seed)
    curves: list[GompertzCurve] = []
    for start in range(0, len(periods), BATCH_SIZE):
        batch = [_downsample_period(period) for period in periods[start : start + BATCH_SIZE]]
        targets = build_targets(batch, bounds)
        rates, log_capacities = targets.decode_position(swarm(targets.compute_squared_error, len(batch), search))
        for period, rate, capacity in zip(batch, rates.tolist(), np.exp(log_capacities).tolist(), strict=True):
            first_value = float(period.values[0])
            final_capacity = _get_fixed_capacity(period) if unknowns == 1 else max(capacity, first_value)
            curves.append(GompertzCurve(float(period.times[0]), first_value, rate, final_capacity))
    return curves


def build_targets(periods: Sequence[Series], bounds: CurveBounds) -> CurveTargets:
    reconstructed = reconstruct_curves([period.times for period in periods], [period.values for period in periods])
    years = SAMPLE_TIMES[:, None] * [period.times[-1] - period.times[0] for period in periods]
    log_first_values = np.log([period.values[0] for period in periods]).astype(np.float32)
    log_capacities = np.log([_get_fixed_capacity(period) for period in periods]).astype(np.float32)
    target_values = np.ascontiguousarray(reconstructed.T, dtype=np.float32)[:, None]
    return CurveTargets(years.astype(np.float32)[:, None], target_values, log_first_values, log_capacities, bounds)


def _get_fixed_capacity(period: Series) -> float:
    """A curve cannot rise to a value above its capacity."""
    return max(FIXED_CAPACITY, 1.02 * float(period.values.max()))


def _downsample_period(period: Series) -> Series:
    """Average the values at equal times, and reduce `period` to at most MAX_VALUES."""
    times, group = np.unique(period.times, return_inverse=True)
    if len(times) == len(period) <= MAX_VALUES:
        return period
    if len(times) > MAX_VALUES:
        # Rounded up, so that the first time, which anchors the curve, is not averaged.
        group = -(-group * (MAX_VALUES - 1) // (len(times) - 1))
    counts = np.bincount(group)
    return Series.of(np.bincount(group, period.times) / counts, np.bincount(group, period.values) / counts)
