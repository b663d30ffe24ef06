"""The model input for one patient.

Every time is in years on the model's time axis: age for FEV1 and height, years since surgery for PSA.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Sex = Literal["female", "male"]
EventKind = Literal[
    "iv_antibiotics", "oral_antibiotics", "modulator", "lung_transplant",
    "growth_hormone", "puberty", "puberty_blocker", "menarche",
    "salvage_therapy", "radiotherapy", "androgen_deprivation",
]  # fmt: skip

DAYS_PER_YEAR = 365.25


@dataclass(frozen=True, slots=True)
class Series:
    """One measure's values, sorted by time and then value. Times can repeat. Yes and no are 1 and 0."""

    times: Floats
    values: Floats
    below_limit: NDArray[np.bool_]  # True for a result such as "<0.1", whose value is the limit

    @classmethod
    def of(cls, times: ArrayLike, values: ArrayLike, below_limit: ArrayLike | None = None) -> Series:
        """Build a sorted Series, so that row order never changes a forecast."""
        times, values = np.asarray(times, dtype=float), np.asarray(values, dtype=float)
        is_censored = np.zeros(len(times), dtype=bool) if below_limit is None else np.asarray(below_limit, dtype=bool)
        order = np.lexsort((is_censored, values, times))
        return cls(times[order], values[order], is_censored[order])

    def __len__(self) -> int:
        return len(self.times)

    def where(self, mask: NDArray[np.bool_] | slice) -> Series:
        return Series(self.times[mask], self.values[mask], self.below_limit[mask])


EMPTY_SERIES = Series.of([], [])


@dataclass(frozen=True, slots=True)
class Event:
    """A treatment, procedure or milestone. If `stop` is None, it is ongoing or has no duration."""

    kind: EventKind
    start: float
    stop: float | None = None
    detail: str = ""  # the drug or procedure, as recorded
    dose_mg_kg_week: float | None = None  # of growth hormone


@dataclass(frozen=True, slots=True)
class History:
    patient_id: str
    series: Mapping[str, Series]  # by measure name
    sex: Sex | None = None
    events: tuple[Event, ...] = ()  # sorted by start
    mother_height_cm: float | None = None
    father_height_cm: float | None = None
    now: float | None = field(default=None, kw_only=True)  # today on the model's axis; None means the last visit
    # The patient's other recorded fields by name, from which a model can compute covariates.
    patient_fields: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    # Inputs that a model reads and does not forecast, by name. They do not count as visits.
    covariates: Mapping[str, Series] = field(default_factory=dict, kw_only=True)

    def __getitem__(self, measure: str) -> Series:
        return self.series.get(measure, self.covariates.get(measure, EMPTY_SERIES))

    def get_events(self, kind: EventKind) -> list[Event]:
        return [event for event in self.events if event.kind == kind]

    @property
    def last_visit(self) -> float | None:
        return max([series.times.item(-1) for series in self.series.values() if len(series.times)], default=None)

    @property
    def origin_time(self) -> float | None:
        """The time from which risks and horizons are measured: `now`, or else `last_visit`."""
        return self.last_visit if self.now is None else self.now

    def as_of(self, time: float) -> History:
        """Return the history truncated at `time`. An event that stopped after `time` becomes ongoing."""
        series = {measure: values.where(values.times <= time) for measure, values in self.series.items()}
        covariates = {name: values.where(values.times <= time) for name, values in self.covariates.items()}
        started = (event for event in self.events if event.start <= time)
        events = tuple(replace(e, stop=None) if e.stop is not None and e.stop > time else e for e in started)
        return replace(self, series=series, events=events, now=time, covariates=covariates)
