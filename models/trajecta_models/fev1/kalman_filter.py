"""Filter, smooth and project each patient's state. stan/joint_gp/filter.stanfunctions has the same filter."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from trajecta_models.fev1 import state_space
from trajecta_models.fev1.covariates import CovariateRows
from trajecta_models.fev1.curves import compute_maturity
from trajecta_models.fev1.data import RowIndices, VisitTable
from trajecta_models.fev1.decline import SustainedDecline
from trajecta_models.fev1.parameters import PopulationParameters
from trajecta_models.fev1.state_space import MIN_NOISE_VARIANCE, FilterState, StateTransition
from trajecta_models.history import Floats

# A vectorized step, on arrays of any length, costs as much as this many scalar steps.
MIN_VECTORIZED_PATIENTS = 16
FIELD_COUNT, _TRANSITION_FIELD_COUNT = len(FilterState._fields), len(StateTransition._fields)
# A row's predicted state, updated state and likelihood. NumPy converts Python floats several times slower than struct.
_STEP_RESULT_COUNT = 2 * FIELD_COUNT + 1
_STEP_RESULT = struct.Struct(f"{_STEP_RESULT_COUNT}d")
_MEAN_FIELDS = [FilterState._fields.index(name) for name in ("level", "slope", "rough", "home")]
_COVARIANCE_NAMES = map(str.split, ("ll ls lr lh", "ls ss sr sh", "lr sr rr rh", "lh sh rh hh"))
_COVARIANCE_FIELDS = [[FilterState._fields.index(name) for name in row] for row in _COVARIANCE_NAMES]
# An episode and the minimum interval before the next take about a month.
MAX_EPISODES_PER_YEAR = 12.0


@dataclass(frozen=True)
class FilterResult:
    """States are (rows, fields of FilterState), and exclude `decline`."""

    predicted: Floats  # before each row's test
    updated: Floats
    likelihoods: Floats
    design: Floats
    decline: SustainedDecline
    level: Floats  # after each row's test, with the population curve and `decline`
    last_residuals: Floats  # (rows, 2): see `_compute_last_residuals`

    @property
    def log_likelihood(self) -> float:
        return float(np.log(self.likelihoods).sum())

    def get_state(self, rows: RowIndices) -> FilterState:
        return FilterState._make(self.updated[rows].T)


def run_filter(
    p: PopulationParameters,
    visits: VisitTable,
    decline: SustainedDecline | None = None,
    curves: tuple[Floats, Floats, Floats] | None = None,
) -> FilterResult:
    """Vectorize over patients, one row at a time. The few longest histories are finished with scalar steps.

    `curves` is `p.compute_curves(visits.lag_risk_factors())`, if the caller has it.
    """
    decline = decline or SustainedDecline(*np.zeros((3, len(visits))))
    design, mean_level, mean_risk = curves or p.compute_curves(visits.lag_risk_factors())
    mean_level = mean_level + decline.level
    time_inputs = mean_level, mean_risk, visits.changes, visits.onset, visits.exposure
    test_inputs = visits.value - mean_level, visits.in_episode, visits.since_counted, visits.home_variance
    columns = np.array([*StateTransition.from_years(visits.gap), *time_inputs, *test_inputs, visits.is_counted])
    longest_first = (visits.starts[:-1] - visits.starts[1:]).argsort(kind="stable")
    rows, ends = visits.starts[longest_first], visits.starts[longest_first + 1]
    states = _create_initial_states(p, visits.covariates.age[rows])
    results = np.empty((len(visits), _STEP_RESULT_COUNT))
    while (active_count := np.count_nonzero(rows < ends)) >= MIN_VECTORIZED_PATIENTS:
        rows, ends = rows[:active_count], ends[:active_count]
        state = FilterState._make(states[:, :active_count])
        predicted, updated, likelihood = _run_step(p, state, columns.take(rows, axis=1))
        result = np.array([*predicted, *updated, likelihood])
        results[rows] = result.T
        states = np.where(visits.is_counted[rows], result[FIELD_COUNT:-1], result[:FIELD_COUNT])
        rows = rows + 1
    pack_result, buffer, row_bytes = _STEP_RESULT.pack_into, results.data, _STEP_RESULT.size
    for row, end, fields in zip(rows[:active_count].tolist(), ends.tolist(), states.T, strict=False):
        state = FilterState._make(fields.tolist())
        for index, inputs in enumerate(columns[:, row:end].T.tolist(), row):
            predicted, updated, likelihood = _run_step(p, state, inputs)
            pack_result(buffer, index * row_bytes, *predicted, *updated, likelihood)
            state = updated if inputs[-1] else predicted
    predicted_states, updated_states = results[:, :FIELD_COUNT], results[:, FIELD_COUNT:-1]
    updated_states[visits.is_tested == 0] = predicted_states[visits.is_tested == 0]
    level = mean_level + updated_states[:, 0]
    last_residuals = _compute_last_residuals(visits, level)
    return FilterResult(predicted_states, updated_states, results[:, -1], design, decline, level, last_residuals)


def _compute_last_residuals(visits: VisitTable, level: Floats) -> Floats:
    """Return the latest test and the one before it, minus `level` at the latest.

    A residual is 0 for a home reading, a missing test, and a test before the latest change of modulator.
    """
    latest, changes = visits.find_latest_rows(visits.is_tested), visits.covariates.therapy_changes
    previous = latest[np.maximum(latest - 1, visits.starts[visits.patient])]
    residuals = [(visits.value[rows] - level[latest]) * visits.is_clinic_test[rows] for rows in (latest, previous)]
    residuals[1] *= (previous < latest) & (changes[previous] == changes[latest])
    return np.array(residuals).T


def _create_initial_states(p: PopulationParameters, ages: Floats) -> Floats:
    states = np.zeros((FIELD_COUNT, len(ages)))
    entry = FilterState(*states)
    entry.ll[:] = (p.entry_sd * np.exp(p.entry_growth * compute_maturity(ages))) ** 2
    entry.ss[:], entry.rr[:], entry.hh[:] = p.slope_sd**2, p.rough_sd**2, p.home_offset_sd**2
    return states


def _run_step(p: PopulationParameters, state: FilterState, row: Any) -> tuple[FilterState, FilterState, Floats]:
    """Return the states before and after the row's test, and the row's likelihood."""
    transition = StateTransition._make(row[:_TRANSITION_FIELD_COUNT])
    inputs = row[_TRANSITION_FIELD_COUNT:]
    level, risk, changes, onset, exposure, deviation, in_episode, since_counted, home, is_counted = inputs
    scale = state_space.compute_variance_scale(p, state, transition)
    rate = state_space.compute_episode_rate(p, risk, level + state.level, scale)
    # The frailty is gamma-distributed, so episode counts are negative binomial and the update is exact.
    shape, gamma_rate = p.frailty_shape + state.episode_count, p.frailty_shape + state.expected_count
    expected_count = rate * exposure
    episode_likelihood = (rate * shape / gamma_rate) ** onset / (1 + expected_count / gamma_rate) ** (shape + onset)
    predicted = state_space.predict_state(p, state, transition, scale, changes, onset, expected_count)
    updated, test_likelihood = state_space.update_state(p, predicted, scale, deviation, in_episode, since_counted, home)
    return predicted, updated, episode_likelihood * test_likelihood**is_counted


def compute_smoothed_level(
    p: PopulationParameters, visits: VisitTable, filtered: FilterResult, previous: RowIndices, covariates: CovariateRows
) -> tuple[Floats, Floats]:
    """Return the working-scale mean and variance given all visits. `previous` is each age's last row, or the first."""
    means, variances = smooth_rows(p, visits, filtered)
    ages, changes = visits.covariates.age, visits.covariates.therapy_changes
    following = np.where(covariates.age > ages[previous], previous + 1, previous)

    def compute_added_variance(rows: RowIndices) -> Floats:
        step = StateTransition.from_years(np.abs(covariates.age - ages[rows]))
        drift = p.walk_sd**2 * step.years + p.slope_sd**2 * step.new_ll
        rough = 2 * p.rough_sd**2 * (1 - step.rough_decay)
        return drift + rough + p.step_sd**2 * np.abs(covariates.therapy_changes - changes[rows])

    # A Brownian bridge, with time measured as the variance added since the previous visit and until the next.
    variance_since, variance_until = compute_added_variance(previous), compute_added_variance(following)
    fraction = variance_since / np.maximum(variance_since + variance_until, 1e-12)
    bridge = np.where(following > previous, fraction * variance_until, variance_since)
    mean = p.compute_curves(covariates)[1] + (1 - fraction) * means[previous] + fraction * means[following]
    return mean, (1 - fraction) * variances[previous] + fraction * variances[following] + bridge


