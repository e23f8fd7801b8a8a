"""Creates the tables of datasets, runs and models."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

POSITION = sa.BigInteger().with_variant(sa.Integer, "sqlite")
INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    _create_datasets()
    _create_runs()
    _create_models()


def _create_datasets() -> None:
    op.create_table(
        "datasets",
        sa.Column("position", POSITION),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("extends", sa.Text),
        sa.Column("stored", sa.Text, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_digest", sa.Text),
        sa.PrimaryKeyConstraint("position", name="pk_datasets"),
        sa.UniqueConstraint("id", name="uq_datasets_id"),
        sa.UniqueConstraint("idempotency_key", name="uq_datasets_idempotency_key"),
    )
    op.create_table(
        "parts",
        sa.Column("position", POSITION),
        sa.Column("dataset", sa.Text),
        sa.Column("key", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("position", name="pk_parts"),
        sa.ForeignKeyConstraint(
            ["dataset"], ["datasets.id"], name="fk_parts_dataset", ondelete="SET NULL"
        ),
    )
    op.create_index("ix_parts_dataset", "parts", ["dataset"])
    op.create_index("ix_parts_key", "parts", ["key"])
    op.create_table(
        "uploads",
        sa.Column("id", sa.Text),
        sa.Column("started_at", INSTANT, nullable=False),
        sa.Column("pulse", sa.BigInteger, nullable=False),
        sa.Column("abandoned", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_uploads"),
    )


def _create_runs() -> None:
    op.create_table(
        "runs",
        sa.Column("position", POSITION),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("dataset", sa.Text, nullable=False),
        sa.Column("validation_dataset", sa.Text),
        sa.Column("model_name", sa.Text, nullable=False),
        sa.Column("model_version", sa.Integer),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("spec", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("due_at", INSTANT, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("deaths", sa.Text, nullable=False),
        sa.Column("pulse", sa.BigInteger, nullable=False),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("iterations", sa.Integer),
        sa.Column("converged", sa.Boolean),
        sa.Column("cost", sa.Double),
        sa.Column("candidates", sa.Text),
        sa.Column("bowl", sa.Text),
        sa.Column("warnings", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("started_at", INSTANT),
        sa.Column("finished_at", INSTANT),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_digest", sa.Text),
        sa.PrimaryKeyConstraint("position", name="pk_runs"),
        sa.UniqueConstraint("id", name="uq_runs_id"),
        sa.UniqueConstraint("idempotency_key", name="uq_runs_idempotency_key"),
    )
    for column in ("status", "dataset", "model_name"):
        op.create_index(f"ix_runs_{column}_position", "runs", [column, "position"])
    op.create_table(
        "cost_chunks",
        sa.Column("run", sa.Text),
        sa.Column("attempt", sa.Integer),
        sa.Column("last_iteration", sa.Integer),
        sa.Column("points", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("run", "attempt", "last_iteration", name="pk_cost_chunks"),
        sa.ForeignKeyConstraint(
            ["run"], ["runs.id"], name="fk_cost_chunks_run", ondelete="CASCADE"
        ),
    )


def _create_models() -> None:
    op.create_table(
        "model_names",
        sa.Column("name", sa.Text),
        sa.Column("last_version", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_model_names"),
    )
    op.create_table(
        "model_versions",
        sa.Column("position", POSITION),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("live", sa.Boolean, nullable=False),
        sa.Column("run", sa.Text),
        sa.Column("dataset", sa.Text),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_digest", sa.Text),
        sa.Column("report", sa.LargeBinary, nullable=False),
        sa.Column("diagnostics", sa.LargeBinary),
        sa.Column("predictor", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("position", name="pk_model_versions"),
        sa.ForeignKeyConstraint(["name"], ["model_names.name"], name="fk_model_versions_name"),
        sa.UniqueConstraint("name", "version", name="uq_model_versions_name_version"),
        sa.UniqueConstraint("run", name="uq_model_versions_run"),
        sa.UniqueConstraint("idempotency_key", name="uq_model_versions_idempotency_key"),
    )
    op.create_index(
        "ix_model_versions_one_live",
        "model_versions",
        ["name"],
        unique=True,
        sqlite_where=sa.text("live = 1"),
        postgresql_where=sa.text("live"),
    )
    registry = op.create_table(
        "registry",
        sa.Column("id", sa.Integer, autoincrement=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_registry"),
    )
    op.bulk_insert(registry, [{"id": 1, "revision": 0}])
