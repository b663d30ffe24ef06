"""Attribution of a file to a source by comparing their values, and of its numeric ids to other stored spellings."""

import bisect
import datetime
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import Connection, select

from trajecta.imports.sources import ImportHistory, Layouts, NameMatch, is_legacy_import
from trajecta.patients.erased_ids import find_erased_ids
from trajecta.patients.repository import RECORD_BATCH_SIZE, load_records
from trajecta.patients.tables import changes, patients, writes
from trajecta.records.details import is_distinctive
from trajecta.records.record import Observation, Record
from trajecta.records.rows import ReportedTime, ReportedValues
from trajecta.records.values import get_slot, may_be_same_test
from trajecta.tabular.options import Question
from trajecta.tabular.reader import ParsedFiles
from trajecta_models.history import DAYS_PER_YEAR

MAX_MOVE_DAYS = 45
MAX_UNCONFIRMED_CORRECTIONS = 3
SAMPLE_PATIENT_COUNT = 200
MAX_CANDIDATES = 20
MIN_PATIENT_OVERLAP = 0.5
MIN_REPEATED_VALUES = 4


class MissingObservation(NamedTuple):
    patient_id: str
    observation: Observation
    moved_to: ReportedTime | None  # a new visit in the file that may be the same one
    is_redated: bool  # within the file's period, and an equal value is new within MAX_MOVE_DAYS


@dataclass
class SourceEvidence:
    """Counts over the patients that a file and a source share."""

    reported_count: int = 0
    repeated_count: int = 0
    conflict_count: int = 0  # stored values that the file would supersede
    missing: list[MissingObservation] = field(default_factory=list)

    @property
    def is_cumulative(self) -> bool:
        """Whether the file repeats at least as many of the source's values as it changes or omits."""
        return self.repeated_count >= max(1, self.conflict_count, len(self.missing))

    @property
    def overlaps_source(self) -> bool:
        """Whether the file repeats values of the source, or mostly consists of them under other dates."""
        redated_count = sum(missing.is_redated for missing in self.missing)
        return self.repeated_count > 0 or 2 * redated_count >= self.reported_count > 0

    @property
    def suggests_other_sender(self) -> bool:
        """Whether the file changes more values than it repeats, other than as a few corrections or in an increment."""
        has_other_visits = bool(self.missing) and self.reported_count > self.conflict_count + self.repeated_count
        is_major = self.conflict_count > MAX_UNCONFIRMED_CORRECTIONS or has_other_visits
        return is_major and self.conflict_count > self.repeated_count

    def add_patient(self, record: Record, reported: ReportedValues, source: str, start: datetime.date | None) -> None:
        self.reported_count += len(reported.values)
        by_slot = defaultdict(list)
        for time, value in zip(reported.times, reported.values, strict=True):
            by_slot[get_slot(time, value)].append(value)
        source_ids = {version.id for version in record.observation_versions if version.write[:2] == ("import", source)}
        for stored in (observation for observation in record.observations if observation.id in source_ids):
            values = by_slot[get_slot(stored.time, stored)]
            if any((value.value, value.comparator[:1]) == (stored.value, stored.comparator) for value in values):
                self.repeated_count += 1
            elif any(may_be_same_test(stored, value) for value in values):
                self.conflict_count += 1
        self.missing += find_missing_observations(record, reported, source, start)


def find_missing_observations(
    record: Record, reported: ReportedValues, source: str, first_date: datetime.date | None
) -> list[MissingObservation]:
    """Return the observations that only source reported, at visits that reported omits.

    first_date is the file's earliest date. An extract of a recent period omits older visits without retracting them.
    """
    if not reported.times or not (absent_times := record.visits.keys() - reported.times):
        return []
    time_keys, measures = {time.key for time in reported.times}, {value.measure for value in reported.values}
    absent_times = {time for time in absent_times if time.key not in time_keys}
    other_source_ids = {item.id for item in record.observation_versions if item.write[:2] != ("import", source)}
    stored_slots = {(stored.time.key, stored.measure) for stored in record.observations}
    new_values = _VisitIndex(
        (key, time)
        for time, value in zip(reported.times, reported.values, strict=True)
        if (time.key, value.measure) not in stored_slots and not value.retracted
        for key in (value.measure, (value.measure, value.value, value.comparator[:1]))
    )
    earliest_days: dict[int, float] = {}
    for time in (ReportedTime(first_date), *reported.times):
        for axis, day in _convert_to_days(time):
            earliest_days[axis] = min(day, earliest_days.get(axis, day))
    missing = []
    for stored in record.observations:
        if stored.time not in absent_times or stored.id in other_source_ids or stored.measure not in measures:
            continue
        is_in_period = any(day >= earliest_days.get(axis, math.inf) for axis, day in _convert_to_days(stored.time))
        distance, nearest_time = new_values.find_nearest(stored.measure, stored.time)
        value_key = stored.measure, stored.value, stored.comparator
        equal_distance, equal_value_time = new_values.find_nearest(value_key, stored.time)
        is_redated = is_in_period and equal_distance <= MAX_MOVE_DAYS
        if equal_value_time and is_distinctive(stored) and (is_in_period or equal_distance <= MAX_MOVE_DAYS):
            missing.append(MissingObservation(record.patient_id, stored, equal_value_time, is_redated))
        elif is_in_period:
            moved_to = nearest_time if distance <= MAX_MOVE_DAYS else None
            missing.append(MissingObservation(record.patient_id, stored, moved_to, is_redated))
    return missing


