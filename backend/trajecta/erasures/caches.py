"""Clears a web process's caches of patient data after an erasure, which another process may have made."""

import contextlib
import threading
from collections.abc import Iterator

import structlog
from sqlalchemy import func, select

from trajecta.db.database import Database
from trajecta.patients.search import clear_search_indexes
from trajecta.patients.tables import erasures
from trajecta.reports.member_years import clear_member_years

POLL_SECONDS = 10

log = structlog.get_logger(__name__)


@contextlib.contextmanager
def clear_caches_on_erasure(database: Database) -> Iterator[None]:
    stopping = threading.Event()
    arguments = database, _count_erasures(database), stopping
    threading.Thread(target=_poll_erasures, args=arguments, name="erasures", daemon=True).start()
    try:
        yield
    finally:
        stopping.set()


def _count_erasures(database: Database) -> int:
    with database.read() as connection:
        return connection.execute(select(func.count()).select_from(erasures)).scalar_one()


def _poll_erasures(database: Database, erasure_count: int, stopping: threading.Event) -> None:
    while not stopping.wait(POLL_SECONDS):
        try:
            previous_count, erasure_count = erasure_count, _count_erasures(database)
        except Exception:
            log.exception("could not look for erasures")
            continue
        if erasure_count != previous_count:
            clear_search_indexes(database.engine)
            clear_member_years(database)
