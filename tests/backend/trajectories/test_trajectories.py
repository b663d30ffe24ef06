import datetime

import pytest
from fastapi.testclient import TestClient

from harness.service import issue_token
from tests.backend.programmes.api_helpers import (
    amend_observation,
    assert_success,
    get_date_days_ago,
    get_patient_url,
    get_trajectory,
    post_event,
    post_visit,
)
from tests.support.commands import invoke_trajecta
from trajecta.app.api import create_api
from trajecta.core.settings import Settings
from trajecta.db.database import open_database
from trajecta.patients.schemas import RowBody
from trajecta.records.reconcile import reconcile_unstored
from trajecta.records.rows import group_by_patient
from trajecta.trajectories.service import TrajectoryQuery, build_trajectory


def get_column(body, name):
    return [observation[name] for observation in body["observations"]]


@pytest.mark.parametrize(
    ("reference", "expected"), [("who-cdc", [-2.297, -1.577, -2.491]), ("who", [-2.172, -1.425, -2.601])]
)
def test_height_sds_uses_configured_reference(tmp_path, reference, expected):
    database = open_database(Settings(data_dir=tmp_path, growth_reference=reference))
    headers = {"Authorization": f"Bearer {issue_token(database, 'admin')}"}
    api = TestClient(create_api(database), base_url="http://testserver/api/v1", headers=headers)
    for patient, sex, age, cm in [("B", "male", 8, 115), ("B", "male", 9, 124), ("G", "female", 10, 122)]:
        post_visit(api, patient, sex=sex, age_years=age, height_cm=cm)
    boy, girl = (get_trajectory(api, "height_cm", patient) for patient in "BG")
    assert get_column(boy, "sds") + get_column(girl, "sds") == pytest.approx(expected, abs=0.0006)
    assert get_column(boy, "velocity_cm_per_year") == [None, 9]
    assert get_column(boy, "centile")[0] == pytest.approx(1.08 if reference == "who-cdc" else 1.49, abs=0.01)


def test_invalid_reference_file_fails_settings_validation(tmp_path):
    (file := tmp_path / "own.csv").write_text("sex,age_years,L,M\n")
    with pytest.raises(ValueError, match=r"own\.csv has no column s"):
        Settings(growth_reference=str(file))


def test_heights_either_side_of_two_years_each_name_their_reference(api):
    for age in (1.99, 2.01):
        post_visit(api, sex="male", age_years=age, height_cm=87, father_height_cm=160, mother_height_cm=150)
    body = get_trajectory(api, "height_cm", context=True)
    assert get_column(body, "reference") == ["WHO", "CDC"]
    assert all(abs(sds) < 0.5 for sds in get_column(body, "sds"))
    assert [body["target_height"][name] for name in ("lower_cm", "height_cm", "upper_cm")] == [153, 161.5, 170]
    centiles = body["context"]["centiles"]
    [median] = (curve["heights_cm"] for curve in centiles["curves"] if curve["centile"] == 50)
    assert median[centiles["times"].index(2)] == pytest.approx(86.45, abs=0.01)
    assert body["context"]["population"][-1]["time"] >= body["forecast"]["points"][-1]["time"]
    assert get_trajectory(api, "height_cm")["context"] is None


def test_an_impossible_height_changes_no_forecast_until_it_is_confirmed(api):
    post_visit(api, sex="male", age_years=7, height_cm=122)
    before = get_trajectory(api, "height_cm")["forecast"]
    mistyped = post_visit(api, age_years=8, height_cm=72.8)
    body = get_trajectory(api, "height_cm")
    assert (body["forecast"], get_column(body, "fitted")) == (before, [True, False])
    assert "Confirm" in get_column(body, "doubt")[1]
    amend_observation(api, mistyped, status="confirmed")
    body = get_trajectory(api, "height_cm")
    assert (get_column(body, "doubt"), get_column(body, "fitted")) == ([None, None], [True, True])


