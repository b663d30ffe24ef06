"""A patient's visits, values, cultures and courses by calendar date, for the annual review and the centre report."""

import bisect
import datetime
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from trajecta.programmes.cystic_fibrosis.case import CfCase
from trajecta.programmes.cystic_fibrosis.cultures import Culture, LeedsClass, classify_pseudomonas
from trajecta.programmes.reports import Period
from trajecta.records.follow_up import list_ended_programmes
from trajecta.records.membership import get_memberships
from trajecta.records.rows import ReportedTime
from trajecta_models.fev1.episodes import OPEN_COURSE_DAYS
from trajecta_models.history import DAYS_PER_YEAR, EventKind
from trajecta_models.references.weight import BMI, WEIGHT

EXPECTED_VISIT_COUNT = EXPECTED_CULTURE_COUNT = 4
ONE_DAY = datetime.timedelta(1)


class DatedValue(NamedTuple):
    value: float
    date: datetime.date
    age_years: float


class Course(NamedTuple):
    start: datetime.date
    stop: datetime.date  # included
    is_assumed: bool  # no stop is recorded
    detail: str


class FollowUpEnd(NamedTuple):
    date: datetime.date
    kind: str


_get_date = attrgetter("date")


def _select_period(values: list[DatedValue], period: Period) -> list[DatedValue]:
    """`values` are sorted by date."""
    start = bisect.bisect_left(values, period.start, key=_get_date)
    return values[start : bisect.bisect_right(values, period.end, key=_get_date)]


def _count_dates(sorted_dates: list[datetime.date], period: Period) -> int:
    return bisect.bisect_right(sorted_dates, period.end) - bisect.bisect_left(sorted_dates, period.start)


