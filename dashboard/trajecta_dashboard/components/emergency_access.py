"""The form that starts emergency access, and the banner that shows while it lasts."""

from dash import html

from trajecta_dashboard.api_client import ApiError, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_card,
    create_disclosure,
    create_div,
    create_link,
)
from trajecta_dashboard.components.fields import create_text_area, create_text_field
from trajecta_dashboard.components.forms import (
    FieldError,
    FormResult,
    Submission,
    create_form,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.context import UserContext
from trajecta_dashboard.formatting import format_timestamp


def create_emergency_card(context: UserContext) -> Content:
    if context.has_all_patients or not context.has_role("clinician"):
        return None
    form = create_form(
        start_emergency_access,
        html.P("This opens one patient of another centre or programme for a short time. Their admin sees your reason."),
        create_text_field("patient_id", "Patient id", hint="The whole id.", required=True, maxLength=200),
        create_text_area("reason", "Reason", required=True, maxLength=500),
        create_actions(create_submit_button("Open the record", "danger")),
        class_name="stack narrow",
    )
    return create_card(None, create_disclosure("Emergency access", form), class_name="screen-only")


def create_emergency_banner(context: UserContext) -> Content:
    if not context.user["has_emergency_access"]:
        return None
    lines = [
        html.P(
            [
                "Emergency access to ",
                create_link(access["patient_id"], build_url("patients", access["patient_key"])),
                f" until {format_timestamp(access['expires_at'])}. It is recorded and reported.",
            ]
        )
        for access in context.api.iterate_items("me", "emergency-accesses")
    ]
    form = create_form(end_emergency_access, create_submit_button("End emergency access", "small"), class_name="inline")
    return create_div("note warn emergency screen-only", html.Div(lines), form)


@register_form(role="clinician")
def start_emergency_access(submission: Submission) -> FormResult:
    try:
        access = submission.api.send_json("POST", "/emergency-accesses", submission.values)
    except ApiError as error:
        raise FieldError("patient_id", "matches no patient") if error.status == 404 else error from None
    return FormResult(url=build_url("patients", access["patient_key"]))


@register_form()
def end_emergency_access(submission: Submission) -> FormResult:
    submission.api.send_json("DELETE", "/me/emergency-accesses")
    return FormResult("Emergency access has ended.", "/patients")
