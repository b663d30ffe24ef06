"""Fits through the real CmdStan."""

import os
import tempfile
import traceback
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from harness.fev1_risk_factors import EXPOSURE, simulate_cohort
from harness.fev1_scenarios import MISSPECIFIED_SCENARIOS
from trajecta_models.core.fit import Fit, InsufficientDataError, deserialize_arrays, serialize_arrays
from trajecta_models.core.forecast import QUANTILE_LEVELS
from trajecta_models.evaluation.scores import compute_cluster_variance
from trajecta_models.fev1 import posterior
from trajecta_models.fev1.covariates import COVARIATES, CovariateRows
from trajecta_models.fev1.curves import compute_maturity, to_fev1
from trajecta_models.fev1.data import build_visit_table
from trajecta_models.fev1.episode_risk import fit_recalibration
from trajecta_models.fev1.episodes import list_episodes
from trajecta_models.fev1.kalman_filter import run_filter
from trajecta_models.fev1.model import JOINT_GP
from trajecta_models.fev1.parameters import PopulationParameters, build_layout
from trajecta_models.fev1.posterior import StanProgram
from trajecta_models.fev1.predictive_quantiles import fit_calibration
from trajecta_models.fev1.serialization import get_default_prior, load_fitted_model
from trajecta_models.fev1.simulate import DEFAULT_SCENARIO, simulate_patients
from trajecta_models.fev1.state_space import MIN_NOISE_VARIANCE, ROUGH_MEMORY_YEARS, SLOPE_MEMORY_YEARS
from trajecta_models.history import Event, History, Series
from trajecta_models.inference import cmdstan, importance_sampling
from trajecta_models.inference.importance_sampling import ProposalBatch, compute_importance_weights, sample_proposal

LAYOUT = build_layout()


def simulate_histories(patients, seed=1, scenario=DEFAULT_SCENARIO):
    return [patient.history for patient in simulate_patients(patients, seed, scenario)]


def compute_moments(fit):
    draws, weights = fit.parameters["draws"], fit.parameters["weights"]
    mean = weights @ draws
    return mean, np.sqrt(weights @ (draws - mean) ** 2)


def compute_z_limit(comparison_count):
    """Return the Bonferroni z limit for a 1% false failure rate over `comparison_count` comparisons."""
    return stats.norm.isf(0.01 / 2 / comparison_count)


@pytest.fixture(scope="module")
def clinic():
    histories = simulate_histories(30)
    return histories, JOINT_GP.fit_cohort(histories)


def test_stan_equals_numpy():
    histories = simulate_histories(20) + simulate_histories(
        10, 2, MISSPECIFIED_SCENARIOS["visits crowd around illness"]
    )
    histories += [replace(histories[0], series={name: histories[0][name]}) for name in ("fev1_pct", "exacerbation")]
    histories += simulate_cohort(20, 3)
    layout, age_range = build_layout((EXPOSURE,)), np.array([8.0, 40])
    visits = build_visit_table(histories, layout.covariates)
    program = StanProgram(visits, layout, age_range)
    assert all("other_modulator" in name for name in np.array(layout.names)[~program.is_free])
    count = program.is_free.sum()
    steps = np.random.default_rng(1).normal(size=(5, count))
    mode, densities = program.run_optimizer(np.zeros(count), np.eye(count) / 5, steps)
    for point, density in zip(mode + steps, densities, strict=True):
        draw = layout.prior_mean + layout.prior_sd * (point @ np.eye(len(layout.names))[program.is_free])
        p = PopulationParameters.from_draws(layout.names, draw[None], np.ones(1), age_range)
        assert density == pytest.approx(run_filter(p, visits).log_likelihood - point @ point / 2, abs=1e-4)


