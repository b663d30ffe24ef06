"""The audit trail, its integrity check, and the erasure of a patient."""

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_card,
    create_disclosure,
    create_div,
    create_empty_state,
    create_message,
)
from trajecta_dashboard.components.fields import create_dropdown, create_field_row, create_text_field
from trajecta_dashboard.components.form_errors import describe_field_errors
from trajecta_dashboard.components.forms import FormResult, Submission, create_form, create_submit_button, register_form
from trajecta_dashboard.components.grid import Cell, CellPart, GridColumn, create_grid
from trajecta_dashboard.components.tables import create_pager
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import MISSING, format_dates_in_text, format_timestamp
from trajecta_dashboard.pages.admin_frame import create_admin_page
from trajecta_dashboard.routing import register_page

PAGE_SIZE = 50
# The patient id is kept in the tab state under this key, and the other filters in the URL.
_PATIENT_STATE_KEY = "audit_patient_id"
_URL_FILTERS = {"actor": "User or token", "action": "Action", "start_date": "From", "end_date": "To"}
_ACTIONS = {
    "": "Any",
    "read": "Read",
    "exported": "Exported",
    "changed": "Changed",
    "undone": "Undid an import",
    "erased": "Erased",
    "emergency": "Emergency access",
    "requested": "Other request",
}
# Labels of the operations and channels whose own names would mean little to an admin.
_OPERATIONS = {
    "resolve_patient_key": "Read details",
    "read_assessment": "Read flags",
    "read_trajectory": "Read values and forecast",
    "choose_for_import": "Change an import's mapping",
}


@register_page("/admin/audit", title="Audit trail", section="Admin", role="admin")
def render_audit_trail(request: PageRequest) -> Content:
    filters = {name: request.query.get(name) for name in _URL_FILTERS}
    filters["patient_id"] = request.tab_state.get(_PATIENT_STATE_KEY)
    form = create_form(
        filter_audit_trail,
        create_text_field("patient_id", "Patient id", filters["patient_id"], maxLength=200),
        create_text_field("actor", _URL_FILTERS["actor"], filters["actor"], maxLength=200),
        create_dropdown("action", _URL_FILTERS["action"], _ACTIONS, filters["action"]),
        [
            create_text_field(name, _URL_FILTERS[name], filters[name], type="date")
            for name in ("start_date", "end_date")
        ],
        create_submit_button("Search", ""),
        any(filters.values()) and create_submit_button("Clear", "quiet", value="clear"),
        class_name="controls",
    )
    tools = create_div(
        "columns screen-only", request.has_all_patients and _create_integrity_card(), _create_erasure_card(request)
    )
    return create_admin_page(request, create_card(None, form, _create_entry_list(request, filters)), tools)


@register_form(role="admin")
def filter_audit_trail(submission: Submission) -> FormResult:
    values = {} if submission.button == "clear" else submission.values
    url = build_url("admin", "audit", **{name: values.get(name) for name in _URL_FILTERS})
    return FormResult(url=url, tab_state={_PATIENT_STATE_KEY: values.get("patient_id")})


def _create_entry_list(request: PageRequest, filters: Json) -> Content:
    try:
        page = request.api.get_json("audit", cursor=request.query.get("cursor"), limit=PAGE_SIZE, **filters)
    except ApiError as error:
        if error.status != 422:
            raise
        lines, _ = describe_field_errors(str(error), error.fields, _URL_FILTERS | {"patient_id": "Patient id"})
        return html.Div([create_message(format_dates_in_text(line), "alert") for line in lines], role="alert")
    if not page["items"]:
        return create_empty_state(
            "No entries", "Nothing in the audit trail matches. Letter case counts in a patient id."
        )
    rows = (_format_entry(entry, bool(filters["patient_id"])) for entry in page["items"])
    columns = [
        GridColumn("When", 2),
        GridColumn("Who", 1.5),
        GridColumn("Action", 1.2),
        GridColumn("How", 2),
        GridColumn("Patients", 4),
    ]
    return create_grid("Audit trail", columns, rows), create_pager(request, page["next"])


def _format_entry(entry: Json, has_searched_patient: bool) -> list[Cell]:
    """The API lists the patient searched for first."""
    patients: list[Cell] = []
    for patient_id, key in zip(entry["patient_ids"], entry["patient_keys"], strict=True):
        class_name = "listed strong" if has_searched_patient and not patients else "listed"
        patients.append(CellPart(patient_id or "(erased)", class_name, key and build_url("patients", key)))
    if unlisted_count := entry["patient_count"] - len(entry["patient_ids"]):
        patients.append(f"and {unlisted_count:,} more")
    operation = _OPERATIONS.get(entry["operation"]) or entry["operation"].replace("_", " ").capitalize()
    return [format_timestamp(entry["at"]), entry["actor"], _ACTIONS[entry["action"]], operation, patients or MISSING]


def _create_integrity_card() -> Content:
    explanation = html.P("Each entry is sealed to the one before it, so a change or a gap shows.", className="muted")
    form = create_form(check_audit_trail, create_actions(create_submit_button("Check the trail", "")))
    return create_card("Check for tampering", explanation, form)


@register_form(role="admin")
def check_audit_trail(submission: Submission) -> FormResult:
    result = submission.api.get_json("audit", "check")
    if not result["intact"]:
        raise ApiError(409, result["finding"])
    return FormResult(result["finding"], reload=False)


def _create_erasure_card(request: PageRequest) -> Content:
    explanation = "Deletes all of their data and its history, for good. Later files and messages cannot use their id."
    erasure = create_form(
        erase_patient_by_id,
        create_field_row(
            create_text_field("patient_id", "Id of the patient to erase", required=True),
            create_text_field("confirm_patient_id", "The same id again", required=True),
        ),
        create_actions(create_submit_button("Erase", "danger", confirm="Erase this patient? It cannot be undone.")),
    )
    release = create_form(
        release_erased_id,
        create_text_field(
            "patient_id", "Id to release", hint="Files and messages can then use it again.", required=True
        ),
        create_actions(create_submit_button("Release", "")),
    )
    disclosure = request.has_all_patients and create_disclosure("Release an erased patient's id", release)
    return create_card("Erase a patient", html.P(explanation, className="muted"), erasure, disclosure)


@register_form(role="admin")
def erase_patient_by_id(submission: Submission) -> FormResult:
    submission.api.send_json("POST", "/erasures", submission.values)
    return FormResult("The patient is erased. Earlier backups still hold them.", tab_state={_PATIENT_STATE_KEY: None})


@register_form(role="admin")
def release_erased_id(submission: Submission) -> FormResult:
    submission.api.send_json("POST", "/erasures/releases", submission.values)
    return FormResult("The id can be used again.")