def smooth_rows(p: PopulationParameters, visits: VisitTable, filtered: FilterResult) -> tuple[Floats, Floats]:
    """Rauch-Tung-Striebel: the mean and variance of level plus rough component at every row."""
    is_counted = visits.is_counted > 0
    states = np.where(is_counted[:, None], filtered.updated, filtered.predicted)
    mean, covariance = states[:, _MEAN_FIELDS], states[:, _COVARIANCE_FIELDS]
    expected_mean, expected_covariance = filtered.predicted[:, _MEAN_FIELDS], filtered.predicted[:, _COVARIANCE_FIELDS]
    # The filter adds a fall to the level at the test that confirms it.
    state, size = FilterState(*states.T), FilterState(*filtered.predicted.T).fall_size
    confirmed_probability = state.previous_fall_probability * is_counted
    expected_mean[:, 0] += confirmed_probability * size
    expected_covariance[:, 0, 0] += confirmed_probability * (p.noise_sd**2 + (1 - confirmed_probability) * size**2)

    step = StateTransition.from_years(visits.gap[1:])
    transition = np.zeros((len(visits) - 1, 4, 4))
    transition[:, 0, 0], transition[:, 0, 1] = 1, step.slope_gain
    transition[:, 1, 1], transition[:, 2, 2] = step.slope_decay, step.rough_decay
    transition[:, 3, 3] = step.slope_decay
    gains = np.linalg.solve(expected_covariance[1:], transition @ covariance[:-1]).swapaxes(1, 2)
    gains[visits.starts[1:-1] - 1] = 0
    mean[:-1] -= (gains @ expected_mean[1:, :, None])[..., 0]
    covariance[:-1] -= gains @ expected_covariance[1:] @ gains.mT
    # Each row is now a constant plus a gain times the row `lag` later. Substituting that row doubles `lag`.
    lag, max_length = 1, np.diff(visits.starts).max()
    while lag < max_length:
        mean[:-lag] += (gains @ mean[lag:, :, None])[..., 0]
        covariance[:-lag] += gains @ covariance[lag:] @ gains.mT.copy()
        gains, lag = gains[:-lag] @ gains[lag:], 2 * lag
    # Smoothing dates a fall at the test that first showed it. The last test is unresolved, so use the likelier case.
    tests = np.append(np.flatnonzero(is_counted), len(visits))
    next_test = tests[tests.searchsorted(np.arange(len(visits)), "right")]
    is_resolved = next_test < visits.starts[visits.patient + 1]
    probability = np.where(is_resolved, confirmed_probability[next_test * is_resolved], state.fall_probability.round())
    variance = covariance[:, 0, 0] + 2 * covariance[:, 0, 2] + covariance[:, 2, 2]
    fall_variance = probability * (1 - probability) * state.fall_size**2
    level = mean[:, 0] + filtered.decline.level + probability * state.fall_size
    return level + mean[:, 2], variance + fall_variance


