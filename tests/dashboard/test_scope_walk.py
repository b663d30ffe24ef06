"""Open every page and run every callback as an admin of another centre. One that is not covered here fails."""

import base64
import json
import re

import dash
import pytest
from fastapi.testclient import TestClient

from harness.service import issue_token
from tests.support.centres import MARKER, add_destination, add_visible_child, dump_stored_rows, populate_centre
from tests.support.dashboard import DashboardClient, iterate_nodes
from tests.support.patients import add_cf, get_page_url
from trajecta_dashboard.components.forms import FORMS

PATHS = [page["path_template"] or page["path"] for page in dash.page_registry.values() if "role" in page]
# Path variables that select no patient's row. Any other must come from populate_centre.
SHARED_VARIABLES = {"programme": "cf"}
# Forms about the caller's own account, or about all centres, which the insider's pages do not show in this clinic.
UNRENDERED_FORMS = {"confirm_second_factor", "remove_second_factor", "start_emergency_access", "end_emergency_access"}
UNRENDERED_FORMS |= {"restore_fit", "release_fit"}


@pytest.fixture(scope="module")
def hidden_ids(api, database):
    add_destination(database)
    add_visible_child(api)
    ids = populate_centre(api, "York", MARKER)
    [row] = api.get("/worklist", params={"ids": ids["patient_id"]}).json()["items"]
    return ids | {"rule": row["flags"][0]["rule"]}


@pytest.fixture(scope="module")
def outsider(app, database):
    return DashboardClient(
        TestClient(app, cookies={"trajecta_sign_in": issue_token(database, "admin", centres=["Leeds"])})
    )


def fill_path(path, ids):
    return re.sub(r"<(\w+)>", lambda match: str((ids | SHARED_VARIABLES)[match[1]]), path)


def get_typed_values(form):
    """Type the hidden patient's id into each empty text field."""
    inputs = (node["props"] for node in iterate_nodes(form["children"]) if node["type"] in ("Input", "Textarea"))
    return {props["id"]["field"]: f"{MARKER}-1" for props in inputs if not props["value"] and "field" in props["id"]}


def test_no_page_or_form_reveals_or_changes_another_centre(api, open_dashboard, outsider, hidden_ids, database):
    insider, forms = open_dashboard("admin"), {}
    # A committed import, a programme with no backtest and a flag with no acknowledgement have further forms.
    flagged_url = get_page_url(api, add_cf(api, f"{MARKER}-5", (95, 92, 94, 60), centre="York"))
    urls = [(path, fill_path(path, hidden_ids)) for path in PATHS]
    urls += [("/imports/<import_id>", f"/imports/{hidden_ids['import_id'] - 1}"), ("/evidence", "/evidence/growth")]
    urls += [("/patients/<patient_key>", f"{flagged_url}/flags/cf/{hidden_ids['rule']}")]
    for path, url in urls:
        page, own_page = outsider.render(url), insider.render(url)
        assert own_page.title not in ("Not found", "This page could not be shown"), path
        assert MARKER not in str(page.layout) and "York" not in str(page.layout), path
        if not set(re.findall(r"<(\w+)>", path)) <= SHARED_VARIABLES.keys():
            assert page.title == "Not found", path
        for node in own_page.find("Form"):
            forms.setdefault(node["props"].get("data-form"), (own_page, node["props"]))
    uncovered = FORMS.keys() - forms.keys() - UNRENDERED_FORMS
    assert not uncovered, f"no page shows {sorted(uncovered)}: add the rows that they need to populate_centre"
    rows_before = dump_stored_rows(database)
    for name in FORMS:
        # The insider's form holds the hidden centre's ids, as it would in a tab that was open before a transfer.
        page, form = forms.get(name, (None, None))
        result = outsider.submit_form(page, name, form and get_typed_values(form))
        assert not re.search(f"Name {MARKER}|York", json.dumps([result["error"], result.get("notice")])), name
        assert not result["download"] or MARKER.encode() not in base64.b64decode(result["download"]["content"]), name
    rows_after = dump_stored_rows(database)
    changed_tables = {name for name in rows_before if rows_after[name] != rows_before[name]}
    assert changed_tables <= {"credentials", "backtests", "saved_lists", "subscriptions"}  # the outsider's own new rows
    assert all(rows_after[name][: len(rows_before[name])] == rows_before[name] for name in changed_tables)


def test_other_callbacks_only_swap_form_fields(outsider):
    """These read only the catalogue. A callback with another output needs a test of its own here."""
    callbacks = outsider.http.get("/_dash-dependencies").json()
    outputs = [item["output"] for item in callbacks if not item["clientside_function"]]
    assert [text for text in outputs if not re.search('"part":"(message|kind-fields)"|_pages_content', text)] == []


def test_admin_of_one_centre_manages_only_that_centre(outsider, hidden_ids):
    page = outsider.render("/admin/tokens")
    assert not {"/admin/fits", "/admin/thresholds"} & set(page.urls)
    assert outsider.render("/admin/thresholds").title == "Not open to your role"
    assert (
        "only the centres" in outsider.submit_form(page, "create_token", {"name": "feed", "centres": "York"})["error"]
    )
    assert outsider.submit_form(page, "create_token", {"name": "feed", "programmes": ["growth"]})["error"] is None
    assert outsider.render("/admin/tokens").get_rows("API tokens")[-1][:3] == ["feed", "Viewer", "Leeds: Growth"]
