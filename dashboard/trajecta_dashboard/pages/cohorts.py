"""A programme's population curves, and its patients' latest values around them."""

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.chart import create_chart
from trajecta_dashboard.components.content import (
    Content,
    create_card,
    create_div,
    create_empty_state,
    create_heading,
    create_link,
    create_message,
    create_programme_tabs,
)
from trajecta_dashboard.components.fields import create_dropdown, create_query_controls
from trajecta_dashboard.components.grid import GridColumn, create_grid
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.figures.cohort import build_cohort_figure, get_value_formatter
from trajecta_dashboard.formatting import (
    AXIS_LABELS,
    MISSING,
    describe_forecast_source,
    format_count,
    format_decimal,
    format_measure_label,
)
from trajecta_dashboard.routing import register_page

_SEXES = {"": "All patients", "female": "Female", "male": "Male"}
_PATIENT_RANGES = {
    "50% of patients": ("q25", "q75"),
    "80% of patients": ("q10", "q90"),
    "95% of patients": ("q025", "q975"),
}


@register_page("/cohorts", title="Cohorts", section="Cohorts")
def render_default_cohort(request: PageRequest) -> Content:
    return render_cohort(request, next(iter(request.programmes)))


@register_page("/cohorts/<programme>", title="Cohorts", section="Cohorts")
def render_cohort(request: PageRequest, programme: str) -> Content:
    if programme not in request.programmes:
        raise ApiError(404, "There is no such programme.")
    if (sex := request.query.get("sex", "")) not in _SEXES:
        raise ApiError(422, "Sex must be female or male.")
    cohort = request.api.get_json("cohorts", programme, sex=sex)
    main_measure, values = request.programmes[programme]["measure"], cohort["latest_values"]
    curves = {main_measure: [], **{curve["measure"]: curve["points"] for curve in cohort["curves"]}}
    sample = f", and a sample of {len(values):,} is drawn" * (0 < len(values) < cohort["patients"])
    summary = f"{format_count(cohort['patients'], f'{sex} patient'.strip())} in follow-up{sample}. "
    sex_filter = create_query_controls(create_dropdown("sex", "Sex", _SEXES, sex), class_name="controls compact")
    worklist_link = create_link("Open the worklist", build_url("worklists", programme), "screen-only")
    report_url = build_url("cohorts", programme, "report")
    report_link = request.programmes[programme]["has_reports"] and create_link("Centre report", report_url, "button")
    return (
        create_heading("Cohorts", "What is usual in this clinic, and how patients spread around it.", report_link),
        create_programme_tabs(request, "cohorts", programme),
        create_div("heading", html.P([summary, worklist_link]), (cohort["has_both_sexes"] or bool(sex)) and sex_filter),
        cohort["catching_up"]
        and create_message("The latest values are catching up with new data. Some are old or missing."),
        cohort["no_curves_reason"] and create_message(cohort["no_curves_reason"], "warn"),
        [
            _create_curve_card(request, request.measures[name], cohort, points, values if name == main_measure else [])
            for name, points in curves.items()
        ],
    )


def _create_curve_card(
    request: PageRequest, measure: Json, cohort: Json, points: list[Json], latest_values: list[Json]
) -> Content:
    figure = build_cohort_figure(measure, cohort["axis"], points, latest_values)
    if not figure["data"]:
        return create_card(
            None, create_empty_state("Nothing to draw yet", "Curves appear once the programme has patients.")
        )
    description = f"Population curve of {measure['label']}. Its table holds the numbers."
    # The table is rendered on request, since it takes longer than the chart.
    has_table = request.query.get("table") == measure["name"]
    toggle_url = request.build_url(table=None if has_table else measure["name"])
    details = points and (
        html.P(describe_forecast_source(cohort), className="hint"),
        create_link(
            f"{'Hide' if has_table else 'Show'} the table of {measure['label']}", toggle_url, "toggle screen-only"
        ),
        has_table and _create_curve_table(measure, cohort["axis"], points),
    )
    return create_card(
        format_measure_label(measure), create_chart(figure, description, 460 if latest_values else 320), details
    )


def _create_curve_table(measure: Json, axis: str, points: list[Json]) -> Content:
    format_value = get_value_formatter(measure)

    def format_range(quantiles: Json, lower: str, upper: str) -> str:
        ends = quantiles[lower], quantiles[upper]
        return MISSING if None in ends else " to ".join(map(format_value, ends))

    rows = (
        [
            format_decimal(point["time"], 2),
            f"{format_value(point['underlying']['q50'])} ({format_range(point['underlying'], 'q025', 'q975')})",
            format_value(point["q50"]),
            *(format_range(point, *quantiles) for quantiles in _PATIENT_RANGES.values()),
            "Extrapolated" * point["extrapolated"],
        ]
        for point in points
    )
    titles = (AXIS_LABELS[axis], "Population curve (95% interval)", "Median of patients", *_PATIENT_RANGES)
    return create_grid(
        f"{measure['label']} curve", [*(GridColumn(title, class_name="number") for title in titles), "Note"], rows
    )
