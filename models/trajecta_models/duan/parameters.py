"""The population curves' basis, and the posterior draws in the forms in which they are stored and used."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import ArrayLike

from trajecta_models.core.fit import Diagnostics, Fit, get_axis_names
from trajecta_models.duan.covariates import LEGACY_COVARIATE_NAMES
from trajecta_models.duan.data import QUARTER_COUNT, Cells, DesignPoints, Ints, ModelStructure
from trajecta_models.history import Floats

JITTER = 1e-10
# Stan's names, which are the paper's symbols, and the keys under which a fit stores them.
STORED_KEYS_BY_STAN_NAME = {
    "sigma2": "noise_variance",
    "tau2": "intercept_variance",
    "phi": "process_variance",
    "rho": "autocorrelation",
    "c": "loading",
    "curve_phi": "curve_variance",
    "curve_decay": "curve_decay",
    "weights": "weights",
}


@dataclass(frozen=True)
class PolynomialBasis:
    """A population curve: a squared-exponential Gaussian process, projected on polynomials over the cohort's ages.

    The polynomials are orthonormal and ordered by degree, so the weights' Cholesky factor changes smoothly with the
    kernel. With as many terms as quarters, the projection is exact.
    """

    first_quarter: int
    polynomials: Floats  # (quarters, terms)

    @classmethod
    def from_quarters(cls, first_quarter: int, last_quarter: int, terms: int) -> PolynomialBasis:
        quarters = last_quarter - first_quarter + 1
        polynomials, r_factor = np.linalg.qr(legvander(np.linspace(-1, 1, quarters), min(terms, quarters) - 1))
        # Stored weights must mean the same under any LAPACK, and QR leaves signs free.
        return cls(first_quarter, polynomials * np.sign(np.diag(r_factor)))

    @property
    def quarter_count(self) -> int:
        return self.polynomials.shape[0]

    @property
    def term_count(self) -> int:
        return self.polynomials.shape[1]

    def build_design(self, points: DesignPoints) -> Floats:
        return np.column_stack([self.polynomials[points.quarter - self.first_quarter], points.covariates])

    def compute_lag_products(self) -> Floats:
        """Return (terms², lags) products. Multiplied by a stationary kernel at each lag, they give the covariance."""
        count, basis = self.quarter_count, self.polynomials
        products = np.array([basis[: count - lag].T @ basis[lag:] for lag in range(count)])
        products = products + products.transpose(0, 2, 1)
        products[0] /= 2
        return products.reshape(count, -1).T

    def compute_curves(self, weights: Floats, variances: Floats, decays: Floats) -> Floats:
        """Map (draws, terms) `weights` to (QUARTER_COUNT, draws), by the conditional process outside the basis's ages.

        Each draw deviates from the conditional mean by a fixed z-score.
        """
        cohort_quarters = self.first_quarter + np.arange(self.quarter_count)
        lags = np.abs(np.arange(QUARTER_COUNT)[:, None] - cohort_quarters)
        z_scores = np.random.default_rng(0).standard_normal(len(weights))
        z_scores = (z_scores - z_scores.mean()) / (z_scores.std() or 1)
        curves = np.empty((QUARTER_COUNT, len(weights)))
        for draw, (weight, variance, decay) in enumerate(zip(weights, variances, decays, strict=True)):
            cross = np.exp(-decay * np.arange(QUARTER_COUNT) ** 2)[lags] @ self.polynomials
            covariance = self.polynomials.T @ cross[cohort_quarters]
            cholesky = np.linalg.cholesky(covariance + JITTER * np.eye(self.term_count))
            whitened = np.linalg.solve(cholesky, np.column_stack([weight, cross.T]))
            residual_variance = variance * np.maximum(1 - np.sum(whitened[:, 1:] ** 2, axis=0), 0)
            curves[:, draw] = whitened[:, 0] @ whitened[:, 1:] + z_scores[draw] * np.sqrt(residual_variance)
        curves[cohort_quarters] = self.polynomials @ weights.T
        return curves


@dataclass(frozen=True)
class PosteriorDraws:
    structure: ModelStructure
    basis: PolynomialBasis
    # By stored key, with draws on the first axis. Weights are (draws, outcomes, terms and covariates).
    draws: Mapping[str, Floats]
    diagnostics: Diagnostics

    def thin_draws(self, count: int) -> PosteriorDraws:
        indices = np.linspace(0, len(self.draws["weights"]) - 1, count).astype(int)
        return replace(self, draws={name: values[indices] for name, values in self.draws.items()})


@dataclass(frozen=True)
class PatientDynamics:
    """Parameters of a patient's deviation from the population. Each is (draws,), and zero if `structure` omits it."""

    structure: ModelStructure
    first_quarter: int
    noise_variance: Floats
    intercept_variance: Floats
    process_variance: Floats
    autocorrelation: Floats
    loading: Floats

    @classmethod
    def from_draws(cls, structure: ModelStructure, basis: PolynomialBasis, draws: Mapping[str, Floats]) -> Self:
        keys = ("noise_variance", "intercept_variance", "process_variance", "autocorrelation", "loading")
        return cls(structure, basis.first_quarter, *(draws[key] for key in keys))

    def compute_transition(self, gap: Ints, is_first: ArrayLike = False) -> tuple[Floats, Floats]:
        """Return the process's decay factor and added variance over each `gap`, as (gaps, draws)."""
        decay = np.where(np.reshape(is_first, (-1, 1)), 0, self.autocorrelation ** gap[:, None])
        return decay, self.process_variance * (gap[:, None] if self.structure.process == "brownian" else 1 - decay**2)


