"""Build the default prior from complete growth curves, and widen it with other cohorts:

    python -m trajecta_models.height.prior CURVES.csv [COHORT.csv ...]

Each file has the columns patient_id, sex, age_years and height_cm, and may have weight_kg and gestation_weeks.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from trajecta_models.core.fit import Fit
from trajecta_models.height import growth_curve
from trajecta_models.height.covariates import EFFECT_MEANS
from trajecta_models.height.data import MEASURE
from trajecta_models.height.fit import fit_population
from trajecta_models.height.growth_curve import AMPLITUDE_COUNT, NOMINAL_AMPLITUDES, PARENTS_OFFSET, PUBERTY, TREATED
from trajecta_models.height.parameterization import SPURT_AGE_SD, Parameterization
from trajecta_models.height.parameters import PRIOR_FILE, GrowthPopulation
from trajecta_models.history import Floats, History, Series
from trajecta_models.references.growth import SEXES, load_reference
from trajecta_models.references.weight import WEIGHT

CREDIT = (
    "Estimated from the Berkeley Growth Study (Tuddenham and Snyder 1954), the NHLBI Growth and Health Study and SMOCC "
    "(Herngreen et al. 1994), and centred on the WHO and CDC medians. "
    "Written by python -m trajecta_models.height.prior."
)
REFERENCE_AGES = np.concatenate([[0, 1 / 12, 2 / 12, 0.25, 0.5, 0.75, 1, 1.5], np.arange(2.0, 20.1)])

# Assumed initial values, which the fit updates. The correlation of SDS at two ages is exp(-distance) on this scale.
TRACKING_AGES = (0, 0.25, 0.5, 1, 2, 5, 10, 20)
TRACKING_DISTANCE = (0, 0.33, 0.48, 0.66, 0.8, 0.92, 0.98, 1.02)
BIRTH_MEASUREMENT_VARIANCE = 1.2  # cm², which the references' spread includes
PUBERTY_SD_CM = (1.0, 2.0, 0.8)
# A deficit in size, cm lost in each untreated year, and quick and slow catch-up: 3.2 cm (SD 1.8) in the first year.
TREATED_MEAN, TREATED_SD = (0.04, 0.7, 3.0, 6.0), (0.07, 0.7, 2.0, 5.0)
TREATED_CORRELATION = ((1, 0, 0.2, 0.3), (0, 1, 0.3, 0.3), (0.2, 0.3, 1, 0.3), (0.3, 0.3, 0.3, 1))
# A clinic measures less precisely, and sees more unusual children, than a growth study.
CLINIC_NOISE_CM, CLINIC_IRREGULAR_ODDS, CLINIC_IMPRECISE_ODDS = 0.37, 0.07, 0.05
# The prior moves this fraction of the way to each further cohort's fit, but only in what that cohort's ages inform.
COHORT_WEIGHT = 0.3
# The between-population SD gains this fraction of each further cohort's difference.
DIFFERENCE_FRACTION = 0.4
INFANCY_YEARS, ADOLESCENCE_YEARS = (0.0, 2.0), (9.0, 20.0)
FADING_YEARS = 3.0  # the time constant with which a difference fades outside those ages
INFANCY_FIELDS = ("birth_noise_sd", "infant_wander_factor")
ADOLESCENCE_FIELDS = ("spurt_age", "spurt_sd", "age_wander_factor")
# The between-population covariance: a fraction of the between-child one, and the relative SDs of size and of growth.
BETWEEN_FRACTION, BETWEEN_SIZE_SD, BETWEEN_GROWTH_SD = 0.1, 0.01, 0.017
# Added in infancy, where feeding and the measuring technique differ.
BETWEEN_INFANCY_FRACTION, BETWEEN_INFANT_GROWTH_SD = 0.1, 0.015


def build_prior(curves: Sequence[History], cohorts: Sequence[Sequence[History]] = ()) -> Fit:
    """`curves` run through childhood and puberty. Each of `cohorts` is another population of infants or adolescents."""
    study = _fit_or_raise(Parameterization(_build_initial_population(), slope_sd=0.3), curves)
    pooled = base = _generalize(study)
    differences = []
    for cohort in cohorts:
        fit = _fit_or_raise(Parameterization(base), cohort)
        is_infancy = fit.oldest_supported_age < ADOLESCENCE_YEARS[0]
        restriction = _build_age_restriction(base, INFANCY_YEARS if is_infancy else ADOLESCENCE_YEARS)
        names = "mean", "per_spurt_year", "factor", "effects", *(INFANCY_FIELDS if is_infancy else ADOLESCENCE_FIELDS)
        shifts = {name: getattr(fit, name) - getattr(base, name) for name in names}
        shifts |= {name: shifts[name] @ restriction.T for name in ("mean", "per_spurt_year")}
        shifts["factor"] = restriction @ shifts["factor"]
        shifts["effects"] /= COHORT_WEIGHT  # only one cohort informs each effect
        pooled = replace(pooled, **{name: getattr(pooled, name) + COHORT_WEIGHT * shifts[name] for name in names})
        differences.append(DIFFERENCE_FRACTION * shifts["mean"].mean(axis=0))
    return Fit("prior", (_generalize(pooled, differences) if cohorts else base).to_arrays())


def _build_age_restriction(population: GrowthPopulation, age_range: tuple[float, float]) -> Floats:
    """Return the matrix that keeps a change of amplitudes within `age_range`, and lets it fade outside."""
    nearest_ages = REFERENCE_AGES.clip(*age_range)
    phases, nearest_phases = (population.compute_mean_phases(0, ages)[0] for ages in (REFERENCE_AGES, nearest_ages))
    target = nearest_phases * np.exp(-np.abs(REFERENCE_AGES - nearest_ages) / FADING_YEARS)[:, None]
    weighted = phases.T * np.where(nearest_ages == REFERENCE_AGES, 30, 1)
    return np.linalg.solve(weighted @ phases + 0.005 * np.eye(AMPLITUDE_COUNT), weighted @ target)


def _fit_or_raise(parameterization: Parameterization, histories: Sequence[History]) -> GrowthPopulation:
    fit = fit_population(parameterization, histories)
    if not fit.diagnostics.passed:
        raise ValueError(" ".join(fit.diagnostics.problems))
    return GrowthPopulation.from_fit(fit)


def _generalize(study: GrowthPopulation, differences: Sequence[Floats] = ()) -> GrowthPopulation:
    """Turn a study's fit into a prior for any clinic. `differences` holds other cohorts' departures from its mean."""
    between_covariance = _compute_between_covariance(study) + sum(np.outer(item, item) for item in differences)
    generalized = replace(
        study,
        mean_uncertainty=between_covariance,
        spurt_age_uncertainty=np.full(2, SPURT_AGE_SD**2),
        noise_sd=np.array(CLINIC_NOISE_CM),
        irregular_log_odds=np.array(np.log(CLINIC_IRREGULAR_ODDS)),
        imprecise_log_odds=np.array(np.log(CLINIC_IMPRECISE_ODDS)),
    )
    return _centre_on_references(generalized, between_covariance[0], error_cm=1.0)


def read_curves(path: Path) -> list[History]:
    histories = []
    for patient_id, rows in pd.read_csv(path, dtype={"patient_id": str}).groupby("patient_id", sort=False):
        measured = {name: rows.dropna(subset=name) for name in (MEASURE, WEIGHT) if name in rows}
        series = {name: Series.of(item["age_years"], item[name]) for name, item in measured.items()}
        fields = {"gestation_weeks": rows["gestation_weeks"].iloc[0]} if "gestation_weeks" in rows else {}
        histories.append(History(str(patient_id), series, rows["sex"].iloc[0], patient_fields=fields))
    return histories


def _build_initial_population() -> GrowthPopulation:
    mean = np.zeros((2, AMPLITUDE_COUNT))
    mean[:, growth_curve.HEALTHY], mean[:, TREATED] = NOMINAL_AMPLITUDES, TREATED_MEAN
    mean[:, PUBERTY.start + 1] = 9.5, 12.5
    initial = GrowthPopulation(
        mean=mean,
        mean_uncertainty=np.zeros((2, AMPLITUDE_COUNT, AMPLITUDE_COUNT)),
        # Childhood lasts longer before a later spurt, yet adult height is much the same.
        per_spurt_year=np.tile(np.pad([0, 0, 0, -0.3, -0.8, -1.0, -3.0, -0.1, -0.8, 0], (0, 5)), (2, 1)),
        factor=np.eye(AMPLITUDE_COUNT),
        spurt_age=growth_curve.REFERENCE_SPURT_AGE,
        spurt_age_uncertainty=np.zeros(2),
        spurt_sd=np.array(1.0),
        treated_delay=np.array(0.6),
        onset_to_spurt=np.array([1.6, 2.3]),
        noise_sd=np.array(0.3),
        wander_sd=np.array(0.15),
        length_noise_factor=np.array(1.5),
        birth_noise_sd=np.array(0.6),
        infant_wander_factor=np.array(1.7),
        age_wander_factor=np.array(1.0),
        effects=EFFECT_MEANS,
        irregular_log_odds=np.array(-3.5),
        imprecise_log_odds=np.array(-5.0),
        oldest_supported_age=np.array(0.0),
    )
    wide_covariance = np.diag(np.pad([5, 5, 5, 5, 5, 5, 5, 0.3, 0.3, 0.3], (0, 5)) ** 2)
    initial = _centre_on_references(initial, wide_covariance, error_cm=0.3)

    # The references' between-child covariance, projected onto the phases of infancy and childhood.
    ages = REFERENCE_AGES[REFERENCE_AGES <= 13]
    _, median, variation = load_reference().interpolate_lms("male", ages)
    distance = np.interp(ages, TRACKING_AGES, TRACKING_DISTANCE)
    height_covariance = np.outer(median * variation, median * variation) * np.exp(-np.abs(distance[:, None] - distance))
    height_covariance[0, 0] -= BIRTH_MEASUREMENT_VARIANCE
    before_puberty = initial.compute_mean_phases(1, ages)[0][:, : PUBERTY.start]
    projection = np.linalg.solve(before_puberty.T @ before_puberty + 0.005 * np.eye(PUBERTY.start), before_puberty.T)
    covariance = np.zeros((AMPLITUDE_COUNT, AMPLITUDE_COUNT))
    covariance[: PUBERTY.start, : PUBERTY.start] = projection @ height_covariance @ projection.T
    covariance[PUBERTY.start - 1, PUBERTY.start - 1] += 3.0**2
    covariance[PUBERTY, PUBERTY] = np.diag(np.square(PUBERTY_SD_CM))
    covariance[TREATED, TREATED] = np.outer(TREATED_SD, TREATED_SD) * TREATED_CORRELATION
    covariance[PARENTS_OFFSET, PARENTS_OFFSET] = 1.0
    factor: np.ndarray = np.linalg.cholesky(covariance)
    initial = replace(initial, factor=factor)
    return replace(initial, mean_uncertainty=3 * _compute_between_covariance(initial))


def _compute_between_covariance(population: GrowthPopulation) -> Floats:
    factor, to_infancy = population.factor, _build_age_restriction(population, INFANCY_YEARS)
    size = np.pad(NOMINAL_AMPLITUDES, (0, AMPLITUDE_COUNT - len(NOMINAL_AMPLITUDES)))
    growth = size * (np.arange(AMPLITUDE_COUNT) > 0)
    covariance = BETWEEN_FRACTION * factor @ factor.T
    growth_factor = factor * (growth > 0)[:, None]
    in_infancy = BETWEEN_INFANCY_FRACTION * growth_factor @ growth_factor.T + BETWEEN_INFANT_GROWTH_SD**2 * np.outer(
        growth, growth
    )
    covariance += to_infancy @ in_infancy @ to_infancy.T
    covariance += BETWEEN_SIZE_SD**2 * np.outer(size, size) + BETWEEN_GROWTH_SD**2 * np.outer(growth, growth)
    covariance[PARENTS_OFFSET, PARENTS_OFFSET] = 6.0**2
    return np.array([covariance, covariance])


def _centre_on_references(population: GrowthPopulation, covariance: Floats, error_cm: float) -> GrowthPopulation:
    """Shift the mean amplitudes toward the WHO and CDC medians, with `covariance` as their prior covariance."""
    reference, mean = load_reference(), population.mean.copy()
    for index, sex in enumerate(SEXES):
        phases, heights = population.compute_mean_phases(index, REFERENCE_AGES)
        residuals = reference.compute_value(sex, REFERENCE_AGES, 0) - heights
        height_covariance = phases @ covariance @ phases.T + error_cm**2 * np.eye(len(residuals))
        mean[index] += covariance @ phases.T @ np.linalg.solve(height_covariance, residuals)
    return replace(population, mean=mean)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    whole_curves, *other_cohorts = (read_curves(Path(argument)) for argument in sys.argv[1:])
    arrays = build_prior(whole_curves, other_cohorts).parameters
    rounded = {name: values if name.endswith("_names") else values.round(8) for name, values in arrays.items()}
    lines = ",\n".join(f'    "{name}": {json.dumps(values.tolist())}' for name, values in rounded.items())
    PRIOR_FILE.write_text(f'{{\n  "credit": "{CREDIT}",\n  "parameters": {{\n{lines}\n  }}\n}}\n', encoding="utf-8")
