"""A patient's PSA since surgery or the latest treatment: the nadir, the current treatment and the response."""

import datetime
import itertools
import math
from dataclasses import dataclass
from functools import cached_property

from trajecta.programmes.case import Case
from trajecta.programmes.formatting import is_at_least
from trajecta.programmes.prostate.thresholds import ProstateThresholds
from trajecta.records.record import USED_STATUSES
from trajecta_models.history import Event, Series
from trajecta_models.psa.doubling import DoublingTime, doubling_time, fit_doubling_time
from trajecta_models.psa.nadir import (
    NadirAnalysis,
    PsaResult,
    analyze_nadir,
    exceeds_noise,
    is_clearly_above,
    select_daily_results,
)
from trajecta_models.psa.pathology import get_grade_group
from trajecta_models.psa.segments import STANDARD_LIMIT_NG_ML, Segment, split_segments
from trajecta_models.psa.treatments import is_hormone_therapy, list_treatments

# Treatments that start within this time of each other are one combined treatment, as ADT with radiotherapy is.
COMBINED_TREATMENT_YEARS = 0.5
# PSA can still increase this long after a start, before the treatment takes effect.
FLARE_YEARS = 6 / 52


def select_at_or_above(results: list[PsaResult], threshold: float) -> list[PsaResult]:
    return [result for result in results if not result.below_limit and is_at_least(result.value, threshold)]


def is_under_threshold(result: PsaResult, threshold: float) -> bool:
    """A censored `result` is under a `threshold` that equals its limit, and not under a lower one."""
    return is_at_least(threshold, result.value) if result.below_limit else not is_at_least(result.value, threshold)


