"""A FHIR message never changes or adds to the wrong patient."""

import datetime

import pytest

from harness.fhir import (
    HOSPITAL,
    PSA,
    SERVER,
    build_entry,
    build_observation,
    build_patient,
    get_diagnostics,
    send_invalid_resources,
    send_resources,
)
from tests.support.records import add_visit, get_values, list_patient_ids

LOCAL_SYSTEM = "urn:trajecta:patient-id"
OTHER_SERVER = "https://other.example/fhir"
FOREIGN_IDENTIFIER = {"system": LOCAL_SYSTEM, "value": "X9"}
FOREIGN_PATIENT = {"resourceType": "Patient", "id": "trj-1", "identifier": [FOREIGN_IDENTIFIER]}
FOREIGN_SUBJECT = {"reference": "Patient/trj-1", "identifier": FOREIGN_IDENTIFIER}


@pytest.fixture(autouse=True)
def add_local_patient(api):
    """The Patient trj-1, with the Observation trj-1."""
    add_visit(api, "LOCAL", date="2021-03-01", height_cm=120)


def get_death_dates(api):
    return [item["date"] for item in api.get("/patients/P1/events").json()["items"] if item["kind"] == "death"]


def test_posted_foreign_ids_are_not_treated_as_local(api):
    send_resources(api, FOREIGN_PATIENT, build_observation(150, subject={"reference": "Patient/trj-1"}))
    send_resources(api, build_observation(151, result_id=None, id="trj-1", status="corrected", subject=FOREIGN_SUBJECT))
    assert (get_values(api, "LOCAL"), get_values(api, "X9")) == ([120], [150, 151])
    assert "ambiguous" in send_invalid_resources(
        api, build_observation(152, result_id="r2", subject={"reference": "Patient/trj-1"})
    )
    assert "ambiguous" in send_invalid_resources(api, {"request": {"method": "DELETE", "url": "Observation/trj-1"}})
    send_resources(api, build_observation(121, result_id="r3", subject={"reference": f"{SERVER}/fhir/Patient/trj-1"}))
    assert get_values(api, "LOCAL") == [120, 121]


def test_posted_patient_with_only_a_local_id_is_new(api):
    send_resources(
        api, {"resourceType": "Patient", "id": "trj-1"}, build_observation(150, subject={"reference": "Patient/trj-1"})
    )
    assert (get_values(api, "LOCAL"), get_values(api, "trj-1")) == ([120], [150])


def test_put_with_a_local_id_must_match_the_resource(api):
    assert "reserved" in send_invalid_resources(api, build_entry(FOREIGN_PATIENT, "PUT"))
    assert "different patients" in send_invalid_resources(api, build_observation(subject=FOREIGN_SUBJECT))
    foreign_retraction = build_observation(id="trj-1", status="entered-in-error", subject=FOREIGN_SUBJECT)
    assert "different patients" in send_invalid_resources(api, build_entry(foreign_retraction, "PUT"))
    assert "another patient" in send_invalid_resources(
        api, build_patient(), build_entry(build_observation(id="trj-1"), "PUT")
    )
    send_resources(
        api,
        build_entry(FOREIGN_PATIENT, "PUT", fullUrl=f"{OTHER_SERVER}/Patient/trj-1"),
        build_entry(
            build_observation(150, id="trj-1", subject=FOREIGN_SUBJECT),
            "PUT",
            fullUrl=f"{OTHER_SERVER}/Observation/trj-1",
        ),
    )
    assert (get_values(api, "LOCAL"), get_values(api, "X9")) == ([120], [150])
    send_resources(api, build_entry(api.get(f"{SERVER}/fhir/Patient/trj-1").json() | {"gender": "male"}, "PUT"))
    assert api.get("/patients/LOCAL").json()["sex"] == "male"


