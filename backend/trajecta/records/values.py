"""Reconciliation of reported values with stored observations: new values, duplicates, replacements, retractions."""

import itertools
from collections import defaultdict
from operator import attrgetter

from trajecta.records.change_set import RecordChangeSet, RowOutcome, extract_value
from trajecta.records.record import VISIBLE_STATUSES, Observation, Status
from trajecta.records.rows import ReportedTime, ReportedValues, Value

Slot = tuple[object, str, tuple[bool, ...]]  # time key, measure, conditions
Reports = dict[
    tuple[float, str, str | None], tuple[int, ReportedTime, Value]
]  # row number, time and value, by censored value

_get_censored_value = attrgetter("value", "comparator", "text")
_get_content = attrgetter(
    "measure", "value", "comparator", "text", "bronchodilator", "time_of_day", "setting", "position"
)
# Prefix of an external id that the sender may not reuse, so a retraction must match on value and time.
TRANSIENT_ID_PREFIX = "~"
# Prefix of the external id that this server derives from an observation's id.
INTERNAL_ID_PREFIX = "trj-"


def get_conditions(value: Value | Observation) -> tuple[bool, ...]:
    """Return the qualifiers that make a value a separate measurement, which never replaces or repeats the others."""
    return value.bronchodilator == "post", value.setting == "home", value.position == "lying"


def get_slot(time: ReportedTime, value: Value | Observation) -> Slot:
    return time.date or time.key, value.measure, get_conditions(value)


def reconcile_values(change_set: RecordChangeSet, reported: ReportedValues) -> None:
    is_result = [value.external_id or value.retracted for value in reported.values]
    has_results = any(is_result)
    values = reported.select([not flag for flag in is_result]) if has_results else reported
    if change_set.before.observation_versions:
        values = _reconcile_with_stored(change_set, values)
    change_set.add_new_observations(_drop_duplicates(values))
    if has_results:
        _reconcile_results(change_set, reported.select(is_result))


def _drop_duplicates(reported: ReportedValues) -> ReportedValues:
    """Keep the first of the values that have the same time, measure, value and qualifiers."""
    dates, measures = map(attrgetter("date"), reported.times), map(attrgetter("measure"), reported.values)
    if len(set(zip(dates, measures, strict=True))) == len(reported.values):
        return reported
    keys = map(get_value_key, reported.times, reported.values, strict=True)
    first_index: dict[object, int] = {}
    return reported.select([first_index.setdefault(key, index) == index for index, key in enumerate(keys)])


def _reconcile_with_stored(change_set: RecordChangeSet, reported: ReportedValues) -> ReportedValues:
    """Reconcile values in occupied slots, and return those whose slot has no stored observation."""
    if not (time_keys := _find_changed_time_keys(change_set, reported)):
        return ReportedValues([], [], [])
    reported = reported.select([time.key in time_keys for time in reported.times])
    versions, stored = change_set.before.observation_versions, defaultdict(list)
    time_keys &= {time.key for time in reported.times}  # the stored versions at other times cannot match
    reported, qualified_ids = _add_conditions(change_set, reported)
    for version in versions:
        if version.time.key in time_keys and version.id not in qualified_ids:
            stored[get_slot(version.time, version)].append(version)
    slots = list(map(get_slot, reported.times, reported.values, strict=True))
    reports: dict[Slot, Reports] = defaultdict(dict)
    for slot, row, time, value in zip(slots, *reported, strict=True):
        if slot in stored:
            reports[slot].setdefault(_get_censored_value(value), (row, time, value))
    overridden_ids = {version.id for version in versions if version.write.channel in ("amendment", "fhir")}
    for slot in reports:
        _reconcile_slot(change_set, stored[slot], reports[slot], overridden_ids)
    return reported.select([slot not in stored for slot in slots])


def _add_conditions(change_set: RecordChangeSet, reported: ReportedValues) -> tuple[ReportedValues, set[int]]:
    """Mark as home or lying each value that this import's source reported before with no setting or position.

    Return the other reported values, and the ids of the observations that are marked.
    """
    if change_set.write.channel != "import" or not any(value.setting or value.position for value in reported.values):
        return reported, set()
    before, reported_keys = change_set.before, set(map(get_value_key, reported.times, reported.values, strict=True))
    own_ids = {version.id for version in before.observation_versions if version.write[:2] == change_set.write[:2]}
    known_keys = set(map(get_observation_key, before.observation_versions))
    unqualified = {
        key: item
        for item in before.newest_observations.values()
        if item.id in own_ids and item.status != "superseded" and not (item.setting or item.position)
        if (key := get_observation_key(item)) not in reported_keys
    }
    qualified_ids, qualified_keys = set(), set()
    for row, time, value in zip(*reported, strict=True):
        key, unqualified_key = (
            get_value_key(time, value),
            get_value_key(time, value._replace(setting=None, position=None)),
        )
        if key not in known_keys and (item := unqualified.pop(unqualified_key, None)):
            if item.status in VISIBLE_STATUSES:
                change_set.set_status(item, item.status, setting=value.setting, position=value.position)
            change_set.record_outcome(row, "changed" if item.status in VISIBLE_STATUSES else "held_back")
            qualified_ids.add(item.id)
            qualified_keys.add(key)
    keys = map(get_value_key, reported.times, reported.values, strict=True)
    return reported.select([key not in qualified_keys for key in keys]), qualified_ids


