"""Load the chart that a query selects, and lay out its headline, key figures, controls, warnings and footnotes."""

from collections.abc import Iterator, Mapping

from dash import html

from trajecta_dashboard import formatting
from trajecta_dashboard.api_client import Json, build_url
from trajecta_dashboard.components.chart import create_chart
from trajecta_dashboard.components.content import Content, create_link, create_message, flatten_content
from trajecta_dashboard.components.fields import create_dropdown, create_query_controls
from trajecta_dashboard.components.patient_header import build_patient_url, list_charts
from trajecta_dashboard.context import PageRequest, UserContext
from trajecta_dashboard.figures.chart_data import ChartData
from trajecta_dashboard.pages.patient.findings import list_findings
from trajecta_dashboard.programmes.panels import KeyFigure
from trajecta_dashboard.programmes.registry import get_measure_panels

MAX_RECENT_AS_OF_OPTIONS = 50  # earlier visits are sampled evenly, to about as many again
MAX_NARROW_DETAIL_LENGTH = 75  # a key figure with a longer detail takes a row of its own
_HORIZON_YEARS = (0.5, 1, 2, 3, 5, 10)
_BANDS = {"": "Next measurement", "underlying": "Underlying level"}
_VERDICTS = {"as_forecast": "As forecast", "changed": "Changed", "not_assessable": "Not assessable"}


def load_chart(context: UserContext, patient: Json, query: Mapping[str, str]) -> ChartData | None:
    """Return None if query names no measure and the patient has no chart."""
    name = query.get("measure") or next(iter(list_charts(context, patient)), None)
    if name is None:
        return None
    # The API rejects an unknown measure.
    name = context.measures[name]["chart"] if name in context.measures else name
    segments = "patients", patient["patient_id"], "trajectories", name
    options = {"horizon_years": query.get("horizon"), "as_of": query.get("as_of")}
    trajectory = context.api.get_json(*segments, **options, context="true")
    # A measure that could not be computed, for lack of a height or the sex, is replaced by its source.
    sources = [item for item in get_measure_panels(name).source_measures if item in patient["measures"]]
    if sources and not trajectory["observations"] and not query.get("measure"):
        return load_chart(context, patient, {"measure": sources[0]})
    overlay = context.api.get_json(*segments, **options, model=query["compare"]) if "compare" in query else None
    is_underlying, is_linear = query.get("band") == "underlying", query.get("scale") == "linear"
    what_if = None
    if (key := query.get("what_if", "")) in (choices := _index_what_ifs(trajectory)):
        changes = [(item["parameter"], item["kind"]) for item in choices[key]]
        parameters = {parameter: [kind for other, kind in changes if other == parameter] for parameter, _ in changes}
        what_if = context.api.get_json(*segments, **options, **parameters, context="true")
    return ChartData(context.measures[name], trajectory, overlay, is_underlying, is_linear, what_if)


def _index_what_ifs(trajectory: Json) -> dict[str, list[Json]]:
    """Return each change of treatment, and all the starts together, by their value in the page's query."""
    starts = [item for item in trajectory["what_ifs"] if item["parameter"] == "start_treatment"]
    groups = [*([item] for item in trajectory["what_ifs"]), starts] if trajectory["forecast"] else []
    return {".".join(f"{item['parameter']}-{item['kind']}" for item in group): group for group in groups if group}


def _list_what_if_options(chart: ChartData) -> dict[str, str]:
    groups = _index_what_ifs(chart.trajectory)
    labels = {key: " and ".join(item["label"] for item in group) for key, group in groups.items()}
    return {key: label[0].upper() + label[1:] for key, label in labels.items()}


def _describe_as_of(chart: ChartData) -> str:
    as_of = chart.trajectory["as_of"]
    visit = next((item for item in chart.plotted if item["time"] == as_of), None)
    return (
        formatting.format_reported_time(visit)
        if visit
        else formatting.format_axis_time(chart.trajectory["axis"], as_of)
    )


