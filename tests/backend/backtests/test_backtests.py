import csv
import datetime
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import func, select, update

from harness.service import run_trajecta
from tests.support.commands import invoke_trajecta
from tests.support.models import patch_models
from trajecta.backtests import service
from trajecta.backtests.jobs import fail_backtest, run_stored_backtest
from trajecta.backtests.schedule import schedule_backtests
from trajecta.db.base import get_utc_now
from trajecta.demo.clinic import seed_demo_database
from trajecta.fits.jobs import run_fit
from trajecta.fits.schedule import schedule_fits
from trajecta.fits.tables import backtests
from trajecta.forecasting.service import forecast_patients
from trajecta.patients.repository import iter_records
from trajecta.patients.tables import writes
from trajecta.patients.writes import undo_write
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.standards import DEFAULT_STANDARDS
from trajecta.worklist.staleness import compute_basis_hashes
from trajecta_models.core.fit import Diagnostics, Fit
from trajecta_models.model import load_model

PATIENT_PATH = "/patients/SIM-GR-00001"


def run_scheduled_backtests(database):
    jobs = schedule_backtests(database)
    for job in jobs:
        run_stored_backtest(database, job)
    return len(jobs)


def request_and_run_backtest(api, database, programme):
    [requested] = api.post("/backtests", json={"programme": programme}).json()["items"]
    assert run_scheduled_backtests(database) == 1
    return api.get(f"/backtests/{requested['id']}").json()


def sample_cohort(database, programme):
    with database.read() as connection:
        return service.build_backtest_cohort(
            iter_records(connection), DEFINITIONS[programme], DEFAULT_STANDARDS, get_utc_now().date()
        )


@pytest.fixture
def overconfident_clinic(monkeypatch, database, api):
    """A growth clinic on the built-in prior, whose backtest gets prediction intervals of half the true width."""

    def narrow_intervals(forecast):
        return replace(forecast, measured=(forecast.measured + forecast.measured[:, [3]]) / 2)

    def forecast_with_narrow_intervals(*args, **options):
        return [
            {"height_cm": narrow_intervals(forecasts["height_cm"])} for forecasts in forecast_patients(*args, **options)
        ]

    monkeypatch.setattr(service, "fit_with_prior_fallback", lambda model, *_: (model.prior(), []))
    monkeypatch.setattr(service, "forecast_patients", forecast_with_narrow_intervals)
    monkeypatch.setattr(service, "MAX_FORECASTS", 200)
    seed_demo_database(database, {"growth": 60}, seed=3)


def get_forecast(api, query=""):
    return api.get(f"{PATIENT_PATH}/trajectories/height_cm{query}").json()["forecast"]


@pytest.mark.both_databases
def test_correction_applies_to_all_forecasts_until_its_import_is_undone(overconfident_clinic, api, database):
    def get_upper_limit_and_basis():
        exported = csv.DictReader(io.StringIO(api.get("/exports/forecasts").text))
        [*_, last] = (row for row in exported if row["patient_id"] == "SIM-GR-00001")
        with database.read() as connection:
            return float(last["q975"]), compute_basis_hashes(connection, get_utc_now().date())["growth"]

    before, (_, basis) = get_forecast(api), get_upper_limit_and_basis()
    backtest = request_and_run_backtest(api, database, "growth")
    after, (exported, new_basis) = get_forecast(api), get_upper_limit_and_basis()
    assert (backtest["report"]["trial"]["outcome"], backtest["corrects_bands"]) == ("helped", True)
    assert (before["band_correction"], after["band_correction"]["backtest_id"]) == (None, backtest["id"])
    assert "corrected 95% prediction interval contained" in after["track_record"]
    old, new = before["points"][-1], after["points"][-1]
    assert (new["q50"], exported) == (old["q50"], new["q975"])
    below, above = after["band_correction"]["below"], after["band_correction"]["above"]
    assert np.log(new["q975"] / new["q50"]) == pytest.approx(above * np.log(old["q975"] / old["q50"]))
    assert min(below, above) > 1
    assert new_basis != basis
    assert get_forecast(api, "?model=rbf-pso")["band_correction"] is None

    with database.write() as connection:
        undo_write(connection, connection.scalar(select(func.min(writes.c.id))), "tests")
    undone = api.get(f"/backtests/{backtest['id']}").json()
    assert (undone["current"], undone["corrects_bands"]) == (False, False)


