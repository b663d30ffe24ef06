"""Undoing a merge."""

import pytest
from sqlalchemy import update

from harness.fhir import SERVER, build_medication, build_observation, build_patient, send_resources
from tests.support.files import import_file
from tests.support.records import add_visit, amend_observation, get_observations, get_values, list_patient_ids
from trajecta.audit.chain import verify_chain
from trajecta.patients.tables import merges

DAY = "2021-03-01"


def merge_patients(api, survivor="A", duplicate="B"):
    """Return the URL that undoes the merge."""
    path = f"/patients/{survivor}/merges"
    api.post(path, json={"duplicate_id": duplicate, "reason": "Same child"}).raise_for_status()
    return f"{path}/{api.get(path).json()['items'][-1]['id']}/undo"


def undo_merge(api, url, status=200):
    response = api.post(url, json={"reason": "Twins"})
    assert response.status_code == status, response.text
    return response.json()


def read_records(api):
    suffixes = ("", "/visits?include_withdrawn=true", "/events", "/notes", "/merges")
    responses = {(name, suffix): api.get(f"/patients/{name}{suffix}").json() for name in "AB" for suffix in suffixes}
    for name in "AB":
        del responses[name, ""]["version"]
    return responses, api.get("/lists/1").json()


def add_twins(api):
    for name, heights in {"A": {"2020-03-01": 124, DAY: 130}, "B": {DAY: 130, "2022-03-01": 135}}.items():
        for date, height in heights.items():
            add_visit(api, name, birth_date="2012-01-01", date=date, height_cm=height, name=f"Twin {name}")
        event = {"kind": "growth_hormone", "date": DAY, "stop_date": "2021-06-01" if name == "B" else None}
        api.post(f"/patients/{name}/events", json=event).raise_for_status()
        api.post(f"/patients/{name}/notes", json={"text": name}).raise_for_status()
    api.patch("/patients/B", json={"sex": "male"}).raise_for_status()
    api.post("/lists", json={"name": "Clinic", "patient_ids": ["B"]}).raise_for_status()


@pytest.mark.both_databases
def test_undo_restores_both_records_and_is_audited(api, database):
    add_twins(api)
    before = read_records(api)
    for survivor, duplicate in ("AB", "BA", "AB"):
        result = undo_merge(api, merge_patients(api, survivor, duplicate))
        assert not any(result["kept"].values())
        assert read_records(api) == before
    assert {row["patient_id"] for row in api.get("/worklist?programme=growth").json()["items"]} == {"A", "B"}
    entry = api.get("/patients/B/history").json()["items"][-1]
    assert (entry["undid_merge"], entry["reason"], entry["other_patient"]["patient_id"]) == (True, "Twins", "A")
    verify_chain(database)
    entries = api.get("/audit", params={"patient_id": "B", "action": "requested"}).json()["items"]
    assert sum(entry["operation"] == "undo_patient_merge" for entry in entries) == 3
    api.post("/erasures", json={"patient_id": "B", "confirm_patient_id": "B"}).raise_for_status()
    assert (list_patient_ids(api), get_values(api, "A")) == (["A"], [124, 130])


@pytest.mark.both_databases
def test_later_data_stay_with_the_survivor_and_corrections_follow_their_value(api):
    add_twins(api)
    [note] = api.get("/patients/B/notes").json()["items"]
    url = merge_patients(api)
    _, shared, moved = get_observations(api, "A")
    amend_observation(api, shared, value=131)
    amend_observation(api, moved, value=136, date="2022-04-01")
    add_visit(api, "B", date="2022-03-01", weight_kg=30)
    api.patch(f"/notes/{note['id']}", json={"text": "Edited"}).raise_for_status()
    new_note = api.post("/patients/A/notes", json={"text": "New"}).json()
    api.patch("/patients/A", json={"mother_height_cm": 165}).raise_for_status()
    api.patch("/lists/1", json={"name": "Renamed"}).raise_for_status()
    kept = undo_merge(api, url)["kept"]
    assert sorted(item["value"] for item in kept["observations"]) == [30, 131]
    assert (kept["fields"], kept["note_ids"], kept["list_ids"]) == (["mother_height_cm"], [new_note["id"]], [1])
    assert (sorted(get_values(api, "A")), get_values(api, "B")) == ([30, 124, 131], [130, 136])
    assert [item["text"] for item in api.get("/patients/B/notes").json()["items"]] == ["Edited"]


def test_senders_reach_the_restored_record(api):
    add_visit(api, "A", date=DAY, height_cm=131)
    drug = build_medication("Statement", "Somatropin", "2021-06-01", name="m1", subject_id="B")
    send_resources(api, build_patient("B"), build_observation(130, subject_id="B"), drug)
    undo_merge(api, merge_patients(api))
    assert "link" not in api.get(f"{SERVER}/fhir/Patient/trj-2").json()
    assert [len(api.get(f"/patients/{name}/events").json()["items"]) for name in "AB"] == [0, 1]
    send_resources(api, build_observation(137, subject_id="B", status="amended"), drug | {"status": "entered-in-error"})
    assert (get_values(api, "A"), get_values(api, "B")) == ([131], [137])
    assert api.get("/patients/B/events").json()["items"] == []
    url = merge_patients(api)
    send_resources(api, build_observation(138, subject_id="B", status="corrected"))
    assert "sender has changed" in undo_merge(api, url, 409)["detail"]


def test_merges_are_undone_in_reverse_order_and_imports_stay_undoable(api):
    imported = import_file(api, f"patient_id,date,height_cm\nA,{DAY},130\nB,{DAY},131\nC,{DAY},132\n")
    first, second = merge_patients(api), merge_patients(api, "C", "A")
    assert "later merge" in undo_merge(api, first, 409)["detail"]
    undo_merge(api, second)
    assert api.get("/patients/B").json()["patient_id"] == "A"
    undo_merge(api, first)
    assert [get_values(api, name) for name in "ABC"] == [[130], [131], [132]]
    undo_merge(api, first, 404)
    api.post(f"/imports/{imported['id']}/undo").raise_for_status()
    assert [get_values(api, name) for name in "ABC"] == [[], [], []]


def test_merge_without_an_undo_log_is_refused(api, database):
    add_twins(api)
    url = merge_patients(api)
    with database.write() as connection:
        connection.execute(update(merges).values(undo_log=None))
    assert "0.4.0 or earlier" in undo_merge(api, url, 409)["detail"]


def test_undo_restores_each_scope(api, create_client):
    add_visit(api, "A", date=DAY, height_cm=130, centre="Leeds")
    add_visit(api, "B", date=DAY, height_cm=131)
    leeds, url = create_client("admin", centres=["Leeds"]), merge_patients(api)
    undo_merge(leeds, url, 403)
    undo_merge(api, url)
    assert (list_patient_ids(leeds), get_values(leeds, "A")) == (["A"], [130])
    assert leeds.get("/patients/A/history").json()["items"][-1]["other_patient"] is None


def test_undo_that_would_leave_the_callers_centre_is_refused(api, create_client):
    for patient_id in "AB":
        api.post("/patients", json={"patient_id": patient_id, "centre": "Leeds"}).raise_for_status()
    url = merge_patients(api)
    api.patch("/patients/A", json={"centre": "York"}).raise_for_status()
    assert "out of your centres" in undo_merge(create_client("admin", centres=["York"]), url, 403)["detail"]
    assert undo_merge(api, url)["duplicate"]["centre"] == "Leeds"
