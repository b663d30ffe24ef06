"""No patient leaves a worklist, and no value is lost or misattributed, as a side effect of another change."""

import datetime

import pytest

from harness import fhir
from tests.support.files import import_file, upload_file
from tests.support.records import add_visit, amend_observation, get_observations, get_values, list_patient_ids

CHILD_DETAILS = {"sex": "female", "birth_date": "2014-01-01"}
NAMED_HEADER = "patient_id,name,birth_date,date,height_cm\n"


def get_date(days_ago):
    return str(datetime.date.today() - datetime.timedelta(days_ago))


def add_acute_drop(api, patient_id="P1"):
    for days_ago, value in ((200, 90), (100, 91), (5, 60)):
        add_visit(api, patient_id, date=get_date(days_ago), fev1_pct=value, **CHILD_DETAILS)


def get_worklists(api, patient_id="P1"):
    rows = api.get("/worklist", params={"ids": patient_id}).json()["items"]
    return {row["programme"]: {flag["rule"] for flag in row["flags"]} for row in rows}


def post_event(api, kind, date, patient_id="P1", **fields):
    return api.post(f"/patients/{patient_id}/events", json={"kind": kind, "date": date, **fields})


def get_issue_reasons(preview):
    return [issue["reason"] for issue in preview["report"]["refusals"]]


@pytest.mark.parametrize("channel", ["import option", "import column", "visit", "membership"])
def test_joining_one_programme_ends_no_other(api, channel):
    add_acute_drop(api)
    content = f"patient_id,date,height_cm\nP1,{get_date(2)},150\n"
    if channel == "import option":
        import_file(api, content, options='{"programme": "growth"}')
    elif channel == "import column":
        import_file(api, content.replace("cm\n", "cm,programme\n").replace("150", "150,growth"))
    elif channel == "visit":
        add_visit(api, date=get_date(2), height_cm=150, programme="growth")
    else:
        api.put("/patients/P1/programmes/growth", json={}).raise_for_status()
    worklists = get_worklists(api)
    assert set(worklists) == {"cf", "growth"}
    assert "acute_drop" in worklists["cf"]


@pytest.mark.parametrize("programme", [None, "cf"])
def test_a_first_fev1_does_not_end_growth_follow_up(api, programme):
    add_visit(api, date=get_date(100), height_cm=120, **CHILD_DETAILS)
    add_visit(api, date=get_date(5), fev1_pct=90, programme=programme)
    worklists = get_worklists(api)
    assert set(worklists) == {"cf", "growth"}
    assert worklists["growth"]


def test_heights_at_spirometry_visits_imply_only_cf_in_either_order(api):
    for patient_id, measures in (("P1", ("height_cm", "fev1_pct")), ("P2", ("fev1_pct", "height_cm"))):
        for measure in measures:
            add_visit(api, patient_id, date=get_date(5), **{measure: 120}, **CHILD_DETAILS)
        assert set(get_worklists(api, patient_id)) == {"cf"}


def test_only_another_sources_fev1_implies_cf_for_enrolled_growth_patient(api):
    for quarter, days_ago in ((1, 100), (2, 10)):
        content = f"patient_id,date,fev1_pct,programme\nP1,{get_date(days_ago)},90,growth\n"
        import_file(api, content, f"growth_2026Q{quarter}.csv")
    assert set(get_worklists(api)) == {"growth"}
    import_file(api, f"patient_id,date,fev1_pct\nP1,{get_date(5)},30\n", "registry.csv")
    assert set(get_worklists(api)) == {"cf", "growth"}
    api.put("/patients/P1/programmes/cf", json={"member": False}).raise_for_status()
    assert set(get_worklists(api)) == {"growth"}


def test_programme_none_in_a_file_does_not_remove_another_sources_patient(api):
    add_acute_drop(api)
    import_file(api, f"patient_id,date,height_cm,programme\nP1,{get_date(2)},150,none\n")
    assert "acute_drop" in get_worklists(api)["cf"]


@pytest.mark.parametrize(
    "content",
    [
        "patient_id,programme,discharge_date\nP1,growth,{date}\n",
        "patient_id,date,height_cm,transfer_date\nP1,{date},150,{date}\n",
        "patient_id,event,date,detail\nP1,discharge,{date},Discharged from the Growth clinic\n",
    ],
)
def test_leaving_one_programme_ends_no_other(api, content):
    add_acute_drop(api)
    api.put("/patients/P1/programmes/growth", json={}).raise_for_status()
    import_file(api, content.format(date=get_date(2)))
    assert set(get_worklists(api)) == {"cf"}


def import_growth_discharge(api, patient_id="P1", height_cm=150, quarter=1):
    row = f"{patient_id},{CHILD_DETAILS['birth_date']},{get_date(3)},{height_cm},{get_date(3)}"
    return import_file(
        api, f"patient_id,birth_date,date,height_cm,discharge_date\n{row}\n", f"growth_2026Q{quarter}.csv"
    )


