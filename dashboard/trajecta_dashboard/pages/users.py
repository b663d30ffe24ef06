"""The admin's pages of user accounts."""

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import Content, create_card, create_div, create_facts
from trajecta_dashboard.components.fields import create_checkbox, create_text_field
from trajecta_dashboard.components.forms import (
    FormResult,
    Submission,
    create_form,
    create_save_or_cancel,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.components.grid import CellPart, GridColumn, create_grid
from trajecta_dashboard.components.scope_fields import create_access_fields, describe_scope, parse_access_fields
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_date
from trajecta_dashboard.pages.account import create_password_field
from trajecta_dashboard.pages.admin_frame import create_admin_page
from trajecta_dashboard.routing import register_page

_COLUMNS = (
    GridColumn("Name", 1.7),
    "Role",
    GridColumn("Sees", 1.5),
    GridColumn("Signs in with", 1.5),
    "Status",
    GridColumn("Added", 1.2),
    GridColumn("Action", class_name="number"),
)
_REQUIRE_LABEL = "Require a second factor"


def _describe_sign_in(user: Json) -> str:
    if user["issuer"]:
        return "Hospital account"
    if user["has_second_factor"]:
        return "Password and code"
    return "Password, until a second factor is set up" if user["requires_second_factor"] else "Password"


def _create_status(user: Json) -> CellPart:
    if user["disabled"] or user["claims_rejected_at"]:
        return CellPart("Disabled" if user["disabled"] else "No access", "badge")
    return CellPart("Active", "badge good")


@register_page("/admin/users", title="Users", section="Admin", role="admin")
def render_users(request: PageRequest) -> Content:
    rows = (
        [
            CellPart(user["name"], "strong"),
            user["role"].capitalize(),
            describe_scope(request, user),
            _describe_sign_in(user),
            _create_status(user),
            format_date(user["created_at"]),
            CellPart("Change", url=build_url("admin", "users", user["id"]), label=f"Change {user['name']}"),
        ]
        for user in request.api.iterate_items("users")
    )
    form = create_form(
        add_user,
        create_text_field("name", "Name", required=True, maxLength=100),
        create_access_fields(request),
        create_password_field("password", "First password"),
        create_checkbox("requires_second_factor", _REQUIRE_LABEL),
        create_submit_button("Add user"),
    )
    users = create_card("Users", create_grid("Users", _COLUMNS, rows))
    return create_admin_page(request, create_div("split", create_div("beside", create_card("Add a user", form)), users))


def _parse_local_fields(submission: Submission) -> Json:
    return parse_access_fields(submission) | {
        "requires_second_factor": bool(submission.values["requires_second_factor"])
    }


@register_form(role="admin")
def add_user(submission: Submission) -> FormResult:
    user = submission.api.send_json("POST", "/users", {**submission.values, **_parse_local_fields(submission)})
    return FormResult(f"{user['name']} can now sign in.")


@register_page("/admin/users/<user_id>", title="Change a user", section="Admin", role="admin")
def render_user(request: PageRequest, user_id: str) -> Content:
    user = next((item for item in request.api.iterate_items("users") if str(item["id"]) == user_id), None)
    if user is None:
        raise ApiError(404, "There is no such user.")
    form = create_form(
        update_user,
        _create_provider_facts(request, user) if user["issuer"] else _create_local_fields(request, user),
        create_checkbox("disabled", "Disabled: cannot sign in", user["disabled"]),
        create_save_or_cancel("Save", "/admin/users"),
        context=user,
    )
    return create_admin_page(request, create_card(user["name"], form, class_name="narrow"))


def _create_provider_facts(request: PageRequest, user: Json) -> Content:
    facts = create_facts([("Role", user["role"].capitalize()), ("Sees", describe_scope(request, user))])
    return facts, html.P("The hospital's sign-in service sets these at each sign-in.", className="muted")


def _create_local_fields(request: PageRequest, user: Json) -> Content:
    password_hint = "Leave empty to keep it. A new one ends their sign-ins and any lockout."
    reset_hint = "For a lost phone. It ends their sign-ins."
    return (
        create_access_fields(request, user),
        create_password_field("password", "New password", password_hint, required=False),
        create_checkbox("requires_second_factor", _REQUIRE_LABEL, user["requires_second_factor"]),
        user["has_second_factor"] and create_checkbox("reset", "Reset their second factor", hint=reset_hint),
    )


@register_form(role="admin")
def update_user(submission: Submission) -> FormResult:
    """Send only the fields that differ from the rendered user, so that a stale tab does not undo a later change."""
    user, values = submission.context, submission.values
    edited = {"disabled": bool(values["disabled"])} | ({} if user["issuer"] else _parse_local_fields(submission))
    changes = {name: value for name, value in edited.items() if value != user[name]}
    submission.api.send_json(
        "PATCH", build_url("users", user["id"]), changes | {"password": values.get("password") or None}
    )
    if values.get("reset"):
        submission.api.send_json("DELETE", build_url("users", user["id"], "second-factor"))
    return FormResult(f"The changes to {user['name']} are saved.", "/admin/users")
