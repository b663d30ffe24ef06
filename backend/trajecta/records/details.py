"""Reconciliation of reported patient fields and enrolments with those stored, and checks of a patient's identity."""

import copy
import datetime
import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import groupby, takewhile
from operator import itemgetter
from typing import Any

from trajecta.records import checks
from trajecta.records.change_set import RecordChangeSet
from trajecta.records.checks import Violation
from trajecta.records.membership import get_memberships
from trajecta.records.record import Observation, Record, StoredEnrolment, StoredField, Write
from trajecta.records.rows import Enrolment, PatientDetails, PatientRows, ReportedValues
from trajecta.records.timeline import Timeline
from trajecta.records.values import get_observation_key, get_value_key
lazy from trajecta.catalogue import MEASURES, PATIENT_FIELDS

Fields = Mapping[str, Any]  # values by patient field
IDENTITY_FIELDS = ("name", "sex", "birth_date")
# Write.reason of the patient fields kept by an import's undo, for patients who have other writes.
KEPT_AFTER_UNDO = "Kept when its import was undone"
# One equal value can be a coincidence, such as two men's "<0.1" on one clinic day.
MIN_REPEATED_VALUES = 2


def reconcile_details(change_set: RecordChangeSet, rows: PatientRows, today: datetime.date) -> PatientDetails:
    """Apply the rows' patient fields. Reject a conflicting row, since it may belong to another patient."""
    details = change_set.before.details
    accepted_fields: dict[str, Any] = {}
    last_accepted = None
    if violation := _check_simulated(change_set.before, rows, change_set.write):
        for row in rows.numbers:
            change_set.reject_row(row, violation)
        return details
    for row, row_fields in zip(rows.numbers, rows.details, strict=True):
        if row_fields is not last_accepted and not row_fields.items() <= accepted_fields.items():
            changes = {name: value for name, value in row_fields.items() if value != getattr(details, name, ...)}
            if "name" in changes and _is_known_name(change_set, details, changes["name"]):
                del changes["name"]
            for name in _list_held_back_fields(change_set, changes, accepted_fields, today):
                del changes[name]
                row_fields = {other: value for other, value in row_fields.items() if other != name}
                change_set.record_outcome(row, "held_back")
            violation = _check_changes(change_set, changes, accepted_fields, today)
            violation = violation or _check_origins(change_set.before, details, changes, today)
            violation = violation or _check_agreement(details, changes)
            if violation := violation or _check_identity(change_set, changes, row_fields, rows.reported):
                change_set.reject_row(row, violation)
                continue
            for name, value in changes.items():
                change_set.fields.append(StoredField(name, value, change_set.write))
                change_set.record_outcome(row, "new" if getattr(details, name) is None else "changed")
            for name, value in row_fields.items():
                if name not in changes and name not in accepted_fields and _needs_new_version(change_set, name, value):
                    change_set.fields.append(StoredField(name, value, change_set.write))
            details = copy.replace(details, **changes) if changes else details
            accepted_fields |= row_fields
        last_accepted = row_fields
    return details


def _check_simulated(record: Record, rows: PatientRows, write: Write) -> Violation | None:
    """Keep simulated and real values apart. A feed's labels are checked in fhir/, and an amendment is deliberate."""
    if not record.revision or write.channel in ("fhir", "amendment"):
        return None
    is_marked = any(fields.get("simulated") for fields in rows.details)
    if not record.details.simulated:
        return (
            ("simulated", "is set, but the patient with this id is real") if is_marked and record.observations else None
        )
    # A hospital's test system issues the same ids as its production system. A user's page shows the badge.
    if record.fields["simulated"].write.channel == "fhir" and write.channel != "entry" and not is_marked:
        return "simulated", "is not set, but a test message created the patient with this id. An admin can erase them"
    return None


def _list_held_back_fields(
    change_set: RecordChangeSet, changes: Fields, accepted: Fields, today: datetime.date
) -> list[str]:
    """Return the incidental fields in which an import contradicts the record. They must not cost the row's visit."""
    names = changes if change_set.write.channel == "import" else ()
    incidental = (name for name in names if name in PATIENT_FIELDS and PATIENT_FIELDS[name].file_format.is_incidental)
    return [name for name in incidental if _check_changes(change_set, {name: changes[name]}, accepted, today)]


