import datetime

import pandas as pd
import pytest

from trajecta.demo.simulation import simulate_programme, write_cohort
from trajecta.programmes.registry import SIMULATED_DEFINITIONS


@pytest.mark.parametrize(
    ("programme", "columns", "qualifiers"),
    [
        (
            "cf",
            ["weight_kg", "fvc_pct", "fvc_l", "lci", "culture", "genotype"],
            {"bronchodilator": "post", "setting": "home"},
        ),
        (
            "growth",
            ["weight_kg", "bone_age_years", "tanner_stage", "igf1_sds", "gestation_weeks"],
            {"position": "lying"},
        ),
    ],
)
def test_a_simulated_file_has_each_optional_input(tmp_path, programme, columns, qualifiers):
    write_cohort(simulate_programme(SIMULATED_DEFINITIONS[programme], 40, 1, datetime.date(2026, 1, 1)), tmp_path)
    visits = pd.read_csv(tmp_path / "visits.csv")
    assert [name for name in columns if visits[name].isna().all()] == []
    assert {name: visits[name].dropna().iloc[0] for name in qualifiers} == qualifiers
