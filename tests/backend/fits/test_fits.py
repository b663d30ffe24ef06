import datetime
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import select, update

from harness.service import issue_token, run_server, wait_until
from tests.support.models import patch_models
from trajecta.demo.clinic import seed_demo_database
from trajecta.fits import jobs as fit_jobs
from trajecta.fits.repository import get_active_fit
from trajecta.fits.schedule import schedule_fits
from trajecta.fits.tables import fits
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.targets import ForecastTarget
from trajecta_models.core.fit import Diagnostics, Fit
from trajecta_models.model import Model, load_model

TRAJECTORIES = [
    "SIM-CF-00001/trajectories/fev1_pct",
    "SIM-GR-00001/trajectories/height_cm",
    "SIM-PSA-00001/trajectories/psa_ng_ml",
]


def run_scheduled_fits(database):
    jobs = schedule_fits(database)
    for job in jobs:
        fit_jobs.run_fit(database, job)
    return len(jobs)


def get_active_fit_id(database):
    with database.read() as connection:
        return get_active_fit(connection, DEFINITIONS["growth"]).id


@pytest.fixture
def fitted_database(database):
    seed_demo_database(database, {"growth": 25}, seed=3)
    assert run_scheduled_fits(database) == 1
    with database.write() as connection:  # backdated, so that the cooldown has elapsed
        hour_ago = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=1)
        connection.execute(update(fits).values(started_at=hour_ago, finished_at=hour_ago))
    return database


@pytest.mark.both_databases
def test_only_new_data_start_a_fit(fitted_database, api):
    assert (get_active_fit_id(fitted_database), run_scheduled_fits(fitted_database)) == (1, 0)
    api.post("/patients/New/visits", json={"age_years": 8, "height_cm": 126, "sex": "male"})
    assert (run_scheduled_fits(fitted_database), get_active_fit_id(fitted_database)) == (1, 2)
    assert api.post("/fits/1/restore").json()["live"]
    assert (get_active_fit_id(fitted_database), run_scheduled_fits(fitted_database)) == (1, 0)


def test_fit_with_failed_diagnostics_stores_reason_and_is_not_activated(fitted_database, api, monkeypatch):
    failing = Fit("fit", {"x": np.zeros(1)}, Diagnostics("NUTS", ("The chains disagree.",), {"r_hat": 1.4}))
    patch_models(monkeypatch, "growth", {"gompertz": Model(None, lambda *_, **__: failing, None)})
    api.post("/fits", json={"programme": "growth"})
    run_scheduled_fits(fitted_database)
    failed = api.get("/fits/2").json()
    assert (failed["status"], failed["reason"], failed["live"]) == ("failed", "The chains disagree.", False)
    assert api.post("/fits/2/restore").status_code == 409
    assert get_active_fit_id(fitted_database) == 1


@pytest.mark.both_databases
def test_a_fit_of_older_data_does_not_replace_a_newer_one(fitted_database, api):
    api.post("/fits", json={"programme": "growth"})
    with fitted_database.write() as connection:
        job = connection.scalar(select(fits.c.job).where(fits.c.id == 2))
        fit_jobs.finish_fit(connection, job, {"status": "passed", "data_revision": 0})
    assert get_active_fit_id(fitted_database) == 1


def test_training_data_include_members_with_any_input_measure(database, api):
    child = {"age_years": 12, "sex": "male", "height_cm": 150}
    for patient_id, fields in {"percent": {"fev1_pct": 80}, "litres": {"fev1_l": 2.2}, "growing": {}}.items():
        api.post(f"/patients/{patient_id}/visits", json=child | fields).raise_for_status()
    with database.read() as connection:
        histories_by_programme = {
            name: fit_jobs.load_training_histories(connection, definition) for name, definition in DEFINITIONS.items()
        }
    ids = {name: [history.patient_id for history in histories] for name, histories in histories_by_programme.items()}
    assert ids == {"cf": ["litres", "percent"], "growth": ["growing"], "prostate": []}


def test_every_population_target_is_fitted_and_activated(database, api, monkeypatch):
    [height] = DEFINITIONS["growth"].targets
    lung_function = ForecastTarget(measures=("fev1_pct",), models={"joint-gp": load_model("fev1_pct")}, horizon_years=1)
    no_population = replace(lung_function, measures=("psa_ng_ml",), models={"rbf": load_model("psa_ng_ml", "rbf-pso")})
    growth = replace(DEFINITIONS["growth"], targets=(lung_function, no_population, height), backtest=None)
    seed_demo_database(database, {"growth": 25}, seed=3)
    monkeypatch.setitem(DEFINITIONS, "growth", growth)
    assert (run_scheduled_fits(database), run_scheduled_fits(database)) == (2, 0)
    statuses = {fit["model"]: fit["status"] for fit in api.get("/fits").json()["items"]}
    assert statuses == {"joint-gp": "too_little_data", "gompertz": "passed"}
    with database.read() as connection:
        sources = [get_active_fit(connection, growth, target=target).fit.source for target in growth.targets]
    assert sources == ["prior", "prior", "fit"]

    def request_models(**body):
        return [fit["model"] for fit in api.post("/fits", json=body).json()["items"]]

    assert request_models(programme="growth") == ["joint-gp", "gompertz"]
    assert request_models(measure="height_cm") == ["gompertz"]


def test_cohort_with_insufficient_data_uses_the_prior(database, api):
    api.post("/patients/P1/visits", json={"age_years": 8, "height_cm": 126, "sex": "male"})
    run_scheduled_fits(database)
    assert api.get("/fits/1").json()["status"] == "too_little_data"
    assert api.get("/patients/P1/trajectories/height_cm").json()["forecast"]["source"] == "prior"


def test_fits_resume_after_server_kill_and_stay_active_after_restart(settings, database):
    seed_demo_database(database, dict.fromkeys(DEFINITIONS, 40), seed=3)
    token = issue_token(database, "viewer")

    def get_sources(client):
        return {client.get(f"/patients/{path}").json()["forecast"]["source"] for path in TRAJECTORIES}

    with run_server(settings) as server, server.create_client(token) as client:
        wait_until(lambda: any(fit["status"] == "running" for fit in client.get("/fits?programme=cf").json()["items"]))
        server.process.kill()
    with run_server(settings) as server, server.create_client(token) as client:
        wait_until(
            lambda: all(fit["finished_at"] for fit in client.get("/fits").json()["items"]), 600, interval_seconds=1
        )
        assert get_sources(client) == {"fit"}
    with run_server(settings) as server, server.create_client(token) as client:
        assert get_sources(client) == {"fit"}
        assert len(client.get("/fits").json()["items"]) == 4
