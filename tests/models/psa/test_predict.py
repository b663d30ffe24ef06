from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import psa_scoring
from trajecta_models.core.forecast import MEDIAN_INDEX, NoForecast
from trajecta_models.history import Event, History, Series
from trajecta_models.psa.learn import prior
from trajecta_models.psa.outlook import forecast, forecast_population
from trajecta_models.psa.segments import MEASURE
from trajecta_models.psa.simulate import simulate_patients

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def build_history(reported, salvage=None):
    """Half-yearly values from three months after surgery."""
    texts = reported.split()
    values, is_censored = [float(text.lstrip("<")) for text in texts], [text.startswith("<") for text in texts]
    events = () if salvage is None else (Event("salvage_therapy", salvage),)
    return History("1", {MEASURE: Series.of(0.25 + np.arange(len(texts)) / 2, values, is_censored)}, events=events)


def forecast_ahead(history, *years, **options):
    return forecast(prior(), [history], [history.last_visit + np.array(years)], **options)[0][MEASURE]


def test_each_undetectable_year_raises_the_probability_of_no_regrowth():
    result = [forecast_ahead(build_history("<0.1 " * count), 1) for count in (1, 4, 10, 20)]
    assert np.all(np.diff([item.chances["no_regrowth"] for item in result]) > 0)
    for item in result:
        assert item.measured[0, MEDIAN_INDEX] < 0.1 <= item.measured[0, -1]
        assert 0 < item.chances_by_time["passes_0.2"][0] < 0.1
        assert not item.estimates


def test_a_value_below_a_high_limit_does_not_count_as_reaching_it():
    assert forecast_ahead(build_history("<0.2 <0.2 <0.2"), 0).chances_by_time["passes_0.2"][0] < 0.02


def test_a_steady_rise_gives_its_doubling_time_and_increasing_probabilities():
    result = forecast_ahead(build_history("0.03 0.045 0.06 0.085 0.12 0.17"), 0, 0.5, 1, 2, 5)
    doubling = result.estimates["doubling_time_months"]
    assert doubling.lower < 12 < doubling.upper
    assert doubling.median == pytest.approx(12, rel=0.25)
    assert result.chances["no_regrowth"] < 0.02
    early, late = result.chances_by_time["passes_0.2"], result.chances_by_time["passes_0.5"]
    assert np.all(np.diff(late) > 0)
    assert np.all(early > late)
    assert late[1] < 0.1 < 0.9 < late[-1]


def test_custom_thresholds_are_forecast():
    history = build_history("0.06 0.09 0.12 0.17")
    default, custom = (
        forecast_ahead(history, 1).chances_by_time,
        forecast_ahead(history, 1, thresholds=(0.4, 0.5)).chances_by_time,
    )
    assert default["passes_0.2"] > custom["passes_0.4"] > custom["passes_0.5"] == default["passes_0.5"]
    with pytest.raises(ValueError, match="above 0"):
        forecast_ahead(history, 1, thresholds=(0,))


@pytest.mark.parametrize("level", [0.15, 4.0])
def test_psa_that_has_been_flat_for_years_is_forecast_flat(level):
    result = forecast_ahead(build_history(f"{level} " * 10), 2)
    assert result.measured[0, MEDIAN_INDEX] == pytest.approx(level, rel=0.1)
    assert not result.estimates
    assert result.verdict.outcome == "as_forecast"


def test_a_jump_from_undetectable_is_not_an_outlier_until_the_next_value():
    assert forecast_ahead(build_history("<0.1 " * 6 + "5"), 0.5).chances_by_time["passes_0.2"][0] > 0.5
    assert forecast_ahead(build_history("<0.1 " * 6 + "5 <0.1"), 0.5).chances_by_time["passes_0.2"][0] < 0.1
    assert forecast_ahead(build_history("<0.1 " * 6 + "5 6"), 0.5).measured[0, 1] > 3


def test_no_curve_spans_salvage_therapy():
    treated = build_history("0.1 0.2 0.4 0.8 0.4 0.2", salvage=1.8)
    result = forecast_ahead(treated, 1)
    assert result.measured[0, MEDIAN_INDEX] < 0.2
    assert not result.estimates
    assert result.verdict.outcome == "not_assessable"
    before = np.array([0.5, 1.75, 1.8])
    with_later, without = forecast(prior(), [treated, build_history("0.1 0.2 0.4 0.8")], [before, before])
    np.testing.assert_allclose(with_later[MEASURE].measured, without[MEASURE].measured)


def test_values_of_the_first_six_weeks_are_not_fitted():
    early = History("1", {MEASURE: Series.of([-0.1, 0.05], [9.0, 1.2])})
    assert isinstance(forecast(prior(), [early], [np.array([1.0])])[0], NoForecast)
    combined = History("1", {MEASURE: Series.of([-0.1, 0.05, 0.25], [9.0, 1.2, 0.3])})
    np.testing.assert_array_equal(
        forecast_ahead(combined, 1).measured, forecast_ahead(build_history("0.3"), 1).measured
    )


