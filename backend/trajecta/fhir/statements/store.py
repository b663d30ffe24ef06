"""Match messages to stored statements, and keep each patient's record derived from the newest versions."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from trajecta.core.errors import build_input_error
from trajecta.fhir.clocks import compare_clocks, read_clocks
from trajecta.fhir.codes import hash_parts, is_uuid, parse_part_id
from trajecta.fhir.entry_parser import list_identifiers
from trajecta.fhir.entry_responses import ALREADY_EXISTS, MOVED_FROM_OTHER_PATIENT, OUTDATED_MESSAGE
from trajecta.fhir.statements.derivation import Derivation
from trajecta.fhir.statements.messages import StatementMessage
from trajecta.fhir.statements.statement import Note, Statement
from trajecta.fhir.statements.tables import fhir_statement_names as names
from trajecta.fhir.statements.tables import fhir_statements as statements
from trajecta.patients.id_sequences import create_id_sequences
from trajecta.patients.repository import load_records
from trajecta.patients.writes import commit_change_sets
from trajecta.records.record import Write

_ADAPTER = TypeAdapter(Statement)
_SELECT_BY_NAME = select(names.c.name, statements).join_from(names, statements)
_SELECT_BY_NAME = _SELECT_BY_NAME.where(names.c.name.in_(bindparam("names", expanding=True)))
_SELECT_BY_PATIENT = select(*statements.c["id", "patient", "location", "content"]).order_by(statements.c.sequence)
_SELECT_BY_PATIENT = _SELECT_BY_PATIENT.where(statements.c.patient.in_(bindparam("keys", expanding=True)))


@dataclass(frozen=True)
class StatementEffect:
    statement_id: str | None = None
    note: Note | None = None
    is_new: bool = False
    is_withdrawal: bool = False


class StatementStore:
    def __init__(self, connection: Connection, write: Write) -> None:
        self.connection, self.write = connection, write
        self.changed_keys: set[int] = set()
        self.changed_ids: set[str] = set()
        # Both by statement id, and set by derive_records.
        self.notes: dict[str, Note] = {}
        self.locations: dict[str, str] = {}

    def apply_message(self, message: StatementMessage, patient_key: int | None) -> StatementEffect:
        resource, (statement, note, keeps_previous) = message.resource, message.reading
        digest, clocks = hash_parts(message.digest, patient_key), dict(read_clocks(resource))
        id_name = resource.id and hash_parts(
            message.resource_type, None if is_uuid(resource.id) else self.write.source, resource.id
        )
        identifier_names = [
            hash_parts(message.resource_type, item.system or self.write.source, item.value, key)
            for item in list_identifiers(resource)
            for key in message.keys
        ]
        lookup_names = [*filter(None, (digest, id_name)), *identifier_names]
        rows = {row.name: row for row in self.connection.execute(_SELECT_BY_NAME, {"names": lookup_names})}
        replayed = rows.get(digest) if message.method != "DELETE" else None
        previous = replayed or self._match_statement(message, patient_key, rows, id_name, identifier_names)
        if previous and previous.digest == digest:
            return StatementEffect(previous.id if previous.content else None, note)
        if previous and previous.content and message.method == "POST" and message.is_conditional:
            return StatementEffect(previous.id, Note("warning", ALREADY_EXISTS))
        if previous and message.method != "DELETE" and _is_outdated(previous, clocks, replayed, statement):
            return StatementEffect(previous.id, Note("warning", OUTDATED_MESSAGE))
        is_retraction = message.is_retraction
        # A retraction may arrive before its resource. Any other message that states nothing leaves no trace.
        is_early = is_retraction and message.is_relevant and len(lookup_names) > 1
        if keeps_previous or not (previous or statement or is_early):
            return StatementEffect(None, note)
        if statement is None and previous and previous.content:
            statement = _build_withdrawal(_ADAPTER.validate_python(previous.content))
        row = {
            "id": previous.id if previous else uuid.uuid4().hex,
            "patient": patient_key or (previous.patient if previous else None),
            "sequence": select(func.coalesce(func.max(statements.c.sequence), 0) + 1).scalar_subquery(),
            "digest": digest,
            "clocks": clocks or (previous.clocks if previous else {}),
            "is_retracted": is_retraction,
            "content": statement and _ADAPTER.dump_python(statement, mode="json", exclude_defaults=True),
        }
        is_previous = statements.c.id == row["id"]
        self.connection.execute((update(statements).where(is_previous) if previous else insert(statements)).values(row))
        new_names = set(lookup_names if message.is_relevant else ())
        self.connection.execute(delete(names).where(names.c.name.in_(new_names)))
        if new_names:
            self.connection.execute(insert(names), [{"name": name, "statement": row["id"]} for name in new_names])
        self.changed_keys.update(filter(None, (patient_key, previous and previous.patient)))
        self.changed_ids.add(str(row["id"]))
        if message.reading.statement is None:
            return StatementEffect(None, note, is_withdrawal=bool(previous and previous.content))
        if previous and previous.content and previous.patient != patient_key:
            note = Note("warning", MOVED_FROM_OTHER_PATIENT)
        return StatementEffect(str(row["id"]), note, is_new=not (previous and previous.content))

    def _match_statement(
        self, message: StatementMessage, patient_key: int | None, rows: Mapping[str, Any], id_name: str | None,
        identifier_names: list[str],
    ) -> Any:  # fmt: skip
        identified = {rows[name].id: rows[name] for name in identifier_names if name in rows}
        if len([row for row in identified.values() if row.content]) > 1:
            raise build_input_error("identifier", "matches several stored resources. Give the code or the id")
        by_identifier = max(identified.values(), key=lambda row: bool(row.content), default=None)
        by_id, resource_id = rows.get(id_name or ""), message.resource.id
        if message.method != "POST" and not message.server and parse_part_id(resource_id):
            return by_identifier or self._find_by_location(f"{message.resource_type}/{resource_id}", patient_key)
        if by_id and message.method == "POST" and not is_uuid(resource_id):
            # Senders reuse the id of a POST, so it needs further evidence.
            stored, new = by_id.content and _ADAPTER.validate_python(by_id.content), message.reading.statement
            is_other = (
                stored and new and (stored.candidates, stored.fields.keys()) != (new.candidates, new.fields.keys())
            )
            is_later_dose = stored and new and new.is_dose and stored.start != new.start
            is_other_patient = None not in (patient_key, by_id.patient) and patient_key != by_id.patient
            by_id = None if is_other or is_later_dose or is_other_patient or (new and identifier_names) else by_id
        return by_id or by_identifier

    def _find_by_location(self, location: str, patient_key: int | None) -> Any:
        """Return the one statement from which Trajecta's resource at `location` is derived."""
        rows = self.connection.execute(select(statements).where(statements.c.location == location)).all()
        keys = {
            record.key for record in load_records(self.connection, {row.patient for row in rows}) if record.revision
        }
        rows = [row for row in rows if row.patient in keys and patient_key in (None, row.patient)]
        if len(rows) != 1:
            cause = "joins several resources. Use their own ids" if rows else "did not come by FHIR. Use the REST API"
            raise build_input_error("id", f"{location} {cause}")
        return rows[0]

    def derive_records(self, patient_keys: Collection[int]) -> None:
        """Commit the changes of the patients who have statements, among `patient_keys` and those that changed."""
        by_patient: dict[int, dict[str, Statement]] = {key: {} for key in self.changed_keys}
        stored_locations: dict[str, str | None] = {}
        keys = [*self.changed_keys.union(patient_keys)]
        for row in self.connection.execute(_SELECT_BY_PATIENT, {"keys": keys}):
            stored_locations[row.id] = row.location
            if row.content:
                by_patient.setdefault(row.patient, {})[row.id] = _ADAPTER.validate_python(row.content)
        if not by_patient:
            return
        ids, change_sets = create_id_sequences(self.connection), []
        for record in load_records(self.connection, by_patient):
            # A patient whose import was undone no longer exists.
            if record.revision:
                derivation = Derivation(record, by_patient[record.key], self.changed_ids, self.write, ids)
                change_sets.append(derivation.change_set)
                self.notes |= derivation.notes
                self.locations |= derivation.locations
        commit_change_sets(self.connection, change_sets, self.write)
        changed = (key for key, location in stored_locations.items() if self.locations.get(key) != location)
        if rows := [{"known": key, "location": self.locations.get(key)} for key in changed]:
            self.connection.execute(update(statements).where(statements.c.id == bindparam("known")), rows)


def _is_outdated(previous: Any, clocks: dict[str, float], replayed: object, statement: Statement | None) -> bool:
    """Without clocks, a retraction stands and a repeated message is late. A deleted resource can be created again."""
    if (is_older := compare_clocks(clocks, previous.clocks)) is not None:
        return is_older
    return bool(statement and previous.is_retracted) or bool(replayed and previous.content)


def _build_withdrawal(previous: Statement) -> Statement | None:
    """An enrolment cannot be removed, only contradicted."""
    enrolment = previous.enrolment
    return replace(previous, enrolment=enrolment._replace(member=False)) if enrolment else None