def test_turner_syndrome_has_caveat_and_no_adult_height(api):
    post_visit(api, sex="female", age_years=8, height_cm=115)
    assert "adult_height_cm" in get_trajectory(api, "height_cm")["forecast"]["estimates"]
    assert_success(api.put("/patients/P1/programmes/growth", json={"diagnosis": "Turner syndrome"}))
    body = get_trajectory(api, "height_cm")
    assert (body["forecast"]["estimates"], "Adult" in body["summary"]) == ({}, False)
    assert any("Turner syndrome" in caveat for caveat in body["caveats"])


def test_percent_predicted_is_computed_named_and_follows_a_corrected_height(api):
    height = post_visit(api, sex="male", age_years=12, height_cm=105)
    post_visit(api, age_years=12, fev1_l=2.2)
    amend_observation(api, height, value=150)
    body = get_trajectory(api, "fev1_pct")
    [computed] = body["observations"]
    assert (
        computed["value"]
        == pytest.approx(92.13, abs=0.005)
        == get_column(get_trajectory(api, "fev1_l"), "percent_predicted")[0]
    )
    assert (computed["equation"], computed["computed_from_l"], body["equation_note"]) == (
        "GLI Global (2022)",
        2.2,
        None,
    )
    assert [computed["id"]] == get_column(get_trajectory(api, "fev1_l"), "id")
    assert "alive" not in body["summary"]
    assert "The forecast applies if alive and not transplanted." in body["caveats"]
    assert (body["forecast"]["source"], "default estimates" in body["caveats"][0]) == ("prior", True)
    post_visit(api, age_years=11.5, fev1_pct=88)
    assert "GLI Global (2022)" in get_trajectory(api, "fev1_pct")["equation_note"]


def test_retracted_percent_is_not_recomputed_from_litres(api):
    reported = post_visit(api, sex="male", age_years=12, fev1_pct=60)
    post_visit(api, age_years=12, fev1_l=1.4, height_cm=150)
    amend_observation(api, reported, status="withdrawn")
    body = get_trajectory(api, "fev1_pct")
    assert (body["observations"], body["forecast"]) == ([], None)


def test_forecast_command_uses_configured_equation(tmp_path):
    rows = "".join(f"P1,male,{25 + month / 12},175,3.5\n" for month in range(8))
    (history := tmp_path / "history.csv").write_text(f"patient_id,sex,age_years,height_cm,fev1_l\n{rows}")
    settings, out = Settings(lung_equation="gli-2012-white"), tmp_path / "out.csv"
    invoke_trajecta(settings, "forecast", history, "--measure", "fev1_pct", "--out", out)
    # GLI Global would give 83.7.
    assert float(out.read_text().splitlines()[1].split(",")[5]) == pytest.approx(78.4, abs=2)


def test_fev1_shows_its_baseline_drops_courses_and_what_is_not_fitted(api):
    for age, value in {5.5: 95, 10: 90, 10.2: 88, 10.4: 80, 10.6: 80}.items():
        post_visit(api, age_years=age, fev1_pct=value)
    post_event(api, kind="iv_antibiotics", age_years=10.59, stop_age_years=10.63)
    body = get_trajectory(api, "fev1_pct", context=True)
    assert (get_column(body, "baseline")[-1], body["baseline"]) == (89, 89)
    assert get_column(body, "acute_drop") == [None, None, None, True, True]
    assert get_column(body, "on_iv") == [None, None, None, None, True]
    assert get_column(body, "not_fitted_reason") == ["Before age 6.", None, None, None, None]
    assert body["episodes"] == [{"start": 10.59, "stop": 10.63}]
    assert [body["context"]["past"][end]["time"] for end in (0, -1)] == [10, 10.6]
    post_event(api, kind="lung_transplant", age_years=11)
    post_visit(api, age_years=11.5, fev1_pct=70)
    body = get_trajectory(api, "fev1_pct")
    assert (body["forecast"], get_column(body, "not_fitted_reason")[-1]) == (None, "After a lung transplant.")


