"""Planning of a merge of two records of one patient. All versions of both are kept."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trajecta.core.errors import ConflictError
from trajecta.records import checks
from trajecta.records.change_set import RecordChangeSet
from trajecta.records.follow_up import build_value_check, is_unlabelled_end, label_event, list_programmes_at_recording
from trajecta.records.membership import get_memberships
from trajecta.records.record import USED_STATUSES, Observation, Record, StoredEnrolment, StoredEvent, StoredField
from trajecta.records.rows import NO_TIME, Enrolment, PatientDetails
from trajecta.records.timeline import Timeline
from trajecta.records.values import get_observation_key


@dataclass(frozen=True)
class MergePlan:
    """The merged data. Each group of observations or events holds duplicates, the preferred version first."""

    fields: dict[str, Any]
    enrolments: list[Enrolment]
    observations: list[list[Observation]]
    events: list[list[StoredEvent]]
    has_name_conflict: bool
    labelled_ends: list[StoredEvent]


def plan_merge(survivor: Record, duplicate: Record) -> MergePlan:
    """Return the merge plan. Raise ConflictError if the records disagree: they may be two patients."""
    if bool(survivor.details.simulated) != bool(duplicate.details.simulated):
        raise ConflictError("One of the two patients is simulated and the other is real, so they cannot be merged.")
    fields = {name: _merge_field(name, survivor, duplicate) for name in survivor.fields | duplicate.fields}
    details = PatientDetails(**fields)
    if details.birth_date and details.surgery_date and details.surgery_date < details.birth_date:
        raise ConflictError(f"surgery_date {details.surgery_date} would be before birth_date {details.birth_date}.")
    timeline, today = Timeline.from_details(details), checks.get_max_date()
    for record in (survivor, duplicate):
        for time in record.visit_times | {event.reported.start for event in record.events}:
            if violation := checks.check_time(time, timeline, today):
                raise ConflictError(f"The two records do not fit together: {' '.join(violation)}.")
    for record, other in ((survivor, duplicate), (duplicate, survivor)):
        check_before_end = build_value_check(record)
        for item in other.observations:
            if item.status in USED_STATUSES and (violation := check_before_end(item.time, item.measure)):
                raise ConflictError(f"The two records do not fit together: a value's {' '.join(violation)}.")
    enrolments, events = _merge_enrolments(survivor, duplicate), _group_duplicate_events(survivor, duplicate)
    observations = _group_duplicate_observations(survivor, duplicate)
    has_name_conflict = len({survivor.details.name, duplicate.details.name} - {None}) > 1
    labelled_ends = [*_label_ends(survivor, duplicate), *_label_ends(duplicate, survivor)]
    return MergePlan(fields, enrolments, observations, events, has_name_conflict, labelled_ends)


def apply_merge_plan(change_set: RecordChangeSet, plan: MergePlan) -> None:
    """Add a version wherever the merged record's newest version differs from plan."""
    record = change_set.before
    for name, value in plan.fields.items():
        # Stored as an amendment, the selected name takes precedence over imports of the other name.
        if record.fields[name].value != value or (name == "name" and plan.has_name_conflict):
            change_set.fields.append(StoredField(name, value, change_set.write))
    for enrolment in plan.enrolments:
        stored = record.enrolments.get(enrolment.programme)
        if stored is None or stored.enrolment != enrolment:
            change_set.enrolments.append(StoredEnrolment(enrolment, change_set.write))
    for preferred, *_ in plan.observations:
        newest = record.newest_observations[preferred.id]
        has_same_value = newest.time == preferred.time and get_observation_key(newest) == get_observation_key(preferred)
        if not has_same_value or newest.status != preferred.status:
            change_set.set_status(preferred, preferred.status)
    for event in [*(group[0] for group in plan.events), *plan.labelled_ends]:
        if record.newest_events[event.id].reported != event.reported:
            change_set.add_event(event.reported, event.status, event_id=event.id)


