"""An amendment or retraction finds its FEV1 result, although only one of the two states the bronchodilator phase."""

import pytest

from harness.fhir import FEV1_PCT, build_observation, build_patient, send_resources
from tests.support.records import get_observations


def build_fev1(value, phase=None, **fields):
    return build_observation(value, "%", FEV1_PCT, method=phase and {"text": f"{phase}-bronchodilator"}, **fields)


def get_values(api):
    return {(observation["value"], observation["bronchodilator"]) for observation in get_observations(api)}


@pytest.mark.parametrize(
    ("stored_phase", "change", "expected"),
    [
        (None, build_fev1(90, "post", status="entered-in-error"), set()),
        ("post", build_fev1(90, status="cancelled"), set()),
        ("post", build_fev1(None, status="entered-in-error"), set()),
        ("post", build_fev1(90, status="corrected"), {(90, None)}),
        # These are about the order's other test.
        (None, build_fev1(None, "post", status="cancelled"), {(90, None)}),
        (None, build_fev1(None, "post", status="entered-in-error"), {(90, None)}),
        (None, build_fev1(95, "post", status="corrected"), {(90, None), (95, "post")}),
        ("pre", build_fev1(90, "post", status="corrected"), {(90, "pre"), (90, "post")}),
        ("post", build_fev1(None, "pre", status="entered-in-error"), {(90, "post")}),
    ],
)
def test_change_applies_only_to_the_same_test(api, stored_phase, change, expected):
    send_resources(api, build_patient(), build_fev1(90, stored_phase))
    send_resources(api, change)
    assert get_values(api) == expected


@pytest.mark.both_databases
def test_relabelled_result_frees_the_identifier_for_the_other_phase(api):
    send_resources(api, build_patient(), build_fev1(90))
    send_resources(api, build_fev1(90, "post", status="corrected"))
    send_resources(api, build_fev1(70, "pre"))
    send_resources(api, build_fev1(90))
    assert get_values(api) == {(70, "pre"), (90, "post")}


def test_midnight_is_not_a_time_of_day(api):
    send_resources(api, build_patient(), build_fev1(90, date="2021-03-01T00:00:00Z"))
    assert [observation["time_of_day"] for observation in get_observations(api)] == [None]
