"""Messages are stored as the exact bytes to send, and retried until they are delivered or refused."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Connection, Engine, Row, exists, func, or_, select, update

from pipeline.errors import NotTakenError, RefusedError, UnavailableError, UsageError
from scp_node import audit, jobs
from scp_node.conflicts import CONTESTED, is_contested
from scp_node.faults import log_fault
from scp_node.messages import Message
from scp_node.schema import WITHDRAWALS, DeliveryState, MessageKind, deliveries, drafts, pauses, studies

if TYPE_CHECKING:
    from scp_node.destinations import Destination

log = logging.getLogger(__name__)

LONGEST_WAIT = timedelta(minutes=5)
SUPERSEDED = "a later version takes its place"
_IS_PENDING = deliveries.c.state == DeliveryState.PENDING
_IS_PAUSED = deliveries.c.destination.in_(select(pauses.c.destination))


def back_off(attempts: int) -> timedelta:
    return min(timedelta(seconds=2 ** min(attempts, 20)), LONGEST_WAIT)


def is_superseded() -> ColumnElement[bool]:
    """Of a delivery joined to its draft. A rejection note names its objects, so it is true whenever it arrives."""
    later, later_draft = deliveries.alias(), drafts.alias()
    return exists().where(
        later_draft.c.study_id == drafts.c.study_id,
        later.c.draft_id == later_draft.c.id,
        later.c.destination == deliveries.c.destination,
        later.c.id > deliveries.c.id,
        later.c.kind == MessageKind.REPORT,
        later.c.state != DeliveryState.STAGED,
        deliveries.c.kind != MessageKind.REJECTION_NOTE,
    )


def _is_behind() -> ColumnElement[bool]:
    """A message waits for the study's earlier ones, so that an old one never lands on a newer one.

    It waits for no other kind of evidence, or what a PACS will not take would hold up the next report.
    """
    earlier, earlier_draft = deliveries.alias(), drafts.alias()
    return exists().where(
        earlier_draft.c.study_id == drafts.c.study_id,
        earlier_draft.c.version < drafts.c.version,
        earlier.c.draft_id == earlier_draft.c.id,
        earlier.c.destination == deliveries.c.destination,
        or_(earlier.c.kind == deliveries.c.kind, earlier.c.kind.in_([MessageKind.NOTICE, MessageKind.RETRACTION])),
        earlier.c.state == DeliveryState.PENDING,
    )


@dataclass(frozen=True)
class _Result:
    state: DeliveryState
    reason: str | None = None
    may_have_arrived: bool = False


@dataclass(frozen=True)
class Outbox:
    engine: Engine
    destinations: "Mapping[str, Destination]"
    retry_for: timedelta

    def queue_due(self) -> None:
        due = (
            select(deliveries.c.id, deliveries.c.destination, deliveries.c.kind, studies.c.is_urgent)
            .select_from(deliveries.join(drafts).join(studies))
            .where(_IS_PENDING, deliveries.c.due_at <= func.now(), ~_is_behind(), ~_IS_PAUSED)
            .where(deliveries.c.destination.in_(self.destinations))
            .order_by(deliveries.c.id)
            .with_for_update(of=deliveries, skip_locked=True)
        )
        with self.engine.begin() as connection:
            for each in connection.execute(due).all():
                connection.execute(update(deliveries).where(deliveries.c.id == each.id).values(due_at=None))
                is_urgent = each.is_urgent or each.kind in WITHDRAWALS
                jobs.defer(connection, jobs.DELIVER, each.destination, each.id, is_urgent=is_urgent)

    def deliver(self, delivery_id: int) -> None:
        """Make one attempt. The row stays locked throughout, so that nobody cancels what is on its way."""
        this = update(deliveries).where(deliveries.c.id == delivery_id)
        with self.engine.begin() as connection:
            if connection.execute(this.where(_IS_PENDING, _IS_PAUSED).values(due_at=func.now())).rowcount:
                return
            # Counted first, so that a retraction knows of an attempt that a crash leaves in doubt.
            connection.execute(this.where(_IS_PENDING).values(possible_arrivals=deliveries.c.possible_arrivals + 1))
        with self.engine.begin() as connection:
            delivery = connection.execute(
                select(deliveries, drafts.c.study_id, drafts.c.version, func.now().label("now"))
                .add_columns(is_superseded().label("is_superseded"))
                .join_from(deliveries, drafts)
                .where(deliveries.c.id == delivery_id, _IS_PENDING)
                .with_for_update(of=deliveries)
            ).first()
            if delivery is None:
                return
            result = self._ended(delivery, self._objection(connection, delivery) or self._send(delivery))
            _record(connection, delivery, result)
        if result.reason:
            log.warning("Message %d to %s is %s: %s", delivery_id, delivery.destination, result.state, result.reason)
        else:
            log.info("Message %d to %s is %s", delivery_id, delivery.destination, result.state)

    def _objection(self, connection: Connection, delivery: Row[Any]) -> _Result | None:
        if delivery.kind not in WITHDRAWALS and is_contested(connection, delivery.study_id):
            return _Result(DeliveryState.HELD, CONTESTED)
        max_age = self.destinations[delivery.destination].max_age
        if max_age and delivery.now - delivery.as_of > max_age:
            return _Result(DeliveryState.PARKED, "it is older than max_age_hours, and could land on a signed report")
        return None

    def _send(self, delivery: Row[Any]) -> _Result:
        message = Message(delivery.identifier, delivery.payload, MessageKind(delivery.kind))
        try:
            self.destinations[delivery.destination].send(message)
        except RefusedError as error:
            return _Result(DeliveryState.DEAD, str(error))
        except (NotTakenError, UsageError) as error:
            return _Result(DeliveryState.PENDING, str(error))
        except UnavailableError as error:
            return _Result(DeliveryState.PENDING, str(error), may_have_arrived=True)
        except Exception as error:  # noqa: BLE001 - a fault of ours must show in the outbox, and not only in the log
            reason = log_fault(log, f"Sending to {delivery.destination} failed", error)
            return _Result(DeliveryState.PENDING, reason, may_have_arrived=True)
        return _Result(DeliveryState.DELIVERED, may_have_arrived=True)

    def _ended(self, delivery: Row[Any], result: _Result) -> _Result:
        """Retries end, and nobody need look at a failure that a later version has made moot."""
        if result.state is DeliveryState.PENDING and delivery.now - delivery.posted_at > self.retry_for:
            result = _Result(DeliveryState.DEAD, f"gave up: {result.reason}", result.may_have_arrived)
        if result.state not in (DeliveryState.PENDING, DeliveryState.DELIVERED) and delivery.is_superseded:
            result = _Result(DeliveryState.CANCELLED, f"{SUPERSEDED} ({result.reason})", result.may_have_arrived)
        return result


def _record(connection: Connection, delivery: Row[Any], result: _Result) -> None:
    attempts, now = delivery.attempts + 1, func.clock_timestamp()
    connection.execute(
        update(deliveries)
        .where(deliveries.c.id == delivery.id)
        .values(
            state=result.state,
            reason=result.reason,
            attempts=attempts,
            possible_arrivals=delivery.possible_arrivals - (not result.may_have_arrived),
            due_at=now + back_off(attempts) if result.state is DeliveryState.PENDING else None,
            delivered_at=now if result.state is DeliveryState.DELIVERED else delivery.delivered_at,
        )
    )
    if result.state is DeliveryState.DELIVERED:
        what = f"{delivery.kind} {delivery.identifier} of version {delivery.version} to {delivery.destination}"
        audit.record(connection, audit.NODE, audit.Action.SENT, delivery.study_id, what)
