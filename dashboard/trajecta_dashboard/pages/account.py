"""The signed-in user's own password and second factor."""

from dash import html

from trajecta_dashboard.api_client import ApiError
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_card,
    create_div,
    create_facts,
    create_heading,
    create_link,
)
from trajecta_dashboard.components.fields import create_field_row, create_text_field
from trajecta_dashboard.components.forms import (
    FieldError,
    FormResult,
    Submission,
    create_form,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.components.scope_fields import describe_scope
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.routing import register_page
from trajecta_dashboard.sign_in import create_code_field, create_enrolment_form


def create_password_field(
    name: str, label: str, hint: str | None = "At least 12 characters.", *, required: bool = True
) -> Content:
    return create_text_field(name, label, hint=hint, type="password", autoComplete="new-password", required=required)


def _create_current_password_field(label: str) -> Content:
    return create_text_field("current_password", label, type="password", autoComplete="current-password", required=True)


@register_page("/account", title="Your account")
def render_account(request: PageRequest) -> Content:
    user, account = request.user, request.api.get_json("me", "account") or {}
    heading = create_heading("Your account", f"Signed in as {user['name']}, with the {user['role']} role.")
    access = create_card(
        None,
        create_facts(
            [("You can see", describe_scope(request, user)), ("Alerts", create_link("Choose your alerts", "/alerts"))]
        ),
    )
    if account.get("issuer"):
        explanation = "Your hospital manages your password, second factor, role and centres."
        return heading, access, create_card("Signing in", html.P(explanation))
    form = create_form(
        change_password,
        _create_current_password_field("Present password"),
        create_field_row(
            create_password_field("password", "New password"),
            create_password_field("repeated_password", "New password again", None),
        ),
        create_actions(create_submit_button("Change password")),
    )
    second_factor = _create_removal_form() if account.get("has_second_factor") else create_enrolment_form(request)
    cards = create_card("Change your password", form), create_card("Second factor", second_factor)
    return heading, access, create_div("columns", cards)


def _create_removal_form() -> Content:
    return create_form(
        remove_second_factor,
        html.P("Signing in needs a code from your authenticator app. To change phones, remove it and set it up again."),
        _create_current_password_field("Your password"),
        create_code_field("The six digits that the app now shows."),
        create_actions(create_submit_button("Remove the second factor", "danger")),
    )


@register_form()
def change_password(submission: Submission) -> FormResult:
    values = submission.values
    if values["password"] != values["repeated_password"]:
        raise FieldError("repeated_password", "differs from the new password")
    try:
        submission.api.send_json(
            "PUT", "/me/password", {name: values[name] for name in ("current_password", "password")}
        )
    except ApiError as error:
        raise FieldError("current_password", "is wrong") if error.status == 401 else error from None
    return FormResult("Your password is changed. Sign in with the new one.", "/")


@register_form()
def remove_second_factor(submission: Submission) -> FormResult:
    try:
        submission.api.send_json("POST", "/me/second-factor/removal", submission.values)
    except ApiError as error:
        reason = "The password is wrong, or the code is wrong or already used."
        raise ApiError(422, reason) if error.status == 401 else error from None
    return FormResult("The second factor is removed.")
