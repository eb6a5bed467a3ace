"""A RIS's character set (table 0211), and text that it cannot carry."""

import unicodedata

from hl7_out.settings import RisSettings

_NAMES = {"iso-8859-1": "8859/1", "iso-8859-2": "8859/2", "iso-8859-15": "8859/15", "ascii": "ASCII"}
_SPELT_OUT = {
    "\N{GREATER-THAN OR EQUAL TO}": ">=",
    "\N{LESS-THAN OR EQUAL TO}": "<=",
    "\N{MULTIPLICATION SIGN}": "x",
    "\N{PLUS-MINUS SIGN}": "+/-",
    "\N{EN DASH}": "-",
    "\N{EM DASH}": "-",
    "\N{MINUS SIGN}": "-",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    **dict(zip("ØøŁłĐđ", "OoLlDd", strict=True)),
    "ß": "ss",
    "Æ": "AE",
    "æ": "ae",
}


def declared(ris: RisSettings) -> str:
    """MSH-18."""
    return _NAMES.get(ris.character_set) or ("UNICODE UTF-8" if ris.version >= "2.5" else "UNICODE")


def carries(text: str, codec: str) -> bool:
    return text.encode(codec, "ignore").decode(codec) == text


def encode(message: str, codec: str) -> bytes:
    """What the set lacks is spelt out, or loses its accent, or becomes a question mark. None becomes a delimiter."""
    lacking = {ord(each): _stand_in(each) for each in set(message) if not carries(each, codec)}
    return message.translate(lacking).encode(codec)


def _stand_in(character: str) -> str:
    letters = "".join(each for each in unicodedata.normalize("NFKD", character) if not unicodedata.combining(each))
    return _SPELT_OUT.get(character) or (letters if letters.isascii() and letters.isalnum() else "?")
