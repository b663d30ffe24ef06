"""Table 1 of Stura et al. (2018) on the real cohorts, ours beside theirs.

python -m benchmarks.stura_table
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from benchmarks.report import SHARED, print_table
from harness.cohorts import read_cohort, select_forecasts, split_history
from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import MEDIAN_INDEX
from trajecta_models.history import Floats, History, Series
from trajecta_models.stura.model import Method
from trajecta_models.stura.parameters import UnknownCount
from trajecta_models.stura.swarms import cuckoo_search, particle_swarm

HEIGHT: Literal["height_cm"] = "height_cm"
PSA: Literal["psa_ng_ml"] = "psa_ng_ml"
SWARMS = (particle_swarm, cuckoo_search)
# By measure and parameter count, for PSO and CS.
PUBLISHED = {(HEIGHT, 1): "1.2 / 1.2", (HEIGHT, 2): "2.66 / 0.80", (PSA, 1): "0.9 / 0.9", (PSA, 2): "0.91 / 0.89"}
UNITS = {HEIGHT: "Height, cm", PSA: "PSA, ng/mL"}
# The paper's children were followed from age 3 at the earliest.
MIN_AGE_YEARS = 3
PUBERTY_AGE = 11.0


def compute_errors(method: Method, training: Sequence[History], targets: Sequence[Series]) -> list[Floats]:
    patient_forecasts = method.forecast(Fit("prior", {}), training, [series.times for series in targets])
    return [
        forecast.measured[:, MEDIAN_INDEX] - series.values / (1 + series.below_limit)
        for forecast, series in zip(select_forecasts(patient_forecasts, method.measure), targets, strict=True)
    ]


def format_rmse(by_swarm: Sequence[Floats]) -> str:
    return " / ".join(f"{np.sqrt(np.mean(errors**2)):.2f}" for errors in by_swarm)


def build_reconstruction_row(
    cohort: list[History],
    measure: Literal["height_cm", "psa_ng_ml"],
    parameter_count: UnknownCount,
    breaks: tuple[float, ...],
) -> list[str]:
    full_series = [history[measure] for history in cohort]
    errors = [
        np.concatenate(compute_errors(Method(measure, swarm, parameter_count, breaks), cohort, full_series))
        for swarm in SWARMS
    ]
    task = "Reconstruction, two periods" if breaks else "Reconstruction"
    return [task, str(parameter_count), UNITS[measure], format_rmse(errors), PUBLISHED[measure, parameter_count]]


def compute_errors_after_four(cohort: list[History], measure: Literal["height_cm", "psa_ng_ml"]) -> list[list[Floats]]:
    """Return, by swarm and patient, the errors at every value after the fourth."""
    training, later = zip(*(split_history(history, measure, 4) for history in cohort), strict=True)
    return [compute_errors(Method(measure, swarm), training, later) for swarm in SWARMS]


def main() -> None:
    directory = SHARED / "validation"
    children = [
        History(child.patient_id, {HEIGHT: child[HEIGHT].where(child[HEIGHT].times >= MIN_AGE_YEARS)})
        for child in read_cohort(directory / "berkeley-whole-curves.csv", measure=HEIGHT, time="age_years")
    ]
    windows, psa_histories = (
        read_cohort(directory / task / "history.csv", directory / task / "truth.csv", measure=measure, time=time)
        for task, measure, time in (
            ("height-berkeley", HEIGHT, "age_years"),
            ("psa-regrowth", PSA, "years_since_surgery"),
        )
    )
    target_ids = {line.split(",")[0] for line in (directory / "height-berkeley/targets.csv").read_text().splitlines()}
    heights = compute_errors_after_four([window for window in windows if window.patient_id in target_ids], HEIGHT)
    values = compute_errors_after_four([history for history in psa_histories if len(history[PSA]) > 4], PSA)

    def get_last_errors(by_swarm: list[list[Floats]]) -> list[Floats]:
        return [np.array([errors[-1] for errors in patients]) for patients in by_swarm]

    rows = []
    for parameter_count in (1, 2):
        rows += [build_reconstruction_row(children, HEIGHT, parameter_count, breaks) for breaks in ((), (PUBERTY_AGE,))]
        rows.append(build_reconstruction_row(psa_histories, PSA, parameter_count, ()))
    next_errors = [np.array([errors[0] for errors in patients]) for patients in values]
    rows += [
        ["From four values, to the last", "1", UNITS[HEIGHT], format_rmse(get_last_errors(heights)), "3.01 / 3.01"],
        ["From four values, to the last", "1", UNITS[PSA], format_rmse(get_last_errors(values)), "3.20 / 3.20"],
        ["From four values, to the fifth", "1", UNITS[PSA], format_rmse(next_errors), "not given"],
    ]
    print_table(["Task", "Unknowns", "Measure", "Our RMSE, PSO / CS", "The paper's"], rows)

    def format_error_fractions(by_swarm: Sequence[Floats]) -> list[str]:
        within = " / ".join(f"{np.mean(np.abs(errors) < 1):.1%}" for errors in by_swarm)
        return [within, " / ".join(f"{np.mean(np.abs(errors) > 3):.1%}" for errors in by_swarm)]

    print_table(
        ["PSA forecasts from four values", "Within 1 ng/mL, PSO / CS", "Beyond 3 ng/mL"],
        [
            ["Ours, the fifth value", *format_error_fractions(next_errors)],
            ["Ours, every later value", *format_error_fractions([np.concatenate(patients) for patients in values])],
            ["Ours, the last value", *format_error_fractions(get_last_errors(values))],
            ["The paper's", "73.46%", "6.12%"],
        ],
    )


if __name__ == "__main__":
    main()
