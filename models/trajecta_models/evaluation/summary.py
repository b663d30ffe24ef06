"""Scores for each horizon, overall and by sex and age group. The results contain no patient-level data."""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from trajecta_models.core.forecast import MEDIAN_INDEX
from trajecta_models.core.origins import CensoringReason, FollowUpStatus
from trajecta_models.evaluation.correction import is_correctable
from trajecta_models.evaluation.observations import BacktestObservations, Predictions
from trajecta_models.evaluation.scores import MethodName, RiskScore, Score, count_patients, score_forecasts, score_risk

ALL_PATIENTS_GROUP = "Everyone"

RowMask = NDArray[np.bool_]
MethodPredictions = Mapping[MethodName, Predictions]


@dataclass(frozen=True)
class RiskResult:
    name: str
    label: str
    patients: int
    forecasts: int
    happened: int
    scores: list[RiskScore]  # empty if there are too few patients


@dataclass(frozen=True)
class Group:
    name: str
    patients: int
    values: int
    scores: list[Score]  # empty if there are too few patients
    risks: list[RiskResult]


@dataclass(frozen=True)
class Tally:
    """A patient with several forecasts can count under several fates."""

    fate: FollowUpStatus
    forecasts: int
    patients: int


@dataclass(frozen=True)
class Horizon:
    years: float
    groups: list[Group]  # ALL_PATIENTS_GROUP first
    fates: list[Tally]
    below_limit: int  # the count of censored values such as "<0.1"
    held_95_if_lost_missed: float | None  # 95% coverage if every censored forecast counts as not covered


def summarise_horizons(
    data: BacktestObservations, predictions: MethodPredictions, age_limits: Sequence[int]
) -> list[Horizon]:
    groups = dict(_iter_groups(data, age_limits))
    return [_summarise_horizon(data, predictions, groups, column) for column in range(len(data.horizons))]


def _iter_groups(data: BacktestObservations, limits: Sequence[int]) -> Iterator[tuple[str, RowMask]]:
    """Yield each group's name and mask, skipping a partition that has only one group."""
    yield ALL_PATIENTS_GROUP, np.ones(len(data.origins), dtype=bool)
    sexes = {"female": "Female", "male": "Male", None: "Sex not recorded"}
    middle_labels = (f"Age {lower} to {upper - 1}" for lower, upper in itertools.pairwise(limits))
    ages = [f"Age under {limits[0]}", *middle_labels, f"Age {limits[-1]} and over", "Age not recorded"]
    by_sex = [sexes[origin.subject.history.sex] for origin in data.origins]
    age_parts = ((origin.subject.age_at_zero, origin.time) for origin in data.origins)
    by_age = [ages[-1 if start is None else bisect.bisect(limits, start + time)] for start, time in age_parts]
    partitions = [(list(sexes.values()), by_sex), (ages, by_age)]
    if groups := data.scoring.detection_groups:
        by_detection = [groups[not is_correctable(data.measure, origin.prior_history)] for origin in data.origins]
        partitions.append((list(groups), by_detection))
    for names, labels in partitions:
        if len(set(labels)) > 1:
            yield from ((name, np.array(labels) == name) for name in names if name in labels)


def _summarise_horizon(
    data: BacktestObservations, predictions: MethodPredictions, groups: Mapping[str, RowMask], column: int
) -> Horizon:
    pairs = {method: data.get_pairs(item.quantiles, slice(None), column) for method, item in predictions.items()}
    is_scored, statuses = ~np.isnan(pairs["default"].quantiles[:, MEDIAN_INDEX]), data.statuses[:, column]
    results = []
    for name, members in groups.items():
        default = pairs["default"].where(mask := members & is_scored)
        scores = filter(None, (score_forecasts(method, pairs[method].where(mask), default.errors) for method in pairs))
        risks = _iter_risk_results(data, predictions, members, column, with_curves=name == ALL_PATIENTS_GROUP)
        results.append(Group(name, count_patients(default.patients), len(default.values), list(scores), list(risks)))
    masks = {status: statuses == status for kind in get_args(FollowUpStatus) for status in get_args(kind)}
    counts = [Tally(status, int(mask.sum()), count_patients(data.patients[mask])) for status, mask in masks.items()]
    is_censored, min_coverage = np.isin(statuses, get_args(CensoringReason)), None
    if is_censored.any() and results[0].scores:
        min_coverage = float(pairs["default"].is_covered(95)[is_scored | is_censored].mean())
    return Horizon(data.horizons[column], results, counts, int(data.below_limit[is_scored, column].sum()), min_coverage)


def _iter_risk_results(
    data: BacktestObservations, predictions: MethodPredictions, members: RowMask, column: int, with_curves: bool
) -> Iterator[RiskResult]:
    for name, (_, outcomes, _) in data.outcomes.items():
        if (mask := members & ~np.isnan(predictions["default"].probabilities[name][:, column])).any():
            risks = {method: item.probabilities[name][mask, column] for method, item in predictions.items()}
            has_event, patients = outcomes[mask, column] == 1, data.patients[mask]
            scores = (score_risk(key, risks[key], risks["default"], has_event, patients, with_curves) for key in risks)
            counts = count_patients(patients), len(patients), int(has_event.sum())
            yield RiskResult(name, data.scoring.risks[name].label, *counts, list(filter(None, scores)))
