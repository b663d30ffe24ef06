"""The import page: what it shows of a preview, and what its form commits."""

import json

import pytest

from tests.support.dashboard import iterate_nodes
from tests.support.files import import_file, read_export, upload_file


@pytest.fixture(scope="module")
def admin(open_dashboard):
    return open_dashboard("admin")


@pytest.fixture
def upload(api, request):
    """Return a function that uploads content as this test's own source, and returns the import's URL."""

    def upload_content(content, **options):
        form = {"source": request.node.name, "options": json.dumps(options)}
        return f"/imports/{upload_file(api, content, **form)['id']}"

    return upload_content


def submit_by_label(admin, page, values=None, button=None):
    fields = [node["props"] for node in iterate_nodes(page.layout) if "data-label" in node["props"]]
    names = {
        next(props["data-name"] for props in fields if label in props["data-label"]): value
        for label, value in (values or {}).items()
    }
    return admin.submit_form(page, "submit_import", names, button=button)


def list_values(api, patient_id):
    return [(row["date"], row["value"]) for row in read_export(api) if row["patient_id"] == patient_id]


def test_commit_stores_unapplied_edits(api, admin, upload):
    url = upload("MRN,Date,Height (cm)\nedit-1,03/04/2021,130\n", date_order="dmy")
    result = submit_by_label(admin, admin.render(url), {"Date order of Date": "mdy"}, "commit")
    assert result["notice"] == "The import is committed."
    assert list_values(api, "edit-1") == [("2021-03-04", "130.0")]


@pytest.mark.parametrize(
    "edit", [{"Date order of Date": "mdy"}, {"Unit of Height": "m"}, {"Unit of Height": ""}, {"Read MRN as": "ignore"}]
)
def test_commit_stops_at_the_preview_if_edits_have_unseen_effects(api, admin, upload, edit):
    url = upload("MRN,Date,Height (cm)\nstop-1,03/04/2021,130\nstop-1,13/04/2021,131\nstop-1,14/04/2021,tall\n")
    assert submit_by_label(admin, admin.render(url), edit, "commit")["notice"].startswith("Nothing is stored yet")
    assert list_values(api, "stop-1") == []


def test_commit_does_not_store_another_admins_mapping(api, admin, upload):
    url = upload("MRN,Date,Height (cm)\ntwo-1,03/04/2021,130\n", date_order="dmy")
    stale_page = admin.render(url)
    submit_by_label(admin, admin.render(url), {"Date order of Date": "mdy"})
    assert "has changed since you saw it" in submit_by_label(admin, stale_page, button="commit")["notice"]
    assert list_values(api, "two-1") == []


def test_changing_a_field_keeps_the_unit_on_screen(api, admin, upload):
    url = upload("MRN,Age,Height (in),PSA\nfield-1,9,64,0.2\n")
    submit_by_label(admin, admin.render(url), {"Read Height (in) as": "mother_height_cm"}, "commit")
    assert api.get("/patients/field-1").json()["mother_height_cm"] == 162.56


def test_invalid_date_is_one_refusal_and_reasons_use_labels(admin, upload):
    rows = "bad-1,2010-01-01,2026-13-02,130\nbad-1,2010-01-01,2009-12-31,130\nbad-1,2010-01-01,2020-01-01,birth_date\n"
    page = admin.render(upload(f"MRN,DOB,Date,Height (cm)\n{rows}"))
    assert [row[1:] for row in page.get_rows("Refusals")] == [
        ["2", "Date", "'2026-13-02' is not in the calendar, read as day 2 of month 13"],
        ["3", "Date", "31 Dec 2009 is before “Birth date” 1 Jan 2010"],
        ["4", "Height (cm)", "'birth_date' is not a number"],
    ]


def test_preview_shows_parsed_rows_and_changes(api, admin, upload, request):
    import_file(api, "MRN,Date,Height (in)\nold-1,2021-04-03,50\n", source=request.node.name)
    page = admin.render(upload("MRN,Date,Height (in)\nold-1,2021-04-03,51\n"))
    assert page.get_rows("Rows of visits.csv") == [
        ["2", "MRN old-1 Date 2021-04-03 Height (in) 51", "Patient old-1 3 Apr 2021 Height 129.54 cm", "Changed"]
    ]
    assert page.get_rows("Changes") == [["old-1", "3 Apr 2021", "Height", "127 cm", "129.54 cm"]]
    assert not any("old-1" in url for url in page.urls)


def test_long_lists_state_their_limit_and_expand(admin, upload):
    url = upload("MRN,Age,Height (cm)\n" + "".join(f"long-{index},9,130\n" for index in range(300)))
    page = admin.render(url)
    assert "a sample of 200 of its 300 rows" in page.text and "These are the first 10." in page.text
    assert len(admin.render(f"{url}?rows0=all").get_rows("Rows of visits.csv")) == 200


def test_decimal_mark_and_codes_can_be_answered_again(admin, upload):
    url = upload("MRN;Sex;Date;PSA\nagain-1;1;2021-04-13;1,234\n")

    def apply_and_read(values):
        assert submit_by_label(admin, admin.render(url), values)["error"] is None
        return admin.render(url).get_rows("Rows of visits.csv")[0][2]

    answers = {"Which is the decimal mark?": "point", "What do they stand for?": "0=male,1=female"}
    assert apply_and_read(answers).endswith("PSA 1234 ng/mL Sex female")
    assert apply_and_read({"Decimal mark of PSA": "comma"}).endswith("PSA 1.234 ng/mL Sex female")
    submit_by_label(admin, admin.render(url), {"Codes of Sex": ""})
    assert apply_and_read({"What do they stand for?": "0=female,1=male"}).endswith("PSA 1.234 ng/mL Sex male")


def test_invalid_setting_is_reported_and_can_be_corrected(admin, upload):
    url = upload("MRN,Name\nname-1,Zoë\n")
    page = admin.render(url)
    result = submit_by_label(admin, page, {"Encoding": "ascii"}, "commit")
    assert result["message"] == "visits.csv cannot be read as ascii. Name its encoding."
    assert "Commit" not in admin.render(url).text.replace("A commit", "")
    assert submit_by_label(admin, page, {"Encoding": "utf-8"}, "commit")["notice"] == "The import is committed."


def test_discard_and_unknown_import(admin, upload):
    url = upload("MRN,Name\ndiscard-1,Al\n")
    assert admin.submit_form(admin.render(url), "discard_import")["url"] == "/imports"
    assert "Discarded" in admin.render(url).text
    assert [admin.render(f"/imports/{name}").title for name in ("99999", "format")] == ["Not found"] * 2
