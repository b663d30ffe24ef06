"""The distribution of log PSA after a patient's last visit (projected) or between two visits (smoothed)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import expit

from trajecta_models.history import Floats
from trajecta_models.inference.mixtures import LOGISTIC, compute_mixture_quantiles
from trajecta_models.psa import state_space
from trajecta_models.psa.data import SegmentTable
from trajecta_models.psa.kalman_filter import compute_noise_variance, run_filter
from trajecta_models.psa.parameters import PsaParameters, select_parameters
from trajecta_models.psa.state_space import QUIET, RISING, RegimeDynamics, RegimeMixture, compute_recovery

# The horizon is split into this many intervals in which regrowth can begin.
ONSET_INTERVAL_COUNT = 3
# The uncertainty of the curve's shape, as a fraction of the forecast change.
SHAPE_RELATIVE_SD = 0.2
MAX_SHAPE_CHANGE = 3.0  # of log PSA: a larger change is limited by the curve's asymptote
QUANTILE_TOLERANCE = 1e-6
LIFETIME_YEARS = 1e4  # effectively infinite


class LogisticMixture(NamedTuple):
    """Mixtures of logistic distributions, whose tails are heavier than the normal's. All are (components, cases)."""

    weight: Floats
    centre: Floats
    variance: Floats

    def compute_component_cdfs(self, value: Floats | float) -> Floats:
        return expit(np.pi * (value - self.centre) / np.sqrt(3 * self.variance))

    def compute_cdf(self, value: Floats | float) -> Floats:
        return (self.weight * self.compute_component_cdfs(value)).sum(axis=0)

    def compute_quantiles(self, levels: Floats, tolerance: float = QUANTILE_TOLERANCE) -> Floats:
        """Return (cases, levels) quantiles."""
        return compute_mixture_quantiles(LOGISTIC, *self, levels, tolerance)


