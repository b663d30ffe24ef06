"""The models by name, on simulated cystic fibrosis cohorts."""

from dataclasses import replace

import numpy as np
import pytest

from trajecta_models.core.fit import Fit, InsufficientDataError, deserialize_arrays, serialize_arrays
from trajecta_models.core.forecast import MEDIAN_INDEX, NoForecast
from trajecta_models.duan.data import build_visits
from trajecta_models.duan.model import AR1, BROWNIAN, POPULATION
from trajecta_models.fev1.simulate import simulate_patients
from trajecta_models.history import Event, History, Series

AGES = np.array([20.1, 14.0, 16.3, 6.0, 110.0])


@pytest.fixture(scope="module")
def cohort():
    return [patient.history for patient in simulate_patients(50, seed=3)]


@pytest.fixture(scope="module")
def fit(cohort):
    return AR1.fit_cohort(cohort)


def build_history(times, fev1, statuses=None, **details):
    series = {"fev1_pct": Series.of(times, fev1)}
    if statuses is not None:
        series["exacerbation"] = Series.of(times, statuses)
    return History("P", series, **details)


def select_measure(measure, histories):
    return [replace(history, series={measure: history[measure]}) for history in histories]


def test_intervals_cover_the_next_values_of_held_out_patients(fit):
    assert fit.diagnostics.passed
    test_histories = [
        patient.history for patient in simulate_patients(300, seed=4) if not patient.history.get_events("modulator")
    ]
    test_histories = [history for history in test_histories if len(history["fev1_pct"]) > 6]
    truncated = [history.as_of(history["fev1_pct"].times[-3]) for history in test_histories]
    patient_forecasts = AR1.forecast(fit, truncated, [history["fev1_pct"].times[-2:] for history in test_histories])
    quantiles = np.concatenate([forecasts["fev1_pct"].measured for forecasts in patient_forecasts])
    values = np.concatenate([history["fev1_pct"].values[-2:] for history in test_histories])
    assert 0.85 < np.mean((quantiles[:, 0] <= values) & (values <= quantiles[:, -1])) < 0.995
    assert np.std(values - quantiles[:, MEDIAN_INDEX]) < np.std(values) / 2


def test_a_forecast_depends_on_neither_the_batch_nor_the_other_times_nor_storage(cohort, fit):
    batched = AR1.forecast(fit, cohort * 4, [AGES] * 200)[-2]
    [single] = AR1.forecast(Fit("fit", deserialize_arrays(serialize_arrays(fit.parameters))), [cohort[-2]], [AGES[2:3]])
    for measure in ("fev1_pct", "exacerbation"):
        np.testing.assert_allclose(single[measure].measured[0], batched[measure].measured[2], atol=1e-9)


@pytest.mark.parametrize(
    "history",
    [
        build_history([15.0], [70.0]),
        build_history([15.0] * 2000, np.linspace(60, 80, 2000), [1] * 2000),
        build_history([14.0, 15.0, 16.0], [80.0, 199.0, 5.0], [0, 1, 0]),
        build_history([100.0, 101.0], [50.0, 48.0], [1, 0]),
        History("P", {"exacerbation": Series.of([7.0, 7.5], [0, 1])}),
    ],
    ids=["one value", "2000 values on one day", "extreme values", "older than the cohort", "no FEV1"],
)
def test_edge_case_histories_get_ordered_quantiles_in_range(fit, history):
    forecasts, empty_forecasts = AR1.forecast(fit, [history, history], [AGES, np.array([])])
    fev1, events = forecasts["fev1_pct"], forecasts["exacerbation"]
    for quantiles, max_value in [(fev1.measured, 200), (fev1.underlying, 200), (events.measured, 1)]:
        assert np.all(np.diff(quantiles) >= 0)
        assert np.all((quantiles >= 0) & (quantiles <= max_value))
    assert np.all(np.isfinite(events.chances_by_time["exacerbation_probability"]))
    assert fev1.extrapolated[-1]
    assert empty_forecasts["fev1_pct"].measured.shape == (0, 7)