def get_event_details(api):
    return [event["detail"] for event in api.get("/patients/P1/events").json()["items"]]


@pytest.mark.both_databases
@pytest.mark.parametrize("order", ["cf first", "discharge first", "merge", "reverse merge"])
def test_a_growth_discharge_does_not_end_cf_in_any_order(api, order):
    growth_id = "P2" if "merge" in order else "P1"
    steps = [lambda: add_acute_drop(api), lambda: import_growth_discharge(api, growth_id)]
    for run_step in reversed(steps) if order == "discharge first" else steps:
        run_step()
    if "merge" in order:
        survivor, duplicate = ("P1", "P2") if order == "merge" else ("P2", "P1")
        api.post(f"/patients/{survivor}/merges", json={"duplicate_id": duplicate, "reason": "same"}).raise_for_status()
    # The next file repeats the discharge, once without the height.
    import_growth_discharge(api, growth_id, quarter=2)
    import_growth_discharge(api, growth_id, height_cm="", quarter=3)
    worklists = get_worklists(api, api.get("/patients/P1").json()["patient_id"])
    assert (set(worklists), len(get_event_details(api))) == ({"cf"}, 1)
    assert "acute_drop" in worklists["cf"]


def test_a_withdrawn_discharge_stays_withdrawn_after_joining_another_programme(api):
    import_growth_discharge(api)
    [event] = api.get("/patients/P1/events").json()["items"]
    api.delete(f"/events/{event['id']}", params={"reason": "wrong patient"}).raise_for_status()
    add_acute_drop(api)
    assert import_growth_discharge(api, quarter=2)["rows"]["held_back"] == 1
    assert set(get_worklists(api)) == {"cf", "growth"}


def test_a_cf_registrys_transfer_ends_cf_and_not_growth(api):
    add_visit(api, date=get_date(100), height_cm=120, **CHILD_DETAILS)
    import_file(api, f"patient_id,date,height_cm,fev1_pct,transfer_date\nP1,{get_date(5)},121,90,{get_date(5)}\n")
    assert (set(get_worklists(api)), get_event_details(api)) == ({"growth"}, ["cf"])


@pytest.mark.parametrize("kind", ["transfer", "discharge"])
def test_heights_at_cf_visits_do_not_contradict_the_end_of_growth_follow_up(api, kind):
    add_acute_drop(api)
    api.put("/patients/P1/programmes/growth", json={}).raise_for_status()
    add_visit(api, date=get_date(5), height_cm=150)
    post_event(api, kind, get_date(40), detail="growth").raise_for_status()
    add_visit(api, date=get_date(1), height_cm=150, fev1_pct=30)
    assert set(get_worklists(api)) == {"cf"}


def test_correcting_a_surgery_date_does_not_end_prostate_follow_up(api):
    import_file(api, f"patient_id,date,psa_ng_ml,surgery_date\nP1,{get_date(5)},0.9,2020-01-01\n")
    api.put("/patients/P1/programmes/cf", json={"member": False}).raise_for_status()
    api.patch("/patients/P1", json={"surgery_date": "2020-01-02"}).raise_for_status()
    assert set(get_worklists(api)) == {"prostate"}


def test_a_merge_keeps_the_programmes_of_both_records(api):
    add_acute_drop(api)
    add_visit(api, "P2", date=get_date(2), height_cm=150, **CHILD_DETAILS)
    api.post("/patients/P1/merges", json={"duplicate_id": "P2", "reason": "same child"}).raise_for_status()
    assert set(get_worklists(api)) == {"cf", "growth"}


def test_another_source_does_not_overwrite_a_diagnosis(api):
    header = "patient_id,programme,programme_diagnosis\n"
    import_file(api, f"{header}P1,growth,Turner syndrome\n", "genetics.csv")
    [reason] = get_issue_reasons(upload_file(api, f"{header}P1,growth,short stature\n", "school.csv"))
    assert "Turner syndrome" in reason


@pytest.mark.parametrize(("kind", "detail"), [("death", ""), ("transfer", ""), ("transfer", "cf"), ("discharge", "")])
def test_an_end_of_follow_up_before_stored_values_is_rejected(api, kind, detail):
    add_acute_drop(api)
    response = post_event(api, kind, get_date(50), detail=detail)
    assert response.status_code == 422
    assert get_date(5) in response.text
    event = post_event(api, kind, get_date(5), detail=detail).raise_for_status().json()
    correction = {"kind": kind, "date": get_date(50), "detail": detail, "reason": "wrong day"}
    assert api.put(f"/events/{event['id']}", json=correction).status_code == 422


