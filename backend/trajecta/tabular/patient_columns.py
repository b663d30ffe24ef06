"""Parsing of patient id, patient field, programme and event columns."""

import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
lazy import pandas as pd

from trajecta.catalogue import EVENTS, PATIENT_FIELDS
from trajecta.core.declarations import PatientField
from trajecta.records import checks
from trajecta.records.amend import parse_enrolments
from trajecta.records.rows import NO_TIME, Enrolment, ReportedEvent, ReportedTime
from trajecta.tabular import vocabularies
from trajecta.tabular.categorical import Column, assign_group_ids, build_constant_column, combine_columns
from trajecta.tabular.cell_parser import SheetCells
from trajecta.tabular.column_mapping import build_conflict_question
from trajecta.tabular.column_scopes import find_neighbour
from trajecta.tabular.fields import EVENT_DATES, STOP_FIELDS, TIME_FIELDS, VALUE_FIELDS
from trajecta.tabular.numbers import ParsedNumber
from trajecta.tabular.value_columns import read_statuses
from trajecta.tabular.vocabularies import DRUG_NAMES, normalize_key, parse_programme_names
from trajecta.tabular.workbooks import FormattedCell, NumericCell

# Excel saves numbers of 12 or more digits in this form. An id such as 1e5 has no exponent sign.
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+e\+\d+|e\+[1-9]\d)", re.I)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|#+)|NULL|\\N")
_DECIMAL_NUMBER = re.compile(r"(?P<integer>0|[1-9]\d*)[.,](?P<fraction>\d+)")
_MAX_SCALE_SIZE = 10  # an integer field with so few values is a scale, and its error lists them


def read_patient_ids(cells: SheetCells, header: str) -> Column:
    """Parse 1234.0 as 1234, unless the column also has ids such as 1234.1. Reject ids that would merge patients."""
    texts = cells.decode(header).map(vocabularies.clean_text)
    decimals = [] if cells.is_export else list(filter(None, map(_DECIMAL_NUMBER.fullmatch, texts.items)))
    has_fractions = any(int(match["fraction"][:100]) for match in decimals)
    integers = {} if has_fractions else {match[0]: match["integer"] for match in decimals}

    def parse_patient_id(text: str) -> str:
        if _ROUNDED_NUMBER.fullmatch(text):
            reason = "is a number that a spreadsheet has rounded, so several patients may share it"
            raise ValueError(f"{text!r} {reason}. Export the ids as text")
        if _SPREADSHEET_ERROR.fullmatch(text) and not cells.is_export:
            raise ValueError(f"{text!r} is an error or a null marker, not a patient id")
        return integers.get(text, text)

    return cells.parse_cells(header, parse_patient_id, texts).map(lambda text: text or "")


def list_legacy_ids(cells: SheetCells, patient_ids: Column) -> list[tuple[str, str]]:
    """Pair each patient id with the text that release 0.2.0 read from the same cell, where the two differ."""
    pairs = []
    for patient_id, cell in zip(patient_ids.items, cells.read_field("patient_id", cells.decode).items, strict=True):
        legacy_id = cell.unformatted if isinstance(cell, FormattedCell) else cell
        legacy_id = f"{legacy_id}0" if isinstance(legacy_id, NumericCell) else legacy_id
        if patient_id and legacy_id != patient_id and (legacy_id := vocabularies.clean_text(legacy_id)) != patient_id:
            pairs.append((patient_id, legacy_id))
    return pairs


def _read_patient_field(cells: SheetCells, field: PatientField, header: str) -> Column:
    match field.type:
        case "text":
            return cells.get_names(header) if field.name == "name" else cells.get_labels(header)
        case "choice":
            return cells.parse_categories(header, vocabularies.FIELD_CHOICES[field.name])
        case "date":
            return cells.get_dates(header)
        case "boolean":
            return cells.parse_categories(header, vocabularies.BOOLEANS).map({"yes": True, "no": False}.get)
        case "number":
            return cells.parse_quantities(header)
        case "integer" if field.limits and field.limits[1] - field.limits[0] < _MAX_SCALE_SIZE:
            scale = map(str, range(int(field.limits[0]), int(field.limits[1]) + 1))
            return cells.parse_categories(header, {step: step for step in scale}).map(lambda step: step and int(step))
        case "integer":
            return cells.parse_cells(header, _parse_integer, cells.get_normalized(header))


