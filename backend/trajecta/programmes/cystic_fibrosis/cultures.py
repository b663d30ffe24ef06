"""A patient's respiratory cultures, and the state of each infection that follows from them."""

import datetime
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import Literal, NamedTuple

from trajecta.programmes.cystic_fibrosis.culture_text import GENERIC_NAMES, Group, Organism, parse_culture
from trajecta.programmes.formatting import COMPARISON_TOLERANCE
from trajecta.records.record import USED_STATUSES, Observation, Record, cache_on_record
from trajecta.records.timeline import Timeline
from trajecta_models.history import DAYS_PER_YEAR

LeedsClass = Literal["chronic", "intermittent", "free", "never"]
FLAGGED_GROUPS: tuple[Group, ...] = ("pseudomonas", "burkholderia", "ntm", "mrsa")
# One positive month is no chronic infection, even if it is the only sampled one.
MIN_CHRONIC_MONTHS = 2
CLEARANCE_CULTURE_COUNT = 3
# Two dates a calendar year apart are 365 or 366 days apart.
YEAR_LIMIT = 1 - 1 / DAYS_PER_YEAR


class Culture(NamedTuple):
    """All results of one day."""

    time: float
    date: datetime.date | None
    organisms: tuple[Organism, ...]
    excluded: tuple[Organism, ...]  # reported as not isolated
    is_routine: bool  # it would have shown P. aeruginosa, unlike an MRSA screen or a mycobacterial culture

    @property
    def month(self) -> int:
        """The calendar month, or without a date the month of age."""
        return 12 * self.date.year + self.date.month if self.date else math.floor(12 * self.time + 0.01)

    def has(self, group: Group) -> bool:
        return any(organism.group == group for organism in self.organisms)

    def excludes(self, group: Group) -> bool:
        """Whether it was examined for `group` and grew none. Mycobacteria need a culture of their own."""
        is_examined = any(organism.group == group for organism in self.excluded) or (self.is_routine and group != "ntm")
        return is_examined and not self.has(group)


class Acquisition(NamedTuple):
    """The culture that first grew `organism`, or grew it again after it had cleared."""

    organism: Organism
    culture: Culture
    is_first: bool


def list_culture_results(record: Record) -> list[Observation]:
    return [item for item in record.get_observations("culture") if item.status in USED_STATUSES]


@cache_on_record
def list_cultures(record: Record, timeline: Timeline) -> list[Culture]:
    """Return the cultures in use that have an age on `timeline`, oldest first."""
    by_time: dict[float, list[Observation]] = defaultdict(list)
    for item in list_culture_results(record):
        if (time := timeline.get_years(item.time, "age_years")) is not None:
            by_time[time].append(item)
    cultures = []
    for time, items in sorted(by_time.items()):
        results = [parse_culture(item.text or "") for item in items]
        organisms = tuple(dict.fromkeys(organism for result in results for organism in result.organisms))
        excluded = tuple(dict.fromkeys(organism for result in results for organism in result.excluded))
        is_routine = any(result.is_routine for result in results)
        cultures.append(Culture(time, items[0].time.date, organisms, excluded, is_routine))
    return cultures


def _build_month_counter(cultures: Iterable[Culture]) -> Callable[[float], int]:
    """Return a function that counts the months with one of the sorted `cultures`, of the 12 that end at a time."""
    times_by_month = defaultdict(list)
    for culture in cultures:
        times_by_month[culture.month].append(culture.time)
    firsts, lasts = (sorted(times[index] for times in times_by_month.values()) for index in (0, -1))
    return lambda time: bisect_right(firsts, time + COMPARISON_TOLERANCE) - bisect_right(lasts, time - YEAR_LIMIT)


def _build_pseudomonas_counter(cultures: Iterable[Culture]) -> Callable[[float], tuple[int, int]]:
    routine = [culture for culture in cultures if culture.is_routine]
    count_positive = _build_month_counter(culture for culture in routine if culture.has("pseudomonas"))
    count_sampled = _build_month_counter(routine)
    return lambda time: (count_positive(time), count_sampled(time))


def count_pseudomonas_months(cultures: Sequence[Culture], time: float) -> tuple[int, int]:
    """Return the positive months and the sampled months, of the 12 that end at `time`."""
    start, stop = (bisect_right(cultures, limit, key=attrgetter("time")) for limit in (time - 1, time + 1))
    return _build_pseudomonas_counter(cultures[start:stop])(time)


def _is_chronic(positive_count: int, sampled_count: int) -> bool:
    return 2 * positive_count > sampled_count and positive_count >= MIN_CHRONIC_MONTHS


def find_chronic_onset(cultures: Sequence[Culture]) -> float | None:
    """Return the time of the first routine culture since which the class has been chronic at each one."""
    count_months, times = _build_pseudomonas_counter(cultures), [item.time for item in cultures if item.is_routine]
    return min(takewhile(lambda time: _is_chronic(*count_months(time)), reversed(times)), default=None)


def classify_pseudomonas(cultures: Sequence[Culture], time: float) -> LeedsClass | None:
    """Return the class by the Leeds criteria (Lee 2003) at `time`, or None if the last 12 months have no culture."""
    positive_count, sampled_count = count_pseudomonas_months(cultures, time)
    if not sampled_count:
        return None
    if not positive_count:
        return "free" if any(item.has("pseudomonas") for item in cultures if item.time <= time) else "never"
    return "chronic" if _is_chronic(positive_count, sampled_count) else "intermittent"


def count_negatives_since(cultures: Sequence[Culture], group: Group) -> int:
    """Return the months with a negative culture since the last positive one."""
    last_positive = max((item.time for item in cultures if item.has(group)), default=-math.inf)
    return len({item.month for item in cultures if item.time > last_positive and item.excludes(group)})


def find_latest_acquisition(cultures: Sequence[Culture], group: Group) -> Acquisition | None:
    """Return the last culture with a first species of `group`, or with `group` after it had cleared."""
    acquisition, names, last_positive = None, set[str](), -math.inf
    negative_months: set[int] = set()
    for index, culture in enumerate(cultures):
        if culture.excludes(group):
            negative_months.add(culture.month)
        for organism in (organism for organism in culture.organisms if organism.group == group):
            species = names - GENERIC_NAMES
            is_other_species = group != "pseudomonas" and species and organism.name not in (*species, *GENERIC_NAMES)
            # Routine cultures do not show mycobacteria, so for them a year without one is enough.
            is_after_year = culture.time - last_positive >= YEAR_LIMIT and (negative_months or group == "ntm")
            if not names or is_other_species:
                acquisition = Acquisition(organism, culture, is_first=True)
            elif is_after_year or len(negative_months) >= CLEARANCE_CULTURE_COUNT:
                is_chronic = group == "pseudomonas" and classify_pseudomonas(cultures[: index + 1], culture.time)
                acquisition = acquisition if is_chronic == "chronic" else Acquisition(organism, culture, is_first=False)
            names.add(organism.name)
            last_positive, negative_months = culture.time, set()
    return acquisition
