"""A correction of the model's quantiles, learned from its errors on the clinic's own later visits.

It adds to each quantile of log(PSA + 0.1) a sum of *terms*, which describe the forecast at that quantile. Each term's
coefficient is linear in the *modifiers*, which describe the case, and in the quantile's normal score.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
lazy from scipy import optimize

from trajecta_models.core.fit import build_selection_matrix
from trajecta_models.core.forecast import MEDIAN_INDEX, QUANTILE_LEVELS
from trajecta_models.history import Floats
from trajecta_models.inference.optimization import NORMAL_QUANTILES, compute_softplus
from trajecta_models.psa.parameters import PsaParameters
from trajecta_models.psa.projection import QUANTILE_TOLERANCE, FilteredSegments, LogisticMixture
from trajecta_models.psa.selection import EXTENDED_LEVELS, condition_on_no_treatment
from trajecta_models.psa.state_space import RISING

OFFSET_NG_ML = 0.1
MAX_PAIRS = 12_000
MAX_SEGMENT_WEIGHT = 5.0  # in values: the errors of one segment are correlated
SMOOTHING = 0.02  # of the pinball loss
PENALTY, INTERACTION_PENALTY = 15.0, 30.0
MAX_WIDENING = 0.2
# The correction may halve an interval only with this many segments in which PSA rose by RISE on the score's scale.
HALVING_SEGMENT_COUNT, RISE = 80, 1.0
MAX_ITERATIONS = 80
FIT_QUANTILE_TOLERANCE = 0.02  # the quantiles' error, about its square, is then far below SMOOTHING
BATCH_SIZE = 1000
SCORE_FACTORS = (NORMAL_QUANTILES[:, None] / 2).astype(np.float32)


class Projection(NamedTuple):
    """Uncorrected quantiles of measured log PSA at `years` after `rows`."""

    rows: NDArray[np.intp]
    years: Floats
    natural: Floats  # (cases, EXTENDED_LEVELS), if nobody were treated
    selected: Floats  # (cases, QUANTILE_LEVELS), among men who are still untreated


def project_measured(
    filtered: FilteredSegments,
    rows: NDArray[np.intp],
    years: Floats,
    level: LogisticMixture,
    tolerance: float = QUANTILE_TOLERANCE,
) -> Projection:
    """`level` is `filtered.project_level(rows, years)`."""
    natural = filtered.add_noise(level, rows).compute_quantiles(EXTENDED_LEVELS, tolerance)
    origin_level = (filtered.states.weight[:, rows] * filtered.states.level[:, rows]).sum(axis=0)
    return Projection(rows, years, natural, condition_on_no_treatment(natural, origin_level, years))


def _to_score_scale(log_psa: Floats) -> Floats:
    return np.logaddexp(log_psa, np.log(OFFSET_NG_ML))


def _build_features(filtered: FilteredSegments, projection: Projection) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Return the (cases, levels) terms and the (cases,) modifiers. A fit stores their names."""
    rows, years, natural, selected = projection
    visits, state, segment = filtered.visits, filtered.states.select(patients=rows), filtered.visits.segment[rows]
    limit, level = visits.log_limit[rows], (state.weight * state.level).sum(axis=0)
    floor, origin = _to_score_scale(limit), _to_score_scale(np.maximum(level, limit))
    natural, selected = (np.maximum(_to_score_scale(item), floor[:, None]) for item in (natural, selected))
    last = np.where(visits.is_censored[rows], floor, _to_score_scale(np.nan_to_num(visits.log_psa[rows], nan=-10)))
    change, gaps = selected - origin[:, None], np.diff(natural)
    rise, is_detectable = change.clip(0), np.tanh(2 * (selected - floor[:, None]))
    terms = {
        "selection": natural[:, 1:-1] - selected,
        "gap_above": 1.5 * np.tanh(gaps[:, 1:] / 1.5),
        "gap_below": 1.5 * np.tanh(gaps[:, :-1] / 1.5),
        "deviation": selected - selected[:, [MEDIAN_INDEX]],
        "rise": rise,
        "large_rise": rise - np.log1p(rise),
        "fall": change.clip(max=0),
        "shift": is_detectable * np.tanh(years)[:, None],
        "residual": is_detectable * np.tanh(2 * (np.maximum(last, floor) - origin))[:, None],
    }
    end, adt_years = visits.years[rows] + years, visits.adt_years[segment]
    modifiers = {
        "constant": np.ones(len(rows)),
        "horizon": np.tanh(np.log(years + 0.02) / 1.5),
        "level": np.tanh((origin + 0.5) / 2),
        "rising": state.weight[RISING].sum(axis=0) - 0.5,
        "slope": np.tanh((state.weight * state.slope).sum(axis=0) / 2),
        "value_count": np.tanh(np.log((rows - visits.first_rows[segment] + 1) / 5)),
        "segment_years": np.tanh(np.log((visits.years[rows] + 0.1) / 1.5)),
        "treated": visits.after_salvage[segment] * 1.0,
        "radiotherapy": visits.has_radiotherapy[segment] * 1.0,
        "after_adt": np.tanh(2 * (end - adt_years).clip(0)) * np.sign(adt_years),
    }
    modifiers["on_adt"] = np.sign(adt_years) - modifiers["after_adt"]
    return terms, modifiers


