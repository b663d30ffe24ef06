"""Process a Bundle through the records' write path, and build the response for each entry."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection

from trajecta.core.errors import InvalidInputError, ValidationIssue
from trajecta.db.database import Database
from trajecta.fhir import patient_parser
from trajecta.fhir.codes import RETRACTED_STATUSES, REVIEW_EXTENSION, REVIEW_STATUSES, format_fhir_id, parse_fhir_id
from trajecta.fhir.entry_parser import UNSUPPORTED_CODE, IgnoredEntry, ParsedEntry, parse_entry
from trajecta.fhir.entry_responses import (
    CLINICIAN_OVERRIDE,
    METHOD_ORDER,
    Rejections,
    add_entry_path,
    build_ignored_response,
    build_rejection,
    collect_issues,
    require_entry_count,
)
from trajecta.fhir.observation_parser import (
    get_extension_value,
    is_about_another_person,
    parse_effective_time,
    parse_values,
)
from trajecta.fhir.patient_matching import PatientMatcher
from trajecta.fhir.repository import get_clinic_system
from trajecta.fhir.result_matching import ResultMessage
from trajecta.fhir.result_store import MessageEffect, ResultStore
from trajecta.fhir.schemas import Bundle, Observation, Patient
from trajecta.fhir.statements.plan import StatementPlan
from trajecta.patients.writes import build_change_sets, commit_change_sets
from trajecta.records.change_set import RecordChangeSet
from trajecta.records.record import Record, Write
from trajecta.records.rows import NO_TIME, PatientRows, Row, group_by_patient
from trajecta.web.operation_outcome import Json, build_element, build_outcome, build_outcome_issue

_ELEMENT_BY_FIELD = {"patient_id": "identifier", "sex": "gender", "birth_date": "birthDate", "name": "name"}
_NO_VALUE = IgnoredEntry("It has no value.")
_NO_MATCH = IgnoredEntry("No stored result meets every criterion, so nothing was deleted.")
_OTHER_FOCUS = IgnoredEntry("Its focus is another person than the subject.")
_PATIENT_EXISTS = "ifNoneExist matched a stored Patient, so the fields that differ were not stored. Update with PUT."


type _Entries = dict[int, ParsedEntry | IgnoredEntry]  # by entry index


def process_bundle(database: Database, bundle: Bundle, write: Write, base_url: str) -> Json:
    parsed = parse_bundle(bundle, base_url)
    with database.write() as connection:
        responses = apply_bundle(connection, parsed, write)
    entries = [{"response": response} for response in responses]
    return build_element(resourceType="Bundle", type=f"{bundle.type}-response", entry=entries)


class ParsedBundle(NamedTuple):
    bundle: Bundle
    base_url: str
    entries: _Entries
    rejected: Rejections


def parse_bundle(bundle: Bundle, base_url: str) -> ParsedBundle:
    """Parse the Patients and results, which needs no write lock."""
    rejected: Rejections = {}
    entries: _Entries = {}
    for index, entry in enumerate(bundle.entry):
        with collect_issues(rejected, index):
            entries[index] = parse_entry(entry, base_url)
    require_entry_count(sum(isinstance(entry, ParsedEntry) for entry in entries.values()))
    return ParsedBundle(bundle, base_url, entries, rejected)


def apply_bundle(connection: Connection, parsed: ParsedBundle, write: Write) -> list[Json]:
    """Return each entry's response. If a transaction raises InvalidInputError, the caller must roll back."""
    bundle, base_url, entries, rejected = parsed
    statements = StatementPlan(connection, bundle, rejected, write, base_url)
    # A rejected entry must have no effect, so roll back and plan the other entries again without it.
    while True:
        rejected_count, savepoint = len(rejected), connection.begin_nested() if bundle.type == "batch" else None
        matcher = PatientMatcher(connection, write.source, get_clinic_system(connection), base_url)
        for index in rejected:
            if (bundle.entry[index].resource or {}).get("resourceType") == "Patient":
                matcher.mark_rejected(bundle.entry[index], entries.get(index))
        plan = _BundlePlan(entries, rejected, write, matcher)
        if len(rejected) == rejected_count:
            statements.commit_changes(matcher, plan.commit_changes())
        if savepoint is None and rejected:
            raise InvalidInputError([issue for index in sorted(rejected) for issue in rejected[index]])
        if savepoint is None or len(rejected) == rejected_count:
            break
        savepoint.rollback()
    if savepoint:
        savepoint.commit()
    return [statements.merge_response(index, plan.build_response(index)) for index in range(len(bundle.entry))]


def _try_parse[Part](parse: Callable[[], Part], is_required: bool) -> Part | None:
    try:
        return parse()
    except InvalidInputError:
        if is_required:
            raise
        return None


