"""The searchable list of all patients."""

from trajecta_dashboard.api_client import Json
from trajecta_dashboard.components.content import Content, create_card, create_empty_state, create_heading, create_link
from trajecta_dashboard.components.emergency_access import create_emergency_card
from trajecta_dashboard.components.fields import create_text_field
from trajecta_dashboard.components.forms import create_form, create_submit_button
from trajecta_dashboard.components.grid import Cell, CellPart, GridColumn, create_grid
from trajecta_dashboard.components.private_filters import get_private_filters
from trajecta_dashboard.components.scope_fields import describe_scope
from trajecta_dashboard.components.tables import create_pager
from trajecta_dashboard.components.worklist_grid import create_patient_cell
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import MISSING, format_date
from trajecta_dashboard.layout import find_patient
from trajecta_dashboard.routing import register_page

PAGE_SIZE = 25
_COLUMNS = (
    GridColumn("Patient", 1.5),
    GridColumn("Sex", 0.8),
    GridColumn("Born", 1.1),
    GridColumn("Programmes", 1.8),
    GridColumn("Visits", 0.6, "number"),
    GridColumn("Last visit", 1.1),
)


@register_page("/patients", title="Patients", section="Patients")
def render_patients(request: PageRequest) -> Content:
    filters, warning = get_private_filters(request, "patients")
    search = filters.get("search", "")
    cursor = request.query.get("cursor") if warning is None else None
    page = request.api.get_json("patients", search=search, cursor=cursor, limit=PAGE_SIZE)
    form = create_form(
        find_patient,
        create_text_field("search", "Id or name", search, type="search", maxLength=200),
        create_submit_button("Search", ""),
        instance="page",
        class_name="controls",
    )
    listing: Content
    if page["items"]:
        rows = (_create_row(request, patient) for patient in page["items"])
        listing = create_grid("Patients", _COLUMNS, rows), create_pager(request, page["next"])
    elif search:
        show_all = create_link("Show all", "/patients", "button")
        listing = create_empty_state("No patient matches", f"No id or name holds “{search}”.", show_all)
    else:
        listing = create_empty_state(
            "No patients yet", "A clinician can add a patient, and an admin can import a file."
        )
    add = request.has_role("clinician") and create_link("Add a patient", "/new-patient", "button primary")
    scope = f"Everyone whom you can see. {describe_scope(request, request.user)}."
    heading = create_heading(
        "Patients", "Everyone on record, in any programme." if request.has_all_patients else scope, add
    )
    return heading, create_card(None, form, warning, listing), create_emergency_card(request)


def _create_row(request: PageRequest, patient: Json) -> list[Cell]:
    labels = (request.programmes[membership["programme"]]["label"] for membership in patient["programmes"])
    return [
        create_patient_cell(patient),
        (patient["sex"] or MISSING).capitalize(),
        [format_date(patient["birth_date"]), patient["age_text"] and CellPart(patient["age_text"], "sub")],
        [CellPart(label, "badge info") for label in labels] or MISSING,
        f"{patient['visits']:,}",
        format_date(patient["last_visit_date"]),
    ]