def _parse_integer(cell: str) -> int:
    if not (match := re.fullmatch(r"([-+]?\d{1,15})([.,]0{1,2})?", cell)):
        raise ValueError(f"{cell[:40]!r} is not a whole number")
    return int(match[1])


def read_patient_fields(cells: SheetCells, patient_ids: Column) -> Column:
    parsers: dict[str, Callable[[str], Column]] = dict.fromkeys(("name", "given_name", "family_name"), cells.get_names)
    typed_fields = (field for field in PATIENT_FIELDS.values() if not field.parse_text)
    parsers |= {field.name: partial(_read_patient_field, cells, field) for field in typed_fields}

    def build_details(parsed: dict[str, Any], *items: Any) -> dict[str, Any]:
        details = {field: item for field, item in zip(parsers, items, strict=True) if item is not None} | parsed
        if name := f"{details.pop('given_name', '')} {details.pop('family_name', '')}".strip():
            details.setdefault("name", name)
        return details

    parsed = build_constant_column({}, len(cells.grid.lines))
    for field in (field for field in PATIENT_FIELDS.values() if field.parse_text):
        for header in cells.get_headers(field.name):
            if header in cells.optional_headers:
                parsed = combine_columns(operator.or_, parsed, _read_optional_field(cells, field, header, patient_ids))
            else:
                parsed = _merge_text_column(cells, field, header, parsed)
    columns = (cells.read_field(field, parser) for field, parser in parsers.items())
    return combine_columns(build_details, parsed, *columns)


def _merge_text_column(cells: SheetCells, field: PatientField, header: str, known: Column) -> Column:
    """Add the fields that each cell states to its row's `known` fields."""
    texts = cells.get_normalized(header)
    with cells.collect_question(header):
        if field.type == "boolean" and not cells.choices[header].codes:
            vocabularies.check_numeric_codes(texts.items, vocabularies.BOOLEANS)
        arguments = combine_columns(lambda text, fields: (text, fields) if text else None, texts, known)
        return cells.coalesce([cells.parse_cells(header, lambda pair: field.merge_text(*pair), arguments), known])
    return known


def _read_optional_field(cells: SheetCells, field: PatientField, header: str, patient_ids: Column) -> Column:
    """Return each row's fields, without invalid cells and those that differ within one patient."""
    first_issue, today = len(cells.issues), checks.get_max_date()
    values = cells.parse_cells(
        header, lambda text: field.merge_text(text, {})[field.name], cells.get_normalized(header)
    )
    values = cells.skip_invalid_cells(
        header, values, first_issue, lambda v: not checks.check_field(field.name, v, today)
    )
    values = _skip_conflicting_cells(cells, header, values, [patient_ids], "patient")
    return values.map(lambda value: {} if value is None else {field.name: value})


def _skip_conflicting_cells(cells: SheetCells, header: str, values: Column, keys: list[Column], subject: str) -> Column:
    """Blank `values` wherever rows with equal `keys` have different ones."""
    codes = np.where(values.build_mask(bool), values.factorize(), np.nan)
    groups = assign_group_ids([key.factorize() for key in keys])
    is_conflicting = pd.Series(codes).groupby(groups).transform("nunique").to_numpy() > 1
    cells.add_note(header, is_conflicting & ~np.isnan(codes), f"values that differ for one {subject} are not stored")
    return values.keep_rows(~is_conflicting, None)


def read_event_dates(cells: SheetCells, header: str) -> Column:
    first_issue, dates = len(cells.issues), cells.get_dates(header)
    if header not in cells.optional_headers:
        return dates
    today = checks.get_max_date()
    return cells.skip_invalid_cells(header, dates, first_issue, lambda date: not checks.check_date("", date, today))


