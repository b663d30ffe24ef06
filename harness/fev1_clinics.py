"""Small simulated clinics of similar children, and patients unlike them on whom to score their fits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import NoForecast
from trajecta_models.evaluation.validation import Holdout, score_holdouts
from trajecta_models.fev1.model import JOINT_GP
from trajecta_models.history import History, Series


def fit_or_exit(histories: Sequence[History], previous: Fit | None = None) -> Fit:
    assert JOINT_GP.fit_cohort is not None
    fit = JOINT_GP.fit_cohort(histories, previous=previous)
    if not fit.diagnostics.passed:
        raise SystemExit(f"The fit failed its diagnostics: {fit.diagnostics.problems}")
    return fit


MEASURE = "fev1_pct"
NOISE_SD = 3
CLINIC_SIZE, TEST_PATIENT_COUNT, HIDDEN_VISIT_COUNT = 20, 40, 8
CLINIC_SLOPES = {"Declining": -7, "Flat": 0, "Improving": 3.5}  # points a year, each patient within 25% of it


class PatientType(NamedTuple):
    age_years: float
    fev1_pct: float
    slope_per_year: float
    visit_count: int  # quarterly


PATIENT_TYPES = {
    "Flat child, 12 tests": PatientType(10, 98, 0, 12),
    "Flat child, 5 tests": PatientType(10, 98, 0, 5),
    "Child losing 7 a year, 12 tests": PatientType(10, 100, -7, 12),
    "Child losing 7 a year, 6 tests": PatientType(10, 100, -7, 6),
    "Adult losing 1.5 a year, 2 tests": PatientType(35, 60, -1.5, 2),
}


def simulate_history(generator: np.random.Generator, patient_id: int, patient: PatientType) -> History:
    years = np.arange(patient.visit_count) / 4
    values = patient.fev1_pct + patient.slope_per_year * years + generator.normal(0, NOISE_SD, len(years))
    return History(str(patient_id), {MEASURE: Series.of(patient.age_years + years, values)})


def fit_clinic(slope_per_year: float) -> Fit:
    generator = np.random.default_rng(1)
    draws = generator.uniform([8, 80, 0.75], [16, 100, 1.25], (CLINIC_SIZE, 3))
    patients = [PatientType(age, level, factor * slope_per_year, 12) for age, level, factor in draws]
    return fit_or_exit([simulate_history(generator, index, patient) for index, patient in enumerate(patients)])


def remove_limits(fit: Fit) -> Fit:
    """The fit as release 0.2.0 would store it."""
    return replace(fit, parameters={name: array for name, array in fit.parameters.items() if name != "slope_sd"})


def evaluate_fit(fit: Fit, patient: PatientType) -> tuple[float, float]:
    """The mean estimated slope, and the mean weighted interval score over the next HIDDEN_VISIT_COUNT visits."""
    generator, holdouts, slopes = np.random.default_rng(5), [], []
    extended = patient._replace(visit_count=patient.visit_count + HIDDEN_VISIT_COUNT)
    for index in range(TEST_PATIENT_COUNT):
        history = simulate_history(generator, index, extended)
        visible = history.as_of(history[MEASURE].times[patient.visit_count - 1])
        holdouts.append(Holdout(visible, history[MEASURE].where(slice(patient.visit_count, None))))
    for forecasts in JOINT_GP.forecast(
        fit, [holdout.visible for holdout in holdouts], [holdout.hidden.times for holdout in holdouts]
    ):
        assert not isinstance(forecasts, NoForecast)
        slopes.append(forecasts[MEASURE].estimates["slope_per_year"].median)
    return float(np.mean(slopes)), float(score_holdouts(JOINT_GP, fit, MEASURE, holdouts).mean())
