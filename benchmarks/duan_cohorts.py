"""Sections 5.2 to 5.4 of Duan et al. (2018), on two other cohorts, since the paper's is not public."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.duan_fits import format_correlation, format_diagnostics, format_interval, mask_visits, predict_visits
from benchmarks.report import SHARED, print_table
from trajecta_models.duan.data import ModelStructure, QuarterlyVisits, to_quarter
from trajecta_models.duan.predict import compute_event_probability
from trajecta_models.duan.sampler import sample_posterior
from trajecta_models.fev1.curves import SEX_CODES
from trajecta_models.fev1.simulate import Scenario, simulate_patients

PATIENT_COUNT = 38  # as in the paper
LOGISTIC = ModelStructure(None, intercept=False, fev1=False)
# Each with the paper's MAD, RMSE, correlation and AUC, where it gives them.
MODELS = {
    "Joint, AR(1)": (ModelStructure("ar1"), "6.43, 8.47, 0.93; AUC 0.735"),
    "Joint, Brownian": (ModelStructure("brownian"), ""),
    "FEV1 alone, AR(1)": (ModelStructure("ar1", events=False), ""),
    "Events alone, AR(1)": (replace(LOGISTIC, process="ar1"), ""),
    "Population and intercept": (ModelStructure(None, events=False), "8.66, 10.63, 0.89"),
    "Population only": (ModelStructure(None, intercept=False), ""),
    "Logistic curve, given FEV1": (LOGISTIC, "AUC 0.683"),
    "Logistic line, given FEV1": (replace(LOGISTIC, curve_terms=2), "AUC 0.605"),
}


def load_transplant_cohort() -> pd.DataFrame:
    task = SHARED / "validation" / "fev1-transplant"
    history, truth = pd.read_csv(task / "history.csv"), pd.read_csv(task / "truth.csv")
    return pd.concat([history.assign(hidden=False), truth.assign(hidden=True)]).assign(sex=0.0)


def simulate_cohort() -> pd.DataFrame:
    """Simulate a cohort without modulators, as in the paper. The later half of every second patient is held out."""
    patients = []
    for index, patient in enumerate(simulate_patients(PATIENT_COUNT, seed=1, scenario=Scenario(modulator_fraction=0))):
        history = patient.history
        measures = {name: pd.Series(history[name].values, history[name].times) for name in ("fev1_pct", "exacerbation")}
        rows = pd.DataFrame(measures).dropna().rename_axis("age_years").reset_index()
        hidden = (index % 2 == 1) & (rows.index >= len(rows) / 2)
        patients.append(rows.assign(patient_id=history.patient_id, sex=SEX_CODES[history.sex], hidden=hidden))
    return pd.concat(patients)


def compare_models(cohort: pd.DataFrame) -> None:
    area_under_roc = runpy.run_path(str(SHARED / "validation" / "score.py"))["area_under_roc"]
    cohort = cohort.sort_values(["patient_id", "age_years"], ignore_index=True)
    hidden, fev1 = cohort.hidden.to_numpy(), cohort.fev1_pct.to_numpy()
    patient, quarter = cohort.patient_id.factorize()[0], to_quarter(cohort.age_years.to_numpy())
    visits = QuarterlyVisits(patient, quarter, cohort[["sex"]].to_numpy(), fev1, cohort.exacerbation.to_numpy(float))
    # These two comparators get the FEV1 of the visit that they forecast as a covariate; the joint model does not.
    with_fev1_covariate = replace(visits, covariates=np.column_stack([visits.covariates, (np.round(fev1) - 80) / 25]))
    print(f"{patient.max() + 1} patients and {len(cohort)} visits, of which {hidden.sum()} are hidden.\n")

    rows = []
    for name, (structure, published) in MODELS.items():
        all_visits = with_fev1_covariate if name.endswith("given FEV1") else visits
        training, held_out = mask_visits(all_visits, hidden), all_visits.where(hidden)
        fit = sample_posterior(structure, training)
        prediction, scores = predict_visits(fit, training, held_out), ["", "", "", ""]
        if prediction.measured:
            error = prediction.measured.mean - held_out.fev1
            scores[:2] = f"{np.median(np.abs(error)):.2f}", f"{np.sqrt(np.mean(error**2)):.2f}"
            scores[2] = format_correlation(prediction.measured.mean, held_out.fev1)
        if prediction.log_odds:
            probabilities = pd.Series(compute_event_probability(prediction.log_odds))
            scores[3] = f"{area_under_roc(pd.Series(held_out.event), probabilities):.3f}"
        rows.append([name, *scores, published, format_diagnostics(fit)])
        if name == "Joint, AR(1)":
            rho, c = format_interval(fit.draws["autocorrelation"]), format_interval(fit.draws["loading"], 3)
            print(f"ρ = {rho} and c = {c}; theirs were -0.82 ± 0.05 and -0.29 ± 0.13.\n")
    print_table(["Model", "MAD", "RMSE", "Correlation", "AUC", "Theirs, on their cohort", "Diagnostics"], rows)


def run_application() -> None:
    for name, load_cohort in {
        "fev1-transplant": load_transplant_cohort,
        "a simulated CF cohort": simulate_cohort,
    }.items():
        print(f"Section 5 on {name}: ", end="")
        compare_models(load_cohort())
