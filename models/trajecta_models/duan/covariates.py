"""The covariates. A new one is one row of COVARIATES, and has an effect on each outcome."""

from collections.abc import Callable

import numpy as np

from trajecta_models.fev1.curves import SEX_CODES
from trajecta_models.history import Floats, History

# The paper gives no prior for covariates. These are wide enough for a modulator's effect, and apply to every row.
FEV1_EFFECT_SD, LOG_ODDS_EFFECT_SD = 15.0, 1.5
# The covariates of fits stored by releases up to 0.3.0, which have no "covariate_names". Never reorder them.
LEGACY_COVARIATE_NAMES = ("female", "modulator")


def _is_on_modulator(history: History, ages: Floats) -> Floats:
    is_on = np.zeros(len(ages))
    for course in history.get_events("modulator"):
        is_on[(ages > course.start) & (ages <= (np.inf if course.stop is None else course.stop))] = 1
    return is_on


# Each gives the value at each age, or one for all ages. NaN is unknown, and counts as 0. The keys are stored in fits.
COVARIATES: dict[str, Callable[[History, Floats], Floats | float]] = {
    "female": lambda history, _: SEX_CODES[history.sex],
    "modulator": _is_on_modulator,
}
