"""A user's alert subscriptions, and the admin's page of destinations and failing deliveries."""

from dash import html

from trajecta_dashboard.api_client import Json, build_url
from trajecta_dashboard.components.content import (
    Content,
    create_actions,
    create_badge,
    create_card,
    create_div,
    create_heading,
)
from trajecta_dashboard.components.fields import create_dropdown, create_text_field
from trajecta_dashboard.components.forms import FormResult, Submission, create_form, create_submit_button, register_form
from trajecta_dashboard.components.scope_fields import create_scope_fields, describe_scope, parse_scope_fields
from trajecta_dashboard.components.tables import ACTION_COLUMN, create_table
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_count, format_timestamp
from trajecta_dashboard.pages.admin_frame import create_admin_page
from trajecta_dashboard.routing import register_page

_COPY_SECRET = "Copy the signing secret now. It is shown only this once."
_KINDS = {"email": "E-mail", "webhook": "Webhook"}
_SEVERITIES = {"review": "Urgent and for review", "urgent": "Urgent only"}
_DIGEST_INTERVALS = {60: "Every hour", 5: "Every 5 minutes", 24 * 60: "Once a day"}


@register_page("/alerts", title="Your alerts")
def render_alerts(request: PageRequest) -> Content:
    heading = create_heading(
        "Your alerts", "A link to each of your patients who has a new flag, with no name or values."
    )
    destinations = {
        item["id"]: item for item in request.api.iterate_items("subscriptions", "destinations") if item["can_subscribe"]
    }
    table = _create_subscription_table(request, list(request.api.iterate_items("subscriptions")), is_admin_page=False)
    subscriptions = create_card("Your subscriptions", table)
    if not destinations:
        advice = "An admin must first add a destination for you or your centre, under Admin, Alerts."
        return heading, create_card("Add a subscription", html.P(advice)), subscriptions
    programmes = request.user["programmes"] or request.programmes
    form = create_form(
        add_subscription,
        create_dropdown("destination_id", "Send to", {key: item["name"] for key, item in destinations.items()}),
        create_dropdown(
            "programme", "Programme", {"": "All"} | {name: request.programmes[name]["label"] for name in programmes}
        ),
        create_dropdown("min_severity", "Flags", _SEVERITIES),
        create_dropdown(
            "digest_minutes", "E-mail at most", _DIGEST_INTERVALS, hint="Urgent flags and webhooks are sent at once."
        ),
        create_submit_button("Subscribe"),
        context=[key for key, item in destinations.items() if item["kind"] == "email"],
    )
    form_column = create_div("beside", create_card("Add a subscription", form))
    return heading, create_div("split", form_column, subscriptions)


@register_page("/admin/alerts", title="Alerts", section="Admin", role="admin")
def render_admin_alerts(request: PageRequest) -> Content:
    items = sorted(request.api.iterate_items("subscriptions", "all"), key=lambda item: not item["failing_count"])
    subscriptions = create_card("Subscriptions", _create_subscription_table(request, items, is_admin_page=True))
    return create_admin_page(request, subscriptions, request.has_all_patients and _create_destination_cards(request))


def _create_destination_cards(request: PageRequest) -> Content:
    rows = []
    for item in request.api.iterate_items("subscriptions", "destinations"):
        question = f"Remove {item['name']}, with its subscriptions and unsent alerts?"
        button = create_submit_button("Remove", "small danger", confirm=question, label=f"Remove {item['name']}")
        rotation = item["kind"] == "webhook" and create_submit_button(
            "New secret", "small", value="rotate", confirm="Replace the signing secret? The old one ends in 24 hours."
        )
        form = create_form(
            change_destination,
            create_actions(rotation, button),
            context=item["id"],
            instance=str(item["id"]),
            class_name="inline",
        )
        address = f"{_KINDS[item['kind']]}: {item['address']}"
        subscribers = f"Only {item['user_name']}" if item["user_name"] else "Anyone who has all of these"
        audience = describe_scope(request, item), create_div("sub", subscribers)
        rows.append([(html.Strong(item["name"]), create_div("sub", address)), audience, form])
    table = (
        create_table("Destinations", ("Destination", "Patients and subscribers", ACTION_COLUMN), rows)
        if rows
        else html.P("None yet. Users can subscribe only to destinations that are listed here.", className="muted")
    )
    form = create_form(
        add_destination,
        create_text_field("name", "Name", required=True, maxLength=100),
        create_dropdown("kind", "Kind", _KINDS),
        create_text_field("address", "E-mail address or URL", required=True, maxLength=2000),
        create_scope_fields(request, request.user),
        create_text_field(
            "user_name",
            "Only for the user",
            maxLength=100,
            hint="For a personal address. If empty, anyone who has all of these centres and programmes can subscribe.",
        ),
        create_submit_button("Add destination"),
    )
    form_column = create_div("beside", create_card("Add a destination", form))
    return create_div("split", form_column, create_card("Destinations", table))


