"""Preview, commit, supersession and undo, through the API."""

import datetime

import pytest
from sqlalchemy import update

from tests.support.commands import invoke_trajecta
from tests.support.files import import_file, read_export, upload_file
from trajecta.db.base import get_utc_now
from trajecta.imports.jobs import list_pending_imports
from trajecta.imports.sources import get_file_family
from trajecta.imports.tables import imports
from trajecta.patients.repository import get_data_revision


def format_heights_csv(*values, header="patient_id,date,height_cm"):
    return header + "".join(f"\nP1,2021-04-13,{value}" for value in values)


def list_stored_values(api):
    return [float(row["value"]) for row in read_export(api)]


def get_row_counts(import_body):
    return {name: rows for name, rows in import_body["rows"].items() if rows}


def load_revision(database):
    with database.read() as connection:
        return get_data_revision(connection)


def get_first_observation(api):
    return api.get("/patients/P1/visits").json()["items"][0]["observations"][0]


def find_files_containing(settings, text):
    return [path.name for path in settings.data_dir.rglob("*") if path.is_file() and text in path.read_bytes()]


@pytest.mark.both_databases
def test_preview_stores_nothing_and_commit_is_idempotent(api, database):
    content = "patient_id,age_years,fev1_pct\n" + "".join(f"P{i % 7},{10 + i / 50},{80 + i % 9}\n" for i in range(1100))
    preview = upload_file(api, content)
    assert (preview["status"], get_row_counts(preview), read_export(api)) == ("previewed", {"new": 1100}, [])
    assert preview["report"]["joining"] == [{"programme": "cf", "origin": "inferred", "patients": 7}]
    for _ in range(2):
        assert api.post(f"/imports/{preview['id']}/commit").json()["status"] == "committed"
    rows = {(row["patient_id"], float(row["age_years"]), float(row["value"])) for row in read_export(api)}
    assert rows == {(f"P{i % 7}", 10 + i / 50, 80 + i % 9) for i in range(1100)}
    assert get_row_counts(import_file(api, content, "another name.csv")) == {"unchanged": 1100}
    assert load_revision(database) == 1
    assert [summary["rows"]["new"] for summary in api.get("/imports").json()["items"]] == [0, 1100]


@pytest.mark.parametrize(
    ("row", "column", "reason"),
    [
        ("2009-12-31,130,,", "Visit Date", "2009-12-31 is before birth_date 2010-01-01"),
        ("2999-01-01,130,,", "Visit Date", "2999-01-01 is in the future: today is"),
        ("2020-02-30,130,,", "Visit Date", "not in the calendar"),
        (",130,,", "Visit Date", "is missing"),
        ("2020-01-01,tall,,", "height_cm", "not a number"),
        ("2020-01-01,-130,,", "height_cm", "outside"),
        ("2020-01-01,1.32,,", "height_cm", "metres"),
        ("2020-01-01,1320,,", "height_cm", "millimetres"),
        ("2020-01-01,,2450,", "fev1_l", "millilitres"),
        ("2020-01-01,,,0.85", "fev1_pct", "fraction"),
    ],
)
def test_invalid_row_is_reported_and_blocks_commit(api, row, column, reason):
    header = "MRN,DOB,Visit Date,height_cm,fev1_l,fev1_pct\n"
    preview = upload_file(api, f"{header}P1,2010-01-01,2019-01-01,125,,\nP1,2010-01-01,{row}\n")
    [issue] = preview["report"]["refusals"]
    assert (issue["line"], issue["column"]) == (3, column) and reason in issue["reason"]
    assert f"visits.csv,3,{column}," in api.get(f"/imports/{preview['id']}/refusals").text
    response = api.post(f"/imports/{preview['id']}/commit")
    assert response.status_code == 422 and "line 3" in response.json()["detail"] and list_stored_values(api) == []
    api.post(f"/imports/{preview['id']}/commit", json={"skip_refused": True}).raise_for_status()
    assert list_stored_values(api) == [125]


def test_commit_revalidates_previewed_rows(api):
    preview = upload_file(api, format_heights_csv(130))
    api.post("/patients", json={"patient_id": "P1", "birth_date": "2022-01-01"}).raise_for_status()
    assert api.post(f"/imports/{preview['id']}/commit").status_code == 422
    assert get_row_counts(api.get(f"/imports/{preview['id']}").json()) == {"refused": 1}


