"""The input of the rules and models: one patient in one programme, now or at a cutoff."""

import datetime
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trajecta.core.declarations import Axis, Programme
from trajecta.core.errors import build_input_error
from trajecta.programmes.formatting import COMPARISON_TOLERANCE, ORIGIN_NAMES
from trajecta.programmes.standards import Standards
from trajecta.programmes.thresholds import Thresholds
from trajecta.records.record import Record
from trajecta.records.rows import NO_TIME, ReportedTime
from trajecta.records.timeline import Timeline
from trajecta_models.history import History


@dataclass(frozen=True)
class Cutoff:
    full_record: Record
    axis: Axis
    as_of: float | datetime.date

    def __post_init__(self) -> None:
        if isinstance(self.as_of, datetime.date) and set(map(self._is_after, self.full_record.visit_times)) == {None}:
            raise build_input_error("as_of", f"this patient's visits have no dates, so give it as {self.axis}")

    @cached_property
    def _timeline(self) -> Timeline:
        """The timeline of the visits reported at or before `as_of`, since later visits shift an implied birth date."""
        field = "date" if isinstance(self.as_of, datetime.date) else self.axis
        visits = self.full_record.visit_times
        earlier = [visit for visit in visits if (key := getattr(visit, field)) is not None and key <= self.as_of]
        return Timeline.from_details(self.full_record.details, earlier)

    def _is_after(self, reported_time: ReportedTime) -> bool | None:
        if isinstance(self.as_of, datetime.date) and reported_time.date:
            return reported_time.date > self.as_of
        time, limit = self._timeline.get_years(reported_time, self.axis), self.get_time(self._timeline)
        return None if time is None or limit is None else time > limit + COMPARISON_TOLERANCE

    def get_time(self, timeline: Timeline) -> float | None:
        as_of = self.as_of
        return timeline.get_years(ReportedTime(as_of), self.axis) if isinstance(as_of, datetime.date) else as_of

    def includes(self, reported_time: ReportedTime) -> bool:
        """Return False for a time that cannot be compared with `as_of`, since it may be later."""
        return self._is_after(reported_time) is False

    def truncate_record(self) -> Record:
        """Return the record at `as_of`, with later corrections applied and later stop times removed."""
        record = self.full_record
        observation_ids = {id for id, latest in record.newest_observations.items() if self.includes(latest.time)}
        versions = [version for version in record.observation_versions if version.id in observation_ids]
        events = [
            event if self.includes(reported.stop) else event._replace(reported=reported._replace(stop=NO_TIME))
            for event in record.events
            if self.includes((reported := event.reported).start)
        ]
        return replace(record, observation_versions=versions, event_versions=events)


@dataclass(frozen=True)
class Case:
    """A programme's subclass adds what it derives from these fields, as cached properties."""

    record: Record  # truncated at `cutoff`, if there is one
    programme: Programme
    standards: Standards
    thresholds: Thresholds
    today: datetime.date
    history: History
    timeline: Timeline  # of `history`; see `has_origin`
    cutoff: Cutoff | None = None
    assumption: str = ""  # a hypothetical change of treatment that `history` includes, as in "ADT stops now"

    @property
    def has_origin(self) -> bool:
        """False if the birth or surgery date is missing. Times then give only order and intervals."""
        return self.timeline is self.record.timeline

    @property
    def has_calendar_origin(self) -> bool:
        return self.timeline.get_date(0, self.programme.axis) is not None

    @cached_property
    def is_dated(self) -> bool:
        # A date computed from a rounded age would have false precision.
        return all(reported_time.date for reported_time in self.record.visit_times)

    @property
    def last_visit_date(self) -> datetime.date | None:
        visits = get_programme_visits(self.record, self.programme)
        return max((visit.date for visit in visits if visit.date), default=None)

    @property
    def min_fitted_time(self) -> float:
        """Values before this time are excluded from the programme's models."""
        return 0

    @property
    def held_out_ids(self) -> Collection[int]:
        """The ids of observations that are too implausible to use until they are confirmed."""
        return ()

    def describe_unconverted_values(self) -> tuple[str, int] | None:
        """Return a sentence on the latest values that could not be converted for the rules, and their count."""
        return None

    def get_years(self, reported_time: ReportedTime) -> float | None:
        return self.timeline.get_years(reported_time, self.programme.axis)

    def get_date(self, time: float) -> datetime.date | None:
        return self.timeline.get_date(time, self.programme.axis) if self.is_dated else None

    def describe_time(self, time: float) -> dict[str, Any]:
        """Return the API's `time` and `date`."""
        return {"time": time if self.has_origin else None, "date": self.get_date(time)}

    def format_time(self, time: float) -> str:
        """Format `time`, on the programme's axis, as a date, an age or years after surgery."""
        if date := self.get_date(time):
            return f"on {date}"
        if self.has_origin:
            return f"at age {time:.1f}" if self.programme.axis == "age_years" else f"{time:.1f} years after surgery"
        if (age_at_origin := self.timeline.age_at_surgery) is not None:
            return f"at age {age_at_origin + time:.1f}"
        return f"on {self.timeline.get_date(time, self.programme.axis)}"


def get_programme_visits(record: Record, programme: Programme) -> set[ReportedTime]:
    return {item.time for measure in programme.inputs.measures for item in record.get_observations(measure.name)}


def get_missing_origin_reason(record: Record, programme: Programme) -> str | None:
    groups = [group for measure in programme.inputs.measures if (group := record.get_observations(measure.name))]
    times = (record.timeline.get_years(item.time, programme.axis) for group in groups for item in group)
    if groups and all(time is None for time in times):
        return f"The {ORIGIN_NAMES[programme.axis]} is missing, so the values have no place on the model's time axis."
    return None
