import csv
import subprocess
import sys

import pytest

from tests.support.commands import invoke_trajecta
from trajecta_models.core.forecast import QUANTILES

HEADER = "patient_id,sex,age_years,fev1_pct,exacerbation\n"
ROWS = ["007,male,12,88,no\n", "007,male,12.5,80,yes\n", "007,male,13,86,no\n", "7,female,4,95,no\n"]


@pytest.fixture
def run_forecast(settings, tmp_path):
    def run_command(rows, targets="007,14\n7,5\n", out="out.csv"):
        (tmp_path / "history.csv").write_text(HEADER + "".join(rows))
        (tmp_path / "targets.csv").write_text("patient_id,age_years\n" + targets)
        options = ("--measure", "fev1_pct", "--at", tmp_path / "targets.csv", "--out", tmp_path / out)
        process = invoke_trajecta(settings, "forecast", tmp_path / "history.csv", *options, check=False)
        return None if process.returncode else [
            *csv.DictReader((tmp_path / out).read_text().splitlines())
        ], process.stderr

    return run_command


def test_forecast_matches_the_api_in_any_row_order(run_forecast, api):
    (row, too_young), notes = run_forecast(ROWS)
    assert run_forecast(ROWS[::-1])[0] == [row, too_young]
    assert list(row) == ["patient_id", "age_years", *QUANTILES, "exacerbation_probability"]
    assert too_young["q50"] == ""
    assert "default estimates" in notes
    assert "1 of 2 rows are left blank" in notes

    uploaded = api.post("/imports", files={"file": ("history.csv", HEADER + "".join(ROWS))}).json()
    api.post(f"/imports/{uploaded['id']}/commit").raise_for_status()
    [point] = api.get("/patients/007/trajectories/fev1_pct?at=14").json()["forecast"]["points"]
    assert [float(row[name]) for name in QUANTILES] == pytest.approx([point[name] for name in QUANTILES])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows": [*ROWS, "8,male,12,0.85,no\n"]}, "history.csv, line 6, column fev1_pct: 0.85 is outside"),
        ({"targets": "07,14\n"}, "targets.csv, line 2, column patient_id: 07 is not in the history"),
        ({"targets": ""}, "targets.csv has no rows"),
        ({"out": "history.csv"}, "would overwrite an input file"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(run_forecast, tmp_path, changes, message):
    output_rows, stderr = run_forecast(**{"rows": ROWS} | changes)
    assert (output_rows, (tmp_path / "out.csv").exists()) == (None, False)
    assert message in stderr


def test_the_command_limits_blas_threads_before_numpy_is_loaded(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    program = """
import os, sys
def print_thread_limit(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        print(os.environ.get("OPENBLAS_NUM_THREADS"))
sys.addaudithook(print_thread_limit)
import trajecta.cli, numpy
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "1\n"
