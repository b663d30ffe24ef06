"""The model's structure, and its visits by quarter of age, grouped into cells that share a state."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from trajecta_models.duan.covariates import COVARIATES
from trajecta_models.fev1.data import select_eligible_data
from trajecta_models.fev1.episodes import is_within, merge_iv_courses
from trajecta_models.history import Floats, History

Ints = NDArray[np.int64]

QUARTER_COUNT = 4 * 120 + 1
# More outcomes would make the likelihood too narrow for the quadrature, so such a quarter is split into cells.
MAX_OUTCOMES_PER_CELL = 4


@dataclass(frozen=True)
class ModelStructure:
    process: Literal["ar1", "brownian"] | None
    intercept: bool = True
    fev1: bool = True
    events: bool = True
    curve_terms: int = 16  # basis polynomials for each population curve: 1 is a constant, and 2 a line
    inverse_gamma_noise: bool = False  # the paper's second prior for the noise variance

    def __post_init__(self) -> None:
        if self.intercept and not self.fev1:
            raise ValueError("intercept=True requires fev1=True: the random intercept is part of the FEV1 model.")

    @property
    def has_patient_effects(self) -> bool:
        return self.intercept or self.process is not None

    @property
    def outcome_count(self) -> int:
        return self.fev1 + self.events

    @property
    def node_count(self) -> int:
        """Without FEV1 the process's posterior is much wider, so the quadrature needs more nodes."""
        return 5 if self.fev1 else 11

    def with_outcomes(self, *, fev1: bool, events: bool) -> ModelStructure:
        return replace(self, fev1=fev1, events=events, intercept=self.intercept and fev1)


@dataclass(frozen=True)
class DesignPoints:
    """The patient index (from 0), quarter and covariates of each row."""

    patient: Ints
    quarter: Ints
    covariates: Floats  # (rows, covariates)

    def __len__(self) -> int:
        return len(self.patient)

    def where(self, selection: NDArray[np.bool_] | Ints | slice) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[selection] for field in fields(self)})


@dataclass(frozen=True)
class QuarterlyVisits(DesignPoints):
    """In time order within each patient and outcome. NaN is missing."""

    fev1: Floats
    event: Floats


@dataclass(frozen=True)
class Cells(DesignPoints):
    """Sorted by patient and quarter."""

    fev1_count: Ints
    fev1_mean: Floats
    fev1_sum_squares: Floats  # sum of squares about the mean
    yes_count: Ints
    no_count: Ints

    @property
    def is_first(self) -> NDArray[np.bool_]:
        return np.diff(self.patient, prepend=-1) != 0


def to_quarter(age_years: Floats) -> Ints:
    return np.clip(4 * age_years + 1e-9, 0, QUARTER_COUNT - 1).astype(np.int64)


def build_points(histories: Sequence[History], ages: Sequence[Floats], names: Collection[str]) -> DesignPoints:
    covariates = [np.empty((len(times), len(names))) for times in ages]
    for history, times, rows in zip(histories, ages, covariates, strict=True):
        for column, name in enumerate(names):
            rows[:, column] = COVARIATES[name](history, times)
    patient = np.repeat(np.arange(len(ages)), [len(times) for times in ages])
    return DesignPoints(patient, to_quarter(np.concatenate(ages)), np.nan_to_num(np.concatenate(covariates)))


def build_visits(histories: Sequence[History], covariate_names: Collection[str] = COVARIATES) -> QuarterlyVisits:
    """Return a row for each eligible value: from MIN_AGE_YEARS on, and before any lung transplant."""
    ages, values, is_fev1 = [], [], []
    for history in histories:
        fitted = select_eligible_data(history) or History(history.patient_id, {})
        fev1, events = fitted["fev1_pct"], fitted["exacerbation"]
        ages.append(np.concatenate([fev1.times, events.times]))
        values += [fev1.values, np.maximum(events.values, is_within(merge_iv_courses(history), events.times))]
        is_fev1.append(np.arange(len(ages[-1])) < len(fev1))
    value, is_fev1_row = np.concatenate(values), np.concatenate(is_fev1)
    fev1_values, event_values = np.where(is_fev1_row, value, np.nan), np.where(is_fev1_row, np.nan, value)
    return QuarterlyVisits(**vars(build_points(histories, ages, covariate_names)), fev1=fev1_values, event=event_values)


def build_cells(visits: QuarterlyVisits, structure: ModelStructure) -> Cells:
    """Omit an outcome that `structure` lacks. Without patient-level effects, all patients are pooled as one."""
    has_fev1, has_event = structure.fev1 & ~np.isnan(visits.fev1), structure.events & ~np.isnan(visits.event)
    is_used = has_fev1 | has_event
    visits, has_fev1, has_event = visits.where(is_used), has_fev1[is_used], has_event[is_used]
    patient = visits.patient * structure.has_patient_effects

    order = np.lexsort((*visits.covariates.T, visits.quarter, patient))
    keys = np.column_stack([patient, visits.quarter, visits.covariates])[order]
    is_cell_start = np.diff(keys, axis=0, prepend=np.nan).any(axis=1)
    visits, has_fev1, has_event = visits.where(order), has_fev1[order], has_event[order]
    cell = np.cumsum(is_cell_start) - 1

    def sum_by_cell(values: Floats | NDArray[np.bool_]) -> Floats:
        return np.bincount(cell, values).astype(float)

    count, yes = sum_by_cell(has_fev1), sum_by_cell(has_event & (visits.event == 1))
    mean = sum_by_cell(np.where(has_fev1, visits.fev1, 0)) / np.maximum(count, 1)
    cells = Cells(
        patient[order][is_cell_start],
        visits.quarter[is_cell_start],
        visits.covariates[is_cell_start],
        fev1_count=count.astype(np.int64),
        fev1_mean=mean,
        fev1_sum_squares=sum_by_cell(np.where(has_fev1, visits.fev1 - mean[cell], 0) ** 2),
        yes_count=yes.astype(np.int64),
        no_count=(sum_by_cell(has_event) - yes).astype(np.int64),
    )
    return _split_large_cells(cells) if structure.process else cells


def _split_large_cells(cells: Cells) -> Cells:
    """Split cells with over MAX_OUTCOMES_PER_CELL binary outcomes evenly. The first part keeps the FEV1 values."""
    part_count = np.maximum(-(-(cells.yes_count + cells.no_count) // MAX_OUTCOMES_PER_CELL), 1)
    source = np.repeat(np.arange(len(cells)), part_count)
    part = np.arange(len(source)) - source.searchsorted(source)
    cells, part_count = cells.where(source), part_count[source]

    def distribute_count(count: Ints) -> Ints:
        return count // part_count + (part < count % part_count)

    yes_count = distribute_count(cells.yes_count)
    no_count = distribute_count(cells.yes_count + cells.no_count) - yes_count
    fev1_count, sum_squares = cells.fev1_count * (part == 0), cells.fev1_sum_squares * (part == 0)
    return replace(cells, fev1_count=fev1_count, fev1_sum_squares=sum_squares, yes_count=yes_count, no_count=no_count)
