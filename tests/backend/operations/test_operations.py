import logging
import re
import socket
import subprocess
import threading

import httpx
import pytest
import uvicorn

from harness.service import TRAJECTA, build_environment, issue_token, run_server, run_trajecta, wait_until
from trajecta.app.server import create_app
from trajecta.auth.roles import Role
from trajecta.auth.service import add_user
from trajecta.core.logging import configure_logging
from trajecta.demo.clinic import seed_demo_database
from trajecta.exports import router as exports
from trajecta.visits import service as visits

VISIT = {"age_years": 8.125, "height_cm": 126.75, "name": "Secret Name"}


@pytest.mark.both_databases
def test_processes_that_start_together_migrate_once(settings):
    command = [TRAJECTA, "token", "create", "start", "--role", "viewer"]
    started = [subprocess.Popen(command, env=build_environment(settings), stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [process.wait() for process in started] == [0, 0, 0]


def test_a_served_clinic_is_private_by_default(settings, database):
    add_user(database, "nurse", Role.VIEWER, "a long enough password")
    token = issue_token(database, "admin")
    with run_server(settings) as server, server.create_client(token) as client:
        posted = client.post("/patients/SECRET-ID/visits", json=VISIT)
        client.post("/patients/SECRET-ID/visits", json=VISIT | {"height_cm": 1267.5})
        client.get("/patients/SECRET-ID/no-such-thing")
        wait_until(lambda: any(fit["finished_at"] for fit in client.get("/fits").json()["items"]))
        metrics = client.get(f"{server.url}/metrics").text
        sign_in = {"name": "nurse", "password": "a long enough password"}
        proxied = httpx.post(f"{server.url}/api/v1/sign-in", json=sign_in, headers={"X-Forwarded-Proto": "https"})
        assert httpx.get(f"{server.url}/ready").is_success
        [head] = wait_until(lambda: re.findall(r"entry=(\d+) seal=(\w+)", server.log.read_text())[:1])
    run_trajecta(settings, "audit", "verify", "--head", *head)
    assert posted.headers["Cache-Control"] == "no-store"
    assert "default-src 'none'" in posted.headers["Content-Security-Policy"]
    assert "Secure" in proxied.headers["set-cookie"]
    assert "max-age" in proxied.headers["Strict-Transport-Security"]
    assert 'operation="add_visit",status="201"' in metrics
    assert "trajecta_workers 1.0" in metrics
    jobs = b"".join(path.read_bytes() for path in settings.data_dir.glob("jobs.sqlite*")).decode("latin-1")
    assert "fit finished" in server.log.read_text()
    for text in (server.log.read_text(), metrics, jobs):
        assert not any(secret in text for secret in ("SECRET-ID", "Secret Name", "126.75", "1267.5"))
    # The lock file is empty, and was made here by the tests' own process.
    shared = [path.name for path in settings.data_dir.rglob("*") if path.stat().st_mode & 0o077]
    assert set(shared) <= {"trajecta.sqlite.lock"}


def test_exception_leaks_no_data_to_the_response_or_the_log(api, monkeypatch, capsys):
    def raise_error(connection, rows, write):
        raise ValueError(rows)

    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging()
    monkeypatch.setattr(visits, "write_rows", raise_error)
    response = api.post("/patients/SECRET-ID/visits", json=VISIT)
    logged = capsys.readouterr().err
    assert (response.status_code, "error=ValueError" in logged) == (500, True)
    assert "SECRET-ID" not in response.text + logged


def test_truncated_download_is_an_error(database, api, monkeypatch, capsys):
    def fail_midway(*_):
        yield "patient_id,date\n"
        raise OSError("SECRET-ID")

    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging()
    monkeypatch.setattr(exports, "export_csv", fail_midway)
    server = uvicorn.Server(uvicorn.Config(create_app(database), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/v1/exports/observations"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with pytest.raises(httpx.RemoteProtocolError):
                httpx.get(url, headers={"Authorization": api.headers["Authorization"]}, timeout=60)
        finally:
            server.should_exit = True
            thread.join()
    logged = capsys.readouterr().err
    assert "error=OSError" in logged and "SECRET-ID" not in logged


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
def test_a_dead_workers_job_is_taken_over(settings, database, api):
    def fit():
        return next(iter(api.get("/fits").json()["items"]), {})

    seed_demo_database(database, {"growth": 300}, seed=4)
    with subprocess.Popen([TRAJECTA, "worker"], env=build_environment(settings)) as first:
        try:
            wait_until(lambda: fit().get("status") == "running")
        finally:
            first.kill()
    assert fit()["status"] == "running"
    with subprocess.Popen([TRAJECTA, "worker"], env=build_environment(settings)) as second:
        try:
            wait_until(lambda: fit()["live"], interval_seconds=1)
        finally:
            second.terminate()
    assert fit()["id"] == 1


def test_doctor_reports_each_problem_with_its_fix(settings):
    settings.data_dir.mkdir()
    settings.data_dir.chmod(0o755)
    doctor = run_trajecta(settings, "doctor", check=False)
    assert doctor.returncode == 1
    assert "chmod 700" in doctor.stdout
    assert "trajecta user add" in doctor.stdout
