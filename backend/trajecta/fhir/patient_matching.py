"""Match a Patient resource or an Observation's subject to a patient. An ambiguous match is rejected."""

import datetime
from collections import defaultdict

from sqlalchemy import Connection, delete, insert, select

from trajecta.core.errors import build_input_error
from trajecta.fhir import codes
from trajecta.fhir.codes import PATIENT_ID_SYSTEM, get_foreign_server, hash_parts, parse_fhir_id, parse_resource_url
from trajecta.fhir.entry_parser import IgnoredEntry, ParsedEntry, list_identifiers
from trajecta.fhir.repository import find_record, find_record_by_hash, hash_identifier
from trajecta.fhir.schemas import Entry, Identifier, Patient, Reference, Resource, parse_date
from trajecta.fhir.search_parameters import parse_condition
from trajecta.fhir.simulated import has_test_label, require_matching_label
from trajecta.fhir.tables import fhir_patient_names as names
from trajecta.patients.tables import patients
from trajecta.records.record import Record


def _is_civil_id(identifier: Identifier) -> bool:
    has_civil_type = any(coding.code in codes.CIVIL_ID_TYPES for coding in identifier.type.coding)
    return has_civil_type or identifier.system in codes.CIVIL_ID_SYSTEMS


def _get_rank(identifier: Identifier) -> tuple[bool, bool, bool]:
    is_record_number = any(coding.code == codes.MEDICAL_RECORD_TYPE for coding in identifier.type.coding)
    return identifier.use == "old", not is_record_number, identifier.use != "usual"


