"""Evidence goes out beside the report, so each message says what it is. Those already stored are reports."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("kind", sa.Text, nullable=False, server_default="report"))
