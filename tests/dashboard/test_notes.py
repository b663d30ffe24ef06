"""Notes on the patient page, their edit page, and the page of open actions."""

import pytest

from tests.support.patients import add_cf, format_days_ago, get_page_url


@pytest.fixture(scope="module")
def clinician(open_dashboard):
    return open_dashboard("clinician")


def add_note(api, path, **fields):
    return api.post(f"{path}/notes", json=fields).raise_for_status().json()


def get_done_value(page, action):
    buttons = [node["props"] for node in page.find("Button")]
    return next(props["value"] for props in buttons if props.get("aria-label") == f"Mark as done: {action}")


def test_an_overdue_action_shows_until_it_is_done(api, clinician):
    url = get_page_url(api, add_cf(api, "overdue"))
    note = {"text": "Cough", "action": "Repeat spirometry", "owner": "Nurses", "due_date": format_days_ago(1)}
    assert clinician.submit_form(clinician.render(url), "add_note", note)["notice"] == "The note is saved."
    clinician.submit_form(clinician.render(url), "add_note", {"action": "Refer", "due_date": format_days_ago(0)})
    assert "1 overdue action" in clinician.render(url).text
    assert "Overdue Repeat spirometry (for Nurses" in clinician.render(f"{url}/print").text
    page = clinician.render("/actions")
    assert ["Overdue" in row[0] for row in page.get_rows("Open actions")] == [True, False]
    for query in ("overdue=true", "owner=Nurses"):
        assert len(clinician.render(f"/actions?{query}").get_rows("Open actions")) == 1

    clinician.submit_form(page, "complete_action", button=get_done_value(page, "Repeat spirometry"))
    assert "1 open action, 0 overdue" in clinician.render("/actions").text
    assert "Done Repeat spirometry" in clinician.render(url).text


@pytest.mark.parametrize(
    ("values", "label"), [({}, "Note"), ({"text": "x", "owner": "Nurses"}, "Action"), ({"text": "x" * 5001}, "Note")]
)
def test_an_invalid_note_is_refused_under_its_label(api, clinician, request, values, label):
    path = add_cf(api, request.node.name, ())
    result = clinician.submit_form(clinician.render(get_page_url(api, path)), "add_note", values)
    assert result["message"].startswith(f"{label}: ")
    assert api.get(f"{path}/notes").json()["items"] == []


def test_an_action_that_changed_is_not_completed_unseen(api, clinician):
    note = add_note(api, path := add_cf(api, "changed", ()), action="Call")
    page = clinician.render(get_page_url(api, path))
    api.patch(f"/notes/{note['id']}", json={"action": "Admit"}).raise_for_status()
    result = clinician.submit_form(page, "complete_action", button=get_done_value(page, "Call"))
    assert result["notice"].startswith("Nothing was changed")
    assert not api.get(f"/notes/{note['id']}").json()["done"]


def test_edits_conflict_only_on_the_same_field_and_leave_a_history(api, clinician):
    note = add_note(api, path := add_cf(api, "edited", ()), text="First", action="Call")
    url = f"{get_page_url(api, path)}/notes/{note['id']}"
    page = clinician.render(f"{url}?horizon=1")
    api.patch(f"/notes/{note['id']}", json={"owner": "Dietitian"}).raise_for_status()
    assert clinician.submit_form(page, "change_note", {"text": "Second"})["url"].endswith("?horizon=1")
    assert "Someone else changed" in clinician.submit_form(page, "change_note", {"owner": "Nurses"})["error"]
    stored = api.get(f"/notes/{note['id']}").json()
    assert (stored["text"], stored["owner"]) == ("Second", "Dietitian")

    page = clinician.render(url)
    assert clinician.submit_form(page, "change_note", button="withdraw")["invalid_fields"] == ["reason"]
    clinician.submit_form(page, "change_note", {"reason": "Wrong patient"}, button="withdraw")
    assert all(text in clinician.render(url).text for text in ("First", "Second", "Withdrawn", "Wrong patient"))
    assert "Second" not in clinician.render(get_page_url(api, path)).text


def test_a_note_opens_only_under_its_patient_and_a_viewer_only_reads_it(api, clinician, open_dashboard):
    note = add_note(api, path := add_cf(api, "own", ()), text="Private")
    other_url, url = get_page_url(api, add_cf(api, "other", ())), get_page_url(api, path)
    assert clinician.render(f"{other_url}/notes/{note['id']}").title == "Not found"
    viewer = open_dashboard("viewer")
    assert "Private" in viewer.render(f"{url}/notes/{note['id']}").text
    assert "clinician role" in viewer.submit_form(clinician.render(url), "add_note", {"text": "x"})["error"]


def test_omitted_notes_are_counted(api, clinician):
    path = add_cf(api, "long", ())
    for number in range(7):
        add_note(api, path, action=f"Action {number}")
        add_note(api, path, text=f"Note {number} " * 100)
    printed = clinician.render(f"{get_page_url(api, path)}/print").text
    assert "Not shown: 2 open actions and 6 earlier notes." in printed
    assert "… (continues in Trajecta)" in printed
