"""The layers of every patient's chart: values, forecast, overlay and events. Together they plot any measure."""

import bisect
import itertools
from collections.abc import Collection, Iterable
from typing import Any

from trajecta_dashboard import formatting
from trajecta_dashboard.api_client import Json
from trajecta_dashboard.figures import marks, theme
from trajecta_dashboard.figures.chart_data import ChartData
from trajecta_dashboard.figures.marks import Shape, build_line, get_column
from trajecta_dashboard.figures.theme import BLUE, GREEN, GREY, INK, MUTED, PURPLE, VERMILLION, Figure, Trace, to_rgba

MAX_CAPTION_LENGTH = 36
MAX_MARKERS = 400  # more would overlap, and be slow to draw
CAPTION_ROW_COUNT = 4
_UNFORECAST_MEASURE_REASON = "This measure is not forecast."  # true of every row, and in the headline

# By category of observation: its name in the key, colour, symbol and size.
_STYLES = {
    "home": ("At home", GREY, "circle", 4),
    "measured": ("Measured", INK, "circle", 7),
    "on_iv": ("On IV antibiotics", theme.ORANGE, "diamond", 9),
    "<": ("Below the assay's limit (<)", INK, "triangle-down-open", 9),
    ">": ("Above the assay's limit (>)", INK, "triangle-up-open", 9),
    "post": ("Post-bronchodilator", GREEN, "square-open", 7),
    "unfitted": ("Not used in the forecast", MUTED, "circle-open", 7),
    "excluded": ("Excluded", MUTED, "x", 9),
    "later": ("What followed", VERMILLION, "square", 7),
    "later <": ("What followed, below the limit (<)", VERMILLION, "triangle-down-open", 9),
    "later >": ("What followed, above the limit (>)", VERMILLION, "triangle-up-open", 9),
}


def list_remarks(item: Json) -> list[str]:
    """Return the annotations of one observation, for its hover label or table row."""
    is_own_reason = not item["after_as_of"] and item["not_fitted_reason"] != _UNFORECAST_MEASURE_REASON
    remarks = [
        "Excluded" if item["status"] == "excluded" else is_own_reason and item["not_fitted_reason"],
        item["status"] == "confirmed" and "Confirmed",
        item["after_as_of"] and "Not known to this forecast",
        item["doubt"],
        item["setting"] == "home" and "At home",
        item["position"] and f"Measured {item['position']}",
        item["bronchodilator"] == "post"
        and "bronchodilator" not in (item["not_fitted_reason"] or "")
        and "Post-bronchodilator",
        item["on_iv"] and "On IV antibiotics",
        item["acute_drop"] and "Acute drop",
        item["drop_from_best"] and "Drop from best",
        item["computed_from_l"] and f"Computed from {item['computed_from_l']:g} L",
        item["computed_from_kg"] and f"From {item['computed_from_kg']:.4g} kg and {item['computed_from_cm']:.1f} cm",
        item["percent_predicted"] and f"{formatting.format_decimal(item['percent_predicted'])}% predicted",
        item["equation"],
    ]
    return [remark for remark in remarks if remark]


def format_value_hover(chart: ChartData, item: Json) -> str:
    times: list[Any] = [
        item["date"] and formatting.format_date(item["date"]),
        item["time"] is not None and formatting.format_axis_time(chart.trajectory["axis"], item["time"]),
    ]
    return theme.format_label(
        formatting.format_observation(item, chart.measure),
        ", ".join(filter(None, times)),
        item["sds_text"] and f"{item['sds_text']} SDS ({item['reference']})",
        item["baseline"] and f"Baseline {formatting.format_decimal(item['baseline'])}",
        *list_remarks(item),
    )


def _get_category(observation: Json, is_forecast: bool) -> str:
    if observation["status"] == "excluded":
        return "excluded"
    if observation["setting"] == "home":
        return "home"
    if observation["after_as_of"]:
        return f"later {observation['comparator']}".strip()
    if observation["comparator"]:
        return observation["comparator"]
    if observation["bronchodilator"] == "post":
        return "post"
    if is_forecast and observation["not_fitted_reason"] and observation["time"] is not None:
        return "unfitted"
    return "on_iv" if observation["on_iv"] else "measured"


def build_value_traces(
    chart: ChartData, observations: Iterable[Json] | None = None, y: str = "value", **props: Any
) -> list[Trace]:
    """Plot the field y of observations, by default all, as one trace per category."""
    by_category: dict[str, list[Json]] = {category: [] for category in _STYLES}
    for observation in chart.plotted if observations is None else observations:
        if observation[y] is not None:
            by_category[_get_category(observation, bool(chart.measure["programme"]))].append(observation)
    traces = []
    for category, all_items in by_category.items():
        (name, colour, symbol, size), items = _STYLES[category], marks.decimate_series(all_items, y)
        xy, hover = (get_column(items, "x"), get_column(items, y)), [format_value_hover(chart, item) for item in items]
        if category in ("home", "measured", "later") and len(all_items) > MAX_MARKERS:
            traces.append(build_line(name, *xy, to_rgba(colour, 0.45), width=0.6, hovertext=hover, **props))
        else:
            traces.append(marks.build_markers(name, *xy, colour, symbol, size, hovertext=hover, **props))
    return traces


