"""The audit trail's hash chain. Each seal is an HMAC of its entry and the previous seal.

The key and the chain head are stored in the data directory, so write access to the database alone is not enough to
alter or truncate the trail undetected.
"""

import contextlib
import datetime
import hmac
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, delete, func, insert, select

from trajecta.audit.tables import audit_entries, audit_patients
from trajecta.core.encryption import load_or_create_key
from trajecta.core.errors import TrajectaError
from trajecta.db.bulk_insert import insert_many
from trajecta.db.database import WRITE_LOCK_TIMEOUT_SECONDS, Database
from trajecta.db.scope import unrestricted
from trajecta.db.tables import audit_inbox
from trajecta.patients.tables import changes, writes
from trajecta_models.core.locks import LockTimeout

BATCH_SIZE = 500
_LOCK_NAME = "audit trail"
READER_LOCK_TIMEOUT_SECONDS = 10


class ChainHead(NamedTuple):
    entry: int = 0
    seal: str = ""


class EntryContent(NamedTuple):
    """A seal covers these fields in this order, and their names are column names: change neither."""

    at: datetime.datetime
    actor: str
    action: str
    operation: str
    patients: list[int]
    origin: str | None = None
    revision: int | None = None


class AuditTamperError(TrajectaError):
    pass


def get_key_path(database: Database) -> Path:
    return database.settings.audit_key_path


def get_head_path(database: Database) -> Path:
    return database.settings.data_dir / "audit.head"


def write_atomically(path: Path, text: str) -> None:
    temporary = path.with_suffix(".new")
    temporary.touch(mode=0o600)
    temporary.write_text(text)
    temporary.replace(path)


def _compute_next_head(key: bytes, previous: ChainHead, content: EntryContent) -> ChainHead:
    message = json.dumps([*previous, content.at.isoformat(), *content[1:]])
    return ChainHead(previous.entry + 1, hmac.digest(key, message.encode(), "sha256").hex())


def _load_database_head(connection: Connection) -> ChainHead:
    newest = select(audit_entries.c.id, audit_entries.c.seal).order_by(audit_entries.c.id.desc()).limit(1)
    return ChainHead(*connection.execute(newest).first() or ())


def _load_file_head(database: Database) -> ChainHead:
    path = get_head_path(database)
    return ChainHead(*json.loads(path.read_text())) if path.exists() else ChainHead()


def _is_in_trail(connection: Connection, head: ChainHead) -> bool:
    seal = connection.scalar(select(audit_entries.c.seal).where(audit_entries.c.id == head.entry))
    return head.seal == (seal or "")


def _select_unsealed_writes() -> Select[Any]:
    sealed_revision = select(func.coalesce(func.max(audit_entries.c.revision), 0)).scalar_subquery()
    return select(writes).where(writes.c.revision > sealed_revision).order_by(writes.c.revision).limit(BATCH_SIZE)


def seal_pending_unless_locked(database: Database) -> None:
    """For readers, which must not depend on the write lock. Unsealed entries stay in the inbox."""
    with contextlib.suppress(LockTimeout):
        seal_pending(database, READER_LOCK_TIMEOUT_SECONDS)


@unrestricted()
def seal_pending(database: Database, timeout_seconds: float = WRITE_LOCK_TIMEOUT_SECONDS) -> None:
    while True:
        with database.read() as connection:
            unsealed_count = len(connection.execute(_select_unsealed_writes()).all())
        with database.inbox_engine.connect() as inbox:
            oldest = select(*audit_inbox.c[EntryContent._fields[:6]]).order_by(audit_inbox.c.at).limit(BATCH_SIZE)
            accesses = [EntryContent(*row) for row in inbox.execute(oldest)]
        if not accesses and not unsealed_count:
            return
        with database.write_concurrently(_LOCK_NAME, timeout_seconds=timeout_seconds) as connection:
            _append_entries(database, connection, accesses)
        # A second transaction: audit.head may hold only a committed head, and must never move backwards.
        with database.write_concurrently(_LOCK_NAME, timeout_seconds=timeout_seconds) as connection:
            # If audit.head is missing from the trail, keep it as evidence of tampering.
            if _is_in_trail(connection, _load_file_head(database)):
                write_atomically(get_head_path(database), json.dumps(_load_database_head(connection)))
        with database.inbox_engine.connect() as inbox:
            inbox.execute(delete(audit_inbox).where(audit_inbox.c.origin.in_([access.origin for access in accesses])))
        if max(len(accesses), unsealed_count) < BATCH_SIZE:
            return


