"""The simulations of the paper's section 4."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from trajecta_models.duan.data import ModelStructure, QuarterlyVisits
from trajecta_models.history import Floats

SUBJECT_COUNT = 50
TIMES = np.arange(1, 26)
FEV1_CURVE = 50 * np.sin((TIMES - 20) / 100) * np.cos(-(TIMES - 10) / 15)
LOG_ODDS_CURVE = 4 * np.sin((TIMES - 10) / 5) * np.cos(TIMES / 10)
NOISE_VARIANCE = 0.01

# Autocorrelation and loading. The paper's table prints 0.5 for Sim 2, where its text and estimate have -0.5.
PAPER_SETTINGS = {"Sim 1": (-0.8, 0.9), "Sim 2": (-0.5, -0.3), "Sim 3": (-0.1, 0.01)}
# Only the paper's application has a random intercept.
SIMULATION_STRUCTURE = ModelStructure("ar1", intercept=False)


@dataclass(frozen=True)
class Simulation:
    visits: QuarterlyVisits  # every subject at every time, subject by subject
    log_odds: Floats  # the true value at each visit


def simulate_patients(
    autocorrelation: float, loading: float, seed: int, noise_to_signal: float = 0.0, subject_count: int = SUBJECT_COUNT
) -> Simulation:
    """An autocorrelation of 1 is Brownian motion. Section 4.3 adds noise to the log odds.

    The paper does not give the process's variance, which is taken as 1.
    """
    rng, shape = np.random.default_rng(seed), (subject_count, len(TIMES))
    lags = np.abs(TIMES[:, None] - TIMES)
    covariance = np.minimum.outer(TIMES, TIMES) if autocorrelation == 1 else autocorrelation**lags
    process = rng.standard_normal(shape) @ np.linalg.cholesky(covariance).T
    fev1 = FEV1_CURVE + process + np.sqrt(NOISE_VARIANCE) * rng.standard_normal(shape)
    log_odds = LOG_ODDS_CURVE + loading * (process + np.sqrt(noise_to_signal) * rng.standard_normal(shape))
    event = rng.random(shape) < expit(log_odds)
    patient, quarter = np.repeat(np.arange(subject_count), len(TIMES)), np.tile(TIMES, subject_count)
    visits = QuarterlyVisits(patient, quarter, np.zeros((fev1.size, 0)), fev1.ravel(), event.ravel().astype(float))
    return Simulation(visits, log_odds.ravel())
