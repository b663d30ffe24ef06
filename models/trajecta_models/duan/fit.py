"""Fit one of the paper's models to a cohort."""

from collections.abc import Sequence

import numpy as np

from trajecta_models.core.fit import Fit, InsufficientDataError
from trajecta_models.duan.covariates import COVARIATES
from trajecta_models.duan.data import QUARTER_COUNT, ModelStructure, QuarterlyVisits, build_visits
from trajecta_models.duan.parameters import STORED_KEYS_BY_STAN_NAME
from trajecta_models.duan.sampler import sample_posterior
from trajecta_models.history import Floats, History
from trajecta_models.model import ProgressCallback, ignore_progress

MIN_PATIENTS = 10  # with fewer, the population curve and the patient intercepts are not separately identifiable
MIN_FEV1_VALUES = 20
MIN_VISITS_PER_OUTCOME = 5
# A fit evaluates the likelihood 5,000 times or more, so a larger cohort is subsampled.
MAX_PATIENT_QUARTERS = 6000
STORED_DRAW_COUNT = 100
INSUFFICIENT_DATA_MESSAGE = (
    f"This model needs {MIN_PATIENTS} patients, with {MIN_FEV1_VALUES} FEV1 values from age 6 between them, "
    f"or with {MIN_VISITS_PER_OUTCOME} visits in an exacerbation and {MIN_VISITS_PER_OUTCOME} outside one."
)


def fit_cohort(
    structure: ModelStructure,
    histories: Sequence[History],
    *,
    seed: int = 1,
    previous: Fit | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Fit:
    """`previous` is not used, since finding the mode takes a small fraction of the sampling time."""
    if len(histories) < MIN_PATIENTS:
        raise InsufficientDataError(INSUFFICIENT_DATA_MESSAGE)
    visits = build_visits(sorted(histories, key=lambda history: history.patient_id))
    if structure.has_patient_effects:
        visits = _subsample_patients(MAX_PATIENT_QUARTERS, visits, seed)
    has_fev1 = int(np.isfinite(visits.fev1).sum()) >= MIN_FEV1_VALUES
    has_events = int(min(np.sum(visits.event == 0), np.sum(visits.event == 1))) >= MIN_VISITS_PER_OUTCOME
    visits = visits.where(np.where(np.isnan(visits.fev1), has_events, has_fev1))
    patient_count = len(np.unique(visits.patient))
    if patient_count < MIN_PATIENTS:
        raise InsufficientDataError(INSUFFICIENT_DATA_MESSAGE)

    posterior = sample_posterior(structure.with_outcomes(fev1=has_fev1, events=has_events), visits, seed, progress)
    parameters = {}
    if posterior.draws:
        draws, basis = posterior.thin_draws(STORED_DRAW_COUNT).draws, posterior.basis
        parameters = {name: draws[name] for name in STORED_KEYS_BY_STAN_NAME.values()} | {
            "covariate_names": np.array(list(COVARIATES)),
            "outcomes": np.array([has_fev1, has_events], dtype=float),
            "basis": np.array([visits.quarter.min(), visits.quarter.max(), basis.term_count], float),
            "patients_by_quarter": _count_patients_by_quarter(visits),
        }
    return Fit("fit", parameters, posterior.diagnostics, seed, patient_count, len(visits))


def _subsample_patients(max_quarters: int, visits: QuarterlyVisits, seed: int) -> QuarterlyVisits:
    """Sample whole patients at random, up to `max_quarters` patient-quarters."""
    sizes = np.bincount(np.unique(visits.patient * QUARTER_COUNT + visits.quarter) // QUARTER_COUNT)
    order = np.random.default_rng(seed).permutation(len(sizes))
    return visits.where(np.isin(visits.patient, order[np.cumsum(sizes[order]) <= max_quarters]))


def _count_patients_by_quarter(visits: QuarterlyVisits) -> Floats:
    """Return the number of patients under follow-up in each quarter."""
    starts = np.flatnonzero(np.diff(visits.patient, prepend=-1))
    first, last = np.minimum.reduceat(visits.quarter, starts), np.maximum.reduceat(visits.quarter, starts)
    change = np.bincount(first, minlength=QUARTER_COUNT + 1) - np.bincount(last + 1, minlength=QUARTER_COUNT + 1)
    return np.cumsum(change)[:QUARTER_COUNT].astype(float)
