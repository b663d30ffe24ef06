"""A programme's centre report: one year by age band, and one age band by year."""

import datetime

from dash import html

from trajecta_dashboard.api_client import API_ROOT, ApiError, Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_card,
    create_download_link,
    create_heading,
    create_link,
    create_message,
    create_print_button,
)
from trajecta_dashboard.components.fields import create_dropdown, create_query_controls
from trajecta_dashboard.components.grid import Cell, CellPart, GridColumn, create_grid
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import MISSING, format_count, format_date, format_decimal
from trajecta_dashboard.routing import register_page

LISTED_YEAR_COUNT = 40


@register_page("/cohorts/<programme>/report", title="Centre report", section="Cohorts")
def render_centre_report(request: PageRequest, programme: str) -> Content:
    if programme not in request.programmes:
        raise ApiError(404, "There is no such programme.")
    query = {name: request.query.get(name, "") for name in ("year", "centre")}
    report = request.api.get_json("reports", programme, "centre", **query)
    band = request.query.get("age_band") or report["age_bands"][0]
    if band not in report["age_bands"]:
        band = report["age_bands"][0]
    year, end_date = report["groups"][-1]["year"], report["periods"][-1]["end"]
    year_label = str(year) if end_date.endswith("12-31") else f"{year}, to {format_date(end_date)}"
    by_band = {group["age_band"]: group for group in report["groups"] if group["year"] == year}
    by_year = {
        year_label if group["year"] == year else str(group["year"]): group
        for group in report["groups"]
        if group["age_band"] == band
    }
    all_label = "All patients" if request.has_all_patients else "All your patients"
    this_year = datetime.date.today().year
    years = {str(item): str(item) for item in (*range(this_year, this_year - LISTED_YEAR_COUNT, -1), year)}
    centres = {"": all_label} | {name: name for name in report["centres"]}
    controls = create_query_controls(
        create_dropdown("year", "Year", years, str(year)),
        create_dropdown("age_band", "Age band, by year", {name: name for name in report["age_bands"]}, band),
        report["centres"] and create_dropdown("centre", "Centre", centres, report["centre"] or ""),
        class_name="controls compact screen-only",
    )
    download_url = API_ROOT + build_url("reports", programme, "centre", "export", **query)
    return (
        create_link("← Cohorts", build_url("cohorts", programme), "back screen-only"),
        create_heading(
            "Centre report",
            f"{request.programmes[programme]['label']}. {report['centre'] or all_label}.",
            create_download_link("Download CSV", download_url),
            create_print_button(),
        ),
        controls,
        _create_warnings(report),
        _create_table_card(f"By age band: {year_label}", report["indicators"], by_band),
        _create_table_card(f"By year: {band.lower()}", report["indicators"], by_year),
        create_card(
            "How patients are counted",
            [html.P(note) for note in report["notes"]],
            html.P("n is the number of patients with a value. A dash means that no patient has one."),
        ),
    )


def _create_warnings(report: Json) -> Content:
    undated, simulated = (format_count(report[f"{name}_patients"], "patient") for name in ("undated", "simulated"))
    return (
        report["undated_patients"] and create_message(f"Left out for lack of calendar dates: {undated}.", "warn"),
        report["simulated_patients"] and create_message(f"Includes simulated data, of {simulated}."),
    )


def _create_table_card(title: str, indicators: list[Json], groups: dict[str, Json]) -> Content:
    columns = [GridColumn("Indicator", width=2.6), *(GridColumn(label, class_name="number") for label in groups)]
    rows = (
        [item["label"], *(_format_figure(item, group["figures"][item["name"]]) for group in groups.values())]
        for item in indicators
    )
    return create_card(title, create_grid(title, columns, rows))


def _format_figure(indicator: Json, figure: Json) -> Cell:
    if figure["value"] is None:
        return MISSING
    text = format_decimal(figure["value"], indicator["decimals"])
    if indicator["statistic"] == "count":
        return text
    if indicator["statistic"] == "median":
        return [text, CellPart(f"n = {figure['denominator']:,}", "sub")]
    text = "<1" if 0 < figure["value"] < 1 else ">99" if 99 < figure["value"] < 100 else text
    return [f"{text}%", CellPart(f"{figure['numerator']:,} of {figure['denominator']:,}", "sub")]
