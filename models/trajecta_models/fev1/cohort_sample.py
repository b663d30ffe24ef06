"""The patients that a fit reads from a large cohort: a random sample, and more of those with a rare input."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from trajecta_models.core.forecast import MIN_SUPPORT_PATIENTS
from trajecta_models.fev1.covariates import COVARIATES, is_on_modulator
from trajecta_models.fev1.home import HOME_FEV1
from trajecta_models.history import Floats, History

# The random sample meets all three minimums. Beyond them, more visits do not measurably improve the forecasts.
MIN_SAMPLE_VISITS, MIN_SAMPLE_PATIENTS, MIN_SAMPLE_FRACTION = 20_000, 500, 0.05
# Each stratum is filled up to this fraction of the random sample's patient count, or has all its patients.
MIN_STRATUM_FRACTION = 0.1


def sample_patients(histories: Sequence[History], seed: int) -> tuple[list[History], list[History]]:
    """Return the random sample in the order of `histories`, and the patients added to it.

    Each history must be a result of `select_eligible_data`. A patient's rank is a hash of the id, so a refit after new
    visits reads nearly the same patients. Strata depend on inputs and never on outcomes, so they need no weights.
    """
    ranked = sorted(histories, key=lambda history: hashlib.sha256(f"{seed} {history.patient_id}".encode()).digest())
    visit_counts = np.cumsum([max(len(history["fev1_pct"]), len(history["exacerbation"])) for history in ranked])
    min_visits = max(MIN_SAMPLE_VISITS, MIN_SAMPLE_FRACTION * visit_counts[-1])
    random_count = max(int(visit_counts.searchsorted(min_visits)) + 1, MIN_SAMPLE_PATIENTS)
    if random_count >= len(ranked):
        return list(histories), []
    random_ids = {history.patient_id for history in ranked[:random_count]}
    stratum_ids = {history.patient_id for history in _iter_strata(ranked, round(MIN_STRATUM_FRACTION * random_count))}
    added_ids = stratum_ids - random_ids
    return [h for h in histories if h.patient_id in random_ids], [h for h in histories if h.patient_id in added_ids]


def _iter_strata(ranked: Sequence[History], stratum_size: int) -> Iterator[History]:
    """Yield the first `stratum_size` patients of each stratum, and those who set the cohort's age range."""
    patients = [(history, _get_visit_ages(history)) for history in ranked]
    predicates: list[Callable[[History, Floats], bool]] = [
        lambda history, _: bool(history.covariates.get(HOME_FEV1)),
        *(partial(_has_modulator_change, triple=triple) for triple in (True, False)),
        *(partial(_has_positive_value, item.compute) for item in COVARIATES.values() if item.compute),
    ]
    for predicate in predicates:
        yield from islice((history for history, ages in patients if predicate(history, ages)), stratum_size)
    for ages in ([ages[0] for _, ages in patients], [-ages[-1] for _, ages in patients]):
        yield from (ranked[index] for index in np.argsort(ages, kind="stable")[:MIN_SUPPORT_PATIENTS])


def _get_visit_ages(history: History) -> Floats:
    return np.sort(np.concatenate([history["fev1_pct"].times, history["exacerbation"].times]))


def _has_modulator_change(history: History, ages: Floats, *, triple: bool) -> bool:
    is_treated = is_on_modulator(history, ages, triple=triple)
    return isinstance(is_treated, np.ndarray) and bool(np.ptp(is_treated))


def _has_positive_value(compute: Callable[[History, Floats], Floats | float], history: History, ages: Floats) -> bool:
    values = compute(history, ages)
    return bool((values > 0).any()) if isinstance(values, np.ndarray) else values > 0
