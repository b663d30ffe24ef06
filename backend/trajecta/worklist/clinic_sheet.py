"""Find the patient ids in pasted text: a plain list, or whole rows of a clinic sheet.

In a sheet, a row number, an age or a room can equal another patient's id, so only the id column may be matched.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from trajecta.core.errors import build_input_error
from trajecta.records.rows import normalize_patient_id

_STRIPPED_CHARACTERS = " \t\u00a0\ufeff\u200b\"'"
_ID_HEADER = re.compile(
    r"(patient|pt|hosp(ital)?|unit|record|nhs)\W*_?(id|no|nr|num|number)\W*|id|mrn|pid|identifier", re.IGNORECASE
)
_DATE_OR_TIME = re.compile(r"\d{1,2}:\d\d.*|\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}")
_SHORT_NUMBER = re.compile(r"\d{1,3}")  # may be a row number, an age or a room
_SPACED_ID = re.compile(r"[A-Z]{1,3} \d{4,}|\d{3} \d{3} \d{4}")  # "RX 9921", or an NHS number
# A spreadsheet quotes a cell that has a line break. The first character excludes a ditto mark.
_QUOTED_CELL = re.compile(r'(?<![^\t;,\r\n])"[^\s;,"](?:[^"\t]|"")*+"(?![^\t;,\r\n])')
_WORD = re.compile(r"[^\W\d_]{2,}")
_AMBIGUOUS_REASON = "has patient ids in more than one column. Paste only the id column, or include its heading"
MAX_REPORTED_ID_LENGTH = 40


class KnownPatient(NamedTuple):
    patient_id: str  # after a merge, the survivor's
    name: str | None


class UnmatchedRow(NamedTuple):
    line_number: int
    id_text: str | None  # None if no cell of the row is evidently an id, since the others may be names


type PatientLookup = Callable[[Collection[str]], Mapping[str, KnownPatient]]


def _split_rows(text: str) -> list[str]:
    """Split at line breaks, except in a quoted cell beside another: the rest of its row would be out of column."""

    def join_cell_lines(match: re.Match[str]) -> str:
        neighbours = text[match.start() - 1 : match.start()] + text[match.end() : match.end() + 1]
        return " ".join(match[0].splitlines()) if neighbours.strip("\r\n") else match[0]

    return _QUOTED_CELL.sub(join_cell_lines, text).splitlines()


def _split_line(line: str, known: Mapping[str, KnownPatient]) -> list[str]:
    """Split at the first of tab, semicolon, comma and white space that line contains, unless it is an id."""
    if (text := line.strip(_STRIPPED_CHARACTERS)) in known and "\t" not in line:
        return [text]
    delimiter = next((character for character in "\t;," if character in line), None)
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else line.split()
    return [cell.strip(_STRIPPED_CHARACTERS) for cell in cells]


def _has_digit(text: str) -> bool:
    return any(character.isdigit() for character in text)


def _has_number_column(rows: Collection[list[str]]) -> bool:
    """Return True if every row has a short number, and exactly one longer id."""

    def is_numbered(row: list[str]) -> bool:
        longer_ids = [cell for cell in _list_id_like_cells(row) if not _SHORT_NUMBER.fullmatch(cell)]
        return len(longer_ids) == 1 and any(map(_SHORT_NUMBER.fullmatch, row))

    return all(map(is_numbered, rows))


def _is_sheet(rows: Collection[list[str]], known: Mapping[str, KnownPatient], has_tabs: bool) -> bool:
    """Return True if most rows have, beside another cell, one that cannot be an id: a date, a time or a word.

    So is text with a column of short numbers beside its only column of ids.
    """
    descriptive = [[cell for cell in row if cell and cell not in known] for row in rows if len(row) > 1]
    has_date = [any(map(_DATE_OR_TIME.fullmatch, cells)) for cells in descriptive]
    has_word = [not all(map(_has_digit, cells)) for cells in descriptive]
    if len(rows) == 1 and not has_tabs:
        return any(has_date) or (any(has_word) and _has_number_column(rows))
    if _has_number_column(rows):
        return True
    return 2 * sum(map(any, zip(has_date, has_word, strict=True))) > len(rows)


def _agrees_with_name(patient: KnownPatient, row: list[str]) -> bool:
    name_words = set(_WORD.findall((patient.name or "").casefold()))
    shared_words = name_words & set(_WORD.findall(" ".join(row).casefold()))
    return bool(name_words) and len(shared_words) >= min(2, len(name_words))


def _find_id_column(rows: Collection[list[str]], known: Mapping[str, KnownPatient]) -> int | None:
    """Return the index of the id column, or None if no row has more than one cell that matches a patient."""
    matches = [[index for index, cell in enumerate(row) if cell in known] for row in rows]
    if all(len(indexes) <= 1 for indexes in matches):
        return None
    name_agreements = Counter(
        index
        for row, indexes in zip(rows, matches, strict=True)
        for index in indexes
        if _agrees_with_name(known[row[index]], row)
    )
    if name_agreements:
        return name_agreements.most_common(1)[0][0]
    match_counts = Counter(index for indexes in matches for index in indexes)
    candidates = [index for index, count in match_counts.items() if 2 * count >= max(match_counts.values())]
    longer = [
        index for index in candidates if any(not _SHORT_NUMBER.fullmatch(row[index]) for row in rows if row[index:])
    ]
    if len(candidates := longer or candidates) > 1:
        raise build_input_error("text", _AMBIGUOUS_REASON)
    return candidates[0]


def _list_id_like_cells(cells: list[str]) -> list[str]:
    return [cell for cell in cells if _has_digit(cell) and not _DATE_OR_TIME.fullmatch(cell) and " " not in cell]


def _select_id_cells(row: list[str], column: int | None, known: Mapping[str, KnownPatient]) -> list[str]:
    if column is not None:
        return row[column : column + 1] or row[:1]
    # Beside a longer id that is unknown, a short number counts only if the patient's name confirms it.
    has_spaced_id = any(_SPACED_ID.fullmatch(cell) for cell in row)
    if not has_spaced_id and all(map(_SHORT_NUMBER.fullmatch, _list_id_like_cells(row))):
        return row
    return [c for c in row if not _SHORT_NUMBER.fullmatch(c) or (c in known and _agrees_with_name(known[c], row))]


def _report_row(line_number: int, cells: list[str]) -> UnmatchedRow:
    id_cells = _list_id_like_cells(cells)
    return UnmatchedRow(line_number, id_cells[0][:MAX_REPORTED_ID_LENGTH] if len(id_cells) == 1 else None)


def match_pasted_text(text: str, look_up: PatientLookup) -> tuple[list[str], list[UnmatchedRow]]:
    """Return the distinct patient ids of text in order, and the rows or list items that match no patient."""
    numbered = enumerate(_split_rows(normalize_patient_id(text)), start=1)
    lines = {number: line for number, line in numbered if line.strip(_STRIPPED_CHARACTERS)}
    known = dict(look_up([line.strip(_STRIPPED_CHARACTERS) for line in lines.values()]))
    rows = {number: _split_line(line, known) for number, line in lines.items()}
    known |= look_up([cell for row in rows.values() for cell in row])
    # A heading such as "Hosp No" spans two cells of a line that is split at white space, and then matches nothing.
    headers = [
        (number, index)
        for number, row in rows.items()
        for index, cell in enumerate(row)
        if cell not in known and _ID_HEADER.fullmatch(cell)
    ]
    rows = {number: row for number, row in rows.items() if number not in dict(headers)}
    if len({index for _, index in headers}) == 1 and all(len(row) > headers[0][1] for row in rows.values() if row[1:]):
        column = headers[0][1]
        entries = [(number, row[column : column + 1] or row) for number, row in rows.items()]
    elif _is_sheet(rows.values(), known, "\t" in text):
        index = _find_id_column(rows.values(), known)
        entries = [(number, _select_id_cells(row, index, known)) for number, row in rows.items()]
    else:
        entries = [(number, [cell]) for number, row in rows.items() for cell in row if cell]
    patient_ids, unmatched = [], []
    for number, cells in entries:
        if patient := next((known[cell] for cell in cells if cell in known), None):
            patient_ids.append(patient.patient_id)
        else:
            unmatched.append(_report_row(number, cells))
    return list(dict.fromkeys(patient_ids)), list(dict.fromkeys(unmatched))
