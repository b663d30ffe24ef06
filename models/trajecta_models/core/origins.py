"""Forecast origins for backtests, and the follow-up after each.

Origin selection depends on no later data. A rule such as "half-way through the record" would cause survivorship bias.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from trajecta_models.history import History, Series

CensoringReason = Literal["died", "transplanted", "treated", "left"]
FollowUpStatus = Literal["checked", "no_visit", "not_due", "records_stop"] | CensoringReason

MIN_ORIGIN_GAP_YEARS = 0.2
# A visit matches a horizon if it is within this fraction of the horizon: one year is 8 to 16 months.
HORIZON_TOLERANCE = 1 / 3


class Censoring(NamedTuple):
    time: float
    reason: CensoringReason


class RiskOutcome(NamedTuple):
    time: float
    has_event: bool
    last_value: bool  # the prediction of the last-value baseline


@dataclass(frozen=True)
class BacktestPatient:
    history: History
    censorings: tuple[Censoring, ...] = ()
    age_at_zero: float | None = 0.0  # the age at which the time axis starts
    today: float | None = None  # None for a patient with no dates


@dataclass(frozen=True)
class ForecastOrigin:
    subject: BacktestPatient
    patient_index: int
    time: float

    @cached_property
    def prior_history(self) -> History:
        return self.subject.history.as_of(self.time)

    @cached_property
    def censoring(self) -> Censoring | None:
        # A treatment that starts on the day of the visit is known to the forecast.
        candidates = (end for end in self.subject.censorings if end.time > self.time or end.reason != "treated")
        return min(candidates, default=None)

    def get_later_values(self, measure: str) -> Series:
        """Return the values of `measure` after `time`, up to and including the day of censoring."""
        series = self.subject.history[measure]
        end = self.censoring.time if self.censoring else np.inf
        return series.where(slice(*series.times.searchsorted([self.time, end], "right")))

    def find_horizon_visit(self, measure: str, years: float) -> Series:
        """Return the one value nearest to the horizon `years`, or an empty Series."""
        later_values = self.get_later_values(measure)
        distance = np.abs(later_values.times - self.time - years)
        nearest = np.flatnonzero(distance <= distance.min(initial=HORIZON_TOLERANCE * years))
        # One day's values are sorted, so always taking the first would select the minimum.
        index = int(nearest[self.patient_index % len(nearest)]) if len(nearest) else len(later_values)
        return later_values.where(slice(index, index + 1))

    def is_censored_by(self, years: float) -> bool:
        return self.censoring is not None and self.censoring.time <= self.time + years * (1 + HORIZON_TOLERANCE)

    def get_follow_up_status(self, measure: str, years: float) -> FollowUpStatus:
        if len(self.find_horizon_visit(measure, years)):
            return "checked"
        if self.censoring and self.is_censored_by(years):
            return self.censoring.reason
        if (self.get_later_values(measure).times > self.time + years).any():
            return "no_visit"
        today, due_time = self.subject.today, self.time + years * (1 + HORIZON_TOLERANCE)
        return "not_due" if today is not None and today < due_time else "records_stop"


def select_origins(
    subjects: Sequence[BacktestPatient], measure: str, min_time: float, max_count: int, seed: int
) -> list[ForecastOrigin]:
    """Return all origins, or a uniform random sample of `max_count` if there are more."""
    origin_times = [_iter_origin_times(subject, measure, min_time) for subject in subjects]
    origins = [ForecastOrigin(subjects[i], i, time) for i, times in enumerate(origin_times) for time in times]
    return [origins[index] for index in np.sort(np.random.default_rng(seed).permutation(len(origins))[:max_count])]


def _iter_origin_times(subject: BacktestPatient, measure: str, min_time: float) -> Iterator[float]:
    """Yield origin times from the second visit on, since the paper's Gompertz curve needs two values."""
    times = np.unique(subject.history[measure].times)
    end = min((censoring.time for censoring in subject.censorings if censoring.reason != "treated"), default=np.inf)
    previous = -np.inf
    for time in times[(times >= min_time) & (times <= end)][1:].tolist():
        if time - previous >= MIN_ORIGIN_GAP_YEARS:
            yield time
            previous = time
