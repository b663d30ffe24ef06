"""Send a form's change to the API, and ask the user where it needs a decision."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl, urlencode

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import Content, create_actions
from trajecta_dashboard.components.forms import FormQuestion, Submission, create_submit_button
from trajecta_dashboard.context import UserContext
from trajecta_dashboard.formatting import AXIS_LABELS, format_dates_in_text

NO_CHANGE_ERROR = "Nothing differs from what is stored."
MOVED_VISIT_ERROR = "Nothing was changed: someone else has moved this visit since you opened it. Go back to the record."
DEFAULT_CORRECTION_REASON = "Entered again with a different value"


def send_change(submission: Submission, method: str, url: str, body: Json = None, version: object = None) -> Json:
    """Call the API. In an error, replace field names by their labels, including those that are not on the form."""
    try:
        return submission.api.send_json(method, url, body, version=version)
    except ApiError as error:
        if error.status == 404 and url.startswith("/visits/"):
            raise ApiError(404, MOVED_VISIT_ERROR) from None
        if error.status not in (409, 422):
            raise
        fields = {
            _get_form_field(submission, name): _rewrite_message(submission, reason)
            for name, reason in error.fields.items()
        }
        raise ApiError(error.status, _rewrite_message(submission, str(error)), fields) from None


def _get_form_field(submission: Submission, name: str) -> str:
    """Attribute an error in a time axis that the form does not show to the form's date."""
    axis = name.removeprefix("stop_")
    return name.replace(axis, "date") if axis in AXIS_LABELS and name not in submission.values else name


def _rewrite_message(user: UserContext, message: str) -> str:
    labels = {field["name"]: field["label"] for field in user.catalogue["patient_fields"]}
    labels |= user.catalogue["event_kinds"] | AXIS_LABELS
    for name, label in labels.items():
        if "_" in name:
            # An acronym keeps its case.
            message = re.sub(rf"\b{name}\b", label if label[:2].isupper() else label[0].lower() + label[1:], message)
    try:
        return format_dates_in_text(message)
    except ValueError:  # the message quotes an invalid date
        return message


def parse_button(submission: Submission) -> dict[str, str]:
    """Return the pressed button's value, which is a query string."""
    return dict(parse_qsl(submission.button or ""))


def ask_user(submission: Submission, question: str, labels: Mapping[str, str], *content: Content) -> str:
    """Return the key of labels that the user chose. Raise FormQuestion if they have not answered this exact question.

    The buttons carry earlier answers. An answer is keyed by a hash of question, so it lapses when the facts change.
    """
    answers, key = parse_button(submission), hashlib.sha256(question.encode()).hexdigest()[:16]
    if key in answers:
        return answers[key]
    buttons = [create_submit_button(text, "", value=urlencode(answers | {key: name})) for name, text in labels.items()]
    raise FormQuestion(html.P(question), content, create_actions(buttons))


def send_values(
    submission: Submission,
    method: str,
    segments: Sequence[object],
    body: Json,
    version: object = None,
    reason_field: Content = None,
) -> Json:
    """Send values. If their time already has different ones, ask whether to keep both or to replace those.

    reason_field is shown with the question, for a form that has no reason of its own.
    """
    try:
        return send_change(submission, method, build_url(*segments, on_conflict="refuse"), body, version)
    except ApiError as error:
        if error.status != 409 or not str(error).startswith("Already recorded"):
            raise
        question = f"Nothing is saved yet. {error} Were both measured, or does yours correct what is recorded?"
    labels = {"keep_both": "Keep both", "replace": "Save as a correction"}
    policy = ask_user(submission, question, labels, reason_field)
    reason = None if reason_field is None else submission.values.get("reason") or DEFAULT_CORRECTION_REASON
    return send_change(submission, method, build_url(*segments, on_conflict=policy, reason=reason), body, version)
