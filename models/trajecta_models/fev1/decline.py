"""A second component of the slope's distribution: a sustained decline, which a normal slope would shrink away.

Each patient's recent tests are one dense Gaussian with the filter's covariance. A hypothesis adds a linear decline
over an interval, at most one sudden fall, and a multiple of that covariance. The sizes of the decline and the fall
have normal priors, so each hypothesis has a closed-form likelihood. A probable decline enters the filter as an offset.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from trajecta_models.fev1.data import RowIndices, VisitTable
from trajecta_models.fev1.parameters import PopulationParameters
from trajecta_models.fev1.state_space import MIN_NOISE_VARIANCE, ROUGH_MEMORY_YEARS, SLOPE_MEMORY_YEARS
from trajecta_models.history import Floats

# The years before the latest test at which a decline can start or stop. Older tests are not used.
KNOTS_YEARS = np.array([5, 3.5, 2.5, 1.75, 1.1, 0.6, 0])
# One test counts in each interval of this length, which bounds the matrix size.
THINNING_YEARS = 0.2
MIN_TEST_COUNT = 3
# Per year.
START_RATE, STOP_RATE = 0.04, 0.2
# The factor on the prior odds that a decline continues through the start of a modulator.
MODULATOR_ODDS_FACTOR = 0.2
# The odds of a lasting fall with an episode, besides the filter's rate of falls.
EPISODE_FALL_ODDS = 0.25
# Of the added slope, per year on the working scale.
SLOPE_MEAN, SLOPE_SD = -6.0, 4.0
# The prior of the ratio of a patient's variances to the population's.
VARIANCE_SCALES = np.array([1 / 16, 1 / 4, 1 / 2, 1, 2, 4])
VARIANCE_SCALE_PROBABILITIES = np.array([0.01, 0.06, 0.23, 0.45, 0.2, 0.05])
# Dips differ between patients, and tests in episodes must not imply a decline by themselves.
DIP_VARIANCE_FACTOR = 10
# Of the added slope in a forecast. It is shorter than the filter's, since a decline is selected for being extreme.
DECLINE_MEMORY_YEARS = 3.0
FALL_CANDIDATE_COUNT = 3
FALL_SEARCH_SLOPE_SD = 2.0
# The offset rises from none to the whole decline over these probabilities, approximately as a mixture's median does.
PROBABILITY_RANGE = (0.2, 0.6)
DIFFUSE_VARIANCE = 1e4
# The arrays of this many patients fit in a processor's cache.
BATCH_PATIENTS = 48
# The variance of a test that only pads a patient to the batch's test count, and therefore has no weight.
PADDING_VARIANCE = 1e30

# The grid and the prior of a cohort's factor on the odds of a decline. The minimum keeps a decline detectable in a
# clinic that has seen none.
ODDS_FACTORS, LOG_ODDS_FACTOR_SD = np.geomspace(0.2, 1, 9), 1.5
# The factor applies from none to in full over these mean gaps between tests. Quarterly tests keep the default odds,
# which favour detection. Yearly tests hardly update the odds, so those would lower most patients' forecasts.
SPARSE_GAP_RANGE_YEARS = (0.4, 0.8)

type Posterior = tuple[Floats, Floats, Floats]  # see _compute_posterior

# The intervals, as indices of KNOTS_YEARS. The first is empty, for no decline.
_STARTS, _STOPS = (np.append(0, indices) for indices in np.triu_indices(len(KNOTS_YEARS), 1))
_IS_ONGOING = KNOTS_YEARS[_STOPS] == 0
_START_TIMES, _STOP_TIMES = -KNOTS_YEARS[_STARTS], -KNOTS_YEARS[_STOPS]
_MAX_TEST_COUNT = int(KNOTS_YEARS[0] / THINNING_YEARS) + 2
# Row i is the regressor of a fall before test i. Row 0 is that of no fall.
_STEPS = np.tri(_MAX_TEST_COUNT).T * (np.arange(_MAX_TEST_COUNT) > 0)[:, None]


@dataclass(frozen=True)
class SustainedDecline:
    """Its contribution to the state at each row, on the working scale. It is zero for most patients."""

    level: Floats
    slope: Floats
    slope_variance: Floats

    def project(self, rows: RowIndices, years: Floats) -> tuple[Floats, Floats]:
        """Return the added level and slope `years` after `rows`."""
        decay = np.exp(-years / DECLINE_MEMORY_YEARS)
        return self.level[rows] + self.slope[rows] * DECLINE_MEMORY_YEARS * (1 - decay), self.slope[rows] * decay


def estimate_sustained_declines(
    p: PopulationParameters, visits: VisitTable, mean_level: Floats, odds_factors: Sequence[float]
) -> list[SustainedDecline]:
    """Return the decline for each of `odds_factors`, which stand for `p.decline_odds_factor`.

    Every row's result depends on all of the patient's tests, so only the last row is a valid forecast origin.
    """
    slopes = np.zeros((len(odds_factors), visits.patient_count, np.count_nonzero(_IS_ONGOING)))
    variances = np.zeros(slopes.shape[:2])
    for batch, (weights, means, slope_variances), _, sparsity in _iter_posteriors(p, visits, mean_level):
        moments = np.array([weights, weights * means, weights * (means**2 + slope_variances)]).sum(axis=1).sum(axis=2)
        factors = np.array(odds_factors)[:, None] ** sparsity
        slopes[:, batch], variances[:, batch] = _summarize_ongoing_declines(moments, factors)
    return [_build_decline(visits, *pair) for pair in zip(slopes, variances, strict=True)]


def _build_decline(visits: VisitTable, slopes: Floats, variances: Floats) -> SustainedDecline:
    if not slopes.any():
        return SustainedDecline(*np.zeros((3, len(visits))))
    years_before, row_slopes = _compute_years_before_last_test(visits), slopes[visits.patient]
    past_years = np.maximum(years_before, 0)
    elapsed_years = -_START_TIMES[_IS_ONGOING] - past_years[:, None]
    elapsed_years = np.maximum(elapsed_years, 0)
    level, variances = np.vecdot(row_slopes, elapsed_years), variances[visits.patient]
    # A row after the last test gets the same offset as a forecast at its age.
    years_after = np.maximum(-years_before, 0)
    at_tests = SustainedDecline(level, row_slopes.sum(axis=1), variances)
    return SustainedDecline(*at_tests.project(np.arange(len(visits)), years_after), variances)


def estimate_odds_factor(p: PopulationParameters, visits: VisitTable) -> float:
    """Return the posterior mean of the cohort's `decline_odds_factor`, on the log scale.

    The fitted drift and slope SD already include the cohort's declines, which the default odds would count again.
    """
    log_weights = -((np.log(ODDS_FACTORS) / LOG_ODDS_FACTOR_SD) ** 2) / 2
    for _, (weights, _, _), priors, _ in _iter_posteriors(p, visits, p.compute_curves(visits.covariates)[1]):
        posterior, prior = weights[..., 1:].sum(axis=(0, 2, 3)), priors[:, 1:].sum(axis=1) / priors.sum(axis=1)
        log_ratios = np.log1p(np.outer(ODDS_FACTORS - 1, posterior)) - np.log1p(np.outer(ODDS_FACTORS - 1, prior))
        log_weights += log_ratios.sum(axis=1)
    return float(np.exp(softmax(log_weights) @ np.log(ODDS_FACTORS)))


def _compute_years_before_last_test(visits: VisitTable) -> Floats:
    ages = visits.covariates.age
    last_ages = np.maximum.reduceat(ages * visits.is_counted * visits.is_clinic_test, visits.starts[:-1])
    return last_ages[visits.patient] - ages


def _iter_posteriors(
    p: PopulationParameters, visits: VisitTable, mean_level: Floats
) -> Iterator[tuple[RowIndices, Posterior, Floats, Floats]]:
    """Yield batches of patients with similar counts of clinic tests, each with the result of `_estimate_batch`."""
    years_before, patient = _compute_years_before_last_test(visits), visits.patient
    [rows] = (visits.is_counted * visits.is_clinic_test * (years_before <= KNOTS_YEARS[0])).nonzero()
    intervals = np.concatenate([years_before[rows] // THINNING_YEARS + _MAX_TEST_COUNT * patient[rows], [-1]])
    rows = rows[intervals[1:] != intervals[:-1]]
    test_counts = np.bincount(patient[rows], minlength=visits.patient_count)
    first_indices = test_counts.cumsum() - test_counts

    onset_counts = visits.onset.cumsum()
    onset_counts -= onset_counts[visits.starts[patient]]
    deviations = visits.value - mean_level - p.dip * visits.in_episode - p.loss * onset_counts
    shock_variances = p.step_sd**2 * visits.covariates.therapy_changes + p.loss_sd**2 * onset_counts
    therapy = 2 * visits.covariates.get_column("triple_therapy") + visits.covariates.get_column("other_modulator")
    columns = np.array([-years_before, deviations, shock_variances, visits.in_episode, onset_counts, therapy])

    members = test_counts.argsort(kind="stable")[np.count_nonzero(test_counts < MIN_TEST_COUNT) :]
    for start in range(0, len(members), BATCH_PATIENTS):
        batch = members[start : start + BATCH_PATIENTS]
        counts = test_counts[batch]
        indices = first_indices[batch, None] + np.minimum(np.arange(counts[-1]), counts[:, None] - 1)
        yield batch, *_estimate_batch(p, columns[:, rows[indices]], counts)


def _estimate_batch(
    p: PopulationParameters, columns: Floats, test_counts: RowIndices
) -> tuple[Posterior, Floats, Floats]:
    """Return the posterior and the intervals' unnormalized priors at the default odds, and the odds factor's exponent.

    `columns` is (6, patients, tests). After a patient's `test_counts` tests, it is padded with copies of the last.
    """
    times, deviations, shock_variances, in_episode, _, _ = columns
    gaps, _, _, _, onsets, therapy_steps = columns[..., 1:] - columns[..., :-1]
    fall_odds = p.fall_rate * gaps + EPISODE_FALL_ODDS * onsets
    last_start_time = np.where(therapy_steps > 0, times[:, 1:], -np.inf).max(axis=1, keepdims=True)
    priors = _INTERVAL_PRIORS * np.where(_IS_ONGOING & (last_start_time > _START_TIMES), MODULATOR_ODDS_FACTOR, 1)
    sparsity = np.interp((times[:, -1] - times[:, 0]) / (test_counts - 1), SPARSE_GAP_RANGE_YEARS, [0, 1])

    padding = PADDING_VARIANCE * (np.arange(times.shape[1]) >= test_counts[:, None])
    ranked, patients = np.sort(deviations + padding), np.arange(len(times))
    medians = (ranked[patients, (test_counts - 1) // 2] + ranked[patients, test_counts // 2]) / 2
    deviations = deviations - medians[:, None]
    covariance = _build_covariance(p, times, shock_variances, in_episode)
    _add_to_diagonal(covariance, padding)
    _add_to_diagonal(covariance, _compute_outlier_variances(p, deviations, covariance))
    covariance += _compute_fall_covariance(p, times, deviations, covariance, fall_odds)
    return _compute_posterior(p, times, deviations, np.linalg.inv(covariance), priors, fall_odds), priors, sparsity


def _summarize_ongoing_declines(moments: Floats, odds_factors: Floats) -> tuple[Floats, Floats]:
    """Return the added slope from each start knot, and the variance of their sum, by row of `odds_factors`.

    `moments` is (3, patients, intervals): the probability, and its products with the added slope and its square.
    """
    weights, first_moments, second_moments = moments[..., _IS_ONGOING]
    ongoing, no_decline = weights.sum(axis=1), moments[0, :, 0]
    probability = odds_factors * ongoing / (no_decline + odds_factors * (1 - no_decline))
    scale = np.interp(probability, PROBABILITY_RANGE, [0, 1]) / np.maximum(ongoing, 1e-300)
    slopes = scale[..., None] * first_moments
    return slopes, scale * second_moments.sum(axis=1) - slopes.sum(axis=2) ** 2


def _add_to_diagonal(matrices: Floats, values: Floats) -> None:
    diagonals = np.einsum("pii->pi", matrices)
    diagonals += values


def _build_covariance(p: PopulationParameters, times: Floats, shock_variances: Floats, in_episode: Floats) -> Floats:
    """Return the tests' covariance without departures, from the variogram of the level. The first level is diffuse."""
    lags, memory = np.abs(times[:, :, None] - times[:, None]), SLOPE_MEMORY_YEARS
    half_variogram = p.slope_sd**2 * memory * (lags + memory * np.expm1(lags / -memory)) + p.walk_sd**2 / 2 * lags
    half_variogram += np.abs(shock_variances[:, :, None] - shock_variances[:, None]) / 2
    covariance = (DIFFUSE_VARIANCE + half_variogram[:, :1]) + half_variogram[:, :, :1] - half_variogram
    covariance += p.rough_sd**2 * np.exp(lags / -ROUGH_MEMORY_YEARS)
    _add_to_diagonal(covariance, p.noise_sd**2 + MIN_NOISE_VARIANCE + DIP_VARIANCE_FACTOR * p.dip_sd**2 * in_episode)
    return covariance


