"""What a user or token of one centre or programme can do within it."""

import datetime

import pytest
from sqlalchemy import delete, update

from harness import fhir
from tests.support.centres import PASSWORD, populate_centre, post_json
from tests.support.commands import invoke_trajecta
from tests.support.files import import_file, read_export, upload_file
from tests.support.patients import add_cf, add_child
from trajecta.app.api import create_api
from trajecta.auth.repository import load_owner_scope
from trajecta.auth.tables import emergency_accesses
from trajecta.backtests.jobs import run_stored_backtest
from trajecta.backtests.schedule import schedule_backtests
from trajecta.db.base import get_utc_now
from trajecta.db.policies import patient_scopes
from trajecta.db.scope import AccessScope
from trajecta.fits.repository import get_track_record
from trajecta.imports import jobs as import_jobs
from trajecta.imports import service as import_service

VISIT = {"age_years": 20, "fev1_pct": 70}


@pytest.fixture
def leeds(create_client):
    return create_client("admin", "leeds", centres=["Leeds"])


@pytest.fixture
def sign_in(api, create_client):
    def create_user_client(name, role, **scope):
        post_json(api, "/users", name=name, role=role, password=PASSWORD, **scope)
        client = create_client(None)
        token = post_json(client, "/sign-in", name=name, password=PASSWORD)["token"]
        client.headers["Authorization"] = f"Bearer {token}"
        return client

    return create_user_client


def list_ids(client, path="/patients", **query):
    return sorted(item["patient_id"] for item in client.get(path, params=query).raise_for_status().json()["items"])


@pytest.mark.both_databases
def test_scoped_admin_can_do_everything_in_their_own_centre(api, leeds, create_client):
    populate_centre(api, "York", "york")
    ids = populate_centre(leeds, "leeds", "own")
    assert list_ids(leeds) == ["own-1", "own-2", "own-4"]
    assert leeds.get("/patients/own-duplicate").json()["patient_id"] == "own-1"
    assert leeds.get("/audit", params={"patient_id": "own-1"}).json()["items"]
    assert leeds.get("http://testserver/fhir/Patient", params={"_total": "accurate"}).json()["total"] == 3
    assert (
        leeds.post(f"/imports/{ids['import_id']}/commit", json={"skip_refused": True}).json()["status"] == "committed"
    )
    assert leeds.post(f"/imports/{ids['import_id']}/undo").json()["status"] == "undone"
    assert leeds.post("/erasures", json={"patient_id": "own-1", "confirm_patient_id": "own-1"}).status_code == 204
    assert list_ids(api) == ["own-2", "own-4", "york-1", "york-2", "york-4"]
    assert api.get("/audit/check").json()["intact"]
    erased = create_client("admin", centres=["York"]).post("/patients", json={"patient_id": "own-1"})
    assert erased.json()["detail"] == "patient_id: is not available to you"


def test_new_patients_land_in_the_callers_centre_by_every_channel(api, leeds):
    post_json(leeds, "/patients", patient_id="rest")
    post_json(leeds, "/visits", visits=[{"patient_id": "batch", **VISIT}])
    fhir.send_resources(leeds, fhir.build_patient("fhir"))
    import_file(leeds, "patient_id,age_years,fev1_pct\nfile,20,70\n")
    centres = {row["patient_id"]: row["centre"] for row in read_export(api, "patients")}
    assert centres == dict.fromkeys(("rest", "batch", "fhir", "file"), "Leeds")


def test_centre_must_be_one_of_the_callers(leeds, create_client):
    both = create_client("clinician", centres=["Leeds", "York"])
    assert both.post("/patients", json={"patient_id": "P1"}).json()["detail"] == "centre: must be Leeds or York"
    assert leeds.post("/patients", json={"patient_id": "P1", "centre": "York"}).status_code == 422
    post_json(both, "/patients", patient_id="P1", centre=" LEEDS ")
    for centre in ("York", None):
        assert leeds.patch("/patients/P1", json={"centre": centre}).json()["detail"] == "centre: must be Leeds"
    assert both.patch("/patients/P1", json={"centre": "York"}).status_code == 200
    assert leeds.get("/patients/P1").status_code == 404


