"""The mean and covariance of a patient's scores. A Design may have leading batch dimensions."""

from typing import NamedTuple

import numpy as np

from trajecta_models.history import Floats
from trajecta_models.nutrition.data import Design
from trajecta_models.nutrition.parameters import Parameters
from trajecta_models.nutrition.prior import KNOT_AGES

WANDER_YEARS, TRANSIENT_YEARS = 20.0, 0.2
INFANT_DECAY_YEARS = 0.4
# Centiles change most in the first years, which count as this much more time.
EARLY_CLOCK_YEARS, EARLY_DECAY_YEARS = 6.0, 1.2
# Of the variation of a triple therapy's effect, the fraction that another modulator has.
OTHER_RESPONSE_FRACTION = 0.4


class Kernel(NamedTuple):
    """In the order of KERNEL_PRIORS."""

    level_sd: float
    wander_sd: float
    trend_sd: float
    trend_years: float
    transient_sd: float
    noise_sd: float
    infant_sd: float
    growth_years: float
    response_sd: float

    def compute_covariance(self, first: Design, second: Design) -> Floats:
        """Return the covariance of the underlying level, as (..., ages of `first`, ages of `second`)."""

        def compute_terms(design: Design) -> Floats:
            exposure = design.triple_exposure + OTHER_RESPONSE_FRACTION * design.other_exposure
            infancy = self.infant_sd * np.exp(-design.ages / INFANT_DECAY_YEARS)
            clock = design.ages + self.growth_years * design.growth
            clock = clock - EARLY_CLOCK_YEARS * np.exp(-design.ages / EARLY_DECAY_YEARS)
            return np.array([design.ages, clock, infancy, self.response_sd * exposure])

        rows, columns = compute_terms(first)[..., None], compute_terms(second)[..., None, :]
        years, distance = np.abs(rows[:2] - columns[:2])
        infancy, response = rows[2:] * columns[2:]
        scaled = np.sqrt(3) * distance / self.trend_years
        return (
            self.level_sd**2
            + self.wander_sd**2 * np.exp(-distance / WANDER_YEARS)
            + self.trend_sd**2 * (1 + scaled) * np.exp(-scaled)
            + self.transient_sd**2 * np.exp(-years / TRANSIENT_YEARS)
            + infancy * np.exp(-years / INFANT_DECAY_YEARS)
            + response
        )

    def compute_observed_covariance(self, design: Design) -> Floats:
        return self.compute_covariance(design, design) + self.noise_sd**2 * np.eye(design.ages.shape[-1])


def build_mean_basis(design: Design) -> Floats:
    """Return (..., ages, coefficients): a hat function for each of KNOT_AGES, then the modulator exposures."""
    knot_indices = np.arange(len(KNOT_AGES))
    hats = np.maximum(1 - np.abs(np.interp(design.ages, KNOT_AGES, knot_indices)[..., None] - knot_indices), 0)
    exposures = np.stack([design.triple_exposure, design.other_exposure, design.size_exposure], axis=-1)
    return np.concatenate([hats, exposures], axis=-1)


def compute_joint_moments(parameters: Parameters, design: Design) -> tuple[Floats, Floats]:
    """Return the mean and covariance of measured scores, including the uncertainty of the clinic's mean."""
    basis = build_mean_basis(design)
    covariance = Kernel(*np.exp(parameters.kernel)).compute_observed_covariance(design)
    return basis @ parameters.mean, covariance + basis @ parameters.mean_covariance @ basis.mT


def compute_conditional_moments(
    parameters: Parameters, past: Design, scores: Floats, future: Design
) -> tuple[Floats, Floats]:
    """Return the mean and variance of a measured score at each age of `future`, given the `scores` at `past`."""
    kernel, basis = Kernel(*np.exp(parameters.kernel)), build_mean_basis(future)
    past_mean, past_covariance = compute_joint_moments(parameters, past)
    weighted_basis = basis @ parameters.mean_covariance
    cross_covariance = kernel.compute_covariance(future, past) + weighted_basis @ build_mean_basis(past).mT
    # As a batch of single ages, so that the covariance between them is never built.
    prior_variance = kernel.compute_observed_covariance(Design(*(column[..., None] for column in future)))[..., 0, 0]
    gain = np.linalg.solve(past_covariance, cross_covariance.mT).mT
    variance = prior_variance + np.vecdot(weighted_basis, basis) - np.vecdot(gain, cross_covariance)
    return basis @ parameters.mean + np.matvec(gain, scores - past_mean), variance
