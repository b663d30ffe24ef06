"""Add, correct, withdraw or restore a treatment, a milestone or the end of follow-up."""

from dash import ALL, Input, Output, State, callback, ctx, html

from trajecta_dashboard.api_client import ApiError, Json, build_url, create_api_client
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_facts,
    create_message,
    flatten_content,
    iterate_components,
)
from trajecta_dashboard.components.declared_fields import create_declared_field, parse_declared_field
from trajecta_dashboard.components.fields import create_dropdown, create_field_row
from trajecta_dashboard.components.forms import (
    FieldError,
    Form,
    FormResult,
    Submission,
    bind_fields,
    create_form,
    create_save_or_cancel,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.components.patient_header import build_patient_url, create_entry_page, load_patient
from trajecta_dashboard.context import PageRequest, UserContext
from trajecta_dashboard.pages.record.descriptions import REMOVED_STATUSES, describe_event, format_status, get_event_kind
from trajecta_dashboard.pages.record.form_parts import create_reason_field, create_version_table
from trajecta_dashboard.pages.record.submissions import NO_CHANGE_ERROR, send_change
from trajecta_dashboard.pages.record.time_fields import (
    create_time_fields,
    list_undated_axes,
    parse_required_time,
    parse_time,
)
from trajecta_dashboard.routing import register_page

_END_OF_FOLLOW_UP_HINT = "This ends follow-up: forecasts stop, and the patient leaves the worklist."


def _build_context(request: PageRequest, patient: Json, event: Json) -> Json:
    return {
        "patient_key": patient["patient_key"],
        "programmes": [member["programme"] for member in patient["programmes"]],
        "axes": list_undated_axes(request, patient),
        "event": event,
    }


def _create_event_fields(user: UserContext, form: Form, context: Json) -> Content:
    """The kinds of the patient's own programmes, and the common ones, are listed first."""
    event, programmes = context["event"], set(context["programmes"])
    kinds = sorted(
        user.catalogue["events"],
        key=lambda kind: bool(kind["programmes"]) and programmes.isdisjoint(kind["programmes"]),
    )
    options = {"": "Choose…", **{kind["name"]: kind["label"] for kind in kinds}}
    return (
        create_field_row(
            create_dropdown("kind", "Kind", options, event.get("kind"), required=True),
            create_time_fields(context["axes"], event, "Date or start"),
        ),
        html.Div(_create_kind_fields(user, context, event), id=form.get_id(part="kind-fields"), className="stack"),
    )


def _create_kind_fields(user: UserContext, context: Json, event: Json) -> list[Content]:
    """Create the fields that event's kind declares."""
    if (kind := get_event_kind(user, event.get("kind"))) is None:
        return []
    labels = {name: user.programmes[name]["label"] for name in context["programmes"]}
    programme_field = None
    if kind["ends_follow_up"] == "named":
        # The API stores the one programme that ends in `detail`.
        if event.get("detail") in labels:
            event = event | {"ends": event["detail"], "detail": ""}
        if len(labels) > 1 or event.get("ends"):
            programme_field = create_dropdown("ends", "It ends", {"": "Every programme", **labels}, event.get("ends"))
    has_stop = kind["is_treatment"] or any(value for name, value in event.items() if name.startswith("stop_"))
    return flatten_content(
        create_field_row(
            [create_declared_field(attribute, event.get(attribute["name"])) for attribute in kind["attributes"]],
            programme_field,
            has_stop and create_time_fields(context["axes"], event, "Stop, if it has stopped", "stop_"),
        ),
        kind["ends_follow_up"] and create_message(_END_OF_FOLLOW_UP_HINT, "warn"),
    )


def _parse_event(submission: Submission) -> Json:
    kind = get_event_kind(submission, submission.values["kind"])
    attributes = {item["name"]: parse_declared_field(submission, item) for item in kind["attributes"]}
    if programme := kind["ends_follow_up"] == "named" and submission.values.get("ends"):
        if attributes["detail"]:
            raise FieldError("detail", "must be empty when only one programme ends")
        attributes["detail"] = programme
    attributes = {name: value for name, value in attributes.items() if value is not None}
    return {"kind": kind["name"], **attributes, **parse_required_time(submission), **parse_time(submission, "stop_")}


@register_page("/patients/<patient_key>/new-event", title="Add an event", section="Patients", role="clinician")
def render_new_event(request: PageRequest, patient_key: str) -> Content:
    patient = load_patient(request, patient_key)
    context = _build_context(request, patient, {"kind": request.query.get("kind")})
    form = create_form(
        add_event,
        _create_event_fields(request, add_event, context),
        create_save_or_cancel("Save", build_patient_url(patient)),
        context=context,
    )
    return create_entry_page(request, patient, "Add a treatment, event or end of follow-up", form)


@register_form(role="clinician")
def add_event(submission: Submission) -> FormResult:
    patient = load_patient(submission, submission.context["patient_key"])
    send_change(submission, "POST", build_url("patients", patient["patient_id"], "events"), _parse_event(submission))
    return FormResult("The event is saved.", build_patient_url(patient))


@register_page("/patients/<patient_key>/events/<event_id>", title="Event", section="Patients")
def render_event(request: PageRequest, patient_key: str, event_id: str) -> Content:
    patient = load_patient(request, patient_key)
    events = request.api.iterate_items("patients", patient["patient_id"], "events", include_withdrawn=True)
    if not any(str(event["id"]) == event_id for event in events):
        raise ApiError(404, "This patient has no such event.")
    event = request.api.get_json("events", event_id)
    versions = event.pop("history")
    return create_entry_page(
        request,
        patient,
        describe_event(request, event),
        create_facts([("Status", format_status(event["status"]))]),
        request.has_role("clinician") and _create_change_form(request, patient, event),
        beside=create_version_table("Event", versions, (describe_event(request, version) for version in versions)),
        back_url=build_patient_url(patient, "record"),
    )


def _create_change_form(request: PageRequest, patient: Json, event: Json) -> Content:
    context = _build_context(request, patient, event)
    if event["status"] in REMOVED_STATUSES:
        buttons = [create_submit_button("Use again")]
    else:
        buttons = [
            create_submit_button("Save correction"),
            create_submit_button("Withdraw", "danger", value="withdraw"),
        ]
    fields = _create_event_fields(request, change_event, context)
    return create_form(change_event, fields, create_reason_field(), create_actions(buttons), context=context)


@register_form(role="clinician")
def change_event(submission: Submission) -> FormResult:
    stored, reason = submission.context["event"], submission.values["reason"]
    record_url = build_patient_url(submission.context, "record")
    if submission.button == "withdraw":
        send_change(submission, "DELETE", build_url("events", stored["id"], reason=reason), version=stored["version"])
        return FormResult("The event is withdrawn. It stays in the record's history.", record_url)
    event, is_restored = _parse_event(submission), stored["status"] in REMOVED_STATUSES
    if not is_restored and ({"detail": ""} | event).items() <= stored.items():
        raise ApiError(422, NO_CHANGE_ERROR)
    send_change(submission, "PUT", build_url("events", stored["id"]), event | {"reason": reason}, stored["version"])
    return FormResult("The event is in use again." if is_restored else "The correction is saved.", record_url)


def _register_kind_callback(form: Form) -> None:
    @callback(
        Output(form.get_id(part="kind-fields"), "children"),
        Input(form.get_id(field="kind"), "value"),
        State(form.get_id(part="context"), "data"),
        State(form.get_id(field=ALL), "value"),
        prevent_initial_call=True,
    )
    def update_kind_fields(_kind: str, context: Json, _values: list[Json]) -> list[Content]:
        """Show the chosen kind's fields, keeping what was typed in those that it shares with the previous kind."""
        typed = {state["id"]["field"]: state.get("value") or None for state in ctx.states_list[1]}
        fields = _create_kind_fields(UserContext(create_api_client()), context, {"kind": typed["kind"]})
        children = bind_fields(form, fields)
        for component in iterate_components(children):
            if value := typed.get(getattr(component, "id", {}).get("field")):
                component.value = value
        return children


_register_kind_callback(add_event)
_register_kind_callback(change_event)
