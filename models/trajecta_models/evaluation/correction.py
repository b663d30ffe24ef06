"""Interval calibration: scale prediction intervals about their median."""

from dataclasses import dataclass, replace

import numpy as np

from trajecta_models.core.forecast import Estimate, Forecast
from trajecta_models.core.scoring import Scoring
from trajecta_models.history import Floats, History


@dataclass(frozen=True)
class Correction:
    """Each quantile's distance from the median, on the log scale, is multiplied by `below` or `above`.

    The factor goes from 1 at the last value to its full size at `from_years`. Beyond `to_years` it is not validated, so
    a factor above 1 is kept and a factor below 1 returns to 1 at twice `to_years`.
    """

    below: float
    above: float
    from_years: float
    to_years: float

    def scale_quantiles(self, scoring: Scoring, quantiles: Floats, years: Floats, last_value: Floats | float) -> Floats:
        """`quantiles` is (times, levels) with the median in the middle, and `years` count from the last value."""
        median_index, knots = quantiles.shape[1] // 2, [0, self.from_years, self.to_years, 2 * self.to_years]
        years = np.where(quantiles[:, 0] < 0, 0, years)  # a negative quantile has no logarithm
        below, above = (np.interp(years, knots, [1, k, k, max(k, 1)])[:, None] for k in (self.below, self.above))
        factors = np.where(np.arange(quantiles.shape[1]) < median_index, below, above)
        median = quantiles[:, [median_index]]
        scaled = np.where(factors == 1, quantiles, median * (quantiles / median) ** factors)
        min_value, max_value = scoring.value_range
        floor = np.reshape(last_value, (-1, 1)) if scoring.is_nondecreasing else min_value
        lower_bounds, upper_bounds = np.minimum(floor, quantiles[:, :1]), np.maximum(max_value, quantiles[:, -1:])
        return scaled.clip(lower_bounds, upper_bounds)

    def apply_to_forecast(self, measure: str, forecast: Forecast, history: History, scoring: Scoring) -> Forecast:
        """Requires `is_correctable(measure, history)`. Medians and probabilities are unchanged."""
        last_time, last_value = float(history[measure].times[-1]), float(history[measure].values[-1])
        measured = self.scale_quantiles(scoring, forecast.measured, forecast.times - last_time, last_value)
        underlying = self.scale_quantiles(scoring, forecast.underlying, forecast.times - last_time, last_value)
        estimates = dict(forecast.estimates)
        for name in estimates.keys() & scoring.estimate_times.keys():
            estimate, years = estimates[name], np.array([scoring.estimate_times[name] - last_time])
            interval = np.array([[estimate.lower, estimate.median, estimate.upper]])
            lower, _, upper = self.scale_quantiles(scoring, interval, years, last_value)[0].tolist()
            estimates[name] = Estimate(estimate.median, lower, upper)
        return replace(forecast, measured=measured, underlying=underlying, estimates=estimates)


def is_correctable(measure: str, history: History) -> bool:
    """False after a censored result such as "<0.1": no later value can test an interval below the detection limit."""
    series = history[measure]
    return bool(len(series)) and series.values[-1] > 0 and not series.below_limit[-1]
