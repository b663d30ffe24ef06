"""The admin's page of API tokens."""

import datetime

from dash import html

from trajecta_dashboard.api_client import Json, build_url
from trajecta_dashboard.components.content import Content, create_badge, create_card, create_div
from trajecta_dashboard.components.fields import create_text_field
from trajecta_dashboard.components.forms import (
    FieldError,
    FormResult,
    Submission,
    create_form,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.components.scope_fields import create_access_fields, describe_scope, parse_access_fields
from trajecta_dashboard.components.tables import ACTION_COLUMN, create_table
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_date
from trajecta_dashboard.pages.admin_frame import create_admin_page
from trajecta_dashboard.routing import register_page


@register_page("/admin/tokens", title="API tokens", section="Admin", role="admin")
def render_tokens(request: PageRequest) -> Content:
    rows = [_create_token_row(request, token) for token in request.api.iterate_items("tokens")]
    tokens = (
        create_table("API tokens", ("Name", "Role", "Sees", "Status", "Created", "Expires", ACTION_COLUMN), rows)
        if rows
        else html.P("None yet. Another system needs one to use the API.", className="muted")
    )
    tomorrow = (datetime.date.today() + datetime.timedelta(1)).isoformat()
    form = create_form(
        create_token,
        create_text_field("name", "What it is for", required=True, maxLength=100),
        create_access_fields(request),
        create_text_field(
            "expires_at", "Expires on", hint="Leave empty for never.", type="date", min=tomorrow, max="9999-12-31"
        ),
        create_submit_button("Create token"),
    )
    form_column = create_div("beside", create_card("Create a token", form))
    return create_admin_page(request, create_div("split", form_column, create_card("API tokens", tokens)))


def _create_token_row(request: PageRequest, token: Json) -> list[Content]:
    expires_at = token["expires_at"]
    is_expired = expires_at and datetime.datetime.fromisoformat(expires_at) <= datetime.datetime.now(datetime.UTC)
    end_reason = "Revoked" if token["revoked_at"] else "Expired" if is_expired else None
    question = f"Revoke {token['name']}? Whatever uses it stops working at once."
    button = create_submit_button("Revoke", "small danger", confirm=question, label=f"Revoke {token['name']}")
    return [
        html.Strong(token["name"]),
        token["role"].capitalize(),
        describe_scope(request, token),
        create_badge(end_reason) if end_reason else create_badge("Active", "good"),
        format_date(token["created_at"]),
        format_date(expires_at) if expires_at else "Never",
        not end_reason
        and create_form(revoke_token, button, context=token["id"], instance=str(token["id"]), class_name="inline"),
    ]


def _get_local_midnight(date: str) -> str:
    try:
        return datetime.datetime.fromisoformat(date).astimezone().isoformat()
    except ValueError, OverflowError:
        raise FieldError("expires_at", "is not a date that a token can have") from None


@register_form(role="admin")
def create_token(submission: Submission) -> FormResult:
    date = submission.values["expires_at"]
    body = {
        **submission.values,
        **parse_access_fields(submission),
        "expires_at": _get_local_midnight(date) if date else None,
    }
    token = submission.api.send_json("POST", "/tokens", body)["token"]
    return FormResult("Copy the token now. It is shown only this once.", secret=token)


@register_form(role="admin")
def revoke_token(submission: Submission) -> FormResult:
    submission.api.send_json("DELETE", build_url("tokens", submission.context))
    return FormResult("The token is revoked.")
