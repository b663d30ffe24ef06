"""The worklist, the trajectory and the page's headline show one latest value, and no value is hidden."""

import pytest

from tests.backend.programmes.api_helpers import (
    amend_observation,
    assert_success,
    get_date_days_ago,
    get_trajectory,
    post_event,
    post_visit,
)

ADULT = {"sex": "male", "birth_date": "1995-01-01"}


def get_worklist_row(api, programme="cf"):
    [row] = assert_success(api.get("/worklist", params={"programme": programme}))["items"]
    return row


def get_flag_names(row):
    return [flag["rule"] for flag in row["flags"]]


def test_dated_fev1_without_a_birth_date_is_flagged_and_shown(api):
    for days, value in {90: 90, 60: 88, 1: 30}.items():
        post_visit(api, date=get_date_days_ago(days), fev1_pct=value)
    row, response = get_worklist_row(api), get_trajectory(api, "fev1_pct", context=True)
    assert (row["value"], get_flag_names(row)) == (30, ["acute_drop", "advanced_disease"])
    assert [(o["value"], o["time"]) for o in response["observations"]] == [(90, None), (88, None), (30, None)]
    assert (response["latest"]["acute_drop"], response["forecast"], response["context"]["population"]) == (
        True,
        None,
        [],
    )
    assert assert_success(api.get("/cohorts/cf"))["latest_values"] == []


def test_dated_heights_without_a_birth_date_show_the_latest_and_the_velocity(api):
    post_visit(api, date=get_date_days_ago(366), height_cm=120, programme="growth")
    post_visit(api, date=get_date_days_ago(1), height_cm=123)
    row = get_worklist_row(api, "growth")
    assert (row["value_text"], row["trend_text"]) == ("123 cm", "3.0 cm a year")


@pytest.mark.parametrize("visit_by_age", [{"fev1_pct": 90}, {"exacerbation": False}])
def test_a_value_that_cannot_be_ordered_is_flagged(api, visit_by_age):
    post_visit(api, age_years=20, **visit_by_age)
    post_visit(api, date=get_date_days_ago(1), fev1_pct=30)
    [flag] = get_worklist_row(api)["flags"]
    assert (flag["rule"], f"FEV1 30 on {get_date_days_ago(1)}" in flag["reason"]) == ("unassessed_value", True)


def test_a_transplant_that_cannot_be_ordered_is_flagged(api):
    post_visit(api, age_years=20, fev1_pct=90)
    post_event(api, kind="lung_transplant", date=get_date_days_ago(1))
    [flag] = get_worklist_row(api)["flags"]
    assert (flag["rule"], "Lung transplant" in flag["reason"]) == ("unassessed_value", True)


def test_litres_without_a_height_show_an_acute_drop(api):
    for days, value in {90: 3.1, 60: 3.0, 1: 1.9}.items():
        post_visit(api, date=get_date_days_ago(days), fev1_l=value)
    row = get_worklist_row(api)
    assert (row["value_text"], get_flag_names(row)) == ("1.90 L", ["acute_drop"])


def test_a_newer_volume_without_a_percentage_is_flagged(api):
    post_visit(api, date=get_date_days_ago(60), fev1_pct=80, **ADULT)
    post_visit(api, date=get_date_days_ago(1), fev1_l=1.2)
    assert get_flag_names(get_worklist_row(api)) == ["unassessed_value"]


@pytest.mark.parametrize("order", ["withdrawal first", "litres first", "no withdrawal"])
def test_the_patients_own_litres_count_beside_another_patients_percentage(api, order):
    post_visit(api, date=get_date_days_ago(90), fev1_pct=82, height_cm=178, **ADULT)
    post_visit(api, date=get_date_days_ago(45), fev1_pct=81)
    misfiled = post_visit(api, date=get_date_days_ago(1), fev1_pct=95)
    if order == "withdrawal first":
        amend_observation(api, misfiled, status="withdrawn")
    post_visit(api, date=get_date_days_ago(1), fev1_l=1.6)
    if order == "litres first":
        amend_observation(api, misfiled, status="withdrawn")
    row = get_worklist_row(api)
    assert (row["value"], get_flag_names(row)[0]) == (pytest.approx(38, abs=1.5), "acute_drop")
    assert get_trajectory(api, "fev1_pct")["latest"]["value"] == row["value"]


@pytest.mark.parametrize("status", ["withdrawn", "excluded"])
def test_litres_reported_with_a_bad_percentage_stay_out(api, status):
    post_visit(api, date=get_date_days_ago(45), fev1_pct=81, height_cm=178, **ADULT)
    post_visit(api, date=get_date_days_ago(1), fev1_pct=95, fev1_l=1.6)
    amend_observation(api, get_trajectory(api, "fev1_pct")["latest"], status=status)
    assert (get_worklist_row(api)["value"], get_trajectory(api, "fev1_pct")["latest"]["value"]) == (81, 81)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("programme", "measure", "values", "expected", "fields"),
    [
        ("cf", "fev1_pct", [70, 86], 70, {}),
        ("growth", "height_cm", [120, 121.5], 120, {}),
        ("prostate", "psa_ng_ml", ["<0.1", 0.08], 0.08, {"surgery_date": get_date_days_ago(900)}),
        ("prostate", "psa_ng_ml", [0.15, 0.3], 0.3, {"surgery_date": get_date_days_ago(900)}),
    ],
)
def test_the_worse_of_one_days_values_is_the_latest_everywhere(api, programme, measure, values, expected, fields, step):
    birth_date = get_date_days_ago(25_000 if programme == "prostate" else 2700)
    for value in values[::step]:
        post_visit(api, date=get_date_days_ago(1), birth_date=birth_date, sex="male", **{measure: value}, **fields)
    response = get_trajectory(api, measure)
    shown = (
        get_worklist_row(api, programme)["value"],
        response["latest"]["value"],
        response["observations"][-1]["value"],
    )
    assert shown == (expected,) * 3


def test_a_post_bronchodilator_value_is_plotted_but_not_fitted_or_in_the_baseline(api):
    for days in (90, 60, 1):
        post_visit(api, date=get_date_days_ago(days), fev1_pct=70, **ADULT)
        post_visit(api, date=get_date_days_ago(days), fev1_pct=84, bronchodilator="post")
    row, response = get_worklist_row(api), get_trajectory(api, "fev1_pct")
    assert (row["value"], row["flags"], response["latest"]["value"], response["baseline"]) == (70, [], 70, 70)
    assert [(o["value"], o["fitted"]) for o in response["observations"]] == [(84, False), (70, True)] * 3


def test_only_post_bronchodilator_values_clear_no_rule(api):
    for days in (90, 60, 1):
        post_visit(api, date=get_date_days_ago(days), fev1_pct=84, bronchodilator="post", **ADULT)
    row = get_worklist_row(api)
    assert row["value_text"] == "84% (post-bronchodilator)"
    assert {"Acute drop", "Advanced disease", "Drop from best"} <= set(row["not_assessable"])
