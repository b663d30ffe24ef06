"""Programme membership. Inferred membership is never stored, and joining one programme ends no other."""

import datetime
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from trajecta.core.declarations import MembershipRule, ProgrammeInputs
from trajecta.records.record import Record, Write, cache_on_record
from trajecta.records.rows import ReportedTime, Value
from trajecta.records.timeline import Timeline
lazy from trajecta.catalogue import MEASURE_PROGRAMMES, PROGRAMMES

# A feed also sends non-members' values (FEV1 in asthma), so an inference from those alone is "unconfirmed".
MembershipOrigin = Literal["given", "inferred", "unconfirmed"]

type _Batches = list[_Batch]


class Membership(NamedTuple):
    programme: str
    origin: MembershipOrigin
    start: datetime.date | None = None
    end: datetime.date | None = None
    diagnosis: str | None = None

    @property
    def is_confirmed(self) -> bool:
        """Whether the patient trains the programme's fit and may be on its worklist."""
        return self.origin != "unconfirmed"


class _Batch(NamedTuple):
    """The observations that one write first reported."""

    write: Write
    times: Sequence[ReportedTime]
    measures: Sequence[str]
    is_confirmed: bool  # false if FHIR alone has reported them


@cache_on_record
def get_memberships(record: Record) -> dict[str, Membership]:
    writes = {version.write.id: version.write for version in record.observation_versions}
    # The values of a source that enrols its patients are no evidence, and most values are from such a source.
    has_evidence = not all(_has_explicit_enrolment(record, write) for write in writes.values())
    return _compute_memberships(record, _group_by_first_write(record) if has_evidence else [])


def compute_initial_memberships(
    record: Record, write: Write, times: Sequence[ReportedTime], values: Sequence[Value]
) -> dict[str, Membership]:
    """Return the memberships of a record without observations after write adds values at times."""
    measures = [value.measure for value in values]
    return _compute_memberships(record, [_Batch(write, times, measures, write.channel != "fhir")])


def get_write_order(write: Write) -> float:
    """Return a chronological sort key. An unsaved write has no id, and sorts last."""
    return write.id or math.inf


def _has_explicit_enrolment(record: Record, write: Write) -> bool:
    """Return whether write's source had enrolled the patient: a growth clinic's FEV1 does not imply CF."""
    writes = (other for _, other in record.enrolment_versions if other[:2] == write[:2])
    return any(get_write_order(other) <= get_write_order(write) for other in writes)


def _compute_memberships(record: Record, batches: _Batches) -> dict[str, Membership]:
    explicit = (enrolment for enrolment, _ in record.enrolments.values() if enrolment.member)
    by_programme = {e.programme: Membership(e.programme, "given", e.start, e.end, e.diagnosis) for e in explicit}
    evidence = [batch for batch in batches if not _has_explicit_enrolment(record, batch.write)]
    for name, programme in PROGRAMMES.items():
        rule = programme.inputs.membership
        if name in record.enrolments:
            continue
        confirmations = _list_confirmations(record, rule, batches, evidence)
        if confirmations := confirmations + [True] * _has_coded_diagnosis(record, programme.inputs):
            by_programme[name] = Membership(name, "inferred" if any(confirmations) else "unconfirmed")
    return by_programme


def _has_coded_diagnosis(record: Record, inputs: ProgrammeInputs) -> bool:
    """Return whether a feed reported a current diagnosis of the programme, while the patient was of its age."""
    if not record.event_versions:
        return False
    labels, max_age_years = {term.label for term in inputs.terminology.diagnoses}, inputs.membership.max_age_years
    current = (event for event in record.events if event.reported.kind == "diagnosis" and not any(event.reported.stop))
    ids = {event.id for event in current if event.reported.detail in labels}
    writes = [item.write for item in record.event_versions if item.id in ids and item.write.channel == "fhir"]
    if not writes or max_age_years is None:
        return bool(writes)
    reported_on = writes[0].at.date() if writes[0].at else datetime.date.today()
    age_years = record.timeline.get_years(ReportedTime(reported_on), "age_years")
    return age_years is not None and age_years < max_age_years


