"""What the cystic fibrosis programme derives from a record."""

import datetime
from dataclasses import dataclass, fields, replace
from functools import cached_property

from trajecta.programmes.case import Case
from trajecta.programmes.cystic_fibrosis import home_spirometry
from trajecta.programmes.cystic_fibrosis.cultures import Culture, list_cultures
from trajecta.programmes.cystic_fibrosis.history import UNNAMED_EQUATION, Fev1Volume, build_volumes
from trajecta.programmes.cystic_fibrosis.lung_function import Decline, Fev1Reading, LungFunction, find_sustained_decline
from trajecta.programmes.cystic_fibrosis.nutrition_state import NutritionState, classify_latest_bmi
from trajecta.programmes.cystic_fibrosis.thresholds import CfThresholds
from trajecta.programmes.formatting import format_number, format_reported_time
from trajecta.programmes.growth.case import GrowthCase
from trajecta.programmes.growth.thresholds import GrowthThresholds
from trajecta.programmes.growth.weights import Weight, build_weights
from trajecta.records.record import USED_STATUSES, Observation
from trajecta_models.history import EMPTY_SERIES, Series
from trajecta_models.references.lung import EQUATIONS
from trajecta_models.references.weight import WEIGHT


@dataclass(frozen=True)
class CfCase(Case):
    thresholds: CfThresholds

    @cached_property
    def growth(self) -> GrowthCase:
        """This case for the growth rules. It has the heights, but keeps the CF history and timeline."""
        values = {field.name: getattr(self, field.name) for field in fields(Case) if field.name != "thresholds"}
        return GrowthCase(thresholds=self.standards.get_thresholds(GrowthThresholds), **values)

    @cached_property
    def volumes(self) -> list[Fev1Volume]:
        return build_volumes(self.record, self.standards)

    @cached_property
    def equations(self) -> set[str]:
        """The reference equations of the % predicted values in use."""
        return {o.equation or UNNAMED_EQUATION for o in self.percents if o.setting != "home"}

    @cached_property
    def percents(self) -> list[Observation]:
        """The FEV1 values in use, reported as % predicted or converted to it."""
        reported = [o for o in self.record.get_observations("fev1_pct") if o.status in USED_STATUSES]
        equation = EQUATIONS[self.standards.lung_equation].name
        used = (volume for volume in self.volumes if volume.is_used)
        return reported + [v.observation._replace(value=v.percent, equation=equation) for v in used if v.percent]

    @cached_property
    def cultures(self) -> list[Culture]:
        return list_cultures(self.record, self.timeline)

    @cached_property
    def home_series(self) -> tuple[list[Fev1Reading], LungFunction]:
        """The daily pre-bronchodilator home values, and the clinic's series in their unit.

        They are in litres if the latest has no % predicted.
        """
        litres = [volume.observation for volume in self.volumes if volume.observation.bronchodilator != "post"]
        percents = [item for item in self.percents if item.setting == "home" and item.bronchodilator != "post"]
        in_litres, in_percent = (self._build_readings(items, at_home=True) for items in (litres, percents))
        if in_litres and not (in_percent and in_percent[-1].time >= in_litres[-1].time):
            clinic = self._build_series(self._build_readings(litres), is_litres=True)
            return home_spirometry.compute_daily_medians(in_litres), clinic
        return home_spirometry.compute_daily_medians(in_percent), self.lungs

    @cached_property
    def home_level(self) -> home_spirometry.HomeLevel | None:
        return home_spirometry.assess_home_level(*self.home_series)

    @property
    def equation_note(self) -> str:
        return " The values come from more than one lung equation." if len(self.equations) > 1 else ""

    @cached_property
    def lungs(self) -> LungFunction:
        return LungFunction(self.history, self.thresholds)

    @cached_property
    def sustained_decline(self) -> Decline | None:
        return find_sustained_decline(self.lungs)

    @cached_property
    def post_bronchodilator_readings(self) -> list[Fev1Reading]:
        """In % predicted, oldest first."""
        return self._build_readings([item for item in self.percents if item.bronchodilator == "post"])

    @cached_property
    def post_bronchodilator_series(self) -> list[LungFunction]:
        """The series on which to evaluate a latest test that has only a post-bronchodilator value.

        Such a value is at least the missing pre-bronchodilator one, so it can show a drop but cannot exclude one.
        """
        if not self._has_later_test(readings := self.post_bronchodilator_readings):
            return []
        earlier = map(Fev1Reading, self.lungs.times, self.lungs.values, strict=True)
        latest_day = [reading for reading in readings if reading.time == readings[-1].time]
        return [self._build_series([*earlier, *latest_day]), self._build_series(readings)]

    @cached_property
    def volume_series(self) -> LungFunction | None:
        """The series in litres, if the latest test has no % predicted. A relative fall needs no reference."""
        readings = self._build_readings([v.observation for v in self.volumes if v.observation.bronchodilator != "post"])
        return self._build_series(readings, is_litres=True) if self._has_later_test(readings) else None

    def _has_later_test(self, readings: list[Fev1Reading]) -> bool:
        return bool(readings) and not (self.lungs.times and self.lungs.times[-1] >= readings[-1].time)

    def _build_readings(self, observations: list[Observation], *, at_home: bool = False) -> list[Fev1Reading]:
        if not observations:
            return []
        selected = (o for o in observations if o.status in USED_STATUSES and (o.setting == "home") == at_home)
        timed = ((self.get_years(o.time), o.value) for o in selected)
        return sorted(Fev1Reading(time, value) for time, value in timed if time is not None)

    def _build_series(self, readings: list[Fev1Reading], *, is_litres: bool = False) -> LungFunction:
        series = {
            **self.history.series,
            "fev1_pct": Series.of(*zip(*readings, strict=True)) if readings else EMPTY_SERIES,
        }
        thresholds = replace(self.thresholds, low_baseline=0) if is_litres else self.thresholds
        return LungFunction(replace(self.history, series=series), thresholds, is_litres=is_litres)

    @cached_property
    def last_visit_date(self) -> datetime.date | None:
        """The last visit with any measure, since infants attend before they can perform spirometry.

        Every department weighs its patients, so a weight alone is a visit only until the first FEV1. A home value
        is none, nor is a culture, which may be sent by post.
        """
        counts_weights = not (len(self.history["fev1_pct"]) or self.volumes)
        omitted = ("culture",) if counts_weights else ("culture", WEIGHT)
        dates = [o.time.date for o in self.record.observations if o.setting != "home" and o.measure not in omitted]
        return max(filter(None, dates), default=None)

    @cached_property
    def weights(self) -> list[Weight]:
        return build_weights(self.record, self.timeline)

    @property
    def held_out_ids(self) -> set[int]:
        return {weight.observation.id for weight in self.weights if weight.doubt}

    @cached_property
    def unconfirmed_weight(self) -> Weight | None:
        """The latest implausible weight, unless a usable one follows it or is from the same day."""
        last_used_age = max(self.history[WEIGHT].times.tolist(), default=-1)
        return next((item for item in reversed(self.weights) if item.doubt and item.age_years > last_used_age), None)

    @cached_property
    def nutrition_state(self) -> NutritionState | str:
        return self.classify_nutrition(self.thresholds.low_bmi_centile)

    def classify_nutrition(self, low_centile: float) -> NutritionState | str:
        """Return the state at the latest BMI, or the input that is missing."""
        if not self.has_origin:
            return "The limits of BMI depend on the age, and the birth date is missing."
        return classify_latest_bmi(self.history, self.thresholds, low_centile)

    @property
    def min_fitted_time(self) -> float:
        return self.thresholds.youngest_fitted_age

    def format_reading(self, reading: Fev1Reading, *thresholds: float) -> str:
        return f"{format_number(reading.value, 1, *thresholds)} {self.format_time(reading.time)}"

    def describe_unconverted_values(self) -> tuple[str, int] | None:
        series = self.history["fev1_pct"]
        unconverted = [
            volume
            for volume in (self.volumes if len(series) else ())
            if volume.missing_reason
            and volume.observation.setting != "home"
            and volume.observation.status in USED_STATUSES
            and not volume.has_reported_percent
            and (self.get_years(volume.observation.time) or 0) > series.times[-1]
        ]
        if not unconverted:
            return None
        observation, missing_reason = unconverted[-1].observation, unconverted[-1].missing_reason
        value_text = f"{observation.value:g} L {format_reported_time(observation.time)}"
        return f"FEV1 of {value_text} has no % predicted. {missing_reason}", len(unconverted)
