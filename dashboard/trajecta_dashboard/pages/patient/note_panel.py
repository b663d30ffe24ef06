"""A patient's notes and actions as a list, with the forms that add a note and complete an action."""

from collections.abc import Sequence
from textwrap import shorten

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_badge,
    create_card,
    create_disclosure,
    create_div,
    create_link,
    flatten_content,
)
from trajecta_dashboard.components.fields import create_field_row, create_text_area, create_text_field
from trajecta_dashboard.components.forms import (
    FormResult,
    Submission,
    create_form,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.components.patient_header import build_patient_url, load_patient
from trajecta_dashboard.context import PageRequest, UserContext
from trajecta_dashboard.formatting import format_count, format_date

NOTE_FIELDS = ("text", "action", "owner", "due_date")
MAX_NOTICE_LENGTH = 80
MAX_PANEL_ACTIONS = 10
MAX_PANEL_NOTES = 3  # besides the open actions


def load_notes(context: UserContext, patient: Json, *, include_withdrawn: bool = False) -> list[Json]:
    """Return the open actions by due date, then the other notes, newest first."""
    segments = "patients", patient["patient_id"], "notes"
    notes = list(context.api.iterate_items(*segments, include_withdrawn=str(include_withdrawn).lower()))
    actions = sorted(filter(is_open_action, notes), key=lambda note: (note["due_date"] is None, note["due_date"]))
    return actions + [note for note in reversed(notes) if not is_open_action(note)]


def is_open_action(note: Json) -> bool:
    return bool(note["action"]) and not note["done"] and not note["withdrawn"]


def select_notes(notes: Sequence[Json], max_actions: int, max_others: int) -> tuple[list[Json], str | None]:
    """Return the first of notes, which are ordered as by load_notes, and a sentence on the omitted ones."""
    action_count = sum(map(is_open_action, notes))
    actions, others = notes[:action_count], notes[action_count:]
    omitted = {"open action": len(actions[max_actions:]), "earlier note": len(others[max_others:])}
    counts = " and ".join(format_count(count, noun) for noun, count in omitted.items() if count)
    return [*actions[:max_actions], *others[:max_others]], f"Not shown: {counts}." if counts else None


def create_note_fields(note: Json) -> Content:
    return (
        create_text_area("text", "Note", note.get("text"), rows=3),
        create_text_field("action", "Action", note.get("action"), "Leave it empty if nothing is to be done."),
        create_field_row(
            create_text_field("owner", "Owner", note.get("owner")),
            create_text_field("due_date", "Due date", note.get("due_date"), type="date", max="9999-12-31"),
        ),
    )


@register_form(role="clinician")
def add_note(submission: Submission) -> FormResult:
    patient = load_patient(submission, submission.context["patient_key"])
    body = {name: submission.values[name] or None for name in NOTE_FIELDS}
    submission.api.send_json("POST", build_url("patients", patient["patient_id"], "notes"), body)
    return FormResult("The note is saved.")


@register_form(role="clinician")
def complete_action(submission: Submission) -> FormResult:
    """The button's value is the note's id and version, so that one form serves a list of actions."""
    note_id, _, version = (submission.button or "").partition(":")
    try:
        note = submission.api.send_json("PATCH", build_url("notes", note_id), {"done": True}, version=version)
    except ApiError as error:
        if error.status != 412:
            raise
        return FormResult("Nothing was changed: someone else has just changed that action. This is how it stands now.")
    return FormResult(f"Done for {note['patient_id']}: {shorten(note['action'], MAX_NOTICE_LENGTH, placeholder='…')}")


def create_done_button(note: Json) -> html.Button:
    """The button must be inside a form of complete_action."""
    value = f"{note['id']}:{note['version']}"
    return create_submit_button(
        "Mark as done", "small screen-only", label=f"Mark as done: {note['action']}", value=value
    )


def create_status_badge(note: Json) -> html.Span:
    if note["withdrawn"]:
        return create_badge("Withdrawn")
    if note["done"]:
        return create_badge("Done", "good")
    return create_badge("Overdue", "alert overdue") if note.get("overdue") else create_badge("Open", "info")


def describe_assignment(note: Json) -> str:
    parts = [note["owner"] and f"for {note['owner']}", note["due_date"] and f"due {format_date(note['due_date'])}"]
    return ", ".join(filter(None, parts))


def create_note_entry(note: Json, *buttons: Content) -> html.Div:
    assignment = describe_assignment(note)
    action = note["action"] and [html.Strong(note["action"]), assignment and f" ({assignment})"]
    byline = f"{note['created_by']}, {format_date(note['created_at'])}"
    if len(note["history"]) > 1:
        byline += f" · last changed by {note['recorded_by']}, {format_date(note['recorded_at'])}"
    return create_div(
        "note-entry",
        (action or note["withdrawn"]) and html.P(flatten_content(create_status_badge(note), action)),
        note["text"] and html.P(note["text"], className="note-text"),
        html.P(byline, className="hint"),
        create_actions(buttons),
    )


def create_note_list(request: PageRequest, notes: Sequence[Json]) -> Content:
    if not notes:
        return html.P("No notes yet.", className="muted")
    may_change = request.has_role("clinician")
    query = {"from": "notes"} if request.segments[-1] == "notes" else request.query
    entries = []
    for note in notes:
        text = "Edit" if may_change and not note["withdrawn"] else "History"
        url = build_patient_url(note, "notes", note["id"], **query)
        link = create_link(text, url, "button small", f"{text} the note of {format_date(note['created_at'])}")
        entries.append(create_note_entry(note, may_change and is_open_action(note) and create_done_button(note), link))
    return create_form(complete_action, entries) if may_change else entries


def create_new_note_form(patient: Json) -> html.Form:
    button = create_actions(create_submit_button("Save note"))
    return create_form(add_note, create_note_fields({}), button, context={"patient_key": patient["patient_key"]})


def create_notes_card(request: PageRequest, patient: Json, notes: Sequence[Json]) -> html.Section:
    shown, omission = select_notes(notes, MAX_PANEL_ACTIONS, MAX_PANEL_NOTES)
    link = create_link("See all notes", build_patient_url(patient, "notes"), "screen-only")
    form = create_disclosure("Add a note or action", create_new_note_form(patient))
    return create_card(
        "Notes and actions",
        # First, so that the form keeps its position in the component tree when the list changes.
        request.has_role("clinician") and create_div("screen-only", form),
        create_note_list(request, shown),
        omission and html.P([f"{omission} ", link], className="muted"),
    )
