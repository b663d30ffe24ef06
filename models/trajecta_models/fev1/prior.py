"""The default prior. docs/fev1-model.md gives the source of each value, and covariates.py has the covariates' priors.

FEV1 quantities are on the working scale, and times are in years. The keys are stored in fits.
"""

from math import log
from typing import NamedTuple


class ParameterPrior(NamedTuple):
    median: float
    sd: float  # of the logarithm, for a positive parameter
    is_positive: bool = False


PRIOR_LOADING = -0.02

# Coefficients of the design matrix's first columns: the cosine basis, and then the years since entry.
BASELINE_CURVE_PRIORS = {
    "level": ParameterPrior(0, 15),
    "level_wave_1": ParameterPrior(0, 7),
    "level_wave_2": ParameterPrior(0, 4),
    "level_wave_3": ParameterPrior(0, 2.5),
    # Published declines include the losses from falls and episodes, which the model has separate terms for.
    "drift": ParameterPrior(0.6, 0.7),
}
BASELINE_RISK_PRIORS = {
    "log_rate": ParameterPrior(log(0.7), 0.8),
    "rate_wave_1": ParameterPrior(0, 0.5),
    "rate_wave_2": ParameterPrior(0, 0.3),
}
# In the order in which stan/joint_gp/filter.stanfunctions reads them.
PROCESS_PRIORS = {
    "entry_sd": ParameterPrior(21, 0.35, is_positive=True),
    "entry_growth": ParameterPrior(0.3, 0.2),
    "slope_sd": ParameterPrior(1.6, 0.5, is_positive=True),
    "walk_sd": ParameterPrior(2.2, 0.6, is_positive=True),
    "rough_sd": ParameterPrior(3.5, 0.5, is_positive=True),
    "noise_sd": ParameterPrior(4.2, 0.5, is_positive=True),
    "step_sd": ParameterPrior(9, 0.3, is_positive=True),
    "dip": ParameterPrior(-7, 4),
    "dip_sd": ParameterPrior(5, 0.5, is_positive=True),
    "loss": ParameterPrior(-0.5, 1.5),
    "loss_sd": ParameterPrior(2, 0.6, is_positive=True),
    "departure": ParameterPrior(-9, 5),
    "departure_scale": ParameterPrior(10, 0.35, is_positive=True),
    "fall_rate": ParameterPrior(0.04, 0.8, is_positive=True),
    "outlier_odds": ParameterPrior(0.04, 0.5, is_positive=True),
    "steadiness": ParameterPrior(7, 0.5, is_positive=True),
    "loading": ParameterPrior(PRIOR_LOADING, 0.012),
    "unsteady_loading": ParameterPrior(0, 0.4),
    "frailty_shape": ParameterPrior(1.5, 0.6, is_positive=True),
    "forgetting": ParameterPrior(0.25, 0.7, is_positive=True),
    "home_offset": ParameterPrior(-4, 2.5),
    "home_offset_sd": ParameterPrior(5.5, 0.35, is_positive=True),
    "home_noise_sd": ParameterPrior(7, 0.35, is_positive=True),
}
