"""CSV export of a cohort. "observations", "events" and "patients" can be imported again."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, Literal

from sqlalchemy import Connection

from trajecta.catalogue import MEASURES, PATIENT_FIELDS, PROGRAMMES, VALUE_QUALIFIERS
from trajecta.core.processes import map_batches
from trajecta.db.database import Database
from trajecta.exports import forecasts
from trajecta.lists.repository import load_list_names
from trajecta.notes.repository import load_notes
from trajecta.notes.tables import notes
from trajecta.patients.read_tracking import record_reads
from trajecta.patients.record_rows import RecordRows, build_records, fetch_record_rows
from trajecta.patients.repository import list_key_batches
from trajecta.records.membership import Membership, get_memberships, get_routine_programmes
from trajecta.records.record import USED_STATUSES, Record
from trajecta.records.rows import ReportedTime, Value
from trajecta.tabular.fields import STOP_FIELDS, TIME_FIELDS
from trajecta.tabular.writing import format_csv

ExportKind = Literal["observations", "events", "patients", "forecasts", "notes", "lists"]
Chunks = Iterator[tuple[Record, str]]  # CSV lines, with the record that they describe
Formatter = Callable[[Sequence[Record]], Chunks]

# With fewer batches of records, the start-up of subprocesses costs more than it saves.
MIN_PARALLEL_BATCHES = {"forecasts": 4, "observations": 20}

# New columns come last, for programs that read by position.
_QUALIFIERS = tuple(name for name in Value._fields if name in (*VALUE_QUALIFIERS, "time_of_day"))
_VALUE_FIELDS = ("measure", "comparator", "value")
_DETAILS = ("sex", "birth_date", "surgery_date")
_NOTE_FIELDS = ("created_at", "created_by", "text", "action", "owner", "due_date", "done", "recorded_at", "recorded_by")
_HEADERS = {
    "observations": ("patient_id", *TIME_FIELDS, *_VALUE_FIELDS, *_DETAILS, "programme", *_QUALIFIERS),
    "events": ("patient_id", "event", "detail", *TIME_FIELDS, *STOP_FIELDS, "dose_mg_kg_week"),
    "patients": ("patient_id", *PATIENT_FIELDS, "programme", "programme_start", "programme_end", "programme_diagnosis"),
    "forecasts": forecasts.HEADER,
    "notes": ("patient_id", *_NOTE_FIELDS),
    "lists": ("patient_id", "list"),
}
_ROUTINE_MEASURES = {measure for item in PROGRAMMES.values() for measure in item.inputs.membership.routine_measures}


def export_csv(database: Database, kind: ExportKind, programme: str | None = None) -> Iterator[str]:
    """Yield the CSV in chunks, all from one snapshot."""
    yield format_csv([_HEADERS[kind]])
    with database.read() as connection:
        key_batches = list_key_batches(connection)
        batches = (fetch_record_rows(connection, keys) for keys in key_batches)
        format_batch = functools.partial(_format_batch, _load_formatter(connection, kind), programme)
        is_parallel = len(key_batches) >= MIN_PARALLEL_BATCHES.get(kind, math.inf)
        for keys, text in map_batches(format_batch, batches, is_parallel=is_parallel):
            # Every record is loaded to test its membership, but only those with exported rows are audited.
            record_reads(keys)
            yield text


def export_patient_csv(connection: Connection, record: Record, kind: ExportKind) -> str:
    return format_csv([_HEADERS[kind]]) + "".join(text for _, text in _load_formatter(connection, kind)([record]))


def _format_batch(formatter: Formatter, programme: str | None, rows: RecordRows) -> tuple[set[int], str]:
    """Return the keys of the patients with exported rows, and those rows."""
    records = [record for record in build_records(rows) if record.revision]
    members = [record for record in records if programme is None or programme in get_memberships(record)]
    chunks = [(record.key, text) for record, text in formatter(members) if text]
    return {key for key, _ in chunks}, "".join(text for _, text in chunks)


def _load_formatter(connection: Connection, kind: ExportKind) -> Formatter:
    if kind == "forecasts":
        return forecasts.load_forecast_formatter(connection)
    if kind in ("notes", "lists"):
        return functools.partial(_format_notes if kind == "notes" else _format_lists, connection)
    formatters = {"observations": _format_observations, "events": _format_events, "patients": _format_patient}
    return functools.partial(_format_each_record, formatters[kind])


def _format_each_record(format_record: Callable[[Record], str], records: Sequence[Record]) -> Chunks:
    return ((record, format_record(record)) for record in records)


def _get_time_sort_key(time: ReportedTime) -> tuple[Any, ...]:
    date, age, since_surgery = time
    return date is None, date, age is None, age, since_surgery is None, since_surgery


def _list_exported_memberships(record: Record) -> list[Membership]:
    """Return no memberships if an import would infer them. It infers none from routine measures."""
    if not (record.enrolments or any(item.measure in _ROUTINE_MEASURES for item in record.observation_versions)):
        return []
    memberships = get_memberships(record)
    is_needed = record.enrolments or get_routine_programmes(memberships) & memberships.keys()
    return sorted(item for item in memberships.values() if item.is_confirmed and is_needed)


def _format_programmes(record: Record) -> str | None:
    names = ";".join(membership.programme for membership in _list_exported_memberships(record))
    return names or ("none" if record.enrolments else None)


def _format_observations(record: Record) -> str:
    """Escape the patient's cells once and concatenate the rest, which are not free text. This is a quarter faster."""
    patient_id = format_csv([[record.patient_id]]).removesuffix("\n")
    details = format_csv([[*attrgetter(*_DETAILS)(record.details), _format_programmes(record)]]).removesuffix("\n")
    values_by_time, get_qualifiers, lines = defaultdict(list), attrgetter(*_QUALIFIERS), []
    for item in record.newest_observations.values():
        # Excluded values are omitted, since an import would store them as valid.
        if item.status in USED_STATUSES:
            number = int(item.value) if MEASURES[item.measure].is_boolean else item.value
            text = format_csv([[item.text]]).removesuffix("\n") if item.text else ""
            qualifiers = _join_cells(get_qualifiers(item))
            values_by_time[item.time].append((item.measure, number, text, item.comparator, qualifiers))
    for time in sorted(values_by_time, key=_get_time_sort_key):
        date, age, years = time
        prefix = f"{patient_id},{date or ''},{'' if age is None else age},{'' if years is None else years}"
        for measure, number, text, comparator, qualifiers in sorted(values_by_time[time]):
            lines.append(f"{prefix},{measure},{comparator},{text or number},{details},{qualifiers}\n")
    return "".join(lines) or f"{patient_id},,,,,,,{details}{',' * len(_QUALIFIERS)}\n"