def to_time_index(structure: ModelStructure, first_quarter: int, quarter: Ints) -> Ints:
    """Return the paper's t, which is 1 at `first_quarter`. Brownian motion is constant before that."""
    time = quarter - first_quarter + 1
    return np.maximum(time, 1) if structure.process == "brownian" else time


def compute_gaps(structure: ModelStructure, first_quarter: int, cells: Cells) -> Ints:
    """Return the quarters since the patient's previous cell, or since t = 0 for a first cell."""
    time = to_time_index(structure, first_quarter, cells.quarter)
    return np.where(cells.is_first, np.maximum(time, 0), np.diff(time, prepend=0))


@dataclass(frozen=True)
class PopulationDraws:
    """The posterior draws in the form that forecasts use."""

    dynamics: PatientDynamics
    curves: Floats  # (outcomes, QUARTER_COUNT, draws)
    effects: Floats  # (outcomes, covariates, draws)

    @classmethod
    def from_posterior(cls, posterior: PosteriorDraws) -> PopulationDraws:
        draws, basis = posterior.draws, posterior.basis
        curve_weights, effects = np.split(draws["weights"], [basis.term_count], axis=2)
        by_outcome = curve_weights.swapaxes(0, 1), draws["curve_variance"].T, draws["curve_decay"].T
        curves = np.array(list(map(basis.compute_curves, *by_outcome, strict=True)))
        return cls(PatientDynamics.from_draws(posterior.structure, basis, draws), curves, effects.transpose(1, 2, 0))

    def compute_means(self, points: DesignPoints) -> Floats:
        """Return (outcomes, points, draws) means. FEV1 is the first outcome and the log odds the last."""
        return self.curves[:, points.quarter] + points.covariates @ self.effects


@lru_cache(maxsize=8)
def load_population(structure: ModelStructure, fit: Fit) -> PopulationDraws:
    has_fev1, has_events = fit.parameters["outcomes"].astype(bool).tolist()
    basis = PolynomialBasis.from_quarters(*fit.parameters["basis"].astype(int).tolist())
    structure = structure.with_outcomes(fev1=has_fev1, events=has_events)
    return PopulationDraws.from_posterior(PosteriorDraws(structure, basis, fit.parameters, fit.diagnostics))


def get_covariate_names(fit: Fit) -> list[str]:
    """The names of the last columns of the fit's "weights". Its forecasts use no other covariate."""
    return get_axis_names(fit.parameters, "covariate_names", LEGACY_COVARIATE_NAMES)
