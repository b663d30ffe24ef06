"""Simulated files in the layouts of laboratories, spirometers and clinic spreadsheets."""

import pytest

from trajecta.core.errors import TrajectaError
from trajecta.tabular.options import Choice


def format_visits(measure, headers, first_cells, second_cells):
    return f"MRN,Date,{measure},{headers}\nP1,2025-03-04,81,{first_cells}\nP1,2025-06-03,78,{second_cells}\n"


def list_stored_values(parsed):
    values = (value for row in parsed.rows for value in row.values if not value.retracted)
    return [f"{value.comparator}{value.value:g}" for value in values]


@pytest.mark.parametrize(
    ("measure", "headers", "first_cells", "second_cells"),
    [
        ("fev1_pct", "Culture status", "Final", "Cancelled"),
        ("fev1_pct", "Sputum", "Rejected", "Normal"),
        ("fev1_pct", "Unit", "A/E", "HDU"),
        ("fev1_pct", "Rank", "Sgt", "Sgt"),
        ("height_cm", "Next visit date,Next visit status", "2025-06-03,Booked", "2025-09-02,Cancelled"),
        ("height_cm", "Unit", "Paeds/Endo", "Paeds/Endo"),
        ("height_cm", "Units", "Ward 5", "Ward 6"),
        ("height_cm", "Plan", "Continue", "Revised"),
        ("height_cm", "Comments", "dose given in error", "MRI cancelled by patient"),
        ("PSA", "Biopsy specimen date", "2024-01-05", "2024-01-05"),
        ("PSA", "Metastases", "Not detected", "Not detected"),
        ("PSA", "Included,STAT", "Yes,Y", "Yes,N"),
        ("PSA", "Baseline PSA,Baseline date,PSA nadir", "8,2024-01-05,0.1", "8,2024-01-05,0.1"),
        ("PSA", "LOD", "0.1", "0.1"),
    ],
)
def test_unrelated_columns_change_nothing(read_file, measure, headers, first_cells, second_cells):
    parsed = read_file(format_visits(measure, headers, first_cells, second_cells))
    assert (list_stored_values(parsed), parsed.issues) == (["81", "78"], [])


@pytest.mark.parametrize(
    ("headers", "first_cells", "second_cells", "expected"),
    [
        ("OBX-11", "F", "W", ["81"]),
        ("RSLT_STAT", "F", "X", ["81"]),
        ("Estado", "Validado", "Anulado", ["81"]),
        ("Statut", "Validé", "Annulé", ["81"]),
        ("Status,Comment", "Final,", "Cancelled,drawn from wrong patient", ["81"]),
        ("<LOD", "Y", "N", ["<81", "78"]),
        ("Lab comment", "Result is below the limit of detection", "", ["<81", "78"]),
    ],
)
def test_qualifiers_are_applied(read_file, headers, first_cells, second_cells, expected):
    parsed = read_file(format_visits("PSA", headers, first_cells, second_cells))
    assert (list_stored_values(parsed), parsed.issues) == (expected, [])


@pytest.mark.parametrize(
    ("content", "header"),
    [
        (format_visits("PSA", "psa_operator", "1", "2"), "psa_operator"),
        (format_visits("PSA", "Result Active", "1", "0"), "Result Active"),
        (format_visits("fev1_pct", "ECG status", "Final", "Cancelled"), "ECG status"),
        ("MRN,Date,Rank,fev1_l\nP1,2025-03-04,2,3.4\nP1,2025-03-04,1,3.5\n", "Rank"),
        ("MRN,Date,PSA 3m,PSA 6m\nP1,2025-03-04,0.1,0.2\n", "PSA 6m"),
        ("MRN,Height 2024,Height 2025\nP1,120,126\n", "Height 2025"),
        ("MRN,Date A,Height A,Date B,Height B\nP1,2025-03-04,120,2025-06-03,122\n", "Height B"),
        ("MRN,Date,Height,Follow-up date,Follow-up height\nP1,2025-03-04,120,2025-06-03,122\n", "Follow-up height"),
    ],
)
def test_ambiguous_columns_raise_questions(read_file, content, header):
    with pytest.raises(TrajectaError, match=f"column {header}: "):
        read_file(content)


def test_mapped_follow_up_value_uses_follow_up_date(read_values):
    content = "MRN,Date,Height,Follow-up date,Follow-up height\nP1,2025-03-04,120,2025-06-03,122\n"
    columns = {"Follow-up date": Choice("date"), "Follow-up height": Choice("height_cm")}
    assert [row[1::2] for row in read_values(content, columns=columns)] == [("2025-03-04", 120), ("2025-06-03", 122)]


@pytest.mark.parametrize(
    ("header", "cells"), [("Versuch", "123"), ("Best", ["", "*", ""]), ("Best", ["", "Y", ""]), ("Best", "NYN")]
)
def test_best_trial_is_stored(read_file, header, cells):
    rows = [f"P1,2025-03-04,{fev1},{cell}" for fev1, cell in zip((3.41, 3.48, 2.7), cells, strict=True)]
    assert list_stored_values(read_file("\n".join([f"MRN,Date,FEV1 Meas,{header}", *rows]))) == ["3.48"]


@pytest.mark.parametrize(
    "comment", ["Wrong patient - please disregard", "Result entered in error by lab", "Cancelled", "Specimen rejected"]
)
def test_comment_with_a_retraction_rejects_its_row(read_file, comment):
    content = format_visits("PSA", "Notes", "well", comment)
    parsed = read_file(content)
    assert [parsed.locate_issue(issue)[1:3] for issue in parsed.issues] == [(3, "Notes")]
    assert list_stored_values(parsed) == ["81"]
    assert list_stored_values(read_file(content, columns={"Notes": Choice("ignore")})) == ["81", "78"]


def test_cancelled_appointment_without_a_value_is_not_rejected(read_values):
    assert len(read_values("MRN,Date,PSA,Notes\nP1,2025-03-04,0.1,\nP1,2025-06-03,NA,Cancelled\n")) == 1


@pytest.mark.parametrize("cell", ["999", "9999.0"])
def test_psa_missing_value_code_raises_question(read_file, cell):
    content, code = f"MRN,Date,PSA\nP1,2025-03-04,0.1\nP1,2025-06-03,{cell}\n", cell.removesuffix(".0")
    with pytest.raises(TrajectaError, match=f"'PSA:{code}=ignore' or --codes 'PSA:{code}={code}'"):
        read_file(content)
    assert list_stored_values(read_file(content, columns={"PSA": Choice(codes=f"{code}={code}")})) == ["0.1", code]


@pytest.mark.parametrize("cells", [[">999"], ["990", "999", "1010"]])
def test_plausible_psa_of_999_is_stored(read_file, cells):
    rows = [f"P{index},2025-03-04,{cell}" for index, cell in enumerate(cells)]
    assert list_stored_values(read_file("\n".join(["MRN,Date,PSA", *rows]))) == cells


@pytest.mark.parametrize(
    ("cells", "expected"), [(["1234.0", "1234", "7.00"], {"1234", "7"}), (["12.0", "12.1"], {"12.0", "12.1"})]
)
def test_float_ids_are_integers_unless_the_column_has_fractions(read_file, cells, expected):
    assert read_file("MRN,Sex\n" + "".join(f"{cell},F\n" for cell in cells)).patient_ids == expected