@pytest.mark.both_databases
def test_later_file_supersedes_and_undo_requires_reverse_order(api):
    first = import_file(api, format_heights_csv(130), "growth_2021Q2.csv")
    second = import_file(api, format_heights_csv(131), "growth_2021Q3.csv")
    assert get_row_counts(second) == {"changed": 1} and list_stored_values(api) == [131]
    assert [
        version["value"] for version in api.get(f"/observations/{get_first_observation(api)['id']}").json()["history"]
    ] == [130, 131]
    assert api.post(f"/imports/{first['id']}/undo").status_code == 409
    api.post(f"/imports/{second['id']}/undo").raise_for_status()
    assert list_stored_values(api) == [130]
    api.post(f"/imports/{first['id']}/undo").raise_for_status()
    assert api.get("/patients/P1").status_code == 404
    assert get_row_counts(import_file(api, format_heights_csv(130))) == {"new": 1}


def test_values_within_one_file_and_from_other_sources_are_all_kept(api):
    import_file(api, format_heights_csv(130, 131, 131), "site1.csv")
    import_file(api, format_heights_csv(132), "site2.csv")
    import_file(api, format_heights_csv(133, header="MRN,Visit Date,Height (cm)"), "site1.csv")
    assert list_stored_values(api) == [130, 131, 132, 133]
    import_file(api, format_heights_csv(134), "anything.csv", source="site2")
    assert list_stored_values(api) == [130, 131, 133, 134]


@pytest.mark.parametrize(
    "name",
    ["Visits 2024-03-31.csv", "visits_Q12025.xlsx", "visits (2).csv", "VISITS-March-2024_v2.csv", "20240331_visits"],
)
def test_file_family_ignores_dates_and_version_marks(name):
    assert get_file_family(name) == "visits"


@pytest.mark.parametrize(("change", "expected"), [({"value": 129}, [129]), ({"status": "withdrawn"}, [])])
def test_reimport_does_not_restore_amended_value(api, change, expected):
    import_file(api, format_heights_csv(130))
    api.patch(
        f"/observations/{get_first_observation(api)['id']}", json={**change, "reason": "mismeasured"}
    ).raise_for_status()
    assert get_row_counts(import_file(api, format_heights_csv(130))) == {"held_back": 1}
    assert [float(row["value"]) for row in read_export(api) if row["value"]] == expected


def test_undo_keeps_data_duplicated_by_another_import(api):
    content = "patient_id,sex,programme,date,height_cm,death_date\nP1,F,growth,2021-04-13,130,2022-01-01\n"
    first = import_file(api, content, "registry.csv")
    before = [read_export(api, kind) for kind in ("observations", "events")]
    assert get_row_counts(import_file(api, content + "\n", "clinic.csv")) == {"unchanged": 1}
    api.post(f"/imports/{first['id']}/undo").raise_for_status()
    assert [read_export(api, kind) for kind in ("observations", "events")] == before


def test_name_variant_is_accepted_and_different_name_is_rejected(api):
    preview = upload_file(api, 'MRN,Name\nP1,Ann O\'Neil\nP1,"O’NEIL, ANN"\nP1,Bob Jones\n')
    assert [issue["line"] for issue in preview["report"]["refusals"]] == [4]


def test_same_source_reuses_choices_and_other_source_reuses_only_fields(api):
    content = "Who;Seen;Tall\nP1;03.04.2021;{}\n"
    preview = upload_file(api, content.format(52), "ward 2021.csv")
    assert preview["status"] == "needs_answers" and api.post(f"/imports/{preview['id']}/commit").status_code == 422
    columns = {"Who": {"field": "patient_id"}, "Seen": {"field": "date"}, "Tall": {"field": "height_cm", "unit": "in"}}
    choices = {"options": {"columns": columns, "date_order": "dmy"}}
    assert api.put(f"/imports/{preview['id']}/choices", json=choices).json()["status"] == "previewed"
    api.post(f"/imports/{preview['id']}/commit").raise_for_status()
    import_file(api, content.format(53), "ward 2022.csv")
    assert [(row["date"], row["value"]) for row in read_export(api)] == [("2021-04-03", "134.62")]
    questions = upload_file(api, content.format(54), "elsewhere.csv")["report"]["questions"]
    assert [question["setting"] for question in questions] == ["date_order", "unit"]


