"""The background job that refreshes stale worklist rows."""

import datetime
import time

from sqlalchemy import bindparam, delete, insert, select

from trajecta.db.base import get_utc_now
from trajecta.db.database import Database
from trajecta.patients.repository import RECORD_BATCH_SIZE, get_data_revision
from trajecta.worklist import staleness
from trajecta.worklist.backlog import MAX_REFRESH_IN_REQUEST, try_refresh_backlog
from trajecta.worklist.refresh import assess_patients, store_batch
from trajecta.worklist.tables import worklist_pauses

# On SQLite the worker is a thread of the web process, so it leaves a steady stream of writes to the job's process.
MAX_REFRESH_IN_SQLITE_WORKER = 20
BATCH_INTERVAL_SECONDS = 1
PAUSE_AFTER_CRASHES = datetime.timedelta(minutes=5)
JOB_KEY = "all"
_ACTIVE_PAUSE = select(worklist_pauses.c.until).where(worklist_pauses.c.until > bindparam("now"))


def list_pending_refreshes(database: Database) -> list[str]:
    """Refresh a small backlog directly, so that a new visit raises its flag at once, or else return the job's key."""
    with database.read() as connection:
        if connection.scalar(_ACTIVE_PAUSE, {"now": get_utc_now()}):
            return []
    max_patients = MAX_REFRESH_IN_SQLITE_WORKER if database.is_sqlite else MAX_REFRESH_IN_REQUEST
    backlog = try_refresh_backlog(database, datetime.date.today(), max_patients)
    # Unlike a request, the worker waits for the locks: flags and alerts come only from stored rows.
    for batch in backlog.unstored:
        store_batch(database, batch)
    return [JOB_KEY] if backlog else []


def run_refresh(database: Database, _: str) -> None:
    """Refresh batches until one is not full and no write was committed meanwhile."""
    with database.read() as connection:
        start_revision = get_data_revision(connection)
    while True:
        today = datetime.date.today()
        with database.read() as connection:
            progress, basis = staleness.load_progress(connection), staleness.compute_basis_hashes(connection, today)
            keys = [key for _, key in staleness.list_changes(connection, progress, RECORD_BATCH_SIZE)]
            keys += staleness.list_outdated_patients(connection, basis, RECORD_BATCH_SIZE)
            batch = assess_patients(connection, set(keys[:RECORD_BATCH_SIZE]), today, basis)
        store_batch(database, batch)
        if len(keys) < RECORD_BATCH_SIZE:
            # A stream of writes is likely to continue, and waiting costs less than starting another job.
            if batch.revision > start_revision:
                time.sleep(BATCH_INTERVAL_SECONDS)
            with database.read() as connection:
                if get_data_revision(connection) == batch.revision:
                    return


def abandon_refresh(database: Database, *_: str) -> None:
    """Leave the rows stale, as the worklist reports, and retry after PAUSE_AFTER_CRASHES."""
    with database.write() as connection:
        connection.execute(delete(worklist_pauses))
        connection.execute(insert(worklist_pauses).values(until=get_utc_now() + PAUSE_AFTER_CRASHES))
