"""Installation faults are reported with their cause, and settings and patient data go where they belong."""

import asyncio
import contextlib
import subprocess
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from ruamel.yaml import YAML
from sqlalchemy import insert

from harness.service import (
    TRAJECTA,
    build_environment,
    find_free_port,
    issue_token,
    run_server,
    run_trajecta,
    wait_until,
)
from tests.releases.store import create_client
from tests.support.commands import invoke_trajecta
from tests.support.records import add_visit, get_values
from trajecta.audit.chain import get_key_path, seal_pending
from trajecta.audit.service import record_access
from trajecta.core.settings import Settings
from trajecta.db.base import get_utc_now
from trajecta.db.database import open_database
from trajecta.fits.tables import fits
from trajecta.jobs.heartbeat import list_active_workers
from trajecta.operations.doctor import check_installation
from trajecta_models.inference import cmdstan, conda


def create_cmdstan_directory(directory, version):
    (directory / "bin").mkdir(parents=True)
    (directory / "bin" / "stanc").touch()
    (directory / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    return directory


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
def test_worker_without_the_create_privilege_exits_with_the_cause(settings, database):
    role = f"role_{uuid.uuid4().hex}"
    with psycopg.connect(settings.database_url) as connection:
        connection.execute(f"CREATE ROLE {role} LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    restricted = settings.model_copy(update={"database_url": settings.database_url.replace("postgres@", f"{role}@")})
    worker = subprocess.run(
        [TRAJECTA, "worker"], env=build_environment(restricted), capture_output=True, text=True, timeout=90
    )
    assert worker.returncode == 1 and "Traceback" not in worker.stderr
    assert "Error: The worker cannot start: permission denied for database" in worker.stderr
    with database.read() as connection:
        assert list_active_workers(connection) == []


def test_doctor_reports_the_database_encoding_and_an_old_cmdstan(postgresql, settings, tmp_path, monkeypatch):
    name = f"ascii_{uuid.uuid4().hex}"
    with psycopg.connect(postgresql.get_url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0")
    monkeypatch.setenv("CMDSTAN", str(create_cmdstan_directory(tmp_path / "cmdstan", "2.26.1")))
    doctor = run_trajecta(settings.model_copy(update={"database_url": postgresql.get_url(name)}), "doctor", check=False)
    assert (doctor.returncode, doctor.stderr) == (1, "")
    assert "encoding SQL_ASCII, which Trajecta cannot read" in doctor.stdout
    assert "CmdStan 2.26, which is too old" in doctor.stdout
    prepare = run_trajecta(settings, "prepare", check=False)
    assert prepare.returncode == 1 and prepare.stderr.startswith("Error: CMDSTAN=")


def test_a_latin1_database_opens(postgresql, settings):
    name = f"latin1_{uuid.uuid4().hex}"
    with psycopg.connect(postgresql.get_url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")
    with contextlib.closing(
        open_database(settings.model_copy(update={"database_url": postgresql.get_url(name)}))
    ) as database:
        add_visit(create_client(database), "Zoë", age_years=8, height_cm=126)
        assert get_values(create_client(database), "Zoë") == [126]


def test_doctor_reports_a_missing_audit_key_and_does_not_replace_it(settings, database):
    record_access(database, "tests", "read", "read_patient", ())
    seal_pending(database)
    get_key_path(database).unlink()
    assert "audit.key is missing" in dict(check_installation(settings))["Audit trail"]
    assert not get_key_path(database).exists()


@pytest.mark.parametrize(("diagnostics", "is_problem"), [(None, True), ({"holdout_patients": 20.0}, False)])
def test_doctor_does_not_report_a_fit_that_was_rejected_on_held_out_visits(settings, database, diagnostics, is_problem):
    fit = {"job": "1", "programme": "prostate", "model": "gompertz", "status": "failed", "live": False}
    with database.write() as connection:
        connection.execute(
            insert(fits).values(requested_at=get_utc_now(), finished_at=get_utc_now(), diagnostics=diagnostics, **fit)
        )
    assert bool(dict(check_installation(settings))["Fits"]) == is_problem


def test_old_cmdstan_in_the_home_directory_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CMDSTAN", "")
    create_cmdstan_directory(tmp_path / ".cmdstan" / "cmdstan-2.26.1", "2.26.1")
    assert cmdstan.find_existing_cmdstan() is None
    expected = create_cmdstan_directory(tmp_path / ".cmdstan" / "cmdstan-2.40.0", "2.40.0")
    assert cmdstan.find_existing_cmdstan() == expected


def test_installation_without_network_names_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(conda, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(conda, "CHANNEL", f"http://127.0.0.1:{find_free_port()}/channel")
    with pytest.raises(conda.InstallationError, match=r"(?s)Cannot install cmdstan 2\.39.*network") as raised:
        conda.ensure_package("cmdstan", "2.39")
    assert type(raised.value.__cause__).__name__ == "GatewayError"
    assert not (tmp_path / "cmdstan-2.39" / ".complete").exists()


def test_installation_works_inside_a_running_event_loop(tmp_path, monkeypatch):
    async def create_prefix(_, prefix):
        prefix.mkdir()

    async def run_notebook_cell():
        return conda.ensure_package("cmdstan", "2.39")

    monkeypatch.setattr(conda, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(conda, "_solve_and_install", create_prefix)
    with ThreadPoolExecutor(1) as executor:
        assert (executor.submit(asyncio.run, run_notebook_cell()).result() / ".complete").exists()


def test_compose_passes_the_env_file_to_web_and_worker():
    services = YAML(typ="safe").load(Path(__file__).parents[3] / "docker-compose.yml")["services"]
    for name in ("web", "worker"):
        assert [file["path"] for file in services[name]["env_file"]] == [".env"]
        # `build_environment` takes precedence over `env_file`.
        fixed = {key: value for key, value in services[name]["environment"].items() if "${" not in value}
        assert fixed == {"TRAJECTA_DATA_DIR": services[name]["volumes"][0].partition(":")[2]}


def test_upload_is_spooled_in_the_data_directory(settings, database):
    was_inspected = threading.Event()

    def generate_body():
        yield b'--b\r\nContent-Disposition: form-data; name="file"; filename="visits.csv"\r\n\r\n'
        yield b"patient_id,age_years,height_cm,note\n" + (b"P1,8,120," + b"x" * 990 + b"\n") * 2000
        was_inspected.wait(60)
        yield b"\r\n--b--\r\n"

    def find_spooled_files():
        with contextlib.suppress(FileNotFoundError):
            links = [link for link in Path(f"/proc/{server.process.pid}/fd").iterdir() if int(link.name) > 2]
            return [link.readlink() for link in links if link.stat().st_nlink == 0 and link.stat().st_size > 10**6]

    token = issue_token(database, "admin")
    with run_server(settings) as server, server.create_client(token) as client, ThreadPoolExecutor(1) as executor:
        headers = {"Content-Type": "multipart/form-data; boundary=b"}
        upload = executor.submit(client.post, "/imports", content=generate_body(), headers=headers)
        try:
            [spooled_file] = wait_until(find_spooled_files, 60)
        finally:
            was_inspected.set()
        assert spooled_file.is_relative_to(settings.data_dir)
        assert upload.result().status_code == 201


def test_jobs_run_after_an_erasure_has_emptied_the_scratch_directory():
    # A short path, since a long one would keep the fork server's socket out of the data directory anyway.
    with tempfile.TemporaryDirectory() as directory:
        settings = Settings(data_dir=Path(directory) / "data")
        token = invoke_trajecta(settings, "token", "create", "tests", "--role", "admin").stdout.strip()
        with run_server(settings) as server, server.create_client(token) as client:
            client.post("/patients", json={"patient_id": "P1"}).raise_for_status()
            wait_until(lambda: (settings.data_dir / "jobs.sqlite").exists())
            assert client.post("/erasures", json={"patient_id": "P1", "confirm_patient_id": "P1"}).status_code == 204
            invoke_trajecta(settings, "simulate", "--programme", "prostate", "--patients", 40, "--out", directory)
            invoke_trajecta(settings, "import", Path(directory) / "visits.csv")
            wait_until(lambda: client.get("/fits").json()["items"], 60)
            wait_until(lambda: client.get("/fits").json()["items"][-1]["status"] not in ("queued", "running"), 60)
            assert client.get("/fits").json()["items"][-1]["diagnostics"]
