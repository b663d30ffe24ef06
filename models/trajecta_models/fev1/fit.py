"""Fit the population parameters to a cohort."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trajecta_models.core.fit import Fit, InsufficientDataError, build_selection_matrix
from trajecta_models.core.forecast import MIN_SUPPORT_PATIENTS
from trajecta_models.fev1.cohort_curves import PRIOR_CURVES, fit_cohort_curves
from trajecta_models.fev1.cohort_sample import sample_patients
from trajecta_models.fev1.data import VisitTable, build_visit_table, select_eligible_data
from trajecta_models.fev1.decline import estimate_odds_factor
from trajecta_models.fev1.episode_risk import NO_RECALIBRATION, fit_recalibration
from trajecta_models.fev1.kalman_filter import run_filter
from trajecta_models.fev1.parameters import ParameterLayout, PopulationParameters, build_layout, compute_slope_sd
from trajecta_models.fev1.posterior import LaplaceApproximation, WeightedPosterior, estimate_posterior, shift_posterior
from trajecta_models.fev1.predictive_quantiles import fit_calibration
from trajecta_models.fev1.serialization import build_fit_arrays, get_parameter_names
from trajecta_models.history import Floats, History
from trajecta_models.model import CUSTOM_PREFIX, ProgressCallback, ignore_progress

MIN_PATIENTS = 10
# More rows would not noticeably change the quantile calibration or the cohort curves.
MAX_CALIBRATION_ROWS = 60_000


class Cohort(NamedTuple):
    visits: VisitTable
    layout: ParameterLayout
    age_range: Floats
    random_count: int  # of the leading patients, who are a random sample
    eligible_count: int  # of patients, before sampling


def fit_cohort(
    histories: Sequence[History],
    *,
    seed: int = 1,
    previous: Fit | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Fit:
    progress("Preparing the visits")
    cohort = _prepare_cohort(histories, seed)
    start = _load_laplace(previous, cohort.layout) if previous and "mode" in previous.parameters else None
    posterior = estimate_posterior(cohort.visits, cohort.layout, cohort.age_range, seed, start, progress)
    progress("Checking the bands against the cohort's past")
    return _build_fit(cohort, posterior, seed, measured_only=False)


def refit_cohort(fit: Fit, histories: Sequence[History]) -> Fit:
    """Find the mode and the calibration again, and keep the shape of the posterior of `fit` about its mode."""
    cohort = _prepare_cohort(histories, fit.seed)
    layout, arrays = cohort.layout, fit.parameters
    draws = arrays["draws"] @ build_selection_matrix(get_parameter_names(fit), layout.names)
    draws = (draws - layout.prior_mean) / layout.prior_sd
    posterior = WeightedPosterior(draws, arrays["weights"], _load_laplace(fit, layout), fit.diagnostics)
    posterior = shift_posterior(cohort.visits, layout, cohort.age_range, posterior)
    return _build_fit(cohort, posterior, fit.seed, measured_only=True)


def _load_laplace(fit: Fit, layout: ParameterLayout) -> LaplaceApproximation:
    laplace = LaplaceApproximation(fit.parameters["mode"], fit.parameters["information_per_row"])
    return laplace.project(build_selection_matrix(get_parameter_names(fit), layout.names))


def _prepare_cohort(histories: Sequence[History], seed: int) -> Cohort:
    eligible = sorted(filter(None, map(select_eligible_data, histories)), key=lambda history: history.patient_id)
    longitudinal_count = sum(len(history["fev1_pct"]) >= 2 for history in eligible)
    if longitudinal_count < MIN_PATIENTS:
        requirement = f"{MIN_PATIENTS} patients with two or more FEV1 values from age 6 and before any lung transplant"
        raise InsufficientDataError(f"A fit needs {requirement}. There are {longitudinal_count}.")
    custom_names = {name for history in eligible for name in history.covariates if name.startswith(CUSTOM_PREFIX)}
    # The effects of custom covariates are reported with intervals, which a sample would widen.
    sampled, added = (eligible, []) if custom_names else sample_patients(eligible, seed)
    layout, order = build_layout(tuple(sorted(custom_names))), np.random.default_rng(seed).permutation(len(sampled))
    visits = build_visit_table([*(sampled[index] for index in order), *added], layout.covariates)
    if not visits.onset.any():
        visits = visits.zero_exposure_without_episodes()
    ages = visits.covariates.age
    first_ages, last_ages = np.sort(ages[visits.starts[:-1]]), np.sort(ages[visits.starts[1:] - 1])
    age_range = np.array([first_ages[MIN_SUPPORT_PATIENTS - 1], last_ages[-MIN_SUPPORT_PATIENTS]])
    return Cohort(visits, layout, age_range, len(sampled), len(eligible))


def _build_fit(cohort: Cohort, posterior: WeightedPosterior, seed: int, *, measured_only: bool) -> Fit:
    """With `measured_only`, the cohort curves and the recalibration of episode risks keep their defaults."""
    visits, layout, age_range, random_count, eligible_count = cohort
    draws = layout.prior_mean + layout.prior_sd * posterior.draws
    parameters = PopulationParameters.from_draws(layout.names, draws, posterior.weights, age_range)
    sample = visits.take_first_rows(min(MAX_CALIBRATION_ROWS, int(visits.starts[random_count])))
    parameters = replace(parameters, slope_sd=compute_slope_sd(parameters, sample.covariates, visits.patient_count))
    filtered = run_filter(parameters, sample)
    calibration = fit_calibration(parameters, sample, filtered)
    curves = PRIOR_CURVES if measured_only else fit_cohort_curves(parameters, sample)
    arrays = build_fit_arrays(layout.names, draws, posterior.weights, age_range, calibration, curves) | {
        "records_episodes": np.array(float(visits.onset.any())),
        "mode": posterior.laplace.mode,
        "information_per_row": posterior.laplace.information_per_row,
        "recalibration": NO_RECALIBRATION if measured_only else fit_recalibration(parameters, sample, filtered),
        "slope_sd": np.array(parameters.slope_sd),
        "decline_odds_factor": np.array(estimate_odds_factor(parameters, sample)),
    }
    diagnostics = posterior.diagnostics
    if visits.patient_count < eligible_count:
        diagnostics = replace(diagnostics, figures={**diagnostics.figures, "sampled_from_patients": eligible_count})
    return Fit("fit", arrays, diagnostics, seed, visits.patient_count, int(visits.is_clinic_test.sum()))
