import numpy as np
import pytest

from trajecta_models.fev1.covariates import compute_covariates
from trajecta_models.fev1.data import build_visit_table
from trajecta_models.fev1.episodes import is_within, list_episodes, merge_iv_courses
from trajecta_models.history import DAYS_PER_YEAR, Event, History, Series


def to_ages(*days):
    return 20 + np.array(days) / DAYS_PER_YEAR


def build_history(yes=(), no=(), courses=(), tests=()):
    series = {
        "exacerbation": Series.of(to_ages(*yes, *no), [1] * len(yes) + [0] * len(no)),
        "fev1_pct": Series.of(to_ages(*tests), [70] * len(tests)),
    }
    return History("P", series, events=tuple(Event("iv_antibiotics", *to_ages(*days)) for days in courses))


def to_days(spans):
    return ((np.array(spans) - 20) * DAYS_PER_YEAR).round().tolist()


def test_courses_within_seven_days_merge():
    history = build_history(courses=[(0, 14), (2, 5), (21, 30), (38, 50)])
    assert to_days(merge_iv_courses(history)) == [[0, 30], [38, 50]]


def test_a_positive_status_within_21_days_of_the_last_is_the_same_episode():
    assert to_days(list_episodes(build_history(yes=[0, 21, 42, 64], no=[30]))) == [[0, 42], [64, 64]]


def test_a_positive_status_is_a_separate_episode_only_outside_courses():
    assert to_days(list_episodes(build_history(yes=[-300, -2, 7], courses=[(0, 14)]))) == [[-300, -300], [-2, 14]]


def test_treatment_includes_both_ends_and_a_course_without_a_stop_ends():
    history = build_history(courses=[(0, 14), (100,)])
    assert is_within(list_episodes(history), to_ages(-1, 0, 14, 15, 110, 400)).tolist() == [
        False,
        True,
        True,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("history", "days_at_risk", "onsets"),
    [
        (build_history(no=[0, 200], yes=[100, 105, 110]), 200 - 10 - 21, 1),
        (build_history(tests=[0, 200], courses=[(100, 114)]), 200 - 14 - 7, 1),
        (build_history(tests=[0, 100, 200]), 0, 0),
        (build_history(no=[0, 3000]), 1.25 * DAYS_PER_YEAR, 0),
    ],
)
def test_time_at_risk_excludes_episodes_and_unrecorded_time(history, days_at_risk, onsets):
    visits = build_visit_table([history])
    assert visits.exposure[1:].sum() * DAYS_PER_YEAR == pytest.approx(days_at_risk)
    assert visits.onset.sum() == onsets


def test_a_switch_of_modulator_ends_the_drug_before_it():
    drugs = (Event("modulator", 9, detail="Orkambi"), Event("modulator", 12, 15, "Kaftrio"))
    history, ages = History("P", {}, events=drugs), np.array([10.0, 12, 13, 16])
    rows = compute_covariates([history], np.zeros(4, dtype=int), ages)
    assert np.column_stack([rows.values[:, 1:5], rows.therapy_changes]).tolist() == [
        [0, 1, 0, 0, 1],
        [0, 1, 0, 2, 1],
        [1, 0, 1, 2, 2],
        [0, 0, 3, 2, 3],
    ]