def sample_from_model(p, patients, rng, days_per_step=7, steps=300, steps_per_visit=10):
    """Simulate by small Euler steps, with the population's variances and a constant frailty."""
    years, entry_age = days_per_step / 365.25, rng.uniform(8, 30, patients)
    level = rng.normal(0, p.entry_sd * np.exp(p.entry_growth * compute_maturity(entry_age)))
    slope, rough = rng.normal(0, [[p.slope_sd], [p.rough_sd]], (2, patients))
    frailty, last_onset = rng.gamma(p.frailty_shape, 1 / p.frailty_shape, patients), np.full(patients, -99)
    tests, onsets = [], []
    for step in range(steps):
        covariates = CovariateRows(
            entry_age + step * years, entry_age, np.zeros(patients), np.zeros((patients, len(COVARIATES)))
        )
        _, mean, risk = p.compute_curves(covariates)
        rate = frailty * np.exp(risk + p.loading * (mean + level))
        onset = (rng.random(patients) < rate * years) & (step > last_onset + 3) & (step > 0)
        last_onset[onset] = step
        jump = p.departure + p.departure_scale * rng.standard_t(4, patients)
        level += slope * years + rng.normal(0, p.walk_sd * np.sqrt(years), patients)
        level += onset * rng.normal(p.loss, p.loss_sd, patients) + jump * (rng.random(patients) < p.fall_rate * years)
        for values, sd, memory in ((slope, p.slope_sd, SLOPE_MEMORY_YEARS), (rough, p.rough_sd, ROUGH_MEMORY_YEARS)):
            decay = np.exp(-years / memory)
            values[:] = decay * values + rng.normal(0, sd * np.sqrt(1 - decay**2), patients)
        onsets.append(onset)
        if step % steps_per_visit == 0:
            in_episode = step <= last_onset + 2
            noise = rng.normal(
                p.dip * in_episode, np.sqrt(p.noise_sd**2 + MIN_NOISE_VARIANCE + p.dip_sd**2 * in_episode)
            )
            outlier = (p.departure + p.departure_scale * rng.standard_t(4, patients)) * (
                rng.random(patients) < p.outlier_odds
            )
            tests.append((covariates.age, to_fev1(mean + level + rough + noise + outlier), in_episode))
    for index, (ages, values, in_episode) in enumerate(np.transpose(tests)):
        starts = entry_age[index] + years * np.flatnonzero(np.array(onsets)[:, index])
        courses = tuple(Event("iv_antibiotics", start, start + 2 * years) for start in starts if start <= ages[-1])
        yield History(
            str(index),
            {"fev1_pct": Series.of(ages, values), "exacerbation": Series.of(ages, in_episode)},
            None,
            courses,
        )


def test_known_parameters_are_recovered():
    true_values = {"entry_sd": 12, "slope_sd": 2.5, "noise_sd": 2.8, "dip": -12, "loss": -2, "departure": -16}
    true_values |= {"departure_scale": 7, "fall_rate": 0.1, "loading": -0.008, "frailty_shape": 3}
    truth = replace(load_fitted_model(get_default_prior()).parameters, **true_values)
    fit = JOINT_GP.fit_cohort(list(sample_from_model(truth, 250, np.random.default_rng(2))))
    assert fit.diagnostics.passed
    for name, mean, sd, prior_sd, is_positive in zip(
        LAYOUT.names, *compute_moments(fit), LAYOUT.prior_sd, LAYOUT.is_positive, strict=True
    ):
        if name in true_values:
            assert abs(mean - (np.log(true_values[name]) if is_positive else true_values[name])) < 3 * sd, name
            assert sd < 0.55 * prior_sd, name


def test_a_fit_of_30_patients_passes_and_round_trips_through_serialization(clinic):
    histories, fit = clinic
    assert (fit.diagnostics.passed, fit.source, fit.patients) == (True, "fit", 30)
    stored, ages = Fit("fit", deserialize_arrays(serialize_arrays(fit.parameters))), [np.array([30.0])]
    [before], [after] = (JOINT_GP.forecast(candidate, histories[:1], ages) for candidate in (fit, stored))
    np.testing.assert_array_equal(before["fev1_pct"].measured, after["fev1_pct"].measured)


def test_the_order_of_patients_and_what_follows_a_transplant_change_nothing(clinic):
    histories, fit = clinic
    first, end = histories[0], histories[0].last_visit + 0.1
    tests = Series.of([*first["fev1_pct"].times, end + 1], [*first["fev1_pct"].values, 120])
    events = (*first.events, Event("lung_transplant", end), Event("iv_antibiotics", end + 0.5))
    transplanted = replace(first, series={**first.series, "fev1_pct": tests}, events=events)
    refit = JOINT_GP.fit_cohort([*histories[:0:-1], transplanted])
    np.testing.assert_array_equal(refit.parameters["draws"], fit.parameters["draws"])


def test_a_warm_start_from_another_cohort_gives_the_same_posterior(clinic):
    other_histories = simulate_histories(60, 4, MISSPECIFIED_SCENARIOS["yearly noisy values"])
    cold, warm = JOINT_GP.fit_cohort(other_histories), JOINT_GP.fit_cohort(other_histories, previous=clinic[1])
    assert warm.diagnostics.passed
    assert (abs(compute_moments(warm)[0] - compute_moments(cold)[0]) < 0.5 * compute_moments(cold)[1]).all()


