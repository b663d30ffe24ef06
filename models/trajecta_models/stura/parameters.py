"""The parameters of a Gompertz curve, and their bounds. The method has no prior."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from trajecta_models.history import Floats

UnknownCount = Literal[1, 2]


class CurveBounds(NamedTuple):
    min_rate: float
    max_rate: float
    max_capacity: float


@dataclass(frozen=True, slots=True)
class GompertzCurve:
    """capacity × exp(−log(capacity / first_value) × exp(−rate × (time − start)))"""

    start: float
    first_value: float
    rate: float  # per year
    capacity: float

    def evaluate_at(self, times: Floats) -> Floats:
        decay = np.exp(np.minimum(-self.rate * (times - self.start), 50))
        return self.capacity * np.exp(-np.log(self.capacity / self.first_value) * decay)


BOUNDS = {"height_cm": CurveBounds(0.0, 4.0, 250.0), "psa_ng_ml": CurveBounds(-4.0, 12.0, 1000.0)}
