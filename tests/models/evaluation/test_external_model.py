"""A model of a measure that the package does not define, with the default `Scoring`."""

import numpy as np
import pytest
from scipy.special import ndtri

from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import QUANTILE_LEVELS, Forecast
from trajecta_models.core.origins import BacktestPatient, select_origins
from trajecta_models.evaluation.correction import Correction
from trajecta_models.evaluation.observations import BacktestObservations
from trajecta_models.evaluation.summary import summarise_horizons
from trajecta_models.evaluation.trial import evaluate_correction
from trajecta_models.evaluation.validation import fit_and_validate
from trajecta_models.history import History, Series
from trajecta_models.model import Model

MEASURE, MEAN, SD = "egfr", 80.0, 5.0


def build_fit(mean, sd):
    return Fit("fit", {"mean": np.array(mean), "sd": np.array(sd)})


def forecast_patients(fit, histories, times):
    quantiles = fit.parameters["mean"] + fit.parameters["sd"] * ndtri(QUANTILE_LEVELS)
    tiled = [np.tile(quantiles, (len(patient_times), 1)) for patient_times in times]
    return [
        {MEASURE: Forecast(patient_times, rows, rows, np.zeros(len(patient_times), dtype=bool))}
        for patient_times, rows in zip(times, tiled, strict=True)
    ]


@pytest.fixture(scope="module")
def histories():
    generator, ages = np.random.default_rng(1), 40 + np.arange(8) / 2
    return [History(str(index), {MEASURE: Series.of(ages, generator.normal(MEAN, SD, 8))}) for index in range(120)]


@pytest.mark.parametrize(("fitted_mean", "expected_to_pass"), [(MEAN, True), (MEAN - 30, False)])
def test_its_fit_is_validated_on_held_out_visits(histories, fitted_mean, expected_to_pass):
    model = Model(lambda: build_fit(MEAN - 5, SD), lambda *_, **__: build_fit(fitted_mean, SD), forecast_patients)
    assert fit_and_validate(model, MEASURE, histories, seed=1).fit.diagnostics.passed == expected_to_pass


def test_it_is_backtested_and_its_narrow_intervals_are_calibrated(histories):
    model = Model(lambda: build_fit(MEAN, SD / 2), None, forecast_patients)
    origins = select_origins([BacktestPatient(history) for history in histories], MEASURE, 0, 1000, seed=1)
    observations = BacktestObservations.from_origins(MEASURE, origins, [1], model.scoring)
    times = [observations.get_forecast_times(row) for row in range(len(origins))]
    predictions = observations.collect_predictions(dict(enumerate(forecast_patients(model.prior(), origins, times))))
    [horizon] = summarise_horizons(observations, {"default": predictions}, [50])
    [overall] = horizon.groups
    assert overall.scores[0].rmse == pytest.approx(SD, rel=0.1)
    trial = evaluate_correction(observations, predictions.quantiles, seed=1)
    assert (trial.outcome, trial.correction.above) == ("helped", pytest.approx(2, abs=0.4))


def test_an_interval_with_a_negative_quantile_is_not_calibrated():
    quantiles, scoring = np.array([[-1.0, 1, 3]]), Model(None, None, forecast_patients).scoring
    np.testing.assert_array_equal(
        Correction(1.5, 1.5, 0.5, 2).scale_quantiles(scoring, quantiles, np.ones(1), 1), quantiles
    )
