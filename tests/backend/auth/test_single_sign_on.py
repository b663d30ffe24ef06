"""Single sign-on against a real OpenID provider. Invalid ID tokens, which it never issues, are signed here."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import KeySet, OctKey, RSAKey
from pydantic import ValidationError

from harness.oidc import run_provider
from harness.service import find_free_port
from tests.support.centres import PASSWORD, post_json
from trajecta.auth import oidc_client
from trajecta.auth.oidc_browser import validate_next_url
from trajecta.auth.oidc_client import OidcClient, PendingSignIn, SingleSignOnError
from trajecta.auth.oidc_users import map_claims
from trajecta.auth.repository import load_owner_scope
from trajecta.core.settings import Settings

NURSE = {"preferred_username": "Nurse", "roles": ["viewer", "clinician", "other"], "centres": ["Leeds"]}


@pytest.fixture(scope="module")
def provider():
    with run_provider("http://testserver") as instance:
        yield instance


@pytest.fixture
def settings(tmp_path, provider):
    return Settings(data_dir=tmp_path, database_url=None, **provider.settings)


@pytest.fixture
def browser(create_client):
    client = create_client(None)
    client.follow_redirects = False
    return client


def start_sign_in(browser, next_url="/"):
    return browser.get("/sign-in/oidc", params={"next": next_url}).headers["Location"]


def sign_in(browser, provider, subject, claims, next_url="/"):
    """Return the URL at which the browser ends."""
    provider.set_account(subject, **claims)
    return browser.get(provider.authorize_user(start_sign_in(browser, next_url), subject)).headers["Location"]


def test_claims_give_role_and_scope_and_sign_out_reaches_the_provider(api, browser, provider):
    for patient_id, centre in (("ours", "Leeds"), ("theirs", "York")):
        post_json(api, "/patients", patient_id=patient_id, centre=centre)
    assert sign_in(browser, provider, "1", NURSE, "/patients/pk_1?measure=psa") == "/patients/pk_1?measure=psa"
    assert browser.get("/me").json().items() >= {"name": "sso:nurse", "role": "clinician"}.items()
    assert [item["patient_id"] for item in browser.get("/patients").json()["items"]] == ["ours"]
    assert list(browser.cookies) == ["trajecta_sign_in"]
    secret = browser.cookies["trajecta_sign_in"]
    url = httpx.URL(browser.post("/sign-out", headers={"X-Requested-With": "test"}).headers["Location"])
    assert url.params["post_logout_redirect_uri"] == "http://testserver/"
    assert httpx.get(url).status_code == 200  # 400 if the provider rejects id_token_hint or the redirect URI
    assert api.get("/me", headers={"Authorization": f"Bearer {secret}"}).status_code == 401


def test_each_sign_in_applies_new_claims_and_new_keys(api, browser, provider, database):
    sign_in(browser, provider, "1", NURSE)
    first_sign_in = {"Authorization": f"Bearer {browser.cookies['trajecta_sign_in']}"}
    assert httpx.URL(start_sign_in(browser)).params["max_age"] == "1800"
    provider.rotate_keys()
    assert sign_in(browser, provider, "1", {"roles": "viewer", "centres": "*", "programmes": ["cf"]}) == "/"
    me = api.get("/me", headers=first_sign_in).json()
    assert (me["name"], me["role"], me["centres"], me["programmes"]) == ("sso:nurse", "viewer", [], ["cf"])
    assert sign_in(browser, provider, "1", {}, "/lists") == "/lists?sign_in_error=unmapped"
    assert api.get("/me", headers=first_sign_in).status_code == browser.get("/me").status_code == 401
    with database.read() as connection:
        assert load_owner_scope(connection, 1, 0) is None
    assert sign_in(browser, provider, "1", NURSE) == "/"
    assert sign_in(browser, provider, "2", {"roles": ["admin"]}) == "/?sign_in_error=unmapped"
    assert len(api.get("/users").json()["items"]) == 1


def test_provider_user_is_separate_from_every_account_of_the_same_name(api, browser, provider):
    post_json(api, "/users", name="nurse", role="admin", password=PASSWORD)
    sign_in(browser, provider, "1", NURSE)
    sign_in(browser, provider, "2", NURSE | {"roles": "viewer"})
    users = [(user["name"], user["role"]) for user in api.get("/users").json()["items"]]
    assert users == [("nurse", "admin"), ("sso:nurse", "clinician"), ("sso:nurse (2)", "viewer")]
    assert browser.post("/sign-in", json={"name": "sso:nurse", "password": ""}).status_code == 401
    assert api.patch("/users/2", json={"password": PASSWORD}).status_code == 409
    api.patch("/users/2", json={"disabled": True}).raise_for_status()
    assert sign_in(browser, provider, "1", NURSE) == "/?sign_in_error=disabled"


def test_response_is_bound_to_its_browser_its_request_and_its_issuer(browser, provider, create_client):
    provider.set_account("1", **NURSE)
    first, second, third = (httpx.URL(provider.authorize_user(start_sign_in(browser), "1")) for _ in range(3))

    def get_error(client, url):
        return httpx.URL(client.get(str(url), follow_redirects=False).headers["Location"]).params.get("sign_in_error")

    assert get_error(create_client(None), first) == "expired"
    assert get_error(browser, second.copy_set_param("code", first.params["code"])) == "invalid"  # PKCE
    assert get_error(browser, third.copy_set_param("iss", "http://127.0.0.1")) == "invalid"
    assert browser.get("/me").status_code == 401
    cancelled = {"state": httpx.URL(start_sign_in(browser)).params["state"], "iss": provider.issuer, "error": "x"}
    assert get_error(browser, first.copy_with(params=cancelled)) == "denied"
    url = provider.authorize_user(start_sign_in(browser), "1")
    assert [get_error(browser, url) for _ in range(2)] == [None, "expired"]


def test_unreachable_or_misnamed_issuer_is_reported(browser, provider, database, monkeypatch):
    for issuer, code in ((f"http://127.0.0.1:{find_free_port()}", "unavailable"), (f"{provider.issuer}/", "invalid")):
        monkeypatch.setattr(database, "settings", database.settings.model_copy(update={"oidc_issuer": issuer}))
        assert start_sign_in(browser, "/lists") == f"/lists?sign_in_error={code}"
    with pytest.raises(ValidationError, match="must be an https URL"):
        Settings(oidc_issuer="http://provider.test", oidc_client_id="trajecta")


@pytest.mark.parametrize(
    "url", ["//a.test", "https://a.test", "/\\a.test", "/\t/a.test", "a.test", "", "/\n", "/a" * 999]
)
def test_next_url_stays_on_this_server(url):
    assert validate_next_url(url) == "/"


def test_invalid_id_tokens_are_rejected(monkeypatch):
    key, other_key = (RSAKey.generate_key(2048, {"kid": "1"}) for _ in range(2))
    client = OidcClient({"issuer": "issuer", "jwks_uri": ""}, "client", None, "openid", "", "")
    pending, now = PendingSignIn("/", max_age_seconds=60), int(time.time())
    claims = {"iss": "issuer", "sub": "1", "aud": "client", "exp": now + 60, "iat": now, "auth_time": now}

    async def fetch_keys(_):
        return KeySet([key]).as_dict(private=False)

    def is_accepted(signing_key=key, algorithm="RS256", **changes):
        text = jwt.encode({"alg": algorithm, "kid": "1"}, claims | {"nonce": pending.nonce} | changes, signing_key)
        verification = client._verify_id_token({"id_token": text, "access_token": "access"}, pending)
        try:
            # Another test's Playwright may have an event loop running in this thread.
            with oidc_client.convert_errors("ID token"), ThreadPoolExecutor(1) as executor:
                return bool(executor.submit(asyncio.run, verification).result())
        except SingleSignOnError:
            return False

    monkeypatch.setattr(oidc_client, "fetch_json", fetch_keys)
    assert is_accepted()
    assert not is_accepted(other_key) and not is_accepted(OctKey.generate_key(256), "HS256")
    invalid = {"iss": "other", "aud": "other", "azp": "other", "nonce": "other", "sub": "", "at_hash": "other"}
    invalid |= {"exp": now - 120, "iat": now + 600, "auth_time": now - 600}
    assert [name for name, value in invalid.items() if is_accepted(**{name: value})] == []
    assert not is_accepted(aud="other", azp="client") and is_accepted(aud=["client", "other"], azp="client")


@pytest.mark.parametrize(
    ("options", "claims", "expected"),
    [
        ({}, {"roles": ["admin"], "centres": []}, None),
        ({}, {"roles": [{"name": "admin"}], "centres": "*"}, None),
        ({}, {"roles": "admin", "centres": "*", "programmes": ["unknown"]}, None),
        ({"oidc_programme_claim": "programmes"}, {"roles": "admin", "centres": "*"}, None),
        ({"oidc_role_map": {"nurses": "clinician"}}, {"roles": "admin", "centres": "*"}, None),
        ({"oidc_centre_claim": "", "oidc_role_claim": "realm.roles"}, {"realm": {"roles": ["admin"]}}, ("admin", ())),
        (
            {"oidc_role_map": {"nurses": "clinician"}, "oidc_centre_claim": "roles", "oidc_centre_map": {"l": "Leeds"}},
            {"roles": ["nurses", "l", "*"]},
            ("clinician", ("Leeds",)),
        ),
    ],
)
def test_claim_mapping(options, claims, expected):
    if expected is None:
        with pytest.raises(SingleSignOnError, match="gives no"):
            map_claims(claims, Settings(**options))
    else:
        role, scope = map_claims(claims, Settings(**options))
        assert (role, scope.centres) == expected
