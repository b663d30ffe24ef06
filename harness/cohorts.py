"""What the height, PSA and swarm benchmarks share: reading a cohort, hiding later values, and scoring a PSA band."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from trajecta_models.core.forecast import QUANTILE_LEVELS, Forecast, NoForecast, PatientForecast
from trajecta_models.history import Floats, History, Series


def read_cohort(*files: Path, measure: str, time: str) -> list[History]:
    rows = pd.concat([pd.read_csv(file, dtype=str) for file in files])
    return [
        History(
            str(patient),
            {measure: Series.of(group[time], group[measure].str.lstrip("<"), group[measure].str.startswith("<"))},
        )
        for patient, group in rows.groupby("patient_id")
    ]


def split_history(history: History, measure: str, visible_count: int) -> tuple[History, Series]:
    """Return the history as of its first `visible_count` values, and the values after them."""
    series = history[measure]
    past = history.as_of(float(series.times[visible_count - 1]))
    return replace(past, now=None), series.where(series.times > series.times[visible_count - 1])


def select_forecasts(patient_forecasts: Sequence[PatientForecast], measure: str) -> list[Forecast]:
    forecasts = []
    for patient_forecast in patient_forecasts:
        if isinstance(patient_forecast, NoForecast):
            raise SystemExit(patient_forecast.reason)
        forecasts.append(patient_forecast[measure])
    return forecasts


def score_intervals(quantiles: Floats, later: Sequence[Series]) -> dict[str, float]:
    """Score on log(PSA + 0.1). A `<` value counts as half its limit, and as covered by an interval reaching below."""
    values = np.concatenate([series.values for series in later])
    below = np.concatenate([series.below_limit for series in later])
    errors = np.log(np.where(below, values / 2, values) + 0.1)[:, None] - np.log(quantiles + 0.1)

    def compute_coverage(lower_index: int) -> float:
        return float(
            np.mean((quantiles[:, lower_index] <= values) & (below | (values <= quantiles[:, -1 - lower_index])))
        )

    wis = 2 * np.maximum(QUANTILE_LEVELS * errors, (QUANTILE_LEVELS - 1) * errors).mean()
    return {"wis": float(wis), "cover80": compute_coverage(1), "cover95": compute_coverage(0)}
