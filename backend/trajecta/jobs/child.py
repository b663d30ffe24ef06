"""Run one job in a child process, which isolates its CPU and memory use from the web server."""

import contextlib
import fcntl
import gc
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from pathlib import Path

import psutil
import structlog

from trajecta.core.logging import configure_logging
from trajecta.core.processes import GC_THRESHOLD
from trajecta.core.settings import Settings
from trajecta.db.database import Database, is_outage
from trajecta_models.core.locks import STALL_TIMEOUT_SECONDS
from trajecta_models.inference.conda import InstallationError

MIN_FREE_BYTES = 16 * 1024**2
MAX_FAILURE_LENGTH = 500
OUTAGE = "outage"
# Not cmdstanpy: its import creates a temporary directory, which must be inside the job's.
PRELOADED_MODULES = ["trajecta_models.inference.libraries", "__main__", "trajecta.jobs.worker", "pandas"]

type Job = Callable[[Database, str], None]


def start_fork_server() -> None:
    """Import the libraries once, which takes longer than a small clinic's job."""
    multiprocessing.set_forkserver_preload(PRELOADED_MODULES)
    forkserver.ensure_running()


def run_in_child(job: Job, key: str, settings: Settings, niceness: int, stopping: threading.Event) -> str | None:
    """Return None on success, OUTAGE if the database or the disk is unavailable, or else the cause of the failure."""
    # Stan's files contain patient data, so they stay in the data directory and are deleted with the job.
    scratch = settings.data_dir.resolve() / "scratch" / f"{job.__name__}-{key}"
    scratch.mkdir(parents=True, exist_ok=True)
    reader, writer = multiprocessing.Pipe(duplex=False)
    liveness_reader, liveness_writer = multiprocessing.Pipe(duplex=False)  # never written: it closes with this process
    arguments = job, key, settings, scratch, niceness, writer, liveness_reader
    child = multiprocessing.get_context("forkserver").Process(target=_run_job, args=arguments)
    with reader, writer, liveness_reader, liveness_writer:
        child.start()
        assert child.pid
        wait_for_exit(child.pid, child.sentinel, stopping)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()  # it may not have its own process group yet
        child.join()
        shutil.rmtree(scratch, ignore_errors=True)
        return reader.recv() if reader.poll() else f"exit status {child.exitcode}"


def wait_for_exit(pid: int, sentinel: int, stopping: threading.Event) -> None:
    """Also return once the process has been paused for STALL_TIMEOUT_SECONDS, since it may hold a lock."""
    running_at = time.monotonic()
    with contextlib.suppress(psutil.NoSuchProcess):
        while not (wait([sentinel], 0.05) or stopping.is_set()):
            if psutil.Process(pid).status() != psutil.STATUS_STOPPED:
                running_at = time.monotonic()
            elif time.monotonic() - running_at > STALL_TIMEOUT_SECONDS:
                return


def _exit_with_worker(liveness: Connection) -> None:
    """Kill the process group, including Stan, when `liveness` closes because the worker exited for any reason."""

    def kill_group_on_close() -> None:
        liveness.poll(None)
        os.killpg(0, signal.SIGKILL)

    # The kernel sends this signal even if the thread cannot run, because the job is paused or holds the GIL.
    if sys.platform == "linux":
        fcntl.fcntl(liveness, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(liveness, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(liveness, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=kill_group_on_close, daemon=True).start()  # the pipe may be closed already


def _run_job(
    job: Job, key: str, settings: Settings, scratch: Path, niceness: int, result: Connection, liveness: Connection
) -> None:
    os.setpgid(0, 0)  # not a new session: Linux schedules sessions equally, regardless of niceness
    os.nice(niceness)
    os.umask(0o077)
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    _exit_with_worker(liveness)
    gc.set_threshold(GC_THRESHOLD)
    configure_logging()
    try:
        with contextlib.closing(Database(settings)) as database:
            job(database, key)
        result.send(None)
    except Exception as error:
        structlog.get_logger("trajecta.jobs").exception("job crashed", job=job.__name__)
        # Stan does not report a full disk as such.
        if is_outage(error) or shutil.disk_usage(settings.data_dir).free < MIN_FREE_BYTES:
            result.send(OUTAGE)
        else:
            is_safe = isinstance(error, InstallationError)  # other messages may quote patient data
            result.send(str(error)[:MAX_FAILURE_LENGTH] if is_safe else type(error).__name__)
