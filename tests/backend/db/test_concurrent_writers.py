"""On PostgreSQL, writers of different patients overlap, and work that spans patients stays correct."""

import contextlib
import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, text

from harness.alerts import add_subscription, run_webhook_receiver
from harness.service import wait_until
from tests.support.records import add_visit, get_values, list_patient_ids
from trajecta.alerts.dispatcher import deliver_due_alerts
from trajecta.audit.chain import seal_pending, verify_chain
from trajecta.audit.tables import audit_entries
from trajecta.db.database import open_database
from trajecta.jobs import worker
from trajecta.operations.backup import create_backup
from trajecta.patients import writes
from trajecta.patients.locks import lock_patients
from trajecta.patients.schemas import RowBody
from trajecta.patients.tables import writes as writes_table
from trajecta.records.record import Write
from trajecta.worklist.tables import raised_flags

pytestmark = pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
WRITE = Write("api", "tests", "tests")


def build_row(patient_id, **visit):
    return RowBody(**visit).to_row(patient_id)


def count_waiting_sessions(database):
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
    with database.read() as connection:
        return connection.scalar(text(query))


@pytest.fixture
def database(settings):
    with contextlib.closing(open_database(settings.model_copy(update={"public_url": "https://example.org"}))) as opened:
        yield opened


@pytest.fixture
def executor():
    with ThreadPoolExecutor(12) as pool:
        yield pool


@pytest.fixture
def suspend_visit(database, executor, monkeypatch):
    """Return a context manager. During its block, a visit is staged and locked but not yet published."""
    is_staged, may_publish = threading.Event(), threading.Event()
    stage_inserts = writes.stage_inserts

    def stage_and_wait(*arguments):
        monkeypatch.setattr(writes, "stage_inserts", stage_inserts)
        stage_inserts(*arguments)
        is_staged.set()
        assert may_publish.wait(60)

    @contextlib.contextmanager
    def suspend_request(api, patient_id, headers=None, **visit):
        monkeypatch.setattr(writes, "stage_inserts", stage_and_wait)
        request = executor.submit(api.post, f"/patients/{patient_id}/visits", json=visit, headers=headers)
        assert is_staged.wait(60)
        try:
            yield request
        finally:
            may_publish.set()
        assert request.result().status_code == 201

    return suspend_request


def test_a_later_writer_commits_first_and_the_feed_and_audit_trail_miss_neither(api, database, suspend_visit):
    with suspend_visit(api, "SLOW", years_since_surgery=1, psa_ng_ml=5):
        add_visit(api, "FAST", years_since_surgery=1, psa_ng_ml=6)
        first = api.get("/changes").json()
        seal_pending(database)
    second = api.get("/changes", params={"cursor": first["cursor"]}).json()
    assert [{item["patient_id"] for item in page["items"]} for page in (first, second)] == [{"FAST"}, {"SLOW"}]
    verify_chain(database)
    with database.read() as connection:
        assert connection.execute(select(writes_table.c["id", "revision"]).order_by("id")).all() == [(1, 2), (2, 1)]
        assert set(connection.scalars(select(audit_entries.c.revision))) == {None, 1, 2}


def test_two_clients_create_one_patient_once(api, database, executor, suspend_visit):
    with suspend_visit(api, "P1", age_years=8, height_cm=126):
        requests = [
            executor.submit(api.post, "/patients/P1/visits", json={"age_years": 8, "height_cm": 126}),
            executor.submit(api.post, "/patients", json={"patient_id": "P1"}),
        ]
        wait_until(lambda: count_waiting_sessions(database) == 2)
    assert (requests[0].result().json()["outcome"], requests[1].result().status_code) == ("unchanged", 409)
    assert (list_patient_ids(api), get_values(api)) == (["P1"], [126])


def test_one_idempotency_key_is_claimed_once(api, database, executor, suspend_visit):
    headers, visit = {"Idempotency-Key": "once"}, {"age_years": 8, "height_cm": 126}
    with suspend_visit(api, "P1", headers, **visit) as original:
        repeated, other = (
            executor.submit(api.post, f"/patients/{name}/visits", json=visit, headers=headers) for name in ("P1", "P2")
        )
        wait_until(lambda: count_waiting_sessions(database) == 2)
        assert api.post("/patients/P3/visits", json=visit, headers={"Idempotency-Key": "other"}).status_code == 201
    assert (repeated.result().json(), other.result().status_code) == (original.result().json(), 422)
    assert list_patient_ids(api) == ["P1", "P3"]


def test_a_merged_id_takes_its_survivors_lock(api, database, executor, suspend_visit):
    for patient_id in ("P1", "OLD"):
        add_visit(api, patient_id, age_years=8, height_cm=126)
    api.post("/patients/P1/merges", json={"duplicate_id": "OLD", "reason": "same child"}).raise_for_status()
    with suspend_visit(api, "P1", age_years=9, height_cm=132):
        request = executor.submit(add_visit, api, "OLD", age_years=9, height_cm=132)
        wait_until(lambda: count_waiting_sessions(database) == 1)
    assert (request.result()["outcome"], get_values(api)) == ("unchanged", [126, 132])


@pytest.mark.parametrize(
    ("path", "body", "expected_values"),
    [
        ("/patients/P2/merges", {"duplicate_id": "P1", "reason": "same child"}, {"P2": [120, 126, 132]}),
        ("/erasures", {"patient_id": "P1", "confirm_patient_id": "P1"}, {"P2": [120]}),
    ],
)
def test_a_merge_or_erasure_includes_a_visit_in_progress(
    api, database, executor, suspend_visit, path, body, expected_values
):
    add_visit(api, "P1", age_years=8, height_cm=126)
    add_visit(api, "P2", age_years=7, height_cm=120)
    with suspend_visit(api, "P1", age_years=9, height_cm=132):
        request = executor.submit(api.post, path, json=body)
        wait_until(lambda: count_waiting_sessions(database) == 1)
    request.result().raise_for_status()
    assert {patient_id: get_values(api, patient_id) for patient_id in list_patient_ids(api)} == expected_values


