"""Measured FEV1 against the patient's baseline, best value and test-to-test variation, independently of any model."""

import bisect
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched, combinations, groupby, takewhile
from statistics import fmean, linear_regression, median
from typing import NamedTuple

from trajecta.programmes.cystic_fibrosis.history import find_episodes
from trajecta.programmes.cystic_fibrosis.thresholds import CfThresholds
from trajecta.programmes.formatting import format_number, is_at_least, to_max_years, to_min_years
from trajecta_models.fev1.covariates import TRIPLE_THERAPY_PATTERN
from trajecta_models.fev1.episodes import is_within
from trajecta_models.history import History


class Fev1Reading(NamedTuple):
    time: float
    value: float


class Fev1Drop(NamedTuple):
    baseline: float
    percent: float
    limit_percent: float

    @property
    def is_acute(self) -> bool:
        return is_at_least(self.percent, self.limit_percent)


def _get_modulator_resets(history: History, window_years: float) -> list[float]:
    """Return the starts of a modulator of a higher class than any taken in the `window_years` before it."""
    drugs = [(drug, bool(TRIPLE_THERAPY_PATTERN.search(drug.detail))) for drug in history.get_events("modulator")]
    return [
        drug.start
        for index, (drug, is_triple) in enumerate(drugs)
        if not any(
            was_triple >= is_triple and (earlier.stop is None or earlier.stop >= drug.start - window_years)
            for earlier, was_triple in drugs[:index]
        )
    ]


class _TopTwoIndex:
    """Reduces any range of `values` to a few that include its two highest, in logarithmic time."""

    BLOCK_SIZE = 16

    def __init__(self, values: list[float]) -> None:
        self.values = values

    @cached_property
    def _block_index(self) -> _TopTwoIndex:
        blocks = batched(self.values, self.BLOCK_SIZE, strict=False)
        return _TopTwoIndex([value for block in blocks for value in sorted(block)[-2:]])

    def list_candidates(self, window: slice) -> list[float]:
        first_block, end_block = math.ceil(window.start / self.BLOCK_SIZE), window.stop // self.BLOCK_SIZE
        if end_block - first_block < 2:
            return self.values[window]
        inner = self._block_index.list_candidates(slice(2 * first_block, 2 * end_block))
        head = self.values[window.start : first_block * self.BLOCK_SIZE]
        return head + inner + self.values[end_block * self.BLOCK_SIZE : window.stop]


class LungFunction:
    def __init__(self, history: History, thresholds: CfThresholds, *, is_litres: bool = False) -> None:
        series = history["fev1_pct"]
        self.is_litres = is_litres
        self.thresholds = thresholds
        self.times: list[float] = series.times.tolist()
        self.values: list[float] = series.values.tolist()
        self.episodes = find_episodes(history, thresholds)
        self.on_iv: list[bool] = is_within(self.episodes, series.times).tolist()
        self._off_iv_values = [0.0 if on_iv else value for value, on_iv in zip(self.values, self.on_iv, strict=True)]
        self._index, self._off_iv_index = _TopTwoIndex(self.values), _TopTwoIndex(self._off_iv_values)
        self._window_years = to_max_years(thresholds.baseline_months)
        self.transplants = [event.start for event in history.get_events("lung_transplant")]
        self.resets = sorted([*self.transplants, *_get_modulator_resets(history, self._window_years)])

    def format_value(self, value: float, *thresholds: float) -> str:
        return f"{format_number(value, 2)} L" if self.is_litres else format_number(value, 1, *thresholds)

    @cached_property
    def _daily_minima(self) -> tuple[list[Fev1Reading], list[Fev1Reading]]:
        """All of them, and those off IV treatment."""
        times, first_index = self.times, bisect.bisect_right(self.times, max(self.transplants, default=-1))
        indices = [i for i in reversed(range(first_index, len(times))) if i == 0 or times[i - 1] < times[i]]
        readings = [Fev1Reading(times[index], self.values[index]) for index in indices]
        return readings, [reading for reading, index in zip(readings, indices, strict=True) if not self.on_iv[index]]

    def iter_latest_first(self, *, off_iv: bool = False) -> Iterator[Fev1Reading]:
        """Iterate over the minimum of each day, newest first, back to the last transplant."""
        return iter(self._daily_minima[off_iv])

    def find_latest(self, *, off_iv: bool = False) -> Fev1Reading | None:
        return next(self.iter_latest_first(off_iv=off_iv), None)

    def _get_window(self, time: float, resets: list[float]) -> slice:
        """Return the slice of the baseline window before `time`. A test on the day of a reset precedes the reset."""
        start = bisect.bisect_left(self.times, time - self._window_years)
        if reset_count := bisect.bisect_left(resets, time):
            start = max(start, bisect.bisect_right(self.times, resets[reset_count - 1]))
        return slice(start, bisect.bisect_left(self.times, time))

    def compute_baseline(self, time: float, resets: list[float] | None = None) -> float | None:
        """Return the mean of the two best values off IV treatment before `time`, and after `resets` (default: all)."""
        window = self._get_window(time, self.resets if resets is None else resets)
        values = [*self._off_iv_index.list_candidates(window), 0.0, 0.0]
        values.remove(first := max(values))
        return (first + second) / 2 if (second := max(values)) else None

    def compute_median(self, time: float) -> float:
        """Return the median of the values that `compute_baseline(time)` selects from, or 0 if there are none."""
        return median([value for value in self._off_iv_values[self._get_window(time, self.resets)] if value] or [0.0])

    def list_recent_values(self, time: float) -> list[Fev1Reading]:
        """Return the values off IV treatment in the baseline window before `time`, since any transplant."""
        window = self._get_window(time, self.transplants)
        return [
            item
            for item in map(Fev1Reading, self.times[window], self._off_iv_values[window], strict=True)
            if item.value
        ]

    def find_best(self, time: float) -> float | None:
        return max(self._index.list_candidates(self._get_window(time, self.transplants)), default=None)

    def find_drop(self, reading: Fev1Reading) -> Fev1Drop | None:
        """Until a new modulator has a baseline, the earlier baseline can show an acute drop but not exclude one."""
        current_baseline, thresholds = self.compute_baseline(reading.time), self.thresholds
        if (baseline := current_baseline or self.compute_baseline(reading.time, self.transplants)) is None:
            return None
        is_low = not is_at_least(baseline, thresholds.low_baseline)
        limit_percent = thresholds.low_baseline_drop_percent if is_low else thresholds.acute_drop_percent
        drop = Fev1Drop(baseline, 100 * (baseline - reading.value) / baseline, limit_percent)
        return drop if current_baseline or drop.is_acute else None

    def has_dropped_from_best(self, reading: Fev1Reading) -> bool | None:
        best = self.find_best(reading.time)
        return None if best is None else is_at_least(best - reading.value, self.thresholds.drop_from_best_points)


