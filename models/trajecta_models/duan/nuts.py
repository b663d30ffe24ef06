"""Run NUTS on joint.stan until the diagnostics pass, or STEP_SIZES or MAX_CELL_STEPS runs out."""

import numpy as np

from trajecta_models.duan.parameters import PosteriorDraws
from trajecta_models.duan.stan_program import PROGRAM_PATH, StanProgram
from trajecta_models.history import Floats
from trajecta_models.inference import cmdstan

WARMUP_DRAWS, INITIAL_DRAWS = 70, 350  # of each chain
# The posterior is nearly standard normal under the metric, so at the first step size a trajectory takes seven steps. A
# run that diverges is discarded, and the next uses a smaller step size.
STEP_SIZES = (0.45, 0.22, 0.11, 0.05)
NUTS_OPTIONS = {"iter_warmup": 0, "adapt_engaged": False, "metric": "dense_e", "max_treedepth": 8, "sig_figs": 12}
# The budget of leapfrog steps times cells, which takes some minutes. The curves cost as much as a few hundred cells.
MAX_CELL_STEPS, CURVE_COST_CELLS = 5e8, 300


class NutsSampler:
    """The chains' positions and metric, which start from a normal approximation and are updated after each run."""

    def __init__(self, program: StanProgram, centre: Floats, covariance: Floats, rng: np.random.Generator) -> None:
        self.program, self.metric, self.rng = program, covariance, rng
        self.positions = rng.multivariate_normal(centre, covariance, cmdstan.CHAINS, method="cholesky")

    def sample_posterior(self) -> PosteriorDraws:
        remaining_steps = MAX_CELL_STEPS / (len(self.program.cells) + CURVE_COST_CELLS)
        for step_size in STEP_SIZES:
            warmup = self._run_chains(step_size, WARMUP_DRAWS)
            self._adapt_to_draws(warmup)
            if warmup["divergent__"][:, WARMUP_DRAWS // 4 :].any() and step_size != STEP_SIZES[-1]:
                continue
            draws = self._run_chains(step_size, INITIAL_DRAWS)
            while True:
                posterior, step_count = self._build_posterior(draws), draws["n_leapfrog__"].sum()
                self._adapt_to_draws(draws)
                if posterior.diagnostics.passed or step_count > remaining_steps:
                    return posterior
                if draws["divergent__"].any():
                    remaining_steps -= step_count
                    break
                extra_draws = self._run_chains(step_size, draws["divergent__"].shape[1] // 3)
                draws = {name: np.concatenate([values, extra_draws[name]], axis=1) for name, values in draws.items()}
        return posterior

    def _run_chains(self, step_size: float, count: int) -> cmdstan.Variables:
        inits, seed = [{"free": position} for position in self.positions], int(self.rng.integers(2**31))
        options = NUTS_OPTIONS | {"step_size": step_size, "inv_metric": (self.metric + self.metric.T) / 2}
        return cmdstan.sample_nuts(
            PROGRAM_PATH, self.program.data, inits=inits, seed=seed, iter_sampling=count, **options
        )

    def _adapt_to_draws(self, draws: cmdstan.Variables) -> None:
        """Move the metric toward the draws' covariance. With few draws, the whitened weights get a diagonal block."""
        chains, whitened = draws["free"], self.program.weight_count
        pooled = chains.reshape(-1, len(self.metric))
        covariance = np.cov(pooled.T)
        blocks = np.diag(np.diag(covariance))
        blocks[:-whitened, :-whitened] = covariance[:-whitened, :-whitened]
        dense_weight = len(pooled) / (len(pooled) + 50 * whitened)
        self.metric = 0.8 * (dense_weight * covariance + (1 - dense_weight) * blocks) + 0.2 * self.metric
        self.positions = chains[:, -1]

    def _build_posterior(self, draws: cmdstan.Variables) -> PosteriorDraws:
        named, basis = self.program.parse_results(draws["result"]), self.program.basis
        curves = named["weights"][..., : basis.term_count] @ basis.polynomials.T
        columns = np.dstack([values.reshape(*values.shape[:2], -1) for values in (*named.values(), curves)])
        varying = columns[:, :, np.ptp(columns, axis=(0, 1)) > 0].transpose(2, 0, 1)
        diagnostics = cmdstan.compute_nuts_diagnostics(varying, int(draws["divergent__"].sum()))
        pooled = {name: values.reshape(-1, *values.shape[2:]) for name, values in named.items()}
        return PosteriorDraws(self.program.structure, basis, pooled, diagnostics)
