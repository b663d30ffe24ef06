"""Fit a cohort, and reject the fit if it forecasts held-out visits worse than the prior or the active fit."""

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from trajecta_models.core.fit import Fit, InsufficientDataError
from trajecta_models.core.forecast import NoForecast
from trajecta_models.evaluation.scores import ForecastPairs
from trajecta_models.history import Floats, History, Series
from trajecta_models.model import Model, ProgressCallback, ignore_progress

MIN_HOLDOUT_PATIENTS, MAX_HOLDOUT_PATIENTS = 5, 100
MAX_HOLDOUT_VISITS = 4  # of one patient, and about a third of that patient's visits
# Every model needs this many patients with two visits, so holding visits out must leave them.
MIN_TRAINING_PATIENTS = 10
# If at most this fraction of the values is held out, the tested fit is the result, and there is no second fit.
MAX_OMITTED_FRACTION = 0.05
# A score may exceed the reference's by its one-sided 95% sampling margin, within these fractions of the reference's.
MARGIN_STANDARD_ERRORS = 1.645
MIN_TOLERANCE, MAX_TOLERANCE = 0.02, 0.10

ReferenceName = Literal["prior", "live_fit"]
REFERENCE_LABELS: dict[ReferenceName, str] = {"prior": "the default estimates", "live_fit": "the fit in use"}
# The stored suffixes of diagnostic figures, in the order of the fields of ScoreComparison.
COMPARISON_KEYS = ("score", "reference_score", "max_score")


class Holdout(NamedTuple):
    visible: History
    hidden: Series


@dataclass(frozen=True)
class IncumbentFit:
    """The active fit, which a new fit would replace."""

    fit: Fit
    changed_patient_ids: Collection[str]  # patients whose latest visits may not be in its training data


class ScoreComparison(NamedTuple):
    """Mean weighted interval scores, with each patient counted once. Lower is better."""

    score: float
    reference_score: float
    max_score: float

    @property
    def is_worse(self) -> bool:
        return not self.score <= self.max_score

    def describe_failure(self, reference: ReferenceName) -> str:
        scores = f"{self.score:.3g}, against {self.reference_score:.3g}, and may be at most {self.max_score:.3g}"
        label = REFERENCE_LABELS[reference]
        return f"It forecast held-out visits worse than {label}: its weighted interval score was {scores}."

    def get_figures(self, reference: ReferenceName) -> dict[str, float]:
        figures = {f"holdout_{reference}_{key}": value for key, value in zip(COMPARISON_KEYS, self, strict=True)}
        return {key: value for key, value in figures.items() if math.isfinite(value)}

    @classmethod
    def from_figures(cls, figures: Mapping[str, float], reference: ReferenceName) -> ScoreComparison | None:
        keys = [f"holdout_{reference}_{key}" for key in COMPARISON_KEYS]
        return cls(*(figures[key] for key in keys)) if all(key in figures for key in keys) else None


class ValidatedFit(NamedTuple):
    fit: Fit  # a rejection is among its diagnostics' problems, and the scores are among their figures
    is_active_fit_worse_than_prior: bool = False