def _explain_ignored(message: ResultMessage) -> IgnoredEntry:
    if message.criteria:
        return _NO_MATCH
    if not message.measures:
        return UNSUPPORTED_CODE
    return _OTHER_FOCUS if is_about_another_person(message.observation) else _NO_VALUE


@dataclass
class _EntryReport:
    patient_id: str | None = None
    external_ids: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    ignored: IgnoredEntry | None = None


class _BundlePlan:
    """The planned changes of the entries that are not in `rejected`. Planning adds invalid entries to `rejected`."""

    def __init__(self, entries: _Entries, rejected: Rejections, write: Write, matcher: PatientMatcher) -> None:
        self.entries, self.rejected, self.write, self.matcher = entries, rejected, write, matcher
        self.connection = matcher.connection
        self.reports = {index: _EntryReport() for index in entries}
        self.rows: list[Row] = []
        self.entry_by_row: list[int] = []
        self.matched_records: list[Record] = []
        self.may_change_records = False  # a death is withdrawn at once, which outdates matched_records
        self.death_rows: dict[str, int] = {}
        parsed = {i: entry for i, entry in entries.items() if isinstance(entry, ParsedEntry) and i not in rejected}
        parsed = dict(sorted(parsed.items(), key=lambda item: METHOD_ORDER.index(item[1].method)))
        for index, entry in parsed.items():
            if isinstance(entry.resource, Patient):
                self._plan_patient(index, entry, entry.resource)
        messages: dict[int, ResultMessage] = {}
        # A Patient was just rejected: defer the Observations to the next iteration.
        if parsed.keys() & rejected.keys():
            parsed = {}
        for index, entry in parsed.items():
            if isinstance(entry.resource, Observation):
                with collect_issues(rejected, index):
                    messages[index] = self._build_message(entry, entry.resource)
        self.result_store = ResultStore(self.connection, list(messages.values()), matcher.base_url)
        effects: dict[int, MessageEffect] = {}
        for index, message in messages.items():
            with collect_issues(rejected, index):
                effects[index] = self.result_store.apply_message(message)
        for index, effect in effects.items():
            self._plan_result(index, messages[index], effect)
        self.change_sets = self._build_change_sets()
        self._check_test_labels(messages)
        for index, message in messages.items():
            self._apply_review(self.reports[index], message)
        after = ((patient_id, item.after.observation_versions) for patient_id, item in self.change_sets.items())
        self.observation_ids = {key: {item.external_id: item.id for item in versions} for key, versions in after}

    def _add_row(self, index: int, row: Row) -> None:
        self.reports[index].rows.append(len(self.rows))
        self.entry_by_row.append(index)
        if row.events:
            self.death_rows[row.patient_id] = len(self.rows)
        self.rows.append(row._replace(number=len(self.rows)))

    def _plan_patient(self, index: int, parsed: ParsedEntry, patient: Patient) -> None:
        with collect_issues(self.rejected, index):
            condition = parsed.condition if parsed.method == "POST" else None
            is_existing = condition and self.matcher.is_known(condition.identifier)
            patient_id, record = self.matcher.match_patient(parsed, patient)
            self.matched_records += filter(None, [record])
            self.may_change_records |= patient.deceased_boolean is False or bool(patient.deceased_date_time)
            row, warnings = patient_parser.parse_patient(patient, patient_id, record, self.write)
            if is_existing and record:
                row, skipped = patient_parser.drop_updates(row, patient, record)
                warnings += [_PATIENT_EXISTS] * skipped
            elif record and patient_parser.is_death_status_outdated(patient, record, self.write):
                row = row._replace(events=())
                warnings.append(patient_parser.OUTDATED_DEATH_STATUS)
            elif row.events or patient.deceased_boolean is False:
                # Of several entries about one patient's death, the last applies.
                if (number := self.death_rows.pop(patient_id, None)) is not None:
                    self.rows[number] = self.rows[number]._replace(events=())
                if record:
                    warnings += patient_parser.withdraw_deaths(self.connection, patient, record, self.write)
            self.reports[index] = _EntryReport(patient_id, warnings=warnings)
            self._add_row(index, row)

    def _build_message(self, parsed: ParsedEntry, observation: Observation) -> ResultMessage:
        is_retraction = observation.status in RETRACTED_STATUSES
        values = _try_parse(lambda: parse_values(observation), is_required=not is_retraction) or []
        # A retraction needs only the result's id or identifier.
        has_new_values = bool(values) and not is_retraction
        # An id such as trj-1 may be from another Trajecta instance, which only the subject reveals.
        has_local_id = parsed.is_update and parse_fhir_id(observation.id)
        needs_subject = has_new_values or bool(has_local_id and observation.subject)
        patient_id = _try_parse(lambda: self.matcher.resolve_subject(observation.subject, parsed.server), needs_subject)
        time = _try_parse(lambda: parse_effective_time(observation), is_required=has_new_values) or NO_TIME
        return ResultMessage(parsed, self.write.source, patient_id, time, values)

    def _plan_result(self, index: int, message: ResultMessage, effect: MessageEffect) -> None:
        report = self.reports[index]
        if (result := effect.result) is None:
            report.ignored = _explain_ignored(message)
            return
        report.patient_id, report.warnings = result.patient_id, [effect.warning] if effect.warning else []
        report.external_ids = [] if result.status in RETRACTED_STATUSES else list(result.external_ids.values())
        # Where a POST follows, its rows replace the value, and a replayed Bundle changes nothing.
        is_replaced = message.method == "DELETE" and result.id not in self.result_store.deleted_ids
        for row in effect.rows:
            if row.values and not is_replaced:
                self._add_row(index, row)

    def _build_change_sets(self) -> dict[str, RecordChangeSet]:
        # A replayed message has no rows, but its response still needs the record.
        rows = {report.patient_id: PatientRows.from_rows([]) for report in self.reports.values() if report.patient_id}
        rows |= group_by_patient(self.rows)
        records = [] if self.may_change_records else self.matched_records
        change_sets = build_change_sets(self.connection, rows, self.write, current_records=records)
        self.outcomes = {number: outcome for item in change_sets for number, outcome in item.outcomes.items()}
        for name, reason, number in (issue for change_set in change_sets for issue in change_set.issues):
            row, index = self.rows[number], self.entry_by_row[number]
            element = ("deceased" if row.events else "effective") if name == "date" else _ELEMENT_BY_FIELD.get(name)
            issue = ValidationIssue(element, reason) if element else ValidationIssue("value", f"{name} {reason}")
            self.rejected.setdefault(index, []).append(add_entry_path(index, issue))
        return {change_set.before.patient_id: change_set for change_set in change_sets}

    def _check_test_labels(self, messages: dict[int, ResultMessage]) -> None:
        """Check every record that a result changes, which includes one from which a correction moves it."""
        for patient_id, change_set in self.change_sets.items():
            self.matcher.simulated_by_id.setdefault(patient_id, bool(change_set.before.details.simulated))
        for index, message in messages.items():
            observation = message.observation
            with collect_issues(self.rejected, index):
                for patient_id in {self.rows[number].patient_id for number in self.reports[index].rows}:
                    self.matcher.check_test_label(observation, observation.subject, message.patient_id, patient_id)

    def _apply_review(self, report: _EntryReport, message: ResultMessage) -> None:
        """Keep the exclusion or confirmation of a new value that another Trajecta served."""
        status: Any = get_extension_value(message.observation, REVIEW_EXTENSION, str)
        if status in REVIEW_STATUSES and any(self.outcomes[number] == "new" for number in report.rows):
            change_set = self.change_sets[report.patient_id or ""]
            for observation in change_set.after.observations:
                if observation.external_id in report.external_ids:
                    change_set.set_status(observation, status)

    def commit_changes(self) -> dict[str, int]:
        """Return the patients' keys by patient id."""
        commit_change_sets(self.connection, list(self.change_sets.values()), self.write)
        keys = {patient_id: change_set.before.key for patient_id, change_set in self.change_sets.items()}
        self.matcher.save_names(keys)
        self.result_store.save_results(keys)
        return keys

    def build_response(self, index: int) -> Json:
        if index in self.rejected:
            return build_rejection(self.rejected[index])
        entry, report = self.entries[index], self.reports[index]
        if ignored := entry if isinstance(entry, IgnoredEntry) else report.ignored:
            return build_ignored_response(ignored.reason)
        assert isinstance(entry, ParsedEntry)
        outcomes = {self.outcomes[number] for number in report.rows}
        warnings = report.warnings + [CLINICIAN_OVERRIDE] * ("held_back" in outcomes)
        stored_ids = self.observation_ids.get(report.patient_id or "", {})
        location, is_new = None, "new" in outcomes and "changed" not in outcomes
        if isinstance(entry.resource, Patient) and report.patient_id:
            before = self.change_sets[report.patient_id].before
            location, is_new = f"Patient/{format_fhir_id(before.key)}", not before.revision
        elif ids := [stored_ids[name] for name in report.external_ids if name in stored_ids]:
            location = f"Observation/{format_fhir_id(ids[0])}"
        issues = [build_outcome_issue("warning", "business-rule", warning) for warning in warnings]
        if isinstance(entry.resource, Observation) and entry.resource.status in RETRACTED_STATUSES and not warnings:
            text = "Withdrawn." if "changed" in outcomes else "No stored value stands under this name."
            issues.append(build_outcome_issue("information", "informational", text))
        status = "201 Created" if is_new else "200 OK"
        return build_element(status=status, location=location, outcome=issues and build_outcome(issues))
