"""Clinical rules, their results, and the worklist's summary values."""

import datetime
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from trajecta_models.core.forecast import Forecast, NoForecast

# The forecasts of the programme's assessed targets, by measure, at each target's `assessed_years_ahead`.
Forecasts = Mapping[str, Forecast | NoForecast]
RuleStatus = Literal["raised", "clear", "not_assessable"]
# In descending order. Only the first two flag a patient.
Severity = Literal["urgent", "review", "information"]
# Higher is worse. An acknowledgement expires when any magnitude increases.
Magnitudes = tuple[float, ...]


class RuleResult(NamedTuple):
    status: RuleStatus
    reason: str
    magnitudes: Magnitudes = ()
    is_applicable: bool = True  # False if no input is missing and the rule does not apply to the patient
    is_past: bool = False  # raised, but superseded by later data, so it does not flag the patient
    severity: Severity | None = None  # overrides the rule's default
    covered_by: tuple[str, ...] = ()  # extends the rule's `covered_by` for this patient


RuleEvaluator = Callable[[Any, Forecasts], RuleResult]  # takes the programme's subclass of `Case`


def get_run_magnitudes(run: Iterable[tuple[float, float]]) -> Magnitudes:
    """Return the onset, latest score and maximum score of `run`: (time, score) since the last clear, newest first.

    A flag that is raised again has a later onset, so an earlier acknowledgement does not cover it.
    """
    times, scores = zip(*run, strict=True)
    return times[-1], scores[0], max(scores)


@dataclass(frozen=True)
class Rule:
    name: str
    label: str
    weight: int  # higher weights sort first on the worklist
    template: str  # the description, with threshold names in braces
    evaluate: RuleEvaluator
    confirm_locally: bool = False
    severity: Severity = "review"  # the default for a raised result
    covered_by: tuple[str, ...] = ()  # names of rules that report the same fact; see `merge_duplicate_findings`

    def format_description(self, thresholds: Mapping[str, float]) -> str:
        return self.template.format_map({name: f"{value:g}".replace("-", "−") for name, value in thresholds.items()})


class Finding(NamedTuple):
    rule: Rule
    result: RuleResult

    @property
    def severity(self) -> Severity:
        """The severity is "information" unless the result is raised and not past."""
        if self.result.status != "raised" or self.result.is_past:
            return "information"
        return self.result.severity or self.rule.severity

    @property
    def is_flagged(self) -> bool:
        return self.severity != "information"


def merge_duplicate_findings(findings: list[Finding]) -> list[Finding]:
    """Replace each raised result whose fact a rule in its `covered_by` reports with at least the same severity."""
    active_findings = {f.rule.name: f for f in findings if f.result.status == "raised" and not f.result.is_past}
    severities = get_args(Severity)

    def merge_finding(finding: Finding) -> Finding:
        rule, result = finding
        for name in (*result.covered_by, *rule.covered_by) if result.status == "raised" else ():
            other = active_findings.get(name)
            if other and severities.index(other.severity) <= severities.index(finding.severity):
                reason = f"Reported under {other.rule.label}. {result.reason}"
                return Finding(rule, RuleResult("not_assessable", reason, is_applicable=False))
        return finding

    return [merge_finding(finding) for finding in findings] if len(active_findings) > 1 else findings


class WorklistSummaryValues(NamedTuple):
    """A patient's latest value, trend and risk on the worklist."""

    value: float | None = None
    comparator: str = ""
    value_text: str = ""
    last_visit_date: datetime.date | None = None
    last_visit_time: float | None = None  # of `value`
    trend: float | None = None
    trend_text: str = ""
    risk: float | None = None
    risk_note: str = ""  # shown in place of `risk`, where its threshold is already reached
    recent_values: tuple[tuple[float, float], ...] = ()  # (years relative to `value`, value), oldest first
