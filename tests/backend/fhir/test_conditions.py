"""Conditional creates, updates and deletes, and the order in which a Bundle is processed."""

import pytest

from harness.fhir import (
    FEV1_L,
    FEV1_PCT,
    HOSPITAL,
    PSA,
    build_entry,
    build_observation,
    build_patient,
    get_diagnostics,
    send_invalid_resources,
    send_resources,
)
from tests.support.records import get_observations, get_values, list_patient_ids

CONDITION = "identifier=https://lab.example/results|r1"


@pytest.fixture(autouse=True)
def send_patients(api):
    send_resources(api, build_patient("P1"), build_patient("P2"))


def build_delete(query=CONDITION):
    return {"request": {"method": "DELETE", "url": f"Observation?{query}"}}


def build_put(resource, query=CONDITION):
    return build_entry(resource, "PUT", f"{resource['resourceType']}?{query}")


def build_create(resource, query=CONDITION):
    return {"resource": resource, "request": {"method": "POST", "url": resource["resourceType"], "ifNoneExist": query}}


@pytest.mark.both_databases
def test_every_criterion_of_a_delete_counts(api):
    send_resources(api, build_observation())
    for criterion in ("date=2021-03-02", "date=gt2021", f"code={PSA}", "patient=trj-2", "patient.identifier=P2"):
        [response] = send_resources(api, build_delete(f"{CONDITION}&{criterion}"))
        assert "nothing was deleted" in get_diagnostics(response), criterion
    for criterion in ("value-quantity=5", "date:missing=true", "date=May", "date=", "identifier=r2", "status=final"):
        assert "request.url" in send_invalid_resources(api, build_delete(f"{CONDITION}&{criterion}"))
    for query in ("date=2021-03-01", "identifier=r1", "identifier=https://lab.example/results|"):
        assert "request.url" in send_invalid_resources(api, build_delete(query))
    assert get_values(api) == [130]
    send_resources(api, build_delete(f"{CONDITION}&date=2021-03&code=8302-2&patient=trj-1"))
    assert get_values(api) == []


def test_delete_that_matches_several_results_is_refused(api):
    send_resources(
        api,
        build_observation(2, "L", FEV1_L),
        build_observation(2.2, "L", "20155-8"),
        build_observation(80, "%", FEV1_PCT),
    )
    assert "several results" in send_invalid_resources(api, build_delete())
    send_resources(api, build_delete(f"{CONDITION}&code=20155-8"))
    send_resources(api, build_delete(f"{CONDITION}&code={FEV1_L}"))
    assert get_values(api) == [80]
    send_resources(api, build_delete())
    assert get_values(api) == []


def test_conditional_put_replaces_the_match_or_is_refused(api):
    for resource in (
        build_observation(130, result_id=None),
        build_observation(131, identifier=[]),
        build_observation(132),
        build_observation(2, "L", FEV1_L),
    ):
        send_resources(api, build_put(resource))
        assert get_values(api) == [resource["valueQuantity"]["value"]]
    assert "'date' is not supported" in send_invalid_resources(
        api, build_put(build_observation(result_id=None), "date=2021-03-01")
    )
    assert "does not have" in send_invalid_resources(api, build_put(build_observation(result_id="r2")))
    assert "request.url" in send_invalid_resources(
        api, build_entry(build_observation(result_id=None), "PUT", "Observation")
    )
    conditional = build_put(build_observation())
    conditional["request"]["ifNoneMatch"] = "*"
    assert "ifNoneMatch" in send_invalid_resources(api, conditional)


def test_if_none_exist_creates_an_observation_once(api):
    [created], [repeated], [different] = (
        send_resources(api, build_create(build_observation(value))) for value in (130, 130, 131)
    )
    assert [response["status"] for response in (created, repeated, different)] == ["201 Created", "200 OK", "200 OK"]
    assert (get_diagnostics(repeated), different["location"]) == (
        "",
        created["location"],
    ) and "not stored" in get_diagnostics(different)
    assert "another patient" in send_invalid_resources(api, build_create(build_observation(subject_id="P2")))
    assert "ifNoneExist" in send_invalid_resources(api, build_create(build_observation(result_id="r2"), "code=8302-2"))
    assert (get_values(api), get_values(api, "P2")) == ([130], [])


def test_if_none_exist_leaves_a_patient_unchanged(api):
    condition = f"identifier={HOSPITAL}|P1"
    existing, _ = send_resources(
        api, build_create(build_patient(gender="male", identifier=[]), condition), build_observation()
    )
    assert "not stored" in get_diagnostics(existing)
    assert (list_patient_ids(api), api.get("/patients/P1").json()["sex"], get_values(api)) == (
        ["P1", "P2"],
        None,
        [130],
    )
    assert "another person" in send_invalid_resources(
        api, build_create(build_patient(birthDate="1990-01-01"), condition)
    )


def test_delete_runs_before_post_whatever_the_order_of_entries(api):
    for value in (130, 131, 130, 130):
        send_resources(api, build_observation(value), build_delete())
        assert get_values(api) == [value]
    assert len(api.get(f"/observations/{get_observations(api)[0]['id']}").json()["history"]) == 3
    assert "also deletes" in send_invalid_resources(api, build_put(build_observation(132)), build_delete())


def test_deleted_result_can_be_created_and_deleted_again(api):
    for value in (130, 131):
        send_resources(api, build_put(build_observation(value)))
        assert get_values(api) == [value]
        send_resources(api, build_delete())
        assert get_values(api) == []
