"""FEV1 over the population curve, with the probability of an exacerbation on the same time axis."""

from collections.abc import Iterator

from trajecta_dashboard.figures import marks, trajectory
from trajecta_dashboard.figures.chart_data import ChartData
from trajecta_dashboard.figures.marks import build_line, build_markers, get_column
from trajecta_dashboard.figures.theme import (
    BLUE,
    INK,
    ORANGE,
    VERMILLION,
    Figure,
    Trace,
    build_axis,
    build_figure,
    format_label,
)
from trajecta_dashboard.formatting import format_decimal, format_measure_label, format_probability, format_reported_time
from trajecta_dashboard.programmes import infection
from trajecta_dashboard.programmes.nutrition import describe_nutrition_concern
from trajecta_dashboard.programmes.panels import (
    KeyFigure,
    MeasurePanels,
    ProgrammePanels,
    describe_latest_value,
    format_estimate_interval,
    format_latest_value,
)
from trajecta_dashboard.programmes.risk_factors import list_risk_factor_figures

MIN_RISK_AXIS_TOP = 0.25  # so that a low probability does not fill the panel
MAX_RINGED_IN_LONG_SERIES = 20


def build_fev1_figure(chart: ChartData) -> Figure:
    traces = [
        *trajectory.build_population_traces(chart),
        *trajectory.build_forecast_traces(chart),
        _build_baseline(chart),
        _build_drop_rings(chart),
        *trajectory.build_value_traces(chart),
    ]
    panels = [(3.0, build_axis(format_measure_label(chart.measure)))]
    risk_traces, top = _build_risk_traces(chart)
    if any(trace["x"] for trace in risk_traces):
        traces += risk_traces
        panels.append((1.1, build_axis("Exacerbation\nat a visit", range=[0, 1.1 * top], nticks=5, tickformat=".0%")))
    culture_traces, culture_axis = infection.build_culture_panel(chart, f"y{len(panels) + 1}")
    if row_count := len(culture_axis["tickvals"]):
        traces += culture_traces
        panels.append((row_count * infection.ROW_HEIGHT, culture_axis))
    return build_figure(traces, trajectory.build_time_axis(chart), panels, shapes=infection.build_course_shapes(chart))


def _build_unforecast_figure(chart: ChartData) -> Figure:
    panels, shapes = [(1.0, build_axis(format_measure_label(chart.measure)))], infection.build_course_shapes(chart)
    return build_figure(trajectory.build_value_traces(chart), trajectory.build_time_axis(chart), panels, shapes=shapes)


def _build_drop_rings(chart: ChartData) -> Trace:
    name, candidates = "Drop", [item for item in chart.plotted if item["setting"] != "home"]
    if len(candidates) > trajectory.MAX_MARKERS:
        name = f"Drop, among the latest {MAX_RINGED_IN_LONG_SERIES} values"
        candidates = candidates[-MAX_RINGED_IN_LONG_SERIES:]
    drops = [item for item in candidates if item["acute_drop"] or item["drop_from_best"]]
    xy = get_column(drops, "x"), get_column(drops, "value")
    return build_markers(name, *xy, VERMILLION, "circle-open", 16, hoverinfo="skip")


def _build_baseline(chart: ChartData) -> Trace:
    """Each value's baseline is drawn as a step from the previous visit."""
    used = [item for item in chart.plotted if item["status"] != "excluded" and not item["after_as_of"]]
    used = [item for item in used if item["baseline"] is not None or item["bronchodilator"] != "post"]
    used = marks.decimate_series([item for item in used if item["setting"] != "home"], "baseline")
    times = get_column(used, "x") if any(item["baseline"] is not None for item in used) else []
    trace = build_line("Baseline", times, get_column(used, "baseline"), INK, "dot", 1)
    trace["line"]["shape"] = "vh"
    return trace


def _build_risk_traces(chart: ChartData) -> tuple[list[Trace], float]:
    """Return the lower panel's traces, and the y position of the markers of visits with an exacerbation."""
    if chart.has_date_axis:
        return [], 1
    points = chart.select_band(chart.risk_panel["points"])
    # The last past point has the time of the first forecast point, which also allows for an ongoing episode.
    past = chart.risk_panel["past"][:-1]
    probabilities = filter(None, [*get_column(past, "q50"), *get_column(points, "q975")])
    top = min(1, 1.2 * max([MIN_RISK_AXIS_TOP, *probabilities]))
    visits = [item for item in chart.risk_panel["yes"] if item["time"] is not None]
    hover = [format_label("Exacerbation", format_reported_time(item)) for item in visits]
    xy = get_column(visits, "time"), [top] * len(visits)
    return [
        build_line(None, get_column(past, "time"), get_column(past, "q50"), BLUE, width=1.25, yaxis="y2"),
        *marks.build_fan(points, chart.trajectory["axis"], format_probability, yaxis="y2"),
        build_markers("Visit with an exacerbation", *xy, ORANGE, "triangle-up", 10, hovertext=hover, yaxis="y2"),
    ], top


