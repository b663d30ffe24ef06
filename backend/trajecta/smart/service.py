"""Match the launch's patient, and store their resources through the FHIR write path, in the user's scope."""

from typing import Literal, NamedTuple

import structlog
from sqlalchemy import Connection

from trajecta.audit.service import record_access
from trajecta.auth.roles import Caller, Role
from trajecta.core.errors import InvalidInputError, build_input_error
from trajecta.core.settings import SmartIssuer
from trajecta.db.database import Database
from trajecta.db.scope import use_scope
from trajecta.fhir.codes import CENTRE_SYSTEM, parse_fhir_id
from trajecta.fhir.entry_parser import ParsedEntry, parse_entry
from trajecta.fhir.entry_responses import NOT_STORED_CODE
from trajecta.fhir.patient_matching import PatientMatcher
from trajecta.fhir.patient_parser import parse_patient
from trajecta.fhir.repository import get_clinic_system
from trajecta.fhir.schemas import Bundle, Entry, Patient, parse_date
from trajecta.fhir.service import apply_bundle, parse_bundle
from trajecta.patients.incomplete_fetches import FetchProblem, save_fetch_outcome
from trajecta.patients.read_tracking import track_reads
from trajecta.records.record import Write
from trajecta.smart.fhir_client import FetchedRecord
from trajecta.web.operation_outcome import Json

FAILURE_LOCK_TIMEOUT_SECONDS = 2
_BASE_URL = "http://smart.invalid/fhir"  # so that no fetched id is taken for Trajecta's own

# For the URL. The dashboard has a message for each. A FetchProblem is stored with the patient instead.
type LaunchProblem = Literal["no_patient", "not_found", "mismatch", "read_only", "not_stored"]

log = structlog.get_logger(__name__)


class LaunchResult(NamedTuple):
    key: int | None  # of the patient to open
    problem: LaunchProblem | None


def can_store_results(caller: Caller) -> bool:
    return caller.role is not Role.VIEWER


def apply_launch(database: Database, caller: Caller, issuer: SmartIssuer, fetched: FetchedRecord) -> LaunchResult:
    write = Write("fhir", f"SMART {issuer.fhir_url}", caller.actor)
    with use_scope(caller.scope), track_reads() as read_keys:
        try:
            with database.read() as connection:
                key = _find_patient_key(connection, _build_entry(issuer, fetched.patient), write)
        except InvalidInputError as error:
            log.warning("SMART patient not matched", fields=[issue.field for issue in error.issues])
            result = LaunchResult(None, "mismatch")
        else:
            if not can_store_results(caller):
                result = LaunchResult(key, "read_only" if key else "not_found")
            else:
                try:
                    result = _store_record(database, issuer, fetched, write, key)
                except Exception:
                    log.exception("SMART results not stored")
                    result = _record_failed_store(database, write, key)
    if read_keys:
        record_access(database, caller.actor, "read", "finish_smart_launch", read_keys)
    return result


def _build_entry(issuer: SmartIssuer, resource: Json) -> Entry:
    """A server's ids are persistent, so a later launch updates or withdraws what an earlier one stored."""
    path = f"{resource['resourceType']}/{resource['id']}"
    return Entry.model_validate(
        {"fullUrl": f"{issuer.fhir_url}/{path}", "resource": resource, "request": {"method": "PUT", "url": path}}
    )


def _find_patient_key(connection: Connection, entry: Entry, write: Write) -> int | None:
    """Raise InvalidInputError if the Patient is invalid, or if the record that it names may be another person's."""
    parsed = parse_entry(entry, _BASE_URL)
    assert isinstance(parsed, ParsedEntry) and isinstance(parsed.resource, Patient)
    matcher = PatientMatcher(connection, write.source, get_clinic_system(connection), _BASE_URL)
    patient_id, record = matcher.match_patient(parsed, parsed.resource)
    if record is None:
        return None
    parse_patient(parsed.resource, patient_id, record, write)
    # A feed may correct these, but a launch would open the page of someone else who has the same id.
    birth_date, details = parse_date(parsed.resource.birth_date), record.details
    if birth_date and details.birth_date and birth_date != details.birth_date:
        raise build_input_error("birthDate", "differs from the record's")
    if {parsed.resource.gender, details.sex} == {"female", "male"}:
        raise build_input_error("gender", "differs from the record's")
    return record.key


def _is_rejected(response: Json) -> bool:
    issues = response.get("outcome", {}).get("issue", ())
    return not response["status"].startswith("2") or any(issue["code"] == NOT_STORED_CODE for issue in issues)


def _store_record(
    database: Database, issuer: SmartIssuer, fetched: FetchedRecord, write: Write, key: int | None
) -> LaunchResult:
    patient = fetched.patient
    if key is None and issuer.centre:
        patient = patient | {"managingOrganization": {"identifier": {"system": CENTRE_SYSTEM, "value": issuer.centre}}}
    entries = [_build_entry(issuer, resource) for resource in (patient, *fetched.resources.values())]
    bundle = Bundle.model_validate({"resourceType": "Bundle", "type": "batch", "entry": entries})
    parsed = parse_bundle(bundle, _BASE_URL)
    with database.write() as connection:
        responses = apply_bundle(connection, parsed, write)
        rejected_count = fetched.skipped_count + sum(map(_is_rejected, responses))
        problem: FetchProblem | None = "rejected" if rejected_count else None
        if _is_rejected(responses[0]):
            problem = "not_stored"
        else:
            key = parse_fhir_id(responses[0]["location"].partition("/")[2])
            problem = problem if fetched.is_complete else "incomplete"
        if key:
            save_fetch_outcome(connection, key, write.source, problem)
    if rejected_count:
        log.warning("SMART resources rejected", count=rejected_count)
    return LaunchResult(key, None if key else "not_found")


def _record_failed_store(database: Database, write: Write, key: int | None) -> LaunchResult:
    if key is None:
        return LaunchResult(None, "not_found")
    try:
        with database.write(FAILURE_LOCK_TIMEOUT_SECONDS) as connection:
            save_fetch_outcome(connection, key, write.source, "not_stored")
    except Exception:
        log.exception("SMART failure not recorded")
        return LaunchResult(key, "not_stored")
    return LaunchResult(key, None)
