"""The results of the clinical rules for one patient: flags by severity, then the other checks."""

from collections.abc import Callable

from dash import html

from trajecta_dashboard.api_client import Json
from trajecta_dashboard.components.content import (
    SEVERITY_LABELS,
    Content,
    create_badge,
    create_disclosure,
    create_div,
    create_link,
    create_message,
    create_severity_badge,
    flatten_content,
)
from trajecta_dashboard.formatting import format_count, format_date, format_dates_in_text

CONFIRM_LOCALLY_NOTE = "† The default comes from a secondary source. Your clinic should confirm it before use."
_CHECK_LABELS = {"past": "Past flag", "clear": "Not flagged", "inapplicable": "Does not apply"}


def _get_outcome(finding: Json) -> str:
    if finding["status"] == "raised" and finding["severity"] == "information":
        return "past" if finding["past"] else "information"
    return finding["status"] if finding["applies"] else "inapplicable"


def list_findings(assessment: Json, outcome: str) -> list[Json]:
    """Return the findings with outcome: "raised", "information", "not_assessable", or a key of _CHECK_LABELS.

    Equal findings of several programmes become one, whose `acknowledgements` holds each programme's. Findings are
    sorted by severity, with the acknowledged ones last.
    """
    merged: dict[tuple[object, ...], Json] = {}
    for programme in assessment["programmes"]:
        for finding in programme["findings"]:
            if _get_outcome(finding) == outcome:
                key = finding["rule"], finding["reason"], finding["severity"], finding["acknowledgement"] is None
                merged.setdefault(key, finding | {"acknowledgements": {}})
                merged[key]["acknowledgements"][programme["programme"]] = finding["acknowledgement"]
    severities = list(SEVERITY_LABELS)
    return sorted(merged.values(), key=lambda item: (bool(item["acknowledgement"]), severities.index(item["severity"])))


def create_flag_badges(assessment: Json) -> list[html.Span]:
    return [
        create_severity_badge(flag["severity"], f"{flag['label']} (acknowledged)", is_muted=True)
        if flag["acknowledgement"]
        else create_severity_badge(flag["severity"], flag["label"])
        for flag in list_findings(assessment, "raised")
    ]


def format_rule(finding: Json) -> str:
    return f"Rule: {finding['rule_text']}" + ("\N{NO-BREAK SPACE}†" if finding["confirm_locally"] else "")


def format_acknowledgement(acknowledgement: Json) -> str:
    date, expiry = format_date(acknowledgement["at"]), format_date(acknowledgement["expires_on"])
    return f"Acknowledged by {acknowledgement['actor']} on {date}, until {expiry}: {acknowledgement['note']}"


def _create_flag(flag: Json, action_url: str | None) -> html.Div:
    acknowledgement = flag["acknowledgement"]
    action = "Review" if acknowledgement else "Acknowledge"
    badge = create_severity_badge(flag["severity"], is_muted=bool(acknowledgement))
    return create_div(
        f"flag {'seen' if acknowledgement else flag['severity']}",
        create_div("flag-title", badge, html.H3(flag["label"])),
        html.P(format_dates_in_text(flag["reason"])),
        acknowledgement and html.P(format_acknowledgement(acknowledgement)),
        html.P(format_rule(flag), className="hint"),
        action_url and create_link(action, action_url, "button small screen-only", f"{action}: {flag['label']}"),
    )


def _create_unassessed_list(findings: list[Json]) -> Content:
    """Rules that lack the same input share one reason."""
    labels_by_reason: dict[str, list[str]] = {}
    for finding in findings:
        labels_by_reason.setdefault(finding["reason"], []).append(finding["label"])
    entries = [
        html.P([format_dates_in_text(reason), html.Span(f" Not assessable: {'; '.join(labels)}", className="hint")])
        for reason, labels in labels_by_reason.items()
    ]
    return entries and create_div("unassessed", html.H3("Could not be checked"), entries)


def create_flags(assessment: Json, get_action_url: Callable[[Json], str] | None = None) -> Content:
    """List the flags and the rules that could not be checked, so that the absence of a flag is not misread.

    get_action_url gives a flag's acknowledgement page.
    """
    flags, programmes = list_findings(assessment, "raised"), assessment["programmes"]
    clear_count = len(list_findings(assessment, "clear"))
    past_labels = "; ".join(finding["label"] for finding in list_findings(assessment, "past"))
    notes = dict.fromkeys(programme["note"] for programme in programmes if programme["note"])
    return [
        [create_message(format_dates_in_text(note), "warn") for note in notes],
        [_create_flag(flag, get_action_url(flag) if get_action_url else None) for flag in flags],
        not flags
        and clear_count
        and html.P(f"No flag from the {format_count(clear_count, 'rule')} that could be checked."),
        [_create_flag(finding, None) for finding in list_findings(assessment, "information")],
        not programmes and html.P("No rules are checked, as the patient is in no programme."),
        _create_unassessed_list(list_findings(assessment, "not_assessable")),
        past_labels and html.P(f"Past flags: {past_labels}.", className="hint"),
    ]


def create_other_checks(assessment: Json) -> Content:
    """List, collapsed, the rules that raise no flag, each with its reason and its text."""
    entries = [
        html.P(
            flatten_content(
                html.Strong(finding["label"]),
                create_badge(label),
                # The reason of a rule that is not assessable is shown with the flags.
                outcome in _CHECK_LABELS and format_dates_in_text(finding["reason"]),
                html.Span(format_rule(finding), className="hint"),
            ),
            className="check",
        )
        for outcome, label in (_CHECK_LABELS | {"not_assessable": "Not assessable"}).items()
        for finding in list_findings(assessment, outcome)
    ]
    return entries and create_disclosure(f"Other checks ({len(entries)})", entries)
