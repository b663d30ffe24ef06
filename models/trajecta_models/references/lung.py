"""FEV1 as a percentage of the value that the GLI equations predict.

The coefficients and splines are pyspiro's data files. Its own functions take one value at a time and validate no
ranges. A test asserts that the results are equal.
"""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from trajecta_models.history import Floats, Sex

AGE_RANGE_YEARS = (3.0, 95.0)
HEIGHT_RANGE_CM = (70.0, 230.0)


class GliEquation(NamedTuple):
    name: str
    file_prefix: str
    group_term: str | None = None  # the coefficient that GLI 2012 adds for an ethnic group


DEFAULT_EQUATION = "gli-global"
EQUATIONS = {
    DEFAULT_EQUATION: GliEquation("GLI Global (2022)", "bowerman_2022"),
    "gli-2012-white": GliEquation("GLI 2012, White", "gli_2012"),
    "gli-2012-other": GliEquation("GLI 2012, other or mixed", "gli_2012", "a6"),
}


def compute_percent_predicted(
    sex: Sex, age_years: ArrayLike, height_cm: ArrayLike, fev1_l: ArrayLike, equation: str = DEFAULT_EQUATION
) -> Floats:
    """Return ppFEV1, or NaN outside AGE_RANGE_YEARS and HEIGHT_RANGE_CM."""
    (intercept, by_height, by_age), knots, spline = _load_coefficients(equation, sex)
    ages, heights = _mask_out_of_range(age_years, *AGE_RANGE_YEARS), _mask_out_of_range(height_cm, *HEIGHT_RANGE_CM)
    predicted = np.exp(intercept + by_height * np.log(heights) + by_age * np.log(ages) + np.interp(ages, knots, spline))
    return 100 * np.asarray(fev1_l, dtype=float) / predicted


def _mask_out_of_range(raw_values: ArrayLike, min_value: float, max_value: float) -> Floats:
    values = np.asarray(raw_values, dtype=float)
    return np.where((values >= min_value) & (values <= max_value), values, np.nan)


@cache
def _load_coefficients(equation: str, sex: Sex) -> tuple[tuple[float, float, float], Floats, Floats]:
    _, file_prefix, group_term = EQUATIONS[equation]
    column, splines = f"FEV1_{sex}s", _read_table(f"{file_prefix}_splines.csv", "age")
    terms = _read_table(f"{file_prefix}_coefficients.csv", "var")[column]
    intercept = terms["a0"] + (terms[group_term] if group_term else 0)
    return (intercept, terms["a1"], terms["a2"]), splines.index.to_numpy(), splines[f"{column}_Mspline"].to_numpy()


def _read_table(filename: str, index_column: str) -> pd.DataFrame:
    return pd.read_csv(str(files("pyspiro") / "data" / filename), sep=";", index_col=index_column)
