"""Enqueues pending jobs in DBOS, which runs each in a child process and resumes it after a crash."""

import contextlib
import math
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import structlog
from dbos import DBOS, Queue, SetEnqueueOptions, WorkflowSerializationFormat
from filelock import FileLock, Timeout
from sqlalchemy import exc

from trajecta.alerts.dispatcher import run_dispatcher
from trajecta.audit.chain import ChainHead, _load_file_head, seal_pending
from trajecta.backtests.jobs import fail_backtest, run_stored_backtest
from trajecta.backtests.schedule import schedule_backtests
from trajecta.core.errors import TrajectaError
from trajecta.db.database import Database
from trajecta.fits.jobs import fail_fit, run_fit
from trajecta.fits.schedule import schedule_fits
from trajecta.imports.jobs import abort_import, list_pending_imports, run_import
from trajecta.jobs.child import OUTAGE, Job, run_in_child, start_fork_server
from trajecta.jobs.heartbeat import HEARTBEAT_INTERVAL_SECONDS, expire_heartbeat, send_heartbeat
from trajecta.worklist.jobs import abandon_refresh, list_pending_refreshes, run_refresh
from trajecta_models.core.locks import STALL_TIMEOUT_SECONDS

POLL_SECONDS = 0.25
# After a poll that did work, such as a worklist refresh, the next waits this multiple of its CPU time, up to the
# maximum. A stream of writes is then processed in larger batches, which share a refresh's fixed cost.
POLL_BACKOFF_FACTOR, MAX_POLL_BACKOFF_SECONDS = 30, 1
MAX_ATTEMPTS = 3
OUTAGE_RETRY_SECONDS = 5
SEAL_LOG_INTERVAL_SECONDS = 60
# By default DBOS hashes the code, and an upgrade would strand the jobs that were queued before it.
APPLICATION_VERSION = "1"

log = structlog.get_logger(__name__)


@dataclass(frozen=True)
class JobKind:
    """Each domain derives its pending jobs from the database, and identifies each by an opaque key."""

    list_pending: Callable[[Database], list[str]]  # polled several times a second; a key stays until its job is done
    run: Job  # in a child process, possibly more than once
    abandon: Callable[[Database, str, str], None]  # with the reason, when every attempt has crashed
    max_concurrency: int = 1
    niceness: int = 10  # of the child process, up to 19
    queue_poll_seconds: float = 1  # each poll of a DBOS queue costs about 2 ms
    poll_seconds_while_running: float = 0  # for a `list_pending` that would repeat a running job's work


JOB_KINDS = {
    "fit": JobKind(schedule_fits, run_fit, fail_fit, max_concurrency=3),
    "import": JobKind(
        list_pending_imports, run_import, abort_import, max_concurrency=2, niceness=5, queue_poll_seconds=POLL_SECONDS
    ),
    "backtest": JobKind(schedule_backtests, run_stored_backtest, fail_backtest, niceness=15),
    "worklist": JobKind(list_pending_refreshes, run_refresh, abandon_refresh, poll_seconds_while_running=2),
}


@contextlib.contextmanager
def run_worker(database: Database) -> Iterator[Callable[[], None]]:
    """Yield a function that blocks while the worker runs, and raises the cause if the worker cannot start."""
    worker = _Worker(database)
    thread = threading.Thread(target=worker.run_loop, name="worker", daemon=True)
    thread.start()
    try:
        yield worker.wait_for_failure
    finally:
        worker.stopping.set()
        thread.join()