@pytest.mark.both_databases
@pytest.mark.parametrize("centre", ["St Mary's 100%", "%(x)s ?", "Zürich_Süd"])
def test_centre_names_are_data(api, create_client, centre):
    client = create_client("admin", centres=[centre], programmes=["cf"])
    post_json(api, "/patients", patient_id="other", centre="Other", programme="cf")
    post_json(api, "/patients", patient_id="own", centre=centre.upper(), programme="cf")
    assert list_ids(client) == ["own"]
    assert [token["centres"] for token in client.get("/tokens").json()["items"]] == [[centre]]


def test_programme_scope_enrols_new_patients_and_follows_inferred_membership(api, create_client):
    client = create_client("clinician", programmes=["cf"])
    post_json(client, "/patients", patient_id="bare")
    post_json(client, "/patients", patient_id="height", age_years=8, height_cm=125)
    psa = client.post("/patients", json={"patient_id": "man", "years_since_surgery": 1, "psa_ng_ml": 0.1})
    assert psa.json()["detail"] == "programme: must be cf"
    add_child(api, "child")
    assert list_ids(client) == ["bare", "height"]
    post_json(api, "/patients/child/visits", age_years=8, fev1_pct=90)
    assert list_ids(client) == ["bare", "child", "height"]
    assert client.put("/patients/child/programmes/cf", json={"member": False}).status_code == 403
    visit = post_json(client, "/patients/mistyped/visits", **VISIT)
    client.delete(f"/visits/{visit['id']}", params={"reason": "Wrong value"}).raise_for_status()
    assert client.post("/patients/mistyped/visits", json=VISIT | {"fev1_pct": 71}).status_code == 201


def test_caches_and_queues_serve_every_scope(api, leeds, create_client):
    york = create_client("viewer", centres=["York"])
    add_cf(api, "ann", centre="Leeds")
    add_cf(api, "anna", centre="York")
    for client, expected in ((leeds, ["ann"]), (york, ["anna"]), (api, ["ann", "anna"])):
        assert list_ids(client, search="ann") == list_ids(client, "/worklist") == expected
        assert client.get("/worklist").json()["total"] == client.get("/cohorts/cf").json()["patients"] == len(expected)
    api.patch("/patients/ann", json={"centre": "York"}).raise_for_status()
    assert [client.get("/worklist").json()["total"] for client in (leeds, york)] == [0, 2]


def test_import_job_runs_in_the_uploaders_scope(api, leeds, database, monkeypatch):
    add_cf(api, "theirs", centre="York", name="Private Name")
    for module in (import_service, import_jobs):
        monkeypatch.setattr(module, "is_small_import", lambda *_: False)
    path = f"/imports/{upload_file(leeds, 'patient_id,name,age_years,fev1_pct\ntheirs,X,19,70\nours,Y,20,70\n')['id']}"
    import_jobs.run_import(database, *import_jobs.list_pending_imports(database))
    assert [item["reason"] for item in leeds.get(path).json()["report"]["refusals"]] == ["is not available to you"]
    assert "Private" not in leeds.get(f"{path}/preview").raise_for_status().text + leeds.get(f"{path}/refusals").text
    post_json(api, f"{path}/commit", skip_refused=True)
    import_jobs.run_import(database, *import_jobs.list_pending_imports(database))
    assert list_ids(leeds) == ["ours"]
    assert api.get("/patients/theirs").json()["visits"] == 4
    api.patch("/patients/ours", json={"centre": "York"}).raise_for_status()
    assert leeds.post(f"{path}/undo").status_code == 403


def test_file_does_not_supersede_a_hidden_source_of_the_same_name(api, leeds):
    first = import_file(api, "patient_id,age_years,fev1_pct,centre\nP1,20,70,Leeds\n")
    second = import_file(leeds, "patient_id,age_years,fev1_pct\nP1,20,75\n")
    assert (first["source"], second["source"]) == ("visits", "visits (2)")
    assert [row["value"] for row in read_export(leeds)] == ["70.0", "75.0"]


