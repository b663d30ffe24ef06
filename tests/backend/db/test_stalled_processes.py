"""A process that is paused with SIGSTOP while it holds a lock must not make other processes hang."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import psycopg
import pytest
from sqlalchemy import select

from harness.service import build_environment, issue_token, run_server, run_trajecta, wait_until
from tests.support.records import add_visit, get_values, list_patient_ids
from trajecta.db.advisory_lock import _LOCK_KEY
from trajecta.db.database import Database, is_outage
from trajecta.jobs.child import wait_for_exit
from trajecta.jobs.tables import workers
from trajecta_models.core.locks import HeartbeatFileLock, LockTimeout

VISIT = {"age_years": 8, "height_cm": 126}
SHORT_STALL_TIMEOUT_SECONDS = 2
uses_short_timeouts = pytest.mark.usefixtures("shorten_timeouts")
on_postgresql = pytest.mark.parametrize("settings", ["postgresql"], indirect=True)

WRITER_SCRIPT = """
import contextlib, sys
from trajecta.db.database import open_database
from trajecta.core.settings import Settings
from trajecta_models.core import locks
lazy from trajecta.patients.locks import lock_patients, lock_revision

locks.HEARTBEAT_INTERVAL_SECONDS = 0.1
database = open_database(Settings())
begin = database.write_concurrently if "patient" in sys.argv else database.write
with begin() as connection, contextlib.ExitStack() as stack:
    if "patient" in sys.argv:
        lock_patients(connection, ["P1"])
    if "revision" in sys.argv:
        lock_revision(connection)
    connection.exec_driver_sql("INSERT INTO workers VALUES ('writer', '2020-01-01 00:00:00.000000')")
    if "copy" in sys.argv:
        stack.enter_context(connection.connection.cursor().copy("COPY workers FROM STDIN"))
    print("locked", flush=True)
    sys.stdin.readline()
"""


@pytest.fixture
def shorten_timeouts(monkeypatch):
    for module in ("trajecta_models.core.locks", "trajecta.db.advisory_lock", "trajecta.db.database"):
        monkeypatch.setattr(f"{module}.STALL_TIMEOUT_SECONDS", SHORT_STALL_TIMEOUT_SECONDS)
    monkeypatch.setattr("trajecta_models.core.locks._MIN_WAIT_SECONDS", 0.5)
    monkeypatch.setattr("trajecta_models.core.locks.HEARTBEAT_INTERVAL_SECONDS", 0.1)


@contextlib.contextmanager
def start_writer(settings, *arguments):
    """Start a process that holds the write lock until it reads a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", WRITER_SCRIPT, *arguments]
    with subprocess.Popen(command, env=build_environment(settings), **pipes) as process:
        try:
            assert process.stdout.readline() == "locked\n"
            yield process
        finally:
            process.kill()


def resume_writer(process):
    process.send_signal(signal.SIGCONT)
    process.communicate("\n", timeout=60)
    return process.returncode


def get_worker_ids(database):
    with database.read() as connection:
        return connection.scalars(select(workers.c.id)).all()


@on_postgresql
def test_paused_web_process_loses_the_lock_and_does_not_acknowledge_its_write(settings, database, api):
    with (
        run_server(settings) as server,
        server.create_client(issue_token(database, "clinician", "paused")) as client,
        psycopg.connect(settings.database_url) as blocker,
        ThreadPoolExecutor(1) as executor,
    ):
        lost_visit = {"age_years": 9, "height_cm": 132}
        # The table lock suspends the request inside its write transaction.
        blocker.execute("LOCK TABLE observations IN SHARE MODE")
        request = executor.submit(client.post, "/patients/P1/visits", json=lost_visit)
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'observations'::regclass"
        wait_until(lambda: blocker.execute(waiting).fetchone()[0])
        server.process.send_signal(signal.SIGSTOP)
        try:
            blocker.rollback()
            add_visit(api, **VISIT)
            assert api.get("http://testserver/ready").status_code == 200
            assert [row["patient_id"] for row in api.get("/worklist").json()["items"]] == ["P1"]
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert (request.result().status_code, get_values(api)) == (503, [126])
        assert client.post("/patients/P1/visits", json=lost_visit).status_code == 201
        assert httpx.get(f"{server.url}/ready").status_code == 200


