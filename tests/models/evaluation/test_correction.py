import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtri

from trajecta.catalogue import MEASURES
from trajecta_models.core.forecast import MEDIAN_INDEX, QUANTILE_LEVELS, Estimate, Forecast
from trajecta_models.core.origins import BacktestPatient, select_origins
from trajecta_models.evaluation.correction import Correction, is_correctable
from trajecta_models.evaluation.observations import BacktestObservations
from trajecta_models.evaluation.trial import evaluate_correction
from trajecta_models.history import History, Series
from trajecta_models.model import MODELS, load_model


def run_trial(patients, sds, seed=1):
    """Each patient's log values have the SD in `sds`, while the forecast quantiles assume 0.1."""
    rng, ages = np.random.default_rng(seed), np.arange(20, 32.0)
    subjects = [
        BacktestPatient(History("p", {"fev1_pct": Series.of(ages, 70 * np.exp(rng.normal(0, sd, len(ages))))}))
        for sd in np.broadcast_to(sds, patients)
    ]
    observations = BacktestObservations.from_origins(
        "fev1_pct", select_origins(subjects, "fev1_pct", 6, 5000, 1), [1], load_model("fev1_pct").scoring
    )
    quantiles = np.where(np.isnan(observations.values)[..., None], np.nan, 70 * np.exp(0.1 * ndtri(QUANTILE_LEVELS)))
    return evaluate_correction(observations, quantiles, seed)


@pytest.mark.parametrize("factor", [0.6, 1.6])
def test_miscalibrated_intervals_are_corrected_on_held_out_patients(factor):
    trial = run_trial(160, 0.1 * factor)
    assert (trial.outcome, trial.learnt_from, trial.changes[0].patients) == ("helped", 80, 80)
    assert (trial.correction.below, trial.correction.above) == pytest.approx((factor, factor), rel=0.12)
    assert trial.changes[0].after.value == pytest.approx(0.95, abs=0.025)


def test_calibrated_intervals_are_not_corrected():
    assert "helped" not in {run_trial(40, 0.1, seed).outcome for seed in range(12)}


def test_thirty_patients_are_needed():
    assert (run_trial(29, 0.25).outcome, run_trial(30, 0.25).outcome) == ("too_few", "helped")


def test_a_correction_that_overfits_the_training_patients_is_rejected():
    sds = np.full(60, 0.1)
    sds[np.random.default_rng(1).permutation(60)[::2]] = 0.2
    trial = run_trial(60, sds)
    assert trial.correction.below > 1.5
    assert (trial.outcome, trial.gain.upper < 0) == ("did_not_help", True)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data(), st.sampled_from(list(MODELS)), st.floats(0.5, 3), st.floats(0.5, 3), st.floats(-2, 30))
def test_corrected_quantiles_stay_ordered_and_in_range(data, measure, below, above, years):
    min_value, max_value = MEASURES[measure].min_value, MEASURES[measure].max_value
    valid_values = st.floats(max(min_value, 1e-4), max_value)
    before, last = np.sort(data.draw(st.lists(valid_values, min_size=7, max_size=7))), data.draw(valid_values)
    [after] = Correction(below, above, 0.2, 2).scale_quantiles(
        load_model(measure).scoring, before[None], np.array([years]), last
    )
    assert (np.diff(after) >= 0).all()
    assert min_value <= after[0] <= after[-1] <= max_value
    assert after[MEDIAN_INDEX] == before[MEDIAN_INDEX]
    assert years > 0 or (after == before).all()
    assert measure != "height_cm" or after[0] >= min(last, before[0])


def test_narrowing_ends_beyond_validated_horizons_and_widening_applies_to_adult_height():
    quantiles = np.tile(np.linspace(160, 172, 7), (2, 1))
    estimates = {"adult_height_cm": Estimate(166, 160, 172)}
    forecast = Forecast(np.array([9.0, 25.0]), quantiles, quantiles, np.zeros(2, bool), estimates=estimates)
    child = History("p", {"height_cm": Series.of([8], [125])})
    result = Correction(0.5, 2, 0.3, 2.7).apply_to_forecast(
        "height_cm", forecast, child, load_model("height_cm").scoring
    )
    assert result.measured[:, [0, -1]] == pytest.approx(np.array([[163, 178.2], [160, 178.2]]), abs=0.05)
    assert result.estimates["adult_height_cm"] == Estimate(166, *result.underlying[1, [0, -1]])


def test_an_undetectable_psa_is_not_correctable():
    def build_history(value, is_below):
        return History("p", {"psa_ng_ml": Series.of([1], [value], [is_below])})

    last_results = (0.1, True), (0, False), (0.1, False)
    assert [is_correctable("psa_ng_ml", build_history(*last)) for last in last_results] == [False, False, True]
