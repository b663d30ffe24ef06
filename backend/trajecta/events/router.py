from typing import Annotated

from fastapi import APIRouter, Query, Response

from trajecta.auth.dependencies import Clinician, Viewer
from trajecta.core.errors import NotFoundError
from trajecta.events.schemas import Event, EventChange, EventWithHistory, NewEvent, build_event
from trajecta.patients.locks import lock_record
from trajecta.patients.repository import get_patient_key, load_record, read_record
from trajecta.patients.writes import amend_record, build_amendment_write, build_report_write, write_rows
from trajecta.records.amend import amend_event
from trajecta.records.record import Write
from trajecta.records.rows import ReportedEvent, Row
from trajecta.web.dependencies import Db, ExpectedVersion, Id, set_etag
from trajecta.web.pagination import Page, Paginator
from trajecta.web.schemas import Reason

router = APIRouter(tags=["events"])


@router.get("/patients/{patient_id:path}/events")
def list_events(
    patient_id: str, _: Viewer, database: Db, paginator: Paginator, include_withdrawn: bool = False
) -> Page[Event]:
    record = read_record(database, patient_id)
    events = record.newest_events.values() if include_withdrawn else record.events
    return paginator.slice_page([build_event(event) for event in sorted(events)])


@router.post("/patients/{patient_id:path}/events", status_code=201)
def add_event(patient_id: str, body: NewEvent, caller: Clinician, response: Response, database: Db) -> Event:
    """The same kind, start and detail again is the same event, and may add its stop or its dose."""
    with database.write_concurrently() as connection:
        lock_record(connection, patient_id)
        write_rows(connection, [Row(patient_id, events=(body.reported,))], build_report_write(caller))
        record = load_record(connection, patient_id)
    versions = [version for version in record.event_versions if version.reported.identity == body.reported.identity]
    event = record.newest_events[versions[-1].id]
    set_etag(response, event.version)
    return build_event(event)


@router.get("/events/{event_id}")
def read_event(event_id: Id, _: Viewer, response: Response, database: Db) -> EventWithHistory:
    with database.read() as connection:
        record = load_record(connection, get_patient_key(connection, "event", event_id))
    history = [build_event(version) for version in record.event_versions if version.id == event_id]
    if not history:
        raise NotFoundError("There is no such event.")
    set_etag(response, history[-1].version)
    return EventWithHistory(**dict(history[-1]), history=history)


def _amend_event(database: Db, event_id: int, event: ReportedEvent | None, version: int | None, write: Write) -> Event:
    with database.write_concurrently() as connection:
        key = get_patient_key(connection, "event", event_id)
        record = amend_record(connection, key, write, lambda changes: amend_event(changes, event_id, event, version))
    return build_event(record.newest_events[event_id])


@router.put("/events/{event_id}")
def correct_event(
    event_id: Id, body: EventChange, caller: Clinician, version: ExpectedVersion, response: Response, database: Db
) -> Event:
    """Also restores a withdrawn event."""
    event = _amend_event(database, event_id, body.reported, version, build_amendment_write(caller, body.reason))
    set_etag(response, event.version)
    return event


@router.delete("/events/{event_id}", status_code=204)
def withdraw_event(
    event_id: Id, reason: Annotated[Reason, Query()], caller: Clinician, version: ExpectedVersion, database: Db
) -> None:
    _amend_event(database, event_id, None, version, build_amendment_write(caller, reason))
