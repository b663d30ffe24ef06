"""Saved lists: the index, one list, and its printed summary."""

import datetime
from collections.abc import Sequence

from dash import html

from trajecta_dashboard.api_client import Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_card,
    create_div,
    create_empty_state,
    create_heading,
    create_link,
    create_message,
    create_print_button,
)
from trajecta_dashboard.components.grid import CellPart, GridColumn, create_grid
from trajecta_dashboard.components.worklist_grid import create_patient_cell, create_worklist_grid
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_count, format_timestamp
from trajecta_dashboard.pages.lists.batches import select_batch
from trajecta_dashboard.pages.lists.editing import create_new_list_form
from trajecta_dashboard.pages.worklist.page import CATCHING_UP_MESSAGE
from trajecta_dashboard.routing import register_page

PAGE_SIZE = 50
_INDEX_COLUMNS = (GridColumn("Name", 2), GridColumn("Patients", 0.7, "number"), GridColumn("Last changed", 2))


@register_page("/lists", title="Saved lists", section="Lists")
def render_lists(request: PageRequest) -> Content:
    rows = [
        [
            CellPart(item["name"], "strong", build_url("lists", item["id"])),
            f"{item['patient_count']:,}",
            [format_timestamp(item["recorded_at"]), CellPart(item["recorded_by"], "sub")],
        ]
        for item in request.api.iterate_items("lists")
    ]
    empty_state = create_empty_state("No lists yet", "A clinician can save one here, or from a worklist or a patient.")
    index: Content = create_card(None, create_grid("Saved lists", _INDEX_COLUMNS, rows) if rows else empty_state)
    if request.has_role("clinician"):
        index = create_div("split", index, create_div("beside", create_card("New list", create_new_list_form())))
    return create_heading("Saved lists", "For a clinic day or a team meeting. Everyone sees every list."), index


def _describe_list(saved_list: Json) -> str:
    changed = f"Last changed by {saved_list['recorded_by']} on {format_timestamp(saved_list['recorded_at'])}"
    return f"{format_count(len(saved_list['patients']), 'patient')}. {changed}."


def create_missing_message(saved_list: Json) -> Content:
    missing_ids = ", ".join(saved_list["missing_patient_ids"])
    return missing_ids and create_message(f"No longer on record, since their import was undone: {missing_ids}", "warn")


def _create_sections(request: PageRequest, saved_list: Json, patients: Sequence[Json]) -> Content:
    """Return a card for each programme, with rows in the order of patients, and one for those on no worklist."""
    positions = {patient["patient_id"]: index for index, patient in enumerate(patients)}
    if not positions:
        return create_missing_message(saved_list), create_empty_state("This list is empty", "It has no patients.")
    pages = list(request.api.iterate_pages("worklist", ids="\n".join(positions)))
    rows = sorted((row for page in pages for row in page["items"]), key=lambda row: positions[row["patient_id"]])
    cards = []
    for name, programme in request.programmes.items():
        if members := [row for row in rows if row["programme"] == name]:
            link = create_link(
                "Open as a worklist",
                build_url("worklists", name, list=saved_list["id"]),
                "button small",
                f"Open as a worklist: {programme['label']}",
            )
            grid = create_worklist_grid(request, programme["label"], name, members)
            cards.append(create_card(programme["label"], grid, actions=link))
    listed_ids = {row["patient_id"] for row in rows}
    if others := [patient for patient in patients if patient["patient_id"] not in listed_ids]:
        explanation = "They are in no programme, or their follow-up has ended, so no flags are shown for them here."
        grid = create_grid("On no worklist", ["Patient"], ([create_patient_cell(patient)] for patient in others))
        cards.append(create_card("On no worklist", html.P(explanation, className="muted"), grid))
    return pages[0]["catching_up"] and create_message(CATCHING_UP_MESSAGE), create_missing_message(saved_list), cards


@register_page("/lists/<list_id>", title="Saved list", section="Lists")
def render_list(request: PageRequest, list_id: str) -> Content:
    saved_list = request.api.get_json("lists", list_id)
    heading = create_heading(
        saved_list["name"],
        _describe_list(saved_list),
        create_link("Print a summary", build_url("lists", list_id, "summary"), "button"),
        create_link("Print a page for each patient", build_url("lists", list_id, "pages"), "button"),
        request.has_role("clinician") and create_link("Edit", build_url("lists", list_id, "edit"), "button"),
    )
    patients, tabs = select_batch(request, saved_list["patients"], PAGE_SIZE)
    omission = f"This shows {len(patients)} of them. “Print a summary” has them all."
    return (
        heading,
        tabs and (tabs, html.P(omission, className="print-only")),
        _create_sections(request, saved_list, patients),
    )


@register_page("/lists/<list_id>/summary", title="Summary of a saved list", section="Lists")
def render_list_summary(request: PageRequest, list_id: str) -> Content:
    saved_list = request.api.get_json("lists", list_id)
    now = format_timestamp(datetime.datetime.now(datetime.UTC).isoformat())
    description = f"{format_count(len(saved_list['patients']), 'patient')}, as of {now}."
    back = create_link("Back to the list", build_url("lists", list_id), "button")
    sections = _create_sections(request, saved_list, saved_list["patients"])
    sheet = create_div("sheet list-summary", create_heading(saved_list["name"], description), sections)
    return create_actions(create_print_button(), back), sheet
