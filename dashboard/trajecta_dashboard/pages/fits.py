"""Population fits: the live and running ones, each fit's checks, and pinning an earlier one."""

from dash import html

from trajecta_dashboard.api_client import Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_badge,
    create_card,
    create_disclosure,
    create_div,
    create_empty_state,
    create_facts,
    create_progress,
    create_refresh_timer,
)
from trajecta_dashboard.components.fields import create_dropdown
from trajecta_dashboard.components.forms import FormResult, Submission, create_form, create_submit_button, register_form
from trajecta_dashboard.components.tables import ACTION_COLUMN, Column, create_pager, create_table
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import MISSING, format_count, format_time_ago, format_timestamp, get_model_label
from trajecta_dashboard.pages.admin_frame import create_admin_page
from trajecta_dashboard.pages.evidence.wording import reword_stored_text
from trajecta_dashboard.routing import register_page

PAGE_SIZE = 15
REFRESH_SECONDS = 2
_UNFINISHED_STATUSES = ("queued", "running")
_STATUS_BADGES = {
    "queued": ("Waiting", "info"),
    "running": ("Running", "info"),
    "passed": ("Passed", ""),
    "failed": ("Failed", "alert"),
    "too_little_data": ("Too little data", "warn"),
}
_REFERENCE_LABELS = {"prior": "the default estimates", "live_fit": "the fit that was live"}
_DIAGNOSTIC_LABELS = {
    "r_hat": "Disagreement between the sampler's chains (R-hat; 1 is none)",
    "bulk_ess": "Effective sample size, bulk",
    "tail_ess": "Effective sample size, tails",
    "divergences": "Divergent transitions",
    "pareto_k": "Error of the approximation (Pareto k; lower is better)",
    "effective_draws": "Effective draws after correcting it",
    "distance_from_mode": "Distance left to the best fit (0 is none)",
    "steps": "Steps taken to find the best fit",
    "gain_left": "Improvement still to be had (0 is none)",
    "expected_gain": "Improvement still to be had (0 is none)",
    "tolerance": "Improvement small enough to stop at",
    "log_posterior": "How well it fits (log posterior; compare only on the same data)",
    "children_sampled": "Children that it learnt from",
    "sampled_from_patients": "Patients from whom its sample was drawn",
    "doubted_share": "Share of heights that lie on no growth curve",
    "noise_cm": "Scatter of heights about each child's curve (cm)",
}


@register_page("/admin/fits", title="Fits", section="Admin", role="admin")
def render_fits(request: PageRequest) -> Content:
    page = request.api.get_json("fits", cursor=request.query.get("cursor"), limit=PAGE_SIZE)
    live_fits = request.api.get_json("fits", live=True)["items"]
    unfinished = [fit for fit in page["items"] if fit["status"] in _UNFINISHED_STATUSES]
    cards = [
        _create_programme_card(request, programme, live_fits, unfinished) for programme in request.programmes.values()
    ]
    columns: list[Column | str] = [
        Column("Fit", "number"),
        "Programme",
        "Status",
        "Asked for",
        "Learnt from",
        Column("How it went", "reasons"),
    ]
    if page["items"]:
        table = create_table("Fits", [*columns, ACTION_COLUMN], [_create_row(request, fit) for fit in page["items"]])
        listing: Content = create_form(restore_fit, table), create_pager(request, page["next"])
    else:
        explanation = "A fit starts by itself after new data. Until one passes, default estimates are used."
        listing = create_empty_state("No fits yet", explanation, heading=html.H3)
    timer = unfinished and create_refresh_timer(REFRESH_SECONDS)
    return create_admin_page(request, create_div("columns three", cards), create_card("All fits", listing), timer)


def _create_programme_card(
    request: PageRequest, programme: Json, live_fits: list[Json], unfinished: list[Json]
) -> Content:
    name = programme["name"]
    own_fits = {fit["model"]: fit for fit in live_fits if fit["programme"] == name}
    targets = [item for item in programme["targets"] if request.measures[item["measures"][0]]["programme"] == name]
    statuses = []
    for target in targets:
        prefix = f"{request.measures[target['measures'][0]]['label']}: " * (len(targets) > 1)
        statuses.append(html.P(prefix + _describe_live_fit(own_fits.get(target["models"][0]))))
    models = [
        model for target in targets for model in target["models"] if model in request.catalogue["models_that_learn"]
    ]
    refit = create_form(
        request_fit,
        len(models) > 1 and create_dropdown("model", "Model", {model: get_model_label(model) for model in models}),
        create_submit_button("Refit now", "", label=f"Refit now: {programme['label']}"),
        context=name,
        instance=name,
        class_name="controls",
    )
    # One element, so that a refresh does not change the position of the form, which would remount it.
    status = create_div(
        "stack",
        statuses,
        [_create_release_form(fit) for fit in own_fits.values() if fit["pinned"]],
        [create_progress(_describe_progress(fit)) for fit in unfinished if fit["programme"] == name],
    )
    return create_card(programme["label"], status, refit)


