"""One patient's summary, laid out for one sheet of paper."""

import datetime
from collections.abc import Mapping
from textwrap import shorten

from dash import html

from trajecta_dashboard.api_client import Json
from trajecta_dashboard.components.content import Content, create_div, flatten_content
from trajecta_dashboard.components.patient_header import create_identity, load_patient
from trajecta_dashboard.context import UserContext
from trajecta_dashboard.figures.chart_data import ChartData
from trajecta_dashboard.formatting import format_timestamp
from trajecta_dashboard.pages.patient import findings, forecast, note_panel, tables

PRINTED_VALUE_COUNT = 4
PRINTED_POINT_STEP = 20
MAX_PRINTED_ACTIONS = 5
MAX_PRINTED_NOTES = 1
MAX_PRINTED_NOTE_LENGTH = 300
# The chart shrinks as the text grows. assets/patient.js scales down a sheet that would still exceed one page.
MAX_CHART_HEIGHT_PX, MIN_CHART_HEIGHT_PX, ENTRY_HEIGHT_PX = 400, 280, 30


def _create_notes_section(notes: list[Json], omission: str | None) -> Content:
    def truncate_text(note: Json) -> Json:
        return note | {"text": shorten(note["text"], MAX_PRINTED_NOTE_LENGTH, placeholder=" … (continues in Trajecta)")}

    entries = [note_panel.create_note_entry(truncate_text(note)) for note in notes]
    return notes and create_div("printed-flags", html.H2("Notes and actions"), entries, omission and html.P(omission))


def _create_chart_section(chart: ChartData, assessment: Json, entry_count: int) -> Content:
    warnings, observations = forecast.create_warnings(chart, {}), chart.list_observations(at_home=False)
    height_px = max(MIN_CHART_HEIGHT_PX, MAX_CHART_HEIGHT_PX - ENTRY_HEIGHT_PX * (entry_count + len(warnings)))
    shown = observations[:PRINTED_VALUE_COUNT]
    title = "Values" if shown == observations else f"The latest {len(shown)} of {len(observations):,} values"
    return (
        warnings,
        forecast.create_key_figures(chart, assessment),
        forecast.create_patient_chart(chart, height_px),
        shown and (html.H2(title), tables.create_values_table(chart, shown)),
        chart.points and (html.H2("Forecast"), tables.create_forecast_table(chart, PRINTED_POINT_STEP)),
        forecast.create_footnotes(chart),
    )


def create_patient_summary(
    context: UserContext, patient_key: str, measure: str | None = None, query: Mapping[str, str] | None = None
) -> html.Article:
    """The sheet has the chart of measure, by default the patient's first. query holds the chart's options."""
    patient = load_patient(context, patient_key)
    assessment = context.api.get_json("patients", patient["patient_id"], "assessment")
    chart = forecast.load_chart(context, patient, {"measure": measure or "", **(query or {})})
    all_notes = note_panel.load_notes(context, patient)
    notes, omission = note_panel.select_notes(all_notes, MAX_PRINTED_ACTIONS, MAX_PRINTED_NOTES)
    flag_count = sum(len(findings.list_findings(assessment, outcome)) for outcome in ("raised", "information"))
    printed_at = format_timestamp(datetime.datetime.now(datetime.UTC).isoformat())
    footer = f"Printed from Trajecta by {context.user['name']} on {printed_at}."
    children = flatten_content(
        create_identity(context, patient),
        forecast.create_headline(chart) if chart else html.P("No visit is recorded yet."),
        create_div("printed-flags", html.H2("Flags today"), findings.create_flags(assessment)),
        _create_notes_section(notes, omission),
        chart and _create_chart_section(chart, assessment, flag_count + len(notes)),
        html.P(f"{footer} {findings.CONFIRM_LOCALLY_NOTE}", className="hint"),
    )
    return html.Article(children, className="sheet patient-sheet")