def create_headline(chart: ChartData, present_url: str | None = None) -> html.Div:
    """State the latest value and its change, then the forecast. present_url is the page without `as_of`."""
    trajectory, notice = chart.trajectory, None
    if trajectory["as_of"] is not None:
        text = f"This is the forecast as of {_describe_as_of(chart)}, made without what followed. "
        notice = create_message([text, present_url and create_link("Back to now", present_url)])
    state = trajectory["latest"] and get_measure_panels(chart.measure["name"]).describe_state(chart)
    if trajectory["forecast"] and not state:
        state = f"There is no {chart.measure['label']} value, so this forecast is of similar patients."
    expectation = formatting.format_dates_in_text(trajectory["summary"])
    lines = state and html.P(state, className="current-state"), html.P(expectation, className="expectation")
    return html.Div(flatten_content(notice, lines), className="summary")


def create_key_figures(chart: ChartData, assessment: Json) -> Content:
    figures = []
    # A text is too long for a key figure, and is in the headline.
    if (latest := chart.trajectory["latest"]) and not chart.measure["is_text"]:
        stage = ", post-bronchodilator" if latest["bronchodilator"] == "post" else ""
        stage += ", at home" if latest["setting"] == "home" else ""
        value = formatting.format_observation(latest, chart.measure)
        figures.append(KeyFigure("Latest value", value, formatting.format_reported_time(latest) + stage))
    figures += get_measure_panels(chart.measure["name"]).list_key_figures(chart)
    entries = [
        html.Div(
            flatten_content(
                html.Dt(label), html.Dd(value, className="big"), detail and html.Dd(detail, className="hint")
            ),
            className="wide" if len(detail or "") > MAX_NARROW_DETAIL_LENGTH else None,
        )
        for label, value, detail in figures
    ]
    verdict = (chart.trajectory["forecast"] or {}).get("verdict")
    reasons = [finding["reason"] for programme in assessment["programmes"] for finding in programme["findings"]]
    # A rule may report the same comparison.
    if verdict and not any(verdict["reason"] in reason for reason in reasons):
        is_flagged = verdict["outcome"] == "as_forecast" and list_findings(assessment, "raised")
        caution = " That does not lessen any flag." if is_flagged else ""
        text = [html.Strong(f"{_VERDICTS[verdict['outcome']]}. "), verdict["reason"] + caution]
        entries.append(html.Div([html.Dt("Against the earlier forecast"), html.Dd(text)], className="verdict"))
    return entries and html.Dl(entries, className="headlines")


def create_patient_chart(chart: ChartData, height_px: int | None = None) -> html.Figure | None:
    panels = get_measure_panels(chart.measure["name"])
    figure = panels.build_figure(chart)
    description = f"Chart of {chart.measure['label']}. The tables below hold its numbers."
    return create_chart(figure, description, height_px or panels.chart_height_px) if figure["data"] else None


