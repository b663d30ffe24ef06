import numpy as np
import pytest

from trajecta_models.duan.data import QuarterlyVisits


@pytest.fixture(scope="session")
def ragged_visits():
    """Four patients with skipped quarters, a crowded quarter, and visits that lack one outcome."""
    quarters = [[3, 4, 4, 7, 12], [1, 2, 2, 2, 2, 2, 2, 9], [6], [2, 5, 6, 10]]
    rng, quarter = np.random.default_rng(0), np.concatenate(quarters)
    patient = np.repeat(np.arange(4), [len(patient_quarters) for patient_quarters in quarters])
    fev1, event = rng.normal(0, 2, len(quarter)), rng.integers(0, 2, len(quarter)).astype(float)
    fev1[[3, 5, 16]], event[[0, 15]] = np.nan, np.nan
    return QuarterlyVisits(patient, quarter, np.zeros((len(quarter), 0)), fev1, event)