def test_tripling_the_tests_of_an_admission_changes_neither_risk_nor_slope(api):
    for patient, days in {"once": (14,), "thrice": (4, 9, 14)}.items():
        for age in (20, 20.3, 20.6, 21.3):
            post_visit(api, patient, age_years=age, fev1_pct=80, iv_courses_complete=True)
        post_event(api, patient, kind="iv_antibiotics", age_years=21, stop_age_years=21.04)
        for day in days:
            post_visit(api, patient, age_years=21 + day / 365.25, fev1_pct=70)
    risks = [get_trajectory(api, "exacerbation", patient)["forecast"]["chances"] for patient in ("once", "thrice")]
    slopes = [get_trajectory(api, "fev1_pct", p)["forecast"]["estimates"]["slope_per_year"] for p in ("once", "thrice")]
    assert risks[0] == pytest.approx(risks[1], abs=0.005)
    assert slopes[0] == pytest.approx(slopes[1], abs=0.05)


def test_doubling_time_is_a_plain_number_and_spans_no_therapy(api):
    for date, value in {"2007-12-01": 9, "2008-01-20": 6, "2009-01-01": 4.0, "2010-05-01": 5.0}.items():
        post_visit(api, surgery_date="2008-01-01", date=date, psa_ng_ml=value)
    body = get_trajectory(api, "psa_ng_ml")
    assert body["doubling_time_months"] == pytest.approx(49.50, abs=0.005)
    assert body["doubling_time"]["lower_months"] < 49.5
    assert get_column(body, "not_fitted_reason") == [
        "Before surgery.",
        "In the first 6 weeks after surgery.",
        None,
        None,
    ]
    post_event(api, kind="salvage_therapy", date="2010-06-01")
    for date, value in {"2010-09-01": 1.0, "2011-01-01": 0.4}.items():
        post_visit(api, date=date, psa_ng_ml=value)
    body = get_trajectory(api, "psa_ng_ml")
    assert (body["doubling_time_months"], body["doubling_time"]["outcome"]) == (None, "not_rising")
    assert [segment["after_salvage"] for segment in body["segments"]] == [False, True]


def test_values_below_the_limit_are_censored_and_keep_their_sign(api):
    for quarter, value in enumerate(["<0.1", "<0.1", 0.12, 0.15, 0.19]):
        post_visit(api, years_since_surgery=1 + quarter / 4, psa_ng_ml=value)
    body = get_trajectory(api, "psa_ng_ml")
    assert get_column(body, "comparator") == ["<", "<", "", "", ""]
    # The three measured values alone give 9.05, and agree with both limits. Substitution gives 12.3, 5.5 or 2.4.
    assert body["doubling_time_months"] == pytest.approx(9.05, abs=0.1)
    assert {threshold["chance"] for threshold in body["thresholds"]} == body["forecast"]["points"][0]["chances"].keys()


@pytest.mark.parametrize(
    ("measure", "visit", "missing_field"),
    [
        ("height_cm", {"date": "2024-01-01", "height_cm": 120, "sex": "male"}, "birth date"),
        ("height_cm", {"age_years": 8, "height_cm": 120}, "sex"),
        ("fev1_pct", {"date": "2024-01-01", "fev1_pct": 80}, "birth date"),
        ("psa_ng_ml", {"date": "2024-01-01", "psa_ng_ml": 4}, "surgery date"),
    ],
)
def test_incomplete_record_is_plotted_and_lists_missing_inputs(api, measure, visit, missing_field):
    post_visit(api, **visit)
    body = get_trajectory(api, measure, context=True)
    assert (len(body["observations"]), body["doubling_time_months"]) == (1, None)
    assert any(f"The {missing_field} is missing" in sentence for sentence in body["missing"])


