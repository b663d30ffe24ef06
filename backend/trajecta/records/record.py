"""The stored record of one patient. It is append-only: a change adds a version, and the newest version applies."""

import datetime
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, Literal, NamedTuple

from trajecta.core.declarations import Bronchodilator, CareSetting, Position
from trajecta.records.rows import Enrolment, PatientDetails, ReportedEvent, ReportedTime
from trajecta.records.timeline import Timeline

# An "entry" is typed by a signed-in user, and an "amendment" explicitly changes stored data. A "note" has no values.
Channel = Literal["entry", "api", "fhir", "import", "amendment", "note"]
# A "confirmed" value looks implausible but was checked. An "excluded" one is shown but never used.
Status = Literal["current", "confirmed", "excluded", "withdrawn", "superseded"]
USED_STATUSES = ("current", "confirmed")
VISIBLE_STATUSES = (*USED_STATUSES, "excluded")
# The source of the amendment that separates two merged records.
MERGE_UNDO_SOURCE = "undo of a merge"


class Write(NamedTuple):
    """The channel, source, actor and reason of a change. All versions in one write become visible atomically."""

    channel: Channel
    source: str
    actor: str
    reason: str | None = None
    id: int = 0
    at: datetime.datetime | None = None


class Observation(NamedTuple):
    id: int  # the same for all of its versions
    version: int
    visit: int
    time: ReportedTime
    measure: str
    value: float
    comparator: str
    status: Status
    equation: str | None
    external_id: str | None
    bronchodilator: Bronchodilator | None
    time_of_day: str | None
    setting: CareSetting | None
    position: Position | None
    text: str | None
    write: Write


class StoredEvent(NamedTuple):
    id: int
    version: int
    reported: ReportedEvent
    status: Status
    write: Write


class StoredField(NamedTuple):
    name: str
    value: Any
    write: Write


class StoredEnrolment(NamedTuple):
    enrolment: Enrolment
    write: Write


@dataclass(frozen=True)
class Record:
    """Each list holds every version, oldest first."""

    key: int  # the internal id
    patient_id: str
    visits: dict[ReportedTime, int] = field(default_factory=dict)  # includes visits with no visible observation
    observation_versions: list[Observation] = field(default_factory=list)
    event_versions: list[StoredEvent] = field(default_factory=list)
    field_versions: list[StoredField] = field(default_factory=list)
    enrolment_versions: list[StoredEnrolment] = field(default_factory=list)
    revision: int = 0  # increases with every change; 0 for an unsaved patient

    @cached_property
    def fields(self) -> dict[str, StoredField]:
        return {stored.name: stored for stored in self.field_versions}

    @cached_property
    def details(self) -> PatientDetails:
        return PatientDetails(**{name: item.value for name, item in self.fields.items() if item.value is not None})

    @cached_property
    def enrolments(self) -> dict[str, StoredEnrolment]:
        return {stored.enrolment.programme: stored for stored in self.enrolment_versions}

    @cached_property
    def newest_observations(self) -> dict[int, Observation]:
        return {observation.id: observation for observation in self.observation_versions}

    @cached_property
    def observations(self) -> list[Observation]:
        """The newest version of each observation, if its status is visible."""
        return [item for item in self.newest_observations.values() if item.status in VISIBLE_STATUSES]

    @cached_property
    def observations_by_measure(self) -> dict[str, list[Observation]]:
        by_measure = defaultdict(list)
        for observation in self.observations:
            by_measure[observation.measure].append(observation)
        return dict(by_measure)

    def get_observations(self, measure: str) -> Sequence[Observation]:
        return self.observations_by_measure.get(measure, ())

    @cached_property
    def derived_values(self) -> dict[object, tuple[tuple[object, ...], Any]]:
        """For each function with `cache_on_record`, its last arguments and result."""
        return {}

    @cached_property
    def newest_events(self) -> dict[int, StoredEvent]:
        return {event.id: event for event in self.event_versions}

    @cached_property
    def events(self) -> list[StoredEvent]:
        return [event for event in self.newest_events.values() if event.status in USED_STATUSES]

    @cached_property
    def visit_times(self) -> set[ReportedTime]:
        return {observation.time for observation in self.observations}

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.from_details(self.details, self.visit_times)

    @property
    def is_empty(self) -> bool:
        return not (self.observation_versions or self.event_versions or self.field_versions or self.enrolment_versions)


def cache_on_record[*Ts, R](function: Callable[[Record, *Ts], R]) -> Callable[[Record, *Ts], R]:
    """Reuse the last result for a record while the other arguments are the same objects. Callers must not mutate it."""

    @wraps(function)
    def get_cached_result(record: Record, *arguments: *Ts) -> R:
        entry = record.derived_values.get(function)
        if entry is None or not all(map(operator.is_, entry[0], arguments, strict=True)):
            entry = record.derived_values[function] = arguments, function(record, *arguments)
        return entry[1]

    return get_cached_result
