"""Converts between a patient's dates, ages and years since surgery."""

import datetime
from collections.abc import Collection, Iterable
from statistics import median
from typing import NamedTuple, get_args

from trajecta.core.declarations import Axis
from trajecta.records.rows import PatientDetails, ReportedTime
from trajecta_models.history import DAYS_PER_YEAR, Floats


class Timeline(NamedTuple):
    birth_day: float | None  # as date.toordinal() counts
    surgery_day: float | None
    age_at_surgery: float | None
    details: PatientDetails
    ages_from_dates: bool
    surgery_years_from_dates: bool

    @classmethod
    def from_details(cls, details: PatientDetails, visits: Collection[ReportedTime] = ()) -> Timeline:
        """Build a timeline. A missing birth or surgery date is inferred from visits with both a date and years."""
        birth, ages_from_dates = _estimate_origin(details.birth_date, visits, "age_years")
        surgery, surgery_years_from_dates = _estimate_origin(details.surgery_date, visits, "years_since_surgery")
        if birth is not None and surgery is not None:
            ages = [(surgery - birth) / DAYS_PER_YEAR]
        else:
            ages = [age - years for _, age, years in visits if age is not None and years is not None]
        return cls(birth, surgery, median(ages) if ages else None, details, ages_from_dates, surgery_years_from_dates)

    def get_years(self, reported_time: ReportedTime, axis: Axis) -> float | None:
        date, age, since_surgery = reported_time
        if axis == "age_years":
            reported_years, origin, prefers_date = age, self.birth_day, self.ages_from_dates
        else:
            reported_years, origin, prefers_date = since_surgery, self.surgery_day, self.surgery_years_from_dates
        # Two dates are exact, while a reported age may have been rounded.
        if date and origin is not None and (prefers_date or reported_years is None):
            return (date.toordinal() - origin) / DAYS_PER_YEAR
        if reported_years is not None or self.age_at_surgery is None:
            return reported_years
        if axis == "age_years":
            return None if since_surgery is None else since_surgery + self.age_at_surgery
        return None if age is None else age - self.age_at_surgery

    def is_later(self, time: ReportedTime, other: ReportedTime) -> bool:
        """Return whether time follows other by more than the rounding of reported years."""
        if time.date and other.date:
            return time.date > other.date
        for axis in get_args(Axis):
            years, other_years = self.get_years(time, axis), self.get_years(other, axis)
            if years is not None and other_years is not None:
                return years - other_years > get_rounding_years(other_years)
        return False

    def get_date(self, time: float, axis: Axis) -> datetime.date | None:
        day = self.get_ordinal_days(time, axis)
        return None if day is None else datetime.date.fromordinal(round(day))

    def get_ordinal_days[T: (float, Floats)](self, times: T, axis: Axis) -> T | None:
        origin = self.birth_day if axis == "age_years" else self.surgery_day
        return None if origin is None else origin + times * DAYS_PER_YEAR


def infer_origins(visits: Iterable[ReportedTime], axis: Axis) -> list[tuple[float, float]]:
    """Return (ordinal day of the axis origin, years) for each visit with both a date and years on axis."""
    pairs = ((time.date, getattr(time, axis)) for time in visits if time.date)
    return [(date.toordinal() - years * DAYS_PER_YEAR, years) for date, years in pairs if years is not None]


def _estimate_origin(
    origin: datetime.date | None, visits: Collection[ReportedTime], axis: Axis
) -> tuple[float | None, bool]:
    """Return the ordinal day of the axis origin, and whether dates are more precise than the reported years."""
    if origin:
        return origin.toordinal(), True
    if not (origins := infer_origins(visits, axis)):
        return None, False
    if all(years == int(years) for _, years in origins):
        # Completed years: the visit soonest after an anniversary gives the tightest bound.
        return min(day for day, _ in origins), True
    return median(day for day, _ in origins), False


def get_rounding_years(years: float) -> float:
    """Return the maximum rounding error: whole years are usually truncated, and others have at least one decimal."""
    return 1.003 if years == int(years) else 0.103
