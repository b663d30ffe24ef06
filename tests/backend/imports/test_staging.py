"""A commit is atomic under concurrent writes, cancellation and crashes."""

import subprocess

import pytest
from sqlalchemy import func, select

from harness.service import TRAJECTA, build_environment, issue_token, run_server, run_trajecta, wait_until
from tests.support.commands import invoke_trajecta
from tests.support.files import import_file, read_export, upload_file
from trajecta.core.errors import ConflictError
from trajecta.imports import pipeline, service, staging
from trajecta.patients.tables import observations, patients, visits
from trajecta.tabular.options import Options


def format_registry_csv(patient_count, visit_count=1, value=80, padding=0):
    rows = (f"P{i},{10 + j},{value},{'x' * padding}\n" for i in range(patient_count) for j in range(visit_count))
    return "patient_id,age_years,fev1_pct,note\n" + "".join(rows)


def count_rows(database, *tables):
    with database.read() as connection:
        return [connection.scalar(select(func.count()).select_from(table)) for table in tables]


@pytest.fixture
def commit_interleaved(database, tmp_path, monkeypatch):
    """Commit one patient per batch, and run concurrent_write between building and staging the second batch."""
    monkeypatch.setattr(staging, "ROW_BATCH_SIZE", 1)
    insert_batch = staging.insert_batch

    def commit_file(content, concurrent_write=lambda: None):
        callbacks = iter([lambda: None, concurrent_write])
        monkeypatch.setattr(staging, "insert_batch", lambda *args: (next(callbacks, int)(), insert_batch(*args))[1])
        (path := tmp_path / "visits.csv").write_text(content)
        plan = pipeline.plan_import(database, [path], Options(), None, "tests")
        service.commit_files(database, [path], Options(), plan, False, lambda _: None)
        return plan.reporter.build_report()

    return commit_file


@pytest.mark.both_databases
@pytest.mark.parametrize("id_gap", [0, 200])
def test_concurrently_entered_visit_is_not_duplicated(api, commit_interleaved, monkeypatch, id_gap):
    monkeypatch.setattr(staging, "ID_GAP", id_gap)

    def enter_visits():
        assert read_export(api) == []
        for patient_id in ("P0", "P1", "P2", "X", "Y", "Z"):
            api.post(f"/patients/{patient_id}/visits", json={"age_years": 10, "fev1_pct": 80}).raise_for_status()

    report = commit_interleaved(format_registry_csv(5), enter_visits)
    assert (report.rows.unchanged, report.rows.new, report.new_patients) == (3, 2, 2)
    assert sorted(row["patient_id"] for row in read_export(api)) == ["P0", "P1", "P2", "P3", "P4", "X", "Y", "Z"]


@pytest.mark.both_databases
def test_concurrent_correction_is_not_superseded(api, commit_interleaved):
    import_file(api, format_registry_csv(3))

    def correct_values():
        for patient_id in ("P0", "P1"):
            [observation] = api.get(f"/patients/{patient_id}/visits").json()["items"][0]["observations"]
            api.patch(f"/observations/{observation['id']}", json={"value": 70, "reason": "retested"}).raise_for_status()

    commit_interleaved(format_registry_csv(3, value=81), correct_values)
    assert [(row["patient_id"], row["value"]) for row in read_export(api)] == [
        ("P0", "70.0"), ("P0", "81.0"), ("P1", "70.0"), ("P1", "81.0"), ("P2", "81.0"),
    ]  # fmt: skip


@pytest.mark.both_databases
def test_rejected_last_row_removes_staged_rows(database, commit_interleaved):
    assert commit_interleaved(format_registry_csv(4) + "P9,10,999,\n").rows.refused == 1
    assert count_rows(database, patients, visits, observations) == [0, 0, 0]


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
def test_commit_refreshes_postgresql_statistics(database, commit_interleaved):
    commit_interleaved(format_registry_csv(5, 3))
    query = "SELECT reltuples FROM pg_class WHERE relname = 'observations'"
    with database.read() as connection:
        assert connection.exec_driver_sql(query).scalar() == 15


def test_rows_under_both_ids_of_a_merged_patient(api, commit_interleaved):
    for patient_id in ("P0", "P3"):
        api.post("/patients", json={"patient_id": patient_id}).raise_for_status()
    api.post("/patients/P0/merges", json={"duplicate_id": "P3", "reason": "one person"}).raise_for_status()
    commit_interleaved(format_registry_csv(3) + "P3,11,75,\n")
    assert [row["value"] for row in read_export(api) if row["patient_id"] == "P0"] == ["80.0", "75.0"]


