"""Simulated CF patients with model-labelled expected flags. Visits are quarterly from age 24 unless stated."""

import pytest

from tests.backend.programmes.courses import (
    assess_course,
    build_event,
    build_fev1_visits,
    build_height_visits,
    get_flags,
)

fev1 = build_fev1_visits
NOISY = [84, 76, 80, 87, 77, 81, 75, 86, 79, 85, 78, 80]


def build_modulator(age_years, name="Kaftrio", stop_age_years=None):
    return build_event("modulator", age_years, stop_age_years, name)


def build_iv_course(age_years):
    return build_event("iv_antibiotics", age_years, age_years + 0.04)


TRANSPLANT = build_event("lung_transplant", 24.6)

# name: visits, events, expected flagged rules
COURSES = {
    "stable with large test-to-test variation": (fev1([*NOISY, 76]), [], ""),
    "exacerbation in a patient with large variation": (fev1([*NOISY, 66]), [], "acute_drop"),
    "stable at 45%": (fev1([46, 43, 47, 44, 48, 43, 45, 48, 44, 47, 44]), [], ""),
    "stable at 33%": (fev1([33, 34, 32, 33, 34, 33]), [], "advanced_disease"),
    "age-related decline of 1 point a year": (fev1([80, 81, 79, 80, 78, 79, 80, 78, 77, 79, 77, 78, 77]), [], ""),
    "decline of 4 points a year": (fev1([85, 85, 82, 83, 80, 81, 79, 77, 78, 75, 76, 74, 73]), [], "sustained_decline"),
    "decline seen only at annual reviews": (fev1([95, 89, 84, 78], step_years=1), [], "sustained_decline"),
    "stable for years, then two years of decline": (
        fev1([90, 91, 89, 90, 91, 90, 89, 90, 90, 88, 87, 85, 84, 82, 81, 79, 78]), [], "sustained_decline"),
    "decline, then an exacerbation": (
        fev1([90, 88, 87, 85, 84, 82, 81, 79, 78, 76, 60]), [], "acute_drop sustained_decline"),
    "modulator responder": (fev1([62, 60, 61, 59, 74, 76, 75, 77]), [build_modulator(24.8)], ""),
    "decline reversed by a modulator": (
        fev1([80, 78, 76, 74, 72, 70, 68, 66, 64, 62, 76, 77]), [build_modulator(26.3)], ""),
    "decline that continues on a modulator": (
        fev1([80, 78, 77, 75, 73, 72, 70, 68, 67, 65, 64, 62]), [build_modulator(26.1)], "sustained_decline"),
    "drop at the first test on a modulator": (fev1([62, 61, 62, 61, 53]), [build_modulator(24.9)], "acute_drop"),
    "relapse after a modulator is stopped": (
        fev1([78, 80, 79, 78, 64]), [build_modulator(22, stop_age_years=24.8)], "acute_drop"),
    "stable after a switch within a class": (
        fev1([88, 90, 89, 88, 89]), [build_modulator(22), build_modulator(24.85, "Alyftrek")], ""),
    "drop after ivacaftor is recorded beside triple therapy": (
        fev1([70, 71, 70, 69, 62]), [build_modulator(22), build_modulator(24.8, "Kalydeco")], "acute_drop"),
    "full recovery after IV antibiotics": (fev1([80, 81, 79, 62, 78, 80]), [build_iv_course(24.75)], ""),
    "no recovery after IV antibiotics": (
        fev1([80, 81, 79, 60, 66, 67]), [build_iv_course(24.75)], "incomplete_recovery"),
    "no recovery, then a further drop": (
        fev1([80, 81, 79, 60, 68, 55]), [build_iv_course(24.75)], "acute_drop incomplete_recovery"),
    "on IV antibiotics now": (fev1([80, 81, 79, 62]), [build_iv_course(24.75)], "acute_drop"),
    "one poor test, normal since": (fev1([85, 86, 84, 55, 85, 86, 84, 85, 86]), [], ""),
    "one implausibly high test": (fev1([70, 71, 69, 70, 72, 70, 95, 71, 70]), [], ""),
    "much lower after two years without a visit": (fev1([88, 90, 89, *[None] * 7, 62]), [], "drop_from_best"),
    "unchanged after three years without a visit": (fev1([88, 90, 89, *[None] * 11, 86]), [], ""),
    "second test ever is far lower": (fev1([92, 70]), [], "drop_from_best"),
    "child at 47%": (fev1([48, 47, 48, 47], first_age=12), [], "advanced_disease"),
    "first test is 28% during an exacerbation": (fev1([28], exacerbation=True), [], "advanced_disease"),
    "well after a transplant": (fev1([30, 27, 25, 70, 82, 88, 90]), [TRANSPLANT], ""),
    "drop after a transplant": (fev1([30, 27, 25, 80, 88, 90, 89, 72]), [TRANSPLANT], "acute_drop"),
    "earlier visits entered last": (fev1([70], first_age=25) + fev1([86, 88, 87, 86]), [], "acute_drop"),
    "high post-bronchodilator values beside stable ones": (
        fev1([70, 71, 70, 69]) + fev1([83, 84, 82], bronchodilator="post"), [], ""),
    "low post-bronchodilator value alone on its day": (
        fev1([80, 81, 80]) + fev1([60], first_age=24.75, bronchodilator="post"), [], "acute_drop"),
    "drop, then only a post-bronchodilator value": (
        fev1([80, 81, 66]) + fev1([78], first_age=24.55, bronchodilator="post"), [], "acute_drop"),
    "only post-bronchodilator values, falling": (fev1([85, 86, 84, 62], bronchodilator="post"), [], "acute_drop"),
    "typing error of 128, normal since": (fev1([82, 80, 83, 128, 81, 82, 80]), [], ""),
    "drop of 9% after a typing error of 128": (fev1([82, 80, 83, 128, 81, 82, 74]), [], "acute_drop"),
    "drop of 9% after a typing error of 18": (fev1([82, 80, 18, 83, 81, 86, 74]), [], "acute_drop"),
    "drop of 10% after an unexplained improvement": (fev1([60, 61, 60, 59, 60, 75, 76, 75, 67]), [], "acute_drop"),
    "schoolchild with variable tests": (fev1([98, 105, 94, 101, 108, 97, 103, 95, 104, 99], 6.5), [], ""),
    "responds to a change from Orkambi to Kaftrio": (
        fev1([66, 64, 67, 63, 65, 78, 80, 77, 79]), [build_modulator(21, "Orkambi", 25.1), build_modulator(25.1)], ""),
    "drop from the level reached on a modulator": (
        fev1([58, 56, 59, 55, 71, 73, 72, 74, 61]), [build_modulator(24.8)], "acute_drop"),
    "decline seen at irregular visits": (
        fev1([90, 88, 89, *[None] * 10, 81, 82, *[None] * 7, 76, *[None] * 6, 73, 72], step_years=0.1), [],
        "sustained_decline"),
    "short child growing along a centile": (build_height_visits("female", {5: -2.4, 6: -2.5, 7: -2.4}), [], "short"),
    "short adult": (build_height_visits("female", {17: -2.5, 18.5: -2.5}), [], ""),
    "infant growing along a centile": (
        build_height_visits("female", {0.25: -0.5, 0.5: -0.6, 1: -0.4, 2: -0.5}), [], ""),
    "schoolchild with stable FEV1 and faltering height": (
        fev1([95, 96, 94, 95], 6, 1) + build_height_visits("female", {6: 0, 7: -0.4, 8: -0.9, 9: -1.3}), [],
        "faltering"),
}  # fmt: skip


@pytest.mark.parametrize(("visits", "events", "expected"), COURSES.values(), ids=COURSES)
def test_cf_course_has_expected_flags(visits, events, expected):
    assert set(get_flags(assess_course("cf", visits, events, sex="female"))) == set(expected.split())
