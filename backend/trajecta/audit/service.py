"""Record an access in the audit inbox, which does not need the database's write lock."""

import getpass
import uuid
from collections.abc import Collection
from typing import Literal

from sqlalchemy import insert

from trajecta.db.base import get_utc_now
from trajecta.db.database import Database, execute_reconnecting
from trajecta.db.tables import audit_inbox

# "requested" is any other mutating request. The entries for record changes are derived from the writes table.
Action = Literal["read", "exported", "requested", "changed", "undone", "erased", "emergency"]

_INSERT_ACCESS = insert(audit_inbox)


def record_access(database: Database, actor: str, action: Action, operation: str, patients: Collection[int]) -> None:
    access = {"at": get_utc_now(), "actor": actor, "action": action, "operation": operation}
    access |= {"patients": sorted(patients), "origin": uuid.uuid4().hex}
    with database.inbox_engine.connect() as connection:
        execute_reconnecting(connection, _INSERT_ACCESS, access)


def get_command_actor() -> str:
    return f"command:{getpass.getuser()}"
