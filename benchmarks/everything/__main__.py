"""Each feature through each interface, start-up and first use included, on new simulated clinics of each size.

python -m benchmarks.everything [VISITS ... | --quick]

Each run draws a new seed. --quick times one clinic of 1,000 visits.
"""

import argparse
import contextlib
import random
import tempfile
from pathlib import Path

from benchmarks import api as rest
from benchmarks.everything import commands, features, service
from benchmarks.everything.times import Timings
from benchmarks.report import print_table
from harness.browser import DESKTOP, launch_chromium
from harness.service import run_server, run_trajecta
from trajecta.core.settings import Settings


def time_service(times: Timings, settings: Settings, files: commands.Files) -> None:
    with times.time_once("Command: create a token"):
        token = run_trajecta(settings, "token", "create", "benchmark", "--role", "admin").stdout.strip()
    password = run_trajecta(settings, "user", "add", "benchmark", "--role", "admin").stdout.split()[-1]
    with contextlib.ExitStack() as stack:
        with times.time_once("Command: serve, until it answers"):
            server = stack.enter_context(run_server(settings))
        api = stack.enter_context(server.create_client(token))
        with times.time_once("REST: First forecast after the start"):
            api.get("/patients/SIM-CF-00001/trajectories/fev1_pct").raise_for_status()
        service.time_jobs(times, api)
        clinic = rest.RunningClinic(lambda: server.create_client(token), api, rest.sample_patients(api))
        service.time_reads(times, clinic)
        page = stack.enter_context(launch_chromium()).new_context(base_url=server.url, viewport=DESKTOP).new_page()
        page.set_default_timeout(600_000)
        service.time_pages(times, page, password)
        features.time_reports(times, clinic, page)
        features.time_forecasts(times, clinic, page)
        # Writes come last, since they start fits.
        features.time_notes_and_lists(times, clinic, page)
        features.time_hl7(times, api)
        service.time_long_records(times, api, page)
        service.time_writes(times, clinic, page, files["prostate"])


def time_features(visits: int, seed: int) -> Timings:
    times = Timings()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        settings = Settings(data_dir=directory / "data", fit_paper_model=False, backtest_by_itself=False)
        files = commands.time_clinic_setup(times, settings, directory, visits, seed)
        commands.time_forecasts(times, settings, files, directory)
        time_service(times, settings, files)
        commands.time_maintenance(times, settings, directory)
    return times


def _format_seconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{1000 * seconds:.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def main(sizes: list[int]) -> None:
    seed = random.randrange(10**6)
    columns = [time_features(visits, seed) for visits in sizes]
    names = sorted(columns[-1], key=lambda name: name.partition(":")[0])
    rows = [[name, *(_format_seconds(column.get(name)) for column in columns)] for name in names]
    print_table([f"Seed {seed}", *(f"{visits:,} visits" for visits in sizes)], rows)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("visits", type=int, nargs="*", default=[1000, 100_000, 1_000_000])
parser.add_argument("--quick", action="store_true")
arguments = parser.parse_args()
main([1000] if arguments.quick else arguments.visits)