def _compute_shifts(coefficients: Floats, terms: Floats, modifiers: Floats) -> Floats:
    """Map (2, terms, modifiers) `coefficients` to (levels, cases). `terms` is (terms, levels, cases)."""
    common, by_score = np.einsum("stc,tlc->slc", coefficients @ modifiers, terms)
    return common + by_score * SCORE_FACTORS


def _stack_features(terms: dict[str, Floats], modifiers: dict[str, Floats], dtype: DTypeLike) -> tuple[Floats, Floats]:
    """Make the cases the last axis, along which NumPy's loops are fastest."""
    return np.array([term.T for term in terms.values()], dtype), np.array([*modifiers.values()], dtype)


def apply_correction(
    arrays: PsaParameters, filtered: FilteredSegments, projection: Projection, weights: Floats
) -> Floats:
    """Return the (cases, levels) quantiles of log PSA, corrected by the fit `arrays` in proportion to `weights`."""
    selected = projection.selected
    if "correction" not in arrays:
        return selected
    terms, modifiers = _build_features(filtered, projection)
    to_terms = build_selection_matrix(arrays["correction_term_names"].tolist(), list(terms))
    to_modifiers = build_selection_matrix(arrays["correction_modifier_names"].tolist(), list(modifiers))
    coefficients = to_terms.T @ arrays["correction"] @ to_modifiers
    shifts = _compute_shifts(coefficients, *_stack_features(terms, modifiers, float)).T
    uncorrected = _to_score_scale(selected)
    shifted = uncorrected + (weights[:, None] * shifts).clip(-10, 10)
    median, sides = shifted[:, [MEDIAN_INDEX]], np.sign(QUANTILE_LEVELS - 0.5)
    min_spread = arrays["correction_min_spread"] * np.abs(uncorrected - uncorrected[:, [MEDIAN_INDEX]])
    spread = np.maximum(sides * (shifted - median), min_spread)
    corrected = np.exp(median + sides * spread) - OFFSET_NG_ML
    # Nothing is learned below the assay's limit.
    floor = np.exp(np.minimum(selected, filtered.visits.log_limit[projection.rows, None] - 1))
    return np.sort(np.log(np.maximum(corrected, floor)))


def _sample_pairs(filtered: FilteredSegments) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """Return the origin rows, the target rows and the weights of pairs within one segment."""
    visits = filtered.visits
    rows = np.arange(len(visits.years))
    # A treatment's start is an origin too, but the day of surgery is not.
    is_origin = visits.after_salvage[visits.segment] | (rows > visits.first_rows[visits.segment])
    target_counts = (visits.last_rows[visits.segment] - rows) * is_origin
    pair_counts = np.bincount(visits.segment, target_counts)
    pair_weights = np.minimum(visits.counts / 2, MAX_SEGMENT_WEIGHT) / pair_counts.clip(1)
    origins = rows.repeat(target_counts)
    targets = origins + 1 + np.arange(len(origins)) - (np.cumsum(target_counts) - target_counts)[origins]
    weights = pair_weights[visits.segment[origins]]
    if len(origins) <= MAX_PAIRS:
        return origins, targets, weights
    chosen = np.random.default_rng(0).choice(len(origins), MAX_PAIRS, p=weights / weights.sum())
    return origins[chosen], targets[chosen], np.full(MAX_PAIRS, weights.sum() / MAX_PAIRS)


