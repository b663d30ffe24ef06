"""The risk that a new episode starts in the next year, by quarter.

The episode rate is fitted one visit ahead. Where episodes cluster, it overestimates the highest risks, so each
quarter's probability is recalibrated on in-sample forecasts of the cohort.
"""

import math

import numpy as np
from scipy.special import expit

from trajecta_models.fev1.cohort_projections import iter_projections
from trajecta_models.fev1.data import RowIndices, VisitTable
from trajecta_models.fev1.episode_rows import REVIEW_GAP_YEARS
from trajecta_models.fev1.kalman_filter import MAX_EPISODES_PER_YEAR, FilterResult, Projection
from trajecta_models.fev1.parameters import PopulationParameters
from trajecta_models.history import Floats
from trajecta_models.inference.optimization import fit_logistic_regression

QUARTER_YEARS = 0.25
QUARTER_STARTS = np.arange(4) * QUARTER_YEARS
# From the quarter of each row to that of each column, or 0 if that is earlier.
_QUARTER_LAGS = np.maximum(np.arange(4) - np.arange(4)[:, None], 0)
# Today, and then the middle of each quarter.
RISK_OFFSETS_YEARS = np.append(0, QUARTER_STARTS + QUARTER_YEARS / 2)
QUARTERS_BY_RISK = {"episode_3m": 1, "episode_6m": 2, "episode_12m": 4}
# The log odds where the model gives TYPICAL_LOG_ODDS, and their slope against the model's.
TYPICAL_LOG_ODDS = -2.0
NO_RECALIBRATION = np.array([TYPICAL_LOG_ODDS, 1])
RECALIBRATION_PENALTY = np.array([4.0, 16])


def compute_episode_risks(
    p: PopulationParameters, recalibration: Floats, projection: Projection, years_until_at_risk: Floats
) -> list[dict[str, float]]:
    """`projection` holds RISK_OFFSETS_YEARS for each patient in turn."""
    probabilities = expit(_build_features(p, projection, years_until_at_risk) @ recalibration)
    risks = 1 - (1 - probabilities).cumprod(axis=1)
    return [{name: row[quarters - 1] for name, quarters in QUARTERS_BY_RISK.items()} for row in risks.tolist()]


def fit_recalibration(p: PopulationParameters, visits: VisitTable, filtered: FilterResult) -> Floats:
    """Fit a life table: a quarter counts if no onset preceded it, with partial weight if follow-up ends within it."""
    origins, years_followed, years_to_onset = _compute_follow_up(visits)
    batches = iter_projections(p, visits, filtered, origins, np.tile(RISK_OFFSETS_YEARS, (len(origins), 1)))
    years_until_at_risk = visits.at_risk_from - visits.covariates.age
    features = np.concatenate([_build_features(p, batch, years_until_at_risk[rows]) for rows, batch in batches])
    remaining = np.minimum(years_followed, years_to_onset)[:, None] - QUARTER_STARTS
    is_at_risk = remaining > 0
    has_onset = (years_to_onset <= years_followed)[:, None] & is_at_risk & (remaining <= QUARTER_YEARS)
    # Each quarter of follow-up is counted from four origins.
    weights = np.maximum(np.clip(remaining / QUARTER_YEARS, 0, 1), has_onset) / len(QUARTER_STARTS)
    life_table = features[is_at_risk], has_onset[is_at_risk].astype(float), weights[is_at_risk]
    return fit_logistic_regression(*life_table, NO_RECALIBRATION, RECALIBRATION_PENALTY)[0]


def _compute_follow_up(visits: VisitTable) -> tuple[RowIndices, Floats, Floats]:
    """Return the origin rows, the years until follow-up ends or treatment changes, and the years until the next onset.

    An origin is a patient's first row in a quarter of age, so its selection depends on no later data. Yearly statuses
    cannot date an episode, and give no origins.
    """
    age, recorded = visits.covariates.age, np.flatnonzero(visits.exposure + visits.in_episode)
    is_quarter_start = age // QUARTER_YEARS > (age - visits.gap) // QUARTER_YEARS
    origins = recorded[(is_quarter_start & (visits.gap <= REVIEW_GAP_YEARS))[recorded]]
    last = recorded[recorded.searchsorted(visits.starts[visits.patient[origins] + 1]) - 1]

    def compute_years_to_next(flags: Floats) -> Floats:
        rows = np.append(np.flatnonzero(flags), len(visits))
        following = rows[rows.searchsorted(origins, "right")]
        return np.where(following <= last, age[np.minimum(following, last)] - age[origins], np.inf)

    years_followed = np.minimum(age[last] - age[origins], compute_years_to_next(visits.changes))
    return origins, years_followed, compute_years_to_next(visits.onset)


def _build_features(p: PopulationParameters, projection: Projection, years_until_at_risk: Floats) -> Floats:
    """Return (patients, quarters, 2) features. The hazard is zero in a quarter that an IV course covers."""
    stride, state = len(RISK_OFFSETS_YEARS), projection.state
    rates = np.minimum(projection.rate.reshape(-1, stride)[:, 1:], MAX_EPISODES_PER_YEAR)
    counts = rates * (QUARTER_STARTS + QUARTER_YEARS - years_until_at_risk[:, None]).clip(0, QUARTER_YEARS)
    # A quarter without an episode lowers the next one's frailty, as in the filter.
    decay = math.exp(-p.frailty_decay_rate * QUARTER_YEARS)
    decays, carried_fractions = decay ** _QUARTER_LAGS[0], (_QUARTER_LAGS > 0) * decay ** np.abs(_QUARTER_LAGS - 1)
    episodes = state.episode_count[::stride, None] * decays
    expected = state.expected_count[::stride, None] * decays + counts @ carried_fractions * ((1 + decay) / 2)
    hazards = (p.frailty_shape + episodes) * np.log1p(counts / (p.frailty_shape + expected))
    features = np.ones((*hazards.shape, 2))
    features[..., 1] = np.log(np.expm1(hazards) + 1e-9) - TYPICAL_LOG_ODDS
    return features
