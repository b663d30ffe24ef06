"""One value: its history, and its correction, confirmation, exclusion or withdrawal."""

from dash import html

from trajecta_dashboard.api_client import ApiError, Json
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_disclosure,
    create_facts,
    create_link,
    create_message,
)
from trajecta_dashboard.components.declared_fields import create_declared_field, parse_declared_field
from trajecta_dashboard.components.fields import create_field_row
from trajecta_dashboard.components.forms import (
    FieldError,
    FormResult,
    Submission,
    create_form,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.components.patient_header import (
    build_patient_url,
    create_entry_page,
    get_chart_for_input,
    load_patient,
)
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import describe_test, format_count, format_observation, format_reported_time
from trajecta_dashboard.pages.record.descriptions import REMOVED_STATUSES, format_status, is_moved_out
from trajecta_dashboard.pages.record.form_parts import create_reason_field, create_version_table
from trajecta_dashboard.pages.record.submissions import NO_CHANGE_ERROR, parse_button, send_values
from trajecta_dashboard.pages.record.time_fields import create_time_fields, list_undated_axes, parse_required_time
from trajecta_dashboard.pages.record.value_fields import create_value_field, list_qualifiers, parse_value_text
from trajecta_dashboard.routing import register_page

# The button and the notice of each change of status.
_STATUS_CHANGES = {
    "confirmed": ("Confirm as right", "The value is confirmed."),
    "excluded": ("Exclude", "The value is excluded from forecasts and flags."),
    "withdrawn": ("Withdraw", "The value is withdrawn. It stays in the record's history."),
    "current": ("Use again", "The value is in use again."),
}
_NEXT_STATUSES = {
    "current": ("confirmed", "excluded", "withdrawn"),
    "confirmed": ("excluded", "withdrawn"),
    "excluded": ("current", "withdrawn"),
}
_STATUS_HINT = (
    "An excluded value stays on the chart but is not used. "
    "A withdrawn one leaves the chart too. The history keeps both."
)


@register_page("/patients/<patient_key>/values/<observation_id>", title="Value", section="Patients")
def render_value(request: PageRequest, patient_key: str, observation_id: str) -> Content:
    patient = load_patient(request, patient_key)
    visits = request.api.iterate_items("patients", patient["patient_id"], "visits", include_withdrawn=True)
    visit = next((item for item in visits if observation_id in (str(o["id"]) for o in item["observations"])), None)
    if visit is None:
        raise ApiError(404, "This patient has no such value.")
    value = request.api.get_json("observations", observation_id)
    measure, versions = request.measures[value["measure"]], value.pop("history")
    facts = {
        "Value": format_observation(value, measure),
        "Measured": describe_test(value),
        "Status": format_status(value["status"]),
    }
    descriptions = (
        [html.Strong(format_observation(version, measure)), html.Span(describe_test(version), className="sub")]
        for version in versions
    )
    return create_entry_page(
        request,
        patient,
        f"{measure['label']} of {format_reported_time(value)}",
        create_facts(facts.items()),
        value["status"] == "withdrawn" and _create_move_warning(request, patient, value),
        request.has_role("clinician") and _create_change_form(request, patient, visit, value),
        beside=create_version_table("Value", versions, descriptions),
        back_url=_build_return_url(request, patient, value),
    )


def _build_return_url(request: PageRequest, patient: Json, value: Json) -> str:
    """A chart links here with its own query, so that its horizon and other choices are kept."""
    return build_patient_url(patient, **{"measure": get_chart_for_input(request, value["measure"]), **request.query})


def _create_move_warning(request: PageRequest, patient: Json, value: Json) -> Content:
    """Say so if the value was withdrawn by a move, since using it again would put it on two records."""
    for entry in request.api.iterate_items("patients", patient["patient_id"], "history"):
        is_withdrawal = any(item["new"]["version"] == value["version"] for item in entry["observations"])
        if is_withdrawal and is_moved_out(entry):
            other = entry["other_patient"]
            link = create_link(other["patient_id"], build_patient_url(other, "record"))
            return create_message(["This value was moved to ", link, ". To undo that, move the visit back."], "warn")
    return None


def _create_change_form(request: PageRequest, patient: Json, visit: Json, value: Json) -> Content:
    measure = request.measures[value["measure"]]
    time_fields = create_time_fields(list_undated_axes(request, patient), value)
    visible_ids = {item["id"] for item in visit["observations"] if item["status"] not in REMOVED_STATUSES}
    other_count = len(visible_ids - {value["id"]})
    visit_link = create_link("Change the whole visit", build_patient_url(patient, "visits", visit["id"]))
    status_buttons = [
        create_submit_button(_STATUS_CHANGES[status][0], "danger" * (status == "withdrawn"), value=f"status={status}")
        for status in _NEXT_STATUSES.get(value["status"], ("current",))
    ]
    return create_form(
        change_value,
        create_field_row(
            create_value_field("value", measure, format_observation(value, measure, with_unit=False)),
            not other_count and time_fields,
            [create_declared_field(item, value[item["name"]]) for item in list_qualifiers(request, [measure["name"]])],
        ),
        value["id"] in visible_ids and html.P(["Wrong date or wrong patient? ", visit_link, "."]),
        other_count
        and create_disclosure(
            "Move only this value to another date",
            html.P(f"This leaves the visit's {format_count(other_count, 'other value')} behind.", className="hint"),
            create_field_row(time_fields),
        ),
        create_reason_field(),
        create_actions(create_submit_button("Save correction"), status_buttons),
        html.P(_STATUS_HINT, className="hint"),
        context={"value": value, "return_url": _build_return_url(request, patient, value)},
    )


@register_form(role="clinician")
def change_value(submission: Submission) -> FormResult:
    stored, status = submission.context["value"], parse_button(submission).get("status")
    measure, text = submission.measures[stored["measure"]], submission.values["value"]
    change: Json = {"status": status} if status else {}
    if text != format_observation(stored, measure, with_unit=False):
        change["value"] = parse_value_text(measure, text)
    for qualifier in list_qualifiers(submission, [measure["name"]]):
        name = qualifier["name"]
        if (choice := parse_declared_field(submission, qualifier)) != stored[name]:
            if choice is None:
                raise FieldError(name, "is recorded, so it cannot be emptied. Choose the right one")
            change[name] = choice
    if not (time := parse_required_time(submission)).items() <= stored.items():
        change |= time
    if not change:
        raise ApiError(422, f"{NO_CHANGE_ERROR} Change the value or its time.")
    body = change | {"reason": submission.values["reason"]}
    try:
        send_values(submission, "PATCH", ("observations", stored["id"]), body, stored["version"])
    except ApiError as error:
        # The API reports an invalid value under its measure's name.
        if measure["name"] in error.fields:
            raise FieldError("value", error.fields[measure["name"]]) from None
        raise
    notice = _STATUS_CHANGES[status][1] if status else "The correction is saved."
    return FormResult(notice, submission.context["return_url"])
