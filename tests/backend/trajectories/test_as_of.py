"""No data recorded for a patient after `as_of` may affect the forecast as of that time."""

import datetime

import pytest
from sqlalchemy import func, select

from tests.backend.programmes.api_helpers import (
    assert_success,
    fit_programme,
    get_trajectory,
    post_event,
    post_visit,
    store_rows,
)
from trajecta.demo.simulation import simulate_programme
from trajecta.patients.schemas import RowBody
from trajecta.patients.tables import writes
from trajecta.patients.writes import undo_write
from trajecta.programmes.registry import DEFINITIONS

DERIVED_FIELDS = ("forecast", "summary", "baseline", "doubling_time_months")


def get_derived_fields(api, measure, as_of):
    body = get_trajectory(api, measure, as_of=as_of)
    assert body["forecast"], body["summary"]
    return {name: body[name] for name in DERIVED_FIELDS}


@pytest.mark.parametrize("as_of", ["2020-06-10", 15.44])
def test_later_visits_events_and_ends_of_follow_up_change_nothing(api, as_of):
    # No birth date: the ages imply one, and later visits move it.
    for date, age in {"2019-12-01": 14.9, "2020-03-01": 15.2, "2020-06-01": 15.4}.items():
        post_visit(api, sex="female", date=date, age_years=age, fev1_pct=85)
    post_visit(api, date="2020-06-05", fev1_l=2.4)
    post_event(api, kind="iv_antibiotics", date="2020-06-01")
    before = [get_derived_fields(api, measure, as_of) for measure in ("fev1_pct", "exacerbation")]

    post_event(api, kind="iv_antibiotics", date="2020-06-01", stop_date="2020-08-01")
    for year in (2021, 2022, 2023, 2024):
        post_visit(api, date=f"{year}-03-01", age_years=year - 2005, fev1_pct=40, height_cm=160)
    for kind in ("modulator", "lung_transplant", "death"):
        post_event(api, kind=kind, date="2024-06-01")
    assert_success(api.put("/patients/P1/programmes/cf", json={"end": "2024-06-01"}))

    assert [get_derived_fields(api, measure, as_of) for measure in ("fev1_pct", "exacerbation")] == before
    observations = get_trajectory(api, "fev1_pct", as_of=as_of)["observations"]
    assert (
        [o["after_as_of"] for o in observations]
        == [o["date"] > "2020-06-10" for o in observations]
        == [not o["fitted"] for o in observations]
    )


def test_a_later_diagnosis_or_programme_changes_nothing(api):
    post_visit(api, sex="female", age_years=8, height_cm=115)
    before = get_derived_fields(api, "height_cm", 8)
    post_event(api, kind="diagnosis", age_years=9, detail="Turner syndrome")
    post_visit(api, age_years=9, fev1_pct=80)
    assert get_derived_fields(api, "height_cm", 8) == before


def build_psa_row(years, value):
    return RowBody(years_since_surgery=years, psa_ng_ml=value).to_row("P1")


@pytest.mark.both_databases
def test_as_of_fit_excludes_later_data_including_undone_imports(api, database):
    cohort = simulate_programme(DEFINITIONS["prostate"], 40, 1, datetime.date.today())
    store_rows(
        database,
        [build_psa_row(1, 0.1), build_psa_row(1.5, 0.15), *(row for patient in cohort for row in patient.build_rows())],
    )
    earlier_fit_id = fit_programme(database, "prostate")
    before = get_derived_fields(api, "psa_ng_ml", 1.5)
    assert before["forecast"]["fit_id"] == earlier_fit_id
    assert get_derived_fields(api, "psa_ng_ml", 1)["forecast"]["source"] == "prior"

    store_rows(database, [build_psa_row(2, 0.9)])
    later_fit_id = fit_programme(database, "prostate")
    assert get_trajectory(api, "psa_ng_ml")["forecast"]["fit_id"] == later_fit_id
    assert get_derived_fields(api, "psa_ng_ml", 1.5) == before
    with database.write() as connection:
        undo_write(connection, connection.scalar(select(func.max(writes.c.id))), "tests")
    assert get_derived_fields(api, "psa_ng_ml", 1.5) == before

    refit_id = fit_programme(database, "prostate")
    assert get_derived_fields(api, "psa_ng_ml", 1.5)["forecast"]["fit_id"] == refit_id


@pytest.mark.parametrize("as_of", ["soon", "nan", "2024", "2999-01-01", "2020-01-01"])
def test_invalid_as_of_is_rejected(api, as_of):
    post_visit(api, age_years=8, height_cm=120)
    response = api.get("/patients/P1/trajectories/height_cm", params={"as_of": as_of})
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, "as_of")
