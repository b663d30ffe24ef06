"""The second factor and the idle timeout of local sign-ins."""

import datetime
import time

import pyotp
import pytest
from sqlalchemy import select, update

from tests.support.centres import PASSWORD, post_json
from trajecta.auth.service import MAX_SIGN_IN_ATTEMPTS
from trajecta.auth.tables import credentials, users
from trajecta.db.base import get_utc_now

CURRENT_PASSWORD = {"current_password": PASSWORD}


@pytest.fixture
def nurse(api, create_client):
    post_json(api, "/users", name="nurse", role="clinician", password=PASSWORD, centres=["Leeds"])
    client = create_client(None)
    client.headers["X-Requested-With"] = "test"
    assert sign_in(client) == 200
    return client


def sign_in(client, code=""):
    return client.post("/sign-in", json={"name": "nurse", "password": PASSWORD, "code": code}).status_code


def enrol_authenticator(client):
    """Return the code that confirmed the enrolment, and the next."""
    totp = pyotp.parse_uri(post_json(client, "/me/second-factor", **CURRENT_PASSWORD)["uri"])
    codes = totp.now(), totp.at(int(time.time()) + 30)
    assert client.put("/me/second-factor", json={"code": totp.at(int(time.time()) - 90)}).status_code == 422
    client.put("/me/second-factor", json={"code": codes[0]}).raise_for_status()
    return codes


def test_code_is_needed_and_works_once(api, nurse, create_client):
    other_device = create_client(None)
    sign_in(other_device)
    used_code, next_code = enrol_authenticator(nurse)
    assert other_device.get("/me").status_code == 401
    assert nurse.post("/me/second-factor", json=CURRENT_PASSWORD).status_code == 409
    statuses = [sign_in(other_device, code) for code in ("", used_code, next_code, next_code)]
    assert statuses == [401, 401, 200, 401]
    assert "totp" not in api.get("/users").text + nurse.get("/me/account").text


def test_wrong_codes_lock_the_account_until_an_admin_resets_it(api, nurse):
    _, next_code = enrol_authenticator(nurse)
    for _ in range(MAX_SIGN_IN_ATTEMPTS):
        assert nurse.post("/me/second-factor", json=CURRENT_PASSWORD).status_code == 409  # a correct password
        assert nurse.post("/me/second-factor/removal", json=CURRENT_PASSWORD | {"code": "x"}).status_code == 401
    assert sign_in(nurse, next_code) == 429
    api.delete("/users/1/second-factor").raise_for_status()
    assert nurse.get("/me").status_code == 401
    assert sign_in(nurse) == 200


def test_required_second_factor_blocks_everything_but_enrolment(api, nurse):
    api.patch("/users/1", json={"requires_second_factor": True}).raise_for_status()
    assert nurse.get("/me").json()["must_enrol_second_factor"]
    assert nurse.get("/patients").status_code == 403
    _, next_code = enrol_authenticator(nurse)
    assert nurse.get("/patients").status_code == 200
    nurse.post("/me/second-factor/removal", json=CURRENT_PASSWORD | {"code": next_code}).raise_for_status()
    assert nurse.get("/patients").status_code == 403


def test_sign_in_times_out_unless_the_user_is_active(api, nurse, database):
    def advance_minutes(minutes):
        with database.write() as connection:
            for row in connection.execute(select(credentials)).all():
                last_active_at = (row.last_active_at or get_utc_now()) - datetime.timedelta(minutes=minutes)
                connection.execute(update(credentials).filter_by(id=row.id).values(last_active_at=last_active_at))

    for headers in ({}, {}, {"X-Background-Request": "1"}):
        advance_minutes(20)
        assert nurse.get("/me", headers=headers).status_code == 200
    advance_minutes(20)
    assert nurse.get("/me").json()["detail"] == "The sign-in ended after 30 minutes without activity."
    assert api.get("/me").status_code == 200


def test_key_is_stored_encrypted_and_a_plain_one_still_works(api, nurse, database):
    def load_stored_key():
        with database.read() as connection:
            return connection.scalar(select(users.c.totp_secret))

    totp = pyotp.TOTP(post_json(nurse, "/me/second-factor", **CURRENT_PASSWORD)["secret"])
    assert totp.secret not in load_stored_key()
    with database.write() as connection:
        connection.execute(update(users).values(totp_secret=totp.secret, totp_last_step=0))
    assert sign_in(nurse, totp.now()) == 200
    assert totp.secret not in load_stored_key()
    next_code, key = totp.at(int(time.time()) + 30), database.settings.audit_key_path.read_bytes()
    database.settings.audit_key_path.write_text("another installation's key")
    assert "audit.key" in nurse.post("/sign-in", json={"name": "nurse", "password": PASSWORD, "code": next_code}).text
    database.settings.audit_key_path.write_bytes(key)
    assert sign_in(nurse, next_code) == 200
