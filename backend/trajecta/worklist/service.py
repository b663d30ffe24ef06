"""Reads the worklist as a page, a summary or a CSV file, after refreshing the requested rows."""

import datetime
import functools
import io
import re
from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import Connection

from trajecta.catalogue import MEASURES
from trajecta.core.errors import ConflictError, build_input_error
from trajecta.db.database import Database
from trajecta.patients.keys import format_patient_key
from trajecta.programmes import findings
from trajecta.programmes.registry import DEFINITIONS
from trajecta.standards.repository import load_threshold_values
from trajecta.tabular.writing import write_csv
from trajecta.worklist import repository, schemas
from trajecta.worklist.backlog import Backlog, read_worklist_rows, try_refresh_backlog, try_refresh_patients
from trajecta.worklist.clinic_sheet import match_pasted_text
from trajecta.worklist.repository import load_keys_by_id
from trajecta.worklist.schemas import Counts, Flag, PagedSelection, Rule, Selection, Worklist, WorklistRow
from trajecta.worklist.staleness import load_active_fit_jobs

MAX_REQUESTED_IDS = 1000
# An id may contain a comma or a space, so a token is split further only if it matches no patient.
_SEPARATORS = [re.compile(pattern) for pattern in (r"[\r\n]+", r"\t+", r"[,;]+", r"\s+")]
_STRIPPED_CHARACTERS = " \t\u00a0\ufeff\u200b\"'"
_PLAIN_COLUMNS = (
    "patient_id", "name", "programme", "measure", "comparator", "value", "unit", "last_visit_date", "trend",
    "trend_text", "risk", "risk_label", "overdue", "simulated",
)  # fmt: skip


def _refresh_requested_rows(
    database: Database, ids: str, today: datetime.date
) -> tuple[Backlog, dict[str, int] | None, list[str]]:
    """Refresh a small backlog and the rows of `ids`. Also return their patient keys by id, and the unmatched ids."""
    backlog = try_refresh_backlog(database, today)
    if not ids.strip():
        return backlog, None, []
    with database.read() as connection:
        keys_by_id, not_found = resolve_id_list(connection, ids)
    if (count := len(keys_by_id)) > MAX_REQUESTED_IDS:
        raise build_input_error("ids", f"names {count:,} patients, and the limit is {MAX_REQUESTED_IDS:,}")
    return try_refresh_patients(database, backlog, keys_by_id.values(), today), keys_by_id, not_found


def _format_risk_labels(connection: Connection) -> dict[str, str]:
    thresholds = load_threshold_values(connection)
    return {name: DEFINITIONS[name].format_risk_label(thresholds) for name in DEFINITIONS}


def _add_labels(row: repository.StoredRow, risk_labels: Mapping[str, str]) -> dict[str, Any]:
    measure = MEASURES[DEFINITIONS[row["programme"]].measure]
    labels = {"measure": measure.name, "unit": measure.unit, "risk_label": risk_labels[row["programme"]]}
    return {**row, **(row["details"] or {}), **labels, "patient_key": format_patient_key(row["patient"])}


def _format_csv_row(row: Mapping[str, Any]) -> list[object]:
    flags = "; ".join(
        flag["label"] + "".join(f" ({state})" for state in ("acknowledged", "past") if flag.get(state))
        for flag in row["flags"]
    )
    reasons = " ".join(flag["reason"] for flag in row["flags"])
    severity = next((Flag(**flag).severity for flag in row["flags"] if not flag["acknowledged"]), "")
    return [*(row[name] for name in _PLAIN_COLUMNS), flags, reasons, "; ".join(row["not_assessable"]), severity]