@pytest.mark.parametrize("is_in_bundle", [False, True])
def test_ambiguous_subjects_are_rejected_with_the_cause(api, is_in_bundle):
    patients = [build_entry(build_patient(), fullUrl="https://ehr.example/fhir/Patient/ehr-P1"), build_patient("P2")]
    send_resources(api, *patients)
    cases = [
        ({"reference": f"{OTHER_SERVER}/Patient/trj-1"}, "another server"),
        ({"reference": f"{OTHER_SERVER}/Patient/ehr-P1"}, "another server"),
        ({"reference": f"{OTHER_SERVER}/Patient/ehr-P2"}, "another server"),
        ({"reference": f"{OTHER_SERVER}/Patient/7", "identifier": {"value": "P1"}}, "another server"),
        ({"reference": "Patient/ehr-P1", "identifier": {"system": HOSPITAL, "value": "P2"}}, "different patients"),
        ({"reference": "Patient/ehr-P1", "identifier": {"system": HOSPITAL, "value": "P3"}}, "different patients"),
        ({"reference": "Device/1", "identifier": {"value": "P1"}}, "is not a Patient"),
        ({"type": "Group", "identifier": {"value": "P1"}}, "is not a Patient"),
        ({"reference": "#mother", "identifier": {"value": "P1"}}, "contained"),
        ({"reference": f"Patient?identifier={HOSPITAL}|P1&birthdate=1950"}, "'birthdate' is not supported"),
        ({"reference": f"Patient?identifier={HOSPITAL}|P1,{HOSPITAL}|P2"}, "exactly one"),
    ]
    entries = [(build_observation(subject=subject), cause) for subject, cause in cases]
    entries.append((build_entry(build_observation(), fullUrl=f"{OTHER_SERVER}/Observation/1"), "is no Patient"))
    responses = send_resources(api, *(item for item, _ in entries), *patients * is_in_bundle, kind="batch")
    for (sent, cause), response in zip(entries, responses, strict=False):
        assert response["status"].startswith("422") and cause in get_diagnostics(response), sent
    assert [get_values(api, name) for name in ("LOCAL", "P1", "P2")] == [[120], [], []]


@pytest.mark.parametrize(
    ("sender", "name", "birth_date", "is_accepted"),
    [
        ("tests", "Anna Berg", "2012-01-02", True),
        ("tests", "Anna Lind", "2012-01-01", True),
        ("tests", "Nils Berg", "2014-05-05", False),
        ("tests", "Olga Roth", None, False),
        ("laboratory", "BERG, Anna Maria", None, True),
        ("laboratory", "Anne Berg", "2012-01-01", True),
        ("laboratory", "Anna Roth", None, False),
        ("laboratory", "Olga Roth", "2012-01-01", False),
    ],
)
def test_one_id_for_two_people_is_refused_with_its_results(api, create_client, sender, name, birth_date, is_accepted):
    send_resources(api, build_patient(name=[{"text": "Anna Berg"}]))
    second = build_patient(name=[{"text": name}], birthDate=birth_date)
    response, _ = send_resources(create_client("clinician", sender), second, build_observation(), kind="batch")
    assert (get_values(api), "may be another person" in get_diagnostics(response)) == (
        [130] * is_accepted,
        not is_accepted,
    )


def test_reassigned_resource_id_and_conflicting_identifiers_are_refused(api):
    send_resources(api, build_entry(build_patient(id="1"), "PUT"), build_patient("P2"))
    assert "birth dates differ" in send_invalid_resources(
        api, build_entry(build_patient("P3", id="1", birthDate="1990-01-01"), "PUT")
    )
    identifiers = [{"system": HOSPITAL, "value": value} for value in ("P1", "P2")]
    assert "different records" in send_invalid_resources(api, build_patient(identifier=identifiers))


def test_replaced_by_link_is_reported(api):
    link = [{"type": "replaced-by", "other": {"reference": "Patient/ehr-P2"}}]
    replaced, _ = send_resources(api, build_patient(link=link, active=False), build_patient("P2"))
    assert replaced["outcome"]["issue"][0]["severity"] == "warning" and "merge" in get_diagnostics(replaced)


