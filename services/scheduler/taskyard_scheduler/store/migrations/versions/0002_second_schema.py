"""The schedulers' roll call. A scheduler that cannot read encrypted secrets also stops at this format."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "schedulers",
        sa.Column("name", NAME, nullable=False),
        sa.Column("key_ids", NAME, nullable=False),
        sa.Column("doubted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
