"""Builders for FHIR OperationOutcome resources, which report errors and warnings."""

from collections.abc import Sequence
from typing import Any, Literal

from trajecta.core.errors import ValidationIssue

MEDIA_TYPE = "application/fhir+json"

Json = dict[str, Any]

_ISSUE_CODES = {
    400: "invalid",
    401: "login",
    403: "forbidden",
    404: "not-found",
    405: "not-supported",
    409: "conflict",
    413: "too-long",
    422: "processing",
    429: "throttled",
}


def build_element(**children: Any) -> Json:
    """Return `children` without the null and empty values, which FHIR forbids."""
    return {name: value for name, value in children.items() if value not in (None, "", [], {})}


def build_outcome_issue(
    severity: Literal["error", "warning", "information"], code: str, text: str, expression: str = ""
) -> Json:
    return build_element(severity=severity, code=code, diagnostics=text, expression=expression and [expression])


def build_outcome(issues: Sequence[Json]) -> Json:
    return {"resourceType": "OperationOutcome", "issue": list(issues)}


def build_error_outcome(status: int, detail: str, validation_issues: Sequence[ValidationIssue] = ()) -> Json:
    code = _ISSUE_CODES.get(status, "exception")
    issues = [build_outcome_issue("error", code, f"{field}: {reason}", field) for field, reason, _ in validation_issues]
    return build_outcome(issues or [build_outcome_issue("error", code, detail)])
