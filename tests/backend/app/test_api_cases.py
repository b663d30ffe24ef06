"""Edge cases of API input."""

import datetime
import json
import time

import pytest

from tests.support.records import (
    add_visit,
    amend_observation,
    get_observations,
    get_patient_path,
    get_values,
    list_patient_ids,
)
from trajecta.patients.repository import get_data_revision
from trajecta.records.checks import RESERVED_PATH_SEGMENTS

HISTORY = [{"date": f"{2019 + year}-03-01", "height_cm": height} for year, height in enumerate([116, 122, 127, 133])]
CHILD = {"birth_date": "2012-01-01", "sex": "male"}


def get_trajectory(api, patient_id, measure="height_cm", **query):
    response = api.get(f"{get_patient_path(patient_id)}/trajectories/{measure}", params=query)
    assert response.status_code == 200, response.text
    return response.json()


def test_invalid_visit_error_names_the_field_and_nothing_is_stored(api):
    today = str(datetime.date.today())
    cases = [
        ({"date": "2011-12-31"}, "date", ["2011-12-31", "2012-01-01"]),
        ({"date": "2999-01-01"}, "date", ["2999-01-01", today]),
        ({"date": "01/03/2024"}, "date", ["2024-03-01"]),
        ({"age_years": 30}, "age_years", ["disagrees"]),
        *(({"age_years": bad}, "age_years", ["number"]) for bad in ("7,2", "", "nan", True)),
        ({"isup_grade": True}, "isup_grade", ["number"]),
        *(
            ({"height_cm": bad}, "height_cm", [])
            for bad in ("tall", "", float("nan"), 1e999, 10**400, -130, True, [130])
        ),
        ({"heigth_cm": 130}, "heigth_cm", ["not a known field"]),
        ({"height_cm": 1.32}, "height_cm", ["metres", "132 cm"]),
        ({"height_cm": 1320}, "height_cm", ["millimetres", "132 cm"]),
        ({"fev1_l": 2450}, "fev1_l", ["millilitres", "2.45 L"]),
        ({"fev1_pct": 0.85}, "fev1_pct", ["fraction", "85"]),
        ({"name": "half \ud800"}, "name", []),
        ({"name": "nul \x00"}, "name", []),
    ]
    for fields, field, fragments in cases:
        body = json.dumps(CHILD | HISTORY[0] | fields)
        response = api.post("/patients/P1/visits", content=body, headers={"Content-Type": "application/json"})
        assert (response.status_code, response.headers["Content-Type"]) == (422, "application/problem+json"), fields
        [error] = response.json()["errors"]
        assert error["field"] == field and all(fragment in error["reason"] for fragment in fragments), error
    assert list_patient_ids(api) == []


def test_text_values_are_parsed_as_in_an_import(api):
    row = {"sex": "F", "programme": "cf;growth", "exacerbation": "Y", "age_years": 9, "height_cm": 130}
    add_visit(api, "posted", **row)
    file = f"patient_id,{','.join(row)}\nimported,{','.join(map(str, row.values()))}\n"
    api.post("/imports/{id}/commit".format(**api.post("/imports", files={"file": ("row.csv", file)}).json()))
    for patient_id in ("posted", "imported"):
        stored = api.get(get_patient_path(patient_id)).json()
        assert (stored["sex"], [item["programme"] for item in stored["programmes"]]) == ("female", ["cf", "growth"])
        assert get_values(api, patient_id) == [1, 130]
    [limit] = add_visit(api, "text", years_since_surgery="1.5", isup_grade="2", psa_ng_ml="< 0.1")["observations"]
    assert (limit["years_since_surgery"], limit["comparator"], limit["value"]) == (1.5, "<", 0.1)
    assert api.patch(get_patient_path("posted"), json={"sex": "unknown"}).status_code == 422
    assert [api.patch(get_patient_path("posted"), json={"sex": sex}).json()["sex"] for sex in ("M", None)] == [
        "male",
        None,
    ]
    add_visit(api, "unknown", **row | {"sex": "unknown", "programme": "None", "exacerbation": ""})
    stored = api.get(get_patient_path("unknown")).json()
    assert (stored["sex"], stored["programmes"], stored["measures"]) == (None, [], ["height_cm"])
    for field, invalid in [("sex", "1"), ("sex", 2), ("programme", "cf;asthma"), ("exacerbation", "2")]:
        [error] = api.post("/patients/P1/visits", json=row | {field: invalid}).json()["errors"]
        assert error["field"] == field
    [observation] = (item for item in get_observations(api, "posted") if item["measure"] == "exacerbation")
    assert "withdrawn" in api.patch(f"/observations/{observation['id']}", json={"value": "unknown", "reason": "?"}).text
    assert amend_observation(api, observation, value="N")["value"] == 0


def test_malformed_body_error_states_the_cause(api):
    cases = {b'{"date": ': "not JSON", b"[" * 100_000: "nested too deeply", '{"name": "ë"}'.encode("cp1252"): "UTF-8"}
    for body, cause in cases.items():
        assert cause in api.post("/patients", content=body, headers={"Content-Type": "application/json"}).text
    assert "Content-Type: application/json" in api.post("/patients", data={"patient_id": "P1"}).text


