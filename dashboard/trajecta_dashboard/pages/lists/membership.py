"""Add one patient to a saved list."""

from dash import html

from trajecta_dashboard.api_client import build_url
from trajecta_dashboard.components.content import Content
from trajecta_dashboard.components.fields import create_dropdown, create_text_field
from trajecta_dashboard.components.forms import (
    FieldError,
    FormResult,
    Submission,
    create_form,
    create_save_or_cancel,
    register_form,
)
from trajecta_dashboard.components.patient_header import build_patient_url, create_entry_page, load_patient
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.routing import register_page


@register_page("/patients/<patient_key>/lists", title="Add to a list", section="Patients", role="clinician")
def render_list_picker(request: PageRequest, patient_key: str) -> Content:
    patient = load_patient(request, patient_key)
    back_url = build_patient_url(patient, **request.query)
    saved_lists = {str(item["id"]): item["name"] for item in request.api.iterate_items("lists")}
    form = create_form(
        add_to_list,
        create_dropdown("list_id", "Saved list", {"": "None chosen"} | saved_lists)
        if saved_lists
        else html.P("There is no saved list yet.", className="muted"),
        create_text_field("name", "Or a new list" if saved_lists else "New list", hint="Its name.", maxLength=100),
        create_save_or_cancel("Add", back_url),
        context={"patient_key": patient["patient_key"], "back_url": back_url},
    )
    return create_entry_page(request, patient, "Add to a list", form, back_url=back_url)


@register_form(role="clinician")
def add_to_list(submission: Submission) -> FormResult:
    list_id, name = submission.values.get("list_id"), submission.values["name"]
    patient_id = load_patient(submission, submission.context["patient_key"])["patient_id"]
    back_url = submission.context["back_url"]
    if bool(list_id) == bool(name):
        raise FieldError("name", "choose a saved list or name a new one" + ", but not both" * bool(name))
    if name:
        saved_list = submission.api.send_json("POST", "/lists", {"name": name, "patient_ids": [patient_id]})
    else:
        saved_list = submission.api.get_json("lists", list_id)
        patient_ids = [patient["patient_id"] for patient in saved_list["patients"]]
        if patient_id in patient_ids:
            return FormResult(f"This patient was already on {saved_list['name']}.", back_url)
        body = {"patient_ids": [*patient_ids, patient_id]}
        submission.api.send_json("PATCH", build_url("lists", list_id), body, version=saved_list["version"])
    return FormResult(f"The patient is added to {saved_list['name']}.", back_url)