def test_undo_restores_the_centre_and_frees_the_id(api, leeds):
    add_cf(api, "P1")
    imported = import_file(api, "patient_id,centre\nP1,Leeds\nP2,York\n")
    assert list_ids(leeds) == ["P1"]
    post_json(api, f"/imports/{imported['id']}/undo")
    post_json(leeds, "/patients", patient_id="P2")
    assert list_ids(leeds) == ["P2"]


def test_editing_a_list_keeps_its_scope_and_its_hidden_members(api, leeds):
    for patient_id, centre in (("a", "Leeds"), ("b", "York"), ("c", "Leeds")):
        post_json(api, "/patients", patient_id=patient_id, centre=centre)
    post_json(api, "/lists", name="Tuesday", patient_ids=["a"])
    path = f"/lists/{post_json(leeds, '/lists', name='Tuesday', patient_ids=['a'])['id']}"
    api.patch(path, json={"name": "Tuesday", "patient_ids": ["a", "b"]}).raise_for_status()
    assert leeds.patch(path, json={"patient_ids": ["c"]}).json()["patient_count"] == 1
    assert [item["patient_id"] for item in api.get(path).json()["patients"]] == ["c", "b"]


def test_response_is_not_replayed_after_the_patient_or_the_user_changes_centre(api, sign_in):
    nurse = sign_in("nurse", "clinician", centres=["Leeds"])
    request = {"json": {"patient_id": "P1", "name": "Private Name"}, "headers": {"Idempotency-Key": "1"}}
    assert nurse.post("/patients", **request).json() == nurse.post("/patients", **request).json()
    api.patch("/patients/P1", json={"centre": "York"}).raise_for_status()
    assert nurse.post("/patients", **request).status_code == 409
    api.patch("/users/1", json={"centres": ["Hull"]}).raise_for_status()
    assert nurse.post("/patients", **request).status_code == 422


@pytest.mark.both_databases
def test_result_identifier_of_another_centre_is_refused_without_details(api, leeds, create_client):
    fhir.send_resources(
        create_client("clinician", centres=["York"]), fhir.build_patient("P1"), fhir.build_observation()
    )
    amendment = fhir.build_observation(140, subject_id="P2", status="amended")
    response = fhir.post_bundle(leeds, fhir.build_bundle(fhir.build_patient("P2"), amendment))
    assert response.status_code == 409 and "P1" not in response.text
    assert [row["value"] for row in read_export(api)] == ["130.0"]


def test_backtest_reads_only_the_requesters_centres_and_calibrates_nothing(api, leeds, database):
    for patient_id, centre in (("a", "Leeds"), ("b", "York"), ("c", "York")):
        add_child(api, patient_id, centre=centre)
    [backtest] = post_json(leeds, "/backtests", programme="growth")["items"]
    run_stored_backtest(database, *schedule_backtests(database))
    assert leeds.get(f"/backtests/{backtest['id']}").json()["report"]["patients"] == 1
    with database.read() as connection:
        assert get_track_record(connection, "growth") is None


