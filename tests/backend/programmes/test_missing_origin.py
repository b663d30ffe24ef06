"""Rules on measured values need only their order, not a birth or surgery date."""

import pytest

from tests.backend.programmes.patients import build_patient_case, evaluate_rule, get_rule_status

DATES = ("2024-01-10", "2024-03-10", "2024-05-10")


def build_visits(measure, *values):
    return [{"date": date, measure: value} for date, value in zip(DATES, values, strict=True)]


def test_an_acute_drop_is_raised_without_a_birth_date():
    result = evaluate_rule(build_patient_case("cf", build_visits("fev1_pct", 90, 88, 30)), "acute_drop")
    assert (result.status, "30.0 on 2024-05-10" in result.reason) == ("raised", True)


def test_a_height_loss_is_raised_without_a_birth_date_and_no_sds_is_computed():
    case = build_patient_case("growth", build_visits("height_cm", 120, 121, 112), sex="male")
    assert [get_rule_status(case, rule) for rule in ("doubtful_height", "short")] == ["raised", "not_assessable"]


@pytest.mark.parametrize(
    ("visits", "details", "expected_label"),
    [
        (build_visits("psa_ng_ml", 0.1, 0.2, 0.4), {}, "on 2024-05-10"),
        (build_visits("psa_ng_ml", 0.1, 0.2, 0.4), {"birth_date": "1960-01-01"}, "on 2024-05-10"),
        ([{"age_years": 60 + index / 6, "psa_ng_ml": 0.1 * 2**index} for index in range(3)], {}, "at age 60.3"),
    ],
)
def test_psa_keeps_its_order_and_intervals_without_a_surgery_date(visits, details, expected_label):
    case = build_patient_case("prostate", visits, **details)
    series = case.history["psa_ng_ml"]
    assert (case.has_origin, series.values.tolist()) == (False, [0.1, 0.2, 0.4])
    assert series.times[-1] - series.times[0] == pytest.approx(1 / 3, abs=0.01)
    assert case.format_time(series.times[-1]) == expected_label
