"""The patient's identity and tabs. They head every page about a patient, so that nobody mistakes whose it is."""

from typing import Any

from dash import html

from trajecta_dashboard.api_client import API_ROOT, ApiError, Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_badge,
    create_card,
    create_div,
    create_download_link,
    create_facts,
    create_link,
    create_tabs,
    flatten_content,
)
from trajecta_dashboard.components.launch_banner import create_fetch_warning
from trajecta_dashboard.context import PageRequest, UserContext
from trajecta_dashboard.formatting import format_date
from trajecta_dashboard.programmes.registry import DERIVED_MEASURES, MEASURE_PANELS, get_programme_panels

_KEY_PREFIX = "pk_"
# Labels by last path segment.
_RECORD_TABS = {"notes": "Notes", "record": "Record", "details": "Details", "history": "History"}


def load_patient(context: UserContext, patient_key: str) -> Json:
    try:
        return context.api.get_json("patient-keys", patient_key)
    except ApiError as error:
        if error.status != 404 or patient_key.startswith(_KEY_PREFIX):
            raise
        advice = "A bookmark that holds a patient id no longer works: use Find a patient."
        raise ApiError(404, f"This address matches no patient. {advice}") from None


def build_patient_url(patient: Json, /, *segments: object, **query: Any) -> str:
    """Return the URL of one of patient's pages. patient is any API object that has a patient_key."""
    return build_url("patients", patient["patient_key"], *segments, **query)


def get_chart_for_input(context: UserContext, measure: str) -> str:
    """Return the measure whose chart shows the effect of a new value of measure."""
    return DERIVED_MEASURES.get(measure) or context.measures[measure]["chart"]


def list_charts(context: UserContext, patient: Json) -> list[str]:
    """Return the measures that have a tab. The first, which is the default, has values if any has."""
    followed = [context.programmes[membership["programme"]]["measure"] for membership in patient["programmes"]]
    recorded = [name for name in context.measures if name in patient["measures"]]
    with_values = [get_chart_for_input(context, name) for name in recorded]
    charts = [context.measures[name]["chart"] for name in recorded]
    charts += [name for name, panels in MEASURE_PANELS.items() if panels.is_computable(patient["measures"])]
    return list(dict.fromkeys([*(name for name in followed if name in with_values), *charts, *followed]))


def _create_membership_badge(context: UserContext, membership: Json) -> html.Span:
    label = context.programmes[membership["programme"]]["label"]
    if ended_by := membership["ended_by"]:
        return create_badge(f"{label}: ended ({context.catalogue['event_kinds'].get(ended_by, ended_by).lower()})")
    return create_badge(label if membership["origin"] == "given" else f"{label} ({membership['origin']})", "info")


def _format_diagnoses(patient: Json) -> str:
    stated = [membership["programme"] for membership in patient["programmes"] if membership["origin"] == "given"]
    implied = [get_programme_panels(name).diagnosis for name in stated]
    by_folded_text = {text.casefold(): text for text in (*implied, *patient["diagnoses"]) if text}
    return "; ".join(by_folded_text.values()) or "Not recorded"


def _list_programme_facts(context: UserContext, patient: Json) -> list[tuple[str, str]]:
    panels = [get_programme_panels(membership["programme"]) for membership in patient["programmes"]]
    names = {name for item in panels for name in item.header_fields}
    return [
        (field["label"], format_date(value) if field["type"] == "date" else field["choices"].get(value, str(value)))
        for field in context.catalogue["patient_fields"]
        if field["name"] in names and (value := patient[field["name"]]) is not None
    ]


def create_identity(context: UserContext, patient: Json, badges: Content = None, heading: Any = html.H1) -> html.Div:
    name = patient["name"] and [" ", html.Span(patient["name"], className="name")]
    memberships = [_create_membership_badge(context, membership) for membership in patient["programmes"]]
    badges = flatten_content(memberships, patient["simulated"] and create_badge("Simulated"), badges)
    facts = [
        ("Age", patient["age_text"] or "Not known"),
        ("Sex", (patient["sex"] or "not recorded").capitalize()),
        ("Born", format_date(patient["birth_date"]) if patient["birth_date"] else "Not recorded"),
        ("Diagnosis", _format_diagnoses(patient)),
        *_list_programme_facts(context, patient),
        ("Current treatment", "; ".join(patient["treatments"]) or "None recorded"),
        ("Centre", patient["centre"]),
        ("Last visit", patient["last_visit_date"] and format_date(patient["last_visit_date"])),
    ]
    title = create_div(
        "title", heading(flatten_content(patient["patient_id"], name), className="patient-id"), html.Div(badges)
    )
    return create_div("identity", title, create_facts(facts), create_fetch_warning(patient))


def create_patient_header(
    request: PageRequest, patient: Json, current_tab: str, badges: Content = None, headline: Content = None
) -> Content:
    """current_tab is a measure's name, or "notes", "record", "details" or "history"."""
    chart_query = request.query if current_tab in request.measures else {}
    download_url = API_ROOT + build_url("patient-keys", patient["patient_key"], "exports", "observations")
    actions = create_actions(
        create_link("Print view", build_patient_url(patient, "print", **chart_query), "button"),
        [
            create_link("Annual review", build_patient_url(patient, "annual-review", item["programme"]), "button")
            for item in patient["programmes"]
            if request.programmes[item["programme"]]["has_reports"]
        ],
        create_download_link("Download values", download_url),
        request.has_role("clinician")
        and [
            create_link("Add to a list", build_patient_url(patient, "lists"), "button"),
            create_link("Add treatment or event", build_patient_url(patient, "new-event"), "button"),
            create_link("Add visit", build_patient_url(patient, "new-visit"), "button primary"),
        ],
    )
    tabs = [
        (request.measures[name]["label"], build_patient_url(patient, measure=name), name == current_tab)
        for name in list_charts(request, patient)
    ] or [("Overview", build_patient_url(patient), not current_tab)]
    tabs += [(label, build_patient_url(patient, name), name == current_tab) for name, label in _RECORD_TABS.items()]
    banner = create_div("heading banner", create_identity(request, patient, badges), actions)
    return banner, headline, create_tabs("Patient", tabs)


def create_entry_page(
    request: PageRequest,
    patient: Json,
    title: str,
    *content: Content,
    beside: Content = None,
    back_url: str | None = None,
) -> Content:
    """Lay out a form about patient, in a card under their identity. beside is a second column."""
    back_link = create_link("← Back", back_url or build_patient_url(patient), "back screen-only")
    body = create_div("columns" if beside else "narrow", create_card(title, content), beside)
    return back_link, create_identity(request, patient), body
