"""Validates and stores notes."""

import datetime
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import Connection, select

from trajecta.core.errors import ConflictError, InvalidInputError, NotFoundError, ValidationIssue
from trajecta.notes import repository
from trajecta.notes.schemas import MAX_LENGTHS, Note, OpenAction
from trajecta.notes.tables import notes
from trajecta.patients.locks import lock_patients
from trajecta.patients.read_tracking import record_reads
from trajecta.patients.repository import load_records
from trajecta.records.amend import require_version
from trajecta.records.checks import check_text
from trajecta.records.record import Write

DUE_DATE_RANGE = datetime.date(2000, 1, 1), datetime.date(2199, 12, 31)

_DEFAULT_CONTENT: dict[str, Any] = dict.fromkeys(("action", "owner", "due_date"))
_DEFAULT_CONTENT |= {"text": "", "done": False, "withdrawn": False}


def load_note(connection: Connection, note_id: int) -> Note:
    notes_by_patient = repository.load_notes(connection, notes.c.id == note_id)
    if not notes_by_patient:
        raise NotFoundError("There is no such note.")
    record_reads(notes_by_patient)
    [[note]] = notes_by_patient.values()
    return note


def create_note(connection: Connection, patient: int, fields: Mapping[str, Any], write: Write) -> Note:
    content = _validate_content(_DEFAULT_CONTENT | dict(fields))
    return load_note(connection, repository.insert_version(connection, patient, content, write))


def amend_note(
    connection: Connection, note_id: int, fields: Mapping[str, Any], expected_version: int | None, write: Write
) -> Note:
    """Add a version with fields replaced, unless that changes nothing."""
    lock_patients(connection, connection.scalars(select(notes.c.patient).where(notes.c.write == note_id)).all())
    note = load_note(connection, note_id)
    require_version(note.version, expected_version)
    stored = note.model_dump(include=set(_DEFAULT_CONTENT))
    if (content := _validate_content(stored | dict(fields))) == stored:
        return note
    if note.withdrawn:
        raise ConflictError("This note is withdrawn.")
    repository.insert_version(connection, repository.get_note_patient(connection, note_id), content, write, note_id)
    return load_note(connection, note_id)


def _validate_content(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return fields with each empty value replaced by its default, or raise InvalidInputError."""
    content = {name: fields[name] or default for name, default in _DEFAULT_CONTENT.items()}
    violations = [check_text(name, content[name] or "", max_length) for name, max_length in MAX_LENGTHS.items()]
    if not content["action"] and (content["owner"] or content["due_date"] or content["done"]):
        violations.append(("action", "is missing. Only an action can have an owner or a due date, or be done"))
    elif not content["action"] and not content["text"]:
        violations.append(("text", "is missing"))
    min_date, max_date = DUE_DATE_RANGE
    if content["due_date"] and not min_date <= content["due_date"] <= max_date:
        violations.append(("due_date", f"{content['due_date']} is outside {min_date.year} to {max_date.year}"))
    if issues := [ValidationIssue(*violation) for violation in violations if violation]:
        raise InvalidInputError(issues)
    return content


def load_actions(connection: Connection, note_ids: Collection[int]) -> list[OpenAction]:
    """Return the notes with their patients' names, in the order of note_ids."""
    notes_by_patient = repository.load_notes(connection, notes.c.id.in_(note_ids))
    actions = {
        note.id: OpenAction(**dict(note), patient_name=record.details.name, simulated=bool(record.details.simulated))
        for record in load_records(connection, notes_by_patient)
        for note in notes_by_patient[record.key]
    }
    return [actions[note_id] for note_id in note_ids]
