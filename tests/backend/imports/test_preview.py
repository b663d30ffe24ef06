"""The row-level preview: rows as they were parsed, and changes as old and new."""

from tests.support.commands import invoke_trajecta
from tests.support.files import import_file, read_export, upload_file
from trajecta.imports.schemas import MAX_PREVIEW_CHANGES


def get_preview(api, import_body):
    return api.get(f"/imports/{import_body['id']}/preview").raise_for_status().json()


def list_items(row):
    return [(item["name"], item["time"], item["text"]) for item in row["items"]]


def list_changes(preview):
    return [tuple(change[key] for key in ("patient_id", "name", "time", "old", "new")) for change in preview["changes"]]


def find_files_containing(settings, text):
    return [path for path in settings.data_dir.glob("imports/**") if path.is_file() and text in path.read_bytes()]


def test_rows_have_their_cells_and_parsed_items(api):
    content = "MRN;SSN;Sex;Visit Date;Height (in);PSA\nP1;999;M;13.04.2021;52,5;<0,1\nP1;999;M;2026-13-02;53;\n"
    upload = upload_file(api, content)
    [sheet] = get_preview(api, upload)["sheets"]
    assert sheet["headers"] == ["MRN", "Sex", "Visit Date", "Height (in)", "PSA"]
    valid, invalid = sheet["rows"]
    assert (valid["line"], valid["outcome"], valid["cells"]) == (2, "new", ["P1", "M", "13.04.2021", "52,5", "<0,1"])
    assert list_items(valid) == [
        ("height_cm", "2021-04-13", "133.35 cm"),
        ("psa_ng_ml", "2021-04-13", "<0.1 ng/mL"),
        ("sex", None, "male"),
    ]
    assert (invalid["outcome"], invalid["cells"][2], invalid["items"]) == ("refused", "2026-13-02", [])
    assert upload["report"]["refusal_count"] == 1


def test_changes_have_old_and_new_and_are_audited(api, create_client):
    header = "patient_id,name,isup_grade,date,psa_ng_ml,event,stop_date,programme,programme_diagnosis\n"
    rows = "P1,Al Day,{},2021-04-13,{},salvage_therapy,{},prostate,{}\nP1,,,2021-05-13,0.5,,,,\n"
    import_file(api, header + rows.format(2, 0.3, "2021-06-01", "a") + "P1,,,2021-05-01,0.4,,,,\n", source="lab")
    options = '{"missing_values": "withdraw"}'
    upload = upload_file(api, header + rows.format(3, "<0.1", "2021-07-01", "b"), source="lab", options=options)
    assert list_changes(get_preview(create_client("admin", "reader"), upload)) == [
        ("P1", "psa_ng_ml", "2021-04-13", "0.3 ng/mL", "<0.1 ng/mL"),
        ("P1", "psa_ng_ml", "2021-05-01", "0.4 ng/mL", None),
        ("P1", "salvage_therapy", "2021-04-13", "until 2021-06-01", "until 2021-07-01"),
        ("P1", "isup_grade", None, "2", "3"),
        ("P1", "prostate", None, "member, a", "member, b"),
    ]
    assert [entry["patient_ids"] for entry in api.get("/audit?actor=reader").json()["items"]] == [["P1"]]


def test_rows_and_changes_are_bounded(api):
    def format_csv(height):
        return "patient_id,age_years,height_cm\n" + "".join(f"P{i % 9},{5 + i / 500},{height}\n" for i in range(1100))

    import_file(api, format_csv(120), source="clinic")
    preview = get_preview(api, upload_file(api, format_csv(121), source="clinic"))
    lines = [row["line"] for row in preview["sheets"][0]["rows"]]
    assert (len(set(lines)), lines[:100], lines[-1]) == (200, list(range(2, 102)), 1101)
    assert (len(preview["changes"]), preview["has_more_changes"]) == (MAX_PREVIEW_CHANGES, True)


def test_a_decimal_mark_can_be_answered_again_even_if_it_was_saved(api):
    def choose_mark(upload, mark):
        choices = {"options": {"columns": {"PSA": {"decimal_mark": mark}}}}
        api.put(f"/imports/{upload['id']}/choices", json=choices).raise_for_status()
        return get_preview(api, upload)["sheets"][0]["rows"][0]["items"][0]["text"]

    first = upload_file(api, "MRN;Date;PSA\nP1;2021-04-13;1,234\n")
    assert api.get(f"/imports/{first['id']}/preview").status_code == 404
    assert [choose_mark(first, mark) for mark in ("comma", "point")] == ["1.234 ng/mL", "1234 ng/mL"]
    api.post(f"/imports/{first['id']}/commit").raise_for_status()
    assert choose_mark(upload_file(api, "MRN;Date;PSA\nP1;2021-05-13;1,235\n"), "comma") == "1.235 ng/mL"


def test_commit_rejects_a_preview_that_has_been_replaced(api):
    upload = upload_file(api, "MRN,Age,Height (cm)\nP1,9,130\n")
    newer = api.put(f"/imports/{upload['id']}/choices", json={"options": {"programme": "none"}}).json()
    path = f"/imports/{upload['id']}/commit"
    assert api.post(path, json={"expected_updated_at": upload["updated_at"]}).status_code == 409
    assert read_export(api) == []
    assert api.post(path, json={"expected_updated_at": newer["updated_at"]}).json()["status"] == "committed"


def test_preview_is_deleted_by_commit_discard_and_erasure(api, settings):
    content = "MRN,Age,Height (in)\nP1,9,{}\nP2,9,50\n"
    committed, discarded, erased = (upload_file(api, content.format(height)) for height in (51, 52, 53))
    converted = (b"129.54", b"132.08", b"134.62")
    assert all(find_files_containing(settings, text) for text in converted)
    api.post(f"/imports/{committed['id']}/commit").raise_for_status()
    api.delete(f"/imports/{discarded['id']}").raise_for_status()
    assert [bool(find_files_containing(settings, text)) for text in converted] == [False, False, True]
    api.post("/erasures", json={"patient_id": "P1", "confirm_patient_id": "P1"}).raise_for_status()
    assert find_files_containing(settings, b"P1") == []
    assert api.get(f"/imports/{erased['id']}/preview").status_code == 404
    [sheet] = get_preview(api, upload_file(api, content.format(54)))["sheets"]
    assert [row["patient_id"] for row in sheet["rows"]] == ["P2"]


def test_only_the_command_names_the_encoding_option(api, settings, tmp_path):
    (path := tmp_path / "visits.csv").write_text("MRN,Name\nP1,Zoë\n")
    response = api.post("/imports", files={"file": path.read_bytes()}, data={"encoding": "ascii"})
    assert response.json()["detail"].endswith("cannot be read as ascii. Name its encoding.")
    assert "--encoding" in invoke_trajecta(settings, "import", path, "--encoding", "ascii", check=False).stderr


def test_a_json_file_is_rejected_as_such(api):
    response = api.post("/imports", files={"file": ("bundle.json", '{\n"resourceType": "Bundle"\n}')})
    assert response.json()["detail"].startswith("bundle.json is JSON")