def _describe_live_fit(fit: Json | None) -> str:
    if fit is None:
        return "No fit is live, so default estimates are used."
    size = format_count(fit["patients"], "patient")
    return f"Fit {fit['id']} is live: {size}, made {format_time_ago(fit['finished_at'])}."


def _describe_progress(fit: Json) -> str:
    if not fit["started_at"]:
        return f"Fit {fit['id']} is waiting"
    return f"Fit {fit['id']}: {fit['stage'] or 'starting'} (started {format_time_ago(fit['started_at'])})"


def _create_release_form(fit: Json) -> Content:
    question = f"Release fit {fit['id']}? The newest fit that passed goes live at once."
    button = create_submit_button(f"Release fit {fit['id']}", "", confirm=question)
    explanation = html.P(f"An admin pinned fit {fit['id']}. No newer fit replaces it until it is released.")
    return explanation, create_form(
        release_fit, button, context=fit["id"], instance=str(fit["id"]), class_name="controls"
    )


def _create_row(request: PageRequest, fit: Json) -> list[Content]:
    fit_id = str(fit["id"])
    question = f"Make fit {fit_id} live again? Forecasts will come from it until you release it."
    label = f"Go back to this fit: {fit_id}"
    badge = ("Live, pinned" if fit["pinned"] else "Live", "good") if fit["live"] else _STATUS_BADGES[fit["status"]]
    requester = f"by {fit['requested_by']}" if fit["requested_by"] else "after new data"
    value_count = html.Span(format_count(fit["observations"] or 0, "value"), className="sub")
    can_restore = fit["status"] == "passed" and not fit["live"]
    return [
        fit_id,
        [request.programmes[fit["programme"]]["label"], html.Span(get_model_label(fit["model"]), className="sub")],
        create_badge(*badge),
        [format_timestamp(fit["requested_at"]), html.Span(requester, className="sub")],
        MISSING if fit["patients"] is None else [format_count(fit["patients"], "patient"), value_count],
        _describe_outcome(fit),
        can_restore
        and create_submit_button("Go back to this fit", "small", confirm=question, label=label, value=fit_id),
    ]


def _describe_outcome(fit: Json) -> Content:
    if fit["status"] in _UNFINISHED_STATUSES:
        return fit["stage"] or "Waiting to start"
    diagnostics = [
        (_DIAGNOSTIC_LABELS.get(name, name.replace("_", " ").capitalize()), f"{value:,.5g}")
        for name, value in (fit["diagnostics"] or {}).items()
        if not name.startswith("holdout_")
    ]
    facts = create_facts([("Method", fit["method"]), *diagnostics, ("Seed", str(fit["seed"]))])
    return (
        "It passed every check."
        if fit["status"] == "passed"
        else f"It did not go live. {reword_stored_text(fit['reason'] or '')}",
        fit["holdout"] and html.Span(_describe_holdout(fit["holdout"]), className="sub"),
        diagnostics and create_disclosure(f"Diagnostics of fit {fit['id']}", facts),
    )


def _describe_holdout(holdout: Json) -> str:
    scores = "; ".join(
        f"{item['score']:.3g} against {item['reference_score']:.3g} for {_REFERENCE_LABELS[item['reference']]}"
        + ", a difference within sampling error" * (item["passed"] and item["score"] > item["reference_score"])
        for item in holdout["comparisons"]
    )
    sample = f"{format_count(holdout['values'], 'held-out value')} of {format_count(holdout['patients'], 'patient')}"
    return f"Forecast error on {sample} (lower is better): {scores}."


@register_form(role="admin")
def request_fit(submission: Submission) -> FormResult:
    submission.api.send_json(
        "POST", "/fits", {"programme": submission.context, "model": submission.values.get("model")}
    )
    return FormResult("The fit is asked for. It goes live only if it passes its checks.", "/admin/fits")


@register_form(role="admin")
def restore_fit(submission: Submission) -> FormResult:
    fit = submission.api.send_json("POST", build_url("fits", submission.button, "restore"))
    return FormResult(f"Fit {fit['id']} is live again, until you release it.")


@register_form(role="admin")
def release_fit(submission: Submission) -> FormResult:
    submission.api.send_json("POST", build_url("fits", submission.context, "release"))
    return FormResult(f"Fit {submission.context} is released.")
