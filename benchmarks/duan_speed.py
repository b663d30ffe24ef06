"""Effective draws per CPU second on Sim 1, against the dense program: `python -m benchmarks.duan_speed`.

The dense program takes minutes for a chain, so it runs one. Compiling is left out on both sides.
"""

import os
import tempfile

import numpy as np

from benchmarks.duan_fits import format_interval
from benchmarks.report import SHARED, print_table
from trajecta_models.core.fit import Diagnostics
from trajecta_models.duan.data import QuarterlyVisits
from trajecta_models.duan.sampler import sample_posterior
from trajecta_models.duan.simulate import PAPER_SETTINGS, SIMULATION_STRUCTURE, SUBJECT_COUNT, TIMES, simulate_patients
from trajecta_models.duan.stan_program import PROGRAM_PATH
from trajecta_models.history import Floats
from trajecta_models.inference.cmdstan import compute_nuts_diagnostics, load_stan_model

DENSE_PROGRAM = SHARED / "baselines" / "joint_gp_dense.stan"
SEEDS = (1, 2, 3)

# Draws by the dense program's parameter names, and their diagnostics.
SamplerResult = tuple[dict[str, Floats], Diagnostics]


def sample_filtered(visits: QuarterlyVisits, seed: int) -> SamplerResult:
    fit = sample_posterior(SIMULATION_STRUCTURE, visits, seed)
    return {"rho": fit.draws["autocorrelation"], "c": fit.draws["loading"]}, fit.diagnostics


def sample_dense(visits: QuarterlyVisits, seed: int) -> SamplerResult:
    """Sample one chain with Stan's defaults, and split it in two so that R-hat is defined."""
    fev1, events = visits.fev1.reshape(SUBJECT_COUNT, -1), visits.event.reshape(SUBJECT_COUNT, -1).astype(int)
    data = {"n": SUBJECT_COUNT, "T": len(TIMES), "y": fev1, "r": events}
    with tempfile.TemporaryDirectory() as directory:
        fit = load_stan_model(DENSE_PROGRAM).sample(
            data, chains=1, seed=seed, show_progress=False, output_dir=directory
        )
        draws = {name: values for name, values in fit.stan_variables().items() if name not in ("psi", "z_y", "z_r")}
        divergences = int(fit.method_variables()["divergent__"].sum())
    columns = np.column_stack(list(draws.values())).T
    return draws, compute_nuts_diagnostics(columns.reshape(len(columns), 2, -1), divergences)


def main() -> None:
    visits = simulate_patients(*PAPER_SETTINGS["Sim 1"], seed=1).visits
    load_stan_model(PROGRAM_PATH), load_stan_model(DENSE_PROGRAM)
    runs = [
        ("Dense, one chain", sample_dense, SEEDS[0]),
        *((f"Filtered, seed {seed}", sample_filtered, seed) for seed in SEEDS),
    ]
    rows, rates = [], []
    for name, program, seed in runs:
        start = sum(os.times()[:4])
        draws, diagnostics = program(visits, seed)
        seconds, figures = sum(os.times()[:4]) - start, diagnostics.figures
        min_ess = min(figures[key] for key in ("bulk_ess", "tail_ess", "effective_draws") if key in figures)
        rates.append(min_ess / seconds)
        speed = [f"{seconds:.1f}", f"{min_ess:.1f}", f"{rates[-1]:.3g}", f"{rates[-1] / rates[0]:,.0f}×"]
        outcome = f"{diagnostics.method}, {'passed' if diagnostics.passed else 'failed'}"
        rows.append([name, *speed, outcome, format_interval(draws["rho"]), format_interval(draws["c"])])
    print_table(["Program", "CPU s", "Worst ESS", "Per CPU s", "Ratio", "Diagnostics", "ρ", "c"], rows)


if __name__ == "__main__":
    main()
