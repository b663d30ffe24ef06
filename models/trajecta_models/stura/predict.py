"""Forecast along a patient's fitted curves. The method gives no intervals."""

import math

import numpy as np

from trajecta_models.core.forecast import MEDIAN_INDEX, QUANTILE_LEVELS, Estimate, Forecast
from trajecta_models.history import Floats
from trajecta_models.stura.parameters import GompertzCurve


def build_forecast(curves: list[tuple[float, GompertzCurve]], times: Floats, min_value: float) -> Forecast:
    """`curves` has the start and the curve of each growth period."""
    median = curves[0][1].evaluate_at(times)
    for start, curve in curves[1:]:
        median = np.where(times > start, curve.evaluate_at(times), median)
    quantiles = np.full((len(times), len(QUANTILE_LEVELS)), np.nan)
    quantiles[:, MEDIAN_INDEX] = np.maximum(median, min_value)
    parameters = {"growth_rate": curves[-1][1].rate, "carrying_capacity": curves[-1][1].capacity}
    estimates = {name: Estimate(value, math.nan, math.nan) for name, value in parameters.items()}
    return Forecast(times, quantiles, quantiles, np.zeros(len(times), dtype=bool), estimates=estimates)
