"""Runs on the connection that `trajecta.db.database.open_database` hands over, or on the configured database."""

from typing import Literal

from alembic import context
from sqlalchemy import Connection

from trajecta.core.settings import Settings
from trajecta.db.database import Database
from trajecta.schema import metadata


def migrate(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True, render_item=plain_type)
    context.run_migrations()


def plain_type(kind: str, item: object, _: object) -> str | Literal[False]:
    """A migration must not depend on application code, which moves on."""
    return "sa.DateTime()" if kind == "type" and type(item).__name__ == "Instant" else False


if "connection" in context.config.attributes:
    migrate(context.config.attributes["connection"])
else:
    with Database(Settings()).write() as own_connection:
        migrate(own_connection)
