"""Encrypts the secrets that the database must hold, under the installation's key in the data directory."""

import base64
import contextlib
import hmac
import secrets
import tempfile

lazy from cryptography.fernet import Fernet, InvalidToken

from trajecta.core.errors import ConflictError
from trajecta.core.settings import Settings

# Release 0.5.0 stored secrets as plain text, which never has this prefix.
ENCRYPTED_PREFIX = "fernet:"


class DecryptionError(ConflictError):
    pass


def load_or_create_key(settings: Settings) -> bytes:
    """Never overwrite a key: a process that was paused here may have lost the write lock to another."""
    path = settings.audit_key_path
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary, contextlib.suppress(FileExistsError):
            temporary.write(secrets.token_hex(32))
            temporary.flush()
            path.hardlink_to(temporary.name)
    return path.read_bytes()


def _create_cipher(key: bytes) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hmac.digest(key, b"stored secrets", "sha256")))


def encrypt_secret(settings: Settings, secret: str) -> str:
    return ENCRYPTED_PREFIX + _create_cipher(load_or_create_key(settings)).encrypt(secret.encode()).decode()


def decrypt_secret(settings: Settings, stored: str) -> str:
    if not stored.startswith(ENCRYPTED_PREFIX):
        return stored
    try:
        cipher = _create_cipher(settings.audit_key_path.read_bytes())
        return cipher.decrypt(stored.removeprefix(ENCRYPTED_PREFIX)).decode()
    except FileNotFoundError, InvalidToken:
        raise DecryptionError(
            "A stored secret cannot be decrypted, because audit.key is missing or was replaced. "
            "An admin must restore that file, or reset the secret."
        ) from None
