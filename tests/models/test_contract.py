"""The contract that the service relies on, for every model that has a prior."""

import itertools
import pkgutil

import numpy as np
import pytest

from trajecta_models.core.fit import Fit, deserialize_arrays, serialize_arrays
from trajecta_models.core.forecast import MEDIAN_INDEX, NoForecast
from trajecta_models.history import History, Series
from trajecta_models.model import MODELS, load_model

SIMULATORS = {"fev1_pct": "fev1", "height_cm": "height", "psa_ng_ml": "psa", "weight_kg": "nutrition"}
# A time on the measure's axis, and a plausible value then.
TYPICAL_POINTS = {
    "fev1_pct": (14.0, 82.0),
    "height_cm": (8.0, 126.0),
    "psa_ng_ml": (2.0, 0.3),
    "weight_kg": (8.0, 25.0),
}
MODELS_WITH_PRIOR = [
    (measure, name) for measure in MODELS for name in MODELS[measure] if load_model(measure, name).prior
]

pytestmark = pytest.mark.parametrize(("measure", "name"), MODELS_WITH_PRIOR)


def build_cohort(measure):
    simulate = pkgutil.resolve_name(f"trajecta_models.{SIMULATORS[measure]}.simulate:simulate_patients")
    histories = [patient.history for patient in simulate(12, seed=5)]
    return histories, [history.last_visit + np.array([0.25, 1.0, 2.0]) for history in histories]


def assert_valid_forecast(forecasts, times):
    if isinstance(forecasts, NoForecast):
        assert forecasts.reason.endswith(".")
        return
    for forecast in forecasts.values():
        np.testing.assert_array_equal(forecast.times, times)
        for quantiles in (forecast.measured, forecast.underlying):
            assert quantiles.shape == (len(times), 7)
            assert np.isfinite(quantiles[:, MEDIAN_INDEX]).all()
            assert not (quantiles < 0).any()
            assert not (np.diff(quantiles, axis=1) < 0).any()
        for probability in (*forecast.chances.values(), *forecast.chances_by_time.values()):
            assert np.all((probability >= 0) & (probability <= 1))


def test_a_forecast_depends_on_neither_the_batch_nor_the_other_times(measure, name):
    model = load_model(measure, name)
    histories, times = build_cohort(measure)
    batched = model.forecast(model.prior(), histories, times)
    assert sum(not isinstance(forecasts, NoForecast) for forecasts in batched) > 6
    for history, patient_times, forecasts in zip(histories, times, batched, strict=True):
        assert_valid_forecast(forecasts, patient_times)
        [single] = model.forecast(model.prior(), [history], [patient_times[1:2]])
        if not isinstance(forecasts, NoForecast):
            for forecast_measure, forecast in forecasts.items():
                np.testing.assert_allclose(single[forecast_measure].measured[0], forecast.measured[1], rtol=1e-6)


def test_forecast_measured_equals_the_full_forecast(measure, name):
    model = load_model(measure, name)
    histories, times = build_cohort(measure)
    times = [item[: 1 + index % 3] - index % 2 for index, item in enumerate(times)]
    functions = model.forecast, model.forecast_measured or model.forecast
    for expected, actual in zip(*(function(model.prior(), histories, times) for function in functions), strict=True):
        if isinstance(expected, NoForecast):
            assert actual == expected
            continue
        assert actual.keys() == expected.keys()
        for key, field in itertools.product(expected, ("times", "measured", "extrapolated")):
            np.testing.assert_array_equal(getattr(actual[key], field), getattr(expected[key], field))


def test_stored_parameters_forecast_the_same(measure, name):
    model = load_model(measure, name)
    histories, times = build_cohort(measure)
    stored = Fit("prior", deserialize_arrays(serialize_arrays(model.prior().parameters)))
    for before, after in zip(*(model.forecast(f, histories, times) for f in (model.prior(), stored)), strict=True):
        if not isinstance(before, NoForecast):
            np.testing.assert_array_equal(before[measure].measured, after[measure].measured)


@pytest.mark.parametrize("offsets", [[], [1.0, -0.5, 0.0, 30.0]])
def test_edge_case_histories_get_a_valid_forecast_or_a_reason(measure, name, offsets):
    model = load_model(measure, name)
    time, value = TYPICAL_POINTS[measure]
    edge_cases = [
        {},
        {measure: Series.of([time], [value])},
        {measure: Series.of([time, time, time], [value, value * 1.02, value * 0.5])},
        {measure: Series.of(time + np.linspace(-1, 0, 2000), np.full(2000, value))},
    ]
    times = time + np.array(offsets)
    patient_forecasts = model.forecast(
        model.prior(), [History("P", series) for series in edge_cases], [times] * len(edge_cases)
    )
    assert not isinstance(patient_forecasts[-1], NoForecast)
    for forecasts in patient_forecasts:
        assert_valid_forecast(forecasts, times)


def test_a_model_can_be_a_cache_key(measure, name):
    assert load_model(measure, name) in {load_model(measure, name)}