@dataclass(frozen=True)
class Projection:
    """On the working scale. `level` and `variance` assume that the latest test began no permanent fall."""

    years: Floats
    state: FilterState
    in_episode: Floats  # at the origin
    age_cosine: Floats  # from 1 at the cohort's youngest age to −1 at its oldest
    origin_level: Floats
    years_since_entry: Floats  # at the origin
    last_residuals: Floats
    step_variance: Floats  # the part of `variance` that is from modulator changes
    level: Floats
    variance: Floats
    noise_variance: Floats
    rate: Floats  # episodes per year, without the patient's frailty
    patient_rate: Floats
    log_rate_variance: Floats
    loss_per_year: Floats  # from episodes

    def select_rows(self, rows: slice) -> Projection:
        state = FilterState._make([column[rows] for column in self.state])
        columns = {name: column[rows] for name, column in vars(self).items() if name != "state"}
        return Projection(state=state, **columns)

    @property
    def standardized_level(self) -> Floats:
        """The level at the origin, approximately in between-patient SDs."""
        return (self.origin_level / 25).clip(-3, 3)

    @property
    def log_episode_ratio(self) -> Floats:
        """The log ratio of recent observed to expected episodes. Its memory is independent of the frailty's."""
        return np.log((1 + self.state.recent_episodes) / (1 + self.state.recent_expected))


