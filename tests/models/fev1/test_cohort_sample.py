"""The bounded sample that a fit reads from a large cohort."""

from dataclasses import replace

import numpy as np
import pytest

from harness.fev1_risk_factors import EXPOSURE
from trajecta_models.fev1 import cohort_sample
from trajecta_models.fev1.cohort_sample import sample_patients
from trajecta_models.fev1.home import HOME_FEV1
from trajecta_models.fev1.model import JOINT_GP
from trajecta_models.history import Event, History, Series


def build_cohort(patient_count, visit_count):
    rng, years = np.random.default_rng(1), np.linspace(0, 4, visit_count)
    values = rng.normal(75, 12, (patient_count, 1)) + rng.normal(0, 4, (patient_count, visit_count))
    return [History(f"{index:05}", {"fev1_pct": Series.of(20 + years, row)}) for index, row in enumerate(values)]


def get_ids(histories):
    return {history.patient_id for history in histories}


@pytest.mark.parametrize(
    ("patient_count", "visit_count", "expected_count"),
    [(1000, 20, 1000), (400, 200, 400), (3000, 20, 1000), (3000, 100, 500), (30_000, 20, 1500)],
)
def test_the_sample_meets_the_minimums_of_visits_patients_and_fraction(patient_count, visit_count, expected_count):
    assert len(sample_patients(build_cohort(patient_count, visit_count), 1)[0]) == expected_count


def test_patients_with_a_rare_input_or_an_extreme_age_are_added():
    cohort = build_cohort(3000, 20)
    rare_fields = [
        {"events": (Event("modulator", 22, detail="ivacaftor"),)},
        {"events": (Event("modulator", 22, detail="Kaftrio"),)},
        {"covariates": {"burkholderia": Series.of([21], [1])}},
        {"covariates": {HOME_FEV1: Series.of([21], [70])}},
        {"patient_fields": {"genotype": "F508del/R117H"}},
    ]
    rare = [replace(history, **rare_fields[index % 5]) for index, history in enumerate(cohort[:100])]
    rare += [replace(cohort[100], series={"fev1_pct": Series.of([70, 71], [50, 48])})]
    # A start of triple therapy is a stratum of its own, where most patients have taken it throughout.
    treated = [replace(history, events=(Event("modulator", 19, detail="Kaftrio"),)) for history in cohort[101:]]
    sampled, added = sample_patients(rare + treated, 1)
    assert get_ids(rare) <= get_ids(sampled + added)
    assert not get_ids(sampled) & get_ids(added)
    assert len(added) < 100


def test_new_patients_barely_change_the_sample_and_a_new_seed_does():
    cohort = build_cohort(3000, 20)
    before, after, reseeded = (
        get_ids(sample_patients(histories, seed)[0]) for histories, seed in ((cohort[30:], 1), (cohort, 1), (cohort, 2))
    )
    assert len(before - after) <= 30
    assert len(after - reseeded) > 500


def test_a_fit_reports_its_sample_and_reads_every_patient_for_a_custom_covariate(monkeypatch):
    monkeypatch.setattr(cohort_sample, "MIN_SAMPLE_VISITS", 0)
    monkeypatch.setattr(cohort_sample, "MIN_SAMPLE_PATIENTS", 40)
    cohort = build_cohort(120, 10)
    fit = JOINT_GP.fit_cohort(cohort)
    assert (fit.diagnostics.passed, fit.patients, fit.observations) == (True, 40, 400)
    assert fit.diagnostics.figures["sampled_from_patients"] == 120
    exposed = [replace(item, covariates={EXPOSURE: Series.of([0], [index % 2])}) for index, item in enumerate(cohort)]
    fit = JOINT_GP.fit_cohort(exposed)
    assert fit.patients == 120
    assert "sampled_from_patients" not in fit.diagnostics.figures
