"""Modulator exposure, covariates with their priors, and the design matrix. A covariate is one row of COVARIATES."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import inf, log
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trajecta_models.fev1 import risk_factors
from trajecta_models.fev1.curves import SCALE_AT_TYPICAL, SEX_CODES, TYPICAL_FEV1, build_cosine_basis, to_working_scale
from trajecta_models.fev1.prior import PRIOR_LOADING, ParameterPrior
from trajecta_models.history import EMPTY_SERIES, Floats, History

TRIPLE_THERAPY_PATTERN = re.compile(
    r"elexacaftor|vanzacaftor|trikafta|kaftrio|alyftrek|triple|(?<![a-z])(eti|elx)(?![a-z])", re.I
)
# Points by FEV1 before the start. docs/fev1-model.md gives the sources.
TRIPLE_STEP_BY_BASELINE = {TYPICAL_FEV1: 13.8, 85.0: 10.0, 100.0: 5.6, 120.0: 2.0}
_TRIPLE_STEP = float(to_working_scale(np.array(TYPICAL_FEV1 + TRIPLE_STEP_BY_BASELINE[TYPICAL_FEV1])))


class ModulatorCourse(NamedTuple):
    start: float
    stop: float
    is_triple: bool
    is_switched: bool  # whether the next course starts at `stop`


def is_on_modulator(history: History, ages: Floats, *, triple: bool) -> Floats | float:
    """Return 1 or 0 at each of `ages`. The effect starts on the day after the course starts."""
    courses = list_modulator_courses(history)
    flags: list[np.ndarray] = [(ages > c.start) & (ages <= c.stop) for c in courses if c.is_triple == triple]
    return sum(flags, 0.0)


def compute_years_on_modulator(history: History, ages: Floats, *, triple: bool) -> Floats | float:
    courses = list_modulator_courses(history)
    return sum([np.minimum(np.maximum(ages, c.start), c.stop) - c.start for c in courses if c.is_triple == triple], 0.0)


def compute_triple_step(baseline_fev1: Floats | float) -> Floats:
    """Return the expected step of a first triple therapy, in points."""
    return np.asarray(np.interp(baseline_fev1, list(TRIPLE_STEP_BY_BASELINE), list(TRIPLE_STEP_BY_BASELINE.values())))


def compute_triple_response(history: History, ages: Floats) -> Floats | float:
    """Return the expected step on the working scale as a fraction of that at TYPICAL_FEV1, or 0 off triple therapy.

    The baseline is the median of the last year of tests before the first triple therapy. Without one the fraction is 1.
    """
    starts = [course.start for course in list_modulator_courses(history) if course.is_triple]
    if not starts:
        return 0.0
    tests, baseline = history["fev1_pct"], TYPICAL_FEV1
    if end := tests.times.searchsorted(min(starts), "right"):
        # Below TYPICAL_FEV1 the working scale itself reduces the step in points.
        start = tests.times.searchsorted(tests.times[end - 1] - 1)
        baseline = max(median(tests.values[start:end].tolist()), TYPICAL_FEV1)
    before, after = to_working_scale(np.array([baseline, baseline + float(compute_triple_step(baseline))])).tolist()
    return (after - before) / _TRIPLE_STEP * is_on_modulator(history, ages, triple=True)


def count_modulator_changes(history: History, ages: Floats) -> Floats:
    """Count the starts and stops before each of `ages`. A switch of drug is one change."""
    counts = np.zeros(len(ages))
    for course in list_modulator_courses(history):
        if course.stop > course.start:
            counts += ages > course.start
            if not course.is_switched:
                counts += ages > course.stop
    return counts


def list_modulator_courses(history: History) -> list[ModulatorCourse]:
    """Return the modulator courses, latest first. Each start ends the previous course."""
    courses, next_start = [], np.inf
    for drug in reversed(history.get_events("modulator")):
        stop = next_start if drug.stop is None else min(drug.stop, next_start)
        is_triple = bool(TRIPLE_THERAPY_PATTERN.search(drug.detail))
        courses.append(ModulatorCourse(drug.start, stop, is_triple, stop == next_start))
        next_start = drug.start
    return courses


class Covariate(NamedTuple):
    # The value at each age, or one for all ages. NaN is unknown, and counts as `centre`. If None, data.py derives the
    # value from the visit table.
    compute: Callable[[History, Floats], Floats | float] | None
    level_prior: ParameterPrior | None = None  # of its effect on FEV1, on the working scale
    rate_prior: ParameterPrior | None = None  # of its effect on the log rate of episodes
    integral_of: str | None = None  # the covariate whose time integral it is; it then counts from the patient's entry
    # Positive for a risk factor, which predicts only later episodes: the time constant of its decay to `centre`.
    memory_years: float = 0.0
    centre: float = 0.0  # the mean over patients
    variance: float = 0.0  # between patients, for a forecast that averages over an unknown value
    input_name: str | None = None  # the measure, event or patient field that makes the value known


def _build_organism_covariate(organism: str, rate_prior: ParameterPrior, prevalence: float) -> Covariate:
    return Covariate(
        partial(risk_factors.compute_organism_status, organism=organism),
        rate_prior=rate_prior,
        memory_years=inf,
        centre=prevalence,
        variance=prevalence * (1 - prevalence),
        input_name="culture",
    )


# A fit stores the coefficients as "level_<name>" and "rate_<name>". One that it lacks has no effect.
COVARIATES = {
    "female": Covariate(lambda history, _: SEX_CODES[history.sex], ParameterPrior(0, 3), ParameterPrior(0, 0.25)),
    # The level's term is the part of the step that is the same at every baseline. Part of the trial's 63% fall in the
    # rate already comes through the step in FEV1.
    "triple_therapy": Covariate(
        partial(is_on_modulator, triple=True),
        ParameterPrior(0, 2),
        ParameterPrior(log(0.37) - PRIOR_LOADING * _TRIPLE_STEP, 0.3),
    ),
    "other_modulator": Covariate(
        partial(is_on_modulator, triple=False), ParameterPrior(4, 4), ParameterPrior(-0.3, 0.3)
    ),
    "triple_therapy_years": Covariate(
        partial(compute_years_on_modulator, triple=True),
        ParameterPrior(1.5 * SCALE_AT_TYPICAL, 0.7),
        integral_of="triple_therapy",
    ),
    "other_modulator_years": Covariate(
        partial(compute_years_on_modulator, triple=False), ParameterPrior(0.6, 0.6), integral_of="other_modulator"
    ),
    "triple_therapy_response": Covariate(compute_triple_response, ParameterPrior(_TRIPLE_STEP, 2.5)),
    "recent_fall": Covariate(None, rate_prior=ParameterPrior(log(1.2), 0.15), memory_years=0.5, centre=0.15),
    # The frailty already accounts for most of the published effect of earlier episodes.
    "recent_episodes": Covariate(None, rate_prior=ParameterPrior(0.15, 0.15), memory_years=1, centre=0.35),
    "oral_courses": Covariate(
        risk_factors.compute_oral_course_score,
        rate_prior=ParameterPrior(0.25, 0.2),
        memory_years=3,
        centre=0.4,
        variance=0.25,
        input_name="oral_antibiotics",
    ),
    "pseudomonas": _build_organism_covariate("pseudomonas", ParameterPrior(log(1.35), 0.2), 0.35),
    "burkholderia": _build_organism_covariate("burkholderia", ParameterPrior(log(1.3), 0.25), 0.04),
    "mrsa": _build_organism_covariate("mrsa", ParameterPrior(log(1.15), 0.2), 0.15),
    "low_bmi": Covariate(
        risk_factors.compute_bmi_deficit,
        rate_prior=ParameterPrior(log(1.2), 0.12),
        memory_years=inf,
        centre=0.4,
        variance=0.35,
        input_name="bmi",
    ),
    "residual_function": Covariate(
        lambda history, _: risk_factors.classify_residual_function(history.patient_fields.get("genotype")),
        rate_prior=ParameterPrior(log(0.7), 0.25),
        centre=0.15,
        variance=0.15 * 0.85,
        input_name="genotype",
    ),
}


CovariateTable = Mapping[str, Covariate]
CUSTOM_LEVEL_PRIOR, CUSTOM_SLOPE_PRIOR, CUSTOM_RATE_PRIOR = (ParameterPrior(0, sd) for sd in (20, 4, 1))


def get_latest_value(history: History, ages: Floats, *, name: str) -> Floats:
    series = history.covariates.get(name, EMPTY_SERIES)
    return np.append(np.nan, series.values)[series.times.searchsorted(ages, "right")]


def integrate_values(history: History, ages: Floats, *, name: str) -> Floats | float:
    """Return the time integral of `get_latest_value`, in which an unknown value counts as 0."""
    if not len(series := history.covariates.get(name, EMPTY_SERIES)):
        return 0.0
    knots = np.append(series.times, max(series.times[-1], ages.max()) + 1)
    return np.interp(ages, knots, np.append(0, np.cumsum(series.values * np.diff(knots))))


def build_covariate_table(custom_names: Iterable[str]) -> CovariateTable:
    """Return COVARIATES, with a row for each custom covariate's effect on the level, the slope and the rate."""
    table = dict(COVARIATES)
    for name in custom_names:
        get_value = partial(get_latest_value, name=name)
        table[f"{name}:level"] = Covariate(get_value, CUSTOM_LEVEL_PRIOR)
        table[f"{name}:slope"] = Covariate(
            partial(integrate_values, name=name), CUSTOM_SLOPE_PRIOR, integral_of=f"{name}:level"
        )
        table[f"{name}:rate"] = Covariate(get_value, rate_prior=CUSTOM_RATE_PRIOR, memory_years=inf)
    return table