def fit_correction(filtered: FilteredSegments) -> dict[str, Floats]:
    """Minimise the ridge-penalised pinball loss of forecasts from each visit to the later ones of its segment."""
    visits = filtered.visits
    origins, targets, weights = _sample_pairs(filtered)
    years = visits.years[targets] - visits.years[origins]
    cuts = range(BATCH_SIZE, len(origins), BATCH_SIZE)
    batches = zip(np.split(origins, cuts), np.split(years, cuts), strict=True)
    parts = [
        project_measured(filtered, rows, ahead, filtered.project_level(rows, ahead), FIT_QUANTILE_TOLERANCE)
        for rows, ahead in batches
    ]
    projection = Projection(*map(np.concatenate, zip(*parts, strict=True)))
    named_terms, named_modifiers = _build_features(filtered, projection)
    # Single precision is twice as fast, and its error is far below the optimizer's tolerance.
    terms, modifiers = _stack_features(named_terms, named_modifiers, np.float32)
    uncorrected, floor = _to_score_scale(projection.selected), _to_score_scale(visits.log_limit[origins])[:, None]
    outcome = np.maximum(_to_score_scale(np.where(visits.is_censored, -np.inf, visits.log_psa)[targets, None]), floor)
    scales = np.full((2, len(terms), len(modifiers)), INTERACTION_PENALTY**-0.5)
    scales[:, :, 0] = PENALTY**-0.5
    # In units of SMOOTHING above the floor, as (levels, cases).
    baseline, observed = (((item - floor) / SMOOTHING).T.astype(np.float32, "C") for item in (uncorrected, outcome))
    tilts, case_weights = (1 - 2 * QUANTILE_LEVELS[:, None]).astype(np.float32), (weights / 2).astype(np.float32)

    def compute_loss(point: Floats) -> tuple[float, Floats]:
        """Powell's loss for censored outcomes: a quantile below the assay's limit counts as the limit."""
        coefficients = (point.reshape(scales.shape) * scales / SMOOTHING).astype(np.float32)
        softplus, sigmoid = compute_softplus(baseline + _compute_shifts(coefficients, terms, modifiers))
        errors = softplus - observed
        root = np.sqrt(errors**2 + 1)
        loss = SMOOTHING * weights @ (root + tilts * errors).sum(axis=0) / 2
        derivatives = case_weights * (errors / root + tilts) * sigmoid
        gradient = np.einsum("slc,tlc->stc", [derivatives, derivatives * SCORE_FACTORS], terms) @ modifiers.T
        return loss + point @ point / 2, (gradient * scales).ravel() + point

    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-5}
    result = optimize.minimize(compute_loss, np.zeros(scales.size), method="L-BFGS-B", jac=True, options=options)
    coefficients = result.x.reshape(scales.shape) * scales
    # The errors of the fitted men understate those of new men, by about the sampling error of a spread.
    coefficients[0, list(named_terms).index("deviation"), 0] += min(len(visits.counts) ** -0.5, MAX_WIDENING)
    has_risen = outcome[:, 0] - _to_score_scale(np.nan_to_num(visits.log_psa[origins], nan=np.inf)) > RISE
    rising_count = len(np.unique(visits.segment[origins[has_risen]]))
    return {
        "correction": coefficients,
        "correction_min_spread": np.array([1 / (1 + (rising_count / HALVING_SEGMENT_COUNT) ** 2)]),
        "correction_term_names": np.array([*named_terms]),
        "correction_modifier_names": np.array([*named_modifiers]),
    }
