"""Groups of simulated men, and the scores of PSA forecasts and change detection on them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from harness.cohorts import score_intervals, select_forecasts, split_history
from trajecta_models.core.fit import Fit
from trajecta_models.core.simulation import SimulatedPatient
from trajecta_models.history import History, Series
from trajecta_models.psa.outlook import forecast
from trajecta_models.psa.segments import MEASURE, get_current_segment
from trajecta_models.psa.simulate import simulate_patients

Case = tuple[History, Series]
# Standard deviations of log PSA in the tests of the verdict.
NOISE, QUARTERLY_WALK = 0.12, 0.06


def split_last_segments(men: Sequence[SimulatedPatient]) -> list[Case]:
    """Split each man's last segment into a visible first half and a hidden second half."""
    cases = []
    for man in men:
        hidden_count = len(get_current_segment(man.history).series) // 2
        if hidden_count:
            cases.append(split_history(man.history, MEASURE, len(man.history[MEASURE]) - hidden_count))
    return cases


def select_cases(men: Sequence[SimulatedPatient], predicate: Callable[[History], object]) -> list[Case]:
    return [case for case in split_last_segments(men) if predicate(case[0])]


def simulate_groups(count: int) -> dict[str, list[Case]]:
    """Return the cases of each group. The model is not told the group."""
    clinic, relapsing = simulate_patients(4 * count, seed=11), simulate_patients(2 * count, seed=12, relapsing=1)
    return {
        "A whole clinic": split_last_segments(clinic),
        "Cured": split_last_segments(simulate_patients(count, seed=13, relapsing=0, flat=0)),
        "Flat and detectable": split_last_segments(simulate_patients(count, seed=14, relapsing=0, flat=1)),
        "Only `<` values so far": select_cases(clinic, lambda visible: visible[MEASURE].below_limit.all()),
        "The assay's limit changed": select_cases(
            clinic, lambda visible: len(set(visible[MEASURE].values[visible[MEASURE].below_limit])) > 1
        ),
        "Rising, in tenths": select_cases(
            relapsing, lambda visible: not visible.events and _is_rounded_to_tenths(visible[MEASURE])
        ),
        "Rising": select_cases(relapsing, lambda visible: not visible.events and not visible[MEASURE].below_limit[-1]),
        "After salvage": select_cases(relapsing, lambda visible: visible.events),
        "After salvage that is not on record": [
            (replace(visible, events=()), later)
            for visible, later in select_cases(relapsing, lambda visible: visible.events)
        ],
    }


def _is_rounded_to_tenths(series: Series) -> bool:
    return not series.below_limit[-2:].any() and np.allclose(series.values, series.values.round(1))


def score_cases(fit: Fit, cases: Sequence[Case]) -> dict[str, float]:
    visible, later = zip(*cases, strict=True)
    forecasts = select_forecasts(forecast(fit, visible, [series.times for series in later]), MEASURE)
    return score_intervals(np.concatenate([result.measured for result in forecasts]), later)


def simulate_changed_fraction(fit: Fit, slope_before: float, slope_after: float, years: float, count: int) -> float:
    """Quarterly values whose log rises at one slope up to the fourth, and at another for `years` after it."""
    random = np.random.default_rng(1)
    times = np.arange(-0.75, years + 0.01, 0.25)
    men = []
    for number in range(count):
        random_walk = np.cumsum(random.normal(0, QUARTERLY_WALK if slope_before else 0, len(times)))
        logs = (
            np.where(times <= 0, slope_before, slope_after) * times + random_walk + random.normal(0, NOISE, len(times))
        )
        values = (random.uniform(0.2, 0.8) * np.exp(logs)).round(2).clip(0.01)
        men.append(History(str(number), {MEASURE: Series.of(times + 2, values)}))
    return compute_changed_fraction(fit, men)


def compute_changed_fraction(fit: Fit, men: Sequence[History]) -> float:
    forecasts = select_forecasts(forecast(fit, men, [np.empty(0)] * len(men)), MEASURE)
    return float(
        np.mean(
            [result.verdict.outcome == "changed" for result in forecasts if result.verdict and result.verdict.frozen_at]
        )
    )
