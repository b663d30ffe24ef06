"""Scheduling of fits and backtests, and fit activation. All patients are simulated."""

import datetime
import uuid

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import func, insert, select, update

from trajecta import notebook
from trajecta.backtests.schedule import schedule_backtests
from trajecta.db.base import get_utc_now
from trajecta.fits import schedule
from trajecta.fits.jobs import fail_fit, load_training_histories, run_fit
from trajecta.fits.tables import backtests, fits
from trajecta.patients.repository import get_data_revision
from trajecta.patients.schemas import RowBody
from trajecta.patients.writes import write_rows
from trajecta.programmes.registry import DEFINITIONS
from trajecta.records.record import Write
from trajecta_models.core.fit import serialize_arrays
from trajecta_models.psa.fit import fit_cohort

UNDETECTABLE = [{"patient_id": "quiet", "years_since_surgery": index / 4, "psa_ng_ml": "<0.1"} for index in (1, 2, 3)]


def build_visits(growth=2.8, later_growth=2.8, patient_ids=range(20)):
    """Quarterly for two years. Log PSA grows by `growth` a year, and by `later_growth` after 1.25 years."""
    rng, times = np.random.default_rng(1), np.arange(1, 9) / 4
    log_values = growth * np.minimum(times, 1.25) + later_growth * np.maximum(times - 1.25, 0)
    return [
        {"patient_id": f"P{index}", "years_since_surgery": time, "psa_ng_ml": f"{0.1 * np.exp(log_value):.2f}"}
        for index in patient_ids
        for time, log_value in zip(times, log_values + rng.normal(0, 0.1, len(times)), strict=True)
    ]


def store_visits(database, visits):
    rows = [
        RowBody(years_since_surgery=visit["years_since_surgery"], psa_ng_ml=visit["psa_ng_ml"]).to_row(
            visit["patient_id"]
        )
        for visit in visits
    ]
    with database.write() as connection:
        write_rows(connection, rows, Write("import", "test", "test"))


def run_refit(database, api):
    [requested] = api.post("/fits", json={"programme": "prostate"}).json()["items"]
    for job in schedule.schedule_fits(database):
        run_fit(database, job)
    return api.get(f"/fits/{requested['id']}").json()


def list_active_fits(api):
    return [(fit["id"], fit["pinned"]) for fit in api.get("/fits?live=true").json()["items"]]


def change_settings(database, monkeypatch, **values):
    monkeypatch.setattr(database, "settings", database.settings.model_copy(update=values))


def test_an_undetectable_man_in_a_clinic_of_fast_relapses_stays_undetectable(database, api):
    visits = build_visits() + UNDETECTABLE
    store_visits(database, visits)
    fit = run_refit(database, api)
    [comparison] = fit["holdout"]["comparisons"]
    assert (fit["live"], fit["holdout"]["passed"], comparison["reference"]) == (True, True, "prior")
    assert comparison["score"] < comparison["reference_score"] < comparison["max_score"]
    [point] = api.get("/patients/quiet/trajectories/psa_ng_ml?at=2.75").json()["forecast"]["points"]
    assert point["q50"] < 0.1 and point["q975"] < 1
    table = notebook.forecast(pd.DataFrame(visits), "psa_ng_ml").table
    [upper] = table.query("patient_id == 'quiet' and years_since_surgery == 2.75")["q975"]
    assert upper == pytest.approx(point["q975"], rel=1e-3)


def test_the_ten_men_of_the_reported_cases_leave_an_undetectable_man_undetectable(shared):
    visits, events = (pd.read_csv(shared / f"cases/patients/{name}.csv", dtype=str) for name in ("visits", "events"))
    visits, events = (frame[frame["patient_id"].str.startswith("psa-")] for frame in (visits, events))
    table = notebook.forecast(visits, "psa_ng_ml", events=events).table
    row = table.query("patient_id == 'psa-grade-1' and years_since_surgery == 2.75").iloc[0]
    assert row["q50"] < 0.1 and row["q975"] < 1


def test_fit_worse_than_the_prior_is_not_used(database, api):
    visits = build_visits(later_growth=0.5)
    store_visits(database, visits)
    fit = run_refit(database, api)
    assert (fit["status"], fit["live"], fit["holdout"]["passed"]) == ("failed", False, False)
    assert "worse than the default estimates" in fit["reason"]
    assert api.get("/patients/P0/trajectories/psa_ng_ml").json()["forecast"]["source"] == "prior"
    assert "worse than the default estimates" in notebook.forecast(pd.DataFrame(visits), "psa_ng_ml").notes[0]


@pytest.mark.both_databases
def test_active_fit_worse_than_the_prior_is_deactivated(database, api):
    visits = build_visits(later_growth=0.5)
    store_visits(database, [visit for visit in visits if visit["years_since_surgery"] <= 1.25])
    assert run_refit(database, api)["live"]
    store_visits(database, [visit for visit in visits if visit["years_since_surgery"] > 1.25])
    assert "Fit 1 was worse than the default estimates too" in run_refit(database, api)["reason"]
    assert list_active_fits(api) == []


