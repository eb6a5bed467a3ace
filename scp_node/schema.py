"""The node's tables. They hold the truth about every study and message; a job only wakes a worker to look at them."""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    DateTime,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import JSON


class StudyState(StrEnum):
    RECEIVING = "receiving"
    QUEUED = "queued"
    DRAFTING = "drafting"
    DRAFTED = "drafted"
    SKIPPED = "skipped"
    FAILED = "failed"
    HELD = "held"


class DeliveryState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    HELD = "held"
    DEAD = "dead"


class MessageKind(StrEnum):
    """A report is the SR or the ORU. The rest are evidence for it."""

    REPORT = "report"
    MEASUREMENTS = "measurements"
    KEY_IMAGE = "key_image"
    SEGMENTATION = "segmentation"
    CODED_FINDINGS = "coded_findings"
    """They travel in the ORU, and have a row only to say that they could not be built."""

    @property
    def label(self) -> str:
        return self.value.replace("_", " ")


metadata = MetaData()


def _id() -> Column[int]:
    return Column("id", BigInteger, Identity(), primary_key=True)


def _created_at() -> Column[Any]:
    return Column("created_at", DateTime(timezone=True), nullable=False, server_default=func.now())


studies = Table(
    "studies",
    metadata,
    _id(),
    # A Study UID alone has been seen under two patients, and an accession number under three.
    Column("study_uid", Text, nullable=False),
    Column("patient_id", Text, nullable=False),
    Column("issuer", Text, nullable=False),
    Column("accession", Text, nullable=False),
    Column("calling_ae", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    # Rises with every change to the images, so that a worker can tell that what it analysed is out of date.
    Column("revision", Integer, nullable=False, server_default="0"),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("quiet_at", DateTime(timezone=True), nullable=False),
    Column("passed_over", JSON, nullable=False, server_default="[]"),
    _created_at(),
    UniqueConstraint("study_uid", "patient_id", "issuer", name="studies_identity"),
    Index("studies_receiving", "quiet_at", postgresql_where=text("state = 'receiving'")),
)

instances = Table(
    "instances",
    metadata,
    Column("study_id", ForeignKey("studies.id", ondelete="CASCADE"), primary_key=True),
    Column("sop_uid", Text, primary_key=True),
    Column("series_uid", Text, nullable=False),
    Column("sop_class_uid", Text, nullable=False),
    # Relative to the spool, and named for the content.
    Column("path", Text, nullable=False),
    _created_at(),
)

drafts = Table(
    "drafts",
    metadata,
    _id(),
    Column("study_id", ForeignKey("studies.id", ondelete="CASCADE"), nullable=False),
    Column("version", Integer, nullable=False),
    # Of the images analysed, their identity and the text, to tell a repeat from a new version.
    Column("fingerprint", Text, nullable=False),
    Column("report", JSON, nullable=False),
    _created_at(),
    UniqueConstraint("study_id", "version", name="drafts_version"),
)

deliveries = Table(
    "deliveries",
    metadata,
    _id(),
    Column("draft_id", ForeignKey("drafts.id", ondelete="CASCADE"), nullable=False),
    # "pacs:<name>" or "ris:<name>", which is also the name of its job queue.
    Column("destination", Text, nullable=False),
    # The SOP Instance UID or the message control ID.
    Column("identifier", Text, nullable=False),
    # Empty, and dead from the start, if it could not be built.
    Column("payload", LargeBinary, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("attempts", Integer, nullable=False, server_default="0"),
    # Empty while a job for it is in the queue.
    Column("due_at", DateTime(timezone=True)),
    Column("delivered_at", DateTime(timezone=True)),
    _created_at(),
    Column("kind", Text, nullable=False, server_default=MessageKind.REPORT.value),
    Index("deliveries_draft", "draft_id"),
    Index("deliveries_pending", "due_at", postgresql_where=text("state = 'pending'")),
)