def _list_field_writes(record: Record, name: str) -> list[Write]:
    """Return the writes that reported the current value of the field name since it last changed."""
    versions = [version for version in reversed(record.field_versions) if version.name == name]
    return [version.write for version in takewhile(lambda version: version.value == versions[0].value, versions)]


def _needs_new_version(change_set: RecordChangeSet, name: str, value: Any) -> bool:
    stored = change_set.before.fields.get(name)
    if stored is None or stored.value != value:
        return False
    writes = _list_field_writes(change_set.before, name)
    return stored.write.reason == KEPT_AFTER_UNDO or change_set.duplicates_other_import(writes)


def _is_known_name(change_set: RecordChangeSet, details: PatientDetails, name: str | None) -> bool:
    """Return whether name is no conflict: an amendment replaced it, or an import varies its case or order."""
    stored, channel = change_set.before.fields.get("name"), change_set.write.channel
    is_amended = stored is not None and stored.write.channel == "amendment" != channel
    is_replaced = is_amended and any(version[:2] == ("name", name) for version in change_set.before.field_versions)
    return is_replaced or (channel == "import" and split_name(details.name) == split_name(name) != [])


def _check_changes(
    change_set: RecordChangeSet, changes: Fields, accepted: Fields, today: datetime.date
) -> Violation | None:
    for name, value in changes.items():
        if violation := checks.check_field(name, value, today):
            return violation
        if name in accepted:
            return name, f"{value} disagrees with {accepted[name]} on an earlier row for this patient"
        stored = change_set.before.fields.get(name)
        writes = _list_field_writes(change_set.before, name)
        if stored and stored.value is not None and not change_set.can_replace(writes):
            return name, f"{value} disagrees with the stored {stored.value}. Correct the patient first"
    return None


def _check_agreement(old: PatientDetails, changes: Fields) -> Violation | None:
    for name in changes:
        if (check := PATIENT_FIELDS[name].check_agreement) and (reason := check({**vars(old), **changes})):
            return name, reason
    return None


def _check_origins(record: Record, old: PatientDetails, changes: Fields, today: datetime.date) -> Violation | None:
    """Check a new birth or surgery date against the other, and against the stored times."""
    if not (names := [name for name in ("birth_date", "surgery_date") if name in changes]):
        return None
    details = copy.replace(old, **changes)
    if (birth := details.birth_date) and (surgery := details.surgery_date) and surgery < birth:
        return names[-1], f"surgery_date {surgery} is before birth_date {birth}"
    timeline = Timeline.from_details(details)
    for time in [item.time for item in record.observations] + [item.reported.start for item in record.events]:
        if violation := checks.check_time(time, timeline, today):
            return names[0], f"does not fit what is stored: {' '.join(violation)}"
    return None


def _check_identity(
    change_set: RecordChangeSet, changes: Fields, row_fields: Fields, reported: ReportedValues
) -> Violation | None:
    record = change_set.before
    for name in IDENTITY_FIELDS if change_set.write.channel == "import" and record.revision else ():
        stored = record.fields.get(name)
        if name in changes and stored and stored.value is not None and stored.write.reason != KEPT_AFTER_UNDO:
            if is_same_person(record, row_fields, reported):
                return None
            disagreement = f"{changes[name]} disagrees with the stored {stored.value}"
            return name, f"{disagreement}, so this may be another person. If it is not, correct the patient first"
    return None


def reconcile_enrolments(change_set: RecordChangeSet, rows: Iterable[tuple[int, tuple[Enrolment, ...]]]) -> None:
    for enrolments, repeats in groupby(rows, key=itemgetter(1)):
        row, _ = next(repeats)
        for enrolment in enrolments:
            _reconcile_enrolment(change_set, row, enrolment)