@pytest.mark.both_databases
def test_restored_fit_stays_active_until_released(database, api):
    store_visits(database, build_visits())
    assert [run_refit(database, api)["live"] for _ in range(2)] == [True, True]
    assert api.post("/fits/1/restore").json()["pinned"]
    store_visits(database, build_visits(patient_ids=range(20, 25)))
    assert (run_refit(database, api)["status"], list_active_fits(api)) == ("passed", [(1, True)])
    assert (api.post("/fits/2/release").status_code, list_active_fits(api)) == (200, [(1, True)])
    assert (api.post("/fits/2/restore").status_code, list_active_fits(api)) == (200, [(2, True)])
    assert (api.post("/fits/2/release").json()["pinned"], list_active_fits(api)) == (False, [(3, False)])
    assert api.post("/fits/99/release").status_code == 404


@pytest.mark.both_databases
def test_fits_start_and_activate_under_continuous_writes(database, api, monkeypatch):
    change_settings(database, monkeypatch, fit_quiet_seconds=3)
    clock = [get_utc_now()]
    for module in ("fits.schedule", "fits.jobs", "fits.service", "patients.writes", "patients.revisions"):
        monkeypatch.setattr(f"trajecta.{module}.get_utc_now", lambda: clock[0])
    store_visits(database, build_visits())
    start_seconds = []
    for index, visit in enumerate(build_visits(patient_ids=range(20, 25)), start=1):
        clock[0] += datetime.timedelta(seconds=2)
        jobs = schedule.schedule_fits(database)
        store_visits(database, [visit])
        for job in jobs:
            run_fit(database, job)
            start_seconds.append(2 * index)
    assert (start_seconds, list_active_fits(api)) == ([30, 62], [(2, False)])
    change_settings(database, monkeypatch, backtest_by_itself=True)
    assert len(schedule_backtests(database)) == 1


def store_untested_fit(database, visits):
    """Store an active fit of `visits` in release 0.2.0's format, with no strata and no holdout result."""
    store_visits(database, visits)
    with database.write() as connection:
        fit = fit_cohort(load_training_histories(connection, DEFINITIONS["prostate"]))
        parameters = serialize_arrays({name: value for name, value in fit.parameters.items() if value.size == 1})
        stored = {"parameters": parameters, "diagnostics": dict(fit.diagnostics.figures), "newest_write": 1}
        insert_fit(connection, uuid.uuid4().hex, data_revision=get_data_revision(connection), **stored)


@pytest.mark.parametrize(("later_growth", "expected_active"), [(2.8, [(2, False)]), (0.5, [])], ids=["passes", "fails"])
def test_untested_active_fit_is_replaced_without_new_data(database, api, later_growth, expected_active):
    store_untested_fit(database, build_visits(later_growth=later_growth) + UNDETECTABLE)
    [job] = schedule.schedule_fits(database)
    run_fit(database, job)
    assert (list_active_fits(api), schedule.schedule_fits(database)) == (expected_active, [])
    [point] = api.get("/patients/quiet/trajectories/psa_ng_ml?at=2.75").json()["forecast"]["points"]
    assert point["q50"] < 0.1 and point["q975"] < 1


def test_untested_fit_stays_active_until_crashed_refit_is_retried(database, api, monkeypatch):
    store_untested_fit(database, build_visits())
    [job] = schedule.schedule_fits(database)
    fail_fit(database, job, "The process was killed.")
    assert (list_active_fits(api), schedule.schedule_fits(database)) == ([(1, False)], [])
    monkeypatch.setattr(schedule, "RETRY_INTERVAL", datetime.timedelta())
    assert len(schedule.schedule_fits(database)) == 1


def test_a_pinned_untested_fit_starts_no_refit(database, api):
    store_untested_fit(database, build_visits())
    api.post("/fits/1/restore").raise_for_status()
    assert schedule.schedule_fits(database) == []


def insert_fit(connection, job, **values):
    defaults = {"programme": "prostate", "model": "gompertz", "status": "passed", "live": True, "method": "mode"}
    defaults["diagnostics"] = {"holdout_patients": 20, "holdout_values": 60}
    times = dict.fromkeys(("requested_at", "started_at", "finished_at"), get_utc_now())
    connection.execute(update(fits).values(live=False))
    connection.execute(insert(fits).values(defaults | times | values | {"job": job}))


def test_the_paper_model_is_fitted_though_newer_visits_have_arrived(database, api, monkeypatch):
    change_settings(database, monkeypatch, fit_quiet_seconds=3600, fit_paper_model=True)
    api.post("/patients/P1/visits", json={"age_years": 12, "fev1_pct": 80}).raise_for_status()
    with database.write() as connection:
        insert_fit(connection, "default", programme="cf", model="joint-gp", data_revision=0)
    schedule.schedule_fits(database)
    assert [fit["model"] for fit in api.get("/fits").json()["items"]] == ["duan-ar1", "joint-gp"]


@pytest.mark.parametrize(("value_count", "expected_count"), [(150, 1), (200, 2)])
def test_a_backtest_runs_again_once_the_data_have_doubled(database, monkeypatch, value_count, expected_count):
    change_settings(database, monkeypatch, backtest_by_itself=True)
    store_visits(database, UNDETECTABLE[:1])
    with database.write() as connection:
        revision = get_data_revision(connection)
        insert_fit(connection, "first", data_revision=revision, observations=100)
        finished = {
            "status": "failed",
            "requested_at": get_utc_now(),
            "finished_at": get_utc_now(),
            "data_revision": revision,
        }
        connection.execute(insert(backtests).values(job="first", programme="prostate", **finished))
        insert_fit(connection, "second", data_revision=revision + 1, observations=value_count)
    store_visits(database, UNDETECTABLE[1:])
    schedule_backtests(database)
    with database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(backtests)) == expected_count
