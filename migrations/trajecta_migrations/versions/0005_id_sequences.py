"""Sequences from which concurrent writers take ids on PostgreSQL. Destination scopes and incomplete fetches."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    _create_id_sequences()
    _add_destination_columns()
    _add_incomplete_fetches()
    op.add_column("changes", sa.Column("rows_hash", sa.BigInteger()))


def _create_id_sequences() -> None:
    """They start at 1, and skip the ids in use when they are next read."""
    if op.get_bind().dialect.supports_sequences:
        for table_name in ("patients", "visits", "observations", "events"):
            op.execute(sa.schema.CreateSequence(sa.Sequence(f"{table_name}_ids")))


def _add_destination_columns() -> None:
    """Existing destinations get a null scope, which means all patients."""
    op.add_column("alert_destinations", sa.Column("scope", sa.JSON(none_as_null=True)))
    op.add_column("alert_destinations", sa.Column("user_name", sa.Text()))
    op.add_column("alert_destinations", sa.Column("previous_secret", sa.Text()))
    op.add_column("alert_destinations", sa.Column("rotated_at", sa.DateTime()))


def _add_incomplete_fetches() -> None:
    op.create_table(
        "incomplete_fetches",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("patient", sa.Integer(), sa.ForeignKey("patients.key"), nullable=False, index=True),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sqlite_autoincrement=True,
    )
