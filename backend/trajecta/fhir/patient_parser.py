"""Convert a Patient resource to a Row, and apply a sender's withdrawal or correction of a death."""

from typing import Any

from sqlalchemy import Connection

from trajecta.core.errors import build_input_error
from trajecta.fhir.codes import CENTRE_SYSTEM
from trajecta.fhir.schemas import HumanName, Patient, parse_date, parse_timestamp
from trajecta.fhir.simulated import has_test_label
from trajecta.patients.writes import amend_record
from trajecta.records.amend import amend_event
from trajecta.records.change_set import RecordChangeSet
from trajecta.records.details import have_common_name_part, is_short_form
from trajecta.records.record import Record, Write
from trajecta.records.rows import ReportedEvent, ReportedTime, Row

_LINK_NOT_APPLIED = (
    "Patient.link (replaced-by or replaces) was not applied, so the two records remain separate. An admin can merge "
    "them: POST /api/v1/patients/{patient_id}/merges."
)
_MISMATCH_ADVICE = "This may be another person. If it is not, correct the patient in Trajecta first"
OUTDATED_DEATH_STATUS = (
    "A later message about this patient's death was already stored, and it stands. If this one is newer, send it "
    "with the current time as meta.lastUpdated."
)


def parse_patient(patient: Patient, patient_id: str, record: Record | None, write: Write) -> tuple[Row, list[str]]:
    """Return the row, and warnings about the fields that are not stored."""
    warnings = []
    if {link.type for link in patient.link} & {"replaced-by", "replaces"}:
        warnings.append(_LINK_NOT_APPLIED)
    elif patient.active is False:
        warnings.append("active is false, which was not applied: follow-up continues.")
    if patient.deceased_boolean is False and patient.deceased_date_time:
        raise build_input_error("deceasedBoolean", "is false, which contradicts deceasedDateTime")
    if record:
        _require_same_person(patient, record, write)
    birth_date = parse_date(patient.birth_date)
    if patient.birth_date and not birth_date:
        warnings.append("birthDate has no day, so it was not stored.")
    death_date = parse_date(patient.deceased_date_time)
    if not death_date and (patient.deceased_boolean or patient.deceased_date_time):
        warnings.append("The death has no day, so it was not stored and follow-up goes on. Send deceasedDateTime.")
    sex = patient.gender if patient.gender in ("female", "male") else None
    details: dict[str, Any] = {}
    # The centre decides who sees the patient, so an organization's own name is not taken for it.
    organization = patient.managing_organization and patient.managing_organization.identifier
    centre = organization.value if organization and organization.system == CENTRE_SYSTEM else None
    reported = {"name": _get_preferred_name(patient), "sex": sex, "birth_date": birth_date, "centre": centre}
    for name, value in reported.items():
        stored = record.fields.get(name) if record else None
        if record and stored and value and value != stored.value:
            if any(version[:2] == (name, value) for version in record.field_versions):
                warnings.append(f"The {name} was changed from this value before, and the change was kept.")
                continue
            # Senders spell the same name differently.
            if name == "name" and stored.value and stored.write[:2] != write[:2]:
                if not (is_short_form(str(value), stored.value) or is_short_form(stored.value, str(value))):
                    warnings.append("The name differs from another source's, which was kept. Check the patient.")
                continue
        if value:
            details[name] = value
    if has_test_label(patient) and record is None:
        details["simulated"] = True
    events = (ReportedEvent("death", ReportedTime(death_date)),) if death_date else ()
    return Row(patient_id, details=details, events=events), warnings


def drop_updates(row: Row, patient: Patient, record: Record) -> tuple[Row, bool]:
    """For a conditional create that matched `record`. Return an empty row, and whether `row` differed from it."""
    changed_fields = {name for name, value in row.details.items() if value != getattr(record.details, name)}
    if "birth_date" in changed_fields and record.details.birth_date:
        reason = f"differs from that of the patient {record.patient_id}. {_MISMATCH_ADVICE}"
        raise build_input_error("birthDate", reason)
    deaths = {event.reported for event in record.events if event.reported.kind == "death"}
    has_other_death = not deaths.issuperset(row.events) or (bool(deaths) and patient.deceased_boolean is False)
    return Row(row.patient_id), bool(changed_fields) or has_other_death


