"""An admin uploads files, answers the import's questions, and commits."""

import csv

import openpyxl
from playwright.sync_api import expect

from harness.browser import click_control, fill_fields, get_table_rows, navigate_to, select_option, wait_for_render


def upload_files(page, *paths):
    navigate_to(page, "/imports").get_by_label("Files (required)").set_input_files(paths)
    return click_control(page, "Upload and preview")


def answer_questions(page, *labels):
    for label in labels:
        page.locator(".questions .dash-options-list").get_by_text(label).first.click()
    click_control(page, "Use these answers")


def get_counts(page):
    return dict(zip(*(page.locator(f".import-counts {part}").all_inner_texts() for part in ("dt", "dd")), strict=True))


def get_heights(api, patient_id):
    visits = api.get(f"/patients/{patient_id}/visits").raise_for_status().json()["items"]
    return sorted((v["date"], o["value"]) for v in visits for o in v["observations"] if o["measure"] == "height_cm")


def test_questions_mapping_refusals_commit_and_undo(page, api, assert_accessible, tmp_path):
    path = tmp_path / "growth clinic.csv"
    path.write_text(
        "Growth clinic\n\nMRN;Born on;Visit Date;Height;<b>Ward</b>\n"
        "up-1;2012-01-20;03.04.2021;52,5;A\nup-1;2012-01-20;05.10.2021;53;A\nup-2;2011-05-06;05.10.2021;=1+1;B\n"
    )
    navigate_to(page, "/imports")
    assert_accessible(page)
    upload_files(page, path)
    expect(page.get_by_role("button", name="Commit")).to_have_count(0)
    assert_accessible(page)
    answer_questions(page, "Month first", "cm")

    fill_fields(page, {"Map another column": "Born on", "Read it as": "Birth date"})
    click_control(page, "Apply and preview again")
    expect(page.get_by_text("100% of the plotted values are unusual")).to_be_visible()
    select_option(page, "Unit of Height", "in")
    click_control(page, "Apply and preview again")
    expect(page.get_by_text("of the plotted values are unusual")).to_have_count(0)
    expect(page.locator("details p")).to_have_text("<b>Ward</b>")
    assert get_counts(page) == {"New rows": "2", "Changed rows": "0", "Unchanged rows": "0", "Rows with a refusal": "1"}
    expect(page.get_by_text("1 patient will join Growth")).to_be_visible()
    assert_accessible(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download all").click()
    issues = list(csv.reader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert issues[1:] == [["growth clinic.csv", "6", "Height", "''=1+1' is not a number"]]
    assert api.get("/patients/up-1").status_code == 404

    assert "4 Mar 2021" in " ".join(get_table_rows(page, "Rows of growth clinic.csv")[0][2].split())
    select_option(page, "Date order of Visit Date", "Day first")
    click_control(page, "Commit, skipping 1 refusal")
    assert get_heights(api, "up-1") == [("2021-04-03", 133.35), ("2021-10-05", 134.62)]
    assert_accessible(page)
    with navigate_to(page, "/imports").expect_download() as download:
        page.get_by_role("link", name="Observations").click()
    assert "up-1,2021-04-03,,,height_cm,,133.35,,2012-01-20,,,,,,\n" in download.value.path().read_text()

    page.get_by_role("link", name="growth clinic.csv").click()
    page.once("dialog", lambda dialog: dialog.accept())
    click_control(wait_for_render(page), "Undo")
    assert api.get("/patients/up-1").status_code == 404


def test_files_of_other_systems(page, api, shared):
    upload_files(page, *(shared / "interchange" / "synthea-csv").glob("*.csv"))
    expect(page.get_by_text("59 patients, 59 new")).to_be_visible()
    expect(page.get_by_text("SSN, DRIVERS")).to_be_visible()
    click_control(page, "Commit")
    assert get_counts(page)["New rows"] == f"{59 + 582 + 628:,}"  # patients, heights and weights

    upload_files(page, shared / "interchange" / "redcap" / "data.csv")
    expect(page.get_by_role("row", name="332 is outside")).to_contain_text("height2")
    click_control(page, "Commit, skipping 1 refusal")
    assert get_heights(api, "220") == [("2015-04-02", 156)]


def test_qualifier_source_and_moved_visit_questions(page, api, assert_accessible, tmp_path):
    def write_file(name, second_date):
        rows = ["2025-01-07,0.05,Final", f"{second_date},0.08,Final", "2025-05-06,ND,Final", "2025-06-03,9,Lipaemic"]
        (path := tmp_path / name).write_text("MRN,Date,PSA,Status\n" + "".join(f"moved-1,{row}\n" for row in rows))
        return path

    upload_files(page, write_file("urology 2025Q2.csv", "2025-03-04"))
    answer_questions(page, "below 0.03", "Cancelled or invalid")
    expect(page.get_by_text("entered in error are not stored (1 of the rows")).to_be_visible()
    click_control(page, "Commit")

    upload_files(page, write_file("Summer PSA list.csv", "2025-03-14"))
    answer_questions(page, "below 0.03", "Cancelled or invalid")
    [(_, visit, _, moved_to)] = get_table_rows(page, "Values no longer in the files")
    assert (visit.split(), moved_to.split()) == (["4", "Mar", "2025"], ["14", "Mar", "2025"])
    assert_accessible(page)
    answer_questions(page, "The same source")
    answer_questions(page, "Keep the omitted values")
    click_control(select_option(page, "Values no longer in the files", "Withdraw them"), "Apply and preview again")
    expect(page.get_by_text("1 value from the source's earlier files will be withdrawn")).to_be_visible()
    click_control(page, "Commit")
    visits = api.get("/patients/moved-1/visits").json()["items"]
    assert sorted(visit["date"] for visit in visits) == ["2025-01-07", "2025-03-14", "2025-05-06"]


def test_enter_in_a_text_field_previews_and_does_not_commit(page, api, tmp_path):
    (path := tmp_path / "enter.csv").write_text("MRN,Age,Height (cm)\nenter-1,9,130\n")
    fill_fields(upload_files(page, path), {"Source": "ward 9"}).keyboard.press("Enter")
    expect(page.get_by_text("Source: ward 9.")).to_be_visible()
    assert api.get("/patients/enter-1").status_code == 404


def test_sheet_without_recognised_id_can_be_mapped(page, api, tmp_path):
    workbook = openpyxl.Workbook()
    for sheet, rows in (
        (workbook.active, [["Hosp No", "Date", "PSA"], ["sheets-1", "2025-01-07", 0.3]]),
        (workbook.create_sheet("Operations"), [["Folder", "Theatre day"], ["sheets-1", "2020-01-02"]]),
    ):
        for row in rows:
            sheet.append(row)
    workbook.save(path := tmp_path / "three sheets.xlsx")
    upload_files(page, path)
    for header, field in (("Folder", "Patient id"), ("Theatre day", "Surgery date")):
        fill_fields(page, {"Map another column": header, "Read it as": field})
        click_control(page, "Apply and preview again")
    click_control(page, "Commit")
    assert api.get("/patients/sheets-1").json()["surgery_date"] == "2020-01-02"
