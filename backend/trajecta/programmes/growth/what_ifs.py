"""The changes of treatment that the height model can forecast."""

from trajecta.programmes.growth.case import GrowthCase
from trajecta.programmes.growth.course import GrowthCourse, get_courses
from trajecta.programmes.what_ifs import WhatIf


def _check_growth_remains(case: GrowthCase) -> str | None:
    if not case.usable_heights:
        return "There is no height to start from."
    courses = get_courses(case).values()
    if all(isinstance(course, GrowthCourse) and course.has_final_height for course in courses):
        return "Growth has finished."
    return None


def _check_hormone_start(case: GrowthCase) -> str | None:
    if case.is_on_hormone:
        return "The child is already on growth hormone. If it has ended, record its stop."
    return _check_growth_remains(case)


def _check_hormone_stop(case: GrowthCase) -> str | None:
    return _check_growth_remains(case) if case.is_on_hormone else "The child is not on growth hormone."


WHAT_IFS = (
    WhatIf("start", "growth_hormone", "growth hormone starts now", _check_hormone_start),
    WhatIf("stop", "growth_hormone", "growth hormone stops now", _check_hormone_stop),
)
