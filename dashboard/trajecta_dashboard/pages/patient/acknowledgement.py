"""Acknowledge a flag, or withdraw its acknowledgement."""

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import Content, create_link, create_message, create_severity_badge
from trajecta_dashboard.components.fields import create_field_row, create_text_field
from trajecta_dashboard.components.forms import (
    FormResult,
    Submission,
    create_form,
    create_save_or_cancel,
    register_form,
)
from trajecta_dashboard.components.patient_header import build_patient_url, create_entry_page, load_patient
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_dates_in_text
from trajecta_dashboard.pages.patient.findings import format_acknowledgement, format_rule, list_findings
from trajecta_dashboard.routing import register_page

_CHANGED_ERROR = "Nothing was acknowledged: the record has changed since you opened this flag. Go back and review it."


def _find_flag(assessment: Json, programme: str, rule: str) -> Json:
    flags = list_findings(assessment, "raised")
    return next((item for item in flags if item["rule"] == rule and programme in item["acknowledgements"]), None)


def _load_shown_assessment(submission: Submission) -> Json:
    """Return the current assessment. Raise ApiError unless its flag is as shown, and not yet acknowledged."""
    context = submission.context
    patient = load_patient(submission, context["patient_key"])
    assessment = submission.api.get_json("patients", patient["patient_id"], "assessment")
    flag = _find_flag(assessment, context["programmes"][0], context["rule"])
    if flag and flag["acknowledgement"]:
        raise ApiError(409, f"Your note was not saved. {format_acknowledgement(flag['acknowledgement'])}")
    # The record's version also changes with a note, which is no conflict.
    if flag is None or flag["fingerprint"] != context["fingerprint"]:
        raise ApiError(412, _CHANGED_ERROR)
    return assessment


@register_form(role="clinician")
def acknowledge_flag(submission: Submission) -> FormResult:
    context, assessment = submission.context, _load_shown_assessment(submission)
    url = build_url("patients", assessment["patient_id"], "acknowledgements")
    body = {"rule": context["rule"], "note": submission.values["note"], "days": submission.parse_number("days")}
    try:
        for programme in context["programmes"]:
            submission.api.send_json("POST", url, body | {"programme": programme}, version=assessment["version"])
    except ApiError as error:
        raise ApiError(412, _CHANGED_ERROR) if error.status == 412 else error from None
    return FormResult("The flag is acknowledged.", url=context["back_url"])


@register_form(role="clinician")
def withdraw_acknowledgement(submission: Submission) -> FormResult:
    for acknowledgement_id in submission.context["ids"]:
        submission.api.send_json("DELETE", build_url("acknowledgements", acknowledgement_id))
    return FormResult("The acknowledgement is withdrawn.", url=submission.context["back_url"])


def _create_acknowledgement_form(request: PageRequest, assessment: Json, flag: Json, back_url: str) -> html.Form:
    thresholds = {item["name"]: item["value"] for item in request.api.get_json("thresholds")["thresholds"]}
    days_hint = f"Empty for the usual {thresholds['acknowledgement_days']:g}."
    context = {"patient_key": assessment["patient_key"], "fingerprint": flag["fingerprint"]}
    return create_form(
        acknowledge_flag,
        create_text_field("note", "Note", hint="What was done, or why nothing need be.", required=True, maxLength=500),
        create_field_row(create_text_field("days", "For how many days", hint=days_hint, inputMode="numeric")),
        html.P("The flag returns on worse data, or when the acknowledgement expires.", className="hint"),
        create_save_or_cancel("Acknowledge", back_url),
        context=context | {"rule": flag["rule"], "programmes": list(flag["acknowledgements"]), "back_url": back_url},
    )


@register_page("/patients/<patient_key>/flags/<programme>/<rule>", title="Flag", section="Patients", role="clinician")
def render_flag(request: PageRequest, patient_key: str, programme: str, rule: str) -> Content:
    """The query is that of the page to return to: the patient's, or with `from` the worklist."""
    patient, query = load_patient(request, patient_key), dict(request.query)
    is_from_worklist = query.pop("from", None)
    back_url = build_url("worklists", programme, **query) if is_from_worklist else build_patient_url(patient, **query)
    assessment = request.api.get_json("patients", patient["patient_id"], "assessment")
    if (flag := _find_flag(assessment, programme, rule)) is None:
        text = html.P(["It may have cleared since the last page was shown. ", create_link("Go back", back_url)])
        return create_entry_page(request, patient, "This flag is not raised", text, back_url=back_url)
    if acknowledgement := flag["acknowledgement"]:
        form = create_form(
            withdraw_acknowledgement,
            html.P(format_acknowledgement(acknowledgement)),
            create_save_or_cancel("Withdraw the acknowledgement", back_url),
            context={"ids": [item["id"] for item in flag["acknowledgements"].values()], "back_url": back_url},
        )
    else:
        form = _create_acknowledgement_form(request, assessment, flag, back_url)
    reason = create_message(
        [create_severity_badge(flag["severity"]), format_dates_in_text(flag["reason"])],
        "alert" if flag["severity"] == "urgent" else "warn",
    )
    rule_text = html.P(format_rule(flag), className="hint")
    return create_entry_page(request, patient, flag["label"], reason, rule_text, form, back_url=back_url)
