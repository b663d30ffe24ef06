"""Destinations, subscriptions and the outbox."""

from sqlalchemy import JSON, Column, ColumnElement, ForeignKey, Index, Integer, Table, Text, exists, or_

from trajecta.auth.tables import credentials, users
from trajecta.db.base import UtcDateTime, metadata
from trajecta.db.policies import SHARED, build_policy, match_owner
from trajecta.db.scope import AccessScope


def _match_subscriber(table: Table, scope: AccessScope) -> ColumnElement[bool]:
    """A subscription is visible with its owner, whose scope can change after it is created."""
    owners = ((users, table.c.user_id), (credentials, table.c.credential_id))
    return or_(*(exists().where(owner.c.id == column, match_owner(owner, scope)) for owner, column in owners))


alert_destinations = Table(
    "alert_destinations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("address", Text, nullable=False),  # a URL or an e-mail address
    Column("secret", Text),  # signs a webhook; from encrypt_secret
    Column("scope", JSON(none_as_null=True)),  # of the patients whose alerts it may receive; null means all
    Column("user_name", Text),  # of the only user who may subscribe
    Column("previous_secret", Text),  # also signs, for a while after rotated_at
    Column("rotated_at", UtcDateTime),
    info=SHARED,
    sqlite_autoincrement=True,
)

subscriptions = Table(
    "subscriptions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("destination_id", ForeignKey("alert_destinations.id"), nullable=False),
    Column("owner", Text, nullable=False),  # the actor in the audit trail
    Column("user_id", ForeignKey("users.id")),
    Column("credential_id", ForeignKey("credentials.id")),  # of an API token, in place of user_id
    Column("programme", Text),  # null means all
    Column("min_severity", Text, nullable=False),
    Column("digest_minutes", Integer),  # null for a webhook
    Column("last_sent_at", UtcDateTime),
    info=build_policy(_match_subscriber),
    sqlite_autoincrement=True,
)

# One row for each raised flag and subscription, until the destination has accepted it.
alert_outbox = Table(
    "alert_outbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("subscription_id", ForeignKey("subscriptions.id", ondelete="CASCADE"), nullable=False),
    Column("message_id", Text, nullable=False),  # of the flag; constant across retries and subscriptions
    Column("patient", ForeignKey("patients.key"), nullable=False, index=True),
    Column("programme", Text, nullable=False),
    Column("rule", Text, nullable=False),
    Column("severity", Text, nullable=False),
    Column("raised_at", UtcDateTime, nullable=False),
    Column("next_attempt_at", UtcDateTime, nullable=False),
    Column("failure_count", Integer, nullable=False),
    Column("error", Text),  # of the last attempt
    Index(None, "subscription_id", "next_attempt_at"),
    sqlite_autoincrement=True,
)