@pytest.mark.parametrize(
    ("reported", "outcome", "expected_text"),
    [
        ("<0.1 <0.1 <0.1 <0.1", "not_assessable", "five"),
        ("<0.1 <0.1 <0.1 <0.1 <0.01 <0.2", "as_forecast", "within"),
        ("<0.1 <0.1 <0.1 <0.1 <0.1 0.3", "not_assessable", "higher"),
        ("<0.1 <0.1 <0.1 <0.1 0.2 0.3", "changed", "higher"),
        ("0.2 0.2 0.2 0.2 0.2 0.3 0.5 0.9", "changed", "higher"),
        ("0.2 0.3 0.4 0.6 0.8 1.1", "as_forecast", "within"),
        ("0.2 0.3 0.4 0.6 0.2 <0.1", "changed", "lower"),
    ],
)
def test_verdict_outcome_reason_and_freeze_time(reported, outcome, expected_text):
    verdict = forecast_ahead(build_history(reported)).verdict
    assert verdict.outcome == outcome
    assert expected_text in verdict.reason
    assert verdict.frozen_at == (None if expected_text == "five" else 1.75)


def test_false_alarms_are_rare_and_a_tripled_slope_is_found():
    assert psa_scoring.simulate_changed_fraction(prior(), 0.7, 0.7, 1, 300) < 0.02
    assert psa_scoring.simulate_changed_fraction(prior(), 0.7, 2.1, 1, 300) > 0.8


def test_intervals_have_nominal_coverage_in_every_simulated_group():
    for name, cases in psa_scoring.simulate_groups(300).items():
        assert psa_scoring.score_cases(prior(), cases)["cover95"] > 0.93, name


def test_the_smoothed_interval_covers_the_true_level():
    patients = simulate_patients(200, seed=5, relapsing=1)
    result = forecast(prior(), [item.history for item in patients], [item.truth[MEASURE].times for item in patients])
    quantiles = np.concatenate([forecasts[MEASURE].underlying for forecasts in result])
    truth = np.concatenate([item.truth[MEASURE].values for item in patients])
    quantiles, truth = quantiles[truth > 0.1], truth[truth > 0.1]
    assert np.mean((quantiles[:, 0] < truth) & (truth < quantiles[:, -1])) > 0.93
    assert np.median(quantiles[:, -1] / quantiles[:, 0]) < 2


def test_thousands_of_values_give_the_forecast_of_a_hundred_and_freeze_at_the_fourth():
    def forecast_rise(count):
        times = np.linspace(0.5, 4, count)
        return forecast_ahead(History("1", {MEASURE: Series.of(times, 0.1 * np.exp(0.7 * times))}), 0, 1)

    daily, fortnightly = forecast_rise(2000), forecast_rise(100)
    np.testing.assert_allclose(daily.measured, fortnightly.measured, rtol=0.1)
    assert daily.verdict.frozen_at == np.linspace(0.5, 4, 2000)[3]


def test_the_prior_recurs_about_as_published_series_do():
    """Biochemical recurrence in 27% of men by five years, and 34% by ten."""
    marginal = forecast_population(prior(), np.array([5.0, 10.0]))[MEASURE]
    assert marginal.chances_by_time["passes_0.2"] == pytest.approx([0.27, 0.34], abs=0.03)
    assert np.isfinite(marginal.measured).all()


def test_a_forecast_depends_on_neither_other_men_nor_other_times():
    patients = [item.history for item in simulate_patients(30, seed=2, relapsing=0.6)]
    times = np.array([12.0, 0.0, 1.0, 4.0, 40.0])
    for history, batched in zip(patients, forecast(prior(), patients, [times] * len(patients)), strict=True):
        single = forecast(prior(), [replace(history, patient_id="other")], [times[2:4]])[0][MEASURE]
        np.testing.assert_allclose(single.measured, batched[MEASURE].measured[2:4], rtol=1e-9)
        np.testing.assert_allclose(
            single.chances_by_time["passes_0.5"], batched[MEASURE].chances_by_time["passes_0.5"][2:4], atol=1e-12
        )
        assert single.verdict == batched[MEASURE].verdict


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.floats(0.2, 40), st.floats(0, 20_000), st.booleans()), min_size=1, max_size=12),
    st.lists(st.floats(-1, 40), max_size=2),
    st.lists(st.floats(-5, 300), max_size=4),
)
def test_any_history_gives_ordered_finite_quantiles_and_valid_probabilities(values, therapies, times):
    events = tuple(Event("salvage_therapy", start) for start in sorted(therapies))
    history = History("1", {MEASURE: Series.of(*zip(*values, strict=True))}, events=events)
    result = forecast(prior(), [history], [np.array(times)])[0][MEASURE]
    for quantiles in (result.measured, result.underlying):
        assert np.all(np.isfinite(quantiles) & (quantiles > 0))
        assert np.all(np.diff(quantiles) >= 0)
    probabilities = np.concatenate([*result.chances_by_time.values(), list(result.chances.values())])
    assert np.all((probabilities >= 0) & (probabilities <= 1))
