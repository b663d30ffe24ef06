"""Distinguish FEV1 % predicted from FEV1/FVC in an imported file."""

import re

import numpy as np

from trajecta.tabular.options import IGNORE, AmbiguousColumnError, Choice

# The file reader is built from the catalogue, which loads this module.
lazy from trajecta.tabular import vocabularies
lazy from trajecta.tabular.categorical import Column, combine_columns
lazy from trajecta.tabular.cell_parser import SheetCells
lazy from trajecta.tabular.headers import match_header
lazy from trajecta.tabular.numbers import parse_number
lazy from trajecta.tabular.value_columns import ValueColumn
lazy from trajecta.tabular.value_selection import get_value_array, group_columns

FVC_HEADER_PATTERN = "(best|pre|post)?(bd)?fvc(best|pre|post)?(bd)?(l|ml|litres|liters)?"
RATIO_TOLERANCE_PERCENT = 1.0
MIN_RATIO_FRACTION = 0.8

# Some spirometers write FEV1/FVC as "FEV1%", and % predicted as "%FEV1".
_BARE_PERCENT = re.compile(r"((pre|post)\W*(bd)?\W*)?fev\W?1\W*%\W*((pre|post)\W*(bd)?\W*)?", re.I)


def select_percent_columns(cells: SheetCells, columns: list[ValueColumn]) -> list[ValueColumn]:
    """Drop columns that equal FEV1/FVC, and add a question if two % predicted columns conflict for one test."""
    _check_ratio_code(cells)
    options = {"fev1_pct": "It is FEV1 % predicted", IGNORE: "Do not store it"}
    for group in group_columns(cells, columns, ["fev1_pct"]):
        inferred_columns = [column for column in group if cells.ranks[column.header] > 0]
        bare_columns = [column for column in inferred_columns if _BARE_PERCENT.fullmatch(cells.titles[column.header])]
        if ratio := next((column for column in bare_columns if _equals_ratio(cells, column, columns)), None):
            if len(group) == 1:
                cells.add_field_question(ratio.header, "It equals 100 × FEV1 / FVC. Is it % predicted?", options)
                continue
            cells.choices[ratio.header] = Choice(IGNORE)
            cells.notes.append(f"{ratio.header}: it equals 100 × FEV1 / FVC, so it is not stored as % predicted")
            columns = [column for column in columns if column is not ratio]
        elif len(group) > 1 and inferred_columns and _has_conflicts(*(column.values for column in group)):
            header = (bare_columns or inferred_columns)[-1].header
            if len(inferred_columns) > 1 or bare_columns:
                other_header = next(column.header for column in group if column.header != header)
                text = f"It differs from {other_header!r}, and may be FEV1/FVC or use another equation."
                cells.add_field_question(header, f"{text} Is it to be stored?", options)
    return columns


def _has_conflicts(*columns: Column) -> bool:
    return any(combine_columns(lambda *values: len({value.value for value in values if value}) > 1, *columns).items)


def _equals_ratio(cells: SheetCells, percent: ValueColumn, columns: list[ValueColumn]) -> bool:
    def parse_litres(cell: str) -> float:
        try:
            number = parse_number(cell, "point").value
        except ValueError:
            return np.nan
        return number / 1000 if number > 20 else number or np.nan

    percents = get_value_array(percent.values, lambda value: value.value)
    for header in cells.grid.columns:
        if not re.fullmatch(FVC_HEADER_PATTERN, vocabularies.normalize_key(header)):
            continue
        fvc = np.array(cells.get_normalized(header).map(parse_litres).items, float)[cells.get_normalized(header).codes]
        for column in columns:
            fev1 = get_value_array(column.values, lambda value: value.value if value.measure == "fev1_l" else np.nan)
            errors = np.abs(100 * fev1 / fvc - percents)
            errors = errors[~np.isnan(errors)]
            if len(errors) and np.mean(errors <= RATIO_TOLERANCE_PERCENT) >= MIN_RATIO_FRACTION:
                return True
    return False


def _check_ratio_code(cells: SheetCells) -> None:
    """In a long layout, the code "FEV1%" is ambiguous beside another code for % predicted, or beside FVC alone."""
    for header in cells.get_headers("measure"):
        mapped_codes = vocabularies.parse_codes(cells.choices[header].codes)
        all_codes = filter(None, cells.get_normalized(header).items)
        codes = [code for code in all_codes if vocabularies.normalize_code(code) not in mapped_codes]
        percent_codes = {
            vocabularies.normalize_key(code): code
            for code in codes
            if (match := match_header(code[:200])) and match.choice == Choice("fev1_pct", match.choice.unit)
        }
        with cells.collect_question(header):
            keys = set(map(vocabularies.normalize_key, codes))
            is_ambiguous = len(percent_codes) > 1 or ("fvc" in keys and not keys & {"fev1fvc", "fev1fvcpct", "fvcpct"})
            for code in filter(_BARE_PERCENT.fullmatch, percent_codes.values() if is_ambiguous else ()):
                options = {"fev1_pct": "FEV1 % predicted", IGNORE: "FEV1/FVC, which is not stored"}
                text = f"{code!r} may be % predicted or FEV1/FVC. Which is it?"
                raise AmbiguousColumnError("codes", text, cells.extend_codes(header, code, options), code)
