"""Parsing of files and DataFrames into rows, without a database."""

import bisect
import copy
import datetime
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy import pandas as pd

from trajecta.catalogue import PATIENT_FIELDS, PROGRAMMES
from trajecta.core.errors import TooLargeError, TrajectaError, ValidationIssue
from trajecta.records.rows import PatientRows, ReportedTime, Row, Value, concatenate_by_patient
from trajecta.tabular import column_mapping
from trajecta.tabular.categorical import Indices, load_grid
from trajecta.tabular.column_mapping import SheetLayout
from trajecta.tabular.fields import EVENT_DATES, INCIDENTAL_FIELDS, OPTIONAL_FIELDS, VALUE_FIELDS
from trajecta.tabular.limits import MAX_IMPORT_ROWS, MAX_ROWS_PER_PATIENT, check_unpacked_size
from trajecta.tabular.optional_columns import parse_sheet
from trajecta.tabular.options import IGNORE, Choice, DecimalMark, Options, Question
from trajecta.tabular.patient_columns import list_legacy_ids
from trajecta.tabular.qualifier_discovery import is_possible_qualifier
from trajecta.tabular.sheets import Line, Sheet, open_frame, open_sheets
from trajecta.tabular.table import ParsedTable

MAX_LISTED_CODES = 50
# A sheet with any of these is read, and asks for its patient id if that is not recognised.
_PATIENT_DATA_FIELDS = {"patient_id", *VALUE_FIELDS, *EVENT_DATES} - {*INCIDENTAL_FIELDS, *OPTIONAL_FIELDS}
_PATIENT_DATA_FIELDS |= {name for name, declaration in PATIENT_FIELDS.items() if declaration.marks_patient_sheet}

Layouts = Iterable[tuple[Sheet, SheetLayout]]


class LocatedIssue(NamedTuple):
    file: str
    line: int
    column: str
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}{self.column and f', column {self.column}'}: {self.reason}"


class SavedMappings(Protocol):
    """The encoding and column choices saved for an earlier file with the same layout."""

    def get_encoding(self, path: Path, read_headers: Callable[[str], Sequence[str]]) -> str | None: ...

    def get_choices(self, sheet: Sheet) -> Mapping[str, Choice]: ...


@dataclass(frozen=True)
class SheetSummary:
    name: str
    file: str
    encoding: str | None
    separator: str | None
    preset: str | None
    chosen: Mapping[str, Choice]  # set by the user
    columns: Mapping[str, Choice]
    rows: int = 0
    unmapped_rows: int = 0  # rows of a long-format file whose code is not a known measure
    unmapped_codes: Mapping[str, int] = field(default_factory=dict)
    remark_lines: Sequence[int] = ()  # totals and footnotes
    notes: Sequence[str] = ()  # about cells that were parsed and deliberately not stored

    def describe_omissions(self) -> Iterator[str]:
        """Yield a line for each kind of row or cell that is omitted with no validation issue."""
        if self.unmapped_codes:
            yield f"Codes not stored: {', '.join(self.unmapped_codes)}"
        yield from self.notes
        if self.remark_lines:
            yield f"Lines that are no data: {', '.join(map(str, self.remark_lines))}"


class ExtraColumn(NamedTuple):
    """The unparsed cells of a column that the caller named, whether or not it is mapped to a field."""

    name: str  # as the caller wrote it
    header: str
    table: ParsedTable
    cells: list[str]  # one for each row of table
    decimal_mark: DecimalMark | None  # if the options state it


