"""The admin's pages of HL7 v2 messages that could not be filed."""

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_card,
    create_empty_state,
    create_facts,
    create_link,
    create_message,
)
from trajecta_dashboard.components.forms import FormResult, Submission, create_form, create_submit_button, register_form
from trajecta_dashboard.components.grid import Cell, CellPart, GridColumn, create_grid
from trajecta_dashboard.components.tables import create_pager
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import MISSING, format_timestamp
from trajecta_dashboard.pages.admin_frame import create_admin_page
from trajecta_dashboard.routing import register_page

PAGE_SIZE = 50
# An embedded report can be megabytes of Base64.
MAX_SHOWN_SEGMENT_LENGTH = 2000
_QUEUE_URL = "/admin/hl7-queue"


@register_page(_QUEUE_URL, title="HL7 queue", section="Admin", role="admin")
def render_hl7_queue(request: PageRequest) -> Content:
    page = request.api.get_json("hl7-queue", cursor=request.query.get("cursor"), limit=PAGE_SIZE)
    if not page["items"]:
        empty_state = create_empty_state("No messages are waiting", "An HL7 message that cannot be filed waits here.")
        return create_admin_page(request, create_card(None, empty_state))
    columns = [GridColumn("Received", 1.6), GridColumn("From", 1.4), GridColumn("Type"), GridColumn("Why it waits", 5)]
    explanation = html.P(
        "Unless marked “Stored”, their results are on no chart and raise no flag. The oldest is first.",
        className="muted",
    )
    grid = create_grid("Waiting messages", columns, map(_format_row, page["items"]))
    return create_admin_page(
        request, create_card("Waiting messages", explanation, grid, create_pager(request, page["next"]))
    )


def _format_row(message: Json) -> list[Cell]:
    link = CellPart(format_timestamp(message["received_at"]), "strong", f"{_QUEUE_URL}/{message['id']}")
    return [link, message["sender"] or MISSING, message["message_type"], message["error"]]


@register_page(f"{_QUEUE_URL}/<message_id>", title="HL7 message", section="Admin", role="admin")
def render_hl7_message(request: PageRequest, message_id: str) -> Content:
    if not (message_id.isdecimal() and 0 < len(message_id.lstrip("0")) < 10):
        raise ApiError(404, "There is no such queued message.")
    message = request.api.get_json("hl7-queue", message_id)
    facts = {
        "Received": format_timestamp(message["received_at"]),
        "From": message["sender"],
        "Sent by": message["actor"],
    }
    facts |= {"Type": message["message_type"], "Control id": message["control_id"]}
    partial_question = "File the valid results and discard the others? The message then leaves the queue."
    actions = create_actions(
        create_submit_button("Replay", value="replay"),
        create_submit_button("File only the valid results", "", value="partial", confirm=partial_question),
        create_submit_button(
            "Discard", "danger", value="discard", confirm="Discard this message? It cannot be undone."
        ),
        create_link("Back to the queue", _QUEUE_URL, "button quiet"),
    )
    lines = (
        text[:MAX_SHOWN_SEGMENT_LENGTH] + "…" * (len(text) > MAX_SHOWN_SEGMENT_LENGTH) for text in message["segments"]
    )
    return create_admin_page(
        request,
        create_card(
            "Waiting message",
            create_message(message["error"], "alert"),
            create_facts(facts.items()),
            create_form(resolve_hl7_message, actions, context=message["id"]),
        ),
        create_card("As received", html.P(html.Code("\n".join(lines)), className="note-text")),
    )


@register_form(role="admin")
def resolve_hl7_message(submission: Submission) -> FormResult:
    url = build_url("hl7-queue", submission.context)
    if submission.button == "discard":
        submission.api.send_json("DELETE", url)
        return FormResult("The message is discarded.", url=_QUEUE_URL)
    result = submission.api.send_json("POST", f"{url}/replays", {"skip_invalid": submission.button == "partial"})
    if not result["is_filed"]:
        raise ApiError(409, f"It still cannot be filed. {result['remarks'][0]}")
    return FormResult(" ".join(["The message is filed.", *result["remarks"][:3]]), url=_QUEUE_URL)
