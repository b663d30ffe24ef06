"""Sign-in, roles and security headers, for every registered page and form."""

import logging
import re

import dash
import pytest

from tests.support.patients import add_cf
from trajecta.core.logging import configure_logging
from trajecta_dashboard.components.forms import FORMS
from trajecta_dashboard.context import ROLES
from trajecta_dashboard.pages import patients

PAGES = {page["path_template"] or page["path"]: page["role"] for page in dash.page_registry.values() if "role" in page}


@pytest.fixture(scope="module")
def patient_key(api):
    add_cf(api, "secret-1", name="Private Name")
    return api.get("/patients/secret-1").json()["patient_key"]


def test_signed_out_every_page_is_the_sign_in_and_no_form_runs(open_dashboard, patient_key):
    anonymous = open_dashboard(None)
    for path in [*PAGES, "/no-such-page"]:
        page = anonymous.render(re.sub(r"<\w+>", "1", path.replace("<patient_key>", patient_key)))
        assert page.title == "Sign in", path
        assert "secret-1" not in str(page.layout)
    for name in FORMS:
        assert "sign-in has ended" in anonymous.submit_form(None, name)["error"], name


@pytest.mark.parametrize("role", ROLES)
def test_each_role_gets_exactly_its_pages_and_forms(open_dashboard, role):
    client = open_dashboard(role)
    for path, page_role in PAGES.items():
        assert page_role == "admin" or not path.startswith(("/admin", "/imports"))
        is_forbidden = ROLES.index(role) < ROLES.index(page_role)
        assert (client.render(re.sub(r"<\w+>", "999", path)).title == "Not open to your role") == is_forbidden, path
    for form in FORMS.values():
        if ROLES.index(role) < ROLES.index(form.role):
            assert f"needs the {form.role} role" in client.submit_form(None, form.name)["error"]


def test_only_pages_and_forms_call_back_to_change_data(open_dashboard):
    """The tests above cover pages and forms. The other server callbacks only swap the fields of a form."""
    callbacks = open_dashboard(None).http.get("/_dash-dependencies").json()
    server_callbacks = [item for item in callbacks if not item["clientside_function"]]
    others = [item for item in server_callbacks if not re.search('"part":"message"|_pages_content', item["output"])]
    assert len(server_callbacks) - len(others) == len(FORMS) + 1
    assert all('"field":' in dependency["id"] for item in others for dependency in item["inputs"])


@pytest.mark.parametrize(
    "headers", [{"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}, {"Origin": "http://other.test"}]
)
def test_another_site_cannot_call_a_callback(api, open_dashboard, headers):
    clinician, values = open_dashboard("clinician"), {"name": str(headers)}
    page = clinician.render("/lists")
    assert clinician.post_form(page, "create_list", values, headers=headers).status_code == 403
    assert not api.get("/lists", params=values).json()["items"]
    clinician.post_form(page, "create_list", values, headers={"Origin": "http://testserver"})
    assert api.get("/lists", params=values).json()["items"]


def test_nothing_is_cached_and_only_own_scripts_run(open_dashboard):
    viewer = open_dashboard("viewer")
    for response in (viewer.http.get("/patients/1"), viewer.request_page("/patients")):
        assert response.headers["Cache-Control"] == "no-store"
        [scripts] = re.findall(r"script-src ([^;]*)", response.headers["Content-Security-Policy"])
        assert all(source == "'self'" or source.startswith("'sha256-") for source in scripts.split())


def test_exception_shows_and_logs_no_patient_data(open_dashboard, patient_key, monkeypatch, capsys):
    def raise_error(_, patient):
        raise ValueError(patient["name"])

    monkeypatch.setattr(patients, "_create_row", raise_error)
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging()
    page, logged = open_dashboard("viewer").render("/patients"), "".join(capsys.readouterr())
    assert page.title == "This page could not be shown"
    assert "ValueError" in logged
    assert not re.search("Private Name|secret-1", str(page.layout) + logged)


def test_only_the_key_in_the_path_selects_a_patient(api, open_dashboard, patient_key):
    add_cf(api, "1")
    viewer, other_key = open_dashboard("viewer"), api.get("/patients/1").json()["patient_key"]
    assert viewer.render(f"/patients/{patient_key}?patient_key={other_key}").text.startswith("secret-1")
    for old_bookmark in ("/patients/1", "/patients/secret-1", f"/patients/{patient_key}/no/such/page"):
        assert viewer.render(old_bookmark).title == "Not found"
    assert "A bookmark that holds a patient id" in viewer.render("/patients/1").text