@pytest.mark.parametrize("kind", ["death", "transfer"])
def test_a_value_after_a_death_or_transfer_is_rejected_on_every_channel(api, kind):
    add_acute_drop(api)
    post_event(api, kind, get_date(4)).raise_for_status()
    visit = {"date": get_date(1), "fev1_pct": 30}
    messages = [
        api.post("/patients/P1/visits", json=visit).text,
        api.patch(
            f"/observations/{get_observations(api)[0]['id']}", json={"date": get_date(1), "reason": "moved"}
        ).text,
        *get_issue_reasons(upload_file(api, f"patient_id,date,fev1_pct\nP1,{get_date(1)},30\n")),
    ]
    fhir.send_resources(api, fhir.build_patient(birthDate=CHILD_DETAILS["birth_date"]))
    messages.append(
        fhir.post_bundle(api, fhir.build_bundle(fhir.build_observation(30, "%", fhir.FEV1_PCT, date=get_date(1)))).text
    )
    add_visit(api, "P2", **visit)
    messages.append(api.post("/patients/P1/merges", json={"duplicate_id": "P2", "reason": "same child"}).text)
    assert [f"{kind} on {get_date(4)}" in message for message in messages] == [True] * 5
    assert get_values(api) == [60, 90, 91]
    add_visit(api, date=get_date(50), fev1_pct=89)


def test_a_file_with_a_death_before_its_visits_keeps_the_visits(api):
    preview = upload_file(api, f"patient_id,date,fev1_pct,death_date\nP1,{get_date(5)},60,{get_date(50)}\n")
    [reason] = get_issue_reasons(preview)
    assert "death" in reason
    api.post(f"/imports/{preview['id']}/commit", json={"skip_refused": True}).raise_for_status()
    assert (get_values(api), set(get_worklists(api))) == ([60], {"cf"})


def test_a_death_at_a_rounded_age_agrees_with_a_visit_in_that_year(api):
    add_visit(api, age_years=30.6, fev1_pct=25)
    assert post_event(api, "death", None, age_years=29).status_code == 422
    assert post_event(api, "death", None, age_years=30).status_code == 201
    assert get_worklists(api) == {}


def test_a_transferred_patient_can_rejoin(api):
    add_acute_drop(api)
    post_event(api, "transfer", get_date(4)).raise_for_status()
    api.put("/patients/P1/programmes/cf", json={"start": get_date(2)}).raise_for_status()
    add_visit(api, date=get_date(1), fev1_pct=55)
    assert "acute_drop" in get_worklists(api)["cf"]


@pytest.mark.parametrize("end", ["discharge", "programme end"])
def test_a_value_after_a_discharge_returns_the_patient_to_the_worklist(api, end):
    add_visit(api, date=get_date(400), psa_ng_ml="<0.1", surgery_date=get_date(2000))
    if end == "discharge":
        post_event(api, "discharge", get_date(390)).raise_for_status()
    else:
        api.put("/patients/P1/programmes/prostate", json={"end": get_date(390)}).raise_for_status()
    assert get_worklists(api) == {}
    add_visit(api, date=get_date(1), psa_ng_ml=1.4)
    assert get_worklists(api)["prostate"]


def test_a_second_stop_date_does_not_overwrite_the_first(api, create_client):
    add_acute_drop(api)
    other_client, start = create_client("clinician", "ward"), get_date(30)
    post_event(api, "iv_antibiotics", start).raise_for_status()
    event = post_event(other_client, "iv_antibiotics", start, stop_date=get_date(16)).raise_for_status().json()
    second = post_event(api, "iv_antibiotics", start, stop_date=get_date(9))
    assert (second.status_code, get_date(16) in second.text, "ward" in second.text) == (422, True, True)
    content = f"patient_id,event,date,stop_date\nP1,iv_antibiotics,{start},{get_date(9)}\n"
    assert get_date(16) in get_issue_reasons(upload_file(api, content))[0]
    assert [item["stop_date"] for item in api.get("/patients/P1/events").json()["items"]] == [get_date(16)]
    correction = {"kind": "iv_antibiotics", "date": start, "stop_date": get_date(9), "reason": "extended"}
    assert api.put(f"/events/{event['id']}", json=correction).json()["stop_date"] == get_date(9)


def test_a_source_corrects_its_own_stop_date_but_not_within_one_file(api):
    header, row = "patient_id,event,date,stop_date\n", "P1,iv_antibiotics,2024-03-01,2024-03-{}\n"
    assert "another row" in get_issue_reasons(upload_file(api, header + row.format(14) + row.format(21)))[0]
    for day in (14, 21):
        import_file(api, header + row.format(day), source="ward")
    assert [item["stop_date"] for item in api.get("/patients/P1/events").json()["items"]] == ["2024-03-21"]


