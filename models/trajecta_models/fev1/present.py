"""A patient's current underlying slope, and the probability of rapid decline."""

import numpy as np
from scipy.special import ndtr, ndtri

from trajecta_models.core.forecast import Estimate
from trajecta_models.fev1.covariates import CovariateRows
from trajecta_models.fev1.curves import compute_fev1_derivative
from trajecta_models.fev1.kalman_filter import Projection, compute_row_variances
from trajecta_models.fev1.parameters import PopulationParameters

RAPID_DECLINE_PER_YEAR = -1.5
Z_95 = float(ndtri(0.975))


def chance_of_decline(slope_per_year: Estimate, limit: float = RAPID_DECLINE_PER_YEAR) -> float:
    """Return the probability that the underlying slope is below `limit`, from the normal estimate `slope_per_year`."""
    sd = (slope_per_year.upper - slope_per_year.lower) / (2 * Z_95)
    return float(ndtr((limit - slope_per_year.median) / sd))


def estimate_slopes(p: PopulationParameters, projection: Projection, covariates: CovariateRows) -> list[Estimate]:
    """Return slopes in points per year on the current treatment, excluding modulator steps, dips and sudden falls."""
    design_slope, mean_slope = p.compute_slopes(covariates)
    derivative = compute_fev1_derivative(projection.level)
    means = derivative * (mean_slope + projection.state.slope + projection.loss_per_year)
    margins = Z_95 * derivative * np.sqrt(projection.state.ss + compute_row_variances(design_slope, p.curve_covariance))
    return list(map(Estimate, means.tolist(), (means - margins).tolist(), (means + margins).tolist(), strict=True))
