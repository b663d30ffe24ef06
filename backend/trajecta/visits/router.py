from typing import Annotated

from fastapi import APIRouter, Query, Response

from trajecta.auth.dependencies import Clinician, Viewer
from trajecta.core.errors import NotFoundError, build_input_error
from trajecta.patients.repository import get_patient_key, load_record, read_record
from trajecta.patients.schemas import RowBody
from trajecta.patients.writes import build_amendment_write, build_report_write
from trajecta.records.conflicts import ConflictPolicy
from trajecta.records.record import Record
from trajecta.records.rows import NO_TIME
from trajecta.visits import schemas, service
from trajecta.visits.schemas import ObservationChange, ObservationWithHistory, StoredVisit, Visit, VisitChange
from trajecta.web.dependencies import Db, ExpectedVersion, Id, set_etag
from trajecta.web.pagination import Page, Paginator
from trajecta.web.schemas import Reason

router = APIRouter(tags=["visits"])
OnConflict = Annotated[
    ConflictPolicy,
    Query(description="What to do if the time already has a different value of a measure. `refuse` answers 409."),
]


@router.get("/patients/{patient_id:path}/visits")
def list_visits(
    patient_id: str, _: Viewer, database: Db, paginator: Paginator, include_withdrawn: bool = False
) -> Page[Visit]:
    """In the order in which they were first stored."""
    record = read_record(database, patient_id)
    observations = record.newest_observations.values() if include_withdrawn else record.observations
    return paginator.slice_page(schemas.build_visits(list(observations)))


@router.post("/patients/{patient_id:path}/visits", status_code=201)
def add_visit(
    patient_id: str,
    body: RowBody,
    caller: Clinician,
    response: Response,
    database: Db,
    on_conflict: OnConflict = "keep_both",
    reason: Annotated[Reason | None, Query(description="Needed with `on_conflict=replace`.")] = None,
) -> StoredVisit:
    """Creates the patient if need be. The same value at the same time is stored once."""
    if body.patient_id not in (None, patient_id):
        raise build_input_error("patient_id", "differs from the patient in the address")
    visit = service.store_visit(database, body.to_row(patient_id), build_report_write(caller), on_conflict, reason)
    response.headers["Location"] = f"/api/v1/visits/{visit.id}"
    return visit


def _build_visit_response(record: Record, visit_id: int, response: Response) -> Visit:
    [visit] = schemas.build_visits(service.get_visit_observations(record, visit_id))
    set_etag(response, visit.version)
    return visit


@router.get("/visits/{visit_id}")
def read_visit(visit_id: Id, _: Viewer, response: Response, database: Db) -> Visit:
    """With its withdrawn values too."""
    with database.read() as connection:
        record = load_record(connection, get_patient_key(connection, "visit", visit_id))
    return _build_visit_response(record, visit_id, response)


@router.patch("/visits/{visit_id}")
def move_visit(
    visit_id: Id,
    body: VisitChange,
    caller: Clinician,
    version: ExpectedVersion,
    response: Response,
    database: Db,
    on_conflict: OnConflict = "keep_both",
) -> Visit:
    """Corrects the time of all its values. A visit is a patient at a time, so the response has another id."""
    write = build_amendment_write(caller, body.reason)
    record, new_visit_id = service.move_visit(database, visit_id, None, body.time, on_conflict, version, write)
    return _build_visit_response(record, new_visit_id, response)


@router.post("/visits/{visit_id}/moves")
def reassign_visit(
    visit_id: Id,
    body: schemas.VisitMove,
    caller: Clinician,
    version: ExpectedVersion,
    response: Response,
    database: Db,
    on_conflict: OnConflict = "refuse",
) -> Visit:
    """Withdraws its values from this patient and adds them to another, in one write. Returns the other's visit."""
    write, time = build_amendment_write(caller, body.reason), None if body.time == NO_TIME else body.time
    record, new_visit_id = service.move_visit(database, visit_id, body.patient_id, time, on_conflict, version, write)
    return _build_visit_response(record, new_visit_id, response)


@router.delete("/visits/{visit_id}", status_code=204)
def withdraw_visit(
    visit_id: Id, reason: Annotated[Reason, Query()], caller: Clinician, version: ExpectedVersion, database: Db
) -> None:
    """Its values leave charts and forecasts, and stay in the history."""
    service.withdraw_visit(database, visit_id, version, build_amendment_write(caller, reason))


def _build_observation_response(record: Record, observation_id: int, response: Response) -> ObservationWithHistory:
    history = [
        schemas.build_observation(version) for version in record.observation_versions if version.id == observation_id
    ]
    if not history:
        raise NotFoundError("There is no such observation.")
    set_etag(response, history[-1].version)
    return ObservationWithHistory(**dict(history[-1]), history=history)


@router.get("/observations/{observation_id}")
def read_observation(observation_id: Id, _: Viewer, response: Response, database: Db) -> ObservationWithHistory:
    with database.read() as connection:
        record = load_record(connection, get_patient_key(connection, "observation", observation_id))
    return _build_observation_response(record, observation_id, response)


@router.patch("/observations/{observation_id}")
def change_observation(
    observation_id: Id,
    body: ObservationChange,
    caller: Clinician,
    version: ExpectedVersion,
    response: Response,
    database: Db,
    on_conflict: OnConflict = "keep_both",
) -> ObservationWithHistory:
    """Corrects, confirms, excludes, withdraws or restores a value. The earlier version stays in its history."""
    write = build_amendment_write(caller, body.reason)
    record = service.apply_observation_change(database, observation_id, body, on_conflict, version, write)
    return _build_observation_response(record, observation_id, response)


@router.post("/visits")
def add_visits(body: schemas.Visits, caller: Clinician, database: Db) -> schemas.VisitResults:
    """Each visit is stored whole or refused whole, and a refused one does not stop the others."""
    return service.store_visits(database, body.visits, build_report_write(caller))
