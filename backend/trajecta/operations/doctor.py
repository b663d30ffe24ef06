"""Checks an installation, and says how to fix each problem."""

import shutil
import stat
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import exc, select

from trajecta.audit.chain import AuditTamperError, get_key_path, verify_chain
from trajecta.audit.tables import audit_entries
from trajecta.auth.roles import Role
from trajecta.auth.tables import users
from trajecta.core.errors import TrajectaError
from trajecta.core.settings import Settings
from trajecta.db.database import Database, open_database
from trajecta.fits.tables import fits
from trajecta.jobs.heartbeat import list_active_workers
from trajecta_models.inference.cmdstan import find_existing_cmdstan, is_compiled, list_stan_programs
from trajecta_models.inference.conda import InstallationError

MIN_FREE_BYTES = 2 * 1024**3


class CheckResult(NamedTuple):
    subject: str
    problem: str | None = None  # the problem and its fix


def check_installation(settings: Settings) -> Iterator[CheckResult]:
    yield _check_stan()
    try:
        database = open_database(settings)
    except (TrajectaError, OSError, exc.SQLAlchemyError) as error:
        yield CheckResult("Database", f"{error} Check TRAJECTA_DATA_DIR and TRAJECTA_DATABASE_URL.")
        return
    try:
        database.check_writable()
    except (OSError, exc.SQLAlchemyError) as error:
        yield CheckResult("Database", str(error))
    else:
        yield CheckResult("Database")
    yield from _check_data(database)


def _check_stan() -> CheckResult:
    try:
        find_existing_cmdstan()
    except InstallationError as error:
        return CheckResult("Stan", str(error))
    missing = [program.parent.name for program in list_stan_programs() if not is_compiled(program)]
    return _build_result(
        not missing, "Stan", f"Not compiled yet: {', '.join(missing)}. Run `trajecta prepare`, which needs conda-forge."
    )


def _check_data(database: Database) -> Iterator[CheckResult]:
    directory = database.settings.data_dir
    is_private = not directory.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    yield _build_result(is_private, "Data directory", f"Other accounts can open it. Run `chmod 700 {directory}`.")
    free_bytes = shutil.disk_usage(directory).free
    yield _build_result(
        free_bytes >= MIN_FREE_BYTES, "Disk", f"Only {free_bytes / 1024**3:.1f} GB are free in {directory}. Make room."
    )
    with database.read() as connection:
        admin = connection.scalar(select(users.c.id).where(users.c.role == Role.ADMIN.value, ~users.c.disabled))
        has_worker = database.is_sqlite or bool(list_active_workers(connection))
        has_audit_entries = connection.scalar(select(audit_entries.c.id).limit(1)) is not None
        finished = select(*fits.c["programme", "model", "status", "diagnostics"]).where(fits.c.finished_at.is_not(None))
        latest_fits = {f"{fit.programme} ({fit.model})": fit for fit in connection.execute(finished.order_by("id"))}
    yield _build_result(admin is not None, "Admin", "There is none. Run `trajecta user add NAME --role admin`.")
    yield _build_result(has_worker, "Worker", "None is alive, so no fit will run. Start `trajecta worker`.")
    # A fit that is rejected on held-out visits is not an installation problem.
    is_rejected = {name: "holdout_patients" in (fit.diagnostics or {}) for name, fit in latest_fits.items()}
    failed = [name for name, fit in latest_fits.items() if fit.status == "failed" and not is_rejected[name]]
    yield _build_result(not failed, "Fits", f"The last fit failed for {', '.join(failed)}. The Fits page says why.")
    # Before the verification, which would create a new key.
    if has_audit_entries and not get_key_path(database).exists():
        path = get_key_path(database)
        cause = f"{path} is missing, so the trail cannot be verified and erased ids are not recognised."
        yield CheckResult("Audit trail", f"{cause} Restore the file, or check TRAJECTA_DATA_DIR.")
        return
    try:
        verify_chain(database)
    except AuditTamperError as error:
        yield CheckResult("Audit trail", f"{error} Compare it with a backup.")
    else:
        yield CheckResult("Audit trail")


def _build_result(is_ok: bool, subject: str, problem: str) -> CheckResult:
    return CheckResult(subject, None if is_ok else problem)
