"""Connections and transactions, the same on SQLite and PostgreSQL: snapshot readers, and writers that lock."""

import contextlib
import errno
import math
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, Executable, create_engine, event, exc, inspect, make_url, text

from trajecta.core.errors import ConflictError, TrajectaError
from trajecta.core.settings import Settings
from trajecta.db.advisory_lock import (
    WRITE_LOCK_DESCRIPTION,
    AdvisoryWriteLock,
    get_sqlstate,
    terminate_stalled_sessions,
)
from trajecta.db.base import metadata
from trajecta.db.scope import get_scope
from trajecta.db.scope_compiler import MAX_CACHED_STATEMENTS, ScopedStatementCache
from trajecta.db.tables import audit_inbox
from trajecta_models.core.locks import (
    STALL_TIMEOUT_SECONDS,
    HeartbeatFileLock,
    LockTimeout,
    create_busy_error,
    create_stall_error,
)

# The maximum wait for a holder that still sends heartbeats.
WRITE_LOCK_TIMEOUT_SECONDS = 60
# For a write that a read makes in passing, and can do without. It outlasts another request's transaction.
OPTIONAL_WRITE_TIMEOUT_SECONDS = 0.05
# Of each process. Writers that wait for a lock must leave connections for reads.
POOL_SIZE, MAX_CONNECTIONS, MAX_WRITE_CONNECTIONS = 20, 60, 20
_BEGIN, _BEGIN_IMMEDIATE = text("BEGIN"), text("BEGIN IMMEDIATE")
_BEGIN_SNAPSHOT = text("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
_BEGIN_WRITABLE_SNAPSHOT = text("BEGIN ISOLATION LEVEL REPEATABLE READ")
# A statement that follows a lock must see what the lock's previous holder committed.
_BEGIN_READ_COMMITTED = text("BEGIN ISOLATION LEVEL READ COMMITTED")
_SQLITE_PRAGMAS = (
    *("busy_timeout=10000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"),
    "temp_store=MEMORY",  # no patient data in files outside the data directory
    "cache_size=-8000",  # kB, which holds an import's batch until it commits
)


def get_database_url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.data_dir / "trajecta.sqlite"))
    url = make_url(settings.database_url)
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgresql", "postgres") else url


