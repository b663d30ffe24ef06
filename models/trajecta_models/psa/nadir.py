"""The PSA nadir of one segment, and the values that count from it."""

import math
import statistics
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trajecta_models.history import Series
from trajecta_models.psa.segments import censor_zeros

# Two results differ beyond assay noise if the higher exceeds NOISE_RATIO times the lower, plus NOISE_NG_ML.
NOISE_RATIO = 1.25
NOISE_NG_ML = 0.02
# A decrease by this factor from the highest value since the nadir starts a new search for the nadir.
NEW_DECLINE_RATIO = 2.0
# A decrease by this factor supports a larger decrease in the next test.
MIN_DECLINE_RATIO = 1.2
MIN_PLATEAU_COUNT = 5  # results after the nadir


class PsaResult(NamedTuple):
    time: float
    value: float
    below_limit: bool


def exceeds_noise(higher: float, lower: float) -> bool:
    return higher > NOISE_RATIO * lower + NOISE_NG_ML


def is_clearly_above(result: PsaResult, other: PsaResult) -> bool:
    """A censored `result` is never above `other`, whatever its limit."""
    return not result.below_limit and exceeds_noise(result.value, other.value)


@dataclass(frozen=True, slots=True)
class NadirAnalysis:
    results: list[PsaResult]  # the highest of each day, without isolated outliers
    nadir_index: int
    trough_index: int  # the first result after the preceding decline that is within noise of the nadir
    trough_ng_ml: float  # the median from `trough_index` to `nadir_index`, which one low value cannot decide

    @property
    def nadir(self) -> PsaResult:
        return self.results[self.nadir_index]

    @property
    def has_risen(self) -> bool:
        """Whether the latest result is above the trough, beyond assay noise."""
        latest = self.results[-1]
        return not latest.below_limit and exceeds_noise(latest.value, self.trough_ng_ml)

    @property
    def has_unconfirmed_decline(self) -> bool:
        """Whether the latest result is a sudden low value after two measured values that were not declining."""
        if self.trough_index != len(self.results) - 1 or len(self.results) < 3:
            return False
        earlier, previous = self.results[-3:-1]
        return not (earlier.below_limit or earlier.value >= MIN_DECLINE_RATIO * previous.value)

    @property
    def trend_index(self) -> int:
        """The nadir if two results confirm a rise, else the trough, since a minimum of noisy values is biased low.

        After a long plateau at the nadir it is the plateau's end, or the plateau would hide the rise.
        """
        later = self.results[self.nadir_index + 1 :]
        if not (self.has_risen and len(later) >= 2 and later[-2].value > self.trough_ng_ml):
            return self.trough_index
        level = statistics.median(result.value for result in later)
        has_left_level = exceeds_noise(later[-2].value, level) and later[-1].value >= 2 * level
        if has_left_level and not exceeds_noise(level, self.trough_ng_ml):
            count = max(index for index, result in enumerate(later, start=1) if result.value <= level)
            if MIN_PLATEAU_COUNT <= count <= len(later) - 2 and not later[count - 1].below_limit:
                return self.nadir_index + count
        return self.nadir_index

    def select_trend_values(self, series: Series) -> Series:
        """The values of `series` from `trend_index`, without outliers."""
        start = self.trend_index
        times = {result.time for result in self.results[start:]}
        if start == 0 and len(times) == len(series):
            return series
        return series.where(np.array([time in times for time in series.times.tolist()]))


def select_daily_results(series: Series) -> list[PsaResult]:
    """For each time, the highest measured value, or else the highest limit."""
    rows = map(PsaResult, series.times.tolist(), series.values.tolist(), series.below_limit.tolist(), strict=True)
    return list({row.time: row for row in sorted(rows, key=lambda row: (row.time, not row.below_limit))}.values())


def analyze_nadir(series: Series) -> NadirAnalysis:
    """`series` has at least one value and lies within one segment. It may span an unrecorded treatment."""
    daily = select_daily_results(censor_zeros(series))
    results = [result for index, result in enumerate(daily) if not _is_outlier(daily, index)]

    decline_index, nadir_index, peak_index = 0, 0, 0
    for index, result in enumerate(results):
        nadir, peak = results[nadir_index], results[peak_index]
        if peak_index > nadir_index and _ends_rise(peak, result):
            decline_index, nadir_index, peak_index = peak_index + 1, index, index
        elif (result.value, not result.below_limit) < (nadir.value, not nadir.below_limit):
            if peak_index > nadir_index and is_clearly_above(peak, result):
                decline_index = peak_index + 1
            nadir_index = peak_index = index
        elif not result.below_limit and (peak.below_limit or result.value > peak.value):
            peak_index = index
    nadir = results[nadir_index]
    decline = range(decline_index, nadir_index + 1)
    trough_index = next(index for index in decline if not is_clearly_above(results[index], nadir))
    trough = [result.value for result in results[trough_index:nadir_index] if not result.below_limit]
    return NadirAnalysis(results, nadir_index, trough_index, statistics.median([*trough, nadir.value]))


def _ends_rise(peak: PsaResult, result: PsaResult) -> bool:
    if result.below_limit:
        return result.value <= peak.value
    return peak.value > NEW_DECLINE_RATIO * result.value + NOISE_NG_ML


def _is_outlier(results: list[PsaResult], index: int) -> bool:
    """One result far from both neighbours, which neither the values before it nor those after it lead to."""
    if not 0 < index < len(results) - 1:
        return False
    previous, result, following = results[index - 1 : index + 2]
    if is_clearly_above(previous, result) and is_clearly_above(following, result):
        was_declining = index >= 2 and is_clearly_above(results[index - 2], previous)
        if was_declining or is_clearly_above(previous, following):
            return False
        if index + 2 == len(results):
            return index >= 2
        return exceeds_noise(_extrapolate_value(following, results[index + 2], result.time), result.value)
    # A high value followed by an immediate return. A peak before a sustained decline ends a rise instead.
    is_spike = not result.below_limit and _ends_rise(result, previous) and _ends_rise(result, following)
    was_rising = index >= 2 and is_clearly_above(previous, results[index - 2])
    is_peak = was_rising and _is_declining(results, index + 1)
    return is_spike and not is_clearly_above(previous, following) and not is_peak


def _is_declining(results: list[PsaResult], index: int) -> bool:
    return index + 1 == len(results) or is_clearly_above(results[index], results[index + 1])


def _extrapolate_value(first: PsaResult, second: PsaResult, time: float) -> float:
    """Extrapolate log-linearly from `first` and `second` to an earlier `time`. Never above `first.value`."""
    slope = max(math.log(second.value / first.value), 0) / (second.time - first.time)
    return first.value * math.exp(slope * (time - first.time))
