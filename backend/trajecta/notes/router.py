import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from trajecta.auth.dependencies import Clinician, Viewer
from trajecta.auth.roles import Caller
from trajecta.core.errors import build_input_error
from trajecta.notes import repository, service
from trajecta.notes.schemas import NewNote, Note, NoteChange, OpenActions
from trajecta.notes.tables import notes
from trajecta.patients.locks import lock_record
from trajecta.patients.repository import load_record
from trajecta.patients.writes import build_amendment_write
from trajecta.records.record import Write
from trajecta.web.dependencies import Db, ExpectedVersion, Id, set_etag
from trajecta.web.pagination import DEFAULT_LIMIT, Limit, Page, Paginator, build_page
from trajecta.web.schemas import Reason

router = APIRouter(tags=["notes"])
ActionCursor = Annotated[
    str | None,
    Query(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}_[0-9]{1,9}$", description="From the `next` URL of the previous page."),
]


def _build_write(caller: Caller, reason: str | None = None) -> Write:
    return build_amendment_write(caller, reason)._replace(channel="note")


def _build_response(note: Note, response: Response) -> Note:
    set_etag(response, note.version)
    return note


@router.get("/patients/{patient_id:path}/notes")
def list_notes(
    patient_id: str, _: Viewer, database: Db, paginator: Paginator, include_withdrawn: bool = False
) -> Page[Note]:
    """Oldest first."""
    with database.read() as connection:
        key = load_record(connection, patient_id).key
        patient_notes = repository.load_notes(connection, notes.c.patient == key)[key]
    return paginator.slice_page([note for note in patient_notes if include_withdrawn or not note.withdrawn])


@router.post("/patients/{patient_id:path}/notes", status_code=201)
def add_note(patient_id: str, body: NewNote, caller: Clinician, response: Response, database: Db) -> Note:
    with database.write_concurrently() as connection:
        key = lock_record(connection, patient_id).key
        note = service.create_note(connection, key, dict(body), _build_write(caller))
    response.headers["Location"] = f"/api/v1/notes/{note.id}"
    return _build_response(note, response)


@router.get("/notes/{note_id}")
def read_note(note_id: Id, _: Viewer, response: Response, database: Db) -> Note:
    with database.read() as connection:
        return _build_response(service.load_note(connection, note_id), response)


@router.patch("/notes/{note_id}")
def change_note(
    note_id: Id, body: NoteChange, caller: Clinician, version: ExpectedVersion, response: Response, database: Db
) -> Note:
    """Edits the note, or completes or reopens its action. The earlier version stays in its history."""
    fields = {name: getattr(body, name) for name in body.model_fields_set - {"reason"}}
    with database.write_concurrently() as connection:
        note = service.amend_note(connection, note_id, fields, version, _build_write(caller, body.reason))
    return _build_response(note, response)


@router.delete("/notes/{note_id}", status_code=204)
def withdraw_note(
    note_id: Id, reason: Annotated[Reason, Query()], caller: Clinician, version: ExpectedVersion, database: Db
) -> None:
    """For a note made in error. It stays in the history."""
    with database.write_concurrently() as connection:
        service.amend_note(connection, note_id, {"withdrawn": True}, version, _build_write(caller, reason))


@router.get("/actions")
def list_open_actions(
    _: Viewer,
    request: Request,
    database: Db,
    owner: Annotated[str | None, Query(description="In any letter case.")] = None,
    overdue: Annotated[bool, Query(description="Only overdue actions.")] = False,
    cursor: ActionCursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> OpenActions:
    """The open actions of all patients, earliest due date first. Those without a due date come last."""
    after = _parse_cursor(cursor) if cursor else (datetime.date.min, 0)
    with database.read() as connection:
        all_owners = repository.list_owners(connection)
        owners = [name for name in all_owners if name.casefold() == owner.casefold()] if owner else None
        sort_keys = repository.list_open_actions(connection, owners, overdue, after, limit + 1)
        page = build_page(request, sort_keys, limit, lambda key: f"{key[0]}_{key[1]}")
        return OpenActions(
            items=service.load_actions(connection, [note_id for _, note_id in page.items]),
            next=page.next,
            total=repository.count_open_actions(connection, owners, overdue),
            overdue=repository.count_open_actions(connection, owners, overdue_only=True),
            owners=all_owners,
        )


def _parse_cursor(cursor: str) -> tuple[datetime.date, int]:
    date, note_id = cursor.split("_")
    try:
        return datetime.date.fromisoformat(date), int(note_id)
    except ValueError:
        raise build_input_error("cursor", "is not from a `next` URL") from None
