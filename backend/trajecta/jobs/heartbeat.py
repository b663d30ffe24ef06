"""Worker heartbeats."""

import datetime
from collections.abc import Callable

from sqlalchemy import Connection, delete, insert, select, update

from trajecta.db.base import get_utc_now
from trajecta.db.database import Database
from trajecta.jobs.tables import workers

HEARTBEAT_INTERVAL_SECONDS = 2
# A false timeout only makes a job run twice, and every job is idempotent.
HEARTBEAT_TIMEOUT = datetime.timedelta(seconds=20)
_LOCK_NAME = "workers"


def send_heartbeat(database: Database, worker_id: str, recover_jobs: Callable[[list[str]], object] | None) -> None:
    """Update the heartbeat of `worker_id`, and call `recover_jobs` with the ids of workers that have timed out."""
    with database.write_concurrently(_LOCK_NAME) as connection:
        statement = update(workers).where(workers.c.id == worker_id).values(seen_at=get_utc_now())
        if not connection.execute(statement).rowcount:
            connection.execute(insert(workers).values(id=worker_id, seen_at=get_utc_now()))
        expired_ids = list(
            connection.scalars(select(workers.c.id).where(workers.c.seen_at < get_utc_now() - HEARTBEAT_TIMEOUT))
        )
    if expired_ids and recover_jobs:
        recover_jobs(expired_ids)
        with database.write_concurrently(_LOCK_NAME) as connection:
            has_expired = workers.c.seen_at < get_utc_now() - HEARTBEAT_TIMEOUT
            connection.execute(delete(workers).where(workers.c.id.in_(expired_ids), has_expired))


def expire_heartbeat(database: Database, worker_id: str) -> None:
    """Mark the worker as dead. Its row stays, so that another worker takes over its jobs."""
    with database.write_concurrently(_LOCK_NAME) as connection:
        connection.execute(
            update(workers).where(workers.c.id == worker_id).values(seen_at=get_utc_now() - HEARTBEAT_TIMEOUT)
        )


def list_active_workers(connection: Connection) -> list[str]:
    """On PostgreSQL, each id starts with its machine's name and a space."""
    return list(connection.scalars(select(workers.c.id).where(workers.c.seen_at >= get_utc_now() - HEARTBEAT_TIMEOUT)))
