"""Links each part to the one before it, in place of each dataset's full list of parts."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

POSITION = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    connection = op.get_bind()
    ownerless = set(connection.scalars(sa.text("SELECT key FROM parts WHERE dataset IS NULL")))
    op.drop_table("parts")
    parts = op.create_table(
        "parts",
        sa.Column("key", sa.Text),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("previous", sa.Text),
        sa.PrimaryKeyConstraint("key", name="pk_parts"),
    )
    op.create_index("ix_parts_previous", "parts", ["previous"])
    released = op.create_table(
        "released_parts",
        sa.Column("position", POSITION),
        sa.Column("key", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("position", name="pk_released_parts"),
        sqlite_autoincrement=True,
    )
    op.add_column("datasets", sa.Column("last_part", sa.Text))
    op.create_index("ix_datasets_last_part", "datasets", ["last_part"])

    listed: set[str] = set()
    for id in connection.scalars(sa.text("SELECT id FROM datasets")).all():
        read = sa.text("SELECT stored FROM datasets WHERE id = :id")
        stored = json.loads(connection.execute(read, {"id": id}).scalar_one())
        chain = stored.pop("parts")
        keys = [None, *(part["key"] for part in chain)]
        new = [
            {"key": part["key"], "rows": part["rows"], "previous": previous}
            for part, previous in zip(chain, keys, strict=False)
            if part["key"] not in listed
        ]
        op.bulk_insert(parts, new)
        listed.update(part["key"] for part in new)
        connection.execute(
            sa.text("UPDATE datasets SET stored = :stored, last_part = :last WHERE id = :id"),
            {"id": id, "stored": json.dumps(stored, separators=(",", ":")), "last": keys[-1]},
        )

    # These files belong to datasets that were deleted just before the upgrade.
    doomed = sorted(ownerless - listed)
    op.bulk_insert(parts, [{"key": key, "rows": 0, "previous": None} for key in doomed])
    op.bulk_insert(released, [{"key": key} for key in doomed])
