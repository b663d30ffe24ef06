"""The running service: its jobs, its pages, and its REST and FHIR interfaces."""

import datetime
import itertools
import random
import statistics
from pathlib import Path

import httpx
from playwright.sync_api import Page

from benchmarks import api as rest
from benchmarks import pages
from benchmarks.everything.times import Timings
from harness import fhir
from harness.browser import click_control, fill_fields, navigate_to, sign_in, wait_for_render
from harness.service import wait_until

LONG_RECORD_VISITS = 2000
# For each measure, the patient's fields and the value of each visit.
_LONG_RECORDS = {
    "fev1_pct": ({"birth_date": "2000-01-01"}, lambda _: random.gauss(80, 4)),
    "height_cm": ({"birth_date": "2012-01-01", "sex": "male"}, lambda years: random.gauss(165 - 6 * years, 0.4)),
    "psa_ng_ml": ({"surgery_date": "2010-01-01"}, lambda years: 9 * 0.7**years * random.lognormvariate(0, 0.1)),
}
_OTHER_PAGES = {
    "Evidence": "/evidence/cf",
    "Imports": "/imports",
    "Fits": "/admin/fits",
    "Audit trail": "/admin/audit",
    "Print view": "/patients/{patient_key}/print",
    "Record": "/patients/{patient_key}/record",
}


def time_jobs(times: Timings, api: httpx.Client) -> None:
    with times.time_once("Job: every first fit, and the worklist"):
        wait_until(lambda: pages.is_idle(api), timeout_seconds=3600)
    for fit in sorted(api.get("/fits").json()["items"], key=lambda fit: fit["programme"]):
        started, finished = (datetime.datetime.fromisoformat(fit[name]) for name in ("started_at", "finished_at"))
        if fit["status"] == "failed":
            raise SystemExit(f"The {fit['programme']} fit failed: {fit['reason']}")
        name = "weight" if fit["model"] == "weight-gp" else fit["programme"]
        times[f"Job: fit {name}"] = (finished - started).total_seconds()
    for name in rest.MEASURES:
        with times.time_once(f"Job: backtest {name}"):
            _run_backtest(api, name)
    wait_until(lambda: pages.is_idle(api), timeout_seconds=3600)


def _run_backtest(api: httpx.Client, programme: str) -> None:
    [queued] = api.post("/backtests", json={"programme": programme}).raise_for_status().json()["items"]
    url = f"/backtests/{queued['id']}"
    wait_until(lambda: api.get(url).json()["finished_at"], timeout_seconds=3600)
    assert api.get(url).json()["status"] == "done"


def time_reads(times: Timings, clinic: rest.RunningClinic) -> None:
    api = clinic.api
    for name, url in (rest.build_read_urls(clinic, 0) | {"Audit trail": "/audit", "Backtests": "/backtests"}).items():
        label = name.replace("FHIR ", "FHIR: ") if name.startswith("FHIR") else f"REST: {name}"
        times.time_median(label, lambda url=url: api.get(url).raise_for_status())
    history = {"visits": [{"age_years": 10 + i / 4, "fev1_pct": 90 - i / 2} for i in range(30)]}
    times.time_median(
        "REST: Forecast from a posted history", lambda: api.post("/forecasts/fev1_pct", json=history).raise_for_status()
    )
    with times.time_once("REST: Export"):
        api.get("/exports/observations", timeout=600).raise_for_status()


def time_pages(times: Timings, page: Page, password: str) -> None:
    with times.time_once("Page: First load and sign-in"):
        page.goto("/")
        sign_in(wait_for_render(page), "benchmark", password)
    for name, seconds in pages.time_navigation(page, range(3)).items():
        times[f"Page: {name}"] = statistics.median(seconds)
    patient_key = page.request.get("/api/v1/patients/SIM-CF-00001").json()["patient_key"]
    for name, template in _OTHER_PAGES.items():
        url = template.format(patient_key=patient_key)
        times.time_median(f"Page: {name}", lambda url=url: navigate_to(page, url))


def time_long_records(times: Timings, api: httpx.Client, page: Page) -> None:
    for measure, (fields, get_value) in _LONG_RECORDS.items():
        patient = {"patient_id": f"SIM-LONG-{measure}", "simulated": True, **fields}
        visits = [
            patient | {"date": str(datetime.date.today() - datetime.timedelta(days)), measure: get_value(days / 365)}
            for days in range(2, 2 * LONG_RECORD_VISITS + 1, 2)
        ]
        with times.time_once(f"REST: Post 2,000 visits of one patient, {measure}"):
            assert not api.post("/visits", json={"visits": visits}).raise_for_status().json()["refused"]
        url = f"/patients/{patient['patient_id']}"
        trajectory = f"{url}/trajectories/{measure}"
        assert api.get(trajectory).json()["forecast"]
        times.time_median(f"REST: Trajectory of 2,000 visits, {measure}", lambda url=trajectory: api.get(url))
        patient_key = api.get(url).json()["patient_key"]
        with times.time_once(f"Page: Patient with 2,000 visits, {measure}"):
            navigate_to(page, f"/patients/{patient_key}")


def time_writes(times: Timings, clinic: rest.RunningClinic, page: Page, upload: list[Path]) -> None:
    api, patient_id = clinic.api, clinic.patients["cf"][0]["patient_id"]
    values = (60.01 + step for step in itertools.count())
    times.time_median(
        "REST: Post a visit, then read the forecast",
        lambda: rest.post_then_read(api, patient_id, "fev1_pct", next(values)),
    )
    newest = api.get(f"/patients/{patient_id}/trajectories/fev1_pct").json()["observations"][-1]["id"]
    times.time_median(
        "REST: Correct a value",
        lambda: api.patch(f"/observations/{newest}", json={"value": next(values), "reason": "typo"}).raise_for_status(),
    )
    # With another value today, the form would ask whether this one corrects it.
    today = str(datetime.date.today())
    patient_key = next(item["patient_key"] for item in clinic.patients["cf"][1:] if item["last_visit_date"] != today)
    fill_fields(navigate_to(page, f"/patients/{patient_key}/new-visit"), {"FEV1": "71.5"})
    with times.time_once("Page: Save a visit, and see the forecast"):
        click_control(page, "Save visit").locator("main .js-plotly-plot").first.wait_for()

    days = (str(datetime.date(2021, 1, 1) + datetime.timedelta(day)) for day in range(100))
    results = [fhir.build_observation(subject_id="SIM-FHIR", date=day, result_id=day) for day in days]
    with times.time_once("FHIR: Post a Bundle of 100 Observations"):
        api.post(clinic.fhir_base, json=fhir.build_bundle(fhir.build_patient("SIM-FHIR"), *results)).raise_for_status()
    api.post("/patients/SIM-TWICE/visits", json={"age_years": 5, "height_cm": 110}).raise_for_status()
    with times.time_once("REST: Merge two records"):
        api.post("/patients/SIM-FHIR/merges", json={"duplicate_id": "SIM-TWICE", "reason": "same"}).raise_for_status()

    navigate_to(page, "/imports").locator("[type=file]").set_input_files(upload)
    with times.time_once("Page: Upload and preview the prostate files"):
        click_control(page, "Upload and preview").get_by_role("button", name="Commit", exact=True).wait_for()
