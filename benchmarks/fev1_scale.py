"""How `joint-gp` scales, up to 30,000 simulated patients with 1,000,000 visits.

python -m benchmarks.fev1_scale [MAX_PATIENTS]
"""

import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.fev1_cohorts import simulate_histories
from benchmarks.report import measure_median_seconds, print_table
from harness.fev1_clinics import fit_or_exit
from trajecta_models.fev1.model import JOINT_GP
from trajecta_models.fev1.simulate import DEFAULT_SCENARIO
from trajecta_models.history import History

REGISTRY = replace(DEFAULT_SCENARIO, years=10.6)
BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024


def time_call[Result](function: Callable[[], Result]) -> tuple[Result, str]:
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    result = function()
    return result, f"{time.perf_counter() - wall:.1f} ({sum(os.times()[:4]) - cpu:.1f})"


def get_peak_memory_gb() -> float:
    """Return an upper bound: the sum of the peak RSS of this process and of its child processes."""
    peaks = (resource.getrusage(process).ru_maxrss for process in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(peaks) * BYTES_PER_UNIT / 1e9


def truncate_to_previous_day(histories: list[History]) -> list[History]:
    """Drop the last visit of one patient in 90, the daily fraction at four visits a year."""
    return [h.as_of(h["fev1_pct"].times[-2]) if index % 90 == 0 else h for index, h in enumerate(histories)]


def get_chart_ages(history: History) -> np.ndarray:
    ages = history["fev1_pct"].times
    return np.linspace(ages[0], ages[-1] + 3, 120)


def main(max_patients: str = "30000") -> None:
    fit = fit_or_exit(simulate_histories(30, 1, REGISTRY))  # the first fit on a machine also compiles
    table = []
    for patient_count in (int(max_patients) // 100, int(max_patients) // 10, int(max_patients)):
        cohort = simulate_histories(patient_count, 2, REGISTRY)
        first_fit, first_time = time_call(partial(fit_or_exit, truncate_to_previous_day(cohort)))
        fit, refit_time = time_call(partial(fit_or_exit, cohort, first_fit))
        ages = [history["fev1_pct"].times[-1] + np.array([0.25, 0.5, 1]) for history in cohort]
        _, forecast_time = time_call(partial(JOINT_GP.forecast, fit, cohort, ages))
        diagnostics_text = (
            f"{first_fit.diagnostics.method}, k = {first_fit.diagnostics.figures.get('pareto_k', np.nan):.2f}"
        )
        table.append(
            [
                patient_count,
                f"{sum(len(history['fev1_pct']) for history in cohort):,} ({fit.observations:,})",
                first_time,
                diagnostics_text,
                refit_time,
                forecast_time,
                f"{get_peak_memory_gb():.2f}",
            ]
        )
    header = [
        "Patients",
        "Visits (fitted)",
        "Fit, s (CPU s)",
        "Check",
        "Refit after a day",
        "Forecast of all",
        "Peak GB",
    ]
    print_table(header, table)

    single_patient_rows = []
    for visits_per_year in (4, 40, 400):
        [history] = simulate_histories(1, 3, replace(REGISTRY, visits_per_year=visits_per_year))
        seconds = measure_median_seconds(
            partial(JOINT_GP.forecast, fit, [history], [get_chart_ages(history)]), repeats=21
        )
        single_patient_rows.append([len(history["fev1_pct"]), f"{seconds * 1000:.1f}"])
    print_table(["One patient's visits", "A chart of 120 ages, ms"], single_patient_rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