@pytest.mark.both_databases
def test_sender_can_correct_and_withdraw_only_its_own_death(api, create_client):
    send_resources(api, build_patient(deceasedDateTime="2020-01-01"))
    send_resources(api, build_patient(deceasedDateTime="2020-02-02"))
    send_resources(api, build_patient())
    [other_sender] = send_resources(create_client("clinician", "laboratory"), build_patient(deceasedBoolean=False))
    assert "another source" in get_diagnostics(other_sender)
    assert "resource.effective: is after the patient's death" in send_invalid_resources(api, build_observation())
    send_invalid_resources(api, build_patient(deceasedBoolean=False), build_observation(1.3))
    send_resources(api, build_patient(deceasedBoolean=False, birthDate="2999-01-01"), kind="batch")
    assert get_death_dates(api) == ["2020-02-02"]
    send_resources(
        api,
        build_patient(deceasedBoolean=False),
        build_observation(1.3, result_id="r2"),
        build_observation(),
        kind="batch",
    )
    assert (get_death_dates(api), get_values(api)) == ([], [130])
    assert "resource.deceased: the death on 2020-03-03" in send_invalid_resources(
        api, build_patient(deceasedDateTime="2020-03-03")
    )


@pytest.mark.both_databases
def test_replayed_patient_does_not_restore_a_withdrawn_death(api):
    first, corrected = (build_patient(deceasedDateTime=date) for date in ("2020-01-01", "2020-02-02"))
    for resource in (first, corrected, first):
        [response] = send_resources(api, resource)
    assert (get_death_dates(api), "A later message" in get_diagnostics(response)) == (["2020-02-02"], True)
    for resource in (
        build_patient(deceasedBoolean=False),
        corrected,
        first | {"meta": {"lastUpdated": "2020-01-02T09:00:00Z"}},
    ):
        send_resources(api, resource)
        assert get_death_dates(api) == []
    send_resources(api, corrected | {"meta": {"lastUpdated": datetime.datetime.now(datetime.UTC).isoformat()}})
    assert get_death_dates(api) == ["2020-02-02"]


def test_message_from_before_a_death_does_not_withdraw_it(api):
    send_resources(api, build_patient(deceasedDateTime="2020-02-02"))
    send_resources(api, build_patient(deceasedBoolean=False, meta={"lastUpdated": "2020-02-01T09:00:00Z"}))
    assert get_death_dates(api) == ["2020-02-02"]
    send_resources(api, build_patient(deceasedBoolean=False, meta={"lastUpdated": "2020-02-03T09:00:00Z"}))
    assert get_death_dates(api) == []


def test_similar_name_with_the_same_birth_date_gets_a_warning(api):
    add_visit(api, name="Anna Simulated", birth_date="2012-01-01", date="2021-01-01", height_cm=130)
    same, other = (
        send_resources(api, build_patient(name=[{"text": name}]))[0] for name in ("SIMULATED, A.", "Bella Simulated")
    )
    assert (get_diagnostics(same), "name differs" in get_diagnostics(other)) == ("", True)


def test_last_entry_about_a_death_applies(api):
    send_resources(
        api, build_patient(deceasedDateTime="2020-01-01"), build_patient(deceasedBoolean=False), kind="batch"
    )
    assert get_death_dates(api) == []
    send_resources(
        api,
        build_patient(deceasedDateTime="2020-01-01"),
        build_patient(deceasedDateTime="2020-02-02"),
        build_patient(),
        kind="batch",
    )
    assert get_death_dates(api) == ["2020-02-02"]


@pytest.mark.parametrize(
    ("stored_name", "status"), [("Muñoz, J.", "200"), ("Jose Munoz", "200"), ("Muñoz, M.", "422"), ("J M", "422")]
)
def test_name_matching_allows_initials_and_accents(api, stored_name, status):
    add_visit(api, name=stored_name, years_since_surgery=1, psa_ng_ml=0.1)
    [response] = send_resources(api, build_patient(name=[{"family": "Muñoz", "given": ["José"]}]), kind="batch")
    assert response["status"][:3] == status


@pytest.mark.both_databases
def test_erased_patient_is_refused_and_the_rest_of_the_batch_is_stored(api):
    resources = [
        build_patient(),
        build_observation(0.2, "ng/mL", PSA),
        build_patient("P2"),
        build_observation(subject_id="P2", result_id="r2"),
    ]
    send_resources(api, *resources[:2])
    assert api.post("/erasures", json={"patient_id": "P1", "confirm_patient_id": "P1"}).is_success
    responses = send_resources(api, *resources, kind="batch")
    assert [item["status"][:3] for item in responses] == ["422", "422", "201", "201"]
    assert "erased" in get_diagnostics(responses[0]) and list_patient_ids(api) == ["LOCAL", "P2"]
