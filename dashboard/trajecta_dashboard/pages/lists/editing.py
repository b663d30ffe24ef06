"""Create, edit and delete saved lists."""

from dash import html

from trajecta_dashboard.api_client import Json, build_url
from trajecta_dashboard.components.content import Content, create_actions, create_card, create_heading
from trajecta_dashboard.components.fields import create_checklist, create_text_field
from trajecta_dashboard.components.forms import (
    FormQuestion,
    FormResult,
    Submission,
    create_form,
    create_save_or_cancel,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.components.pasted_ids import create_pasted_ids_field, match_pasted_ids
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.routing import register_page


def _create_name_field(name: str = "") -> Content:
    return create_text_field("name", "Name", name, "Such as Tuesday clinic.", required=True, maxLength=100)


def _confirm_pasted_ids(submission: Submission) -> list[str]:
    """Return the pasted ids. If some rows match no patient, first ask whether to save without them."""
    patient_ids, unmatched = match_pasted_ids(submission)
    # The button carries the question, so that an answer does not cover text that was edited afterwards.
    if unmatched and submission.button != unmatched:
        raise FormQuestion(
            html.P(unmatched), create_actions(create_submit_button("Save without them", "", value=unmatched))
        )
    return patient_ids


def create_new_list_form() -> Content:
    return create_form(
        create_list,
        _create_name_field(),
        create_pasted_ids_field("Patients", rows=8),
        create_submit_button("Save list"),
    )


@register_form(role="clinician")
def create_list(submission: Submission) -> FormResult:
    body = {"name": submission.values["name"], "patient_ids": _confirm_pasted_ids(submission)}
    return FormResult("The list is saved.", build_url("lists", submission.api.send_json("POST", "/lists", body)["id"]))


@register_page("/lists/<list_id>/edit", title="Edit a saved list", section="Lists", role="clinician")
def render_list_editor(request: PageRequest, list_id: str) -> Content:
    saved_list = request.api.get_json("lists", list_id)
    labels = {
        item["patient_id"]: f"{item['patient_id']} {item['name'] or ''}".strip() for item in saved_list["patients"]
    }
    labels |= {patient_id: f"{patient_id} (import undone)" for patient_id in saved_list["missing_patient_ids"]}
    context = {name: saved_list[name] for name in ("id", "version", "name")} | {"patient_ids": list(labels)}
    edit_form = create_form(
        update_list,
        _create_name_field(saved_list["name"]),
        labels
        and create_checklist("kept_ids", "On the list", labels, list(labels), "Untick a patient to remove them."),
        create_pasted_ids_field("Add patients"),
        create_save_or_cancel("Save list", build_url("lists", list_id)),
        context=context,
    )
    question = f"Delete the list {saved_list['name']} for everyone? No patient's record changes."
    button = create_submit_button("Delete this list", "danger", confirm=question)
    delete_form = create_form(delete_list, button, context=context, class_name="actions")
    return create_heading(f"Edit {saved_list['name']}", None, delete_form), create_card(
        None, edit_form, class_name="narrow"
    )


@register_form(role="clinician")
def update_list(submission: Submission) -> FormResult:
    """Apply this form's edits to the list as it is now, so that a colleague's edits meanwhile are kept."""
    rendered, url = submission.context, build_url("lists", submission.context["id"])
    removed_ids = set(rendered["patient_ids"]) - set(submission.values.get("kept_ids", ()))
    added_ids = _confirm_pasted_ids(submission)
    current = submission.api.send_json("GET", url)
    body: Json = {} if submission.values["name"] == rendered["name"] else {"name": submission.values["name"]}
    if removed_ids or added_ids:
        kept_ids = [item["patient_id"] for item in current["patients"] if item["patient_id"] not in removed_ids]
        body["patient_ids"] = kept_ids + added_ids
        body["missing_patient_ids"] = list(set(current["missing_patient_ids"]) - removed_ids)
    # Two different renames are a real conflict.
    has_conflict = "name" in body and current["name"] not in (rendered["name"], body["name"])
    submission.api.send_json("PATCH", url, body, version=(rendered if has_conflict else current)["version"])
    return FormResult("The list is saved.", url)


@register_form(role="clinician")
def delete_list(submission: Submission) -> FormResult:
    submission.api.send_json(
        "DELETE", build_url("lists", submission.context["id"]), version=submission.context["version"]
    )
    return FormResult("The list is deleted.", "/lists")
