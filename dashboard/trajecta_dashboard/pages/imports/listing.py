"""The upload form, the list of imports, and the exports."""

from dash import html

from trajecta_dashboard.api_client import API_ROOT, Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_card,
    create_disclosure,
    create_div,
    create_download_link,
    create_empty_state,
    create_heading,
)
from trajecta_dashboard.components.fields import (
    create_dropdown,
    create_field_row,
    create_query_controls,
    create_text_field,
)
from trajecta_dashboard.components.forms import create_api_form, create_submit_button
from trajecta_dashboard.components.grid import Cell, CellPart, GridColumn, create_grid
from trajecta_dashboard.components.tables import create_pager
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import MISSING, format_timestamp
from trajecta_dashboard.routing import register_page

PAGE_SIZE = 15
# Each status's label and badge tone.
STATUS_BADGES = {
    "previewing": ("Reading", "info"),
    "needs_answers": ("Needs answers", "warn"),
    "previewed": ("Not yet committed", "warn"),
    "committing": ("Committing", "info"),
    "committed": ("Committed", "good"),
    "failed": ("Failed", "alert"),
    "discarded": ("Discarded", ""),
    "undone": ("Undone", ""),
}
ENCODING_HINT = "Such as cp1253, if names look wrong. By default it is detected."
SOURCE_HINT = "A later file supersedes values of its own source only."
_EXPORTS = {
    "observations": "Observations",
    "events": "Events",
    "patients": "Patients",
    "forecasts": "Forecasts",
    "notes": "Notes",
    "lists": "Saved lists",
}
_COUNT_COLUMNS = {"new": "New", "changed": "Changed", "refused": "Refused"}


@register_page("/imports", title="Import and export", section="Import", role="admin")
def render_imports(request: PageRequest) -> Content:
    page = request.api.get_json("imports", cursor=request.query.get("cursor"), limit=PAGE_SIZE)
    columns = [GridColumn("Import", 3), GridColumn("Status", 2.5), GridColumn("Source", 2), GridColumn("Uploaded", 2.4)]
    columns += [GridColumn(title, 1.5, "number") for title in _COUNT_COLUMNS.values()]
    listing = (
        [create_grid("Imports", columns, map(_format_row, page["items"])), create_pager(request, page["next"])]
        if page["items"]
        else create_empty_state("No imports yet", "Each import is listed here, and can be undone.", heading=html.H3)
    )
    return (
        create_heading("Import and export"),
        create_div("columns screen-only", _create_upload_card(request), _create_export_card(request)),
        create_card("Imports", listing),
    )


def _create_upload_card(request: PageRequest) -> Content:
    limits = request.api.get_json("imports", "format")
    hint = (
        "CSV, TSV or Excel, as they came. Choose or drop several to join them on the patient id. "
        f"Up to {limits['most_rows']:,} rows and {limits['most_bytes'] // 10**6:,} MB."
    )
    source_hint = f"By default it follows the files' names. {SOURCE_HINT}"
    settings = create_field_row(
        create_text_field("source", "Source", hint=source_hint, maxLength=200),
        create_text_field("encoding", "Encoding", hint=ENCODING_HINT, maxLength=40),
    )
    reassurance = html.Span("Nothing is stored until you commit.", className="muted")
    form = create_api_form(
        f"{API_ROOT}/imports",
        create_text_field("file", "Files", hint=hint, type="file", multiple=True, required=True),
        create_disclosure("Source and encoding", settings),
        create_actions(create_submit_button("Upload and preview"), reassurance),
        next_url="/imports/{id}",
        class_name="stack upload",
    )
    return create_card("Import files", form)


def _create_export_card(request: PageRequest) -> Content:
    cohorts = {"": "All patients", **{name: programme["label"] for name, programme in request.programmes.items()}}
    programme = request.query.get("programme")
    downloads = (
        create_download_link(label, API_ROOT + build_url("exports", name, programme=programme))
        for name, label in _EXPORTS.items()
    )
    hint = "CSV that is safe to open in a spreadsheet. Observations, events and patients can be imported again."
    return create_card(
        "Export a cohort",
        create_query_controls(create_dropdown("programme", "Cohort", cohorts, programme)),
        create_actions(downloads),
        html.P(hint, className="hint"),
    )


def _format_row(summary: Json) -> list[Cell]:
    status, tone = STATUS_BADGES[summary["status"]]
    return [
        CellPart(f"{summary['id']}: {', '.join(summary['files'])}", url=build_url("imports", summary["id"])),
        CellPart(status, f"badge {tone}"),
        summary["source"] or MISSING,
        [format_timestamp(summary["created_at"]), CellPart(f"by {summary['actor']}", "sub")],
        *(f"{summary['rows'][name]:,}" if summary["rows"] else MISSING for name in _COUNT_COLUMNS),
    ]
