import datetime

import pytest
from sqlalchemy import func, select, update

from harness.service import wait_until
from tests.backend.programmes.api_helpers import (
    amend_observation,
    assert_success,
    fit_programme,
    post_visit,
    store_rows,
)
from trajecta.demo.simulation import simulate_programme
from trajecta.forecasting import assessment
from trajecta.jobs.worker import run_worker
from trajecta.patients.schemas import RowBody
from trajecta.patients.tables import writes
from trajecta.patients.writes import undo_write
from trajecta.programmes.prostate import recurrence_rules
from trajecta.programmes.registry import DEFINITIONS
from trajecta.worklist import refresh as rows
from trajecta.worklist import staleness
from trajecta.worklist.backlog import MAX_REFRESH_IN_REQUEST
from trajecta.worklist.jobs import JOB_KEY, abandon_refresh, list_pending_refreshes, run_refresh
from trajecta.worklist.refresh import assess_with_active_fits
from trajecta.worklist.tables import raised_flags, worklist_edition, worklist_rows

LARGE_BACKLOG = MAX_REFRESH_IN_REQUEST + 250


def build_prostate_rows(count, value, years=1):
    return [RowBody(years_since_surgery=years, psa_ng_ml=value).to_row(f"M{number:03}") for number in range(count)]


def get_worklist(api, **selection):
    return assert_success(api.get("/worklist", params=selection))


@pytest.mark.both_databases
def test_a_large_import_is_a_job_and_a_correction_does_not_wait_for_it(api, database):
    entered = post_visit(api, years_since_surgery=1, psa_ng_ml=5)
    assert get_worklist(api)["items"][0]["value"] == 5
    store_rows(database, build_prostate_rows(LARGE_BACKLOG, 0.05))
    amend_observation(api, entered, value=0.05)
    response = get_worklist(api)
    assert (response["catching_up"], [row["value"] for row in response["items"]]) == (True, [0.05])
    assert get_worklist(api, ids="M400")["total"] == 1
    assert api.get("/worklist.csv").status_code == 409

    assert list_pending_refreshes(database) == [JOB_KEY]
    run_refresh(database, JOB_KEY)
    response = get_worklist(api)
    assert (response["total"], response["catching_up"], list_pending_refreshes(database)) == (
        LARGE_BACKLOG + 1,
        False,
        [],
    )


def test_the_remainder_of_a_large_import_is_refreshed_without_the_job(api, database):
    store_rows(database, build_prostate_rows(MAX_REFRESH_IN_REQUEST + 1, 0.3))
    rows.refresh_rows(database, [1], datetime.date.today())
    response = get_worklist(api, show="attention")
    assert (response["total"], response["catching_up"]) == (MAX_REFRESH_IN_REQUEST + 1, False)


def test_the_values_of_an_undone_import_are_never_shown_as_current(api, database):
    store_rows(database, build_prostate_rows(LARGE_BACKLOG, 0.05))
    store_rows(database, build_prostate_rows(LARGE_BACKLOG, 9, years=2))
    run_refresh(database, JOB_KEY)
    with database.write() as connection:
        undo_write(connection, connection.scalar(select(func.max(writes.c.id))), "tests")
    by_id, by_value = (get_worklist(api, sort=sort, order="desc", limit=5)["items"] for sort in ("patient_id", "value"))
    assert {(row["value"], row["outdated"]) for row in by_id} == {(0.05, False)}
    assert {(row["value"], row["outdated"]) for row in by_value} == {(9, True)}


def test_a_slow_refresh_does_not_overwrite_a_newer_row(api, database, monkeypatch):
    entered = post_visit(api, years_since_surgery=1, psa_ng_ml=5)

    def assess_during_write(*arguments):
        monkeypatch.undo()
        amend_observation(api, entered, value=0.05)
        assert get_worklist(api)["items"][0]["value"] == 0.05
        return assess_with_active_fits(*arguments)

    monkeypatch.setattr(rows, "assess_with_active_fits", assess_during_write)
    rows.refresh_rows(database, [1], datetime.date.today())
    assert get_worklist(api)["items"][0]["value"] == 0.05


