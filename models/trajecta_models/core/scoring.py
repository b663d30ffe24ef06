"""How a model's forecasts are scored and calibrated. The defaults suit any measure on a linear scale."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from trajecta_models.core.forecast import Forecast
from trajecta_models.core.origins import CensoringReason, ForecastOrigin, RiskOutcome


@dataclass(frozen=True)
class RiskDefinition:
    """A probability that a model forecasts, and how to read the observed outcome from a history."""

    label: str
    get_outcomes: Callable[[Sequence[ForecastOrigin], float], list[RiskOutcome | None]]  # by horizon; None if excluded
    get_probability: Callable[[Mapping[str, Forecast], int, float], float]  # by time index and horizon; may be NaN


# Hashed by identity, so that a Model can be a cache key.
@dataclass(frozen=True, kw_only=True, eq=False)
class Scoring:
    value_range: tuple[float, float] = (0.0, math.inf)  # calibration moves no quantile outside it
    is_nondecreasing: bool = False  # if so, calibration moves no quantile below the last value
    log_offset: float | None = None  # if set, errors are scored on log(value + log_offset)
    # By name, the time of each `Forecast.estimates` entry that is a value of the measure, and is calibrated with it.
    estimate_times: Mapping[str, float] = field(default_factory=dict)
    # By event kind. A forecast is not scored on values after such an event, unless the event had already started.
    censoring_events: Mapping[str, CensoringReason] = field(default_factory=dict)
    risks: Mapping[str, RiskDefinition] = field(default_factory=dict)  # the keys are stored in backtest reports
    # If set, the names of two more backtest groups: origins above the detection limit, and those below it.
    detection_groups: tuple[str, str] | None = None


def get_probability_at(measure: str, name: str, forecasts: Mapping[str, Forecast], index: int, _: float) -> float:
    """Read `chances_by_time[name][index]`. With `measure` and `name` bound, it is a `get_probability` function."""
    by_name = forecasts[measure].chances_by_time if measure in forecasts else {}
    return float(by_name[name][index]) if name in by_name else math.nan
