"""The EHR launch, with a real OpenID provider and a small FHIR server."""

import httpx
import pytest
from fastapi.testclient import TestClient
from pydantic import ValidationError

from harness.fhir import HOSPITAL, SERVER, build_medication, build_observation, build_patient
from harness.oidc import run_provider
from harness.service import issue_token
from harness.smart import run_record_system
from tests.support.centres import post_json
from tests.support.dashboard import DashboardClient
from tests.support.records import get_observations, list_patient_ids
from trajecta.app.server import create_app
from trajecta.auth.oidc_client import MAX_JSON_BYTES
from trajecta.core.settings import Settings
from trajecta.smart import fhir_client
from trajecta.smart.discovery import is_under_base

HEIGHTS = [130, 131, 132, 133, 134]
SECOND_PAGE = "/fhir?offset=2"


@pytest.fixture(scope="module")
def provider():
    with run_provider(SERVER, redirect_paths=("/smart/callback",)) as instance:
        yield instance


@pytest.fixture
def system(provider):
    with run_record_system(provider) as instance:
        instance.patient = build_patient(gender="female")
        instance.observations = [
            build_observation(value, date=f"2021-0{month}-01", result_id=None, id=f"o{month}")
            for month, value in enumerate(HEIGHTS, 1)
        ]
        yield instance


@pytest.fixture
def settings(tmp_path, system):
    return Settings(data_dir=tmp_path, database_url=None, smart_issuers=[system.registration | {"centre": "Leeds"}])


@pytest.fixture
def browser(database):
    return TestClient(create_app(database), follow_redirects=False)


def start_launch(browser, fhir_url):
    return browser.get("/smart/launch", params={"iss": fhir_url, "launch": "context"})


@pytest.fixture
def launch(browser, provider, system):
    """Return a function that launches as a user with the given claims, and returns the final URL."""

    def run_launch(roles="clinician", centres=("Leeds", "York")):
        provider.set_account("1", preferred_username="ann", roles=roles, centres=centres)
        authorization_url = start_launch(browser, system.fhir_url).headers["Location"]
        return browser.get(provider.authorize_user(authorization_url, "1")).headers["Location"]

    return run_launch


def list_heights(api):
    return sorted(item["value"] for item in get_observations(api, "P1"))


def get_patient_url(api):
    return f"/patients/{api.get('/patients/P1').json()['patient_key']}"


def find_fetch_problem(api, url):
    fetch = api.get(url.replace("/patients/", "/patient-keys/")).json()["incomplete_fetch"]
    return fetch and fetch["problem"]


def load_fetch_problem(api, launch_url):
    assert launch_url == get_patient_url(api)
    return find_fetch_problem(api, launch_url)


def test_launch_signs_in_and_stores_every_page_once(api, browser, launch, system):
    parameters = httpx.URL(start_launch(browser, system.fhir_url).headers["Location"]).params
    assert [parameters[name] for name in ("aud", "launch", "code_challenge_method")] == [
        system.fhir_url,
        "context",
        "S256",
    ]
    assert launch() == launch() == get_patient_url(api)
    assert list_heights(api) == HEIGHTS
    assert browser.get("/api/v1/me").json()["name"] == "sso:ann"
    assert browser.get("/api/v1/patients/P1").json()["centre"] == "Leeds"
    system.observations[0]["status"] = "entered-in-error"
    system.observations[1] |= {"status": "corrected", "valueQuantity": {"value": 131.5, "code": "cm"}}
    assert launch() == get_patient_url(api)
    assert list_heights(api) == [131.5, 132, 133, 134]


def test_viewer_writes_nothing(api, launch, system):
    assert launch("viewer") == "/patients?launch=not_found"
    assert list_patient_ids(api) == []
    before = post_json(api, "/patients", patient_id="P1", centre="Leeds")
    assert launch("viewer") == f"{get_patient_url(api)}?launch=read_only"
    assert api.get("/patients/P1").json() == before
    assert not any("Observation" in path for path in system.requested_paths)


def test_unmapped_user_gets_nothing(browser, launch, system):
    assert launch("porter") == "/patients?launch=failed&sign_in_error=unmapped"
    assert browser.get("/api/v1/me").status_code == 401
    assert not any("Patient" in path for path in system.requested_paths)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [({"centre": "Hull"}, "not_found"), ({"birth_date": "2012-01-02"}, "mismatch"), ({"sex": "male"}, "mismatch")],
)
def test_another_centre_or_person_with_the_same_id_is_not_opened(api, launch, fields, problem):
    before = post_json(api, "/patients", **{"patient_id": "P1", "centre": "Leeds"} | fields)
    assert launch() == f"/patients?launch={problem}"
    assert (api.get("/patients/P1").json(), list_heights(api)) == (before, [])


@pytest.mark.parametrize(
    "change",
    [
        {"subject": {"reference": "Patient/ehr-P2"}},
        {"subject": {"reference": "Patient/ehr-P1", "identifier": {"system": HOSPITAL, "value": "P2"}}},
        {"valueQuantity": {"value": 130, "code": "kg"}},
    ],
)
def test_result_of_another_patient_or_invalid_is_reported_and_not_stored(api, launch, system, change):
    post_json(api, "/patients", patient_id="P2", centre="Leeds", birth_date="2012-01-01")
    system.observations[0] |= change
    assert load_fetch_problem(api, launch()) == "rejected"
    assert (list_heights(api), get_observations(api, "P2")) == (HEIGHTS[1:], [])