class _Worker:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.stopping = threading.Event()
        self.failure: TrajectaError | None = None
        self.running_kinds: list[JobKind] = []
        # DBOS resumes at once the jobs of an earlier worker with the same id.
        self.id = "local" if database.is_sqlite else f"{socket.gethostname()} {uuid.uuid4().hex}"

    def wait_for_failure(self) -> None:
        self.stopping.wait()
        if self.failure:
            raise self.failure

    def run_loop(self) -> None:
        # SQLite has one worker. Another waits, and takes over if the first one dies.
        lock = FileLock(self.database.settings.data_dir / "worker.lock")
        while not self.stopping.is_set():
            with (
                self._log_errors("run the worker"),
                contextlib.suppress(Timeout),
                lock.acquire(timeout=POLL_SECONDS) if self.database.is_sqlite else contextlib.nullcontext(),
            ):
                try:
                    self._dispatch_until_stopped()
                except exc.ProgrammingError as error:
                    if self.database.is_sqlite:
                        raise
                    self._stop_with_failure(error)
                finally:
                    DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=5)

    def _stop_with_failure(self, error: exc.ProgrammingError) -> None:
        """A missing privilege is permanent, so a retry would only make the worker look healthy."""
        cause = str(error.orig).splitlines()[0]
        self.failure = TrajectaError(
            f"The worker cannot start: {cause}. Its database role needs the CREATE privilege on the database, "
            "and all privileges on the schema dbos and on Trajecta's tables."
        )
        self.stopping.set()
        expire_heartbeat(self.database, self.id)

    @contextlib.contextmanager
    def _log_errors(self, task: str) -> Iterator[None]:
        """Log an exception and continue, since the database may be restarting or the disk full."""
        try:
            yield
        except Exception:
            log.exception(f"could not {task}")
            self.stopping.wait(1)

    def _dispatch_until_stopped(self) -> None:
        database = self.database
        start_fork_server()
        jobs_url = f"sqlite:///{database.settings.data_dir / 'jobs.sqlite'}"
        DBOS(
            config={
                "name": "trajecta",
                "system_database_url": jobs_url if database.is_sqlite else database.url.render_as_string(False),
                "application_version": APPLICATION_VERSION,
                "executor_id": self.id,
                "log_level": "WARNING",
                # A paused worker must not keep the job queue's rows locked.
                "sys_db_idle_transaction_timeout_sec": 2 * STALL_TIMEOUT_SECONDS,
            }
        )

        @DBOS.workflow(name="job", serialization_type=WorkflowSerializationFormat.PORTABLE)
        def run_job(kind: str, key: str) -> None:
            self.running_kinds.append(JOB_KINDS[kind])
            with self._log_errors(f"run a {kind} job"):
                self._run_with_retries(JOB_KINDS[kind], key)
            self.running_kinds.remove(JOB_KINDS[kind])

        # Register the worker before it can hold a job, so that another worker can recover that job.
        send_heartbeat(database, self.id, None)
        DBOS.launch()
        queues: dict[str, Queue] = {
            name: DBOS.register_queue(
                name, worker_concurrency=kind.max_concurrency, polling_interval_sec=kind.queue_poll_seconds
            )
            for name, kind in JOB_KINDS.items()
        }
        maintenance = threading.Thread(target=self._run_maintenance, name="maintenance", daemon=True)
        maintenance.start()
        alerts = threading.Thread(target=run_dispatcher, args=(database, self.stopping), name="alerts", daemon=True)
        alerts.start()
        polled_at, backoff_seconds = dict.fromkeys(JOB_KINDS, -math.inf), dict.fromkeys(JOB_KINDS, 0.0)
        while not self.stopping.wait(POLL_SECONDS):
            for name, kind in JOB_KINDS.items():
                interval_seconds = kind.poll_seconds_while_running if kind in self.running_kinds else 0
                if time.monotonic() - polled_at[name] < max(interval_seconds, backoff_seconds[name]):
                    continue
                polled_at[name], start_cpu_seconds = time.monotonic(), time.thread_time()
                with self._log_errors(f"look for {name} jobs"):
                    if keys := kind.list_pending(database):
                        self._enqueue_new_jobs(queues[name], run_job, keys)
                cpu_seconds = time.thread_time() - start_cpu_seconds
                backoff_seconds[name] = min(POLL_BACKOFF_FACTOR * cpu_seconds, MAX_POLL_BACKOFF_SECONDS)
        maintenance.join()
        alerts.join()

    def _enqueue_new_jobs(self, queue: Queue, run_job: Callable[[str, str], None], keys: list[str]) -> None:
        """DBOS detects a duplicate by a unique violation, which PostgreSQL logs. So only absent keys are enqueued."""

        def list_absent_keys() -> list[str]:
            queued = DBOS.list_queued_workflows(queue_name=queue.name, load_input=False, load_output=False)
            queued_keys = {workflow.deduplication_id for workflow in queued}
            return [key for key in keys if key not in queued_keys]

        if list_absent_keys():
            # Another worker may have found the same keys. On SQLite there is no other.
            with contextlib.nullcontext() if self.database.is_sqlite else self.database.write_concurrently("job queue"):
                for key in list_absent_keys():
                    with SetEnqueueOptions(deduplication_id=key, duplication_policy="return-existing"):
                        queue.enqueue(run_job, queue.name, key)

    def _run_maintenance(self) -> None:
        logged_head, logged_at = ChainHead(), -math.inf
        while not self.stopping.wait(HEARTBEAT_INTERVAL_SECONDS):
            with self._log_errors("send the heartbeat and seal the audit trail"):
                send_heartbeat(self.database, self.id, DBOS.recover_workflows)
                seal_pending(self.database)
                head = _load_file_head(self.database)
                # A copy of the head outside the data directory, for `trajecta audit verify --head`.
                if head != logged_head and time.monotonic() - logged_at > SEAL_LOG_INTERVAL_SECONDS:
                    log.info("audit trail sealed", entry=head.entry, seal=head.seal)
                    logged_head, logged_at = head, time.monotonic()

    def _run_with_retries(self, kind: JobKind, key: str) -> None:
        for _ in range(MAX_ATTEMPTS):
            failure = run_in_child(kind.run, key, self.database.settings, kind.niceness, self.stopping)
            if failure == OUTAGE:
                self.stopping.wait(OUTAGE_RETRY_SECONDS)
            # After an outage or a shutdown the job is still pending, and is enqueued again.
            if failure in (None, OUTAGE) or self.stopping.is_set():
                return
        kind.abandon(self.database, key, f"The job stopped {MAX_ATTEMPTS} times ({failure}). See the log.")
