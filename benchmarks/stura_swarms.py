"""Both swarms against niapy's, on the same 1,000 reconstructed curves with the same members and evaluations.

python -m benchmarks.stura_swarms [CURVES]
"""

import sys
import time

import numpy as np
from niapy.algorithms.basic import CuckooSearch, ParticleSwarmAlgorithm

from benchmarks.report import SHARED, measure_median_seconds, print_table
from harness.cohorts import read_cohort
from harness.niapy_peer import CurveProblem, minimize_with_niapy
from trajecta_models.history import Series
from trajecta_models.stura.fit import SEARCH_BUDGETS, CurveTargets, build_targets
from trajecta_models.stura.parameters import BOUNDS
from trajecta_models.stura.swarms import SearchSettings, cuckoo_search, particle_swarm

SWARMS = {"PSO": (particle_swarm, ParticleSwarmAlgorithm), "CS": (cuckoo_search, CuckooSearch)}


def sample_windows(count: int) -> list[Series]:
    """Sample `count` windows of 4 to 12 consecutive heights of the Berkeley children."""
    children = read_cohort(SHARED / "validation/berkeley-whole-curves.csv", measure="height_cm", time="age_years")
    rng = np.random.default_rng(1)
    windows = []
    for child in rng.integers(len(children), size=count):
        heights = children[child]["height_cm"]
        start = rng.integers(len(heights) - 4)
        windows.append(heights.where(slice(start, start + rng.integers(4, 13))))
    return windows


def compare_swarm(name: str, parameter_count: int, targets: CurveTargets) -> list[str]:
    swarm, peer = SWARMS[name]
    count, search = len(targets.first_log), SearchSettings(parameter_count, *SEARCH_BUDGETS[parameter_count], seed=1)
    problems = [CurveProblem(targets, curve, parameter_count) for curve in range(count)]
    seconds = measure_median_seconds(lambda: swarm(targets.compute_squared_error, count, search), repeats=3)
    best = swarm(targets.compute_squared_error, count, search).T.astype(float)
    our_rmse = np.sqrt([problem.evaluate(position) for problem, position in zip(problems, best, strict=True)])
    start = time.perf_counter()
    peer_rmse = np.sqrt([minimize_with_niapy(peer, problem, search) for problem in problems])
    peer_seconds = time.perf_counter() - start
    our_rmse, peer_rmse = np.array([our_rmse, peer_rmse]) / np.sqrt(len(targets.years))
    return [
        f"{name}, {parameter_count}",
        *(f"{seconds:.3f}", f"{peer_seconds:.1f}", f"{peer_seconds / seconds:.0f}×"),
        *(f"{our_rmse.mean():.4f}", f"{peer_rmse.mean():.4f}"),
        f"{np.sum(our_rmse < peer_rmse - 0.01)} / {np.sum(our_rmse > peer_rmse + 0.01)}",
    ]


def main(count: int = 1000) -> None:
    windows = sample_windows(count)
    targets = build_targets(windows, BOUNDS["height_cm"])
    header = [
        "Swarm, unknowns",
        "Ours, s",
        "niapy, s",
        "Faster",
        "Our RMSE, cm",
        "niapy's",
        "Better / worse by 0.01 cm",
    ]
    print_table(
        header, [compare_swarm(name, parameter_count, targets) for name in SWARMS for parameter_count in SEARCH_BUDGETS]
    )
    seconds = measure_median_seconds(lambda: build_targets(windows, BOUNDS["height_cm"]), repeats=3)
    print(f"The RBF reconstruction of the {count:,} curves, which both sides start from, took {seconds:.3f} s.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
