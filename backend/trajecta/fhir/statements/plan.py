"""Apply a Bundle's statements after its Patients and results, and build their responses."""

from sqlalchemy import Connection

from trajecta.core.errors import InvalidInputError, ValidationIssue, build_input_error
from trajecta.fhir import entry_responses as responses
from trajecta.fhir.codes import parse_resource_url
from trajecta.fhir.entry_parser import validate_element
from trajecta.fhir.entry_responses import METHOD_ORDER, Rejections, collect_issues
from trajecta.fhir.patient_matching import PatientMatcher
from trajecta.fhir.repository import find_record
from trajecta.fhir.schemas import Bundle
from trajecta.fhir.statements.messages import StatementMessage, parse_statement_entry
from trajecta.fhir.statements.references import ReferenceResolver
from trajecta.fhir.statements.schemas import Medication
from trajecta.fhir.statements.store import StatementEffect, StatementStore
from trajecta.records.record import Write
from trajecta.web.operation_outcome import Json, build_element, build_outcome, build_outcome_issue


class StatementPlan:
    """Adds invalid entries to `rejected`."""

    def __init__(
        self, connection: Connection, bundle: Bundle, rejected: Rejections, write: Write, base_url: str
    ) -> None:
        self.connection, self.rejected, self.write = connection, rejected, write
        self.messages: dict[int, StatementMessage] = {}
        self.effects: dict[int, StatementEffect] = {}
        resolver = ReferenceResolver(connection, bundle, write.source)
        for index, entry in ((index, entry) for index, entry in enumerate(bundle.entry) if index not in rejected):
            resource, url = entry.resource or {}, parse_resource_url(entry.full_url or entry.request.url)
            with collect_issues(rejected, index):
                if resource.get("resourceType") == "Medication":
                    if resource_id := resource.get("id") or (url and url.resource_id):
                        resolver.save_medication(str(resource_id), validate_element(Medication, resource))
                elif message := parse_statement_entry(entry, resolver, base_url):
                    self.messages[index] = message
        responses.require_entry_count(sum(message.is_relevant for message in self.messages.values()))

    def commit_changes(self, matcher: PatientMatcher, patient_keys: dict[str, int]) -> None:
        """`patient_keys` has the patients of the other entries, whose new data can make a stored statement apply."""
        self.store, self.effects = StatementStore(self.connection, self.write), {}
        for index, message in sorted(self.messages.items(), key=lambda item: METHOD_ORDER.index(item[1].method)):
            if index not in self.rejected:
                with collect_issues(self.rejected, index):
                    key = self._resolve_patient(matcher, message, patient_keys)
                    self.effects[index] = self.store.apply_message(message, key)
        self.store.derive_records(patient_keys.values())
        for index, effect in self.effects.items():
            note = self.store.notes.get(effect.statement_id or "")
            if note and note.severity == "error":
                self.rejected[index] = [responses.add_entry_path(index, ValidationIssue(note.field, note.text))]

    def _resolve_patient(self, matcher: PatientMatcher, message: StatementMessage, keys: dict[str, int]) -> int | None:
        """A message that states nothing needs only its id or identifier."""
        try:
            patient_id = matcher.resolve_subject(message.resource.subject, message.server)
        except InvalidInputError:
            if message.reading.statement:
                raise
            return None
        if message.is_relevant:
            matcher.check_test_label(message.resource, message.resource.subject, patient_id, patient_id)
        if patient_id not in keys:
            if (record := find_record(self.connection, patient_id)) is None:
                raise build_input_error("subject", "is a Patient that was refused")
            keys[patient_id] = record.key
        return keys[patient_id]

    def merge_response(self, index: int, response: Json) -> Json:
        """`response` is the entry's response as a Patient or a result. An Observation can be a statement too."""
        if (effect := self.effects.get(index)) is None or index in self.rejected:
            return response
        notes = list(filter(None, (effect.note, self.store.notes.get(effect.statement_id or ""))))
        location = self.store.locations.get(effect.statement_id or "")
        issues = []
        for severity, text, _ in notes:
            if severity == "not_stored":
                issues.append(build_outcome_issue("warning", responses.NOT_STORED_CODE, f"Not stored. {text}"))
            elif severity == "ignored":
                prefix = "Withdrawn." if effect.is_withdrawal else "Ignored."
                issues.append(build_outcome_issue("information", "informational", f"{prefix} {text}"))
            else:
                issues.append(build_outcome_issue("warning", "business-rule", text))
        if "location" in response:
            issues = [issue for issue in issues if issue["severity"] == "warning"]
            issues += response.get("outcome", {}).get("issue", [])
            return response | build_element(outcome=issues and build_outcome(issues))
        is_unrelated = not (effect.is_withdrawal or self.messages[index].is_relevant)
        if is_unrelated and self.messages[index].resource_type == "Observation":
            return response
        status = "201 Created" if effect.is_new and location else "200 OK"
        return build_element(status=status, location=location, outcome=issues and build_outcome(issues))
