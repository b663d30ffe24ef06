"""Shared benchmark code: the validation cohorts' directory and scorer, a timer and a table printer."""

import runpy
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

SHARED = Path(__file__).parents[2] / "shared"


def score_forecast(task: str, forecast_file: Path) -> pd.DataFrame:
    """Return the metrics of `forecast_file` on `task`, one row per subset of the targets."""
    validation = SHARED / "validation"
    return runpy.run_path(str(validation / "score.py"))["score"](validation / task, forecast_file)


def measure_median_seconds(function: Callable[[], object], repeats: int = 5) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def print_progress(message: str) -> None:
    print(time.strftime("%H:%M:%S"), message, file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(str(cell) for cell in row) + " |")
    print(flush=True)