def _find_changed_time_keys(change_set: RecordChangeSet, reported: ReportedValues) -> set[object]:
    """Return the time keys at which reported differs from this source's unmodified stored values."""
    source, newest = change_set.write[:2], change_set.before.newest_observations
    stored_keys, other_times = set(), set()
    for version in change_set.before.observation_versions:
        if version.write[:2] == source and version.status in VISIBLE_STATUSES and newest[version.id] is version:
            stored_keys.add((version.time, _get_content(version)))
        else:
            other_times.add(version.time)
    reported_keys = set(zip(reported.times, map(_get_content, reported.values), strict=True))
    return {time.key for time in other_times.union(time for time, _ in reported_keys ^ stored_keys)}


def may_be_same_test(observation: Observation, value: Value) -> bool:
    """Return False if the times of day differ: those are two tests, and neither corrects the other."""
    return None in (observation.time_of_day, value.time_of_day) or observation.time_of_day == value.time_of_day


def _reconcile_slot(
    change_set: RecordChangeSet, versions: list[Observation], reports: Reports, overridden_ids: set[int]
) -> None:
    superseded = _find_superseded(change_set, versions, reports) if change_set.write.channel == "import" else []
    for censored_value, (row, time, value) in reports.items():
        matches = [version for version in versions if _get_censored_value(version) == censored_value]
        newest = [change_set.before.newest_observations[version.id] for version in matches]
        key, visible = get_value_key(time, value), (item for item in newest if item.status in VISIBLE_STATUSES)
        if duplicate := next((item for item in visible if get_observation_key(item) == key), None):
            _merge_duplicate(change_set, duplicate, matches, time, value)
        elif change_set.write.channel != "entry" and any(version.id in overridden_ids for version in newest):
            change_set.record_outcome(row, "held_back")
        else:
            replaced = next((old for old in reversed(superseded) if may_be_same_test(old, value)), None)
            superseded = [old for old in superseded if old is not replaced]
            change_set.add_observation(time, value, observation_id=replaced.id if replaced else None)
            change_set.record_outcome(row, "changed" if replaced else "new")
    for observation in superseded:
        change_set.set_status(observation, "superseded")
        change_set.record_outcome(next(iter(reports.values()))[0], "changed")


def _find_superseded(change_set: RecordChangeSet, versions: list[Observation], reports: Reports) -> list[Observation]:
    """Return the observations that only this import's source reported, and that reports no longer contains."""
    shared = {(item.id, _get_censored_value(item)) for item in versions if item.write[:2] != change_set.write[:2]}
    newest = change_set.before.newest_observations
    current = (item for item in versions if newest[item.id] is item and item.status == "current")
    # A laboratory reports one sample's organisms weeks apart, so a later text does not replace a positive one.
    current = (item for item in current if not (item.text and item.value))
    omitted = (item for item in current if _get_censored_value(item) not in reports)
    unshared = (item for item in omitted if (item.id, _get_censored_value(item)) not in shared)
    return [item for item in unshared if any(may_be_same_test(item, value) for _, _, value in reports.values())]


def _merge_duplicate(
    change_set: RecordChangeSet, duplicate: Observation, matches: list[Observation], time: ReportedTime, value: Value
) -> None:
    """Add a version of duplicate only if the report has a new source or a more complete time.

    A second source is recorded so that an update or undo by the first cannot remove the value.
    """
    merged_time = ReportedTime._make(new if old is None else old for old, new in zip(duplicate.time, time, strict=True))
    is_new_source = all(version.write[:2] != change_set.write[:2] for version in matches)
    details = {name: getattr(duplicate, name) or getattr(value, name) for name in ("time_of_day", "position")}
    merged_value = extract_value(duplicate)._replace(**details)
    has_new_detail = (merged_time, merged_value) != (duplicate.time, extract_value(duplicate))
    if duplicate.write.channel != "amendment" and (is_new_source or has_new_detail):
        merged_value = merged_value._replace(equation=value.equation or merged_value.equation)
        change_set.add_observation(merged_time, merged_value, duplicate.status, observation_id=duplicate.id)


def _reconcile_results(change_set: RecordChangeSet, reported: ReportedValues) -> None:
    """Apply values with an external id in order. The caller must filter out late and repeated messages."""
    reconciler = _ResultReconciler(change_set)
    for row, time, value in zip(*reported, strict=True):
        apply = reconciler.apply_retraction if value.retracted else reconciler.apply_report
        change_set.record_outcome(row, apply(time, value))


def get_observation_key(observation: Observation) -> tuple[object, ...]:
    return get_value_key(observation.time, observation)


def get_value_key(time: ReportedTime, value: Value | Observation) -> tuple[object, ...]:
    """Return a key that is equal for the same time, measure, value, comparator, text and conditions."""
    return time.key, value.measure, value.value, value.comparator, value.text, get_conditions(value)


