"""Parsing of common date formats. A timestamp keeps its local calendar date."""

import contextlib
import datetime
import functools
import re
from collections.abc import Collection
from typing import get_args

from trajecta.tabular.options import AmbiguousColumnError, DateOrder

_TIME = r"(?:(?:T|,? |:)\d{1,2}:\d\d[\d:.,]* ?(?:[AP]M)? ?(?:Z|UTC|GMT)? ?(?:[+-]\d\d:?(?:\d\d)?)?)?"
_TIME_SUFFIX = re.compile(rf"(?<=\d){_TIME.removesuffix('?')}\Z", re.I)
_MIN_DATE_LENGTH = 6
_YEAR_FIRST = re.compile(rf"(\d{{4}})([-/. ]?)(\d\d?)\2(\d\d?){_TIME}", re.I)
_YEAR_LAST = re.compile(rf"(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{{4}}|\d\d){_TIME}", re.I)
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[^\W\d]{3,9})", r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = "(?:[a-z]+day,? |[a-z]{3}, )?"
_PART_ORDERS = (_DAY, _MONTH, _YEAR), (_MONTH, _DAY + r"\b", _YEAR), (r"(?P<year>\d{4})", _MONTH, _DAY)
_WITH_MONTH_NAME = [re.compile(_WEEKDAY + "[-/., ]*".join(parts) + _TIME, re.I) for parts in _PART_ORDERS]
_MONTHS = "january february march april may june july august september october november december"
_TWO_DIGIT_YMD = re.compile(rf"(\d\d)-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01]){_TIME}", re.I)
_ORDER_LABELS = {"dmy": "Day first", "mdy": "Month first"}
_SERIAL = re.compile(r"(\d{5})(?:[.,]\d+)?")
_SERIAL_EPOCH = datetime.date(1899, 12, 30)
# MySQL's zero date, and day 0 as Excel shows it.
_ZERO_DAY = "0+[-/.]0+[-/.]0+|0{8}|1900-01-00|(0?0[-/.]0?1|0?1[-/.]0?0)[-/.]1900|00:00:00"
_ZERO_DATE = re.compile(f"({_ZERO_DAY}){_TIME}", re.I)
# The epochs, minimums and maximums that databases and spreadsheets write for "no date".
_PLACEHOLDERS = {"0001-01-01", "1753-01-01", "1800-01-01", "1840-12-31", "1858-11-17", "1899-12-30", "1899-12-31"}
_PLACEHOLDERS |= {"1900-01-01", "1901-01-01", "1904-01-01", "2099-12-31", "2999-12-31", "3000-01-01", "4712-12-31"}
_RECENT_EPOCHS = {"1960-01-01", "1969-12-31", "1970-01-01"}
_CLOCK_TIME = re.compile(r"(?:.*?(?:T|[ :]))??(\d\d?):(\d\d)(?::[\d.,]+)? ?([AP]M)?(?:[ ZUG+-].*)?", re.I)
_COMPACT_TIME = re.compile(r"(\d\d?)[.h]?(\d\d)(?:\d\d)? ?([AP]M)?", re.I)


def is_date_like(cell: str) -> bool:
    """Whether cell spells a date in any order. Plain numbers, such as 20210403, do not count."""
    patterns = (_YEAR_FIRST, _YEAR_LAST, *_WITH_MONTH_NAME)
    return len(cell) < 50 and not cell.replace(".", "", 1).isdecimal() and any(p.fullmatch(cell) for p in patterns)


def is_time_like(cell: str) -> bool:
    return bool(_CLOCK_TIME.fullmatch(cell[:80]) or re.fullmatch(r"\d{3,6}|\d\d?h\d\d", cell))


def is_zero_date(cell: str) -> bool:
    return cell.startswith(("0", "1900", "1/0")) and bool(_ZERO_DATE.fullmatch(cell))


def is_placeholder(date: datetime.date, field: str) -> bool:
    """The epochs of Unix and SAS are plausible as a birth date or a historical visit, but not in any other field."""
    text = date.isoformat()
    is_recent_epoch = text in _RECENT_EPOCHS and field not in ("date", "birth_date")
    return text in _PLACEHOLDERS or date.year == 9999 or is_recent_epoch


def is_real_date(cell: str) -> bool:
    """Whether cell is a date, in either order of day and month, and not a placeholder."""
    for order in get_args(DateOrder)[:2]:
        with contextlib.suppress(ValueError):
            return not is_placeholder(parse_date(cell, order), "")
    return False


def parse_time(cell: str) -> str | None:
    """Return the HH:MM of a time or timestamp. Midnight is None, since systems write it for an unknown time."""
    match = _CLOCK_TIME.fullmatch(cell[:80]) or _COMPACT_TIME.fullmatch(cell)
    if not match or int(match[1]) > 24 or int(match[2]) > 59:
        raise ValueError(f"{cell[:40]!r} is not a time of day")
    hour = int(match[1]) % 12 + 12 * (match[3].upper() == "PM") if match[3] else int(match[1])
    return _format_time(60 * (hour % 24) + int(match[2]))