def _require_same_person(patient: Patient, record: Record, write: Write) -> None:
    """Two senders can use one id for two people, and one sender can reassign an id."""
    birth_date = parse_date(patient.birth_date)
    stored_dates = [version.value for version in record.field_versions if version.name == "birth_date"]
    has_known_birth_date = bool(birth_date) and birth_date in stored_dates
    has_new_birth_date = bool(birth_date and record.details.birth_date) and not has_known_birth_date
    stored_names = [version.value for version in record.field_versions if version.name == "name" and version.value]
    pairs = [(name, stored) for name in filter(None, map(_format_name, patient.name)) for stored in stored_names]
    if any(is_short_form(name, stored) or is_short_form(stored, name) for name, stored in pairs):
        return
    if not pairs:
        if has_new_birth_date and {patient.gender, record.details.sex} == {"female", "male"}:
            reason = f"and gender both differ from those of the patient {record.patient_id}. {_MISMATCH_ADVICE}"
            raise build_input_error("birthDate", reason)
        return
    is_same_sender = record.fields["name"].write[:2] == write[:2]
    is_similar = any(have_common_name_part(*pair) for pair in pairs)
    is_match = (is_same_sender or is_similar) if has_known_birth_date else (is_same_sender and is_similar)
    if has_new_birth_date or not is_match:
        raise build_input_error("name", f"differs from that of the patient {record.patient_id}. {_MISMATCH_ADVICE}")


def _get_preferred_name(patient: Patient) -> str | None:
    ranked = sorted(patient.name, key=lambda name: (name.use in ("old", "maiden"), name.use != "official"))
    return next(filter(None, map(_format_name, ranked)), None)


def _format_name(name: HumanName) -> str | None:
    return " ".join(filter(None, [*name.given, name.family])).strip() or name.text


def is_death_status_outdated(patient: Patient, record: Record, write: Write) -> bool:
    """Without `meta.lastUpdated`, a replay is indistinguishable from a new message; the patient stays in follow-up."""
    if patient.deceased_boolean is False:
        dates = (event.reported.start.date for event in record.events if event.reported.kind == "death")
        updated_on = parse_date(patient.meta.last_updated)
        return any(date and updated_on and updated_on < date for date in dates)
    death_date = parse_date(patient.deceased_date_time)
    versions = [event for event in record.event_versions if event.reported.identity[:2] == ("death", death_date)]
    if not versions or versions[-1].status != "withdrawn" or versions[-1].write[:2] != write[:2]:
        return False
    updated_at, withdrawn_at = parse_timestamp(patient.meta.last_updated), versions[-1].write.at
    return updated_at is None or withdrawn_at is None or updated_at <= withdrawn_at.timestamp()


def withdraw_deaths(connection: Connection, patient: Patient, record: Record, write: Write) -> list[str]:
    """Withdraw the deaths that `patient` contradicts now, before the Bundle's values are validated. Return warnings."""
    death_date = parse_date(patient.deceased_date_time)
    if death_date is None and patient.deceased_boolean is not False:
        return []
    deaths = [event for event in record.events if event.reported.kind == "death"]
    contradicted_ids = {event.id for event in deaths if death_date is None or event.reported.start.date != death_date}
    sender_ids = contradicted_ids - {version.id for version in record.event_versions if version.write[:2] != write[:2]}

    def withdraw_events(change_set: RecordChangeSet) -> None:
        for event_id in sorted(sender_ids):
            amend_event(change_set, event_id, None, None)

    if sender_ids:
        amend_record(connection, record.key, write, withdraw_events)
    if contradicted_ids - sender_ids:
        return ["This contradicts a death that another source recorded, which was kept. Correct it in Trajecta."]
    return ["The death that this sender reported earlier was withdrawn."] if sender_ids else []
