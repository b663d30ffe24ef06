import datetime

import pytest

from tests.backend.programmes.patients import build_patient_case, evaluate_rule, get_rule_status

SALVAGE = {"kind": "salvage_therapy", "years_since_surgery": 1.6}


def build_psa_case(values, events=(), **kwargs):
    """Build a case from `values` by time, or from a list of quarterly values from one year after surgery."""
    timed = values.items() if isinstance(values, dict) else ((1 + i / 4, value) for i, value in enumerate(values))
    return build_patient_case(
        "prostate", [{"years_since_surgery": t, "psa_ng_ml": value} for t, value in timed], events, **kwargs
    )


@pytest.mark.parametrize(
    ("values", "confirmed", "unconfirmed"),
    [
        ([0.2, 0.2], "raised", "not_assessable"),
        ([0.1, 0.2], "not_assessable", "raised"),
        (["<0.2", "<0.2"], "clear", "clear"),
        (["<0.2", 0.2], "not_assessable", "raised"),
        ([0.3, "<0.1"], "not_assessable", "raised"),
        ([0.3, "<0.1", "<0.1"], "clear", "clear"),
        (["<0.5"], "not_assessable", "not_assessable"),
        ({-0.1: 8, 0.05: 1.5, 0.1: 0.4}, "not_assessable", "not_assessable"),
    ],
)
def test_recurrence(values, confirmed, unconfirmed):
    assert [get_rule_status(build_psa_case(values), rule) for rule in ("recurrence", "unconfirmed_recurrence")] == [
        confirmed,
        unconfirmed,
    ]


def test_a_repeat_on_the_same_day_confirms_nothing():
    case = build_patient_case("prostate", [{"years_since_surgery": 1, "psa_ng_ml": value} for value in (0.21, 0.22)])
    assert get_rule_status(case, "recurrence") == "not_assessable"


def test_rules_on_measured_values_work_without_a_surgery_date():
    values = {"2023-01-10": 0.2, "2023-05-10": 0.4, "2023-09-10": 0.8}
    case = build_patient_case("prostate", [{"date": date, "psa_ng_ml": value} for date, value in values.items()])
    expected = dict.fromkeys(("recurrence", "high_risk_recurrence", "salvage_window"), "raised")
    for rule, expected_status in (expected | {"persistence": "not_assessable"}).items():
        result = evaluate_rule(case, rule)
        assert (result.status, "surgery date is missing" in result.reason) == (expected_status, True)


def test_a_value_from_before_an_undated_surgery_is_no_recurrence():
    values = {"2022-10-01": 7.5, "2023-01-10": "<0.1", "2023-05-10": "<0.1"}
    case = build_patient_case("prostate", [{"date": date, "psa_ng_ml": value} for date, value in values.items()])
    assert {get_rule_status(case, rule) for rule in ("recurrence", "unconfirmed_recurrence", "early_rise")} == {"clear"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"2023-02-12": 0.1}, "raised"),  # day 42
        ({"2023-02-11": 0.3, "2023-04-01": "<0.1"}, "clear"),
        ({"2023-03-01": 0.05, "2023-04-01": 0.3}, "clear"),
        ({"2023-05-01": 0.3}, "raised"),
        ({"2023-05-15": 0.3}, "not_assessable"),
        ({"2023-03-01": "<0.2"}, "not_assessable"),
    ],
)
def test_persistence(values, expected):
    case = build_patient_case(
        "prostate", [{"date": d, "psa_ng_ml": v} for d, v in values.items()], surgery_date="2023-01-01"
    )
    assert get_rule_status(case, "persistence") == expected


def test_persistence_suppresses_no_other_flag():
    case = build_psa_case({0.2: 0.3, 0.45: 0.5, 0.7: 0.9})
    assert {get_rule_status(case, rule) for rule in ("persistence", "recurrence", "high_risk_recurrence")} == {"raised"}


@pytest.mark.parametrize(
    ("values", "grade", "expected"),
    [
        ([0.15, 0.22, 0.3], None, "raised"),
        ([0.2, 0.21, 0.22], 4, "raised"),
        ([0.2, 0.21, 0.22], 3, "clear"),
        ([0.2, 0.21, 0.22], None, "not_assessable"),
        ([0.05, 0.2, 0.4], 2, "not_assessable"),  # only two values count
        ({1: 0.2, 1.1: 0.3, 1.2: 0.4}, 2, "not_assessable"),  # under three months
        ({1: 0.1, 4: 1, 4.5: 3}, 2, "not_assessable"),  # the first is over two years old
        ([0.1, 0.14, 0.19], 5, "clear"),
        ([0.1, 0.14, 0.25], 5, "not_assessable"),
    ],
)
def test_high_risk_recurrence(values, grade, expected):
    assert get_rule_status(build_psa_case(values, isup_grade=grade), "high_risk_recurrence") == expected


def test_therapy_starts_a_new_segment():
    assert (
        get_rule_status(build_psa_case([0.2, 0.4, 0.8], [SALVAGE | {"years_since_surgery": 1.5}]), "recurrence")
        == "not_assessable"
    )
    treated = build_psa_case([0.2, 0.4, 0.8, "<0.1"], [SALVAGE])
    assert [get_rule_status(treated, rule) for rule in ("recurrence", "salvage_window")] == ["clear", "not_assessable"]


def test_the_salvage_window_is_flagged_before_the_limit_is_reached():
    rising = [0.1, 0.15, 0.22, 0.33]
    assert get_rule_status(build_psa_case(rising), "salvage_window") == "raised"
    assert get_rule_status(build_psa_case(rising, thresholds={"salvage_limit_ng_ml": 3}), "salvage_window") == "clear"
    assert get_rule_status(build_psa_case(["<0.1"] * 4), "salvage_window") == "clear"


@pytest.mark.parametrize(
    ("test_date", "today", "expected"),
    [
        ("2021-01-01", "2021-07-30", "clear"),
        ("2021-01-01", "2021-08-10", "raised"),
        ("2021-05-01", "2022-02-01", "raised"),  # still overdue two years after surgery
        ("2022-06-01", "2023-06-30", "clear"),
        ("2022-06-01", "2023-07-10", "raised"),
        (None, "2020-09-01", "raised"),  # never tested since surgery
    ],
)
def test_overdue(test_date, today, expected):
    visits = [{"date": test_date, "psa_ng_ml": "<0.1"}] if test_date else []
    case = build_patient_case("prostate", visits, today=datetime.date.fromisoformat(today), surgery_date="2020-01-01")
    assert get_rule_status(case, "overdue") == expected


@pytest.mark.parametrize(
    ("later", "is_past"),
    [({1: "<0.1"}, False), ({2: "<0.1"}, True), ({2: "<0.2"}, False), ({1.5: 0.1, 2: 0.05}, False)],
)
def test_persistence_is_past_after_a_year_under_its_threshold(later, is_past):
    result = evaluate_rule(build_psa_case({0.2: 0.15} | later), "persistence")
    assert (result.status, result.is_past) == ("raised", is_past)
