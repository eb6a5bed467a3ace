"""What the node has done, for people and scripts to read."""

from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import Connection, Engine, func, select

from pipeline.evidence import Value
from pipeline.report import SeriesNote
from scp_node.schema import DeliveryState, MessageKind, StudyState, deliveries, drafts, instances, studies


class DeliverySummary(Value):
    destination: str
    kind: MessageKind
    version: int
    state: DeliveryState
    attempts: int
    reason: str | None


class StudySummary(Value):
    id: int
    study_uid: str
    accession: str
    received_at: datetime
    state: StudyState
    reason: str | None
    instances: int
    passed_over: tuple[SeriesNote, ...]
    deliveries: tuple[DeliverySummary, ...]


class Overview(Value):
    studies: Mapping[StudyState, int]
    outbox: Mapping[str, Mapping[DeliveryState, int]]
    """By destination."""
    recent: tuple[StudySummary, ...]
    """Newest first."""


def overview(engine: Engine, recent: int = 10) -> Overview:
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        by_state = connection.execute(select(studies.c.state, func.count()).group_by(studies.c.state))
        counts = dict.fromkeys(StudyState, 0) | {StudyState(state): count for state, count in by_state}
        outbox: dict[str, dict[DeliveryState, int]] = {}
        columns = deliveries.c.destination, deliveries.c.state
        for destination, state, count in connection.execute(select(*columns, func.count()).group_by(*columns)):
            outbox.setdefault(destination, dict.fromkeys(DeliveryState, 0))[state] = count
        return Overview(studies=counts, outbox=dict(sorted(outbox.items())), recent=_newest(connection, recent))


def _newest(connection: Connection, count: int) -> tuple[StudySummary, ...]:
    received = select(func.count()).where(instances.c.study_id == studies.c.id).scalar_subquery()
    newest = select(studies, studies.c.created_at.label("received_at"), received.label("instances"))
    return tuple(
        StudySummary.model_validate({**study, "deliveries": _deliveries(connection, study["id"])})
        for study in connection.execute(newest.order_by(studies.c.id.desc()).limit(count)).mappings().all()
    )


def _deliveries(connection: Connection, study_id: int) -> list[DeliverySummary]:
    column = deliveries.c
    found = connection.execute(
        select(column.destination, column.kind, column.state, column.attempts, column.reason, drafts.c.version)
        .join_from(deliveries, drafts)
        .where(drafts.c.study_id == study_id)
        .order_by(deliveries.c.id)
    )
    return [DeliverySummary.model_validate(dict(row)) for row in found.mappings()]
