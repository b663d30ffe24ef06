"""Filter and smooth each patient's state (an intercept and a process), vectorized over posterior draws.

stan/duan/filter.stanfunctions implements the same forward pass.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from trajecta_models.duan.data import QUARTER_COUNT, Cells, DesignPoints, Ints
from trajecta_models.duan.parameters import PatientDynamics, compute_gaps, to_time_index
from trajecta_models.history import Floats

# The observation vector of each outcome.
FEV1_VIEW, PROCESS_VIEW = np.array([1.0, 1.0]), np.array([0.0, 1.0])


class Moments(NamedTuple):
    """A mean and covariance, or in the backward pass the score and curvature of the later observations."""

    first: Floats  # (2, rows, draws)
    second: Floats  # (2, 2, rows, draws)

    @classmethod
    def zeros(cls, rows: int, draws: int) -> Moments:
        return cls(np.zeros((2, rows, draws)), np.zeros((2, 2, rows, draws)))

    def take(self, rows: Ints) -> Moments:
        return Moments(self.first[:, rows], self.second[:, :, rows])

    def put(self, rows: Ints, moments: Moments) -> None:
        self.first[:, rows], self.second[:, :, rows] = moments

    def propagate(self, decay: Floats, added_variance: Floats | float = 0.0) -> Moments:
        scale = np.stack([np.ones_like(decay), decay])
        second = self.second * scale * scale[:, None]
        second[1, 1] += added_variance
        return Moments(self.first * scale, second)

    def project_onto(self, view: Floats) -> tuple[Floats, Floats]:
        return np.einsum("i,i...", view, self.first), np.einsum("i,j,ij...", view, view, self.second)


class FilterUpdate(NamedTuple):
    """How one outcome changed the state at each cell. Arrays end in (cells, draws)."""

    view: Floats
    cross_covariance: Floats  # (2, ...): the state's covariance with the view
    expected: Floats  # the predicted FEV1 or log odds, before the update
    variance: Floats  # of `expected`; for FEV1 it includes the noise
    score: Floats
    curvature: Floats


@dataclass(frozen=True)
class FilterResult:
    states: Moments  # after each cell
    updates: list[FilterUpdate]  # FEV1 first
    decay: Floats  # from the previous cell; zero for a patient's first cell
    log_likelihood: Floats  # (draws,), up to a constant


@cache
def get_quadrature(count: int) -> tuple[Floats, Floats]:
    """Return Gauss-Hermite nodes for a standard normal, and their weights times nodes to the powers 0, 1 and 2."""
    nodes, weights = hermegauss(count)
    return nodes, weights / weights.sum() * nodes ** np.arange(3)[:, None]


def run_filter(dynamics: PatientDynamics, cells: Cells, means: Floats) -> FilterResult:
    """`means` holds the population means, as (outcomes, cells, draws)."""
    structure, shape = dynamics.structure, means.shape[1:]
    gaps = compute_gaps(structure, dynamics.first_quarter, cells)
    decay, added_variance = dynamics.compute_transition(gaps, cells.is_first)
    views = [FEV1_VIEW] * structure.fev1 + [PROCESS_VIEW] * structure.events
    updaters = [_update_with_fev1] * structure.fev1 + [_update_with_events] * structure.events
    updates = [FilterUpdate(view, np.zeros((2, *shape)), *np.zeros((4, *shape))) for view in views]
    states, log_likelihood = Moments.zeros(*shape), np.zeros(shape[1])

    for step, rows in enumerate(_group_rows_by_step(cells)):
        previous = states.take(rows - 1) if step else _create_initial_state(dynamics, len(rows))
        state = previous.propagate(decay[rows], added_variance[rows])
        for updater, update, mean in zip(updaters, updates, means, strict=True):
            log_likelihood += updater(dynamics, cells, rows, mean[rows], state, update).sum(axis=0)
            cross = update.cross_covariance[:, rows] = np.einsum("i,ij...->j...", update.view, state.second)
            reduction = cross * cross[:, None] * update.curvature[rows]
            state = Moments(state.first + cross * update.score[rows], state.second - reduction)
        states.put(rows, state)
    if structure.fev1:
        repeats, noise = np.maximum(cells.fev1_count - 1, 0).sum(), dynamics.noise_variance
        log_likelihood -= (repeats * np.log(noise) + cells.fev1_sum_squares.sum() / noise) / 2
    return FilterResult(states, updates, decay, log_likelihood)


def run_smoother(dynamics: PatientDynamics, cells: Cells, means: Floats, points: DesignPoints) -> Moments:
    """Return the state at each point given all of the patient's cells (Bryson-Frazier smoother, with no inverse)."""
    state = compute_prior_state(dynamics, points)
    if not len(cells):
        return state
    result = run_filter(dynamics, cells, means)
    adjoint = _run_backward_pass(result, cells)
    point_keys, cell_keys = (part.patient * QUARTER_COUNT + part.quarter for part in (points, cells))
    time, cell_time = (to_time_index(dynamics.structure, dynamics.first_quarter, x.quarter) for x in (points, cells))
    next_cell = cell_keys.searchsorted(point_keys, "right")
    cell_patient = np.append(cells.patient, -1)  # a sentinel, so that an index past either end matches no patient

    rows = np.flatnonzero(cell_patient[next_cell - 1] == points.patient)
    transition = dynamics.compute_transition(time[rows] - cell_time[next_cell[rows] - 1])
    state.put(rows, result.states.take(next_cell[rows] - 1).propagate(*transition))

    rows = np.flatnonzero(cell_patient[next_cell] == points.patient)
    decay, _ = dynamics.compute_transition(cell_time[next_cell[rows]] - time[rows])
    score, curvature = adjoint.take(next_cell[rows]).propagate(decay)
    mean, covariance = state.take(rows)
    reduction = np.einsum("ij...,jk...,kl...->il...", covariance, curvature, covariance)
    state.put(rows, Moments(mean + np.einsum("ij...,j...->i...", covariance, score), covariance - reduction))
    return state