def fit_and_validate(
    model: Model,
    measure: str,
    histories: Sequence[History],
    *,
    seed: int,
    active: IncumbentFit | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ValidatedFit:
    """Raise InsufficientDataError for a small cohort. A model without a prior is never a default, so is not tested."""
    assert model.fit_cohort is not None
    previous = active.fit if active else None
    if model.prior is None:
        return ValidatedFit(model.fit_cohort(histories, seed=seed, previous=previous, progress=progress))
    holdouts = select_holdouts(histories, measure, model.scoring.censoring_events)
    training = [holdouts[item.patient_id].visible if item.patient_id in holdouts else item for item in histories]
    test_count = sum(len(holdout.hidden) for holdout in holdouts.values())
    is_single_fit = test_count <= MAX_OMITTED_FRACTION * sum(len(history[measure]) for history in histories)
    fit = model.fit_cohort(training if is_single_fit else histories, seed=seed, previous=previous, progress=progress)
    if not fit.diagnostics.passed:
        return ValidatedFit(fit)

    progress("Forecasting held-out visits")
    prior_scores = score_holdouts(model, model.prior(), measure, list(holdouts.values()))
    is_scored = ~np.isnan(prior_scores)
    scored = [holdout for holdout, is_included in zip(holdouts.values(), is_scored, strict=True) if is_included]
    if len(scored) < MIN_HOLDOUT_PATIENTS:
        raise InsufficientDataError(
            f"To test a fit on held-out visits, {MIN_HOLDOUT_PATIENTS} patients need three or more visits, of which "
            f"two follow any new treatment. There are {len(scored)}."
        )
    prior_scores = prior_scores[is_scored]
    if is_single_fit:
        holdout_fit = fit
    elif model.refit_cohort:
        holdout_fit = model.refit_cohort(fit, training)
    else:
        holdout_fit = model.fit_cohort(training, seed=seed, previous=fit)
    scores = score_holdouts(model, holdout_fit, measure, scored)
    comparisons: dict[ReferenceName, ScoreComparison] = {"prior": compare_scores(scores, prior_scores)}
    is_active_worse = False
    if active:
        active_scores = score_holdouts(model, active.fit, measure, scored)
        is_active_worse = compare_scores(active_scores, prior_scores).is_worse
        # Where the active fit was trained on a patient's held-out visits, compare it with the fit on all the data.
        is_unseen = [holdout.visible.patient_id in active.changed_patient_ids for holdout in scored]
        if not is_single_fit and not all(is_unseen):
            scores = np.where(is_unseen, scores, score_holdouts(model, fit, measure, scored))
        comparisons["live_fit"] = compare_scores(scores, active_scores)

    problems = tuple(item.describe_failure(name) for name, item in comparisons.items() if item.is_worse)
    figures = {"holdout_patients": float(len(scored)), "holdout_values": sum(len(item.hidden) for item in scored)}
    for name, comparison in comparisons.items():
        figures |= comparison.get_figures(name)
    diagnostics = replace(fit.diagnostics, problems=problems, figures={**fit.diagnostics.figures, **figures})
    return ValidatedFit(replace(fit, diagnostics=diagnostics), is_active_worse)


def has_holdout_result(figures: Mapping[str, float] | None) -> bool:
    """Whether the fit with these diagnostic `figures` was tested on held-out visits, as none of release 0.2.0 was."""
    return "holdout_patients" in (figures or {})


def select_holdouts(histories: Sequence[History], measure: str, ending_events: Collection[str]) -> dict[str, Holdout]:
    """Hold out the latest visits of up to MAX_HOLDOUT_PATIENTS, by id. A hash of the id keeps the sample stable."""
    holdouts: dict[str, Holdout] = {}
    longitudinal = [item for item in histories if len(times := item[measure].times) and times[-1] > times[0]]
    spare_count = len(longitudinal) - max(MIN_TRAINING_PATIENTS, len(longitudinal) // 2)
    longitudinal.sort(key=lambda history: hashlib.sha256(f"holdout {history.patient_id}".encode()).digest())
    for history in longitudinal:
        series = history[measure]
        times = np.unique(series.times)
        # A forecast is not scored on values after a treatment that starts after its origin.
        starts = [event.start for event in history.events if event.kind in ending_events]
        latest_start = max((start for start in starts if start < times[-1]), default=-math.inf)
        test_count = min(MAX_HOLDOUT_VISITS, (len(times) + 1) // 3, int((times > latest_start).sum()) - 1)
        if test_count < 1 or (len(times) == 2 and (spare_count := spare_count - 1) < 0):
            continue
        origin = float(times[-test_count - 1])
        visible = replace(history.as_of(origin), now=None)
        holdouts[history.patient_id] = Holdout(visible, series.where(series.times > origin))
        if len(holdouts) == MAX_HOLDOUT_PATIENTS:
            break
    return holdouts


def score_holdouts(model: Model, fit: Fit, measure: str, holdouts: Sequence[Holdout]) -> Floats:
    """Return each patient's mean weighted interval score, or NaN where the model gives no forecast."""
    forecast = model.forecast_measured or model.forecast
    results = forecast(fit, [item.visible for item in holdouts], [item.hidden.times for item in holdouts])
    scores = np.full(len(holdouts), np.nan)
    for index, ((_, hidden), forecasts) in enumerate(zip(holdouts, results, strict=True)):
        if not isinstance(forecasts, NoForecast) and measure in forecasts:
            patients, quantiles = np.full(len(hidden), index), forecasts[measure].measured
            pairs = ForecastPairs(model.scoring, patients, quantiles, hidden.values, hidden.below_limit)
            scores[index] = 2 * pairs.pinball_losses.mean()
    return scores


def compare_scores(scores: Floats, reference_scores: Floats) -> ScoreComparison:
    reference = float(reference_scores.mean())
    standard_error = float((scores - reference_scores).std(ddof=1)) / math.sqrt(len(scores))
    margin = min(max(MIN_TOLERANCE * reference, MARGIN_STANDARD_ERRORS * standard_error), MAX_TOLERANCE * reference)
    return ScoreComparison(float(scores.mean()), reference, reference + margin)
