"""The sign-in page and the enrolment of a second factor. Each is shown in place of the page that was asked for."""

import segno
from dash import html

from trajecta_dashboard.api_client import API_ROOT, ApiError, build_url
from trajecta_dashboard.components.content import Content, create_actions, create_div, create_message
from trajecta_dashboard.components.fields import create_text_field
from trajecta_dashboard.components.forms import (
    FieldError,
    FormResult,
    Submission,
    create_api_form,
    create_form,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.context import PageRequest

_ERROR_PARAMETER = "sign_in_error"
# By the code that the API puts in the URL. The URL's own text is never shown.
_SINGLE_SIGN_ON_ERRORS = {
    "unavailable": "The hospital's sign-in service could not be reached. Try again in a moment.",
    "expired": "That sign-in took too long, or began in another browser. Try again.",
    "denied": "The hospital's sign-in service did not sign you in.",
    "invalid": "The answer from the hospital's sign-in service could not be verified. Tell your Trajecta admin.",
    "unmapped": "Your hospital account has not been given access to Trajecta. Ask your Trajecta admin.",
    "disabled": "Your access to Trajecta has been disabled. Ask your Trajecta admin.",
    "unregistered": "The record system that opened Trajecta is not registered with it. Tell your Trajecta admin.",
}
_ENROLMENT_STATE_KEY = "second_factor"


def create_brand() -> list[Content]:
    return [html.Img(src="/assets/mark.svg", alt="", width=28, height=28), "Trajecta"]


def create_sign_out_form() -> html.Form:
    return create_api_form(f"{API_ROOT}/sign-out", create_submit_button("Sign out", "quiet"), class_name="sign-out")


def create_code_field(hint: str, *, required: bool = True) -> Content:
    options = {"inputMode": "numeric", "autoComplete": "one-time-code", "maxLength": 20}
    return create_text_field("code", "Code", hint=hint, required=required, **options)


def create_sign_in_page(request: PageRequest) -> html.Div:
    has_provider = request.api.get_json("sign-in", "methods")["single_sign_on"]
    provider_url = API_ROOT + build_url("sign-in", "oidc", next=request.build_url(**{_ERROR_PARAMETER: None}))
    error = _SINGLE_SIGN_ON_ERRORS.get(request.query.get(_ERROR_PARAMETER, ""))
    form = create_api_form(
        f"{API_ROOT}/sign-in",
        create_text_field("name", "Name", required=True, autoComplete="username", autoFocus=not has_provider),
        create_text_field("password", "Password", type="password", required=True, autoComplete="current-password"),
        create_code_field("Only if you use an authenticator app.", required=False),
        create_submit_button("Sign in", "" if has_provider else "primary"),
    )
    return create_div(
        "sign-in",
        html.Div(create_brand(), className="brand"),
        html.H1("Sign in"),
        html.P("Who needs attention, why, and what is likely next.", className="muted"),
        error and html.Div(create_message(error, "alert"), role="alert"),
        has_provider
        and [
            html.A("Continue with your hospital account", href=provider_url, className="button primary provider"),
            html.P("Or use a Trajecta account.", className="muted"),
        ],
        form,
        html.P("No account, or a forgotten password? Ask your Trajecta admin.", className="hint"),
    )


def create_enrolment_page(request: PageRequest) -> html.Div:
    return create_div(
        "sign-in",
        html.Div(create_brand(), className="brand"),
        html.H1("Set up a second factor"),
        html.P("Your account needs one before it can open any patient.", className="muted"),
        create_enrolment_form(request),
        create_sign_out_form(),
    )


def create_enrolment_form(request: PageRequest) -> Content:
    """The first step asks for the password. The second shows the secret, which is held in the tab's memory."""
    if not (pending := request.tab_state.get(_ENROLMENT_STATE_KEY)):
        password = create_text_field(
            "current_password", "Your password", type="password", autoComplete="current-password", required=True
        )
        button = create_submit_button("Set up an authenticator app")
        return create_form(start_second_factor, password, create_actions(button))
    image_url = segno.make(pending["uri"]).svg_data_uri(scale=4, light="#fff")
    return create_form(
        confirm_second_factor,
        html.P("Scan this with an authenticator app, or type the key into it."),
        html.Img(src=image_url, alt="QR code of the key", className="qr-code"),
        html.Code(pending["secret"], className="authenticator-key"),
        create_code_field("The six digits that the app now shows."),
        create_actions(create_submit_button("Confirm")),
    )


@register_form()
def start_second_factor(submission: Submission) -> FormResult:
    try:
        pending = submission.api.send_json("POST", "/me/second-factor", submission.values)
    except ApiError as error:
        raise FieldError("current_password", "is wrong") if error.status == 401 else error from None
    return FormResult(tab_state={_ENROLMENT_STATE_KEY: pending})


@register_form()
def confirm_second_factor(submission: Submission) -> FormResult:
    submission.api.send_json("PUT", "/me/second-factor", submission.values)
    return FormResult("From now on, signing in needs a code from the app.", tab_state={_ENROLMENT_STATE_KEY: None})
