"""The page of all of a patient's notes, and the page that edits one note and shows its history."""

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_card,
    create_div,
    create_link,
    flatten_content,
)
from trajecta_dashboard.components.fields import create_checkbox, create_text_field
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
    create_patient_header,
    load_patient,
)
from trajecta_dashboard.components.tables import limit_rows
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_timestamp
from trajecta_dashboard.pages.patient import note_panel
from trajecta_dashboard.routing import register_page

MAX_LISTED_NOTES = 30


@register_page("/patients/<patient_key>/notes", title="Notes", section="Patients")
def render_notes(request: PageRequest, patient_key: str) -> Content:
    patient = load_patient(request, patient_key)
    all_notes = note_panel.load_notes(request, patient, include_withdrawn=True)
    notes, remainder = limit_rows(request, all_notes, MAX_LISTED_NOTES)
    form = create_card("Add a note or action", note_panel.create_new_note_form(patient), class_name="screen-only")
    listing = create_card("Notes and actions", note_panel.create_note_list(request, notes), remainder)
    return create_patient_header(request, patient, "notes"), create_div(
        "columns", listing, request.has_role("clinician") and form
    )


@register_form(role="clinician")
def change_note(submission: Submission) -> FormResult:
    values, stored = submission.values, submission.context["note"]
    if submission.button == "withdraw":
        if not values["reason"]:
            raise FieldError("reason", "is needed to withdraw a note")
        url = build_url("notes", stored["id"], reason=values["reason"])
        submission.api.send_json("DELETE", url, version=stored["version"])
        return FormResult("The note is withdrawn.", url=submission.context["back_url"])
    entered = {name: values[name] or None for name in note_panel.NOTE_FIELDS} | {"done": bool(values.get("done"))}
    changes = {name: value for name, value in entered.items() if (value or None) != (stored[name] or None)}
    if not changes:
        raise ApiError(422, "Nothing differs from what is stored.")
    url = build_url("notes", stored["id"])
    current = submission.api.send_json("GET", url)
    # A concurrent change conflicts only if it withdrew the note, or changed what this user changed or completed.
    checked = [*changes, "withdrawn", *(["action"] if "done" in changes else [])]
    version = current["version"] if all(current[name] == stored[name] for name in checked) else stored["version"]
    submission.api.send_json("PATCH", url, changes | {"reason": values["reason"] or None}, version=version)
    return FormResult("The note is saved.", url=submission.context["back_url"])


def _create_edit_form(note: Json, back_url: str) -> html.Form:
    stored = {name: note[name] for name in ("id", "version", "done", "withdrawn", *note_panel.NOTE_FIELDS)}
    return create_form(
        change_note,
        note_panel.create_note_fields(note),
        note["action"] and create_checkbox("done", "The action is done", note["done"]),
        create_text_field("reason", "Reason", hint="Needed only to withdraw a note made in error.", maxLength=500),
        create_actions(
            create_submit_button("Save note"),
            create_submit_button("Withdraw", "danger", value="withdraw"),
            create_link("Cancel", back_url, "button"),
        ),
        context={"note": stored, "back_url": back_url},
    )


def _create_version_entry(version: Json) -> html.Div:
    assignment = note_panel.describe_assignment(version)
    action = version["action"] and [html.Strong(version["action"]), assignment and f" ({assignment})"]
    return create_div(
        "note-entry",
        html.H3(f"{version['recorded_by']}, {format_timestamp(version['recorded_at'])}"),
        (action or version["withdrawn"]) and html.P(flatten_content(note_panel.create_status_badge(version), action)),
        version["text"] and html.P(version["text"], className="note-text"),
        version["reason"] and html.P(f"Reason: {version['reason']}", className="hint"),
    )


@register_page("/patients/<patient_key>/notes/<note_id>", title="Note", section="Patients")
def render_note(request: PageRequest, patient_key: str, note_id: str) -> Content:
    """The query is that of the page to return to: the patient's, or the one named by `from`."""
    patient, query = load_patient(request, patient_key), dict(request.query)
    notes = note_panel.load_notes(request, patient, include_withdrawn=True)
    if (note := next((item for item in notes if str(item["id"]) == note_id), None)) is None:
        raise ApiError(404, "This patient has no such note.")
    origin = query.pop("from", "")
    back_urls = {"actions": build_url("actions", **query), "notes": build_patient_url(patient, "notes")}
    back_url = back_urls.get(origin) or build_patient_url(patient, **query)
    history = [_create_version_entry(version) for version in reversed(note["history"])]
    if note["withdrawn"] or not request.has_role("clinician"):
        return create_entry_page(request, patient, "History of a note", history, back_url=back_url)
    form, history_card = _create_edit_form(note, back_url), create_card("History", history)
    return create_entry_page(request, patient, "Edit a note", form, beside=history_card, back_url=back_url)
