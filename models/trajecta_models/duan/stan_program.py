"""The inputs and outputs of joint.stan, and the posterior's mode in that program's coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from trajecta_models.duan import parameters
from trajecta_models.duan.covariates import FEV1_EFFECT_SD, LOG_ODDS_EFFECT_SD
from trajecta_models.duan.data import Cells, ModelStructure
from trajecta_models.duan.kalman_filter import get_quadrature, run_filter
from trajecta_models.duan.parameters import STORED_KEYS_BY_STAN_NAME, PolynomialBasis, compute_gaps
from trajecta_models.history import Floats
from trajecta_models.inference import cmdstan

PROGRAM_PATH = cmdstan.STAN_DIRECTORY / "duan" / "joint.stan"
OPTIMIZER_OPTIONS = {"jacobian": True, "iter": 300, "history_size": 30, "sig_figs": 12}
# Parameters of `compute_curve_decay`. They affect only sampling efficiency.
DECAY_KNEE, DECAY_COMPRESSION = 2.5, 8.0
# The leading entries of the result of `evaluate_posterior`: two densities, and five parameters.
SCALAR_COUNT = 7


@dataclass(frozen=True)
class StanProgram:
    """joint.stan with one cohort's data. A point is a value of its parameter `free`."""

    structure: ModelStructure
    basis: PolynomialBasis
    cells: Cells
    data: Mapping[str, Any]

    @classmethod
    def whiten_at(
        cls, structure: ModelStructure, basis: PolynomialBasis, cells: Cells, free: Floats, named: Mapping[str, Floats]
    ) -> StanProgram:
        """`free` and `named` are as `compute_initial_values` returns them."""
        data = build_stan_data(structure, basis, cells) | compute_whitening(structure, basis, cells, named)
        return cls(structure, basis, cells, data | {"free_count": len(free)} | _build_point_data(np.empty(0), 0))

    @property
    def weight_count(self) -> int:
        return len(self.data["score"])

    def compute_log_densities(self, points: Floats) -> Floats:
        return self._evaluate_points(points, 1)[:, 0]

    def compute_results(self, points: Floats) -> Floats:
        """Return the whole result of `evaluate_posterior` at each of `points`."""
        return self._evaluate_points(points, SCALAR_COUNT + 2 * self.structure.outcome_count + self.weight_count)

    def _evaluate_points(self, points: Floats, output_count: int) -> Floats:
        parts = np.array_split(points, min(cmdstan.THREAD_COUNT, len(points)))
        datasets = [{**self.data, **_build_point_data(part, output_count)} for part in parts]
        results = cmdstan.generate_quantities(PROGRAM_PATH, datasets, inits={"free": np.median(points, axis=0)})
        return np.vstack([result["outputs"] for result in results])

    def parse_results(self, results: Floats) -> dict[str, Floats]:
        """Split the last axis of results of `evaluate_posterior` by stored key, and add "log_likelihood"."""
        outcome_count = self.structure.outcome_count
        scalars, *curves, weights = np.split(results, SCALAR_COUNT + outcome_count * np.arange(3), axis=-1)
        weights = weights.reshape(*weights.shape[:-1], outcome_count, -1)
        values = [*np.moveaxis(scalars[..., 1:], -1, 0), *curves, weights]
        named = dict(zip(["log_likelihood", *STORED_KEYS_BY_STAN_NAME.values()], values, strict=True))
        gaps = compute_gaps(self.structure, self.basis.first_quarter, self.cells)
        if not np.any(gaps[~self.cells.is_first] % 2):
            # If all gaps are an even number of quarters, as with yearly visits, the sign is not identifiable.
            named["autocorrelation"] = np.abs(named["autocorrelation"])
        return named


def _build_point_data(points: Floats, output_count: int) -> dict[str, Any]:
    return {"point_count": len(points), "output_count": output_count, "points": points}