def test_an_encoding_is_saved_for_the_next_file_unless_that_is_in_unicode(api):
    def encode_csv(age, encoding):
        return f"patient_id,age_years,height_cm\nЗоя,{age},130\n".encode(encoding)

    import_file(api, encode_csv(9, "cp1251"), "visits-2021.csv", encoding="windows-1251")
    import_file(api, encode_csv(10, "cp1251"), "visits-2022.csv")
    import_file(api, encode_csv(11, "cp1251"), "visits-2023.csv")
    import_file(api, encode_csv(12, "utf-8"), "visits-2024.csv")
    assert [row["patient_id"] for row in read_export(api)] == ["Зоя"] * 4
    assert upload_file(api, encode_csv(9.5, "cp1251"), "school.csv")["report"]["sheets"][0]["encoding"] == "cp1252"
    import_file(api, "MRN,Age,Height (cm)\nMüller,9,130\n".encode("cp1252"), "visits.csv")
    assert read_export(api)[-1]["patient_id"] == "Müller"


def test_files_import_after_an_erasure_has_blanked_an_earlier_import(api):
    import_file(api, format_heights_csv(130))
    api.post("/erasures", json={"patient_id": "P1", "confirm_patient_id": "P1"}).raise_for_status()
    import_file(api, format_heights_csv(131).replace("P1", "P2"))
    assert list_stored_values(api) == [131]


def test_refusals_option_does_not_overwrite_input_file(settings, tmp_path):
    (path := tmp_path / "visits.csv").write_text(format_heights_csv(130))
    process = invoke_trajecta(settings, "import", path, "--refusals", path, check=False)
    assert "would overwrite" in process.stderr
    assert path.read_text() == format_heights_csv(130)


@pytest.mark.both_databases
@pytest.mark.parametrize("patient_count", [5, 1100])
def test_large_file_is_stored_exactly(api, patient_count):
    rows = [
        (f"P{i}", 1 + j / 4, "<" if (i + j) % 7 == 0 else "", 0.1 + i * 3 + j / 3)
        for i in range(patient_count)
        for j in range(9)
    ]
    import_file(
        api, "patient_id,years_since_surgery,psa_ng_ml\n" + "".join("{},{},{}{}\n".format(*row) for row in rows)
    )
    exported_rows = read_export(api)
    assert [
        (row["patient_id"], float(row["years_since_surgery"]), row["comparator"], float(row["value"]))
        for row in exported_rows
    ] == rows


def test_programme_option_overrides_inference(api):
    assert upload_file(api, "MRN,Age,FEV1 %\nP1,9,80\n", options='{"programme": "none"}')["report"]["joining"] == []


@pytest.mark.parametrize("action", ["commit", "discard", "expire"])
def test_unmapped_columns_are_deleted_with_upload(api, database, settings, action):
    preview = upload_file(api, "patient_id,SSN,date,height_cm\nP1,999-75-6624,2021-04-13,130\n", "../../visits.csv")
    assert find_files_containing(settings, b"999-75-6624") == ["visits.csv"]
    if action == "expire":
        with database.write() as connection:
            connection.execute(update(imports).values(updated_at=get_utc_now() - datetime.timedelta(hours=25)))
        list_pending_imports(database)
        assert api.post(f"/imports/{preview['id']}/commit").status_code == 409
    elif action == "commit":
        api.post(f"/imports/{preview['id']}/commit").raise_for_status()
    else:
        api.delete(f"/imports/{preview['id']}").raise_for_status()
    assert find_files_containing(settings, b"999-75-6624") == []


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04", bytes(range(256)), b'MRN,Sex\n"unclosed secret'])
def test_an_unreadable_file_is_rejected_and_not_kept(api, settings, content):
    assert api.post("/imports", files={"file": ("x.csv", content)}).status_code == 422
    assert find_files_containing(settings, b"secret\n") == [] == list(settings.data_dir.rglob("x.csv"))


def test_invalid_choice_is_rejected_and_can_be_replaced(api):
    preview = upload_file(api, format_heights_csv(130))
    response = api.put(f"/imports/{preview['id']}/choices", json={"options": {"columns": {"hieght": {"unit": "in"}}}})
    assert response.status_code == 422 and "No file has a column named 'hieght'" in response.json()["detail"]
    assert api.post(f"/imports/{preview['id']}/commit").status_code == 422
    assert api.put(f"/imports/{preview['id']}/choices", json={}).json()["status"] == "previewed"


def test_name_may_contain_zero_width_joiners(api):
    import_file(api, "MRN,Name\nP1,علی\u200cرضا\n")
    assert read_export(api, "patients")[0]["name"] == "علی\u200cرضا"
