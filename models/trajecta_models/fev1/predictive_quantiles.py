"""Predictive quantiles of FEV1 and exacerbation status, from a projection.

The filter is fitted one visit ahead. At horizons of years its errors are skewed, differently in each clinic, so the
quantile shape and the exacerbation probability are calibrated on in-sample forecasts of the cohort.

Ill patients are tested more often, so there are two exacerbation probabilities: that of any recorded visit, and the
lower one of a scheduled visit, which is the visit nearest to a date chosen in advance.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from trajecta_models.core.forecast import MEDIAN_INDEX, QUANTILE_LEVELS
from trajecta_models.core.origins import HORIZON_TOLERANCE, MIN_ORIGIN_GAP_YEARS
from trajecta_models.fev1.cohort_projections import iter_projections
from trajecta_models.fev1.data import RowIndices, VisitTable
from trajecta_models.fev1.kalman_filter import FilterResult, Projection
from trajecta_models.fev1.parameters import PopulationParameters
from trajecta_models.history import Floats
from trajecta_models.inference.optimization import NORMAL_QUANTILES, fit_logistic_regression, fit_quantile_regression

MIN_PATIENTS = 10
# A smaller cohort can only widen the default bands, and only a fraction of an upward shift applies, since a few similar
# patients give little information about one who declines.
MIN_PATIENTS_TO_NARROW, UPWARD_SHIFT_FRACTION = 30, 0.25
# In-sample errors are too small, so distances from the median at long horizons grow by this over the patient count.
SMALL_COHORT_INFLATION = 3.0
# A patient's pairs are strongly correlated, so each row gets only as many as MIN_PAIR_COUNT needs.
MIN_PAIR_COUNT, MAX_PAIRS_PER_ROW, MAX_PAIRED_ROWS_PER_PATIENT = 8000, 3, 100
MAX_SCHEDULED_YEARS = 3.0
HORIZON_KNOTS_YEARS = np.array([0, 0.1, 0.5, 1.5, 4])
# In SDs, at QUANTILE_LEVELS: slightly heavier-tailed than a normal, especially in the lower tail.
DEFAULT_Z_SCORES = np.array([-2.2, -1.27, -0.62, 0, 0.62, 1.22, 1.95])
# The offset from DEFAULT_Z_SCORES, by feature of `_build_shape_features`.
SHAPE_PENALTY = np.array([0.3, 0.3, 0.3, 0.3, 1.5, 1.5, 1.2, 0.5, 5, 0.6])
# The row count of the shape coefficients in fits stored by releases up to 0.4.0.
LEGACY_FEATURE_COUNT = 6
ZERO_SHAPE_COEFFICIENTS = np.zeros((len(SHAPE_PENALTY), len(QUANTILE_LEVELS)))
# By event feature. With four routine visits a year, the odds of an exacerbation are about a quarter of the rate.
DEFAULT_EVENT_COEFFICIENTS = np.array([-1.4, 1, 3, 0.3, 0, 0, 0])
# Without the extra visit for each episode.
DEFAULT_SCHEDULED_COEFFICIENTS = np.array([-1.7, 1, 3, 0.3, 0, 0, 0])
EVENT_PENALTY = np.array([0.3, 3, 0.5, 3, 10, 5, 5])
LOGISTIC_SCALE = np.sqrt(3) / np.pi
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


@dataclass(frozen=True)
class QuantileCalibration:
    shape_coefficients: Floats
    event_coefficients: Floats
    scheduled_coefficients: Floats
    can_narrow: bool = True

    def compute_event_probability(self, projection: Projection) -> Floats:
        return expit(_build_event_features(projection) @ self.event_coefficients)

    def compute_event_forecast(self, projection: Projection) -> tuple[Floats, Floats, Floats]:
        """Return the probability of an exacerbation at any visit, and its quantiles and mean at a scheduled visit."""
        features, sd = _build_event_features(projection), np.sqrt(np.minimum(projection.log_rate_variance, 4))[:, None]
        # Variance in the log odds shifts the mean probability toward 0.5, and this factor compensates.
        centre = (features @ self.scheduled_coefficients)[:, None] * np.sqrt(1 + 0.35 * sd**2)
        mean = expit(centre + sd * _NODES) @ _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
        return expit(features @ self.event_coefficients), expit(centre + sd * NORMAL_QUANTILES), mean

    def compute_fev1_quantiles(
        self, p: PopulationParameters, projection: Projection, event_probability: Floats
    ) -> tuple[Floats, Floats]:
        """Return the measured and underlying quantiles, on the working scale."""
        # Fits stored by releases up to 0.5.0 have coefficients for the leading features only.
        features = _build_shape_features(projection)[:, : len(self.shape_coefficients)]
        if len(self.shape_coefficients) > LEGACY_FEATURE_COUNT:
            # No calibration pair spans a change of modulator, so the offsets fade as such a change dominates.
            features *= (1 - projection.step_variance / (projection.variance + projection.noise_variance))[:, None] ** 3
        shape = np.sort(DEFAULT_Z_SCORES + features @ self.shape_coefficients, axis=1)
        if not self.can_narrow:
            median = shape[:, [MEDIAN_INDEX]]
            distances = np.maximum(np.abs(shape - median), np.abs(DEFAULT_Z_SCORES))
            shape = np.minimum(median, UPWARD_SHIFT_FRACTION * median) + np.sign(DEFAULT_Z_SCORES) * distances
        measured, sd = _compute_measured_moments(p, projection, event_probability)
        level_sd = np.sqrt(projection.variance)[:, None]
        level = projection.level[:, None] + _compute_fall_shift(projection, level_sd)
        return measured + sd * shape, level + level_sd * shape


DEFAULT_CALIBRATION = QuantileCalibration(
    ZERO_SHAPE_COEFFICIENTS, DEFAULT_EVENT_COEFFICIENTS, DEFAULT_SCHEDULED_COEFFICIENTS
)


def fit_calibration(p: PopulationParameters, visits: VisitTable, filtered: FilterResult) -> QuantileCalibration:
    origins, targets = _sample_scheduled_pairs(visits)
    projections = _project_pairs(p, visits, filtered, origins, targets)
    scheduled_coefficients = _fit_event_coefficients(visits, projections, targets, DEFAULT_SCHEDULED_COEFFICIENTS)
    origins, targets = _sample_row_pairs(visits)
    projections, patient = _project_pairs(p, visits, filtered, origins, targets), visits.patient[origins]
    event_coefficients = _fit_event_coefficients(visits, projections, targets, DEFAULT_EVENT_COEFFICIENTS)
    calibration = QuantileCalibration(ZERO_SHAPE_COEFFICIENTS, event_coefficients, scheduled_coefficients)

    is_tested = visits.is_clinic_test[targets] > 0
    if (patient_count := len(np.unique(patient[is_tested]))) < MIN_PATIENTS:
        return calibration
    # Projected again, since keeping every batch would double a large fit's memory.
    columns = (
        (_build_shape_features(item), *_compute_measured_moments(p, item, calibration.compute_event_probability(item)))
        for item in _project_pairs(p, visits, filtered, origins[is_tested], targets[is_tested])
    )
    features, centres, sd = map(np.concatenate, zip(*columns, strict=True))
    residuals = ((visits.value[targets[is_tested], None] - centres) / sd - DEFAULT_Z_SCORES).T
    # The sample favours short lags, and a long lag has the larger error.
    weights = _compute_pair_weights(patient[is_tested]) * np.sqrt(targets - origins)[is_tested]
    weights *= patient_count / weights.sum()
    coefficients = fit_quantile_regression(features, residuals, weights, ZERO_SHAPE_COEFFICIENTS, SHAPE_PENALTY)
    horizons = HORIZON_KNOTS_YEARS[1:, None]
    z_scores = DEFAULT_Z_SCORES + coefficients[: len(horizons)]
    inflation = SMALL_COHORT_INFLATION / patient_count * horizons / (horizons + 1)
    coefficients[: len(horizons)] += inflation * (z_scores - z_scores[:, [MEDIAN_INDEX]])
    return replace(calibration, shape_coefficients=coefficients, can_narrow=patient_count >= MIN_PATIENTS_TO_NARROW)


def _project_pairs(
    p: PopulationParameters, visits: VisitTable, filtered: FilterResult, origins: RowIndices, targets: RowIndices
) -> Iterator[Projection]:
    years = visits.covariates.age[targets, None] - visits.covariates.age[origins, None]
    return (batch for _, batch in iter_projections(p, visits, filtered, origins, years))


def _fit_event_coefficients(
    visits: VisitTable, batches: Iterable[Projection], targets: RowIndices, prior: Floats
) -> Floats:
    outcomes = visits.exacerbation[targets]
    is_known = np.isfinite(outcomes)
    if not 0 < outcomes[is_known].sum() < is_known.sum():
        return prior
    # One patient's pairs are correlated, with an effective sample size of about five visits.
    weights = 5 * _compute_pair_weights(visits.patient[targets[is_known]])
    features = np.concatenate([_build_event_features(batch) for batch in batches])[is_known]
    return fit_logistic_regression(features, outcomes[is_known], weights, prior, EVENT_PENALTY)[0]


def _get_pairs_per_row(visits: VisitTable) -> int:
    return min(math.ceil(MIN_PAIR_COUNT / len(visits)), MAX_PAIRS_PER_ROW)


def _sample_scheduled_pairs(visits: VisitTable) -> tuple[RowIndices, RowIndices]:
    """Return origin rows, each with the patient's status that is nearest to a horizon, as a backtest selects it."""
    ages, statuses = visits.covariates.age, np.flatnonzero(np.isfinite(visits.exacerbation))
    if not len(statuses):
        return statuses, statuses
    is_period_start = ages // MIN_ORIGIN_GAP_YEARS > (ages - visits.gap) // MIN_ORIGIN_GAP_YEARS
    origins = np.flatnonzero(is_period_start).repeat(_get_pairs_per_row(visits))
    horizons = MAX_SCHEDULED_YEARS * (np.arange(1, len(origins) + 1) * 0.6180339887 % 1) ** 2
    # One increasing axis for all patients, on which no horizon reaches the next patient.
    positions = ages + 1000 * visits.patient
    due_positions, status_positions = positions[origins] + horizons, positions[statuses]
    targets = statuses[((status_positions[1:] + status_positions[:-1]) / 2).searchsorted(due_positions)]
    is_near = np.abs(positions[targets] - due_positions) <= HORIZON_TOLERANCE * horizons
    return _select_usable_pairs(visits, origins[is_near], targets[is_near])