def test_a_first_pass_on_a_sample_gives_the_same_posterior(monkeypatch):
    histories = simulate_histories(200)
    full = JOINT_GP.fit_cohort(histories)
    monkeypatch.setattr(posterior, "MAX_SUBSAMPLE_ROWS", 500)
    sampled = JOINT_GP.fit_cohort(histories)
    assert sampled.diagnostics.passed
    assert (abs(compute_moments(sampled)[0] - compute_moments(full)[0]) < 0.5 * compute_moments(full)[1]).all()


def test_nuts_is_the_fallback_for_laplace_and_agrees_with_it(monkeypatch):
    histories = simulate_histories(10, 2, replace(DEFAULT_SCENARIO, years=3))
    laplace = [JOINT_GP.fit_cohort(histories, seed=seed) for seed in range(12)]
    monkeypatch.setattr(importance_sampling, "compute_max_pareto_k", lambda _: -np.inf)
    monkeypatch.setattr(posterior, "DRAWS_BY_ROUND", (500,))
    nuts = JOINT_GP.fit_cohort(histories)
    assert {fit.diagnostics.method for fit in laplace} == {"Laplace"}
    assert (nuts.diagnostics.method, nuts.diagnostics.passed) == ("NUTS", True)
    mean, effective = compute_moments(nuts)[0], min(nuts.diagnostics.figures[name] for name in ("bulk_ess", "tail_ess"))
    for power in (1, 2):
        exact = (nuts.parameters["draws"] - mean) ** power
        laplace_moments = np.array(
            [fit.parameters["weights"] @ (fit.parameters["draws"] - mean) ** power for fit in laplace]
        )
        error = np.sqrt(laplace_moments.var(axis=0, ddof=1) / len(laplace_moments) + exact.var(axis=0) / effective)
        assert (abs(laplace_moments.mean(axis=0) - exact.mean(axis=0)) < compute_z_limit(2 * len(mean)) * error).all()


def test_rounds_from_different_proposals_pool_to_the_right_moments():
    rng, target, batches = np.random.default_rng(1), stats.multivariate_normal([1, -1], [[1, 0.6], [0.6, 1]]), []
    for centre, scale_matrix, count in (([0, 0], np.eye(2), 3000), ([2, -1], np.array([[2, 0], [1, 1.5]]), 1000)):
        draws = centre + sample_proposal(scale_matrix, count, rng)
        batches.append(ProposalBatch(np.array(centre), scale_matrix, draws, target.logpdf(draws)))
    draws, weights, _ = compute_importance_weights(batches)
    terms = np.column_stack([draws, (draws - target.mean) ** 2])
    error = np.sqrt(weights**2 @ (terms - weights @ terms) ** 2)
    assert (abs(weights @ terms - [1, -1, 1, 1]) < compute_z_limit(4) * error).all()


def test_a_proposal_that_is_too_narrow_fails_the_pareto_k_diagnostic(clinic, monkeypatch):
    scale_matrix = posterior.LaplaceApproximation.compute_scale_matrix
    monkeypatch.setattr(
        posterior.LaplaceApproximation, "compute_scale_matrix", lambda laplace, rows: scale_matrix(laplace, rows) / 2
    )
    monkeypatch.setattr(posterior, "DRAWS_BY_ROUND", (500,))
    monkeypatch.setattr(posterior, "MAX_NUTS_ROWS", 0)
    assert "Pareto-k" in JOINT_GP.fit_cohort(clinic[0]).diagnostics.problems[0]


@pytest.mark.parametrize("figures", [(1, 0.2, 300), (0, 0.7, 300), (0, 0.2, 10), (np.nan, 0.2, 300), (0, np.nan, 300)])
def test_each_laplace_check_can_fail(figures):
    assert len(posterior.compute_laplace_diagnostics(*figures, 6750).problems) == 1


@pytest.mark.parametrize(("draw_count", "limit"), [(100, 0.5), (1000, 2 / 3), (6750, 0.7)])
def test_the_pareto_k_limit_depends_on_the_draw_count(draw_count, limit):
    assert posterior.compute_laplace_diagnostics(0, limit - 0.001, 60, draw_count).passed
    [problem] = posterior.compute_laplace_diagnostics(0, limit + 0.001, 60, draw_count).problems
    assert problem.endswith(f"must be under {limit:.2g}.")


@pytest.mark.filterwarnings("error")
def test_a_draw_without_a_finite_density_has_zero_weight():
    draws = sample_proposal(np.eye(1), 500, np.random.default_rng(1))
    densities = np.append([np.nan, -np.inf, np.inf], stats.norm.logpdf(draws[3:, 0], 0.3))
    _, weights, pareto_k = compute_importance_weights([ProposalBatch(np.zeros(1), np.eye(1), draws, densities)])
    assert weights[:3].tolist() == [0, 0, 0]
    assert weights @ draws[:, 0] == pytest.approx(0.3, abs=0.15)
    assert pareto_k < 0.5


