"""FHIR search with keyset pagination. Patients are scanned in key order, so writes cannot shift a cursor."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from fastapi import Request
from sqlalchemy import ColumnElement, Connection, exists, func, select

from trajecta.catalogue import MEASURES
from trajecta.core.declarations import Bronchodilator
from trajecta.fhir import repository, resources
from trajecta.fhir.codes import (
    LOINC,
    MEASURE_SYSTEM,
    PATIENT_ID_SYSTEM,
    get_foreign_server,
    parse_fhir_id,
    parse_part_id,
)
from trajecta.fhir.repository import find_record, find_record_by_hash, get_clinic_system, hash_identifier
from trajecta.fhir.schemas import ObservationSearch, Search, StatementSearch
from trajecta.fhir.search_parameters import DateRange, Token, parse_alternatives, parse_date_range, parse_tokens
from trajecta.fhir.statements.resources import WITHDRAWN, ServedResource, iterate_resources
from trajecta.fhir.tables import fhir_patient_names as names
from trajecta.patients.read_tracking import record_reads, track_reads
from trajecta.patients.repository import PATIENT_EXISTS, RECORD_BATCH_SIZE, load_records
from trajecta.patients.search import iter_keys_with_measures
from trajecta.patients.tables import events, observations, patient_fields, patients, visits
from trajecta.records.record import VISIBLE_STATUSES, Observation, Record
from trajecta.web.operation_outcome import Json, build_element
from trajecta.web.pagination import build_request_url
from trajecta_models.history import DAYS_PER_YEAR

SortKey = tuple[int, ...]


class SearchMatch(NamedTuple):
    sort_key: SortKey
    build_resource: Callable[[], Json]  # called only for the returned page


MatchFinder = Callable[[SortKey], Iterator[SearchMatch]]  # yields the matches after a sort key


def iterate_record_batches(
    connection: Connection, keys: Iterable[int] | None, first_key: int, *conditions: ColumnElement[bool]
) -> Iterator[list[Record]]:
    """Yield records from `first_key` in growing batches, since most pages need few. `keys` of None means all."""
    query = select(patients.c.key).where(*conditions).order_by(patients.c.key)
    keys = sorted(keys) if isinstance(keys, set) else keys
    remaining = None if keys is None else (key for key in keys if key >= first_key)
    size, start = 8, first_key
    while True:
        if remaining is None:
            scanned_keys = matched_keys = connection.scalars(query.where(patients.c.key >= start).limit(size)).all()
        else:
            scanned_keys = matched_keys = list(itertools.islice(remaining, size))
            if conditions:
                matched_keys = connection.scalars(query.where(patients.c.key.in_(scanned_keys))).all()
        yield [record for record in load_records(connection, matched_keys) if record.revision]
        if len(scanned_keys) < size:
            return
        start, size = scanned_keys[-1] + 1, min(2 * size, RECORD_BATCH_SIZE)


def _intersect_all(key_sets: Sequence[set[int]]) -> set[int] | None:
    return set.intersection(*key_sets) if key_sets else None


def find_patient_keys(
    connection: Connection, references: Sequence[str], identifiers: Sequence[str], base_url: str
) -> set[int] | None:
    """Return the keys of the patients that meet every condition, or None if there is no condition."""
    key_sets = []
    for text in references:
        local = (reference for reference in parse_alternatives(text) if not get_foreign_server(reference, base_url))
        numbers = (parse_fhir_id(reference.rpartition("Patient/")[2]) for reference in local)
        key_sets.append({record.key for key in numbers if (record := find_record(connection, key))})
    for text in identifiers:
        key_sets.append({key for token in parse_tokens(text) for key in _find_by_token(connection, token)})
    return _intersect_all(key_sets)


def _find_by_token(connection: Connection, token: Token) -> list[int]:
    is_local = token.system in (None, PATIENT_ID_SYSTEM, get_clinic_system(connection))
    if not token.code:
        if token.system is None or not token.system.isprintable():
            return []
        by_system = select(names.c.patient).where(names.c.system == token.system)
        return list(connection.scalars(select(patients.c.key).where(PATIENT_EXISTS) if is_local else by_system))
    if not is_local:
        record = find_record_by_hash(connection, hash_identifier(token.system, token.code))
        return [record.key] if record else []
    record = find_record(connection, token.code)
    keys = [record.key] if record else []
    if token.system is None and token.code.isprintable():
        keys += connection.scalars(select(names.c.patient).where(names.c.value == token.code))
    return keys


def search_patients(
    connection: Connection, keys: set[int] | None, genders: Sequence[str], birth_range: DateRange | None, after: SortKey
) -> Iterator[SearchMatch]:
    gender_sets = [{token.code for token in parse_tokens(text)} for text in genders]
    # Here and for Observations, the SQL is only a prefilter. The loaded record decides the match.
    has_field = exists().where(patient_fields.c.patient == patients.c.key)
    prefilters = [has_field.where(patient_fields.c.value.in_(allowed & {"female", "male"})) for allowed in gender_sets]
    if birth_range:
        in_range = patient_fields.c.value.between(birth_range.first.isoformat(), birth_range.last.isoformat())
        prefilters.append(has_field.where(patient_fields.c.name == "birth_date", in_range))
    for records in iterate_record_batches(connection, keys, after[0] + 1 if after else 0, *prefilters):
        identifiers = repository.load_sender_identifiers(connection, [record.key for record in records])
        for record in records:
            has_birth_date = not birth_range or birth_range.contains_date(record.details.birth_date)
            if has_birth_date and all(record.details.sex in allowed for allowed in gender_sets):
                resource = resources.build_patient(record, identifiers[record.key], get_clinic_system(connection))
                yield SearchMatch((record.key,), resource.copy)


def count_patients(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(patients).where(PATIENT_EXISTS)).scalar_one()


def match_codes(codes: Sequence[str]) -> set[tuple[str, Bronchodilator | None]]:
    """Return the pairs of measure and bronchodilator qualifier that meet every `code` parameter."""
    return _match_tokens([parse_tokens(text) for text in codes])


def _match_tokens(conditions: list[list[Token]]) -> set[tuple[str, Bronchodilator | None]]:
    def has_code(name: str, phase: Bronchodilator | None, token: Token) -> bool:
        loinc = resources.get_loinc_codes(MEASURES[name], phase)
        return token.matches_code(MEASURE_SYSTEM, name) or any(token.matches_code(LOINC, code) for code in loinc)

    phases: tuple[Bronchodilator | None, ...] = (None, "pre", "post")
    pairs = itertools.product(MEASURES, phases)
    return {pair for pair in pairs if all(any(has_code(*pair, token) for token in tokens) for tokens in conditions)}


class StatementFilter:
    """Selects the resources that are derived from events, patient fields and programmes."""

    def __init__(self, resource_type: str, query: StatementSearch | ObservationSearch) -> None:
        self.resource_type, self.date_range = resource_type, parse_date_range("date", query.date)
        self.ids = [set(parse_alternatives(text)) for text in query.ids]
        self.codes = [parse_tokens(text) for text in query.code]
        self.statuses = [{token.code for token in parse_tokens(text)} for text in query.status]

    def get_owner_keys(self) -> set[int]:
        return {parsed[0] for ids in self.ids for item in ids if (parsed := parse_part_id(item))}

    def iterate_matches(self, record: Record) -> Iterator[ServedResource]:
        for item in iterate_resources(record):
            codings = [(coding["system"], coding["code"]) for coding in item.codings]
            if (
                item.resource["resourceType"] == self.resource_type
                and all(item.resource["id"] in ids for ids in self.ids)
                and all(item.status in allowed for allowed in self.statuses)
                and (item.status != WITHDRAWN or self.statuses or self.ids)
                and (not self.date_range or self.date_range.contains_date(item.date))
                and all(any(token.matches_code(*pair) for token in tokens for pair in codings) for tokens in self.codes)
            ):
                yield item


def search_statements(
    connection: Connection, keys: set[int] | None, search: StatementFilter, after: SortKey
) -> Iterator[SearchMatch]:
    if search.ids:
        keys = search.get_owner_keys() if keys is None else keys & search.get_owner_keys()
    for record in itertools.chain.from_iterable(iterate_record_batches(connection, keys, after[0] if after else 0)):
        for item in sorted(search.iterate_matches(record), key=lambda item: -item.sort_index):
            if (sort_key := (record.key, -item.sort_index)) > after:
                yield SearchMatch(sort_key, item.resource.copy)


def search_everything(connection: Connection, record: Record, after: SortKey) -> Iterator[SearchMatch]:
    """Yield the Patient, then the rest of the record without what was withdrawn."""
    identifiers = repository.load_sender_identifiers(connection, [record.key])[record.key]
    patient = resources.build_patient(record, identifiers, get_clinic_system(connection))
    matches = [SearchMatch((record.key, 0), patient.copy)]
    served = (item for item in iterate_resources(record) if item.status != WITHDRAWN)
    matches += [SearchMatch((record.key, 1, -item.sort_index), item.resource.copy) for item in served]
    for item in record.observations:
        matches.append(
            SearchMatch((record.key, 2, item.id), functools.partial(resources.build_observation, record, item))
        )
    return (match for match in sorted(matches, key=lambda match: match.sort_key) if match.sort_key > after)


def find_resource(connection: Connection, resource_type: str, resource_id: str) -> Json | None:
    """Return a Patient, an Observation, or a resource that is derived from an event, a field or a programme."""
    if parsed := parse_part_id(resource_id):
        record = find_record(connection, parsed[0])
        served = (item.resource for item in (iterate_resources(record) if record else ()))
        return next(
            (item for item in served if (item["resourceType"], item["id"]) == (resource_type, resource_id)), None
        )
    key = parse_fhir_id(resource_id) or 0
    if resource_type == "Observation":
        match = repository.find_observation(connection, key)
        return match and resources.build_observation(*match)
    if resource_type != "Patient" or (record := find_record(connection, key)) is None:
        return None
    if record.key != key:
        return resources.build_merged_patient(key, record)
    identifiers = repository.load_sender_identifiers(connection, [key])[key]
    return resources.build_patient(record, identifiers, get_clinic_system(connection))


class ObservationFilter:
    def __init__(self, query: ObservationSearch) -> None:
        self.ids = _intersect_all([{parse_fhir_id(item) or 0 for item in parse_alternatives(ids)} for ids in query.ids])
        self.codes, self.statements = match_codes(query.code), StatementFilter("Observation", query)
        # A search for measures' codes alone matches no event or patient field.
        tokens = [token for text in query.code for token in parse_tokens(text)]
        self.is_for_values = bool(tokens) and all(token.code and _match_tokens([[token]]) for token in tokens)
        self.date_range = parse_date_range("date", query.date)
        self.statuses = [{token.code for token in parse_tokens(text)} for text in query.status]
        self.date_order = {"date": 1, "-date": -1, None: 0}[query.sort]  # 0 is insertion order


def search_observations(
    connection: Connection, keys: set[int] | None, search: ObservationFilter, after: SortKey
) -> Iterator[SearchMatch]:
    if search.ids is not None:
        owners = set(connection.scalars(select(observations.c.patient).where(observations.c.version.in_(search.ids))))
        owners |= search.statements.get_owner_keys()
        keys = owners if keys is None else keys & owners
    first_key = after[0] if after else 0
    candidates: Iterable[int] | None = keys
    if keys is None and search.is_for_values and (measures := {name for name, _ in search.codes}) != MEASURES.keys():
        candidates = iter_keys_with_measures(connection, measures, first_key - 1)
    prefilters, has_event = [], exists().where(events.c.patient == patients.c.key)
    if search.date_range:
        has_visit = exists().where(visits.c.patient == patients.c.key, visits.c.date.between(*search.date_range))
        prefilters.append(has_visit | has_event.where(events.c.start_date.between(*search.date_range)))
    if any("final" not in item for item in search.statuses):
        is_changed = observations.c.first_version.is_not(None) | observations.c.status.not_in(VISIBLE_STATUSES)
        has_changed_value = exists().where(observations.c.patient == patients.c.key, is_changed)
        prefilters.append(has_changed_value | has_event.where(events.c.status == "withdrawn"))
    for record in itertools.chain.from_iterable(iterate_record_batches(connection, candidates, first_key, *prefilters)):
        matched = (item for item in record.newest_observations.values() if _matches_filter(record, item, search))
        build = functools.partial(functools.partial, resources.build_observation, record)
        matches = [SearchMatch(_get_sort_key(record, item, search.date_order), build(item)) for item in matched]
        for served in () if search.is_for_values else search.statements.iterate_matches(record):
            day = served.date.toordinal() if served.date else 0
            matches.append(SearchMatch((record.key, search.date_order * day, served.sort_index), served.resource.copy))
        yield from (match for match in sorted(matches, key=lambda match: match.sort_key) if match.sort_key > after)


def _matches_filter(record: Record, observation: Observation, search: ObservationFilter) -> bool:
    if (observation.measure, observation.bronchodilator) not in search.codes:
        return False
    if search.date_range and not search.date_range.contains_date(observation.time.date):
        return False
    if search.ids is not None and observation.id not in search.ids:
        return False
    if not search.statuses:
        return observation.status in VISIBLE_STATUSES or search.ids is not None
    return all(resources.get_observation_status(record, observation) in allowed for allowed in search.statuses)


def _get_sort_key(record: Record, observation: Observation, date_order: int) -> SortKey:
    date, age, since_surgery = observation.time
    day = date.toordinal() if date else round(DAYS_PER_YEAR * (age if age is not None else since_surgery or 0))
    return record.key, date_order * day, observation.id


def get_base_url(request: Request) -> str:
    return f"{request.base_url}fhir"


def build_searchset(
    request: Request, search: Search, find_matches: MatchFinder, is_small: bool, total: int | None = None
) -> Json:
    """Return one page as a Bundle. Counting is slow, so the total needs `is_small` or an explicit request."""
    after = tuple(map(int, search.cursor.split("_"))) if search.cursor else ()
    # Audit only the returned patients, not all that were scanned.
    with track_reads():
        results = list(itertools.islice(find_matches(after), search.size + 1))
        if not after and len(results) <= search.size:
            total = len(results)
        elif total is None and (is_small or search.asks_for_total):
            total = sum(1 for _ in find_matches(()))
    page = results[: search.size]
    record_reads(match.sort_key[0] for match in page)
    links = [{"relation": "self", "url": build_request_url(request)}]
    if page and len(results) > len(page):
        cursor = "_".join(map(str, page[-1].sort_key))
        links.append({"relation": "next", "url": build_request_url(request, _cursor=cursor)})
    base, items = get_base_url(request), [match.build_resource() for match in page]
    by_url = ((f"{base}/{item['resourceType']}/{item['id']}", item) for item in items)
    entries = [{"fullUrl": url, "resource": item, "search": {"mode": "match"}} for url, item in by_url]
    return build_element(resourceType="Bundle", type="searchset", total=total, link=links, entry=entries)
