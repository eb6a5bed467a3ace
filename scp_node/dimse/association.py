"""One association, from its request to its release."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from pydicom.uid import UID, ImplicitVRLittleEndian
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import PresentationContext

from scp_node.dimse.commands import C_STORE, Request, Status
from scp_node.dimse.wire import BUFFER_BYTES, Fragment, Pdu, ProtocolError, Wire

IMPLEMENTATION_UID = "2.25.168416351283937421946035179204815527361"
APPLICATION_CONTEXT = UID("1.2.840.10008.3.1.1.1")
MAX_COMMAND_BYTES = 1 << 14
# PS3.8 table 9-18.
_ACCEPTED, _NO_SUCH_CLASS, _NO_SUCH_SYNTAX = 0, 3, 4


class Rejection(Enum):
    """Result, source and reason (PS3.8 9.3.4)."""

    CALLING_AE = (1, 1, 3)
    CALLED_AE = (1, 1, 7)
    BUSY = (2, 3, 2)


@dataclass(frozen=True)
class Message:
    request: Request
    context_id: int
    syntax: UID
    data: Iterator[memoryview]
    """The data set as it arrives. All of it must be read before the answer."""


class Association:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._syntaxes: dict[int, UID] = {}
        encoded, pdu = wire.association_request(), A_ASSOCIATE_RQ()
        try:
            pdu.decode(encoded)
            self._request = pdu.to_primitive()
        except Exception as error:  # pynetdicom has no one class for what it cannot parse
            raise ProtocolError("its association request cannot be parsed") from error
        self.calling_ae = self._request.calling_ae_title.strip()
        self.called_ae = self._request.called_ae_title.strip()

    def reject(self, why: Rejection) -> None:
        self._wire.send_short(Pdu.ASSOCIATE_RJ, *why.value)

    def accept(self, is_served: Callable[[UID], bool], choose: Callable[[UID, Sequence[UID]], UID | None]) -> None:
        """`choose` picks one of the transfer syntaxes that are proposed for a class."""
        results = []
        for proposed in self._request.presentation_context_definition_list:
            sop_class = proposed.abstract_syntax or UID("")
            served = is_served(sop_class)
            syntax = choose(sop_class, proposed.transfer_syntax) if served else None
            results.append(result := PresentationContext())
            result.context_id, result.transfer_syntax = proposed.context_id, [syntax or ImplicitVRLittleEndian]
            result.result = _ACCEPTED if syntax else _NO_SUCH_SYNTAX if served else _NO_SUCH_CLASS
            if syntax and proposed.context_id:
                self._syntaxes[proposed.context_id] = syntax
        answer = A_ASSOCIATE()
        answer.application_context_name = APPLICATION_CONTEXT
        answer.calling_ae_title, answer.called_ae_title = self.calling_ae, self.called_ae
        answer.presentation_context_definition_results_list = results
        answer.maximum_length_received = BUFFER_BYTES
        answer.implementation_class_uid = UID(IMPLEMENTATION_UID)
        self._wire.send(A_ASSOCIATE_AC(answer).encode())

    def messages(self) -> Iterator[Message]:
        """Until the peer asks to release."""
        fragments, command = self._wire.fragments(), bytearray()
        for fragment in fragments:
            command += fragment.data
            if not fragment.is_command or fragment.context_id not in self._syntaxes or len(command) > MAX_COMMAND_BYTES:
                raise ProtocolError("it sent something else where a command was due")
            if fragment.is_last:
                request, context_id = Request.decode(bytes(command)), fragment.context_id
                command.clear()
                data = _data_set(fragments, context_id) if request.command == C_STORE else iter(())
                yield Message(request, context_id, self._syntaxes[context_id], data)

    def answer(self, message: Message, status: Status, comment: str = "") -> None:
        self._wire.send_command(message.context_id, message.request.response(status, comment))

    def release(self) -> None:
        self._wire.send_short(Pdu.RELEASE_RP)


def _data_set(fragments: Iterator[Fragment], context_id: int) -> Iterator[memoryview]:
    try:
        for fragment in fragments:
            if fragment.is_command or fragment.context_id != context_id:
                break
            yield fragment.data
            if fragment.is_last:
                return
    except OSError as error:  # So that whoever stores the data cannot take it for trouble with the disk.
        raise ProtocolError("it broke off or stalled within an instance") from error
    raise ProtocolError("it left an instance unfinished")
