"""HTML tables, for up to about 150 cells or for cells that hold forms. Longer tables use grid.py."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from dash import html

from trajecta_dashboard.components.content import (
    Content,
    build_aria_label,
    create_actions,
    create_div,
    create_link,
    flatten_content,
)
from trajecta_dashboard.context import PageRequest

DEFAULT_ROW_LIMIT = 100


class Column(NamedTuple):
    title: Content
    class_name: str | None = None  # "number" aligns right, and "tight" does not wrap


ACTION_COLUMN = Column(html.Span("Action", className="unseen"), "number")


def create_table(
    label: str, columns: Iterable[Column | str], rows: Iterable[Sequence[Content]], class_name: str = ""
) -> html.Div:
    specs = [column if isinstance(column, Column) else Column(column) for column in columns]
    head = html.Tr([html.Th(flatten_content(spec.title), className=spec.class_name, scope="col") for spec in specs])
    body = [
        html.Tr(
            [html.Td(flatten_content(cell), className=spec.class_name) for spec, cell in zip(specs, row, strict=True)]
        )
        for row in rows
    ]
    table = html.Table([html.Thead(head), html.Tbody(body)], **build_aria_label(label))
    # Focusable, so that it can be scrolled by keyboard.
    return html.Div(table, className=f"table {class_name}", tabIndex=0, role="group", **build_aria_label(label))


def limit_rows[Row](
    request: PageRequest, rows: Sequence[Row], limit: int = DEFAULT_ROW_LIMIT
) -> tuple[Sequence[Row], Content]:
    """Return the first limit rows, which are the newest, and a line that says so and links to all of them."""
    if len(rows) <= limit or request.query.get("rows") == "all":
        return rows, None
    link = create_link(f"Show all {len(rows):,}", request.build_url(rows="all"), "screen-only")
    return rows[:limit], html.P([f"These are the latest {limit} of {len(rows):,}. ", link], className="muted")


def create_pager(request: PageRequest, next_url: str | None) -> Content:
    """Page through an API list by the query parameter `cursor`. next_url is the response's `next`."""
    cursor = next_url and parse_qs(urlsplit(next_url).query)["cursor"][0]
    actions = create_actions(
        "cursor" in request.query and create_link("First page", request.build_url(cursor=None), "button"),
        cursor and create_link("Next page", request.build_url(cursor=cursor), "button"),
    )
    remainder = cursor and html.P("More rows follow.", className="print-only")
    return None if actions is None else create_div("pager", remainder, actions)
