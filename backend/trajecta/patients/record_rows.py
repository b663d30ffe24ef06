"""The table rows of a batch of patients, and their assembly into records."""

from collections.abc import Collection
from datetime import date
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Select, Table, bindparam, or_, select

from trajecta.catalogue import PATIENT_FIELDS
from trajecta.db.combined_query import CombinedQuery
from trajecta.db.policies import bypass_policy
from trajecta.patients import tables
from trajecta.patients.tables import changes, events, observations, visits, writes
from trajecta.records.record import Observation, Record, StoredEnrolment, StoredEvent, StoredField, Write
from trajecta.records.rows import Enrolment, ReportedEvent, ReportedTime

_PARSERS: dict[str, Any] = {"date": date.fromisoformat, "number": float, "integer": int, "boolean": "True".__eq__}
_FIELD_PARSERS = {name: _PARSERS.get(field.type, str) for name, field in PATIENT_FIELDS.items()}

_DEFAULTS = {"first_version": None, "comparator": "", "status": "current"}
_DEFAULTS |= dict.fromkeys(Observation._fields[Observation._fields.index("status") + 1 : -1])


def _build_queries(keys: Any) -> tuple[Select[Any], ...]:
    """Return the queries of RecordRows after `patients`. Their first column orders one patient's rows.

    `keys` must already be filtered by scope, since the policy is not evaluated again for each value.
    """

    def select_rows(table: Table, *names: str) -> Select[Any]:
        columns = bypass_policy(table).c
        order = columns.patient, *columns[tuple(table.primary_key.columns.keys())]
        return select(*(columns[names] if names else columns)).where(columns.patient.in_(keys)).order_by(*order)

    changed = bypass_policy(changes).c
    write_rows = select(changed.patient, *writes.c[("state", "revision", *Write._fields)])
    # Fetch cost is per cell, so columns that nearly always have their default value are queried separately.
    qualifiers = select_rows(observations, "version", *_DEFAULTS)
    is_non_default = or_(*(qualifiers.selected_columns[name] != default for name, default in _DEFAULTS.items()))
    return (
        write_rows.where(changed.patient.in_(keys), changed.write == writes.c.id),
        qualifiers.where(is_non_default),
        *map(select_rows, (events, tables.patient_fields, tables.programmes)),
        select_rows(visits),
        select_rows(observations, "version", "visit", "measure", "value", "write"),
    )


def _combine_queries(column: Column[Any]) -> CombinedQuery:
    """Return all queries of RecordRows for the patient who has the parameter `patient` in `column`."""
    patient = select(tables.patients).where(column == bindparam("patient")).cte("requested")
    return CombinedQuery([select(patient), *_build_queries([select(patient.c.key).scalar_subquery()])])


_KEYS: Any = bindparam("keys", expanding=True)
*_BATCH_QUERIES, _BATCH_VISITS, _BATCH_OBSERVATIONS = _build_queries(_KEYS)
_ONE_PATIENT = {column.name: _combine_queries(column) for column in tables.patients.c}
_PATIENTS = {
    column.name: select(tables.patients).where(column.in_(_KEYS)).order_by(tables.patients.c.key)
    for column in tables.patients.c
}


class RecordRows(NamedTuple):
    """Plain tuples, which are pickled several times faster than records."""

    patients: list[Any]
    writes: list[Any]
    non_default_values: list[Any]
    events: list[Any]
    fields: list[Any]
    enrolments: list[Any]
    visits: list[Any]  # SQLite's dates can still be text
    observations: list[Any]


def fetch_record_rows(connection: Connection, requested: Collection[int] | Collection[str]) -> RecordRows:
    """Fetch the rows of the patients in scope who have the `requested` keys, or ids. One patient takes one statement.

    Unlike `load_records`, this records no read for the audit trail.
    """
    first = next(iter(requested), None)
    name = "patient_id" if isinstance(first, str) else "key"
    if len(requested) == 1:
        return RecordRows(*_ONE_PATIENT[name].fetch_rows(connection, {"patient": first}))
    patients = (
        list(map(tuple, connection.execute(_PATIENTS[name], {"keys": list(requested)}).all())) if requested else []
    )
    if not (keys := [key for key, _ in patients]):
        return RecordRows(*([] for _ in RecordRows._fields))
    results = [list(map(tuple, connection.execute(query, {"keys": keys}).all())) for query in _BATCH_QUERIES]
    # The driver's raw tuples take half as long, and these two tables have most of the rows.
    for query in (_BATCH_VISITS, _BATCH_OBSERVATIONS):
        with connection.execute(query, {"keys": keys}) as result:
            results.append(list(result.cursor.fetchall()))
    return RecordRows(patients, *results)


def build_records(rows: RecordRows) -> list[Record]:
    """A record with revision 0 has a key but no committed data."""
    committed: dict[int, Write] = {}
    existing: set[int] = set()
    revisions = {key: 0 for key, _ in rows.patients}
    for patient, state, revision, *write in rows.writes:
        revisions[patient] = max(revisions[patient], revision or 0)
        if state == "committed":
            existing.add(patient)
            committed.setdefault(write[4], Write(*write))
    records = {key: Record(key, id_, revision=revisions[key] if key in existing else 0) for key, id_ in rows.patients}
    _add_observations(records, rows, committed)
    for version, event, patient, kind, *times, detail, status, write, dose in rows.events:
        if write in committed:
            reported = ReportedEvent(kind, ReportedTime(*times[:3]), ReportedTime(*times[3:]), detail, dose)
            records[patient].event_versions.append(StoredEvent(event, version, reported, status, committed[write]))
    for _, patient, name, text, write in rows.fields:
        if write in committed:
            value = None if text is None else _FIELD_PARSERS.get(name, str)(text)
            records[patient].field_versions.append(StoredField(name, value, committed[write]))
    for _, patient, *enrolment, write in rows.enrolments:
        if write in committed:
            records[patient].enrolment_versions.append(StoredEnrolment(Enrolment(*enrolment), committed[write]))
    return list(records.values())


def _add_observations(records: dict[int, Record], rows: RecordRows, committed: dict[int, Write]) -> None:
    by_visit = {}
    for visit, patient, day, age_years, years_since_surgery in rows.visits:
        visit_date = date.fromisoformat(day) if isinstance(day, str) else day
        time, record = ReportedTime(visit_date, age_years, years_since_surgery), records[patient]
        record.visits[time] = visit
        by_visit[visit] = time, record.observation_versions
    overrides = {row[0]: row for row in rows.non_default_values}
    default_qualifiers, make_observation = tuple(_DEFAULTS.values())[1:], Observation._make
    default_suffixes = {write_id: (*default_qualifiers, write) for write_id, write in committed.items()}
    for version, visit, measure, value, write in rows.observations:
        if suffix := default_suffixes.get(write):
            (time, versions), observation_id = by_visit[visit], version
            if override := overrides.get(version):
                observation_id, suffix = override[1] or version, (*override[2:], committed[write])
            versions.append(make_observation((observation_id, version, visit, time, measure, value) + suffix))  # noqa: RUF005
