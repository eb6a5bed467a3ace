"""What the node has done, for people and scripts to read."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Date, Engine, Select, cast, func, or_, select
from sqlalchemy.dialects.postgresql import array

from pipeline.errors import UsageError
from pipeline.evidence import Value
from pipeline.report import SeriesNote
from scp_node.schema import (
    IN_PROGRESS,
    NOTICE_VERSION,
    DeliveryState,
    MessageKind,
    StudyState,
    deliveries,
    drafts,
    pauses,
    signed_reports,
    studies,
)

SHOWN_STATES = [state for state in DeliveryState if state is not DeliveryState.STAGED]
LARGEST_ID = 2**63 - 1


class DeliverySummary(Value):
    id: int
    study_id: int
    destination: str
    kind: MessageKind
    version: int
    identifier: str
    state: DeliveryState
    attempts: int
    reason: str | None
    posted_at: datetime
    delivered_at: datetime | None


class StudySummary(Value):
    id: int
    study_uid: str
    patient_id: str
    issuer: str
    accession: str
    calling_ae: str
    received_at: datetime
    state: StudyState
    reason: str | None
    is_urgent: bool
    is_signed: bool
    instances: int
    purged_at: datetime | None
    passed_over: tuple[SeriesNote, ...]
    deliveries: tuple[DeliverySummary, ...]


class DraftSummary(Value):
    version: int
    released_at: datetime
    report: Mapping[str, Any]
    """As in `report.json`."""


class Counts(Value):
    studies: Mapping[StudyState, int]
    outbox: Mapping[str, Mapping[DeliveryState, int]]
    """By destination."""
    paused: tuple[str, ...]
    oldest_study_s: float
    """Since the quiet period ended of the study that has waited longest for its outcome."""
    oldest_message_s: Mapping[str, float]
    """Of those that are pending, by destination."""


class Overview(Counts):
    recent: tuple[StudySummary, ...]
    """Newest first."""


@contextmanager
def snapshot(engine: Engine) -> Iterator[Connection]:
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        yield connection


def overview(engine: Engine, recent: int = 10) -> Overview:
    with snapshot(engine) as connection:
        return Overview(**dict(counts(connection)), recent=tuple(find_studies(connection, limit=recent)))


def counts(connection: Connection) -> Counts:
    by_state = connection.execute(select(studies.c.state, func.count()).group_by(studies.c.state))
    outbox: dict[str, dict[DeliveryState, int]] = defaultdict(lambda: dict.fromkeys(SHOWN_STATES, 0))
    columns = deliveries.c.state, deliveries.c.destination
    for state, destination, count in connection.execute(select(*columns, func.count()).group_by(*columns)):
        if state != DeliveryState.STAGED:
            outbox[destination][state] = count
    pending = (
        select(deliveries.c.destination, _seconds_since(deliveries.c.posted_at))
        .where(deliveries.c.state == DeliveryState.PENDING)
        .group_by(deliveries.c.destination)
    )
    unfinished = select(_seconds_since(studies.c.quiet_at)).where(studies.c.state.in_(IN_PROGRESS))
    return Counts(
        studies=dict.fromkeys(StudyState, 0) | {StudyState(state): count for state, count in by_state},
        outbox=dict(sorted(outbox.items())),
        paused=tuple(connection.scalars(select(pauses.c.destination).order_by(pauses.c.destination))),
        oldest_study_s=connection.execute(unfinished).scalar_one(),
        oldest_message_s=dict.fromkeys(outbox, 0.0) | {key: age for key, age in connection.execute(pending)},  # noqa: C416
    )


def find_studies(
    connection: Connection,
    *,
    search: str = "",
    state: StudyState | None = None,
    before: int | None = None,
    limit: int | None = None,
) -> list[StudySummary]:
    """Newest first. `search` is a whole Study UID, or part of a patient ID or accession number."""
    found = select(studies).order_by(studies.c.id.desc()).limit(limit)
    if search:
        partly = (column.icontains(search, autoescape=True) for column in (studies.c.patient_id, studies.c.accession))
        found = found.where(or_(studies.c.study_uid == search, *partly))
    if state:
        found = found.where(studies.c.state == state)
    if before is not None:
        found = found.where(studies.c.id < before)
    return _summaries(connection, found)


def one_study(connection: Connection, name: str) -> StudySummary:
    """By its number or its Study UID."""
    is_number = name.isascii() and name.isdigit() and int(name) <= LARGEST_ID
    this = studies.c.id == int(name) if is_number else studies.c.study_uid == name
    found = _summaries(connection, select(studies).where(this).order_by(studies.c.id))
    if not found:
        raise UsageError(f"there is no study {name}")
    if len(found) > 1:
        raise UsageError(f"studies {' and '.join(str(each.id) for each in found)} have that UID: give a number")
    return found[0]


def drafts_of(connection: Connection, study_id: int) -> list[DraftSummary]:
    found = connection.execute(
        select(drafts.c.version, drafts.c.released_at, drafts.c.report)
        .where(drafts.c.study_id == study_id, drafts.c.released_at.is_not(None), drafts.c.version != NOTICE_VERSION)
        .order_by(drafts.c.version)
    )
    return [DraftSummary.model_validate(dict(row)) for row in found.mappings()]


def signed_text(connection: Connection, study_id: int) -> str | None:
    text: str | None = connection.scalar(select(signed_reports.c.text).join(studies).where(studies.c.id == study_id))
    return text


def turnaround(connection: Connection, days: int) -> list[tuple[date, int, list[float]]]:
    """By day: how many first drafts, and the 10th, 50th and 90th percentile of seconds since their first image."""
    day, seconds = cast(drafts.c.released_at, Date), func.extract("epoch", drafts.c.released_at - studies.c.created_at)
    found = connection.execute(
        select(day, func.count(), func.percentile_cont(array([0.1, 0.5, 0.9])).within_group(seconds))
        .join_from(drafts, studies)
        .where(drafts.c.version == 1, drafts.c.released_at > func.now() - timedelta(days=days))
        .group_by(day)
        .order_by(day)
    )
    return [(day, count, percentiles) for day, count, percentiles in found]


def find_messages(
    connection: Connection, states: Collection[DeliveryState], destination: str | None = None, limit: int | None = None
) -> list[DeliverySummary]:
    """The latest `limit`, oldest first."""
    which = deliveries.c.state.in_(states)
    return _messages(connection, which & (deliveries.c.destination == destination) if destination else which, limit)


def _seconds_since(moment: ColumnElement[datetime]) -> ColumnElement[float]:
    return func.greatest(func.extract("epoch", func.now() - func.min(moment)), 0)


def _summaries(connection: Connection, found: Select[Any]) -> list[StudySummary]:
    rows = connection.execute(found).mappings().all()
    messages = defaultdict(list)
    for message in _messages(connection, drafts.c.study_id == func.any([row["id"] for row in rows])):
        messages[message.study_id].append(message)
    known = StudySummary.model_fields.keys()
    return [
        StudySummary.model_validate(
            {key: row[key] for key in known & row.keys()}
            | {
                "received_at": row["created_at"],
                "is_signed": bool(row["signed_report_id"]),
                "deliveries": messages[row["id"]],
            }
        )
        for row in rows
    ]


def _messages(connection: Connection, which: ColumnElement[bool], limit: int | None = None) -> list[DeliverySummary]:
    columns = (deliveries.c[name] if name in deliveries.c else drafts.c[name] for name in DeliverySummary.model_fields)
    found = connection.execute(
        select(*columns)
        .join_from(deliveries, drafts)
        .where(which, deliveries.c.state != DeliveryState.STAGED)
        .order_by(deliveries.c.id.desc())
        .limit(limit)
    )
    return [DeliverySummary.model_validate(dict(row)) for row in reversed(found.mappings().all())]
