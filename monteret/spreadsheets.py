"""CSV in which text stays text."""

import csv
from collections.abc import Iterable
from io import StringIO

_STARTS_A_FORMULA = tuple("=+-@\N{FULLWIDTH EQUALS SIGN}\N{FULLWIDTH PLUS SIGN}\N{FULLWIDTH COMMERCIAL AT}")


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Every cell is quoted, and one that a spreadsheet would run gets an apostrophe first."""
    file = StringIO()
    csv.writer(file, quoting=csv.QUOTE_ALL).writerows(map(_inert, row) for row in rows)
    return file.getvalue()


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_STARTS_A_FORMULA) else cell
