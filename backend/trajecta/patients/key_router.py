"""Resolves an opaque patient key."""

from fastapi import APIRouter, Response
from pydantic import Field

from trajecta.auth.dependencies import Viewer
from trajecta.patients.incomplete_fetches import IncompleteFetch, find_incomplete_fetch
from trajecta.patients.keys import parse_patient_key
from trajecta.patients.repository import load_record
from trajecta.patients.schemas import Patient, build_patient
from trajecta.web.dependencies import Db, set_etag

router = APIRouter(tags=["patients"])


class ResolvedPatient(Patient):
    incomplete_fetch: IncompleteFetch | None = Field(description="Set while a SMART launch has left results out.")


@router.get("/patient-keys/{patient_key}")
def resolve_patient_key(patient_key: str, _: Viewer, response: Response, database: Db) -> ResolvedPatient:
    """The patient who has this `patient_key`. After a merge, the record that was kept."""
    with database.read() as connection:
        record = load_record(connection, parse_patient_key(patient_key))
        incomplete_fetch = find_incomplete_fetch(connection, record.key)
    set_etag(response, record.revision)
    return ResolvedPatient(**dict(build_patient(record)), incomplete_fetch=incomplete_fetch)
