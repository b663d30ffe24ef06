"""The open actions of all patients, earliest due date first."""

from dash import html

from trajecta_dashboard.api_client import Json
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_badge,
    create_card,
    create_empty_state,
    create_heading,
    create_link,
    create_print_button,
)
from trajecta_dashboard.components.fields import create_dropdown, create_query_controls
from trajecta_dashboard.components.forms import create_form
from trajecta_dashboard.components.patient_header import build_patient_url
from trajecta_dashboard.components.tables import Column, create_pager, create_table
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_count, format_date
from trajecta_dashboard.pages.patient.note_panel import complete_action, create_done_button
from trajecta_dashboard.routing import register_page

PAGE_SIZE = 25
_COLUMNS = (
    Column("Due", "tight"),
    Column("Patient"),
    Column("Action", "action-text"),
    Column("Owner"),
    Column(html.Span("Buttons", className="unseen"), "screen-only"),
)


def _create_row(request: PageRequest, note: Json) -> list[Content]:
    may_change = request.has_role("clinician")
    text, url = (
        "Edit" if may_change else "History",
        build_patient_url(note, "notes", note["id"], **{**request.query, "from": "actions"}),
    )
    patient_details = ", ".join(filter(None, [note["patient_name"], note["simulated"] and "simulated"]))
    byline = f"{note['created_by']}, {format_date(note['created_at'])}"
    return [
        [
            html.Div(format_date(note["due_date"]) if note["due_date"] else "No date"),
            note["overdue"] and create_badge("Overdue", "alert overdue"),
        ],
        [
            create_link(note["patient_id"], build_patient_url(note), "patient"),
            patient_details and html.Span(patient_details, className="sub"),
        ],
        [note["action"], html.Span(f"{note['text']} ({byline})" if note["text"] else byline, className="sub")],
        note["owner"] or "Nobody",
        create_actions(
            may_change and create_done_button(note), create_link(text, url, "button small", f"{text}: {note['action']}")
        ),
    ]


@register_page("/actions", title="Open actions", section="Actions")
def render_actions(request: PageRequest) -> Content:
    owner, overdue = request.query.get("owner"), request.query.get("overdue")
    page = request.api.get_json(
        "actions", owner=owner, overdue=overdue, cursor=request.query.get("cursor"), limit=PAGE_SIZE
    )
    owners = {"": "Anyone"} | {name: name for name in (*page["owners"], owner) if name}
    controls = create_query_controls(
        create_dropdown("owner", "Owner", owners, owner),
        create_dropdown("overdue", "Show", {"": "All open actions", "true": "Only overdue actions"}, overdue),
        class_name="controls action-filters screen-only",
    )
    if page["items"]:
        table = create_table("Open actions", _COLUMNS, [_create_row(request, note) for note in page["items"]])
        listing = create_form(complete_action, table) if request.has_role("clinician") else table
    elif request.query:
        listing = create_empty_state("No open action matches", create_link("Show all open actions", "/actions"))
    else:
        listing = create_empty_state("No open actions", "Add one under Notes and actions on a patient's page.")
    counts = (
        f"{format_count(page['total'], 'open action')}{f' for {owner}' if owner else ''}, {page['overdue']:,} overdue."
    )
    heading = create_heading("Overdue actions" if overdue == "true" else "Open actions", counts, create_print_button())
    return heading, create_card(None, controls, listing, create_pager(request, page["next"]))
