"""Constructors of a rule's result."""

from trajecta.programmes.findings import RuleResult, Severity


def report_raised(reason: str, *magnitudes: float, severity: Severity | None = None) -> RuleResult:
    return RuleResult("raised", reason, magnitudes, severity=severity)


def report_past(reason: str) -> RuleResult:
    return RuleResult("raised", reason, is_past=True)


def report_clear(reason: str) -> RuleResult:
    return RuleResult("clear", reason)


def report_missing(reason: str) -> RuleResult:
    return RuleResult("not_assessable", reason)


def report_inapplicable(reason: str) -> RuleResult:
    return RuleResult("not_assessable", reason, is_applicable=False)
