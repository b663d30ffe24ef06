"""The cohorts that the FEV1 benchmarks share."""

import pandas as pd

from benchmarks.report import SHARED
from trajecta_models.fev1.simulate import Scenario, simulate_patients
from trajecta_models.history import History, Series


def load_transplant_histories() -> list[History]:
    """Load the training data of `fev1-transplant`, without its held-out truth."""
    rows = pd.read_csv(SHARED / "validation" / "fev1-transplant" / "history.csv")
    return [
        History(
            str(patient_id),
            {name: Series.of(patient_rows.age_years, patient_rows[name]) for name in ("fev1_pct", "exacerbation")},
        )
        for patient_id, patient_rows in rows.groupby("patient_id", sort=False)
    ]


def simulate_histories(patient_count: int, seed: int, scenario: Scenario) -> list[History]:
    return [patient.history for patient in simulate_patients(patient_count, seed, scenario)]
