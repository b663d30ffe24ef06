"""A saved list, printed as one page for each patient."""

from dash import html

from trajecta_dashboard.api_client import build_url
from trajecta_dashboard.components.content import (
    Content,
    create_div,
    create_heading,
    create_link,
    create_print_button,
)
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_count
from trajecta_dashboard.pages.lists.batches import select_batch
from trajecta_dashboard.pages.lists.overview import create_missing_message
from trajecta_dashboard.pages.patient.summary import create_patient_summary
from trajecta_dashboard.routing import register_page

# Each sheet takes a forecast and a chart, so a long list is printed in batches.
BATCH_SIZE = 20


@register_page("/lists/<list_id>/pages", title="A page for each patient", section="Lists")
def render_patient_pages(request: PageRequest, list_id: str) -> Content:
    saved_list = request.api.get_json("lists", list_id)
    patients, tabs = select_batch(request, saved_list["patients"], BATCH_SIZE)
    description = f"{format_count(len(saved_list['patients']), 'patient')}, one page each."
    if tabs is not None:
        description += f" They print {BATCH_SIZE} at a time: choose each batch in turn."
    back = create_link("Back to the list", build_url("lists", list_id), "button")
    heading = create_heading(saved_list["name"], description, create_print_button(), back)
    # The id mounts new charts for each batch, so that no chart is ever under another patient's name.
    sheets = [
        html.Div(
            create_patient_summary(request, key), id=f"sheet-{key}", className="printed-page", disable_n_clicks=True
        )
        for key in (patient["patient_key"] for patient in patients)
    ]
    return create_div("stack screen-only", heading, create_missing_message(saved_list), tabs), sheets