def _add_doses(cells: SheetCells, header: str, events: Column, patient_ids: Column) -> Column:
    """Set the dose of each event that takes one."""
    takes_dose = events.build_mask(lambda event: event and EVENTS[event.kind].dose_limits)
    if not takes_dose.any():
        return events

    def parse_dose(kind: str, number: ParsedNumber) -> float:
        if number.comparator or not re.fullmatch("(mgkg(week|wk))?", normalize_key(number.unit)):
            raise ValueError("must be a number of mg/kg/week")
        if violation := checks.check_dose(kind, number.value):
            raise ValueError(violation[1])
        return number.value

    first_issue, doses = len(cells.issues), cells.blank
    with cells.collect_question(header):
        numbers = cells.parse_numbers(header, cells.get_normalized(header).keep_rows(takes_dose, ""))
        pairs = combine_columns(lambda event, number: number and (event.kind, number), events, numbers)
        doses = cells.parse_cells(header, lambda pair: parse_dose(*pair), pairs)
    if header in cells.optional_headers:
        doses = cells.skip_invalid_cells(header, doses, first_issue, bool)
        identities = events.map(lambda event: event and event.identity)
        doses = _skip_conflicting_cells(cells, header, doses, [patient_ids, identities], "course")
    return combine_columns(lambda event, dose: event and event._replace(dose_mg_kg_week=dose), events, doses)


def read_enrolments(cells: SheetCells, default: str | None) -> Column:
    def parse_programmes(header: str) -> Column:
        codes = vocabularies.parse_codes(cells.choices[header].codes)
        return cells.parse_cells(header, partial(parse_programme_names, codes=codes), cells.get_texts(header))

    def build_enrolments(names: list[str] | None, start: Any, end: Any, diagnosis: str | None) -> tuple[Enrolment, ...]:
        enrolments = parse_enrolments(names or ([default] if default else []))
        return tuple(enrolment._replace(start=start, end=end, diagnosis=diagnosis) for enrolment in enrolments)

    is_undated = not cells.get_headers("diagnosis_date", "programme_diagnosis", *TIME_FIELDS)
    programmes = cells.read_field("programme", parse_programmes)
    starts, ends = (cells.read_field(field, cells.get_dates) for field in ("programme_start", "programme_end"))
    diagnoses = cells.read_field("diagnosis" if is_undated else "programme_diagnosis", cells.get_labels)
    return combine_columns(build_enrolments, programmes, starts, ends, diagnoses)


def read_events(cells: SheetCells, patient_ids: Column, times: list[Column], dates: dict[str, Column]) -> list[Column]:
    stops = [cells.read_time(field, cells.get_headers(field)) for field in STOP_FIELDS]
    details, diagnoses = (cells.read_field(field, cells.get_labels) for field in ("detail", "diagnosis"))
    columns, blank, has_diagnoses = [], cells.blank, bool(cells.get_headers("diagnosis"))
    for header in cells.get_headers("event"):
        drugs = cells.get_normalized(header).map(lambda cell: cell if normalize_key(cell) in DRUG_NAMES else None)
        kinds = cells.parse_categories(header, vocabularies.EVENT_NAMES)
        if statuses := read_statuses(cells, header, kinds.build_mask(bool)):
            is_retracted = statuses.build_mask(lambda status: status == 0)
            cells.add_note(header, is_retracted, "events marked as cancelled or entered in error are not stored")
            kinds = kinds.keep_rows(~is_retracted, None)
        if not dates:
            # Beside measures, a time implies only a visit.
            parts = [*stops, details, *(() if cells.get_headers("value", *VALUE_FIELDS) else times)]
            has_part = np.any([column.build_mask(bool) for column in parts], axis=0)
            is_blank = ~cells.get_normalized(header).build_mask(bool)
            cells.add_note(header, has_part & is_blank, "is blank, so the row's event is not stored")
        texts = cells.coalesce([details, diagnoses, drugs])
        columns.append(combine_columns(partial(_build_event, None), kinds, texts, *times, *stops))
    # A drug or a stop belongs to the one column of dates that starts a treatment.
    treatments = cells.get_headers(*(field for field, kind in EVENT_DATES.items() if EVENTS[kind].is_treatment))
    stop_headers = _assign_stop_columns(cells, treatments)
    for header, starts in dates.items():
        choice = cells.choices[header]
        kind = EVENT_DATES[choice.field or ""]
        is_only_treatment = _prefer_required(cells, treatments) == [header] and not cells.get_headers("event")
        texts = diagnoses if kind == "diagnosis" and has_diagnoses else details if is_only_treatment else blank
        kinds = build_constant_column(kind, len(starts.codes)).keep_rows(starts.build_mask(bool), None)
        own_stops = (cells.read_time(field, stop_headers.get(header, ())) for field in STOP_FIELDS)
        event_times = [starts, blank, blank, *own_stops]
        columns.append(combine_columns(partial(_build_event, choice.detail), kinds, texts, *event_times))
    if has_diagnoses and cells.get_headers(*TIME_FIELDS) and not cells.get_headers("diagnosis_date", "event"):
        columns.append(_build_diagnosis_events(patient_ids, diagnoses, times))
    for header in cells.get_headers("dose_mg_kg_week"):
        columns = [_add_doses(cells, header, events, patient_ids) for events in columns]
    return columns


