"""Forms: register_form wires a handler as a Dash callback, and create_form lays out its fields.

assets/forms.js sets a form's "data-submission" prop, and applies the result that the callback writes to "form-result".
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import structlog
from dash import ALL, MATCH, Input, Output, State, callback, ctx, dcc, html, set_props
from dash.exceptions import PreventUpdate

from trajecta_dashboard.api_client import ApiError, Json, create_api_client
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_link,
    flatten_content,
    iterate_components,
)
from trajecta_dashboard.components.form_errors import describe_field_errors
from trajecta_dashboard.context import UserContext

log = structlog.get_logger(__name__)

UNEXPECTED_ERROR = "Something went wrong on the server. Try again; if it persists, the server's log says where."
SIGNED_OUT_ERROR = "Your sign-in has ended. Sign in again in another tab, then try again here."
# "1,250" may have a thousands separator or a decimal comma, so it is not converted.
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d{1,2}$)|(?<=^0),|(?<=^<0),")


class FieldError(ApiError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(422, f"{name}: {reason}", {name: reason})


class FormQuestion(Exception):
    """Show content in the form's message area. It may hold submit buttons, which resubmit the form with their value."""

    def __init__(self, *content: Content) -> None:
        super().__init__()
        self.content = flatten_content(content)


@dataclass(frozen=True)
class Submission(UserContext):
    values: Mapping[str, Any]  # by field name; text is stripped, except passwords
    context: Json  # as passed to create_form
    button: str | None = None  # the value of the submit button

    def parse_number(self, name: str) -> float | None:
        """Return the number in the field name, or None if it is empty."""
        if not (text := self.values.get(name)):
            return None
        try:
            if math.isfinite(number := float(convert_decimal_comma(text).replace("−", "-"))):
                return number
        except ValueError:
            pass
        raise FieldError(name, "must be a number")


@dataclass(frozen=True)
class FormResult:
    notice: str | None = None
    url: str | None = None  # the page to show next; by default the current page is rendered again
    secret: str | None = None  # shown with the notice until the user leaves the page
    tab_state: Mapping[str, Json] = field(default_factory=dict)  # merged into PageRequest.tab_state
    download: tuple[str, bytes] | None = None  # file name and content; the page is not rendered again
    reload: bool = True  # False leaves the page as it is, for a handler that calls dash.set_props


@dataclass(frozen=True)
class Form:
    name: str
    role: str
    handler: Callable[[Submission], FormResult]

    def get_id(self, instance: Any = "", **part: Any) -> dict[str, Any]:
        """Return a component id of this form, such as get_id(field="kind"). Values may be Dash wildcards."""
        return {"form": self.name, "instance": instance, **part}


FORMS: dict[str, Form] = {}


def convert_decimal_comma(text: str) -> str:
    return _DECIMAL_COMMA.sub(".", text)


def describe_exception(error: Exception) -> str:
    """Return the message for the user. Call it while handling error, which is logged unless it is an ApiError."""
    if isinstance(error, ApiError):
        return SIGNED_OUT_ERROR if error.status == 401 else str(error)
    log.exception("callback failed")
    return UNEXPECTED_ERROR


def register_form(role: str = "viewer") -> Callable[[Callable[[Submission], FormResult]], Form]:
    """Register the decorated handler as the callback of the forms that create_form builds for it."""

    def register_handler(handler: Callable[[Submission], FormResult]) -> Form:
        form = Form(handler.__name__, role, handler)
        if FORMS.setdefault(form.name, form) is not form:
            raise ValueError(f"A form handler named {form.name} is already registered.")

        @callback(
            Output(form.get_id(MATCH, part="message"), "children"),
            Input(form.get_id(MATCH, part="form"), "data-submission"),
            State(form.get_id(MATCH, part="context"), "data"),
            State(form.get_id(MATCH, field=ALL), "value"),
            State(form.get_id(MATCH, label=ALL), "data-label"),
            State(form.get_id(MATCH, label=ALL), "data-required"),
            prevent_initial_call=True,
        )
        def submit_form(event: Json, context: Json, *_: Any) -> Content:
            if not event:
                raise PreventUpdate
            values, labels, required = (
                {state["id"][key]: state.get("value") for state in states}
                for key, states in zip(("field", "label", "label"), ctx.states_list[1:], strict=True)
            )
            return _handle_submission(form, event, context, values, labels, required)

        return form

    return register_handler


def _clean_value(name: str, value: Any) -> Any:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) and "password" not in name else value