def compute_prior_state(dynamics: PatientDynamics, points: DesignPoints) -> Moments:
    time = np.maximum(to_time_index(dynamics.structure, dynamics.first_quarter, points.quarter), 0)
    return _create_initial_state(dynamics, len(points)).propagate(*dynamics.compute_transition(time, is_first=True))


def _create_initial_state(dynamics: PatientDynamics, rows: int) -> Moments:
    state = Moments.zeros(rows, len(dynamics.intercept_variance))
    state.second[0, 0] = dynamics.intercept_variance
    return state


def _group_rows_by_step(cells: Cells) -> list[Ints]:
    """Return the rows of every patient's first cell, then of every second cell, and so on."""
    starts = np.flatnonzero(cells.is_first)
    lengths = np.diff(starts, append=len(cells))
    return [starts[lengths > step] + step for step in range(lengths.max())]


def _update_with_fev1(
    dynamics: PatientDynamics, cells: Cells, rows: Ints, mean: Floats, state: Moments, update: FilterUpdate
) -> Floats:
    count = cells.fev1_count[rows, None]
    deviation, variance = state.project_onto(FEV1_VIEW)
    expected = update.expected[rows] = mean + deviation
    total_variance = update.variance[rows] = variance + dynamics.noise_variance / np.maximum(count, 1)
    innovation = cells.fev1_mean[rows, None] - expected
    curvature = update.curvature[rows] = (count > 0) / total_variance
    update.score[rows] = innovation * curvature
    return -(innovation**2 * curvature + (count > 0) * np.log(total_variance)) / 2


def _update_with_events(
    dynamics: PatientDynamics, cells: Cells, rows: Ints, mean: Floats, state: Moments, update: FilterUpdate
) -> Floats:
    yes, no, variance = cells.yes_count[rows, None], cells.no_count[rows, None], state.second[1, 1]
    log_odds = update.expected[rows] = mean + dynamics.loading * state.first[1]
    update.variance[rows] = dynamics.loading**2 * variance
    if not dynamics.structure.process:
        return yes * log_odds - (yes + no) * np.logaddexp(0, log_odds)
    nodes, moments = get_quadrature(dynamics.structure.node_count)
    sd = np.sqrt(variance)
    # Far outside the cohort's ages a draw's log odds are unbounded, and the likelihood must not underflow.
    at_nodes = np.clip(log_odds + dynamics.loading * sd * nodes[:, None, None], -100, 100)
    likelihood = np.exp(yes * at_nodes - (yes + no) * np.log1p(np.exp(at_nodes)))
    evidence, first, second = np.einsum("mk,k...->m...", moments, likelihood)
    shift = first / evidence
    update.score[rows] = shift / sd
    # Some variance always remains, even where one node takes all the weight.
    update.curvature[rows] = (1 - np.maximum(second / evidence - shift**2, 1e-6)) / variance
    return np.log(evidence)


def _run_backward_pass(result: FilterResult, cells: Cells) -> Moments:
    """Return the score and curvature of each cell and all later cells, with respect to the state before the cell."""
    adjoint = Moments.zeros(len(cells) + 1, result.decay.shape[1])
    decay = np.concatenate([result.decay, np.zeros_like(result.decay[:1])])
    has_previous = np.append(~cells.is_first, False)[:, None]
    for rows in reversed(_group_rows_by_step(cells)):
        score, curvature = (part * has_previous[rows + 1] for part in adjoint.take(rows + 1).propagate(decay[rows + 1]))
        for update in reversed(result.updates):
            view, weight = update.view[:, None, None], update.curvature[rows]
            gain = update.cross_covariance[:, rows] * weight
            weighted_gain = np.einsum("ij...,j...->i...", curvature, gain)
            score = score + view * (update.score[rows] - np.sum(gain * score, axis=0))
            gain_term = view * view[:, None] * (weight + np.sum(gain * weighted_gain, axis=0))
            curvature = curvature - view * weighted_gain[:, None] - weighted_gain * view[:, None] + gain_term
        adjoint.put(rows, Moments(score, curvature))
    return adjoint
