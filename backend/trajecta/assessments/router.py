from fastapi import APIRouter, Response

from trajecta.assessments import service
from trajecta.assessments.schemas import Acknowledgement, Assessment, NewAcknowledgement
from trajecta.auth.dependencies import Clinician, Viewer
from trajecta.patients.repository import load_record
from trajecta.web.dependencies import Db, ExpectedVersion, Id, set_etag
from trajecta.web.pagination import Page, Paginator
from trajecta.worklist import acknowledgements as stored

router = APIRouter(tags=["worklist"])


@router.get("/patients/{patient_id:path}/assessment")
def read_assessment(patient_id: str, _: Viewer, response: Response, database: Db) -> Assessment:
    """Evaluate every rule of each of the patient's programmes."""
    assessment = service.assess_patient(database, patient_id)
    set_etag(response, assessment.version)
    return assessment


@router.post("/patients/{patient_id:path}/acknowledgements", status_code=201)
def acknowledge_flag(
    patient_id: str, body: NewAcknowledgement, caller: Clinician, expected_version: ExpectedVersion, database: Db
) -> Acknowledgement:
    """The flag returns on worse data or on expiry. Responds with 409 unless the flag needs attention."""
    return service.acknowledge_flag(database, patient_id, body, caller.actor, expected_version)


@router.get("/patients/{patient_id:path}/acknowledgements")
def list_acknowledgements(patient_id: str, _: Viewer, database: Db, paginator: Paginator) -> Page[Acknowledgement]:
    """All acknowledgements of the patient, oldest first."""
    with database.read() as connection:
        history = stored.load_acknowledgements(connection, [load_record(connection, patient_id).key])
    return paginator.slice_page([Acknowledgement(**row._asdict()) for row in history])


@router.delete("/acknowledgements/{acknowledgement_id}", status_code=204)
def withdraw_acknowledgement(acknowledgement_id: Id, caller: Clinician, database: Db) -> None:
    """Reopen the flag. The acknowledgement stays in the list."""
    with database.write() as connection:
        stored.mark_withdrawn(connection, acknowledgement_id, caller.actor)
