"""Properties that hold for a simulated man with any earlier PSA values and treatments."""

import random

import pytest

from harness.prostate_groups import RISING_GROUPS, STABLE_GROUPS, measure_rates
from tests.backend.programmes.prostate_patients import assess_case, build_case, list_flags

EARLIER_VALUES = ("0", "<0.01", "0.02", "0.05", "<0.1", "0.1", "0.15", "0.2", "0.3", "<0.5", "0.6", "2", "9", ">100")
EXAMPLE_COUNT = 150


def generate_courses(final_values):
    """Random quarterly values and treatments, followed by `final_values` with no new treatment."""
    rng = random.Random(1)
    for _ in range(EXAMPLE_COUNT):
        earlier = rng.choices(EARLIER_VALUES, k=rng.randint(1, 7))
        treatments = [
            (detail, (rng.randint(1, len(earlier)) + 0.1) / 4)
            for detail in ("Radiotherapy", "Goserelin", "")
            if rng.random() < 0.3
        ]
        values = " ".join([*earlier, final_values])
        yield values, treatments, *assess_case(build_case(values, treatments))


@pytest.mark.parametrize("final_values", ["0.03 0.06 0.12 0.24", "0.3 0.6 1.3 2.8", "5 7.5 11 17"])
def test_four_rising_values_are_flagged_with_a_doubling_time(final_values):
    for values, treatments, findings, summary in generate_courses(final_values):
        assert list_flags(findings) - {"persistence"}, (values, treatments)
        assert summary.trend_text.startswith("Doubles in"), (values, treatments)


def test_three_undetectable_values_leave_no_flag():
    for values, treatments, findings, summary in generate_courses("<0.01 <0.01 <0.01"):
        assert not list_flags(findings), (values, treatments)
        assert summary.trend_text.startswith("Responding" if treatments else "Not rising"), (values, treatments)


def test_two_values_over_the_threshold_are_flagged_without_treatment():
    for values, treatments, findings, _ in generate_courses("0.3 0.28"):
        assert treatments or findings["recurrence"].result.status == "raised", values


@pytest.mark.parametrize("group", STABLE_GROUPS + RISING_GROUPS, ids=lambda group: group.name)
def test_few_stable_men_and_nearly_all_rising_men_are_flagged(group):
    flagged_fraction = measure_rates(group, patient_count=100)["any"]
    assert flagged_fraction <= 0.08 if group in STABLE_GROUPS else flagged_fraction >= 0.98
