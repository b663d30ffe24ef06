"""User management, passwords and local sign-in."""

import datetime
import secrets
from collections.abc import Sequence
from typing import Any

from pwdlib import PasswordHash
from sqlalchemy import Connection, Row, RowMapping, delete, func, insert, select, update

from trajecta.auth.repository import compute_sha256, create_sign_in, validate_name
from trajecta.auth.roles import Role
from trajecta.auth.scopes import resolve_granted_scope
from trajecta.auth.second_factor import NO_SECOND_FACTOR, consume_code, encrypt_plain_secrets
from trajecta.auth.tables import credentials, sign_in_attempts, users
from trajecta.core.errors import AuthenticationError, ConflictError, NotFoundError, RateLimitError, build_input_error
from trajecta.db.base import get_utc_now
from trajecta.db.database import Database
from trajecta.db.policies import encode_scope
from trajecta.db.scope import AccessScope, unrestricted

MIN_PASSWORD_LENGTH = 12
MAX_PASSWORD_LENGTH = 1024
MAX_SIGN_IN_ATTEMPTS = 5
LOCKOUT_DURATION = datetime.timedelta(minutes=15)

_password_hasher = PasswordHash.recommended()
_COUNT_UNRESTRICTED_ADMINS = select(func.count()).where(
    users.c.role == Role.ADMIN.value, ~users.c.disabled, users.c.claims_rejected_at.is_(None), users.c.scope.is_(None)
)


def generate_password() -> str:
    return secrets.token_urlsafe(15)


def _hash_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise build_input_error("password", f"must have {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters")
    return _password_hasher.hash(password)


@unrestricted()
def find_user_id(connection: Connection, name: str) -> int | None:
    return connection.scalar(select(users.c.id).where(users.c.name == validate_name(name).casefold()))


def add_user(
    database: Database,
    name: str,
    role: Role,
    password: str,
    centres: Sequence[str] | None = None,
    programmes: Sequence[str] | None = None,
    requires_second_factor: bool = False,
) -> RowMapping:
    name, scope = validate_name(name).casefold(), resolve_granted_scope(centres, programmes)
    # The names of tokens, commands and single sign-on users have a prefix that ends with a colon.
    if ":" in name:
        raise build_input_error("name", "cannot hold a colon")
    values = {"name": name, "role": role.value, "password_hash": _hash_password(password), **encode_scope(scope)}
    values |= {"disabled": False, "requires_second_factor": requires_second_factor, "created_at": get_utc_now()}
    with database.write() as connection:
        if find_user_id(connection, name):
            raise ConflictError(f"There is already a user named {name}.")
        return connection.execute(insert(users).values(values).returning(users)).mappings().one()


def update_user(
    database: Database,
    user_id: int,
    *,
    role: Role | None = None,
    disabled: bool | None = None,
    password: str | None = None,
    centres: Sequence[str] | None = None,
    programmes: Sequence[str] | None = None,
    requires_second_factor: bool | None = None,
    reset_second_factor: bool = False,
    end_sign_ins: bool = False,
) -> RowMapping:
    """Update the user. A new `password` or `reset_second_factor` also ends the user's sign-ins and any lockout."""
    changes = {"role": role and role.value, "disabled": disabled, "requires_second_factor": requires_second_factor}
    values: dict[str, Any] = {name: value for name, value in changes.items() if value is not None}
    values |= {} if password is None else {"password_hash": _hash_password(password)}
    values |= NO_SECOND_FACTOR if reset_second_factor else {}
    with database.write() as connection:
        if (user := connection.execute(select(users).where(users.c.id == user_id)).first()) is None:
            raise NotFoundError("There is no such user.")
        if centres is not None or programmes is not None:
            values |= encode_scope(resolve_granted_scope(centres, programmes, AccessScope.from_json(user.scope)))
        if user.issuer and values.keys() - {"disabled"}:
            raise ConflictError("The identity provider manages this user. Here they can only be disabled or enabled.")
        with unrestricted():
            had_admin = connection.scalar(_COUNT_UNRESTRICTED_ADMINS)
            if values:
                connection.execute(update(users).where(users.c.id == user_id).values(values))
            if had_admin and not connection.scalar(_COUNT_UNRESTRICTED_ADMINS):
                raise ConflictError("That would leave no admin of all patients. Make someone else an admin first.")
            if password is not None or disabled or reset_second_factor or end_sign_ins:
                connection.execute(delete(credentials).where(credentials.c.user_id == user_id))
                _clear_attempts(connection, user.name)
        return connection.execute(select(users).where(users.c.id == user_id)).mappings().one()


def _clear_attempts(connection: Connection, name: str) -> None:
    connection.execute(delete(sign_in_attempts).where(sign_in_attempts.c.name_hash == compute_sha256(name)))


def _record_attempt(connection: Connection, name: str) -> int:
    """Return the id of a new attempt, or raise RateLimitError if `name` is locked out."""
    name_hash = compute_sha256(name)
    connection.execute(delete(sign_in_attempts).where(sign_in_attempts.c.at < get_utc_now() - LOCKOUT_DURATION))
    attempts = connection.scalars(select(sign_in_attempts.c.at).filter_by(name_hash=name_hash)).all()
    if len(attempts) >= MAX_SIGN_IN_ATTEMPTS:
        retry_seconds = (min(attempts) + LOCKOUT_DURATION - get_utc_now()).total_seconds()
        reason = f"Too many failed sign-ins. Try again in {retry_seconds // 60 + 1:.0f} minutes."
        raise RateLimitError(reason, retry_seconds)
    statement = insert(sign_in_attempts).values(name_hash=name_hash, at=get_utc_now())
    return connection.execute(statement.returning(sign_in_attempts.c.id)).scalar_one()


def verify_password(database: Database, name: str, password: str, code: str | None = None) -> Row[Any]:
    """Return the local user. Unless `code` is None, also verify it if the user has a second factor.

    A wrong password and a wrong code count towards the same lockout.
    """
    name = validate_name(name).casefold()
    # Record the attempt before verifying the password, so that concurrent attempts count too.
    with database.write() as connection:
        attempt_id = _record_attempt(connection, name)
        user = connection.execute(select(users).filter_by(name=name, disabled=False, issuer=None)).first()
    if user is None:
        _password_hasher.hash(password)  # as slow as verify(), so that timing does not reveal which users exist
    if user is None or not _password_hasher.verify(password, user.password_hash):
        raise AuthenticationError("The name or the password is wrong.")
    with database.write() as connection:
        if code is not None and user.totp_last_step is not None and not consume_code(connection, user.id, code):
            cause = "The code is wrong or already used. " if code else ""
            raise AuthenticationError(f"{cause}Enter the current code from your authenticator app.")
        # Only this attempt, so that a correct password does not reset the count of wrong codes.
        connection.execute(delete(sign_in_attempts).where(sign_in_attempts.c.id == attempt_id))
    return user


def sign_in(database: Database, name: str, password: str, code: str = "") -> tuple[str, datetime.datetime]:
    """Return the secret of a new sign-in and its expiry time."""
    user = verify_password(database, name, password, code)
    with database.write() as connection:
        _clear_attempts(connection, user.name)
        encrypt_plain_secrets(connection)
        return create_sign_in(connection, user.id)
