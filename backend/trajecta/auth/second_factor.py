"""Time-based one-time passwords (RFC 6238) for local accounts."""

import time

import pyotp
from sqlalchemy import Connection, delete, select, update

from trajecta.auth.roles import Caller
from trajecta.auth.tables import credentials, users
from trajecta.core.encryption import ENCRYPTED_PREFIX, decrypt_secret, encrypt_secret
from trajecta.core.errors import ConflictError, build_input_error
from trajecta.db.database import get_settings
from trajecta.db.scope import unrestricted

NO_SECOND_FACTOR = {"totp_secret": None, "totp_last_step": None}
MAX_CLOCK_DRIFT_STEPS = 1


def consume_code(connection: Connection, user_id: int, code: str) -> bool:
    """Return whether `code` is valid. If so, it and all earlier codes are invalid from now on (RFC 6238, 5.2)."""
    query = select(*users.c["totp_secret", "totp_last_step"]).where(users.c.id == user_id)
    secret, last_step = connection.execute(query).one()
    if secret is None or not code.isprintable():
        return False
    totp = pyotp.TOTP(decrypt_secret(get_settings(connection), secret))
    current_step = int(time.time()) // totp.interval
    first_step = max(current_step - MAX_CLOCK_DRIFT_STEPS, (last_step or 0) + 1)
    for step in range(first_step, current_step + MAX_CLOCK_DRIFT_STEPS + 1):
        if pyotp.utils.strings_equal(totp.generate_otp(step), "".join(code.split())):
            connection.execute(update(users).where(users.c.id == user_id).values(totp_last_step=step))
            return True
    return False


def encrypt_plain_secrets(connection: Connection) -> None:
    """Encrypt the secrets that release 0.5.0 stored. A migration cannot: during a restore it runs without the key."""
    query = select(*users.c["id", "totp_secret"]).where(~users.c.totp_secret.startswith(ENCRYPTED_PREFIX))
    for user_id, secret in connection.execute(query).all():
        encrypted = encrypt_secret(get_settings(connection), secret)
        connection.execute(update(users).filter_by(id=user_id).values(totp_secret=encrypted))


def start_enrolment(connection: Connection, user_id: int) -> str:
    """Return a new secret, which has no effect until `confirm_enrolment`."""
    secret = pyotp.random_base32()
    statement = (
        update(users)
        .filter_by(id=user_id, totp_last_step=None)
        .values(totp_secret=encrypt_secret(get_settings(connection), secret))
    )
    if not connection.execute(statement).rowcount:
        raise ConflictError("You already have a second factor. Remove it first, or ask an admin to reset it.")
    return secret


@unrestricted()
def confirm_enrolment(connection: Connection, caller: Caller, code: str) -> None:
    """Activate the pending secret, and end the user's other sign-ins, which needed only the password."""
    is_pending = users.c.totp_secret.is_not(None) & users.c.totp_last_step.is_(None)
    if (user_id := connection.scalar(select(users.c.id).where(users.c.id == caller.user_id, is_pending))) is None:
        raise ConflictError("No second factor is waiting for confirmation.")
    if not consume_code(connection, user_id, code):
        raise build_input_error("code", "is not the current code. Check the time on your phone")
    connection.execute(delete(credentials).filter_by(user_id=user_id).where(credentials.c.id != caller.credential_id))
