import datetime

import pytest
from sqlalchemy import select

from tests.backend.programmes.api_helpers import assert_success, get_date_days_ago, post_visit
from trajecta.worklist.backlog import try_refresh_backlog
from trajecta.worklist.tables import raised_flags, worklist_rows

DROP = {"programme": "cf", "rule": "acute_drop", "note": "=1+1 <b>seen</b>"}


@pytest.fixture
def dropped(api):
    for days, value in {200: 90, 100: 88, 50: 79.5}.items():
        post_visit(api, birth_date="2005-01-01", date=get_date_days_ago(days), fev1_pct=value)


def get_flag_state(api):
    """Return the flag's state, and check that the assessment and the worklist agree."""
    [assessed] = assert_success(api.get("/patients/P1/assessment"))["programmes"]
    [finding] = (findings for findings in assessed["findings"] if findings["rule"] == "acute_drop")
    [row] = assert_success(api.get("/worklist"))["items"]
    worklist_flags = [flag["acknowledged"] for flag in row["flags"] if flag["rule"] == "acute_drop"]
    assert worklist_flags == ([bool(finding["acknowledgement"])] if finding["status"] == "raised" else [])
    return "acknowledged" if finding["acknowledgement"] else finding["status"]


def count_raised_flags(database):
    with database.read() as connection:
        return len(connection.execute(select(raised_flags).where(raised_flags.c.rule == "acute_drop")).all())


@pytest.mark.both_databases
def test_a_flag_returns_on_worse_data_and_not_on_better(api, database, dropped):
    assert (get_flag_state(api), count_raised_flags(database)) == ("raised", 1)
    acknowledgement = assert_success(api.post("/patients/P1/acknowledgements", json=DROP))
    assert (acknowledgement["actor"], acknowledgement["note"], acknowledgement["expires_on"]) == (
        "token:tests",
        DROP["note"],
        get_date_days_ago(-90),
    )
    post_visit(api, date=get_date_days_ago(40), fev1_pct=80)
    assert (get_flag_state(api), count_raised_flags(database)) == ("acknowledged", 1)
    post_visit(api, date=get_date_days_ago(30), fev1_pct=75)
    assert (get_flag_state(api), count_raised_flags(database)) == ("raised", 2)
    post_visit(api, date=get_date_days_ago(20), fev1_pct=80)
    assert (get_flag_state(api), count_raised_flags(database)) == ("raised", 2)
    api.post("/erasures", json={"patient_id": "P1", "confirm_patient_id": "P1"}).raise_for_status()
    api.post("/erasures/releases", json={"patient_id": "P1"}).raise_for_status()
    post_visit(api, date=get_date_days_ago(20), fev1_pct=80)
    assert (count_raised_flags(database), assert_success(api.get("/patients/P1/acknowledgements"))["items"]) == (0, [])


def test_a_new_drop_after_a_recovery_is_not_covered(api, dropped):
    assert_success(api.post("/patients/P1/acknowledgements", json=DROP))
    post_visit(api, date=get_date_days_ago(30), fev1_pct=88)
    assert get_flag_state(api) == "clear"
    post_visit(api, date=get_date_days_ago(5), fev1_pct=80)
    assert get_flag_state(api) == "raised"


def test_as_days_pass_an_acknowledgement_expires_and_a_patient_falls_overdue(api, database, dropped):
    assert_success(api.post("/patients/P1/acknowledgements", json=DROP | {"days": 10}))

    def list_open_flags(days_on):
        assert not try_refresh_backlog(database, datetime.date.today() + datetime.timedelta(days_on))
        with database.read() as connection:
            flags = connection.scalar(select(worklist_rows.c.flags))
        return {flag["rule"] for flag in flags if not flag["acknowledged"]} & {"acute_drop", "overdue"}

    assert [list_open_flags(days) for days in (9, 10, 80)] == [set(), {"acute_drop"}, {"acute_drop", "overdue"}]


def test_a_withdrawn_acknowledgement_brings_the_flag_back_and_stays_on_record(api, dropped):
    acknowledgement = assert_success(api.post("/patients/P1/acknowledgements", json=DROP))
    assert (get_flag_state(api), assert_success(api.get("/worklist?show=acknowledged"))["total"]) == ("acknowledged", 1)
    assert_success(api.delete(f"/acknowledgements/{acknowledgement['id']}"))
    assert get_flag_state(api) == "raised"
    assert assert_success(api.get("/patients/P1/acknowledgements"))["items"] == [
        acknowledgement | {"withdrawn_by": "token:tests"}
    ]


def test_only_a_clinician_acknowledges_and_only_a_raised_flag_that_they_saw(api, create_client, dropped):
    def answer(client=api, headers=None, **change):
        return client.post("/patients/P1/acknowledgements", json=DROP | change, headers=headers).status_code

    if_match = api.get("/patients/P1/assessment").headers["ETag"]
    post_visit(api, date=get_date_days_ago(1), fev1_pct=60)
    assert answer(headers={"If-Match": if_match}) == 412
    assert answer(create_client("viewer")) == 403
    assert [answer(rule="overdue"), answer(programme="growth", rule="short")] == [409, 409]
    assert [answer(rule="early_puberty"), answer(note=" "), answer(note="a\0")] == [422, 422, 422]
    assert get_flag_state(api) == "raised"