def _is_persistent_id(external_id: str | None) -> bool:
    return external_id is not None and not external_id.startswith(TRANSIENT_ID_PREFIX)


class _ResultReconciler:
    def __init__(self, change_set: RecordChangeSet) -> None:
        self.change_set = change_set
        self.versions: dict[int, list[Observation]] = defaultdict(list)
        self.ids_by_value_key: dict[tuple[object, ...], dict[int, None]] = defaultdict(dict)
        self.last_by_external_id: dict[str | None, Observation] = {}
        for version in change_set.after.observation_versions:
            self._index_version(version)

    def _index_version(self, version: Observation) -> None:
        self.versions[version.id].append(version)
        self.ids_by_value_key[get_observation_key(version)][version.id] = None
        self.last_by_external_id[f"{INTERNAL_ID_PREFIX}{version.id}"] = version
        if version.external_id:
            self.last_by_external_id[version.external_id] = version

    def _set_status(self, observation: Observation, status: Status, external_id: str | None) -> None:
        self._index_version(self.change_set.set_status(observation, status, external_id=external_id))

    def apply_report(self, time: ReportedTime, value: Value) -> RowOutcome:
        external_id = value.external_id
        target, duplicate = self._find_by_external_id(external_id), self._find_duplicate(time, value)
        if target and duplicate and target.id == duplicate.id:
            return "unchanged"
        if target and self._is_overridden(target.id):
            return "held_back"
        if target and not duplicate and not self._list_other_ids(target, external_id):
            # An exclusion persists when the value changes. A confirmation does not.
            status: Status = "excluded" if target.status == "excluded" else "current"
            self._index_version(self.change_set.add_observation(time, value, status, target.id))
            return "changed"
        if target and target.status in VISIBLE_STATUSES:
            self._withdraw_result(target, external_id)
        if duplicate:
            self._set_status(duplicate, duplicate.status, external_id)
            return "changed" if target else "unchanged"
        if not target and any(map(self._is_overridden, self.ids_by_value_key[get_value_key(time, value)])):
            return "held_back"
        self._index_version(self.change_set.add_observation(time, value))
        return "changed" if target else "new"

    def apply_retraction(self, time: ReportedTime, value: Value) -> RowOutcome:
        external_id = value.external_id
        if external_id in self.last_by_external_id:
            target = self._find_by_external_id(external_id)
            if target is None or target.status not in VISIBLE_STATUSES:
                return "unchanged"
            self._withdraw_result(target, external_id)
            return "changed"
        # Match a duplicate from another channel. One with another persistent external id is a different result.
        duplicate = self._find_duplicate(time, value)
        other_ids = self._list_other_ids(duplicate, external_id) if duplicate and _is_persistent_id(external_id) else []
        if duplicate is None or any(map(_is_persistent_id, other_ids)):
            return "unchanged"
        self._set_status(duplicate, "withdrawn", duplicate.external_id)
        return "changed"

    def _find_by_external_id(self, external_id: str | None) -> Observation | None:
        """Return the newest version with external_id, unless that id was withdrawn and others keep it visible."""
        if (last := self.last_by_external_id.get(external_id)) is None:
            return None
        newest = self.versions[last.id][-1]
        return None if last.status not in VISIBLE_STATUSES and newest.status in VISIBLE_STATUSES else newest

    def _find_duplicate(self, time: ReportedTime, value: Value) -> Observation | None:
        key = get_value_key(time, value)
        newest = (self.versions[candidate][-1] for candidate in self.ids_by_value_key[key])
        visible = (version for version in newest if version.status in VISIBLE_STATUSES)
        return next((version for version in visible if get_observation_key(version) == key), None)

    def _list_other_ids(self, observation: Observation, external_id: str | None) -> list[str]:
        """Return the observation's other external ids. Equal results share one observation."""
        if observation.status not in VISIBLE_STATUSES or external_id == f"{INTERNAL_ID_PREFIX}{observation.id}":
            return []
        external_ids = dict.fromkeys(filter(None, (version.external_id for version in self.versions[observation.id])))
        other_ids = (key for key in external_ids if key != external_id and not key.startswith(INTERNAL_ID_PREFIX))
        return [key for key in other_ids if self._find_by_external_id(key) is observation]

    def _withdraw_result(self, observation: Observation, external_id: str | None) -> None:
        """Withdraw external_id. The observation stays visible while it has another persistent external id."""
        other_ids = list(filter(_is_persistent_id, self._list_other_ids(observation, external_id)))
        self._set_status(observation, "withdrawn", external_id)
        if other_ids:
            self._set_status(observation, observation.status, other_ids[0])

    def _is_overridden(self, observation_id: int) -> bool:
        """Return whether a clinician has corrected or withdrawn the observation."""
        versions = self.versions[observation_id]
        if versions[-1].status == "withdrawn" and versions[-1].write.channel == "amendment":
            return True
        amendments = (pair for pair in itertools.pairwise(versions) if pair[1].write.channel == "amendment")
        return any(get_observation_key(earlier) != get_observation_key(later) for earlier, later in amendments)
