"""niapy's optimizers on one Gompertz curve, as the reference for our swarms."""

from collections.abc import Callable

import numpy as np
from niapy.algorithms import Algorithm
from niapy.problems import Problem
from niapy.task import Task

from trajecta_models.history import Floats
from trajecta_models.stura.fit import LINEAR_RATE_SCALE, CurveTargets
from trajecta_models.stura.swarms import SearchSettings


class CurveProblem(Problem):
    """The cost as one would write it for niapy: plain NumPy on one position."""

    def __init__(self, targets: CurveTargets, curve: int, parameter_count: int) -> None:
        super().__init__(parameter_count, 0.0, 1.0)
        self.years, self.values = targets.years[:, 0, curve].astype(float), targets.values[:, 0, curve].astype(float)
        self.first_log, self.fixed_log_capacity = (
            float(targets.first_log[curve]),
            float(targets.fixed_log_capacity[curve]),
        )
        self.low, self.high = np.arcsinh(np.array(targets.bounds[:2]) / LINEAR_RATE_SCALE)
        self.log_capacity_range = np.log(targets.bounds.max_capacity) - self.first_log

    def _evaluate(self, position: Floats) -> float:
        rate = LINEAR_RATE_SCALE * np.sinh(self.low + (self.high - self.low) * position[0])
        log_capacity = (
            self.fixed_log_capacity if self.dimension == 1 else self.first_log + self.log_capacity_range * position[1]
        )
        residuals = np.exp(log_capacity + (self.first_log - log_capacity) * np.exp(-rate * self.years)) - self.values
        return residuals @ residuals


def minimize_with_niapy(algorithm: Callable[..., Algorithm], problem: CurveProblem, search: SearchSettings) -> float:
    task = Task(problem, max_evals=search.max_evaluations)
    algorithm(population_size=search.swarm_size, seed=search.seed).run(task)
    return task.x_f
