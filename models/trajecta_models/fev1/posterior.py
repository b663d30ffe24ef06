"""The posterior: its mode and curvature, corrected by importance sampling, with NUTS when that fails its checks.

Points are in units of prior SD from the prior mean, so the prior's precision is the identity.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trajecta_models.core.fit import Diagnostics
from trajecta_models.fev1 import state_space
from trajecta_models.fev1.curves import compute_maturity, compute_prior_trajectory
from trajecta_models.fev1.data import VisitTable
from trajecta_models.fev1.parameters import ParameterLayout
from trajecta_models.fev1.prior import PROCESS_PRIORS
from trajecta_models.history import Floats
from trajecta_models.inference import cmdstan, importance_sampling
from trajecta_models.model import CUSTOM_PREFIX, ProgressCallback

PROGRAM_PATH = cmdstan.STAN_DIRECTORY / "joint_gp" / "joint_gp.stan"
MIN_EFFECTIVE_DRAWS = 50
MAX_MODE_DISTANCE, MAX_NEWTON_STEP = 0.3, 1.0  # in posterior SDs
DRAWS_BY_ROUND = (250, 250, 750, 1500, 4000)
# A small cohort's variances have long-tailed posteriors, whose SDs 500 draws underestimate. Its first round has this
# many evaluations of a row, up to MAX_FIRST_ROUND_DRAWS draws.
FIRST_ROUND_ROW_EVALUATIONS, MAX_FIRST_ROUND_DRAWS = 1_000_000, 1000
# A forecast depends little on the posterior's SDs, but the effects of custom covariates are reported with intervals.
MIN_CUSTOM_COVARIATE_DRAWS = 500
# For a large cohort, the optimizer is initialized on an eighth of the rows, within these limits.
MIN_SUBSAMPLE_ROWS, MAX_SUBSAMPLE_ROWS = 500, 8_000
# Beyond this NUTS would run for hours.
MAX_NUTS_ROWS = 50_000
MAX_OPTIMIZER_RUNS = 4
OPTIMIZER_OPTIONS = {"inits": 0, "iter": 400, "history_size": 60, "init_alpha": 0.1, "sig_figs": 17}
# The optimizer stops when it expects to gain about this much more log density.
LOG_DENSITY_TOLERANCE = 0.01
# A whitened posterior needs a tree depth of about 4. The limit bounds the run time of an ill-conditioned one.
NUTS_OPTIONS = {"inits": 1, "iter_warmup": 250, "iter_sampling": 600, "adapt_delta": 0.9, "max_treedepth": 6}
DIFFERENCE_STEP = 1e-3
EPISODE_RATE_NAMES = ("loading", "unsteady_loading", "frailty_shape", "forgetting")
DECIMALS = 8  # of Stan's data, which rounding makes much smaller


@dataclass(frozen=True)
class LaplaceApproximation:
    mode: Floats
    information_per_row: Floats

    def project(self, selection: Floats) -> LaplaceApproximation:
        """Return the approximation for the parameters in the columns of the matrix `selection`."""
        return LaplaceApproximation(self.mode @ selection, selection.T @ self.information_per_row @ selection)

    def compute_scale_matrix(self, row_count: int) -> Floats:
        """Return a square root of the covariance. Precisions are floored at half the prior's."""
        precisions, eigenvectors = np.linalg.eigh(np.eye(len(self.mode)) + row_count * self.information_per_row)
        return eigenvectors / np.sqrt(np.maximum(np.abs(precisions), 0.5))


@dataclass(frozen=True)
class WeightedPosterior:
    draws: Floats
    weights: Floats
    laplace: LaplaceApproximation
    diagnostics: Diagnostics


