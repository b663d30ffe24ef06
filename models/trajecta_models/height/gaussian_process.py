"""Heights as a mixture of Gaussian processes, each the sum of growth phases, a random walk and measurement noise.

A component is one of the `LatentStates`. Conditional on it the model is Gaussian, so the posterior is an exact mixture.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trajecta_models.height import growth_curve
from trajecta_models.height.covariates import build_columns
from trajecta_models.height.data import ADULT_CM, ADULT_SD, ChildBatch
from trajecta_models.height.growth_curve import AMPLITUDE_COUNT, NOMINAL_AMPLITUDES, GrowthDesign
from trajecta_models.height.latent_states import IMPRECISE, IRREGULAR, LatentStates, find_runs
from trajecta_models.height.parameters import GrowthPopulation
from trajecta_models.height.treatments import BLOCKED_MATURATION_RATE
from trajecta_models.history import Floats

# The additional SDs, as fractions, of an irregular child's size and growth since birth. They prevent the forecast of a
# child far outside the healthy range from being shrunk toward the population mean.
IRREGULAR_SIZE_SD, IRREGULAR_GROWTH_SD = 0.10, 0.14
# A decaying difference at birth, as in prematurity: its SD in cm, and its time constant in years.
IRREGULAR_BIRTH_SD, BIRTH_DECAY_YEARS = 9.0, 0.7
IRREGULAR_WALK_FACTOR = 2.0  # times the population's SD
PRETERM_SD_CM_PER_WEEK = 0.2  # of that decaying difference, in any child
# The SDs of the effects of a year of excess bone age and of a year on a blocker, in cm.
BONE_AGE_EXCESS_SD_CM, BLOCKER_SD_CM = 1.0, 0.9
MAX_BONE_AGE_EXCESS_YEARS = 3.0
# With less growth than this to come, an excess of bone age changes it in proportion.
BONE_AGE_EFFECT_GROWTH_CM = 20.0
BLOCKER_EFFECT_END_YEARS = 1.0  # after the spurt: a blocker that starts later adds almost no height
LYING_AGE_YEARS, NEWBORN_AGE_YEARS = 2.0, 0.02
INFANT_GROWTH_CM = 40.0  # the nominal child's, to about 2.5 years
IMPRECISE_SD_CM = 1.2  # the additional noise of an imprecisely measured child
# The SDs of a past velocity change and of future velocity, as fractions of the expected growth.
VELOCITY_CHANGE_SD, FUTURE_VELOCITY_SD = 0.5, 0.27
# The fraction of a slowing that is expected to persist: intervals must cover children who recover and who do not. No
# acceleration is expected to persist, since catch-up decays and an early spurt ends early.
SLOWING_PERSISTENCE = 0.5


@dataclass(frozen=True)
class ProcessTerms:
    """The terms of the process at (states, points) that do not depend on the population parameters."""

    phases: Floats  # (states, points, AMPLITUDES)
    fixed: Floats  # (states, points, directions): directions of unit variance
    growth_cm: Floats  # the nominal child's growth since birth
    walk_times: Floats  # (states, points, 3): multiplies the population's `walk_variances`
    noise_factors: Floats  # (states, points, 3): multiplies its `noise_variances`
    covariates: dict[int, Floats]  # by index in its `effects`

    def take(self, selection: NDArray) -> ProcessTerms:
        arrays = self.phases, self.fixed, self.growth_cm, self.walk_times, self.noise_factors
        covariates = {index: column[selection] for index, column in self.covariates.items()}
        return ProcessTerms(*(array[selection] for array in arrays), covariates=covariates)  # type: ignore[misc]


def build_terms(
    children: ChildBatch, states: LatentStates, ages: Floats, is_height: NDArray[np.bool_] | None = None
) -> ProcessTerms:
    """`ages` and `is_height` are (children, points)."""
    curve, ages = _build_state_design(children, states, ages), ages[states.child]
    is_irregular = states.kind[:, None] == IRREGULAR
    growth = curve.nominal_cm - NOMINAL_AMPLITUDES[0]
    weeks_preterm = children.get_trait("weeks_preterm")[states.child, None]
    early_advance = children.get_trait("early_advance")[states.child, None]
    birth_sd = np.hypot(is_irregular * IRREGULAR_BIRTH_SD, PRETERM_SD_CM_PER_WEEK * weeks_preterm.clip(0))
    directions = [
        # Each state represents the neighbouring spurt ages, by local linearization.
        curve.spurt_derivative * states.step_years[:, None] / 2,
        is_irregular * IRREGULAR_SIZE_SD * curve.nominal_cm,
        is_irregular * IRREGULAR_GROWTH_SD * growth,
        birth_sd * np.exp(-ages / BIRTH_DECAY_YEARS),
        BONE_AGE_EXCESS_SD_CM * np.hypot(curve.bone_age_excess, early_advance * curve.since_bone_age),
        BLOCKER_SD_CM * curve.blocked_growth_years,
    ]
    fixed = np.stack(directions + _build_velocity_terms(children, states, growth), axis=-1)
    # For a child with no height in infancy, a wider walk then would only repeat the spread of size.
    was_measured_in_infancy = (children.ages < LYING_AGE_YEARS).any(axis=1)[states.child, None]
    growth_since_term = growth.clip(0)
    infant_growth = was_measured_in_infancy * np.minimum(growth_since_term, INFANT_GROWTH_CM)
    walk_times = np.stack([growth_since_term - infant_growth, infant_growth, ages], axis=-1)
    walk_times[is_irregular[:, 0]] *= IRREGULAR_WALK_FACTOR**2
    noise = np.stack([ages >= LYING_AGE_YEARS, ages < LYING_AGE_YEARS, ages < NEWBORN_AGE_YEARS], axis=-1, dtype=float)
    covariates = build_columns(curve, children.traits[states.child])
    if is_height is not None:
        # Parental height informs the child's healthy adult height, so it has no deficit or irregularity term.
        parents = ~is_height[states.child]
        curve.phases[parents, growth_curve.TREATED] = 0
        curve.phases[parents, growth_curve.PARENTS_OFFSET] = 1
        for array in (fixed, walk_times, noise, growth, *covariates.values()):
            array[parents] = 0
    return ProcessTerms(curve.phases, fixed, growth, walk_times, noise, covariates)


def _build_state_design(children: ChildBatch, states: LatentStates, ages: Floats) -> GrowthDesign:
    """Compute one design for all states that differ only in `kind`."""
    is_new = np.diff(states.cell, prepend=-1) != 0
    is_new[states.first_indices] = True
    child, spurt_age = states.child[is_new], states.spurt_age[is_new]
    ages = children.to_biological_ages(ages)[child]
    design = growth_curve.build_design(ages, spurt_age, _to_biological_courses(children, children.courses)[child])
    if not np.isnan(children.blocker_courses).all():
        end_age = spurt_age[:, None] + BLOCKER_EFFECT_END_YEARS
        courses = _to_biological_courses(children, children.blocker_courses)[child]
        exposure = growth_curve.compute_exposure(growth_curve.compute_childhood_time(ages, end_age), courses, end_age)
        design = design._replace(blocked_growth_years=exposure.sum(axis=-1) / BLOCKED_MATURATION_RATE)
    if not np.isnan(children.bone_age_time).all():
        at_reading = growth_curve.build_design(np.nan_to_num(children.bone_age_time[child, None]), spurt_age).nominal_cm
        scale = np.maximum(design.adult_cm - at_reading, BONE_AGE_EFFECT_GROWTH_CM)
        excess = children.bone_age_excess[child, states.cell[is_new], None]
        excess = MAX_BONE_AGE_EXCESS_YEARS * np.tanh(excess / MAX_BONE_AGE_EXCESS_YEARS)
        fraction = (design.nominal_cm - at_reading).clip(0) / scale
        design = design._replace(since_bone_age=fraction, bone_age_excess=excess * fraction)
    indices = is_new.cumsum() - 1
    return GrowthDesign(*(array.take(indices, axis=0) for array in design))


def _to_biological_courses(children: ChildBatch, courses: Floats) -> Floats:
    converted = courses.copy()
    converted[..., :2] = children.to_biological_ages(courses[..., :2].reshape(len(courses), -1)).reshape(
        len(courses), -1, 2
    )
    return converted


def _build_velocity_terms(children: ChildBatch, states: LatentStates, growth: Floats) -> list[Floats]:
    if np.isnan(children.change_age).all():
        return []
    ages = np.column_stack([children.change_age, children.last_ages])
    growth_at = _build_state_design(children, states, ages).nominal_cm - NOMINAL_AMPLITUDES[0]
    since_change, since_last = (np.fmax(growth - offset[:, None], 0) for offset in growth_at.T)
    is_changed = ~np.isnan(ages[states.child, :1])
    persistent = since_change - (1 - SLOWING_PERSISTENCE * children.is_slower[states.child, None]) * since_last
    return [is_changed * VELOCITY_CHANGE_SD * persistent, is_changed * FUTURE_VELOCITY_SD * since_last]


def build_observations(children: ChildBatch, states: LatentStates) -> tuple[Floats, Floats]:
    """Return the (states, rows) values in cm, and their variance beyond the population's noise."""
    is_height, values = children.is_height[states.child], children.values[states.child]
    adult_cm, adult_sd = ADULT_CM[states.sex, None], ADULT_SD[states.sex, None]
    added = children.added_variance[states.child]
    added = np.where(is_height, added + compute_imprecision_variance(states), added * adult_sd**2)
    return np.where(is_height, values, adult_cm + adult_sd * values), added


