"""Validates and stores destinations and subscriptions."""

import base64
import re
import secrets

import httpx
from sqlalchemy import ColumnElement, Connection, RowMapping, delete, func, insert, select, sql, update

from trajecta.alerts import schemas
from trajecta.alerts.channels import find_missing_setting
from trajecta.alerts.outbox import intersect_scopes, load_delivery_scope
from trajecta.alerts.tables import alert_destinations, alert_outbox, subscriptions
from trajecta.auth.repository import validate_name
from trajecta.auth.roles import Caller, Role
from trajecta.auth.scopes import validate_scope
from trajecta.auth.tables import users
from trajecta.core.encryption import encrypt_secret
from trajecta.core.errors import ConflictError, NotFoundError, build_input_error
from trajecta.core.settings import EMAIL_ADDRESS_PATTERN, is_secure_url
from trajecta.db.base import get_utc_now
from trajecta.db.database import get_settings
from trajecta.db.policies import encode_scope
from trajecta.db.scope import AccessScope, get_scope, use_scope

_SECRET_BYTES = 32


def _is_webhook_url(address: str) -> bool:
    try:
        return is_secure_url(address) and " " not in address and 0 <= (httpx.URL(address).port or 0) < 2**16
    except ValueError, httpx.InvalidURL:
        return False


def _generate_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(_SECRET_BYTES)).decode()}"


def _can_subscribe(caller: Caller, destination: RowMapping) -> bool:
    if destination["user_name"]:
        return caller.user_id is not None and caller.name == destination["user_name"]
    return caller.scope.contains_scope(AccessScope.from_json(destination["scope"]))


def _is_unrestricted_admin(caller: Caller) -> bool:
    return caller.role is Role.ADMIN and not caller.scope.is_restricted


def _build_destination(caller: Caller, row: RowMapping) -> schemas.Destination:
    address = row["address"] if _is_unrestricted_admin(caller) or row["kind"] == "email" else None
    fields = {**row, **AccessScope.from_json(row["scope"]).to_json(), "address": address}
    return schemas.Destination(**fields, can_subscribe=_can_subscribe(caller, row))


def create_destination(
    connection: Connection, caller: Caller, body: schemas.NewDestination
) -> schemas.CreatedDestination:
    name, address, is_webhook = validate_name(body.name), body.address.strip(), body.kind == "webhook"
    if is_webhook and not _is_webhook_url(address):
        raise build_input_error("address", "must be an https URL, or an http URL on loopback")
    if not is_webhook and not re.fullmatch(EMAIL_ADDRESS_PATTERN, address):
        raise build_input_error("address", "must be one e-mail address, such as team@example.org")
    if setting := find_missing_setting(get_settings(connection), body.kind):
        raise ConflictError(f"This destination needs the setting {setting}. Set it, and restart Trajecta.")
    if connection.scalar(select(alert_destinations.c.id).filter_by(name=name)):
        raise build_input_error("name", "is the name of another destination")
    scope, user_name = (
        validate_scope(body.centres, body.programmes),
        " ".join((body.user_name or "").split()).casefold(),
    )
    if user_name and not (user_name.isprintable() and connection.scalar(select(users.c.id).filter_by(name=user_name))):
        raise build_input_error("user_name", "is not the name of a user")
    secret = _generate_secret() if is_webhook else None
    statement = insert(alert_destinations).values(
        name=name,
        kind=body.kind,
        address=address,
        secret=secret and encrypt_secret(get_settings(connection), secret),
        scope=encode_scope(scope)["scope"],
        user_name=user_name or None,
    )
    row = connection.execute(statement.returning(alert_destinations)).mappings().one()
    return schemas.CreatedDestination(**dict(_build_destination(caller, row)), secret=secret)


def rotate_secret(connection: Connection, caller: Caller, destination_id: int) -> schemas.CreatedDestination:
    secret = _generate_secret()
    statement = (
        update(alert_destinations)
        .filter_by(id=destination_id, kind="webhook")
        .values(
            secret=encrypt_secret(get_settings(connection), secret),
            previous_secret=alert_destinations.c.secret,
            rotated_at=get_utc_now(),
        )
    )
    if (row := connection.execute(statement.returning(alert_destinations)).mappings().first()) is None:
        raise NotFoundError("There is no such webhook destination.")
    return schemas.CreatedDestination(**dict(_build_destination(caller, row)), secret=secret)


