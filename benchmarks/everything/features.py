"""Notes, lists, reports, weight and BMI, what-if forecasts and HL7 v2, through REST and their pages."""

import datetime
import itertools

import httpx
from playwright.sync_api import Page

from benchmarks import api as rest
from benchmarks.everything.times import Timings
from harness import hl7
from harness.browser import navigate_to

HL7_RESULT_COUNT = 100


def _time_reads(times: Timings, api: httpx.Client, urls: dict[str, str]) -> None:
    for name, url in urls.items():
        times.time_median(f"REST: {name}", lambda url=url: api.get(url).raise_for_status())


def _time_pages(times: Timings, page: Page, urls: dict[str, str]) -> None:
    for name, url in urls.items():
        times.time_median(f"Page: {name}", lambda url=url: navigate_to(page, url))


def time_reports(times: Timings, clinic: rest.RunningClinic, page: Page) -> None:
    patient, api = clinic.patients["cf"][0], clinic.api
    with times.time_once("REST: Centre report, the first time"):
        api.get("/reports/cf/centre", timeout=600).raise_for_status()
    years = itertools.count(datetime.date.today().year - 2, -1)
    times.time_median(
        "REST: Centre report, another year",
        lambda: api.get(f"/reports/cf/centre?year={next(years)}").raise_for_status(),
    )
    _time_reads(times, api, {"Annual review": f"/reports/cf/annual-review/{patient['patient_id']}"})
    review_url = f"/patients/{patient['patient_key']}/annual-review/cf"
    _time_pages(times, page, {"Centre report": "/cohorts/cf/report", "Annual review": review_url})


def time_forecasts(times: Timings, clinic: rest.RunningClinic, page: Page) -> None:
    patient, api = clinic.patients["cf"][0], clinic.api
    url = f"/patients/{patient['patient_id']}/trajectories"
    _time_reads(times, api, {f"Trajectory, {measure}": f"{url}/{measure}" for measure in ("weight_kg", "bmi")})
    _time_pages(times, page, {"Patient page, BMI": f"/patients/{patient['patient_key']}?measure=bmi"})
    for programme, measure in rest.MEASURES.items():
        urls = (f"/patients/{item['patient_id']}/trajectories/{measure}" for item in clinic.patients[programme])
        what_if_urls = (
            f"{url}?{item['parameter']}={item['kind']}" for url in urls for item in api.get(url).json()["what_ifs"]
        )
        _time_reads(times, api, {f"What-if, {measure}": next(what_if_urls)})


def time_notes_and_lists(times: Timings, clinic: rest.RunningClinic, page: Page) -> None:
    patients, api = clinic.patients["cf"], clinic.api
    note = {"text": "Cough", "action": "Repeat spirometry", "owner": "Nurses", "due_date": str(datetime.date.today())}
    patient_ids = [patient["patient_id"] for patient in patients]
    urls = itertools.cycle(f"/patients/{patient_id}/notes" for patient_id in patient_ids)
    times.time_median("REST: Add a note", lambda: api.post(next(urls), json=note).raise_for_status())
    with times.time_once("REST: Save a list of up to 50 patients"):
        list_id = (
            api.post("/lists", json={"name": "Clinic", "patient_ids": patient_ids}).raise_for_status().json()["id"]
        )
    url = f"/lists/{list_id}"
    reads = {"Notes": f"/patients/{patient_ids[0]}/notes", "Open actions": "/actions", "List": url}
    _time_reads(times, api, reads | {"Clinic sheet of a list": f"/worklist.csv?ids={','.join(patient_ids)}"})
    pages = {"Notes": f"/patients/{patients[0]['patient_key']}/notes", "Open actions": "/actions", "List": url}
    _time_pages(times, page, pages | {"List, summary sheet": f"{url}/summary"})
    with times.time_once("Page: List, a page for each patient"):
        navigate_to(page, f"{url}/pages")


def time_hl7(times: Timings, api: httpx.Client) -> None:
    days = (f"{datetime.date(2021, 1, 1) + datetime.timedelta(day):%Y%m%d}" for day in itertools.count())

    def post_results(count: int) -> None:
        orders = [(hl7.build_obr(day, day), hl7.build_obx()) for day in itertools.islice(days, count)]
        message = hl7.build_message(hl7.build_pid("SIM-HL7"), *itertools.chain(*orders))
        response = api.post(api.base_url.join("/hl7"), content=message, headers={"Content-Type": hl7.MEDIA_TYPE})
        assert hl7.get_ack_code(response.raise_for_status().text) == "AA"

    times.time_median("HL7: Post one result", lambda: post_results(1))
    with times.time_once(f"HL7: Post {HL7_RESULT_COUNT} results in one message"):
        post_results(HL7_RESULT_COUNT)
