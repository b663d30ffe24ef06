"""Imports a simulated registry file, against a baseline of read_csv and executemany.

python -m benchmarks.imports [ROWS]
"""

import contextlib
import itertools
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

from benchmarks.report import print_table
from harness.browser import DESKTOP, launch_chromium, navigate_to, sign_in, wait_for_render
from harness.service import TRAJECTA, build_environment, run_server, run_trajecta
from trajecta.core.settings import Settings

VISITS_PER_PATIENT = 20
REPEATS = 3


def write_registry(path: Path, rows: int, order: list[str], seed: int = 6) -> None:
    """Write one visit per row, with fev1_pct and a binary exacerbation."""
    rng = np.random.default_rng(seed)
    patient = np.arange(rows) // VISITS_PER_PATIENT
    patients = patient[-1] + 1
    birth_dates = np.datetime64("1975-01-01") + rng.integers(0, 30 * 365, patients)
    days = np.arange(rows) % VISITS_PER_PATIENT * 91 + rng.integers(0, 60, rows)
    visits = pd.DataFrame(
        {
            "patient_id": np.char.add("SIM-", patient.astype(str)),
            "sex": np.where(patient % 2, "female", "male"),
            "birth_date": birth_dates[patient],
            "date": np.datetime64("2016-01-01") + rng.integers(0, 1000, patients)[patient] + days,
            "fev1_pct": (rng.uniform(45, 105, patients)[patient] - days / 300 + rng.normal(0, 4, rows)).round(1),
            "exacerbation": (rng.random(rows) < 0.15).astype(int),
        }
    )
    visits.sort_values(order, kind="stable").to_csv(path, index=False)


def time_baseline_import(path: Path, directory: Path) -> tuple[float, float]:
    """Wall and CPU seconds of read_csv and an executemany into one table with an index."""
    start, cpu = time.perf_counter(), time.process_time()
    visits = pd.read_csv(path)
    with contextlib.closing(sqlite3.connect(directory / "bare.sqlite")) as connection, connection:
        connection.execute(f"CREATE TABLE visits ({', '.join(visits.columns)})")
        connection.execute("CREATE INDEX by_patient ON visits (patient_id, date)")
        rows = zip(*(visits[name].tolist() for name in visits.columns), strict=True)
        connection.executemany(f"INSERT INTO visits VALUES ({', '.join('?' * len(visits.columns))})", rows)
    (directory / "bare.sqlite").unlink()
    return time.perf_counter() - start, time.process_time() - cpu


