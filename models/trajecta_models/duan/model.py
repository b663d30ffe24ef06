"""The paper's models, as registered in MODELS."""

from functools import partial

from trajecta_models.duan.data import ModelStructure
from trajecta_models.duan.fit import fit_cohort
from trajecta_models.duan.predict import forecast_patients, forecast_population
from trajecta_models.fev1.scoring import SCORING
from trajecta_models.model import Model


def _build_model(structure: ModelStructure) -> Model:
    fit, forecast = partial(fit_cohort, structure), partial(forecast_patients, structure)
    return Model(None, fit, forecast, partial(forecast_population, structure), SCORING)


AR1 = _build_model(ModelStructure("ar1"))
BROWNIAN = _build_model(ModelStructure("brownian"))
POPULATION = _build_model(ModelStructure(None, intercept=False))
