"""Early analysis, retraction, pauses, heartbeats and the audit trail. What is already stored counts as released."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSON

revision = "0005"
down_revision = "0004"

MOMENT = sa.DateTime(timezone=True)
FILL = (
    """UPDATE studies SET changed_at = least(quiet_at, now()),
        instances = (SELECT count(*) FROM instances WHERE study_id = studies.id)""",
    """UPDATE drafts SET released_at = drafts.created_at, identity = json_build_object(
        'study_uid', study_uid, 'patient_id', patient_id, 'patient_id_issuer', issuer, 'accession_number', accession
    ) FROM studies WHERE studies.id = study_id""",
    "UPDATE deliveries SET posted_at = created_at, as_of = created_at, possible_arrivals = attempts",
)


def upgrade() -> None:
    _add_columns()
    for statement in FILL:
        op.execute(statement)
    op.drop_index("studies_receiving")
    op.create_index("studies_by_state", "studies", ["state", "id"])
    op.create_index("instances_by_uid", "instances", ["sop_uid"])
    op.create_index("deliveries_by_state", "deliveries", ["state", "destination"])
    _add_tables()


def _add_columns() -> None:
    op.add_column("studies", sa.Column("start_at", MOMENT))
    op.add_column("studies", sa.Column("changed_at", MOMENT, nullable=False, server_default=sa.func.now()))
    op.add_column("studies", sa.Column("outcome", sa.Text))
    op.add_column("studies", sa.Column("instances", sa.Integer, nullable=False, server_default="0"))
    op.add_column("studies", sa.Column("is_urgent", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("studies", sa.Column("ignores_rules", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("studies", sa.Column("confirmed_at", MOMENT))
    op.add_column("studies", sa.Column("purged_at", MOMENT))
    op.add_column("drafts", sa.Column("identity", JSON, nullable=False, server_default="{}"))
    op.add_column("drafts", sa.Column("released_at", MOMENT))
    op.add_column("deliveries", sa.Column("posted_at", MOMENT, nullable=False, server_default=sa.func.now()))
    op.add_column("deliveries", sa.Column("as_of", MOMENT, nullable=False, server_default=sa.func.now()))
    op.add_column("deliveries", sa.Column("possible_arrivals", sa.Integer, nullable=False, server_default="0"))


def _add_tables() -> None:
    op.create_table(
        "pauses",
        sa.Column("destination", sa.Text, primary_key=True),
        sa.Column("created_at", MOMENT, nullable=False, server_default=sa.func.now()),
    )
    op.create_table(
        "heartbeats",
        sa.Column("process", sa.Text, primary_key=True),
        sa.Column("host", sa.Text, primary_key=True),
        sa.Column("seen_at", MOMENT, nullable=False),
    )
    op.create_table(
        "audit_trail",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("created_at", MOMENT, nullable=False, server_default=sa.func.now()),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("study_id", sa.BigInteger),
        sa.Column("study_uid", sa.Text),
        sa.Column("patient_id", sa.Text),
        sa.Column("detail", sa.Text, nullable=False),
    )
    op.create_index("audit_trail_by_study", "audit_trail", ["study_id"])
    op.create_index("audit_trail_by_patient", "audit_trail", ["patient_id"])
