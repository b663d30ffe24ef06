"""Register pages with Dash Pages, behind the sign-in, the role check and the error pages."""

import re
import secrets
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, unquote

import dash
import flask
import structlog
from dash import Input, State, dcc, html

from trajecta_dashboard.api_client import ApiError, Json, create_api_client
from trajecta_dashboard.components.content import Content, flatten_content
from trajecta_dashboard.components.emergency_access import create_emergency_banner
from trajecta_dashboard.components.forms import UNEXPECTED_ERROR, enable_drafts
from trajecta_dashboard.components.launch_banner import create_launch_banner
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.layout import create_error_page, create_header, get_error_title
from trajecta_dashboard.sign_in import create_enrolment_page, create_sign_in_page

log = structlog.get_logger(__name__)

# Dash passes these to every page's layout function, as keyword arguments.
ROUTING_INPUTS: dict[str, Input | State] = {
    "_reload": Input("reload", "data"),
    "_pathname": State("_pages_location", "pathname"),
    "_search": State("_pages_location", "search"),
    "_tab_state": State("tab-state", "data"),
    "_submissions": State("submissions", "data"),
    "_previous_page": State("page", "data", allow_optional=True),
}
NOT_FOUND_ERROR = "There is no page at this address."

type PageFunction = Callable[..., Content]


def register_page[Function: PageFunction](
    path: str, *, title: str, section: str = "", role: str = "viewer"
) -> Callable[[Function], Function]:
    """Register `function(request, **path_variables)` as the page at path, such as "/patients/<patient_key>".

    title is constant, since the browser's history stores it. section is the navigation entry to highlight.
    """

    def register_layout(function: Function) -> Function:
        dash.register_page(
            f"{function.__module__}:{path}",
            path=None if "<" in path else path,
            path_template=path if "<" in path else None,
            title=lambda **_: _format_title(title),
            # In Dash a variable also matches slashes, so longer paths go first, then those with fewer variables.
            order=path.count("<") - 100 * path.count("/"),
            layout=lambda **inputs: _render_page(function, path, section, role, inputs),
            role=role,
        )
        return function

    return register_layout


def register_not_found_page() -> None:
    def raise_not_found(_: PageRequest) -> Content:
        raise ApiError(404, NOT_FOUND_ERROR)

    dash.register_page(
        "not_found_404",
        title=lambda **_: _format_title("Not found"),
        layout=lambda **inputs: _render_page(raise_not_found, "/", "", "viewer", inputs),
    )


def _format_title(title: str) -> str:
    """Dash asks for the title after the layout, so an error page can replace it."""
    return f"{flask.g.get('error_title', title)} · Trajecta"


def _parse_path_variables(path: str, segments: tuple[str, ...]) -> dict[str, str]:
    """Read the variables from segments. In Dash's own arguments, a query parameter could override one."""
    names = re.findall("[^/]+", path)
    if len(names) != len(segments):
        raise ApiError(404, NOT_FOUND_ERROR)
    return {name.strip("<>"): segment for name, segment in zip(names, segments, strict=True) if name[0] == "<"}


def _render_page(function: PageFunction, path: str, section: str, role: str, inputs: dict[str, Any]) -> Content:
    pathname, search = inputs["_pathname"], inputs["_search"] or ""
    segments = tuple(unquote(segment) for segment in pathname.split("/") if segment)
    query = dict(parse_qsl(search.removeprefix("?")))
    is_background = (
        inputs["_reload"] is not None and inputs["_reload"]["background"] and dash.ctx.triggered_id == "reload"
    )
    request = PageRequest(create_api_client(is_background), segments, query, inputs["_tab_state"] or {})
    previous: Json = inputs["_previous_page"] or {}
    view_id = previous["view_id"] if previous.get("pathname") == pathname else f"view-{secrets.token_hex(8)}"
    header = idle_seconds = None
    try:
        idle_seconds = request.user["idle_timeout_seconds"]
        if request.user["must_enrol_second_factor"]:
            flask.g.error_title, content = "Second factor", [create_enrolment_page(request)]
        else:
            header = create_header(request, section)
            request.require_role(role)
            content = flatten_content(
                create_emergency_banner(request),
                create_launch_banner(request),
                function(request, **_parse_path_variables(path, segments)),
            )
    except ApiError as error:
        flask.g.error_title = get_error_title(error.status)
        content = [create_sign_in_page(request) if error.status == 401 else create_error_page(request, error)]
    except Exception:
        log.exception("page failed", page=path)
        flask.g.error_title = get_error_title(500)
        content = [create_error_page(request, ApiError(500, UNEXPECTED_ERROR))]
    enable_drafts(content, view_id, inputs["_submissions"] or {})
    state = {"pathname": pathname, "search": search, "view_id": view_id, "idle_seconds": idle_seconds}
    page = dcc.Store(id="page", data=state)
    # The id is React's key. Another path mounts new components, so nothing typed for one patient reaches the next.
    # The same path updates them in place, which keeps the focus, the scroll position and open disclosures.
    return [header, html.Main(content, id=view_id, tabIndex=-1, disable_n_clicks=True), page]
