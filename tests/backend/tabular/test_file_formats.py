"""The same data parses to the same rows in every file format and encoding."""

import datetime
import io
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajecta.core.errors import TooLargeError, TrajectaError
from trajecta.tabular import limits
from trajecta.tabular import reader as reading
from trajecta.tabular.options import Choice
from trajecta.tabular.writing import escape_formula, unescape_formula

REFERENCE_CSV = "patient_id,date,height_cm\nZoë 3,2021-04-03,132.5\n007,2021-11-23,135\n"
EXPECTED_HEIGHTS = [("Zoë 3", "2021-04-03", "height_cm", 132.5), ("007", "2021-11-23", "height_cm", 135)]


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(REFERENCE_CSV.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(REFERENCE_CSV.replace(",", separator) for separator in ("\t", ";", "|", ", ")),
        *(REFERENCE_CSV.replace("\n", ending) for ending in ("\r\n", "\r", ",\n", " \n", "\n\n", "\n,,\n")),
        "sep=;\n" + REFERENCE_CSV.replace(",", ";").replace(".", ","),
        'Heights, "spring clinic\nExported by:,someone\n\n' + REFERENCE_CSV + "Total,,267.5\nPrinted on: Monday\n",
        REFERENCE_CSV.replace("ë", "e\u0308"),
        REFERENCE_CSV.replace("\n007", "\npatient_id,date,height_cm\n007"),
        'Height (m),Visit Date,MRN\n1.325,3 Apr 2021,Zoë 3\n1.35,"November 23, 2021",007\n',
        "MRN,Date,Height\n,,mm\nZoë 3,20210403,1325\n007,2021/11/23,1350\n",
        "MRN,Date,Height\nZoë 3,4/3/21 9:30 AM,132.5 cm\n007,11/23/21 2:00 PM,1.35m\n",
        "Patient;Date;LOINC;Result;Units\nZoë 3;03APR2021;8302-2;1,325;m\n007;23NOV2021;8302-2;135,0;cm\n"
        "007;23NOV2021;19926-5;80;%\n",
    ],
)
def test_text_files(read_values, content):
    assert read_values(content) == EXPECTED_HEIGHTS


def test_a_workbook_with_notes_an_offset_table_and_a_second_table(read_file):
    heights = [
        [],
        [None, "Heights"],
        [None, "MRN", "Date", "Height (cm)"],
        [None, 7, datetime.date(2021, 4, 3), 132.125],
    ]
    heights.append([None, "007", datetime.datetime(2021, 4, 3, 23, 30), "#DIV/0!"])
    parsed = read_file(
        build_workbook(Notes=[["Read me"]], Heights=heights, People=[["MRN", "Sex"], [7, "F"]]), "clinic.xlsx"
    )
    assert [(row.patient_id, row.values and row.values[0].value, row.details) for row in parsed.rows] == [
        ("7", 132.125, {}),
        ("7", (), {"sex": "female"}),
    ]
    assert parsed.locate_issue(*parsed.issues) == (
        "clinic.xlsx [Heights]",
        5,
        "Height (cm)",
        "'#DIV/0!' is not a number",
    )
    assert parsed.skipped_sheets == ["clinic.xlsx [Notes]"]


def test_xls_workbook(read_values):
    content = Path(__file__).with_name("simulated-heights.xls").read_bytes()
    assert read_values(content, name="heights.xls") == [
        ("7", "2021-04-03", "height_cm", 132.125),
        ("007", "2021-03-04", "height_cm", 98.5),
    ]


@pytest.mark.parametrize(("text", "encoding"), [("玖厂乖巢" * 4, "utf-8"), ("Ærø", "cp1252"), ("Ærø", "utf-8")])
def test_encoding_is_detected_after_long_ascii_prefix(read_values, text, encoding):
    content = "patient_id,age_years,height_cm,note\n" + f"P,9,130,{'x' * 999}\n" * 300 + f"{text},9,130,\n"
    assert read_values(content.encode(encoding))[-1][0] == text


def test_encoding_option_overrides_detection(read_values):
    assert read_values(REFERENCE_CSV.replace("Zoë", "Зоя").encode("cp1251"), encoding="cp1251")[0][0] == "Зоя 3"


def test_ids_are_text(read_file):
    ids = ["007", "7", "1e5", "NA", "12/345", "Zoë 3"]
    assert [
        row.patient_id
        for row in read_file("patient_id,age_years\n" + "".join(f"{patient_id},9\n" for patient_id in ids)).rows
    ] == ids


