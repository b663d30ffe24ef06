"""Detection of qualifier columns from their cells, where the header is unknown."""

import functools
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from trajecta.tabular import vocabularies
from trajecta.tabular.cell_parser import SheetCells
from trajecta.tabular.column_scopes import find_neighbour, find_targets
from trajecta.tabular.fields import ASSAY_FIELDS, FORMATS, VALUE_FIELDS
from trajecta.tabular.numbers import UNITS, is_unit, parse_unit
from trajecta.tabular.options import IGNORE, Choice
from trajecta.tabular.value_columns import BELOW_LIMIT, get_measures, parse_comparator, read_statuses
from trajecta.tabular.vocabularies import BRONCHODILATOR_PHASES, STATUSES, normalize_cell, normalize_key

_SYMBOLS = frozenset(("<", ">", "<=", ">=", "≤", "≥"))
_RETRACTIONS = frozenset(("enteredinerror", "wrongpatient"))
# These also spell a sex, a side or a care setting, so they identify no column of units.
_AMBIGUOUS_UNITS = frozenset(("m", "l", "in", "pct", "pp", "ft", "fraction"))
_QUANTITY_WORDS = {word for item in FORMATS.values() for word in item.other_quantity_words + item.same_quantity_words}
_AUXILIARY_PATTERNS = [item.auxiliary_header_pattern for item in FORMATS.values() if item.auxiliary_header_pattern]
# A comment qualifies a value only if it fully matches one of these. The codes make all other comments neutral.
_COMMENT_QUALIFIERS = {
    "entered.in.error|wrong patient": Choice("status", codes="*=final"),
    f"<|less than|undetectable|{BELOW_LIMIT.pattern}": Choice("comparator", codes="*=EQ"),
    "post.bd|post.bronchodilator": Choice("bronchodilator", codes="*=ignore"),
}
# Within a longer comment, these may concern the row's value or an earlier one.
_RETRACTION_PHRASES = (
    *(f"{verb} in error" for verb in ("entered", "recorded", "reported", "resulted", "charted", "filed")),
    *(f"wrong {noun}" for noun in ("patient", "pt", "chart", "person")),
    *("entered-in-error", "incorrect patient", "belongs to another", "belongs to a different", "mislabel"),
    *("disregard", "do not use this", "specimen rejected", "sample rejected", "result cancel", "result invalid"),
)
# As a whole comment, these may concern the value or an appointment.
_AMBIGUOUS_COMMENT = "cancell?ed|void(ed)?|invalid|deleted|rejected|retracted|erroneous|(in )?error"

_COMMENT_HEADER = re.compile("comment|note|remark|reason|kommentar|bemerkung|observaciones")
_UNRELATED_HEADER = re.compile(
    "clinician|doctor|physician|consultant|nurse|tech|staff|initials|by$|name$|ward|side|weight|bmi|transplant|modulator"
    "|treatment|therapy|surgery|op$|range|appointment|arm|circumference|waist|bone|disease"
    "|next|appt|booking|referral|consent|insurance|billing|claim|payment|prescription|medication"
    "|culture|swab|scan|mri(?!d)|xray|imaging|biopsy|sputum|metasta|margin|node|pcr|steroid|drug"
)


@functools.lru_cache(maxsize=4096)
def _classify_header(header: str) -> Literal["comment", "auxiliary", "unrelated", "unknown"]:
    key = normalize_key(header)
    if _COMMENT_HEADER.search(key):
        return "comment"
    if any(re.fullmatch(pattern, key) for pattern in _AUXILIARY_PATTERNS):
        return "auxiliary"
    return "unrelated" if _UNRELATED_HEADER.search(key) else "unknown"


def is_possible_qualifier(header: str, cells: set[str]) -> bool | None:
    """Decide from a chunk of cells whether to load an unmapped column. None defers the decision to the next chunk."""
    kind = _classify_header(header)
    if kind == "comment":
        pattern = "|".join((*_COMMENT_QUALIFIERS, _AMBIGUOUS_COMMENT))
        return True if _has_comment(pattern, cells) or _find_retraction_phrase("\0".join(cells)) else None
    if kind != "unknown" or len(cells) > 30:
        return kind == "auxiliary"
    texts = set(filter(None, map(normalize_cell, cells)))
    return any(map(_is_qualifier_word, texts)) if texts else None


def _has_comment(pattern: str, cells: Iterable[str]) -> bool:
    """Whether a whole cell matches pattern. One search of the joined cells is far faster than one for each."""
    return bool(re.search(f"\0(?:{pattern})[. ]*\0", "\0".join(("", *cells, "")), re.I))


def _find_retraction_phrase(comment: str) -> str | None:
    text = comment.lower()
    # The substring test comes first because it is far faster.
    return next((phrase for phrase in _RETRACTION_PHRASES if phrase in text and re.search(rf"\b{phrase}", text)), None)


def _is_qualifier_word(cell: str) -> bool:
    lookups = (STATUSES, vocabularies.COMPARATORS, BRONCHODILATOR_PHASES, _QUANTITY_WORDS)
    return any(normalize_key(cell) in lookup for lookup in lookups) or cell in _SYMBOLS or cell == "=" or is_unit(cell)


def discover_qualifiers(cells: SheetCells) -> None:
    unmapped_keys = set(map(normalize_key, cells.get_headers(IGNORE)))
    for header in cells.grid.columns:
        if cells.choices[header].field == IGNORE and not cells.has_user_field(header):
            if _classify_header(header) == "comment":
                _read_comments(cells, header)
            elif _classify_header(header) == "unknown" and not _describes_unmapped(header, unmapped_keys):
                _discover_qualifier(cells, header)
    for header in cells.grid.columns:
        if _classify_header(header) == "comment" and not cells.has_user_field(header):
            _reject_ambiguous_comments(cells, header)


