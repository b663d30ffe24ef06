"""The worklist page and the patient search."""

import base64
import re

from tests.support.patients import add_cf, add_event, add_man
from trajecta.forecasting import assessment
from trajecta_dashboard.components.worklist_grid import create_sparkline


def apply_filters(client, url, **values):
    result = client.submit_form(client.render(url), "filter_worklist", values)
    assert result["error"] is None
    return result, client.render(result["url"], result["tab_state"])


def list_ids(page, label="Worklist"):
    return [row[0].split()[0] for row in page.get_rows(label)]


def test_row_has_age_treatment_and_flags_by_severity(api, open_dashboard):
    add_cf(api, "row-cf", (62, 60, 61, 58, 38))
    add_event(api, "row-cf", "modulator", 900, detail="ETI")
    add_man(api, "row-psa", (0.9, 1.6, 2.8))
    viewer = open_dashboard("viewer")
    page = apply_filters(viewer, "/worklists/cf", search="row-")[1]
    [[_, state, flags, latest, *_]] = page.get_rows("Worklist")
    assert state.startswith("19 years Modulator (ETI) since")
    assert re.match("Urgent: Acute drop .* Review: Advanced disease", flags)
    assert latest == "38% The last 5 values, over 1.0 years"
    assert not any("/flags/" in url for url in page.urls)
    [row] = apply_filters(viewer, "/worklists/prostate", search="row-")[1].get_rows("Worklist")
    assert row[5] == "Already reached"


def test_pasted_sheet_leaves_only_ids_and_sets_the_counts(api, open_dashboard):
    add_cf(api, "H100", (90, 90, 90, 60), name="Ann Lee")
    add_cf(api, "H200", (90, 90, 90, 90))
    add_cf(api, "H300", (90, 90, 90, 60))
    add_man(api, "H400")
    sheet = (
        "09:00\tH100\tAnn Lee\t2007-02-03\n09:20\tH200\tBob Ray\t2001-01-01\n09:40\tH999\tDi Oak\n10:00\tH400\tEd Yew"
    )
    clinician = open_dashboard("clinician")
    result, page = apply_filters(clinician, "/worklists/cf?sort=patient_id", text=sheet)
    assert re.fullmatch(r"/worklists/cf\?sort=patient_id&filter=[0-9a-f]{8}", result["url"])
    assert not re.search("Ann|Bob|Oak|2007", str(result))
    assert list_ids(page) == ["H100", "H200"]
    assert "2 In follow-up 1 Need attention" in page.text
    assert "No patient on record matches H999 (line 3)." in page.text
    assert "not on this programme's worklist: H400" in page.text
    assert not re.search(r"H\d00", str(page.urls))

    download = clinician.submit_form(page, "download_worklist")["download"]
    lines = base64.b64decode(download["content"]).decode().splitlines()
    assert [line.partition(",")[0] for line in lines[1:]] == ["H100", "H200"]
    saved_url = clinician.submit_form(page, "save_worklist", {"name": "From the sheet"})["url"]
    assert [item["patient_id"] for item in api.get(saved_url).json()["patients"]] == ["H100", "H200", "H400"]

    other_tab = clinician.render(result["url"])
    assert "is not applied here" in other_tab.text
    assert "H300" in list_ids(other_tab)
    assert "H300" in list_ids(clinician.render("/worklists/cf", result["tab_state"]))


def test_pasted_text_without_an_id_is_refused(open_dashboard):
    viewer = open_dashboard("viewer")
    result = viewer.submit_form(viewer.render("/worklists/cf"), "filter_worklist", {"text": "nobody"})
    assert result["message"].startswith("Today's list: has no id of a patient")


def test_search_text_stays_out_of_the_url(api, open_dashboard):
    add_cf(api, "searched", name="Private Name")
    viewer = open_dashboard("viewer")
    result = viewer.submit_form(viewer.render("/account"), "find_patient", {"search": "private"})
    page = viewer.render(result["url"], result["tab_state"])
    assert list_ids(page, "Patients") == ["searched"]
    assert not re.search("private|searched", str([result["url"], page.urls, page.title]), re.IGNORECASE)


def test_a_rule_that_crashes_hides_no_other_flag(api, open_dashboard, monkeypatch):
    monkeypatch.setattr(assessment, "_summarize_case", None)
    add_cf(api, "crashing")
    [row] = apply_filters(open_dashboard("viewer"), "/worklists/cf", text="crashing")[1].get_rows("Worklist")
    assert "Could not be assessed" in row[2] and "below the baseline" in row[2]


def test_sparkline_does_not_magnify_noise():
    def get_height_px(values):
        (_, line), _ = create_sparkline(list(zip((-1, 0), values, strict=True))).drawing.elements
        start_y, end_y = re.fullmatch(r"3.0,([\d.]+) 81.0,([\d.]+)", line["points"]).groups()
        return float(end_y) - float(start_y)

    assert get_height_px((100, 50)) == 20
    assert 0 < get_height_px((100, 98)) < 2
    assert get_height_px((0, 0)) == 0
    assert create_sparkline([(0, 80), (0, 70)]) is None


def test_a_column_heading_keeps_only_the_capitals_of_an_acronym(api):
    labels = {item["name"]: item["worklist_columns"][0]["label"] for item in api.get("/catalogue").json()["programmes"]}
    assert labels == {"cf": "Latest FEV1", "growth": "Latest height", "prostate": "Latest PSA"}
