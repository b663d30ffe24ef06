"""Staging of parsed files in short transactions, and their atomic publication.

For a large file, a subprocess inserts each batch while the parent builds the next, which saves 30% of the time.
"""

import contextlib
import functools
import itertools
import operator
import pickle
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from sqlalchemy import Connection, select, update

from trajecta.core.errors import ConflictError
from trajecta.core.processes import open_process_pool
from trajecta.core.settings import Settings
from trajecta.db.database import Database
from trajecta.db.scope import unrestricted
from trajecta.imports import repository, row_hashes
from trajecta.imports.report import ImportReporter
from trajecta.patients import writes
from trajecta.patients.id_sequences import get_max_ids
from trajecta.patients.insert_batch import TableInserts, build_inserts
from trajecta.patients.repository import get_data_revision
from trajecta.patients.scope_index import PatientScope, compute_patient_scopes
from trajecta.patients.tables import changes, merges, patients
from trajecta.patients.tables import writes as writes_table
from trajecta.records.change_set import IdSequences, RecordChangeSet
from trajecta.records.record import Write
from trajecta.records.rows import PatientRows

# Below this, process start-up costs more than it saves. A thread saves little because of the GIL.
MIN_SUBPROCESS_ROWS = 250_000
# The lookup reads the hash of every patient of the source, which takes longer than reconciling fewer rows.
MIN_HASH_LOOKUP_ROWS = 5000

ROW_BATCH_SIZE = 20_000
PATIENT_BATCH_SIZE = 200
# Ids left unused before each batch, for concurrent writes between its building and its staging.
ID_GAP = 200
MAX_PENDING_BATCHES = 16  # enough to keep building batches while the subprocess starts

Batch = Mapping[str, PatientRows]  # by patient id
OnProgress = Callable[[float], None]  # receives the completed fraction
GetRetryIds = Callable[[], Sequence[str]]  # waits for a batch's insertion, and returns the patient ids to retry


def run_preview(database: Database, reporter: ImportReporter, write: Write, on_progress: OnProgress) -> None:
    patient_ids = _select_patient_ids(database, reporter, write, row_hashes.hash_rows_by_patient(reporter.parsed))
    for batch in reporter.parsed.iter_batches(ROW_BATCH_SIZE, patient_ids):
        with database.read() as connection:
            change_sets = _reconcile_batch(connection, reporter, batch, write)
        reporter.add_change_sets(change_sets)
        reporter.add_changes(change_sets)
        on_progress(reporter.progress)


def _select_patient_ids(
    database: Database, reporter: ImportReporter, write: Write, hashes: Mapping[str, int]
) -> Set[str]:
    """Report the patients whose `hashes` show that nothing changes, and return the rest."""
    if reporter.parsed.row_count < MIN_HASH_LOOKUP_ROWS:
        return reporter.parsed.patient_ids
    with database.read() as connection:
        return reporter.add_unchanged_patients(row_hashes.find_unchanged_ids(connection, write, hashes))


def _reconcile_batch(
    connection: Connection, reporter: ImportReporter, batch: Batch, write: Write, ids: IdSequences | None = None
) -> list[RecordChangeSet]:
    change_sets = writes.build_change_sets(connection, batch, write, ids)
    # A file that repeats none of its source's values is an increment, so omitted values are not missing.
    if reporter.attribution.evidence.overlaps_source:
        merged_ids = _load_merged_ids(connection)  # their visits may be under either id
        for change_set in change_sets:
            if (patient_id := change_set.before.patient_id) not in merged_ids:
                reporter.track_missing(change_set, batch[patient_id].reported)
    return change_sets


@unrestricted()
def clear_staged(database: Database) -> None:
    """Delete the staged rows of crashed or rejected imports. The caller must hold the import lock."""
    with database.read() as connection:
        is_staged = writes_table.c.state.in_(("staging", "clearing"))
        write_ids = connection.scalars(select(writes_table.c.id).where(is_staged)).all()
    for write_id in write_ids:
        query, state = select(changes.c.patient).where(changes.c.write == write_id), "clearing"
        while state == "clearing":
            with database.write() as connection:
                keys = connection.scalars(query.limit(PATIENT_BATCH_SIZE)).all()
                writes.delete_staged_rows(connection, write_id, keys)
                state = "clearing" if keys else "abandoned"
                connection.execute(update(writes_table).where(writes_table.c.id == write_id).values(state=state))
            # A read transaction here lets a waiting writer acquire the lock.
            with database.read() as connection:
                get_data_revision(connection)


