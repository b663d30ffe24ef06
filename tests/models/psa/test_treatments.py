import math

import numpy as np
import pytest

from harness.psa_tasks import PHASES, build_task
from trajecta_models.core.forecast import MEDIAN_INDEX
from trajecta_models.evaluation.validation import score_holdouts
from trajecta_models.history import Event, History, Series
from trajecta_models.psa import fit as fitting
from trajecta_models.psa.data import build_segment_table
from trajecta_models.psa.model import GOMPERTZ
from trajecta_models.psa.parameters import create_prior_point
from trajecta_models.psa.segments import MEASURE, get_current_segment

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RISE = {1: 0.25, 1.5: 0.4, 2: 0.6}
RADIOTHERAPY = Event("radiotherapy", 2.2, 2.35)


def build_adt(stop=None, start=2.1, detail=""):
    return Event("androgen_deprivation", start, stop, detail)


def build_history(values, *events):
    """A value of 0 is "<0.05"."""
    series = Series.of([*values], np.maximum([*values.values()], 0.05), [not value for value in values.values()])
    return History("1", {MEASURE: series}, events=tuple(sorted(events, key=lambda event: event.start)))


def forecast_at(history, *times):
    return GOMPERTZ.forecast(GOMPERTZ.prior(), [history], [np.array(times, dtype=float)])[0][MEASURE]


@pytest.mark.parametrize(
    ("events", "has_radiotherapy", "adt_years", "is_repeat"),
    [
        ([RADIOTHERAPY], True, 0, False),
        ([build_adt()], False, math.inf, False),
        ([build_adt(2.6), RADIOTHERAPY], True, 0.4, False),
        ([RADIOTHERAPY, build_adt(3, start=2.5)], True, 0.5, False),
        ([RADIOTHERAPY, build_adt(start=5)], False, math.inf, True),
        ([build_adt(2.6), build_adt(3.1, start=2.65)], False, 1, False),
        ([build_adt(4), build_adt(2.3, start=2.2, detail="Bicalutamide")], False, 1.8, False),
        ([Event("salvage_therapy", 2.1, 2.6, "Radiotherapy and leuprolide")], True, 0.5, False),
        ([Event("salvage_therapy", 2.1)], False, 0, False),
    ],
)
def test_course_of_the_current_segment(events, has_radiotherapy, adt_years, is_repeat):
    course = get_current_segment(build_history(RISE, *events)).course
    assert (course.has_radiotherapy, course.is_repeat) == (has_radiotherapy, is_repeat)
    assert course.adt_years == pytest.approx(adt_years)


def test_adt_with_no_recorded_stop_ends_with_a_later_course():
    history = build_history(RISE | {5: 0}, build_adt(), build_adt(4.5, start=4))
    assert get_current_segment(history).course.adt_years == 0.5


def test_a_new_treatment_keeps_the_limit_of_the_assay_in_use():
    lower, *_, median, _, _, _ = forecast_at(build_history({0.5: 0} | RISE, build_adt()), 3.5).measured[0]
    assert lower < median < 0.05


def test_salvage_therapy_forecasts_as_the_kind_that_its_detail_names():
    for event, detail in ((RADIOTHERAPY, "Salvage RT"), (build_adt(2.6), "Zoladex")):
        named = Event("salvage_therapy", event.start, event.stop, detail)
        actual, expected = (forecast_at(build_history(RISE, item), 3, 5).measured for item in (named, event))
        np.testing.assert_array_equal(actual, expected)


def test_adt_lowers_psa_sooner_than_radiotherapy_but_only_radiotherapy_cures():
    adt, radiotherapy = (forecast_at(build_history(RISE, item), 2.45, 6) for item in (build_adt(2.6), RADIOTHERAPY))
    assert adt.measured[0, MEDIAN_INDEX] < 0.1 < radiotherapy.measured[0, MEDIAN_INDEX] < 0.6
    assert radiotherapy.measured[1, MEDIAN_INDEX] < 0.2 < adt.measured[1, MEDIAN_INDEX]
    assert adt.chances["no_regrowth"] < 0.15 < 0.35 < radiotherapy.chances["no_regrowth"]


def test_a_stop_of_adt_changes_the_forecast_only_after_it():
    values = RISE | {2.4: 0, 2.7: 0}
    ongoing, stopped, combined = (
        forecast_at(build_history(values, *events), 2.8, 4).chances_by_time["passes_0.2"]
        for events in ([build_adt()], [build_adt(3)], [build_adt(3), RADIOTHERAPY])
    )
    assert stopped[0] == pytest.approx(ongoing[0], abs=0.005)
    assert stopped[1] > 2 * max(ongoing[1], combined[1])


def test_a_stop_of_adt_raises_a_psa_that_is_already_rising():
    values = RISE | {2.4: 0.1, 2.7: 0.2, 3: 0.4, 3.3: 0.8}
    ongoing, stopped = (forecast_at(build_history(values, build_adt(stop)), 4.3).measured for stop in (None, 3.3))
    assert stopped[0, MEDIAN_INDEX] > 1.3 * ongoing[0, MEDIAN_INDEX]


def test_a_high_nadir_lowers_the_probability_of_cure():
    low, high = (
        forecast_at(build_history(RISE | {2.6: 0.4, 3: nadir, 3.5: nadir}, RADIOTHERAPY)).chances["no_regrowth"]
        for nadir in (0, 0.35)
    )
    assert high < low / 2


def test_scores_match_central_differences_of_the_likelihood_for_every_parameter_and_effect():
    histories = [holdout.visible for holdout in build_task("referral", PHASES[1], 12, seed=1)]
    batches = [build_segment_table(sorted(map(get_current_segment, histories), key=lambda item: -len(item.series)))]
    point = create_prior_point() + 0.1
    gradient = fitting._compute_scores(batches, point)[1].sum(axis=0)
    for actual, step in zip(gradient, 0.02 * np.eye(len(point)), strict=True):
        upper, lower = (fitting._compute_scores(batches, point + sign * step)[0] for sign in (1, -1))
        assert actual == pytest.approx((upper - lower) / 0.04, rel=0.05, abs=0.15)


def test_corrected_fit_outperforms_the_uncorrected_fit_and_the_prior_on_another_mechanism():
    fit = GOMPERTZ.fit_cohort([holdout.visible for holdout in build_task("referral", PHASES[1], 300, seed=2)])
    uncorrected = type(fit)("fit", {name: array for name, array in fit.parameters.items() if name != "correction"})
    holdouts = build_task("referral", PHASES[1], 600, seed=3)[1::2]
    scores = [score_holdouts(GOMPERTZ, item, MEASURE, holdouts).mean() for item in (fit, uncorrected, GOMPERTZ.prior())]
    assert fit.diagnostics.passed
    assert scores[0] < min(scores[1:])