def split_timestamp(cell: str) -> tuple[str, str | None]:
    """Return the date part of cell, and its time of day if it has one."""
    if ":" in cell and (match := _TIME_SUFFIX.search(cell, _MIN_DATE_LENGTH)):
        return cell[: match.start()], _parse_time_suffix(match[0])
    if cell[5:6] in (".", ",") and _SERIAL.fullmatch(cell):
        return cell, _format_time(min(86_399, round(float(f"0.{cell[6:]}") * 86_400)) // 60)
    return cell, None


@functools.lru_cache(maxsize=4096)
def _parse_time_suffix(suffix: str) -> str | None:
    with contextlib.suppress(ValueError):
        return parse_time(suffix)
    return None


def _format_time(minutes: int) -> str | None:
    return f"{minutes // 60:02}:{minutes % 60:02}" if minutes else None


def infer_date_order(cells: Collection[str], default: DateOrder | None) -> DateOrder | None:
    """Infer the date order from cells, falling back to default. Return None if the order is irrelevant."""
    date_cells = [cell for cell in cells if cell[:1].isdigit()]
    if default not in ("dmy", "mdy") and date_cells and all(map(_TWO_DIGIT_YMD.fullmatch, date_cells)):
        if default == "ymd":
            return default
        text = f"The date {date_cells[0]!r} is ambiguous, since its year has two digits. Which part is first?"
        raise AmbiguousColumnError("date_order", text, {**_ORDER_LABELS, "ymd": "Year first"}, date_cells[0])
    examples: dict[DateOrder, str] = {}
    ambiguous = None
    for cell in cells:
        if match := _YEAR_LAST.fullmatch(cell):
            first, second = int(match[1]), int(match[2])
            if first <= 12 and second <= 12:
                ambiguous = ambiguous or (cell if first != second else None)
            elif min(first, second) <= 12 and max(first, second) <= 31:
                examples.setdefault("dmy" if first > 12 else "mdy", cell)
        elif _SERIAL.fullmatch(cell):
            if default == "serial":
                return default
            text = f"{cell!r} is a count of days, and programs count from different dates. Is it Excel's?"
            raise AmbiguousColumnError("date_order", text, {"serial": f"Yes, it is {parse_date(cell, 'serial')}"}, cell)
    if len(examples) == 1:
        [(order, cell)] = examples.items()
        if default in _ORDER_LABELS and default != order and ambiguous:
            text = f"{cell!r} is not in the order that such files have had. Which is right?"
            raise AmbiguousColumnError("date_order", text, _ORDER_LABELS, cell)
        return order
    if examples:
        text = f"{examples['dmy']!r} has the day first, but {examples['mdy']!r} the month. Which date order is right?"
        raise AmbiguousColumnError("date_order", text, _ORDER_LABELS, examples["dmy"])
    if ambiguous and default not in _ORDER_LABELS:
        text = f"The date {ambiguous!r} is ambiguous, and no other value settles it. Is the day or the month first?"
        raise AmbiguousColumnError("date_order", text, _ORDER_LABELS, ambiguous)
    return default if default in _ORDER_LABELS else None


def parse_date(cell: str, order: DateOrder | None) -> datetime.date:
    if (match := _YEAR_FIRST.fullmatch(cell)) and (match[2] or len(match[3] + match[4]) == 4):
        return _build_date(cell, match[1], int(match[3]), match[4])
    if (match := _YEAR_LAST.fullmatch(cell)) and order != "serial":
        if order == "ymd" and len(match[3]) == 2:
            return _build_date(cell, match[1], int(match[2]), match[3])
        day, month = (match[2], match[1]) if order == "mdy" else (match[1], match[2])
        return _build_date(cell, match[3], int(month), day)
    if (match := _SERIAL.fullmatch(cell)) and order == "serial":
        return _SERIAL_EPOCH + datetime.timedelta(int(match[1]))
    for pattern in _WITH_MONTH_NAME:
        if match := pattern.fullmatch(cell):
            for number, name in enumerate(_MONTHS.split(), 1):
                if name.startswith(match["month"].lower()):
                    return _build_date(cell, match["year"], number, match["day"])
    raise ValueError(f"{cell[:40]!r} is not a date with a day, a month and a year")


def _build_date(cell: str, year: str, month: int, day: str) -> datetime.date:
    # A two-digit year resolves to the latest year up to next year, since a course's stop date may be planned.
    max_year = datetime.date.today().year + 1
    try:
        return datetime.date(int(year) if len(year) == 4 else max_year - (max_year - int(year)) % 100, month, int(day))
    except ValueError:
        raise ValueError(f"{cell!r} is not in the calendar, read as day {int(day)} of month {month}") from None
