"""Reads the rows of Excel worksheets as text.

calamine is several times faster than openpyxl, but it allocates a sheet's whole bounding rectangle and exposes neither
number formats nor formulas. Workbooks that need any of these are streamed by openpyxl. xlrd reads the number
formats of .xls files.
"""

import datetime
import functools
import html
import io
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

lazy import openpyxl
lazy import xlrd
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from trajecta.core.errors import TrajectaError
from trajecta.tabular.limits import ZIP_SIGNATURE, read_signature

RowIterator = Iterator[list[str]]
Worksheet = tuple[str, RowIterator | None, int]  # title, rows (None if hidden), and the workbook's sheet count

MAX_DENSE_CELLS = 20_000_000
MAX_SPARSITY = 4  # cells in the bounding rectangle per filled cell
MIN_STREAMED_CELLS = 500_000

_FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>]{0,200}(?<!/)>""")
# A formula whose cached result is an empty string has the cell type "str".
_UNSAVED_FORMULA = re.compile(
    rb"""<(?:\w+:)?c\s(?![^<>]*t=["']str)[^<>]*>\s*<(?:\w+:)?f\b[^<>]*>[^<>]*(?:</(?:\w+:)?f>)?\s*"""
    rb"(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></(?:\w+:)?v>)?\s*</(?:\w+:)?c>"
)
_FORMAT_TOKEN = re.compile(r'"[^"]*"|\\.|.')


class NumericCell(str):
    """The text of a number such as 1.234, whose point is known to be a decimal mark."""


class FormattedCell(str):
    """The text of an integer with the zeros and literals of its number format."""

    unformatted: str


class UnsavedFormula(str):
    """The address of a cell whose formula has no cached result."""


def read_worksheets(path: Path) -> Iterator[Worksheet]:
    try:
        is_sparse, has_unsaved_formulas, has_text_formats = _inspect_workbook(path)
    except zipfile.BadZipFile, zlib.error, EOFError, RuntimeError:
        raise TrajectaError(f"{path.name} cannot be opened as a workbook: it is damaged or cut short.") from None
    if is_sparse or has_unsaved_formulas or has_text_formats:
        return _stream_worksheets(path, has_unsaved_formulas)
    return _load_worksheets(path)


def _load_worksheets(path: Path) -> Iterator[Worksheet]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            xls_formats = {} if read_signature(path) == ZIP_SIGNATURE else _read_xls_formats(path)
            for metadata in workbook.sheets_metadata:
                if metadata.visible != SheetVisibleEnum.Visible:
                    yield metadata.name, None, len(workbook.sheet_names)
                    continue
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                rows = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
                texts: RowIterator = (list(map(_format_value, row)) for row in rows)
                if formats := xls_formats.get(metadata.name):
                    texts = _apply_formats(texts, formats, sheet.end[1] + 1 if sheet.end else 0)
                yield metadata.name, texts, len(workbook.sheet_names)
    except CalamineError as error:
        raise TrajectaError(f"{path.name} cannot be opened as a workbook: {error}.") from None


def _read_xls_formats(path: Path) -> dict[str, dict[int, dict[int, str]]]:
    """Return the text of each number whose format adds text, by sheet title, row index and column index."""
    sheets: dict[str, dict[int, dict[int, str]]] = {}
    try:
        # By default, xlrd prints its warnings to standard output.
        book: Any = xlrd.open_workbook(str(path), io.StringIO(), formatting_info=True, on_demand=True, ragged_rows=True)
        with book:
            formats = [book.format_map[style.format_key].format_str or "" for style in book.xf_list]
            for sheet in book.sheets() if any(map(_parse_text_format, formats)) else ():
                rows = sheets[sheet.name] = defaultdict(dict)
                for row_index, row in enumerate(sheet.get_rows()):
                    for index, cell in enumerate(row):
                        if cell.ctype == xlrd.XL_CELL_NUMBER and _parse_text_format(formats[cell.xf_index]):
                            rows[row_index][index] = _format_cell(cell.value, formats[cell.xf_index])
    except Exception as error:  # xlrd has no common base class for the errors of a damaged file
        raise TrajectaError(f"{path.name} has unreadable number formats: {error}. Save it as .xlsx.") from None
    return sheets


def _apply_formats(rows: RowIterator, formats: dict[int, dict[int, str]], column_count: int) -> RowIterator:
    for row_index, row in enumerate(rows):
        for index, text in formats.get(row_index, {}).items():
            row[index - column_count] = text  # calamine omits leading empty columns
        yield row


def _stream_worksheets(path: Path, has_unsaved_formulas: bool) -> Iterator[Worksheet]:
    with path.open("rb") as file:
        workbook = _open_workbook(path, file, data_only=True)
        formulas = _open_workbook(path, file, data_only=False) if has_unsaved_formulas else None
        for sheet in workbook.worksheets:
            rows = _stream_rows(path, sheet, formulas and formulas[sheet.title])
            yield sheet.title, rows if sheet.sheet_state == "visible" else None, len(workbook.sheetnames)


def _open_workbook(path: Path, file: IO[bytes], data_only: bool) -> Any:
    try:
        # Its warnings concern features that it could not write back.
        with warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
    except (AttributeError, KeyError, OSError, SyntaxError, TypeError, ValueError) as error:
        raise TrajectaError(f"{path.name} cannot be opened as a workbook: {error}.") from None
    for sheet in workbook.worksheets:
        # With the declared dimensions, rows are padded or truncated to them.
        sheet.reset_dimensions()
    return workbook


def _stream_rows(path: Path, sheet: Any, formula_sheet: Any) -> RowIterator:
    formula_rows = formula_sheet.iter_rows() if formula_sheet else iter(())
    try:
        for row in sheet.iter_rows():
            cells = ["" if cell.value is None else _format_cell(cell.value, cell.number_format) for cell in row]
            for index, cell in enumerate(next(formula_rows, ())):
                if cell.data_type == "f" and row[index].value is None and row[index].data_type != "str":
                    cells[index] = UnsavedFormula(cell.coordinate)
            yield cells
    except (IndexError, SyntaxError, ValueError) as error:
        raise TrajectaError(f"{path.name} has a damaged sheet, {sheet.title!r}: {error}.") from None


def _format_value(value: object) -> str:
    """Return a cell value as text. An error value becomes its code, such as #DIV/0!."""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return NumericCell(text) if text[-4:-3] == "." else text
    return value.isoformat() if isinstance(value, datetime.date) else str(getattr(value, "value", value))


def _format_cell(value: Any, number_format: str) -> str:
    """Apply the zero padding and literal text of number_format, but never its rounding."""
    text = _format_value(value)
    if type(value) not in (int, float) or not (tokens := _parse_text_format(number_format)):
        return text
    if tokens[0].startswith(("<", ">")):
        return tokens[0] + text
    if not text.isdecimal():
        return text
    digits, parts = list(text.zfill(tokens.count("0"))), list(tokens)
    placeholders = [index for index, token in enumerate(tokens) if token in ("0", "#")]
    for index in reversed(placeholders):
        parts[index] = digits.pop() if digits else ""
    parts[placeholders[0]] = "".join(digits) + parts[placeholders[0]]
    cell = FormattedCell("".join(parts))
    cell.unformatted = text
    return cell


@functools.lru_cache(maxsize=256)
def _parse_text_format(number_format: str) -> tuple[str, ...]:
    """Return the tokens of a format such as 000000, "P"0000 or "<"0.0, and nothing for any other format."""
    raw_tokens = _FORMAT_TOKEN.findall(re.sub(r"\[[^]]*\]|[_*].", "", number_format).partition(";")[0])
    tokens = tuple(token.strip('"').removeprefix("\\") for token in raw_tokens)
    if {"0", "#"}.isdisjoint(tokens) or number_format.startswith(("[<", "[>", "[=")):
        return ()
    is_integer_format = all(len(token) > 1 or token in "0#-/ " for token in raw_tokens)
    has_text = tokens.count("0") > 1 or any(map(str.isalpha, tokens))
    return tokens if tokens[0].startswith(("<", ">")) or (is_integer_format and has_text) else ()


def _inspect_workbook(path: Path) -> tuple[bool, bool, bool]:
    """Return whether an .xlsx file has a sparse sheet, a formula with no cached result, and a format that adds text."""
    if read_signature(path) != ZIP_SIGNATURE:
        return False, False, False
    is_sparse = has_unsaved_formulas = has_text_formats = False
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith("styles.xml"):
                codes = re.findall(r'formatCode="([^"]*)"', archive.read(name).decode(errors="replace"))
                has_text_formats |= any(_parse_text_format(html.unescape(code)) for code in codes)
            else:
                with archive.open(name) as content:
                    spanned_count, filled_count, has_formula = _scan_cells(iter(lambda: content.read(1 << 20), b""))
                is_sparse |= spanned_count > min(MAX_DENSE_CELLS, max(MIN_STREAMED_CELLS, MAX_SPARSITY * filled_count))
                has_unsaved_formulas |= has_formula
    return is_sparse, has_unsaved_formulas, has_text_formats


def _scan_cells(blocks: Iterable[bytes]) -> tuple[int, int, bool]:
    """Return the cell count of the bounding rectangle, that of filled cells, and whether a formula has no result."""
    last_column, last_row, filled_count, has_unsaved_formula, overlap = b"", 0, 0, False, b""
    for block in blocks:
        text, overlap = overlap + block, block[-10_000:]  # a formula has at most 8,192 characters
        if cells := _FILLED_CELL.findall(text):
            columns, rows = map(set, zip(*cells, strict=True))
            last_column = max(last_column, *map(bytes.upper, columns), key=lambda letters: (len(letters), letters))
            last_row = max(last_row, *map(int, rows))
            filled_count += len(cells)
        if not has_unsaved_formula and (b"f>" in text or b"<f " in text):
            has_unsaved_formula = bool(_UNSAVED_FORMULA.search(text))
    column_count = functools.reduce(lambda number, letter: number * 26 + letter - 64, last_column, 0)
    return last_row * column_count, filled_count, has_unsaved_formula
