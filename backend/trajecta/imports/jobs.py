"""Background jobs for large imports, imports interrupted by a crash, and expired uploads."""

import contextlib
import datetime
import shutil
from pathlib import Path
from typing import Any

from sqlalchemy import select, update

from trajecta.db.base import get_utc_now
from trajecta.db.database import Database
from trajecta.imports import pipeline, repository
from trajecta.imports.schemas import ImportStatus
from trajecta.imports.service import is_small_import
from trajecta.imports.tables import imports
from trajecta_models.core.locks import LockTimeout

# After this, the request that was previewing a small file is assumed to have crashed.
PREVIEW_REQUEST_TIMEOUT = datetime.timedelta(seconds=30)


def list_pending_imports(database: Database) -> list[str]:
    query = select(*imports.c["job", "status", "folder", "files", "updated_at"])
    with database.read() as connection:
        running = connection.execute(query.where(imports.c.status.in_(("previewing", "committing")))).all()
    _expire_uploads(database)
    return [row.job for row in running if _needs_background_job(database, row)]


def _needs_background_job(database: Database, row: Any) -> bool:
    with contextlib.suppress(LockTimeout, FileNotFoundError):
        if row.status == "previewing":
            return get_utc_now() - row.updated_at > PREVIEW_REQUEST_TIMEOUT or not is_small_import(database, row)
        with repository.get_import_lock(database).hold_lock(0):
            return True
    return False


def _expire_uploads(database: Database) -> None:
    """Delete expired uploads. Scan the directories, to include any that a crash left unrecorded or partly deleted."""
    if not (directories := list(repository.get_import_directory(database).glob("*"))):
        return
    with database.read() as connection:
        query = select(*imports.c["folder", "status", "updated_at"]).where(imports.c.folder.is_not(None))
        by_directory = {row.folder: row for row in connection.execute(query)}
    for directory in directories:
        row = by_directory.get(directory.name)
        if row and row.status == "committing":
            continue
        if row and row.status not in repository.OPEN_STATUSES:
            repository.remove_upload(database, directory.name)
        last_used = row.updated_at.timestamp() if row else directory.stat().st_mtime
        if get_utc_now().timestamp() - last_used > repository.RETENTION_PERIOD.total_seconds():
            _delete_expired_upload(database, directory)


def _delete_expired_upload(database: Database, directory: Path) -> None:
    with database.write() as connection:
        row = connection.execute(select(imports).where(imports.c.folder == directory.name)).first()
        if row and get_utc_now() - row.updated_at < repository.RETENTION_PERIOD:
            return
        if row:
            updates = {"report": row.report and row.report | {"refusals": []}}
            if row.status in repository.OPEN_STATUSES:
                updates = {"status": "discarded", "report": None, "layouts": None, "error": "The preview expired."}
            connection.execute(update(imports).where(imports.c.id == row.id).values(folder=None, **updates))
    shutil.rmtree(directory, ignore_errors=True)


def _find_by_job(database: Database, job: str, status: ImportStatus) -> Any:
    with database.read() as connection:
        return connection.execute(select(imports).where(imports.c.job == job, imports.c.status == status)).first()


def run_import(database: Database, job: str) -> None:
    if row := _find_by_job(database, job, "previewing"):
        pipeline.preview_upload(database, row)
        return
    with repository.get_import_lock(database).hold_lock():
        pipeline.recover_imports(database)
        if row := _find_by_job(database, job, "committing"):
            pipeline.commit_upload(database, row)


def abort_import(database: Database, job: str, reason: str) -> None:
    if row := _find_by_job(database, job, "previewing") or _find_by_job(database, job, "committing"):
        pipeline.fail_import(database, row, f"Nothing was stored. {reason}")
        with contextlib.suppress(LockTimeout), repository.get_import_lock(database).hold_lock(0):
            pipeline.recover_imports(database)