def _convert_to_days(time: ReportedTime) -> list[tuple[int, float]]:
    """Return (axis index, days) for each axis on which time is set."""
    days = [time.date.toordinal() if time.date else None, *(years and years * DAYS_PER_YEAR for years in time[1:])]
    return [(axis, day) for axis, day in enumerate(days) if day is not None]


class _VisitIndex:
    """Visit times by key, sorted on each time axis."""

    def __init__(self, visits: Iterable[tuple[Hashable, ReportedTime]]) -> None:
        self._entries = defaultdict[tuple[Hashable, int], list[tuple[float, ReportedTime]]](list)
        for key, time in visits:
            for axis, day in _convert_to_days(time):
                self._entries[key, axis].append((day, time))
        for entries in self._entries.values():
            entries.sort(key=itemgetter(0))

    def find_nearest(self, key: Hashable, time: ReportedTime) -> tuple[float, ReportedTime | None]:
        """Return the distance in days to the nearest visit with key, and its time, on the first axis that has any."""
        for axis, day in _convert_to_days(time):
            if entries := self._entries.get((key, axis)):
                index = bisect.bisect(entries, day, key=itemgetter(0))
                neighbours = entries[max(0, index - 1) : index + 1]
                return min(((abs(other_day - day), other) for other_day, other in neighbours), key=itemgetter(0))
        return math.inf, None


@dataclass(frozen=True)
class SourceAttribution:
    source: str
    evidence: SourceEvidence = field(default_factory=SourceEvidence)
    question: Question | None = None


