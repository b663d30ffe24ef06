"""The programmes that a death, transfer or discharge ends. A later value suggests a wrong patient or date."""

import datetime
import math
import re
from collections.abc import Callable, Collection

from trajecta.records.checks import Violation
from trajecta.records.membership import get_memberships, get_routine_programmes, get_write_order
from trajecta.records.record import USED_STATUSES, Channel, Record, Write
from trajecta.records.rows import PatientRows, ReportedEvent, ReportedTime
from trajecta.records.values import get_observation_key, get_value_key
lazy from trajecta.catalogue import EVENTS, MEASURE_PROGRAMMES, PROGRAMMES


def find_follow_up_end(record: Record, programme: str, today: datetime.date) -> ReportedEvent | None:
    """Return the death, transfer or discharge that ended programme's forecasts. A later value resumes them."""
    ends = [event.reported for event in record.events if programme in list_ended_programmes(event.reported, record)]
    if (stored := record.enrolments.get(programme)) and stored.enrolment.end and stored.enrolment.end <= today:
        ends.append(ReportedEvent("discharge", ReportedTime(stored.enrolment.end)))
    return next((end for end in ends if not find_later_value(record, [programme], end.start)), None)


def list_ended_programmes(event: ReportedEvent, record: Record) -> list[str]:
    """Return the programmes that event ends, except any joined after a transfer or discharge."""
    if (scope := EVENTS[event.kind].ends_follow_up) != "named":
        return list(PROGRAMMES) if scope else []
    start_dates = {name: stored.enrolment.start for name, stored in record.enrolments.items()}
    names = find_named_programmes(event.detail) or list_programmes_at_recording(event, record)
    end_date = event.start.date or datetime.date.max
    return [name for name in names if (start_dates.get(name) or end_date) <= end_date]


def find_named_programmes(detail: str) -> list[str]:
    return [key for key, item in PROGRAMMES.items() if re.search(rf"\b({key}|{re.escape(item.label)})\b", detail, re.I)]


def list_programmes_at_recording(event: ReportedEvent, record: Record) -> list[str]:
    """Return the programmes for which record had data when event was first stored, or all if it had none."""
    first = next((version for version in record.event_versions if version.reported.identity == event.identity), None)
    order = get_write_order(first.write) if first else math.inf
    evidence = [(MEASURE_PROGRAMMES.get(version.measure), version.write) for version in record.observation_versions]
    evidence += [(enrolment.programme, write) for enrolment, write in record.enrolment_versions if enrolment.member]
    for name, programme in PROGRAMMES.items():
        field_names = programme.inputs.membership.fields
        evidence += [(name, version.write) for version in record.field_versions if version.name in field_names]
    programmes = {name for name, write in evidence if name and get_write_order(write) <= order}
    programmes |= get_routine_programmes(programmes)
    return [name for name in PROGRAMMES if name in programmes] or list(PROGRAMMES)


def list_ended_measures(record: Record, programmes: Collection[str]) -> set[str]:
    """Return the measures of programmes, except those that are routine in another active programme."""
    measures = {measure for measure, programme in MEASURE_PROGRAMMES.items() if programme in programmes}
    for name, programme in PROGRAMMES.items():
        if name not in programmes and (routine := measures.intersection(programme.inputs.membership.routine_measures)):
            membership = get_memberships(record).get(name)
            if membership and membership.is_confirmed and not find_follow_up_end(record, name, datetime.date.today()):
                measures -= routine
    return measures


def find_later_value(record: Record, programmes: Collection[str], end: ReportedTime) -> ReportedTime | None:
    """Return the time of a usable value of programmes that was measured after end, if any."""
    used = (item for item in record.observations if item.status in USED_STATUSES)
    later = [item for item in used if record.timeline.is_later(item.time, end)]
    measures = list_ended_measures(record, programmes) if later else ()
    return next((item.time for item in later if item.measure in measures), None)


def is_unlabelled_end(event: ReportedEvent) -> bool:
    kind = EVENTS.get(event.kind)  # a reported event is not yet validated
    return kind is not None and kind.ends_follow_up == "named" and not find_named_programmes(event.detail)


