"""The versions that one write adds to one record, and the outcome of each row."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from trajecta.core.errors import ValidationIssue
from trajecta.records.checks import Violation
from trajecta.records.membership import Membership, compute_initial_memberships, get_memberships
from trajecta.records.record import Observation, Record, Status, StoredEnrolment, StoredEvent, StoredField, Write
from trajecta.records.rows import STORED_VALUE_FIELDS, ReportedEvent, ReportedTime, ReportedValues, Value

# "held_back": the row repeats a value that a clinician corrected or withdrew, and is not applied.
RowOutcome = Literal["unchanged", "held_back", "new", "changed", "refused"]
_OUTCOME_PRIORITY = {"unchanged": 0, "held_back": 1, "new": 2, "changed": 3, "refused": 4}


@dataclass(frozen=True)
class IdSequences:
    """Iterators of unused ids, which are allocated before insertion."""

    patients: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    visits: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    observations: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    events: Iterator[int] = field(default_factory=lambda: itertools.count(1))


class ObservationColumns(NamedTuple):
    """Versions of observations, oldest first."""

    observation_ids: list[int | None]  # the observation's id; None in its first version
    versions: list[int]
    visits: list[int]
    times: list[ReportedTime]
    values: list[Value]
    statuses: list[Status]


class RecordChangeSet:
    def __init__(self, before: Record, write: Write, ids: IdSequences) -> None:
        self.before, self.write, self.ids = before, write, ids
        self.visits: dict[ReportedTime, int] = {}
        self.observations = ObservationColumns([], [], [], [], [], [])
        self.events: list[StoredEvent] = []
        self.fields: list[StoredField] = []
        self.enrolments: list[StoredEnrolment] = []
        self.outcomes: dict[int, RowOutcome] = {}  # by row number: the outcome of highest priority
        self.issues: list[ValidationIssue] = []
        self.is_erased = False  # the patient id belongs to an erased patient, so nothing is stored

    @property
    def after(self) -> Record:
        return self._build_record(list(self._iter_observations()))

    @property
    def after_without_new_values(self) -> Record:
        return self._build_record([])

    @cached_property
    def memberships(self) -> tuple[dict[str, Membership], dict[str, Membership]]:
        """The memberships before and after. Cached, so read it only when the change set is complete."""
        columns = self.observations
        if self.before.is_empty and not any(columns.observation_ids):
            record = self.after_without_new_values
            return {}, compute_initial_memberships(record, self.write, columns.times, columns.values)
        before = get_memberships(self.before)
        return before, get_memberships(self.after) if self.has_new_versions else before

    @property
    def has_new_versions(self) -> bool:
        return bool(self.observations.versions or self.events or self.fields or self.enrolments)

    @property
    def has_changes(self) -> bool:
        """Whether anything must be stored. A row with only an id still registers a new patient."""
        return self.has_new_versions or (not self.before.revision and "new" in self.outcomes.values())

    def record_outcome(self, row: int, outcome: RowOutcome) -> None:
        if _OUTCOME_PRIORITY[outcome] >= _OUTCOME_PRIORITY[self.outcomes.get(row, "unchanged")]:
            self.outcomes[row] = outcome

    def duplicates_other_import(self, earlier_writes: Iterable[Write]) -> bool:
        """Return whether earlier_writes are all other imports, whose undo this write's data must survive."""
        is_other_import = (write.channel == "import" and write[:2] != self.write[:2] for write in earlier_writes)
        return self.write.channel != "amendment" and all(is_other_import)

    def can_replace(self, earlier_writes: Iterable[Write]) -> bool:
        """Return whether this write is an amendment, or an import or feed that made all earlier_writes."""
        if self.write.channel not in ("import", "fhir"):
            return self.write.channel == "amendment"
        return all(write[:2] == self.write[:2] for write in earlier_writes)

    def reject_row(self, row: int, violation: Violation) -> None:
        self.issues.append(ValidationIssue(*violation, row))
        self.outcomes[row] = "refused"

    def add_observation(
        self, time: ReportedTime, value: Value, status: Status = "current", observation_id: int | None = None
    ) -> Observation:
        """Add an observation, or a new version of observation_id."""
        self._add_versions([time], [value], status, observation_id)
        return next(self._iter_observations(-1))

    def add_new_observations(self, reported: ReportedValues) -> None:
        self._add_versions(reported.times, reported.values, "current", None)
        self.outcomes |= {row: "new" for row in reported.rows if self.outcomes[row] in ("unchanged", "held_back")}

    def _add_versions(
        self, times: list[ReportedTime], values: list[Value], status: Status, first_id: int | None
    ) -> None:
        columns, count, visits = self.observations, len(values), dict.fromkeys(times, 0)
        for time in visits:
            visit = self.before.visits.get(time) or self.visits.get(time)
            visits[time] = visit or self.visits.setdefault(time, next(self.ids.visits))
        columns.observation_ids.extend([first_id] * count)
        columns.versions.extend(itertools.islice(self.ids.observations, count))
        columns.visits.extend(map(visits.__getitem__, times))
        columns.times.extend(times)
        columns.values.extend(values)
        columns.statuses.extend([status] * count)

    def _iter_observations(self, start: int = 0) -> Iterator[Observation]:
        columns: list[Any] = [column[start:] for column in self.observations]
        for first_id, version, visit, time, value, status in zip(*columns, strict=True):
            qualifiers = value[3:5] + value[6:]  # without `retracted`
            fields = first_id or version, version, visit, time, *value[:3], status, *qualifiers, self.write
            yield Observation._make(fields)

    def _build_record(self, observations: list[Observation]) -> Record:
        before = self.before
        visits, observations = before.visits | self.visits, before.observation_versions + observations
        events, fields = before.event_versions + self.events, before.field_versions + self.fields
        enrolments = before.enrolment_versions + self.enrolments
        return Record(before.key, before.patient_id, visits, observations, events, fields, enrolments, before.revision)

    def set_status(self, observation: Observation, status: Status, **changes: Any) -> Observation:
        """Add a version of observation with status, and with changes to the fields of its Value."""
        value = extract_value(observation)._replace(**changes)
        return self.add_observation(observation.time, value, status, observation.id)

    def add_event(self, event: ReportedEvent, status: Status = "current", event_id: int | None = None) -> None:
        version = next(self.ids.events)
        self.events.append(StoredEvent(event_id or version, version, event, status, self.write))


def extract_value(observation: Observation) -> Value:
    return Value(**{name: getattr(observation, name) for name in STORED_VALUE_FIELDS})
