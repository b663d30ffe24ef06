from urllib.parse import quote

import pytest

pytestmark = pytest.mark.both_databases


def list_heights(api, patient_id="P1"):
    page = api.get(f"/patients/{quote(patient_id, safe='')}/visits").json()
    return sorted(observation["value"] for visit in page["items"] for observation in visit["observations"])


def test_special_ids_are_distinct_patients(api):
    ids = ["007", "7", "1e5", "NA", "12/345", "Zoë 3"]
    for index, patient in enumerate(ids):
        response = api.post(
            f"/patients/{quote(patient, safe='')}/visits", json={"age_years": 8, "height_cm": 120 + index}
        )
        assert response.status_code == 201, response.text
    assert [patient["patient_id"] for patient in api.get("/patients").json()["items"]] == ids
    assert [list_heights(api, patient) for patient in ids] == [[120 + index] for index in range(6)]
    assert [patient["patient_id"] for patient in api.get("/patients?search=ZOË").json()["items"]] == ["Zoë 3"]


def test_distinct_same_day_heights_are_kept_and_duplicates_are_merged(api):
    for height in (130, 131, 130):
        api.post("/patients/P1/visits", json={"date": "2024-03-01T00:30:00+11:00", "height_cm": height})
    [visit] = api.get("/patients/P1/visits").json()["items"]
    assert (visit["date"], list_heights(api)) == ("2024-03-01", [130, 131])


def test_a_correction_keeps_the_history_and_a_replay_does_not_undo_it(api):
    visit = {"date": "2024-03-01", "birth_date": "2015-01-01", "height_cm": 123}
    [stored] = api.post("/patients/P1/visits", json=visit).json()["observations"]
    change, headers = {"value": 132, "reason": "digits swapped"}, {"If-Match": f'"{stored["version"]}"'}
    corrected = api.patch(f"/observations/{stored['id']}", json=change, headers=headers).json()
    assert [version["value"] for version in corrected["history"]] == [123, 132]
    assert api.patch(f"/observations/{stored['id']}", json=change | {"value": 140}, headers=headers).status_code == 412
    assert api.post("/patients/P1/visits", json=visit).json()["outcome"] == "held_back"
    assert list_heights(api) == [132]


def test_event_stop_can_be_added_and_event_withdrawn(api):
    api.post("/patients", json={"patient_id": "P1", "programme": "cf"})
    course = {"kind": "iv_antibiotics", "date": "2024-03-01"}
    first = api.post("/patients/P1/events", json=course).json()
    assert api.post("/patients/P1/events", json=course | {"stop_date": "2024-03-14"}).json()["id"] == first["id"]
    assert [event["stop_date"] for event in api.get("/patients/P1/events").json()["items"]] == ["2024-03-14"]
    assert api.delete(f"/events/{first['id']}", params={"reason": "wrong patient"}).status_code == 204
    assert api.get("/patients/P1/events").json()["items"] == []


def test_moving_or_withdrawing_visit_applies_to_all_observations(api):
    response = api.post("/patients/P1/visits", json={"date": "2024-03-01", "height_cm": 130, "fev1_pct": 80})
    url = f"/visits/{response.json()['id']}"
    assert response.headers["Location"] == f"/api/v1{url}"
    headers = {"If-Match": api.get(url).headers["ETag"]}
    moved = api.patch(url, json={"date": "2024-01-03", "reason": "day and month swapped"}, headers=headers)
    assert [item["date"] for item in moved.json()["observations"]] == ["2024-01-03"] * 2
    url, reason = f"/visits/{moved.json()['id']}", {"reason": "wrong patient"}
    assert api.delete(url, params=reason, headers=headers).status_code == 412
    assert api.delete(url, params=reason, headers={"If-Match": moved.headers["ETag"]}).status_code == 204
    assert list_heights(api) == []
    assert [item["reason"] for item in api.get(url).json()["observations"]] == ["wrong patient"] * 2


def test_each_visit_in_bulk_has_its_own_result(api):
    valid_visit = {"patient_id": "P1", "date": "2024-03-01", "height_cm": 130}
    visits = [
        valid_visit,
        valid_visit | {"height_cm": "tall"},
        valid_visit | {"patient_id": "P2", "sex": "male", "fev1_pct": 0.85},
        {"patient_id": "P1", "date": "2024-03-01"},
        7,
        valid_visit,
    ]
    body = api.post("/visits", json={"visits": visits}).json()
    assert [(item["outcome"], *(error["field"] for error in item["errors"])) for item in body["results"]] == [
        ("new",),
        ("refused", "height_cm"),
        ("refused", "fev1_pct"),
        ("refused", "body"),
        ("refused", "body"),
        ("unchanged",),
    ]
    [visit_id] = [visit["id"] for visit in api.get("/patients/P1/visits").json()["items"]]
    assert (body["refused"], [item["visit_id"] for item in body["results"]]) == (4, [visit_id, *[None] * 4, visit_id])
    assert [patient["patient_id"] for patient in api.get("/patients").json()["items"]] == ["P1"]
