"""Declares the adjustable limits of clinical rules, each with its default and its allowed range."""

import functools
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple


class ThresholdField(NamedTuple):
    default: float
    label: str
    unit: str
    lowest: float
    highest: float
    confirm_locally: bool  # the default comes from a secondary source
    refits: bool  # the threshold changes the model's training data
    programme: str | None = None  # None for a threshold of every programme


def declare_threshold(
    default: float,
    label: str,
    unit: str,
    min_value: float,
    max_value: float,
    *,
    confirm: bool = False,
    refits: bool = False,
) -> Any:
    declaration = ThresholdField(default, label, unit, min_value, max_value, confirm, refits)
    return field(default=default, metadata={"declaration": declaration})


@dataclass(frozen=True)
class Thresholds:
    """The thresholds of every programme. A programme adds its own in a subclass, with globally unique names."""

    # In each pair of names, the first threshold may not exceed the second.
    ORDERED_PAIRS: ClassVar[tuple[tuple[str, str], ...]] = ()

    acknowledgement_days: float = declare_threshold(90, "An acknowledgement expires after", "days", 1, 730)
    past_flag_months: float = declare_threshold(
        12, "A poor response or persistent PSA can be past after", "months", 1, 60
    )

    @classmethod
    @functools.cache
    def get_declarations(cls) -> dict[str, ThresholdField]:
        return {threshold.name: threshold.metadata["declaration"] for threshold in fields(cls)}
