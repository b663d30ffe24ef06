"""The admin's report of emergency access to their patients."""

from trajecta_dashboard.api_client import build_url
from trajecta_dashboard.components.content import Content, create_card, create_empty_state
from trajecta_dashboard.components.grid import CellPart, GridColumn, create_grid
from trajecta_dashboard.components.tables import create_pager
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_timestamp
from trajecta_dashboard.pages.admin_frame import create_admin_page
from trajecta_dashboard.routing import register_page

PAGE_SIZE = 50
_COLUMNS = (GridColumn("From", 1.5), GridColumn("Until", 1.5), "Who", "Patient", GridColumn("Reason", 3))


@register_page("/admin/emergency-access", title="Emergency access", section="Admin", role="admin")
def render_emergency_accesses(request: PageRequest) -> Content:
    page = request.api.get_json("emergency-accesses", cursor=request.query.get("cursor"), limit=PAGE_SIZE)
    if not page["items"]:
        explanation = "A clinician of another centre or programme who opens one of your patients is listed here."
        return create_admin_page(request, create_card(None, create_empty_state("No emergency access", explanation)))
    rows = (
        [
            format_timestamp(access["at"]),
            format_timestamp(access["expires_at"]),
            access["actor"],
            CellPart(access["patient_id"], "strong", build_url("patients", access["patient_key"])),
            access["reason"],
        ]
        for access in page["items"]
    )
    grid = create_grid("Emergency access", _COLUMNS, rows)
    return create_admin_page(request, create_card("Emergency access", grid, create_pager(request, page["next"])))
