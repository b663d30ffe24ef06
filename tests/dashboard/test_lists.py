"""The pages of saved lists."""

import pytest

from tests.support.files import import_file
from tests.support.patients import add_cf, add_man, add_patient
from trajecta_dashboard.pages.lists import overview, patient_pages


@pytest.fixture(scope="module", autouse=True)
def patients(api):
    add_cf(api, "A1", (90, 90, 90, 90))
    add_cf(api, "A2", (90, 90, 90, 60))
    add_man(api, "B1")
    add_patient(api, "C1")


def add_list(api, name, patient_ids):
    return (
        f"/lists/{api.post('/lists', json={'name': name, 'patient_ids': patient_ids}).raise_for_status().json()['id']}"
    )


def get_member_ids(api, url):
    return [patient["patient_id"] for patient in api.get(url).json()["patients"]]


def test_unmatched_rows_need_confirmation(api, open_dashboard):
    clinician = open_dashboard("clinician")
    page, values = clinician.render("/lists"), {"name": "Monday", "text": "A1\nZ9\nB1"}
    question = "No patient on record matches Z9 (line 2)."
    assert clinician.submit_form(page, "create_list", values)["message"] == f"{question} Save without them"
    assert clinician.submit_form(page, "create_list", values | {"text": "A1\nZ8"}, button=question)["error"]
    assert api.get("/lists", params={"name": "Monday"}).json()["items"] == []
    assert get_member_ids(api, clinician.submit_form(page, "create_list", values, button=question)["url"]) == [
        "A1",
        "B1",
    ]
    assert "already a list" in clinician.submit_form(page, "create_list", {"name": "monday"})["message"]


@pytest.mark.parametrize("suffix", ["", "/summary"])
def test_list_shows_every_patient_in_its_order(api, open_dashboard, suffix):
    page = open_dashboard("viewer").render(add_list(api, f"All{suffix}", ["C1", "A1", "B1", "A2"]) + suffix)
    ids = [
        [row[0].split()[0] for row in page.get_rows(label)]
        for label in ("Cystic fibrosis", "Prostate", "On no worklist")
    ]
    assert ids == [["A1", "A2"], ["B1"], ["C1"]]
    assert "Urgent: Acute drop" in page.get_rows("Cystic fibrosis")[1][2]


def test_worklist_of_a_saved_list_counts_its_patients(api, open_dashboard):
    list_id = add_list(api, "Counted", ["A1"]).removeprefix("/lists/")
    assert "1 In follow-up 0 Need attention" in open_dashboard("viewer").render(f"/worklists/cf?list={list_id}").text


def test_concurrent_edits_are_merged_but_two_renames_conflict(api, open_dashboard):
    url, clinician = add_list(api, "Shared", ["A1", "A2"]), open_dashboard("clinician")
    stale_page = clinician.render(f"{url}/edit")
    clinician.submit_form(clinician.render(f"{url}/edit"), "update_list", {"name": "Renamed", "text": "B1"})
    assert clinician.submit_form(stale_page, "update_list", {"kept_ids": ["A2"], "text": "C1"})["error"] is None
    assert (api.get(url).json()["name"], get_member_ids(api, url)) == ("Renamed", ["A2", "B1", "C1"])
    assert clinician.submit_form(stale_page, "update_list", {"name": "Other"})["error"]
    assert clinician.submit_form(stale_page, "delete_list")["error"]
    assert clinician.submit_form(clinician.render(f"{url}/edit"), "delete_list")["url"] == "/lists"
    assert clinician.render(url).title == "Not found"


def test_patient_is_added_to_a_list_once(api, open_dashboard):
    url, clinician = add_list(api, "Picked", ["A1"]), open_dashboard("clinician")
    page = clinician.render(f"/patients/{api.get('/patients/B1').json()['patient_key']}/lists")
    assert clinician.submit_form(page, "add_to_list")["invalid_fields"] == ["name"]
    notices = [
        clinician.submit_form(page, "add_to_list", {"list_id": url.removeprefix("/lists/")})["notice"] for _ in range(2)
    ]
    assert notices == ["The patient is added to Picked.", "This patient was already on Picked."]
    assert get_member_ids(api, url) == ["A1", "B1"]
    clinician.submit_form(page, "add_to_list", {"name": "New one"})
    assert api.get("/lists", params={"name": "New one"}).json()["items"][0]["patient_count"] == 1


def test_batches_of_printed_pages_cover_the_list(api, open_dashboard, monkeypatch):
    monkeypatch.setattr(patient_pages, "BATCH_SIZE", 3)
    url, viewer = add_list(api, "Printed", ["B1", "A2", "C1", "A1"]), open_dashboard("viewer")
    pages = [viewer.render(f"{url}/pages?batch={number}") for number in (1, 2, 3)]
    headings = [[node["props"]["children"][0] for node in page.find("H1")[1:]] for page in pages[:2]]
    assert headings == [["B1", "A2", "C1"], ["A1"]]
    assert "1 to 3 4 to 4" in pages[0].text
    assert pages[2].title == "Not found"


def test_a_long_list_is_paged_but_its_summary_is_whole(api, open_dashboard, monkeypatch):
    monkeypatch.setattr(overview, "PAGE_SIZE", 1)
    url, viewer = add_list(api, "Paged", ["A2", "A1"]), open_dashboard("viewer")
    pages = [viewer.render(url + suffix) for suffix in ("", "?batch=2", "/summary")]
    ids = [[row[0].split()[0] for row in page.get_rows("Cystic fibrosis")] for page in pages]
    assert ids == [["A2"], ["A1"], ["A2", "A1"]]
    assert "This shows 1 of them" in pages[0].text


def test_a_member_whose_import_was_undone_survives_edits_and_can_be_removed(api, open_dashboard):
    imported = import_file(api, "patient_id,age_years,height_cm\nU1,8,126\n")
    url, clinician = add_list(api, "Undone", ["U1", "A1"]), open_dashboard("clinician")
    api.post(f"/imports/{imported['id']}/undo").raise_for_status()
    clinician.submit_form(clinician.render(f"{url}/edit"), "update_list", {"text": "A2"})
    assert (get_member_ids(api, url), api.get(url).json()["missing_patient_ids"]) == (["A1", "A2"], ["U1"])
    worklist = clinician.render(f"/worklists/cf?list={url.removeprefix('/lists/')}")
    assert get_member_ids(api, clinician.submit_form(worklist, "save_worklist", {"name": "Copy"})["url"]) == [
        "A1",
        "A2",
    ]
    clinician.submit_form(clinician.render(f"{url}/edit"), "update_list", {"kept_ids": ["A1", "A2"]})
    assert api.get(url).json()["missing_patient_ids"] == []