def _create_subscription_table(request: PageRequest, items: list[Json], *, is_admin_page: bool) -> Content:
    if not items:
        return html.P("None yet.", className="muted")
    rows = []
    for item in items:
        minutes = item["digest_minutes"]
        interval = minutes and _DIGEST_INTERVALS.get(minutes, f"Every {format_count(minutes, 'minute')}")
        if interval:
            interval = "At once" if item["min_severity"] == "urgent" else f"{interval}, or at once if urgent"
        form = create_form(
            change_subscription,
            create_actions(
                is_admin_page
                and item["failing_count"] > 0
                and create_submit_button("Retry now", "small", value="retry"),
                create_submit_button(
                    "Unsubscribe", "small danger", confirm="Stop these alerts, and drop any unsent ones?"
                ),
            ),
            context=item["id"],
            instance=str(item["id"]),
            class_name="inline",
        )
        destination = html.Strong(item["destination_name"]), interval and create_div("sub", interval)
        flags = _SEVERITIES[item["min_severity"]], create_div("sub", describe_scope(request, item))
        rows.append([*[item["owner"]] * is_admin_page, destination, flags, _describe_status(item), form])
    return create_table(
        "Subscriptions", [*["Owner"] * is_admin_page, "Sent to", "Flags", "Status", ACTION_COLUMN], rows
    )


def _describe_status(item: Json) -> Content:
    if not item["has_access"]:
        return create_badge("Stopped"), create_div("sub", "Its owner no longer has access to these patients.")
    if count := item["failing_count"]:
        backlog = f"{format_count(count, 'alert')} waiting, since {format_timestamp(item['failing_since'])}."
        return create_badge("Failing", "severity urgent"), create_div("sub", f"{backlog} {item['error']}")
    last_sent = f"Last sent {format_timestamp(item['last_sent_at'])}" if item["last_sent_at"] else "Nothing sent yet"
    return create_badge("Active", "good"), create_div("sub", last_sent)


@register_form(role="viewer")
def add_subscription(submission: Submission) -> FormResult:
    values = submission.values
    digest_minutes = values["digest_minutes"] if values["destination_id"] in submission.context else None
    body = {**values, "programme": values["programme"] or None, "digest_minutes": digest_minutes}
    submission.api.send_json("POST", "/subscriptions", body)
    return FormResult("You are subscribed to flags that are raised from now on.")


@register_form(role="viewer")
def change_subscription(submission: Submission) -> FormResult:
    if submission.button == "retry":
        submission.api.send_json("POST", build_url("subscriptions", submission.context, "retries"))
        return FormResult("Its alerts will be tried again.")
    submission.api.send_json("DELETE", build_url("subscriptions", submission.context))
    return FormResult("The subscription is removed.")


@register_form(role="admin")
def add_destination(submission: Submission) -> FormResult:
    body = submission.values | parse_scope_fields(submission)
    if secret := submission.api.send_json("POST", "/subscriptions/destinations", body)["secret"]:
        return FormResult(_COPY_SECRET, secret=secret)
    return FormResult("The destination is added.")


@register_form(role="admin")
def change_destination(submission: Submission) -> FormResult:
    url = build_url("subscriptions", "destinations", submission.context)
    if submission.button == "rotate":
        return FormResult(_COPY_SECRET, secret=submission.api.send_json("POST", f"{url}/secrets")["secret"])
    submission.api.send_json("DELETE", url)
    return FormResult("The destination is removed.")
