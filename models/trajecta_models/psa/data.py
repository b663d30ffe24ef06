"""Segments as flat arrays, so that one array operation advances all of them by one visit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trajecta_models.history import Floats
from trajecta_models.psa.course import Course
from trajecta_models.psa.segments import STANDARD_LIMIT_NG_ML, Segment, censor_zeros

MIN_NG_ML, MAX_NG_ML = 1e-4, 1e5


@dataclass(frozen=True)
class SegmentTable:
    """The segments' values, concatenated. Each segment begins with a row for its start time, which has no value."""

    # By segment.
    first_rows: NDArray[np.intp]  # the row of its start
    counts: NDArray[np.intp]
    after_salvage: NDArray[np.bool_]
    starts_undetectable: NDArray[np.bool_]
    adt_years: Floats
    has_radiotherapy: NDArray[np.bool_]
    design: Floats  # (segments, COVARIATES)
    # By row.
    segment: NDArray[np.intp]
    years: Floats  # since the segment's start
    log_psa: Floats  # at a start, the last value before that therapy, or NaN
    is_censored: NDArray[np.bool_]
    log_limit: Floats  # the log of the lowest known or assumed detection limit up to this row
    rounding_variance: Floats

    @property
    def last_rows(self) -> NDArray[np.intp]:
        return self.first_rows + self.counts

    def find_rows(self, segment: NDArray[np.intp], years: Floats) -> NDArray[np.intp]:
        """Return the last row of each `segment` at or before `years`."""
        # Complex numbers sort by their real part, and then by their imaginary part.
        keys = self.segment + 1j * self.years
        return keys.searchsorted(segment + 1j * years, side="right") - 1


def build_segment_table(segments: Sequence[Segment]) -> SegmentTable:
    series = [censor_zeros(segment.series) for segment in segments]
    counts = np.array([len(values) for values in series])
    first_rows = np.cumsum(counts + 1) - counts - 1
    is_value = np.ones(counts.sum() + len(counts), dtype=bool)
    is_value[first_rows] = False
    years, values, is_censored = np.zeros(len(is_value)), np.empty(len(is_value)), np.zeros(len(is_value), dtype=bool)
    years[is_value] = np.concatenate([item.times for item in series])
    years[is_value] -= np.repeat([segment.start for segment in segments], counts)
    values[is_value] = np.concatenate([item.values for item in series])
    values[first_rows] = [segment.course.pretreatment_ng_ml for segment in segments]
    is_censored[is_value] = np.concatenate([item.below_limit for item in series])
    log_psa = np.log(values.clip(MIN_NG_ML, MAX_NG_ML))

    course: Any = Course._make(map(np.array, zip(*(segment.course for segment in segments), strict=True)))
    log_limit = log_psa.copy()
    log_limit[first_rows] = np.log(course.lowest_ng_ml.clip(MIN_NG_ML, STANDARD_LIMIT_NG_ML))
    for visit in range(1, counts.max() + 1):
        rows = first_rows[counts >= visit] + visit
        lowered_limit = np.minimum(log_psa[rows], log_limit[rows - 1])
        log_limit[rows] = np.where(is_censored[rows], log_psa[rows], lowered_limit)

    # Two consecutive multiples of 0.1 are assumed to come from a laboratory that reports one decimal.
    in_tenths = ~is_value | (np.abs(values * 10 - np.round(values * 10)) < 1e-6)
    step = np.where(in_tenths & np.roll(in_tenths, 1), 0.1, 0.01)
    rounding_variance = np.where(is_censored | ~is_value, 0, np.minimum(step * np.exp(-log_psa), 1) ** 2 / 12)
    return SegmentTable(
        first_rows, counts, course.is_treated, course.starts_undetectable, course.adt_years, course.has_radiotherapy,
        np.array([segment.covariates for segment in segments]), np.arange(len(counts)).repeat(counts + 1),
        years, log_psa, is_censored, log_limit, rounding_variance,
    )  # fmt: skip