def test_issue_line_number_accounts_for_multiline_cells(read_file):
    parsed = read_file('Title\n\nMRN,note,Age,Height (cm)\nP1,"two\nlines",9,130\n\nP1,,10,tall\nP1,,11,132,5\n')
    assert [str(parsed.locate_issue(issue)) for issue in parsed.issues] == [
        "visits.csv, line 7, column Height (cm): 'tall' is not a number",
        "visits.csv, line 8: has more cells than the header. Is a separator inside a value?",
    ]
    assert len(parsed.rows) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('patient_id,age_years,note\nP1,9,"open\nP2,9,\nP3,9,"shut"\n', "line 2: a quotation mark"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"\xd0\xcf\x11\xe0 cut short", "cannot be opened"),
        ("a,b\n1,2\n", "No column is known to be the patient id"),
        ("MRN,Height (cm)\nP1,130\n", "No column is known to be the date"),
        ("x" * 1_000_001, "limit of 1,000,000 characters"),
    ],
    ids=range(7),
)
def test_unreadable_file_raises_specific_error(read_file, content, message):
    with pytest.raises(TrajectaError, match=message):
        read_file(content)


def test_limits_allow_registry_files_and_row_limit_is_enforced(read_file, monkeypatch):
    assert limits.MAX_IMPORT_ROWS >= 2_000_000 and limits.MAX_IMPORT_BYTES >= 500_000_000
    monkeypatch.setattr(reading, "MAX_IMPORT_ROWS", 1)
    with pytest.raises(TooLargeError, match="rows"):
        read_file(REFERENCE_CSV)


def test_oversized_unpacked_workbook_is_rejected_before_parsing(read_file, monkeypatch):
    buffer = io.BytesIO(build_workbook(Sheet=[["MRN", "Sex"]]))
    with zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings2.xml", b" " * 2_000_000)
    monkeypatch.setattr(limits, "MAX_IMPORT_BYTES", 1_000_000)
    with pytest.raises(TooLargeError, match="2 MB unpacked"):
        read_file(buffer.getvalue(), "large.xlsx")


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "cp1250") for name in ("Łukasz Wałęsa", "Jiří Dvořák", "Erdős Győző")),
        *((name, "cp1252") for name in ("José Muñoz", "Bjørn", "Irène", "Niccolò Però", "Þórður Guðmundsson")),
        ("Зоя Иванова", "cp1251"),
        ("Ayşe Yılmaz Doğan", "cp1254"),
    ],
)
def test_legacy_encodings_are_detected(read_file, name, encoding):
    content = f"patient_id,name,date,height_cm\nP1,{name},2021-04-03,132.5\n"
    assert read_file(content.encode(encoding)).rows[0].details == {"name": name}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('"fidgety" child', '"fidgety" child'),
        ('"unclosed', '"unclosed'),
        ('a "b" c', 'a "b" c'),
        ('"""quoted"" by Excel"', '"quoted" by Excel'),
        ('"two\nlines"', "two lines"),
    ],
)
def test_quotation_marks_in_tsv_cells(read_file, cell, expected):
    rows = read_file(f"patient_id\tname\tsex\nP1\t{cell}\tF\nP2\tB\tM\n", "people.tsv").rows
    assert [row.details["name"] for row in rows] == [expected, "B"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("'=+-@\t\r 1.a", max_size=5))
def test_formula_escaping_is_safe_and_reversible(text):
    escaped = escape_formula(text)
    assert unescape_formula(escaped) == text
    if escaped.lstrip(" ")[:1] in tuple("=+-@\t\r"):
        assert float(escaped) <= 0


@pytest.mark.parametrize(
    ("header", "unit", "cell", "measure", "expected"),
    [
        ("FEV1 % predicted", "%", "82", "fev1_pct", 82),
        ("ppFEV1", "% predicted", "82", "fev1_pct", 82),
        ("Post-BD FEV1 (% pred)", "[%]", "82", "fev1_pct", 82),
        ("FEV1 (L)", "L", "2.5", "fev1_l", 2.5),
        ("Height (in)", "inches", "50", "height_cm", 127),
        ("PSA (pg/mL)", "pg/mL", "200", "psa_ng_ml", 0.2),
        ("Exacerbation", "(yes/no)", "yes", "exacerbation", 1),
    ],
)
def test_units_row_does_not_hide_a_recognised_column(read_values, header, unit, cell, measure, expected):
    content = f"MRN,Visit date,{header}\n,dd/mm/yy,{unit}\nP1,25/03/24,{cell}\n"
    assert read_values(content) == [("P1", "2024-03-25", measure, expected)]


def test_header_that_repeats_its_unit_is_recognised(read_values):
    assert read_values("MRN,Age,FEV1 % predicted (%)\nP1,12,82\n") == [("P1", "12.0", "fev1_pct", 82)]


@pytest.mark.parametrize(("header", "unit"), [("Stature (cm)", "in"), ("Height", "%"), ("Height", "(SDS)")])
def test_units_row_that_contradicts_its_header_raises_question(read_values, header, unit):
    content, column = f"MRN,Age,{header}\n,years,{unit}\nP1,9,50\n", f"{header} ({unit.strip('()')})"
    with pytest.raises(TrajectaError, match=r"does not fit the header.*--unit"):
        read_values(content)
    assert read_values(content, columns={column: Choice(unit="in")}) == [("P1", "9.0", "height_cm", 127)]
    assert read_values(content, columns={column: Choice("ignore")}) == []