def compute_imprecision_variance(states: LatentStates) -> Floats:
    """Return the additional variance of IMPRECISE states, as a column."""
    return (states.kind[:, None] == IMPRECISE) * IMPRECISE_SD_CM**2


def compute_mean(population: GrowthPopulation, states: LatentStates, terms: ProcessTerms) -> Floats:
    mean = np.matvec(terms.phases, population.amplitudes.reshape(-1, AMPLITUDE_COUNT).take(states.cell, axis=0))
    for index, column in terms.covariates.items():
        mean += population.effects[index] * column
    return mean


def compute_loadings(population: GrowthPopulation, states: LatentStates, terms: ProcessTerms) -> Floats:
    """Return the (states, points, directions) factor of the curve's covariance, without the random walk."""
    loadings = np.empty((*terms.growth_cm.shape, AMPLITUDE_COUNT + terms.fixed.shape[-1]))
    loadings[..., AMPLITUDE_COUNT:] = terms.fixed
    for rows in find_runs(states.sex):
        factor = population.total_factor[states.sex[rows.start]]
        phases, amplitude_loadings = terms.phases[rows], loadings[rows, :, :AMPLITUDE_COUNT]
        np.matmul(phases, factor, out=amplitude_loadings)
    return loadings


def compute_walk_covariance(population: GrowthPopulation, first: ProcessTerms, second: ProcessTerms) -> Floats:
    """Brownian motion's covariance is its variance at the earlier age."""
    first_variance, second_variance = (terms.walk_times @ population.walk_variances for terms in (first, second))
    return np.minimum(first_variance[:, :, None], second_variance[:, None, :])


def compute_covariance(population: GrowthPopulation, terms: ProcessTerms, loadings: Floats, added: Floats) -> Floats:
    total = loadings @ loadings.mT
    total += compute_walk_covariance(population, terms, terms)
    np.einsum("sii->si", total)[:] += terms.noise_factors @ population.noise_variances + added
    return total
