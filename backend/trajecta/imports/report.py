"""The report of a previewed or committed import."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from trajecta.catalogue import MEASURES
from trajecta.core.errors import ValidationIssue
from trajecta.imports.attribution import MissingObservation, SourceAttribution, find_missing_observations
from trajecta.imports.preview import build_preview_sheet, format_time, iter_changes
from trajecta.imports.schemas import (
    MAX_PREVIEW_CHANGES,
    MAX_PREVIEW_ROWS,
    MAX_REPORTED_ISSUES,
    Counts,
    ImportPreview,
    Joining,
    MissingValue,
    PreviewChange,
    RefusedCell,
    Report,
    Sample,
)
from trajecta.records.change_set import RecordChangeSet
from trajecta.records.rows import ReportedTime, ReportedValues, Value
from trajecta.tabular.options import MissingValues, Question
from trajecta.tabular.reader import LocatedIssue, ParsedFiles

MAX_SAMPLE_SIZE = 1000
MAX_SAMPLE_MAGNITUDE = 1e9
_OUTCOME_CODES = {outcome: code for code, outcome in enumerate(Counts.model_fields)}


def _describe_missing(missing: MissingObservation) -> MissingValue:
    fields = missing.observation._asdict() | {"time": format_time(missing.observation.time)}
    moved_to = format_time(missing.moved_to) if missing.moved_to else None
    return MissingValue(**fields, patient_id=missing.patient_id, moved_to=moved_to)


class ImportReporter:
    """Accumulates change sets into a Report. A patient's later change set replaces the earlier one."""

    def __init__(self, parsed: ParsedFiles, attribution: SourceAttribution, policy: MissingValues | None) -> None:
        self.parsed, self.attribution, self.missing_policy = parsed, attribution, policy
        self.missing: dict[str, list[MissingObservation]] = {}
        self.erased_ids: set[str] = set()
        self._has_moved_visits = False
        self._rejected_ids = {parsed.get_patient_id(issue.row) for issue in parsed.issues}
        self.outcomes = np.zeros(parsed.row_count, np.uint8)
        self.issues: dict[str, list[ValidationIssue]] = {}
        self.patients: dict[str, tuple[bool, tuple[tuple[str, str], ...]]] = {}  # is new, and the programmes joined
        self.samples: dict[str, Sample] = {}
        self._processed_row_count = 0
        self._changes: list[PreviewChange] = []  # one past the limit, to detect truncation
        self._pending_samples: dict[str, list[tuple[ReportedTime, Value]]] = {}
        for patient_id, time, value in parsed.sample_values(MAX_SAMPLE_SIZE):
            if not (MEASURES[value.measure].is_boolean or value.text) and abs(value.value) < MAX_SAMPLE_MAGNITUDE:
                self._pending_samples.setdefault(patient_id, []).append((time, value))

    @property
    def questions(self) -> list[Question]:
        """The open questions. That about moved visits appears only after the change sets are added."""
        if self.parsed.questions or self.attribution.question:
            return [*self.parsed.questions, *filter(None, [self.attribution.question])]
        if not self._has_moved_visits or self.missing_policy:
            return []
        text = (
            f"The source {self.attribution.source!r} gave values at visits that these files omit, and some of those "
            "visits seem to have moved to another date. Is this the same source, and are the omitted values withdrawn?"
        )
        answers = {"withdraw": "The same source: withdraw the omitted values"}
        answers["keep"] = "Keep the omitted values, beside the new ones"
        return [Question(self.parsed.sheets[0].file, None, "missing_values", text, answers)]

    def track_missing(self, change_set: RecordChangeSet, reported: ReportedValues) -> None:
        """Record the values that a cumulative file omits. The policy "withdraw" withdraws them in change_set."""
        patient_id = change_set.before.patient_id
        self.missing.pop(patient_id, None)
        # The visit on a rejected row does not count as omitted.
        if change_set.issues or patient_id in self._rejected_ids:
            return
        source, first_date = self.attribution.source, self.parsed.first_date
        if missing := find_missing_observations(change_set.before, reported, source, first_date):
            self.missing[patient_id] = missing
            self._has_moved_visits |= any(item.moved_to for item in missing)
            for item in missing if self.missing_policy == "withdraw" else ():
                change_set.set_status(item.observation, "superseded")

    @property
    def has_issues(self) -> bool:
        return bool(self.issues or self.parsed.issues)

    @property
    def progress(self) -> float:
        mapped_row_count = self.parsed.row_count - sum(sheet.unmapped_rows for sheet in self.parsed.sheets)
        return min(1, self._processed_row_count / max(1, mapped_row_count))

    def add_change_sets(self, change_sets: Sequence[RecordChangeSet]) -> None:
        row_numbers: list[int] = []
        outcomes: list[str] = []
        for change_set in change_sets:
            patient_id = change_set.before.patient_id
            row_numbers += change_set.outcomes
            outcomes += change_set.outcomes.values()
            if change_set.is_erased:
                self.erased_ids.add(patient_id)
            elif patient_id in self._pending_samples:
                self._add_samples(change_set)
            self.issues.pop(patient_id, None)
            if change_set.issues:
                self.issues[patient_id] = change_set.issues
            before, after = change_set.memberships
            joins = tuple((name, membership.origin) for name, membership in after.items() if name not in before)
            if change_set.before.revision or change_set.has_changes:
                self.patients[patient_id] = not change_set.before.revision, joins
        self._processed_row_count += len(row_numbers)
        self.outcomes[row_numbers] = list(map(_OUTCOME_CODES.__getitem__, outcomes))

    def add_unchanged_patients(self, patient_ids: Set[str]) -> Set[str]:
        """Count their rows as unchanged, and return the ids that still need a change set, if only for a sample."""
        unchanged_ids = patient_ids - self._pending_samples.keys()
        row_numbers = self.parsed.list_row_numbers(unchanged_ids)
        self.outcomes[row_numbers] = _OUTCOME_CODES["unchanged"]
        self._processed_row_count += len(row_numbers)
        self.patients |= dict.fromkeys(unchanged_ids, (False, ()))
        return self.parsed.patient_ids - unchanged_ids

    def add_changes(self, change_sets: Sequence[RecordChangeSet]) -> None:
        """Collect the changes to stored data for build_preview. A commit does not need them."""
        for change_set in (item for item in change_sets if item.before.revision):
            if "changed" in change_set.outcomes.values() or change_set.before.patient_id in self.missing:
                self._changes += islice(iter_changes(change_set), MAX_PREVIEW_CHANGES + 1 - len(self._changes))

    def _add_samples(self, change_set: RecordChangeSet) -> None:
        """Add the patient's sampled values. Their times need a birth date that may be stored or in another file."""
        timeline = change_set.after.timeline
        for time, (measure, value, *_) in self._pending_samples.pop(change_set.before.patient_id):
            sample = self.samples.setdefault(measure, Sample())
            years = timeline.get_years(time, MEASURES[measure].axis)
            sample.times.append(years if years is not None and abs(years) < MAX_SAMPLE_MAGNITUDE else None)
            sample.values.append(value)

    def list_issues(self) -> list[ValidationIssue]:
        issues = self.parsed.issues + [issue for patient_issues in self.issues.values() for issue in patient_issues]
        return sorted(issues, key=lambda issue: issue.row)

    def iter_located_issues(self) -> Iterator[LocatedIssue]:
        return map(self.parsed.locate_issue, self.list_issues())

    def _get_final_outcomes(self, issues: Sequence[ValidationIssue]) -> NDArray[np.uint8]:
        self.outcomes[[issue.row for issue in issues]] = _OUTCOME_CODES["refused"]
        return self.outcomes

    def build_preview(self) -> ImportPreview:
        tables, codes, names = self.parsed.tables, self._get_final_outcomes(self.list_issues()), list(_OUTCOME_CODES)
        max_rows = max(1, MAX_PREVIEW_ROWS // len(tables))
        return ImportPreview(
            sheets=[build_preview_sheet(t, max_rows, self.erased_ids, lambda row: names[codes[row]]) for t in tables],
            changes=self._changes[:MAX_PREVIEW_CHANGES],
            has_more_changes=len(self._changes) > MAX_PREVIEW_CHANGES,
        )

    def build_report(self) -> Report:
        parsed = self.parsed
        missing = [item for items in self.missing.values() for item in items]
        missing = self.attribution.evidence.missing if self.attribution.question else missing
        moved_first = sorted(missing, key=lambda item: not item.moved_to)
        report = Report(sheets=parsed.sheets, skipped_sheets=parsed.skipped_sheets, questions=self.questions)
        report.unmapped_sheets, report.hidden_sheets = list(parsed.unmapped_sheets), list(parsed.hidden_sheets)
        report.missing_count = len(missing)
        report.missing_values = list(map(_describe_missing, moved_first[:MAX_REPORTED_ISSUES]))
        if report.questions:
            return report
        issues = self.list_issues()
        counts = np.bincount(self._get_final_outcomes(issues), minlength=len(_OUTCOME_CODES)).tolist()
        report.rows = Counts(**dict(zip(_OUTCOME_CODES, counts, strict=True)))
        report.patients, report.erased_patients = len(self.patients), len(self.erased_ids)
        report.new_patients = sum(is_new for is_new, _ in self.patients.values())
        joins = sorted(Counter(join for _, items in self.patients.values() for join in items).items())
        report.joining = [Joining(programme=name, origin=origin, patients=count) for (name, origin), count in joins]
        report.refusal_count = len(issues)
        report.refusals = [RefusedCell(**parsed.locate_issue(item)._asdict()) for item in issues[:MAX_REPORTED_ISSUES]]
        report.samples = self.samples
        return report
