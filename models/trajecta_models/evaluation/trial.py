"""Fit an interval calibration on half of the held-out patients, and accept it only if it improves the other half."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from trajecta_models.core.forecast import MEDIAN_INDEX, QUANTILE_LEVELS
from trajecta_models.core.origins import HORIZON_TOLERANCE
from trajecta_models.evaluation.correction import Correction, is_correctable
from trajecta_models.evaluation.observations import BacktestObservations
from trajecta_models.evaluation.scores import MIN_PATIENTS, Figure, ForecastPairs, count_patients, estimate_mean
from trajecta_models.history import Floats

MIN_CORRECTION_PATIENTS = 30
CANDIDATE_FACTORS = np.round(np.arange(0.5, 3.01, 0.05), 2).tolist()
# With these weights, the pinball losses of an interval's bounds sum to its interval score, so tails count fully.
BOUND_WEIGHTS = 1 / np.minimum(QUANTILE_LEVELS, 1 - QUANTILE_LEVELS)
BOUND_WEIGHTS[MEDIAN_INDEX] = 0


@dataclass(frozen=True)
class Change:
    """Coverage of the 95% interval, on the patients who were held out from fitting the correction."""

    years: float | None  # None for all horizons together
    patients: int
    before: Figure
    after: Figure


@dataclass(frozen=True)
class Trial:
    outcome: Literal["too_few", "not_needed", "did_not_help", "helped"]
    patients: int
    learnt_from: int = 0  # patients
    correction: Correction | None = None  # as fitted; applied only if `outcome` is "helped"
    gain: Figure | None = None  # the relative decrease in the validation patients' interval score
    changes: tuple[Change, ...] = ()


def evaluate_correction(observations: BacktestObservations, quantiles: Floats, seed: int) -> Trial:
    # One pair for each observed value at each horizon.
    rows, columns = np.nonzero(~np.isnan(quantiles).any(axis=2))
    pairs, horizons = observations.get_pairs(quantiles, rows, columns), np.array(observations.horizons)[columns]
    origins, measure = [observations.origins[row] for row in rows.tolist()], observations.measure
    is_eligible = np.array([is_correctable(measure, origin.prior_history) for origin in origins], dtype=bool)
    years_ahead = (observations.times[rows, columns] - [origin.time for origin in origins]) * is_eligible
    last_values = np.array([origin.prior_history[measure].values[-1] for origin in origins])

    def list_supported_horizons(mask: NDArray[np.bool_]) -> list[float]:
        counts = {years: count_patients(pairs.patients[mask & (horizons == years)]) for years in observations.horizons}
        return [years for years, count in counts.items() if count >= MIN_PATIENTS]

    def apply_correction(correction: Correction) -> ForecastPairs:
        scaled = correction.scale_quantiles(pairs.scoring, pairs.quantiles, years_ahead, last_values)
        return replace(pairs, quantiles=scaled)

    patients, supported = np.unique(pairs.patients[is_eligible]), list_supported_horizons(is_eligible)
    if len(patients) < MIN_CORRECTION_PATIENTS or not supported:
        return Trial("too_few", len(patients))
    # Patients with no correctable value are split too, so that the held-out half represents the whole cohort.
    rng, others = np.random.default_rng(seed), np.setdiff1d(pairs.patients, patients)
    training_patients = rng.permutation(patients)[::2]
    is_held_out = ~np.isin(pairs.patients, [*training_patients, *rng.permutation(others)[::2]])
    is_training, is_validation = is_eligible & ~is_held_out, is_eligible & is_held_out
    if not _is_miscalibrated(pairs.where(is_training)):
        return Trial("not_needed", len(patients), len(training_patients))

    score = _build_scorer(pairs, horizons, is_training)
    initial = Correction(1, 1, supported[0] * (1 - HORIZON_TOLERANCE), supported[-1] * (1 + HORIZON_TOLERANCE))
    correction = _fit_correction(initial, lambda trial: float(score(apply_correction(trial))[is_training].mean()))
    corrected = apply_correction(correction)
    before, after = score(pairs)[is_validation], score(corrected)[is_validation]
    gain = estimate_mean((before - after) / before.mean(), pairs.patients[is_validation])

    changes = []
    for years in (None, *list_supported_horizons(is_held_out)):
        mask = is_held_out if years is None else is_held_out & (horizons == years)
        coverages = (item.where(mask).estimate_coverage(95) for item in (pairs, corrected))
        changes.append(Change(years, count_patients(pairs.patients[mask]), *coverages))
    # Reject a correction that lowers coverage to significantly under 95%, even if the score improves.
    is_harmful = any(item.after.upper < 0.95 and item.after.value < item.before.value for item in changes)
    outcome: Literal["helped", "did_not_help"] = "helped" if gain.lower > 0 and not is_harmful else "did_not_help"
    return Trial(outcome, len(patients), len(training_patients), correction, gain, tuple(changes))


def _is_miscalibrated(pairs: ForecastPairs) -> bool:
    coverage = {level / 100: pairs.estimate_coverage(level) for level in (80, 95)}
    return any(not figure.lower <= nominal <= figure.upper for nominal, figure in coverage.items())


def _build_scorer(pairs: ForecastPairs, horizons: Floats, is_training: NDArray) -> Callable[[ForecastPairs], Floats]:
    """Divide interval scores by the training mean at their horizon, so that the longest horizon does not dominate."""
    scores, mean_scores = pairs.pinball_losses @ BOUND_WEIGHTS, np.full(len(is_training), np.inf)
    for years in np.unique(horizons[is_training]):
        mean_scores[horizons == years] = scores[is_training & (horizons == years)].mean()
    return lambda scored: scored.pinball_losses @ BOUND_WEIGHTS / mean_scores


def _fit_correction(initial: Correction, loss: Callable[[Correction], float]) -> Correction:
    """Search `below` and `above` separately, since their losses add. Ties go to the factor nearest to 1."""
    factors = sorted(CANDIDATE_FACTORS, key=lambda factor: abs(factor - 1))
    lower_fitted = min((replace(initial, below=factor) for factor in factors), key=loss)
    return min((replace(lower_fitted, above=factor) for factor in factors), key=loss)
