"""The slope's component for a sustained decline. All patients are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from harness.fev1_declines import STABLE_SLOPE, forecast_current_state, simulate_declines
from tests.models.fev1.test_kalman_filter import PRIOR_PARAMETERS, build_noise_covariance, compute_dense_covariance
from trajecta_models.core.forecast import MEDIAN_INDEX
from trajecta_models.fev1 import decline
from trajecta_models.fev1.model import JOINT_GP
from trajecta_models.history import Event, History, Series

YEARS = np.arange(17) / 4
NOISE = np.resize([1.0, -1, 0.5, -0.5, 0], 17)


def forecast_fev1(values, years=YEARS, events=(), ages=(25.0,)):
    history = History("P", {"fev1_pct": Series.of(20 + years, values)}, events=events)
    return JOINT_GP.forecast(JOINT_GP.prior(), [history], [np.array(ages)])[0]["fev1_pct"]


def get_slope(forecast):
    return forecast.estimates["slope_per_year"].median


def test_the_covariance_equals_the_filters_for_differences_between_tests():
    p, times, differences = PRIOR_PARAMETERS, np.array([-4, -3.7, -2, -0.5, 0]), np.diff(np.eye(5), axis=0)
    [covariance] = decline._build_covariance(p, times[None], np.zeros((1, 5)), np.zeros((1, 5)))
    expected = compute_dense_covariance(p, 24 + times) + build_noise_covariance(p, 5)
    np.testing.assert_allclose(*(differences @ item @ differences.T for item in (covariance, expected)), atol=1e-8)


def test_the_posterior_equals_dense_gaussian_densities():
    p, times, values = PRIOR_PARAMETERS, np.array([[-3, -2.2, -1.5, -0.7, 0]]), np.array([[9.0, 7, 0, -8, -11]])
    covariance = decline._build_covariance(p, times, 0 * times, 0 * times)
    precision, odds = np.linalg.inv(covariance), p.fall_rate * np.diff(times)
    posterior = decline._compute_posterior(p, times, values, precision, decline._INTERVAL_PRIORS[None], odds)
    weights, slopes, _ = (array[:, 0] for array in posterior)
    [falls], [fall_odds] = decline._select_falls(values, precision, odds)
    expected_weights, expected_slopes = np.empty((2, *weights.shape))
    for index in np.ndindex(weights.shape):
        scale, fall, interval = index
        start, stop = -decline.KNOTS_YEARS[[decline._STARTS[interval], decline._STOPS[interval]]]
        x, f = np.clip(times[0], start, stop) - start, falls[fall]
        total = decline.VARIANCE_SCALES[scale] * covariance[0] + decline.SLOPE_SD**2 * np.outer(x, x)
        total += 2 * p.departure_scale**2 * np.outer(f, f)
        residual = values[0] - decline.SLOPE_MEAN * x - p.departure * f
        prior = decline._INTERVAL_PRIORS[interval] * fall_odds[fall] * decline.VARIANCE_SCALE_PROBABILITIES[scale]
        # The square root cancels the scaling of the diffuse level's variance.
        density = stats.multivariate_normal(cov=total).pdf(residual) * np.sqrt(decline.VARIANCE_SCALES[scale])
        expected_weights[index] = prior * density
        expected_slopes[index] = decline.SLOPE_MEAN + decline.SLOPE_SD**2 * x @ np.linalg.solve(total, residual)
    np.testing.assert_allclose(weights, expected_weights / expected_weights.sum(), rtol=1e-6)
    np.testing.assert_allclose(slopes, expected_slopes, atol=1e-6)


def test_padding_to_the_longest_history_of_a_batch_changes_no_slope():
    series = Series.of(20 + YEARS, 90 - 8 * YEARS + NOISE)
    histories = [History("P", {"fev1_pct": series.where(slice(None, None, step))}) for step in (8, 5, 2, 1)]

    def list_slopes(batch):
        return [get_slope(item["fev1_pct"]) for item in JOINT_GP.forecast(JOINT_GP.prior(), batch, [[]] * len(batch))]

    assert list_slopes(histories) == pytest.approx([list_slopes([item])[0] for item in histories], abs=1e-8)


@pytest.mark.parametrize("slope", [-5, -7, -10, -15])
@pytest.mark.parametrize("stable_years", [0, 2])
def test_a_steady_decline_gives_its_slope_and_a_falling_forecast(slope, stable_years):
    values = 105 + slope * np.maximum(YEARS - stable_years, 0) + NOISE
    forecast = forecast_fev1(values, ages=[*(20 + YEARS), 25])
    assert get_slope(forecast) == pytest.approx(slope, rel=0.2)
    assert forecast.chances["rapid_decline"] > 0.95
    np.testing.assert_allclose(forecast.underlying[:-1, MEDIAN_INDEX], values, atol=3)
    assert forecast.measured[-1, MEDIAN_INDEX] < values[-1] + 0.6 * slope


def test_weekly_tests_give_the_same_slope():
    years = np.arange(157) / 52
    values = 100 - 7 * years + np.random.default_rng(1).normal(0, 1.5, len(years))
    assert get_slope(forecast_fev1(values, years)) == pytest.approx(-7, abs=1.2)


def test_a_decline_on_a_modulator_or_with_an_outlier_is_still_estimated():
    values, drug = 100 - 7 * YEARS + NOISE, Event("modulator", 21.1, detail="Kaftrio")
    assert get_slope(forecast_fev1(values + 10 * (YEARS > 1.1), events=(drug,))) < -5
    assert get_slope(forecast_fev1(values - 30 * (YEARS == 2))) < -5


@pytest.mark.parametrize(
    "change",
    [-20 * (YEARS > 2), -20 * (YEARS > 3.6), -10 * np.minimum(YEARS, 2)],
    ids=["one fall", "a recent fall", "a decline that stopped"],
)
def test_other_losses_are_not_extrapolated(change):
    assert get_slope(forecast_fev1(100 + change + NOISE)) > -3


def test_declines_are_detected_in_clinic_noise_and_noisy_stable_patients_are_not_flagged():
    declining = forecast_current_state(JOINT_GP.prior(), simulate_declines(200, 1, -7))
    stable = forecast_current_state(JOINT_GP.prior(), simulate_declines(200, 2, STABLE_SLOPE, noise_sd=8))
    assert np.median(list(map(get_slope, declining))) < -4
    assert np.mean([forecast.chances["rapid_decline"] >= 0.7 for forecast in declining]) > 0.75
    assert np.mean([forecast.chances["rapid_decline"] >= 0.8 for forecast in stable]) < 0.02


def test_an_untested_row_after_the_last_test_does_not_extend_the_decline():
    tests = Series.of(20 + YEARS, 105 - 7 * YEARS + NOISE)
    histories = [
        History("P", {"fev1_pct": tests, "exacerbation": Series.of(ages, [0] * len(ages))}) for ages in ([24], [24, 28])
    ]
    without_row, with_row = JOINT_GP.forecast(JOINT_GP.prior(), histories, [np.array([28.5])] * 2)
    assert with_row["fev1_pct"].measured[0, MEDIAN_INDEX] > without_row["fev1_pct"].measured[0, MEDIAN_INDEX] - 1


def test_a_cohorts_odds_factor_changes_the_forecast_of_yearly_tests_and_never_the_slope():
    cautious = replace(
        JOINT_GP.prior(), parameters={**JOINT_GP.prior().parameters, "decline_odds_factor": np.array(0.2)}
    )
    histories = [History("P", {"fev1_pct": Series.of(20 + years, 90 - 4 * years)}) for years in (YEARS, YEARS[::4])]
    (quarterly, yearly), (cautious_quarterly, cautious_yearly) = (
        [forecasts["fev1_pct"] for forecasts in JOINT_GP.forecast(fit, histories, [np.array([26.0])] * 2)]
        for fit in (JOINT_GP.prior(), cautious)
    )
    np.testing.assert_array_equal(cautious_quarterly.measured, quarterly.measured)
    assert yearly.measured[0, MEDIAN_INDEX] < cautious_yearly.measured[0, MEDIAN_INDEX]
    assert (cautious_quarterly.estimates, cautious_yearly.estimates) == (quarterly.estimates, yearly.estimates)
    assert cautious_yearly.chances == yearly.chances
