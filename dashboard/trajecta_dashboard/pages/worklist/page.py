"""The worklist of each programme. The API sorts, filters and pages the whole cohort."""

import functools
from dataclasses import replace

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    build_aria_label,
    create_actions,
    create_badge,
    create_card,
    create_disclosure,
    create_div,
    create_empty_state,
    create_heading,
    create_link,
    create_message,
    create_refresh_timer,
    create_tabs,
)
from trajecta_dashboard.components.grid import GridColumn
from trajecta_dashboard.components.private_filters import TOKEN_PARAMETER
from trajecta_dashboard.components.worklist_grid import create_worklist_grid
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_count
from trajecta_dashboard.pages.worklist.filters import (
    WorklistFilters,
    create_download_form,
    create_filter_controls,
    create_save_form,
    load_filters,
)
from trajecta_dashboard.routing import register_page

PAGE_SIZE = 25
MAX_NOT_LISTED_LINKS = 30
REFRESH_SECONDS = 5
CATCHING_UP_MESSAGE = "The list is catching up with new data, forecasts or thresholds. Some rows are old or missing."
_CONFIRM_LOCALLY = "† The default comes from a secondary source. Your clinic should confirm it before use."
# Each tile's `show` parameter, count and label.
_TILES = (
    (None, "patients", "In follow-up"),
    ("attention", "attention", "Need attention"),
    ("flagged", "flagged", "With any finding"),
    ("overdue", "overdue", "Overdue for a visit"),
)


@register_page("/", title="Worklists", section="Worklists")
@register_page("/worklists/<programme>", title="Worklists", section="Worklists")
def render_worklist(request: PageRequest, programme: str | None = None) -> Content:
    filters = load_filters(request)
    summary = request.api.get_json("worklist", "summary", ids=filters.ids_parameter)
    counts = {item["programme"]: item for item in summary["programmes"]}
    programme = programme or next((name for name in counts if counts[name]["patients"]), next(iter(counts)))
    if programme not in counts:
        raise ApiError(404, "There is no such programme.")
    selection = {name: request.query.get(name) for name in ("show", "flag", "sort", "order")}
    selection |= {"programme": programme, "search": filters.search, "ids": filters.ids_parameter}
    worklist = request.api.get_json("worklist", offset=request.query.get("offset"), limit=PAGE_SIZE, **selection)
    is_clinician = request.has_role("clinician")
    description = "Who needs attention, and why." + " Choose a flag to acknowledge it." * is_clinician
    return (
        create_heading("Worklists", description, create_download_form(selection)),
        _create_programme_tabs(request, counts, programme),
        _create_tiles(request, counts[programme]),
        create_card(
            None,
            create_filter_controls(request, filters, counts[programme]),
            _create_messages(filters, worklist),
            _create_listing(request, filters, worklist, counts[programme]),
        ),
        is_clinician and create_save_form(filters, selection, worklist),
        _create_rules(counts[programme]["rules"]),
        worklist["catching_up"] and create_refresh_timer(REFRESH_SECONDS),
    )


def _create_programme_tabs(request: PageRequest, counts: Json, current: str) -> Content:
    def create_label(name: str) -> Content:
        badge = [f"{counts[name]['attention']:,}", html.Span(" need attention", className="unseen")]
        return request.programmes[name]["label"], counts[name]["attention"] and [" ", create_badge(badge, "alert")]

    query = {name: request.query.get(name) for name in (TOKEN_PARAMETER, "list")}
    tabs = ((create_label(name), build_url("worklists", name, **query), name == current) for name in counts)
    return create_tabs("Programmes", tabs)


def _create_tiles(request: PageRequest, counts: Json) -> Content:
    tiles = [
        create_link(
            [html.Span(f"{counts[count_name]:,}", className="big"), " ", label],
            request.build_url(show=show, offset=None),
            "current" if request.query.get("show") == show else "",
        )
        for show, count_name, label in _TILES
    ]
    return html.Nav(tiles, className="tiles", **build_aria_label("Who is listed"))


def _create_messages(filters: WorklistFilters, worklist: Json) -> Content:
    pairs = list(zip(worklist["not_listed"], worklist["not_listed_keys"], strict=True))
    not_listed: list[Content] = [
        [", " if index else " ", create_link(patient_id, build_url("patients", patient_key))]
        for index, (patient_id, patient_key) in enumerate(pairs[:MAX_NOT_LISTED_LINKS])
    ]
    if len(pairs) > MAX_NOT_LISTED_LINKS:
        not_listed.append(f" and {len(pairs) - MAX_NOT_LISTED_LINKS:,} more")
    return (
        filters.messages,
        worklist["catching_up"] and create_message(CATCHING_UP_MESSAGE),
        worklist["not_found"] and create_message(f"No patient has the id: {', '.join(worklist['not_found'])}", "warn"),
        not_listed and create_message(["On the list, but not on this programme's worklist:", not_listed], "warn"),
    )


def _make_sortable(request: PageRequest, column: GridColumn, sort: str) -> GridColumn:
    order = "desc" if sort in ("priority", "risk") else "asc"
    if request.query.get("sort", "priority") != sort:
        return replace(column, sort_url=request.build_url(sort=sort, order=order, offset=None))
    is_descending = request.query.get("order", order) == "desc"
    url = request.build_url(sort=sort, order="asc" if is_descending else "desc", offset=None)
    return replace(column, sort_url=url, sort_order="descending" if is_descending else "ascending")


def _create_listing(request: PageRequest, filters: WorklistFilters, worklist: Json, counts: Json) -> Content:
    if not worklist["items"]:
        if counts["patients"] or filters.patient_ids or worklist["catching_up"]:
            link = create_link("Show everyone", build_url("worklists", counts["programme"]), "button")
            return create_empty_state("Nobody to list", "No patient on this worklist matches.", link)
        add = request.has_role("clinician") and create_link("Add a patient", "/new-patient", "button primary")
        explanation = "Patients join when their visits are imported or entered."
        return create_empty_state("Nobody is in this programme yet", explanation, add)
    grid = create_worklist_grid(
        request,
        "Worklist",
        counts["programme"],
        worklist["items"],
        flag_query={**request.query, "from": "worklist"} if request.has_role("clinician") else None,
        make_sortable=functools.partial(_make_sortable, request),
    )
    start, end = worklist["offset"], worklist["offset"] + len(worklist["items"])
    position = f"{start + 1:,} to {end:,} of {format_count(worklist['total'], 'patient')}"
    page_links = create_actions(
        start and create_link("Previous page", request.build_url(offset=max(0, start - PAGE_SIZE)), "button"),
        worklist["next"] and create_link("Next page", request.build_url(offset=end), "button"),
    )
    caveat = "Risks use default estimates: they have not yet been learned from this clinic's patients."
    return (
        grid,
        create_div("pager", html.Span(position, className="muted"), page_links),
        counts["source"] == "prior" and html.P(caveat, className="hint"),
    )


def _create_rules(rules: list[Json]) -> Content:
    items = [
        html.Li([html.Strong(rule["label"]), f" {rule['rule_text']}" + "\N{NO-BREAK SPACE}†" * rule["confirm_locally"]])
        for rule in rules
    ]
    card = create_card(None, html.Ul(items, className="rules"), html.P(_CONFIRM_LOCALLY, className="hint"))
    return create_disclosure("The rules behind the flags", card)
