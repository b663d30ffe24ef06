"""Particle swarm optimization and cuckoo search, vectorized over curves.

Positions are (unknowns, swarm_size, curves) in the unit cube, and costs are (swarm_size, curves). Every curve uses the
same random numbers, so that its result does not depend on the other curves.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Float32s = NDArray[np.float32]
CostFunction = Callable[[Float32s], Float32s]

INERTIA, COGNITIVE_WEIGHT, SOCIAL_WEIGHT = 0.6, 1.8, 1.8
ABANDONED_FRACTION = 0.25
LEVY_EXPONENT = 1.5
# Mantegna's scale for Lévy flights drawn from two normal variables.
_LEVY_NUMERATOR = math.gamma(1 + LEVY_EXPONENT) * math.sin(math.pi * LEVY_EXPONENT / 2)
_LEVY_DENOMINATOR = math.gamma((1 + LEVY_EXPONENT) / 2) * LEVY_EXPONENT * 2 ** ((LEVY_EXPONENT - 1) / 2)
LEVY_SCALE = (_LEVY_NUMERATOR / _LEVY_DENOMINATOR) ** (1 / LEVY_EXPONENT)


class SearchSettings(NamedTuple):
    unknowns: int
    swarm_size: int
    max_evaluations: int  # of the cost, for each curve
    seed: int


SwarmOptimizer = Callable[[CostFunction, int, SearchSettings], Float32s]


def particle_swarm(cost: CostFunction, curve_count: int, search: SearchSettings) -> Float32s:
    """Return the best (unknowns, curves) position. Each particle moves toward its personal and the global best."""
    rng = np.random.default_rng(search.seed)
    position = _sample_latin_hypercube(rng, curve_count, search)
    best, best_cost = position.copy(), cost(position)
    velocity = np.zeros_like(position)
    iteration_count = search.max_evaluations // search.swarm_size - 1
    for cognitive, social in rng.random((iteration_count, 2, search.unknowns, search.swarm_size, 1), dtype=np.float32):
        social_pull = SOCIAL_WEIGHT * social * (_get_best_position(best, best_cost) - position)
        velocity = INERTIA * velocity + (COGNITIVE_WEIGHT * cognitive * (best - position) + social_pull)
        position = _reflect_into_bounds(position + velocity)
        _update_best(best, best_cost, position, cost)
    return _get_best_position(best, best_cost)[:, 0]


def cuckoo_search(cost: CostFunction, curve_count: int, search: SearchSettings) -> Float32s:
    """Return the best (unknowns, curves) position, by Lévy flights and resampling the worst nests near the best."""
    rng = np.random.default_rng(search.seed)
    nests = _sample_latin_hypercube(rng, curve_count, search)
    best_cost = cost(nests)
    retained_count = search.swarm_size - round(ABANDONED_FRACTION * search.swarm_size)
    replaced_count = search.swarm_size - retained_count
    shape = ((search.max_evaluations - search.swarm_size) // (search.swarm_size + replaced_count), search.swarm_size)
    flights = LEVY_SCALE * rng.normal(size=shape) / np.abs(rng.normal(size=shape)) ** (1 / LEVY_EXPONENT)
    for flight in flights.astype(np.float32):
        # Steps follow the line to another nest, so their size and direction adapt to the population's distribution.
        partners = np.roll(nests, rng.integers(1, search.swarm_size), axis=1)
        _update_best(nests, best_cost, _reflect_into_bounds(nests + flight[:, None] * (partners - nests)), cost)
        order = best_cost.argsort(axis=0) * curve_count + np.arange(curve_count)
        nests, best_cost = nests.reshape(search.unknowns, -1).take(order, axis=1), best_cost.take(order)
        pairs = rng.permutation(retained_count)
        step_size = rng.random((replaced_count, 1), dtype=np.float32)
        difference = nests[:, pairs[:replaced_count]] - nests[:, pairs[-replaced_count:]]
        nests[:, retained_count:] = _reflect_into_bounds(nests[:, :1] + step_size * difference)
        best_cost[retained_count:] = cost(nests[:, retained_count:])
    return _get_best_position(nests, best_cost)[:, 0]


def _sample_latin_hypercube(rng: np.random.Generator, curve_count: int, search: SearchSettings) -> Float32s:
    """Stratify the initial positions, so that every interval of every unknown has a member."""
    strata = np.array([rng.permutation(search.swarm_size) for _ in range(search.unknowns)])
    start = (strata + rng.random(strata.shape)) / search.swarm_size
    return start.astype(np.float32)[:, :, None].repeat(curve_count, axis=2)


def _reflect_into_bounds(position: Float32s) -> Float32s:
    return np.maximum(1 - np.abs(1 - np.abs(position)), 0)


def _get_best_position(positions: Float32s, costs: Float32s) -> Float32s:
    return positions[:, costs.argmin(axis=0), np.arange(costs.shape[1])][:, None]


def _update_best(best: Float32s, best_cost: Float32s, candidate: Float32s, cost: CostFunction) -> None:
    costs = cost(candidate)
    np.copyto(best, candidate, where=costs < best_cost)
    np.minimum(best_cost, costs, out=best_cost)
