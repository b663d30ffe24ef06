import pytest

from tests.support.records import add_visit


def add_patient(api, patient_id):
    add_visit(api, patient_id, sex="male", age_years=9, height_cm=110)
    return api.get(f"/patients/{patient_id}").json()["patient_key"]


def test_every_response_gives_the_key_that_resolves_to_the_patient(api):
    add_patient(api, "other")
    key = add_patient(api, "A")
    assert api.get(f"/patient-keys/{key}").json() == api.get("/patients/A").json() | {"incomplete_fetch": None}
    for path in ("/patients/A/assessment", "/patients/A/trajectories/height_cm"):
        assert api.get(path).json()["patient_key"] == key
    for path in ("/patients", "/worklist", "/changes", "/cohorts/growth"):
        items = api.get(path).json()["latest_values" if "cohorts" in path else "items"]
        assert {item["patient_key"] for item in items if item["patient_id"] == "A"} == {key}, path


def test_a_posted_history_has_no_key(api):
    body = {"visits": [{"age_years": 8, "height_cm": 121}]}
    assert api.post("/forecasts/height_cm", json=body).json()["patient_key"] is None


def test_an_id_or_a_mistyped_key_resolves_to_nobody(api):
    key, *_ = (add_patient(api, patient_id) for patient_id in ("2", "1", "3"))
    mistyped = [key[:-1] + digit for digit in "0123456789abcdef" if digit != key[-1]]
    for text in ("1", "2", "trj-1", key[:-1], key.upper(), *mistyped):
        assert api.get(f"/patient-keys/{text}").status_code == 404


def test_a_merged_key_resolves_to_the_survivor(api):
    survivor_key, duplicate_key = add_patient(api, "A"), add_patient(api, "B")
    api.post("/patients/A/merges", json={"duplicate_id": "B", "reason": "same child"}).raise_for_status()
    assert api.get(f"/patient-keys/{duplicate_key}").json()["patient_key"] == survivor_key


@pytest.mark.both_databases
def test_an_erased_key_is_not_reused(api):
    key = add_patient(api, "A")
    api.post("/erasures", json={"patient_id": "A", "confirm_patient_id": "A"}).raise_for_status()
    assert add_patient(api, "B") != key
    assert api.get(f"/patient-keys/{key}").status_code == 404