def _compute_outlier_variances(p: PopulationParameters, deviations: Floats, covariance: Floats) -> Floats:
    """Return each test's squared leave-one-out residual times its outlier probability."""
    precision = np.linalg.inv(covariance)
    variances = 1 / precision.diagonal(axis1=1, axis2=2)
    squared_residuals = (np.matvec(precision, deviations) * variances) ** 2
    wide_variances = variances + p.departure_second_moment
    log_ratios = squared_residuals * (1 / variances - 1 / wide_variances) + np.log(variances / wide_variances)
    return expit(np.log(p.outlier_odds) + log_ratios / 2) * squared_residuals


def _score_falls(deviations: Floats, precision: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the regressors of a fall before each test but the first, with the information and score of its size."""
    steps = _STEPS[1 : precision.shape[1], : precision.shape[1]]
    weighted_steps = steps @ precision
    return steps, np.vecdot(weighted_steps, steps), np.matvec(weighted_steps, deviations)


def _compute_fall_covariance(
    p: PopulationParameters, times: Floats, deviations: Floats, covariance: Floats, fall_odds: Floats
) -> Floats:
    """Return the covariance of one probable fall, so that a hypothesis can explain two falls without a decline."""
    # The wider slope keeps a linear decline from counting as a fall.
    precision = np.linalg.inv(covariance + FALL_SEARCH_SLOPE_SD**2 * times[:, :, None] * times[:, None])
    (steps, information, score), fall_variance = _score_falls(deviations, precision), 2 * p.departure_scale**2
    log_ratios = (score + p.departure / fall_variance) ** 2 / (information + 1 / fall_variance)
    log_ratios -= p.departure**2 / fall_variance + np.log1p(information * fall_variance)
    max_log_ratio = log_ratios.max(axis=1, keepdims=True, initial=0)
    odds = fall_odds * np.exp((log_ratios - max_log_ratio) / 2)
    probabilities = odds / (np.exp(max_log_ratio / -2) + odds.sum(axis=1, keepdims=True))
    return steps.T * (probabilities * (score / information) ** 2)[:, None] @ steps


def _compute_interval_priors() -> Floats:
    """Return each interval's prior probability. A start or a stop is rounded to the nearest knot."""
    edges = np.concatenate([[np.inf], (KNOTS_YEARS[:-1] + KNOTS_YEARS[1:]) / 2, [-np.inf]])
    start_years = np.append(1 / STOP_RATE, -np.diff(edges[1:-1]))
    durations = KNOTS_YEARS[:-1, None] - edges[1:]
    survival = np.exp(-STOP_RATE * np.maximum(durations, 0))
    starts, stops = _STARTS[1:], _STOPS[1:]
    priors = START_RATE * start_years[starts] * (survival[starts, stops - 1] - survival[starts, stops])
    return np.append(1 - priors.sum(), priors)


_INTERVAL_PRIORS = _compute_interval_priors()


def _compute_posterior(
    p: PopulationParameters, times: Floats, deviations: Floats, precision: Floats, priors: Floats, fall_odds: Floats
) -> Posterior:
    """Return the probability, and the added slope's mean and variance, by (variance scale, patient, fall, interval)."""
    fall_variance, scales = 2 * p.departure_scale**2, VARIANCE_SCALES[:, None, None, None]
    test_times, start_times, stop_times = times[:, None], _START_TIMES[:, None], _STOP_TIMES[:, None]
    declines = np.maximum(test_times, start_times)
    declines = np.minimum(declines, stop_times)
    declines -= start_times
    falls, candidate_odds = _select_falls(deviations, precision, fall_odds)

    # The inner products under `precision` of the decline (x), the fall (f) and the deviations (y).
    weighted_x, weighted_f, y = declines @ precision, falls @ precision, deviations[:, None]
    xx, xy = np.vecdot(weighted_x, declines)[:, None], np.vecdot(weighted_x, y)[:, None]
    ff, fy = np.vecdot(weighted_f, falls)[..., None], np.vecdot(weighted_f, y)[..., None]
    xf, yy = falls @ weighted_x.mT, np.vecdot(y @ precision, y)[..., None]
    # The posterior precision and natural mean of the two sizes.
    xx, xy = xx / scales + 1 / SLOPE_SD**2, xy / scales + SLOPE_MEAN / SLOPE_SD**2
    ff, fy, xf = ff / scales + 1 / fall_variance, fy / scales + p.departure / fall_variance, xf / scales
    # The same for the added slope alone, with the fall's size integrated out.
    fall_per_slope = xf / ff
    variances, natural_means = 1 / (xx - fall_per_slope * xf), xy - fall_per_slope * fy
    slopes = natural_means * variances
    # The diffuse level takes one degree of freedom. Padding has no gap, and takes none.
    degrees_of_freedom = (times[:, 1:] > times[:, :-1]).sum(axis=1)[:, None, None]
    log_weights = slopes * natural_means + (fy * fy / ff - yy / scales - degrees_of_freedom * np.log(scales))
    weights = np.exp((log_weights - log_weights.max(axis=(0, 2, 3), keepdims=True)) / 2) * np.sqrt(variances)
    weights *= VARIANCE_SCALE_PROBABILITIES[:, None, None, None] * candidate_odds[..., None] / np.sqrt(ff)
    weights *= priors[:, None]
    return weights / weights.sum(axis=(0, 2, 3), keepdims=True), slopes, variances


def _select_falls(deviations: Floats, precision: Floats, fall_odds: Floats) -> tuple[Floats, Floats]:
    """Return the regressors and prior odds of no fall, and of a fall before each of the likeliest tests."""
    _, information, score = _score_falls(deviations, precision)
    z_scores = np.where(fall_odds > 0, score / np.sqrt(information), np.inf)
    patients = np.arange(len(deviations))[:, None]
    indices = z_scores.argsort(axis=1)[:, :FALL_CANDIDATE_COUNT]
    odds = np.concatenate([np.ones(patients.shape), fall_odds[patients, indices]], axis=1)
    return _STEPS[np.concatenate([0 * patients, indices + 1], axis=1), : precision.shape[1]], odds
