"""The slowest fits beside those of another installation, on the same simulated patients, and then `benchmarks.tasks`.

python -m benchmarks.fits [--baseline PYTHON] [--lightgbm PYTHON] [--seed N] [--only fev1|duan|tasks]

Both sides run in process, without start-up. The seed is new on each run, unless it is given.
"""

import argparse
import pickle
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.fev1_scale import REGISTRY
from benchmarks.report import print_table
from benchmarks.tasks import Timing, build_parser, format_speedup, print_task_tables, time_command, time_job
from trajecta_models.fev1.simulate import simulate_patients

CLINIC_PATIENTS = 30

type Job = tuple[str, Callable[[str], Timing | None]]  # a label, and a function of the interpreter


def write_cohort(path: Path, patient_count: int, seed: int) -> int:
    """Write plain tuples, which every release can read. Return the visit count."""
    visit_count = 0
    with path.open("wb") as file:
        for patient in simulate_patients(patient_count, seed, REGISTRY):
            history = patient.history
            columns = {name: (series.times, series.values) for name, series in history.series.items()}
            events = [(event.kind, event.start, event.stop, event.detail) for event in history.events]
            pickle.dump((history.patient_id, columns, history.sex, events), file)
            visit_count += len(history["fev1_pct"])
    return visit_count


def iter_fev1_jobs(options: argparse.Namespace, directory: Path) -> Iterator[Job]:
    for patient_count in (options.patients // 10, options.patients):
        visit_count = write_cohort(directory / "cohort.pickle", patient_count, options.seed)
        yield f"FEV1 fit, {visit_count:,} visits", lambda python: time_job(python, directory, "fev1", "cohort.pickle")


def iter_duan_jobs(options: argparse.Namespace, directory: Path) -> Iterator[Job]:
    """The baseline writes the files, since a later release reads an earlier one's and not the reverse."""
    inputs = ["visits.csv", "events.csv", "--measure", "fev1_pct"]
    forecast = ["forecast", *inputs, "--out", "forecast.csv", "--model"]
    commands = {"fit and forecast": [*forecast, "duan-ar1"], "backtest": ["validate", *inputs, "--json"]}
    executable = Path(options.baseline or sys.executable).with_name("trajecta")
    for seed in range(options.seed, options.seed + options.clinics):
        simulation = ["--programme=cf", f"--patients={CLINIC_PATIENTS}", f"--seed={seed}", f"--out={directory}"]
        subprocess.run([executable, "simulate", *simulation], check=True, capture_output=True)
        for name, arguments in commands.items():
            run = partial(
                time_command, directory=directory, warmup_arguments=[*forecast, "population"], arguments=arguments
            )
            yield f"Duan's {name}, {CLINIC_PATIENTS} patients, seed {seed}", run


def format_timing(timing: Timing | None) -> str:
    return f"{timing.seconds:.1f} ({timing.cpu_seconds:.1f}, {timing.peak_gb:.2f})" if timing else "failed"


def iter_rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for name, iter_jobs in (("fev1", iter_fev1_jobs), ("duan", iter_duan_jobs)):
        with tempfile.TemporaryDirectory() as scratch:
            for label, run in iter_jobs(options, Path(scratch)) if options.only in (None, name) else ():
                baseline, ours = options.baseline and run(options.baseline), run(sys.executable)
                speedup = format_speedup(ours.seconds, baseline.seconds) if ours and baseline else ""
                yield [label, format_timing(baseline) if options.baseline else "", format_timing(ours), speedup]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--only", choices=["fev1", "duan", "tasks"])
    parser.add_argument("--patients", type=int, default=30_000, help="in the larger FEV1 cohort")
    parser.add_argument("--clinics", type=int, default=2, help="for Duan's model, whose time varies widely by clinic")
    parser.set_defaults(seed=secrets.randbelow(10**6))
    options = parser.parse_args()
    print(f"Seed {options.seed}\n")
    if options.only != "tasks":
        print_table(
            ["Work", "Baseline, s (CPU s, peak GB)", "Ours, s (CPU s, peak GB)", "Times faster"], iter_rows(options)
        )
    if options.only in (None, "tasks"):
        print_task_tables(options)


if __name__ == "__main__":
    main()
