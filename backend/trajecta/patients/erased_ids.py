"""The ids of erased patients, stored as keyed hashes, so that no later file or message recreates a patient."""

import hmac
from collections.abc import Collection, Iterable
from itertools import batched

from sqlalchemy import Connection, delete, exists, insert, select

from trajecta.core.errors import NotFoundError, TrajectaError
from trajecta.db.database import get_settings
from trajecta.patients.tables import erased_ids
from trajecta.records.rows import normalize_patient_id

MAX_HASHES_PER_QUERY = 10_000


def _hash_ids(connection: Connection, patient_ids: Iterable[str]) -> dict[str, str]:
    """Return patient_ids by HMAC. Its key derives from the audit key, which is in backups but not in the database."""
    key_path = get_settings(connection).audit_key_path
    try:
        key = hmac.digest(key_path.read_bytes(), b"erased patient ids", "sha256")
    except FileNotFoundError:
        raise TrajectaError(
            f"{key_path} is missing, so erased patients cannot be recognised. Restore it from a backup."
        ) from None
    return {
        hmac.digest(key, normalize_patient_id(patient_id).encode(errors="replace"), "sha256").hex(): patient_id
        for patient_id in patient_ids
    }


def find_erased_ids(connection: Connection, patient_ids: Collection[str]) -> set[str]:
    if not patient_ids or not connection.scalar(select(exists().select_from(erased_ids))):
        return set()
    by_hash = _hash_ids(connection, patient_ids)
    return {
        by_hash[id_hash]
        for hashes in batched(by_hash, MAX_HASHES_PER_QUERY, strict=False)
        for id_hash in connection.scalars(select(erased_ids.c.id_hash).where(erased_ids.c.id_hash.in_(hashes)))
    }


def add_erased_ids(connection: Connection, patient_ids: Collection[str]) -> None:
    hashes = _hash_ids(connection, patient_ids)
    connection.execute(delete(erased_ids).where(erased_ids.c.id_hash.in_(hashes)))
    connection.execute(insert(erased_ids), [{"id_hash": id_hash} for id_hash in hashes])


def release_erased_id(connection: Connection, patient_id: str) -> None:
    if not find_erased_ids(connection, [patient_id]):
        raise NotFoundError("No erased patient had this id.")
    connection.execute(delete(erased_ids).where(erased_ids.c.id_hash.in_(_hash_ids(connection, [patient_id]))))
