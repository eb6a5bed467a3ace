"""Signed reports and agreement with them, the console's accounts and builds, and blinded reviews."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSON

revision = "0006"
down_revision = "0005"

MOMENT = sa.DateTime(timezone=True)


def _id() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True)


def _needed(kind: Any, *names: str, default: Any = None) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, server_default=default) for name in names]


def _now(*names: str) -> list[sa.Column[Any]]:
    return _needed(MOMENT, *names, default=sa.func.now())


def upgrade() -> None:
    _signed_reports()
    _console()
    _reviews()


def _signed_reports() -> None:
    op.create_table(
        "signed_reports",
        _id(),
        *_needed(sa.Text, "source", "study_uid", "signed_at", "text", "findings"),
        *_needed(ARRAY(sa.Text), "patient_ids", "numbers", "names", "identifiers"),
        *_needed(sa.Boolean, "is_chest_ct", "is_correction"),
        *_needed(sa.Integer, "revision", default="1"),
        *_needed(sa.Integer, "learned_revision", default="0"),
        *_needed(JSON, "learned", default="[]"),
        *_needed(sa.Boolean, "is_erased", default=sa.false()),
        *_now("created_at"),
    )
    op.create_index("signed_reports_by_uid", "signed_reports", ["study_uid"])
    op.create_index("signed_reports_by_patient", "signed_reports", ["patient_ids"], postgresql_using="gin")
    op.add_column("studies", sa.Column("signed_report_id", sa.BigInteger, sa.ForeignKey("signed_reports.id")))
    op.add_column("studies", *_needed(sa.Boolean, "needs_comparing", default=sa.false()))
    op.create_index("studies_by_accession", "studies", ["accession"])
    is_signed = sa.text("signed_report_id IS NOT NULL")
    op.create_index("studies_by_signed_report", "studies", ["signed_report_id"], postgresql_where=is_signed)
    op.create_index("studies_to_compare", "studies", ["id"], postgresql_where=sa.text("needs_comparing"))
    op.add_column("drafts", sa.Column("overlays", sa.LargeBinary))
    op.create_table(
        "agreements",
        _id(),
        sa.Column("study_id", sa.BigInteger, sa.ForeignKey("studies.id", ondelete="SET NULL")),
        *_needed(sa.Text, "bundle"),
        *_needed(sa.Date, "week"),
        *_needed(sa.Boolean, "was_sent"),
        *_needed(ARRAY(sa.Text), "assessed", "drafted", "signed"),
        sa.UniqueConstraint("study_id", name="agreements_study"),
    )


def _console() -> None:
    op.create_table(
        "accounts",
        sa.Column("name", sa.Text, primary_key=True),
        *_needed(sa.Text, "role", "password_hash"),
        *_needed(sa.Integer, "failures", default="0"),
        sa.Column("failed_at", MOMENT),
        *_now("created_at"),
    )
    op.create_table(
        "logins",
        sa.Column("token_hash", sa.LargeBinary, primary_key=True),
        sa.Column("account", sa.Text, sa.ForeignKey("accounts.name", ondelete="CASCADE"), nullable=False),
        *_now("seen_at", "created_at"),
    )
    op.create_table(
        "builds",
        _id(),
        *_needed(sa.Text, "kind", "actor", "state"),
        *_needed(sa.Float, "progress", default="0"),
        *_needed(sa.Text, "message", default=""),
        *_now("seen_at", "created_at"),
    )


def _reviews() -> None:
    op.create_table(
        "reviews",
        _id(),
        *_needed(sa.Text, "name", "secret"),
        *_needed(JSON, "systems"),
        *_now("created_at"),
        sa.UniqueConstraint("name", name="reviews_name"),
    )
    op.create_table(
        "review_cases",
        _id(),
        sa.Column("review_id", sa.BigInteger, sa.ForeignKey("reviews.id", ondelete="CASCADE"), nullable=False),
        *_needed(sa.Text, "name", "patient"),
        *_needed(JSON, "texts"),
        sa.UniqueConstraint("review_id", "name", name="review_cases_name"),
    )
    op.create_table(
        "ratings",
        sa.Column("case_id", sa.BigInteger, sa.ForeignKey("review_cases.id", ondelete="CASCADE")),
        *_needed(sa.Text, "rater", "region"),
        *_needed(sa.Boolean, "is_model"),
        *_needed(sa.SmallInteger, "system", "severity"),
        sa.PrimaryKeyConstraint("case_id", "rater", "is_model", "region", "system"),
    )
