"""Keeps test messages out of real patients' records, and production messages out of simulated ones."""

from trajecta.core.errors import build_input_error
from trajecta.fhir.codes import TEST_DATA_LABEL
from trajecta.fhir.schemas import Resource


def has_test_label(resource: Resource) -> bool:
    return any(label.code == TEST_DATA_LABEL["code"] for label in resource.meta.security)


def require_matching_label(is_test: bool, is_simulated: bool) -> None:
    if is_test and not is_simulated:
        raise build_input_error("meta.security", "marks a test message, but the patient is real")
    if is_simulated and not is_test:
        raise build_input_error(
            "meta.security",
            "does not mark a test message (HTEST in FHIR, T or D in HL7 v2), but the patient with this id is "
            "simulated. For a real patient, an admin must erase this one and release the id. Then send it again",
        )
