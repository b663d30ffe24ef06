"""One patient with many values, through each interface of a real server. Time should be linear in the count.

python -m benchmarks.long_records [COUNT ...] [--baseline PYTHON] [--measures NAME ...] [--no-pages]

Each cell has the elapsed seconds, and in brackets the CPU seconds of the client, server and browser together.
PYTHON is that of another release's virtual environment. Its server gets the requests that release 0.2.0 has.
"""

import argparse
import contextlib
import csv
import datetime
import io
import itertools
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import psutil
from playwright.sync_api import Page

from benchmarks.load import read_cpu_seconds
from benchmarks.report import print_table
from harness.browser import DESKTOP, launch_chromium, navigate_to, wait_for_render
from harness.service import TRAJECTA, build_environment, run_server, wait_until
from trajecta.auth.service import generate_password
from trajecta.core.settings import Settings

COUNTS = (2000, 20_000, 99_000)
YEARS, POSTED_VISIT_COUNT = 10, 5000
# The baseline's server is stopped at its first request that takes longer.
BASELINE_TIMEOUT_SECONDS = 25

type Visit = dict[str, Any]


class LongRecord(NamedTuple):
    fields: Visit
    draw_visit: Callable[[float], Visit]  # from the years since the first visit
    is_in_baseline: bool = True


_CF = {"birth_date": "2005-01-01", "sex": "female"}
_GROWTH = {"birth_date": "2012-01-01", "sex": "male"}
_PROSTATE = {"surgery_date": "2015-01-01"}
# By the measure of the trajectory.
RECORDS = {
    "fev1_pct": LongRecord(_CF, lambda years: {"fev1_pct": round(random.gauss(90 - 2 * years, 4), 2)}),
    "height_cm": LongRecord(_GROWTH, lambda years: {"height_cm": round(random.gauss(103 + 6 * years, 0.4), 2)}),
    "psa_ng_ml": LongRecord(
        _PROSTATE, lambda years: {"psa_ng_ml": round(0.1 * 1.5**years * random.lognormvariate(0, 0.1), 4)}
    ),
    "bmi": LongRecord(
        _GROWTH,
        lambda years: random.choice(
            [
                {"height_cm": round(random.gauss(103 + 6 * years, 0.4), 2)},
                {"weight_kg": round(random.gauss(16 + 3 * years, 0.4), 2)},
                {"bone_age_years": round(random.gauss(4 + years, 0.3), 2)},
            ]
        ),
        is_in_baseline=False,
    ),
    "fev1_l": LongRecord(
        _CF,
        lambda years: random.choice(
            [
                {"height_cm": round(random.gauss(150 + years, 0.4), 2)},
                {"fev1_l": round(random.gauss(2.5, 0.1), 3)},
                {"culture": random.choice(["P. aeruginosa", "no growth", "MRSA"])},
            ]
        ),
        is_in_baseline=False,
    ),
}


def draw_visits(measure: str, count: int) -> list[Visit]:
    """Return visits of one value each. Above 3,650, a day has several."""
    record, first_date = RECORDS[measure], datetime.date(2016, 1, 1)
    patient = {"patient_id": f"SIM-LONG-{measure}-{count}", "simulated": True, **record.fields}
    times = (YEARS * index / count for index in range(count))
    return [patient | {"date": str(first_date + datetime.timedelta(365 * t))} | record.draw_visit(t) for t in times]


def _import_visits(api: httpx.Client, visits: list[Visit]) -> None:
    def wait_for_import(response: httpx.Response) -> dict[str, Any]:
        upload = response.raise_for_status().json()
        while upload["status"] in ("previewing", "committing"):
            time.sleep(0.05)
            upload = api.get(f"/imports/{upload['id']}").json()
        return upload

    patient_id, text = f"{visits[0]['patient_id']}-FILE", io.StringIO()
    writer = csv.DictWriter(text, list({name: None for visit in visits for name in visit}))
    writer.writeheader()
    writer.writerows(visit | {"patient_id": patient_id} for visit in visits)
    files = {"file": ("visits.csv", text.getvalue())}
    upload = wait_for_import(api.post("/imports", files=files, data={"source": patient_id}))
    assert wait_for_import(api.post(f"/imports/{upload['id']}/commit"))["status"] == "committed"


