"""Queries on users, API tokens and sign-ins. Only the hash of a token's or a sign-in's secret is stored."""

import datetime
import hashlib
import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, or_, select, update

from trajecta.auth.roles import Caller, Role
from trajecta.auth.scopes import resolve_granted_scope
from trajecta.auth.tables import credentials, emergency_accesses, users
from trajecta.core.errors import AuthenticationError, NotFoundError, build_input_error
from trajecta.db.base import get_utc_now
from trajecta.db.database import get_settings
from trajecta.db.policies import encode_scope
from trajecta.db.scope import UNRESTRICTED, AccessScope, unrestricted
from trajecta.records.checks import check_text

MAX_NAME_LENGTH = 100

SELECT_USERS = select(users)
SELECT_TOKENS = select(credentials).where(credentials.c.user_id.is_(None))
_IS_ENABLED = users.c.disabled.is_not(True) & users.c.claims_rejected_at.is_(None)
_IS_UNEXPIRED = or_(credentials.c.expires_at.is_(None), credentials.c.expires_at > bindparam("now"))
_IS_VALID = credentials.c.revoked_at.is_(None) & _IS_UNEXPIRED & _IS_ENABLED


def _select_from_user_or_token(name: str) -> ColumnElement[Any]:
    return func.coalesce(users.c[name], credentials.c[name]).label(name)


_SELECT_CALLER = (
    select(*map(_select_from_user_or_token, ("name", "role", "scope")), *credentials.c["id", "user_id"])
    .add_columns(func.coalesce(credentials.c.last_active_at, credentials.c.created_at).label("last_active_at"))
    .add_columns(*users.c["issuer", "totp_last_step", "requires_second_factor"])
    .select_from(credentials.outerjoin(users))
    .where(credentials.c.secret_hash == bindparam("secret_hash"), _IS_VALID)
)
_SELECT_EMERGENCY_KEYS = select(emergency_accesses.c.patient).where(
    emergency_accesses.c.user_id == bindparam("user_id"), emergency_accesses.c.expires_at > bindparam("now")
)


def compute_sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def validate_name(name: str) -> str:
    if error := check_text("name", name, MAX_NAME_LENGTH) if name.strip() else ("name", "is missing"):
        raise build_input_error(*error)
    return " ".join(name.split())


def _create_credential(connection: Connection, scope: AccessScope, **columns: Any) -> tuple[int, str]:
    secret = f"trj_{secrets.token_urlsafe(32)}"
    columns |= {"secret_hash": compute_sha256(secret), "created_at": get_utc_now(), **encode_scope(scope)}
    return connection.execute(insert(credentials).values(columns).returning(credentials.c.id)).scalar_one(), secret


def create_token(
    connection: Connection,
    name: str,
    role: Role,
    expires_at: datetime.datetime | None = None,
    centres: Sequence[str] | None = None,
    programmes: Sequence[str] | None = None,
) -> tuple[int, str]:
    """Return the token's id and its secret. The secret cannot be retrieved later."""
    if expires_at and (expires_at.year == datetime.MAXYEAR or expires_at <= get_utc_now()):
        raise build_input_error("expires_at", "must be in the future, and before the year 9999")
    scope = resolve_granted_scope(centres, programmes)
    return _create_credential(connection, scope, name=validate_name(name), role=role.value, expires_at=expires_at)


def create_sign_in(
    connection: Connection, user_id: int, sign_out_url: str | None = None
) -> tuple[str, datetime.datetime]:
    """Return the secret of a new sign-in and its expiry time. Each request reads the role and scope from the user."""
    expires_at = get_utc_now() + datetime.timedelta(hours=get_settings(connection).sign_in_hours)
    columns = {"user_id": user_id, "expires_at": expires_at, "sign_out_url": sign_out_url}
    return _create_credential(connection, UNRESTRICTED, **columns)[1], expires_at


def revoke_credential(connection: Connection, credential_id: int) -> str | None:
    """Return the URL at which the user signs out of the identity provider, if there is one."""
    statement = update(credentials).values(revoked_at=func.coalesce(credentials.c.revoked_at, get_utc_now()))
    row = connection.execute(statement.filter_by(id=credential_id).returning(credentials.c.sign_out_url)).first()
    if row is None:
        raise NotFoundError("There is no such token.")
    return row.sign_out_url


def record_activity(connection: Connection, credential_id: int) -> None:
    connection.execute(update(credentials).filter_by(id=credential_id).values(last_active_at=get_utc_now()))


def authenticate_secret(connection: Connection, secret: str) -> Caller:
    now, settings = get_utc_now(), get_settings(connection)
    row = connection.execute(_SELECT_CALLER, {"secret_hash": compute_sha256(secret), "now": now}).first()
    if row is None:
        raise AuthenticationError("The token or sign-in is not known, has expired or was revoked.")
    scope = AccessScope.from_json(row.scope)
    if row.user_id is None:
        return Caller(row.name, Role(row.role), row.id, None, scope)
    if (idle_seconds := (now - row.last_active_at).total_seconds()) > settings.sign_in_idle_seconds:
        raise AuthenticationError(
            f"The sign-in ended after {settings.sign_in_idle_minutes:g} minutes without activity."
        )
    parameters = {"user_id": row.user_id, "now": now}
    emergency_keys = sorted(connection.scalars(_SELECT_EMERGENCY_KEYS, parameters)) if scope.is_restricted else ()
    needs_second_factor = row.issuer is None and (row.requires_second_factor or settings.require_second_factor)
    must_enrol = needs_second_factor and row.totp_last_step is None
    return Caller(row.name, Role(row.role), row.id, row.user_id, scope, tuple(emergency_keys), must_enrol, idle_seconds)


@unrestricted()
def load_owner_scope(connection: Connection, user_id: int | None, credential_id: int) -> AccessScope | None:
    """Return the present scope of the user, or else of the API token, for a job. None means no access."""
    if user_id is None:
        query = select(credentials.c.scope).outerjoin(users).where(credentials.c.id == credential_id, _IS_VALID)
    else:
        query = select(users.c.scope).where(users.c.id == user_id, _IS_ENABLED)
    row = connection.execute(query, {"now": get_utc_now()}).first()
    return None if row is None else AccessScope.from_json(row.scope)
