"""Erases a patient. No other code deletes clinical data."""

import shutil
import uuid

from sqlalchemy import Connection, delete, exists, insert, or_, select, update

from trajecta.audit.chain import seal_pending
from trajecta.audit.service import record_access
from trajecta.core.errors import ConflictError, NotFoundError
from trajecta.db.database import Database
from trajecta.db.scope import get_scope, unrestricted, use_scope
from trajecta.fhir.tables import fhir_patient_names, fhir_result_names, fhir_results
from trajecta.fits.tables import fits
from trajecta.idempotency.tables import idempotency_keys
from trajecta.imports.repository import ERASED, ERASED_IMPORT, erase_from_imports
from trajecta.imports.tables import imports
from trajecta.message_queue.repository import erase_messages
from trajecta.patients.erased_ids import add_erased_ids
from trajecta.patients.id_sequences import create_id_sequences
from trajecta.patients.tables import changes, cohort_revisions, erasures, merges, patient_fields, patients, writes
from trajecta.patients.writes import open_write, publish_write
from trajecta.records.details import KEPT_AFTER_UNDO
from trajecta.records.record import Write
from trajecta.records.rows import normalize_patient_id
from trajecta.schema import metadata

# Scratch directories of running jobs, and those left by a killed job or restore.
_SCRATCH_PATTERNS = ("scratch/*", ".restore-*")


def erase_patient(database: Database, patient_id: str, actor: str) -> None:
    """Erase `patient_id`, even if its import was undone, and every record that was merged with it."""
    # The audit trail is sealed from rows that are about to be deleted.
    seal_pending(database)
    scope = get_scope()
    with database.write() as connection, unrestricted():
        if connection.scalar(select(exists().where(imports.c.status == "committing"))):
            raise ConflictError("An import is being committed. Erase the patient when it has ended.")
        with use_scope(scope):
            keys = _find_patient_keys(connection, patient_id)
        id_sequences = create_id_sequences(connection)
        connection.execute(insert(erasures).values({name: next(ids) - 1 for name, ids in vars(id_sequences).items()}))
        patient_ids = connection.scalars(select(patients.c.patient_id).where(patients.c.key.in_(keys))).all()
        # A sender that has renumbered the patient would otherwise recreate them under the new number.
        aliases = select(fhir_patient_names.c.value).where(
            fhir_patient_names.c.patient.in_(keys), fhir_patient_names.c.value.not_in(select(patients.c.patient_id))
        )
        erased_ids = {*patient_ids, *filter(None, connection.scalars(aliases))}
        add_erased_ids(connection, erased_ids)
        erase_messages(connection, erased_ids)
        _redact_free_text(connection, keys)
        fields = patient_fields.c
        names = select(fields.value).where(fields.patient.in_(keys), fields.name == "name")
        erase_from_imports(connection, database, patient_ids, connection.scalars(names).all())
        _delete_rows(connection, keys)
        # A fit stores nothing about one patient, but every programme is refitted without them.
        programmes = connection.scalars(select(cohort_revisions.c.programme)).all()
        publish_write(connection, open_write(connection, Write("amendment", "erasure", actor)), programmes)
        for fit_id in connection.scalars(select(fits.c.id).where(fits.c.status == "running")).all():
            connection.execute(update(fits).where(fits.c.id == fit_id).values(status="queued", job=uuid.uuid4().hex))
        # Before the commit, so that a crash leaves a patient to erase again rather than orphaned files.
        for pattern in _SCRATCH_PATTERNS:
            for directory in database.settings.data_dir.glob(pattern):
                shutil.rmtree(directory, ignore_errors=True)
    record_access(database, actor, "erased", "erase_patient", keys)
    seal_pending(database)
    database.overwrite_deleted()


def _find_patient_keys(connection: Connection, patient_id: str) -> list[int]:
    query = select(patients.c.key).where(patients.c.patient_id == normalize_patient_id(patient_id))
    key = connection.scalar(query) if patient_id.isprintable() else None
    if key is None:
        raise NotFoundError("There is no such patient.")
    survivor = connection.scalar(select(merges.c.survivor).where(merges.c.duplicate == key)) or key
    return [survivor, *connection.scalars(select(merges.c.duplicate).where(merges.c.survivor == survivor))]


def _redact_free_text(connection: Connection, keys: list[int]) -> None:
    patient_writes = select(changes.c.write).where(changes.c.patient.in_(keys))
    connection.execute(
        update(writes).where(writes.c.id.in_(patient_writes), writes.c.channel != "import").values(reason=None)
    )
    # A file about one patient is often named after them, and its source after the file.
    shared_writes = select(changes.c.write).where(changes.c.write.in_(patient_writes), changes.c.patient.not_in(keys))
    single_patient_imports = patient_writes.where(
        changes.c.write.not_in(shared_writes), changes.c.write.in_(select(imports.c.write))
    )
    undo_copies = patient_writes.join(writes).where(
        changes.c.write.not_in(shared_writes), writes.c.reason == KEPT_AFTER_UNDO
    )
    exclusive_writes = or_(writes.c.id.in_(single_patient_imports), writes.c.id.in_(undo_copies.correlate(None)))
    connection.execute(update(writes).where(exclusive_writes).values(source=ERASED))
    connection.execute(update(imports).where(imports.c.write.in_(single_patient_imports)).values(ERASED_IMPORT))
    # A stored response is not linked to a patient, so all are cleared. A retry still learns that its request ran.
    connection.execute(update(idempotency_keys).values(status=None, headers=None, body=None))


def _delete_rows(connection: Connection, keys: list[int]) -> None:
    results = select(fhir_results.c.id).where(fhir_results.c.patient.in_(keys))
    connection.execute(delete(fhir_result_names).where(fhir_result_names.c.result.in_(results)))
    # Tables are found by foreign key, so that a new table is included automatically.
    for table in reversed(metadata.sorted_tables):
        if columns := [key.parent for key in table.foreign_keys if key.references(patients)]:
            connection.execute(delete(table).where(or_(*(column.in_(keys) for column in columns))))
    connection.execute(delete(patients).where(patients.c.key.in_(keys)))
