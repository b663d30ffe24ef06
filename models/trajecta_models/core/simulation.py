"""The result type of every simulator."""

from collections.abc import Mapping
from dataclasses import dataclass

from trajecta_models.history import History, Series


@dataclass(frozen=True, slots=True)
class SimulatedPatient:
    history: History
    # By measure, at each visit: the level without measurement noise, or the probability for a binary measure.
    truth: Mapping[str, Series]