def fit_laplace(structure: ModelStructure, basis: PolynomialBasis, cells: Cells) -> tuple[StanProgram, Floats, Floats]:
    """Return the program, whitened at about the mode, with the mode and the covariance from its curvature."""
    start, named = compute_initial_values(structure, basis, cells)
    # The whitening depends on the mode, so the two are alternated.
    for is_last in (False, False, True):
        program = StanProgram.whiten_at(structure, basis, cells, start, named)
        options = OPTIMIZER_OPTIONS | {"with_hessian": is_last, "inits": {"free": start}}
        mode = cmdstan.optimize(PROGRAM_PATH, program.data, **options)
        named = program.parse_results(mode["result"])
        start = np.append(mode["free"][: -program.weight_count], np.zeros(program.weight_count))
    eigenvalues, eigenvectors = np.linalg.eigh(-mode["Hessian"])
    # Every coordinate is a logarithm or a logit, so a flat direction still ends within a few units.
    return program, mode["free"], eigenvectors / np.maximum(np.abs(eigenvalues), 0.25) @ eigenvectors.T


def build_stan_data(structure: ModelStructure, basis: PolynomialBasis, cells: Cells) -> dict[str, Any]:
    design, design_row = np.unique(basis.build_design(cells), axis=0, return_inverse=True)
    gap_keys = np.column_stack([compute_gaps(structure, basis.first_quarter, cells), cells.is_first])
    gaps, gap = np.unique(gap_keys, axis=0, return_inverse=True)
    nodes, moments = get_quadrature(structure.node_count)
    # The covariance is symmetric, and zero between a polynomial of even degree and one of odd degree.
    low, high = np.sort(np.indices((basis.term_count, basis.term_count)).reshape(2, -1), axis=0)
    entry_keys = np.where((low + high) % 2, -1, low * basis.term_count + high)
    _, distinct_entries, lag_product_row = np.unique(entry_keys, return_index=True, return_inverse=True)
    return {
        "has_fev1": structure.fev1,
        "has_events": structure.events,
        "has_intercept": structure.intercept,
        "is_ar1": structure.process == "ar1",
        "is_brownian": structure.process == "brownian",
        "inverse_gamma_noise": structure.inverse_gamma_noise,
        "term_count": basis.term_count,
        "column_count": design.shape[1],
        "quarter_count": basis.quarter_count,
        "design_row_count": len(design),
        "lag_product_count": len(distinct_entries),
        "lag_products": basis.compute_lag_products()[distinct_entries],
        "lag_product_row": lag_product_row + 1,
        "jitter": parameters.JITTER,
        "design": design,
        "effect_sd": [FEV1_EFFECT_SD] * structure.fev1 + [LOG_ODDS_EFFECT_SD] * structure.events,
        "cell_count": len(cells),
        "gap_count": len(gaps),
        "gap_quarters": gaps[:, 0],
        "gap_is_first": gaps[:, 1],
        "gap": gap + 1,
        "design_row": design_row + 1,
        **{name: getattr(cells, name) for name in ("fev1_count", "fev1_mean", "yes_count", "no_count")},
        "fev1_sum_squares": cells.fev1_sum_squares.sum(),
        "decay_knee": _compute_smooth_log_decay(basis) + DECAY_KNEE,
        "decay_compression": DECAY_COMPRESSION,
        "node_count": len(nodes),
        "nodes": nodes,
        "moments": moments,
    }


def _compute_smooth_log_decay(basis: PolynomialBasis) -> float:
    """Return the log decay of a curve that bends about once over the cohort's ages."""
    return -2 * np.log(basis.quarter_count / 2)


