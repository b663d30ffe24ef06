"""CSV that is safe to open in a spreadsheet."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

# A spreadsheet evaluates a cell that matches this as a formula, unless it starts with an apostrophe. Text with leading
# apostrophes gets one more, so that the escaping is reversible.
_FORMULA = re.compile(r"'*(?!-\d+\.?\d*\Z)\s*[=+\-@\t\r＝＋－＠]")


@functools.lru_cache(maxsize=4096)
def escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_rows(file, itertools.chain([header], rows))


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    write_rows(text, rows)
    return text.getvalue()


def write_rows(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """Write rows as CSV. None becomes an empty cell, and numbers keep full precision."""
    escaped_rows = ([escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(file, lineterminator="\n").writerows(escaped_rows)
