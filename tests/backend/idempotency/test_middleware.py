from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, update

from harness.fhir import build_bundle, build_patient, post_bundle
from tests.support.records import list_patient_ids
from trajecta.db.base import get_utc_now
from trajecta.idempotency import middleware as idempotency
from trajecta.idempotency.tables import idempotency_keys

KEY_HEADER = {"Idempotency-Key": "one"}
NEW_PATIENT = {"patient_id": "P1"}


def load_keys(database):
    with database.read() as connection:
        return connection.execute(select(idempotency_keys)).all()


@pytest.mark.both_databases
def test_concurrent_requests_get_the_same_response(api):
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda _: api.post("/patients", json=NEW_PATIENT, headers=KEY_HEADER), range(6)))
    assert {
        (item.status_code, item.text, item.headers["ETag"], item.headers["Content-Type"]) for item in responses
    } == {(201, api.get("/patients/P1").text, '"1"', "application/json")}
    assert sum("Idempotent-Replayed" in item.headers for item in responses) == 5
    assert api.post("/patients", json=NEW_PATIENT).status_code == 409


@pytest.mark.both_databases
def test_write_is_rolled_back_if_storing_the_response_fails(api, database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(idempotency, "update", lambda _: 1 / 0)
        assert api.post("/patients", json=NEW_PATIENT, headers=KEY_HEADER).status_code == 500
    assert (list_patient_ids(api), load_keys(database)) == ([], [])
    assert api.post("/patients", json=NEW_PATIENT, headers=KEY_HEADER).status_code == 201


def test_key_is_scoped_to_request_and_caller_and_expires(api, create_client, database):
    assert api.post("/patients", json=NEW_PATIENT | {"sex": "tall"}, headers=KEY_HEADER).status_code == 422
    assert api.post("/patients", json=NEW_PATIENT, headers=KEY_HEADER).status_code == 201
    other = {"patient_id": "P2"}
    assert api.post("/patients", json=other, headers=KEY_HEADER).json()["errors"][0]["field"] == "Idempotency-Key"
    assert create_client("clinician").post("/patients", json=NEW_PATIENT, headers=KEY_HEADER).status_code == 409
    with database.write() as connection:
        connection.execute(update(idempotency_keys).values(at=get_utc_now() - idempotency.KEY_TTL))
    assert api.post("/patients", json=other, headers=KEY_HEADER).status_code == 201
    assert len(load_keys(database)) == 1


def test_token_secret_is_never_stored(api, database):
    token = {"name": "lab", "role": "viewer"}
    secret = api.post("/tokens", json=token, headers=KEY_HEADER).json()["token"]
    retry = api.post("/tokens", json=token, headers=KEY_HEADER)
    assert retry.status_code == 409 and secret not in retry.text
    assert [item["name"] for item in api.get("/tokens").json()["items"]].count("lab") == 1
    files = [file for file in database.settings.data_dir.iterdir() if file.is_file()]
    assert not any(secret.encode() in file.read_bytes() for file in files)


def test_uploads_and_bundles_accept_a_key(api):
    def upload_file(height):
        return api.post(
            "/imports",
            files={"file": ("v.csv", f"patient_id,age_years,height_cm\nP1,8,{height}\n")},
            headers=KEY_HEADER,
        )

    assert upload_file(120).json() == upload_file(120).json()
    assert upload_file(121).status_code == 422
    assert [item["rows"]["new"] for item in api.get("/imports").json()["items"]] == [1]
    first, retry = (
        post_bundle(api, build_bundle(build_patient()), headers={"Idempotency-Key": "two"}) for _ in range(2)
    )
    assert first.text == retry.text and "201 Created" in retry.text
    assert retry.headers["Content-Type"] == "application/fhir+json"


def test_erasure_accepts_a_key_and_deletes_stored_responses(api, database):
    api.post("/patients", json=NEW_PATIENT, headers={"Idempotency-Key": "two"})
    erasure = NEW_PATIENT | {"confirm_patient_id": "P1"}
    assert [api.post("/erasures", json=erasure, headers=KEY_HEADER).status_code for _ in range(2)] == [204, 204]
    assert not any(row.body for row in load_keys(database))
