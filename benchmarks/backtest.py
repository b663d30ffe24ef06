"""Backtest accuracy on real cohorts, how often it calibrates the intervals, and its run time.

python -m benchmarks.backtest [real] [correction] [cost] [VISITS ...]    by default all three
"""

import os
import sys
import time
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from benchmarks.clinic import copy_clinic
from benchmarks.report import SHARED, print_table
from trajecta.backtests.jobs import run_backtest_in_process
from trajecta.backtests.service import build_file_cohort, run_backtest
from trajecta.db.database import open_database
from trajecta.programmes.registry import DEFINITIONS
from trajecta.tabular.reader import read_rows
from trajecta_models.core.forecast import QUANTILE_LEVELS
from trajecta_models.core.origins import BacktestPatient, select_origins
from trajecta_models.evaluation.observations import BacktestObservations
from trajecta_models.evaluation.scores import Figure
from trajecta_models.evaluation.trial import evaluate_correction
from trajecta_models.fev1.scoring import SCORING
from trajecta_models.history import History, Series
from trajecta_models.model import ignore_progress

# Excludes the Berkeley cohort, from which the default height prior was estimated.
REAL_COHORTS = {"fev1-transplant": "cf", "psa-regrowth": "prostate"}
VISITS = (1_000, 100_000, 1_000_000)
SD_RATIOS = (0.7, 1.0, 1.25, 1.5, 2.0)
REPEATS = 40


def _format_figure(figure: Figure | None, format_spec: str) -> str:
    return (
        f"{figure.value:{format_spec}} ({figure.lower:{format_spec}} to {figure.upper:{format_spec}})" if figure else ""
    )


def backtest_real_cohorts() -> Iterator[list[object]]:
    for task, programme in REAL_COHORTS.items():
        history = read_rows([SHARED / "validation" / task / "history.csv"])
        report = run_backtest(build_file_cohort(history, DEFINITIONS[programme]))
        [year] = (horizon for horizon in report.horizons if horizon.years == 1)
        for score in year.groups[0].scores:
            figures = _format_figure(score.mean_absolute_error, ".2f"), _format_figure(score.held_95, ".0%")
            yield [task, report.models[score.method], score.patients, *figures, report.trial.outcome]


def measure_calibration_rates() -> Iterator[list[object]]:
    """Six yearly forecasts per patient. Half of the variance is between patients, so errors are correlated."""
    ages = np.arange(20, 28.0)
    for patients in (30, 100, 400):
        improved_counts = np.zeros(len(SD_RATIOS))
        for seed in range(REPEATS):
            rng = np.random.default_rng([patients, seed])
            deviates = (rng.normal(size=(patients, 1)) + rng.normal(size=(patients, len(ages)))) / np.sqrt(2)
            subjects = [
                BacktestPatient(History("", {"fev1_pct": Series.of(ages, 70 * np.exp(0.1 * z))})) for z in deviates
            ]
            checks = BacktestObservations.from_origins(
                "fev1_pct", select_origins(subjects, "fev1_pct", 0, 10**6, seed), [1], SCORING
            )
            for index, sd_ratio in enumerate(SD_RATIOS):
                quantiles = np.where(
                    np.isnan(checks.values)[..., None], np.nan, 70 * np.exp(0.1 / sd_ratio * ndtri(QUANTILE_LEVELS))
                )
                improved_counts[index] += evaluate_correction(checks, quantiles, seed).outcome == "helped"
        yield [patients, *(f"{fraction:.0%}" for fraction in improved_counts / REPEATS)]


def time_backtests(sizes: list[int]) -> Iterator[list[object]]:
    for visits in sizes:
        with copy_clinic(visits) as settings:
            database = open_database(settings)
            for programme in DEFINITIONS:
                start, cpu = time.perf_counter(), sum(os.times()[:4])
                report = run_backtest_in_process(database, programme, "benchmark", True, ignore_progress)
                assert report
                seconds = f"{time.perf_counter() - start:.1f}", f"{sum(os.times()[:4]) - cpu:.1f}"
                yield [f"{visits:,}", programme, report.patients, report.forecasts, "paper" in report.models, *seconds]
            database.close()


def main(arguments: list[str]) -> None:
    parts = {argument for argument in arguments if not argument.isdigit()} or {"real", "correction", "cost"}
    if "real" in parts:
        print_table(
            ("Cohort", "Method", "Patients", "Mean error at one year", "95% band held", "Correction"),
            backtest_real_cohorts(),
        )
    if "correction" in parts:
        print_table(
            ("Patients", *(f"Corrected, at {sd_ratio:g}× the spread" for sd_ratio in SD_RATIOS)),
            measure_calibration_rates(),
        )
    if "cost" in parts:
        sizes = [int(argument) for argument in arguments if argument.isdigit()] or list(VISITS)
        header = ("Visits in the clinic", "Programme", "Patients", "Forecasts", "With the paper's", "Wall s", "CPU s")
        print_table(header, time_backtests(sizes))


if __name__ == "__main__":
    main(sys.argv[1:])
