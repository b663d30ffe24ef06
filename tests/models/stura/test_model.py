import numpy as np
import pandas as pd
import pytest
from niapy.algorithms.basic import CuckooSearch, ParticleSwarmAlgorithm
from scipy import optimize

from harness.cohorts import read_cohort
from harness.niapy_peer import CurveProblem, minimize_with_niapy
from trajecta_models.core.forecast import MEDIAN_INDEX, NoForecast
from trajecta_models.history import Event, History, Series
from trajecta_models.stura import rbf
from trajecta_models.stura.fit import SEARCH_BUDGETS, build_targets
from trajecta_models.stura.model import HEIGHT_CS, HEIGHT_PSO, PSA_CS, PSA_PSO, Method
from trajecta_models.stura.parameters import BOUNDS
from trajecta_models.stura.swarms import SearchSettings, cuckoo_search, particle_swarm

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
parametrize_swarms = pytest.mark.parametrize("swarm", [particle_swarm, cuckoo_search])


def evaluate_gompertz(years, first, rate, capacity):
    return capacity * (first / capacity) ** np.exp(-rate * years)


def build_history(ages, heights, *events):
    return History("1", {"height_cm": Series.of(ages, heights)}, events=events)


def simulate_series(count):
    rng, series = np.random.default_rng(1), []
    for _ in range(count):
        years = np.sort(rng.uniform(0, 9, rng.integers(4, 12)))
        heights = evaluate_gompertz(years, rng.uniform(80, 120), rng.uniform(0.08, 0.4), rng.uniform(150, 190))
        series.append(Series.of(4 + years, heights + rng.normal(0, 0.4, len(years))))
    return series


def forecast_median(model, history, times):
    (result,) = model.forecast(model.prior(), [history], [np.array(times, dtype=float)])[0].values()
    return result.measured[:, MEDIAN_INDEX]


@pytest.mark.parametrize("kernel", rbf.KERNELS)
def test_leave_one_out_errors_match_leaving_each_value_out(kernel):
    times, values = np.array([0, 0.1, 0.35, 0.4, 0.8, 1]), np.array([1.0, 3, 2, 5, 4, 9])
    matrix = rbf.build_kernel_matrix(kernel, 3.0, times, times)
    _, errors = rbf.solve_regularised(matrix[None], values[None])
    for column, weight in enumerate(rbf.TIKHONOV_WEIGHTS):
        for index in range(6):
            mask = np.arange(6) != index
            predicted = matrix[index, mask] @ np.linalg.solve(matrix[mask][:, mask] + weight * np.eye(5), values[mask])
            assert errors[0, index, column] == pytest.approx(values[index] - predicted, rel=1e-5)


def test_the_reconstruction_is_nearer_the_true_curve_than_the_noisy_values():
    rng, years = np.random.default_rng(1), np.linspace(0, 10, 30)
    noisy = evaluate_gompertz(years, 90, 0.3, 170) + rng.normal(0, 1, (20, 30))
    residuals = rbf.reconstruct_curves([years] * 20, noisy) - evaluate_gompertz(10 * rbf.SAMPLE_TIMES, 90, 0.3, 170)
    assert np.sqrt(np.mean(residuals**2)) < 0.6


@parametrize_swarms
@pytest.mark.parametrize(("unknowns", "capacity"), [(1, 200), (2, 172)])
def test_a_known_curve_is_recovered(swarm, unknowns, capacity):
    years = np.array([0, 0.4, 1.1, 2, 3.5, 4, 6, 7.5, 9])
    history = build_history(5 + years, evaluate_gompertz(years, 100, 0.2, capacity))
    (((_, curve),),) = Method("height_cm", swarm, unknowns).curves([history])
    assert (curve.rate, curve.capacity) == pytest.approx((0.2, capacity), rel=0.005)


@pytest.mark.parametrize("unknowns", [1, 2])
@pytest.mark.parametrize(("swarm", "peer"), [(particle_swarm, ParticleSwarmAlgorithm), (cuckoo_search, CuckooSearch)])
def test_swarms_fit_as_well_as_niapy_and_a_gradient_method(swarm, peer, unknowns):
    targets, search = (
        build_targets(simulate_series(12), BOUNDS["height_cm"]),
        SearchSettings(unknowns, *SEARCH_BUDGETS[unknowns], seed=1),
    )
    for curve, position in enumerate(swarm(targets.compute_squared_error, 12, search).T.astype(float)):
        problem = CurveProblem(targets, curve, unknowns)
        refined_cost = optimize.minimize(problem.evaluate, position, bounds=[(0, 1)] * unknowns).fun
        assert problem.evaluate(position) <= 1.02 * min(refined_cost, minimize_with_niapy(peer, problem, search))