def _list_confirmations(record: Record, rule: MembershipRule, batches: _Batches, evidence: _Batches) -> list[bool]:
    """Return, for each batch or patient field that meets rule, whether it confirms the membership."""
    matches = [batch for name in rule.measures for batch in _filter_by_measure(record, name, rule, batches, evidence)]
    if rule.axis:
        index = ReportedTime._fields.index(rule.axis)
        matches += [batch for batch in evidence if any(time[index] is not None for time in batch.times)]
    reported = (item for item in record.field_versions if item.name in rule.fields and record.fields[item.name].value)
    writes = [write for _, value, write in reported if value and not _has_explicit_enrolment(record, write)]
    return [batch.is_confirmed for batch in matches] + [True] * len(writes)


def _filter_by_measure(
    record: Record, measure: str, rule: MembershipRule, batches: _Batches, evidence: _Batches
) -> _Batches:
    """Return the batches in evidence whose values of measure imply its programme.

    Where measure is routine in another of the patient's programmes, as height is in CF, a value counts only if it was
    stored before that programme was, and was not measured together with one of that programme's measures.
    """
    if not (matches := [batch for batch in evidence if measure in batch.measures]):
        return matches
    routine_keys: set[object] = set()
    for name, programme in PROGRAMMES.items():
        other_rule, stored = programme.inputs.membership, record.enrolments.get(name)
        if measure not in other_rule.routine_measures or (stored and not stored.enrolment.member):
            continue
        other_batches = [batch for batch in evidence if not set(batch.measures).isdisjoint(other_rule.measures)]
        writes = [batch.write for batch in other_batches if batch.is_confirmed]
        writes += [write for enrolment, write in record.enrolment_versions if enrolment.programme == name]
        if other_batches or writes:
            matches = [batch for batch in matches if batch.is_confirmed]
        if writes:
            first_order = min(map(get_write_order, writes))
            matches = [batch for batch in matches if get_write_order(batch.write) < first_order]
            routine_keys.update(time.key for time in _select_times(batches if matches else (), other_rule.measures))
    if not matches or (rule.max_age_years is None and not routine_keys):
        return matches
    timeline = Timeline.from_details(record.details, {time for batch in batches for time in batch.times})

    def is_evidence(time: ReportedTime) -> bool:
        age = timeline.get_years(time, "age_years")
        is_in_range = rule.max_age_years is None or (age is not None and age < rule.max_age_years)
        return is_in_range and time.key not in routine_keys

    return [batch for batch in matches if any(map(is_evidence, _select_times([batch], (measure,))))]


def _select_times(batches: Iterable[_Batch], measures: Collection[str]) -> Iterable[ReportedTime]:
    return (time for item in batches for time, name in zip(item.times, item.measures, strict=True) if name in measures)


def _group_by_first_write(record: Record) -> _Batches:
    """Group observations by the write of their first version. An amendment does not confirm FHIR data."""
    versions = record.observation_versions
    first_writes = {version.id: version.write for version in reversed(versions)}
    fhir_only = {version.id for version in versions if version.write.channel == "fhir"}
    if fhir_only:
        fhir_only -= {version.id for version in versions if version.write.channel not in ("fhir", "amendment")}
    groups: dict[tuple[int, bool], tuple[Write, list[ReportedTime], list[str]]] = {}
    for observation in record.observations:
        write = first_writes[observation.id]
        if (key := (write.id, observation.id not in fhir_only)) not in groups:
            groups[key] = write, [], []
        _, times, measures = groups[key]
        times.append(observation.time)
        measures.append(observation.measure)
    return [_Batch(*group, is_confirmed) for (_, is_confirmed), group in groups.items()]


def get_routine_programmes(programmes: Iterable[str]) -> set[str]:
    """Return the programmes whose measures are routine in one of `programmes`."""
    measures = {measure for name in programmes for measure in PROGRAMMES[name].inputs.membership.routine_measures}
    return {MEASURE_PROGRAMMES[measure] for measure in measures if measure in MEASURE_PROGRAMMES}