def compute_covariates(
    histories: Sequence[History],
    patient: NDArray[np.intp],
    ages: Floats,
    table: CovariateTable = COVARIATES,
    known_until: Floats | float = inf,
) -> CovariateRows:
    """Return centred values at `ages`, whose indices of `histories` are `patient`. A patient's first row is the entry.

    After `known_until`, a risk factor keeps its value then.
    """
    order = patient.argsort(kind="stable")
    starts = patient[order].searchsorted(np.arange(len(histories) + 1))
    # A risk factor is evaluated at the second of these.
    sorted_ages = ages[order], np.minimum(ages, known_until)[order]
    columns, changes = np.full((len(table), len(ages)), np.nan), np.empty(len(ages))
    pairs = zip(columns, table.values(), strict=True)
    functions = [(column, item.compute, item.memory_years > 0) for column, item in pairs if item.compute]
    for history, (start, end) in zip(histories, pairwise(starts.tolist()), strict=True):
        patient_ages = sorted_ages[0][start:end], sorted_ages[1][start:end]
        changes[start:end] = count_modulator_changes(history, patient_ages[0])
        for column, compute, is_risk_factor in functions:
            column[start:end] = compute(history, patient_ages[is_risk_factor])
    positions, entries = order.argsort(kind="stable"), starts[patient]
    centres = np.array([0 if item.integral_of else item.centre for item in table.values()])
    values = columns.take(positions, axis=1) - centres[:, None]
    for index, covariate in enumerate(table.values()):
        if covariate.integral_of:
            values[index] -= columns[index][entries]
    return CovariateRows(ages, sorted_ages[0][entries], changes[positions], values.T, table)


