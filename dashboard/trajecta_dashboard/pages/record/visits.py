"""Correct a whole visit: its date, its patient, or its withdrawal."""

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_badge,
    create_card,
    create_div,
    create_link,
    create_message,
    flatten_content,
)
from trajecta_dashboard.components.fields import create_text_field
from trajecta_dashboard.components.forms import (
    FieldError,
    FormResult,
    Submission,
    create_form,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.components.patient_header import build_patient_url, create_identity, load_patient
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_count, format_reported_time
from trajecta_dashboard.pages.record.descriptions import (
    REMOVED_STATUSES,
    describe_patient,
    describe_value,
    format_status,
)
from trajecta_dashboard.pages.record.form_parts import create_reason_field, load_other_patient
from trajecta_dashboard.pages.record.submissions import ask_user, send_change, send_values
from trajecta_dashboard.pages.record.time_fields import create_time_fields, list_undated_axes, parse_required_time
from trajecta_dashboard.routing import register_page


@register_page(
    "/patients/<patient_key>/visits/<visit_id>", title="Change a visit", section="Patients", role="clinician"
)
def render_visit(request: PageRequest, patient_key: str, visit_id: str) -> Content:
    patient = load_patient(request, patient_key)
    visits = list(request.api.iterate_items("patients", patient["patient_id"], "visits"))
    visit = next((item for item in visits if str(item["id"]) == visit_id), None)
    if visit is None:
        raise ApiError(404, "This patient has no such visit. It may have been moved or withdrawn.")
    # The list omits withdrawn values, which count in the version.
    stored = request.api.get_json("visits", visit["id"])
    observations = [item for item in stored["observations"] if item["status"] not in REMOVED_STATUSES]
    context = {"patient_key": patient["patient_key"], "visit": stored | {"observations": observations}}
    time_axes = list_undated_axes(request, patient)
    summary = create_card(
        f"Visit of {format_reported_time(visit)}",
        html.Ul([_create_value_item(request, patient, item) for item in observations], className="visit-values"),
        html.P("Each change below applies to all of these values. Treatments and events stay.", className="hint"),
        [
            _create_same_date_warning(request, patient, other)
            for other in visits
            if other is not visit and other["date"] and other["date"] == visit["date"]
        ],
    )
    redate = create_form(
        redate_visit,
        create_time_fields(time_axes, visit),
        create_reason_field(),
        create_actions(create_submit_button("Save date")),
        context=context,
    )
    move = create_form(
        move_visit,
        create_text_field("patient_id", "Id of the right patient", required=True, maxLength=128),
        create_time_fields((), visit),
        create_reason_field(),
        create_actions(create_submit_button("Move visit", "")),
        context=context,
    )
    withdraw = create_form(
        withdraw_visit,
        html.P("Its values leave the charts, forecasts and flags. The history keeps them.", className="muted"),
        create_reason_field(),
        create_actions(create_submit_button("Withdraw visit", "danger")),
        context=context,
    )
    cards = [
        create_card("Correct the date", redate),
        create_card("Move to another patient", move),
        create_card("Withdraw", withdraw),
    ]
    back_link = create_link("← Back", build_patient_url(patient, "record"), "back screen-only")
    return back_link, create_identity(request, patient), summary, create_div("columns visit-changes", cards)


def _create_value_item(request: PageRequest, patient: Json, observation: Json) -> html.Li:
    link = create_link(describe_value(request, observation), build_patient_url(patient, "values", observation["id"]))
    badge = observation["status"] != "current" and [" ", create_badge(format_status(observation["status"]))]
    return html.Li(flatten_content(link, badge))


def _create_same_date_warning(request: PageRequest, patient: Json, visit: Json) -> Content:
    """Values on one date are separate visits if they were reported with different ages."""
    values = "; ".join(describe_value(request, item) for item in visit["observations"])
    link = create_link(values, build_patient_url(patient, "visits", visit["id"]))
    return create_message(["This date has a separate entry, which will not change: ", link], "warn")


def _build_record_url(submission: Submission) -> str:
    return build_patient_url(submission.context, "record")


@register_form(role="clinician")
def redate_visit(submission: Submission) -> FormResult:
    visit, time = submission.context["visit"], parse_required_time(submission)
    if time.items() <= visit.items():
        raise FieldError("date", "is the same as before")
    body = time | {"reason": submission.values["reason"]}
    moved = send_values(submission, "PATCH", ("visits", visit["id"]), body, visit["version"])
    return FormResult(f"The visit is moved to {format_reported_time(moved)}.", _build_record_url(submission))


@register_form(role="clinician")
def move_visit(submission: Submission) -> FormResult:
    visit, time = submission.context["visit"], parse_required_time(submission)
    source = load_patient(submission, submission.context["patient_key"])
    target = load_other_patient(submission, "patient_id", source)
    value_count = format_count(len(visit["observations"]), "value")
    question = f"Move {value_count} from {describe_patient(source)} to {describe_patient(target)}?"
    ask_user(submission, question, {"yes": f"Yes, move to {target['patient_id']}"})
    body = time | {"patient_id": target["patient_id"], "reason": submission.values["reason"]}
    send_values(submission, "POST", ("visits", visit["id"], "moves"), body, visit["version"])
    return FormResult(f"The visit is moved to {target['patient_id']}.", _build_record_url(submission))


@register_form(role="clinician")
def withdraw_visit(submission: Submission) -> FormResult:
    visit = submission.context["visit"]
    url = build_url("visits", visit["id"], reason=submission.values["reason"])
    send_change(submission, "DELETE", url, version=visit["version"])
    return FormResult("The visit is withdrawn. It stays in the record's history.", _build_record_url(submission))