def _prefer_required(cells: SheetCells, headers: list[str]) -> list[str]:
    """Return `headers` without the optional columns, unless all are."""
    return [header for header in headers if header not in cells.optional_headers] or headers


def _assign_stop_columns(cells: SheetCells, treatments: list[str]) -> dict[str, list[str]]:
    """Return the stop columns of each start column in `treatments`: by the kind that they name, else by position."""
    stop_headers: dict[str, list[str]] = {header: [] for header in treatments}
    for header in cells.get_headers(*STOP_FIELDS):
        key, neighbour = normalize_key(cells.titles[header]), find_neighbour(cells, header, "")
        kinds = [kind for kind in EVENTS.values() if key.startswith(kind.stop_header_prefixes)]
        if cells.has_user_field(header) and len(treatments) == 1:
            kinds = []
        fields = [f"{name}_date" for kind in kinds for name in (kind.name, kind.refines)]
        candidates = [other for other in treatments if not kinds or cells.choices[other].field in fields]
        if neighbour in candidates:
            stop_headers[neighbour].append(header)
        elif len(candidates := _prefer_required(cells, candidates)) == 1 and (kinds or not cells.get_headers("event")):
            stop_headers[candidates[0]].append(header)
        elif treatments and not cells.get_headers("event"):
            is_filled = cells.get_normalized(header).build_mask(bool)
            cells.add_note(header, is_filled, "stops are not stored, since no column is known to be their start")
    for headers in stop_headers.values():
        if len(dates := [header for header in headers if cells.choices[header].field == "stop_date"]) > 1:
            cells.questions.append(build_conflict_question(cells.sheet.name, "stop_date", *dates[:2]))
    return stop_headers


def _build_event(default_detail: str | None, kind: str | None, detail: str | None, *times: Any) -> ReportedEvent | None:
    start, stop = ReportedTime(*times[:3]), ReportedTime(*times[3:])
    return ReportedEvent(kind, start, stop, detail or default_detail or "") if kind else None


def _build_diagnosis_events(patient_ids: Column, diagnoses: Column, times: list[Column]) -> Column:
    """Return one event per patient and diagnosis, at the earliest visit that reports it."""
    earliest: dict[tuple[str, str], tuple[Any, int, ReportedTime]] = {}
    for row in np.flatnonzero(diagnoses.build_mask(bool)).tolist():
        time = ReportedTime(*(column.take(row) for column in times))
        if time != NO_TIME:
            candidate = [(part is None, part) for part in time], row, time
            key = patient_ids.take(row), diagnoses.take(row)
            earliest[key] = min(earliest.get(key, candidate), candidate)
    codes = np.zeros(len(diagnoses.codes), np.uint32)
    codes[[row for _, row, _ in earliest.values()]] = np.arange(1, len(earliest) + 1)
    events = (ReportedEvent("diagnosis", time, detail=text) for (_, text), (_, _, time) in earliest.items())
    return Column.from_items([None, *events], codes)
