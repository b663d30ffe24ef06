"""LMS tables, and the height-for-age references: WHO, CDC, or a custom file."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr
lazy from pygrowup.tables.by_day.lfa import DATA as BY_DAY
lazy from pygrowup.tables.by_month.lfa import DATA as BY_MONTH

from trajecta_models.history import DAYS_PER_YEAR, Floats, Sex
from trajecta_models.references.gestation import correct_ages

DEFAULT_REFERENCE = "who-cdc"
SEXES: tuple[Sex, ...] = ("female", "male")
MAX_FILE_MB = 5

_SEX_CODES: dict[str, Sex] = {"female": "female", "f": "female", "male": "male", "m": "male"}
_HEIGHT_LMS_RANGES = {"L": (-10, 10), "M": (20, 220), "S": (0.005, 0.2)}
_UNITS_PER_YEAR = {"age_years": 1.0, "age_months": 12.0, "age_days": DAYS_PER_YEAR}

LmsRanges = Mapping[str, tuple[float, float]]  # the accepted values, by column


class InvalidReferenceError(ValueError):
    """An LMS file cannot be used. The message names the line and the cause."""


@dataclass(frozen=True, eq=False)
class LmsTable:
    name: str
    rows: Mapping[Sex, Floats]  # (4, ages): age in years, ascending, then L, M and S


@dataclass(frozen=True, eq=False)
class GrowthReference:
    """Each table applies until the next begins. Outside all tables, or with unknown sex, every result is NaN."""

    tables: tuple[LmsTable, ...]
    correction_years: float = 0.0  # for one patient's preterm birth. Every method takes chronological ages.

    def compute_sds(self, sex: Sex | None, age_years: ArrayLike, values: ArrayLike) -> Floats:
        power, median, variation = self.interpolate_lms(sex, age_years)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_ratio = np.log(np.asarray(values, dtype=float) / median)
            return np.where(power == 0, log_ratio, np.expm1(power * log_ratio) / power) / variation

    def compute_value(self, sex: Sex | None, age_years: ArrayLike, sds: ArrayLike) -> Floats:
        """`age_years` and `sds` broadcast, so a column of ages and a row of scores give a chart's centile lines."""
        power, median, variation = self.interpolate_lms(sex, age_years)
        scaled = variation * np.asarray(sds, dtype=float)
        with np.errstate(divide="ignore", invalid="ignore"):
            return median * np.exp(np.where(power == 0, scaled, np.log1p(power * scaled) / power))

    def get_table_names(self, sex: Sex | None, age_years: ArrayLike) -> list[str | None]:
        ages = correct_ages(age_years, self.correction_years).ravel().tolist()
        tables = [(table.name, table.rows[sex][0]) for table in self.tables[::-1] if sex and sex in table.rows]
        spans = [(name, float(knots[0]), float(knots[-1])) for name, knots in tables]
        return [next((name for name, first, last in spans if first <= age <= last), None) for age in ages]

    def interpolate_lms(self, sex: Sex | None, age_years: ArrayLike) -> Floats:
        """Return L, M and S on the first axis, interpolated by age within one table."""
        ages = correct_ages(age_years, self.correction_years)
        if sex not in self._joined_rows:
            return np.full((3, *ages.shape), np.nan)
        knots, *columns = self._joined_rows[sex]
        return np.array([np.interp(ages, knots, column, left=np.nan, right=np.nan) for column in columns])

    @cached_property
    def max_age_years(self) -> float:
        return min(float(rows[0, -1]) for rows in self._joined_rows.values())

    @cached_property
    def _joined_rows(self) -> dict[Sex | None, Floats]:
        joined = {sex: reduce(_join_tables, (table.rows[sex] for table in self.tables)) for sex in self.tables[0].rows}
        # np.interp copies a strided row on every call.
        return {sex: np.ascontiguousarray(rows) for sex, rows in joined.items()}


def _join_tables(younger: Floats, older: Floats) -> Floats:
    """Concatenate, with a row at the last age of `younger` so that nothing is interpolated between the tables."""
    end = np.nextafter(older[0, 0], 0)
    last_row = [end, *(np.interp(end, younger[0], row) for row in younger[1:])]
    return np.column_stack([younger[:, younger[0] < end], last_row, older])


def compute_centile(sds: float) -> float:
    """Return the centile of `sds`, from 0 to 100."""
    return 100 * float(ndtr(sds))


def load_reference(name_or_path: str | Path = DEFAULT_REFERENCE) -> GrowthReference:
    """Load `who-cdc` (WHO under 2 years, CDC to 20), `who` (to 19 years), or the path of an LMS file.

    A file is read on each call, so cache the result.
    """
    if name_or_path in ("who-cdc", "who"):
        return _load_builtin_reference(has_cdc=name_or_path == "who-cdc")
    return GrowthReference((read_table(Path(name_or_path), Path(name_or_path).stem),))