def test_a_new_fit_changes_the_risks_and_a_batch_gives_what_one_patient_does(api, database):
    cohort = simulate_programme(DEFINITIONS["prostate"], 40, 1, datetime.date.today())
    store_rows(database, [row for man in cohort for row in man.build_rows()])
    before = get_worklist(api, sort="patient_id")["items"]
    sources = [assert_success(api.get("/worklist/summary"))["programmes"][-1]["source"]]
    fit_programme(database, "prostate")
    assert [*sources, assert_success(api.get("/worklist/summary"))["programmes"][-1]["source"]] == ["prior", "fit"]
    after = get_worklist(api, sort="patient_id")["items"]
    assert [row["risk"] for row in before] != [row["risk"] for row in after]
    for key in range(1, 41, 8):
        rows.refresh_rows(database, [key], datetime.date.today())
    assert [row["risk"] for row in get_worklist(api, sort="patient_id")["items"]] == pytest.approx(
        [r["risk"] for r in after]
    )


@pytest.mark.parametrize(
    ("module", "step"),
    [(assessment, "build_case"), (assessment, "forecast_patients"), (recurrence_rules, "get_psa_magnitudes")],
)
def test_rule_exception_is_reported_for_one_patient_only(api, database, monkeypatch, module, step):
    original = getattr(module, step)

    def raise_for_patient(subject, *others):
        if "'M002'" in repr(subject):
            raise ZeroDivisionError
        return original(subject, *others)

    monkeypatch.setattr(module, step, raise_for_patient)
    store_rows(database, build_prostate_rows(5, 0.3))
    first, *others = get_worklist(api)["items"]
    assert (first["patient_id"], first["failed"], first["flags"][0]["rule"]) == ("M002", True, "failed")
    assert [(row["failed"], row["risk"] > 0) for row in others] == [(False, True)] * 4
    assert assert_success(api.get("/patients/M002/assessment"))["programmes"][0]["findings"][0]["rule"] == "failed"


def test_counts_are_recomputed_only_when_they_can_have_changed(api, database):
    def get_counts_and_edition():
        counts = assert_success(api.get("/worklist/summary"))["programmes"][-1]
        with database.read() as connection:
            return counts["patients"], counts["attention"], connection.scalar(select(worklist_edition))

    store_rows(database, build_prostate_rows(2, "<0.03"))
    before = get_counts_and_edition()
    post_visit(api, "M000", years_since_surgery=1.5, psa_ng_ml="<0.03")
    assert get_counts_and_edition() == before
    post_visit(api, "M000", years_since_surgery=2, psa_ng_ml=0.3)
    assert get_counts_and_edition()[:2] == (2, 1)
    assert_success(api.post("/erasures", json={"patient_id": "M000", "confirm_patient_id": "M000"}))
    assert get_counts_and_edition()[:2] == (1, 0)


def test_another_release_recomputes_the_rows(api, database, monkeypatch):
    store_rows(database, build_prostate_rows(1, 0.05))
    get_worklist(api)
    with database.write() as connection:
        connection.execute(update(worklist_rows).values(value_text="by older rules"))
    assert get_worklist(api)["items"][0]["value_text"] == "by older rules"
    monkeypatch.setattr(staleness, "_RELEASE", "the next")
    assert get_worklist(api)["items"][0]["value_text"] == "0.05 ng/mL"


def test_crashing_job_backs_off_and_the_worklist_reports_that_it_is_stale(api, database):
    store_rows(database, build_prostate_rows(LARGE_BACKLOG, 0.05))
    abandon_refresh(database, JOB_KEY, "crashed")
    assert (list_pending_refreshes(database), get_worklist(api)["catching_up"]) == ([], True)


def test_worker_raises_flags_without_a_request(database):
    def list_raised_flags():
        with database.read() as connection:
            return connection.scalar(select(func.count()).where(raised_flags.c.rule == "unconfirmed_recurrence"))

    store_rows(database, build_prostate_rows(LARGE_BACKLOG, 0.3))
    with run_worker(database):
        wait_until(lambda: list_raised_flags() == LARGE_BACKLOG)