def test_no_value_gives_a_reason_and_one_censored_value_a_wide_forecast(api):
    assert_success(api.post("/patients", json={"patient_id": "P1", "programme": ["cf", "growth", "prostate"]}))
    for measure in ("fev1_pct", "fev1_l", "exacerbation", "height_cm", "psa_ng_ml"):
        body = get_trajectory(api, measure, context=True)
        assert (body["forecast"], body["summary"]) == (None, body["no_forecast_reason"])
    post_visit(api, years_since_surgery=0.5, psa_ng_ml="<0.1")
    last = get_trajectory(api, "psa_ng_ml", context=True)["forecast"]["points"][-1]
    assert last["q975"] > 5 * last["q50"]


def test_forecast_is_independent_of_row_order_and_patient_id(api):
    visits = [(6, 115), (7, 121), (7, 122), (8, 127)]
    ids = ["007", "7", "1e5", "NA", "12/345", "Zoë 3"]
    for offset, patient in enumerate(ids):
        for age, cm in visits[offset % 4 :] + visits[: offset % 4]:
            post_visit(api, patient, sex="male", age_years=age, height_cm=cm)
    bodies = [get_trajectory(api, "height_cm", patient) for patient in ids]
    assert [body["patient_id"] for body in bodies] == ids
    assert all(get_column(body, "value") == [115, 122, 121, 127] for body in bodies)
    assert all(body["forecast"] == bodies[0]["forecast"] for body in bodies)
    assert [assert_success(api.get(f"{get_patient_url(patient)}/assessment"))["patient_id"] for patient in ids] == ids


def test_retracted_result_is_removed_from_chart_and_forecast(api):
    post_visit(api, surgery_date=get_date_days_ago(400), date=get_date_days_ago(200), psa_ng_ml="<0.1")
    before = get_trajectory(api, "psa_ng_ml")
    wrong = post_visit(api, date=get_date_days_ago(10), psa_ng_ml=3)
    assert get_trajectory(api, "psa_ng_ml")["forecast"] != before["forecast"]
    assert len(amend_observation(api, wrong, status="withdrawn")["history"]) == 2
    assert get_trajectory(api, "psa_ng_ml") == before


def test_death_ends_the_forecast_and_keeps_the_chart(api):
    post_visit(api, age_years=30, fev1_pct=35)
    post_event(api, kind="death", age_years=30.5)
    body = get_trajectory(api, "fev1_pct")
    assert (body["summary"], len(body["observations"])) == ("Follow-up has ended: death.", 1)


def test_an_unstored_record_gives_the_same_trajectory(api, database):
    visits = [
        {"sex": "male", "birth_date": "2015-01-01", "date": f"{year}-06-01", "height_cm": cm}
        for year, cm in [(2022, 120), (2023, 126)]
    ]
    for visit in visits:
        post_visit(api, **visit)
    [change_set] = reconcile_unstored(
        group_by_patient(RowBody(**visit).to_row("P1", n) for n, visit in enumerate(visits))
    )
    for as_of in (None, datetime.date(2022, 6, 1)):
        with database.read() as connection:
            unstored = build_trajectory(connection, change_set.after, "height_cm", TrajectoryQuery(as_of=as_of))
        stored = get_trajectory(api, "height_cm", **({"as_of": str(as_of)} if as_of else {}))
        assert unstored.model_dump(mode="json")["forecast"] == stored["forecast"]


@pytest.mark.parametrize(
    ("measure", "axis", "values"),
    [
        ("fev1_pct", "age_years", (90, 85, 86)),
        ("height_cm", "age_years", (120, 126, 131)),
        ("psa_ng_ml", "years_since_surgery", (0.1, 0.15, 0.3)),
    ],
)
def test_context_parameter_does_not_change_forecast(api, measure, axis, values):
    for time, value in enumerate(values, 7):
        post_visit(api, **{axis: time, measure: value})
    plain, with_context_points = (
        get_trajectory(api, measure, context=with_context)["forecast"]["points"] for with_context in (False, True)
    )
    for plain_point, context_point in zip(plain, with_context_points, strict=True):
        assert (plain_point["q025"], plain_point["q975"]) == pytest.approx(
            (context_point["q025"], context_point["q975"]), rel=1e-9
        )
        assert plain_point["chances"] == pytest.approx(context_point["chances"], rel=1e-9)
