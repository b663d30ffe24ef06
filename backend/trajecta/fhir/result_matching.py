"""Match an Observation message to a stored result, and detect replayed and out-of-order messages."""

import datetime
import itertools
from dataclasses import dataclass, field

from sqlalchemy import Connection

from trajecta.catalogue import MEASURES
from trajecta.core.errors import MalformedRequestError, build_input_error
from trajecta.fhir import search
from trajecta.fhir.clocks import compare_clocks, read_clocks
from trajecta.fhir.codes import AMENDED_STATUSES, DELETED, RETRACTED_STATUSES, hash_parts, is_uuid, parse_fhir_id
from trajecta.fhir.entry_parser import ParsedEntry, list_identifiers
from trajecta.fhir.observation_parser import find_bronchodilator_phases, get_measure_key, list_measure_keys
from trajecta.fhir.repository import find_record
from trajecta.fhir.schemas import Observation
from trajecta.fhir.search_parameters import Criteria, parse_date_range
from trajecta.records.record import Observation as StoredObservation
from trajecta.records.record import Record
from trajecta.records.rows import ReportedTime, Value

# A measure with no bronchodilator qualifier has one key for both phases.
_PHASE_KEY_PAIRS = [(get_measure_key(name, False), get_measure_key(name, True)) for name in MEASURES]
_MEASURE_KEYS = sorted({key for pair in _PHASE_KEY_PAIRS for key in pair})
_OTHER_PHASE_KEYS = {key: other for pair in _PHASE_KEY_PAIRS for key, other in (pair, pair[::-1]) if key != other}
_STATUS_RANKS = {"final": 0} | dict.fromkeys(AMENDED_STATUSES, 1) | dict.fromkeys(RETRACTED_STATUSES, 2)


@dataclass(frozen=True)
class StoredResult:
    """The state after the newest message. Apart from `patient_id`, the field names are columns of fhir_results."""

    id: str
    patient_id: str | None
    date: datetime.date | None
    status: str
    digest: str
    resource_id: str | None = None
    identifiers: list[str] = field(default_factory=list)
    clocks: dict[str, float] = field(default_factory=dict)
    external_ids: dict[str, str] = field(default_factory=dict)  # by value key, such as "height_cm.1"


type ResultsByName = dict[str, StoredResult]


class ResultMessage:
    """One Observation entry. Its names are the hashed lookup keys of fhir_result_names."""

    def __init__(
        self, entry: ParsedEntry, source: str, patient_id: str | None, time: ReportedTime, values: list[Value]
    ) -> None:
        observation = entry.resource
        assert isinstance(observation, Observation)
        self.observation, self.patient_id, self.values = observation, patient_id, values
        self.time, self.date = time, time.date
        self.method, self.is_update = entry.method, entry.is_update
        self.status = DELETED if entry.method == "DELETE" else observation.status
        self.is_retraction = self.status in RETRACTED_STATUSES
        self.digest, self.clocks = hash_parts(entry.digest, patient_id), dict(read_clocks(observation))
        # The measure keys that the message may refer to.
        self.measures = _MEASURE_KEYS if observation.code is None else list_measure_keys(observation)

        has_uuid = is_uuid(observation.id)
        sender_id = observation.id and hash_parts("id", None if has_uuid else source, observation.id)
        # The local Observation that a PUT or DELETE targets. A server ignores a POST's id, so that is the sender's.
        self.local_id = parse_fhir_id(observation.id) if entry.is_update and not entry.server else None
        self.sender_id_name = sender_id if self.local_id else None  # of that id, if interpreted as the sender's
        self.resource_id = hash_parts("own", source, self.local_id) if self.local_id else sender_id
        self.has_persistent_id = entry.is_update or has_uuid
        self.full_url_name = entry.full_url and hash_parts("url", source, entry.full_url)

        self.identifiers = [hash_parts(item.system or source, item.value) for item in list_identifiers(observation)]
        self.identifier_names = _hash_pairs(self.identifiers, self.measures)
        self.names = [*filter(None, (self.digest, self.resource_id, *self.identifier_names, self.full_url_name))]
        is_change = observation.status != "final"
        self.has_phase = is_change and bool(find_bronchodilator_phases(observation, observation))
        other_phase_keys = [_OTHER_PHASE_KEYS[key] for key in self.measures if is_change and key in _OTHER_PHASE_KEYS]
        self.other_phase_names = _hash_pairs(self.identifiers, other_phase_keys)

        criterion = entry.condition and entry.condition.identifier
        self.criteria: Criteria = entry.condition.criteria if entry.condition else {}
        self.condition_has_system = bool(criterion and criterion.system)
        identifiers = [hash_parts(criterion.system or source, criterion.value)] if criterion else []
        # A conditional update can change the code.
        self.condition_names = _hash_pairs(identifiers, _MEASURE_KEYS if entry.method == "PUT" else self.measures)
        self.lookup_names = self.names + self.condition_names + self.other_phase_names
        self.lookup_names += filter(None, [self.sender_id_name])


