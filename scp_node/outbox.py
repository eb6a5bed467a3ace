"""Messages are stored as the exact bytes to send, and retried until they are delivered or refused."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection, Engine, exists, func, insert, select, update

from pipeline.errors import RefusedError, UnavailableError
from scp_node import jobs
from scp_node.conflicts import CONTESTED, is_contested
from scp_node.destinations import Destination
from scp_node.faults import log_fault
from scp_node.messages import Message
from scp_node.schema import DeliveryState, MessageKind, deliveries, drafts

log = logging.getLogger(__name__)

LONGEST_WAIT = timedelta(minutes=5)


def post(connection: Connection, draft_id: int, messages: Mapping[str, Sequence[Message]]) -> None:
    """Store a draft's messages for each destination, in the transaction that stores the draft."""
    for destination, its_messages in messages.items():
        for message in its_messages:
            connection.execute(
                insert(deliveries).values(
                    draft_id=draft_id,
                    destination=destination,
                    kind=message.kind,
                    identifier=message.identifier,
                    payload=message.payload,
                    state=message.state,
                    reason=message.reason,
                    due_at=func.now(),
                )
            )
            if message.reason:
                log.warning(
                    "The message to %s (%s) is %s: %s", destination, message.kind.label, message.state, message.reason
                )


def back_off(attempts: int) -> timedelta:
    return min(timedelta(seconds=2 ** min(attempts, 20)), LONGEST_WAIT)


@dataclass(frozen=True)
class Outbox:
    engine: Engine
    destinations: Mapping[str, Destination]
    retry_for: timedelta

    def queue_due(self) -> None:
        """A message waits for the study's earlier drafts, so that an old one never lands on a newer one.

        It waits only for its own kind, or evidence that a PACS will not take would hold up the next report.
        """
        earlier, earlier_draft = deliveries.alias(), drafts.alias()
        is_behind = exists().where(
            earlier_draft.c.study_id == drafts.c.study_id,
            earlier_draft.c.version < drafts.c.version,
            earlier.c.draft_id == earlier_draft.c.id,
            earlier.c.destination == deliveries.c.destination,
            earlier.c.kind == deliveries.c.kind,
            earlier.c.state == DeliveryState.PENDING,
        )
        due = (
            select(deliveries.c.id, deliveries.c.destination)
            .join(drafts)
            .where(deliveries.c.state == DeliveryState.PENDING, deliveries.c.due_at <= func.now(), ~is_behind)
            .where(deliveries.c.destination.in_(self.destinations))
            .order_by(deliveries.c.id)
            .with_for_update(of=deliveries, skip_locked=True)
        )
        with self.engine.begin() as connection:
            for delivery in connection.execute(due).all():
                connection.execute(update(deliveries).where(deliveries.c.id == delivery.id).values(due_at=None))
                jobs.defer(connection, jobs.DELIVER, delivery.destination, delivery.id)

    def deliver(self, delivery_id: int) -> None:
        """Make one attempt. The row stays locked throughout, so two workers never send it at once."""
        this = deliveries.c.id == delivery_id
        with self.engine.begin() as connection:
            delivery = connection.execute(
                select(deliveries, (func.now() - deliveries.c.created_at).label("age"))
                .where(this, deliveries.c.state == DeliveryState.PENDING)
                .with_for_update()
            ).first()
            if delivery is None:
                return
            reason: str | None
            if is_contested(
                connection, select(drafts.c.study_id).where(drafts.c.id == delivery.draft_id).scalar_subquery()
            ):
                state, reason = DeliveryState.HELD, CONTESTED
            else:
                message = Message(delivery.identifier, delivery.payload, MessageKind(delivery.kind))
                state, reason = self._send(delivery.destination, message)
            if state is DeliveryState.PENDING and delivery.age > self.retry_for:
                state, reason = DeliveryState.DEAD, f"gave up: {reason}"
            attempts, now = delivery.attempts + 1, func.clock_timestamp()
            connection.execute(
                update(deliveries)
                .where(this)
                .values(
                    state=state,
                    reason=reason,
                    attempts=attempts,
                    due_at=now + back_off(attempts) if state is DeliveryState.PENDING else None,
                    delivered_at=now if state is DeliveryState.DELIVERED else None,
                )
            )
        if reason:
            log.warning("Message %d to %s is %s: %s", delivery_id, delivery.destination, state, reason)
        else:
            log.info("Message %d to %s is %s", delivery_id, delivery.destination, state)

    def _send(self, destination: str, message: Message) -> tuple[DeliveryState, str | None]:
        try:
            self.destinations[destination].send(message)
        except RefusedError as error:
            return DeliveryState.DEAD, str(error)
        except UnavailableError as error:
            return DeliveryState.PENDING, str(error)
        except Exception as error:  # noqa: BLE001 - a fault of ours must show in the outbox, and not only in the log
            return DeliveryState.PENDING, log_fault(log, f"Sending to {destination} failed", error)
        return DeliveryState.DELIVERED, None
