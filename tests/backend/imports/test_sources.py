"""A file supersedes only its source's values, and the preview reports moved or omitted visits."""

import pytest

from tests.support.commands import invoke_trajecta
from tests.support.files import import_file, read_export, upload_file

FIRST_QUARTER = ("P1,2025-01-07,80", "P1,2025-02-04,78", "P1,2025-03-04,76", "P2,2025-01-14,90")
MOVED_VISIT = ("P1,2025-01-07,80", "P1,2025-02-14,78", "P1,2025-03-04,76", "P2,2025-01-14,90", "P1,2025-06-03,75")


def format_csv(*rows):
    return "\n".join(("patient_id,date,fev1_pct", *rows)) + "\n"


def list_values(api, patient_id="P1"):
    return [(row["date"], float(row["value"])) for row in read_export(api) if row["patient_id"] == patient_id]


def answer_and_commit(api, preview, **choices):
    api.put(f"/imports/{preview['id']}/choices", json=choices).raise_for_status()
    return api.post(f"/imports/{preview['id']}/commit").raise_for_status().json()


def test_same_file_name_in_two_directories_is_two_sources(api, settings, tmp_path):
    def import_file(directory, *rows):
        (path := tmp_path / directory / "export.csv").parent.mkdir(parents=True)
        path.write_text(format_csv(*rows))
        invoke_trajecta(settings, "import", path)

    import_file("north/2025Q1", "P1,2025-01-07,60")
    import_file("south/2025Q1", "P1,2025-01-07,85")
    assert [value for _, value in list_values(api)] == [60, 85]
    import_file("north/2025Q2", "P1,2025-01-07,61", "P1,2025-04-08,62", "P3,2025-04-08,70")
    assert [value for _, value in list_values(api)] == [61, 85, 62]


@pytest.mark.parametrize("name", ["export.csv", "visits.csv"])
def test_upload_with_same_name_and_other_patients_raises_question(api, name):
    north = import_file(api, format_csv("P1,2025-01-07,60", "N1,2025-01-07,70", "N2,2025-01-07,71"), name)
    preview = upload_file(api, format_csv("P1,2025-01-07,85", "S1,2025-01-07,72", "S2,2025-01-07,73"), name)
    [question] = preview["report"]["questions"]
    same_source, other_source = question["answers"]
    assert (question["setting"], same_source) == ("source", north["source"])
    assert api.post(f"/imports/{preview['id']}/commit").status_code == 422
    answer_and_commit(api, preview, source=other_source)
    corrected = import_file(api, format_csv("P1,2025-01-07,61", "N1,2025-01-07,70", "N2,2025-01-07,71"), name)
    assert corrected["source"] == north["source"]
    assert [value for _, value in list_values(api)] == [61, 85]


def test_saved_unit_is_not_applied_to_another_sender_with_the_same_file_name(api):
    options = '{"columns": {"Height": {"unit": "in"}}}'
    import_file(api, "MRN,Date,Height\nN1,2025-01-07,52\n", "export.csv", options=options)
    preview = upload_file(api, "MRN,Date,Height\nS1,2025-01-07,60\n", "export.csv")
    assert [question["setting"] for question in preview["report"]["questions"]] == ["unit"]


def test_two_times_of_day_in_two_files_are_two_tests(api):
    import_file(api, format_csv("P1,2025-01-06 09:00,60"), "daily_2025-01-06.csv")
    import_file(api, format_csv("P1,2025-01-06 17:00,85"), "daily_2025-01-07.csv")
    assert [(row["value"], row["time_of_day"]) for row in read_export(api)] == [("60.0", "09:00"), ("85.0", "17:00")]


@pytest.mark.both_databases
@pytest.mark.parametrize(("policy", "expected_dates"), [("withdraw", ["02-14"]), ("keep", ["02-04", "02-14"])])
def test_moved_visit_raises_question(api, policy, expected_dates):
    import_file(api, format_csv(*FIRST_QUARTER), "visits_2025Q1.csv")
    before = list_values(api)
    preview = upload_file(api, format_csv(*MOVED_VISIT), "visits_2025Q2.csv")
    [missing] = preview["report"]["missing_values"]
    assert preview["status"] == "needs_answers"
    assert (missing["patient_id"], missing["time"], missing["moved_to"]) == ("P1", "2025-02-04", "2025-02-14")
    result = answer_and_commit(api, preview, options={"missing_values": policy})
    assert (result["report"]["missing_count"], result["report"]["missing_values"]) == (1, [])
    assert [date[5:] for date, value in list_values(api) if value == 78] == expected_dates
    api.post(f"/imports/{result['id']}/undo").raise_for_status()
    assert list_values(api) == before


def test_command_lists_moved_visit_and_stores_nothing(api, settings, tmp_path):
    import_file(api, format_csv(*FIRST_QUARTER), "visits_2025Q1.csv")
    (path := tmp_path / "visits_2025Q2.csv").write_text(format_csv(*MOVED_VISIT))
    result = invoke_trajecta(settings, "import", path, check=False)
    assert result.returncode and "--missing-values withdraw|keep" in result.stderr
    assert "P1, 2025-02-04, fev1_pct 78, perhaps moved to 2025-02-14" in result.stderr
    assert len(list_values(api)) == 3
    result = invoke_trajecta(settings, "import", path, "--missing-values", "withdraw")
    assert "no longer gives: 1, withdrawn" in result.stdout


