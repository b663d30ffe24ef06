"""The evidence page's routes, and the request for a new backtest. Clinicians know a backtest as a validation."""

from trajecta_dashboard.api_client import ApiError, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_card,
    create_empty_state,
    create_heading,
    create_message,
    create_programme_tabs,
    create_progress,
    create_refresh_timer,
)
from trajecta_dashboard.components.forms import FormResult, Submission, create_form, create_submit_button, register_form
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_timestamp
from trajecta_dashboard.pages.evidence.report import create_report
from trajecta_dashboard.routing import register_page

REFRESH_SECONDS = 3
_DESCRIPTION = (
    "Forecasts made again from past visits, by a model that never saw the patient, beside what then happened."
)
_NO_BACKTEST = (
    "One starts by itself once the model has been trained on this clinic's patients. An admin can also run one now."
)
_VOIDED = "An import that this validation read has since been undone. It no longer speaks for today's forecasts."


@register_page("/evidence", title="Evidence", section="Evidence")
def render_default_evidence(request: PageRequest) -> Content:
    tested = {backtest["programme"] for backtest in request.api.get_json("backtests")["items"]}
    return render_evidence(request, min(request.programmes, key=lambda name: name not in tested))


@register_page("/evidence/<programme>", title="Evidence", section="Evidence")
def render_evidence(request: PageRequest, programme: str) -> Content:
    if programme not in request.programmes:
        raise ApiError(404, "There is no such programme.")
    backtests = request.api.get_json("backtests", programme=programme)["items"]
    if not request.user["centres"]:
        backtests = [item for item in backtests if not item["scope"]]
    unfinished = [item for item in backtests if not item["finished_at"]]
    newest = next(
        (request.api.get_json("backtests", item["id"]) for item in backtests if item["status"] == "done"), None
    )
    can_run = request.has_role("admin") and not unfinished
    form = can_run and create_form(
        request_backtest, create_submit_button("Run a validation now", ""), context=programme
    )
    content = [create_heading("Evidence", _DESCRIPTION, form), create_programme_tabs(request, "evidence", programme)]
    if unfinished:
        label = "A validation is running" if unfinished[-1]["stage"] else "A validation is waiting to start"
        content += [create_progress(label), create_refresh_timer(REFRESH_SECONDS)]
    if backtests and backtests[0]["status"] == "failed":
        failure = f"The validation of {format_timestamp(backtests[0]['finished_at'])} failed. {backtests[0]['reason']}"
        content.append(create_message(failure, "alert"))
    if newest and newest["scope"]:
        note = f"Of the patients of {', '.join(newest['scope']['centres'])} only. It does not adjust any forecast."
        return content, create_message(note), create_report(request, newest)
    if newest:
        return content, not newest["current"] and create_message(_VOIDED, "warn"), create_report(request, newest)
    explanation = "An admin of your centre can run one on its patients." if request.user["centres"] else _NO_BACKTEST
    return content, not unfinished and create_card(None, create_empty_state("No validation yet", explanation))


@register_form(role="admin")
def request_backtest(submission: Submission) -> FormResult:
    submission.api.send_json("POST", "/backtests", {"programme": submission.context})
    return FormResult("The validation is asked for.", build_url("evidence", submission.context))