class FilteredSegments(NamedTuple):
    parameters: PsaParameters  # of each segment
    dynamics: RegimeDynamics  # of each segment
    visits: SegmentTable
    states: RegimeMixture  # at each row of `visits`

    def project_level(self, rows: NDArray[np.intp], years: Floats) -> LogisticMixture:
        """Return the level `years` after each of `rows`, with no new treatment: regimes, then onsets."""
        visits, segment = self.visits, self.visits.segment[rows]
        parameters, dynamics = select_parameters(self.parameters, segment), self.dynamics.select(patients=segment)
        state, rising, adt_years = self.states.select(patients=rows), dynamics.select(RISING), visits.adt_years[segment]
        interval = years / ONSET_INTERVAL_COUNT
        edges = visits.years[rows] + np.arange(ONSET_INTERVAL_COUNT + 1)[:, None] * interval
        quiet_weight = state.weight[QUIET] * self._compute_staying_probability(parameters, rows, edges[:, None])
        later = state_space.predict_mixture(state, dynamics, years, compute_recovery(adt_years, edges[0], edges[-1]))
        later = later._replace(weight=np.concatenate([quiet_weight[-1], state.weight[RISING]]))
        components = [_to_logistic(later, state.level, _compute_shape_variance(parameters, dynamics, years))]
        quiet, log_limit = later.select(QUIET), visits.log_limit[rows]
        for edge, onset_weight in zip(edges[1:], quiet_weight[:-1] - quiet_weight[1:], strict=True):
            onset = state_space.compute_onset_mixture(parameters, rising, quiet, onset_weight, log_limit, interval)
            regrown = state_space.predict_mixture(
                onset, rising, edges[-1] - edge, compute_recovery(adt_years, edge, edges[-1])
            )
            variance = (
                _compute_shape_variance(parameters, rising, edges[-1] - edge) + parameters["growth_per_year_sd"] ** 2
            )
            components.append(_to_logistic(regrown, onset.level, variance))
        return LogisticMixture(*np.concatenate(components, axis=1))

    def project_within_regimes(self, rows: NDArray[np.intp], state: RegimeMixture, years: Floats) -> LogisticMixture:
        """Return the level `years` after `state`, which is at `rows`, with no regime transitions."""
        segment, start = self.visits.segment[rows], self.visits.years[rows]
        recovery = compute_recovery(self.visits.adt_years[segment], start, start + years)
        later = state_space.predict_mixture(state, self.dynamics.select(patients=segment), years, recovery)
        return _to_logistic(later, state.level, SHAPE_RELATIVE_SD**2)

    def _compute_staying_probability(self, parameters: PsaParameters, rows: NDArray[np.intp], years: Floats) -> Floats:
        """Return the probability that each quiet regime at `rows` lasts until `years` into its segment."""
        segment = self.visits.segment[rows]
        after_salvage, adt_years = self.visits.after_salvage[segment], self.visits.adt_years[segment]
        cured = state_space.get_cure_fractions(parameters, after_salvage)
        now, later = (
            state_space.compute_quiet_survival(parameters, cured, adt_years, time)
            for time in (self.visits.years[rows], years)
        )
        state, dynamics = self.states.select(QUIET, rows), self.dynamics.select(QUIET, segment)
        return (later / now) ** state_space.compute_hazard_ratios(parameters, state, dynamics, after_salvage)

    def smooth_level(self, rows: NDArray[np.intp], years: Floats) -> LogisticMixture:
        """Return the level at `years` into a segment, which lie between each of `rows` and the next row.

        An approximation: one backward pass over the mixture's moments, with the filtered slope at each gap's end.
        """
        _, dynamics, visits, states = self
        level, variance = _compute_moments(states.weight, states.level, states.level_variance)
        slope, slope_variance = _compute_moments(states.weight, states.slope, states.slope_variance)
        gap = np.diff(visits.years, prepend=0).clip(0)
        dynamics, rise = dynamics.select(patients=visits.segment), slope * gap
        walk = (states.weight * (dynamics.walk_variance * gap + dynamics.growth_variance * np.abs(rise))).sum(axis=0)
        # The last term is for regrowth that began within the gap, and so gained less than its slope suggests.
        process_variance = walk + slope_variance * gap**2 + rise**2 / 12
        # Between two known levels an unknown slope matters little.
        bridge_variance = walk + (slope_variance * gap**2 + rise**2) / 12
        for visit in range(visits.counts.max(), 0, -1):
            later = visits.first_rows[visits.counts >= visit] + visit
            earlier = later - 1
            gain = variance[earlier] / (variance[earlier] + process_variance[later])
            level[earlier] += gain * (level[later] - rise[later] - level[earlier])
            variance[earlier] += gain * (gain * variance[later] - variance[earlier])
        fraction = ((years - visits.years[rows]) / np.maximum(gap[rows + 1], 1e-9)).clip(0, 1)
        centre = (1 - fraction) * level[rows] + fraction * level[rows + 1]
        level_variance = (1 - fraction) * variance[rows] + fraction * variance[rows + 1]
        level_variance += fraction * (1 - fraction) * bridge_variance[rows + 1]
        return LogisticMixture(np.ones((1, len(rows))), centre[None], level_variance[None])

    def add_noise(self, level: LogisticMixture, rows: NDArray[np.intp]) -> LogisticMixture:
        """Add the noise of one measurement by the assay in use at `rows`."""
        visits = self.visits
        parameters = {name: self.parameters[name][visits.segment[rows]] for name in ("noise", "floor_noise")}
        detectable = np.maximum(level.centre, visits.log_limit[rows])
        rounding_scale = np.exp(2 * np.minimum(np.nan_to_num(visits.log_psa[rows]) - detectable, 0))
        variance = level.variance + compute_noise_variance(parameters, detectable)
        return level._replace(variance=variance + visits.rounding_variance[rows] * rounding_scale)

    def compute_cure_probability(self) -> Floats:
        """Return each segment's probability that regrowth has not begun and never will."""
        rows = self.visits.last_rows
        staying = self._compute_staying_probability(self.parameters, rows, np.array(LIFETIME_YEARS))
        return (self.states.weight[QUIET, rows] * staying).sum(axis=0)


def filter_segments(parameters: PsaParameters, visits: SegmentTable) -> FilteredSegments:
    return FilteredSegments(parameters, state_space.build_dynamics(parameters), visits, run_filter(parameters, visits))


def _compute_shape_variance(parameters: PsaParameters, dynamics: RegimeDynamics, years: Floats) -> Floats:
    """Return the relative variance of the change over `years`, by the delta method in the log of the Gompertz rate."""
    exponent = (dynamics.decay_rate * years).clip(1e-9, 50)
    elasticity = 1 - exponent / np.expm1(exponent)
    return SHAPE_RELATIVE_SD**2 + (elasticity * parameters["slowing_per_year_sd"]) ** 2 * (dynamics.onset_weight > 0)


def _to_logistic(later: RegimeMixture, earlier_level: Floats, relative_variance: Floats | float) -> LogisticMixture:
    shape_variance = (
        relative_variance * (MAX_SHAPE_CHANGE * np.tanh((later.level - earlier_level) / MAX_SHAPE_CHANGE)) ** 2
    )
    return LogisticMixture(later.weight, later.level, later.level_variance + shape_variance)


def _compute_moments(weight: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    mean = (weight * means).sum(axis=0)
    return mean, (weight * (variances + (means - mean) ** 2)).sum(axis=0)
