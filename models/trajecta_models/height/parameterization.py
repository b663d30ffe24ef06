"""The population as standard normal offsets from a prior, and the likelihood's derivatives by those offsets."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np

from trajecta_models.height.covariates import EFFECT_SDS
from trajecta_models.height.growth_curve import AMPLITUDE_COUNT, HEALTHY, TREATED
from trajecta_models.height.latent_states import compute_log_prior, find_runs
from trajecta_models.height.parameters import GrowthPopulation
from trajecta_models.height.posterior import HeightPosterior
from trajecta_models.history import Floats

# Three offsets set a quantity for both sexes: one shared, and one for each sex. Rows are girls and boys.
SEX_LOADINGS = np.sqrt([[0.85, 0.15, 0.0], [0.85, 0.0, 0.15]])
SPURT_AGE_SD = 0.6  # years, between populations
ONSET_SD = 0.4
COVARIANCE_SCALE_SD = 0.08  # relative to the between-child SD, in any one direction
# The SD of each shift, and for each positive quantity its floor and the SD of the log of its excess over that.
SHIFTS = {"treated_delay": 0.5, "irregular_log_odds": 0.8, "imprecise_log_odds": 1.5}
SCALES = {
    "spurt_sd": (0.5, 0.25),
    "noise_sd": (0.1, 0.7),
    "wander_sd": (0.03, 0.4),
    "length_noise_factor": (0.5, 0.4),
    "birth_noise_sd": (0.1, 0.6),
    "infant_wander_factor": (0.3, 0.5),
    "age_wander_factor": (0.3, 0.5),
}

# The entries of the symmetric matrix that scales the covariance, within the healthy and treated amplitudes.
_ROWS, _COLUMNS = np.concatenate(
    [block.start + np.array(np.triu_indices(block.stop - block.start)) for block in (HEALTHY, TREATED)], axis=1
)
_SIZES = {
    "mean": 3 * AMPLITUDE_COUNT,
    "per_spurt_year": 3 * HEALTHY.stop,
    "factor": len(_ROWS),
    "spurt_age": 3,
    "onset_to_spurt": 3,
    "effects": len(EFFECT_SDS),
    **dict.fromkeys([*SHIFTS, *SCALES], 1),
}
_SLICES = dict(zip(_SIZES, starmap(slice, pairwise(accumulate(_SIZES.values(), initial=0))), strict=True))
OFFSET_COUNT = sum(_SIZES.values())


@dataclass(frozen=True)
class Parameterization:
    prior: GrowthPopulation
    slope_sd: float = 0.12  # the SD of `per_spurt_year`, relative to the between-child SD

    @cached_property
    def _mean_factors(self) -> np.ndarray:
        return np.linalg.cholesky(self.prior.mean_uncertainty)

    def build_population(self, offsets: Floats) -> GrowthPopulation:
        """Return the population at `offsets`, as a point estimate with zero uncertainty."""
        prior, blocks = self.prior, {name: offsets[block_slice] for name, block_slice in _SLICES.items()}
        scaling = np.zeros((AMPLITUDE_COUNT, AMPLITUDE_COUNT))
        scaling[_ROWS, _COLUMNS] = scaling[_COLUMNS, _ROWS] = COVARIANCE_SCALE_SD * blocks["factor"]
        slopes = SEX_LOADINGS @ blocks["per_spurt_year"].reshape(3, -1) @ prior.factor[:, HEALTHY].T
        scalars = {name: getattr(prior, name) + sd * blocks[name][0] for name, sd in SHIFTS.items()}
        for name, (floor, sd) in SCALES.items():
            scalars[name] = floor + (getattr(prior, name) - floor) * np.exp(sd * blocks[name][0])
        return replace(
            prior,
            mean=prior.mean + np.einsum("xij,xj->xi", self._mean_factors, SEX_LOADINGS @ blocks["mean"].reshape(3, -1)),
            mean_uncertainty=np.zeros_like(prior.mean_uncertainty),
            per_spurt_year=prior.per_spurt_year + self.slope_sd * slopes,
            factor=prior.factor @ (np.eye(AMPLITUDE_COUNT) + scaling),
            spurt_age=prior.spurt_age + SPURT_AGE_SD * SEX_LOADINGS @ blocks["spurt_age"],
            spurt_age_uncertainty=np.zeros(2),
            onset_to_spurt=prior.onset_to_spurt + ONSET_SD * SEX_LOADINGS @ blocks["onset_to_spurt"],
            effects=prior.effects + EFFECT_SDS * blocks["effects"],
            **scalars,
        )

    def compute_scores(self, population: GrowthPopulation, posterior: HeightPosterior) -> Floats:
        """Return the (children, offsets) derivatives of each child's log likelihood at `population`."""
        states, terms, alpha, weights = posterior.states, posterior.terms, posterior.alpha, posterior.weights[:, None]
        # Twice the derivative by the rows' covariance.
        gradient = alpha[:, :, None] * alpha[:, None, :] - posterior.precision
        by_field = compute_log_prior(population, posterior.children, states)[1]
        by_field |= _compute_variance_derivatives(population, posterior, gradient)
        by_effect = np.zeros((len(alpha), len(EFFECT_SDS)))
        by_effect[:, -1] = by_field.pop("bmi_spurt_age")
        for index, column in terms.covariates.items():
            by_effect[:, index] = np.vecdot(alpha, column)
        gradient *= weights[:, None]
        gradient_phases = gradient @ terms.phases
        by_amplitude, sexes = np.vecmat(alpha, terms.phases), weights * np.eye(2)[states.sex]
        sex_design = np.hstack([sexes, sexes * states.spurt_offset[:, None]])
        fields = np.column_stack([by_amplitude, *by_field.values()])

        # Sum over each child's states by matrix products, to avoid a separate matrix for each state.
        runs = find_runs(states.child)
        shape, phases = (-1, AMPLITUDE_COUNT), terms.phases
        by_covariance = np.array([phases[i].reshape(shape).T.dot(gradient_phases[i].reshape(shape)) for i in runs])
        products = [sex_design[rows].T.dot(fields[rows]) for rows in runs]
        sums = np.array(products)
        by_mean, by_slope = sums[:, :2, :AMPLITUDE_COUNT], sums[:, 2:, :AMPLITUDE_COUNT]
        by_field = dict(zip(by_field, sums[:, :2, AMPLITUDE_COUNT:].transpose(2, 0, 1), strict=True))
        by_scaling = self.prior.factor.T @ by_covariance @ population.factor
        by_entry = by_scaling[:, _ROWS, _COLUMNS] + (_ROWS != _COLUMNS) * by_scaling[:, _COLUMNS, _ROWS]
        scores = {
            "mean": SEX_LOADINGS.T @ np.vecmat(by_mean, self._mean_factors),
            "per_spurt_year": self.slope_sd * SEX_LOADINGS.T @ by_slope @ self.prior.factor[:, HEALTHY],
            "factor": COVARIANCE_SCALE_SD * by_entry,
            "spurt_age": SPURT_AGE_SD * by_field["spurt_age"] @ SEX_LOADINGS,
            "onset_to_spurt": ONSET_SD * by_field["onset_to_spurt"] @ SEX_LOADINGS,
            "effects": EFFECT_SDS * posterior.average_states(by_effect),
            **{name: sd * by_field[name].sum(axis=1) for name, sd in SHIFTS.items()},
        }
        for name, (floor, sd) in SCALES.items():
            scores[name] = sd * (getattr(population, name) - floor) * by_field[name].sum(axis=1)
        return np.column_stack([scores[name].reshape(len(runs), -1) for name in _SLICES])

    def add_uncertainty(self, population: GrowthPopulation, information: Floats) -> GrowthPopulation:
        """Add the posterior uncertainty of the mean curve, the mean spurt age and the covariance."""

        def compute_sex_covariance(name: str) -> Floats:
            block_slice, size = _SLICES[name], _SIZES[name] // 3
            covariance = np.linalg.inv(information[block_slice, block_slice]).reshape(3, size, 3, size)
            return np.einsum("xa,aibj,xb->xij", SEX_LOADINGS, covariance, SEX_LOADINGS)

        mean_covariance = self._mean_factors @ compute_sex_covariance("mean") @ self._mean_factors.mT
        spurt_age_variance = SPURT_AGE_SD**2 * compute_sex_covariance("spurt_age")[:, 0, 0]
        # An error in the factor adds to the expected covariance: each row has HEALTHY.stop uncertain entries.
        entry_variance = np.linalg.inv(information[_SLICES["factor"], _SLICES["factor"]]).diagonal().mean()
        factor = population.factor * np.sqrt(1 + HEALTHY.stop * COVARIANCE_SCALE_SD**2 * entry_variance)
        return replace(
            population, mean_uncertainty=mean_covariance, spurt_age_uncertainty=spurt_age_variance, factor=factor
        )


def _compute_variance_derivatives(
    population: GrowthPopulation, posterior: HeightPosterior, gradient: Floats
) -> dict[str, Floats]:
    """Return each state's derivatives by the noise and walk parameters. `gradient` is twice that by the covariance."""
    terms, is_height = posterior.terms, posterior.children.is_height[posterior.states.child]
    # Heights are sorted by age, so entry (i, j) of the walk's covariance is its variance at the earlier row.
    pair_counts = 2 * np.tri(gradient.shape[-1]).T - np.eye(gradient.shape[-1])
    by_row = np.matvec(gradient * pair_counts, is_height.astype(float))
    # These are the derivatives by the log of each SD.
    standing, lying, birth = (
        np.vecmat(np.linalg.diagonal(gradient), terms.noise_factors) * population.noise_variances
    ).T
    later, infant, age = (np.vecmat(by_row, terms.walk_times) * population.walk_variances).T
    by_log = {
        "noise_sd": standing + lying,
        "length_noise_factor": lying,
        "birth_noise_sd": birth,
        "wander_sd": later + infant + age,
        "infant_wander_factor": infant,
        "age_wander_factor": age,
    }
    return {name: derivative / getattr(population, name) for name, derivative in by_log.items()}
