"""The test on held-out visits, with the real PSA model and simulated men."""

from dataclasses import replace

import numpy as np
import pytest

from trajecta_models.core.fit import InsufficientDataError
from trajecta_models.evaluation import validation
from trajecta_models.evaluation.validation import IncumbentFit, compare_scores, fit_and_validate, select_holdouts
from trajecta_models.history import Event, History, Series
from trajecta_models.model import load_model
from trajecta_models.psa.model import GOMPERTZ
from trajecta_models.psa.segments import MEASURE
from trajecta_models.psa.simulate import simulate_patients


def build_cohort(growth_per_year, later_growth_per_year=None, patient_count=20, visit_count=8):
    """Log PSA grows at `later_growth_per_year` from 1.25 years after surgery."""
    generator, times = np.random.default_rng(1), np.arange(1, visit_count + 1) / 4
    change = 0 if later_growth_per_year is None else later_growth_per_year - growth_per_year
    logs = growth_per_year * times + change * np.maximum(times - 1.25, 0)
    return [
        History(str(index), {MEASURE: Series.of(times, 0.2 * np.exp(logs + generator.normal(0, 0.1, len(times))))})
        for index in range(patient_count)
    ]


def validate_fit(histories, active=None, model=GOMPERTZ):
    return fit_and_validate(model, MEASURE, histories, seed=1, active=active)


def test_a_fit_that_forecasts_better_passes_and_learns_from_every_value():
    histories = build_cohort(2.5)
    fit = validate_fit(histories).fit
    figures = fit.diagnostics.figures
    assert fit.diagnostics.passed
    assert figures["holdout_prior_score"] < figures["holdout_prior_reference_score"]
    assert (figures["holdout_patients"], figures["holdout_values"]) == (20, 60)
    np.testing.assert_equal(dict(fit.parameters), dict(GOMPERTZ.fit_cohort(histories).parameters))


def test_the_fit_that_is_scored_has_not_seen_the_held_out_visits():
    histories = build_cohort(2.5, 2)
    holdouts = list(select_holdouts(histories, MEASURE, ()).values())
    holdout_fit = GOMPERTZ.fit_cohort([holdout.visible for holdout in holdouts])
    expected_score = validation.score_holdouts(GOMPERTZ, holdout_fit, MEASURE, holdouts).mean()
    assert validate_fit(histories).fit.diagnostics.figures["holdout_prior_score"] == expected_score


def test_a_fit_that_forecasts_worse_than_the_prior_is_rejected_though_it_converged():
    histories = build_cohort(3, 0.5)
    assert GOMPERTZ.fit_cohort(histories).diagnostics.passed
    [problem] = validate_fit(histories).fit.diagnostics.problems
    assert "worse than the default estimates" in problem


def test_a_fit_better_than_the_prior_but_worse_than_the_active_fit_is_rejected():
    histories = build_cohort(2.5)
    active = IncumbentFit(GOMPERTZ.fit_cohort(histories), ())
    weaker = replace(GOMPERTZ, fit_cohort=lambda cohort, **_: GOMPERTZ.fit_cohort(build_cohort(1.7)))
    result = validate_fit(histories, active, weaker)
    [problem] = result.fit.diagnostics.problems
    assert ("worse than the fit in use" in problem, result.is_active_fit_worse_than_prior) == (True, False)


def test_an_active_fit_has_no_advantage_from_training_on_held_out_visits():
    histories = build_cohort(2.5, 2)
    figures = validate_fit(histories, IncumbentFit(GOMPERTZ.fit_cohort(histories), ())).fit.diagnostics.figures
    assert figures["holdout_live_fit_score"] == figures["holdout_live_fit_reference_score"]
    assert figures["holdout_live_fit_score"] < figures["holdout_prior_score"]


def test_a_new_fit_has_no_advantage_from_visits_added_after_the_active_fit():
    histories = build_cohort(2.5, 2)
    earlier = GOMPERTZ.fit_cohort([history.as_of(1.25) for history in histories])
    active = IncumbentFit(earlier, {history.patient_id for history in histories})
    figures = validate_fit(histories, active).fit.diagnostics.figures
    assert figures["holdout_live_fit_score"] == pytest.approx(figures["holdout_live_fit_reference_score"])


def test_a_large_cohort_is_fitted_once_without_a_bounded_sample_of_visits():
    histories, value_counts = [patient.history for patient in simulate_patients(900, seed=1)], []

    def count_values(cohort, **_):
        value_counts.append(sum(len(history[MEASURE]) for history in cohort))
        return GOMPERTZ.prior()

    figures = validate_fit(histories, model=replace(GOMPERTZ, fit_cohort=count_values)).fit.diagnostics.figures
    assert figures["holdout_patients"] == validation.MAX_HOLDOUT_PATIENTS
    assert value_counts == [sum(len(history[MEASURE]) for history in histories) - figures["holdout_values"]]


def test_a_cohort_with_two_visits_each_is_validated_only_with_enough_patients():
    with pytest.raises(InsufficientDataError, match="held-out visits"):
        validate_fit(build_cohort(2.5, patient_count=12, visit_count=2))
    fit = validate_fit(build_cohort(2.5, patient_count=30, visit_count=2)).fit
    assert fit.diagnostics.figures["holdout_patients"] == 15


@pytest.mark.parametrize(("start", "expected_times"), [(0.3, [1.5, 1.75, 2]), (1.3, [1.75, 2]), (1.8, None)])
def test_no_held_out_value_follows_a_treatment_that_the_forecast_has_not_seen(start, expected_times):
    history = replace(build_cohort(1)[0], events=(Event("salvage_therapy", start),))
    holdout = select_holdouts([history], MEASURE, load_model(MEASURE).scoring.censoring_events).get("0")
    assert (holdout and holdout.hidden.times.tolist()) == expected_times
    assert not holdout or holdout.visible[MEASURE].times[-1] == expected_times[0] - 0.25


@pytest.mark.parametrize(
    ("scores", "is_worse"),
    [([1.01] * 6, False), ([1.05] * 6, True), ([0.8, 1.3] * 3, False), ([0.2, 2.1] * 3, True), ([np.nan] * 6, True)],
)
def test_the_tolerance_follows_sampling_error_within_its_bounds(scores, is_worse):
    assert compare_scores(np.array(scores), np.ones(6)).is_worse == is_worse
