"""The default PSA model."""

from functools import partial

from trajecta_models.model import Model
from trajecta_models.psa.fit import fit_cohort
from trajecta_models.psa.learn import prior
from trajecta_models.psa.outlook import forecast, forecast_population
from trajecta_models.psa.scoring import SCORING

GOMPERTZ = Model(
    prior, fit_cohort, forecast, forecast_population, SCORING, forecast_measured=partial(forecast, measured_only=True)
)