def get_page(database: Database, selection: PagedSelection, build_next_url: Callable[[str], str]) -> Worklist:
    today = datetime.date.today()
    backlog, keys_by_id, not_found = _refresh_requested_rows(database, selection.ids, today)
    query = selection.build_query(keys_by_id)
    page_range = selection.cursor, selection.offset, selection.limit + 1
    if backlog.changed:
        # The background job has not finished, so refresh this page's patients first.
        with read_worklist_rows(database, backlog) as connection:
            keys = [row["patient"] for row in repository.load_page(connection, query, *page_range)]
        backlog = try_refresh_patients(database, backlog, keys, today)
    with read_worklist_rows(database, backlog) as connection:
        query = query.resolve_search(connection)
        rows, total = repository.load_page(connection, query, *page_range), repository.count_rows(connection, query)
        changed = backlog.find_changed_keys(connection, [row["patient"] for row in rows])
        listed_keys = repository.find_listed_keys(connection, (keys_by_id or {}).values(), selection.programme)
        labels = _format_risk_labels(connection)
    rows, has_more = rows[: selection.limit], len(rows) > selection.limit
    not_listed = {patient_id: key for patient_id, key in (keys_by_id or {}).items() if key not in listed_keys}
    return Worklist(
        items=[WorklistRow(**_add_labels(row, labels), outdated=row["patient"] in changed) for row in rows],
        next=build_next_url(query.encode_cursor(rows[-1])) if has_more else None,
        total=total,
        offset=selection.offset,
        not_found=not_found,
        not_listed=list(not_listed),
        not_listed_keys=list(map(format_patient_key, not_listed.values())),
        catching_up=bool(backlog),
    )


def describe_rule(rule: findings.Rule, thresholds: Mapping[str, float]) -> dict[str, Any]:
    text = rule.format_description(thresholds)
    return {"rule": rule.name, "label": rule.label, "rule_text": text, "confirm_locally": rule.confirm_locally}


def get_summary(database: Database, ids: str = "") -> schemas.WorklistSummary:
    today = datetime.date.today()
    backlog, keys_by_id, _not_found = _refresh_requested_rows(database, ids, today)
    keys = None if keys_by_id is None else list(keys_by_id.values())
    with read_worklist_rows(database, backlog) as connection:
        counts, thresholds = repository.count_by_programme(connection, keys), load_threshold_values(connection)
        fit_jobs = load_active_fit_jobs(connection)
    programmes = []
    for name, programme in DEFINITIONS.items():
        rules = [Rule(programme=name, **describe_rule(rule, thresholds)) for rule in programme.ranked_rules]
        row = counts.get(name, {"programme": name, "patients": 0, "attention": 0, "flagged": 0, "overdue": 0})
        label = programme.format_risk_label(thresholds)
        programmes.append(Counts(**row, risk_label=label, source="fit" if fit_jobs[name][0] else "prior", rules=rules))
    return schemas.WorklistSummary(programmes=programmes, catching_up=bool(backlog))


def match_patient_ids(database: Database, text: str) -> schemas.MatchedIds:
    # The names come from worklist rows.
    with read_worklist_rows(database, try_refresh_backlog(database, datetime.date.today())) as connection:
        patient_ids, unmatched = match_pasted_text(text, functools.partial(repository.load_known_patients, connection))
        if (count := len(patient_ids)) > MAX_REQUESTED_IDS:
            raise build_input_error("text", f"names {count:,} patients, and the limit is {MAX_REQUESTED_IDS:,}")
    rows = [schemas.UnmatchedRow(**row._asdict()) for row in unmatched]
    return schemas.MatchedIds(patient_ids=patient_ids, unmatched=rows)


def export_csv(database: Database, selection: Selection, today: datetime.date) -> str:
    backlog, keys_by_id, _not_found = _refresh_requested_rows(database, selection.ids, today)
    if backlog.changed and keys_by_id is None:
        raise ConflictError("The worklist is still taking in changes. Download it in a minute or two.")
    file = io.StringIO()
    with read_worklist_rows(database, backlog) as connection:
        labels = _format_risk_labels(connection)
        rows = repository.iter_rows(connection, selection.build_query(keys_by_id))
        header = (*_PLAIN_COLUMNS, "flags", "reasons", "not_assessable", "severity")
        write_csv(file, header, (_format_csv_row(_add_labels(row, labels)) for row in rows))
    return file.getvalue()


def resolve_id_list(connection: Connection, text: str) -> tuple[dict[str, int], list[str]]:
    """Return the patient key of each id in `text` that exists, and the unmatched ids."""
    keys: dict[str, int] = {}
    tokens = [text]
    for separator in _SEPARATORS:
        tokens = [part.strip() for token in tokens for part in separator.split(token)]
        keys |= load_keys_by_id(connection, tokens)
        tokens = [token.strip(_STRIPPED_CHARACTERS) for token in tokens if token not in keys]
        keys |= load_keys_by_id(connection, tokens)
        tokens = [token for token in dict.fromkeys(tokens) if token and token not in keys]
    return keys, tokens
