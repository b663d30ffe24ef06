"""While another transaction holds the write lock, the worklist answers at once and includes each acknowledged write."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.backend.programmes.api_helpers import store_rows
from tests.support.records import add_visit
from trajecta.patients.schemas import RowBody
from trajecta.worklist import backlog

pytestmark = pytest.mark.both_databases
NORMAL, RECURRENCE = {"years_since_surgery": 1, "psa_ng_ml": 0.01}, {"years_since_surgery": 2, "psa_ng_ml": 5}


def read_views(client):
    paths = "/worklist", "/worklist?show=attention", "/worklist?ids=P2", "/worklist/summary", "/cohorts/prostate"
    return [client.get(path).json() for path in paths], client.get("/worklist.csv").text


def test_unstored_rows_are_sorted_counted_and_scoped_like_stored_ones(create_client, database):
    api, north = create_client("admin"), create_client("viewer", centres=["North"])
    visits = [add_visit(api, patient_id, centre="North", **NORMAL) for patient_id in ("P1", "P2", "WITHDRAWN")]
    for _ in range(6):  # psycopg prepares a statement after five executions
        assert api.get("/worklist").json()["total"] == 3
    add_visit(api, "P2", **RECURRENCE)
    add_visit(api, "NEW", centre="South", **RECURRENCE)
    api.delete(f"/visits/{visits[-1]['id']}", params={"reason": "wrong patient"}).raise_for_status()
    with database.write():
        while_locked = read_views(api), read_views(north)
        assert api.get("/changes").json()["items"] == []
    pages = [views[0] for views, _ in while_locked]
    assert [[row["value"] for row in page["items"]] for page in pages] == [[5, 5, 0.01], [5, 0.01]]
    assert not any(page["catching_up"] for page in pages)
    assert while_locked == (read_views(api), read_views(north))
    assert {item["patient_id"] for item in api.get("/changes").json()["items"]} == {"P2", "NEW"}


def test_a_backlog_too_large_for_a_request_is_reported(api, database):
    patient_ids = [f"M{number:03}" for number in range(backlog.MAX_REFRESH_IN_REQUEST + 1)]
    add_visit(api, "M000", **NORMAL)
    api.get("/worklist")
    store_rows(database, [RowBody(**RECURRENCE).to_row(patient_id) for patient_id in patient_ids])
    with database.write():
        for query in ({}, {"ids": "M200"}):
            page = api.get("/worklist", params=query).json()
            assert (page["catching_up"], [(row["value"], row["outdated"]) for row in page["items"]]) == (
                True,
                [(5, False)],
            )
        assert api.get("/worklist.csv").status_code == 409


def test_a_write_during_the_refresh_does_not_hide_the_one_before_it(api, monkeypatch):
    add_visit(api, **NORMAL)
    api.get("/worklist")
    add_visit(api, **RECURRENCE)
    store_batch = backlog.store_batch

    def write_then_store(*arguments):
        monkeypatch.undo()
        add_visit(api, years_since_surgery=3, psa_ng_ml=6)
        return store_batch(*arguments)

    monkeypatch.setattr(backlog, "store_batch", write_then_store)
    assert [api.get("/worklist").json()["items"][0]["value"] for _ in range(2)] == [5, 6]


def test_waiting_writers_leave_threads_and_connections_for_reads(api, database):
    add_visit(api, **RECURRENCE)
    writer_count, entered = 62, threading.Semaphore(0)
    write = database.write

    def count_and_write(*arguments):
        entered.release()
        return write(*arguments)

    # As a context manager, the client runs every request on one event loop, as the server does.
    with api, ThreadPoolExecutor(writer_count) as executor, write(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "write", count_and_write)
        patch.setattr("trajecta.web.concurrency.MAX_SLOT_SECONDS", 0.001)
        requests = [executor.submit(add_visit, api, **RECURRENCE) for _ in range(writer_count)]
        assert all(entered.acquire(timeout=20) for _ in requests)
        assert api.get("/worklist").json()["items"][0]["value"] == 5
    assert {request.result()["outcome"] for request in requests} == {"unchanged"}


def test_a_refresh_is_shared_only_with_requests_that_arrived_before_it(api, monkeypatch):
    add_visit(api, **NORMAL)
    arrival_time = time.monotonic()
    api.get("/worklist")
    add_visit(api, **RECURRENCE)
    with monkeypatch.context() as patch:
        patch.setattr(backlog, "get_arrival_time", lambda: arrival_time)
        assert api.get("/worklist").json()["items"][0]["value"] == 0.01
    assert api.get("/worklist").json()["items"][0]["value"] == 5