def _find_value_rows(cells: SheetCells, targets: list[str], includes_empty: bool = False) -> NDArray[np.bool_]:
    """Return the rows that have a value in one of targets. In a long layout, rows of other measures do not count."""
    rows = np.zeros(len(cells.grid.lines), bool)
    for target in targets:
        has_value = cells.get_normalized(target).build_mask(lambda cell: bool(cell) or includes_empty)
        rows |= has_value & (get_measures(cells).build_mask(bool) if cells.choices[target].field == "value" else True)
    return rows


def get_distinct_cells(cells: SheetCells, header: str, targets: list[str], field: str) -> set[str]:
    """Return the distinct non-empty cells of header, on the rows that have a value in one of targets."""
    # A comparator matters even beside an empty value.
    rows = _find_value_rows(cells, targets, includes_empty=field == "comparator")
    return set(filter(None, map(normalize_cell, cells.grid.columns[header].keep_rows(rows, "").items)))


def is_valid_unit(cells: SheetCells, target: str, text: str) -> bool:
    field = cells.choices[target].field or ""
    return any(parse_unit(text) in UNITS.get(name, ()) for name in (VALUE_FIELDS if field == "value" else (field,)))


def _describes_unmapped(header: str, unmapped_keys: set[str]) -> bool:
    """Whether header extends that of another unmapped column, as "Testosterone unit" does."""
    key = normalize_key(header)
    return any(key[:length] in unmapped_keys or key[-length:] in unmapped_keys for length in range(3, len(key)))


def _read_comments(cells: SheetCells, header: str) -> None:
    comments = cells.grid.columns[header].items
    for choice in (choice for pattern, choice in _COMMENT_QUALIFIERS.items() if _has_comment(pattern, comments)):
        targets = find_targets(cells, header, choice.field or "")
        if targets and (choice.field != "comparator" or cells.get_headers(*ASSAY_FIELDS)):
            cells.choices[header] = cells.user_choices.get(header, Choice()).merge_over(choice)
            cells.scopes[header] = targets
            return


def _reject_ambiguous_comments(cells: SheetCells, header: str) -> None:
    """Reject each row whose comment contains a retraction, unless its status already retracts its values."""

    def check_comment(comment: str) -> None:
        if phrase := comment if _has_comment(_AMBIGUOUS_COMMENT, [comment]) else _find_retraction_phrase(comment):
            raise ValueError(f"contains {phrase[:40]!r}. If the row's values are valid, map this column to {IGNORE!r}")

    for target in cells.get_headers("value", *VALUE_FIELDS):
        rows = _find_value_rows(cells, [target])
        if statuses := read_statuses(cells, target, rows):
            rows &= statuses.build_mask(bool)
        cells.parse_cells(header, check_comment, cells.decode(header).keep_rows(rows, ""))
    cells.row_rejecting_headers.add(header)


def _discover_qualifier(cells: SheetCells, header: str) -> None:
    """Map a column with an unknown header if its cells are unambiguous, and ask if they only suggest a qualifier."""
    for field in ("status", "comparator", "bronchodilator", "unit"):
        targets = find_targets(cells, header, field)
        texts = get_distinct_cells(cells, header, targets, field)
        if field == "unit":
            targets = [h for h in targets if texts and all(is_valid_unit(cells, h, text) for text in texts)]
        if not targets or (is_certain := _classify_cells(cells, header, field, targets, texts)) is None:
            continue
        if is_certain:
            cells.choices[header], cells.scopes[header] = replace(cells.choices[header], field=field), targets
        else:
            text = f"Its cells, such as {min(texts)[:40]!r}, may give the {field} of {targets[0]!r}. Do they?"
            cells.add_field_question(header, text, {field: "Yes", IGNORE: "No, do not store it"})
        return


def _classify_cells(cells: SheetCells, header: str, field: str, targets: list[str], texts: set[str]) -> bool | None:
    """Return True if texts are certainly of field, False if possibly, and None if not."""
    keys = set(map(normalize_key, texts))
    if field == "status":
        fields = {cells.choices[target].field for target in targets}
        formats = [file_format for name, file_format in FORMATS.items() if name in fields]
        other_keys = keys.difference(*(file_format.same_quantity_words for file_format in formats))
        if any(other_keys.intersection(file_format.other_quantity_words) for file_format in formats):
            return False
        if not any(STATUSES.get(key) == "retracted" or key in ("corrected", "correction", "amended") for key in keys):
            return None
        # In a wide layout, a header such as "ECG status" may name another investigation on the same row.
        has_other_subject = "value" not in fields and "status" in normalize_key(header)
        return bool(keys & _RETRACTIONS) or ("final" in keys and not has_other_subject)
    if field == "comparator":
        comparators = set(map(parse_comparator, texts))
        if _SYMBOLS.intersection(texts):
            return None not in comparators and len(targets) == 1
        is_possible = None not in comparators and any(comparators) and cells.get_headers(*ASSAY_FIELDS)
        return "eq" in keys if is_possible else None
    if field == "bronchodilator":
        if not any(key.startswith("post") for key in keys & BRONCHODILATOR_PHASES.keys()):
            return None
        is_phase_header = normalize_key(header) in ("stage", "phase", "testtype")
        return is_phase_header or any(re.search("bd|bronch", key) for key in keys)
    return None if keys <= _AMBIGUOUS_UNITS else find_neighbour(cells, header, field) in targets