def test_a_visit_is_refused_if_its_patient_left_the_scope_while_it_waited(create_client, database, executor):
    admin, north = create_client("admin"), create_client("clinician", centres=["North"])
    add_visit(north, age_years=8, height_cm=126)
    with database.write_concurrently() as connection:
        lock_patients(connection, ["P1"])
        request = executor.submit(north.post, "/patients/P1/visits", json={"age_years": 9, "height_cm": 132})
        wait_until(lambda: count_waiting_sessions(database) == 1)
        writes.write_rows(connection, [build_row("P1", centre="South")], WRITE._replace(channel="amendment"))
    assert (request.result().status_code, list_patient_ids(north), get_values(admin)) == (422, [], [126])


def test_changing_an_unlocked_patient_raises(database):
    with pytest.raises(RuntimeError, match="lock_patients"), database.write_concurrently() as connection:
        lock_patients(connection, ["P1"])
        writes.write_rows(connection, [build_row("P2", age_years=8, height_cm=126)], WRITE)


def test_ids_of_exclusive_writers_and_erased_patients_are_skipped(api, database):
    rows = [build_row(f"M{number}", age_years=8, height_cm=126, weight_kg=25) for number in range(30)]
    with database.write() as connection:
        writes.write_rows(connection, rows, WRITE)
    api.post("/erasures", json={"patient_id": "M29", "confirm_patient_id": "M29"}).raise_for_status()
    visit = add_visit(api, age_years=8, height_cm=126)
    assert (api.get("/patients/P1").json()["id"], visit["id"], visit["version"]) == (31, 31, 61)


def test_mixed_writers_lose_and_repeat_nothing(api, database, executor, tmp_path):
    """Visits race with an import and its undo, backups, and two each of feed consumers, sealers and dispatchers."""
    patient_ids, is_done = [f"P{number}" for number in range(6)], threading.Event()

    def post_visits(client_index):
        for patient_id in patient_ids[:: 1 if client_index % 2 else -1]:
            add_visit(api, patient_id, years_since_surgery=1 + client_index, psa_ng_ml=1 + client_index)

    def import_and_undo():
        rows = "".join(f"{patient_id},0.5,0.01\n" for patient_id in [*patient_ids, "IMPORTED"])
        upload = api.post("/imports", files={"file": f"patient_id,years_since_surgery,psa_ng_ml\n{rows}"}).json()
        for step in ("commit", "undo"):
            api.post(f"/imports/{upload['id']}/{step}").raise_for_status()

    def follow_feed():
        ids, cursor, is_last = [], "0-0", False
        while not is_last:
            is_last = is_done.wait(0.02)
            page = api.get("/changes", params={"cursor": cursor}).json()
            ids, cursor = ids + [item["id"] for item in page["items"]], page["cursor"]
            seal_pending(database)
            deliver_due_alerts(database, destination["id"])
        return ids, cursor

    with run_webhook_receiver() as receiver:
        destination = add_subscription(api, api, receiver.url, min_severity="review")
        consumers = [executor.submit(follow_feed) for _ in range(2)]
        tasks = [executor.submit(post_visits, index) for index in range(4)]
        tasks += executor.submit(import_and_undo), executor.submit(create_backup, database, tmp_path / "backup")
        try:
            for task in tasks:
                task.result()
        finally:
            is_done.set()
        followed = [consumer.result() for consumer in consumers]
        rows = api.get("/worklist", params={"sort": "patient_id"}).json()["items"]
        deliver_due_alerts(database, destination["id"])
    assert [(row["patient_id"], row["value"]) for row in rows] == [(patient_id, 4) for patient_id in patient_ids]
    assert [get_values(api, patient_id) for patient_id in patient_ids] == [[1, 2, 3, 4]] * len(patient_ids)
    verify_chain(database)
    with database.read() as connection:
        flag_ids = connection.scalars(select(raised_flags.c.id).order_by("id")).all()
        revisions = set(connection.scalars(select(writes_table.c.revision)))
        assert revisions <= set(connection.scalars(select(audit_entries.c.revision)))
    for ids, cursor in followed:
        assert ids + [item["id"] for item in api.get("/changes", params={"cursor": cursor}).json()["items"]] == flag_ids
    assert len(flag_ids) >= len(patient_ids)
    assert list(Counter(headers["webhook-id"] for headers, _ in receiver.requests).values()) == [1] * len(flag_ids)
    with contextlib.closing(sqlite3.connect(tmp_path / "backup")) as backup:
        assert backup.execute("PRAGMA foreign_key_check").fetchall() == []


def test_a_running_job_is_not_enqueued_again(database, postgresql, monkeypatch):
    polls, runs, may_finish = [], [], threading.Event()
    kind = worker.JobKind(lambda _: polls.append(None) or ["key"], print, print)
    monkeypatch.setattr(worker, "JOB_KINDS", {"test": kind})
    monkeypatch.setattr(worker, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(worker._Worker, "_run_with_retries", lambda *job: runs.append(job) or may_finish.wait(60))
    log = postgresql.directory / "log"
    log_size = len(log.read_text())
    with worker.run_worker(database):
        wait_until(lambda: len(polls) > 5 and runs)
        may_finish.set()
    assert "duplicate key" not in log.read_text()[log_size:]