def _sample_row_pairs(visits: VisitTable) -> tuple[RowIndices, RowIndices]:
    """Return origin rows, each with a later row of the same patient, from a low-discrepancy sequence."""
    row_counts = np.diff(visits.starts)
    pair_counts = _get_pairs_per_row(visits) * np.minimum(row_counts - 1, MAX_PAIRED_ROWS_PER_PATIENT)
    patient = np.repeat(np.arange(visits.patient_count), pair_counts)
    index, last = np.arange(len(patient)), visits.starts[patient + 1] - 1
    origins = visits.starts[patient] + (index * 0.7548776662 % 1 * (row_counts[patient] - 1)).astype(int)
    targets = origins + 1 + ((index * 0.5698402910 % 1) ** 1.5 * (last - origins)).astype(int)
    return _select_usable_pairs(visits, origins, targets)


def _select_usable_pairs(visits: VisitTable, origins: RowIndices, targets: RowIndices) -> tuple[RowIndices, RowIndices]:
    """A forecast assumes the current treatment, so pairs that span a change are excluded."""
    changes, ages = visits.covariates.therapy_changes, visits.covariates.age
    is_usable = (changes[origins] == changes[targets]) & (ages[targets] > ages[origins])
    is_usable &= visits.is_tested[origins] + visits.since_counted[origins] > 0
    return origins[is_usable], targets[is_usable]


