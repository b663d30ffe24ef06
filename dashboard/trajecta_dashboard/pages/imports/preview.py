"""One import's page, and the handlers that preview, commit, discard and undo it."""

from dash import html

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_badge,
    create_card,
    create_div,
    create_heading,
    create_link,
    create_message,
    create_progress,
    create_refresh_timer,
)
from trajecta_dashboard.components.forms import FormResult, Submission, create_form, create_submit_button, register_form
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_count, format_timestamp
from trajecta_dashboard.pages.imports import choices, mapping, results
from trajecta_dashboard.pages.imports.listing import STATUS_BADGES
from trajecta_dashboard.routing import register_page

REFRESH_SECONDS = 1
_RUNNING_STATUSES = {"previewing": "Checking the rows", "committing": "Storing the rows"}
_EDITABLE_STATUSES = ("previewed", "needs_answers")


@register_page("/imports/<import_id>", title="Import", section="Import", role="admin")
def render_import(request: PageRequest, import_id: str) -> Content:
    if not import_id.isdecimal():
        raise ApiError(404, "There is no such import.")
    upload = request.api.get_json("imports", import_id)
    status, report = upload["status"], upload["report"]
    description = f"{', '.join(upload['files'])} · {format_timestamp(upload['created_at'])} · by {upload['actor']}"
    title = [f"Import {upload['id']} ", create_badge(*STATUS_BADGES[status])]
    frame = (
        create_link("← Import and export", "/imports", "back screen-only"),
        create_heading(title, description, _create_actions(upload)),
        upload["error"] and create_message(upload["error"], "alert"),
    )
    if status in _RUNNING_STATUSES:
        return frame, _create_progress_card(upload), create_refresh_timer(REFRESH_SECONDS)
    if not report:
        return frame
    file_format = request.api.get_json("imports", "format")
    cards = _create_result_cards(request, upload, file_format)
    if status in _EDITABLE_STATUSES:
        return frame, _create_import_form(request, upload, file_format, cards)
    sheets = [create_div("stack uploaded", mapping.create_sheet_summary(sheet)) for sheet in report["sheets"]]
    return frame, cards, create_card("Files", sheets, mapping.list_omitted_sheets(report))


def _create_actions(upload: Json) -> Content:
    if upload["status"] == "committed":
        question = "Undo this import? Its values will leave the charts and forecasts."
        undo = create_form(undo_import, create_submit_button("Undo", "danger", confirm=question), context=upload["id"])
        return create_link("See the patients", "/patients", "button"), undo
    if upload["status"] in (*_RUNNING_STATUSES, *_EDITABLE_STATUSES):
        label = "Stop and discard" if upload["status"] in _RUNNING_STATUSES else "Discard"
        return create_form(discard_import, create_submit_button(label, ""), context=upload["id"])
    return None


def _create_progress_card(upload: Json) -> Content:
    fraction = upload["progress"]
    label = "Reading the files, or waiting for another import"
    if fraction is not None:
        label = f"{_RUNNING_STATUSES[upload['status']]}: {fraction:.0%}"
    hint = "You can leave this page. Nothing of the import shows anywhere until all of it does."
    return create_card(None, create_progress(label, fraction), html.P(hint, className="muted"))


def _load_preview(request: PageRequest, upload: Json) -> Json | None:
    """Return None if there is no row-level preview, as after a commit that failed its revalidation."""
    try:
        return request.api.get_json("imports", upload["id"], "preview")
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def _create_result_cards(request: PageRequest, upload: Json, file_format: Json) -> Content:
    report, is_preview = upload["report"], upload["status"] == "previewed"
    missing_values = results.create_missing_values_card(request, upload)
    if report["questions"]:
        return mapping.create_questions_card(report["questions"]), missing_values
    if upload["status"] == "needs_answers":
        return None
    preview = _load_preview(request, upload) if is_preview else None
    return (
        results.create_summary_card(request, upload),
        results.create_changes_card(request, preview),
        missing_values,
        results.create_refusals_card(request, upload, file_format["fields"]),
        is_preview and results.create_rows_card(request, preview),
        results.create_unit_plots(request, report, file_format["usual_ranges"]),
    )


def _create_import_form(request: PageRequest, upload: Json, file_format: Json, cards: Content) -> Content:
    """Return one form around the whole preview, so that Commit submits every answer and setting on screen."""
    refusal_count = upload["report"]["refusal_count"]
    commit_label = f"Commit, skipping {format_count(refusal_count, 'refusal')}" if refusal_count else "Commit"
    # Enter in a text field presses the first button, which must not be Commit.
    buttons = (
        create_submit_button("Apply and preview again", ""),
        upload["status"] == "previewed" and create_submit_button(commit_label, value="commit"),
    )
    return create_form(
        submit_import,
        cards,
        mapping.create_mapping_card(request, upload, file_format),
        create_div("actions pinned", buttons),
        context=choices.build_form_context(upload, file_format["units"]),
        # Field names are column indices, so a draft must not outlive the preview that it was typed in.
        instance=upload["updated_at"],
        class_name="stack import-form",
    )


@register_form(role="admin")
def submit_import(submission: Submission) -> FormResult:
    """Apply the form's edits. Then commit if that was asked for, unless the edits have effects that were not shown."""
    context, is_commit = submission.context, submission.button == "commit"
    updated_at, body = context["updated_at"], choices.build_choices(context, submission.values)
    if body != context["choices"] or not is_commit:
        upload = submission.api.send_json("PUT", build_url("imports", context["id"], "choices"), body)
        if not is_commit:
            return FormResult("The preview follows your choices.")
        if (
            upload["status"] != "previewed"
            or choices.clears_setting(context, submission.values)
            or choices.has_unseen_effects(context["effects"], upload)
        ):
            return FormResult("Nothing is stored yet: your edits have changed the preview. Check it, then commit.")
        updated_at = upload["updated_at"]
    commit = {"skip_refused": bool(context["effects"]["refusals"]), "expected_updated_at": updated_at}
    try:
        upload = submission.api.send_json("POST", build_url("imports", context["id"], "commit"), commit)
    except ApiError as error:
        # After these errors the import has a newer preview, which the page must show.
        if error.status not in (409, 422):
            raise
        return FormResult(str(error))
    return FormResult("The import is committed." if upload["status"] == "committed" else "The commit has begun.")


@register_form(role="admin")
def discard_import(submission: Submission) -> FormResult:
    submission.api.send_json("DELETE", build_url("imports", submission.context))
    return FormResult("The import is discarded, and its files are deleted.", "/imports")


@register_form(role="admin")
def undo_import(submission: Submission) -> FormResult:
    submission.api.send_json("POST", build_url("imports", submission.context, "undo"))
    return FormResult("The import is undone.")