def test_partial_fetch_keeps_earlier_pages_and_is_shown_on_the_page(api, browser, launch, system):
    def build_page(**fields):
        return 200, {"resourceType": "Bundle", **fields}

    outcome = {"resourceType": "OperationOutcome", "issue": [{"severity": "warning"}]}
    for response in (
        (500, {}),
        (200, []),
        (302, {}, {"Location": f"{system.fhir_url}?offset=4"}),
        build_page(link=[{"relation": "next", "url": f"{system.url}/fhir-other?offset=4"}]),
        build_page(total=5),
        build_page(entry=[{"resource": outcome}]),
    ):
        system.overrides[SECOND_PAGE] = response
        assert load_fetch_problem(api, launch()) == "incomplete", response
    assert list_heights(api) == HEIGHTS[:2]
    assert not any("offset=4" in path for path in system.requested_paths)
    dashboard, url = DashboardClient(browser), get_patient_url(api)
    for suffix in ("", "/record", "/print"):
        assert dashboard.render(url + suffix).text.count("results could not be fetched") == 1
    system.overrides.clear()
    assert load_fetch_problem(api, launch()) is None
    assert "could not be fetched" not in dashboard.render(url).text


def test_narrowed_scope_warns_and_the_warning_follows_a_merge_and_its_undo(api, launch, system):
    system.token_fields = {"scope": "openid patient/Observation.rs?category=vital-signs"}
    url = launch()
    other_url = f"/patients/{post_json(api, '/patients', patient_id='P2')['patient_key']}"
    post_json(api, "/patients/P2/merges", duplicate_id="P1", reason="Same")
    assert find_fetch_problem(api, other_url) == "incomplete"
    post_json(api, f"/patients/P2/merges/{api.get('/patients/P2/merges').json()['items'][0]['id']}/undo", reason="No")
    assert (find_fetch_problem(api, url), find_fetch_problem(api, other_url)) == ("incomplete", None)


def test_included_medication_is_read(api, launch, system, settings):
    reference = {"medicationReference": {"reference": "Medication/m1"}, "id": "s1"}
    statement = build_medication("Statement", None, "2021-06-01", **reference)
    product = {"resourceType": "Medication", "id": "m1", "code": {"text": "Somatropin"}}
    search = "MedicationStatement?_include=MedicationStatement:medication"
    settings.smart_issuers[0].searches.append(search)
    page = {"resourceType": "Bundle", "entry": [{"resource": statement}, {"resource": product}]}
    system.overrides[f"/fhir/{search.replace('?', '?patient=ehr-P1&_count=200&')}"] = 200, page
    assert load_fetch_problem(api, launch()) is None
    assert [event["kind"] for event in api.get("/patients/P1/events").json()["items"]] == ["growth_hormone"]


def test_oversized_token_response_is_refused(browser, launch, system):
    system.token_fields = {"padding": "x" * MAX_JSON_BYTES}
    assert launch() == "/patients?launch=failed&sign_in_error=invalid"
    assert browser.get("/api/v1/me").status_code == 401


@pytest.mark.parametrize(("limit", "value"), [("MAX_PAGES", 2), ("MAX_RESOURCES", 4), ("MAX_BYTES", 1200)])
def test_limit_makes_the_fetch_incomplete(api, launch, monkeypatch, limit, value):
    monkeypatch.setattr(fhir_client, limit, value)
    assert load_fetch_problem(api, launch()) == "incomplete"
    assert 0 < len(list_heights(api)) < len(HEIGHTS)


def test_no_patient_is_opened_without_their_resource(api, launch, system, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fhir_client, "TIMEOUT_SECONDS", 0)
        assert launch() == "/patients?launch=no_patient"
    system.overrides["/fhir/Patient/ehr-P1"] = 200, build_patient("P2")
    assert launch() == "/patients?launch=no_patient"
    system.patient = None
    assert launch() == "/patients?launch=no_patient"
    assert list_patient_ids(api) == []


def test_unregistered_issuer_redirects_a_browser_to_a_page_with_the_cause(browser, system, database):
    browser.headers["Accept"] = "text/html,application/xhtml+xml,*/*;q=0.8"
    url = start_launch(browser, f"{system.url}/other").headers["Location"]
    assert system.requested_paths == []
    assert "that opened Trajecta is not registered" in DashboardClient(browser).render(url).text
    browser.cookies["trajecta_sign_in"] = issue_token(database, "viewer")
    assert "No patient was opened: that record system is not registered" in DashboardClient(browser).render(url).text


def test_only_registered_urls_are_contacted_and_state_is_bound_to_the_browser(browser, provider, system):
    assert start_launch(browser, f"{system.url}/other").status_code == 422
    assert system.requested_paths == []
    provider.set_account("1", roles="clinician", centres="Leeds")
    callback_url = provider.authorize_user(start_launch(browser, system.fhir_url).headers["Location"], "1")
    browser.cookies.clear()
    assert browser.get(callback_url).headers["Location"] == "/patients?launch=failed&sign_in_error=expired"
    system.configuration["token_endpoint"] = f"{system.url}/other"
    assert start_launch(browser, system.fhir_url).headers["Location"].endswith("sign_in_error=invalid")
    assert system.access_token is None


def test_url_must_stay_under_its_base():
    base = "https://ehr.test/fhir"
    assert all(is_under_base(base + suffix, [base]) for suffix in ("", "?page=..", "/Observation?a=/../"))
    assert not any(is_under_base(base + suffix, [base]) for suffix in ("2", "/../a", "/%2e%2e/a", "/..;/a", "/.\t./a"))
    assert not is_under_base("https://ehr.test@other.test/", ["https://ehr.test"])
    with pytest.raises(ValidationError, match="must be an https URL"):
        Settings(smart_issuers=[{"fhir_url": "http://ehr.test/fhir", "client_id": "trajecta"}])