def list_destinations(connection: Connection, caller: Caller) -> list[schemas.Destination]:
    rows = connection.execute(select(alert_destinations).order_by(alert_destinations.c.id)).mappings()
    destinations = (_build_destination(caller, row) for row in rows)
    return [item for item in destinations if item.can_subscribe or _is_unrestricted_admin(caller)]


def delete_destination(connection: Connection, destination_id: int) -> None:
    connection.execute(delete(subscriptions).filter_by(destination_id=destination_id))
    if not connection.execute(delete(alert_destinations).filter_by(id=destination_id)).rowcount:
        raise NotFoundError("There is no such destination.")


def _match_owned(caller: Caller) -> ColumnElement[bool]:
    columns = subscriptions.c
    return columns.user_id == caller.user_id if caller.user_id else columns.credential_id == caller.credential_id


def create_subscription(connection: Connection, caller: Caller, body: schemas.NewSubscription) -> schemas.Subscription:
    destination = connection.execute(select(alert_destinations).filter_by(id=body.destination_id)).mappings().first()
    if destination is None or not _can_subscribe(caller, destination):
        raise build_input_error("destination_id", "is not a destination that an admin has configured for you")
    kind, destination_scope = destination["kind"], AccessScope.from_json(destination["scope"])
    if body.programme and not caller.scope.includes_any_programme([body.programme]):
        raise build_input_error("programme", "is not available to you")
    if body.programme and not destination_scope.includes_any_programme([body.programme]):
        raise build_input_error("programme", "is not one that this destination receives")
    if intersect_scopes(caller.scope, destination_scope) is None:
        raise build_input_error("destination_id", "receives none of your patients")
    if kind == "webhook" and body.digest_minutes:
        raise build_input_error("digest_minutes", "applies only to e-mail")
    selection = body.model_dump(exclude={"digest_minutes"})
    if connection.scalar(select(subscriptions.c.id).filter_by(**selection).where(_match_owned(caller))):
        raise ConflictError("You have this subscription already.")
    statement = insert(subscriptions).values(
        **selection,
        digest_minutes=(body.digest_minutes or schemas.DEFAULT_DIGEST_MINUTES) if kind == "email" else None,
        owner=caller.actor,
        user_id=caller.user_id,
        credential_id=None if caller.user_id else caller.credential_id,
    )
    connection.execute(statement)
    return list_subscriptions(connection, caller)[-1]


def list_subscriptions(connection: Connection, owner: Caller | None) -> list[schemas.Subscription]:
    """Return the subscriptions of `owner`, or all in the current scope."""
    query = select(subscriptions, alert_destinations.c.name.label("destination_name"), alert_destinations.c.scope)
    query = query.join(alert_destinations)
    query = query.where(_match_owned(owner) if owner else sql.true()).order_by(subscriptions.c.id)
    items, alert = [], alert_outbox.c
    for row in connection.execute(query).all():
        scope = load_delivery_scope(connection, row)
        is_failing = (alert.subscription_id == row.id) & (alert.failure_count > 0) & sql.literal(scope is not None)
        totals = select(
            func.count(alert.id).label("failing_count"),
            func.min(alert.raised_at).label("failing_since"),
            func.min(alert.next_attempt_at).label("next_attempt_at"),
        )
        # The outbox also holds alerts outside the owner's scope, until they are claimed.
        with use_scope(scope or get_scope()):
            failures = connection.execute(totals.where(is_failing)).mappings().one()
            error = connection.scalar(select(alert.error).where(is_failing).order_by(alert.id.desc()).limit(1))
        fields = row._asdict() | (scope or AccessScope.from_json(row.scope)).to_json()
        items.append(schemas.Subscription(**fields, **failures, error=error, has_access=scope is not None))
    return items


def _require_subscription(connection: Connection, caller: Caller, subscription_id: int) -> None:
    is_allowed = sql.true() if caller.role is Role.ADMIN else _match_owned(caller)
    if not connection.scalar(select(subscriptions.c.id).filter_by(id=subscription_id).where(is_allowed)):
        raise NotFoundError("There is no such subscription.")


def delete_subscription(connection: Connection, caller: Caller, subscription_id: int) -> None:
    _require_subscription(connection, caller, subscription_id)
    connection.execute(delete(subscriptions).filter_by(id=subscription_id))


def schedule_retry(connection: Connection, caller: Caller, subscription_id: int) -> None:
    _require_subscription(connection, caller, subscription_id)
    statement = update(alert_outbox).filter_by(subscription_id=subscription_id).where(alert_outbox.c.failure_count > 0)
    connection.execute(statement.values(next_attempt_at=get_utc_now()))
