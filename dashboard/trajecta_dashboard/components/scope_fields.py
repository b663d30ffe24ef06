"""The role, centres and programmes of a user or a token, as form fields and as text."""

from trajecta_dashboard.api_client import Json
from trajecta_dashboard.components.content import Content
from trajecta_dashboard.components.fields import create_checklist, create_dropdown, create_text_area
from trajecta_dashboard.components.forms import Submission
from trajecta_dashboard.context import ROLES, UserContext

_ROLES_HINT = "A viewer reads. A clinician also enters and corrects. An admin also imports and manages."


def create_access_fields(context: UserContext, account: Json = None) -> Content:
    """Without `account`, the centres and programmes default to the admin's own."""
    roles = {name: name.capitalize() for name in ROLES}
    role = create_dropdown("role", "Role", roles, account and account["role"], _ROLES_HINT)
    return role, create_scope_fields(context, account or context.user)


def create_scope_fields(context: UserContext, scope: Json) -> Content:
    own = context.user
    labels = {name: context.programmes[name]["label"] for name in own["programmes"] or context.programmes}
    centres_hint = f"One on each line, of: {', '.join(own['centres'])}." if own["centres"] else None
    return (
        create_text_area(
            "centres",
            "Centres",
            "\n".join(scope["centres"]),
            centres_hint or "One on each line, as on patients' records. Leave empty for all.",
            required=bool(own["centres"]),
            rows=2,
        ),
        create_checklist(
            "programmes", "Programmes", labels, scope["programmes"], not own["programmes"] and "Tick none for all."
        ),
    )


def parse_access_fields(submission: Submission) -> Json:
    return {"role": submission.values["role"], **parse_scope_fields(submission)}


def parse_scope_fields(submission: Submission) -> Json:
    values = submission.values
    centres = [line.strip() for line in values["centres"].splitlines() if line.strip()]
    return {"centres": centres, "programmes": sorted(values["programmes"])}


def describe_scope(context: UserContext, scope: Json) -> str:
    labels = [context.programmes.get(name, {"label": name})["label"] for name in scope["programmes"]]
    if not (scope["centres"] or labels):
        return "All patients"
    return f"{', '.join(scope['centres']) or 'All centres'}: {', '.join(labels) or 'all programmes'}"
