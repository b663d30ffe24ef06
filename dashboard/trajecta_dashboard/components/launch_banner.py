"""The warnings after a launch from the record system that did not bring all of the patient's results."""

from dash import html

from trajecta_dashboard.api_client import Json
from trajecta_dashboard.components.content import Content, create_message
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_timestamp

_OUT_OF_DATE = "This page and its flags may be out of date, so check the record system."
# By the code that the API puts in the URL. There is none for success, which an old link could claim falsely.
_MESSAGES = {
    "failed": "The record system's patient was not opened, because its sign-in failed. Open Trajecta from it again.",
    "unregistered": (
        "No patient was opened: that record system is not registered with Trajecta. Tell your Trajecta admin."
    ),
    "no_patient": "No patient was opened: the record system named none, or their details could not be fetched.",
    "not_found": "The record system's patient is not among your patients in Trajecta, and was not added.",
    "mismatch": (
        "No patient was opened and no result was stored: the record system's details could not be matched safely. "
        "Compare the id, name, sex and date of birth in both systems."
    ),
    "read_only": f"No results were fetched from the record system, because you have the viewer role. {_OUT_OF_DATE}",
    "not_stored": f"The results from the record system could not be stored. {_OUT_OF_DATE}",
}
_FETCH_PROBLEMS = {
    "incomplete": "some or all results could not be fetched",
    "rejected": "some results could not be stored",
    "not_stored": "no result could be stored",
}


def create_fetch_warning(patient: Json) -> Content:
    """It stays on each of the patient's pages until a launch stores all results."""
    if not (fetch := patient.get("incomplete_fetch")):
        return None
    occasion = f"When this patient was opened from the record system on {format_timestamp(fetch['at'])}"
    message = create_message(f"{occasion}, {_FETCH_PROBLEMS[fetch['problem']]}. {_OUT_OF_DATE}", "warn")
    return html.Div(message, role="alert", className="fetch-warning")


def create_launch_banner(request: PageRequest) -> Content:
    message = _MESSAGES.get(request.query.get("launch", ""))
    return message and html.Div(create_message(message, "warn"), role="alert")
