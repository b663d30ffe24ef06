"""`trajecta forecast` on the validation tasks, beside each peer that gives bands, and the trivial ones that do not.

python -m benchmarks.tasks [--baseline PYTHON] [--lightgbm PYTHON] [--rscript RSCRIPT] [--copies N] [--score] [TASK ...]

R needs nlme, lme4 and mgcv, and optionally brokenstick. All times leave out start-up. R's leave out reading and
writing the files, and LightGBM's include them, so each is compared with our time of the same scope. Ours always include
the validation of the records, the calibration of the intervals, and the test of the fit on held-out visits.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil

from benchmarks.report import SHARED, print_table, score_forecast

VALIDATION = SHARED / "validation"
TASKS = {
    "fev1-modulator": "fev1_pct",
    "fev1-transplant": "fev1_pct",
    "height-berkeley": "height_cm",
    "height-infants": "height_cm",
    "height-nghs": "height_cm",
    "psa-regrowth": "psa_ng_ml",
}
# By measure: the peers that give bands, and a trivial one that gives only a median.
BAND_PEERS = {
    "fev1_pct": ("lme4-random-slope", "nlme-serial", "lightgbm"),
    "height_cm": ("brokenstick", "lightgbm"),
    "psa_ng_ml": ("lme4-random-curve", "nlme-serial", "lightgbm"),
}
TRIVIAL_PEERS = {"fev1_pct": "last-value", "height_cm": "same-centile", "psa_ng_ml": "last-value"}
# A peer that takes under 5 s runs twice and the second run counts, since the first fills R's caches.
R_DISPATCH = """for (package in c("lme4", "mgcv", "brokenstick")) requireNamespace(package, quietly = TRUE)
peer <- function(name, forecast) {
  if (name == "%s" && system.time(run_peer(name, forecast))[["elapsed"]] < 5) run_peer(name, forecast)
}
run_peer <- function(name, forecast) {"""
LIGHTGBM_SCRIPT = """import pathlib, time, lightgbm_peer
start = time.perf_counter()
lightgbm_peer.write_forecast(pathlib.Path("."))
print(time.perf_counter() - start)"""
MEMORY_POLL_SECONDS = 0.1
REPEATS = 3


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float  # the RSS of the job's process and its children together


def time_job(python: str, directory: Path, *arguments: str) -> Timing | None:
    """Run timed_job.py with the interpreter `python`. Return None if the job failed or used no fit."""
    command = [python, "-P", Path(__file__).with_name("timed_job.py"), *arguments]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with psutil.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True) as process:
        peak_bytes = 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):  # Stan's processes can end at any time
                peak_bytes = max(peak_bytes, sum(item.memory_info().rss for item in (process, *process.children())))
            time.sleep(MEMORY_POLL_SECONDS)
        figures = None if process.returncode else json.load(process.stdout)
    return figures and Timing(figures[0], figures[1], peak_bytes / 1e9)


def time_command(
    python: str, directory: Path, warmup_arguments: Sequence[str], arguments: Sequence[str], repeats: int = 1
) -> Timing | None:
    return time_job(python, directory, "command", *map(json.dumps, (warmup_arguments, arguments, repeats)))


def format_seconds(seconds: float | None) -> str:
    return "failed" if seconds is None else f"{seconds:.3g}"


def format_speedup(seconds: float | None, reference_seconds: float | None) -> str:
    """Return no ratio if either side failed."""
    return "" if seconds is None or reference_seconds is None else f"{reference_seconds / seconds:.3g}×"


def copy_task(task: str, copies: int, directory: Path) -> list[str]:
    """Return the names of the input files."""
    names = [name for name in ("history.csv", "events.csv") if (VALIDATION / task / name).exists()]
    for name in (*names, "targets.csv"):
        rows = pd.read_csv(VALIDATION / task / name, dtype=str, keep_default_na=False)
        renamed = [rows.assign(patient_id=rows.patient_id + (f"-copy{n}" if n else "")) for n in range(copies)]
        pd.concat(renamed).to_csv(directory / name, index=False)
    return names


def time_peer(executable: str, peer: str, directory: Path) -> float | None:
    """Return the peer's seconds, or None if it failed or is not installed. `executable` is Rscript, or Python."""
    if peer == "lightgbm":
        for name in ("lightgbm_peer.py", "score.py"):
            shutil.copy(VALIDATION / name, directory)
        command = [executable, "-c", LIGHTGBM_SCRIPT]
    else:
        script = (VALIDATION / "peers.R").read_text().replace("peer <- function(name, forecast) {", R_DISPATCH % peer)
        (directory / "peer.R").write_text(script.replace("%.1f s", "%.3f"))
        command = [executable, "peer.R", "."]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    *_, last_word = "failed", *process.stdout.split()
    return None if process.returncode or last_word == "failed" else float(last_word)


def print_task_tables(options: argparse.Namespace) -> None:
    summary, peer_rows, accuracy = [], [], []
    for task in options.tasks or TASKS:
        measure = TASKS[task]
        with tempfile.TemporaryDirectory() as scratch:
            directory = Path(scratch)
            names = copy_task(task, options.copies, directory)
            arguments = ["forecast", *names, "--measure", measure]
            arguments += ["--at", "targets.csv", "--seed", str(options.seed), "--out", "ours.csv"]
            baseline = options.baseline and time_command(options.baseline, directory, arguments, arguments)
            timings = (
                time_command(sys.executable, directory, arguments, arguments, REPEATS),
                time_job(
                    sys.executable,
                    directory,
                    "forecast",
                    measure,
                    str(options.seed),
                    str(REPEATS),
                    *names,
                    "targets.csv",
                ),
            )
            command_seconds, seconds = (timing.seconds if timing else None for timing in timings)
            by_peer = {
                peer: time_peer(options.lightgbm if peer == "lightgbm" else options.rscript, peer, directory)
                for peer in (*BAND_PEERS[measure], TRIVIAL_PEERS[measure])
            }
            # The default height prior was fitted to that cohort, so benchmarks.height scores it separately.
            if options.score and options.copies == 1 and task != "height-berkeley":
                for file in (*sorted((VALIDATION / task / "peers").glob("*.csv")), directory / "ours.csv"):
                    metrics = score_forecast(task, file).loc["all"].dropna()
                    accuracy.append((task, file.stem, ", ".join(f"{k} {v:.3f}" for k, v in metrics.items())))
        speedups = {
            peer: format_speedup(command_seconds if peer == "lightgbm" else seconds, by_peer[peer]) for peer in by_peer
        }
        for peer, peer_seconds in by_peer.items():
            result = "failed or not installed" if peer_seconds is None else format_seconds(peer_seconds)
            has_bands = "yes" if peer in BAND_PEERS[measure] else "no"
            peer_rows.append((task, peer, has_bands, result, speedups[peer]))
        finished = [(value, peer) for peer in BAND_PEERS[measure] if (value := by_peer[peer]) is not None]
        _, fastest = min(finished, default=(None, "none"))
        baseline_cell = format_seconds(baseline and baseline.seconds) if options.baseline else ""
        our_cells = map(format_seconds, (command_seconds, seconds))
        summary.append((task, baseline_cell, *our_cells, fastest, speedups.get(fastest, "")))
    headers = ["Task", "Baseline, s", "Ours, s", "Without files, s", "Fastest peer with bands", "Times faster than it"]
    print_table(headers, summary)
    print_table(["Task", "Peer", "Bands", "Peer, s", "Times faster than it"], peer_rows)
    if accuracy:
        print_table(["Task", "Forecast", "Scores"], accuracy)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", choices=TASKS, help="by default all")
    parser.add_argument("--baseline", type=os.path.abspath, help="the Python of another installation of Trajecta")
    parser.add_argument("--lightgbm", type=os.path.abspath, default=sys.executable, help="a Python that has LightGBM")
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--copies", type=int, default=1, help="of each task's patients")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--score", action="store_true", help="also score each task against its hidden values")
    return parser


if __name__ == "__main__":
    print_task_tables(build_parser(__doc__).parse_args())