def _list_as_of_options(chart: ChartData, selected: str | None) -> dict[str, str]:
    visits = [item for item in reversed(chart.plotted) if item["time"] is not None and item["setting"] != "home"]
    recent, earlier = visits[:MAX_RECENT_AS_OF_OPTIONS], visits[MAX_RECENT_AS_OF_OPTIONS:]
    sample = recent + earlier[:: len(visits) // MAX_RECENT_AS_OF_OPTIONS or 1]
    options = {"": "Now"} | {
        item["date"] or repr(item["time"]): formatting.format_reported_time(item) for item in sample
    }
    if selected and selected not in options:
        options[selected] = _describe_as_of(chart) if chart.trajectory["as_of"] is not None else selected
    return options


def _list_horizon_options(request: PageRequest, chart: ChartData) -> dict[str, str]:
    """The first option is the default, which some diagnoses shorten."""
    selected, default_label = request.query.get("horizon"), "Default"
    if not selected and chart.points and (now := chart.trajectory["forecast"]["now"]) is not None:
        default_label = f"{formatting.format_duration(round(chart.points[-1]['time'] - now, 2))} (default)"
    options = {"": default_label} | {f"{years:g}": formatting.format_duration(years) for years in _HORIZON_YEARS}
    return options | ({selected: formatting.format_duration(float(selected))} if selected else {})


def create_controls(request: PageRequest, chart: ChartData) -> Content:
    query, measure = request.query, chart.measure
    if not (measure["programme"] and (chart.plotted or chart.points)):
        return None
    models = request.catalogue["models"].get(measure["name"], [])[1:]
    overlays = {"": "None"} | {model: formatting.get_model_label(model) for model in models}
    scales = {"": "Log", "linear": "Linear"}
    what_ifs = _list_what_if_options(chart)
    selected_what_if = query.get("what_if") if chart.what_if else None
    return create_query_controls(
        create_dropdown("horizon", "Horizon", _list_horizon_options(request, chart), query.get("horizon")),
        create_dropdown("as_of", "Forecast as of", _list_as_of_options(chart, query.get("as_of")), query.get("as_of")),
        create_dropdown("band", "Bands for", _BANDS, query.get("band")),
        models and create_dropdown("compare", "Overlay", overlays, query.get("compare")),
        measure["has_assay_limits"] and create_dropdown("scale", "Scale", scales, query.get("scale")),
        bool(what_ifs) and create_dropdown("what_if", "What if", {"": "No change", **what_ifs}, selected_what_if),
        class_name="controls compact screen-only",
    )


def create_warnings(chart: ChartData, query: Mapping[str, str]) -> list[html.Div]:
    """Return what the user must know before relying on the chart. Links keep query."""
    trajectory, warnings = chart.trajectory, list[Content]()
    if doubted := [item for item in trajectory["observations"] if item["doubt"]]:
        latest = doubted[-1]
        text = f"{chart.measure['label']} of {formatting.format_reported_time(latest)}: {latest['doubt']} "
        others = doubted[:-1] and f"The table of values marks {len(doubted) - 1} more. "
        url = build_patient_url(trajectory, "values", latest["id"], **query)
        warnings.append([text, others, create_link("Review it", url)])
    if chart.overlay and not chart.overlay["forecast"]:
        warnings.append(f"No overlay. {chart.overlay['no_forecast_reason']}")
    if chart.what_if:
        caveats = (text for text in chart.what_if["caveats"] if text not in trajectory["caveats"])
        summary = formatting.format_dates_in_text(chart.what_if["summary"])
        warnings.append([html.Strong("What if, in green. "), " ".join([summary, *caveats])])
    elif query.get("what_if"):
        warnings.append("The what-if of this link does not apply to this patient now, so it is not drawn.")
    warnings += get_measure_panels(chart.measure["name"]).list_warnings(chart)
    if missing := [*trajectory["missing"], *filter(None, [trajectory["equation_note"]])]:
        warnings.append(formatting.format_dates_in_text(" ".join(missing)))
    return [create_message(warning, "warn") for warning in warnings]


def create_track_record(chart: ChartData) -> Content:
    text = (chart.trajectory["forecast"] or {}).get("track_record")
    url = build_url("evidence", chart.measure["programme"])
    return text and html.P([f"{text} ", create_link("See the evidence", url, "screen-only")])


def _list_footnotes(chart: ChartData) -> Iterator[str]:
    yield from chart.trajectory["caveats"]
    if forecast := chart.trajectory["forecast"]:
        level = "the underlying level, without the noise of one test. The sentence at the top is of a measurement"
        yield f"Bands are for {level if chart.is_underlying else 'the next measurement'}."
        # The caveats already say if the forecast uses default estimates.
        model = f"{formatting.get_model_label(forecast['model'])} model."
        yield formatting.describe_forecast_source(forecast) if forecast["fit_id"] else model
    yield from get_measure_panels(chart.measure["name"]).list_footnotes(chart)
    if chart.overlay and (overlay := chart.overlay["forecast"]):
        untrained = f"{formatting.get_model_label(overlay['model'])}, from this patient's values alone."
        yield f"Overlay: {formatting.describe_forecast_source(overlay) if overlay['fit_id'] else untrained}"


def create_footnotes(chart: ChartData) -> html.P:
    return html.P(" ".join(_list_footnotes(chart)), className="hint footnotes")