def _reconcile_enrolment(change_set: RecordChangeSet, row: int, enrolment: Enrolment) -> None:
    if violation := checks.check_enrolment(enrolment):
        change_set.reject_row(row, violation)
        return
    versions = change_set.before.enrolment_versions + change_set.enrolments
    stored = next((v for v in reversed(versions) if v.enrolment.programme == enrolment.programme), None)
    if stored and change_set.write.channel != "amendment":
        # An enrolment without dates or diagnosis keeps the stored ones.
        enrolment = stored.enrolment._replace(**{k: v for k, v in enrolment._asdict().items() if v is not None})
    if stored and stored.enrolment == enrolment:
        if change_set.duplicates_other_import(item.write for item in versions if item.enrolment == enrolment):
            change_set.enrolments.append(StoredEnrolment(enrolment, change_set.write))
        return
    is_amended = stored is not None and stored.write.channel == "amendment" != change_set.write.channel
    if is_amended or _removes_member_of_other_source(change_set, enrolment):
        change_set.record_outcome(row, "held_back")
    elif stored and (violation := _check_replacement(change_set, stored.enrolment, enrolment)):
        change_set.reject_row(row, violation)
    else:
        change_set.enrolments.append(StoredEnrolment(enrolment, change_set.write))
        change_set.record_outcome(row, "changed" if stored else "new")


def _removes_member_of_other_source(change_set: RecordChangeSet, enrolment: Enrolment) -> bool:
    """Return whether enrolment (`programme=none`) would remove another source's patient from a worklist."""
    record, write = change_set.before, change_set.write
    if enrolment.member or write.channel == "amendment" or enrolment.programme not in get_memberships(record):
        return False
    writes = [item.write for item in record.observations] + [item.write for item in record.enrolments.values()]
    return any(other[:2] != write[:2] and other.channel != "amendment" for other in writes)


def _check_replacement(change_set: RecordChangeSet, stored: Enrolment, reported: Enrolment) -> Violation | None:
    """Reject a change to another source's diagnosis, which determines the applicable rules."""
    if stored.diagnosis is None or stored.diagnosis.casefold() == (reported.diagnosis or "").casefold():
        return None
    versions = change_set.before.enrolment_versions + change_set.enrolments
    writes = [w for old, w in versions if (old.programme, old.diagnosis) == (stored.programme, stored.diagnosis)]
    if change_set.can_replace(writes[:1]):
        return None
    return "diagnosis", f"{reported.diagnosis} disagrees with the stored {stored.diagnosis}. Correct the patient first"


def split_name(name: str | None) -> list[str]:
    """Return the sorted, case-folded parts of name, without punctuation."""
    return sorted(re.findall(r"[^\W_]+", (name or "").casefold()))


def _split_unaccented_name(name: str | None) -> set[str]:
    characters = unicodedata.normalize("NFKD", name or "")
    return set(split_name("".join(c for c in characters if not unicodedata.combining(c))))


def have_common_name_part(name: str | None, other_name: str | None) -> bool:
    """Return whether the names share a part, ignoring initials and accents."""
    common_parts = _split_unaccented_name(name) & _split_unaccented_name(other_name)
    return any(len(part) > 1 or not part.isascii() for part in common_parts)


def is_short_form(name: str, full_name: str) -> bool:
    """Whether each part of `name` is a part of `full_name` or the initial of another part, ignoring accents."""
    parts, full_parts = _split_unaccented_name(name), _split_unaccented_name(full_name)
    initials = {part[0] for part in full_parts - parts} if have_common_name_part(name, full_name) else set()
    return parts <= full_parts | initials


def is_distinctive(observation: Observation) -> bool:
    """Whether two patients are unlikely to have this value at one time."""
    measure = MEASURES[observation.measure]
    return not (observation.comparator or measure.is_boolean or measure.is_integer or measure.is_text)


def is_same_person(record: Record, row_fields: Mapping[str, Any], reported: ReportedValues) -> bool:
    """Return whether the rows identify record's patient. Two senders can share a file name and an id.

    row_fields must match the record on name or birth date and partly on the other, or reported must repeat stored
    values. The surgery date substitutes for a missing birth date.
    """
    stored = record.details
    if stored.name and split_name(row_fields.get("name")) == split_name(stored.name):
        return True
    dates = {"birth_date": stored.birth_date, "surgery_date": stored.surgery_date}
    date_matches = [row_fields[name] == date for name, date in dates.items() if date and row_fields.get(name)]
    if any(date_matches[:1]) and (not stored.name or have_common_name_part(row_fields.get("name"), stored.name)):
        return True
    distinctive = (item for item in record.observations if is_distinctive(item))
    stored_keys = set(map(get_observation_key, distinctive))
    repeated_keys = stored_keys.intersection(map(get_value_key, reported.times, reported.values, strict=True))
    return len(repeated_keys) >= max(1, min(MIN_REPEATED_VALUES, len(stored_keys)))