def _append_entries(database: Database, connection: Connection, accesses: list[EntryContent]) -> None:
    origins = audit_entries.c.origin
    sealed_origins = set(connection.scalars(select(origins).where(origins.in_([access.origin for access in accesses]))))
    contents = [access for access in accesses if access.origin not in sealed_origins]
    unsealed_writes = connection.execute(_select_unsealed_writes()).all()
    keys_by_write: dict[int, list[int]] = {write.id: [] for write in unsealed_writes}
    changed = select(changes.c.patient, changes.c.write).where(changes.c.write.in_(keys_by_write))
    for patient, write_id in connection.execute(changed):
        keys_by_write[write_id].append(patient)
    for write in unsealed_writes:
        patients = sorted(keys_by_write[write.id])
        event = (write.undone_at, write.undone_by, "undone") if write.undone_by else (write.at, write.actor, "changed")
        contents.append(EntryContent(*event, write.channel, patients, revision=write.revision))
    key, head = load_or_create_key(database.settings), _load_database_head(connection)
    entries, patient_rows = [], []
    for content in sorted(contents, key=lambda content: content.at):
        head = _compute_next_head(key, head, content)
        entries.append(content._asdict() | {"id": head.entry, "seal": head.seal})
        del entries[-1]["patients"]
        patient_rows += [(head.entry, patient) for patient in content.patients]
    if entries:
        connection.execute(insert(audit_entries), entries)
        insert_many(connection, audit_patients, ("entry", "patient"), patient_rows)


@unrestricted()
def verify_chain(database: Database, expected_head: ChainHead | None = None) -> ChainHead:
    """Return the chain head or raise AuditTamperError. `expected_head` is from the log or an earlier check."""
    seal_pending_unless_locked(database)
    file_head, head = _load_file_head(database), ChainHead()
    key = get_key_path(database).read_bytes() if get_key_path(database).exists() else b""
    with database.read() as connection:
        for stored_head, content in _iterate_entries(connection):
            head = _compute_next_head(key, head, content)
            if head != stored_head:
                reason = f"Entry {head.entry} of the audit trail was altered or removed, or audit.key was."
                raise AuditTamperError(reason)
        for checkpoint in (file_head, expected_head or file_head):
            if not _is_in_trail(connection, checkpoint):
                reason = f"The audit trail has lost entry {checkpoint.entry}: it was cut short or rewritten."
                raise AuditTamperError(reason)
    return head


def _iterate_entries(connection: Connection) -> Iterator[tuple[ChainHead, EntryContent]]:
    query, last_id = select(audit_entries).order_by(audit_entries.c.id).limit(BATCH_SIZE), 0
    while rows := connection.execute(query.where(audit_entries.c.id > last_id)).all():
        patient_query = select(audit_patients).where(audit_patients.c.entry.between(rows[0].id, rows[-1].id))
        groups = itertools.groupby(connection.execute(patient_query.order_by(*audit_patients.c)), lambda row: row.entry)
        patients = {entry: [row.patient for row in group] for entry, group in groups}
        for row in rows:
            access = row.at, row.actor, row.action, row.operation, patients.get(row.id, [])
            yield ChainHead(row.id, row.seal), EntryContent(*access, row.origin, row.revision)
        last_id = rows[-1].id
