"""Simulated children with model-labelled expected flags. Heights are given as SDS or cm, by age in years."""

import pytest

from tests.backend.programmes.courses import assess_course, build_cm_visits, build_event, build_height_visits, get_flags

AVERAGE_PARENTS = {"mother_height_cm": 163, "father_height_cm": 177}
SHORT_PARENTS = {"mother_height_cm": 151, "father_height_cm": 163}
TALL_PARENTS = {"mother_height_cm": 176, "father_height_cm": 190}


def build_child(sex, heights, events=(), parents=None):
    """Values of `heights` over 20 are cm, and the others SDS."""
    visits = build_cm_visits(heights) if min(heights.values()) > 20 else build_height_visits(sex, heights)
    return visits, events, {"sex": sex, **(parents or {})}


def build_boy(*args, **kwargs):
    return build_child("male", *args, **kwargs)


def build_girl(*args, **kwargs):
    return build_child("female", *args, **kwargs)


def build_hormone(age_years, stop_age_years=None):
    return build_event("growth_hormone", age_years, stop_age_years)


def build_puberty(age_years):
    return build_event("puberty", age_years)


# name: child, expected flagged rules
COURSES = {
    "tracks the 25th centile": (build_girl({4: -0.7, 5: -0.6, 6: -0.75, 7: -0.65, 8: -0.7}), ""),
    "large baby of short parents catches down": (
        build_girl({0: 0.5, 0.5: -0.2, 1: -0.8, 2: -1.3, 3: -1.5, 4: -1.5}, parents=SHORT_PARENTS), ""),
    "small baby of tall parents catches up": (
        build_boy({0: -1, 0.5: 0, 1: 0.7, 2: 1.3, 3: 1.5, 4: 1.5}, parents=TALL_PARENTS), ""),
    "small for gestational age, catching up": (build_boy({0: -3.2, 0.25: -2.7, 0.5: -2.2}), ""),
    "small for gestational age, no catch-up": (build_boy({0: -3, 1: -2.9, 2: -3, 3: -2.9, 4: -3}), "short"),
    "infant falls away from tall parents' centile": (
        build_boy({0.25: 0.8, 0.5: 0.3, 1: -0.3, 1.5: -0.9}, parents=TALL_PARENTS), "faltering"),
    "large toddler stops growing": (build_boy({0.5: 72, 1: 81, 1.5: 83, 2: 84, 2.5: 85}), "faltering"),
    "acquired hypothyroidism": (build_girl({4: 0.5, 5: 0.5, 6: 0.5, 7: 0.4, 8: -0.2, 9: -0.8}), "faltering"),
    "2 cm in the last year": (build_boy({5: 109, 6: 115.5, 7: 117.5}), "faltering"),
    "coeliac disease, caught up on a diet": (build_girl({3: 0, 4: -0.7, 5: -1.3, 6: -0.8, 7: -0.4, 8: -0.3}), ""),
    "old fall, tracking for four years": (
        build_boy({3: 0.5, 4: -0.1, 5: -0.7, 6: -0.7, 7: -0.65, 8: -0.7, 9: -0.7}), ""),
    "one height mismeasured high years ago": (build_boy({4: 0, 5: 0, 6: 1.2, 7: 0, 8: 0.05, 8.5: 0}), ""),
    "much lower after four years without a visit": (build_boy({4: 0.3, 4.5: 0.3, 8.5: -1.2}), "faltering"),
    "familial short stature": (build_boy({5: -2.1, 6: -2.15, 7: -2.1, 8: -2.1}, parents=SHORT_PARENTS), ""),
    "short child of tall parents": (build_boy({5: -2.3, 6: -2.3, 7: -2.3}, parents=TALL_PARENTS), "short"),
    "normal height, far below tall parents": (build_girl({5: -0.8, 6: -0.8}, parents=TALL_PARENTS), "below_target"),
    "first visit at -3.2 SDS": (build_girl({7: -3.2}), "short"),
    "Crohn's disease at 13": (build_boy({10: 139, 11: 144, 12: 146.5, 13: 148.5}), "faltering"),
    "early maturer at final height": (
        build_girl({8: 130, 9: 137, 10: 146, 11: 153, 12: 156, 13: 157, 14: 157.3, 15: 157.4}, [build_puberty(9)]), ""),
    "early maturer with no recorded puberty": (
        build_girl({8: 130, 9: 137, 10: 146, 11: 153, 12: 156, 13: 157, 14: 157.3}), ""),
    "normal pubertal spurt": (
        build_boy({10: 138, 11: 143, 12: 149, 13: 157, 14: 166, 15: 171}, [build_puberty(11.5)]), ""),
    "growth stops two years into puberty": (
        build_girl({8: 128, 9: 134, 10: 141, 11: 149, 12: 149.5}, [build_puberty(9.5)]), "faltering"),
    "prepubertal dip at 13": (build_boy({9: 135, 10: 140, 11: 144.6, 12: 149, 13: 153.3}), ""),
    "no puberty or spurt at 15": (
        build_boy({10: 140, 11: 145, 12: 149.6, 13: 154, 14: 158.3, 15: 162.5}), "late_puberty"),
    "puberty at 7 in a girl": (build_girl({6: 0.3, 6.5: 0.4, 7: 0.7, 7.5: 1.1}, [build_puberty(6.9)]), "early_puberty"),
    "acceleration at 6 with no known cause": (
        build_boy({4: 0, 5: 0.1, 6: 0.8, 7: 1.5}, parents=AVERAGE_PARENTS), "acceleration"),
    "tall child of tall parents": (build_girl({4: 2, 5: 2.1, 6: 2, 7: 2.1}, parents=TALL_PARENTS), ""),
    "growth hormone responder": (
        build_boy({5: -3, 6: -3, 6.5: -2.5, 7: -2.1, 7.5: -1.9, 8: -1.7, 8.5: -1.55, 9: -1.45}, [build_hormone(6)]),
        ""),
    "growth hormone non-responder": (build_boy({6: -3, 6.5: -3, 7: -3.05}, [build_hormone(6)]), "poor_response"),
    "stops taking growth hormone in year four": (
        build_boy({5: -3, 6: -2.1, 7: -1.7, 7.5: -1.6, 8: -1.5, 8.5: -1.75, 9: -2}, [build_hormone(5)]),
        "treatment_failure"),
    "failing on growth hormone begun at another clinic": (
        build_girl({8: 118, 8.5: 119.3, 9: 120.6}, [build_hormone(5)]), "treatment_failure"),
    "reaches final height on growth hormone": (
        build_girl({12: 142, 13: 149, 14: 153.5, 15: 155.3, 16: 156}, [build_hormone(7), build_puberty(11.8)]), ""),
    "relapse after growth hormone is stopped": (
        build_boy({5: -3, 6: -2.1, 7: -1.6, 8: -1.3, 9: -1.9, 10: -2.4}, [build_hormone(5, 8)]), "faltering short"),
    "toddler loses 1.2 SDS in the second year": (build_girl({0.5: 2, 1: 1.6, 1.5: 1, 2: 0.4}), "faltering"),
    "1.8 cm a year at age 10": (
        build_boy({7: 123, 8: 128.8, 9: 134.2, 9.5: 135.3, 10: 136.2, 10.5: 137.1}), "faltering"),
    "3 cm in the third year of a boy's puberty": (
        build_boy({10: 139, 11: 145, 12: 153, 13: 161, 14: 164}, [build_puberty(11)]), "faltering"),
    "constitutional delay, in the spurt": (
        build_boy({12: 141, 13: 145.2, 14: 149.3, 15: 154.5, 15.5: 159, 16: 163.6, 16.5: 167.2, 17: 169.8},
                  [build_puberty(14.3)], AVERAGE_PARENTS), ""),
    "final height after growth hormone is stopped": (
        build_girl({11: 133, 12: 141, 13: 149, 14: 154.5, 15: 157, 15.5: 157.6, 16: 157.8, 16.5: 158},
                   [build_hormone(9, 15.5), build_puberty(11.8)]), ""),
    "0.5 cm lower three weeks later": (build_boy({7: 122, 7.5: 125, 8: 128.2, 8.06: 127.7}), ""),
    "transposed digits a year ago": (
        build_boy({5: 109.3, 5.5: 112.4, 6: 115.5, 6.5: 118.7, 7: 112.4, 7.5: 124.8, 8: 127.9}), "doubtful_height"),
    "short adult": (build_girl({17: 148, 18: 148.2, 19: 148.2}, [build_puberty(11)]), ""),
    "latest height typed 10 cm too low": (build_boy({6: 115, 6.5: 118, 7: 121.5, 7.5: 114.5}), "doubtful_height"),
}  # fmt: skip


@pytest.mark.parametrize(("child", "expected"), COURSES.values(), ids=COURSES)
def test_growth_course_has_expected_flags(child, expected):
    visits, events, details = child
    assert set(get_flags(assess_course("growth", visits, events, **details))) == set(expected.split())
