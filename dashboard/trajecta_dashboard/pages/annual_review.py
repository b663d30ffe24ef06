"""A patient's annual review, on one printed page."""

import datetime
import textwrap

from dash import html

from trajecta_dashboard.api_client import ApiError, Json
from trajecta_dashboard.components.content import (
    Content,
    create_div,
    create_link,
    create_message,
    create_print_button,
    flatten_content,
)
from trajecta_dashboard.components.fields import create_dropdown, create_query_controls
from trajecta_dashboard.components.patient_header import build_patient_url, create_identity, load_patient
from trajecta_dashboard.components.tables import Column, create_table
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import MISSING, format_count, format_date, format_dates_in_text, format_decimal
from trajecta_dashboard.pages.patient.findings import create_flag_badges, list_findings
from trajecta_dashboard.routing import register_page

# These limits keep the review on one page.
MAX_CELL_CHARACTERS, MAX_DETAIL_CHARACTERS, MAX_FLAG_CHARACTERS = 300, 120, 1400
MAX_LONG_DETAILS, LONG_DETAIL_CHARACTERS, FLAGS_PER_LONG_DETAIL = 3, 45, 4
LISTED_YEAR_COUNT = 40


@register_page("/patients/<patient_key>/annual-review/<programme>", title="Annual review", section="Patients")
def render_annual_review(request: PageRequest, patient_key: str, programme: str) -> Content:
    if programme not in request.programmes:
        raise ApiError(404, "There is no such programme.")
    patient, year = load_patient(request, patient_key), request.query.get("year", "")
    back_link = create_link("← Back", build_patient_url(patient), "back")
    try:
        review = request.api.get_json("reports", programme, "annual-review", patient["patient_id"], year=year)
    except ApiError as error:
        if error.status != 409:
            raise
        return back_link, create_identity(request, patient), create_message(str(error), "warn")
    this_year = datetime.date.today().year
    years = [*map(str, range(this_year, this_year - LISTED_YEAR_COUNT, -1)), *filter(None, [year])]
    year_field = create_dropdown("year", "Year", {"": "Last 12 months"} | {item: item for item in years}, year)
    controls = create_query_controls(year_field, class_name="controls compact")
    periods = review["period"], review["previous_period"]
    titles = [f"{format_date(period['start'])} to {format_date(period['end'])}" for period in periods]
    columns: list[Column | str] = ["Item", titles[0], f"Year before: {titles[1]}", Column("Change", "number")]
    flag_count = len(list_findings(review["assessment"], "raised"))
    max_long_details = max(1, MAX_LONG_DETAILS - flag_count // FLAGS_PER_LONG_DETAIL)
    sheet = create_div(
        "sheet annual-review",
        create_identity(request, patient),
        html.H2(f"Annual review: {request.programmes[programme]['label'].lower()}"),
        create_table("Annual review", columns, (_create_row(row, max_long_details) for row in review["rows"])),
        html.P(review["note"], className="hint"),
        _create_open_flags(review["assessment"]),
    )
    return create_div("heading screen-only", back_link, controls, create_print_button()), sheet


def _create_row(row: Json, max_long_details: int) -> list[Content]:
    change = MISSING if row["change"] is None else format_decimal(row["change"], row["decimals"], signed=True)
    change = "0" if row["change"] == 0 else change
    return [row["label"], *(_create_cell(row[key], max_long_details) for key in ("current", "previous")), change]


def _create_cell(entry: Json, max_long_details: int) -> Content:
    """max_long_details limits courses and treatments, and leaves short details such as organisms."""
    shown: list[str] = []
    for detail in map(format_dates_in_text, entry["details"]):
        text = detail if len(detail) <= MAX_DETAIL_CHARACTERS else f"{detail[:MAX_DETAIL_CHARACTERS]}…"
        lengths = [*map(len, shown), len(text)]
        long_count = sum(length > LONG_DETAIL_CHARACTERS for length in lengths)
        if sum(lengths) > MAX_CELL_CHARACTERS or long_count > max_long_details:
            shown.append(f"and {len(entry['details']) - len(shown)} more in the record")
            break
        shown.append(text)
    return html.Strong(entry["text"]), shown and html.Div("; ".join(shown))


def _create_open_flags(assessment: Json) -> Content:
    flags = list_findings(assessment, "raised")
    clear_count = len(list_findings(assessment, "clear"))
    unassessed = "; ".join(dict.fromkeys(item["label"] for item in list_findings(assessment, "not_assessable")))
    reason_width = MAX_FLAG_CHARACTERS // max(len(flags), 1)
    reasons = [textwrap.shorten(format_dates_in_text(flag["reason"]), reason_width, placeholder="…") for flag in flags]
    return (
        html.H2(f"Open flags on {format_date(assessment['assessed_on'])}"),
        [create_message(note, "warn") for note in dict.fromkeys(p["note"] for p in assessment["programmes"]) if note],
        [
            html.P(flatten_content(badge, " ", text))
            for badge, text in zip(create_flag_badges(assessment), reasons, strict=True)
        ],
        not flags and clear_count and html.P(f"No flag from the {format_count(clear_count, 'rule')} checked."),
        unassessed and html.P(f"Could not be checked: {unassessed}.", className="hint"),
    )
