"""Helpers shared by the reproductions of Duan et al. (2018): masking, prediction and formatting."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from trajecta_models.duan.data import QuarterlyVisits
from trajecta_models.duan.fit import STORED_DRAW_COUNT
from trajecta_models.duan.parameters import PopulationDraws, PosteriorDraws
from trajecta_models.duan.predict import PointPrediction, predict_patients
from trajecta_models.history import Floats


def mask_visits(visits: QuarterlyVisits, hidden: NDArray[np.bool_]) -> QuarterlyVisits:
    return replace(visits, fev1=np.where(hidden, np.nan, visits.fev1), event=np.where(hidden, np.nan, visits.event))


def predict_visits(posterior: PosteriorDraws, training: QuarterlyVisits, targets: QuarterlyVisits) -> PointPrediction:
    return predict_patients(PopulationDraws.from_posterior(posterior.thin_draws(STORED_DRAW_COUNT)), training, targets)


def format_interval(draws: Floats, digits: int = 2) -> str:
    lower, upper = np.quantile(draws, [0.025, 0.975])
    return f"{draws.mean():.{digits}f} ({lower:.{digits}f}, {upper:.{digits}f})"


def format_diagnostics(posterior: PosteriorDraws) -> str:
    return " ".join(posterior.diagnostics.problems) or "passed"


def format_correlation(first: Floats, second: Floats) -> str:
    return f"{np.corrcoef(first, second)[0, 1]:.2f}"
