"""The `gompertz` model of height."""

from functools import partial

from trajecta_models.height.fit import fit_cohort
from trajecta_models.height.parameters import load_default_prior
from trajecta_models.height.predict import forecast_patients, forecast_population
from trajecta_models.height.scoring import SCORING
from trajecta_models.model import Model

GOMPERTZ = Model(
    load_default_prior,
    fit_cohort,
    forecast_patients,
    forecast_population,
    SCORING,
    forecast_measured=partial(forecast_patients, measured_only=True),
)
