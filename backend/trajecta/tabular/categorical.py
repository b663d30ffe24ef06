"""Dictionary-encoded columns: each distinct cell is stored once, with a four-byte code per row.

A million rows then stay small, each distinct cell is parsed once, and the format is inferred from the whole column.
Unmapped columns are dropped while the file is streamed, unless their cells may qualify a value.
"""

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from trajecta.core.errors import TooLargeError
from trajecta.tabular.fields import TIME_FIELDS, VALUE_FIELDS
from trajecta.tabular.limits import MAX_IMPORT_ROWS
from trajecta.tabular.options import IGNORE
from trajecta.tabular.sheets import Sheet

Indices = NDArray[np.integer[Any]]
ColumnFilter = Callable[[str, set[str]], bool | None]

_CHUNK_LINE_COUNT = 500
_MAX_LINE_GAP = 100  # a single cell further below the table is a remark
_FOOTNOTE = re.compile(r"#\D.*|.*: .*|\S+( \S+){3,}|`+|\(\d+ rows.*\)", re.S)
_EXPORT_HEADERS = frozenset({"comparator", "programme_diagnosis"})
_SUMMARY = re.compile(r"(grand )?totals?:?|sum|mean|average|count", re.I)


@dataclass(frozen=True)
class Column:
    items: NDArray[np.object_]
    codes: Indices  # for each row, an index into items

    @classmethod
    def from_items(cls, items: Iterable[Any], codes: Indices) -> Column:
        return cls(np.fromiter(items, object), codes)

    def map(self, function: Callable[[Any], Any]) -> Column:
        return Column.from_items(map(function, self.items), self.codes)

    def take(self, rows: Any) -> Any:
        return self.items[self.codes[rows]]

    def build_mask(self, predicate: Callable[[Any], object]) -> NDArray[np.bool_]:
        return np.fromiter(map(predicate, self.items), bool)[self.codes]

    def factorize(self, key: Callable[[Any], Any] = lambda item: item) -> Indices:
        """Return an integer for each row that is equal where key(item) is equal."""
        return pd.factorize(self.map(key).items, use_na_sentinel=False)[0][self.codes]

    def deduplicate(self) -> Column:
        """Merge equal items, so that later steps handle each once."""
        codes = self.factorize().astype(np.uint32)
        return Column(self.take(_get_group_rows(codes)), codes)

    def keep_rows(self, mask: NDArray[np.bool_], blank: Any) -> Column:
        """Replace the rows outside mask with blank, and drop the unused items."""
        used_codes = np.flatnonzero(np.bincount(self.codes[mask], minlength=len(self.items)))
        new_codes = np.zeros(len(self.items), np.uint32)
        new_codes[used_codes] = np.arange(1, len(used_codes) + 1)
        return Column.from_items([blank, *self.items[used_codes]], new_codes[self.codes] * mask)


def assign_group_ids(keys: Sequence[Indices]) -> Indices:
    """Number the distinct combinations of keys from 0, in sorted order."""
    groups = np.zeros(len(keys[0]), np.int64)
    for key in filter(np.any, keys):
        groups = pd.factorize(groups * (key.max() + 1) + key, sort=True)[0]
    return groups


def _get_group_rows(groups: Indices) -> Indices:
    """Return the index of one row of each group."""
    rows = np.zeros(int(groups.max()) + 1 if len(groups) else 0, np.int64)
    rows[groups] = np.arange(len(groups))
    return rows


def combine_columns(function: Callable[..., Any], *columns: Column) -> Column:
    """Apply function row-wise, calling it once per distinct combination of the columns' items."""
    codes = assign_group_ids([column.codes for column in columns]).astype(np.uint32)
    rows = _get_group_rows(codes)
    return Column.from_items(map(function, *(column.take(rows) for column in columns), strict=True), codes)


def build_constant_column(item: Any, row_count: int) -> Column:
    return Column.from_items([item], np.broadcast_to(np.uint32(0), row_count))


