"""Patient ids from pasted text, which may be whole rows of a clinic sheet."""

from trajecta_dashboard.api_client import Json
from trajecta_dashboard.components.content import Content
from trajecta_dashboard.components.fields import create_text_area
from trajecta_dashboard.components.forms import FieldError, Submission

MAX_REPORTED_ROWS = 30


def create_pasted_ids_field(label: str, value: str = "", rows: int = 5) -> Content:
    """The field is named as the API's, so that its errors get this label."""
    return create_text_area("text", label, value, rows=rows, placeholder="Paste ids, or rows of a clinic sheet")


def match_pasted_ids(submission: Submission) -> tuple[list[str], str | None]:
    """Return the ids in the form's pasted text, and a sentence on the rows that matched no patient."""
    if not (text := submission.values["text"]):
        return [], None
    matched = submission.api.send_json("POST", "/worklist/match-ids", {"text": text})
    if not matched["patient_ids"]:
        raise FieldError("text", "has no id of a patient on record. Letter case counts")
    return matched["patient_ids"], _describe_unmatched(matched["unmatched"])


def _describe_unmatched(rows: list[Json]) -> str | None:
    entries = [
        f"{row['id_text']} (line {row['line_number']})" if row["id_text"] else f"line {row['line_number']}"
        for row in rows[:MAX_REPORTED_ROWS]
    ]
    remainder = f", and {len(rows) - len(entries):,} more" if len(rows) > len(entries) else ""
    return f"No patient on record matches {', '.join(entries)}{remainder}." if rows else None
