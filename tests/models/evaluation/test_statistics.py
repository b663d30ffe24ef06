import itertools

import numpy as np
import pytest

from trajecta_models.evaluation.scores import (
    ForecastPairs,
    compute_auc,
    compute_calibration_bins,
    compute_roc_curve,
    estimate_mean,
    estimate_proportion,
    score_forecasts,
    score_risk,
)
from trajecta_models.model import load_model

PATIENTS = np.repeat(np.arange(40), 10)


def test_intervals_cover_the_true_value_with_clustered_visits():
    rng, is_covered = np.random.default_rng(1), []
    for _ in range(600):
        values = rng.normal(size=40)[PATIENTS] + rng.normal(size=400) / 2
        signal = rng.normal(size=40)[PATIENTS] + (has_event := values > 0)
        truths = (
            (estimate_mean(values, PATIENTS), 0),
            (estimate_proportion(np.abs(values) < 1.96 * 1.25**0.5, PATIENTS), 0.95),
            (compute_auc(signal, has_event, PATIENTS), 0.7602),  # Φ(1/√2)
            (estimate_mean(values, np.arange(400)), 0),
        )
        is_covered.append([figure.lower <= truth <= figure.upper for figure, truth in truths])
    *clustered, unclustered = np.mean(is_covered, axis=0)
    assert min(clustered) > 0.9
    assert max(clustered) < 0.985
    assert unclustered < 0.6


def test_a_proportion_of_one_has_a_lower_bound_below_one():
    assert 0.88 < estimate_proportion(np.ones(400), PATIENTS).lower < 0.92


def test_the_roc_curve_and_its_area_agree_with_counting_pairs():
    rng = np.random.default_rng(2)
    probabilities = rng.random(400).round(1)
    has_event = rng.random(400) < probabilities
    ordered = [
        (yes > no) + (yes == no) / 2
        for yes, no in itertools.product(probabilities[has_event], probabilities[~has_event])
    ]
    x, y = np.array([(point.false_alarms, point.caught) for point in compute_roc_curve(probabilities, has_event)]).T
    assert compute_auc(probabilities, has_event, PATIENTS).value == pytest.approx(np.mean(ordered))
    assert np.trapezoid(y, x) == pytest.approx(np.mean(ordered))


def test_calibration_bins_detect_doubled_probabilities():
    rng = np.random.default_rng(3)
    probabilities = rng.random(20_000)
    bins = compute_calibration_bins(probabilities, rng.random(20_000) < probabilities / 2, np.arange(20_000))
    assert [item.happened.value for item in bins] == pytest.approx([item.chance / 2 for item in bins], abs=0.025)
    assert sum(item.forecasts for item in bins) == 20_000


def test_many_events_from_too_few_patients_give_no_score():
    probabilities = np.full(400, 0.25)
    assert score_risk("default", probabilities, probabilities, PATIENTS < 9, PATIENTS, with_curves=True) is None
    result = score_risk("default", probabilities, probabilities, PATIENTS < 10, PATIENTS, with_curves=True)
    assert result.brier.value == pytest.approx(0.25 * 0.75)


def test_scores_agree_with_the_interval_form_of_the_weighted_interval_score():
    values, edges = np.random.default_rng(4).normal(72, 8, 400), np.array([58.0, 62, 66, 70, 74, 78, 82])
    pairs = ForecastPairs(
        load_model("fev1_pct").scoring, PATIENTS, np.tile(edges, (400, 1)), values, np.zeros(400, bool)
    )
    total = np.abs(values - 70) / 2
    for alpha, lower, upper in ((0.05, 58, 82), (0.2, 62, 78), (0.5, 66, 74)):
        total += alpha / 2 * (upper - lower) + np.maximum(lower - values, 0) + np.maximum(values - upper, 0)
    result = score_forecasts("paper", pairs, pairs.errors / 2)
    assert result.wis == pytest.approx(total.mean() / 3.5)
    assert result.held_80.value == np.mean((values >= 62) & (values <= 78))
    assert result.bias.value == pytest.approx(70 - values.mean())
    assert result.against_default == "worse"
    assert score_forecasts("default", pairs.where(PATIENTS < 19), pairs.errors) is None


def test_a_censored_value_has_an_error_only_for_a_forecast_above_the_limit():
    quantiles = np.outer([0.01, 0.3], np.linspace(0.5, 1.5, 7))
    pairs = ForecastPairs(load_model("psa_ng_ml").scoring, np.arange(2), quantiles, np.full(2, 0.1), np.ones(2, bool))
    assert pairs.is_covered(95).tolist() == [True, False]
    assert pairs.errors == pytest.approx([0, np.log(0.2 / 0.4)])
