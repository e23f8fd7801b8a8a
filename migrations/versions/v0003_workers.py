"""Adds the workers, the runs' expected durations, and a count of failed runs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

POSITION = sa.BigInteger().with_variant(sa.Integer, "sqlite")
INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "workers",
        sa.Column("position", POSITION),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("trainers", sa.Integer, nullable=False),
        sa.Column("problem", sa.Text),
        sa.Column("started_at", INSTANT, nullable=False),
        sa.Column("last_seen_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("position", name="pk_workers"),
        sa.UniqueConstraint("id", name="uq_workers_id"),
    )
    op.create_table(
        "failures",
        sa.Column("code", sa.Text),
        sa.Column("runs", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("code", name="pk_failures"),
    )
    op.add_column("runs", sa.Column("worker", sa.Text))
    op.add_column("runs", sa.Column("short_seconds", sa.Double))
    op.add_column("runs", sa.Column("recalls", sa.Integer, nullable=False, server_default="0"))
