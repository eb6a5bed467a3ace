"""A PACS and a RIS behind one interface: make messages from a draft, and send them."""

import logging
from dataclasses import dataclass
from typing import Protocol

from hl7_out.oru import build_oru, hold_reason, new_control_id
from hl7_out.ris import send_to_ris
from hl7_out.settings import RisSettings
from scp_node.draft import Draft
from scp_node.evidence.choice import evidence_for
from scp_node.faults import log_fault
from scp_node.messages import Message
from scp_node.pacs import send_to_pacs
from scp_node.pacs_settings import PacsSettings
from scp_node.schema import DeliveryState, MessageKind
from scp_node.sr import build_sr

log = logging.getLogger(__name__)


class Destination(Protocol):
    @property
    def key(self) -> str: ...

    def messages(self, draft: Draft) -> list[Message]:
        """The report, then its evidence. Evidence that cannot be built raises nothing, and is `Message.unbuilt`."""

    def send(self, message: Message) -> None:
        """Returns once it is delivered. Raises `UnavailableError` to be retried, and `RefusedError` not to be."""


@dataclass(frozen=True)
class Pacs:
    settings: PacsSettings
    calling_ae: str

    @property
    def key(self) -> str:
        return f"pacs:{self.settings.name}"

    def messages(self, draft: Draft) -> list[Message]:
        sr_class = self.settings.sr_class
        sop_uid = draft.uid(sr_class)
        payload = build_sr(
            draft.report,
            draft.files,
            sop_uid=sop_uid,
            series_uid=draft.uid(),
            created_at=draft.created_at,
            sr_class=sr_class,
        )
        return [Message(sop_uid, payload), *evidence_for(draft, self.settings)]

    def send(self, message: Message) -> None:
        send_to_pacs(message.payload, self.settings, self.calling_ae, message.kind)


@dataclass(frozen=True)
class Ris:
    settings: RisSettings

    @property
    def key(self) -> str:
        return f"ris:{self.settings.name}"

    def messages(self, draft: Draft) -> list[Message]:
        try:
            return [_oru(draft, self.settings)]
        except Exception as error:
            if not self.settings.send_coded_findings:
                raise
            plain = _oru(draft, self.settings.model_copy(update={"send_coded_findings": False}))
            cause = log_fault(log, "The coded findings could not be built", error)
            return [plain, Message.unbuilt(MessageKind.CODED_FINDINGS, cause)]

    def send(self, message: Message) -> None:
        send_to_ris(message.payload, message.identifier, self.settings)


def _oru(draft: Draft, ris: RisSettings) -> Message:
    control_id, reason = new_control_id(), hold_reason(draft.identity)
    payload = build_oru(draft.report, draft.identity, ris, control_id=control_id, created_at=draft.created_at)
    return Message(control_id, payload, state=DeliveryState.HELD if reason else DeliveryState.PENDING, reason=reason)