@dataclass
class StagedImport:
    """Builds change sets from snapshots, so that the write lock is held only for inserts.

    A patient with a concurrent write is reconciled again at the end, as if the import had followed that write.
    """

    database: Database
    reporter: ImportReporter
    write: Write
    job: str
    skip_refused: bool
    write_id: int | None = None  # None until there is a change to store
    affected_programmes: set[str] = field(default_factory=set)
    patient_scopes: dict[int, PatientScope] = field(default_factory=dict)
    retry_ids: set[str] = field(default_factory=set)
    used_ids: Sequence[int] = ()

    @functools.cached_property
    def rows_hashes(self) -> dict[str, int]:
        return row_hashes.hash_rows_by_patient(self.reporter.parsed)

    @property
    def is_blocked(self) -> bool:
        return (self.reporter.has_issues and not self.skip_refused) or bool(self.reporter.questions)

    def commit(self, on_progress: OnProgress, on_publish: Callable[[Connection, int | None], None]) -> bool:
        """Return False on an issue or a question. on_publish runs in the transaction that publishes the import."""
        parsed = self.reporter.parsed
        with self.database.read() as connection:
            revision = get_data_revision(connection)
        changed_ids = _select_patient_ids(self.database, self.reporter, self.write, self.rows_hashes)
        row_count = round(parsed.row_count * (1 - self.reporter.progress))
        with open_batch_writer(self.database, row_count) as submit:
            pending: deque[GetRetryIds] = deque()
            for rows in parsed.iter_batches(ROW_BATCH_SIZE, changed_ids):
                pending.append(submit(self._build_batch(rows)))
                on_progress(self.reporter.progress)
                if len(pending) > MAX_PENDING_BATCHES:
                    self.retry_ids.update(pending.popleft()())
            self.retry_ids.update(*(get_result() for get_result in pending))
        if self.write_id and row_count > ROW_BATCH_SIZE:
            self.database.refresh_statistics()
        while not self.is_blocked:
            with self.database.write() as connection:
                self.retry_ids |= find_changed_patient_ids(connection, revision) & parsed.patient_ids
                revision = get_data_revision(connection)
                patient_ids = [self.retry_ids.pop() for _ in range(min(len(self.retry_ids), PATIENT_BATCH_SIZE))]
                self._restage_patients(connection, patient_ids)
                if not (self.retry_ids or self.is_blocked):
                    if self.write_id:
                        require_staging(connection, self.write_id)
                        writes.publish_write(connection, self.write_id, self.affected_programmes, self.patient_scopes)
                    on_publish(connection, self.write_id)
                    return True
        return False

    def _build_batch(self, batch: Batch) -> InsertBatch:
        with self.database.read() as connection:
            revision, id_offsets = get_data_revision(connection), get_max_ids(connection)
            if self.used_ids:
                id_offsets = [max(pair) + ID_GAP for pair in zip(id_offsets, self.used_ids, strict=True)]
            counters = [itertools.count(offset + 1) for offset in id_offsets]
            change_sets = _reconcile_batch(connection, self.reporter, batch, self.write, IdSequences(*counters))
            merged_ids = _load_merged_ids(connection)
        self.used_ids = [next(counter) for counter in counters]
        self.reporter.add_change_sets(change_sets)
        # A patient with two ids may have rows in two batches, and a write stages each patient once.
        self.retry_ids |= merged_ids.keys() & {item.before.patient_id for item in change_sets}
        changed = [item for item in change_sets if item.has_changes and item.before.patient_id not in merged_ids]
        changed = [] if self.is_blocked else changed
        if changed and not self.write_id:
            with self.database.write() as connection:
                self.write_id = writes.open_write(connection, self.write)
        self.affected_programmes |= writes.get_affected_programmes(changed)
        self.patient_scopes |= compute_patient_scopes(changed)
        inserts = build_inserts(changed)
        inserts["changes"]["rows_hash"] = [
            self.rows_hashes[patient_id] if row_hashes.is_fully_stored(item, batch[patient_id].reported) else None
            for item, patient_id in zip(changed, inserts["patients"]["patient_id"], strict=True)
        ]
        return InsertBatch(inserts, self.write_id, revision, id_offsets, self.job, self.reporter.progress)

    def _restage_patients(self, connection: Connection, patient_ids: Collection[str]) -> None:
        if not patient_ids:
            return
        all_ids = set(patient_ids)
        for survivor, duplicates in _load_merged_ids(connection).items():
            all_ids |= {survivor, *duplicates} if survivor in all_ids or all_ids.intersection(duplicates) else set()
        if self.write_id:
            with unrestricted():  # a staged patient is in no scope yet
                keys = connection.scalars(select(patients.c.key).where(patients.c.patient_id.in_(all_ids))).all()
            writes.delete_staged_rows(connection, self.write_id, keys)
        batch = self.reporter.parsed.group_by_patient(all_ids)
        change_sets = _reconcile_batch(connection, self.reporter, batch, self.write)
        self.reporter.add_change_sets(change_sets)
        if not self.is_blocked and any(change_set.has_changes for change_set in change_sets):
            self.write_id = self.write_id or writes.open_write(connection, self.write)
            writes.stage_inserts(connection, build_inserts(change_sets), require_staging(connection, self.write_id))
            self.affected_programmes |= writes.get_affected_programmes(change_sets)
            self.patient_scopes |= compute_patient_scopes(change_sets)


