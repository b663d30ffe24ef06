"""Split a patient's values into growth periods."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from trajecta_models.history import Series
from trajecta_models.psa.segments import censor_zeros

# A period's start time and values.
Period = tuple[float, Series]


def split_periods(start: float, series: Series, breaks: Sequence[float]) -> list[Period]:
    """Anchor each later period on the last value at or before its break. Omit a period with only one time."""
    if not len(series) or series.times[0] == series.times[-1]:
        return []
    inner_breaks = [time for time in breaks if series.times[0] <= time < series.times[-1]]
    anchors = {series.times[series.times <= time][-1] for time in inner_breaks}
    edges = sorted({series.times[0], *anchors, series.times[-1]})
    periods = [series.where((series.times >= first) & (series.times <= last)) for first, last in pairwise(edges)]
    return list(zip([start, *map(float, edges[1:-1])], periods, strict=True))


def halve_censored_values(series: Series) -> Series:
    """The curve cannot start from zero or from a `<` value."""
    series = censor_zeros(series)
    return Series.of(series.times, np.where(series.below_limit, series.values / 2, series.values))
