"""Bulk imports, the export of forecasts and long records, beside another release on the same files.

python -m benchmarks.bulk [ROWS] [--baseline PYTHON] [--only import export long]

PYTHON is that of the other release's virtual environment. Its simulator makes the clinic, so that both releases
forecast the same measures. Each run draws a new seed. Times include a command's start-up.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks import long_records
from benchmarks.clinic import PATIENTS_PER_VISIT
from benchmarks.imports import write_registry
from benchmarks.report import print_table
from harness.postgresql import run_postgresql
from harness.service import TRAJECTA, build_environment
from trajecta.core.settings import Settings

GROUPS = ("import", "export", "long")
CHANGED_PATIENT_FRACTION = 0.05

type Results = Iterator[tuple[str, list[float]]]  # a task, and its seconds with each executable


def time_command(executable: Path, settings: Settings, *arguments: object) -> float:
    start = time.perf_counter()
    command = [executable, *map(str, arguments)]
    subprocess.run(command, env=build_environment(settings), stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def time_imports(executables: Sequence[Path], directory: Path, row_count: int, seed: int) -> Results:
    write_registry(path := directory / "registry.csv", row_count, ["date"], seed)
    sqlite = [Settings(data_dir=directory / f"sqlite-{index}", database_url=None) for index in range(len(executables))]

    def time_each(all_settings: Sequence[Settings], *arguments: object) -> list[float]:
        return [time_command(*pair, *arguments) for pair in zip(executables, all_settings, strict=True)]

    seconds = []
    for index, executable in enumerate(executables):
        with run_postgresql() as server:
            settings = Settings(data_dir=directory / f"postgresql-{index}", database_url=server.create_database())
            time_command(executable, settings, "export")  # creates the tables
            seconds.append(time_command(executable, settings, "import", path))
    yield "Import into PostgreSQL", seconds
    time_each(sqlite, "export")
    yield "Import into SQLite", time_each(sqlite, "import", path)
    yield "The same file again", time_each(sqlite, "import", path)
    visits = pd.read_csv(path)
    added = visits.drop_duplicates("patient_id").sample(frac=CHANGED_PATIENT_FRACTION, random_state=seed)
    added.assign(date="2025-06-01").to_csv(path, mode="a", header=False, index=False)
    yield f"Again, with a new visit for {CHANGED_PATIENT_FRACTION:.0%} of patients", time_each(sqlite, "import", path)


def time_exports(executables: Sequence[Path], directory: Path, visit_count: int, seed: int) -> Results:
    """The last of `executables` stores the clinic, and the others upgrade a copy."""
    source = Settings(data_dir=directory / "clinic", database_url=None)

    def simulate_programme(name: str) -> list[Path]:
        count, output_directory = max(round(visit_count * PATIENTS_PER_VISIT[name]), 1), directory / name
        options = "--programme", name, "--patients", count, "--seed", seed, "--out", output_directory
        time_command(executables[-1], source, "simulate", *options)
        return [output_directory / "visits.csv", output_directory / "events.csv"]

    with ThreadPoolExecutor() as pool:
        for name, files in zip(PATIENTS_PER_VISIT, pool.map(simulate_programme, PATIENTS_PER_VISIT), strict=True):
            time_command(executables[-1], source, "import", *files, "--source", name)
    seconds = []
    for index, executable in enumerate(executables):
        settings = Settings(data_dir=shutil.copytree(source.data_dir, directory / f"clinic-{index}"), database_url=None)
        time_command(executable, settings, "token", "create", "benchmark", "--role", "viewer")  # upgrades the tables
        seconds.append(time_command(executable, settings, "export", "forecasts"))
    yield "Export of forecasts", seconds


def main(rows: int, baseline: Path | None, only: Sequence[str]) -> None:
    random.seed(seed := random.randrange(10**6))
    executables, table = [TRAJECTA, *filter(None, [baseline])], []
    for group, time_tasks in {"import": time_imports, "export": time_exports}.items():
        with tempfile.TemporaryDirectory() as scratch:
            for name, seconds in time_tasks(executables, Path(scratch), rows, seed) if group in only else ():
                print(name, *(f"{item:.1f} s" for item in seconds), sep=", ", file=sys.stderr)  # a run is long
                ratios = [f"{other / seconds[0]:.1f}×" for other in seconds[1:]]
                table.append([name, *(f"{item:.1f} s" for item in seconds), *ratios])
    print_table([f"{rows:,} rows, seed {seed}", "This checkout", *["Baseline", "Ratio"] * bool(baseline)], table)
    if "long" in only:
        counts = [count for count in long_records.COUNTS if 10 * count <= rows] or [rows // 10]
        long_records.compare_long_records(counts, ["fev1_pct", "height_cm", "psa_ng_ml"], baseline, pages=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=1_000_000)
    parser.add_argument("--baseline", type=long_records.parse_executable)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    main(**vars(parser.parse_args()))
