from datetime import date

import numpy as np
import pytest
from scipy import integrate, optimize

from trajecta_models.history import DAYS_PER_YEAR, Event, History, Series
from trajecta_models.psa.doubling import doubling_time, estimate_log_slope
from trajecta_models.psa.segments import get_current_segment, split_segments


def build_quarterly_series(*reported):
    values = [float(text.lstrip("<")) for text in reported]
    return Series.of(1 + np.arange(len(values)) / 4, values, [text.startswith("<") for text in reported])


def test_two_values_give_the_textbook_doubling_time():
    years = (date(2010, 5, 1) - date(2009, 1, 1)).days / DAYS_PER_YEAR
    result = doubling_time(Series.of([1, 1 + years], [4.0, 5.0]))
    assert result.months == pytest.approx(49.50, abs=0.005)
    assert result.lower_months < result.months
    assert result.upper_months is None


@pytest.mark.parametrize(("substitute", "months"), [("0.1", 12.3), ("0.05", 5.5), ("0.01", 2.4)])
def test_the_substitute_for_a_censored_value_determines_the_doubling_time(substitute, months):
    result = doubling_time(build_quarterly_series(substitute, substitute, "0.12", "0.15", "0.19"))
    assert result.months == pytest.approx(months, abs=0.05)


@pytest.mark.parametrize(
    "reported",
    [
        ("<0.1", "<0.1", "0.12", "0.15", "0.19"),
        ("<0.1", "<0.1", "0.2", "0.21", "0.35"),
        ("<0.1", "0.11", "<0.1", "0.04", "0.3", "<0.5", "0.6"),
    ],
)
def test_the_censored_fit_maximises_a_likelihood_found_by_numerical_integration(reported):
    series = build_quarterly_series(*reported)

    def compute_density(z):
        return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

    def compute_deviance(point):
        z = (np.log(series.values) - point[0] - point[1] * (series.times - 1.5)) / np.exp(point[2])
        below = [integrate.quad(compute_density, -12, min(limit, 12))[0] for limit in z[series.below_limit]]
        return np.sum(z[~series.below_limit] ** 2 / 2 + point[2]) - np.log(np.maximum(below, 1e-300)).sum()

    best = optimize.minimize(
        compute_deviance, [-2, 1, -1], method="Nelder-Mead", options={"xatol": 1e-6, "maxiter": 2000}
    )
    assert estimate_log_slope(series)[0] == pytest.approx(best.x[1], rel=2e-3)


@pytest.mark.parametrize(
    ("reported", "outcome"),
    [
        (("0.3", "0.3", "0.3"), "not_rising"),
        (("0.5", "0.4", "0.2"), "not_rising"),
        (("4.0", "4.0", "4.01"), "not_rising"),
        (("<0.1", "<0.1"), "not_rising"),
        (("0", "0"), "not_rising"),
        (("<0.1", "0.12", "<0.1"), "not_rising"),
        (("0.4", "0.2", "<0.1"), "not_rising"),
        ((), "not_assessable"),
        (("0.3",), "not_assessable"),
        (("<0.1", "<0.1", "0.3"), "not_assessable"),
        (("0.03", "<0.1"), "not_assessable"),
    ],
)
def test_no_number_is_given_without_a_rise(reported, outcome):
    result = doubling_time(build_quarterly_series(*reported))
    assert (result.outcome, result.months) == (outcome, None)
    assert result.reason


def test_zero_counts_as_below_the_limit():
    assert doubling_time(build_quarterly_series("0", "0.2", "0.3")) == doubling_time(
        build_quarterly_series("<0.1", "0.2", "0.3")
    )


@pytest.mark.parametrize("limit", [0.001, 0.1])
def test_the_interval_covers_the_true_slope(limit):
    rng, times = np.random.default_rng(1), np.arange(8) / 4
    is_covered = []
    for _ in range(400):
        values = 0.05 * np.exp(1.2 * times + rng.normal(0, 0.2, 8))
        slope, margin = estimate_log_slope(Series.of(times, np.maximum(values, limit), values < limit))
        is_covered.append(abs(slope - 1.2) < margin)
    assert 0.92 < np.mean(is_covered) < 0.99


def test_values_before_surgery_and_in_its_first_six_weeks_do_not_count():
    series = Series.of(np.array([-30, 10, 41, 42, 200]) / DAYS_PER_YEAR, [8, 2, 0.3, 0.2, 0.1])
    assert get_current_segment(History("1", {"psa_ng_ml": series})).series.values.tolist() == [0.2, 0.1]


def test_salvage_starts_a_segment_after_that_days_value():
    events = (Event("salvage_therapy", 1.25), Event("salvage_therapy", 1.25), Event("salvage_therapy", 3.0))
    history = History("1", {"psa_ng_ml": build_quarterly_series("0.2", "0.4", "0.3", "0.1")}, events=events)
    assert [
        (segment.start, segment.series.values.tolist(), segment.after_salvage) for segment in split_segments(history)
    ] == [
        (0.0, [0.2, 0.4], False),
        (1.25, [0.3, 0.1], True),
        (3.0, [], True),
    ]
    assert doubling_time(get_current_segment(history.as_of(2)).series).outcome == "not_rising"
