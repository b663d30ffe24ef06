"""Conversion of change sets to table columns. It needs no database, so an import runs it outside the write lock."""

import datetime
import functools
from collections.abc import Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

from trajecta.records.change_set import RecordChangeSet
from trajecta.records.rows import STORED_VALUE_FIELDS, ReportedTime, Value, flatten_lists

Columns = dict[str, Sequence[Any]]
TableInserts = dict[str, Columns]  # by table, in insertion order, without the "write" column


def build_inserts(change_sets: Sequence[RecordChangeSet]) -> TableInserts:
    change_sets = [change_set for change_set in change_sets if change_set.has_changes]
    keys = [change_set.before.key for change_set in change_sets]

    def collect(attribute: str) -> list[Any]:
        return flatten_lists(map(attrgetter(attribute), change_sets))

    def repeat_keys(attribute: str) -> list[int]:
        return flatten_lists(map(repeat, keys, map(len, map(attrgetter(attribute), change_sets)), strict=True))

    events, fields = collect("events"), collect("fields")
    enrolments = [item.enrolment for item in collect("enrolments")]
    reported_events = [event.reported for event in events]
    return {
        "patients": {"key": keys, "patient_id": [change_set.before.patient_id for change_set in change_sets]},
        "changes": {"patient": keys},
        "visits": {
            "id": flatten_lists(change_set.visits.values() for change_set in change_sets),
            "patient": repeat_keys("visits"),
            **_build_time_columns(collect("visits")),
        },
        "observations": {
            "version": collect("observations.versions"),
            "first_version": collect("observations.observation_ids"),
            "patient": repeat_keys("observations.versions"),
            "visit": collect("observations.visits"),
            "status": collect("observations.statuses"),
            **_build_value_columns(collect("observations.values")),
        },
        "events": {
            "patient": repeat_keys("events"),
            **_build_columns(events, "version", "id", "status"),
            **_build_columns(reported_events, "kind", "detail", "dose_mg_kg_week"),
            **_build_time_columns([event.start for event in reported_events], "start_"),
            **_build_time_columns([event.stop for event in reported_events], "stop_"),
        },
        # The database assigns the version numbers of fields and programmes.
        "patient_fields": {
            "patient": repeat_keys("fields"),
            "name": [field.name for field in fields],
            "value": [None if field.value is None else str(field.value) for field in fields],
        },
        "programmes": {
            "patient": repeat_keys("enrolments"),
            **_build_columns(enrolments, "programme", "member", "diagnosis"),
            "start_date": [_format_date(enrolment.start) for enrolment in enrolments],
            "end_date": [_format_date(enrolment.end) for enrolment in enrolments],
        },
    }


def _build_columns(items: Sequence[Any], *attributes: str) -> Columns:
    return {name: list(map(attrgetter(name), items)) for name in attributes}


def _build_value_columns(values: Sequence[Value]) -> Columns:
    """Omit the columns that are null in every row. A file's equal values are one object, so few need testing."""
    distinct = dict(zip(map(id, values), values, strict=True)).values()
    names = (name for name in STORED_VALUE_FIELDS if set(map(attrgetter(name), distinct)) != {None})
    return _build_columns(values, *names)


def _build_time_columns(times: Sequence[ReportedTime], prefix: str = "") -> Columns:
    columns = _build_columns(times, *ReportedTime._fields)
    columns["date"] = list(map(_format_date, columns["date"]))
    return {prefix + name: column for name, column in columns.items()}


@functools.lru_cache(maxsize=1 << 16)
def _format_date(date: datetime.date | None) -> str | None:
    return date.isoformat() if date else None