def time_command(settings: Settings, *arguments: object) -> tuple[float, float, float]:
    """Return wall seconds, CPU seconds, and the summed peak MB of the command and its child processes."""
    peaks: dict[str, float] = {}
    start, before = time.perf_counter(), os.times()
    with subprocess.Popen(
        [TRAJECTA, *map(str, arguments)], env=build_environment(settings), stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                for pid in (
                    str(process.pid),
                    *Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split(),
                ):
                    peaks[pid] = int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1e3
            time.sleep(0.02)
    assert process.returncode == 0
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, cpu, sum(peaks.values())


def enter_visits(client: httpx.Client, stop: threading.Event) -> dict[str, list[float]]:
    """Five times a second, for the patients who are being imported. Any failure ends the benchmark."""
    seconds = defaultdict(list)
    while not stop.wait(0.2):
        patient = f"/patients/SIM-{len(seconds['API: enter a visit']) * 300}"
        response = client.post(f"{patient}/visits", json={"date": "2025-06-01", "height_cm": 170}).raise_for_status()
        seconds["API: enter a visit"].append(response.elapsed.total_seconds())
        seconds["API: read a patient"].append(client.get(patient).raise_for_status().elapsed.total_seconds())
    return seconds


def open_pages(url: str, password: str, ready: threading.Event, stop: threading.Event) -> dict[str, list[float]]:
    """Open one page per second in Chromium, and time each until it is rendered."""
    seconds = defaultdict(list)
    with launch_chromium() as browser:
        page = browser.new_context(base_url=url, viewport=DESKTOP).new_page()
        page.goto("/")
        sign_in(wait_for_render(page), "benchmark", password)
        patient_path = f"/patients/{page.request.get('/api/v1/patients/SIM-SEEN').json()['patient_key']}"
        navigate_to(page, patient_path)
        ready.set()
        for name, path in itertools.cycle({"worklist": "/", "patient": patient_path}.items()):
            if stop.wait(1):
                break
            start = time.perf_counter()
            navigate_to(page, path).get_by_text("SIM-SEEN").first.wait_for()
            seconds[f"Page: {name}"].append(time.perf_counter() - start)
    return seconds


@contextlib.contextmanager
def simulate_clinic_load(client: httpx.Client, url: str, password: str) -> Iterator[dict[str, list[float]]]:
    for age in range(10, 20):
        client.post("/patients/SIM-SEEN/visits", json={"age_years": age, "fev1_pct": 99 - age}).raise_for_status()
    seconds: dict[str, list[float]] = {}
    ready, stop = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        browsing = pool.submit(open_pages, url, password, ready, stop)
        ready.wait(60)
        entering = pool.submit(enter_visits, client, stop)
        try:
            yield seconds
        finally:
            stop.set()
        seconds |= entering.result() | browsing.result()


def time_api_import(settings: Settings, path: Path) -> tuple[float, float, dict[str, list[float]]]:
    """Return the preview seconds, the commit seconds, and the latencies of concurrent requests."""
    token = run_trajecta(settings, "token", "create", "benchmark", "--role", "admin").stdout.strip()
    password = run_trajecta(settings, "user", "add", "benchmark", "--role", "clinician").stdout.split()[-1]
    with (
        run_server(settings) as server,
        server.create_client(token) as client,
        simulate_clinic_load(client, server.url, password) as latencies,
    ):

        def wait_for_status(response: httpx.Response, status: str) -> int:
            upload = response.raise_for_status().json()
            while upload["status"] in ("previewing", "committing"):
                time.sleep(0.2)
                upload = client.get(f"/imports/{upload['id']}").json()
            assert upload["status"] == status, upload["error"]
            return upload["id"]

        start = time.perf_counter()
        with path.open("rb") as file:
            import_id = wait_for_status(client.post("/imports", files={"file": file}), "previewed")
        previewed = time.perf_counter()
        wait_for_status(client.post(f"/imports/{import_id}/commit"), "committed")
        return previewed - start, time.perf_counter() - previewed, latencies


def main(rows: int) -> None:
    table = []

    def add_row(order: str, task: str, wall: float, cpu: float | None = None, peak: float | None = None) -> None:
        table.append(
            [order, task, f"{wall:.1f}", f"{wall / baseline:.1f}×", f"{cpu:.1f}" if cpu else "", round(peak or 0) or ""]
        )

    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        path = directory / "registry.csv"
        # Row order matters to the baseline, whose index builds fastest from rows in index order.
        for order, columns in (("patient", ["patient_id", "date"]), ("date", ["date"])):
            write_registry(path, rows, columns)
            baseline_runs, command_runs = [], []
            for repeat in range(REPEATS):
                baseline_runs.append(time_baseline_import(path, directory))
                settings = Settings(data_dir=directory / f"{order}-{repeat}", database_url=None)
                run_trajecta(settings, "export")  # creates the database
                command_runs.append(time_command(settings, "import", path))
            baseline, baseline_cpu = np.median(baseline_runs, axis=0)
            add_row(order, "`read_csv` and `executemany`", baseline, baseline_cpu)
            add_row(order, "`trajecta import`", *np.median(command_runs, axis=0))
        add_row(order, "The same file again", *time_command(settings, "import", path))
        add_row(order, "`trajecta export`", *time_command(settings, "export"))
        # No fit starts, so that only the import is measured.
        served = Settings(data_dir=directory / "served", database_url=None, fit_quiet_seconds=3600)
        preview, commit, latencies = time_api_import(served, path)
        add_row(order, "API: upload and preview", preview)
        add_row(order, "API: commit", commit)
        print(f"{rows:,} rows, {path.stat().st_size / 1e6:.0f} MB, {os.cpu_count()} cores\n")
    print_table(["Rows in order of", "Work", "Seconds", "Against the bare import", "CPU seconds", "Peak MB"], table)
    print_table(
        ["During the API's import", "Requests", "Median ms", "Slowest ms"],
        [[name, len(x), f"{np.median(x) * 1e3:.0f}", f"{max(x) * 1e3:.0f}"] for name, x in latencies.items() if x],
    )


if __name__ == "__main__":
    main(int(sys.argv[1].replace(",", "")) if sys.argv[1:] else 1_000_000)
