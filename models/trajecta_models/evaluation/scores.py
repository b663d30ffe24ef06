"""Scores of quantile forecasts (errors, coverage) and of probabilities (Brier score, calibration, ROC curve).

The 95% confidence intervals are cluster-robust, since values from one patient are correlated.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from trajecta_models.core.forecast import MEDIAN_INDEX, QUANTILE_LEVELS
from trajecta_models.core.scoring import Scoring
from trajecta_models.evaluation import scores as intervals
from trajecta_models.history import Floats

MethodName = Literal["default", "paper", "last_value"]
ComparisonOutcome = Literal["better", "worse", "unclear"]

# By nominal coverage in percent, the quantile column of the interval's lower bound.
LOWER_BOUND_COLUMNS = {50: 2, 80: 1, 95: 0}
MIN_PATIENTS_PER_OUTCOME = 10
MAX_BINS = 8
FORECASTS_PER_BIN = 40
MIN_PATIENTS_PER_BIN = 5
MAX_ROC_POINTS = 60

EventMask = NDArray[np.bool_]


@dataclass(frozen=True)
class ForecastPairs:
    scoring: Scoring
    patients: PatientIndices
    quantiles: Floats  # (pairs, QUANTILE_LEVELS)
    values: Floats
    below_limit: NDArray[np.bool_]

    def where(self, mask: NDArray[np.bool_]) -> ForecastPairs:
        arrays = self.patients[mask], self.quantiles[mask], self.values[mask], self.below_limit[mask]
        return ForecastPairs(self.scoring, *arrays)

    @property
    def residuals(self) -> Floats:
        """Value minus quantile, on the scoring scale. For a result of "<0.1" it is 0 for any quantile up to 0.1."""
        values, quantiles = self.values[:, None], self.quantiles
        if (offset := self.scoring.log_offset) is not None:
            values, quantiles = np.log(values + offset), np.log(quantiles + offset)
        return np.where(self.below_limit[:, None], np.minimum(values - quantiles, 0), values - quantiles)

    @property
    def errors(self) -> Floats:
        return self.residuals[:, MEDIAN_INDEX]

    @property
    def pinball_losses(self) -> Floats:
        residuals = self.residuals
        return np.maximum(QUANTILE_LEVELS * residuals, (QUANTILE_LEVELS - 1) * residuals)

    def is_covered(self, coverage: int) -> NDArray[np.bool_]:
        residuals, column = self.residuals, LOWER_BOUND_COLUMNS[coverage]
        return (residuals[:, column] >= 0) & (residuals[:, -1 - column] <= 0)

    def estimate_coverage(self, coverage: int) -> Figure:
        return intervals.estimate_proportion(self.is_covered(coverage), self.patients)


@dataclass(frozen=True)
class Score:
    """Errors are in the report's `error_unit`. A method without bands has no `wis` and no coverage."""

    method: MethodName
    patients: int
    values: int
    mean_absolute_error: Figure
    rmse: float
    bias: Figure  # positive if forecasts are too high
    against_default: ComparisonOutcome | None  # by absolute error, on the same values
    wis: float | None = None
    held_50: Figure | None = None
    held_80: Figure | None = None
    held_95: Figure | None = None


def compare_losses(losses: Floats, default_losses: Floats, patients: PatientIndices) -> ComparisonOutcome:
    difference = estimate_mean(losses - default_losses, patients)
    return "worse" if difference.lower > 0 else "better" if difference.upper < 0 else "unclear"


def score_forecasts(method: MethodName, pairs: ForecastPairs, default_errors: Floats) -> Score | None:
    """Return None if fewer than MIN_PATIENTS have a forecast."""
    is_predicted = ~np.isnan(pairs.errors)
    pairs = pairs.where(is_predicted)
    errors, patients = pairs.errors, pairs.patients
    if count_patients(patients) < MIN_PATIENTS:
        return None
    has_intervals = not np.isnan(pairs.quantiles).any()
    return Score(
        method,
        count_patients(patients),
        len(errors),
        estimate_mean(np.abs(errors), patients, min_value=0),
        float(np.sqrt(np.mean(errors**2))),
        estimate_mean(-errors, patients),
        None if method == "default" else compare_losses(np.abs(errors), np.abs(default_errors[is_predicted]), patients),
        float(2 * pairs.pinball_losses.mean()) if has_intervals else None,
        *(pairs.estimate_coverage(coverage) if has_intervals else None for coverage in LOWER_BOUND_COLUMNS),
    )


@dataclass(frozen=True)
class Bin:
    forecasts: int
    chance: float  # the mean predicted probability
    happened: Figure


@dataclass(frozen=True)
class RocPoint:
    false_alarms: float
    caught: float


@dataclass(frozen=True)
class RiskScore:
    method: MethodName
    brier: Figure
    auc: Figure
    mean_chance: float
    against_default: ComparisonOutcome | None  # by Brier score, on the same forecasts
    calibration: list[Bin]
    roc: list[RocPoint]