def load_condition_references(directory: str | Path) -> dict[str, GrowthReference]:
    """Load each LMS file of `directory`, by the diagnosis that the file is named for. A file may have one sex only."""
    paths = sorted(path for path in Path(directory).glob("*") if path.suffix.lower() == ".csv")
    if not paths:
        raise InvalidReferenceError(f"{directory} is not a directory with CSV files, each named for a diagnosis.")
    names = {path: path.stem.replace("_", " ") for path in paths if not path.name.startswith(".")}
    return {name: GrowthReference((read_table(path, name, allow_one_sex=True),)) for path, name in names.items()}


@cache
def _load_builtin_reference(*, has_cdc: bool) -> GrowthReference:
    return GrowthReference((_load_who_table(), _load_cdc_table()) if has_cdc else (_load_who_table(),))


@cache
def _load_cdc_table() -> LmsTable:
    return read_table(Path(__file__).parent / "data" / "cdc_stature_for_age.csv", "CDC")


@cache
def _load_who_table() -> LmsTable:
    rows = {}
    for sex in SEXES:
        by_age = {day / DAYS_PER_YEAR: row for day, row in BY_DAY[sex].items()}
        by_age |= {month / 12: row for month, row in BY_MONTH[sex].items()}
        # The table changes from recumbent length to standing height after day 730. Age 2.0 uses standing height.
        by_age[2.0] = BY_DAY[sex][731]
        rows[sex] = np.array([(age, *(float(by_age[age][key]) for key in "lms")) for age in sorted(by_age)]).T
    return LmsTable("WHO", rows)


def read_table(
    path: Path, name: str, lms_ranges: LmsRanges = _HEIGHT_LMS_RANGES, *, allow_one_sex: bool = False
) -> LmsTable:
    """Read a CSV of `sex`, one age column, `L`, `M` and `S`. Lines that start with # are comments."""
    lines = _read_numbered_lines(path)
    header = lines[0][1] if lines else ""
    delimiter = max(",;\t", key=header.count)
    columns = [column.strip().lower() for column in next(csv.reader([header], delimiter=delimiter))]
    age_column = next((column for column in _UNITS_PER_YEAR if column in columns), "age_years")
    if missing := [column for column in ("sex", age_column, "l", "m", "s") if column not in columns]:
        required = f"sex, L, M, S and one of {', '.join(_UNITS_PER_YEAR)}"
        raise InvalidReferenceError(f"{path.name} has no column {', '.join(missing)}. It needs {required}.")
    rows_by_sex: dict[Sex, dict[float, tuple[float, ...]]] = {sex: {} for sex in SEXES}
    for line_number, line in lines[1:]:
        try:
            cells = next(csv.reader([line], delimiter=delimiter))
            if len(cells) != len(columns):
                raise ValueError(f"it has {len(cells)} cells, and the header has {len(columns)}")
            sex, age, lms = _parse_row(dict(zip(columns, cells, strict=True)), age_column, lms_ranges)
            if rows_by_sex[sex].setdefault(age, lms) != lms:
                raise ValueError("an earlier line gives other figures for this sex and age")
        except (ValueError, csv.Error) as error:
            raise InvalidReferenceError(f"{path.name}, line {line_number}: {error}.") from None
    if allow_one_sex and any(rows_by_sex.values()):
        rows_by_sex = {sex: rows for sex, rows in rows_by_sex.items() if rows}
    for sex, rows in rows_by_sex.items():
        if (count := len(rows)) < 2:
            raise InvalidReferenceError(f"{path.name} needs at least two ages for each sex, and has {count} for {sex}.")
    arrays = {sex: np.array([(age, *rows[age]) for age in sorted(rows)]).T for sex, rows in rows_by_sex.items()}
    return LmsTable(name, arrays)


def _read_numbered_lines(path: Path) -> list[tuple[int, str]]:
    try:
        if path.stat().st_size > MAX_FILE_MB * 1_000_000:
            raise InvalidReferenceError(f"{path.name} is over {MAX_FILE_MB} MB, too large for an LMS table.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        message = f"Cannot read the growth reference {path}: {error.strerror}. Choose who-cdc, who, or an LMS file."
        raise InvalidReferenceError(message) from None
    except UnicodeDecodeError:
        raise InvalidReferenceError(f"{path.name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    numbered = enumerate(text.splitlines(), start=1)
    return [(line_number, line) for line_number, line in numbered if line.strip(" ,;\t") and not line.startswith("#")]


def _parse_row(
    cells: Mapping[str, str], age_column: str, lms_ranges: LmsRanges
) -> tuple[Sex, float, tuple[float, ...]]:
    if (sex := _SEX_CODES.get(cells["sex"].strip().lower())) is None:
        raise ValueError(f"sex is {cells['sex']!r}, not female or male")
    units_per_year = _UNITS_PER_YEAR[age_column]
    age = _parse_number(cells, age_column, 0, 30 * units_per_year) / units_per_year
    return sex, age, tuple(_parse_number(cells, column, *limits) for column, limits in lms_ranges.items())


def _parse_number(cells: Mapping[str, str], column: str, min_value: float, max_value: float) -> float:
    text = cells[column.lower()].strip()
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{column} is {text!r}, not a number") from None
    if not min_value <= value <= max_value:
        hint = {"M": " (the median, in cm)", "S": " (the SD divided by the median)"}.get(column, "")
        raise ValueError(f"{column}{hint} is {text}, outside {min_value:g} to {max_value:g}")
    return value
