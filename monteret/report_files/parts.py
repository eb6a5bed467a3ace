"""One text from the named parts of an ORU or an SR."""

import re
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

_FINDINGS = re.compile(r"\bfindings?\b", re.IGNORECASE)
_NOT_FINDINGS = re.compile(
    r"\b(?:impressions?|conclusions?|summary|recommendations?|addendum|history|indications?|clinical|reason|request"
    r"|technique|comparison|procedure descriptions?|previous|prior|dose|signature|communication)\b",
    re.IGNORECASE,
)
# OBX-3 often names the examination, and "CT chest low dose" is no section on the dose.
_PROTOCOL = re.compile(r"\b(?:low|reduced|standard)[\s_-]dose\b", re.IGNORECASE)
_WORDS = re.compile(r"[a-z][a-z ,/&]{2,40}", re.IGNORECASE)
_GENERAL = re.compile(
    r"\b(?:text|report|findings?|narrative|observations?|results?|comments?|notes?|description|body|line|study|exam"
    r"|ct|chest|thorax|gdt)\b",
    re.IGNORECASE,
)


def is_findings(name: str) -> bool:
    return bool(_FINDINGS.search(name)) and not re.search("previous|prior|clinical|communication", name, re.IGNORECASE)


def is_another_section(name: str) -> bool:
    return bool(_NOT_FINDINGS.search(_PROTOCOL.sub("", name))) and not is_findings(name)


def is_subject(name: str) -> bool:
    """Such as "Liver". Without it as a heading, "9 mm nodule" would be taken for the lung's."""
    return bool(_WORDS.fullmatch(name)) and not _GENERAL.search(name) and not is_another_section(name)


def join_parts(parts: Iterable[tuple[str, str]]) -> str:
    """The parts named as Findings if there are any, else all but those named as another section."""
    named = _runs(parts)
    findings = [text for name, text in named if is_findings(name)]
    others = [(name, text) for name, text in named if not is_another_section(name)]
    headed = [f"{name}: {text}" if len(others) > 1 and is_subject(name) else text for name, text in others]
    return "\n\n".join(findings or headed)


def join_all(parts: Iterable[tuple[str, str]]) -> str:
    """For a person to read, with the impression and any addendum."""
    named = _runs(parts)
    return "\n\n".join(f"{name}: {text}" if name and len(named) > 1 else text for name, text in named).strip()


def _runs(parts: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name, "\n".join(text for _, text in run)) for name, run in groupby(parts, itemgetter(0))]