@dataclass
class ParsedFiles:
    sheets: list[SheetSummary] = field(default_factory=list)
    skipped_sheets: list[str] = field(default_factory=list)  # workbook sheets that have no patient id
    unmapped_sheets: list[SheetSummary] = field(default_factory=list)  # the same sheets, with their columns
    hidden_sheets: list[str] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)  # if there are any, the rows are incomplete
    issues: list[ValidationIssue] = field(default_factory=list)  # of cells that could not be parsed
    row_count: int = 0
    legacy_ids: set[tuple[str, str]] = field(default_factory=set)  # see list_legacy_ids
    tables: list[ParsedTable] = field(default_factory=list)
    extra_names: Sequence[str] = ()
    extra_columns: list[ExtraColumn] = field(default_factory=list)  # those that match extra_names

    @property
    def fields(self) -> set[str]:
        return {choice.field or IGNORE for sheet in self.sheets for choice in sheet.columns.values()} - {IGNORE}

    @cached_property
    def rows(self) -> list[Row]:
        """All rows, in file order."""
        return [row for table in self.tables for row in table.iter_rows()]

    @cached_property
    def patient_ids(self) -> frozenset[str]:
        return frozenset(self.patient_index[0])

    @cached_property
    def first_date(self) -> datetime.date | None:
        """The earliest date of any value's row."""
        columns = (times[0] for table in self.tables for times in (table.times, *table.value_times.values()))
        return min((date for column in columns for date in column.items if date), default=None)

    def rename_patients(self, aliases: Mapping[str, str]) -> ParsedFiles:
        """Return a copy in which each patient id that is a key of aliases is replaced with its value."""
        tables = list(map(copy.copy, self.tables))
        for table in tables:
            table.patient_ids = table.patient_ids.map(lambda patient_id: aliases.get(patient_id, patient_id))
        return replace(self, tables=tables) if aliases else self

    def get_patient_id(self, row_number: int) -> str:
        """Return the id on a row, whether or not the row is kept."""
        table = self._find_table(row_number)
        return table.patient_ids.take(row_number - table.first_number)

    def _find_table(self, row_number: int) -> ParsedTable:
        return self.tables[bisect.bisect_right(self.tables, row_number, key=lambda table: table.first_number) - 1]

    def require_columns(self, names: Iterable[str]) -> None:
        """Raise TrajectaError if one of names matches no column in any file."""
        columns = [(sheet.name, header) for sheet in self.sheets + self.unmapped_sheets for header in sheet.columns]
        for name in names:
            if not any(column_mapping.matches_column(name, *column) for column in columns):
                raise TrajectaError(f"No file has a column named {name!r}.")

    def locate_issue(self, issue: ValidationIssue) -> LocatedIssue:
        """Return the file, line and column of a parsing or validation issue."""
        table = self._find_table(issue.row)
        line = table.lines[issue.row - table.first_number]
        return LocatedIssue(table.name, line, table.find_header(issue), issue.reason)

    def sample_values(self, max_count: int) -> Iterator[tuple[str, ReportedTime, Value]]:
        """Yield (patient id, time, value) for up to max_count evenly spaced values of each column."""
        for table in self.tables:
            for index, column in enumerate(table.values):
                indices = np.flatnonzero(
                    column.build_mask(lambda value: value and not value.retracted) & table.is_valid
                )
                rows = indices[:: 1 + len(indices) // max_count]
                patient_ids, times = table.patient_ids.take(rows), table.get_times(rows, index)
                yield from zip(patient_ids, times, column.take(rows), strict=True)

    def list_row_numbers(self, selected_ids: Collection[str] | None = None) -> Indices:
        """Return the numbers of the kept rows, grouped by patient and otherwise in file order."""
        patient_ids, patient_indices = self.patient_index
        numbers = np.flatnonzero(patient_indices >= 0)
        if selected_ids is not None:
            is_selected = np.array([patient_id in selected_ids for patient_id in patient_ids], bool)
            numbers = numbers[is_selected[patient_indices[numbers]]]
        return numbers[np.argsort(patient_indices[numbers], kind="stable")]

    def iter_batches(self, size: int, selected_ids: Collection[str] | None = None) -> Iterator[dict[str, PatientRows]]:
        """Yield batches of about size rows, to bound memory use. A patient's rows are never split."""
        numbers, patient_indices = self.list_row_numbers(selected_ids), self.patient_index[1]
        # A patient costs about as much as five rows.
        starts = np.flatnonzero(np.diff(patient_indices[numbers], prepend=-1))
        boundaries = starts[np.flatnonzero(np.diff((starts + 5 * np.arange(len(starts))) // size)) + 1]
        for batch in np.split(numbers, boundaries) if len(numbers) else ():
            parts: list[tuple[str, PatientRows]] = []
            for table in self.tables:
                indices = batch - table.first_number
                parts += table.iter_patient_rows(indices[(indices >= 0) & (indices < len(table.lines))])
            yield concatenate_by_patient(parts)

    def group_by_patient(self, selected_ids: Collection[str] | None = None) -> dict[str, PatientRows]:
        return dict(item for batch in self.iter_batches(MAX_IMPORT_ROWS, selected_ids) for item in batch.items())

    @cached_property
    def patient_index(self) -> tuple[list[str], Indices]:
        """The patient ids, and each row's index into them, or -1 for a dropped row."""
        index_by_id: dict[str, int] = {}
        parts = [np.empty(0, np.int32)]
        for table in self.tables:
            column = table.patient_ids.map(lambda patient_id: index_by_id.setdefault(patient_id, len(index_by_id)))
            parts.append(np.where(table.is_valid, column.items.astype(np.int32)[column.codes], np.int32(-1)))
        patient_indices = np.concatenate(parts)
        if (max_row_count := np.bincount(patient_indices + 1)[1:].max(initial=0)) > MAX_ROWS_PER_PATIENT:
            reason = f"rows have one and the same patient id, and the limit is {MAX_ROWS_PER_PATIENT:,}"
            raise TooLargeError(f"{max_row_count:,} {reason}. Is the right column mapped to it?")
        return list(index_by_id), patient_indices

    def _add_file(self, name: str, layouts: Layouts, file_count: int, options: Options) -> None:
        unmapped, previous_sheet_count = [], len(self.sheets)
        for sheet, layout in layouts:
            if sheet.is_hidden:
                self.hidden_sheets.append(sheet.name)
            elif layout.fields & _PATIENT_DATA_FIELDS:
                self._add_sheet(sheet, layout, options)
            elif sheet.headers:
                unmapped.append((sheet, layout))
        # A REDCap data dictionary may accompany other files.
        is_dictionary = file_count > 1 and any(column_mapping.DATA_DICTIONARY_HEADER in s.headers for s, _ in unmapped)
        if len(self.sheets) > previous_sheet_count or is_dictionary:
            self.skipped_sheets += [sheet.name for sheet, _ in unmapped]
            self.unmapped_sheets += [replace(_summarize_sheet(*entry), preset=None) for entry in unmapped]
        elif unmapped:
            self._add_sheet(*max(unmapped, key=lambda entry: len(entry[0].headers)), options)
        else:
            raise TrajectaError(f"{name} is empty{', apart from hidden sheets' * bool(self.hidden_sheets)}.")

    def _add_sheet(self, sheet: Sheet, layout: SheetLayout, options: Options) -> None:
        if layout.questions:
            self.sheets.append(_summarize_sheet(sheet, layout))
            self.questions += layout.questions
            return
        fields = {header: choice.field for header, choice in layout.columns.items()}
        matches = [(n, h) for n in self.extra_names for h in fields if column_mapping.matches_column(n, sheet.name, h)]
        extra_cells: dict[int, list[str]] = {}
        if matches:
            indices = [list(fields).index(header) for _, header in matches]
            sheet = replace(sheet, lines=_copy_cells(sheet.lines, indices, extra_cells))
        grid = load_grid(sheet, fields, MAX_IMPORT_ROWS - self.row_count, is_possible_qualifier)
        build_table = partial(ParsedTable, first_number=self.row_count, programme=options.programme)
        cells, table = parse_sheet(sheet, layout, grid, build_table)
        codes = {code[:80]: count for code, count in cells.unknown_codes.most_common(MAX_LISTED_CODES)}
        results = len(grid.lines), int(cells.unmapped_rows.sum()), codes, grid.remark_lines, cells.notes
        self.sheets.append(_summarize_sheet(sheet, replace(layout, columns=cells.choices), *results))
        self.questions += cells.questions
        self.issues += table.issues
        self.legacy_ids.update(list_legacy_ids(cells, table.patient_ids))
        self.row_count += len(grid.lines)
        self.tables.append(table)
        for index, (name, header) in enumerate(matches):
            column_cells = [extra_cells[line][index] for line in grid.lines]
            decimal_mark = layout.columns[header].decimal_mark or options.decimal_mark
            self.extra_columns.append(ExtraColumn(name, header, table, column_cells, decimal_mark))


def _copy_cells(lines: Iterator[Line], indices: Sequence[int], cells_by_line: dict[int, list[str]]) -> Iterator[Line]:
    """Yield lines unchanged, and store each one's cells at indices in cells_by_line."""
    for number, cells in lines:
        cells_by_line[number] = [cells[index] if index < len(cells) else "" for index in indices]
        yield number, cells


def _summarize_sheet(sheet: Sheet, layout: SheetLayout, *results: Any) -> SheetSummary:
    source = sheet.name, sheet.file, sheet.encoding, sheet.separator
    return SheetSummary(*source, layout.preset, layout.user_choices, layout.columns, *results)


def read_rows(
    paths: Sequence[Path],
    options: Options | None = None,
    *,
    shares_options: bool = False,
    extra_names: Sequence[str] = (),
) -> ParsedFiles:
    """Parse paths, or raise TrajectaError with the options that would answer any open questions.

    With shares_options, options also apply to other files, and may name columns that these files lack.
    """
    options = options or Options()
    parsed = read_files(paths, options, extra_names=extra_names)
    parsed.require_columns(() if shares_options else options.columns)
    if parsed.questions:
        raise TrajectaError("\n".join(map(str, parsed.questions)))
    return parsed


def read_files(
    paths: Sequence[Path], options: Options, saved: SavedMappings | None = None, *, extra_names: Sequence[str] = ()
) -> ParsedFiles:
    if options.programme not in (None, "none", *PROGRAMMES):
        raise TrajectaError(f"The programme {options.programme!r} is not one of {', '.join(PROGRAMMES)}, none.")
    check_unpacked_size(paths)
    parsed = ParsedFiles(extra_names=extra_names)
    # Sort by name, so that the result does not depend on the order of paths.
    for path in sorted(paths, key=lambda path: (path.name, path)):
        has_duplicate_name = sum(other.name == path.name for other in paths) > 1
        name = f"{path.parent.name}/{path.name}" if has_duplicate_name else path.name
        parsed._add_file(path.name, _iter_layouts(path, name, options, saved), len(paths), options)
    return parsed


def _iter_layouts(path: Path, name: str, options: Options, saved: SavedMappings | None) -> Layouts:
    count_headers = partial(column_mapping.count_known_headers, options=options)
    open_with_encoding = partial(open_sheets, path, name, options.encoding, count_headers=count_headers)

    def read_headers(encoding: str) -> list[str]:
        return [header for sheet in open_with_encoding(encoding) for header in sheet.headers]

    for sheet in open_with_encoding(saved.get_encoding(path, read_headers) if saved else None):
        yield sheet, column_mapping.infer_layout(sheet, options, saved.get_choices(sheet) if saved else {})


def read_frames(frames: Mapping[str, pd.DataFrame], extra_names: Sequence[str] = ()) -> ParsedFiles:
    """Parse frames as CSV files with the same names would be. A named index counts as a column."""
    parsed = ParsedFiles(extra_names=extra_names)
    for name in sorted(frames):
        frame = frames[name]
        frame = frame.reset_index([level for level in frame.index.names if level is not None and level not in frame])
        # An integer column with a missing value has a float dtype, which would turn patient id 7 into "7.0".
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), object)).convert_dtypes()
        frame = frame.set_axis(list(map(str, frame.columns)), axis="columns")
        options = Options({f"{name}:{h}": Choice(decimal_mark="point") for h in frame.select_dtypes("number")})
        sheet = open_frame(frame, name, partial(column_mapping.count_known_headers, options=options))
        parsed._add_file(name, [(sheet, column_mapping.infer_layout(sheet, options, {}))], len(frames), options)
    return parsed
