"""The adjustable limits of the clinical rules."""

from dash import html

from trajecta_dashboard.api_client import ApiError, Json
from trajecta_dashboard.components.content import Content, create_card, create_div, create_facts
from trajecta_dashboard.components.fields import create_field_row, create_text_field
from trajecta_dashboard.components.forms import FormResult, Submission, create_form, create_submit_button, register_form
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_timestamp
from trajecta_dashboard.pages.admin_frame import create_admin_page
from trajecta_dashboard.routing import register_page

_GROWTH_REFERENCES = {"who-cdc": "WHO under 2 years, then CDC", "who": "WHO"}  # any other is the clinic's own file
_FOOTNOTE = "† The default comes from a secondary source. Your clinic should confirm it before use."


@register_page("/admin/thresholds", title="Thresholds", section="Admin", role="admin")
def render_thresholds(request: PageRequest) -> Content:
    clinic = request.api.get_json("thresholds")
    last_change = clinic["changed_by"] and f"{format_timestamp(clinic['changed_at'])}, by {clinic['changed_by']}"
    facts = [
        ("Last changed", last_change or "Never"),
        ("Growth reference", _GROWTH_REFERENCES.get(clinic["growth_reference"], clinic["growth_reference"])),
        ("Lung equation", clinic["lung_equation"]),
    ]
    groups = {name: programme["label"] for name, programme in request.programmes.items()} | {None: "All programmes"}
    cards = [
        create_card(label, create_field_row(fields))
        for name, label in groups.items()
        if (fields := [_create_threshold_field(item) for item in clinic["thresholds"] if item["programme"] == name])
    ]
    hint = html.Span("An empty field goes back to its default.", className="hint")
    form = create_form(
        save_thresholds,
        cards,
        create_div("actions pinned", create_submit_button("Save thresholds"), hint),
        context={item["name"]: item["value"] for item in clinic["thresholds"]},
        class_name="stack thresholds",
    )
    return create_admin_page(request, create_card(None, create_facts(facts), html.P(_FOOTNOTE, className="hint")), form)


def _create_threshold_field(threshold: Json) -> Content:
    label = f"{threshold['label']} ({threshold['unit']})" if threshold["unit"] else threshold["label"]
    hint = (
        f"Default {threshold['default']:g}{' †' * threshold['confirm_locally']}, "
        f"from {threshold['lowest']:g} to {threshold['highest']:g}."
    ) + " A change starts a new fit." * threshold["refits"]
    changed = threshold["value"] != threshold["default"] and html.Strong(" Changed.")
    value = f"{threshold['value']:.12g}"
    return create_text_field(threshold["name"], label, value, (hint, changed), maxLength=20, inputMode="decimal")


@register_form(role="admin")
def save_thresholds(submission: Submission) -> FormResult:
    """Send only the edited thresholds. Another admin's change is a conflict only if it is to one of those."""
    clinic, rendered = submission.api.get_json("thresholds"), submission.context
    edits, conflicts = {}, {}
    for threshold in clinic["thresholds"]:
        name, stored = threshold["name"], threshold["value"]
        number = submission.parse_number(name)
        if (value := threshold["default"] if number is None else number) not in (rendered[name], stored):
            edits[name] = value
            if stored != rendered[name]:
                conflicts[name] = f"was changed to {stored:g} after you opened this page. Reload it to change that"
    if conflicts:
        raise ApiError(412, "Someone else has changed these thresholds.", conflicts)
    if not edits:
        return FormResult("Nothing differs from what is stored.")
    submission.api.send_json("PATCH", "/thresholds", {"values": edits}, version=clinic["version"])
    return FormResult("The thresholds are saved. Every patient is being assessed again.")
