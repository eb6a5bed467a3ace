"""Writes one new version, a batch at a time, inside the caller's transaction."""

from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from itertools import groupby, islice
from typing import Any, cast
from uuid import UUID

import numpy as np
import psycopg
from pgvector import Vector
from sqlalchemy import Connection, null, select
from sqlalchemy.exc import DBAPIError

from pipeline.errors import MonteretError
from pipeline.retrieval import Embedding, Indexer
from pipeline.terms import Condition, Region
from retrieval_db import schema
from retrieval_db.records import StoredReport, embedding_key, from_pattern, packed, to_pattern
from retrieval_db.versions import Version

BATCH_REPORTS = 256
MAX_DIMENSIONS = 16_000
"""pgvector's limit."""

# In a binary COPY the server reads each field as its column's type, so a vector can travel as its bytes.
ENTRY_COLUMNS = {
    "version_id": "int4",
    "report": "uuid",
    "patient": "bytea",
    "region": "text",
    "pattern": "int4",
    "embedding_id": "uuid",
    "text": "text",
    "image_embedding": "bytea",
}
EMBEDDING_COLUMNS = {"region": "text", "pattern": "int4", "id": "uuid", "embedding": "bytea"}
PATTERN_COLUMNS = {"version_id": "int4", "region": "text", "pattern": "int4", "conditions": "bytea", "entries": "int4"}

STAGE = """
CREATE TEMPORARY TABLE staged (region text, pattern int, id uuid, embedding vector) ON COMMIT DROP;
ALTER TABLE staged ALTER embedding SET STORAGE MAIN;
SET LOCAL jit = off
"""
ALREADY_STORED = """
SELECT report, patient FROM unnest(%(reports)s::uuid[], %(patients)s::bytea[]) AS offered (report, patient)
WHERE (SELECT true FROM kb_entries
       WHERE (report, patient, version_id) = (offered.report, offered.patient, %(version)s) LIMIT 1)
"""
INHERIT_ENTRIES = """
INSERT INTO kb_entries (version_id, report, patient, region, pattern, embedding_id, text, image_embedding)
SELECT %(version)s, report, patient, region, pattern, embedding_id, text, image_embedding
FROM kb_entries WHERE version_id = %(base)s
    AND (report, patient) NOT IN (SELECT * FROM unnest(%(reports)s::uuid[], %(patients)s::bytea[]))
"""
LEFT_BEHIND = """
SELECT report, patient, region, pattern, embedding_id FROM kb_entries
JOIN unnest(%(reports)s::uuid[], %(patients)s::bytea[]) AS dropped (report, patient) USING (report, patient)
WHERE version_id = %(base)s
"""
UNSTAGE_UNUSED = """
DELETE FROM staged WHERE id = ANY(%(ids)s::uuid[])
    AND NOT EXISTS (SELECT FROM kb_entries WHERE embedding_id = staged.id AND version_id = %(version)s)
"""
INHERIT_EMBEDDINGS = """
INSERT INTO staged SELECT region, pattern, id, embedding FROM kb_embeddings WHERE version_id = %(base)s
"""
# Sorted, so that a search finds the embeddings of one pattern side by side on the disk.
STORE_EMBEDDINGS = """
INSERT INTO kb_embeddings (version_id, region, pattern, id, embedding)
SELECT DISTINCT ON (region, pattern, id) %(version)s, region, pattern, id, embedding
FROM staged ORDER BY region, pattern, id
"""