class Database:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.url = get_database_url(settings)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Without hide_parameters, an error would print patients' values.
        self.engine = create_engine(
            self.url,
            hide_parameters=True,
            pool_size=POOL_SIZE,
            max_overflow=MAX_CONNECTIONS - POOL_SIZE,
            pool_use_lifo=True,
            isolation_level="AUTOCOMMIT",  # read() and write() send their own BEGIN
            execution_options={"settings": settings, "compiled_cache": ScopedStatementCache(MAX_CACHED_STATEMENTS)},
        )
        if self.is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
            if not (file := Path(str(self.url.database))).exists():
                file.touch(mode=0o600)
            self.inbox_engine = _create_inbox_engine(Path(f"{self.url.database}.inbox"))
            # SQLite's busy handler polls, so an import's stream of transactions would starve other writers.
            self._file_lock = HeartbeatFileLock(Path(f"{self.url.database}.lock"), WRITE_LOCK_DESCRIPTION)
        else:
            event.listen(self.engine, "connect", _reject_sql_ascii, insert=True)
            # With autocommit, a paused process holds no row locks.
            self.inbox_engine = self.engine
            self._advisory_lock = AdvisoryWriteLock(self.engine)
            self._write_slots = threading.BoundedSemaphore(MAX_WRITE_CONNECTIONS)

    @contextlib.contextmanager
    def read(self) -> Iterator[Connection]:
        """Yield a connection that reads one snapshot and never waits for a writer."""
        with self.engine.connect() as connection:
            execute_reconnecting(connection, _BEGIN if self.is_sqlite else _BEGIN_SNAPSHOT)
            yield connection
            # At a rollback, psycopg discards its prepared statements.
            if not self.is_sqlite:
                connection.commit()

    def read_without_snapshot[Result](self, read: Callable[[Connection], Result]) -> Result:
        """Call `read` outside a transaction, which saves two round trips. Each statement sees the latest commits."""
        with self.engine.connect() as connection:
            return _call_reconnecting(connection, read)

    @contextlib.contextmanager
    def read_with_temporary_tables(self) -> Iterator[Connection]:
        """As `read`, but the block may create temporary tables and views, which are dropped at its end."""
        with self.engine.connect() as connection:
            execute_reconnecting(connection, _BEGIN if self.is_sqlite else _BEGIN_WRITABLE_SNAPSHOT)
            yield connection

    def write_concurrently(
        self, *lock_names: str, timeout_seconds: float = WRITE_LOCK_TIMEOUT_SECONDS
    ) -> contextlib.AbstractContextManager[Connection]:
        """As `write`, but on PostgreSQL other such transactions run too, unless they share one of `lock_names`.

        Each statement sees the latest commits. To change a record, first lock it with `patients/locks.py`.
        """
        return self.write(timeout_seconds, lock_names)

    @contextlib.contextmanager
    def write(
        self, timeout_seconds: float = WRITE_LOCK_TIMEOUT_SECONDS, lock_names: Collection[str] | None = None
    ) -> Iterator[Connection]:
        """Exclude every other writer, and commit at the end of the block. Keep the block short, and never nest it.

        Raises LockTimeout after `timeout_seconds`, or if the lock's holder has stalled and cannot be terminated.
        """
        try:
            with self._begin_write(timeout_seconds, lock_names) as connection:
                yield connection
        except exc.IntegrityError as error:
            # A lookup in a restricted scope cannot find the row that holds a unique key.
            if get_scope().is_restricted and _is_unique_violation(error):
                raise ConflictError("An id or identifier in this request is not available to you.") from None
            raise

    @contextlib.contextmanager
    def _begin_write(self, timeout_seconds: float, lock_names: Collection[str] | None) -> Iterator[Connection]:
        if self.is_sqlite:
            with self._file_lock.hold_lock(timeout_seconds), self.engine.begin() as connection:
                connection.execute(_BEGIN_IMMEDIATE)
                yield connection
            return
        if not self._write_slots.acquire(timeout=min(timeout_seconds, threading.TIMEOUT_MAX)):
            raise create_busy_error(WRITE_LOCK_DESCRIPTION, timeout_seconds)
        with contextlib.ExitStack() as stack:
            stack.callback(self._write_slots.release)
            connection = stack.enter_context(self.engine.connect())
            execute_reconnecting(connection, _BEGIN_READ_COMMITTED)
            with self._advisory_lock.hold_locks(connection, lock_names, timeout_seconds):
                yield connection.execution_options(is_concurrent=lock_names is not None)
                connection.commit()  # raises if the session was terminated

    def check_writable(self) -> None:
        """Raise if a stalled process blocks writes, or blocks the audit entries that reads need."""
        if not self.is_sqlite:
            with self._advisory_lock.heartbeat_engine.connect() as connection:
                if not terminate_stalled_sessions(connection):
                    raise create_stall_error(WRITE_LOCK_DESCRIPTION)
            return
        if not self._file_lock.has_recent_heartbeat():
            with self.write():
                pass
        with self.inbox_engine.connect() as inbox:
            inbox.exec_driver_sql("BEGIN IMMEDIATE")

    def overwrite_deleted(self) -> None:
        """Truncate SQLite's write-ahead log, which holds deleted rows. If a read blocks this, later writes overwrite
        it.
        """
        if self.is_sqlite:
            with (
                contextlib.suppress(LockTimeout),
                self._file_lock.hold_lock(WRITE_LOCK_TIMEOUT_SECONDS),
                contextlib.closing(sqlite3.connect(str(self.url.database), timeout=3)) as connection,
            ):
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def refresh_statistics(self) -> None:
        """Run ANALYZE after a bulk load. With stale statistics, PostgreSQL scans whole tables for a few patients."""
        if not self.is_sqlite:
            with self.engine.connect() as connection:
                execute_reconnecting(connection, text(f"ANALYZE {', '.join(metadata.tables)}"))

    def close(self) -> None:
        self.engine.dispose()
        (self.inbox_engine if self.is_sqlite else self._advisory_lock.heartbeat_engine).dispose()


def execute_reconnecting(
    connection: Connection, statement: Executable, parameters: Mapping[str, Any] | None = None
) -> None:
    _call_reconnecting(connection, lambda _: connection.execute(statement, parameters))