def score_risk(
    method: MethodName,
    probabilities: Floats,
    default_probabilities: Floats,
    has_event: EventMask,
    patients: PatientIndices,
    with_curves: bool,
) -> RiskScore | None:
    """Return None if there are fewer than MIN_PATIENTS, or than MIN_PATIENTS_PER_OUTCOME with either outcome."""
    is_predicted = ~np.isnan(probabilities)
    probabilities, has_event, patients = probabilities[is_predicted], has_event[is_predicted], patients[is_predicted]
    minority_count = min(count_patients(patients[has_event]), count_patients(patients[~has_event]))
    if count_patients(patients) < MIN_PATIENTS or minority_count < MIN_PATIENTS_PER_OUTCOME:
        return None
    losses, default_losses = (probabilities - has_event) ** 2, (default_probabilities[is_predicted] - has_event) ** 2
    brier, auc = estimate_mean(losses, patients, min_value=0), compute_auc(probabilities, has_event, patients)
    comparison = None if method == "default" else compare_losses(losses, default_losses, patients)
    bins = compute_calibration_bins(probabilities, has_event, patients) if with_curves else []
    roc = compute_roc_curve(probabilities, has_event) if with_curves else []
    return RiskScore(method, brier, auc, float(probabilities.mean()), comparison, bins, roc)


def _compute_midrank_fraction(reference: Floats, probabilities: Floats) -> Floats:
    """Return the fraction of `reference` below each probability. A tie counts half."""
    reference = np.sort(reference)
    rank_sum = reference.searchsorted(probabilities, "left") + reference.searchsorted(probabilities, "right")
    return rank_sum / (2 * len(reference))


def compute_auc(probabilities: Floats, has_event: EventMask, patients: PatientIndices) -> Figure:
    """Return the area under the ROC curve, with DeLong's variance clustered by patient."""
    positives, negatives = probabilities[has_event], probabilities[~has_event]
    positive_ranks = _compute_midrank_fraction(negatives, positives)
    negative_ranks = 1 - _compute_midrank_fraction(positives, negatives)
    area, influence = float(positive_ranks.mean()), np.empty(len(probabilities))
    influence[has_event] = (positive_ranks - area) / len(positives)
    influence[~has_event] = (negative_ranks - area) / len(negatives)
    return intervals.compute_wilson_interval(area, intervals.compute_cluster_variance(influence, patients), patients)


def compute_roc_curve(probabilities: Floats, has_event: EventMask) -> list[RocPoint]:
    thresholds = np.unique(np.quantile(probabilities, np.linspace(0, 1, MAX_ROC_POINTS), method="nearest"))
    is_flagged = probabilities >= np.append(thresholds, np.inf)[::-1, None]
    return [RocPoint(float(flags[~has_event].mean()), float(flags[has_event].mean())) for flags in is_flagged]


def compute_calibration_bins(probabilities: Floats, has_event: EventMask, patients: PatientIndices) -> list[Bin]:
    """Return bins of about equal size, omitting those with fewer than MIN_PATIENTS_PER_BIN."""
    bin_count = min(max(len(probabilities) // FORECASTS_PER_BIN, 2), MAX_BINS)
    bin_indices = np.quantile(probabilities, np.arange(1, bin_count) / bin_count).searchsorted(probabilities)
    bins = []
    for mask in bin_indices == np.arange(bin_count)[:, None]:
        if count_patients(patients[mask]) >= MIN_PATIENTS_PER_BIN:
            observed_rate = intervals.estimate_proportion(has_event[mask], patients[mask])
            bins.append(Bin(int(mask.sum()), float(probabilities[mask].mean()), observed_rate))
    return bins


PatientIndices = NDArray[np.intp]  # the patient index of each value
# With fewer patients no estimate is reported. Our own threshold: the intervals below are then unreliable.
MIN_PATIENTS = 20


@dataclass(frozen=True)
class Figure:
    """An estimate with its 95% interval."""

    value: float
    lower: float
    upper: float


def count_patients(patients: PatientIndices) -> int:
    return len(np.unique(patients))


def compute_cluster_variance(influence: Floats, patients: PatientIndices) -> float:
    """Return the sandwich estimate of variance, from each value's `influence` on the estimate."""
    cluster_count = count_patients(patients)
    return float((np.bincount(patients, influence) ** 2).sum() * cluster_count / (cluster_count - 1))


def _compute_critical_value(patients: PatientIndices) -> float:
    return float(stdtrit(count_patients(patients) - 1, 0.975))


def _compute_mean_and_variance(values: ArrayLike, patients: PatientIndices) -> tuple[float, float]:
    values = np.asarray(values, dtype=float)
    return float(values.mean()), compute_cluster_variance((values - values.mean()) / len(values), patients)


def estimate_mean(values: ArrayLike, patients: PatientIndices, min_value: float = -math.inf) -> Figure:
    estimate, variance = _compute_mean_and_variance(values, patients)
    margin = _compute_critical_value(patients) * math.sqrt(variance)
    return Figure(estimate, max(estimate - margin, min_value), estimate + margin)


def estimate_proportion(is_success: ArrayLike, patients: PatientIndices) -> Figure:
    return compute_wilson_interval(*_compute_mean_and_variance(is_success, patients), patients)


def compute_wilson_interval(estimate: float, variance: float, patients: PatientIndices) -> Figure:
    """Use the effective sample size that `variance` implies, or the patient count if `variance` is zero."""
    effective_size: float = count_patients(patients)
    if variance > 1e-15 and 0 < estimate < 1:
        effective_size = min(estimate * (1 - estimate) / variance, len(patients))
    shrinkage = _compute_critical_value(patients) ** 2 / effective_size
    midpoint = (estimate + shrinkage / 2) / (1 + shrinkage)
    margin = math.sqrt(shrinkage * estimate * (1 - estimate) + shrinkage**2 / 4) / (1 + shrinkage)
    return Figure(estimate, min(max(midpoint - margin, 0.0), estimate), max(min(midpoint + margin, 1.0), estimate))
