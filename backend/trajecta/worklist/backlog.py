"""Brings the worklist up to date within a request, without waiting for a writer.

A request computes the rows of a small backlog from a snapshot. It stores them if the locks are free, and otherwise
reads them in place of the stored rows. Only a backlog that is too large for a request is reported as catching up.
"""

import contextlib
import datetime
import threading
import time
import weakref
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, Engine

from trajecta.db.database import OPTIONAL_WRITE_TIMEOUT_SECONDS, Database
from trajecta.db.scope import unrestricted
from trajecta.web.concurrency import get_arrival_time
from trajecta.worklist import staleness
from trajecta.worklist.overlay import overlay_rows
from trajecta.worklist.refresh import AssessedBatch, assess_patients, build_rows, store_batch
from trajecta_models.core.locks import LockTimeout

# The maximum number of patients that a request refreshes before it responds.
MAX_REFRESH_IN_REQUEST = 300


@dataclass(frozen=True)
class Backlog:
    changed: bool  # some rows are missing, or older than their patient's record
    outdated: bool  # some rows are from an earlier day, fit or set of thresholds
    unstored: tuple[AssessedBatch, ...] = ()  # newer than the stored rows, oldest first

    def __bool__(self) -> bool:
        return self.changed or self.outdated

    def find_changed_keys(self, connection: Connection, keys: Collection[int]) -> set[int]:
        """Return those of `keys` whose rows are left for the background job."""
        changed_keys = staleness.find_changed_keys(connection, keys) if self.changed else set()
        return changed_keys.difference(*(batch.keys for batch in self.unstored))


@dataclass
class _LastRefresh:
    """Lets the concurrent requests of a process share one refresh."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    started_at: float = -1
    today: datetime.date | None = None
    max_patients: int = 0
    backlog: Backlog = Backlog(False, False)

    def covers_request(self, today: datetime.date, max_patients: int) -> bool:
        """A refresh that began after a request arrived has seen every write that was acknowledged before that."""
        is_sufficient = self.max_patients >= max_patients or not self.backlog
        return self.started_at > get_arrival_time() and self.today == today and is_sufficient


_last_refreshes: weakref.WeakKeyDictionary[Engine, _LastRefresh] = weakref.WeakKeyDictionary()


def try_refresh_backlog(
    database: Database, today: datetime.date, max_patients: int = MAX_REFRESH_IN_REQUEST
) -> Backlog:
    """Refresh each kind of stale row that has at most `max_patients`, and return what remains for the job."""
    last = _last_refreshes.setdefault(database.engine, _LastRefresh())
    with last.lock:
        if not last.covers_request(today, max_patients):
            started_at = time.monotonic()
            last.backlog = _refresh_backlog(database, today, max_patients, last.backlog.unstored)
            last.started_at, last.today, last.max_patients = started_at, today, max_patients
        return last.backlog


@unrestricted()
def _refresh_backlog(
    database: Database, today: datetime.date, max_patients: int, unstored: tuple[AssessedBatch, ...]
) -> Backlog:
    with database.read() as connection:
        progress, basis = staleness.load_progress(connection), staleness.compute_basis_hashes(connection, today)
        changes = staleness.list_changes(connection, progress, max_patients + 1)
        outdated = staleness.list_outdated_patients(connection, basis, max_patients + 1)
        backlog = Backlog(len(changes) > max_patients, len(outdated) > max_patients)
        # The remainder of a large import is refreshed too, since it no longer sets `backlog.changed`.
        keys = {key for size, key in changes[:max_patients] if size <= max_patients or not backlog.changed}
        keys.update(() if backlog.outdated else outdated)
        if not keys and progress.is_queued:
            return backlog
        is_repeated = unstored and unstored[0][:3] == (keys, progress.data_revision, basis)
        batch = unstored[0] if is_repeated else assess_patients(connection, keys, today, basis)
    return _try_storing(database, backlog, batch, 0 if is_repeated else OPTIONAL_WRITE_TIMEOUT_SECONDS)


def try_refresh_patients(database: Database, backlog: Backlog, keys: Collection[int], today: datetime.date) -> Backlog:
    """Refresh those of `keys` that `backlog` leaves for the background job."""
    if not backlog.changed:
        return backlog
    with unrestricted(), database.read() as connection:
        if not (changed_keys := backlog.find_changed_keys(connection, keys)):
            return backlog
        batch = assess_patients(connection, changed_keys, today)
    return _try_storing(database, backlog, batch, OPTIONAL_WRITE_TIMEOUT_SECONDS)


def _try_storing(database: Database, backlog: Backlog, batch: AssessedBatch, timeout_seconds: float) -> Backlog:
    with contextlib.suppress(LockTimeout):
        batch = batch._replace(keys=batch.keys - store_batch(database, batch, timeout_seconds))
    return replace(backlog, unstored=(*backlog.unstored, batch)) if batch.keys else backlog


@contextlib.contextmanager
def read_worklist_rows(database: Database, backlog: Backlog) -> Iterator[Connection]:
    """Yield a snapshot in which `worklist_rows` includes the rows that `backlog` could not store."""
    with database.read_with_temporary_tables() if backlog.unstored else database.read() as connection:
        if backlog.unstored:
            rows_by_key: dict[int, list[dict[str, Any]]] = {}
            for batch in backlog.unstored:
                rows_by_key |= build_rows(connection, batch)
            overlay_rows(connection, rows_by_key)
        yield connection