@pytest.mark.both_databases
def test_subprocess_stores_all_batches_with_concurrent_entry(api, database, commit_interleaved, monkeypatch):
    monkeypatch.setattr(staging, "MIN_SUBPROCESS_ROWS", 0)
    build_batch = staging.StagedImport._build_batch

    def build_batch_then_enter_visit(self, rows):
        batch = build_batch(self, rows)
        if "P7" in rows:
            api.post("/patients/P7/visits", json={"age_years": 10, "fev1_pct": 80}).raise_for_status()
        return batch

    monkeypatch.setattr(staging.StagedImport, "_build_batch", build_batch_then_enter_visit)
    report = commit_interleaved(format_registry_csv(30, 2))
    assert (report.rows.unchanged, report.rows.new) == (1, 59)
    stored = sorted((row["patient_id"], row["age_years"]) for row in read_export(api))
    assert stored == sorted((f"P{i}", age) for i in range(30) for age in ("10.0", "11.0"))


def test_import_cancelled_during_subprocess_insert_stores_nothing(api, database, commit_interleaved, monkeypatch):
    monkeypatch.setattr(staging, "MIN_SUBPROCESS_ROWS", 0)
    build_batch = staging.StagedImport._build_batch

    def discard_then_build_batch(self, rows):
        if "P2" in rows:
            wait_until(lambda: count_rows(database, observations)[0])
            api.delete("/imports/1").raise_for_status()
        return build_batch(self, rows)

    monkeypatch.setattr(staging.StagedImport, "_build_batch", discard_then_build_batch)
    with pytest.raises(ConflictError, match="An admin stopped"):
        commit_interleaved(format_registry_csv(5))
    assert count_rows(database, patients, visits, observations) == [0, 0, 0]


@pytest.mark.parametrize("patient_count", [5000, staging.MIN_SUBPROCESS_ROWS // 10])
def test_killed_command_stores_nothing_and_next_import_deletes_staged_rows(
    api, database, settings, tmp_path, patient_count
):
    (path := tmp_path / "registry.csv").write_text(format_registry_csv(patient_count, 20))
    with subprocess.Popen(
        [TRAJECTA, "import", path], env=build_environment(settings), stdout=subprocess.PIPE
    ) as process:
        wait_until(lambda: count_rows(database, observations)[0])
        process.kill()
        # stdout closes only after every process of the import has exited.
        assert process.communicate(timeout=60)[0] == b""
    assert read_export(api) == [] and api.get("/patients").json()["items"] == []
    import_file(api, format_registry_csv(2))
    assert count_rows(database, patients, visits, observations) == [2, 2, 2]
    assert [import_body["status"] for import_body in api.get("/imports").json()["items"]] == ["committed", "failed"]


def test_large_import_job_resumes_after_server_is_killed(api, database, settings):
    settings = settings.model_copy(update={"fit_quiet_seconds": 3600})
    with run_server(settings) as server, server.create_client(issue_token(database, "admin")) as client:
        import_body = upload_file(client, format_registry_csv(5000, 20, padding=50))
        assert import_body["status"] == "previewing"
        assert client.post(f"/imports/{import_body['id']}/commit").json()["status"] == "committing"
        wait_until(
            lambda: (
                api.get(f"/imports/{import_body['id']}").json()["progress"] and count_rows(database, observations)[0]
            )
        )
        server.process.kill()
    assert read_export(api) == []
    with run_server(settings):
        wait_until(lambda: api.get(f"/imports/{import_body['id']}").json()["status"] == "committed", interval_seconds=1)
    assert count_rows(database, patients, visits, observations) == [5000, 100_000, 100_000]


def test_command_stores_nothing_without_skip_refused(api, settings, tmp_path):
    (path := tmp_path / "visits.csv").write_text("Who;date;height_cm\nP1;03.04.2021;132,5\nP2;03.04.2021;1320\n")
    question_run = invoke_trajecta(settings, "import", path, "--map", "Who=patient_id", check=False)
    assert question_run.returncode == 1 and "--date-order dmy|mdy" in question_run.stderr
    arguments = "import", path, "--map", "Who=patient_id", "--date-order", "dmy"
    rejected_run = run_trajecta(settings, *arguments, check=False)
    assert (
        rejected_run.returncode == 1 and "visits.csv, line 3, column height_cm: 1320 is outside" in rejected_run.stderr
    )
    assert "1 new" in invoke_trajecta(settings, *arguments, "--skip-refused", "--dry-run").stdout
    assert read_export(api) == []
    invoke_trajecta(settings, *arguments, "--skip-refused")
    assert invoke_trajecta(settings, "export").stdout.splitlines()[1:] == ["P1,2021-04-03,,,height_cm,,132.5,,,,,,,,"]
