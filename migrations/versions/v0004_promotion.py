"""Adds a run's promotion, and an index that finds the newest dataset with a name."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runs", sa.Column("promotion", sa.Text))
    op.create_index("ix_datasets_name_position", "datasets", ["name", "position"])