@unrestricted()
def _load_merged_ids(connection: Connection) -> dict[str, list[str]]:
    """Map the patient id of each merge survivor to those of its duplicates."""
    survivors, duplicates = patients.alias(), patients.alias()
    query = select(survivors.c.patient_id, duplicates.c.patient_id)
    query = query.where(survivors.c.key == merges.c.survivor, duplicates.c.key == merges.c.duplicate)
    merged_ids: dict[str, list[str]] = {}
    for survivor, duplicate in connection.execute(query):
        merged_ids.setdefault(survivor, []).append(duplicate)
    return merged_ids


@dataclass(frozen=True)
class InsertBatch:
    inserts: TableInserts
    write_id: int | None  # None while the import has nothing to store
    revision: int  # of the snapshot that the batch was built from
    id_offsets: Sequence[int]  # the batch's ids are greater than these
    job: str
    progress: float


@contextlib.contextmanager
def open_batch_writer(database: Database, row_count: int) -> Iterator[Callable[[InsertBatch], GetRetryIds]]:
    if row_count < MIN_SUBPROCESS_ROWS:
        yield lambda batch: functools.partial(list, insert_batch(database, batch))
        return
    with open_process_pool(functools.partial(_insert_pickled, database.settings), 1) as submit:
        # A pickled batch takes a fraction of the memory while it is queued.
        yield lambda batch: submit(pickle.dumps(batch)).result


@unrestricted()
def insert_batch(database: Database, batch: InsertBatch) -> Sequence[str]:
    """Insert batch, or return its patient ids if another write has used its ids or changed one of its patients."""
    patient_ids = batch.inserts["patients"]["patient_id"]
    with database.write() as connection:
        repository.update_by_job(connection, batch.job, progress=batch.progress)
        has_id_conflict = any(map(operator.gt, get_max_ids(connection), batch.id_offsets, strict=True))
        if has_id_conflict or not find_changed_patient_ids(connection, batch.revision).isdisjoint(patient_ids):
            return patient_ids
        if batch.write_id:
            writes.stage_inserts(connection, batch.inserts, require_staging(connection, batch.write_id))
    return ()


@unrestricted()
def find_changed_patient_ids(connection: Connection, revision: int) -> set[str]:
    later_writes = select(writes_table.c.id).where(writes_table.c.revision > revision)
    changed_keys = select(changes.c.patient).where(changes.c.write.in_(later_writes))
    return set(connection.scalars(select(patients.c.patient_id).where(patients.c.key.in_(changed_keys))))


def require_staging(connection: Connection, write_id: int) -> int:
    # The import lock is a file, so it does not exclude a host with another data directory.
    if connection.scalar(select(writes_table.c.state).where(writes_table.c.id == write_id)) != "staging":
        raise ConflictError("Another import began before this one ended, so nothing of this one was stored.")
    return write_id


_get_database = functools.cache(Database)


def _insert_pickled(settings: Settings, batch: bytes) -> Sequence[str]:
    return insert_batch(_get_database(settings), pickle.loads(batch))
