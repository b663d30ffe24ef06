from dataclasses import replace

import numpy as np

from trajecta_models.duan.covariates import COVARIATES
from trajecta_models.duan.model import POPULATION
from trajecta_models.history import History, Series

EFFECT = -12.0


def simulate_patient(index, generator):
    ages, is_severe = 10 + np.arange(8) / 4, index % 2
    series = {"fev1_pct": Series.of(ages, 90 + EFFECT * is_severe + generator.normal(0, 4, len(ages)))}
    return History(str(index), series, "male" if index % 3 else "female", patient_fields={"severe": is_severe})


def forecast_quantiles(fit, histories):
    patient_forecasts = POPULATION.forecast(fit, histories, [np.array([11.0])] * len(histories))
    return np.concatenate([forecasts["fev1_pct"].measured for forecasts in patient_forecasts])


def test_a_new_covariate_is_fitted_and_earlier_fits_forecast_as_before(monkeypatch):
    generator = np.random.default_rng(1)
    histories = [simulate_patient(index, generator) for index in range(20)]
    old_fit = POPULATION.fit_cohort(histories)
    arrays = {key: array for key, array in old_fit.parameters.items() if key != "covariate_names"}
    expected = forecast_quantiles(old_fit, histories)

    monkeypatch.setitem(COVARIATES, "severe", lambda history, _: history.patient_fields["severe"])
    for fit in (old_fit, replace(old_fit, parameters=arrays)):
        np.testing.assert_array_equal(forecast_quantiles(fit, histories), expected)
    new_fit = POPULATION.fit_cohort(histories)
    assert new_fit.diagnostics.passed
    mild, severe = forecast_quantiles(new_fit, histories[1:3][::-1])[:, 3]
    assert abs(severe - mild - EFFECT) < 2
