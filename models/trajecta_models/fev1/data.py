"""The eligible data, and a cohort as one table with a row for each test, exacerbation status and episode onset."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from trajecta_models.core.forecast import NoForecast, PatientForecast
from trajecta_models.fev1.covariates import (
    COVARIATES,
    CovariateRows,
    CovariateTable,
    compute_covariates,
)
from trajecta_models.fev1.curves import MIN_AGE_YEARS, to_working_scale
from trajecta_models.fev1.episode_rows import EpisodeRows, build_episode_rows
from trajecta_models.fev1.home import HOME_FEV1
from trajecta_models.fev1.risk_factors import WINDOW_YEARS
from trajecta_models.history import DAYS_PER_YEAR, Floats, History, Series

RowIndices = NDArray[np.intp]

# A relative fall in FEV1 counts between these limits, in units of FALL_UNIT. A smaller one is within a test's noise.
FALL_RANGE, FALL_UNIT = (0.05, 0.25), 0.1
TRANSPLANTED = NoForecast("The model does not describe lung function after a lung transplant.")
NO_ELIGIBLE_DATA = NoForecast("There is no FEV1 value or exacerbation record from age 6 onward.")


@dataclass(frozen=True)
class VisitTable:
    """Flags are 0 or 1."""

    starts: RowIndices  # each patient's first row, and then the number of rows
    covariates: CovariateRows
    gap: Floats  # years since the row before
    changes: Floats  # modulator starts and stops in that gap
    value: Floats  # FEV1 on the working scale
    is_tested: Floats
    is_counted: Floats  # tested, and not followed by another test in the same episode
    since_counted: Floats  # years; 0 up to the first counted test
    exacerbation: Floats  # NaN where unknown
    in_episode: Floats
    onset: Floats
    exposure: Floats  # years of the gap in which a new episode could start, and would have been recorded
    at_risk_from: Floats  # the age from which another episode counts as new, given the data up to this row
    home_variance: Floats  # of a block of home readings, as a fraction of one reading's; 0 in any other row

    def __len__(self) -> int:
        return len(self.gap)

    @property
    def patient_count(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def patient(self) -> RowIndices:
        return np.arange(self.patient_count).repeat(self.starts[1:] - self.starts[:-1])

    @cached_property
    def is_clinic_test(self) -> Floats:
        return self.is_tested * (self.home_variance == 0)

    def lag_risk_factors(self) -> CovariateRows:
        """Return the covariates of each row's gap. Its risk factors are those that were known at the row before."""
        is_risk_factor = [covariate.memory_years > 0 for covariate in self.covariates.table.values()]
        earlier = self.covariates.select_rows(np.arange(len(self)) - 1).advance_by(self.gap / 2).values
        earlier[self.starts[:-1]] = np.nan
        return replace(self.covariates, values=np.where(is_risk_factor, earlier, self.covariates.values))

    def find_latest_rows(self, flags: Floats) -> RowIndices:
        """Return the patient's latest row with a flag, up to each row, or else the patient's first row."""
        rows = np.maximum.accumulate(np.where(flags, np.arange(len(self)), 0))
        return np.maximum(rows, self.starts[self.patient])

    def sum_by_patient(self, column: Floats) -> Floats:
        return np.add.reduceat(column, self.starts[:-1])

    def take_first_rows(self, row_count: int) -> VisitTable:
        """Return the fewest leading patients that have at least `row_count` rows."""
        patient_count = min(int(self.starts.searchsorted(row_count)), self.patient_count)
        end = self.starts[patient_count]
        columns = {field.name: getattr(self, field.name)[:end] for field in fields(self)[2:]}
        return VisitTable(self.starts[: patient_count + 1], self.covariates.select_rows(np.arange(end)), **columns)

    def zero_exposure_without_episodes(self) -> VisitTable:
        """For a cohort that records no episodes, where negative statuses are not evidence of a low rate."""
        has_episodes = self.sum_by_patient(self.onset) > 0
        covariates = replace(self.covariates, values=self.covariates.values.copy())
        covariates.get_column("recent_episodes")[~has_episodes[self.patient]] = np.nan
        return replace(self, covariates=covariates, exposure=self.exposure * has_episodes[self.patient])


def build_visit_table(histories: Sequence[History], covariate_table: CovariateTable = COVARIATES) -> VisitTable:
    """Each history must be a result of `select_eligible_data`."""
    rows = build_episode_rows(histories)
    return join_covariates(rows, compute_covariates(histories, rows.patient, rows.age, covariate_table))


