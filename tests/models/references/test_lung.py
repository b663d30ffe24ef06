import numpy as np
import pytest
from pyspiro import BOWERMAN_2022, GLI_2012

from tests.backend.programmes.patients import build_patient_case
from trajecta.core.settings import Settings
from trajecta_models.references.lung import EQUATIONS, compute_percent_predicted


@pytest.mark.parametrize(
    ("sex", "age", "height", "litres", "gli_2012", "gli_global"),
    [
        ("male", 6, 116, 1.10, 87.12, 89.13),
        ("male", 12, 150, 2.20, 89.03, 92.13),
        ("female", 16, 162, 2.60, 80.21, 86.26),
        ("male", 25, 175, 3.50, 78.37, 83.71),
    ],
)
def test_values_on_which_two_implementations_agree(sex, age, height, litres, gli_2012, gli_global):
    assert compute_percent_predicted(sex, age, height, litres, "gli-2012-white") == pytest.approx(gli_2012, abs=0.005)
    assert compute_percent_predicted(sex, age, height, litres) == pytest.approx(gli_global, abs=0.005)


@pytest.mark.parametrize(("sex", "code"), [("female", 0), ("male", 1)])
def test_agrees_with_pyspiro_between_quarter_years(sex, code):
    rng = np.random.default_rng(1)
    ages, heights = rng.uniform(3, 95, 25), rng.uniform(90, 200, 25)
    pyspiro_equations = {
        "gli-global": (BOWERMAN_2022(), ()),
        "gli-2012-white": (GLI_2012(), (1,)),
        "gli-2012-other": (GLI_2012(), (5,)),
    }
    assert pyspiro_equations.keys() == EQUATIONS.keys()
    for name, (reference, group) in pyspiro_equations.items():
        medians = [reference.lms(code, age, cm, *group, 1, 2)[1] for age, cm in zip(ages, heights, strict=True)]
        assert compute_percent_predicted(
            sex, ages, heights, medians, Settings(lung_equation=name).lung_equation
        ) == pytest.approx(100)


def test_a_height_in_metres_or_an_age_outside_the_equation_gives_no_number():
    assert np.isnan(compute_percent_predicted("male", [12, 2.9, 96], [1.5, 95, 170], 2)).all()


def compute_percentages(visits, sex="male"):
    return build_patient_case("cf", visits, sex=sex).history["fev1_pct"].values.tolist()


def test_a_reported_value_is_used_as_it_is():
    assert compute_percentages([{"age_years": 12, "height_cm": 150, "fev1_l": 2.2, "fev1_pct": 80}]) == [80]


def test_a_childs_height_is_carried_along_its_centile_for_a_year_at_most():
    measured = {"age_years": 11.5, "height_cm": 146.3}  # half a year on, the CDC median is 3 cm higher
    [carried] = compute_percentages([measured, {"age_years": 12, "fev1_l": 2.2}])
    assert carried == pytest.approx(compute_percent_predicted("male", 12, 149.3, 2.2), abs=0.4)
    assert compute_percentages([measured, {"age_years": 13, "fev1_l": 2.2}]) == []


def test_an_adult_height_never_expires():
    for age in (19, 40):
        visits = [{"age_years": age, "height_cm": 175}, {"age_years": 25, "fev1_l": 3.5}]
        assert compute_percentages(visits) == pytest.approx([83.71], abs=0.005)


def test_an_impossible_height_or_no_sex_gives_no_percentage():
    assert compute_percentages([{"age_years": 25, "height_cm": 107.5, "fev1_l": 2.0}]) == []
    assert compute_percentages([{"age_years": 25, "height_cm": 175, "fev1_l": 3.5}], sex=None) == []