def test_scoped_admin_grants_no_more_than_they_have(api, sign_in, database):
    sign_in("root", "admin")
    admin = sign_in("admin", "admin", centres=["Leeds", "York"], programmes=["cf"])
    user = post_json(admin, "/users", name="nurse", role="viewer", password=PASSWORD, centres=["leeds"])
    assert (user["centres"], user["programmes"]) == (["leeds"], ["cf"])
    assert [item["name"] for item in admin.get("/users").json()["items"]] == ["admin", "nurse"]
    for wider in ({"centres": []}, {"centres": ["Leeds", "Hull"]}, {"programmes": []}, {"programmes": ["growth"]}):
        assert admin.patch("/users/2", json=wider).status_code == 403
        assert admin.patch(f"/users/{user['id']}", json=wider).status_code == 403
        assert admin.post("/tokens", json={"name": "t", "role": "viewer", **wider}).status_code == 403
    assert admin.patch("/users/1", json={"password": PASSWORD}).status_code == 404
    assert api.patch("/users/1", json={"centres": ["Leeds"]}).status_code == 409  # the last admin of all patients
    token_id = post_json(admin, "/tokens", name="t", role="viewer")["id"]
    with database.read() as connection:
        assert load_owner_scope(connection, None, token_id) == AccessScope(("Leeds", "York"), ("cf",))
    admin.delete(f"/tokens/{token_id}").raise_for_status()
    with database.read() as connection:
        assert load_owner_scope(connection, None, token_id) is None
    assert admin.post("/sign-out").status_code == 204 and admin.get("/me").status_code == 401


def test_command_creates_a_scoped_token(settings, create_client):
    options = "--role", "viewer", "--centre", "York", "--centre", "Leeds", "--programme", "cf"
    token = invoke_trajecta(settings, "token", "create", "feed", *options).stdout.strip()
    me = create_client(None).get("/me", headers={"Authorization": f"Bearer {token}"}).json()
    assert (me["centres"], me["programmes"]) == (["Leeds", "York"], ["cf"])


def test_patients_stored_before_scopes_existed_are_indexed_at_start(api, create_client, database):
    populate_centre(api, "York", "old")
    with database.write() as connection:
        connection.execute(delete(patient_scopes))
    client = create_client("viewer", programmes=["cf"])
    assert list_ids(client) == []
    create_api(database)
    assert list_ids(client) == ["old-1", "old-2", "old-4"]
    assert client.get("/patients/old-duplicate").status_code == 200


@pytest.mark.both_databases
def test_emergency_access_opens_one_patient_for_a_time_and_is_reported(api, leeds, sign_in, create_client, database):
    for patient_id in ("P1", "P2"):
        add_cf(api, patient_id, centre="York")
    doctor, york = sign_in("doctor", "admin", centres=["Leeds"]), create_client("admin", centres=["York"])
    assert doctor.post("/emergency-accesses", json={"patient_id": "P1", "reason": " "}).status_code == 422
    assert doctor.post("/emergency-accesses", json={"patient_id": "P9", "reason": "Typing error"}).status_code == 404
    access = post_json(doctor, "/emergency-accesses", patient_id="P1", reason="Admitted overnight")
    assert doctor.get(f"/patient-keys/{access['patient_key']}").json()["patient_id"] == "P1"
    assert doctor.post("/patients/P1/visits", json=VISIT).status_code == 201
    assert doctor.get("/patients/P2").status_code == leeds.get("/patients/P1").status_code == 404
    assert list_ids(doctor) == list_ids(doctor, "/worklist") == read_export(doctor) == []
    assert doctor.patch("/patients/P1", json={"centre": "Leeds"}).status_code == 403
    assert doctor.post("/erasures", json={"patient_id": "P1", "confirm_patient_id": "P1"}).status_code == 404
    [reported] = york.get("/emergency-accesses").json()["items"]
    assert (reported["actor"], reported["patient_id"], reported["reason"]) == ("doctor", "P1", "Admitted overnight")
    entries = api.get("/audit", params={"action": "emergency"}).json()["items"]
    assert [(entry["actor"], entry["patient_ids"]) for entry in entries] == [("doctor", ["P1"]), ("doctor", [])]
    with database.write() as connection:
        connection.execute(update(emergency_accesses).values(expires_at=get_utc_now() - datetime.timedelta(seconds=1)))
    assert doctor.get("/patients/P1").status_code == 404
    statuses = [doctor.post("/emergency-accesses", json={"patient_id": "P2", "reason": "x"}) for _ in range(10)]
    assert [response.status_code for response in statuses] == [201] * 9 + [429]
    doctor.delete("/me/emergency-accesses").raise_for_status()
    assert doctor.get("/patients/P2").status_code == 404