@pytest.mark.parametrize("source", ["north", "south"])
@pytest.mark.parametrize(
    "person", ["Simulated Beta,2013-05-05", "Other Child,2014-01-01", ",2013-05-05", "Other Child,"]
)
def test_another_person_under_one_id_is_rejected(api, source, person):
    import_file(api, f"{NAMED_HEADER}P1,Simulated Alpha,2014-01-01,2024-03-01,130\n", source="north")
    assert get_issue_reasons(upload_file(api, f"{NAMED_HEADER}P1,{person},2024-06-01,150\n", source=source))


@pytest.mark.parametrize(
    "rows",
    [
        "P1,Simulated Alpha,2014-01-10,2024-06-01,131\n",
        "P1,Simulated Gamma,2014-01-01,2024-06-01,131\n",
        "P1,,2014-01-10,2024-03-01,130\nP1,,2014-01-10,2024-06-01,131\n",
    ],
)
def test_source_corrects_identity_field_if_other_evidence_matches(api, rows):
    import_file(api, f"{NAMED_HEADER}P1,Simulated Alpha,2014-01-01,2024-03-01,130\n", source="north")
    import_file(api, NAMED_HEADER + rows, source="north")
    assert get_values(api) == [130, 131]


@pytest.mark.parametrize(("surgery_date", "refusal_count"), [("2020-01-01", 0), ("2020-02-02", 1)])
def test_the_surgery_date_identifies_a_man_whose_name_is_corrected(api, surgery_date, refusal_count):
    content = "patient_id,name,surgery_date,date,psa_ng_ml\nP1,{},{},2021-01-01,<0.1\n"
    import_file(api, content.format("Simulated Jon", "2020-01-01"), source="north")
    preview = upload_file(api, content.format("Simulated John", surgery_date), source="north")
    assert len(get_issue_reasons(preview)) == refusal_count


@pytest.mark.both_databases
def test_undo_keeps_details_of_new_patient_with_later_writes(api):
    header = "patient_id,name,sex,birth_date,programme,date,height_cm\n"
    rows = "".join(f"P{number},Simulated {number},female,2014-01-02,growth,2024-03-01,130\n" for number in (1, 2, 3))
    first = import_file(api, header + rows)
    add_visit(api, date="2024-09-01", height_cm=133)
    api.patch("/patients/P1", json={"name": "Simulated One"}).raise_for_status()
    second = import_file(api, "patient_id,date,height_cm\nP2,2024-09-01,134\n", "school.csv")
    api.post(f"/imports/{first['id']}/undo").raise_for_status()

    patient = api.get("/patients/P1").json()
    assert [patient[name] for name in ("name", "sex", "birth_date")] == ["Simulated One", "female", "2014-01-02"]
    assert [(item["programme"], item["origin"]) for item in patient["programmes"]] == [("growth", "given")]
    assert (get_values(api), list_patient_ids(api, search="simulated")) == ([133], ["P1", "P2"])
    api.post(f"/imports/{second['id']}/undo").raise_for_status()
    assert list_patient_ids(api) == ["P1"]
    import_file(api, f"{header}P1,,female,2014-02-01,growth,2024-03-01,130\n")
    assert api.get("/patients/P1").json()["birth_date"] == "2014-02-01"
    assert api.get("/audit/check").json()["intact"]


def test_undo_removes_what_an_import_added_to_an_existing_patient(api):
    add_visit(api, date="2024-01-01", height_cm=129)
    wrong_import = import_file(api, f"{NAMED_HEADER}P1,Other Child,2014-01-01,2024-03-01,130\n")
    add_visit(api, date="2024-09-01", height_cm=133)
    api.post(f"/imports/{wrong_import['id']}/undo").raise_for_status()
    assert api.get("/patients/P1").json()["name"] is None


def test_equal_values_before_and_after_a_bronchodilator_are_two_observations(api):
    for phase in ("pre", "Post", None, "post"):
        add_visit(api, date="2024-03-01T09:30:00+01:00", fev1_pct=70, height_cm=150, bronchodilator=phase)
    stored = [(item["measure"], item["bronchodilator"], item["time_of_day"]) for item in get_observations(api)]
    assert stored == [("fev1_pct", "pre", "09:30"), ("height_cm", None, "09:30"), ("fev1_pct", "post", "09:30")]
    assert amend_observation(api, get_observations(api)[2], value=78)["bronchodilator"] == "post"
    assert amend_observation(api, get_observations(api)[2], bronchodilator="pre")["bronchodilator"] == "pre"


def test_inclusive_comparator_is_stored_as_strict(api):
    for value in ("<=0.1", "<0.1"):
        add_visit(api, years_since_surgery=1, psa_ng_ml=value)
    [stored] = get_observations(api)
    assert (stored["comparator"], stored["value"]) == ("<", 0.1)
    assert amend_observation(api, stored, value=">=100")["comparator"] == ">"