def _label_ends(record: Record, other: Record) -> Iterator[StoredEvent]:
    """Label record's transfers and discharges, so that they end no programme that only other is in."""
    shared_identities = {event.reported.identity for event in other.events}
    for event in record.events:
        if is_unlabelled_end(event.reported) and event.reported.identity not in shared_identities:
            programmes = list_programmes_at_recording(event.reported, record)
            if get_memberships(other).keys() - programmes:
                yield event._replace(reported=label_event(event.reported, programmes))


def _is_amended(stored: Observation | StoredEvent | StoredField | StoredEnrolment) -> bool:
    return stored.write.channel == "amendment"


def _merge_field(name: str, survivor: Record, duplicate: Record) -> Any:
    first, second = vars(survivor.details).get(name), vars(duplicate.details).get(name)
    for record, other_value in ((survivor, second), (duplicate, first)):
        was_corrected = name in record.fields and _is_amended(record.fields[name])
        if was_corrected and any(version[:2] == (name, other_value) for version in record.field_versions):
            return record.fields[name].value
    if None not in (first, second) and first != second and name != "name":
        raise ConflictError(f"The records disagree on {name}: {first} and {second}. Correct the wrong one first.")
    return second if first is None else first


def _merge_enrolments(survivor: Record, duplicate: Record) -> list[Enrolment]:
    # The merged data might no longer imply an inferred programme, so each gets an explicit enrolment.
    memberships = [*get_memberships(survivor).values(), *get_memberships(duplicate).values()]
    merged = {item.programme: Enrolment(item.programme) for item in memberships if item.origin == "inferred"}
    if len(merged) <= 1 and not (survivor.enrolments or duplicate.enrolments):
        return []
    stored = sorted([*duplicate.enrolments.values(), *survivor.enrolments.values()], key=_is_amended)
    for enrolment, _ in stored:
        updates = {name: value for name, value in enrolment._asdict().items() if value is not None}
        merged[enrolment.programme] = merged.get(enrolment.programme, enrolment)._replace(**updates)
    return list(merged.values())


def _map_corrections(record: Record) -> dict[tuple[object, ...], tuple[object, ...]]:
    """Map the old key of each value that a clinician or laboratory corrected to its current key.

    Withdrawals are not mapped: users withdraw a value from the duplicate when they enter it in the other record.
    """
    corrected_ids = {item.id for item in record.observation_versions if item.write.channel in ("amendment", "fhir")}
    key_by_id = {observation.id: get_observation_key(observation) for observation in record.observations}
    current_keys, corrected_ids = set(key_by_id.values()), corrected_ids & key_by_id.keys()
    old_keys = {get_observation_key(v): key_by_id[v.id] for v in record.observation_versions if v.id in corrected_ids}
    return {old: new for old, new in old_keys.items() if old not in current_keys}


def _group_duplicate_observations(survivor: Record, duplicate: Record) -> list[list[Observation]]:
    groups: dict[tuple[object, ...], list[Observation]] = defaultdict(list)
    for record, other in ((survivor, duplicate), (duplicate, survivor)):
        corrections = _map_corrections(other)
        amended_ids = {version.id for version in record.observation_versions if _is_amended(version)}
        for observation in record.observations:
            key = get_observation_key(observation)
            groups[key if observation.id in amended_ids else corrections.get(key, key)].append(observation)
    for key, group in groups.items():
        group.sort(key=lambda o: (get_observation_key(o) != key, o.status == "current", o.time.count(None)))
    return [group for key, group in groups.items() if len(group) > 1 and get_observation_key(group[0]) == key]


def _group_duplicate_events(survivor: Record, duplicate: Record) -> list[list[StoredEvent]]:
    groups: dict[tuple[object, ...], list[StoredEvent]] = defaultdict(list)
    for event in survivor.events + duplicate.events:
        groups[event.reported.identity].append(event)
    for group in groups.values():
        group.sort(key=lambda event: (not _is_amended(event), event.reported.stop == NO_TIME))
    return [group for group in groups.values() if len(group) > 1]
