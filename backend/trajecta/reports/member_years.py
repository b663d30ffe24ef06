"""Each patient's values for the centre report, cached in this process until their record changes.

The keys come from a query in the caller's scope on every request, so the cache discloses no patient outside it.
"""

import datetime
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from trajecta.core.processes import map_batches
from trajecta.db.database import Database
from trajecta.patients.record_rows import RecordRows, build_records, fetch_record_rows
from trajecta.patients.repository import RECORD_BATCH_SIZE, load_revisions
from trajecta.programmes.histories import build_case, is_confirmed_member
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.reports import Period
from trajecta.programmes.standards import Standards
from trajecta.records.record import Record
from trajecta.standards.repository import load_standards
from trajecta_models.history import Floats

# This many recent years are always computed, since loading a record costs more than they do.
RECENT_YEAR_COUNT = 50
MIN_PARALLEL_BATCHES = 3


class MemberYears(NamedTuple):
    centre: str
    is_simulated: bool
    # A row for each year in follow-up: the year, the age, and each indicator, with NaN for None. None without dates.
    rows: Floats | None


class _Entry(NamedTuple):
    revision: int
    years: frozenset[int]  # those that were computed
    member: MemberYears | None  # None for a patient who is not a confirmed member


@dataclass(frozen=True)
class _Cache:
    standards: Standards
    today: datetime.date
    entries: dict[int, _Entry] = field(default_factory=dict, compare=False)  # by patient key


_caches = WeakKeyDictionary[Database, dict[str, _Cache]]()  # by programme


def clear_member_years(database: Database) -> None:
    _caches.pop(database, None)


def load_member_years(database: Database, programme: str, years: Sequence[int]) -> dict[int, MemberYears]:
    """Return the confirmed members in scope by key, with rows for at least `years`. This records no read."""
    today, caches = datetime.date.today(), _caches.setdefault(database, {})
    all_years = frozenset({*years, *range(today.year - RECENT_YEAR_COUNT + 1, today.year + 1)})
    with database.read() as connection:
        if caches.get(programme) != (cache := _Cache(load_standards(connection), today)):
            caches[programme] = cache
        else:
            cache = caches[programme]
        revisions = load_revisions(connection)
        cached = ((key, entry) for key in revisions if (entry := cache.entries.get(key)))
        entries = {key: item for key, item in cached if item.revision == revisions[key] and item.years >= all_years}
        key_batches = list(
            itertools.batched(sorted(revisions.keys() - entries.keys()), RECORD_BATCH_SIZE, strict=False)
        )
        batches = (fetch_record_rows(connection, keys) for keys in key_batches)
        measure_batch = functools.partial(_measure_batch, programme, cache.standards, today, all_years)
        for computed in map_batches(measure_batch, batches, is_parallel=len(key_batches) >= MIN_PARALLEL_BATCHES):
            entries.update(computed)
            cache.entries.update(computed)
    return {key: member for key in sorted(entries) if (member := entries[key].member)}


def _measure_batch(
    programme: str, standards: Standards, today: datetime.date, years: frozenset[int], rows: RecordRows
) -> dict[int, _Entry]:
    definition, periods = DEFINITIONS[programme], [Period.from_year(year, today) for year in sorted(years)]
    assert definition.reports
    names, measure_years = [item.name for item in definition.reports.indicators], definition.reports.measure_years

    def measure_member(record: Record) -> MemberYears:
        case, table = build_case(record, definition, standards, today), None
        if case.has_calendar_origin:
            pairs = zip(periods, measure_years(case, periods), strict=True)
            cells = [[period.end.year, item.age_years, *map(item.values.get, names)] for period, item in pairs if item]
            table = np.array(cells, float).reshape(-1, 2 + len(names))
        return MemberYears(record.details.centre or "", bool(record.details.simulated), table)

    return {
        record.key: _Entry(
            record.revision, years, measure_member(record) if is_confirmed_member(record, definition) else None
        )
        for record in build_records(rows)
    }