@pytest.mark.parametrize(
    ("rows", "missing_count"),
    [
        (["P1,2025-03-18,76"], 0),
        (["P1,2025-03-04,76", "P1,2025-03-18,74"], 0),
        (["P1,2025-01-07,80", "P1,2025-03-04,76", "P1,2025-06-03,75"], 1),
    ],
    ids=["increment", "rolling period", "omitted row"],
)
def test_omitted_values_are_kept_without_a_question(api, rows, missing_count):
    import_file(api, format_csv(*FIRST_QUARTER), "visits_2025Q1.csv")
    assert import_file(api, format_csv(*rows), "visits_2025Q2.csv")["report"]["missing_count"] == missing_count
    assert len(list_values(api)) == 4


def test_value_confirmed_by_another_source_is_never_withdrawn(api):
    import_file(api, format_csv(*FIRST_QUARTER), "visits_2025Q1.csv")
    import_file(api, format_csv("P1,2025-02-04,78"), "laboratory.csv")
    import_file(api, format_csv(*MOVED_VISIT), "visits_2025Q2.csv", options='{"missing_values": "withdraw"}')
    assert ("2025-02-04", 78) in list_values(api)


def test_changed_file_name_pattern_raises_question(api):
    first = import_file(api, format_csv(*FIRST_QUARTER), "visits_2025Q1.csv")
    preview = upload_file(api, format_csv("P1,2025-01-07,88", *FIRST_QUARTER[1:]), "Spring clinic list.csv")
    assert first["source"] in preview["report"]["questions"][0]["answers"]
    answer_and_commit(api, preview, source=first["source"])
    assert [value for _, value in list_values(api)] == [88, 78, 76]


def test_renamed_edition_that_only_adds_rows_can_be_corrected_later(api):
    import_file(api, format_csv(*FIRST_QUARTER), "visits_2025Q1.csv")
    import_file(api, format_csv(*FIRST_QUARTER, "P1,2025-06-03,75"), "clinic list 2025Q2.csv")
    import_file(api, format_csv("P1,2025-01-07,88", *FIRST_QUARTER[1:], "P1,2025-06-03,75"), "clinic list 2025Q3.csv")
    assert [value for _, value in list_values(api)] == [88, 78, 76, 75]


def test_retraction_withdraws_value_unless_another_row_reports_it(api):
    header = "patient_id,date,psa_ng_ml,status\n"
    import_file(api, header + "P1,2025-01-07,4.6,final\nP1,2025-04-08,0.9,final\n")
    import_file(
        api, header + "P1,2025-01-07,4.6,entered in error\nP1,2025-04-08,0.9,final\nP1,2025-04-08,0.9,cancelled\n"
    )
    assert list_values(api) == [("2025-04-08", 0.9)]


def test_report_shows_identity_conflicts_and_erased_patients(api):
    header = "patient_id,name,birth_date,date,fev1_pct,death_date\n"
    import_file(api, header + "".join(f"P{n},Ann Lee,2000-01-01,2025-01-07,80,\n" for n in range(1, 5)))
    api.post("/erasures", json={"patient_id": "P4", "confirm_patient_id": "P4"}).raise_for_status()
    rows = [
        "P1,Bob Ray,1990-05-05,2025-04-08,70,",
        "P3,Ann Lee,2000-01-01,2025-01-07,80,2020-01-01",
        "P4,Ann Lee,2000-01-01,2025-04-08,33,",
    ]
    report = upload_file(api, header + "\n".join(rows))["report"]
    assert [(issue["line"], issue["column"]) for issue in report["refusals"]] == [(2, "name"), (3, "death_date")]
    assert (report["erased_patients"], report["rows"]["held_back"]) == (1, 1)
    assert 33 not in report["samples"]["fev1_pct"]["values"]


@pytest.mark.parametrize("name", ["lung_function.csv", "lung_function (1).csv", "lung_function_2025-04.csv"])
@pytest.mark.parametrize(
    "rows",
    [
        ["P1,2025-01-07,60", "P1,2025-02-04,61", "P1,2025-03-04,62", "P2,2025-01-14,63"],
        ["P1,2025-01-07,60", "P1,2025-05-06,61", "P2,2025-05-13,63"],
    ],
    ids=["same visits", "one shared visit"],
)
def test_second_sender_with_the_same_name_and_patients_raises_question(api, name, rows):
    import_file(api, format_csv(*FIRST_QUARTER), "lung_function.csv")
    assert [question["setting"] for question in upload_file(api, format_csv(*rows), name)["report"]["questions"]] == [
        "source"
    ]


@pytest.mark.parametrize(
    ("name", "rows", "expected"),
    [
        ("visits.csv", ["P1,2025-01-07,60"], [60, 78, 76]),
        ("visits.csv", ["P1,2025-03-04,60", "P1,2025-06-03,61"], [80, 78, 60, 61]),
        ("visits corrected.csv", [f"{row}.5" for row in FIRST_QUARTER], [80.5, 78.5, 76.5]),
    ],
)
def test_corrections_raise_no_question(api, name, rows, expected):
    import_file(api, format_csv(*FIRST_QUARTER))
    import_file(api, format_csv(*rows), name)
    assert [value for _, value in list_values(api)] == expected


def test_file_that_moves_every_visit_raises_question(api):
    import_file(api, format_csv("P1,2025-01-17,80", "P1,2025-04-18,78"), "visits_2025Q2.csv")
    preview = upload_file(
        api, format_csv("P1,2025-01-07,80", "P1,2025-04-08,78", "P1,2025-07-08,75"), "visits_2025Q3.csv"
    )
    assert preview["status"] == "needs_answers"
    answer_and_commit(api, preview, options={"missing_values": "withdraw"})
    assert list_values(api) == [("2025-01-07", 80), ("2025-04-08", 78), ("2025-07-08", 75)]
