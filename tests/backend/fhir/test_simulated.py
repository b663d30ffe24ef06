"""Test data and production data stay apart, on every write interface."""

import pytest

from harness.fhir import (
    build_condition,
    build_observation,
    build_patient,
    send_invalid_resources,
    send_resources,
)
from tests.support.files import upload_file
from tests.support.records import get_values
from trajecta.fhir.codes import TEST_DATA_LABEL

LABEL = {"meta": {"security": [TEST_DATA_LABEL]}}
VISIT = {"date": "2022-03-01", "height_cm": 136}


@pytest.fixture(autouse=True)
def patients(api):
    """P1 is simulated, and P2 is real."""
    send_resources(api, build_patient(**LABEL), build_observation())
    send_resources(api, build_patient("P2"), build_observation(131, subject_id="P2", result_id="r2"))


def test_fhir_resource_needs_the_label_of_its_patient(api):
    result = {"value": 140, "date": "2023-03-01", "result_id": "r3"}
    for resources, expected in (
        ([build_patient(), build_observation(**result)], "is simulated"),
        ([build_observation(**result)], "is simulated"),
        ([build_condition()], "is simulated"),
        ([build_patient("P3", **LABEL), build_patient("P3")], "is simulated"),
        ([build_patient("P2", **LABEL)], "is real"),
        ([build_observation(subject_id="P2", **result, **LABEL)], "is real"),
        ([build_condition(subject_id="P2", **LABEL)], "is real"),
        ([build_observation(result_id="r2", status="corrected", **LABEL)], "is real"),
    ):
        assert expected in send_invalid_resources(api, *resources), resources
    send_resources(api, build_patient(), build_observation(**result), build_condition(), kind="batch")
    assert (get_values(api, "P1"), get_values(api, "P2")) == ([130], [131])
    local_subject = {"reference": f"Patient/trj-{api.get('/patients/P1').json()['id']}"}
    send_resources(api, build_observation(**result, **LABEL))
    send_resources(api, build_observation(145, date="2024-03-01", result_id="r4", subject=local_subject))
    assert get_values(api, "P1") == [130, 140, 145]


def test_rest_files_and_merges_do_not_mix_them(api):
    assert "a test message created" in api.post("/patients/P1/visits", json=VISIT).text
    assert "is real" in api.post("/patients/P2/visits", json=VISIT | {"simulated": True}).text
    preview = str(upload_file(api, "patient_id,date,height_cm,simulated\nP1,2022-03-01,136,\nP2,2022-03-01,136,yes\n"))
    assert "a test message created" in preview and "is real" in preview
    assert api.post("/patients/P2/merges", json={"duplicate_id": "P1", "reason": "Same"}).status_code == 409
    api.post("/patients/P1/visits", json=VISIT | {"simulated": True}).raise_for_status()
    assert (get_values(api, "P1"), get_values(api, "P2")) == ([130, 136], [131])