class Build:
    """Memory holds one batch and a count for each pattern, however many reports there are."""

    def __init__(self, connection: Connection, indexer: Indexer, bundle: str) -> None:
        self._connection = connection
        self._indexer = indexer
        self._patterns: Counter[tuple[str, int]] = Counter()
        self._dimensions: dict[str, int] = {}
        self._inherited = 0
        self.added = self.dropped = self.duplicates = self.blank = 0
        created = schema.versions.insert().values(bundle=bundle, space=indexer.space).returning(schema.versions.c.id)
        self.version_id: int = connection.execute(created).scalar_one()
        connection.exec_driver_sql(STAGE)

    def inherit(self, base: Version, without: Sequence[StoredReport] = ()) -> None:
        """Start from a copy of `base`, less some of its reports."""
        if base.space != self._indexer.space:
            raise base.mismatch(self._indexer.space)
        values: dict[str, object] = {"version": self.version_id, "base": base.id}
        values |= {"reports": [each.digest for each in without], "patients": [each.patient for each in without]}
        left = set(self._connection.exec_driver_sql(LEFT_BEHIND, values))
        for statement in (INHERIT_ENTRIES, INHERIT_EMBEDDINGS, UNSTAGE_UNUSED):
            self._connection.exec_driver_sql(statement, values | {"ids": [each.embedding_id for each in left]})
        for row in self._connection.execute(select(schema.patterns).where(schema.patterns.c.version_id == base.id)):
            self._patterns[row.region, row.pattern] = row.entries
        self._patterns -= Counter((each.region, each.pattern) for each in left)
        self.dropped = len({(each.report, each.patient) for each in left})
        self._inherited = base.reports - self.dropped
        self._dimensions["dimensions"] = base.dimensions
        if base.image_dimensions:
            self._dimensions["image_dimensions"] = base.image_dimensions

    def add(self, reports: Iterable[StoredReport]) -> None:
        # The planner takes the new version for empty, and would scan it once for each report that is looked up.
        self._connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
        stream = iter(reports)
        while batch := list(islice(stream, BATCH_REPORTS)):
            written = [report for report in batch if report.texts]
            new = self._not_yet_stored(written)
            if new:
                self._store(new)
            self.added += len(new)
            self.duplicates += len(written) - len(new)
            self.blank += len(batch) - len(written)
        self._connection.exec_driver_sql("SET LOCAL enable_seqscan TO DEFAULT")

    def finish(self, *, previous_id: int | None, library_digest: UUID | None = None) -> None:
        self._connection.exec_driver_sql(STORE_EMBEDDINGS, {"version": self.version_id})
        patterns = (
            (self.version_id, region, pattern, _condition_vector(pattern), count)
            for (region, pattern), count in sorted(self._patterns.items())
        )
        self._copy("kb_patterns", PATTERN_COLUMNS, patterns)
        facts = {"previous_id": previous_id, "library_digest": library_digest, "reports": self._inherited + self.added}
        table = schema.versions
        self._connection.execute(table.update().where(table.c.id == self.version_id).values(facts | self._dimensions))
        self._connection.exec_driver_sql("ANALYZE kb_patterns, kb_embeddings, kb_entries")

    def _not_yet_stored(self, reports: Sequence[StoredReport]) -> list[StoredReport]:
        offered: dict[tuple[UUID, bytes], StoredReport] = {}
        for report in reports:
            offered.setdefault((report.digest, report.patient), report)
        keys = {"reports": [key[0] for key in offered], "patients": [key[1] for key in offered]}
        for stored in self._connection.exec_driver_sql(ALREADY_STORED, keys | {"version": self.version_id}):
            del offered[stored.report, stored.patient]
        return list(offered.values())

    def _store(self, reports: Sequence[StoredReport]) -> None:
        owners = [report for report in reports for _ in report.texts]
        indexed = self._indexer.index([item for report in reports for item in report.texts.items()])
        entries, embeddings = [], {}
        for report, entry in zip(owners, indexed, strict=True):
            region, pattern = entry.region.value, to_pattern(entry.conditions)
            embedding = self._packed(entry.embedding, "dimensions")
            key = embedding_key(entry.region, pattern, embedding)
            scan = report.image_embeddings.get(entry.region)
            image = None if scan is None else self._packed(scan, "image_dimensions")
            embeddings[key] = (region, pattern, key, embedding)
            entries.append((self.version_id, report.digest, report.patient, region, pattern, key, entry.text, image))
            self._patterns[region, pattern] += 1
        self._copy("kb_entries", ENTRY_COLUMNS, entries)
        self._copy("staged", EMBEDDING_COLUMNS, embeddings.values())

    def _packed(self, embedding: Embedding, kind: str) -> bytes:
        expected = self._dimensions.setdefault(kind, min(embedding.size, MAX_DIMENSIONS))
        if embedding.size != expected:
            raise MonteretError(
                f"the bundle gave an embedding of {embedding.size} dimensions where {expected} would fit"
            )
        return packed(embedding)

    def _copy(self, table: str, columns: dict[str, str], rows: Iterable[Sequence[object]]) -> None:
        driver = cast(psycopg.Connection[Any], self._connection.connection.driver_connection)
        statement = f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)"
        try:
            with driver.cursor() as cursor, cursor.copy(statement) as copy:
                copy.set_types(list(columns.values()))
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            # SQLAlchemy has no COPY, but callers should meet one family of errors.
            raise DBAPIError.instance(statement, None, error, psycopg.Error) from None


def stored_reports(connection: Connection, version_id: int, *, with_images: bool) -> Generator[StoredReport]:
    """Stream a version's reports back out."""
    entry = schema.entries.c
    image = entry.image_embedding if with_images else null()
    query = select(entry.report, entry.patient, entry.region, entry.text, image.label("image"))
    query = query.where(entry.version_id == version_id).order_by(entry.report, entry.patient, entry.region)
    with connection.execute(query.execution_options(yield_per=BATCH_REPORTS * len(Region))) as result:
        for (report, patient), group in groupby(result, lambda row: (row.report, row.patient)):
            rows = {Region(row.region): row for row in group}
            images = {
                region: np.asarray(row.image, np.float32) for region, row in rows.items() if row.image is not None
            }
            yield StoredReport(report, patient, {region: row.text for region, row in rows.items()}, images)


def _condition_vector(pattern: int) -> bytes:
    present = from_pattern(pattern)
    return Vector([float(condition in present) for condition in Condition]).to_binary()