@on_postgresql
@uses_short_timeouts
def test_process_paused_during_copy_loses_the_lock(settings, database, api):
    with start_writer(settings, "copy") as writer:
        writer.send_signal(signal.SIGSTOP)
        add_visit(api, **VISIT)
        assert (resume_writer(writer), get_worker_ids(database)) == (1, [])


@on_postgresql
@uses_short_timeouts
def test_process_paused_with_a_patient_lock_delays_only_that_patient(settings, database, api):
    with start_writer(settings, "patient") as writer, psycopg.connect(settings.database_url) as observer:
        writer.send_signal(signal.SIGSTOP)
        add_visit(api, "P2", **VISIT)
        assert api.get("/worklist").json()["total"] == 1
        assert observer.execute("SELECT count(*) FROM pg_locks WHERE relation = 'workers'::regclass").fetchone() == (1,)
        add_visit(api, "P1", **VISIT)
        assert (resume_writer(writer), get_worker_ids(database)) == (1, [])


@on_postgresql
@uses_short_timeouts
@pytest.mark.parametrize("signal_number", [signal.SIGSTOP, signal.SIGKILL])
def test_process_that_stops_while_it_publishes_leaves_no_gap(settings, database, api, signal_number):
    add_visit(api, "P2", **VISIT)
    with start_writer(settings, "patient", "revision") as writer:
        writer.send_signal(signal_number)
        assert api.get("/worklist").json()["total"] == 1
        add_visit(api, "P3", **VISIT)
    assert (api.get("/patients/P3").json()["version"], get_worker_ids(database)) == (2, [])


@on_postgresql
@uses_short_timeouts
def test_stalled_holder_of_a_role_that_cannot_be_signalled_causes_an_error(settings):
    url = settings.database_url.replace("postgres@", "unprivileged@")
    with (
        psycopg.connect(settings.database_url, autocommit=True, application_name="trajecta-writer old 0") as holder,
        contextlib.closing(Database(settings.model_copy(update={"database_url": url}))) as database,
    ):
        holder.execute("CREATE ROLE unprivileged LOGIN")
        holder.execute("SELECT pg_advisory_lock(%s)", [_LOCK_KEY])
        with pytest.raises(LockTimeout, match="has not responded"), database.write():
            pass
        with pytest.raises(LockTimeout, match="has not responded"):
            database.check_writable()


@pytest.mark.both_databases
@uses_short_timeouts
def test_running_writer_keeps_the_lock_beyond_the_stall_timeout(settings, database, api):
    with start_writer(settings) as writer:
        with pytest.raises(LockTimeout, match="Timed out"), database.write(SHORT_STALL_TIMEOUT_SECONDS + 0.9):
            pass
        assert api.get("http://testserver/ready").status_code == 200
        assert (resume_writer(writer), get_worker_ids(database)) == (0, ["writer"])


def test_paused_sqlite_writer_causes_503_while_reads_and_backups_continue(settings, database, api, tmp_path):
    add_visit(api, **VISIT)
    with start_writer(settings) as writer, ThreadPoolExecutor(1) as executor:
        writer.send_signal(signal.SIGSTOP)
        backup = executor.submit(run_trajecta, settings, "backup", tmp_path / "backup")
        refused = api.post("/patients/P2/visits", json=VISIT)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
        assert "database write lock and has not responded" in refused.json()["detail"]
        thread_count = threading.active_count()
        assert [api.get("http://testserver/ready").status_code for _ in range(20)] == [503] * 20
        assert threading.active_count() < thread_count + 10
        assert list_patient_ids(api) == ["P1"]
        assert api.get("/worklist").status_code == api.get("/audit").status_code == 200
        backup.result(timeout=60)
        assert (resume_writer(writer), get_worker_ids(database)) == (0, ["writer"])
    with contextlib.closing(sqlite3.connect(tmp_path / "backup")) as copy:
        assert copy.execute("SELECT patient_id FROM patients").fetchall() == [("P1",)]
    assert api.get("http://testserver/ready").status_code == 200
    assert api.post("/patients/P2/visits", json=VISIT).status_code == 201


