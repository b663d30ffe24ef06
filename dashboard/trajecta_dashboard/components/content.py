"""Headings, cards, tabs, links, badges and other static content."""

from collections.abc import Iterable, Iterator
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from trajecta_dashboard.api_client import build_url
from trajecta_dashboard.context import PageRequest

# A string, a component, or a nested iterable of these. Falsy items are omitted.
type Content = Any

SEVERITY_LABELS = {"urgent": "Urgent", "review": "Review", "information": "Information"}


def flatten_content(*content: Content) -> list[Any]:
    """Return content as the flat list that Dash expects for `children`."""
    children: list[Any] = []
    for item in content:
        if isinstance(item, str | Component):
            children.append(item)
        elif item:
            children += flatten_content(*item)
    return children


def iterate_components(content: Content) -> Iterator[Any]:
    """Yield each component of content and its descendants, depth first."""
    for item in flatten_content(content):
        if isinstance(item, Component):
            yield item
            children = getattr(item, "children", None)
            if isinstance(children, Component | list | tuple):
                yield from iterate_components(children)


def build_aria_label(label: str) -> dict[str, Any]:
    """Return the keyword argument that gives an html component its accessible name."""
    return {"aria-label": label}


def create_div(class_name: str, *content: Content) -> html.Div:
    return html.Div(flatten_content(content), className=class_name)


def create_link(content: Content, url: str, class_name: str = "", label: str | None = None) -> dcc.Link:
    """Link to a dashboard page. class_name may be "button", "button primary" or "current".

    label is the accessible name, for links with the same text. A new page scrolls to the top once it has rendered.
    """
    class_name = f"{class_name} labelled" if label else class_name
    return dcc.Link(flatten_content(content), href=url, className=class_name, title=label, scrollToTop=False)


def create_download_link(text: str, url: str, class_name: str = "button") -> html.A:
    """Link to a file of the API. url must contain no patient id; see FormResult.download for those that would."""
    return html.A(text, href=url, className=class_name, download="")


def create_print_button(text: str = "Print") -> html.Button:
    return html.Button(text, type="button", className="button primary print")


def create_actions(*content: Content) -> html.Div | None:
    children = flatten_content(content)
    return html.Div(children, className="actions") if children else None


def create_heading(title: Content, description: Content = None, *actions: Content) -> html.Div:
    paragraph = description and html.P(flatten_content(description), className="muted")
    return create_div(
        "heading", html.Div(flatten_content(html.H1(flatten_content(title)), paragraph)), create_actions(actions)
    )


def create_card(title: Content, *content: Content, actions: Content = None, class_name: str = "") -> html.Section:
    head = title and create_div("card-head", html.H2(flatten_content(title)), create_actions(actions))
    return html.Section(flatten_content(head, content), className=f"card {class_name}")


def create_tabs(label: str, tabs: Iterable[tuple[Content, str, bool]]) -> html.Nav:
    """Each tab is (content, url, is_current)."""
    links = [create_link(content, url, "current" if is_current else "") for content, url, is_current in tabs]
    return html.Nav(links, className="tabs", **build_aria_label(label))


def create_programme_tabs(request: PageRequest, path_prefix: str, current: str) -> html.Nav:
    programmes = request.programmes.items()
    return create_tabs(
        "Programmes", ((item["label"], build_url(path_prefix, name), name == current) for name, item in programmes)
    )


def create_badge(content: Content, tone: str = "") -> html.Span:
    """tone is "alert", "warn", "good" or "info". The text must carry the meaning without the colour."""
    return html.Span(flatten_content(content), className=f"badge {tone}")


def create_severity_badge(severity: str, label: str | None = None, *, is_muted: bool = False) -> html.Span:
    """Show severity by shape, text and colour: "Urgent", or "Urgent: label". is_muted removes the colour."""
    text = f"{SEVERITY_LABELS[severity]}: {label}" if label else SEVERITY_LABELS[severity]
    return html.Span(text, className=f"badge severity {severity}{' muted' if is_muted else ''}")


def create_message(content: Content, tone: str = "info") -> html.Div:
    """A coloured box, with the tones of create_badge."""
    return create_div(f"note {tone}", content)


def create_empty_state(title: str, explanation: Content, actions: Content = None, heading: Any = html.H2) -> html.Div:
    return create_div("state", heading(title), html.P(flatten_content(explanation)), create_actions(actions))


def create_progress(label: str, fraction: float | None = None) -> html.Div:
    value = None if fraction is None else str(fraction)
    return create_div("progress", html.Progress(value=value, max=1, **build_aria_label(label)), html.Span(label))


def create_disclosure(summary: Content, *content: Content, is_open: bool = False) -> html.Details:
    return html.Details(flatten_content(html.Summary(flatten_content(summary)), content), open=is_open)


def create_facts(facts: Iterable[tuple[str, Content]]) -> html.Dl:
    """A description list of (term, value) pairs, without those whose value is empty."""
    items = [html.Div([html.Dt(term), html.Dd(flatten_content(value))]) for term, value in facts if value]
    return html.Dl(items, className="facts")


def create_refresh_timer(interval_seconds: float) -> dcc.Interval:
    """Render the page again every interval_seconds, except while a form is in use. At most one per page."""
    return dcc.Interval(id="refresh-timer", interval=interval_seconds * 1000)