def test_a_cohort_that_never_records_an_episode_gives_no_confident_risk():
    histories = [
        replace(
            history,
            events=(),
            series={
                **history.series,
                "exacerbation": replace(history["exacerbation"], values=0 * history["exacerbation"].values),
            },
        )
        for history in simulate_histories(40)
    ]
    [forecasts] = JOINT_GP.forecast(
        JOINT_GP.fit_cohort(histories), histories[:1], [np.array([histories[0].last_visit + 0.5])]
    )
    risk = forecasts["exacerbation"]
    assert risk.extrapolated.all()
    assert risk.chances["episode_12m"] > 0.2
    assert risk.measured[0, -1] > 20 * risk.measured[0, 0]


def test_values_that_were_copied_forward_still_fit():
    copied = [
        replace(
            history, series={"fev1_pct": replace(history["fev1_pct"], values=np.full(len(history["fev1_pct"]), 80.0))}
        )
        for history in simulate_histories(15, scenario=MISSPECIFIED_SCENARIOS["sudden falls"])
    ]
    assert JOINT_GP.fit_cohort(copied).diagnostics.passed


def test_intervals_and_cohort_curves_have_nominal_coverage_under_misspecification():
    scenario = MISSPECIFIED_SCENARIOS["sudden falls"]
    fit, held_out = JOINT_GP.fit_cohort(simulate_histories(600, 5, scenario)), simulate_histories(600, 6, scenario)
    tests = [history["fev1_pct"] for history in held_out]
    truncated = [history.as_of(history["fev1_pct"].times[5]) for history in held_out]
    patient_forecasts = JOINT_GP.forecast(fit, truncated, [item.times[6:] for item in tests])
    quantiles = np.vstack([forecasts["fev1_pct"].measured for forecasts in patient_forecasts])
    below = np.concatenate([item.values[6:] for item in tests])[:, None] < quantiles
    assert 0.91 < np.mean(below[:, -1] & ~below[:, 0]) < 0.98
    baseline = (history["fev1_pct"].where(history["exacerbation"].values == 0) for history in held_out)
    ages, values = np.array(
        [(item.times[n % len(item)], item.values[n % len(item)]) for n, item in enumerate(baseline)]
    ).T
    below_cohort = values[:, None] < JOINT_GP.forecast_population(fit, ages, None)["fev1_pct"].measured

    # The training and test sets have equal size, which doubles the variance.
    z_limit, all_patients = compute_z_limit(2 * len(QUANTILE_LEVELS)) * np.sqrt(2), np.arange(len(held_out))
    for cases, patients in (
        (below, all_patients.repeat([len(item) - 6 for item in tests])),
        (below_cohort, all_patients),
    ):
        for level, item in zip(QUANTILE_LEVELS, cases.T, strict=True):
            error = np.sqrt(compute_cluster_variance((item - item.mean()) / len(item), patients))
            assert item.mean() == pytest.approx(level, abs=z_limit * error)


def test_overestimated_risks_are_recalibrated_to_the_observed_rate():
    arrays = dict(get_default_prior().parameters, draws=get_default_prior().parameters["draws"].copy())
    arrays["draws"][:, LAYOUT.names.index("log_rate")] += np.log(3)
    biased, visits = load_fitted_model(Fit("fit", arrays)).parameters, build_visit_table(simulate_histories(400, 7))
    recalibration = fit_recalibration(biased, visits, run_filter(biased, visits))

    held_out = simulate_histories(1000, 8, replace(DEFAULT_SCENARIO, modulator_fraction=0))
    truncated = [history.as_of(history["fev1_pct"].times[0] + 1.5) for history in held_out]
    onsets = (np.array([span.start for span in list_episodes(full)]) for full in held_out)
    delays = (item - history.now for item, history in zip(onsets, truncated, strict=True))
    observed_rate = np.mean([((item > 0) & (item <= 1)).any() for item in delays])
    error = np.sqrt(observed_rate * (1 - observed_rate) / 1000)
    for stored, is_calibrated in ((arrays, False), (arrays | {"recalibration": recalibration}, True)):
        patient_forecasts = JOINT_GP.forecast(Fit("fit", stored), truncated, [np.empty(0)] * len(truncated))
        predicted_rate = np.mean([forecasts["exacerbation"].chances["episode_12m"] for forecasts in patient_forecasts])
        assert (abs(predicted_rate - observed_rate) < 3 * error) == is_calibrated


