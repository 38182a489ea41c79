"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SEQUENCE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "artifact_chunks",
        sa.Column("artifact_id", NAME, nullable=False),
        sa.Column("end_offset", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("artifact_id", "end_offset"),
    )
    op.create_table(
        "artifacts",
        sa.Column("id", NAME, nullable=False),
        sa.Column("project", NAME, nullable=False),
        sa.Column("task_seq", sa.BigInteger(), nullable=False),
        sa.Column("run", sa.Integer(), nullable=False),
        sa.Column("kind", sa.SmallInteger(), nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("description", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("artifacts_by_task", "artifacts", ["task_seq", "run", "name"])
    op.create_index(
        "artifacts_unfinished",
        "artifacts",
        ["created_at"],
        sqlite_where=sa.text("description IS NULL"),
        postgresql_where=sa.text("description IS NULL"),
    )
    op.create_table(
        "dependencies",
        sa.Column("task_seq", sa.BigInteger(), nullable=False),
        sa.Column("place", sa.Integer(), nullable=False),
        sa.Column("dependency_seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("task_seq", "place"),
        sqlite_with_rowid=False,
    )
    op.create_index("dependents", "dependencies", ["dependency_seq"])
    op.create_table(
        "documents",
        sa.Column("kind", NAME, nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "key"),
    )
    op.create_index("documents_by_expiry", "documents", ["expires_at"])
    op.create_index(
        "documents_live",
        "documents",
        ["kind"],
        sqlite_where=sa.text("live = 1"),
        postgresql_where=sa.text("live"),
    )
    op.create_table(
        "events",
        sa.Column("sequence", SEQUENCE, autoincrement=False, nullable=False),
        sa.Column("task_seq", sa.BigInteger(), nullable=False),
        sa.Column("project", NAME, nullable=False),
        sa.Column("type", sa.SmallInteger(), nullable=False),
        sa.Column("status", sa.SmallInteger(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("run", sa.Integer(), nullable=False),
        sa.Column("node_id", NAME, nullable=False),
        sa.Column("detail", sa.LargeBinary(), nullable=True),
        sa.Column("members", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("sequence"),
    )
    op.create_index("events_by_task", "events", ["task_seq"])
    op.create_table(
        "idempotency_keys",
        sa.Column("project", NAME, nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("task_seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("project", "key"),
        sqlite_with_rowid=False,
    )
    op.create_index("keys_by_task", "idempotency_keys", ["task_seq"])
    op.create_table(
        "labels",
        sa.Column("project", NAME, nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("value", NAME, nullable=False),
        sa.Column("task_seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("project", "key", "value", "task_seq"),
        sqlite_with_rowid=False,
    )
    op.create_index("labels_by_task", "labels", ["task_seq"])
    leader = op.create_table(
        "leader",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("beat", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.bulk_insert(leader, [{"id": 1, "epoch": 0, "beat": 0}])
    op.create_table(
        "log_chunks",
        sa.Column("task_seq", sa.BigInteger(), nullable=False),
        sa.Column("run", sa.Integer(), nullable=False),
        sa.Column("end_index", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("task_seq", "run", "end_index"),
    )
    op.create_table(
        "specs",
        sa.Column("seq", SEQUENCE, autoincrement=False, nullable=False),
        sa.Column("title", NAME, nullable=False),
        sa.Column("brief", sa.LargeBinary(), nullable=True),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_table(
        "tasks",
        sa.Column("seq", SEQUENCE, autoincrement=False, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("project", NAME, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("created_by", NAME, nullable=False),
        sa.Column("status", sa.SmallInteger(), nullable=False),
        sa.Column("executor", NAME, nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("wake_at", sa.Double(), nullable=False, server_default="0"),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("runs", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("node_id", NAME, nullable=False, server_default=""),
        sa.Column("token", NAME, nullable=False, server_default=""),
        sa.Column("started_at", sa.Double(), nullable=False, server_default="0"),
        sa.Column("finished_at", sa.Double(), nullable=False, server_default="0"),
        sa.Column("failure_code", sa.SmallInteger(), nullable=False, server_default="0"),
        sa.Column("terms", sa.LargeBinary(), nullable=False),
        sa.Column("notes", sa.LargeBinary(), nullable=True),
        sa.Column("result", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_index("tasks_by_status", "tasks", ["status", "project", "seq"])
    op.create_index(
        "tasks_held",
        "tasks",
        ["project", "seq"],
        sqlite_where=sa.text("held = 1"),
        postgresql_where=sa.text("held"),
    )
