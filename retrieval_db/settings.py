"""The `[database]` and `[retrieval]` tables of the settings file."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field

MOST_RETRIEVED = 1000


class DatabaseSettings(BaseModel):
    # The URL may hold a password, so it stays out of reprs and validation errors.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    url: str = Field(
        default="",
        repr=False,
        description="A PostgreSQL server with pgvector, as postgresql://user:password@host/database. "
        "Empty: a private server in the data folder.",
    )


class RetrievalMode(StrEnum):
    """The retrieval strategies that the paper compares."""

    NONE = "none"
    IMAGE_TO_IMAGE = "image_to_image"
    IMAGE_TO_TEXT = "image_to_text"
    CLASS = "class"
    FULL = "full"


class RetrievalSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    mode: RetrievalMode = Field(
        default=RetrievalMode.FULL,
        description="full (nearest conditions, re-ranked by embedding), class (conditions only), "
        "image_to_text or image_to_image (embedding only), or none.",
    )
    candidates: int = Field(
        default=40,
        ge=1,
        le=1_000_000,
        description="Texts with the nearest conditions that reach the re-ranker. All that tie with the last go too.",
    )
    per_pattern: int = Field(
        default=1000,
        ge=1,
        le=100_000_000,
        description="Of the texts that state the very same conditions, at most this many distinct embeddings reach "
        "the re-ranker, always the same ones. It bounds the time that a search takes.",
    )
    top_k: int = Field(default=10, ge=1, le=MOST_RETRIEVED, description="Texts retrieved for each region.")