DECLINE_WINDOWS_MONTHS = (36, 24)
MIN_DECLINE_MONTHS = 18
MIN_DECLINE_T_STATISTIC = 2.0
# The residual SD is shrunk toward a typical test-to-test SD, weighted as PRIOR_TEST_COUNT tests.
PRIOR_SD_POINTS, PRIOR_TEST_COUNT = 3.0, 3
# A rise of this size since a modulator start ends the decline before it.
MODULATOR_RESPONSE_POINTS = 5.0


class Decline(NamedTuple):
    slope_per_year: float
    first: Fev1Reading
    latest: Fev1Reading


def find_sustained_decline(lungs: LungFunction) -> Decline | None:
    """Return the decline over the longest of DECLINE_WINDOWS_MONTHS in which scatter cannot explain it."""
    all_readings = get_trend_readings(lungs)
    for months in DECLINE_WINDOWS_MONTHS if all_readings else ():
        min_time = all_readings[-1].time - to_max_years(months)
        readings = [reading for reading in all_readings if reading.time >= min_time]
        if has_enough_readings(readings) and (slope := _fit_significant_slope(readings, lungs.thresholds)):
            return Decline(slope, readings[0], readings[-1])
    return None


def get_trend_readings(lungs: LungFunction) -> list[Fev1Reading]:
    """Return the values off IV treatment of the longest window, oldest first, and none from before a response."""
    if (latest := lungs.find_latest(off_iv=True)) is None:
        return []
    min_time = latest.time - to_max_years(max(DECLINE_WINDOWS_MONTHS))
    readings = list(takewhile(lambda reading: reading.time >= min_time, lungs.iter_latest_first(off_iv=True)))[::-1]
    for reset in reversed(lungs.resets):
        before = [reading.value for reading in readings if reading.time <= reset]
        after = readings[len(before) :]
        if before and after and median(r.value for r in after[:3]) - fmean(before[-2:]) >= MODULATOR_RESPONSE_POINTS:
            return after
    return readings


def has_enough_readings(readings: Sequence[Fev1Reading]) -> bool:
    return len(readings) >= 3 and readings[-1].time - readings[0].time >= to_min_years(MIN_DECLINE_MONTHS)


def is_flat(lungs: LungFunction) -> bool:
    """Whether the measured values fall less than half as fast as a rapid decline."""
    readings, max_slope = get_trend_readings(lungs), lungs.thresholds.rapid_decline_slope
    return has_enough_readings(readings) and linear_regression(*zip(*readings, strict=True)).slope > max_slope / 2


def _fit_significant_slope(readings: Sequence[Fev1Reading], thresholds: CfThresholds) -> float | None:
    """Return the Theil-Sen slope if it is steep enough, and the total fall is large enough without any one month."""
    # One point a month, so that frequent testing during one illness has no extra weight.
    last_time = readings[-1].time
    months = [list(group) for _, group in groupby(readings, lambda r: int(12 * (last_time - r.time) + 0.5))]
    values = [month[0].value if len(month) == 1 else median([item.value for item in month]) for month in months]
    has_recovered = fmean(values[-2:]) >= median(values)
    if len(values) < 3 or has_recovered:
        return None
    times = [month[len(month) // 2].time for month in months]
    slope, intercept = linear_regression(times, values)
    if slope >= 0:
        return None
    points = list(zip(times, values, strict=True))
    squared_error = sum((value - intercept - slope * time) ** 2 for time, value in points)
    variance = (squared_error + PRIOR_TEST_COUNT * PRIOR_SD_POINTS**2) / (len(points) - 2 + PRIOR_TEST_COUNT)
    mean_time = fmean(times)
    standard_error = math.sqrt(variance / sum((time - mean_time) ** 2 for time in times))
    if -slope < MIN_DECLINE_T_STATISTIC * standard_error:
        return None
    # FEV1 wanders by several points for a year or two, so a significant slope alone is common in stable patients.
    subsets = combinations(points, len(points) - 1)
    mildest_slope = max(linear_regression(*zip(*subset, strict=True)).slope for subset in subsets)
    if (-mildest_slope - standard_error) * (times[-1] - times[0]) < thresholds.sustained_decline_points:
        return None
    robust_slope = median((v2 - v1) / (t2 - t1) for (t1, v1), (t2, v2) in combinations(points, 2))
    return robust_slope if is_at_least(thresholds.sustained_decline_slope, robust_slope) else None
