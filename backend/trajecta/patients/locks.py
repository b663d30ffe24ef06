"""The locks of a transaction from `Database.write_concurrently`. In any other, these functions have nothing to lock."""

from collections.abc import Iterable

from sqlalchemy import Connection, text

from trajecta.db.advisory_lock import LockLevel, wait_for_locks
from trajecta.db.database import is_concurrent
from trajecta.patients.repository import load_record
from trajecta.records.record import Record
from trajecta.records.rows import normalize_patient_id

# PostgreSQL sizes its lock table for 64 locks per connection.
MAX_LOCKED_PATIENTS = 50

# A lock is on an id, which a patient has before any row. A merged id stands for its survivor's.
# Merges take the write lock exclusively, so the result is valid until the transaction ends.
# The subquery hides the number of ids from the planner, which would otherwise plan each execution again.
_LOCK_PATIENTS = text(
    f"""
    SELECT patient_id, pg_advisory_xact_lock({LockLevel.PATIENT}, hashtext(patient_id)) FROM (
      SELECT coalesce((
        SELECT survivor.patient_id FROM patients JOIN merges ON merges.duplicate = patients.key
        JOIN patients AS survivor ON survivor.key = merges.survivor WHERE patients.patient_id = requested.patient_id
      ), patient_id) AS patient_id
      FROM unnest(string_to_array((SELECT CAST(:patient_ids AS text)), chr(10))) AS requested (patient_id)
    ) AS resolved ORDER BY hashtext(patient_id)
    """
)
_SELECT_ID = text("SELECT patient_id FROM patients WHERE key = :key")
_LOCK_REVISION = text(f"SELECT pg_advisory_xact_lock({LockLevel.REVISION}, 0)")


def lock_patients(connection: Connection, patients: Iterable[str | int]) -> None:
    """Lock `patients`, given by id or key. Call it once in a transaction, before their records are loaded."""
    if is_concurrent(connection):
        assert "locked_ids" not in connection.get_execution_options(), "a second lock_patients could deadlock"
        ids = (connection.scalar(_SELECT_ID, {"key": item}) if isinstance(item, int) else item for item in patients)
        # An id that is not printable cannot be stored.
        lines = "\n".join(filter(str.isprintable, map(normalize_patient_id, ids)))
        locked_ids = wait_for_locks(connection, _LOCK_PATIENTS, {"patient_ids": lines}).scalars()
        connection.execution_options(locked_ids=frozenset(locked_ids))


def lock_record(connection: Connection, patient: str | int) -> Record:
    """Lock `patient`, and return their record."""
    lock_patients(connection, [patient])
    return load_record(connection, patient)


def require_locked(connection: Connection, patient_ids: Iterable[str]) -> None:
    if is_concurrent(connection) and set(patient_ids) - connection.get_execution_options().get("locked_ids", set()):
        raise RuntimeError("A concurrent transaction changed a patient that it did not pass to lock_patients.")


def lock_revision(connection: Connection) -> None:
    """Hold back later revisions until this transaction ends, so that revisions become visible in order, with no gap."""
    if is_concurrent(connection):
        wait_for_locks(connection, _LOCK_REVISION)