def test_a_timestamp_keeps_its_day_with_the_server_in_los_angeles(api):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        time.tzset()
        visit = add_visit(api, date="2024-03-01T00:30:00+11:00", height_cm=130)
    time.tzset()
    assert visit["date"] == get_observations(api)[0]["date"] == "2024-03-01"


def test_any_id_is_reachable_by_every_route_and_page_or_is_refused(api):
    for patient_id in ["visits", "events/1", "12/345", "a?b#c", "a+b c", "Zoë 3", "=1+1", "<b>x</b>"]:
        for visit in HISTORY[:2]:
            add_visit(api, patient_id, **visit)
        assert (
            api.get(get_patient_path(patient_id)).json()["patient_id"]
            == get_trajectory(api, patient_id)["patient_id"]
            == patient_id
        )
        second = api.get(api.get(f"{get_patient_path(patient_id)}/visits?limit=1").json()["next"]).json()
        assert [visit["date"] for visit in second["items"]] == [HISTORY[1]["date"]]
    add_visit(api, "Zoe\N{COMBINING DIAERESIS} 3", **HISTORY[2])
    assert len(get_values(api, "Zoë 3")) == 3
    for patient_id in ["P1/visits", "P1/trajectories/height_cm", "P1/", "..", " P1", "P1\n"]:
        assert api.post("/patients", json={"patient_id": patient_id}).json()["errors"][0]["field"] == "patient_id"
    assert api.post("/patients/P1%2Fvisits/visits", json=HISTORY[0]).json()["errors"][0]["field"] == "patient_id"
    paths = api.get("http://testserver/openapi.json").json()["paths"]
    assert {path.split("/")[5] for path in paths if "{patient_id}/" in path} == RESERVED_PATH_SEGMENTS


@pytest.mark.both_databases
def test_pages_and_searches_neither_skip_nor_repeat_under_writes(api):
    api.post("/visits", json={"visits": [{"patient_id": f"old {i}"} | HISTORY[0] for i in range(1100)]})
    listed_ids, page = [], {"next": "/patients?search=D 10&limit=40"}
    while page["next"]:
        page = api.get(page["next"]).json()
        listed_ids += [patient["patient_id"] for patient in page["items"]]
        add_visit(api, f"new {len(listed_ids)}", **HISTORY[0])
        api.patch(get_patient_path(listed_ids[0]), json={"name": f"Straße {len(listed_ids)}"})
    assert listed_ids == [f"old {i}" for i in range(1100) if str(i).startswith("10")]
    assert list_patient_ids(api, search="STRASSE 40") == ["old 10"]
    assert list_patient_ids(api, search="%") == []


def test_sparse_records_get_a_forecast_or_a_reason(api):
    api.post("/patients", json={"patient_id": "none", "programme": "growth"})
    add_visit(api, "undated", date="2024-03-01", height_cm=130)
    add_visit(api, "one", age_years=8, height_cm=126)
    add_visit(api, "low", years_since_surgery=1, psa_ng_ml="<0.1")
    assert "no value" in get_trajectory(api, "none")["no_forecast_reason"]
    assert "birth date" in " ".join(get_trajectory(api, "undated")["missing"]) and get_values(api, "undated") == [130]
    for trajectory in (get_trajectory(api, "one"), get_trajectory(api, "low", "psa_ng_ml")):
        last = trajectory["forecast"]["points"][-1]
        assert last["q025"] < last["q50"] < last["q975"]


def test_order_later_data_and_storing_do_not_change_a_forecast(api, create_client, database):
    for patient_id, visits in {"forward": HISTORY, "backward": HISTORY[::-1], "early": HISTORY[:2]}.items():
        for visit in visits:
            add_visit(api, patient_id, **CHILD, **visit)
    expected = get_trajectory(api, "forward", at=[16, 18])["forecast"]
    assert get_trajectory(api, "backward", at=[16, 18])["forecast"] == expected is not None
    as_of_forecasts = [get_trajectory(api, item, as_of="2020-06-01")["forecast"] for item in ("forward", "early")]
    assert as_of_forecasts[0] == as_of_forecasts[1] is not None

    viewer = create_client("viewer")
    with database.read() as connection:
        before = get_data_revision(connection)
    posted = CHILD | {"visits": HISTORY}
    for query, stored in [({"at": [16, 18]}, expected), ({"as_of": "2020-06-01"}, as_of_forecasts[0])]:
        assert viewer.post("/forecasts/height_cm", json=posted | query).json()["forecast"] == stored
    assert (
        viewer.post("/forecasts/height_cm", json=posted | {"model": "rbf-pso"}).json()["forecast"]["model"] == "rbf-pso"
    )
    rejected = viewer.post("/forecasts/height_cm", json=CHILD | {"visits": [*HISTORY, HISTORY[0] | {"height_cm": 1.3}]})
    assert rejected.json()["errors"][0]["field"] == "visits.4.height_cm"
    with database.read() as connection:
        assert get_data_revision(connection) == before

    amend_observation(api, get_observations(api, "forward")[-1], status="withdrawn")
    assert get_trajectory(api, "forward", at=[16, 18])["forecast"] != expected