def join_covariates(rows: EpisodeRows, covariates: CovariateRows) -> VisitTable:
    """Return the table of `rows`, after filling the columns of `covariates` that are derived from them."""
    starts, age, fev1, is_counted = rows.starts, rows.age, rows.fev1, rows.is_counted
    first_row, therapy_changes, is_tested = starts[rows.patient], covariates.therapy_changes, np.isfinite(fev1)
    indices = np.arange(len(age))
    previous_row = np.maximum(indices - 1, first_row)
    last_counted = np.concatenate([[-1], np.maximum.accumulate(np.where(is_counted, indices, -1))[:-1]])
    visits = VisitTable(
        starts,
        covariates,
        gap=age - age[previous_row],
        changes=therapy_changes - therapy_changes[previous_row],
        value=np.where(is_tested, to_working_scale(fev1), 0),
        is_tested=is_tested.astype(float),
        is_counted=is_counted,
        since_counted=np.where(last_counted >= first_row, age - age[last_counted], 0),
        exacerbation=rows.exacerbation,
        in_episode=rows.in_episode,
        onset=rows.onset,
        exposure=rows.exposure,
        at_risk_from=rows.at_risk_from,
        home_variance=rows.home_variance,
    )
    is_used = visits.is_clinic_test * (1 - visits.in_episode)
    values = np.where(is_used, fev1, 0)
    sums, counts, exposure, onsets = _sum_in_window(visits, np.array([values, is_used, rows.exposure, rows.onset]))
    recent_falls = _compute_recent_falls(visits, values, is_used, sums - values, counts - is_used)
    covariates.get_column("recent_fall")[:] = recent_falls
    # Centred on the mean for the part of the window that was observed.
    centres = COVARIATES["recent_episodes"].centre * np.minimum(exposure / WINDOW_YEARS, 1)
    covariates.get_column("recent_episodes")[:] = np.log1p(onsets) - centres
    return visits


def _sum_in_window(visits: VisitTable, columns: Floats) -> Floats:
    """Sum each of `columns` over each row and the patient's earlier rows within WINDOW_YEARS."""
    # Whole days, on one increasing axis for all patients, so that rounding is the same in any batch.
    days = np.rint((visits.covariates.age - visits.covariates.entry_age) * DAYS_PER_YEAR) + 1e6 * visits.patient
    sums = np.concatenate([np.zeros((len(columns), 1)), columns.cumsum(axis=1)], axis=1)
    return sums[:, 1:] - sums.take(days.searchsorted(days - WINDOW_YEARS * DAYS_PER_YEAR), axis=1)


def _compute_recent_falls(
    visits: VisitTable, values: Floats, is_used: Floats, earlier_sums: Floats, earlier_counts: Floats
) -> Floats:
    """Return the centred fall of the latest test that `is_used` from the mean of those of the year before."""
    covariate = COVARIATES["recent_fall"]
    ratios = values * earlier_counts / np.where(is_used * earlier_counts > 0, earlier_sums, np.nan)
    falls = ((1 - ratios).clip(*FALL_RANGE) - FALL_RANGE[0]) / FALL_UNIT - covariate.centre
    latest, ages = visits.find_latest_rows(is_used), visits.covariates.age
    return falls[latest] * np.exp((ages[latest] - ages) / covariate.memory_years)


def select_eligible_data(history: History) -> History | None:
    """Drop data before MIN_AGE_YEARS or after a lung transplant. Return None if no measurement remains."""
    end = min((event.start for event in history.get_events("lung_transplant")), default=np.inf)
    series = {name: _select_ages(history[name], end) for name in ("fev1_pct", "exacerbation")}
    if not any(series.values()):
        return None
    covariates, events = history.covariates, tuple(event for event in history.events if event.start < end)
    if home := covariates.get(HOME_FEV1):
        covariates = {**covariates, HOME_FEV1: _select_ages(home, end)}
    return replace(history, series={**history.series, **series}, events=events, covariates=covariates)


def _select_ages(series: Series, end: float) -> Series:
    if not series or (series.times[0] >= MIN_AGE_YEARS and series.times[-1] < end):
        return series
    return series.where(slice(*series.times.searchsorted([MIN_AGE_YEARS, end])))


def forecast_in_batches(
    forecast_batch: Callable[[list[History], list[Floats]], Iterable[PatientForecast]],
    histories: Sequence[History],
    times: Sequence[Floats],
    batch_rows: int,
) -> list[PatientForecast]:
    """Call `forecast_batch` with the eligible data of eligible patients. Other patients get a NoForecast."""
    results: list[PatientForecast] = [NO_ELIGIBLE_DATA] * len(histories)
    eligible, sizes, ages = {}, {}, [np.asarray(patient_times, float) for patient_times in times]
    for index, history in enumerate(histories):
        if any(history.now is None or event.start <= history.now for event in history.get_events("lung_transplant")):
            results[index] = TRANSPLANTED
        elif selected := select_eligible_data(history):
            eligible[index] = replace(selected, now=history.origin_time)
            sizes[index] = max(len(selected["fev1_pct"]), len(selected["exacerbation"])) + len(ages[index])
    for batch in _iter_batches(sizes, batch_rows):
        batch_results = forecast_batch([eligible[index] for index in batch], [ages[index] for index in batch])
        for index, forecasts in zip(batch, batch_results, strict=True):
            results[index] = forecasts
    return results


def _iter_batches(sizes: dict[int, int], batch_rows: int) -> Iterator[list[int]]:
    """Group histories of similar length, since the filter takes one step for each row of the longest."""
    batch, row_count = [], 0
    for index in sorted(sizes, key=sizes.__getitem__):
        batch.append(index)
        row_count += sizes[index]
        if row_count >= batch_rows:
            yield batch
            batch, row_count = [], 0
    if batch:
        yield batch
