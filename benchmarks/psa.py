"""The default PSA model: accuracy on real and simulated men, its verdict, and its speed.

python -m benchmarks.psa
python -m benchmarks.psa --history  # cross-validation only: use this one to choose settings
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.psa_simulated import print_simulated
from benchmarks.report import SHARED, measure_median_seconds, print_table, score_forecast
from harness.cohorts import read_cohort, score_intervals, select_forecasts, split_history
from trajecta_models.core.forecast import QUANTILES
from trajecta_models.history import History, Series
from trajecta_models.psa.fit import fit_cohort
from trajecta_models.psa.learn import prior
from trajecta_models.psa.outlook import forecast
from trajecta_models.psa.segments import MEASURE
from trajecta_models.psa.simulate import simulate_patients

TASK = "psa-regrowth"
TASK_DIRECTORY = SHARED / "validation" / TASK
TIME_COLUMN = "years_since_surgery"
FOLD_COUNT = 3


def print_task_scores(histories: list[History]) -> None:
    targets = pd.read_csv(TASK_DIRECTORY / "targets.csv", dtype={"patient_id": str}).sort_values(
        ["patient_id", TIME_COLUMN]
    )
    times = [targets.loc[targets.patient_id == history.patient_id, TIME_COLUMN].to_numpy() for history in histories]
    predictions = select_forecasts(forecast(fit_cohort(histories), histories, times), MEASURE)
    targets[list(QUANTILES)] = np.concatenate([prediction.measured for prediction in predictions])
    with tempfile.TemporaryDirectory() as directory:
        targets.to_csv(output_path := Path(directory) / "gompertz.csv", index=False)
        files = [output_path, TASK_DIRECTORY / "peers/nlme-serial.csv"]
        results = {file.stem: score_forecast(TASK, file).loc["all"] for file in files}
        lower, upper = _bootstrap_gain_interval(*(pd.read_csv(file, dtype={"patient_id": str}) for file in files))
    rows = [[name, f"{row.wis:.3f}", f"{row.cover80:.1%}", f"{row.cover95:.1%}"] for name, row in results.items()]
    print_table([f"`{TASK}`", "WIS", "In the 80% band", "In the 95% band"], rows)
    gain = 1 - results["gompertz"].wis / results["nlme-serial"].wis
    print(f"WIS is {gain:.0%} lower (95% interval {lower:.0%} to {upper:.0%}, resampling men).\n")


def _bootstrap_gain_interval(candidate: pd.DataFrame, baseline: pd.DataFrame) -> list[float]:
    truth = pd.read_csv(TASK_DIRECTORY / "truth.csv", dtype={"patient_id": str})
    totals = []
    for forecasts in (candidate, baseline):
        rows = truth.merge(forecasts, on=["patient_id", TIME_COLUMN])
        totals.append(
            [
                len(patient_rows)
                * score_intervals(
                    patient_rows[list(QUANTILES)].to_numpy(),
                    [Series.of(range(len(patient_rows)), patient_rows[MEASURE])],
                )["wis"]
                for _, patient_rows in rows.groupby(rows.patient_id.map(_get_patient_id))
            ]
        )
    lower, upper = _bootstrap_ratio_interval(*totals)
    return [1 - upper, 1 - lower]


def _bootstrap_ratio_interval(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    """Return the 95% bootstrap interval of a ratio of sums, resampling patients."""
    indices = np.random.default_rng(1).integers(len(numerators), size=(2000, len(numerators)))
    return np.quantile(
        np.take(numerators, indices).sum(axis=1) / np.take(denominators, indices).sum(axis=1), [0.025, 0.975]
    ).tolist()


def _get_patient_id(series_id: str) -> str:
    """Return the patient of `series_id`, since one patient can have several series."""
    return series_id.split("-")[0]


def print_cross_validation(histories: list[History]) -> None:
    """Cross-validate on the complete series of `history.csv` only. Settings are chosen by this table."""
    truncated_ids = set(pd.read_csv(TASK_DIRECTORY / "targets.csv").patient_id)
    full_histories = [history for history in histories if history.patient_id not in truncated_ids]
    patient_ids = sorted({_get_patient_id(history.patient_id) for history in full_histories})
    folds = [set(patient_ids[fold::FOLD_COUNT]) for fold in range(FOLD_COUNT)]
    fits = [
        fit_cohort([history for history in histories if _get_patient_id(history.patient_id) not in fold])
        for fold in folds
    ]
    rows = []
    for fraction in (0.35, 0.5, 0.65):
        quantiles, truths, covered_counts, counts = [], [], Counter[str](), Counter[str]()
        for fold, fit in zip(folds, fits, strict=True):
            for history in (history for history in full_histories if _get_patient_id(history.patient_id) in fold):
                training, later = split_history(history, MEASURE, round(fraction * len(history[MEASURE])))
                [prediction] = select_forecasts(forecast(fit, [training], [later.times]), MEASURE)
                quantiles.append(prediction.measured)
                truths.append(later)
                covered_counts[_get_patient_id(history.patient_id)] += round(
                    len(later) * score_intervals(prediction.measured, [later])["cover95"]
                )
                counts[_get_patient_id(history.patient_id)] += len(later)
        result = score_intervals(np.concatenate(quantiles), truths)
        lower, upper = _bootstrap_ratio_interval([*covered_counts.values()], [*counts.values()])
        in_95 = f"{result['cover95']:.1%} ({lower:.0%} to {upper:.0%})"
        rows.append([f"{fraction:.0%}", f"{result['wis']:.3f}", f"{result['cover80']:.1%}", in_95])
    header = ["Cross-validation: share of the series seen", "WIS", "In the 80% band", "In the 95% band (95% interval)"]
    print_table(header, rows)


def print_speed() -> None:
    histories = [history.history for history in simulate_patients(30_000, seed=1)]
    times = [history[MEASURE].times[-1] + np.array([0.5, 1, 2]) for history in histories]
    rows = []
    for count in (300, 3000, 30_000):
        start = time.perf_counter()
        fit = fit_cohort(histories[:count])
        fit_end = time.perf_counter()
        forecast(fit, histories[:count], times[:count])
        seconds = [f"{fit_end - start:.2f}", f"{time.perf_counter() - fit_end:.2f}"]
        rows.append([f"{count:,}", *seconds, "passed" if fit.diagnostics.passed else "failed"])
    print_table(["Simulated men", "Learn, s", "Forecast three times each, s", "Diagnostics"], rows)
    longest = max(histories[:300], key=lambda history: (len(history.events), len(history[MEASURE])))
    daily = np.linspace(0.5, 6, 2000)
    for example in (longest, History("crowded", {MEASURE: Series.of(daily, 0.1 * np.exp(daily / 2))})):
        chart_times = np.linspace(0, example[MEASURE].times[-1] + 5, 80)
        milliseconds = 1000 * measure_median_seconds(partial(forecast, prior(), [example], [chart_times]), repeats=21)
        print(f"One man with {len(example[MEASURE]):,} values, at {len(chart_times)} times: {milliseconds:.1f} ms.")


def main() -> None:
    histories = read_cohort(TASK_DIRECTORY / "history.csv", measure=MEASURE, time=TIME_COLUMN)
    print_cross_validation(histories)
    if "--history" not in sys.argv:
        print_task_scores(histories)
        print_simulated()
        print_speed()


if __name__ == "__main__":
    main()
