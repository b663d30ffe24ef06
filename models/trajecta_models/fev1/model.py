"""The `joint-gp` model of FEV1 and exacerbations."""

from functools import partial

from trajecta_models.fev1.effects import COVARIATE_ANALYSIS
from trajecta_models.fev1.fit import fit_cohort, refit_cohort
from trajecta_models.fev1.predict import forecast_patients, forecast_population
from trajecta_models.fev1.scoring import SCORING
from trajecta_models.fev1.serialization import get_default_prior
from trajecta_models.model import Model

JOINT_GP = Model(
    get_default_prior,
    fit_cohort,
    forecast_patients,
    forecast_population,
    SCORING,
    COVARIATE_ANALYSIS,
    forecast_measured=partial(forecast_patients, measured_only=True),
    refit_cohort=refit_cohort,
)
