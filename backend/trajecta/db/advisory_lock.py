"""PostgreSQL's write locks. Each writing process terminates the sessions of one whose heartbeat has stopped.

A transaction holds the write lock either exclusively, or shared together with finer locks of each `LockLevel`.

`idle_in_transaction_session_timeout` cannot replace the heartbeat: it also ends a live process that computes between
two statements, and it misses a process that is paused during COPY or while it receives rows.
"""

import contextlib
import enum
import math
import uuid
import zlib
from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import Connection, Engine, Result, TextClause, create_engine, exc, text

from trajecta_models.core.locks import (
    MAX_POLLING_SECONDS,
    STALL_TIMEOUT_SECONDS,
    Heartbeat,
    create_busy_error,
    create_stall_error,
    poll_lock,
)

WRITE_LOCK_DESCRIPTION = "database write lock"
# For the locks that follow the first ones, and for a table that a paused reader has locked, as in a migration.
LATER_LOCK_TIMEOUT_SECONDS = 30
_LOCK_KEY = 0x7472616A
_LOCK_NOT_AVAILABLE, _INSUFFICIENT_PRIVILEGE, _QUERY_CANCELED = "55P03", "42501", "57014"


class LockLevel(enum.IntEnum):
    """The upper half of a lock's key. Every transaction locks in ascending order of key, so none can deadlock."""

    NAME = _LOCK_KEY
    PATIENT = _LOCK_KEY + 1
    REVISION = _LOCK_KEY + 2


# A heartbeat is an application_name, which every role can read: "trajecta-writer PROCESS_TOKEN UNIX_TIME".
_PREFIX = "trajecta-writer "
_HEARTBEAT = "concat(CAST(:process AS text), extract(epoch FROM clock_timestamp()))"
_SEND_HEARTBEAT = text(f"SELECT set_config('application_name', {_HEARTBEAT}, false)")
_ACQUIRE = {
    (attempt, mode): text(
        f"SELECT set_config('application_name', {_HEARTBEAT}, true), set_config('lock_timeout', :timeout, true), "
        f"pg{attempt}_advisory_xact_lock{mode}(:key) AS is_acquired, "
        f"set_config('lock_timeout', '{LATER_LOCK_TIMEOUT_SECONDS}s', true)"
    )
    for attempt in ("", "_try")
    for mode in ("", "_shared")
}
# A stalled process's waiting sessions go too, since each would otherwise take the lock in turn.
_TERMINATE_STALLED_SESSIONS = text(
    f"""
    SELECT pg_terminate_backend(writer.pid) FROM pg_locks JOIN pg_stat_activity AS writer USING (pid)
    WHERE locktype = 'advisory' AND classid = 0 AND objid = {_LOCK_KEY}
      AND (granted OR starts_with(writer.application_name, '{_PREFIX}'))
      AND writer.datname = current_database() AND writer.state IS DISTINCT FROM 'idle'
      AND clock_timestamp() - make_interval(secs => :stall_seconds) > greatest(writer.state_change, (
        SELECT max(to_timestamp(CAST(split_part(application_name, ' ', 3) AS float))) FROM pg_stat_activity
        WHERE starts_with(application_name, '{_PREFIX}' || split_part(writer.application_name, ' ', 2) || ' ')
      ))
    """
)
_CANCEL_WAITING_SESSIONS = text(
    "SELECT pg_cancel_backend(pid) FROM pg_stat_activity "
    "WHERE starts_with(application_name, :process) AND wait_event = 'advisory'"
)


class AdvisoryWriteLock:
    def __init__(self, engine: Engine) -> None:
        # A separate pool, which waiting writers cannot exhaust.
        self.heartbeat_engine = create_engine(engine.url, isolation_level="AUTOCOMMIT", pool_pre_ping=True)
        self._process = {"process": f"{_PREFIX}{uuid.uuid4().hex[:16]} "}
        self._heartbeat = Heartbeat()

    @contextlib.contextmanager
    def hold_locks(
        self, connection: Connection, lock_names: Collection[str] | None, timeout_seconds: float
    ) -> Iterator[None]:
        """Lock until the transaction ends. If `lock_names` is None, exclude every other writer."""
        with self._heartbeat.keep_sending(self._send_heartbeat):
            self._acquire_lock(connection, _LOCK_KEY, "" if lock_names is None else "_shared", timeout_seconds)
            for key in sorted(LockLevel.NAME << 32 | zlib.crc32(name.encode()) for name in lock_names or ()):
                self._acquire_lock(connection, key, "", timeout_seconds)
            yield

    def _acquire_lock(self, connection: Connection, key: int, mode: str, timeout_seconds: float) -> None:
        timeout = "0" if timeout_seconds == math.inf else f"{math.ceil(1000 * timeout_seconds)}ms"
        parameters = self._process | {"key": key, "timeout": timeout}
        if timeout_seconds > MAX_POLLING_SECONDS:
            wait_for_locks(connection, _ACQUIRE["", mode], parameters, timeout_seconds)
        # Unlike lock_timeout, polling adds no error to PostgreSQL's log.
        elif not poll_lock(lambda: connection.execute(_ACQUIRE["_try", mode], parameters).one()[2], timeout_seconds):
            raise create_busy_error(WRITE_LOCK_DESCRIPTION, timeout_seconds)

    def _send_heartbeat(self) -> None:
        with self.heartbeat_engine.connect() as connection:
            connection.execute(_SEND_HEARTBEAT, self._process)
            if not terminate_stalled_sessions(connection):
                connection.execute(_CANCEL_WAITING_SESSIONS, self._process)


def wait_for_locks(
    connection: Connection,
    statement: TextClause,
    parameters: dict[str, Any] | None = None,
    timeout_seconds: float = LATER_LOCK_TIMEOUT_SECONDS,
) -> Result[Any]:
    """Execute `statement`, which takes advisory locks, and raise LockTimeout if it does not get them."""
    try:
        return connection.execute(statement, parameters)
    except exc.OperationalError as error:
        if get_sqlstate(error) == _LOCK_NOT_AVAILABLE:
            raise create_busy_error(WRITE_LOCK_DESCRIPTION, timeout_seconds) from None
        if get_sqlstate(error) == _QUERY_CANCELED:
            raise create_stall_error(WRITE_LOCK_DESCRIPTION) from None
        raise


def terminate_stalled_sessions(connection: Connection) -> bool:
    """Return False if a stalled session belongs to a role that this role may not signal."""
    try:
        connection.execute(_TERMINATE_STALLED_SESSIONS, {"stall_seconds": STALL_TIMEOUT_SECONDS})
    except exc.ProgrammingError as error:
        if get_sqlstate(error) == _INSUFFICIENT_PRIVILEGE:
            return False
        raise
    return True


def get_sqlstate(error: exc.DBAPIError) -> str | None:
    return getattr(error.orig, "sqlstate", None)
