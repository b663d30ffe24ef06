"""Which fits the test on held-out visits accepts, against how they forecast new simulated patients.

python -m benchmarks.fit_validation
"""

import numpy as np

from benchmarks.report import print_table
from trajecta_models.evaluation.validation import fit_and_validate, score_holdouts, select_holdouts
from trajecta_models.fev1 import simulate as fev1
from trajecta_models.height import simulate as height
from trajecta_models.model import load_model
from trajecta_models.psa import simulate as psa

SIMULATORS = {
    "fev1_pct": fev1.simulate_patients,
    "height_cm": height.simulate_patients,
    "psa_ng_ml": psa.simulate_patients,
}
CLINIC_SIZES = (15, 60)
CLINIC_COUNT = 8
TEST_SEEDS = (101, 102, 103)


def compare_with_new_patients(measure: str, clinic_size: int) -> list[str]:
    model, simulate = load_model(measure), SIMULATORS[measure]
    assert model.prior is not None
    cohorts = ([patient.history for patient in simulate(100, seed)] for seed in TEST_SEEDS)
    ending_events = model.scoring.censoring_events
    holdouts = [holdout for cohort in cohorts for holdout in select_holdouts(cohort, measure, ending_events).values()]
    prior_score = np.nanmean(score_holdouts(model, model.prior(), measure, holdouts))
    ratios: dict[bool, list[float]] = {True: [], False: []}
    for seed in range(CLINIC_COUNT):
        histories = [patient.history for patient in simulate(clinic_size, seed)]
        fit = fit_and_validate(model, measure, histories, seed=1).fit
        ratios[fit.diagnostics.passed].append(np.nanmean(score_holdouts(model, fit, measure, holdouts)) / prior_score)
    ranges = [
        f"{min(group_ratios):.2f} to {max(group_ratios):.2f}" if group_ratios else ""
        for group_ratios in ratios.values()
    ]
    return [f"`{measure}`", str(clinic_size), f"{len(ratios[True])} of {CLINIC_COUNT}", *ranges]


if __name__ == "__main__":
    print_table(
        ["Measure", "Patients", "Accepted", "Score on new patients, over the prior's: accepted", "Rejected"],
        (compare_with_new_patients(measure, size) for measure in SIMULATORS for size in CLINIC_SIZES),
    )