@dataclass
class Grid:
    columns: dict[str, Column] = field(default_factory=dict)  # by header
    lines: array[int] = field(default_factory=lambda: array("I"))  # each row's line in the file
    overlong_rows: list[int] = field(default_factory=list)  # rows with more cells than the header has
    remark_lines: list[int] = field(default_factory=list)  # non-data lines: totals, footnotes, repeated headers
    samples: dict[str, set[str]] = field(default_factory=dict)  # the first non-empty cells of each unmapped column


def load_grid(sheet: Sheet, fields: Mapping[str, str | None], max_rows: int, is_relevant: ColumnFilter) -> Grid:
    """Load the mapped columns. fields has the field of every column, in order.

    is_relevant receives an unmapped column's header and a chunk's distinct cells. True loads the column from that chunk
    on, False skips it, and None defers the decision to the next chunk.
    """
    grid, getters = Grid(), {header: itemgetter(index) for index, header in enumerate(fields)}
    codes = {header: array("I") for header in fields if fields[header] != IGNORE}
    code_by_cell = {header: defaultdict[str, int](itertools.count().__next__) for header in codes}
    has_values = any(name in ("value", *VALUE_FIELDS) for name in fields.values())
    pending_headers = [header for header in fields if has_values and header not in codes]
    rows = _iter_data_rows(sheet, grid, [index for index, name in enumerate(fields.values()) if name in TIME_FIELDS])
    for chunk in itertools.batched(rows, _CHUNK_LINE_COUNT, strict=False):
        if len(grid.lines) > max_rows:
            raise TooLargeError(f"{sheet.name} brings the import past the limit of {MAX_IMPORT_ROWS:,} rows. Split it.")
        for header in list(pending_headers):
            if cells := set(map(getters[header], chunk)) - {""}:
                grid.samples.setdefault(header, set(itertools.islice(cells, 20)))
                if (decision := is_relevant(header, cells)) is not None:
                    pending_headers.remove(header)
                if decision:
                    code_by_cell[header] = defaultdict(itertools.count(1).__next__, {"": 0})
                    codes[header] = array("I", [0]) * (len(grid.lines) - len(chunk))
        for header in codes:
            codes[header].extend(map(code_by_cell[header].__getitem__, map(getters[header], chunk)))
    grid.columns = {header: Column.from_items(code_by_cell[header], np.asarray(codes[header])) for header in codes}
    return grid


def _iter_data_rows(sheet: Sheet, grid: Grid, time_indices: Sequence[int]) -> Iterator[list[str]]:
    width, time_index = len(sheet.headers), time_indices[0] if time_indices else 0
    for line_number, cells in sheet.lines:
        # Nearly every row is as wide as the header and has a time.
        if not (time_indices and len(cells) == width and cells[time_index] not in ("", sheet.headers[time_index])):
            if not any(map(str.strip, cells)):
                continue
            is_isolated = len(grid.lines) > 0 and line_number - grid.lines[-1] > _MAX_LINE_GAP
            if _is_remark(cells, sheet.headers, time_indices, is_isolated):
                grid.remark_lines.append(line_number)
                continue
            if sheet.separator and any(map(str.strip, cells[width:])):
                grid.overlong_rows.append(len(grid.lines))
            cells += [""] * (width - len(cells))
        grid.lines.append(line_number)
        yield cells


def _is_remark(cells: list[str], headers: list[str], time_indices: Sequence[int], is_isolated: bool) -> bool:
    texts = [text for cell in cells if (text := cell.strip())]
    has_time = any(cell.strip() not in ("", texts[0]) for i, cell in enumerate(cells) if i in time_indices)
    is_footnote = len(texts) == 1 and (is_isolated or _FOOTNOTE.fullmatch(texts[0][:200]))
    is_note = is_footnote or (_SUMMARY.fullmatch(texts[0]) and not has_time)
    # In a Trajecta export, a line with only an id is always a patient.
    return bool(is_note and _EXPORT_HEADERS.isdisjoint(headers)) or texts == list(filter(None, headers))