def _handle_submission(
    form: Form, event: Json, context: Json, values: Json, labels: Mapping[str, str], required: Mapping[str, bool]
) -> Content:
    """Run form's handler, publish its result, and return the content of the form's message area."""
    values = {name: _clean_value(name, value) for name, value in values.items()}
    submission = Submission(create_api_client(), values, context, event.get("button"))
    try:
        submission.require_role(form.role)
        missing = [name for name, value in values.items() if required.get(name) and value == ""]
        if missing and not event.get("skip_validation"):
            raise ApiError(422, "A required field is empty.", dict.fromkeys(missing, "is required"))
        result = form.handler(submission)
    except FormQuestion as question:
        set_props("form-result", {"data": event | {"error": "The form asked a question first."}})
        return html.Div(question.content, className="form-question")
    except Exception as error:
        field_errors = error.fields if isinstance(error, ApiError) else {}
        lines, invalid_fields = describe_field_errors(describe_exception(error), field_errors, labels)
        set_props("form-result", {"data": event | {"error": " ".join(lines), "invalid_fields": invalid_fields}})
        return html.Div([html.P(line) for line in lines], className="form-error")
    if result.download:
        file_name, content = result.download
        set_props("download", {"data": dcc.send_bytes(content, file_name)})
    outcome = vars(result) | {"download": None, "reload": result.reload and not result.download}
    set_props("form-result", {"data": event | outcome})
    return None


def bind_fields(form: Form, *content: Content, instance: str = "") -> list[Any]:
    """Complete the ids of the fields in content. Only needed for fields that a callback adds to a rendered form."""
    children = flatten_content(content)
    for component in iterate_components(children):
        component_id = getattr(component, "id", None)
        if isinstance(component_id, dict) and component_id.keys() in ({"field"}, {"label"}):
            component.id = form.get_id(instance, **component_id)
    return children


def create_form(
    form: Form, *content: Content, context: Json = None, instance: str = "", class_name: str = "stack", **props: Any
) -> html.Form:
    """Lay out a form that submits to form's handler.

    context holds what the form was rendered for, such as the patient id and version. instance tells apart several
    forms with the same handler on one page.
    """
    children = [
        *bind_fields(form, content, instance=instance),
        html.Div(
            id=form.get_id(instance, part="message"), className="form-message", role="alert", disable_n_clicks=True
        ),
        dcc.Store(id=form.get_id(instance, part="context"), data=context),
    ]
    attributes: dict[str, Any] = {"data-form": form.name, "data-instance": instance, **props}
    return html.Form(
        children,
        id=form.get_id(instance, part="form"),
        disable_n_clicks=True,
        className=class_name,
        method="post",
        autoComplete="off",
        **attributes,
    )


def create_api_form(
    api_url: str, *content: Content, next_url: str | None = None, class_name: str = "stack"
) -> html.Form:
    """Lay out a form of text and file fields that the browser posts directly to api_url, without a callback.

    This is for files, and for the routes that set the sign-in cookie. "{id}" in next_url stands for the response's id.
    Without next_url the document is loaded again, which clears the previous user's data from memory.
    """
    children = flatten_content(content, html.Div(className="form-message", role="alert"))
    attributes: dict[str, Any] = {"data-api-url": api_url, "data-next-url": next_url}
    return html.Form(children, className=class_name, method="post", **attributes)


def enable_drafts(content: Content, view_id: str, submissions: Mapping[str, int]) -> None:
    """Keep what was typed in content's forms when the page is rendered again, using Dash's persistence.

    A draft ends when the user leaves the page, which changes view_id, or submits that form successfully.
    """
    for component in iterate_components(content):
        component_id = getattr(component, "id", None)
        is_password = getattr(component, "type", None) == "password"
        if isinstance(component_id, dict) and {"form", "field"} <= component_id.keys() and not is_password:
            submitted_at = submissions.get(f"{component_id['form']}/{component_id['instance']}")
            component.persistence, component.persistence_type = f"{view_id}/{submitted_at}", "memory"


def create_submit_button(
    text: str, class_name: str = "primary", *, confirm: str | None = None, label: str | None = None, **props: Any
) -> html.Button:
    """confirm is a question that the browser asks first. label is the accessible name.

    props go to html.Button: value becomes Submission.button, and formNoValidate=True allows empty required fields.
    """
    attributes: dict[str, Any] = {"data-confirm": confirm, "aria-label": label, **props}
    return html.Button(text, type="submit", className=f"button {class_name}", **attributes)


def create_save_or_cancel(text: str, cancel_url: str) -> Content:
    return create_actions(create_submit_button(text), create_link("Cancel", cancel_url, "button"))