def attribute_source(
    connection: Connection, history: ImportHistory, parsed: ParsedFiles, layouts: Layouts
) -> SourceAttribution:
    """Return the source of parsed. A file supersedes only its source's values, so ambiguity raises a question."""
    duplicates = [row for row in history.rows if row.digest == history.digest]
    if parsed.questions or not all(map(is_legacy_import, duplicates)):
        return SourceAttribution(history.infer_source(layouts))
    if duplicates:
        history = replace(history, named_source=history.infer_source(layouts))
    matches = dict(itertools.islice(history.match_sources(layouts).items(), MAX_CANDIDATES))
    patient_ids = load_patient_ids(connection, matches)
    shared_ids = {source: sorted(patient_ids[source] & parsed.patient_ids) for source in matches}
    samples = {source: ids[:: 1 + len(ids) // SAMPLE_PATIENT_COUNT] for source, ids in shared_ids.items()}
    evidence = {source: collect_evidence(connection, parsed, source, samples[source]) for source in matches}
    if history.named_source:
        return SourceAttribution(history.named_source, evidence.get(history.named_source, SourceEvidence()))
    new_source = history.create_source_name(layouts)

    def get_priority(source: str) -> tuple[bool, bool, int, int]:
        is_certain = matches[source] in ("correction", "edition", "identical")
        return is_certain, matches[source] != "other", evidence[source].repeated_count, len(shared_ids[source])

    for source in sorted(matches, key=get_priority, reverse=True):
        counts, overlap = evidence[source], len(shared_ids[source]) / max(1, len(patient_ids[source]))
        if matches[source] == "other" and counts.is_cumulative and samples[source] != shared_ids[source]:
            counts = collect_evidence(connection, parsed, source, shared_ids[source])
        is_subset = len(shared_ids[source]) == len(parsed.patient_ids)
        decision = _decide_attribution(matches[source], counts, overlap >= MIN_PATIENT_OVERLAP, is_subset)
        if decision is None:
            text = (
                f"These files have {len(shared_ids[source]):,} of the {len(patient_ids[source]):,} patients of the "
                f"source {source!r}. They repeat {counts.repeated_count:,} of its values, differ from "
                f"{counts.conflict_count:,} and omit {len(counts.missing):,}. Is this the same source?"
            )
            answers = {source: "The same source: these files correct its values"}
            answers[new_source] = "Another source: keep the values of both"
            question = Question(parsed.sheets[0].file, None, "source", text, answers)
            return SourceAttribution(new_source, counts, question)
        if decision:
            return SourceAttribution(source, counts)
    return SourceAttribution(new_source)


def _decide_attribution(match: NameMatch, evidence: SourceEvidence, has_majority: bool, is_subset: bool) -> bool | None:
    """Return whether the file belongs to the source, or None if the user must decide."""
    has_changes = evidence.conflict_count > 0 or any(missing.moved_to for missing in evidence.missing)
    if match in ("correction", "edition"):
        return None if match == "edition" and evidence.suggests_other_sender else True
    if match == "other":
        if has_changes:
            return None if evidence.is_cumulative else False
        # As a second source, a renamed edition could never correct the values that it has repeated.
        is_extension = evidence.reported_count > evidence.repeated_count >= MIN_REPEATED_VALUES
        return is_extension and has_majority and not evidence.missing
    if not has_changes:
        return match == "identical" or has_majority or is_subset
    if match == "other_directory":
        return None if evidence.repeated_count else False
    if match == "identical":
        return True if (has_majority or is_subset) and not evidence.suggests_other_sender else None
    return True if has_majority and evidence.is_cumulative else None


def load_patient_ids(connection: Connection, sources: Collection[str]) -> dict[str, set[str]]:
    query = select(writes.c.source, patients.c.patient_id).select_from(changes.join(writes).join(patients)).distinct()
    query = query.where(writes.c.channel == "import", writes.c.state == "committed", writes.c.source.in_(sources))
    patient_ids = defaultdict(set)
    for source, patient_id in connection.execute(query):
        patient_ids[source].add(patient_id)
    return patient_ids


def collect_evidence(connection: Connection, parsed: ParsedFiles, source: str, ids: Collection[str]) -> SourceEvidence:
    evidence = SourceEvidence()
    for batch in parsed.iter_batches(20 * RECORD_BATCH_SIZE, set(ids)) if ids else ():
        for record in load_records(connection, batch):
            evidence.add_patient(record, batch[record.patient_id].reported, source, parsed.first_date)
    return evidence


def find_aliases(connection: Connection, parsed: ParsedFiles, sources: Collection[str]) -> dict[str, str]:
    """Map each id in parsed to the stored or erased id that is another spelling of it.

    1234 matches 1234.0 in any source. 000042 matches 42 only if one of sources reported that patient.
    """
    if not parsed.legacy_ids and not any(map(str.isdecimal, parsed.patient_ids)):
        return {}
    source_ids = load_patient_ids(connection, sources)
    float_ids = connection.scalars(select(patients.c.patient_id).where(patients.c.patient_id.like("%.0")))
    aliases = {stored_id[:-2]: stored_id for stored_id in float_ids if stored_id[:-2].isdecimal()}
    legacy_counts = Counter(legacy_id for _, legacy_id in parsed.legacy_ids)
    known_ids = find_erased_ids(connection, legacy_counts).union(*source_ids.values())
    # The formats "N"000 and "S"000 distinguish two patients with the same number.
    aliases |= {new: old for new, old in parsed.legacy_ids if old in known_ids and legacy_counts[old] == 1}
    for source, patient_ids in source_ids.items():
        aliases |= _match_stripped_ids(connection, parsed, source, patient_ids)
    aliases = {new_id: old_id for new_id, old_id in aliases.items() if old_id not in parsed.patient_ids}
    stored_ids = set(connection.scalars(select(patients.c.patient_id))) if aliases else set()
    return {new: old for new, old in aliases.items() if new in parsed.patient_ids and new not in stored_ids}


def _match_stripped_ids(connection: Connection, parsed: ParsedFiles, source: str, ids: set[str]) -> dict[str, str]:
    """Match ids that differ in leading zeros, which Excel strips, if their rows repeat the values of source."""
    absent_ids = {key.lstrip("0"): key for key in sorted(ids - parsed.patient_ids) if key.isdecimal()}
    new_ids = parsed.patient_ids - ids if absent_ids else ()
    aliases = {key: absent_ids[key.lstrip("0")] for key in new_ids if key.lstrip("0") in absent_ids}
    if not aliases or len(set(aliases.values())) < len(aliases):
        return {}
    sample_ids = sorted(aliases.values())[:SAMPLE_PATIENT_COUNT]
    evidence = collect_evidence(connection, parsed.rename_patients(aliases), source, sample_ids)
    return aliases if evidence.is_cumulative and evidence.repeated_count >= MIN_REPEATED_VALUES else {}
