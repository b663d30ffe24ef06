"""The fields and history card that the forms of the record pages share."""

from collections.abc import Iterable, Sequence

from dash import html

from trajecta_dashboard.api_client import ApiError, Json
from trajecta_dashboard.components.content import Content, create_card
from trajecta_dashboard.components.fields import create_text_field
from trajecta_dashboard.components.forms import FieldError, Submission
from trajecta_dashboard.components.tables import Column, create_table
from trajecta_dashboard.formatting import format_timestamp
from trajecta_dashboard.pages.record.descriptions import describe_reason, format_status


def create_reason_field(label: str = "Reason", *, required: bool = True) -> Content:
    return create_text_field("reason", label, required=required, maxLength=500)


def create_version_table(title: str, versions: Sequence[Json], descriptions: Iterable[Content]) -> Content:
    """Create the history card of a value or event. descriptions has an item for each of versions, oldest first."""
    rows = [
        [
            description,
            format_status(version["status"]),
            [version["recorded_by"], html.Span(format_timestamp(version["recorded_at"]), className="sub")],
            describe_reason(version),
        ]
        for version, description in zip(versions, descriptions, strict=True)
    ]
    return create_card(
        "History",
        create_table(
            "History", (title, Column("Status", "tight"), Column("Recorded by", "tight"), "Reason"), rows[::-1]
        ),
    )


def load_other_patient(submission: Submission, field_name: str, patient: Json) -> Json:
    """Return the patient whose id is in the form's field_name. Raise FieldError if there is none, or it is patient."""
    patient_id = submission.values[field_name]
    try:
        other = submission.api.get_json("patients", patient_id)
    except ApiError as error:
        if error.status not in (404, 422):
            raise
        other = {}
    # An id such as "P1/visits" reaches another route, whose response is not a patient.
    if "programmes" not in other or "patient_key" not in other:
        raise FieldError(field_name, f"no patient has the id {patient_id}. Letter case counts")
    if other["patient_key"] == patient["patient_key"]:
        raise FieldError(field_name, "is this patient's own id")
    return other
