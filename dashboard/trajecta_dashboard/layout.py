"""The frame around every page, and the error page."""

import dash
from dash import dcc, html

from trajecta_dashboard.api_client import ApiError, build_url
from trajecta_dashboard.components.content import build_aria_label, create_empty_state, create_link, flatten_content
from trajecta_dashboard.components.fields import create_text_field
from trajecta_dashboard.components.forms import (
    FormResult,
    Submission,
    create_form,
    register_form,
)
from trajecta_dashboard.components.private_filters import apply_private_filters
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.sign_in import create_brand, create_sign_out_form

INDEX_HTML = """<!DOCTYPE html>
<html lang="en-GB">
<head>
{%metas%}<title>{%title%}</title><link rel="icon" href="/assets/mark.svg">{%css%}
</head>
<body>
<noscript>Trajecta needs JavaScript.</noscript>
{%app_entry%}
<div id="notice" role="status"></div>
{%config%}{%scripts%}{%renderer%}
</body>
</html>"""

# Each section's label, URL and minimum role.
NAVIGATION = (
    ("Worklists", "/", "viewer"),
    ("Lists", "/lists", "viewer"),
    ("Actions", "/actions", "viewer"),
    ("Patients", "/patients", "viewer"),
    ("Cohorts", "/cohorts", "viewer"),
    ("Evidence", "/evidence", "viewer"),
    ("Import", "/imports", "admin"),
    ("Admin", "/admin/fits", "admin"),
)
_ERROR_TITLES = {401: "Sign in", 403: "Not open to your role", 404: "Not found", 422: "This address cannot be shown"}


def create_app_layout() -> html.Div:
    return html.Div(
        [
            dash.page_container,
            dcc.Location(id="url", refresh="callback-nav"),
            dcc.Store(id="reload"),  # a new value renders the current page again
            dcc.Store(id="tab-state"),  # PageRequest.tab_state
            dcc.Store(id="submissions"),  # the time of each form's last successful submission
            dcc.Store(id="form-result"),
            dcc.Store(id="callback-error"),
            dcc.Download(id="download"),
        ]
    )


@register_form()
def find_patient(submission: Submission) -> FormResult:
    return apply_private_filters(("patients",), {}, {"search": submission.values["search"]})


def create_header(request: PageRequest, section: str) -> html.Header:
    replaced_urls = {} if request.has_all_patients else {"/admin/fits": "/admin/users"}
    links = [
        create_link(label, replaced_urls.get(url, url), "current" if label == section else "")
        for label, url, role in NAVIGATION
        if request.has_role(role)
    ]
    search = create_text_field("search", "Find a patient", type="search", placeholder="Find a patient", maxLength=200)
    children = [
        html.Button("Skip to the content", className="skip"),
        create_link(create_brand(), "/", "brand"),
        html.Nav(links, **build_aria_label("Main")),
        create_form(find_patient, search, class_name="find", role="search", **build_aria_label("Any patient")),
        dcc.Link(request.user["name"], href="/account", className="account", title="Your account"),
        create_sign_out_form(),
    ]
    return html.Header(children, className="top")


def get_error_title(status: int) -> str:
    return _ERROR_TITLES.get(status, "This page could not be shown")


def create_error_page(request: PageRequest, error: ApiError) -> html.Div:
    is_patient_subpage = request.segments[:1] == ("patients",) and len(request.segments) > 2
    actions = flatten_content(
        is_patient_subpage and create_link("Go to the patient", build_url(*request.segments[:2]), "button"),
        error.status >= 429 and html.A("Try again", href=request.build_url(), className="button"),
        create_link("Go to the worklists", "/", "button"),
    )
    return html.Div(create_empty_state(get_error_title(error.status), str(error), actions, html.H1), className="card")
