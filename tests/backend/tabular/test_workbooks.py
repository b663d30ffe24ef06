"""Workbook cells are parsed as Excel displays them."""

import datetime
import io
import subprocess
import sys
from pathlib import Path

import openpyxl
import openpyxl.chart
import pytest

from trajecta.core.errors import TrajectaError
from trajecta.tabular.options import Choice

VISIT_DATE = datetime.date(2025, 3, 4)


def create_workbook(*rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def serialise_workbook(workbook):
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("number", "number_format", "expected"),
    [
        (42, "000000", "000042"),
        (1234567, "000000", "1234567"),
        (42, '"CF-"0000', "CF-0042"),
        (123456789, r"000\ 000\ 0000", "012 345 6789"),
        (12.345, "General", "12.345"),
        (410023456789, "General", "410023456789"),
        (42, "0.00", "42"),
    ],
)
def test_numeric_ids(read_values, number, number_format, expected):
    workbook = create_workbook(["MRN", "Date", "PSA"], [number, VISIT_DATE, 1.234])
    workbook.active["A2"].number_format = number_format
    assert read_values(serialise_workbook(workbook), name="ids.xlsx") == [(expected, "2025-03-04", "psa_ng_ml", 1.234)]


def test_comparator_in_number_format_and_time_cell(read_file):
    workbook = create_workbook(["MRN", "Date", "Time", "PSA"], ["P1", VISIT_DATE, datetime.time(9, 30), 0.03])
    workbook.active["D2"].number_format = '"<"0.0'
    [value] = read_file(serialise_workbook(workbook), "lab.xlsx").rows[0].values
    assert (value.comparator, value.value, value.time_of_day) == ("<", 0.03, "09:30")


@pytest.mark.parametrize("number_format", ["General", "000"])
@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheets_are_listed_and_not_read(read_file, state, number_format):
    workbook = create_workbook(["MRN", "Date", "Height (cm)"], ["P1", VISIT_DATE, 130])
    workbook.active["C2"].number_format = number_format
    workbook.copy_worksheet(workbook.active).sheet_state = state
    parsed = read_file(serialise_workbook(workbook), "clinic.xlsx")
    assert (parsed.row_count, parsed.hidden_sheets) == (1, ["clinic.xlsx [Sheet Copy]"])


def test_chart_sheet_and_empty_sheet_in_streamed_workbook(read_values):
    workbook = create_workbook(["MRN", "Date", "PSA"], [42, VISIT_DATE, 0.3])
    workbook.active["A2"].number_format = "000"
    workbook.create_chartsheet().add_chart(openpyxl.chart.LineChart())
    workbook.create_sheet("Empty")
    assert read_values(serialise_workbook(workbook), name="chart.xlsx") == [("042", "2025-03-04", "psa_ng_ml", 0.3)]


def test_unsaved_formula_is_rejected_in_mapped_columns_only(read_file):
    header = ["MRN", "Date", "Height (cm)", "BMI"]
    workbook = create_workbook(header, ["P1", VISIT_DATE, "=52*2.54", 17], ["P2", VISIT_DATE, 130, "=1+1"])
    parsed = read_file(serialise_workbook(workbook), "clinic.xlsx")
    [issue] = parsed.issues
    assert "cell C2 has a formula with no saved value" in issue.reason
    assert [row.patient_id for row in parsed.rows] == ["P2"]


def test_every_sheet_with_an_unrecognised_id_can_be_mapped(read_file):
    workbook = create_workbook(["Folder", "Date", "PSA"], ["P1", VISIT_DATE, 0.3])
    for title, header, cell in (("People", "DOB", "1950-01-02"), ("Operations", "Op day", "2020-01-02")):
        sheet = workbook.create_sheet(title)
        sheet.append(["Folder", header])
        sheet.append(["P1", cell])
    content = serialise_workbook(workbook)
    with pytest.raises(TrajectaError, match=r"\[People\]: No column is known to be the patient id"):
        read_file(content, "clinic.xlsx", columns={"clinic.xlsx [Sheet]:Folder": Choice("patient_id")})
    parsed = read_file(
        content, "clinic.xlsx", columns={"Folder": Choice("patient_id"), "Op day": Choice("surgery_date")}
    )
    assert [list(row.details) for row in parsed.rows] == [[], ["birth_date"], ["surgery_date"]]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/status")
def test_sparse_sheet_memory_is_proportional_to_data(tmp_path):
    workbook = create_workbook(["MRN", "Date", "Height (cm)"], ["P1", VISIT_DATE, 130])
    workbook.active["T999001"] = "stray"
    workbook.save(path := tmp_path / "stray.xlsx")
    code = (
        "import pathlib, re, sys, pandas; from trajecta.tabular.reader import read_rows\n"
        "def get_peak_kb(): return int(re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1])\n"
        "baseline_kb = get_peak_kb()\n"
        "parsed = read_rows([pathlib.Path(sys.argv[1])])\n"
        "print(parsed.row_count, *parsed.sheets[0].remark_lines, get_peak_kb() - baseline_kb)"
    )
    row_count, remark_line, added_kb = map(int, subprocess.check_output([sys.executable, "-c", code, path]).split())
    assert (row_count, remark_line) == (1, 999_001)
    assert added_kb < 50_000


def test_xls_number_formats_are_applied(read_file):
    """The table starts in B3. Its ids have the format 000000, and its PSA values "<"0.0 and 0.0."""
    rows = read_file(Path(__file__).with_name("simulated-formats.xls").read_bytes(), "psa.xls").rows
    assert [(row.patient_id, *row.values[0][1:3]) for row in rows] == [("000042", 0.1, "<"), ("000042", 0.25, "")]
