"""File one patient's message through the FHIR write path."""

import re
from typing import NamedTuple

from sqlalchemy import Connection, exists, select

from trajecta.auth.tables import users
from trajecta.core.errors import InvalidInputError, ValidationIssue, build_input_error
from trajecta.db.database import get_settings
from trajecta.db.policies import patient_scopes
from trajecta.db.scope import get_scope, unrestricted
from trajecta.fhir.codes import parse_fhir_id
from trajecta.fhir.entry_parser import ParsedEntry, validate_element
from trajecta.fhir.entry_responses import MOVED_FROM_OTHER_PATIENT, NOT_STORED_CODE
from trajecta.fhir.patient_matching import PatientMatcher
from trajecta.fhir.repository import get_clinic_system
from trajecta.fhir.schemas import Bundle, Identifier, Observation
from trajecta.fhir.service import apply_bundle, parse_bundle
from trajecta.hl7 import patients
from trajecta.hl7.encoding import Segment
from trajecta.hl7.results import PATIENT_URL, translate_results
from trajecta.merges.service import merge_records
from trajecta.merges.undo import has_undone_merge
from trajecta.patients.repository import load_record
from trajecta.records.record import Record, Write
from trajecta.web.operation_outcome import Json

_REGISTRATION_EVENTS = ("A01", "A04", "A05", "A08", "A28", "A31")
_MERGE_EVENTS = ("A18", "A30", "A34", "A36", "A39", "A40", "A47")
# They delete a person, or link or unlink two, which an admin must judge.
_MANUAL_EVENTS = ("A24", "A29", "A37", "A43")
_BASE_URL = "http://hl7.invalid/fhir"  # no reference is absolute
_ENTRY_PATH = re.compile(r"Bundle\.entry\[(\d+)\]\.resource\.(\w+).*")
_FIELD_BY_ELEMENT = {"identifier": 3, "name": 5, "birthDate": 7, "gender": 8, "deceased": 29}
_FIELD_BY_ELEMENT |= {"code": 3, "interpretation": 8, "effective": 14, "effectiveDateTime": 14}


class Remark(NamedTuple):
    severity: str  # ERR-4: "E", "W" or "I"
    text: str


NO_CENTRE = Remark(
    "W", "Stored, but the new patient has no centre, so users of a centre cannot see them. Set the patient's centre."
)
_IS_ANY_CENTRE_USED = select(
    exists().where(patient_scopes.c.centre.is_not(None)) | exists().where(users.c.scope_centres.is_not(None))
)


def describe_sender(header: Segment) -> str:
    return "^".join(header.get_text(field) or header.get_text(field, 2) for field in (3, 4)).strip("^")


def file_message(
    connection: Connection, segments: list[Segment], actor: str, skips_invalid: bool = False
) -> list[Remark]:
    """Return the warnings. If this raises, the caller must roll back. `skips_invalid` stores the valid results."""
    header, authority = segments[0], get_settings(connection).hl7_assigning_authority
    names, is_result, event = [segment.name for segment in segments], header.get_text(9) == "ORU", header.get_text(9, 2)
    if "PID" not in names or "OBX" in names[: names.index("PID")]:
        raise build_input_error("PID", "is missing, or follows a result")
    event = event or next((segment.get_text(1) for segment in segments if segment.name == "EVN"), "")
    if not is_result and event in _MANUAL_EVENTS:
        raise build_input_error("MSH field 9", f"{event} is not applied automatically. Make the change in Trajecta")
    identification = segments[names.index("PID")]
    patient = patients.translate_patient(header, identification, authority)
    results = list(translate_results(segments, patient["identifier"][0]["value"]))
    write = Write("fhir", f"HL7 v2 {describe_sender(header)}".strip(), actor)
    if is_result and not results:
        return [Remark("I", "Nothing was stored: no result is one that Trajecta records.")]
    is_merge = not is_result and event in _MERGE_EVENTS
    if not (
        is_result or is_merge or event in _REGISTRATION_EVENTS or _find_record(connection, patient["identifier"], write)
    ):
        return [Remark("I", f"Nothing was stored: the patient is not known, and {event[:3]} registers none.")]
    duplicates = [segment for segment in segments if segment.name == "MRG"] if is_merge else []
    if is_merge and not duplicates:
        raise build_input_error("MRG", "is missing")
    key, is_new, remarks = _store_resources(
        connection, header, [(identification.label, patient), *results], write, skips_invalid
    )
    for segment in duplicates:
        duplicate = _find_record(connection, patients.translate_identifiers(segment, authority), write)
        if duplicate is None:
            remarks.append(Remark("W", f"{segment.label}: no record has this identifier, so nothing was merged."))
        elif duplicate.key != key:
            if has_undone_merge(connection, key, duplicate.key):
                reason = "an admin undid a merge of these two records. If they are one patient, merge them in Trajecta"
                raise build_input_error(segment.label, reason)
            merge = write._replace(channel="amendment", reason=f"HL7 v2 {event}")
            merge_records(connection, load_record(connection, key), duplicate, merge)
    if is_new and _needs_centre(connection, key):
        remarks.append(NO_CENTRE)
    return remarks


