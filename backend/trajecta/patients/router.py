"""Patients and their programmes."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response

from trajecta.auth.dependencies import Clinician, Viewer
from trajecta.patients.locks import lock_patients, lock_record
from trajecta.patients.repository import load_record, load_records, read_record
from trajecta.patients.schemas import MembershipChange, NewPatient, Patient, PatientChange, build_patient
from trajecta.patients.search import find_patients
from trajecta.patients.service import require_unused_id
from trajecta.patients.writes import build_amendment_write, build_report_write, write_rows
from trajecta.records.amend import require_version
from trajecta.records.record import Record
from trajecta.records.rows import Enrolment, Row, normalize_patient_id
from trajecta.web.dependencies import Db, ExpectedVersion, set_etag
from trajecta.web.pagination import DEFAULT_LIMIT, Cursor, Limit, Page, build_page
from trajecta.web.schemas import ProgrammeName

router = APIRouter(prefix="/patients", tags=["patients"])
Search = Annotated[str, Query(max_length=200, description="Part of an id or a name, in any letter case.")]


def _build_response(record: Record, response: Response) -> Patient:
    set_etag(response, record.revision)
    return build_patient(record)


@router.get("")
def list_patients(
    _: Viewer, request: Request, database: Db, search: Search = "", cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Patient]:
    with database.read() as connection:
        keys = build_page(request, find_patients(connection, search, cursor or 0, limit + 1), limit, int)
        # Loading a record adds it to the audit trail, so the look-ahead key is not loaded.
        return Page(items=[build_patient(record) for record in load_records(connection, keys.items)], next=keys.next)


@router.post("", status_code=201)
def add_patient(body: NewPatient, caller: Clinician, response: Response, database: Db) -> Patient:
    """An id that is in use, in any letter case, answers 409."""
    # The lock name covers two ids that differ only in letter case.
    with database.write_concurrently(f"new patient {normalize_patient_id(body.patient_id).casefold()!r}") as connection:
        lock_patients(connection, [body.patient_id])
        require_unused_id(connection, body.patient_id)
        write_rows(connection, [body.to_row(body.patient_id)], build_report_write(caller))
        response.headers["Location"] = f"/api/v1/patients/{quote(body.patient_id, safe='')}"
        return _build_response(load_record(connection, body.patient_id), response)


@router.put("/{patient_id:path}/programmes/{programme}")
def set_membership(
    patient_id: str,
    programme: ProgrammeName,
    body: MembershipChange,
    caller: Clinician,
    version: ExpectedVersion,
    response: Response,
    database: Db,
) -> Patient:
    """Joins, confirms, ends or leaves a programme."""
    enrolment = Enrolment(programme, body.member, body.start, body.end, body.diagnosis)
    with database.write_concurrently() as connection:
        record = lock_record(connection, patient_id)
        require_version(record.revision, version)
        row = Row(patient_id, enrolments=(enrolment,))
        write_rows(connection, [row], build_amendment_write(caller, body.reason))
        return _build_response(load_record(connection, patient_id), response)


@router.get("/{patient_id:path}")
def read_patient(patient_id: str, _: Viewer, response: Response, database: Db) -> Patient:
    return _build_response(read_record(database, patient_id), response)


@router.patch("/{patient_id:path}")
def change_patient(
    patient_id: str, body: PatientChange, caller: Clinician, version: ExpectedVersion, response: Response, database: Db
) -> Patient:
    with database.write_concurrently() as connection:
        require_version(lock_record(connection, patient_id).revision, version)
        row = Row(patient_id, details=body.to_details(with_nulls=True))
        write_rows(connection, [row], build_amendment_write(caller, body.reason))
        return _build_response(load_record(connection, patient_id), response)