def project_states(
    p: PopulationParameters, visits: VisitTable, filtered: FilterResult, origins: RowIndices, covariates: CovariateRows
) -> Projection:
    origin, origin_ages = filtered.get_state(origins), visits.covariates.age[origins]
    years = np.maximum(covariates.age - origin_ages, 0)
    transition = StateTransition.from_years(years)
    scale = state_space.compute_variance_scale(p, origin, transition)
    changes = np.abs(covariates.therapy_changes - visits.covariates.therapy_changes[origins])
    # The decline's variance propagates as the slope's does, and its mean decays faster.
    origin = origin._replace(ss=origin.ss + filtered.decline.slope_variance[origins])
    state = state_space.predict_state(p, origin, transition, scale, changes)
    added_level, added_slope = filtered.decline.project(origins, years)
    state = state._replace(level=state.level + added_level, slope=state.slope + added_slope)
    design, mean_level, mean_risk = p.compute_curves(covariates)

    rate = state_space.compute_episode_rate(p, mean_risk, (mean_level + state.level).clip(-100, 150), scale)
    shape, gamma_rate = p.frailty_shape + state.episode_count, p.frailty_shape + state.expected_count
    patient_rate = np.minimum(rate * shape / gamma_rate, MAX_EPISODES_PER_YEAR)
    # Where episodes are not recorded, their losses are already part of the slope.
    recorded_rate = patient_rate * (origin.expected_count > 0)

    variance = (
        (state.ll + 2 * state.lr + state.rr)
        + years * p.fall_rate * p.departure_second_moment
        + years * recorded_rate * (p.loss**2 + p.loss_sd**2)
        + compute_row_variances((design - filtered.design[origins])[:, p.layout.curve_columns], p.curve_covariance)
    )
    risk_variance = compute_row_variances(design[:, p.layout.risk_columns], p.risk_covariance)
    risk_variance += p.compute_unknown_variances(covariates).sum(axis=1)
    expected_shocks = years * (p.fall_rate * p.departure + recorded_rate * p.loss)
    return Projection(
        years,
        state,
        in_episode=visits.in_episode[origins],
        age_cosine=design[:, 1],
        origin_level=filtered.level[origins],
        years_since_entry=origin_ages - covariates.entry_age,
        last_residuals=filtered.last_residuals[origins],
        step_variance=p.step_sd**2 * changes,
        level=mean_level + state.level + state.rough + expected_shocks,
        variance=variance,
        noise_variance=scale * p.noise_sd**2 + p.outlier_odds * p.departure_second_moment + MIN_NOISE_VARIANCE,
        rate=rate,
        patient_rate=patient_rate,
        log_rate_variance=1 / shape + p.loading**2 * variance + risk_variance,
        loss_per_year=recorded_rate * p.loss,
    )


def compute_row_variances(rows: Floats, covariance: Floats) -> Floats:
    return np.vecdot(rows @ covariance, rows)