@uses_short_timeouts
def test_locked_audit_inbox_causes_503_and_no_unrecorded_read(database, api):
    add_visit(api, **VISIT)
    with database.inbox_engine.connect() as inbox, ThreadPoolExecutor(2) as executor:
        inbox.exec_driver_sql("BEGIN IMMEDIATE")
        responses = executor.map(api.get, ["/patients/P1", "http://testserver/ready"])
        assert [response.status_code for response in responses] == [503, 503]
    assert api.get("/patients/P1").status_code == 200


def test_abandoned_waiter_releases_the_file_lock(tmp_path):
    holder, waiter = (HeartbeatFileLock(tmp_path / "lock", "test lock") for _ in range(2))
    with holder.hold_lock(), pytest.raises(LockTimeout, match="test lock"), waiter.hold_lock(0.1):
        pass
    with waiter.hold_lock(30), pytest.raises(LockTimeout), holder.hold_lock(0.1):
        pass


def test_worker_stops_waiting_for_a_paused_job(monkeypatch):
    monkeypatch.setattr("trajecta.jobs.child.STALL_TIMEOUT_SECONDS", 0.2)
    with subprocess.Popen(["sleep", "60"], stdout=subprocess.PIPE) as child, ThreadPoolExecutor(1) as executor:
        try:
            waiting = executor.submit(wait_for_exit, child.pid, child.stdout.fileno(), threading.Event())
            with pytest.raises(TimeoutError):
                waiting.result(timeout=0.5)
            os.kill(child.pid, signal.SIGSTOP)
            waiting.result(timeout=30)
        finally:
            child.kill()


WORKER_SCRIPT = """
import os, subprocess, threading
from trajecta.core.settings import Settings
from trajecta.jobs import child

def run_job(database, key):
    with subprocess.Popen(["sleep", "60"]) as stan:
        print(os.getppid(), os.getpid(), stan.pid, flush=True)

if __name__ == "__main__":
    child.STALL_TIMEOUT_SECONDS = 60
    child.run_in_child(run_job, "1", Settings(), 0, threading.Event())
"""


def test_paused_job_and_its_subprocess_and_fork_server_exit_with_a_killed_worker(settings, tmp_path):
    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    (script := tmp_path / "worker.py").write_text(WORKER_SCRIPT)
    with subprocess.Popen([sys.executable, script], env=build_environment(settings), stdout=subprocess.PIPE) as worker:
        _, job, _ = processes = [psutil.Process(int(pid)) for pid in worker.stdout.readline().split()]
        job.suspend()
        wait_until(lambda: job.status() == psutil.STATUS_STOPPED)
        worker.kill()
    try:
        wait_until(lambda: not any(map(is_alive, processes)), timeout_seconds=30)
    finally:
        for process in filter(is_alive, processes):
            process.kill()


def test_unwrapped_sqlite_error_is_an_outage_only_if_it_is_transient():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        with pytest.raises(sqlite3.OperationalError) as syntax_error:
            connection.execute("SELECT FROM")
        connection.execute("PRAGMA max_page_count = 1")
        with pytest.raises(sqlite3.OperationalError) as full_error:
            connection.execute("CREATE TABLE visits (id)")
    assert (is_outage(syntax_error.value), is_outage(full_error.value)) == (False, True)
