"""FHIR's search syntax: commas mean "or", a repeated parameter means "and", and dates take prefixes.

A conditional create, update, delete or reference uses the same syntax. There, an unsupported criterion is rejected.
"""

import calendar
import datetime
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl

from pydantic import ValidationError

from trajecta.core.errors import MalformedRequestError, build_input_error
from trajecta.fhir.schemas import Identifier

_DATE = re.compile(r"(eq|gt|ge|lt|le)?([0-9]{4})(?:-([0-9]{2})(?:-([0-9]{2})(?:T[0-9:.]+(?:Z|[-+ ][0-9:]+)?)?)?)?")
_EMPTY_VALUE_MESSAGE = "A search parameter has an empty value."
_DAY = datetime.timedelta(days=1)
DELETE_CRITERIA = ("code", "date", "patient", "subject", "patient.identifier", "subject.identifier")
MAX_CRITERIA = 10

Criteria = Mapping[str, Sequence[str]]


class Token(NamedTuple):
    system: str | None  # None for any
    code: str

    def matches_code(self, system: str, code: str) -> bool:
        return self.system in (None, system) and self.code in ("", code)


class DateRange(NamedTuple):
    first: datetime.date
    last: datetime.date

    def contains_date(self, date: datetime.date | None) -> bool:
        return date is not None and self.first <= date <= self.last


def _split_unescaped(text: str, separator: str) -> list[str]:
    parts = [""]
    for character in re.findall(r"\\.|.", text, re.DOTALL):
        if character == separator:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def _unescape_value(text: str) -> str:
    return re.sub(r"\\([\\,|$])", r"\1", text)


def parse_alternatives(text: str) -> list[str]:
    if not text:
        raise MalformedRequestError(_EMPTY_VALUE_MESSAGE)
    return [_unescape_value(part) for part in _split_unescaped(text, ",")]


def parse_tokens(text: str) -> list[Token]:
    tokens = []
    for part in _split_unescaped(text, ","):
        *system, code = map(_unescape_value, _split_unescaped(part, "|"))
        if not (system or code):
            raise MalformedRequestError(_EMPTY_VALUE_MESSAGE)
        tokens.append(Token("|".join(system) or None, code))
    return tokens


def parse_date_range(name: str, texts: Sequence[str]) -> DateRange | None:
    """Intersect the date conditions in `texts`. No time zone is stored, so a bound with a time covers its whole day."""
    first, last = datetime.date.min, datetime.date.max
    for text in texts:
        try:
            prefix, start, end = _parse_period(text)
            if "T" in text:
                prefix = {"gt": "ge", "lt": "le"}.get(prefix or "", prefix)
            if prefix in (None, "eq", "ge", "gt"):
                first = max(first, end + _DAY if prefix == "gt" else start)
            if prefix in (None, "eq", "le", "lt"):
                last = min(last, start - _DAY if prefix == "lt" else end)
        except ValueError, OverflowError:
            reason = f"{name}: must be a year, month or day, after eq, gt, ge, lt, le or nothing."
            raise MalformedRequestError(reason) from None
    return DateRange(first, last) if texts else None


def _parse_period(text: str) -> tuple[str | None, datetime.date, datetime.date]:
    if (match := _DATE.fullmatch(text)) is None:
        raise ValueError
    year, month, day = int(match[2]), match[3], match[4]
    last_month = int(month or 12)
    last = datetime.date(year, last_month, int(day or calendar.monthrange(year, last_month)[1]))
    return match[1], datetime.date(year, int(month or 1), int(day or 1)), last


class Condition(NamedTuple):
    identifier: Identifier
    criteria: Criteria  # all but the identifier


def parse_condition(query: str, field: str, supported_criteria: Sequence[str] = ()) -> Condition:
    """Require exactly one identifier, and otherwise only `supported_criteria`. Errors name `field`."""
    criteria: dict[str, list[str]] = defaultdict(list)
    if query.count("&") >= MAX_CRITERIA:
        raise build_input_error(field, f"has more than {MAX_CRITERIA} criteria")
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name not in ("identifier", *supported_criteria):
            supported = ", ".join(("identifier", *supported_criteria))
            raise build_input_error(field, f"the criterion {name[:40]!r} is not supported here. Use {supported}")
        criteria[name].append(value)
    try:
        tokens = [token for text in criteria.pop("identifier", ()) for token in parse_tokens(text)]
        if len(tokens) == 1 and tokens[0].code.strip():
            return Condition(Identifier(system=tokens[0].system, value=tokens[0].code), dict(criteria))
    except MalformedRequestError, ValidationError:
        pass
    raise build_input_error(field, "must have exactly one criterion identifier=SYSTEM|VALUE")


def find_matching_identifier(criterion: Identifier, identifiers: Sequence[Identifier], field: str) -> Identifier:
    """Raise if none of `identifiers` matches `criterion`: each retry would otherwise create a duplicate resource."""
    for identifier in identifiers:
        if identifier.value == criterion.value and criterion.system in (None, identifier.system):
            return identifier
    raise build_input_error(field, "names an identifier that the resource does not have")
