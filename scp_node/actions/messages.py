"""Replaying and cancelling messages, and pausing a destination."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from pipeline.errors import MonteretError, UsageError
from scp_node import audit
from scp_node.conflicts import CONTESTED
from scp_node.outbox import SUPERSEDED, is_superseded
from scp_node.schema import UNDELIVERED, WITHDRAWALS, DeliveryState, StudyState, deliveries, drafts, pauses, studies
from scp_node.signed import SIGNED


def replay(connection: Connection, message_id: int, destinations: Collection[str], actor: str) -> None:
    """Send the same bytes again. Only a parked message, whose age a person has thereby seen, starts a new age."""
    message = _locked(connection, message_id)
    if objection := _objection(message, destinations):
        raise MonteretError(f"message {message_id} cannot be replayed: {objection}")
    is_parked = message.state == DeliveryState.PARKED
    connection.execute(
        update(deliveries)
        .where(deliveries.c.id == message_id)
        .values(state=DeliveryState.PENDING, reason=None, attempts=0, due_at=func.now(), posted_at=func.now())
        .values(as_of=func.now() if is_parked else message.as_of)
    )
    audit.record(connection, actor, audit.Action.REPLAYED, message.study_id, f"{_described(message)}, {message.state}")


def cancel(connection: Connection, message_id: int, actor: str) -> None:
    message = _locked(connection, message_id)
    if message.state not in UNDELIVERED:
        raise MonteretError(f"message {message_id} cannot be cancelled: it is {message.state}")
    this = update(deliveries).where(deliveries.c.id == message_id)
    connection.execute(this.values(state=DeliveryState.CANCELLED, due_at=None))
    audit.record(connection, actor, audit.Action.CANCELLED, message.study_id, _described(message))


def pause(connection: Connection, destination: str, actor: str) -> None:
    connection.execute(insert(pauses).values(destination=destination).on_conflict_do_nothing())
    audit.record(connection, actor, audit.Action.PAUSED, detail=destination)


def resume(connection: Connection, destination: str, actor: str) -> None:
    """Whatever is backing off goes at once."""
    connection.execute(delete(pauses).where(pauses.c.destination == destination))
    connection.execute(
        update(deliveries)
        .where(deliveries.c.destination == destination, deliveries.c.state == DeliveryState.PENDING)
        .where(deliveries.c.due_at > func.now())
        .values(due_at=func.now())
    )
    audit.record(connection, actor, audit.Action.RESUMED, detail=destination)


def _locked(connection: Connection, message_id: int) -> Any:
    """The study first, as a retraction and a release do, so that the message is read after either."""
    this = deliveries.c.id == message_id, deliveries.c.state != DeliveryState.STAGED
    its_study = select(drafts.c.study_id).join_from(deliveries, drafts).where(*this).scalar_subquery()
    connection.execute(select(studies.c.id).where(studies.c.id == its_study).with_for_update(key_share=True))
    columns = (column for column in deliveries.c if column is not deliveries.c.payload)
    message = connection.execute(
        select(
            *columns,
            drafts.c.study_id,
            studies.c.signed_report_id,
            studies.c.state.label("study_state"),
            is_superseded().label("is_superseded"),
        )
        .select_from(deliveries.join(drafts).join(studies))
        .where(*this)
        .with_for_update(of=deliveries)
    ).first()
    if message is None:
        raise UsageError(f"there is no message {message_id}")
    return message


def _objection(message: Row[Any], destinations: Collection[str]) -> str | None:
    if message.destination not in destinations:
        return f"the settings have no {message.destination}"
    if message.study_state == StudyState.RETRACTED and message.kind not in WITHDRAWALS:
        return "its study was retracted"
    if message.signed_report_id and message.kind not in WITHDRAWALS:
        return SIGNED
    if message.is_superseded:
        return SUPERSEDED
    if not message.identifier:
        return "it could not be built; reprocess its study"
    is_unmatched = message.state in (DeliveryState.HELD, DeliveryState.SHADOW) and message.reason not in (
        None,
        CONTESTED,
    )
    if is_unmatched:
        return f"{message.reason}; correct the images and send them again"
    if message.state == DeliveryState.CANCELLED:
        return "it was cancelled; reprocess its study"
    return None


def _described(message: Row[Any]) -> str:
    return f"message {message.id} to {message.destination}"
