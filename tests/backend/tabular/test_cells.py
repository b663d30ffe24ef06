"""Parsing of cells and headers, and the questions that ambiguous input raises."""

import datetime

import pytest

from trajecta.core.errors import TrajectaError
from trajecta.records.rows import Enrolment, ReportedEvent, ReportedTime, Value
from trajecta.tabular.headers import match_header
from trajecta.tabular.options import Choice


def parse_visit_time(text):
    return ReportedTime(datetime.date.fromisoformat(text))


def test_one_unambiguous_date_sets_column_date_order(read_values):
    header = "patient_id;date;height_cm\nP1;03.04.2021;132,5\n"
    assert read_values(header + "P1;23.11.2021;135\n")[0] == ("P1", "2021-04-03", "height_cm", 132.5)
    assert read_values(header + "P1;11.23.2021;135\n")[0][1] == "2021-03-04"


@pytest.mark.parametrize(
    ("rows", "question", "options", "expected"),
    [
        (
            "03.04.2021;1",
            r"line 2, column date: .*ambiguous.* --date-order dmy\|mdy",
            {"date_order": "dmy"},
            ("2021-04-03", 1),
        ),
        ("44289;1", "count of days", {"date_order": "serial"}, ("2021-04-03", 1)),
        ("21-04-03;1", "two digits", {"date_order": "ymd"}, ("2021-04-03", 1)),
        ("2021-04-03;1,234", r"--decimal-mark point\|comma", {"decimal_mark": "comma"}, ("2021-04-03", 1.234)),
        ("2021-04-03;1.234", "ambiguous", {"decimal_mark": "comma"}, ("2021-04-03", 1234)),
    ],
)
def test_ambiguous_date_or_number_raises_question(read_values, rows, question, options, expected):
    content = f"patient_id;date;psa_ng_ml\nP1;{rows}\n"
    with pytest.raises(TrajectaError, match=question):
        read_values(content)
    assert read_values(content, **options)[0][1::2] == expected


def test_mixed_date_orders_raise_question_then_reject_mismatched_rows(read_file):
    content = "patient_id,date\nP1,23/11/2021\nP1,11/23/2021\n"
    with pytest.raises(TrajectaError, match="has the day first, but"):
        read_file(content)
    assert [issue.row for issue in read_file(content, date_order="dmy").issues] == [1]


def test_timestamp_keeps_local_date(read_values):
    assert read_values("patient_id,date,height_cm\nP1,2024-03-01T00:30:00+11:00,130\n")[0][1] == "2024-03-01"


@pytest.mark.parametrize(
    ("header", "cell", "unit", "expected"),
    [
        ("Height", 52, "in", ("height_cm", 132.08)),
        ("Height", 1.32, "m", ("height_cm", 132)),
        ("FEV1", 2450, "mL", ("fev1_l", 2.45)),
        ("FEV1", 0.85, "L", ("fev1_l", 0.85)),
    ],
)
def test_ambiguous_unit_raises_question(read_values, header, cell, unit, expected):
    content = f"MRN,Age,{header}\nP1,9,{cell}\n"
    with pytest.raises(TrajectaError, match=f"--unit '{header}=.*{unit}"):
        read_values(content)
    assert read_values(content, columns={header: Choice(unit=unit)})[0][2:] == expected


@pytest.mark.parametrize(
    ("header", "field", "unit"),
    [
        ("Height (inches)", "height_cm", "inches"),
        ("Height in cm", "height_cm", "cm"),
        ("height_in", "height_cm", "in"),
        ("FEV1 (% predicted)", "fev1_pct", None),
        ("ppFEV1", "fev1_pct", None),
        ("PSA (µg/L)", "psa_ng_ml", "ug/L"),
        ("Age (months)", "age_years", "months"),
        ("Date of Birth", "birth_date", None),
        ("GH start date", "growth_hormone_date", None),
    ],
)
def test_common_headers_are_matched(header, field, unit):
    assert match_header(header).choice == Choice(field, unit and unit.replace("inches", "in"))


@pytest.mark.parametrize(
    "header",
    ["FEV1 predicted", "FEV1/FVC", "Free PSA", "PSA density", "Height SDS", "Sitting height", "Age at diagnosis"],
)
def test_unrelated_headers_are_not_matched(header):
    assert match_header(header) is None


