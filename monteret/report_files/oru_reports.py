"""The reports in files of HL7 ORU messages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from monteret.report_files.hl7_messages import Message, Segment, read_messages
from monteret.report_files.parts import join_parts
from monteret.report_files.reports import Rejection
from pipeline.reading.raw_reports import OWN_DRAFT, RawReport, is_own_draft

# Tables 0123 (OBR-25) and 0085 (OBX-11).
_FINAL = ("", "F", "U", "FINAL")
CORRECTED = "C"
WITHDRAWN = ("X", "D", "W")
_NO_RESULT = "O"

_STUDY_CODE = "113014"
_UID_FIELDS = {"ZDS": 1, "IPC": 3}
_TEXT_TYPES = ("TX", "FT", "ST", "")
_SUFFIXES = {"IMP": "Impression", "REC": "Recommendation", "ADT": "Addendum"}  # Of OBX-3.
_NAME_FIELDS = {"PID": (5, 6, 9), "NK1": (2,)}
_STAFF_FIELDS = {"PV1": (7, 8, 9, 17), "ORC": (10, 11, 12), "OBR": (16, 28, 32, 33, 34, 35), "OBX": (16,)}
_ID_FIELDS = {"PID": (2, 3, 4, 18, 19), "PV1": (19,), "ORC": (2, 3), "OBR": (2, 3, 18)}

_Key = tuple[str, ...]
_Place = tuple[Path, int, int]


@dataclass(repr=False)
class Order:
    """One OBR, with its patient and its observations."""

    message: Message
    patient: list[Segment]
    request: Segment
    observations: list[Segment] = field(default_factory=list)
    others: list[Segment] = field(default_factory=list)
    """The rest of what follows its OBR."""

    @property
    def patient_ids(self) -> list[str]:
        """PID-3 may list several. The images carry the medical record number, so that comes first."""
        listed = [each for pid in self.patient if pid.name == "PID" for each in pid.repeats(3) + pid.repeats(2)]
        ranked = sorted(listed, key=lambda each: each[4:5] not in (["MR"], ["PI"]))
        return list(dict.fromkeys(each[0] for each in ranked if each[0]))

    @property
    def patient_id(self) -> str | None:
        return next(iter(self.patient_ids), None)

    @property
    def key(self) -> _Key | None:
        """What a correction shares with the report that it corrects."""
        number = self.request.value(3) or self.request.value(18) or self.request.value(2)
        return (self.patient_id or "", number, self.request.value(4)) if number else None

    @property
    def time(self) -> str:
        stamp = self.request.value(22) or self.message.segments[0].value(7)
        return re.split(r"\D", stamp)[0].ljust(14, "0")

    @property
    def status(self) -> str:
        """The order's, unless that is final and a line of the text is not."""
        statuses = [self.request.value(25), *(each.value(11) for each in self._texts())]
        return next((status for status in map(str.upper, statuses) if status not in _FINAL), "F")

    @property
    def text(self) -> str:
        return join_parts(self.parts)

    @property
    def parts(self) -> list[tuple[str, str]]:
        return [(_section(each), each.text(5)) for each in self._texts()]

    @property
    def study_uid(self) -> str:
        """From IHE's OBX, or from the older ZDS or IPC segment."""
        found = [each.value(5) for each in self.observations if each.value(3) == _STUDY_CODE]
        found += [each.value(_UID_FIELDS[each.name]) for each in self.others if each.name in _UID_FIELDS]
        return next(filter(None, found), "")

    @property
    def stated_status(self) -> str:
        """The order's, or with none that of its results, of any type. Nothing is taken for final by default."""
        results = {each.value(11).upper() for each in self.observations} - {"", _NO_RESULT}
        return self.request.value(25).upper() or min(results - {"F"} or results, default="")

    @property
    def is_ours(self) -> bool:
        return any(is_own_draft(each.text(5)) for each in self.observations)

    def as_report(self) -> RawReport:
        return RawReport(
            self.message.line,
            self.text,
            patient_id=self.patient_id,
            names=(*self._values(_NAME_FIELDS, slice(3)), *self._values(_STAFF_FIELDS, slice(4))),
            identifiers=self._values(_ID_FIELDS, slice(1)),
            progress=self.message.progress,
        )

    def _texts(self) -> list[Segment]:
        texts = [each for each in self.observations if each.value(2) in _TEXT_TYPES and each.value(11) != _NO_RESULT]
        texts = [each for each in texts if each.value(3) != _STUDY_CODE]
        return [each for each in texts if each.value(11) not in WITHDRAWN] or texts

    def _values(self, fields: dict[str, tuple[int, ...]], components: slice) -> tuple[str, ...]:
        segments = (*self.patient, self.request, *self.observations[:1])
        repeats = (each for one in segments for number in fields.get(one.name, ()) for each in one.repeats(number))
        return tuple(filter(None, (" ".join(each[components]).strip() for each in repeats)))


class OruFiles:
    """Survey every file before reading any, since a correction may be in another file than its report."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self._last_change: dict[_Key, tuple[str, _Place, str]] = {}

    def survey(self, path: Path) -> None:
        for message in read_messages(path, self._encoding):
            for index, order in enumerate(orders_in(message)):
                if order.status not in (CORRECTED, *WITHDRAWN) or not (key := order.key) or order.is_ours:
                    continue
                if key not in self._last_change or order.time >= self._last_change[key][0]:
                    self._last_change[key] = (order.time, (path, message.line, index), order.status)

    def read(self, path: Path) -> Iterator[RawReport | Rejection]:
        for message in read_messages(path, self._encoding):
            if not message.segments:
                yield Rejection(
                    path, message.line, "the text is not in MSH-18's character set; name it with --encoding"
                )
            elif not (orders := orders_in(message)):
                yield Rejection(path, message.line, "the message is not an ORU with an OBR")
            else:
                for index, order in enumerate(orders):
                    reason = self._objection(order, (path, message.line, index))
                    yield Rejection(path, message.line, reason) if reason else order.as_report()

    def _objection(self, order: Order, place: _Place) -> str | None:
        status = order.status
        if order.is_ours:
            return OWN_DRAFT
        if status in WITHDRAWN:
            return "the report is cancelled"
        if status not in (*_FINAL, CORRECTED):
            return "the report is preliminary: its status is neither F nor C"
        if (key := order.key) in self._last_change and self._last_change[key][1] != place:
            time, _, change = self._last_change[key]
            if change == CORRECTED:
                return "a correction replaces the report"
            if order.time <= time:
                return "a later message cancels the report"
        return None if order.text.strip() else "no OBX of type TX or FT holds findings"


def orders_in(message: Message) -> list[Order]:
    if not message.segments or message.segments[0].value(9).upper() != "ORU":
        return []
    orders: list[Order] = []
    patient: list[Segment] = []
    for segment in message.segments:
        if segment.name == "PID":
            patient = [segment]
        elif segment.name == "OBR":
            orders.append(Order(message, patient, segment))
        elif segment.name != "OBX":
            patient.append(segment)
            if orders and orders[-1].patient is patient:
                orders[-1].others.append(segment)
        elif orders and orders[-1].patient is patient:
            orders[-1].observations.append(segment)
    return orders


def _section(observation: Segment) -> str:
    code, _, suffix = observation.value(3).partition(observation.delimiters[4])
    return _SUFFIXES.get(suffix or code) or observation.value(3, 2) or code
