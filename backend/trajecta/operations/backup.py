"""A backup of either database is one SQLite file, so a restore can also move data between the two."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, MetaData, Table, exc, func, select, sql, text, types
from sqlalchemy.schema import AddConstraint, DropConstraint

from trajecta.audit.chain import get_head_path, get_key_path, seal_pending_unless_locked, write_atomically
from trajecta.auth.tables import credentials, users
from trajecta.core.errors import ConflictError, TrajectaError
from trajecta.core.settings import Settings
from trajecta.db.base import UtcDateTime
from trajecta.db.bulk_insert import insert_many
from trajecta.db.database import Database, open_database
from trajecta.db.tables import audit_inbox
from trajecta.imports.repository import OPEN_STATUSES
from trajecta.imports.tables import imports
from trajecta.jobs.tables import workers
from trajecta.patients.tables import writes
from trajecta.schema import metadata

BATCH_SIZE = 20_480
_TABLES = [table for table in metadata.sorted_tables if table not in (audit_inbox, workers)]
# This table exists only in a backup, and marks the backup as complete.
_backup_keys = Table("backup", MetaData(), Column("audit_key", types.Text))


@contextlib.contextmanager
def _create_scratch_database(directory: Path, prefix: str) -> Iterator[tuple[Database, Path]]:
    """Yield an empty SQLite database in `directory`, and its path."""
    with tempfile.TemporaryDirectory(dir=directory, prefix=prefix) as scratch:
        copy = Database(Settings(data_dir=Path(scratch), database_url=None))
        with contextlib.closing(copy):
            yield copy, Path(str(copy.url.database))


def create_backup(database: Database, file: Path) -> None:
    """Copy one snapshot to `file`, while the service keeps running."""
    if file.exists():
        raise ConflictError(f"{file} exists already. Choose another name.")
    if not file.parent.is_dir():
        raise TrajectaError(f"There is no directory {file.parent}.")
    seal_pending_unless_locked(database)
    with _create_scratch_database(file.parent, ".backup-") as (copy, copy_path):
        if database.is_sqlite:
            with database.engine.connect() as source:
                source.execute(text("VACUUM INTO :file"), {"file": str(copy_path)})
        else:
            open_database(copy.settings).close()
            with database.read() as source, copy.write() as target:
                copy_tables(source, target, _TABLES)
        with copy.write() as target:
            # The database may itself be a backup file that was copied into the data directory.
            _backup_keys.drop(target, checkfirst=True)
            _backup_keys.create(target)
            key = get_key_path(database)
            target.execute(sql.insert(_backup_keys).values(audit_key=key.read_text() if key.exists() else None))
        # Closing checkpoints SQLite's write-ahead log into the file.
        copy.close()
        copy_path.rename(file)


def restore_backup(database: Database, file: Path) -> None:
    """Restore `file` into an empty database atomically, migrating it if an earlier release wrote it."""
    with _create_scratch_database(database.settings.data_dir, ".restore-") as (copy, copy_path):
        shutil.copyfile(file, copy_path)
        try:
            with copy.read() as source:
                audit_key = source.execute(select(_backup_keys.c.audit_key)).scalar_one()
                if source.exec_driver_sql("PRAGMA quick_check").scalar() != "ok":
                    raise TrajectaError(f"{file} is damaged.")
        except exc.DatabaseError:
            raise TrajectaError(f"{file} is not a Trajecta backup, or it is damaged.") from None
        open_database(copy.settings).close()
        with contextlib.closing(database), copy.read() as source, database.write() as target:
            if any(target.scalar(select(sql.exists().select_from(table))) for table in (writes, users, credentials)):
                raise ConflictError("The database is not empty. Restore into a new data directory or a new database.")
            for table in reversed(_TABLES):
                target.execute(sql.delete(table))
            copy_tables(source, target, _TABLES)
            # A backup does not contain uploaded files.
            unfinished = sql.update(imports).where(imports.c.status.in_((*OPEN_STATUSES, "committing")))
            target.execute(unfinished.values(status="discarded", report=None, layouts=None, progress=None))
            get_head_path(database).unlink(missing_ok=True)
            if audit_key:
                write_atomically(get_key_path(database), audit_key)
    database.refresh_statistics()


def copy_tables(source: Connection, target: Connection, tables: Sequence[Table]) -> None:
    """Copy into empty `tables`, in the transaction of `target`. At least one of the databases is SQLite."""
    if target.dialect.name != "sqlite":
        _copy_to_postgresql(source, target, tables)
    elif source.dialect.name != "sqlite":
        _copy_rows(source, target, tables)
    else:
        # It cannot be detached within the transaction, so the caller closes the connection afterwards.
        target.execute(text("ATTACH :file AS source"), {"file": source.engine.url.database})
        for table in tables:
            columns = ", ".join(f'"{column.name}"' for column in table.c)
            target.exec_driver_sql(f"INSERT INTO {table.name} ({columns}) SELECT {columns} FROM source.{table.name}")


def _copy_to_postgresql(source: Connection, target: Connection, tables: Sequence[Table]) -> None:
    # Checking a foreign key once for the table is far quicker than once for each row.
    keys = [key for table in tables for key in table.foreign_key_constraints]
    for key in keys:
        target.execute(DropConstraint(key))
    _copy_rows(source, target, tables)
    for key in keys:
        target.execute(AddConstraint(key, isolate_from_table=False))
    for table in tables:
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            target.execute(select(func.setval(sequence, func.coalesce(func.max(column), 0) + 1, False)))


def _copy_rows(source: Connection, target: Connection, tables: Sequence[Table]) -> None:
    for table in tables:
        columns = [_cast_for_transfer(column, source.dialect.name == "sqlite") for column in table.c]
        rows = source.execute(select(*columns).order_by(*table.primary_key).execution_options(yield_per=BATCH_SIZE))
        for batch in rows.partitions():
            insert_many(target, table, table.c.keys(), list(map(tuple, batch)))


def _cast_for_transfer(column: Column[Any], is_from_sqlite: bool) -> ColumnElement[Any]:
    """Cast `column` to a representation that the other database accepts directly."""
    if is_from_sqlite:
        return (
            sql.cast(column, types.Text)
            if isinstance(column.type, types.JSON | types.Boolean | types.Date | UtcDateTime)
            else column
        )
    if isinstance(column.type, types.Date | UtcDateTime):
        return func.to_char(column, "YYYY-MM-DD" if isinstance(column.type, types.Date) else "YYYY-MM-DD HH24:MI:SS.US")
    return sql.cast(column, types.Text) if isinstance(column.type, types.JSON) else column
