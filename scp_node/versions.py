"""A study's drafts. Each is staged with its messages, and released or dropped when the quiet period has its say."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Select, case, delete, func, insert, select, update

from pipeline.identity import StudyIdentity
from pipeline.report import Report
from scp_node import audit
from scp_node.messages import Message
from scp_node.schema import (
    NEEDS_A_PERSON,
    NOTICE_VERSION,
    WITHDRAWALS,
    DeliveryState,
    MessageKind,
    deliveries,
    drafts,
    studies,
)

log = logging.getLogger(__name__)

_ACCESSION = drafts.c.identity["accession_number"].as_string()


@dataclass(frozen=True)
class Released:
    version: int
    fingerprint: str
    released_at: datetime
    accession: str
    reports: Mapping[str, Message]
    """For each destination, the latest report that it has or will get."""


@dataclass(frozen=True)
class Version:
    version: int
    fingerprint: str
    report: Report
    identity: StudyIdentity
    messages: Mapping[str, Sequence[Message]]
    overlays: bytes | None = None


def latest(connection: Connection, study_id: int) -> Released | None:
    its = drafts.c.study_id == study_id, drafts.c.released_at.is_not(None)
    columns = drafts.c.version, drafts.c.fingerprint, drafts.c.released_at, _ACCESSION.label("accession")
    last = connection.execute(select(*columns).where(*its).order_by(drafts.c.version.desc())).first()
    if last is None:
        return None
    sent = connection.execute(
        select(deliveries.c.destination, deliveries.c.identifier, deliveries.c.payload)
        .join(drafts)
        .where(*its, deliveries.c.kind == MessageKind.REPORT)
        .where((deliveries.c.state == DeliveryState.PENDING) | (deliveries.c.possible_arrivals > 0))
        .order_by(deliveries.c.id)
    )
    reports = {each.destination: Message(each.identifier, each.payload) for each in sent}
    return Released(last.version, last.fingerprint, last.released_at, last.accession, reports)


def drop_staged(connection: Connection, study_id: int) -> None:
    connection.execute(delete(drafts).where(drafts.c.study_id == study_id, drafts.c.released_at.is_(None)))


def stage(connection: Connection, study_id: int, version: Version) -> None:
    draft_id = connection.execute(
        insert(drafts)
        .values(
            study_id=study_id,
            version=version.version,
            fingerprint=version.fingerprint,
            report=version.report.model_dump(mode="json"),
            overlays=version.overlays,
            identity=version.identity.model_dump(mode="json"),
        )
        .returning(drafts.c.id)
    ).scalar_one()
    as_of = connection.execute(select(studies.c.changed_at).where(studies.c.id == study_id)).scalar_one()
    for destination, messages in version.messages.items():
        for message in messages:
            post(connection, draft_id, destination, message, state=DeliveryState.STAGED, as_of=as_of)


def post(connection: Connection, draft_id: int, destination: str, message: Message, **columns: object) -> None:
    values = {
        "draft_id": draft_id,
        "destination": destination,
        "kind": message.kind,
        "identifier": message.identifier,
        "payload": message.payload,
        "state": message.state,
        "reason": message.reason,
        "due_at": func.now(),
    }
    connection.execute(insert(deliveries).values(values | columns))


def release(connection: Connection, study_id: int, *, shadow: bool) -> None:
    """The staged draft, if there is one. It takes the place of whatever earlier ones left unsent."""
    draft = connection.execute(
        update(drafts)
        .where(drafts.c.study_id == study_id, drafts.c.released_at.is_(None))
        .values(released_at=func.now())
        .returning(drafts.c.id, drafts.c.version, _ACCESSION.label("accession"))
    ).first()
    if draft is None:
        return
    state = case(
        (deliveries.c.identifier == "", DeliveryState.DEAD.value),
        (deliveries.c.reason.is_not(None), DeliveryState.HELD.value),
        else_=DeliveryState.PENDING.value,
    )
    posted = connection.execute(
        update(deliveries)
        .where(deliveries.c.draft_id == draft.id)
        .values(state=DeliveryState.SHADOW if shadow else state, posted_at=func.now())
        .returning(deliveries.c.id, deliveries.c.destination, deliveries.c.state, deliveries.c.reason)
    ).all()
    for message in (each for each in posted if each.reason):
        log.warning("Message %d to %s is %s: %s", *message)
    earlier = select(drafts.c.id).where(drafts.c.study_id == study_id, drafts.c.id != draft.id)
    connection.execute(
        update(deliveries)
        .where(deliveries.c.draft_id.in_(earlier), deliveries.c.state.in_(NEEDS_A_PERSON))
        .where(deliveries.c.destination.in_({each.destination for each in posted}))
        .where(deliveries.c.kind != MessageKind.REJECTION_NOTE)
        .values(state=DeliveryState.CANCELLED, reason=f"version {draft.version} takes its place")
    )
    cancel_pending(
        connection, earlier.where(_ACCESSION.is_distinct_from(draft.accession)), "its accession number was corrected"
    )
    if draft.version != NOTICE_VERSION:
        audit.record(connection, audit.NODE, audit.Action.DRAFTED, study_id, f"version {draft.version}")


def cancel_pending(connection: Connection, draft_ids: Select[Any], reason: str) -> None:
    """Drafts that are now known to be wrong."""
    connection.execute(
        update(deliveries)
        .where(deliveries.c.draft_id.in_(draft_ids), deliveries.c.state == DeliveryState.PENDING)
        .where(deliveries.c.kind.not_in([MessageKind.NOTICE, *WITHDRAWALS]))
        .values(state=DeliveryState.CANCELLED, reason=reason, due_at=None)
    )