def test_fhir_returns_the_corrected_interval(overconfident_clinic, api, database):
    request_and_run_backtest(api, database, "growth")
    [patient] = api.get("http://testserver/fhir/Patient?identifier=SIM-GR-00001").json()["entry"]
    risks = api.get(f"http://testserver/fhir/RiskAssessment?subject=Patient/{patient['resource']['id']}").text
    assert "past forecast errors" in risks
    assert f"{get_forecast(api)['estimates']['adult_height_cm']['upper']:.1f}" in risks


def test_as_of_forecast_uses_only_a_correction_without_later_data(overconfident_clinic, api, database):
    request_and_run_backtest(api, database, "growth")
    *_, earlier, last = api.get(f"{PATIENT_PATH}/trajectories/height_cm").json()["observations"]
    assert api.post(
        f"{PATIENT_PATH}/visits", json={"date": str(get_utc_now().date()), "height_cm": last["value"] + 1}
    ).is_success
    assert get_forecast(api, f"?as_of={last['time']}")["band_correction"]
    earlier_forecast = get_forecast(api, f"?as_of={earlier['time']}")
    assert (earlier_forecast["band_correction"], "corrected" in earlier_forecast["track_record"]) == (None, False)


def test_correction_of_the_prior_is_not_applied_to_a_fit(overconfident_clinic, api, database):
    request_and_run_backtest(api, database, "growth")
    run_fit(database, *schedule_fits(database))
    fitted = get_forecast(api)
    assert (fitted["source"], fitted["band_correction"], fitted["track_record"]) == ("fit", None, None)


def test_training_and_forecast_patients_are_disjoint(monkeypatch, database):
    real_model, training_ids, forecast_ids = load_model("psa_ng_ml"), {}, set()

    def learn(histories, *, seed, previous=None):
        assert previous is None
        training_ids[fit := replace(real_model.prior(), source="fit")] = {history.patient_id for history in histories}
        return fit

    def forecast(fit, histories, times, **options):
        for history, patient_times in zip(histories, times, strict=True):
            assert history.patient_id not in training_ids[fit]
            assert (
                max([history.last_visit, *(event.start for event in history.events)])
                == history.now
                < patient_times.min()
            )
            forecast_ids.add(history.patient_id)
        return real_model.forecast(fit, histories, times, **options)

    model = replace(real_model, fit_cohort=learn, forecast=forecast)
    patch_models(monkeypatch, "prostate", {"gompertz": model, "rbf-pso": model})
    monkeypatch.setattr(service, "MAX_PATIENTS", 30)
    monkeypatch.setattr(service, "MAX_FORECASTS", 150)
    seed_demo_database(database, {"prostate": 40}, seed=3)
    report = service.run_backtest(sample_cohort(database, "prostate"))
    assert (report.patients, report.is_sample, report.forecasts) == (30, True, 150)
    assert {len(patients) for patients in training_ids.values()} == {15}
    assert len(forecast_ids) > 25


@pytest.mark.parametrize("programme_name", ["growth", "prostate"])
def test_history_hook_gets_a_record_that_ends_at_the_forecast_origin(monkeypatch, database, programme_name):
    programme, origins = DEFINITIONS[programme_name], []

    def check_record(case, history):
        record = case.record
        visit_times = {case.get_years(observation.time) for observation in record.observation_versions}
        event_times = {case.get_years(time) for event in record.events for time in event.reported[1:3]} - {None}
        assert max(visit_times | event_times) == pytest.approx(history.now)
        assert case.has_origin and case.cutoff is None
        origins.append(history.now)
        return history

    monkeypatch.setattr(service, "fit_with_prior_fallback", lambda model, *_: (model.prior(), []))
    monkeypatch.setattr(service, "MAX_FORECASTS", 40)
    seed_demo_database(database, {programme_name: 10}, seed=3)
    hooked = replace(programme, targets=(replace(programme.targets[0], adjust_history=check_record),))
    service.run_backtest(replace(sample_cohort(database, programme_name), programme=hooked))
    assert len(origins) >= 20