@dataclass(frozen=True)
class ProstateCase(Case):
    """The properties that read `analysis`, except `doubling_time`, need a value in `series`."""

    thresholds: ProstateThresholds

    @property
    def min_fitted_time(self) -> float:
        return self.thresholds.washout_years

    @property
    def last_visit_date(self) -> datetime.date | None:
        """A testosterone alone is no follow-up test."""
        dates = (o.time.date for o in self.record.get_observations("psa_ng_ml"))
        return max(filter(None, dates), default=None)

    @property
    def grade_group(self) -> int | None:
        return get_grade_group(self.history.patient_fields)

    @cached_property
    def segments(self) -> list[Segment]:
        return split_segments(self.history, self.min_fitted_time)

    @property
    def series(self) -> Series:
        """The values since surgery or the latest treatment."""
        return self.segments[-1].series

    @property
    def is_treated(self) -> bool:
        return self.segments[-1].after_salvage

    @cached_property
    def analysis(self) -> NadirAnalysis:
        return analyze_nadir(self.series)

    @cached_property
    def nadir_index(self) -> int:
        """The index in `analysis.results` from which recurrence and progression count.

        `analysis` restarts at any halving. After a confirmed rise under the current treatment, that applies only once
        two tests show the decline and PSA is back within `progression_ng_ml` of the earlier nadir.
        """
        analysis = self.analysis
        earlier = analysis.results[: analysis.trough_index]
        if not self.is_treated or not earlier:
            return analysis.nadir_index
        index = min(range(len(earlier)), key=lambda index: earlier[index].value)
        threshold = self.get_progression_threshold(earlier[index])
        is_elevated = analysis.has_unconfirmed_decline or bool(select_at_or_above([analysis.nadir], threshold))
        is_confirmed = len(select_at_or_above(earlier[index:], threshold)) >= 2
        return index if is_elevated and is_confirmed else analysis.nadir_index

    @property
    def since_nadir(self) -> list[PsaResult]:
        """The nadir and the later results."""
        return self.analysis.results[self.nadir_index :]

    @property
    def has_partial_decline(self) -> bool:
        """Whether PSA has declined after a confirmed rise, but not enough to end it. See `nadir_index`."""
        return self.nadir_index != self.analysis.nadir_index

    def get_progression_threshold(self, nadir: PsaResult) -> float:
        """A censored `nadir` counts as 0, so that no recurrence is missed."""
        return round(self.thresholds.progression_ng_ml + (0 if nadir.below_limit else nadir.value), 9)

    @property
    def latest(self) -> PsaResult:
        return self.analysis.results[-1]

    def has_reached(self, threshold: float) -> bool:
        """Whether the latest result is at or above `threshold`, or two since the nadir were."""
        if not len(self.series):
            # A treatment has started since the latest result.
            results = [result for segment in self.segments for result in select_daily_results(segment.series)]
            return bool(select_at_or_above(results[-1:], threshold))
        return bool(select_at_or_above([self.latest], threshold)) or (
            len(select_at_or_above(self.since_nadir, threshold)) >= 2
        )

    @cached_property
    def max_ng_ml(self) -> float:
        """The highest measured value, including outliers, or 0 if all are censored."""
        return float((self.series.values * ~self.series.below_limit).max())

    @property
    def detection_limit(self) -> float | None:
        """The limit of the latest censored result, unless a later measured value shows a more sensitive assay."""
        series, min_value = self.history["psa_ng_ml"], math.inf
        for value, below_limit in zip(series.values[::-1].tolist(), series.below_limit[::-1].tolist(), strict=True):
            if below_limit:
                return value if value <= min_value else None
            min_value = min(min_value, value)
        return None if len(series) else STANDARD_LIMIT_NG_ML

    @cached_property
    def is_above_assay_range(self) -> bool:
        """Whether the latest result was reported as, for example, ">100"."""
        value = self.history["psa_ng_ml"].values[-1]
        above_range = (o for o in self.record.observations if o.comparator == ">" and o.measure == "psa_ng_ml")
        return any(o.value == value and o.status in USED_STATUSES for o in above_range)

    @cached_property
    def doubling_time(self) -> DoublingTime:
        if not len(self.series) or len(self.analysis.results) < 2:
            return doubling_time(self.series)
        result = fit_doubling_time(self.series, self.analysis)
        if result.outcome == "not_rising" and self.is_above_assay_range:
            return DoublingTime("not_assessable", "The latest value is above the assay's range.")
        return result

    @cached_property
    def treatments(self) -> list[Event]:
        return list_treatments(self.history) if self.is_treated else []

    @cached_property
    def current_treatments(self) -> list[Event]:
        """The latest treatment and those combined with it, latest first."""
        current = self.treatments[-1:]
        for treatment in self.treatments[-2::-1]:
            if current[-1].start - treatment.start > COMBINED_TREATMENT_YEARS:
                break
            current.append(treatment)
        return current

    @cached_property
    def is_on_hormone_therapy(self) -> bool:
        """Whether hormone therapy is ongoing at the latest test. A treatment with no stop is ongoing."""
        therapies = filter(is_hormone_therapy, self.treatments)
        return any(therapy.stop is None or therapy.stop >= self.latest.time for therapy in therapies)

    @cached_property
    def pretreatment_ng_ml(self) -> float | None:
        """The highest of the last values before the current treatments, and of those within FLARE_YEARS after."""
        start = self.current_treatments[-1].start
        values = [segment.course.pretreatment_ng_ml for segment in self.segments if segment.start >= start]
        values = [value for value in values if not math.isnan(value)]
        early = self.series.where((self.series.times <= start + FLARE_YEARS) & ~self.series.below_limit)
        return max([*values, *early.values.tolist()], default=None)

    @property
    def is_undetectable(self) -> bool:
        """Whether the latest PSA is undetectable by a standard assay, whose limit is STANDARD_LIMIT_NG_ML."""
        if self.latest.below_limit:
            return is_at_least(max(STANDARD_LIMIT_NG_ML, self.thresholds.recurrence_ng_ml), self.latest.value)
        return self.latest.value < STANDARD_LIMIT_NG_ML

    @property
    def is_masked_by_limit(self) -> bool:
        """Whether the latest result is censored at a limit too high to call it undetectable."""
        return self.latest.below_limit and not self.is_undetectable

    @property
    def surgery_date_note(self) -> str:
        return "" if self.has_origin else " The surgery date is missing, so check that these values follow surgery."

    def format_result(self, result: PsaResult) -> str:
        value_text, time_text = f"{'<' if result.below_limit else ''}{result.value:g}", self.format_time(result.time)
        # Two numbers in a row are hard to read.
        return f"{value_text} ng/mL ({time_text})" if time_text[0].isdigit() else f"{value_text} ng/mL {time_text}"

    @property
    def reference_ng_ml(self) -> float:
        """The reference for a response: the pretreatment PSA, or else the first value after treatment began."""
        return self.pretreatment_ng_ml or self.analysis.results[0].value

    @cached_property
    def rise_count(self) -> int:
        """Consecutive rises since the nadir, or 0 unless the latest value is still clearly above where they began.

        An equal value, or a limit that hides the previous value, neither counts nor interrupts the rises.
        """
        analysis = self.analysis
        if not analysis.has_risen and not self.latest.below_limit:
            return 0
        results = [analysis.nadir]
        for result in analysis.results[analysis.nadir_index + 1 :]:
            if not result.below_limit and (result.value != results[-1].value or results[-1].below_limit):
                results.append(result)
        max_count, count, start = 0, 0, results[0]
        for previous, result in itertools.pairwise(results):
            count, start = (count + 1, start) if result.value >= previous.value else (0, result)
            origin = max(start.value, analysis.trough_ng_ml)
            is_sustained = exceeds_noise(results[-1].value, origin) and not is_clearly_above(result, results[-1])
            if is_sustained and exceeds_noise(result.value, origin):
                max_count = max(max_count, count)
        return max_count