def test_comparators_missing_value_markers_and_booleans(read_file):
    rows = read_file("MRN,Age,PSA,Exacerbation\nP1,60,< 0.1,Yes\nP1,61,n/a,0.0\nP1,62,NaN,\nP1,63,.,unknown\n").rows
    assert [row.values for row in rows] == [
        (Value("psa_ng_ml", 0.1, "<"), Value("exacerbation", 1)),
        (Value("exacerbation", 0),),
        (),
        (),
    ]


def test_numeric_sex_codes_raise_question(read_file):
    with pytest.raises(TrajectaError, match="--codes 'Sex:1=female,2=male'"):
        read_file("MRN,Sex\nP1,2\n")
    assert read_file("MRN,Sex\nP1,2\n", columns={"sex": Choice(codes="1=male,2=female")}).rows[0].details == {
        "sex": "female"
    }


def test_two_candidate_id_columns_raise_question(read_file):
    content = "Patient No,MRN,Sex\n1,A,F\n"
    with pytest.raises(TrajectaError, match="Both 'Patient No' and 'MRN'"):
        read_file(content)
    assert read_file(content, columns={"MRN": Choice("patient_id")}).rows[0].patient_id == "A"
    with pytest.raises(TrajectaError, match="No file has a column named 'MNR'"):
        read_file(content, columns={"MNR": Choice("patient_id")})


def test_ward_and_study_visit_columns_are_ignored(read_values):
    content = "MRN,Age,Height (cm),Unit,Event\nP1,9,130,Ward 4,baseline\n"
    assert read_values(content) == [("P1", "9.0", "height_cm", 130)]


def test_events_in_rows_and_in_columns(read_file):
    rows = read_file(
        "MRN,Treatment,Drug,Start,End\nP1,IV antibiotics,tobramycin,2021-04-03,2021-04-17\nP1,Kaftrio,,2021-06-01,\n"
    ).rows
    assert [row.events for row in rows] == [
        (
            ReportedEvent(
                "iv_antibiotics", parse_visit_time("2021-04-03"), parse_visit_time("2021-04-17"), "tobramycin"
            ),
        ),
        (ReportedEvent("modulator", parse_visit_time("2021-06-01"), detail="Kaftrio"),),
    ]
    [row] = read_file(
        "MRN,IV start,IV end,Date of death,Programme\nP1,2021-04-03,2021-04-17,2022-01-01,CF; growth\n"
    ).rows
    course = ReportedEvent("iv_antibiotics", parse_visit_time("2021-04-03"), parse_visit_time("2021-04-17"))
    assert row.events == (course, ReportedEvent("death", parse_visit_time("2022-01-01")))
    assert row.enrolments == (Enrolment("cf"), Enrolment("growth"))


def test_a_diagnosis_at_every_visit_is_one_event(read_file):
    rows = read_file("MRN,Age,Diagnosis\nP1,9,Turner syndrome\nP1,8,Turner syndrome\n").rows
    assert [event for row in rows for event in row.events] == [
        ReportedEvent("diagnosis", ReportedTime(None, 8), detail="Turner syndrome")
    ]


def test_us_registry_preset(read_file):
    header = "eDWID,encounterdate,encounterage,height,FEV1,GLI_FEV1_pct_predicted,gli_fev1_ppred_rn,pe_assessment\n"
    content = header + "1,3/4/2021,12.1,150,2.2,89,92,3\n"
    [row] = read_file(content).rows
    assert row.time == ReportedTime(datetime.date(2021, 3, 4), 12.1)
    assert row.values == (Value("height_cm", 150), Value("fev1_l", 2.2), Value("fev1_pct", 89))
    assert read_file(content, columns={"pe_assessment": Choice("exacerbation")}).rows[0].values[-1] == Value(
        "exacerbation", 1
    )
    with pytest.raises(TrajectaError, match="not in the order that such files have had"):
        read_file(content + "1,23/4/2021,12.2,150,2.2,89,92,3\n")
    [row] = read_file("eDWID,Gender,DOB_Year,Modulator_trikafta_first_date\n1,F,2009,1/2/2020\n").rows
    assert row.events == (ReportedEvent("modulator", parse_visit_time("2020-01-02"), detail="trikafta"),)


def test_uk_registry_preset(read_values):
    content = "s01caseid_original,s01sex,s01height,s01encounterageyears,s03cliqtrfev1\nB1,F,150,12,2.2\n"
    assert read_values(content) == [("B1", "12.0", "height_cm", 150), ("B1", "12.0", "fev1_l", 2.2)]
