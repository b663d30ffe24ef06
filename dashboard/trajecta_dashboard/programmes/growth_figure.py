"""Height on the reference's centiles, with maturity on it, SDS and velocity below it and adult heights beside it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from trajecta_dashboard.api_client import Json
from trajecta_dashboard.figures import trajectory
from trajecta_dashboard.figures.centiles import build_centile_traces, build_panel_traces, build_sds_axis
from trajecta_dashboard.figures.chart_data import ChartData
from trajecta_dashboard.figures.gestation import plot_at_corrected_ages
from trajecta_dashboard.figures.marks import build_band, build_level_line, build_line, build_markers, get_column
from trajecta_dashboard.figures.theme import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    Figure,
    Trace,
    build_axis,
    build_figure,
    format_label,
    to_rgba,
)
from trajecta_dashboard.formatting import format_decimal, format_measure_label

MIN_ADULT_MARKER_AGE_YEARS = 2  # an adult height on the axis would flatten an infant's chart


def get_readings(chart: ChartData, name: str) -> list[Json]:
    readings: list[Json] = (chart.trajectory["growth_readings"] or {}).get(name, [])
    return readings


def build_height_figure(chart: ChartData) -> Figure:
    bone_ages = [item for item in get_readings(chart, "bone_ages") if item["height_cm"]]
    chart = replace(chart, extra_times=get_column(bone_ages, "value"))
    is_infant = bool(chart.plotted) and (chart.plotted[-1]["time"] or math.inf) < MIN_ADULT_MARKER_AGE_YEARS
    adult_markers = {} if is_infant else dict(_iter_adult_height_markers(chart))
    traces = [
        *build_centile_traces(chart),
        *trajectory.build_forecast_traces(chart),
        *_build_bone_age_traces(bone_ages),
        _build_stage_markers(chart),
        *trajectory.build_value_traces(chart),
        *(marker | {"x": [index]} for index, marker in enumerate(adult_markers.values())),
    ]
    panels = [(3.6, build_axis(format_measure_label(chart.measure)))]
    layout: dict[str, Any] = {"shapes": trajectory.build_timeline_shapes(chart)}
    if scores := [item["sds"] for item in chart.plotted if item["sds"] is not None]:
        if (target_sds := (chart.trajectory["target_height"] or {}).get("sds")) is not None:
            # The second value leaves room for the label above the line.
            scores += [target_sds, target_sds + max(target_sds - min(scores), 2) / 4]
            layout["shapes"].append(build_level_line("Mid-parental", target_sds, GREEN, "y2"))
        panels.append((1, build_sds_axis(scores)))
        traces += build_panel_traces(chart, "sds", "y2")
    if any(value is not None for value in get_column(chart.plotted, "velocity_cm_per_year")):
        velocity_traces = _build_velocity_traces(chart, f"y{len(panels) + 1}")
        values = [value for trace in velocity_traces for value in trace["y"]]
        limits = [min(0, 1.1 * min(values)), max(1, 1.1 * max(values))]
        panels.append((1.2, build_axis("Velocity\n(cm a year)", range=limits, nticks=4)))
        traces += velocity_traces
    width = 0.065 * max(len(adult_markers), 2) if adult_markers else 0
    if adult_markers:
        positions = list(range(len(adult_markers)))
        ticks = {"tickvals": positions, "ticktext": list(adult_markers), "range": [-0.5, len(positions) - 0.5]}
        options = {"anchor": "y", "showgrid": False, "tickangle": 0, "fixedrange": True}
        layout["xaxis2"] = build_axis("", domain=[1 - width, 1], **options, **ticks)
    # The centiles' labels are in the gap on the right.
    x_axis = trajectory.build_time_axis(chart, domain=[0, 0.97 - width])
    return plot_at_corrected_ages(
        build_figure(traces, x_axis, panels, **layout), chart.trajectory["gestational_correction_years"]
    )


def _build_bone_age_traces(bone_ages: list[Json]) -> list[Trace]:
    """Plot each height again at its bone age, joined to the height at its age."""
    links_x = [x for item in bone_ages for x in (item["time"], item["value"], None)]
    links_y = [y for item in bone_ages for y in (item["height_cm"], item["height_cm"], None)]
    hover = [format_label(f"Bone age {item['value']:.1f} at age {item['time']:.1f}") for item in bone_ages]
    xy = get_column(bone_ages, "value"), get_column(bone_ages, "height_cm")
    return [
        build_line(None, links_x, links_y, ORANGE, "dot", 1),
        build_markers("Height at bone age", *xy, ORANGE, "square-open", 8, hovertext=hover),
    ]


def _build_stage_markers(chart: ChartData) -> Trace:
    """Ring the height at which each pubertal stage was first seen."""
    readings = [item for item in get_readings(chart, "tanner_stages") if item["height_cm"] and item["value"] > 1]
    firsts = list({item["value"]: item for item in reversed(readings)}.values())
    labels: dict[str, Any] = {"text": [f"T{item['value']:g}" for item in firsts], "textposition": "top left"}
    hover = [format_label(f"Tanner stage {item['value']:g} at age {item['time']:.1f}") for item in firsts]
    xy = get_column(firsts, "time"), get_column(firsts, "height_cm")
    markers = build_markers("Tanner stage first seen", *xy, PURPLE, "circle-open", 14, hovertext=hover, **labels)
    return markers | {"mode": "markers+text", "textfont": {"size": 11, "color": PURPLE}}


def _build_velocity_traces(chart: ChartData, y_axis: str) -> list[Trace]:
    line, *markers = build_panel_traces(chart, "velocity_cm_per_year", y_axis)
    traces = [line, *(item | {"hovertext": [f"{format_decimal(y)} cm a year" for y in item["y"]]} for item in markers)]
    if not (reference := (chart.get_context("centiles") or {}).get("velocity")):
        return traces
    points = [
        dict(zip(("time", "lower", "upper"), row, strict=True))
        for row in zip(reference["times"], reference["lower"], reference["upper"], strict=True)
    ]
    name = "Velocity of healthy children, centiles 3 to 97"
    band = build_band(name, points, "lower", "upper", to_rgba(GREY, 0.14), yaxis=y_axis)
    return [band, build_line(None, reference["times"], reference["median"], GREY, width=1, yaxis=y_axis), *traces]


def _build_range_marker(name: str, heights_cm: list[float], colour: str, symbol: str) -> Trace:
    middle, lower, upper = heights_cm
    hover = [format_label(name, f"{middle:.1f} cm ({lower:.1f} to {upper:.1f})")]
    bar = {"type": "data", "array": [upper - middle], "arrayminus": [middle - lower], "color": colour, "width": 4}
    return build_markers(name, [], [middle], colour, symbol, 10, xaxis="x2", error_y=bar, hovertext=hover)


def _iter_adult_height_markers(chart: ChartData) -> Iterator[tuple[str, Trace]]:
    """Yield each marker with the label of its column."""
    if target := chart.trajectory["target_height"]:
        heights_cm = [target["height_cm"], target["lower_cm"], target["upper_cm"]]
        yield "Target", _build_range_marker("Target height and range", heights_cm, GREEN, "square")
    what_if_estimates = ((chart.what_if or {}).get("forecast") or {}).get("estimates", {})
    for label, name, estimates, colour in (
        ("Adult", "Adult height, 95% interval", chart.estimates, BLUE),
        ("What if", "Adult height of the what-if", what_if_estimates, GREEN),
    ):
        if (adult := estimates.get("adult_height_cm")) and None not in adult.values():
            yield label, _build_range_marker(name, [adult["median"], adult["lower"], adult["upper"]], colour, "diamond")