def compute_initial_values(
    structure: ModelStructure, basis: PolynomialBasis, cells: Cells
) -> tuple[Floats, dict[str, Floats]]:
    """Return Stan's free parameters and about the same point by stored key: flat curves and moment estimates."""
    levels, difference_variance, shared_variance = [], 0.25, 0.75
    if structure.fev1:
        measured = cells.where(cells.fev1_count > 0)
        levels.append(np.average(measured.fev1_mean, weights=measured.fev1_count))
        trend_design = basis.build_design(measured)[:, :4]
        residuals = measured.fev1_mean - trend_design @ np.linalg.lstsq(trend_design, measured.fev1_mean)[0]
        total = np.mean(residuals**2) + np.mean(measured.fev1_sum_squares / measured.fev1_count) + 1e-6
        differences = np.diff(residuals)[~measured.is_first[1:]]
        difference_variance = np.clip(np.sum(differences**2) / 4 / max(len(differences), 1), 0.01 * total, 0.95 * total)
        shared_variance = total - difference_variance
    if structure.events:
        levels.append(logit((cells.yes_count.sum() + 0.5) / (cells.yes_count.sum() + cells.no_count.sum() + 1)))

    noise = min(difference_variance, shared_variance) if structure.process else difference_variance + shared_variance
    if not structure.fev1:
        variances = {"ar1": [0.0, 1.0], "brownian": [-3.0], None: []}[structure.process]
    else:
        log_difference, log_shared = np.log([difference_variance, shared_variance])
        by_process: dict[str | None, list[float]] = {
            "ar1": [log_difference, 0.5, np.log(shared_variance / difference_variance) / 4, log_shared],
            "brownian": [np.log(4 * difference_variance), 0.0, log_shared],
            None: [np.log(noise), log_shared],
        }
        variances = by_process[structure.process][: None if structure.intercept else -1]
    weights = np.zeros((structure.outcome_count, basis.term_count + cells.covariates.shape[1]))
    weights[:, 0] = np.array(levels) / basis.polynomials[0, 0]
    loading = np.zeros(int(structure.outcome_count == 2 and structure.process is not None))
    log_decays = np.full(structure.outcome_count, _compute_smooth_log_decay(basis))
    free = np.concatenate([variances, loading, np.log(np.square(levels) + 1), log_decays, np.zeros(weights.size)])
    correlation = (shared_variance - difference_variance) / (shared_variance + difference_variance)
    named = {
        "noise_variance": noise,
        "intercept_variance": structure.intercept * shared_variance / 2,
        "process_variance": {"ar1": shared_variance, "brownian": difference_variance, None: 0.0}[structure.process],
        "autocorrelation": 1.0 if structure.process == "brownian" else correlation,
        "loading": float(not structure.fev1),
    }
    return free, {name: np.array(value) for name, value in named.items()} | {"weights": weights}


def compute_whitening(
    structure: ModelStructure, basis: PolynomialBasis, cells: Cells, point: Mapping[str, Floats]
) -> dict[str, Floats]:
    """Return the Gauss-Newton expansion of the log likelihood in the weights, about `point`.

    The filter's draws axis holds `point` and one perturbation of each weight, so one pass gives every derivative.
    """
    step, weights = 1e-5, point["weights"].ravel()
    perturbed = np.column_stack([weights, weights[:, None] + step * np.eye(len(weights))])
    repeated = {name: np.full(len(weights) + 1, value) for name, value in point.items() if np.ndim(value) == 0}
    means = basis.build_design(cells) @ perturbed.reshape(structure.outcome_count, -1, len(weights) + 1)
    result = run_filter(parameters.PatientDynamics.from_draws(structure, basis, repeated), cells, means)

    information = np.zeros((len(weights), len(weights)))
    for outcome, update in enumerate(result.updates):
        if structure.fev1 and outcome == 0:
            precision = update.curvature[:, 0]
        else:
            probability = expit(update.expected[:, 0] / np.sqrt(1 + np.pi / 8 * update.variance[:, 0]))
            binomial_information = (cells.yes_count + cells.no_count) * probability * (1 - probability)
            precision = 1 / (1 / (binomial_information + 1e-12) + update.variance[:, 0])
        slopes = (update.expected[:, 1:] - update.expected[:, :1]) / step
        information += slopes.T @ (precision[:, None] * slopes)
    gradient = (result.log_likelihood[1:] - result.log_likelihood[0]) / step + step / 2 * np.diag(information)
    overlap = np.clip(2 * point["autocorrelation"], 0, 1)
    score = information @ weights + gradient
    return {"information": (information + information.T) / 2, "score": score, "overlap": overlap}
