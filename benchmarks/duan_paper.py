"""Reproduce Duan et al. (2018) and redraw docs/figures/duan-*: `python -m benchmarks.duan_paper`."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from benchmarks import duan_cohorts, duan_figures
from benchmarks.duan_fits import format_correlation, format_diagnostics, format_interval, mask_visits, predict_visits
from benchmarks.report import print_table
from trajecta_models.duan.predict import NormalMoments, compute_event_probability
from trajecta_models.duan.sampler import sample_posterior
from trajecta_models.duan.simulate import (
    FEV1_CURVE,
    LOG_ODDS_CURVE,
    NOISE_VARIANCE,
    PAPER_SETTINGS,
    SIMULATION_STRUCTURE,
    SUBJECT_COUNT,
    TIMES,
    simulate_patients,
)

SEED = 1
PUBLISHED_TABLE_1 = {
    "Sim 1": ("-0.77 (-0.81, -0.74)", "0.86 (0.69, 1.00)"),
    "Sim 2": ("-0.53 (-0.57, -0.48)", "-0.28 (-0.44, -0.12)"),
    "Sim 3": ("-0.09 (-0.14, -0.02)", "0.03 (-0.10, 0.18)"),
}
PUBLISHED_TABLE_2 = {
    0.1: "0.50 (0.34, 0.65)",
    0.5: "0.46 (0.29, 0.58)",
    1.0: "0.51 (0.37, 0.66)",
    2.0: "0.44 (0.30, 0.58)",
    4.0: "0.45 (0.30, 0.60)",
    8.0: "0.25 (0.13, 0.37)",
    16.0: "0.23 (0.11, 0.36)",
    32.0: "0.09 (-0.03, 0.22)",
}
# The logistic CDF is close to a normal one of this precision, so noise of variance v flattens it by √(1 + 0.346 v).
LOGISTIC_PRECISION = (16 * np.sqrt(3) / (15 * np.pi)) ** 2


def run_estimation() -> None:
    print("Table 1 and Figure 3. The share is the process's part of the variance, φ / (φ + σ²).\n")
    simulations = {
        name: simulate_patients(*setting, seed=SEED + k) for k, (name, setting) in enumerate(PAPER_SETTINGS.items())
    }
    fits = {name: sample_posterior(SIMULATION_STRUCTURE, simulation.visits) for name, simulation in simulations.items()}
    other_prior = sample_posterior(replace(SIMULATION_STRUCTURE, inverse_gamma_noise=True), simulations["Sim 1"].visits)
    rows = []
    for name, note, fit in [*((name, "", fit) for name, fit in fits.items()), ("Sim 1", ", IG prior", other_prior)]:
        rho, c, phi = (fit.draws[key] for key in ("autocorrelation", "loading", "process_variance"))
        variance_fraction, (published_rho, published_c) = (
            phi / (phi + fit.draws["noise_variance"]),
            PUBLISHED_TABLE_1[name],
        )
        intervals = [format_interval(draws) for draws in (rho, rho * variance_fraction, c, c * variance_fraction)]
        rows.append(
            [
                f"{name} {PAPER_SETTINGS[name]}{note}",
                published_rho,
                *intervals[:2],
                published_c,
                *intervals[2:],
                format_diagnostics(fit),
            ]
        )
    print_table(["True (ρ, c)", "Their ρ", "Our ρ", "× share", "Their c", "Our c", "× share", "Diagnostics"], rows)
    duan_figures.plot_estimated_curves(simulations, fits)


def run_robustness() -> None:
    print("Table 2. The true c is 0.5; the expected value is what a model without the added noise should find.\n")
    rows = []
    for k, (ratio, published) in enumerate(PUBLISHED_TABLE_2.items()):
        fit = sample_posterior(SIMULATION_STRUCTURE, simulate_patients(-0.8, 0.5, SEED + 10 + k, ratio).visits)
        expected = 0.5 / np.sqrt(1 + LOGISTIC_PRECISION * ratio * 0.5**2)
        rows.append(
            [ratio, published, format_interval(fit.draws["loading"]), f"{expected:.2f}", format_diagnostics(fit)]
        )
    print_table(["Noise / signal", "Their c", "Our c", "Expected", "Diagnostics"], rows)


def run_extrapolation() -> None:
    print("Figures 2 and 4: one subject, hidden from t = 15.\n")
    visits, brownian_visits = (
        simulate_patients(*PAPER_SETTINGS["Sim 1"], SEED).visits,
        simulate_patients(1, 0, SEED).visits,
    )
    subject, is_late = visits.patient == 0, visits.quarter >= duan_figures.FIRST_HELD_OUT_TIME
    fev1_only, training = replace(SIMULATION_STRUCTURE, events=False), mask_visits(visits, subject & is_late)
    variants = {
        "Individual process only": (replace(fev1_only, curve_terms=1), training.where(subject), visits),
        "Population only": (replace(fev1_only, process=None), training.where(~subject), visits),
        "Both levels, AR(1)": (fev1_only, training, visits),
        "Both levels, Brownian": (
            replace(fev1_only, process="brownian"),
            mask_visits(brownian_visits, subject & is_late),
            brownian_visits,
        ),
    }
    panels, rows = {}, []
    for name, (structure, observed, all_visits) in variants.items():
        fit, truth = sample_posterior(structure, observed), all_visits.where(subject)
        predictive = predict_visits(fit, observed, truth).measured
        assert predictive is not None
        panels[name] = duan_figures.Panel(truth.fev1, predictive, fit)
        error, width = (
            (predictive.mean - truth.fev1)[is_late[subject]],
            2 * 1.96 * np.sqrt(predictive.variance[is_late[subject]]),
        )
        rows.append(
            [name, f"{np.sqrt(np.mean(error**2)):.2f}", f"{width[0]:.2f}", f"{width[-1]:.2f}", format_diagnostics(fit)]
        )
    print_table(["Model", "RMSE", "95% band's width at t = 15", "At t = 25", "Diagnostics"], rows)
    duan_figures.plot_levels({name: panels[name] for name in list(panels)[:3]})
    duan_figures.plot_covariances({name: panels[name] for name in list(panels)[2:]})


def run_forecasting() -> None:
    print("Section 4.4 and Figure 5: correlation of forecast and truth in censored Sim 1.\n")
    rho, c = PAPER_SETTINGS["Sim 1"]
    simulation = simulate_patients(rho, c, SEED)
    visits, last_observed = (
        simulation.visits,
        np.random.default_rng(SEED).uniform(0, 2 * TIMES[-1], SUBJECT_COUNT).astype(int),
    )
    hidden = visits.quarter > last_observed[visits.patient]
    training, held_out = mask_visits(visits, hidden), visits.where(hidden)
    fit = sample_posterior(SIMULATION_STRUCTURE, training)
    prediction = predict_visits(fit, training, held_out)
    assert prediction.measured is not None and prediction.log_odds is not None
    probability, true_probability = compute_event_probability(prediction.log_odds), expit(simulation.log_odds[hidden])

    # With the true curves and parameters, and low noise, the forecast depends only on the last observed residual.
    last, residuals = last_observed[held_out.patient], visits.fev1.reshape(SUBJECT_COUNT, -1) - FEV1_CURVE
    autocorrelation = (last > 0) * rho ** (held_out.quarter - last)
    process = autocorrelation * residuals[held_out.patient, last - 1] / (1 + NOISE_VARIANCE)
    oracle_fev1 = FEV1_CURVE[held_out.quarter - 1] + process
    oracle_probability = compute_event_probability(
        NormalMoments(LOG_ODDS_CURVE[held_out.quarter - 1] + c * process, c**2 * (1 - autocorrelation**2))
    )
    rows = [
        [
            "Y",
            0.86,
            format_correlation(prediction.measured.mean, held_out.fev1),
            format_correlation(oracle_fev1, held_out.fev1),
        ],
        [
            "g(λ)",
            0.73,
            format_correlation(probability, true_probability),
            format_correlation(oracle_probability, true_probability),
        ],
    ]
    print_table(
        ["Outcome", "Theirs", "Ours", "With the true parameters", "Diagnostics"],
        [[*row, format_diagnostics(fit)] for row in rows],
    )
    duan_figures.plot_forecasts(
        {"Y": (held_out.fev1, prediction.measured.mean), "g(λ)": (true_probability, probability)}
    )


if __name__ == "__main__":
    run_estimation()
    run_robustness()
    run_extrapolation()
    run_forecasting()
    duan_cohorts.run_application()
