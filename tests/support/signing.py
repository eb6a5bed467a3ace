"""The RIS's side of a signed report."""

import socket
from time import monotonic

from hl7_out.ack import read_ack
from hl7_out.mllp import FrameReader, frame
from tests.support.peers import HOST


def signed_oru(text, *, patient="12345", accession="ACC001", uid="", status="F", time="20260105", procedure="X1^Exam"):
    request = ["OBR", "1", "", "", procedure, *[""] * 13, accession, "", "", "", time, "", "", status]
    segments = [
        f"MSH|^~\\&|RIS|EAST|MONTERET|EAST|{time}||ORU^R01|C{time}|P|2.5.1",
        f"PID|1||{patient}||Quill^Odile",
        "|".join(request),
        *([f"OBX|1|ST|113014^DICOM Study^DCM|1|{uid}||||||O"] if uid else []),
        f"OBX|2|TX|18748-4^Report^LN||{text}||||||{status}",
    ]
    return "".join(f"{segment}\r" for segment in segments).encode()


def send_oru(port, message, source=HOST):
    with socket.create_connection((HOST, port), 60, source_address=(source, 0)) as connection:
        connection.sendall(frame(message))
        return read_ack(FrameReader(connection, 1 << 16).read(monotonic() + 60))
