"""The command line and the library."""

import functools
from pathlib import Path

import pandas as pd

from benchmarks.clinic import PATIENTS_PER_VISIT
from benchmarks.everything.times import Timings
from harness.service import run_trajecta
from trajecta import notebook
from trajecta.core.settings import Settings
from trajecta.programmes.registry import DEFINITIONS

Files = dict[str, list[Path]]  # by programme


def time_clinic_setup(times: Timings, settings: Settings, directory: Path, visits: int, seed: int) -> Files:
    run = functools.partial(run_trajecta, settings)
    with times.time_once("Command: `--help`"):
        run("--help")
    with times.time_once("Command: create the database"):
        run("audit", "verify")
    with times.time_once("Command: simulate"):
        for name, ratio in PATIENTS_PER_VISIT.items():
            count = max(round(visits * ratio), 1)
            run("simulate", "--programme", name, "--patients", count, "--seed", seed, "--out", directory / name)
    files = {name: [directory / name / "visits.csv", directory / name / "events.csv"] for name in DEFINITIONS}
    for label, options in (("import, dry run", ["--dry-run"]), ("import", []), ("import again", [])):
        with times.time_once(f"Command: {label}"):
            for name in DEFINITIONS:
                run("import", *files[name], "--source", name, *options)
    return files


def time_forecasts(times: Timings, settings: Settings, files: Files, directory: Path) -> None:
    for name, measure in ((name, target.measure) for name, item in DEFINITIONS.items() for target in item.targets):
        with times.time_once(f"Command: forecast {measure}"):
            run_trajecta(settings, "forecast", *files[name], "--measure", measure, "--out", directory / "forecast.csv")
        history, events = (pd.read_csv(file, dtype={"patient_id": str}) for file in files[name])
        with times.time_once(f"Library: forecast {measure}"):
            notebook.forecast(history, measure, events=events)


def time_maintenance(times: Timings, settings: Settings, directory: Path) -> None:
    for command in ("export", "export forecasts", "audit verify", "doctor"):
        with times.time_once(f"Command: {command}"):
            # doctor exits with an error, since no worker is running.
            run_trajecta(settings, *command.split(), check=command != "doctor")
    with times.time_once("Command: backup"):
        run_trajecta(settings, "backup", directory / "backup")
    with times.time_once("Command: restore"):
        run_trajecta(Settings(data_dir=directory / "restored"), "restore", directory / "backup")
    with times.time_once("Command: erase a patient"):
        run_trajecta(settings, "erase", "SIM-CF-00002", "--yes")
    with times.time_once("Command: undo an import"):
        run_trajecta(settings, "undo-import", 1)
