"""Value qualifiers, pinned fits, the severity of raised flags, and erased patient ids."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("observations", sa.Column("bronchodilator", sa.Text(), nullable=True))
    op.add_column("observations", sa.Column("time_of_day", sa.Text(), nullable=True))
    op.add_column("fits", sa.Column("pinned", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("raised_flags", sa.Column("severity", sa.Text(), nullable=False, server_default="review"))
    op.create_table(
        "erased_ids",
        sa.Column("id_hash", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id_hash", name=op.f("pk_erased_ids")),
    )
    # Membership and the end of follow-up are derived differently, so a patient without a worklist row may need one.
    op.execute('INSERT INTO stale_patients (patient, company) SELECT "key", count(*) OVER () FROM patients')
