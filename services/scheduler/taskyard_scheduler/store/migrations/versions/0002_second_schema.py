"""The roll call and the inbox. A scheduler that cannot read encrypted secrets also stops at this format."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
ASKING = sa.text("(failure_code = 27 OR executor = 'taskyard/pick')")


def upgrade() -> None:
    op.create_table(
        "schedulers",
        sa.Column("name", NAME, nullable=False),
        sa.Column("key_ids", NAME, nullable=False),
        sa.Column("doubted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "unmerged",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False),
        sa.Column("project", NAME, nullable=False),
        sa.Column("owner", NAME, nullable=False),
        sa.Column("is_shared", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_index("unmerged_by_owner", "unmerged", ["project", "owner", "seq"])
    op.create_index("unmerged_by_sharing", "unmerged", ["project", "is_shared", "seq"])
    op.create_index("tasks_asking", "tasks", ["project", "seq"], sqlite_where=ASKING, postgresql_where=ASKING)
