"""One delivery of a DICOM object to a PACS."""

import logging
import socket
import threading
import time
from contextlib import suppress
from io import BytesIO
from typing import Self

from pydicom import dcmread
from pydicom.dataset import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association

from pipeline.dicom_text import without_warnings
from pipeline.errors import MonteretError, RefusedError, UnavailableError
from scp_node.pacs_settings import PacsSettings
from scp_node.schema import MessageKind

logger = logging.getLogger(__name__)

# PS3.4 B.2.3 and PS3.7 annex C, as (first, last, error, meaning). The first match holds, and no error means delivered.
STATUSES: tuple[tuple[int, int, type[MonteretError] | None, str], ...] = (
    (0x0000, 0x0000, None, "stored the object"),
    (0x0111, 0x0111, None, "already has the object"),  # Our UIDs are our own, so an earlier try got through.
    (0x0107, 0x0107, None, "stored the object with a warning"),
    (0x0116, 0x0116, None, "stored the object with a warning"),
    (0xB000, 0xBFFF, None, "stored the object with a warning"),
    (0x0117, 0x0117, RefusedError, "finds the instance UID invalid"),
    (0x0122, 0x0122, RefusedError, "does not support the object's class"),
    (0x0124, 0x0124, RefusedError, "does not authorise this node to store"),
    (0xA900, 0xA9FF, RefusedError, "finds that the object does not match its class"),
    (0xC000, 0xCFFF, RefusedError, "cannot understand the object"),
    (0xA700, 0xA7FF, UnavailableError, "is out of resources"),
    (0x0000, 0xFFFF, UnavailableError, "failed to store the object"),
)
SYNTAX_NOT_SUPPORTED = (0x03, 0x04)  # PS3.8 table 9-18: the abstract syntax, the transfer syntaxes.
REMEDIES = {
    MessageKind.REPORT: "set its sr_class to one that it does",
    MessageKind.MEASUREMENTS: "change its sr_class, or turn off its send_measurements",
    MessageKind.KEY_IMAGE: "turn off its send_key_images",
    MessageKind.SEGMENTATION: "turn off its send_segmentation",
}


def send_to_pacs(payload: bytes, pacs: PacsSettings, calling_ae: str, kind: MessageKind = MessageKind.REPORT) -> None:
    """Return once the PACS has stored this Part 10 file. No error quotes the PACS, which may name the patient."""
    who = f"PACS {pacs.name!r} at {pacs.host}:{pacs.port}"
    status = _store(_read(payload), pacs, calling_ae, who, REMEDIES[kind])
    failure, meaning = next(row[2:] for row in STATUSES if row[0] <= status <= row[1])
    message = f"{who} {meaning} (status {status:04X})"
    if failure:
        raise failure(message)
    if status:
        logger.warning(message)


def _read(payload: bytes) -> Dataset:
    with without_warnings():
        return dcmread(BytesIO(payload))


def _decode(dataset: Dataset) -> None:
    """Decode every element now, or pydicom would warn about an unusual UID while it converts to implicit VR."""
    with without_warnings():
        dataset.walk(lambda _dataset, _element: None)


def _store(dataset: Dataset, pacs: PacsSettings, calling_ae: str, who: str, remedy: str) -> int:
    entity = AE(calling_ae)
    entity.connection_timeout = entity.acse_timeout = pacs.timeout_seconds
    entity.dimse_timeout = entity.network_timeout = pacs.timeout_seconds
    # A context for each, so that the stored bytes go as they are if they can. Converting a segmentation takes seconds.
    for syntax in (ExplicitVRLittleEndian, ImplicitVRLittleEndian):
        entity.add_requested_context(dataset.SOPClassUID, syntax)

    with _Watchdog(pacs.timeout_seconds) as watchdog:
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_ACSE_SENT, watchdog.watch),
            (evt.EVT_CONN_OPEN, watchdog.note_connection),
        ]
        try:
            association = entity.associate(pacs.host, pacs.port, ae_title=pacs.ae_title, evt_handlers=handlers)
        except (OSError, UnicodeError) as error:
            raise UnavailableError(f"{who} cannot be reached: its host name does not resolve") from error
        _check_accepted(association, dataset, who, remedy)
        if all(context.transfer_syntax == [ImplicitVRLittleEndian] for context in association.accepted_contexts):
            _decode(dataset)
        with suppress(RuntimeError):  # Raised when the association is not, or is no longer, established.
            try:
                answer = association.send_c_store(dataset)
            finally:
                association.release()
            if "Status" in answer:
                return int(answer.Status)

    if not watchdog.connected:
        raise UnavailableError(f"{who} cannot be reached: no connection could be made")
    if watchdog.expired:
        raise UnavailableError(f"{who} did not answer within {pacs.timeout_seconds:g} s")
    raise UnavailableError(f"{who} broke off the association")


def _check_accepted(association: Association, dataset: Dataset, who: str, remedy: str) -> None:
    if association.is_rejected and (rejection := association.acceptor.primitive):
        # Even a permanent rejection is about the caller, and not the object. It ends when the PACS is told of us.
        raise UnavailableError(f"{who} rejected the association: {rejection.reason_str}")
    if association.accepted_contexts or not association.rejected_contexts:
        return
    if all(context.result in SYNTAX_NOT_SUPPORTED for context in association.rejected_contexts):
        raise RefusedError(f"{who} does not take {dataset.SOPClassUID.name}: {remedy}")
    raise UnavailableError(f"{who} declined {dataset.SOPClassUID.name} and gave no reason")


class _Watchdog:
    """Cuts an association's connection at a deadline, and closes it at the end.

    pynetdicom's own timeouts do not end a read or a write that stalls inside a PDU, and it leaves the socket of a
    failed connection open.
    """

    def __init__(self, seconds: float) -> None:
        self.connected = False
        self._deadline = time.monotonic() + seconds
        self._socket: socket.socket | None = None
        self._timer = threading.Timer(seconds, self._cut)
        self._timer.daemon = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._socket:
            self._socket.close()

    def watch(self, event: evt.Event) -> None:
        """The association request is the first event, and comes just before the socket connects."""
        if self._socket is None and event.assoc.dul.socket:
            self._socket = event.assoc.dul.socket.socket
            self._timer.start()

    def note_connection(self, _: evt.Event) -> None:
        self.connected = True

    @property
    def expired(self) -> bool:
        return time.monotonic() >= self._deadline

    def _cut(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