class PatientMatcher:
    """Resolves the Patients and subject references of one Bundle to patient ids."""

    def __init__(self, connection: Connection, source: str, clinic_system: str | None, base_url: str) -> None:
        self.connection, self.source, self.clinic_system, self.base_url = connection, source, clinic_system, base_url
        # The systems whose values are Trajecta's patient ids.
        self.local_systems = {PATIENT_ID_SYSTEM, clinic_system or PATIENT_ID_SYSTEM}
        # Patient ids by fullUrl or hashed name. None marks a rejected entry.
        self.bundle_patients: dict[str, set[str | None]] = defaultdict(set)
        self.new_names: dict[str, tuple[str, Identifier | None]] = {}
        self.stored_names: dict[str, int] = {}  # the patient keys of the identifiers that were found
        self.resolved: dict[str, str] = {}
        # The identifier systems that this Bundle gives for each patient id.
        self.systems: dict[str, set[str | None]] = defaultdict(set)
        # By patient id: the identifier system and birth date of its first use in this Bundle.
        self.first_use_by_id: dict[str, tuple[str, datetime.date | None]] = {}
        self.matched_ids: set[str] = set()  # of this Bundle's Patients
        self.simulated_by_id: dict[str, bool] = {}

    def match_patient(self, parsed: ParsedEntry, patient: Patient) -> tuple[str, Record | None]:
        """Return the patient id, and the record if it exists."""
        identifiers = self._rank_identifiers(patient)
        birth_date = parse_date(patient.birth_date)
        matches = [(item, record) for item in identifiers if (record := self._find_by_known_identifier(item))]
        if len({record.key for item, record in matches if item.use != "old"}) > 1:
            reason = "has values that belong to different records. If they are one patient, merge"
            raise build_input_error("identifier", reason)
        record = matches[0][1] if matches else None
        by_id = self._find_by_resource_id(parsed, patient, record)
        # The id of a POST may be reused for another patient; the id of a PUT is persistent.
        if by_id and (parsed.is_update or not identifiers):
            record = record or (find_record(self.connection, identifiers[0].value) if identifiers else None)
            if record and record.key != by_id.key:
                reason = "belongs to another record than the resource's id. If they are one, merge"
                raise build_input_error("identifier", reason)
            is_confirmed = record or (parsed.is_update and not identifiers)
            if not is_confirmed and patient.birth_date and by_id.details.birth_date:
                _require_same_birth_date(by_id.patient_id, birth_date, by_id.details.birth_date)
            record = by_id
        patient_id = record.patient_id if record else identifiers[0].value if identifiers else patient.id
        if not patient_id:
            raise build_input_error("identifier", "is missing, and so is the id")
        primary = identifiers[0] if identifiers else None
        if record is None:
            record = find_record(self.connection, patient_id)
            patient_id = record.patient_id if record else patient_id
            self._require_no_id_collision(patient_id, primary, birth_date, record)
        self._add_names(parsed, patient, patient_id, primary)
        is_test = has_test_label(patient)
        is_simulated = bool(record.details.simulated) if record else self.simulated_by_id.get(patient_id, is_test)
        require_matching_label(is_test, is_simulated)
        self.simulated_by_id[patient_id] = is_simulated
        self.matched_ids.add(patient_id)
        return patient_id, record

    def _find_by_resource_id(self, parsed: ParsedEntry, patient: Patient, identified: Record | None) -> Record | None:
        """Another Trajecta instance has the same id format, so a local id needs a PUT that also matches the record."""
        if not patient.id:
            return None
        if not self._targets_local_id(parsed):
            return self._find_by_names(self._get_id_names(patient.id, parsed.server))
        record, birth_date = find_record(self.connection, parse_fhir_id(patient.id)), parse_date(patient.birth_date)
        has_same_birth_date = record and birth_date and birth_date == record.details.birth_date
        if record and (identified or (has_same_birth_date and not patient.identifier)):
            return record
        reason = f"{patient.id} is reserved for Trajecta's own Patient, which this does not match. Use POST"
        raise build_input_error("id", reason)

    @staticmethod
    def _targets_local_id(parsed: ParsedEntry) -> bool:
        return parsed.is_update and not parsed.server and parse_fhir_id(parsed.resource.id) is not None

    def is_known(self, identifier: Identifier) -> bool:
        """Whether a search for `identifier` finds a stored Patient or an earlier entry."""
        is_in_bundle = hash_identifier(identifier.system, identifier.value) in self.bundle_patients
        return is_in_bundle or self._find_by_known_identifier(identifier) is not None

    def find_patient_id(self, identifiers: list[Identifier]) -> str | None:
        """Return the stored patient that the most authoritative of `identifiers` names."""
        ranked = self._rank_identifiers(Patient(identifier=identifiers))
        known = next(filter(None, map(self._find_by_known_identifier, ranked)), None)
        return known.patient_id if known else next(iter(self._resolve_identifier(ranked[0]) if ranked else ()), None)

    def mark_rejected(self, entry: Entry, parsed: ParsedEntry | IgnoredEntry | None) -> None:
        """Mark a Patient entry as rejected, so that its Observations, which may be another person's, are too."""
        identifiers = list_identifiers(parsed.resource) if isinstance(parsed, ParsedEntry) else []
        resource_id, server = (entry.resource or {}).get("id"), get_foreign_server(entry.full_url, self.base_url)
        for key in self._list_lookup_keys(entry.full_url, resource_id, server, identifiers):
            self.bundle_patients[key].add(None)

    def resolve_subject(self, subject: Reference | None, entry_server: str | None) -> str:
        """Return the patient id of `subject`. A relative reference is resolved against `entry_server`."""
        if subject is None or not (subject.reference or subject.identifier):
            raise build_input_error("subject", "is missing, so the result belongs to no patient")
        if (cache_key := repr((subject, entry_server))) not in self.resolved:
            self.resolved[cache_key] = self._resolve_uncached(subject, entry_server)
        return self.resolved[cache_key]

    def check_test_label(
        self, resource: Resource, subject: Reference | None, subject_id: str | None, changed_id: str
    ) -> None:
        """Raise InvalidInputError if `resource` would put test data in a real record `changed_id`, or the reverse.

        A resource with no label has that of its subject, if this is in the Bundle or is named by Trajecta's own id.
        """
        is_test = has_test_label(resource)
        if not is_test:
            if subject is None or subject_id is None:
                return  # a withdrawal, which may be a DELETE with no resource to label
            is_local = parse_fhir_id((subject.reference or "").rpartition("/")[2]) is not None
            is_test = (is_local or subject_id in self.matched_ids) and self._is_simulated(subject_id)
        require_matching_label(is_test, self._is_simulated(changed_id))

    def _is_simulated(self, patient_id: str) -> bool:
        if patient_id not in self.simulated_by_id:
            record = find_record(self.connection, patient_id)
            self.simulated_by_id[patient_id] = bool(record and record.details.simulated)
        return self.simulated_by_id[patient_id]

    def _resolve_uncached(self, subject: Reference, entry_server: str | None) -> str:
        reference, identifier = subject.reference or "", subject.identifier
        url = parse_resource_url(reference)
        if subject.type not in codes.PATIENT_REFERENCE_TYPES or (url and url.resource_type != "Patient"):
            raise build_input_error("subject", "is not a Patient")
        if reference.startswith("#"):
            raise build_input_error("subject", "is a contained resource. Send the Patient as an entry of the Bundle")
        candidates = self._resolve_reference(reference, entry_server) if reference else set()
        is_foreign = not candidates and get_foreign_server(reference, self.base_url)
        # An unknown identifier from another server may belong to a different patient here.
        if identifier and identifier.value and not (is_foreign and not self.is_known(identifier)):
            identified = self._resolve_identifier(identifier)
            contradicted = (item for item in candidates if self._has_identifier_system(item, identifier.system))
            if candidates and (candidates.isdisjoint(identified) if identified else any(contradicted)):
                raise build_input_error("subject", "has a reference and an identifier that name different patients")
            candidates = identified or candidates
        if len(candidates) > 1:
            reason = "is ambiguous: it is this sender's id of one patient, and Trajecta's of another"
            raise build_input_error("subject", reason)
        if not candidates:
            cause = "is on another server, and " if is_foreign else ""
            advice = f"Send the Patient too, or refer to Patient?identifier={PATIENT_ID_SYSTEM}|PATIENT_ID"
            raise build_input_error("subject", f"{cause}is no Patient of this Bundle or of an earlier one. {advice}")
        return candidates.pop()

    def _resolve_reference(self, reference: str, entry_server: str | None) -> set[str]:
        resource_type, _, query = reference.partition("?")
        if resource_type == "Patient" and query:
            return self._resolve_identifier(parse_condition(query, "subject").identifier)
        url = parse_resource_url(reference)
        resource_id = url.resource_id if url else reference.removeprefix("urn:uuid:")
        server = None if url is None else get_foreign_server(reference, self.base_url) if url.server else entry_server
        names = self._get_id_names(resource_id, server, requires_server=server != entry_server)
        if patient_id := self._find_in_bundle([reference, *names]):
            return {patient_id}
        local_record = None if server else find_record(self.connection, parse_fhir_id(resource_id))
        sender_record = None if local_record and url and url.server else self._find_by_names(names)
        return {record.patient_id for record in (local_record, sender_record) if record}

    def _resolve_identifier(self, identifier: Identifier) -> set[str]:
        if patient_id := self._find_in_bundle([hash_identifier(identifier.system, identifier.value)]):
            return {patient_id}
        if record := self._find_by_known_identifier(identifier):
            return {record.patient_id}
        record = find_record(self.connection, identifier.value)
        if record is None or (identifier.system and self.clinic_system) or _is_civil_id(identifier):
            return set()
        return set() if self._may_be_id_collision(identifier, record) else {record.patient_id}

    def _find_in_bundle(self, keys: list[str]) -> str | None:
        for key in keys:
            if key in self.bundle_patients:
                patient_id, *others = self.bundle_patients[key]
                if patient_id is None or others:
                    raise build_input_error("subject", "is a Patient that was refused, or fits several in this Bundle")
                return patient_id
        return None

    def _has_identifier_system(self, patient_id: str, system: str | None) -> bool:
        if system is None:
            return False
        if system in self.local_systems | self.systems[patient_id]:
            return True
        query = select(names.c.name).join(patients).where(patients.c.patient_id == patient_id, names.c.system == system)
        return self.connection.scalar(query.limit(1)) is not None

    def _get_id_names(self, resource_id: str, server: str | None, requires_server: bool = False) -> list[str]:
        """Return the hashed names for a sender's `resource_id`, most specific first. An id is scoped to `server`."""
        bare_name, marker, server_name = self._hash_id(resource_id, server)
        if server is None:
            return [bare_name]
        if requires_server or marker in self.bundle_patients or find_record_by_hash(self.connection, marker):
            return [server_name]
        return [server_name, bare_name]

    def _hash_id(self, resource_id: str, server: str | None) -> tuple[str, str, str]:
        """Return the hash of `resource_id`, a marker that it was sent with a server, and its hash with `server`."""
        parts = self.source, resource_id
        return hash_parts("id", *parts), hash_parts("id with server", *parts), hash_parts("id", *parts, server)

    def _list_lookup_keys(
        self, full_url: str | None, resource_id: str | None, server: str | None, identifiers: list[Identifier]
    ) -> list[str]:
        keys = [full_url, *(hash_identifier(item.system, item.value) for item in identifiers)]
        return [*filter(None, keys), *self._list_id_names(full_url, resource_id, server)]

    def _list_id_names(self, full_url: str | None, resource_id: str | None, server: str | None) -> tuple[str, ...]:
        """Return the hashed names under which a Patient's id is stored."""
        if not resource_id and (url := parse_resource_url(full_url)):
            resource_id = url.resource_id
        return self._hash_id(resource_id, server)[: 3 if server else 1] if resource_id else ()

    def save_names(self, keys: dict[str, int]) -> None:
        for name, (patient_id, item) in self.new_names.items():
            if self.stored_names.get(name) == keys[patient_id]:
                continue
            identifier = {"system": item and item.system, "value": item and item.value}
            self.connection.execute(delete(names).where(names.c.name == name))
            self.connection.execute(insert(names), {"name": name, "patient": keys[patient_id], **identifier})

    def _rank_identifiers(self, patient: Patient) -> list[Identifier]:
        identifiers = list_identifiers(patient)
        if local := [item for item in identifiers if item.system in self.local_systems]:
            return local
        if self.clinic_system:
            raise build_input_error("identifier", f"has none of the system {self.clinic_system}")
        return sorted((item for item in identifiers if not _is_civil_id(item)), key=_get_rank)

    def _find_by_names(self, id_names: list[str]) -> Record | None:
        return next((record for name in id_names if (record := find_record_by_hash(self.connection, name))), None)

    def _find_by_known_identifier(self, identifier: Identifier) -> Record | None:
        if identifier.system in self.local_systems:
            return find_record(self.connection, identifier.value)
        name = hash_identifier(identifier.system, identifier.value)
        if record := find_record_by_hash(self.connection, name):
            self.stored_names[name] = record.key
        return record

    def _may_be_id_collision(self, identifier: Identifier, record: Record) -> bool:
        """Whether `record` has an identifier of another system: two hospitals can assign one number to two people."""
        query = select(names.c.name).where(names.c.patient == record.key, names.c.system != identifier.system)
        return identifier.system is not None and self.connection.scalar(query.limit(1)) is not None

    def _require_no_id_collision(
        self, patient_id: str, primary: Identifier | None, birth_date: datetime.date | None, record: Record | None
    ) -> None:
        """Compare birth dates if only `patient_id` links the Patient to `record` or to an earlier entry."""
        if record and (primary is None or self._may_be_id_collision(primary, record)):
            _require_same_birth_date(patient_id, birth_date, record.details.birth_date, is_required=primary is not None)
        if primary and primary.system and primary.system not in self.local_systems:
            system, first_birth_date = self.first_use_by_id.setdefault(patient_id, (primary.system, birth_date))
            if system != primary.system:
                _require_same_birth_date(patient_id, birth_date, first_birth_date, is_required=True)

    def _add_names(self, parsed: ParsedEntry, patient: Patient, patient_id: str, primary: Identifier | None) -> None:
        for key in self._list_lookup_keys(parsed.full_url, patient.id, parsed.server, list_identifiers(patient)):
            self.bundle_patients[key].add(patient_id)
        self.systems[patient_id].update(item.system for item in list_identifiers(patient))
        if not self._targets_local_id(parsed):
            id_names = self._list_id_names(parsed.full_url, patient.id, parsed.server)
            self.new_names |= dict.fromkeys(id_names, (patient_id, None))
        if primary and primary.system not in (None, PATIENT_ID_SYSTEM):
            self.new_names[hash_identifier(primary.system, primary.value)] = patient_id, primary


def _require_same_birth_date(
    patient_id: str, birth_date: datetime.date | None, expected: datetime.date | None, is_required: bool = False
) -> None:
    if birth_date != expected or (is_required and birth_date is None):
        cause = "the birth dates differ" if birth_date != expected else "neither has a birth date"
        raise build_input_error("identifier", f"does not show that this is the known patient {patient_id}, and {cause}")
