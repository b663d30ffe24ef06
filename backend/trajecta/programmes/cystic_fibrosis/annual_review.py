"""The items of a CF annual review."""

import datetime
from collections import Counter
from collections.abc import Mapping

from trajecta.programmes.cystic_fibrosis.care_calendar import (
    EXPECTED_CULTURE_COUNT,
    EXPECTED_VISIT_COUNT,
    CareCalendar,
    Course,
)
from trajecta.programmes.cystic_fibrosis.case import CfCase
from trajecta.programmes.cystic_fibrosis.cultures import FLAGGED_GROUPS
from trajecta.programmes.cystic_fibrosis.nutrition_state import classify_latest_bmi
from trajecta.programmes.reports import NOT_RECORDED, Period, ReviewEntry, ReviewItem
from trajecta_models.fev1.episodes import OPEN_COURSE_DAYS, merge_iv_courses

ITEMS = (
    ReviewItem("best_fev1_pct", "Best FEV1", 1),
    ReviewItem("bmi", "Latest BMI", 1),
    ReviewItem("iv_days", "IV days"),
    ReviewItem("iv_courses", "IV courses started"),
    ReviewItem("oral_courses", "Oral courses started"),
    ReviewItem("organisms", "Organisms"),
    ReviewItem("pseudomonas", "Pseudomonas (Leeds)"),
    ReviewItem("treatments", "Modulators and transplant"),
    ReviewItem("visits", "Clinic visits"),
    ReviewItem("cultures", "Routine cultures"),
)
NOTE = (
    "FEV1 leaves out home and post-bronchodilator values. Each IV day counts once, and only inside the year. "
    f"A course with no recorded stop is assumed to last {OPEN_COURSE_DAYS:g} days. "
    "IV courses that overlap or follow closely count as one. “Not recorded” does not mean none."
)
_LEEDS_LABELS = {
    "chronic": "Chronic",
    "intermittent": "Intermittent",
    "free": "Free: grown before, not in these 12 months",
    "never": "Never grown in the recorded cultures",
}


def build_reviews(case: CfCase, periods: list[Period]) -> list[Mapping[str, ReviewEntry]]:
    calendar = CareCalendar(case)
    return [_build_review(calendar, period) for period in periods]


def _build_review(calendar: CareCalendar, period: Period) -> dict[str, ReviewEntry]:
    leeds_class, is_all_year = calendar.classify_pseudomonas(period), calendar.is_followed_all_year(period)
    culture_count = sum(culture.is_routine for culture in calendar.list_cultures(period))
    return {
        "best_fev1_pct": _describe_fev1(calendar, period),
        "bmi": _describe_bmi(calendar, period),
        "iv_days": _describe_iv_days(calendar, period),
        "iv_courses": _describe_iv_courses(calendar, period),
        "oral_courses": _describe_oral_courses(calendar, period),
        "organisms": _describe_organisms(calendar, period),
        "pseudomonas": ReviewEntry(_LEEDS_LABELS[leeds_class]) if leeds_class else ReviewEntry(),
        "treatments": _describe_treatments(calendar, period),
        "visits": _describe_completeness(calendar.count_visits(period), EXPECTED_VISIT_COUNT, is_all_year),
        "cultures": _describe_completeness(culture_count, EXPECTED_CULTURE_COUNT, is_all_year),
    }


def _describe_fev1(calendar: CareCalendar, period: Period) -> ReviewEntry:
    case = calendar.case
    clinic_volumes = (v for v in case.volumes if v.observation.setting != "home" and not v.has_reported_percent)
    reasons = {
        f"A test in litres is left out. {volume.missing_reason}": None
        for volume in clinic_volumes
        if volume.missing_reason
        and (age := case.get_years(volume.observation.time)) is not None
        and calendar.get_date(age) in period
    }
    if not (best := calendar.find_best_fev1(period)):
        return ReviewEntry(details=tuple(reasons))
    is_after_transplant = calendar.transplant_date is not None and calendar.transplant_date <= best.date
    date_text = f"{best.date}{', after lung transplant' * is_after_transplant}"
    details = tuple(filter(None, (date_text, case.equation_note.strip(), *reasons)))
    return ReviewEntry(f"{best.value:.1f}% predicted", best.value, details, is_comparable=True)


def _describe_bmi(calendar: CareCalendar, period: Period) -> ReviewEntry:
    if not (bmi := calendar.find_latest_bmi(period)):
        return ReviewEntry()
    case, text = calendar.case, f"{bmi.value:.1f} kg/m²"
    state = classify_latest_bmi(case.history.as_of(bmi.age_years), case.thresholds, case.thresholds.low_bmi_centile)
    if isinstance(state, str) or not case.has_origin:
        return ReviewEntry(text, bmi.value, (str(bmi.date),))
    # A child's BMI changes with age, so only the centiles can be compared.
    context = f"goal {state.goal:g}" if state.is_adult else state.text.removeprefix(f"BMI was {bmi.value:.1f}, ")
    return ReviewEntry(text, bmi.value, (str(bmi.date), context), is_comparable=state.is_adult)


