"""Adds the store's id, which marks its storage, and a case-folded name to each dataset."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    marker = op.create_table(
        "storage_marker",
        sa.Column("store_id", sa.Text),
        sa.Column("token", sa.Text),
        sa.PrimaryKeyConstraint("store_id", name="pk_storage_marker"),
    )
    op.bulk_insert(marker, [{"store_id": secrets.token_hex(8), "token": None}])

    op.add_column("datasets", sa.Column("folded_name", sa.Text))
    connection = op.get_bind()
    names = connection.scalars(sa.text("SELECT DISTINCT name FROM datasets WHERE name IS NOT NULL"))
    fold = sa.text("UPDATE datasets SET folded_name = :folded WHERE name = :name")
    for name in names.all():
        connection.execute(fold, {"name": name, "folded": name.casefold()})