def test_both_visit_probabilities_are_calibrated_when_visits_cluster_in_episodes():
    scenario = MISSPECIFIED_SCENARIOS["visits crowd around illness"]
    fit, held_out = JOINT_GP.fit_cohort(simulate_histories(400, 5, scenario)), simulate_histories(1000, 6, scenario)
    truncated = [history.as_of(history["exacerbation"].times[0] + 1) for history in held_out]
    later = [
        full["exacerbation"].where(full["exacerbation"].times > past.now)
        for full, past in zip(held_out, truncated, strict=True)
    ]
    all_visits, scheduled_visits = [], []
    for past, statuses, forecasts in zip(
        truncated, later, JOINT_GP.forecast(fit, truncated, [item.times for item in later]), strict=True
    ):
        probabilities = forecasts["exacerbation"].chances_by_time
        nearest = abs(statuses.times[:, None] - past.now - [0.5, 1, 1.5, 2]).argmin(axis=0)
        all_visits += zip(probabilities["exacerbation_probability"], statuses.values, strict=True)
        scheduled_visits += zip(
            probabilities["scheduled_visit_probability"][nearest], statuses.values[nearest], strict=True
        )
    for cases, expected_range in ((all_visits, (0.3, 0.5)), (scheduled_visits, (0.05, 0.15))):
        predicted_rate, observed_rate = np.mean(cases, axis=0)
        assert expected_range[0] < observed_rate < expected_range[1]
        assert predicted_rate == pytest.approx(observed_rate, rel=0.25)


def test_a_fit_without_scheduled_coefficients_gives_one_visit_probability(clinic):
    histories, fit = clinic
    arrays = {key: array for key, array in fit.parameters.items() if key != "bands_yes_scheduled"}
    [forecasts] = JOINT_GP.forecast(Fit("fit", arrays), histories[:1], [np.array([histories[0].last_visit + 1])])
    probabilities = forecasts["exacerbation"].chances_by_time
    assert probabilities["scheduled_visit_probability"] == pytest.approx(probabilities["exacerbation_probability"], 0.1)


def test_insufficient_data_error_states_the_minimum():
    with pytest.raises(InsufficientDataError, match="10 patients"):
        JOINT_GP.fit_cohort(simulate_histories(9))


@pytest.mark.parametrize("failure", ["exit 70", "exit 0", "kill -KILL $$"])
def test_a_stan_crash_raises_an_error_without_stans_output(clinic, failure, tmp_path, monkeypatch, capfd, caplog):
    script, model = tmp_path / "stan", cmdstan.load_stan_model(posterior.PROGRAM_PATH)
    script.write_text(f"#!/bin/sh\necho 'Exception: visits[1] is 71.3'; {failure}")
    script.chmod(0o700)
    monkeypatch.setattr(model, "_exe_file", str(script))
    caplog.set_level("DEBUG")
    with pytest.raises(RuntimeError, match=r"^Stan stopped without a result\.$") as error:
        JOINT_GP.fit_cohort(clinic[0])
    assert "71.3" not in "".join(traceback.format_exception(error.value))
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")


def test_calibration_reads_no_covariate_value_from_after_the_origin():
    """Each patient's last row is only ever a target."""
    p, visits = load_fitted_model(get_default_prior()).parameters, build_visit_table(simulate_histories(40))
    filtered = run_filter(p, visits)
    expected = fit_calibration(p, visits, filtered)
    visits.covariates.values[visits.starts[1:] - 1] += 1
    np.testing.assert_equal(vars(fit_calibration(p, visits, filtered)), vars(expected))


def test_no_patient_data_stays_on_disk_even_from_a_killed_fit(clinic, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    abandoned, in_use = tmp_path / "trajecta-fit-old", tmp_path / "trajecta-fit-new"
    for directory in (abandoned, in_use):
        directory.mkdir()
    os.utime(abandoned, (0, 0))
    JOINT_GP.fit_cohort(clinic[0])
    assert list(tmp_path.iterdir()) == [in_use]


def test_a_refit_without_the_latest_visits_agrees_with_a_full_fit_of_the_rest(clinic):
    training = [history.as_of(history["fev1_pct"].times[len(history["fev1_pct"]) // 2]) for history in clinic[0]]
    expected_mean, expected_sd = compute_moments(JOINT_GP.fit_cohort(training))
    refit_error, initial_error = (
        np.max(abs(compute_moments(fit)[0] - expected_mean) / expected_sd)
        for fit in (JOINT_GP.refit_cohort(clinic[1], training), clinic[1])
    )
    assert refit_error < 0.3 < 1 < initial_error