def _describe_iv_days(calendar: CareCalendar, period: Period) -> ReviewEntry:
    if not (counts := calendar.count_iv_days(period)):
        statuses = calendar.case.history["exacerbation"]
        dates = set(map(calendar.get_date, statuses.times[statuses.values == 1].tolist()))
        return ReviewEntry(details=tuple(f"exacerbation on {date}" for date in sorted(dates) if date in period))
    day_count, assumed_count = counts
    if assumed_count:
        return ReviewEntry(f"{day_count}, of which {assumed_count} assumed", day_count, is_assumed=True)
    return ReviewEntry(str(day_count), day_count, is_comparable=calendar.is_followed_all_year(period))


def _format_course(course: Course) -> str:
    stop = ", no stop recorded (length assumed)" if course.is_assumed else f" to {course.stop}"
    return f"{course.start}{stop}" + (f": {course.detail}" if course.detail else "")


def _describe_courses(count: int, courses: list[Course], is_all_year: bool) -> ReviewEntry:
    details = tuple(map(_format_course, reversed(courses)))
    return ReviewEntry(str(count), count, details, is_all_year, any(course.is_assumed for course in courses))


def _describe_iv_courses(calendar: CareCalendar, period: Period) -> ReviewEntry:
    if not calendar.count_iv_days(period):
        return ReviewEntry()
    merged = merge_iv_courses(calendar.case.history, calendar.case.thresholds.courses_merge_days)
    count = sum(calendar.get_date(course.start) in period for course in merged)
    courses = calendar.list_courses("iv_antibiotics", period)
    return _describe_courses(count, courses, calendar.is_followed_all_year(period))


def _describe_oral_courses(calendar: CareCalendar, period: Period) -> ReviewEntry:
    if not (courses := calendar.list_courses("oral_antibiotics", period)):
        return ReviewEntry()
    # Two drugs that start on one day are one course.
    count = len({course.start for course in courses if course.start in period})
    return _describe_courses(count, courses, calendar.is_followed_all_year(period))


def _describe_organisms(calendar: CareCalendar, period: Period) -> ReviewEntry:
    cultures = calendar.list_cultures(period)
    sample_text = f"{len(cultures)} culture{'s' * (len(cultures) != 1)}"
    if counts := Counter(organism for culture in cultures for organism in culture.organisms):
        ranked = sorted(counts, key=lambda item: (item.group not in FLAGGED_GROUPS, -counts[item], item.name))
        details = tuple(f"{organism.name} ({counts[organism]})" for organism in ranked)
        return ReviewEntry(f"{len(counts)} grown in {sample_text}", len(counts), details)
    if any(culture.is_routine for culture in cultures):
        return ReviewEntry(f"None reported in {sample_text}", 0)
    return ReviewEntry(details=(f"{sample_text} for named organisms only",) if cultures else ())


def _describe_treatments(calendar: CareCalendar, period: Period) -> ReviewEntry:
    if not calendar.is_followed(period):
        return ReviewEntry()
    names, details = [], []
    if (transplant_date := calendar.transplant_date) and transplant_date <= period.end:
        names.append("Lung transplant")
        details.append(f"Lung transplant on {transplant_date}")
    events = calendar.case.history.get_events("modulator")
    for event in reversed(events):
        # A modulator lasts until its stop, or until the next one starts.
        ends = [other.start for other in events if other.start > event.start]
        ends += [] if event.stop is None else [event.stop]
        start, stop = calendar.get_date(event.start), calendar.get_date(min(ends)) if ends else datetime.date.max
        if start <= period.end and stop >= period.start:
            names.append("Modulator" if stop > period.end else "Modulator (ended)")
            details.append(f"{event.detail or 'Modulator'} from {start}{f' to {stop}' * (stop <= period.end)}")
    if "Modulator" in names:
        names = [name for name in names if name != "Modulator (ended)"]
    return ReviewEntry("; ".join(dict.fromkeys(names)) or NOT_RECORDED, details=tuple(details))


def _describe_completeness(count: int, expected_count: int, is_all_year: bool) -> ReviewEntry:
    if not count:
        return ReviewEntry(details=(f"{expected_count} expected",) if is_all_year else ())
    details = () if is_all_year else ("follow-up covers only part of a year",)
    return ReviewEntry(f"{count} ({expected_count} expected a year)", count, details, is_all_year)