def _needs_centre(connection: Connection, key: int) -> bool:
    if get_scope().centres:
        return False
    with unrestricted():
        return bool(connection.scalar(_IS_ANY_CENTRE_USED)) and not load_record(connection, key).details.centre


def _find_record(connection: Connection, identifiers: list[Json], write: Write) -> Record | None:
    matcher = PatientMatcher(connection, write.source, get_clinic_system(connection), _BASE_URL)
    patient_id = matcher.find_patient_id([validate_element(Identifier, item) for item in identifiers])
    return load_record(connection, patient_id) if patient_id else None


def _store_resources(
    connection: Connection, header: Segment, resources: list[tuple[str, Json]], write: Write, skips_invalid: bool
) -> tuple[int, bool, list[Remark]]:
    """Return the patient's key, whether they are new, and the warnings. The Patient is the first of `resources`."""
    labels, sent_at = [label for label, _ in resources], header.get_timestamp(7)
    entries: list[Json] = [{"resource": resource} for _, resource in resources]
    entries[0]["fullUrl"] = PATIENT_URL
    for _, resource in resources[1:]:
        if resource["status"] != "final" and sent_at:
            resource["issued"] = sent_at
    bundle = {"resourceType": "Bundle", "type": "batch" if skips_invalid else "transaction", "entry": entries}
    parsed = parse_bundle(Bundle.model_validate(bundle), _BASE_URL)
    # Set after the digest is computed, so that a final result that is sent again later cannot undo its correction.
    for entry in parsed.entries.values():
        if isinstance(entry, ParsedEntry) and isinstance(entry.resource, Observation) and not parsed.rejected:
            entry.resource.issued = sent_at
    try:
        responses = apply_bundle(connection, parsed, write)
    except InvalidInputError as error:
        raise InvalidInputError([_locate_issue(labels, issue) for issue in error.issues]) from None
    if 0 in parsed.rejected:
        raise InvalidInputError([_locate_issue(labels, issue) for issue in parsed.rejected[0]])
    remarks = []
    for index, (label, response) in enumerate(zip(labels, responses, strict=True)):
        if index in parsed.rejected:
            issues = [_locate_issue(labels, issue) for issue in parsed.rejected[index]]
            remarks.append(Remark("W", f"Not stored. {InvalidInputError(issues)}"))
            continue
        for issue in response.get("outcome", {}).get("issue", ()):
            # Laboratories reuse order numbers, and withdraw a wrong patient's result explicitly.
            if issue["diagnostics"] == MOVED_FROM_OTHER_PATIENT:
                raise build_input_error(
                    label, "corrects a result that is stored for another patient. Check both records"
                )
            if issue["code"] == NOT_STORED_CODE and not skips_invalid:
                raise build_input_error(label, issue["diagnostics"])
            remarks.append(
                Remark(
                    issue["severity"][0].upper(),
                    f"{label}: {issue['diagnostics']}".replace("meta.lastUpdated", "MSH-7 and OBR-22"),
                )
            )
    key = parse_fhir_id(responses[0]["location"].partition("/")[2])
    assert key is not None
    return key, responses[0]["status"].startswith("201"), remarks


def _locate_issue(labels: list[str], issue: ValidationIssue) -> ValidationIssue:
    """Name the segment and field in place of the FHIR element."""
    if (match := _ENTRY_PATH.fullmatch(issue.field)) is None:
        return issue
    label, element = labels[int(match[1])], match[2]
    if element == "meta" and issue.field.endswith("security"):
        return issue._replace(field="MSH field 11")
    field = 5 if element.startswith("value") and label.startswith("OBX") else _FIELD_BY_ELEMENT.get(element)
    return issue._replace(field=f"{label} field {field}" if field else label)
