"""Builds the reports from a programme's `ReportDefinition`."""

import datetime
import itertools
from collections.abc import Sequence

import numpy as np

from trajecta.assessments.service import assess_patient
from trajecta.core.errors import ConflictError, NotFoundError, build_input_error
from trajecta.db.database import Database
from trajecta.db.scope import fold_centre
from trajecta.patients.keys import format_patient_key
from trajecta.patients.read_tracking import record_reads
from trajecta.patients.repository import load_record
from trajecta.programmes.histories import build_case
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.reports import Indicator, Period, ReportDefinition, ReviewEntry, ReviewItem
from trajecta.records.membership import get_memberships
from trajecta.reports import schemas
from trajecta.reports.member_years import load_member_years
from trajecta.standards.repository import load_standards
from trajecta.tabular.writing import format_csv
from trajecta_models.history import Floats

ALL_AGES, UNKNOWN_AGE = "All ages", "Age not known"


def _get_reports(programme: str) -> ReportDefinition:
    if (reports := DEFINITIONS[programme].reports) is None:
        raise NotFoundError(f"The {DEFINITIONS[programme].label.lower()} programme has no reports.")
    return reports


def _build_review_row(item: ReviewItem, current: ReviewEntry, previous: ReviewEntry) -> schemas.ReviewRow:
    change = None
    if current.is_comparable and previous.is_comparable and current.value is not None and previous.value is not None:
        # The difference of the rounded values, so that the printed row adds up.
        change = round(round(current.value, item.decimals) - round(previous.value, item.decimals), item.decimals)
    return schemas.ReviewRow(**item._asdict(), current=current._asdict(), previous=previous._asdict(), change=change)


def build_annual_review(database: Database, programme: str, patient_id: str, period: Period) -> schemas.AnnualReview:
    reports, definition = _get_reports(programme), DEFINITIONS[programme]
    with database.read() as connection:
        record, standards = load_record(connection, patient_id), load_standards(connection)
    if programme not in get_memberships(record):
        raise NotFoundError(f"The patient is not in the {definition.label.lower()} programme.")
    case = build_case(record, definition, standards, datetime.date.today())
    if not case.has_calendar_origin:
        raise ConflictError("An annual review needs calendar dates. Record the patient's birth date or dated visits.")
    previous_period = Period.from_end(period.start - datetime.timedelta(1))
    current, previous = reports.build_reviews(case, [period, previous_period])
    return schemas.AnnualReview(
        patient_id=record.patient_id,
        patient_key=format_patient_key(record.key),
        programme=programme,
        period=vars(period),
        previous_period=vars(previous_period),
        rows=[_build_review_row(item, current[item.name], previous[item.name]) for item in reports.review_items],
        note=reports.review_note,
        assessment=assess_patient(database, record.patient_id),
    )


def _compute_figure(indicator: Indicator, column: Floats) -> schemas.CentreFigure:
    values = column[~np.isnan(column)]
    if indicator.statistic == "median":
        median = round(float(np.median(values)), 3) if len(values) else None
        return schemas.CentreFigure(value=median, numerator=None, denominator=len(values))
    count = int(np.count_nonzero(values))
    percent = round(100 * count / len(values), 3) if len(values) else None
    value = count if indicator.statistic == "count" else percent
    return schemas.CentreFigure(value=value, numerator=count, denominator=len(values))


def _format_age_bands(limits: Sequence[int]) -> list[str]:
    inner_bands = (f"{lower} to {upper - 1}" for lower, upper in itertools.pairwise(limits))
    return [f"Under {limits[0]}", *inner_bands, f"{limits[-1]} and over"]


def build_centre_report(
    database: Database, programme: str, periods: list[Period], centre: str | None
) -> schemas.CentreReport:
    """Each of `periods` is a calendar year, up to today."""
    reports, selected_centre = _get_reports(programme), fold_centre(centre or "")
    years = [period.end.year for period in periods]
    members = load_member_years(database, programme, years)
    folded_centres = {member.centre: fold_centre(member.centre) for member in members.values()}
    centres = {folded: name for name, folded in reversed(folded_centres.items()) if folded}
    if selected_centre:
        if selected_centre not in centres:
            raise build_input_error("centre", "matches none of your patients in this programme")
        members = {key: item for key, item in members.items() if folded_centres[item.centre] == selected_centre}
    tables = {key: member.rows for key, member in members.items() if member.rows is not None}
    rows = np.concatenate([np.empty((0, 2 + len(reports.indicators))), *tables.values()])
    keys = np.fromiter(tables, int).repeat(np.fromiter(map(len, tables.values()), int))
    is_reported = np.isin(rows[:, 0], years)
    counted_keys = set(keys[is_reported].tolist())
    record_reads(counted_keys)

    row_years, ages, *columns = rows[is_reported].T
    band_indices = np.where(np.isnan(ages), -1, np.searchsorted(reports.age_limits, ages, "right"))
    bands = {ALL_AGES: np.ones(len(ages), bool)}
    bands |= {band: band_indices == index for index, band in enumerate(_format_age_bands(reports.age_limits))}
    bands |= {UNKNOWN_AGE: np.isnan(ages)} if np.isnan(ages).any() else {}

    def build_group(year: int, band: str) -> schemas.CentreGroup:
        indices = np.flatnonzero(bands[band] & (row_years == year))
        pairs = zip(reports.indicators, columns, strict=True)
        figures = {indicator.name: _compute_figure(indicator, column[indices]) for indicator, column in pairs}
        return schemas.CentreGroup(year=year, age_band=band, figures=figures)

    return schemas.CentreReport(
        programme=programme,
        centre=centres.get(selected_centre),
        centres=sorted(centres.values(), key=fold_centre),
        periods=list(map(vars, periods)),
        age_bands=list(bands),
        indicators=[indicator._asdict() for indicator in reports.indicators],
        groups=list(itertools.starmap(build_group, itertools.product(years, bands))),
        undated_patients=len(members) - len(tables),
        simulated_patients=sum(members[key].is_simulated for key in counted_keys),
        notes=list(reports.centre_notes),
    )


def format_centre_csv(report: schemas.CentreReport) -> str:
    header = ("centre", "year", "end_date", "age_band", "indicator", "label", "statistic")
    caveats = report.model_dump(include={"undated_patients", "simulated_patients"})
    end_dates = {period.end.year: period.end for period in report.periods}
    rows = (
        (
            *(report.centre, group.year, end_dates[group.year], group.age_band, item.name, item.label, item.statistic),
            *group.figures[item.name].model_dump().values(),
            *caveats.values(),
        )
        for group, item in itertools.product(report.groups, report.indicators)
    )
    return format_csv([(*header, *schemas.CentreFigure.model_fields, *caveats), *rows])