def _hash_pairs(identifiers: list[str], measure_keys: list[str]) -> list[str]:
    """The results of one order can share an identifier, so each name combines an identifier and a measure."""
    return [hash_parts(*pair) for pair in itertools.product(identifiers, measure_keys)]


def match_result(message: ResultMessage, results: ResultsByName) -> StoredResult | None:
    """Return the match in `results`. Senders reuse POST ids, so those need further evidence."""
    if replayed := results.get(message.digest):
        return replayed
    for name, result in ((name, results[name]) for name in message.names if name in results):
        is_same_patient = None in (message.patient_id, result.patient_id) or message.patient_id == result.patient_id
        # A result is moved by retracting it for one patient and sending it for another, in either order.
        if not is_same_patient and (message.is_retraction or result.status in RETRACTED_STATUSES):
            continue
        if name == message.resource_id and message.has_persistent_id:
            return result
        if message.identifiers and result.identifiers and not set(message.identifiers) & set(result.identifiers):
            continue
        is_change = message.status != "final" or message.is_update
        is_same_visit = is_same_patient and result.date in (None, message.date)
        ids_differ = None not in (message.resource_id, result.resource_id) and message.resource_id != result.resource_id
        if name == message.resource_id:
            is_same = is_change or is_same_visit
        elif name == message.full_url_name:
            is_same = not ids_differ and is_same_patient and (is_change or (is_same_visit and result.status != "final"))
        else:
            is_same = is_change or not ids_differ or (is_same_visit and result.status != "final")
        if is_same:
            return result
    return None


def list_observations(record: Record, result: StoredResult) -> list[StoredObservation]:
    """Return the newest version of each value of `result`."""
    ids = {version.id for version in record.observation_versions if version.external_id in result.external_ids.values()}
    return [record.newest_observations[observation_id] for observation_id in ids]


def is_outdated(message: ResultMessage, result: StoredResult) -> bool:
    if (is_older := compare_clocks(message.clocks, result.clocks)) is not None:
        return is_older
    # A deleted result can be recreated, unless the DELETE arrived before the original message.
    if result.status == DELETED and result.external_ids:
        return False
    return _STATUS_RANKS[message.status] < _STATUS_RANKS[result.status]


def meets_criteria(connection: Connection, criteria: Criteria, base_url: str, result: StoredResult) -> bool:
    """Whether `result` meets `criteria`, which have the same meaning as in a search."""

    def get_values(*names: str) -> list[str]:
        return [value for name in names for value in criteria.get(name, ())]

    if any("T" in text for text in get_values("date")):
        raise build_input_error("request.url", "date: a time of day cannot be matched exactly. Give the day")
    references, identifiers = get_values("patient", "subject"), get_values("patient.identifier", "subject.identifier")
    try:
        keys = search.find_patient_keys(connection, references, identifiers, base_url)
        codes, date_range = search.match_codes(get_values("code")), parse_date_range("date", get_values("date"))
    except MalformedRequestError as error:
        raise build_input_error("request.url", str(error).rstrip(".")) from None
    record = find_record(connection, result.patient_id)
    if record is None or (keys is not None and record.key not in keys):
        return False
    has_code = any((item.measure, item.bronchodilator) in codes for item in list_observations(record, result))
    return has_code and (not date_range or date_range.contains_date(result.date))