class StanProgram:
    """joint_gp.stan with one cohort's data. Its points hold only the parameters that `is_free` selects."""

    def __init__(
        self, visits: VisitTable, layout: ParameterLayout, age_range: Floats, is_free: NDArray[np.bool_] | None = None
    ) -> None:
        design = visits.lag_risk_factors().build_design(age_range).T.round(DECIMALS)
        self.is_free = _select_informed_parameters(visits, layout, design) if is_free is None else is_free
        self.row_count, self.data = len(visits), _build_stan_data(visits, layout, design, self.is_free)
        self.is_rate = np.isin(layout.names, [*layout.risk_priors, *EPISODE_RATE_NAMES])[self.is_free]
        min_draws = MIN_CUSTOM_COVARIATE_DRAWS if any(CUSTOM_PREFIX in name for name in layout.names) else 0
        self.first_round_draws = max(min(FIRST_ROUND_ROW_EVALUATIONS // len(visits), MAX_FIRST_ROUND_DRAWS), min_draws)

    def run_optimizer(
        self, centre: Floats, scale_matrix: Floats, offsets: Floats, *, is_point_fixed: bool = False
    ) -> tuple[Floats, Floats]:
        """Return the optimizer's final point, and the log density at each of `offsets` from it.

        `scale_matrix` is a square root of the estimated covariance. With `is_point_fixed`, that point is `centre`.
        """
        # Stan's tolerance is in machine epsilons, and relative to a density of about 3 for each row.
        tolerance = LOG_DENSITY_TOLERANCE / (3 * self.row_count * np.finfo(float).eps)
        inputs = {"centre": centre, "scale_matrix": scale_matrix, "offset_count": len(offsets), "offsets": offsets}
        inputs |= {"is_point_fixed": is_point_fixed}
        result = cmdstan.optimize(PROGRAM_PATH, self.data | inputs, tol_rel_grad=tolerance, **OPTIMIZER_OPTIONS)
        return result["point"], result.get("log_densities", np.empty(0))


def _select_informed_parameters(visits: VisitTable, layout: ParameterLayout, design: Floats) -> NDArray[np.bool_]:
    """The data give no information on a covariate that is always zero, such as a modulator that no patient takes."""
    is_at_risk = visits.exposure + visits.onset > 0
    in_curve, in_risk = (
        design.any(axis=1)[layout.curve_columns],
        design.any(axis=1, where=is_at_risk)[layout.risk_columns],
    )
    is_informed = np.concatenate([in_curve, in_risk, np.ones(len(PROCESS_PRIORS), dtype=bool)])
    for names, column in (
        (["step_sd"], visits.changes),
        (["dip", "dip_sd", "loss", "loss_sd"], visits.in_episode + visits.onset),
        (EPISODE_RATE_NAMES, is_at_risk),
        (["home_offset", "home_offset_sd", "home_noise_sd"], visits.home_variance),
    ):
        is_informed[np.isin(layout.names, names)] = column.any()
    return is_informed


def estimate_posterior(
    visits: VisitTable,
    layout: ParameterLayout,
    age_range: Floats,
    seed: int,
    start: LaplaceApproximation | None,
    progress: ProgressCallback,
) -> WeightedPosterior:
    """Patients must be in random order, since the leading rows are used as a subsample."""
    progress("Finding the most likely parameters")
    program, rng = StanProgram(visits, layout, age_range), np.random.default_rng(seed)
    selection = np.eye(len(layout.names))[program.is_free]
    subsample, subsample_rows = None, min(max(len(visits) // 8, MIN_SUBSAMPLE_ROWS), MAX_SUBSAMPLE_ROWS)
    if start is None and len(visits) > 4 * subsample_rows:
        subsample = StanProgram(visits.take_first_rows(subsample_rows), layout, age_range, program.is_free)
    posterior = _sample_free_parameters(program, subsample, start and start.project(selection.T), seed, rng, progress)

    # The other parameters keep their priors. Their draws are made uncorrelated with the rest, with exact moments.
    free_draws, root_weights = posterior.draws, np.sqrt(posterior.weights)[:, None]
    noise = rng.normal(size=(len(free_draws), np.count_nonzero(~program.is_free)))
    columns = np.column_stack([np.ones(len(free_draws)), free_draws, noise])
    draws = free_draws @ selection
    draws[:, ~program.is_free] = noise
    if posterior.diagnostics.passed:
        triangle = np.linalg.qr(root_weights * columns, mode="r")
        draws[:, ~program.is_free] = (columns @ np.linalg.pinv(triangle))[:, 1 + len(selection) :]
    return replace(posterior, draws=draws, laplace=posterior.laplace.project(selection))


def shift_posterior(
    visits: VisitTable, layout: ParameterLayout, age_range: Floats, posterior: WeightedPosterior
) -> WeightedPosterior:
    """Translate `posterior`, which is that of a few more visits, to the mode of `visits`. Its shape is kept."""
    program = StanProgram(visits, layout, age_range)
    selection = np.eye(len(layout.names))[program.is_free]
    start = posterior.laplace.project(selection.T)
    no_offsets = np.empty((0, len(selection)))
    mode = program.run_optimizer(start.mode, start.compute_scale_matrix(program.row_count), no_offsets)[0] @ selection
    draws = posterior.draws + mode - posterior.laplace.mode
    return replace(posterior, draws=draws, laplace=replace(posterior.laplace, mode=mode))


def _sample_free_parameters(
    program: StanProgram,
    subsample: StanProgram | None,
    start: LaplaceApproximation | None,
    seed: int,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> WeightedPosterior:
    free_count = np.count_nonzero(program.is_free)
    laplace = start or LaplaceApproximation(np.zeros(free_count), 0.02 * np.eye(free_count))
    if start:
        # The previous fit's curvature is usually accurate enough, and the diagnostics detect when it is not.
        posterior = _run_importance_sampling(program, start, DRAWS_BY_ROUND[:2], rng, is_mode_known=False)
        if posterior.diagnostics.passed:
            return posterior
        laplace = posterior.laplace
    elif subsample:
        laplace = _fit_laplace(subsample, laplace)

    for _ in range(MAX_OPTIMIZER_RUNS):
        laplace = _fit_laplace(program, laplace)
        progress("Checking the approximation")
        posterior = _run_importance_sampling(program, laplace, DRAWS_BY_ROUND, rng, is_mode_known=True)
        laplace = posterior.laplace
        if posterior.diagnostics.passed:
            return posterior
        if posterior.diagnostics.figures.get("distance_from_mode", np.inf) < MAX_MODE_DISTANCE:
            break
    if program.row_count > MAX_NUTS_ROWS:
        return posterior
    progress("Sampling with NUTS")
    scale_matrix = laplace.compute_scale_matrix(program.row_count)
    data = program.data | {"centre": laplace.mode, "scale_matrix": scale_matrix, "offset_count": 0, "offsets": []}
    chains = cmdstan.sample_nuts(PROGRAM_PATH, data, seed=seed, **NUTS_OPTIONS)
    diagnostics = cmdstan.compute_nuts_diagnostics(chains["point"].transpose(2, 0, 1), int(chains["divergent__"].sum()))
    draws = chains["point"].reshape(-1, free_count)
    return WeightedPosterior(draws, np.full(len(draws), 1 / len(draws)), laplace, diagnostics)


def _fit_laplace(program: StanProgram, initial: LaplaceApproximation) -> LaplaceApproximation:
    """Second differences of the density cost less than first differences of its gradient, which needs autodiff."""
    axes = np.eye(len(initial.mode))
    # The parameters of the episode rate are nearly uncorrelated with the rest, which halves the differences.
    first, second = np.nonzero(np.triu(program.is_rate[:, None] == program.is_rate))
    offsets = DIFFERENCE_STEP * np.vstack([np.zeros(len(axes)), axes, axes[first] + axes[second]])
    mode, densities = program.run_optimizer(initial.mode, initial.compute_scale_matrix(program.row_count), offsets)
    single, double = np.split(densities[1:] - densities[0], [len(axes)])
    precision = np.zeros_like(axes)
    precision[first, second] = precision[second, first] = (single[first] + single[second] - double) / DIFFERENCE_STEP**2
    laplace = LaplaceApproximation(mode, (precision - axes) / program.row_count)
    # One Newton step refines the mode, unless the optimizer stopped too far from it for that to be safe.
    scale_matrix = laplace.compute_scale_matrix(program.row_count)
    step = (single / DIFFERENCE_STEP + precision.diagonal() * DIFFERENCE_STEP / 2) @ scale_matrix
    return replace(laplace, mode=mode + scale_matrix @ step) if np.linalg.norm(step) < MAX_NEWTON_STEP else laplace


def _run_importance_sampling(
    program: StanProgram,
    laplace: LaplaceApproximation,
    counts: Sequence[int],
    rng: np.random.Generator,
    *,
    is_mode_known: bool,
) -> WeightedPosterior:
    """Add batches of draws until the diagnostics pass. Each run also measures the gradient at the mode."""
    axes = laplace.compute_scale_matrix(program.row_count)
    batches: list[importance_sampling.ProposalBatch] = []
    shift, scale_matrix = np.zeros(len(axes)), axes
    for count in (max(counts[0], program.first_round_draws), *counts[1:]):
        steps = (shift + importance_sampling.sample_proposal(scale_matrix, count, rng)).round(DECIMALS)
        offsets = np.vstack([np.zeros(len(axes)), DIFFERENCE_STEP * axes.T, steps])
        mode, densities = program.run_optimizer(
            laplace.mode, axes, offsets, is_point_fixed=is_mode_known or bool(batches)
        )
        distance = float(np.linalg.norm(densities[1:-count] - densities[0]) / DIFFERENCE_STEP)
        batches.append(importance_sampling.ProposalBatch(mode + shift, scale_matrix, mode + steps, densities[-count:]))
        draws, weights, pareto_k = importance_sampling.compute_importance_weights(batches)
        laplace = LaplaceApproximation(mode, laplace.information_per_row)
        diagnostics = compute_laplace_diagnostics(distance, pareto_k, float(1 / (weights @ weights)), len(draws))
        posterior = WeightedPosterior(draws, weights, laplace, diagnostics)
        if diagnostics.passed or not distance < MAX_MODE_DISTANCE:
            break
        centre, scale_matrix = importance_sampling.adapt_proposal(batches[-1], draws, weights)
        shift = centre - mode
    return posterior


def compute_laplace_diagnostics(distance: float, pareto_k: float, effective_draws: float, draws: int) -> Diagnostics:
    diagnostics = importance_sampling.compute_weight_diagnostics(
        "Laplace", pareto_k, effective_draws, draws, MIN_EFFECTIVE_DRAWS
    )
    problem = f"The search for the most likely parameters stopped {distance:.1f} SDs short."
    problems = () if distance < MAX_MODE_DISTANCE else (problem,)
    figures = {"distance_from_mode": distance} if np.isfinite(distance) else {}
    return Diagnostics("Laplace", problems + diagnostics.problems, {**figures, **diagnostics.figures})


def _build_stan_data(
    visits: VisitTable, layout: ParameterLayout, design: Floats, is_free: NDArray[np.bool_]
) -> dict[str, Any]:
    """Return the data that are the same in every run on a cohort. `design` is (columns, rows)."""
    entry_ages, free_indices = visits.covariates.entry_age, np.flatnonzero(is_free)
    columns = [visits.gap, compute_maturity(entry_ages), compute_prior_trajectory(visits.covariates.age, entry_ages)]
    columns += [visits.exposure, visits.onset, visits.changes, visits.is_counted, visits.value, visits.in_episode]
    columns += [visits.since_counted, visits.home_variance]
    column_by_parameter = np.array(layout.curve_columns + layout.risk_columns)
    curve_indices, risk_indices, _ = np.split(
        free_indices, free_indices.searchsorted([len(layout.curve_columns), len(column_by_parameter)])
    )
    # Stan cannot read a matrix with no rows.
    risk_indices = np.union1d(risk_indices, [len(layout.curve_columns)])
    used_columns = np.unique(column_by_parameter[[*curve_indices, *risk_indices]])
    return {
        "patient_count": visits.patient_count,
        "visit_count": len(visits),
        "column_count": len(used_columns),
        "curve_count": len(curve_indices),
        "risk_count": len(risk_indices),
        "parameter_count": len(is_free),
        "free_count": len(free_indices),
        "starts": visits.starts + 1,
        "design_by_column": [_compact_column(design[index]) for index in used_columns],
        "curve_columns": used_columns.searchsorted(column_by_parameter[curve_indices]) + 1,
        "risk_columns": used_columns.searchsorted(column_by_parameter[risk_indices]) + 1,
        "curve_indices": curve_indices + 1,
        "risk_indices": risk_indices + 1,
        "free_indices": free_indices + 1,
        "visit_inputs": list(map(_compact_column, columns)),
        "slope_memory": state_space.SLOPE_MEMORY_YEARS,
        "rough_memory": state_space.ROUGH_MEMORY_YEARS,
        "noise_memory": state_space.NOISE_MEMORY_YEARS,
        "outlier_squared_residual": state_space.OUTLIER_SQUARED_RESIDUAL,
        "min_noise_variance": state_space.MIN_NOISE_VARIANCE,
        "prior_mean": layout.prior_mean,
        "prior_sd": layout.prior_sd,
        "is_positive": layout.is_positive,
        "is_point_fixed": False,
    }


def _compact_column(column: Floats) -> NDArray[np.number]:
    """A column of flags is written as integers, which takes a quarter of the memory and time."""
    return column.astype(np.int8) if ((column == 0) | (column == 1)).all() else column.round(DECIMALS)
