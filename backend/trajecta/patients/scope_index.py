"""Maintains `patient_scopes`, which holds each patient's centre and programmes, in the transaction of each write."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, select

from trajecta.core.errors import AuthorizationError
from trajecta.db.bulk_insert import insert_many
from trajecta.db.database import Database
from trajecta.db.policies import decode_names, encode_names, patient_scopes
from trajecta.db.scope import AccessScope, fold_centre, get_scope, unrestricted
from trajecta.patients.read_tracking import track_reads
from trajecta.patients.repository import PATIENT_EXISTS, RECORD_BATCH_SIZE, get_data_revision, load_records
from trajecta.patients.tables import changes, merges, patients
from trajecta.records.change_set import RecordChangeSet
from trajecta.records.membership import get_memberships

CROSSES_SCOPE = "This would move the patient into or out of your centres or programmes. Ask a user who has both."


class PatientScope(NamedTuple):
    """A row of `patient_scopes`."""

    centre: str | None
    programmes: str

    @classmethod
    def from_names(cls, centre: str | None, programmes: Iterable[str]) -> PatientScope:
        return cls(fold_centre(centre or "") or None, encode_names(programmes))

    def is_within(self, scope: AccessScope) -> bool:
        return scope.includes_centre(self.centre) and scope.includes_any_programme(decode_names(self.programmes))


type PatientScopes = Mapping[int, PatientScope]  # by patient key


def get_centre_after(change_set: RecordChangeSet) -> str | None:
    versions = change_set.before.field_versions + change_set.fields
    return next((field.value for field in reversed(versions) if field.name == "centre"), None)


def compute_patient_scopes(change_sets: Sequence[RecordChangeSet]) -> dict[int, PatientScope]:
    return {
        change_set.before.key: PatientScope.from_names(get_centre_after(change_set), change_set.memberships[1])
        for change_set in change_sets
        if change_set.has_changes
    }


def _load_patient_scopes(connection: Connection, keys: Iterable[int]) -> dict[int, PatientScope]:
    with track_reads():  # not audited as the caller's read
        return {
            record.key: PatientScope.from_names(record.details.centre, get_memberships(record))
            for batch in itertools.batched(keys, RECORD_BATCH_SIZE, strict=False)
            for record in load_records(connection, batch)
        }


def keeps_scope(change_set: RecordChangeSet) -> bool:
    """Return whether the patient exists and keeps their centre and programmes, as after most writes."""
    before, after = change_set.memberships
    keeps_centre = not any(field.name == "centre" for field in change_set.fields)
    return bool(change_set.before.revision) and keeps_centre and before.keys() == after.keys()


def update_patient_scopes(connection: Connection, write_id: int, computed: PatientScopes) -> None:
    """Update the rows of write_id's patients, loading those that are not in `computed`.

    Raise AuthorizationError if a patient would cross the boundary of the current scope. A patient who no longer exists
    keeps their row, so that their centre can still erase them.
    """
    scope, is_changed = get_scope(), patients.c.key.in_(select(changes.c.patient).where(changes.c.write == write_id))
    with unrestricted():
        stored = _load_stored_scopes(connection, is_changed & PATIENT_EXISTS)
        loaded = _load_patient_scopes(connection, stored.keys() - computed.keys())
        current = {key: loaded.get(key) or computed[key] for key in stored}
        for key, before in stored.items():
            # Withdrawing a patient's only visit leaves no programme, and must not hide them from whoever re-enters it.
            if before and not current[key].programmes:
                current[key] = current[key]._replace(programmes=before.programmes)
        changed = {key: after for key, after in current.items() if after != stored[key]}
        if scope.is_restricted and not all(_is_permitted(scope, key, stored[key], changed[key]) for key in changed):
            raise AuthorizationError(CROSSES_SCOPE)
        aliases = select(merges.c.duplicate, merges.c.survivor).join(changes, changes.c.patient == merges.c.survivor)
        for duplicate, survivor in connection.execute(aliases.where(changes.c.write == write_id)).all():
            changed |= {duplicate: current[survivor]} if survivor in current else {}
        _store_scopes(connection, changed)


def _is_permitted(scope: AccessScope, key: int, before: PatientScope | None, after: PatientScope) -> bool:
    """Emergency access must not become permanent access, or hand the patient to another centre."""
    if before and key in scope.emergency_keys and not before.is_within(scope):
        return after.centre == before.centre and not after.is_within(scope)
    return after.is_within(scope)


def _load_stored_scopes(connection: Connection, condition: ColumnElement[bool]) -> dict[int, PatientScope | None]:
    query = select(patients.c.key, *patient_scopes.c[PatientScope._fields]).outerjoin(patient_scopes).where(condition)
    rows = connection.execute(query)
    return {key: None if names is None else PatientScope(centre, names) for key, centre, names in rows}


def _store_scopes(connection: Connection, scopes: PatientScopes) -> None:
    for batch in itertools.batched(scopes, 10 * RECORD_BATCH_SIZE, strict=False):
        revision = get_data_revision(connection)
        connection.execute(delete(patient_scopes).where(patient_scopes.c.patient.in_(batch)))
        insert_many(connection, patient_scopes, patient_scopes.c.keys(), [(k, *scopes[k], revision) for k in batch])


def index_missing_patients(database: Database) -> None:
    """Add the rows of patients who were stored before `patient_scopes` existed. A migration cannot infer programmes."""
    survivor = select(merges.c.survivor).where(merges.c.duplicate == patients.c.key).scalar_subquery()
    missing = select(patients.c.key, survivor).where(~exists().where(patient_scopes.c.patient == patients.c.key))
    with database.read() as connection:
        rows = connection.execute(missing.where(PATIENT_EXISTS | survivor.is_not(None))).all()
    for batch in itertools.batched(rows, RECORD_BATCH_SIZE, strict=False):
        with database.write() as connection:
            scopes = _load_patient_scopes(connection, {survivor or key for key, survivor in batch})
            by_key = {key: scopes.get(survivor or key) for key, survivor in batch}
            _store_scopes(connection, {key: scope for key, scope in by_key.items() if scope})
