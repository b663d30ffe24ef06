"""The audit, thresholds, evidence and cohort pages."""

import pytest
from plotly import graph_objects as go

from tests.support.files import import_file
from trajecta.backtests.jobs import run_stored_backtest
from trajecta.backtests.schedule import schedule_backtests
from trajecta_dashboard.pages.evidence.wording import reword_stored_text


@pytest.fixture(scope="module")
def admin(open_dashboard):
    return open_dashboard("admin")


@pytest.fixture(scope="module", autouse=True)
def _small_clinic(api):
    rows = (f"child-{n},{'FM'[n % 2]},{age},{80 + 6 * age + n}\n" for n in range(8) for age in (6, 7, 8, 9))
    import_file(api, "patient_id,sex,age_years,height_cm\n" + "".join(rows))


def test_audit_filters_keep_the_patient_out_of_urls(admin):
    filters = {"patient_id": "child-7", "action": "changed", "start_date": "2020-01-01"}
    result = admin.submit_form(admin.render("/admin/audit"), "filter_audit_trail", filters)
    assert result["url"] == "/admin/audit?action=changed&start_date=2020-01-01"
    page = admin.render(result["url"], result["tab_state"])
    [(*_, action, operation, patients)] = page.get_rows("Audit trail")
    assert (action, operation) == ("Changed", "Import")
    assert patients.startswith("child-7 child-0") and patients.endswith("and 3 more")
    assert not any("child" in url for url in page.urls)
    assert "No entries" in admin.render("/admin/audit?end_date=2020-01-01").text


def test_audit_date_errors_use_the_form_labels(admin):
    text = admin.render("/admin/audit?start_date=2021-01-02&end_date=2021-01-01").text
    assert "To: 1 Jan 2021 is before “From” 2 Jan 2021" in text
    assert "From: must be a date" in admin.render("/admin/audit?start_date=2026-13-02").text


def test_erasure_needs_the_same_id_twice_and_its_id_can_be_released(api, admin):
    api.post("/patients", json={"patient_id": "erased-1"}).raise_for_status()
    page, ids = admin.render("/admin/audit"), {"patient_id": "erased-1", "confirm_patient_id": "erased-1"}
    mismatch = admin.submit_form(page, "erase_patient_by_id", ids | {"confirm_patient_id": "other"})
    assert mismatch["message"] == "The same id again: differs from “Id of the patient to erase”"
    assert admin.submit_form(page, "erase_patient_by_id", ids)["error"] is None
    assert api.post("/patients", json={"patient_id": "erased-1"}).status_code == 422
    assert admin.submit_form(page, "release_erased_id", {"patient_id": "erased-1"})["error"] is None
    assert api.post("/patients", json={"patient_id": "erased-1"}).is_success
    assert "entries are intact" in admin.submit_form(page, "check_audit_trail")["notice"]


def test_only_a_change_to_the_same_threshold_conflicts(api, admin):
    stale_page = admin.render("/admin/thresholds")
    api.patch("/thresholds", json={"values": {"acknowledgement_days": 30}}).raise_for_status()
    conflict = admin.submit_form(stale_page, "save_thresholds", {"acknowledgement_days": "60"})
    assert conflict["message"].startswith("An acknowledgement expires after (days): was changed to 30")
    assert admin.submit_form(stale_page, "save_thresholds", {"past_flag_months": "6,5"})["error"] is None
    values = {item["name"]: item["value"] for item in api.get("/thresholds").json()["thresholds"]}
    assert (values["acknowledgement_days"], values["past_flag_months"]) == (30, 6.5)


def test_evidence_of_a_small_clinic_says_why_groups_are_missing(admin, open_dashboard, database):
    assert admin.submit_form(admin.render("/evidence/growth"), "request_backtest")["error"] is None
    [job] = schedule_backtests(database)
    run_stored_backtest(database, job)
    text = open_dashboard("viewer").render("/evidence").text
    assert "There are no figures by group: a group needs 20 patients, and the whole clinic has 8" in text
    assert "These forecasts used default estimates" in text
    assert not any(term in text for term in ("Run a validation", "shipped prior", "backtest"))


def test_cohort_is_filtered_by_sex_only_if_it_has_both(admin):
    page = admin.render("/cohorts/growth?sex=female")
    assert "4 female patients in follow-up" in page.text
    [latest] = [trace for trace in go.Figure(page.figures[0]).data if trace.mode == "markers"]
    assert sorted(latest.y) == [134, 136, 138, 140]
    assert [len(admin.render(f"/cohorts/{name}").find("Dropdown")) for name in ("growth", "prostate")] == [1, 0]
    curve = next(trace for trace in page.figures[0]["data"] if trace["name"] == "Population curve")
    rows = admin.render("/cohorts/growth?sex=female&table=height_cm").get_rows("Height curve")
    assert [float(row[1].split()[0]) for row in rows] == pytest.approx(curve["y"], abs=0.051)
    assert admin.render("/cohorts/unknown").title == "Not found"


def test_a_fit_reason_of_an_earlier_release_is_reworded():
    stored = "It was worse than the live fit. Fit 1 was never tested, so the shipped prior now serves."
    expected = "It was worse than the fit in use. Fit 1 was never tested, so the default estimates are now used."
    assert (reword_stored_text(stored), reword_stored_text(expected)) == (expected, expected)