@functools.cache
def _join_cells(cells: tuple[str | None, ...]) -> str:
    return ",".join(cell or "" for cell in cells)


def _format_events(record: Record) -> str:
    events = [event.reported for event in record.events]
    events.sort(key=lambda event: (_get_time_sort_key(event.start), event.kind, event.detail))
    return format_csv(
        (record.patient_id, kind, detail, *start, *stop, dose) for kind, start, stop, detail, dose in events
    )


def _format_patient(record: Record) -> str:
    """Return a line per exported membership, since each has its own dates."""
    fields = [getattr(record.details, name) for name in PATIENT_FIELDS]
    cells = [record.patient_id, *(("yes" if field else "no") if isinstance(field, bool) else field for field in fields)]
    memberships = _list_exported_memberships(record)
    rows = [[*cells, item.programme, item.start, item.end, item.diagnosis] for item in memberships]
    return format_csv(rows or [[*cells, _format_programmes(record), None, None, None]])


def _format_notes(connection: Connection, records: Sequence[Record]) -> Chunks:
    notes_by_patient = load_notes(connection, notes.c.patient.in_([record.key for record in records]))
    for record in records:
        for note in notes_by_patient[record.key]:
            if not note.withdrawn:
                cells = note.model_dump(mode="json") | {"done": note.action and ("yes" if note.done else "no")}
                yield record, format_csv([[record.patient_id, *(cells[name] for name in _NOTE_FIELDS)]])


def _format_lists(connection: Connection, records: Sequence[Record]) -> Chunks:
    records_by_key = {record.key: record for record in records}
    for key, name in sorted(load_list_names(connection, records_by_key)):
        yield records_by_key[key], format_csv([[records_by_key[key].patient_id, name]])