def _call_reconnecting[Result](connection: Connection, execute: Callable[[Connection], Result]) -> Result:
    """Make the first call on a pooled connection, and repeat it on a new one if the server had closed that.

    This saves the round trip of `pool_pre_ping`.
    """
    try:
        return execute(connection)
    except exc.DBAPIError as error:
        if not error.connection_invalidated:
            raise
        connection.rollback()
        return execute(connection)


def is_concurrent(connection: Connection) -> bool:
    """Return whether other transactions can commit during this write transaction."""
    return connection.get_execution_options().get("is_concurrent", False)


def _is_unique_violation(error: exc.IntegrityError) -> bool:
    code = get_sqlstate(error) or getattr(error.orig, "sqlite_errorname", None)
    return code in ("23505", "SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY")


def _create_inbox_engine(file: Path) -> Engine:
    """The audit inbox is a separate file, so that auditing a read never waits for the write lock."""
    if not file.exists():
        file.touch(mode=0o600)
    url = URL.create("sqlite", database=str(file))
    engine = create_engine(url, hide_parameters=True, max_overflow=-1, isolation_level="AUTOCOMMIT")

    @event.listens_for(engine, "connect")
    def set_pragmas(connection: sqlite3.Connection, _: object) -> None:
        # NORMAL survives a process crash, though not a power loss, and avoids an fsync on each audited read.
        for pragma in (f"busy_timeout={STALL_TIMEOUT_SECONDS * 1000}", "synchronous=NORMAL"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _reject_sql_ascii(connection: Any, _: object) -> None:
    encoding = connection.info.parameter_status("server_encoding")
    # The driver cannot decode such a database's text.
    if encoding == "SQL_ASCII":
        connection.close()
        raise TrajectaError(
            f"The database has the encoding {encoding}, which Trajecta cannot read. "
            "Create it with `createdb --encoding UTF8 --template template0`."
        )


def get_settings(connection: Connection) -> Settings:
    return connection.get_execution_options()["settings"]


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
    # SQLite's built-in lower() handles only ASCII.
    connection.create_function("lower", 1, lambda text: text and text.lower(), deterministic=True)


def open_database(settings: Settings) -> Database:
    """Create the data directory and migrate. A database that is up to date opens without the write lock."""
    database = Database(settings)
    if _is_up_to_date(database):
        return database
    # Another process may be running a long migration.
    with database.write(timeout_seconds=math.inf) as connection:
        if _needs_migration(connection):
            command.upgrade(_get_alembic_config(connection), "head")
        if database.is_sqlite:
            with database.inbox_engine.connect() as inbox:
                inbox.exec_driver_sql("PRAGMA journal_mode=WAL")
                audit_inbox.create(inbox, checkfirst=True)
    return database


def _is_up_to_date(database: Database) -> bool:
    # Concurrent first connections would race to switch a new SQLite file to WAL mode.
    if database.is_sqlite and not (
        Path(str(database.url.database)).stat().st_size and inspect(database.inbox_engine).has_table(audit_inbox.name)
    ):
        return False
    with database.read() as connection:
        return not _needs_migration(connection)


def _needs_migration(connection: Connection) -> bool:
    stored = MigrationContext.configure(connection).get_current_revision()
    scripts = ScriptDirectory.from_config(_get_alembic_config(connection))
    if stored not in (None, *(script.revision for script in scripts.walk_revisions())):
        raise TrajectaError(f"The database has format {stored}, from a newer release. Upgrade Trajecta to open it.")
    return stored != scripts.get_current_head()


def _get_alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "trajecta_migrations:.")
    return config


def is_outage(error: BaseException) -> bool:
    """Return whether `error` is transient: the database is unreachable or locked, or the disk is full."""
    # Records are fetched from the driver's cursor, whose errors SQLAlchemy does not wrap.
    if isinstance(cause := getattr(error, "orig", error), sqlite3.Error):
        name = getattr(cause, "sqlite_errorname", "")
        return name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_CANTOPEN"))
    if isinstance(error, exc.DBAPIError):
        return isinstance(error, exc.OperationalError) or error.connection_invalidated
    is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_disk_full or isinstance(error, LockTimeout)
