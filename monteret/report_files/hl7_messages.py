"""The messages in a file of HL7 v2, and the text in their fields (HL7 2.5.1, chapter 2).

hl7apy, which builds our ORUs, takes one decoded message and holds it to its version. Archives hold many, of any
version and character set, and only a few fields are needed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

from pipeline.tables.encodings import encoding_of, find_encoding, marked_encoding, open_text

_BYTES_AS_TEXT = "latin-1"
_FRAMING = re.compile("[\x0b\x1c\x1a]|\xef\xbb\xbf")  # MLLP, DOS's end of file, and UTF-8's mark.
_MESSAGE_START = re.compile(r"MSH([^\w\s])[^\w\s]{3,5}\1")
_FILE_START = re.compile(rb"(?:^|[\r\n\x0b]|\xef\xbb\xbf)(?:MSH|FHS|BHS)([^\w\s])[^\w\s]{3,5}\1")
_BATCH_SEGMENTS = ("FHS", "BHS", "BTS", "FTS")

# Table 0211. The Western ones are often declared wrongly, and their bytes tell them apart.
_WESTERN = ("", "ASCII", "8859/1", "UNICODE", "UNICODE UTF-8", "UTF-8", "UNICODE UTF-16", "UNICODE UTF-32")
_OTHER_SETS = {f"8859/{part}": f"iso8859-{part}" for part in (*range(2, 10), 15)} | {
    "GB 18030-2000": "gb18030",
    "KS X 1001": "euc-kr",
    "BIG-5": "big5",
}


@dataclass(frozen=True, repr=False)
class Message:
    line: int
    progress: float
    segments: tuple["Segment", ...]
    """Empty if the bytes are not in the message's character set."""


@dataclass(frozen=True)
class Segment:
    fields: tuple[str, ...] = field(repr=False)
    """By their number in the standard, after the segment's name."""
    delimiters: str
    """Of fields, components and repeats, then the escape, then that of subcomponents."""
    encoding: str

    @property
    def name(self) -> str:
        return self.fields[0]

    def repeats(self, number: int) -> list[list[str]]:
        """A field's repeats, each as its components."""
        repeats = self._field(number).split(self.delimiters[2])
        return [[self._unescaped(part).strip() for part in repeat.split(self.delimiters[1])] for repeat in repeats]

    def value(self, number: int, component: int = 1) -> str:
        return "".join(self.repeats(number)[0][component - 1 : component])

    def text(self, number: int) -> str:
        """A line for each repeat. Text has no components, so a ^ or an & that was not escaped is itself."""
        return "\n".join(map(self._unescaped, self._field(number).split(self.delimiters[2])))

    def _field(self, number: int) -> str:
        value = "".join(self.fields[number : number + 1])
        return "" if value == '""' else value

    def _unescaped(self, text: str) -> str:
        escape = re.escape(self.delimiters[3])
        sequences = rf"{escape}([FSRETHN]|X(?:[0-9A-Fa-f]{{2}})+|[CMZ][0-9A-Za-z]+|\.[a-z]{{2}}[ +-]*\d*){escape}"
        return re.sub(sequences, self._meaning, text) if self.delimiters[3] in text else text

    def _meaning(self, found: re.Match[str]) -> str:
        sequence = found[1]
        if sequence in "FSRET":
            return self.delimiters["FSRET".index(sequence)]
        if sequence[0] == "X":
            data = bytes.fromhex(sequence[1:])
            encoding = find_encoding(BytesIO(data), self.encoding) or "windows-1252"
            return re.sub("\r\n?", "\n", data.decode(encoding, "replace"))
        return {".br": "\n", ".ce": "\n", ".sp": "\n\n", ".sk": " "}.get(sequence[:3], "")


def is_hl7(head: bytes) -> bool:
    """Judged by a file's first bytes."""
    return bool(_FILE_START.search(head.decode(marked_encoding(head) or _BYTES_AS_TEXT, "ignore").encode()))


def read_messages(path: Path, stated_encoding: str | None) -> Iterator[Message]:
    with path.open("rb") as file:
        is_wide = marked_encoding(file.read(8)) not in (None, "utf-8-sig")
    for line, progress, lines in _framed(path, encoding_of(path) if is_wide else _BYTES_AS_TEXT):
        data = "\r".join(lines).encode("utf-8" if is_wide else _BYTES_AS_TEXT)
        yield Message(line, progress, _decoded(data, "utf-8" if is_wide else stated_encoding))


def read_message(data: bytes) -> Message:
    """One that came over the network."""
    data = b"\r".join(line for line in data.strip().splitlines() if line.strip())
    is_hl7 = _MESSAGE_START.match(data[:16].decode(_BYTES_AS_TEXT))
    return Message(1, 1.0, _decoded(data.replace(b"\0", b" "), None) if is_hl7 else ())


def _decoded(data: bytes, stated_encoding: str | None) -> tuple[Segment, ...]:
    header = data.partition(b"\r")[0].decode(_BYTES_AS_TEXT)
    declared = "".join(header.split(header[3])[17:18]).split(header[5])[0].strip().upper()
    encoding = _encoding(data, declared, stated_encoding)
    return _segments(data.decode(encoding), encoding) if encoding else ()


def _framed(path: Path, encoding: str) -> Iterator[tuple[int, float, list[str]]]:
    size, start = path.stat().st_size or 1, 0
    lines: list[str] = []
    with open_text(path, encoding) as text:
        for number, line in enumerate(text, start=1):
            for piece in _FRAMING.split(line.rstrip("\n")):
                if _MESSAGE_START.match(piece):
                    if lines:
                        yield start, text.buffer.tell() / size, lines
                    start, lines = number, [piece]
                elif lines and piece.strip() and not (piece[:3] in _BATCH_SEGMENTS and piece[3:4] in lines[0][3]):
                    lines.append(piece)
    if lines:
        yield start, 1.0, lines


def _encoding(data: bytes, declared: str, stated: str | None) -> str | None:
    if stated or declared in _OTHER_SETS:
        return find_encoding(BytesIO(data), stated or _OTHER_SETS[declared])
    if declared in _WESTERN or (data.isascii() and b"\x1b" not in data):
        return find_encoding(BytesIO(data)) or (_BYTES_AS_TEXT if declared == "8859/1" else None)
    return None


def _segments(message: str, encoding: str) -> tuple[Segment, ...]:
    delimiters = message[3:8]
    # A line that begins with no segment's name is the rest of a text whose line break was not escaped.
    texts = re.split(rf"\r(?=[A-Z][A-Z0-9]{{2}}{re.escape(delimiters[0])})", message)
    rows = [text.replace("\r", "\n").split(delimiters[0]) for text in texts]
    rows[0].insert(1, delimiters[0])  # MSH-1 is the delimiter itself.
    return tuple(Segment(tuple(row), delimiters, encoding) for row in rows)
