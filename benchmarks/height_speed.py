"""Wall time of the `evaluate_gompertz` height model, from one child to a large clinic.

python -m benchmarks.height_speed
"""

from functools import partial

import numpy as np

from benchmarks.report import measure_median_seconds, print_table
from trajecta_models.height.data import MEASURE
from trajecta_models.height.fit import fit_cohort
from trajecta_models.height.predict import forecast_patients
from trajecta_models.height.simulate import simulate_patients
from trajecta_models.history import History, Series


def main() -> None:
    histories = [patient.history for patient in simulate_patients(30_000, seed=5)]
    fit, chart_ages = fit_cohort(histories[:600]), np.linspace(2, 20, 73)
    longest = max(histories, key=lambda history: len(history[MEASURE]))
    heights = longest[MEASURE]
    daily = np.linspace(heights.times[0], heights.times[-1], 2000)
    dense_history = History("crowded", {MEASURE: Series.of(daily, np.interp(daily, heights.times, heights.values))})
    rows = []
    for name, children in {
        "the median of 100 children": histories[:100],
        f"{len(heights)} heights": [longest],
        "2,000 heights, sex unknown": [dense_history],
    }.items():
        seconds = np.median(
            [measure_median_seconds(partial(forecast_patients, fit, [child], [chart_ages])) for child in children]
        )
        rows.append([f"One forecast at {len(chart_ages)} ages: {name}", f"{1000 * seconds:.1f} ms"])
    for count in (3000, 30_000):
        cohort = histories[:count]
        times = [history[MEASURE].times[-1] + np.array([0.5, 1.0]) for history in cohort]
        rows.append([f"Fit {count:,} children", f"{measure_median_seconds(partial(fit_cohort, cohort), 1):.1f} s"])
        seconds = measure_median_seconds(partial(forecast_patients, fit, cohort, times), 1)
        rows.append([f"Forecast {count:,} children at two ages, with adult height and verdict", f"{seconds:.1f} s"])
    print_table(["Work", "Time"], rows)


if __name__ == "__main__":
    main()
