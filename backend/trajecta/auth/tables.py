from sqlalchemy import Boolean, Column, ForeignKey, Index, Integer, Table, Text, false

from trajecta.db.base import UtcDateTime, metadata
from trajecta.db.policies import INTERNAL, OWNED, create_scope_columns

users = Table(
    "users",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("password_hash", Text, nullable=False),
    Column("disabled", Boolean, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    # A user of single sign-on has these two, and an empty password_hash.
    Column("issuer", Text),
    Column("subject", Text),
    Column("claims_rejected_at", UtcDateTime),  # set while their latest claims grant nothing
    Column("totp_secret", Text),  # from encrypt_secret
    Column("totp_last_step", Integer),  # of the last accepted code; null until enrolment is confirmed
    Column("requires_second_factor", Boolean, nullable=False, server_default=false()),
    Index(None, "issuer", "subject", unique=True),
    *create_scope_columns(),
    info=OWNED,
)

# An API token has name, role and scope. A sign-in has user_id instead.
credentials = Table(
    "credentials",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("secret_hash", Text, nullable=False, unique=True),
    Column("user_id", ForeignKey("users.id"), index=True),
    Column("name", Text),
    Column("role", Text),
    Column("created_at", UtcDateTime, nullable=False),
    Column("expires_at", UtcDateTime),
    Column("revoked_at", UtcDateTime),
    Column("last_active_at", UtcDateTime),  # of a sign-in; null means created_at
    Column("sign_out_url", Text),  # of a single sign-on, at the provider
    *create_scope_columns(),
    info=OWNED,
    sqlite_autoincrement=True,
)

# The submitted name is hashed, whether or not the user exists, since it may be a mistyped password.
sign_in_attempts = Table(
    "sign_in_attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name_hash", Text, nullable=False, index=True),
    Column("at", UtcDateTime, nullable=False),
    info=INTERNAL,
)

emergency_accesses = Table(
    "emergency_accesses",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("user_id", ForeignKey("users.id"), nullable=False, index=True),
    Column("actor", Text, nullable=False),
    Column("patient", Integer, ForeignKey("patients.key"), nullable=False, index=True),
    Column("reason", Text, nullable=False),
    Column("at", UtcDateTime, nullable=False),
    Column("expires_at", UtcDateTime, nullable=False),
    sqlite_autoincrement=True,
)
