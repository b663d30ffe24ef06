"""Each risk factor's part in a patient's episode rate, and the inputs that the rate was averaged over."""

from collections import defaultdict

import numpy as np

from trajecta_models.fev1.covariates import CovariateRows
from trajecta_models.fev1.curves import COSINE_TERM_COUNT, build_cosine_basis, compute_prior_level
from trajecta_models.fev1.kalman_filter import Projection
from trajecta_models.fev1.parameters import PopulationParameters


def compute_rate_ratios(
    p: PopulationParameters, projection: Projection, covariates: CovariateRows
) -> list[dict[str, float]]:
    """Return, for each row, each present factor's rate ratio to an average untreated patient of that age.

    The keys are "low_fev1", "earlier_episodes", and the rows of the covariate table whose value is above its centre.
    """
    basis = build_cosine_basis(covariates.age, p.age_range)
    average_level = compute_prior_level(covariates.age) + basis @ p.curve[:COSINE_TERM_COUNT]
    low_fev1 = p.loading * np.minimum(projection.level - average_level, 0)

    log_ratios = np.where(np.isnan(covariates.values), 0, covariates.values) * p.rate_coefficients
    names = list(covariates.table)
    episodes, expected = projection.state.episode_count, projection.state.expected_count
    log_frailty = np.log((p.frailty_shape + episodes) / (p.frailty_shape + expected))
    earlier_episodes = (log_frailty + log_ratios[:, names.index("recent_episodes")]) * (episodes > 0)
    log_ratios *= covariates.values > 0
    log_ratios[:, names.index("recent_episodes")] = 0

    names += "low_fev1", "earlier_episodes"
    ratios = np.exp(np.concatenate([log_ratios, low_fev1[:, None], earlier_episodes[:, None]], axis=1)).tolist()
    # A coefficient that a stored fit lacks is 0.
    return [{name: ratio for name, ratio in zip(names, row, strict=True) if ratio != 1} for row in ratios]


def rank_missing_inputs(p: PopulationParameters, covariates: CovariateRows) -> list[tuple[str, ...]]:
    """Return each row's missing inputs, by descending variance that they add to the log rate."""
    input_names = [covariate.input_name or "" for covariate in covariates.table.values()]
    rankings = []
    for row in p.compute_unknown_variances(covariates).tolist():
        variances: dict[str, float] = defaultdict(float)
        for name, variance in zip(input_names, row, strict=True):
            if variance:
                variances[name] += variance
        rankings.append(tuple(sorted(sorted(variances), key=variances.__getitem__, reverse=True)))
    return rankings
