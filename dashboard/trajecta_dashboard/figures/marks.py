"""Plotly traces and shapes. One that has a name appears in the chart's key."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from trajecta_dashboard.api_client import Json
from trajecta_dashboard.figures.theme import BLUE, MUTED, PURPLE, Trace, format_label, to_rgba
from trajecta_dashboard.formatting import format_axis_time, format_date

BANDS = (("95%", "q025", "q975"), ("80%", "q10", "q90"), ("50%", "q25", "q75"))
_BAND_OPACITY = 0.15
DECIMATION_BIN_COUNT = 1000  # about one for each pixel of a chart's width
MAX_UNDECIMATED_POINTS = 4 * DECIMATION_BIN_COUNT

Shape = dict[str, Any]
type Numbers = Iterable[float | None]
type NumberFormatter = Callable[[float | None], str]


def build_line(
    name: str | None, x: Numbers, y: Numbers, colour: str, dash: str = "solid", width: float = 2, **props: Any
) -> Trace:
    style = {"line": {"color": colour, "dash": dash, "width": width}}
    hover = {"hoverinfo": "text" if "hovertext" in props else "skip"}
    return {"type": "scatter", "mode": "lines", "name": name, "x": list(x), "y": list(y), **style, **hover, **props}


def build_markers(
    name: str | None, x: Iterable[Any], y: Numbers, colour: str, symbol: str = "circle", size: float = 7, **props: Any
) -> Trace:
    outline = {"width": 1.5 if symbol.endswith("open") else 0.75, "color": "#fff"}
    style = {"marker": {"color": colour, "symbol": symbol, "size": size, "line": outline}, "hoverinfo": "text"}
    return {"type": "scatter", "mode": "markers", "name": name, "x": list(x), "y": list(y), **style, **props}


def build_band(name: str | None, points: Sequence[Json], lower: str, upper: str, fill: str, **props: Any) -> Trace:
    """lower and upper are the names of two quantiles of points."""
    known = [point for point in points if point[lower] is not None and point[upper] is not None]
    times, edges = get_column(known, "time"), get_column(known, upper) + get_column(reversed(known), lower)
    return build_line(name, times + times[::-1], edges, fill, width=0, fill="toself", fillcolor=fill, **props)


def get_column(rows: Iterable[Json], name: str) -> list[Any]:
    return [row[name] for row in rows]


def decimate_series(rows: list[Json], name: str) -> list[Json]:
    """Reduce a long series, sorted by `x`, to the rows with the extremes of field name in each bin of `x`.

    The first and last rows are kept, and a row of each gap, where the field is None. On a date axis a bin is a day.
    """
    if len(rows) <= MAX_UNDECIMATED_POINTS:
        return rows
    keys = get_column(rows, "x")
    if not isinstance(keys[0], str) and (bin_width := (keys[-1] - keys[0]) / DECIMATION_BIN_COUNT):
        keys = [x // bin_width for x in keys]
    values, indices = get_column(rows, name), {0, len(rows) - 1}
    for (_, is_missing), group in itertools.groupby(range(len(rows)), lambda i: (keys[i], values[i] is None)):
        run = list(group)
        indices.update(run[:1] if is_missing else (min(run, key=values.__getitem__), max(run, key=values.__getitem__)))
    return [rows[index] for index in sorted(indices)]


def use_underlying(points: Iterable[Json]) -> list[Json]:
    """Return points with the quantiles of the underlying level in place of those of a measurement."""
    return [point | point["underlying"] for point in points]


def format_interval(lower: str, upper: str) -> str:
    """Join the formatted ends of an interval. One that is wholly below a detection limit is that limit."""
    return lower if lower == upper and lower.startswith("<") else f"{lower} to {upper}"


def format_point_hover(title: str, point: Json, axis: str, format_number: NumberFormatter) -> str:
    intervals = [
        f"{name}: {format_interval(format_number(point[lower]), format_number(point[upper]))}"
        for name, lower, upper in BANDS[::-1]
        if point[lower] is not None
    ]
    time = ", ".join(
        filter(None, [point["date"] and format_date(point["date"]), format_axis_time(axis, point["time"])])
    )
    remark = "Extrapolated" if point["extrapolated"] else None
    return format_label(f"{title}: {format_number(point['q50'])}", time, *intervals, remark)


def build_fan(
    points: Sequence[Json], axis: str, format_number: NumberFormatter, title: str = "Forecast", **props: Any
) -> list[Trace]:
    """Return the 95%, 80% and 50% bands, and the median."""
    traces = []
    for depth, (name, lower, upper) in enumerate(BANDS, 1):
        # Each band overlaps the wider ones, and the key shows their combined colour, which is stored in `meta`.
        combined = to_rgba(BLUE, round(1 - (1 - _BAND_OPACITY) ** depth, 2))
        fill = to_rgba(BLUE, _BAND_OPACITY)
        traces.append(build_band(f"{name} band", points, lower, upper, fill, meta=combined, **props))
    hover = [format_point_hover(title, point, axis, format_number) for point in points]
    times, medians = get_column(points, "time"), get_column(points, "q50")
    return [*traces, build_line(title, times, medians, BLUE, width=2.5, hovertext=hover, **props)]


def _build_caption(text: str, position: str, colour: str, **props: Any) -> dict[str, Any]:
    font = {"size": 11, "color": colour}
    return {"text": format_label(text), "textposition": position, "textangle": 0, "font": font, **props}


def build_period(name: str | None, start: float, stop: float, colour: str, opacity: float = 0.2) -> Shape:
    """Shade the times from start to stop in all panels."""
    box = {"type": "rect", "x0": start, "x1": stop, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    fill = to_rgba(colour, opacity)
    # The outline keeps a period of one day visible.
    return {**box, "name": name, "fillcolor": fill, "line": {"width": 1, "color": fill}}


def build_time_line(
    text: str, time: float, colour: str = MUTED, height: float = 1.0, dash: str = "dot", side: str = "left"
) -> Shape:
    line = {"type": "line", "x0": time, "x1": time, "yref": "paper", "y0": 0, "y1": height}
    caption = _build_caption(text, "end", colour, xanchor=side, yanchor="bottom", padding=2)
    return {**line, "line": {"color": colour, "width": 1.25, "dash": dash}, "label": caption}


def build_level_line(text: str, value: float, colour: str = MUTED, panel: str = "y") -> Shape:
    line = {"type": "line", "xref": "x domain", "x0": 0, "x1": 1, "yref": panel, "y0": value, "y1": value}
    caption = _build_caption(text, "start", colour, xanchor="left", yanchor="bottom")
    return {**line, "line": {"color": colour, "width": 1, "dash": "dash"}, "label": caption}


def build_extrapolation_periods(points: Sequence[Json]) -> list[Shape]:
    groups = itertools.groupby(points, lambda point: point["extrapolated"])
    runs = [get_column(run, "time") for is_extrapolated, run in groups if is_extrapolated]
    name = "Extrapolated: few patients reached this time"
    return [build_period(name, times[0], times[-1], PURPLE, 0.08) for times in runs]
