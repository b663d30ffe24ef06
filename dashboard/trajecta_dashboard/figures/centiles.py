"""The layers of a centile chart: the reference's lines, and panels of SDS or velocity below it."""

from itertools import pairwise
from typing import Any

from trajecta_dashboard.figures import trajectory
from trajecta_dashboard.figures.chart_data import ChartData
from trajecta_dashboard.figures.marks import build_line, decimate_series, get_column
from trajecta_dashboard.figures.theme import GREY, INK, MUTED, Trace, build_axis, to_rgba

MIN_LABEL_GAP = 0.04
MIN_SDS_AXIS_SPAN = 1.5  # so that a small change does not fill the panel


def build_sds_axis(scores: list[float], title: str = "SDS") -> dict[str, Any]:
    middle, span = (max(scores) + min(scores)) / 2, max(MIN_SDS_AXIS_SPAN, 1.4 * (max(scores) - min(scores)))
    return build_axis(title, range=[middle - span / 2, middle + span / 2], nticks=5)


def build_panel_traces(chart: ChartData, field: str, y_axis: str) -> list[Trace]:
    """Return a line through field of the observations in use, then the markers of all observations."""
    used = [item for item in chart.plotted if item[field] is not None and item["status"] != "excluded"]
    used = decimate_series(used, field)
    line = build_line(None, get_column(used, "x"), get_column(used, field), to_rgba(INK, 0.4), width=1, yaxis=y_axis)
    return [line, *trajectory.build_value_traces(chart, y=field, yaxis=y_axis)]


def build_centile_traces(chart: ChartData) -> list[Trace]:
    if not (centiles := chart.get_context("centiles")) or chart.time_range is None:
        return []
    first, last = chart.time_range
    indices = [index for index, time in enumerate(centiles["times"]) if first <= time <= last]
    times = [centiles["times"][index] for index in indices]
    name = f"{' then '.join(dict.fromkeys(centiles['references'][index] for index in indices))} centiles"
    text_style = {"textposition": "middle right", "textfont": {"size": 11, "color": MUTED}, "cliponaxis": False}
    # A label needs this much of the range of all values to itself, or else only every third line has one.
    ends = [curve["values"][indices[-1]] for curve in centiles["curves"]] if indices else []
    values = [
        *ends,
        *(centiles["curves"][0]["values"][index] for index in indices[:1]),
        *get_column(chart.plotted, "value"),
    ]
    min_gap = min((upper - lower for lower, upper in pairwise(ends)), default=0)
    label_step = 1 if not ends or min_gap >= MIN_LABEL_GAP * (max(values) - min(values)) else 3
    traces = []
    for position, curve in enumerate(centiles["curves"]):
        values = [curve["values"][index] for index in indices]
        trace = build_line(name, times, values, to_rgba(GREY, 0.6), width=1.5 if curve["sds"] == 0 else 0.8)
        labels = [""] * (len(times) - 1) + ["" if position % label_step else f"{curve['centile']:.3g}"]
        traces.append(trace | {"mode": "lines+text", "text": labels, **text_style})
    return traces
