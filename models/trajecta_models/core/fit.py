"""Fitted population parameters, their diagnostics and their serialization."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from trajecta_models.history import Floats


class InsufficientDataError(Exception):
    """The cohort is too small to fit, so the default prior is used. The message states the minimum data required."""


@dataclass(frozen=True)
class Diagnostics:
    method: str  # such as "NUTS" or "Laplace"
    problems: tuple[str, ...] = ()  # user-facing messages; any problem prevents the fit's activation
    figures: Mapping[str, float] = field(default_factory=dict)  # finite numbers, such as "pareto_k"

    @property
    def passed(self) -> bool:
        return not self.problems


# Compared and hashed by identity, so that a model can cache what it derives from a fit.
@dataclass(frozen=True, eq=False)
class Fit:
    source: Literal["prior", "fit"]
    # Population-level quantities only, with no patient-level data. A key that ends in "_names" holds strings.
    parameters: Mapping[str, Floats]
    diagnostics: Diagnostics = field(default_factory=lambda: Diagnostics("shipped prior"))
    seed: int = 0
    patients: int = 0
    observations: int = 0


def serialize_arrays(parameters: Mapping[str, Floats]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **parameters)
    return buffer.getvalue()


def deserialize_arrays(data: bytes) -> dict[str, Floats]:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return dict(arrays)


def build_selection_matrix(stored_names: Sequence[str], names: Sequence[str]) -> Floats:
    """Return a (stored_names, names) matrix: `values @ matrix` is ordered as `names`, with 0 for a missing name."""
    return np.array([[stored_name == name for name in names] for stored_name in stored_names], dtype=float)


def get_axis_names(arrays: Mapping[str, Floats], key: str, legacy_names: Sequence[str]) -> list[str]:
    """Return the axis labels in `arrays[key]`, or `legacy_names` for a fit stored by a release up to 0.3.0."""
    return [str(name) for name in arrays.get(key, legacy_names)]