def _describe_state(chart: ChartData) -> str:
    latest = chart.trajectory["latest"]
    sentence = describe_latest_value(chart)
    # The previous value may have been low too, so a drop is stated against the baseline.
    if latest["acute_drop"]:
        fall, baseline = format_decimal(latest["fall_percent"]), format_decimal(latest["baseline"])
        sentence = f"{format_latest_value(chart)}, {fall}% below its baseline of {baseline}."
    sentence += " It was measured during an exacerbation or IV course." if latest["on_iv"] else ""
    if home_fall := chart.trajectory["home_fall_percent"]:
        sentence += f" Home readings have since fallen to {format_decimal(home_fall, 0)}% below their usual level."
    return sentence + describe_nutrition_concern(chart)


def _get_trend(chart: ChartData) -> KeyFigure | None:
    slope, decline = chart.estimates.get("slope_per_year"), chart.trajectory["sustained_decline_per_year"]
    slope_text, latest = slope and format_decimal(slope["median"], signed=True), chart.trajectory["latest"]
    if decline is not None and (slope is None or decline < slope["median"]):
        detail = slope and f"The forecast assumes only {slope_text}"
        return KeyFigure("Measured trend", f"{format_decimal(decline, signed=True)} points a year", detail)
    if latest and latest["acute_drop"]:
        change = format_decimal(-latest["fall_percent"], signed=True)
        return KeyFigure("Change from baseline", f"{change}%", "At the latest test")
    if slope is None:
        return None
    # With one visit, the model's slope is the population's.
    if len({item["time"] for item in chart.plotted if item["fitted"]}) < 2:
        return KeyFigure("Trend", "Not assessable", "It needs values from two days")
    return KeyFigure("Underlying trend", f"{slope_text} points a year", format_estimate_interval(slope, signed=True))


def _list_bronchodilator_figures(chart: ChartData) -> Iterator[KeyFigure]:
    """Yield the change at the latest clinic test, if it has a value before and after a bronchodilator."""
    if (latest := chart.trajectory["latest"]) is None:
        return
    values: dict[bool, list[float]] = {False: [], True: []}
    for item in chart.list_observations(at_home=False):
        if (item["date"], item["time"]) == (latest["date"], latest["time"]) and item["status"] != "excluded":
            values[item["bronchodilator"] == "post"].append(item["value"])
    if all(values.values()):
        change, is_percent = max(values[True]) - max(values[False]), chart.measure["unit"].startswith("%")
        text = f"{format_decimal(change, 1 if is_percent else 2, signed=True)} {'points' if is_percent else 'L'}"
        yield KeyFigure("After a bronchodilator", text, "At the latest test")


def _list_key_figures(chart: ChartData) -> Iterator[KeyFigure]:
    if (baseline := chart.trajectory["baseline"]) is not None:
        label = "Baseline for the next test" if chart.points else "Baseline"
        yield KeyFigure(label, f"{format_decimal(baseline)}% predicted")
    if trend := _get_trend(chart):
        yield trend
    if reason := chart.risk_panel["no_risk_reason"]:
        yield KeyFigure("Risk of an exacerbation", "Not assessable", reason)
    elif risks := chart.risk_panel["chances"]:
        risk_3m, risk_6m, risk_12m = (format_probability(risks[f"episode_{months}m"]) for months in (3, 6, 12))
        yield KeyFigure("New exacerbation in 12 months", risk_12m, f"{risk_3m} in 3 months, {risk_6m} in 6 months")
    yield from infection.list_pseudomonas_figures(chart)
    yield from _list_bronchodilator_figures(chart)
    if chart.risk_panel["chances"] and not reason:
        yield from list_risk_factor_figures(chart)


def _list_footnotes(chart: ChartData) -> Iterator[str]:
    if chart.risk_panel["points"]:
        yield "The second panel is the chance that a scheduled visit finds an exacerbation, not that a new one starts."
    yield from infection.list_culture_footnotes(chart)


PANELS = ProgrammePanels(
    diagnosis="Cystic fibrosis",
    header_fields=("genotype",),
    measures={
        "fev1_pct": MeasurePanels(
            build_figure=build_fev1_figure,
            chart_height_px=530,
            source_measures=("fev1_l",),
            describe_state=_describe_state,
            list_key_figures=_list_key_figures,
            list_footnotes=_list_footnotes,
            value_columns={"Baseline": lambda observation: format_decimal(observation["baseline"])},
            risk_title="Chance of an exacerbation at a visit",
        ),
        **dict.fromkeys(
            ("fev1_l", "fvc_pct", "fvc_l", "lci"),
            MeasurePanels(build_figure=_build_unforecast_figure, list_key_figures=_list_bronchodilator_figures),
        ),
        "culture": infection.CULTURE_PANELS,
    },
)
