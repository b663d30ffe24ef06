"""Another spelling of a numeric id matches a patient only with evidence from the file or its source."""

import io
import json

import openpyxl
import pytest

from tests.support.files import import_file, read_export


def create_workbook(*rows):
    """Each row is an id, its number format and a date."""
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["MRN", "Date", "PSA"])
    for patient_id, number_format, date in rows:
        workbook.active.append([patient_id, date, 0.1])
        workbook.active.cell(workbook.active.max_row, 1).number_format = number_format
    workbook.save(content)
    return content.getvalue()


def list_patient_ids(api):
    return sorted(row["patient_id"] for row in read_export(api))


@pytest.mark.parametrize("cell", ["1234", "1234.0"])
def test_patient_stored_under_a_float_id_keeps_it(api, cell):
    api.post("/patients", json={"patient_id": "1234.0"}).raise_for_status()
    import_file(api, f"MRN,Date,PSA\n{cell},2025-03-04,0.1\n")
    assert list_patient_ids(api) == ["1234.0"]


@pytest.mark.parametrize(
    ("stored_id", "number", "number_format", "name", "expected"),
    [
        ("42", 42, "000000", "visits.xlsx", ["42", "42"]),
        ("12.3450", 12.345, "General", "visits.xlsx", ["12.3450", "12.3450"]),
        ("42", 42, "000000", "other clinic.xlsx", ["000042", "42"]),
    ],
)
def test_workbook_id_matches_its_legacy_spelling_in_one_source(api, stored_id, number, number_format, name, expected):
    import_file(api, create_workbook((stored_id, "@", "2025-03-04")), "visits.xlsx")
    import_file(api, create_workbook((number, number_format, "2025-06-03")), name)
    assert list_patient_ids(api) == expected


def test_erased_patient_is_held_back_under_a_formatted_id(api, settings):
    import_file(api, create_workbook((42, "General", "2025-03-04")), "visits.xlsx")
    api.post("/erasures", json={"patient_id": "42", "confirm_patient_id": "42"}).raise_for_status()
    import_file(api, create_workbook((42, "000000", "2025-03-04")), "visits.xlsx")
    assert list_patient_ids(api) == []
    indexes = [json.loads(path.read_text()) for path in settings.data_dir.rglob("patients.json")]
    assert indexes and not any(index["patient_ids"] for index in indexes)


@pytest.mark.parametrize(("psa", "expected"), [(0.1, {"0042"}), (0.7, {"0042", "42"})])
def test_stripped_zeros_match_only_if_the_values_repeat(api, psa, expected):
    def format_csv(patient_id, value, visit_count):
        return "MRN,Date,PSA\n" + "".join(f"{patient_id},202{year}-03-04,{value}\n" for year in range(visit_count))

    import_file(api, format_csv("0042", 0.1, 4))
    import_file(api, format_csv("42", psa, 5))
    assert set(list_patient_ids(api)) == expected