def _build_smoothed_course(chart: ChartData) -> Trace:
    """The line has a gap at the start of each treatment segment, since each segment has its own curve."""
    starts = get_column(chart.trajectory["segments"], "start")
    past = marks.use_underlying(chart.get_context("past"))
    points: list[Json] = []
    for _, segment in itertools.groupby(past, lambda point: bisect.bisect_left(starts, point["time"]) or 1):
        points += [*segment, {"time": None, "q50": None}]
    return build_line("Smoothed course", get_column(points, "time"), get_column(points, "q50"), BLUE, width=1.25)


def build_forecast_traces(chart: ChartData) -> list[Trace]:
    axis = chart.trajectory["axis"]
    traces = [_build_smoothed_course(chart), *marks.build_fan(chart.points, axis, chart.format_estimate)]
    if points := chart.overlay_points:
        name, times = formatting.get_model_label(chart.overlay["forecast"]["model"]), get_column(points, "time")
        hover = [marks.format_point_hover(name, point, axis, chart.format_estimate) for point in points]
        traces.append(build_line(name, times, get_column(points, "q50"), PURPLE, "dash", 2.5, hovertext=hover))
        if points[0]["q025"] is not None:
            edges = [*get_column(points, "q025"), None, *get_column(points, "q975")]
            traces.append(build_line("Its 95% band", [*times, None, *times], edges, PURPLE, "dot", 1.25))
    if points := chart.what_if_points:
        name = f"If {' and '.join(item['label'] for item in chart.what_if['what_ifs'] if item['assumed'])}"
        hover = [marks.format_point_hover(name, point, axis, chart.format_estimate) for point in points]
        times = get_column(points, "time")
        edges = [*get_column(points, "q025"), None, *get_column(points, "q975")]
        traces.append(build_line(name, times, get_column(points, "q50"), GREEN, "dash", 2.5, hovertext=hover))
        traces.append(build_line("95% band of the what-if", [*times, None, *times], edges, GREEN, "dot", 1.25))
    return traces


def build_timeline_shapes(
    chart: ChartData, hidden_kinds: Collection[str] = (), drug_kinds: Collection[str] = ()
) -> list[Shape]:
    """Mark events, the present and extrapolated times. An event of drug_kinds is captioned with its detail."""
    if chart.time_range is None:
        return []
    (first, last), trajectory = chart.time_range, chart.trajectory
    shapes = marks.build_extrapolation_periods(chart.points)
    events = [
        event
        for event in trajectory["events"]
        if event["kind"] not in hidden_kinds and event["start"] is not None and event["start"] <= last
        if event["stop"] is None or event["stop"] >= first
    ]
    for index, event in enumerate(events):
        text = (event["kind"] in drug_kinds and event["detail"]) or event["label"]
        text = text if len(text) <= MAX_CAPTION_LENGTH else f"{text[: MAX_CAPTION_LENGTH - 1]}…"
        start, height = max(event["start"], first), 0.96 - 0.04 * (index % CAPTION_ROW_COUNT)
        side = "left" if start < (first + last) / 2 else "right"
        caption = text if start > first else f"{text} (earlier)"
        shapes.append(marks.build_time_line(caption, start, GREEN, height, "dash", side))
        if event["stop"] is not None:
            stop = min(event["stop"], last)
            shapes.append(marks.build_period("Treatment, from start to stop", start, stop, GREEN, 0.07))
    if trajectory["as_of"] is not None:
        shapes.append(marks.build_time_line("Forecast made here", trajectory["as_of"], VERMILLION, side="center"))
    elif chart.points and chart.points[0]["date"] and trajectory["forecast"]["now"] is not None:
        shapes.append(marks.build_time_line("Today", trajectory["forecast"]["now"], side="center"))
    return shapes


def build_time_axis(chart: ChartData, **settings: Any) -> dict[str, Any]:
    if chart.has_date_axis:
        return theme.build_axis("Date", type="date", showgrid=False, **settings)
    title = formatting.AXIS_LABELS[chart.trajectory["axis"]]
    return theme.build_axis(title, range=chart.time_range, showgrid=False, **settings)


def build_population_traces(chart: ChartData) -> list[Trace]:
    if chart.time_range is None:
        return []
    # A margin of one year takes the curve to the plot's edge without stretching the y axis.
    first, last = chart.time_range
    points = [point for point in chart.get_context("population") if first - 1 <= point["time"] <= last + 1]
    medians = get_column(marks.use_underlying(points), "q50")
    return [
        marks.build_band("Middle 80% of patients", points, "q10", "q90", to_rgba(GREY, 0.11)),
        build_line("Population curve", get_column(points, "time"), medians, GREY, "dash", 1.5),
    ]


def build_default_figure(chart: ChartData) -> Figure:
    ticks = {"tickvals": [0, 1], "ticktext": ["No", "Yes"], "range": [-0.1, 1.1]} if chart.measure["yes_or_no"] else {}
    y_axis = theme.build_axis(formatting.format_measure_label(chart.measure), **ticks)
    traces = [*build_forecast_traces(chart), *build_value_traces(chart)]
    return theme.build_figure(traces, build_time_axis(chart), [(1, y_axis)], shapes=build_timeline_shapes(chart))
