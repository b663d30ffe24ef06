"""Time one job in this process, after a warm-up that loads the libraries and Stan, and print its wall and CPU seconds.

It is run by path, with the interpreter of any release from 0.2.0, so it imports nothing from `benchmarks`.

timed_job.py command WARMUP_ARGUMENTS ARGUMENTS REPEATS    `trajecta`, with each list of arguments as JSON
timed_job.py forecast MEASURE SEED REPEATS FILE...         `trajecta forecast` without reading and writing files
timed_job.py fev1 COHORT_FILE                              a fit of `joint-gp` to the file of `fits.write_cohort`
"""

import contextlib
import io
import json
import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from trajecta_models.fev1.model import JOINT_GP
from trajecta_models.history import Event, History, Series
lazy from trajecta.cli import app
lazy from trajecta.forecasting.cohort import forecast_cohort
lazy from trajecta.tabular.options import Options
lazy from trajecta.tabular.reader import read_rows

# `trajecta forecast` prints the first when it has no fit, and release 0.2.0 prints the second.
FALLBACK_NOTES = ("uses the default estimates", "uses the shipped prior")
WARMUP_PATIENTS = 30


def run_command(arguments: list[str]) -> bool:
    """Return whether the command used a fit, and for a backtest whether it scored the published method."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()) as stderr:
        app.main(arguments, standalone_mode=False)
    if arguments[0] == "validate":
        return all("paper" in report["models"] for report in json.loads(stdout.getvalue()).values())
    return not any(note in stderr.getvalue() for note in FALLBACK_NOTES)


def time_forecast(measure: str, seed: str, repeats: str, *names: str) -> None:
    """The last of the files `names` has the targets. Each run has its own parsed rows, so that none is cached."""
    *history_paths, target_path = map(Path, names)
    inputs = [
        (read_rows(history_paths, Options()), read_rows([target_path], Options(), shares_options=True))
        for _ in range(int(repeats) + 1)
    ]

    def run_forecast() -> bool:
        history, targets = inputs.pop()
        notes = forecast_cohort(history, measure, targets, seed=int(seed)).notes
        return not any(FALLBACK_NOTES[0] in note for note in notes)

    run_forecast()
    print_timing(run_forecast, int(repeats))


def load_cohort(path: Path) -> list[History]:
    histories = []
    with path.open("rb") as file:
        while file.peek(1):
            patient_id, columns, sex, events = pickle.load(file)
            series = {name: Series.of(*column) for name, column in columns.items()}
            histories.append(History(patient_id, series, sex, tuple(Event(*event) for event in events)))
    return histories


def fit_histories(histories: list[History]) -> bool:
    # Release 0.2.0 names the field `learn`.
    fit_cohort = vars(JOINT_GP).get("fit_cohort") or vars(JOINT_GP)["learn"]
    return bool(fit_cohort(histories).diagnostics.passed)


def print_timing(job: Callable[[], bool], repeats: int) -> None:
    seconds, outcomes, cpu_start = [], [], sum(os.times()[:4])
    for _ in range(repeats):
        start = time.perf_counter()
        outcomes.append(job())
        seconds.append(time.perf_counter() - start)
    figures = statistics.median(seconds), (sum(os.times()[:4]) - cpu_start) / repeats
    print(json.dumps(figures if all(outcomes) else None))


def main(kind: str, *arguments: str) -> None:
    if kind == "fev1":
        histories = load_cohort(Path(arguments[0]))
        fit_histories(histories[:WARMUP_PATIENTS])
        print_timing(lambda: fit_histories(histories), 1)
    elif kind == "forecast":
        time_forecast(*arguments)
    else:
        warmup_arguments, timed_arguments, repeats = map(json.loads, arguments)
        run_command(warmup_arguments)
        print_timing(lambda: run_command(timed_arguments), repeats)


if __name__ == "__main__":
    main(*sys.argv[1:])
