"""The searches that keep a long record linear, against their direct definitions."""

import numpy as np
import pytest

from trajecta.programmes.cystic_fibrosis.culture_text import parse_culture
from trajecta.programmes.cystic_fibrosis.cultures import (
    YEAR_LIMIT,
    Culture,
    count_pseudomonas_months,
    find_chronic_onset,
)
from trajecta.programmes.cystic_fibrosis.lung_function import LungFunction
from trajecta.programmes.cystic_fibrosis.thresholds import CfThresholds
from trajecta.programmes.formatting import to_max_years
from trajecta_models.history import History, Series


def test_baseline_and_best_of_dense_values():
    rng, thresholds = np.random.default_rng(1), CfThresholds()
    times, values = np.sort(rng.uniform(20, 23, 5000)), rng.normal(80, 5, 5000)
    lungs = LungFunction(History("P", {"fev1_pct": Series.of(times, values)}), thresholds)
    for time in times[2::37]:
        window = np.sort(values[(times >= time - to_max_years(thresholds.baseline_months)) & (times < time)])
        assert (lungs.find_best(time), lungs.compute_baseline(time)) == (window[-1], window[-2:].mean())


@pytest.mark.parametrize("seed", range(4))
def test_pseudomonas_months_and_chronic_onset_of_dense_cultures(seed):
    rng, organisms = np.random.default_rng(seed), tuple(parse_culture("PsA").organisms)
    times = np.sort(rng.uniform(20, 26, 300)).tolist()
    cultures = [Culture(t, None, organisms * (rng.random() < (t - 20) / 12), (), rng.random() < 0.9) for t in times]
    routine, onset = [culture for culture in cultures if culture.is_routine], None
    for time in (culture.time for culture in routine):
        recent = [culture for culture in routine if 0 <= time - culture.time < YEAR_LIMIT]
        positive_count = len({culture.month for culture in recent if culture.organisms})
        sampled_count = len({culture.month for culture in recent})
        assert count_pseudomonas_months(cultures, time) == (positive_count, sampled_count)
        onset = (onset or time) if positive_count >= 2 and 2 * positive_count > sampled_count else None
    assert onset is not None
    assert find_chronic_onset(cultures) == onset