def label_event(event: ReportedEvent, programmes: Collection[str]) -> ReportedEvent:
    """Name `programmes` in the event's detail, so that it ends only those."""
    label = ", ".join(sorted(programmes))
    return event._replace(detail=f"{event.detail} ({label})" if event.detail and label else event.detail or label)


def limit_to_reported_programme(event: ReportedEvent, rows: PatientRows, record: Record, write: Write) -> ReportedEvent:
    """Label a transfer or discharge with its source's programmes: a growth clinic's does not end CF follow-up."""
    if not is_unlabelled_end(event):
        return event
    # A repeated event keeps its identity, whichever programmes the patient has joined since.
    for stored in (version.reported for version in record.event_versions):
        if (repeated := label_event(event, find_named_programmes(stored.detail))).identity == stored.identity:
            return repeated
    reported = _find_reported_programmes(rows, record, write)
    if get_memberships(record).keys() <= reported or _repeats_entire_record(rows, record):
        return event
    return label_event(event, reported)


def _repeats_entire_record(rows: PatientRows, record: Record) -> bool:
    """Return whether rows contain every stored value and enrolment, as a Trajecta export does."""
    programmes = {enrolment.programme for row_enrolments in rows.enrolments for enrolment in row_enrolments}
    value_keys = set(map(get_value_key, rows.reported.times, rows.reported.values, strict=True))
    stored_keys = set(map(get_observation_key, record.observations))
    return record.enrolments.keys() <= programmes and stored_keys <= value_keys


def _find_reported_programmes(rows: PatientRows, record: Record, write: Write) -> set[str]:
    """Return the programmes in which write's source enrolled the patient, or else those of its measures."""
    enrolments = [item for row_enrolments in rows.enrolments for item in row_enrolments]
    enrolments = enrolments or [item for item, earlier in record.enrolment_versions if earlier[:2] == write[:2]]
    if programmes := {item.programme for item in enrolments if item.member}:
        return programmes
    measures = {value.measure for value in rows.reported.values}
    measures |= {item.measure for item in record.observation_versions if item.write[:2] == write[:2]}
    measure_programmes = set(filter(None, map(MEASURE_PROGRAMMES.get, measures)))
    return measure_programmes - get_routine_programmes(measure_programmes)


def describe_time(time: ReportedTime) -> str:
    date, age, since_surgery = time
    return f"on {date}" if date else f"at age {age:g}" if age is not None else f"{since_surgery:g} years after surgery"


def build_value_check(record: Record) -> Callable[[ReportedTime, str], Violation | None]:
    """Return a check that a value's time and measure do not follow a death or transfer in `record`."""
    ends = []
    for event in (stored.reported for stored in record.events if EVENTS[stored.reported.kind].later_value_advice):
        if not find_later_value(record, programmes := list_ended_programmes(event, record), event.start):
            ends.append((event, list_ended_measures(record, programmes)))

    def check_before_end(time: ReportedTime, measure: str) -> Violation | None:
        for event, measures in ends:
            if measure in measures and record.timeline.is_later(time, event.start):
                description = f"the patient's {event.kind} {describe_time(event.start)}"
                return get_time_field(time), f"is after {description}. {EVENTS[event.kind].later_value_advice}"
        return None

    return check_before_end


def check_end_after_values(
    event: ReportedEvent, get_record: Callable[[], Record], channel: Channel
) -> Violation | None:
    """Reject an event that ends follow-up before a stored value. An imported discharge is exempt."""
    kind = EVENTS[event.kind]
    if not kind.ends_follow_up or (not kind.later_value_advice and channel == "import"):
        return None
    record = get_record()
    if later_time := find_later_value(record, list_ended_programmes(event, record), event.start):
        reason = f"the {event.kind} {describe_time(event.start)} is before a value measured {describe_time(later_time)}"
        return get_time_field(event.start), f"{reason}. Correct the wrong one"
    return None


def get_time_field(time: ReportedTime) -> str:
    return next(name for name, part in time._asdict().items() if part is not None)