@dataclass(frozen=True)
class CovariateRows:
    """The inputs of the population curves, with a row for each patient and time."""

    age: Floats
    entry_age: Floats
    therapy_changes: Floats  # the cumulative count of modulator starts and stops
    values: Floats  # (rows, table)
    table: CovariateTable = field(default_factory=lambda: COVARIATES)

    def get_column(self, name: str) -> Floats:
        return self.values[:, list(self.table).index(name)]

    def select_rows(self, rows: np.ndarray | slice) -> CovariateRows:
        changes = self.therapy_changes[rows]
        return CovariateRows(self.age[rows], self.entry_age[rows], changes, self.values[rows], self.table)

    def advance_by(self, years: Floats | float) -> CovariateRows:
        """Return the rows `years` later. Time integrals grow, risk factors decay, and the rest are constant."""
        values = self.values.copy()
        for column, covariate in zip(values.T, self.table.values(), strict=True):
            if covariate.integral_of:
                source = self.get_column(covariate.integral_of)
                column += years * np.where(np.isnan(source), 0, source)
            elif 0 < covariate.memory_years < inf:
                column *= np.exp(-years / covariate.memory_years)
        return CovariateRows(self.age + years, self.entry_age, self.therapy_changes, values, self.table)

    def build_design(self, age_range: Floats) -> Floats:
        """Return the design matrix: the columns of BASELINE_CURVE_PRIORS, and then those of `table`."""
        values = np.where(np.isnan(self.values), 0, self.values)
        return np.concatenate(
            [build_cosine_basis(self.age, age_range), (self.age - self.entry_age)[:, None], values], 1
        )