def test_no_forecast_without_values_or_after_a_transplant(fit):
    transplanted = build_history([20.0, 22.0], [30.0, 90.0], events=(Event("lung_transplant", 21.0),))
    patient_forecasts = AR1.forecast(fit, [History("P", {}), build_history([5.0], [90.0]), transplanted], [AGES] * 3)
    assert all(isinstance(forecasts, NoForecast) for forecasts in patient_forecasts)
    assert "transplant" in patient_forecasts[2].reason
    assert build_visits([transplanted]).fev1.tolist() == [30.0]


def test_a_fall_in_fev1_raises_the_exacerbation_probability(fit):
    times = np.arange(14, 16.1, 0.25)
    steady, declining = build_history(times, [80.0] * 9), build_history(times, [80.0] * 7 + [65.0, 60.0])
    patient_forecasts = AR1.forecast(fit, [steady, declining], [np.array([16.3])] * 2)
    low, high = (
        forecasts["exacerbation"].chances_by_time["exacerbation_probability"][0] for forecasts in patient_forecasts
    )
    assert high > 1.5 * low


def test_a_modulator_is_a_step_in_the_forecast(fit):
    before = build_history([15.0, 15.5], [70.0, 70.0])
    treated = replace(before, events=(Event("modulator", 15.6),))
    untreated_median, treated_median = (
        forecasts["fev1_pct"].measured[0, MEDIAN_INDEX]
        for forecasts in AR1.forecast(fit, [before, treated], [AGES] * 2)
    )
    assert treated_median - untreated_median == pytest.approx(13.8, abs=5)


def test_the_mean_curve_interval_is_narrower_than_the_between_patient_interval(fit):
    curve = AR1.forecast_population(fit, np.array([18.0]), "female")["fev1_pct"]
    assert np.ptp(curve.underlying) < np.ptp(curve.measured) / 2


def test_brownian_motion_without_exacerbations_widens_with_time(cohort):
    fit = BROWNIAN.fit_cohort(select_measure("fev1_pct", cohort))
    [forecasts] = BROWNIAN.forecast(fit, [build_history([15.0], [70.0])], [np.array([15.5, 17.0, 20.0])])
    assert fit.diagnostics.passed
    assert list(forecasts) == ["fev1_pct"]
    assert np.all(np.diff(np.ptp(forecasts["fev1_pct"].measured, axis=1)) > 0)


def test_the_population_model_ignores_the_patients_own_values_and_needs_no_fev1(cohort):
    fit = POPULATION.fit_cohort(select_measure("exacerbation", cohort))
    healthy, ill = POPULATION.forecast(
        fit, [build_history([15.0], [99.0], [0]), build_history([15.0], [30.0], [1])], [AGES] * 2
    )
    assert fit.diagnostics.passed
    assert list(healthy) == ["exacerbation"]
    np.testing.assert_allclose(healthy["exacerbation"].measured, ill["exacerbation"].measured)


def test_a_large_cohort_is_sampled_by_whole_patients_whatever_their_order(cohort, monkeypatch):
    class VisitsCaptured(Exception):
        pass

    def capture_visits(structure, visits, *settings):
        raise VisitsCaptured(visits)

    monkeypatch.setattr("trajecta_models.duan.fit.MAX_PATIENT_QUARTERS", 350)
    monkeypatch.setattr("trajecta_models.duan.fit.sample_posterior", capture_visits)
    samples = []
    for histories in (cohort, cohort[::-1]):
        with pytest.raises(VisitsCaptured) as error:
            AR1.fit_cohort(histories)
        samples.append(error.value.args[0])
    np.testing.assert_array_equal(samples[0].fev1, samples[1].fev1)
    assert 300 < len(set(zip(samples[0].patient, samples[0].quarter, strict=True))) <= 350
    assert len(samples[0]) == np.isin(build_visits(cohort).patient, samples[0].patient).sum()


@pytest.mark.parametrize(
    "histories", [[], [History(str(k), {}) for k in range(12)], [build_history([9.0], [80.0])] * 12]
)
def test_insufficient_data_error_states_the_minimum(histories):
    with pytest.raises(InsufficientDataError, match="needs 10 patients"):
        AR1.fit_cohort(histories)