def _compute_pair_weights(patient: RowIndices) -> Floats:
    """Return weights that sum to the patient count. A patient's total grows with the square root of its pair count."""
    counts = np.bincount(patient)
    weights = 1 / np.sqrt(counts[patient])
    return weights * np.count_nonzero(counts) / weights.sum()


def _build_event_features(projection: Projection) -> Floats:
    episode_decays = [projection.in_episode * np.exp(projection.years / -memory) for memory in (0.04, 0.3)]
    patient_terms = projection.standardized_level, projection.log_episode_ratio, projection.age_cosine
    intercept = np.ones(len(projection.years))
    return np.array([intercept, np.log(projection.patient_rate), *episode_decays, *patient_terms]).T


def _build_shape_features(projection: Projection) -> Floats:
    """All features are zero at horizon 0, so that the forecast is continuous with the smoothed level."""
    knots = np.arange(len(HORIZON_KNOTS_YEARS))
    position = np.interp(np.log(projection.years + 0.05), np.log(HORIZON_KNOTS_YEARS + 0.05), knots)
    hat_basis = np.maximum(1 - np.abs(position - knots[1:, None]), 0)
    fast_ramp, slow_ramp = np.minimum(position, 1), projection.years / (projection.years + 1)
    sd = np.sqrt(projection.variance + projection.noise_variance)
    latest_residual, previous_residual = (projection.last_residuals.T / sd).clip(-3, 3)
    level = projection.standardized_level
    return np.array(
        [
            *hat_basis,
            fast_ramp * projection.in_episode,
            slow_ramp * level,
            fast_ramp * level,
            fast_ramp * latest_residual,
            slow_ramp * np.exp(-projection.years_since_entry),
            fast_ramp * previous_residual,
        ]
    ).T


def _compute_measured_moments(
    p: PopulationParameters, projection: Projection, event_probability: Floats
) -> tuple[Floats, Floats]:
    """Return a centre for each of QUANTILE_LEVELS, and the SD."""
    dip_variance = event_probability * (p.dip_sd**2 + (1 - event_probability) * p.dip**2)
    sd = np.sqrt(projection.variance + projection.noise_variance + dip_variance)[:, None]
    return (projection.level + event_probability * p.dip)[:, None] + _compute_fall_shift(projection, sd), sd


def _compute_fall_shift(projection: Projection, sd: Floats) -> Floats:
    """Return each quantile's shift from the probability that the latest test began a permanent fall.

    One low test therefore lowers the lower quantiles but not the median. For two logistic distributions of equal scale,
    the mixture's quantile is the root of a quadratic in its odds.
    """
    probability, scale = projection.state.fall_probability[:, None], LOGISTIC_SCALE * sd
    ratio = np.exp((projection.state.fall_size[:, None] / scale).clip(-100, 100))
    linear = QUANTILE_LEVELS - probability + ratio * (QUANTILE_LEVELS - 1 + probability)
    stable_root = (np.abs(linear) + np.sqrt(linear**2 + 4 * QUANTILE_LEVELS * (1 - QUANTILE_LEVELS) * ratio)) / 2
    odds_against = np.where(linear > 0, (1 - QUANTILE_LEVELS) / stable_root, stable_root / (QUANTILE_LEVELS * ratio))
    return scale * np.log((1 - QUANTILE_LEVELS) / QUANTILE_LEVELS / odds_against)