@dataclass(frozen=True)
class CareCalendar:
    case: CfCase

    @cached_property
    def _reported_dates(self) -> dict[float | None, datetime.date]:
        record = self.case.record
        times = [*record.visit_times, *(time for e in record.events for time in (e.reported.start, e.reported.stop))]
        return {self.case.get_years(time): time.date for time in times if time.date}

    def get_date(self, age_years: float) -> datetime.date:
        """Prefer the reported date, since a rounded age can fall in another year."""
        date = self._reported_dates.get(age_years) or self.case.timeline.get_date(age_years, "age_years")
        if date is None:
            raise ValueError("case.timeline has no birth_day.")
        return date

    def _resolve_date(self, time: ReportedTime) -> datetime.date | None:
        return time.date or (None if (age := self.case.get_years(time)) is None else self.get_date(age))

    def get_age(self, date: datetime.date) -> int | None:
        """Return the completed years on `date`, or None without a birth date."""
        if not self.case.has_origin:
            return None
        birth = self.case.record.details.birth_date or self.get_date(0)
        return date.year - birth.year - ((date.month, date.day) < (birth.month, birth.day))

    def _build_dated_values(self, measure: str) -> list[DatedValue]:
        series = self.case.history[measure]
        pairs = zip(series.times.tolist(), series.values.tolist(), strict=True)
        return sorted((DatedValue(value, self.get_date(age), age) for age, value in pairs), key=_get_date)

    @cached_property
    def _fev1_values(self) -> list[DatedValue]:
        return self._build_dated_values("fev1_pct")

    @cached_property
    def _bmis(self) -> list[DatedValue]:
        return self._build_dated_values(BMI)

    def find_best_fev1(self, period: Period) -> DatedValue | None:
        return max(_select_period(self._fev1_values, period), default=None)

    def find_latest_bmi(self, period: Period) -> DatedValue | None:
        """Return the lowest BMI of the last day that has one, as the nutrition rules do."""
        bmis = _select_period(self._bmis, period)
        return max(bmis, key=lambda item: (item.age_years, -item.value), default=None)

    @cached_property
    def _visit_dates(self) -> list[datetime.date]:
        """As for `CfCase.last_visit_date`: no home value, no culture, and a weight only until the first FEV1."""
        inputs = self.case.programme.inputs
        names = {item.name for item in (*inputs.measures, *inputs.shared_measures)} - {"culture"}
        names.update(inputs.membership.routine_measures)
        attended = (o for o in self.case.record.observations if o.setting != "home" and o.measure in names)
        dated = [(date, o.measure) for o in attended if (date := self._resolve_date(o.time))]
        first_test = min((date for date, name in dated if name in ("fev1_pct", "fev1_l")), default=datetime.date.max)
        return sorted({date for date, name in dated if name != WEIGHT or date < first_test})

    def count_visits(self, period: Period) -> int:
        return _count_dates(self._visit_dates, period)

    @cached_property
    def _cultures(self) -> list[tuple[datetime.date, Culture]]:
        return [(culture.date or self.get_date(culture.time), culture) for culture in self.case.cultures]

    def list_cultures(self, period: Period) -> list[Culture]:
        return [culture for date, culture in self._cultures if period.start <= date <= period.end]

    def classify_pseudomonas(self, period: Period) -> LeedsClass | None:
        """Return the Leeds class at the end of `period`, or None if `period` has no routine culture."""
        if not (routine := [culture for culture in self.list_cultures(period) if culture.is_routine]):
            return None
        age = (period.end - self.get_date(0)).days / DAYS_PER_YEAR
        return classify_pseudomonas(self.case.cultures, max(age, routine[-1].time))

    @cached_property
    def _courses(self) -> dict[str, list[Course]]:
        """The antibiotic courses by kind. One with no stop lasts OPEN_COURSE_DAYS."""
        courses: dict[str, list[Course]] = {"iv_antibiotics": [], "oral_antibiotics": []}
        death_date = min((end.date for end in self._ends if end.kind == "death"), default=datetime.date.max)
        for event in (event for event in self.case.history.events if event.kind in courses):
            start = self.get_date(event.start)
            assumed_stop = max(start, min(start + (OPEN_COURSE_DAYS - 1) * ONE_DAY, death_date))
            stop = assumed_stop if event.stop is None else self.get_date(event.stop)
            courses[event.kind].append(Course(start, stop, event.stop is None, event.detail))
        return courses

    def list_courses(self, kind: EventKind, period: Period) -> list[Course]:
        """Return the antibiotic courses that overlap `period`."""
        return [course for course in self._courses[kind] if course.start <= period.end and course.stop >= period.start]

    def count_iv_days(self, period: Period) -> tuple[int, int] | None:
        """Return the distinct IV days in `period`, and how many of them are assumed. None means not recorded."""
        courses = self.list_courses("iv_antibiotics", period)
        if not courses and not (self.case.record.details.iv_courses_complete and self.has_contact(period)):
            return None
        days, recorded_days = set[int](), set[int]()
        for start, stop, is_assumed, _ in courses:
            ordinals = range(max(start, period.start).toordinal(), min(stop, period.end).toordinal() + 1)
            days.update(ordinals)
            recorded_days.update([start.toordinal()] if is_assumed else ordinals)
        return len(days), len(days - recorded_days)

    @cached_property
    def transplant_date(self) -> datetime.date | None:
        return min((self.get_date(e.start) for e in self.case.history.get_events("lung_transplant")), default=None)

    @cached_property
    def _contact_dates(self) -> list[datetime.date]:
        starts = (course.start for courses in self._courses.values() for course in courses)
        culture_dates = (date for date, _ in self._cultures)
        return sorted({*self._visit_dates, *culture_dates, *starts})

    def has_contact(self, period: Period) -> bool:
        """Whether `period` has a visit, a culture or the start of an antibiotic course."""
        return _count_dates(self._contact_dates, period) > 0

    @cached_property
    def _ends(self) -> list[FollowUpEnd]:
        record, name = self.case.record, self.case.programme.name
        events = (e.reported for e in record.events if name in list_ended_programmes(e.reported, record))
        ends = [FollowUpEnd(date, event.kind) for event in events if (date := self._resolve_date(event.start))]
        if (stored := record.enrolments.get(name)) and stored.enrolment.end:
            ends.append(FollowUpEnd(stored.enrolment.end, "discharge"))
        return sorted(ends)

    @cached_property
    def _first_date(self) -> datetime.date:
        enrolment_date = get_memberships(self.case.record)[self.case.programme.name].start
        return min((*self._contact_dates, enrolment_date or datetime.date.max))

    def find_end(self, date: datetime.date) -> FollowUpEnd | None:
        """Return the death or departure in effect on `date`. A later visit resumes follow-up."""
        visit_count = bisect.bisect_right(self._visit_dates, date)
        last_visit = self._visit_dates[visit_count - 1] if visit_count else datetime.date.min
        return next((end for end in self._ends if last_visit <= end.date <= date), None)

    def is_followed(self, period: Period) -> bool:
        """Whether the patient was in follow-up on any day of `period`."""
        end = self.find_end(period.end)
        return self._first_date <= period.end and (end is None or end.date in period)

    def is_followed_all_year(self, period: Period) -> bool:
        has_gap = self.find_end(period.start) or any(end.date in period for end in self._ends)
        return period.is_full_year and self._first_date <= period.start and not has_gap