@parametrize_swarms
@pytest.mark.parametrize("unknowns", [1, 2])
def test_a_result_is_the_same_alone_and_in_a_batch(swarm, unknowns):
    method = Method("height_cm", swarm, unknowns)
    children = [build_history(series.times, series.values) for series in simulate_series(9)]
    assert method.curves(children) == [method.curves([item])[0] for item in children]


@pytest.mark.parametrize("model", [HEIGHT_PSO, HEIGHT_CS])
def test_growth_hormone_begins_a_period_with_its_own_rate(model):
    years = np.arange(5) / 2
    before = evaluate_gompertz(years, 100, 0.05, 200)
    after = evaluate_gompertz(years[1:], before[-1], 0.15, 200)
    history = build_history([*(5 + years), *(7 + years[1:])], [*before, *after], Event("growth_hormone", 7.1))
    result = model.forecast(model.prior(), [history], [np.array([6.0, 12.0])])[0]["height_cm"]
    assert result.measured[:, MEDIAN_INDEX] == pytest.approx(
        [before[2], evaluate_gompertz(5, before[-1], 0.15, 200)], abs=0.1
    )
    assert np.isnan(np.delete(result.measured, MEDIAN_INDEX, axis=1)).all()
    assert result.estimates["growth_rate"].median == pytest.approx(0.15, rel=0.01)
    assert result.estimates["carrying_capacity"].median == 200


@pytest.mark.parametrize("model", [PSA_PSO, PSA_CS])
def test_psa_uses_half_the_limit_and_only_the_current_segment(model):
    times, values = [0.5, 1, 1.5, 2], [0.1, 0.15, 0.3, 0.6]
    censored = History("1", {"psa_ng_ml": Series.of(times, values, [True, False, False, False])})
    zero, halved = (History("1", {"psa_ng_ml": Series.of(times, [first, *values[1:]])}) for first in (0, 0.05))
    assert (
        forecast_median(model, censored, [3])
        == forecast_median(model, zero, [3])
        == forecast_median(model, halved, [3])
    )

    series = Series.of([*times, 2.5, 3], [*values, 0.4, 0.2])
    treated = History("1", {"psa_ng_ml": series}, events=(Event("salvage_therapy", 2.1),))
    earlier, later = forecast_median(model, treated, [2, 4])
    assert earlier == pytest.approx(0.6, rel=0.1)
    assert later < 0.2
    assert isinstance(model.forecast(model.prior(), [treated.as_of(2.6)], [np.array([4.0])])[0], NoForecast)


@pytest.mark.parametrize("model", [HEIGHT_PSO, HEIGHT_CS])
def test_edge_case_histories_give_a_finite_forecast_or_none(model):
    too_few = [build_history([], []), build_history([5], [110]), build_history([5, 5], [110, 111])]
    assert all(isinstance(item, NoForecast) for item in model.forecast(model.prior(), too_few, [np.empty(0)] * 3))
    ages = np.linspace(3, 15, 2000).round(2)
    dense_history = build_history(ages, evaluate_gompertz(ages - 3, 95, 0.1, 200))
    assert forecast_median(model, dense_history, [18]) == pytest.approx(evaluate_gompertz(15, 95, 0.1, 200), abs=0.2)
    assert forecast_median(model, build_history([15, 16, 17], [198, 202, 204]), [18]) > 203
    assert np.isfinite(forecast_median(model, build_history([5, 5.001, 6], [110, 30, 240]), [-50, 0, 500])).all()


@pytest.mark.parametrize("model", [HEIGHT_PSO, HEIGHT_CS])
def test_forecasts_are_near_a_plain_least_squares_fit_in_r(model, shared):
    task = shared / "validation/height-berkeley"
    peer = pd.read_csv(task / "peers/gompertz-ceiling-200.csv").groupby("patient_id").last()
    children = [
        item
        for item in read_cohort(task / "history.csv", measure="height_cm", time="age_years")
        if item.patient_id in peer.index
    ]
    expected = peer.loc[[item.patient_id for item in children]]
    result = model.forecast(model.prior(), children, expected[["age_years"]].to_numpy())
    assert np.mean(np.abs([item["height_cm"].measured[0, MEDIAN_INDEX] for item in result] - expected.q50)) < 0.5
