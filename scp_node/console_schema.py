"""The console's tables: its accounts, the builds that it starts, and blinded reviews."""

from sqlalchemy import (
    Boolean,
    Column,
    DateTime,
    Float,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
    func,
)
from sqlalchemy.dialects.postgresql import JSON

from scp_node.schema import created_at_column, id_column

metadata = MetaData()

accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("password_hash", Text, nullable=False),
    # Wrong passwords since the last right one, and the time of the latest.
    Column("failures", Integer, nullable=False, server_default="0"),
    Column("failed_at", DateTime(timezone=True)),
    created_at_column(),
)

logins = Table(
    "logins",
    metadata,
    Column("token_hash", LargeBinary, primary_key=True),
    Column("account", ForeignKey("accounts.name", ondelete="CASCADE"), nullable=False),
    Column("seen_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    created_at_column(),
)

builds = Table(
    "builds",
    metadata,
    id_column(),
    Column("kind", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("progress", Float, nullable=False, server_default="0"),
    Column("message", Text, nullable=False, server_default=""),
    Column("seen_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    created_at_column(),
)

reviews = Table(
    "reviews",
    metadata,
    id_column(),
    Column("name", Text, nullable=False),
    # The two systems' names.
    Column("systems", JSON, nullable=False),
    # Decides what each rater sees first. No rater can work it out.
    Column("secret", Text, nullable=False),
    created_at_column(),
    UniqueConstraint("name", name="reviews_name"),
)

review_cases = Table(
    "review_cases",
    metadata,
    id_column(),
    Column("review_id", ForeignKey("reviews.id", ondelete="CASCADE"), nullable=False),
    Column("name", Text, nullable=False),
    Column("patient", Text, nullable=False),
    # For each region: the reference, and each system's text.
    Column("texts", JSON, nullable=False),
    UniqueConstraint("review_id", "name", name="review_cases_name"),
)

ratings = Table(
    "ratings",
    metadata,
    Column("case_id", ForeignKey("review_cases.id", ondelete="CASCADE"), primary_key=True),
    Column("rater", Text, primary_key=True),
    Column("is_model", Boolean, primary_key=True),
    Column("region", Text, primary_key=True),
    Column("system", SmallInteger, primary_key=True),
    Column("severity", SmallInteger, nullable=False),
)