def iter_steps(api: httpx.Client, page: Page | None, measure: str, visits: list[Visit]) -> Iterator[str]:
    """Run each step, and then yield its name."""
    url = f"/patients/{visits[0]['patient_id']}"
    for batch in itertools.batched(visits, POSTED_VISIT_COUNT, strict=False):
        assert not api.post("/visits", json={"visits": batch}).raise_for_status().json()["refused"]
    yield f"Post, {POSTED_VISIT_COUNT:,} at a time"
    parameters = {"search": visits[0]["patient_id"]}
    wait_until(lambda: api.get("/worklist", params=parameters).json()["items"], api.timeout.read)
    yield "Worklist row"
    patient = api.get(url).raise_for_status().json()
    yield "Patient"
    for name, path in {
        "Trajectory": f"{url}/trajectories/{measure}",
        "Assessment": f"{url}/assessment",
        "Export of forecasts": f"{url}/exports/forecasts",
        "Export of values": f"{url}/exports/observations",
        "FHIR Observations": str(api.base_url.join(f"/fhir/Observation?patient=trj-{patient['id']}")),
        "FHIR RiskAssessments": str(api.base_url.join(f"/fhir/RiskAssessment?patient=trj-{patient['id']}")),
    }.items():
        api.get(path).raise_for_status()
        yield name
    if page:
        assert navigate_to(page, f"/patients/{patient['patient_key']}").locator("main .js-plotly-plot").count()
        yield "Patient page"
        navigate_to(page, "/account")
        yield ""
    _import_visits(api, visits)
    yield "Import, with its preview"


def time_record(executable: Path, browser: Any, measure: str, records: Sequence[list[Visit]]) -> list[dict[str, str]]:
    """Return the seconds of each step for each of `records`, which are in order of length."""
    columns: list[dict[str, str]] = [{} for _ in records]
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = Settings(data_dir=directory / "data", database_url=None, fit_quiet_seconds=1e6)
        command = [executable, "token", "create", "benchmark", "--role", "admin"]
        token = subprocess.check_output(command, env=build_environment(settings), text=True).strip()
        server = stack.enter_context(run_server(settings, executable=executable))
        stack.callback(server.process.kill)  # it may still be computing a request that timed out
        api, page = stack.enter_context(server.create_client(token)), None
        api.timeout = httpx.Timeout(600 if executable == TRAJECTA else BASELINE_TIMEOUT_SECONDS)
        if browser:
            credentials = {"name": "benchmark", "password": generate_password()}
            api.post("/users", json=credentials | {"role": "clinician"}).raise_for_status()
            page = stack.enter_context(browser.new_context(base_url=server.url, viewport=DESKTOP)).new_page()
            page.set_default_timeout(600_000)
            page.request.post("/api/v1/sign-in", data=credentials, fail_on_status_code=True)
            page.goto("/")
            wait_for_render(page)
        list(iter_steps(api, page, measure, draw_visits(measure, 30)))  # first use loads modules and references
        processes = [psutil.Process()]
        for column, visits in zip(columns, records, strict=True):
            start, start_cpu = time.perf_counter(), read_cpu_seconds(processes)
            try:
                for name in iter_steps(api, page, measure, visits):
                    seconds, cpu = time.perf_counter() - start, read_cpu_seconds(processes)
                    column[name] = f"{seconds:.2f} ({cpu - start_cpu:.2f})"
                    start, start_cpu = time.perf_counter(), cpu
            except httpx.TimeoutException, AssertionError:
                if executable == TRAJECTA:
                    raise
                column[list(columns[0])[len(column)]] = f"over {time.perf_counter() - start:.0f}"
                break
    return columns


def compare_long_records(counts: Sequence[int], measures: Sequence[str], baseline: Path | None, pages: bool) -> None:
    rows = []
    with launch_chromium() if pages else contextlib.nullcontext() as browser:
        for measure in measures:
            records = [draw_visits(measure, count) for count in counts]
            columns = time_record(TRAJECTA, browser, measure, records)
            if baseline:
                is_compared = RECORDS[measure].is_in_baseline
                columns += time_record(baseline, None, measure, records) if is_compared else [{}] * len(counts)
            rows += [[measure, name, *(column.get(name, "") for column in columns)] for name in columns[0] if name]
    header = [f"{count:,} values" for count in counts]
    print_table(["Measure", "Seconds", *header, *(f"Baseline, {name}" for name in header if baseline)], rows)


def parse_executable(python: str) -> Path:
    return Path(python).absolute().with_name("trajecta")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=COUNTS)
    parser.add_argument("--baseline", type=parse_executable)
    parser.add_argument("--measures", nargs="+", choices=RECORDS, default=list(RECORDS))
    parser.add_argument("--pages", action=argparse.BooleanOptionalAction, default=True)
    random.seed(seed := random.randrange(10**6))
    print(f"Seed {seed}\n")
    compare_long_records(**vars(parser.parse_args()))
