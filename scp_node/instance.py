"""The little of an instance that the receiver reads. The data set is stored as it was sent, and never decoded here."""

import struct
import zlib
from dataclasses import dataclass
from io import BytesIO
from typing import BinaryIO, Self

from pydicom import Dataset, uid
from pydicom.filereader import read_dataset
from pydicom.tag import BaseTag, Tag

from pipeline.dicom_text import TextReader, without_warnings
from pipeline.errors import DamagedInputError, RefusedError
from scp_node.dimse.association import IMPLEMENTATION_UID
from scp_node.dimse.commands import padded

CT_CLASSES = frozenset({uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage})
TEXT_REPORT_CLASSES = frozenset(
    {uid.BasicTextSRStorage, uid.EnhancedSRStorage, uid.ComprehensiveSRStorage, uid.Comprehensive3DSRStorage}
)

_REQUIRED = {
    "study_uid": "StudyInstanceUID",
    "series_uid": "SeriesInstanceUID",
    "sop_uid": "SOPInstanceUID",
    "sop_class_uid": "SOPClassUID",
}
_KEYWORDS = _REQUIRED | {"patient_id": "PatientID", "issuer": "IssuerOfPatientID", "accession": "AccessionNumber"}
_IDENTITY_TAGS = [*map(Tag, _KEYWORDS.values())]
_PRIORITY_TAGS = [*map(Tag, ("StudyPriorityID", "RequestAttributesSequence", "RequestedProcedurePriority"))]
_URGENT = {"STAT", "HIGH"}
# Four times what the standard allows, and within what a database index takes.
_MAX_LENGTH = 256
_INFLATED_HEAD_BYTES = 16 << 20


def file_header(sop_class_uid: str, sop_uid: str, syntax: str) -> bytes:
    """What turns a data set into a Part 10 file (PS3.10 7.1)."""
    uids = {0x02: sop_class_uid, 0x03: sop_uid, 0x10: syntax, 0x12: IMPLEMENTATION_UID}
    group = struct.pack("<HH2s2xI", 2, 1, b"OB", 2) + b"\0\1"
    for element, value in uids.items():
        group += struct.pack("<HH2sH", 2, element, b"UI", len(padded(value))) + padded(value)
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(group)) + group


class DataSet:
    """Raises `DamagedInputError` if it cannot be read, and `RefusedError` if it inflates to more than `max_bytes`."""

    def __init__(self, file: BinaryIO, start: int, syntax: uid.UID, max_bytes: int) -> None:
        file.seek(start)
        self._file, self._start = (_inflated_head(file, max_bytes), 0) if syntax.is_deflated else (file, start)
        self._syntax = syntax

    def read(self, tags: list[BaseTag]) -> TextReader:
        last = int(max(tags))
        self._file.seek(self._start)
        try:
            with without_warnings():
                found: Dataset = read_dataset(
                    self._file,
                    self._syntax.is_implicit_VR,
                    self._syntax.is_little_endian,
                    stop_when=lambda tag, _vr, _length: int(tag) > last,
                    specific_tags=[*tags],
                )
        except Exception as error:  # pydicom has no one class for what it cannot parse
            raise DamagedInputError("the data set cannot be parsed") from error
        return TextReader(found)

    def is_urgent(self) -> bool:
        try:
            header = self.read(_PRIORITY_TAGS)
        except DamagedInputError:
            return False
        stated = [
            each.text("RequestedProcedurePriority") for each in (header, header.item("RequestAttributesSequence"))
        ]
        return any(priority.upper() in _URGENT for priority in (*stated, header.text("StudyPriorityID")))


@dataclass(frozen=True)
class Instance:
    study_uid: str
    series_uid: str
    sop_uid: str
    sop_class_uid: str
    patient_id: str
    issuer: str
    accession: str

    @classmethod
    def of(cls, data_set: DataSet, requested_uid: str) -> Self:
        """Raises `RefusedError` if it cannot be filed."""
        header = data_set.read(_IDENTITY_TAGS)
        values = {name: header.text(keyword).replace("\0", "").strip() for name, keyword in _KEYWORDS.items()}
        if not any(values.values()):
            raise DamagedInputError("the data set cannot be parsed")
        for name, keyword in _KEYWORDS.items():
            if name in _REQUIRED and not values[name]:
                raise RefusedError(f"{keyword} is missing")
            if len(values[name]) > _MAX_LENGTH:
                raise RefusedError(f"{keyword} is too long")
        if values["sop_uid"] != requested_uid:
            raise RefusedError("SOPInstanceUID differs from that of the request")
        return cls(**values)


def _inflated_head(file: BinaryIO, max_bytes: int) -> BinaryIO:
    inflater, head, size = zlib.decompressobj(-zlib.MAX_WBITS), BytesIO(), 0
    while not inflater.eof:
        packed = inflater.unconsumed_tail or file.read(1 << 16)
        try:
            piece = inflater.decompress(packed, 1 << 20)
        except zlib.error:
            raise DamagedInputError("the data set cannot be inflated") from None
        if not (packed or piece):
            break
        if size < _INFLATED_HEAD_BYTES:
            head.write(piece)
        if (size := size + len(piece)) > max_bytes:
            raise RefusedError("it inflates to more than dicom.max_instance_mb")
    return head
