"""The patient page and its print view."""

from dash import html

from trajecta_dashboard.api_client import Json
from trajecta_dashboard.components.content import (
    Content,
    create_badge,
    create_card,
    create_div,
    create_empty_state,
    create_link,
    create_print_button,
)
from trajecta_dashboard.components.patient_header import build_patient_url, create_patient_header, load_patient
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.figures.chart_data import ChartData
from trajecta_dashboard.formatting import format_count
from trajecta_dashboard.pages.patient import findings, forecast, note_panel, tables
from trajecta_dashboard.pages.patient.summary import create_patient_summary
from trajecta_dashboard.routing import register_page


def _create_empty_chart(request: PageRequest, patient: Json, subject: str, reason: str) -> html.Div:
    link = create_link("Add a visit", build_patient_url(patient, "new-visit"), "button")
    return create_empty_state(f"No {subject} to draw", reason, request.has_role("clinician") and link)


def _create_chart_cards(request: PageRequest, patient: Json, chart: ChartData, assessment: Json) -> Content:
    label, graph = chart.measure["label"], forecast.create_patient_chart(chart)
    chart_card = create_card(
        None,
        html.H2(f"{label} and its forecast", className="unseen"),
        # The wrappers keep the controls' position in the component tree, and so their focus, when an option changes.
        create_div(
            "stack", forecast.create_warnings(chart, request.query), forecast.create_key_figures(chart, assessment)
        ),
        forecast.create_controls(request, chart),
        _create_empty_chart(request, patient, label, "No value of it can be charted yet.") if graph is None else graph,
        forecast.create_track_record(chart),
        forecast.create_footnotes(chart),
    )
    other_cards = tables.create_panel_cards(chart)
    return (
        chart_card,
        other_cards,
        tables.create_values_card(request, chart),
        tables.create_forecast_card(request, chart),
    )


def _create_flags_card(request: PageRequest, patient: Json, assessment: Json) -> html.Section:
    def get_action_url(flag: Json) -> str:
        return build_patient_url(patient, "flags", next(iter(flag["acknowledgements"])), flag["rule"], **request.query)

    flags = findings.create_flags(assessment, get_action_url if request.has_role("clinician") else None)
    checks = findings.create_other_checks(assessment)
    footnotes = (
        html.P(findings.CONFIRM_LOCALLY_NOTE, className="hint screen-only"),
        html.P("The rule behind each flag is in the print view.", className="hint print-only"),
    )
    return create_card("Flags today", flags, checks, checks and footnotes)


@register_page("/patients/<patient_key>", title="Patient", section="Patients")
def render_patient(request: PageRequest, patient_key: str) -> Content:
    patient = load_patient(request, patient_key)
    assessment = request.api.get_json("patients", patient["patient_id"], "assessment")
    chart, notes = forecast.load_chart(request, patient, request.query), note_panel.load_notes(request, patient)
    badges = findings.create_flag_badges(assessment)
    if overdue_count := sum(note["overdue"] for note in notes):
        badges.append(create_badge(format_count(overdue_count, "overdue action"), "alert overdue"))
    if chart is None:
        header = create_patient_header(request, patient, "", badges)
        cards = create_card(None, _create_empty_chart(request, patient, "values", "No visit is recorded yet."))
    else:
        headline = forecast.create_headline(chart, request.build_url(as_of=None))
        header = create_patient_header(request, patient, chart.measure["name"], badges, headline)
        cards = _create_chart_cards(request, patient, chart, assessment)
    return header, create_div(
        "split patient-overview",
        create_div("beside", _create_flags_card(request, patient, assessment)),
        create_div("stack", cards),
        create_div("beside", note_panel.create_notes_card(request, patient, notes)),
    )


@register_page("/patients/<patient_key>/print", title="Print view", section="Patients")
def render_print_view(request: PageRequest, patient_key: str) -> Content:
    back_url = build_patient_url({"patient_key": patient_key}, **request.query)
    controls = create_div("heading screen-only", create_link("← Back", back_url, "back"), create_print_button())
    return controls, create_patient_summary(request, patient_key, query=request.query)