def test_failed_paper_fit_is_reported_as_missing(monkeypatch, database):
    failed = Fit("fit", {}, Diagnostics("NUTS", ("The chains disagree.",)))
    default = replace(load_model("fev1_pct"), fit_cohort=None)
    paper = replace(load_model("fev1_pct", "duan-ar1"), fit_cohort=lambda *_, **__: failed)
    patch_models(monkeypatch, "cf", {"joint-gp": default, "duan-ar1": paper})
    seed_demo_database(database, {"cf": 30}, seed=3)
    report = service.run_backtest(sample_cohort(database, "cf"))
    assert list(report.models) == ["default", "last_value"]
    assert report.notes[0].startswith("The published method is missing. The fit failed its diagnostics. The chains")
    assert [risk.name for risk in report.horizons[2].groups[0].risks] == ["new_episode", "exacerbation_probability"]


@pytest.mark.both_databases
def test_backtest_runs_after_first_fit_and_weekly_if_data_change(api, database, monkeypatch):
    def backdate_backtests(days):
        with database.write() as connection:
            connection.execute(update(backtests).values(finished_at=get_utc_now() - datetime.timedelta(days)))

    seed_demo_database(database, {"prostate": 12}, seed=3)
    disabled_settings = database.settings
    monkeypatch.setattr(database, "settings", disabled_settings.model_copy(update={"backtest_by_itself": True}))
    assert run_scheduled_backtests(database) == 0
    run_fit(database, *schedule_fits(database))
    with monkeypatch.context() as patch:
        patch.setattr(database, "settings", disabled_settings)
        assert run_scheduled_backtests(database) == 0
    assert (run_scheduled_backtests(database), run_scheduled_backtests(database)) == (1, 0)
    backdate_backtests(8)
    assert run_scheduled_backtests(database) == 0
    api.post("/patients/SIM-PSA-00001/visits", json={"date": str(get_utc_now().date()), "psa_ng_ml": 0.3})
    backdate_backtests(6)
    assert run_scheduled_backtests(database) == 0
    backdate_backtests(8)
    fail_backtest(database, *schedule_backtests(database), "It crashed.")
    assert run_scheduled_backtests(database) == 0
    assert [item["status"] for item in api.get("/backtests").json()["items"]] == ["failed", "done"]


def test_programme_without_backtest_plan_is_rejected(api, monkeypatch):
    monkeypatch.setitem(DEFINITIONS, "growth", replace(DEFINITIONS["growth"], backtest=None))
    response = api.post("/backtests", json={"programme": "growth"})
    assert (response.status_code, response.json()["detail"]) == (422, "programme: growth declares no backtest")


def test_small_or_empty_cohort_reports_too_few_patients(api, database):
    seed_demo_database(database, {"prostate": 5}, seed=3)
    for programme in DEFINITIONS:
        report = request_and_run_backtest(api, database, programme)["report"]
        assert "too few patients to tell" in report["findings"][0]
        assert not any(group["scores"] for horizon in report["horizons"] for group in horizon["groups"])
    trajectory = api.get("/patients/SIM-PSA-00001/trajectories/psa_ng_ml").json()
    assert "too few patients" in trajectory["forecast"]["track_record"]


def test_cli_report_is_equal_for_file_and_database(settings, api, tmp_path):
    rng, history, events = np.random.default_rng(1), tmp_path / "history.csv", tmp_path / "events.csv"
    rows = (
        f"secret-{index},{visit / 2},{0.1 * np.exp(visit / 4 + rng.normal(0, 0.3)):.2f}\n"
        for index in range(30)
        for visit in range(1, 4 if index < 3 else 7)
    )
    history.write_text("patient_id,years_since_surgery,psa_ng_ml\n" + "".join(rows))
    events.write_text("patient_id,event,years_since_surgery\nsecret-0,death,1.6\nsecret-1,transfer,1.6\n")
    from_file = json.loads(run_trajecta(settings, "validate", history, events, "--json").stdout)
    assert from_file["prostate"]["lost"] == {"died": 1, "transplanted": 0, "left": 1}
    assert api.get("/backtests").json()["items"] == []

    invoke_trajecta(settings, "import", history, events)
    stdout = run_trajecta(settings, "validate").stdout
    [stored] = api.get("/backtests").json()["items"]
    response = api.get(f"/backtests/{stored['id']}")
    assert from_file == {"prostate": response.json()["report"]}
    assert all(phrase in stdout for phrase in ("At one year", "Published method", "Last value", "Died: 2 forecasts"))
    assert "secret" not in response.text + stdout
