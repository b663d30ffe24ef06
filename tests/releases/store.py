"""Store a simulated clinic with every kind of row, and the responses that later releases must reproduce.

Run it once for each release or database format, and commit the three files that it writes:

python -m tests.releases.store
"""

import datetime
import gzip
import json
import tempfile
from importlib.metadata import version
from pathlib import Path

from fastapi.testclient import TestClient
from sqlalchemy import update

from harness import fhir, hl7
from harness.service import issue_token
from tests.support.files import import_file, upload_file
from tests.support.records import add_visit, amend_observation, get_observations
from trajecta.app.api import create_api
from trajecta.audit.chain import get_key_path, seal_pending
from trajecta.backtests.jobs import run_stored_backtest
from trajecta.backtests.schedule import schedule_backtests
from trajecta.core.settings import Settings
from trajecta.db.database import open_database
from trajecta.demo.clinic import seed_demo_database
from trajecta.fits.jobs import run_fit
from trajecta.fits.schedule import schedule_fits
from trajecta.operations.backup import create_backup
from trajecta.patients.incomplete_fetches import save_fetch_outcome
from trajecta.worklist.tables import acknowledgements

RELEASES_DIRECTORY = Path(__file__).parent
USER = {"name": "fixture", "password": "only for this stored fixture"}
FORECASTS = {"SIM-CF-00001": "fev1_pct", "SIM-GR-00001": "height_cm", "SIM-PSA-00001": "psa_ng_ml"}
PAPER_MODELS = ("duan-ar1", "duan-brownian", "population")
# Without dates, so that the flags do not depend on the day of the test.
ACKNOWLEDGED = {"SIM-DROP": ("cf", "acute_drop"), "SIM-RISE": ("prostate", "recurrence")}
DATE_DEPENDENT_FIELDS = ("age_text", "treatments")
MAPPED_FILE = "Ref;Seen;Stature;Code;simulated\nSIM-12/Zoë;{date};{inches};2;yes\n"
MAPPING = {
    "Ref": {"field": "patient_id"},
    "Seen": {"field": "date", "date_order": "dmy"},
    "Stature": {"field": "height_cm", "unit": "in"},
    "Code": {"field": "sex", "codes": "1=male,2=female"},
}
FHIR_RESULT = fhir.build_observation(130, subject_id="SIM-FHIR", result_id="r1")
ALERT_SETTINGS = {
    "public_url": "http://testserver",
    "smtp_url": "smtp://mail.invalid",
    "smtp_sender": "t@clinic.invalid",
}
IDEMPOTENT_REQUEST = {"json": {"patient_id": "SIM-ONCE", "simulated": True}, "headers": {"Idempotency-Key": "once"}}


def create_client(database, token=None):
    headers = {"Authorization": f"Bearer {token or issue_token(database, 'admin')}"}
    return TestClient(create_api(database), base_url="http://testserver/api/v1", headers=headers)


def send_request(api, method, path, body=None):
    response = api.request(method, path, json=body)
    assert response.is_success, response.text
    return response.json() if response.content else None


def store_corrections(api):
    send_request(api, "PATCH", "/observations/1", {"value": 77, "reason": "digits swapped"})
    for age, value in enumerate((120, 126, 131, 137), start=7):
        add_visit(api, "SIM-EDITED", age_years=age, height_cm=value, sex="male", name="Simulated Ö", simulated=True)
    for observation, status in zip(
        get_observations(api, "SIM-EDITED"), ("confirmed", "excluded", "withdrawn"), strict=False
    ):
        amend_observation(api, observation, status=status)
    send_request(api, "PATCH", "/patients/SIM-EDITED", {"mother_height_cm": 165, "name": None, "reason": "checked"})
    send_request(api, "PUT", "/patients/SIM-EDITED/programmes/growth", {"start": "2020-01-01", "diagnosis": "GHD"})
    treatment = {"kind": "growth_hormone", "age_years": 8}
    event = send_request(api, "POST", "/patients/SIM-EDITED/events", treatment)
    send_request(api, "PUT", f"/events/{event['id']}", treatment | {"stop_age_years": 9, "reason": "stopped"})
    add_visit(api, "SIM-DUPLICATE", age_years=11, height_cm=142, simulated=True)
    send_request(api, "POST", "/patients/SIM-EDITED/merges", {"duplicate_id": "SIM-DUPLICATE", "reason": "same child"})
    add_visit(api, "SIM-POST", date="2024-03-01T09:30", fev1_pct=80, bronchodilator="post", simulated=True)
    add_visit(api, "SIM-POST", date="2024-03-02", fev1_pct=74, setting="home", culture="PsA", genotype="F508del/G551D")
    add_visit(api, "SIM-INFANT", age_years=1, height_cm=72, position="lying", gestation_weeks="27+3", simulated=True)
    send_request(api, "POST", "/patients/SIM-EDITED/events", treatment | {"age_years": 9.5, "dose_mg_kg_week": 0.25})
    add_visit(api, "SIM-ERASED", age_years=11, height_cm=142, simulated=True)
    send_request(api, "POST", "/erasures", {"patient_id": "SIM-ERASED", "confirm_patient_id": "SIM-ERASED"})


def store_imports(api):
    options = json.dumps({"columns": MAPPING})
    import_file(api, MAPPED_FILE.format(date="03/04/2021", inches=50), "heights_2021Q2.csv", options=options)
    header = "patient_id,age_years,height_cm,sex,simulated\n"
    undone = import_file(api, f"{header}SIM-UNDONE,8,126,female,yes\n", "mistake.csv")
    send_request(api, "POST", f"/imports/{undone['id']}/undo")
    refused = upload_file(api, f"{header}SIM-KEPT,8,126,male,yes\nSIM-KEPT,9,1260,male,yes\n", "refusals.csv")
    send_request(api, "POST", f"/imports/{refused['id']}/commit", {"skip_refused": True})
    send_request(api, "DELETE", f"/imports/{upload_file(api, f'{header}SIM-X,8,126,male,yes', 'unused.csv')['id']}")


def store_exchanges(api):
    retracted = fhir.build_observation(150, subject_id="SIM-FHIR", date="2022-03-01", result_id="r2")
    fhir.send_resources(api, fhir.build_patient("SIM-FHIR", gender="female"), FHIR_RESULT, retracted)
    fhir.send_resources(api, retracted | {"status": "entered-in-error"})
    product = {"resourceType": "Medication", "id": "m1", "code": {"text": "Somatropin"}}
    reference = {"subject_id": "SIM-FHIR", "medicationReference": {"reference": "Medication/m1"}}
    fhir.send_resources(api, product, fhir.build_medication("Statement", None, "2021-06-01", **reference))
    unreadable = hl7.build_message(hl7.build_pid("SIM-QUEUED"), hl7.build_obr(), hl7.build_obx("haemolysed"), mode="T")
    api.post(f"{fhir.SERVER}/hl7", content=unreadable).raise_for_status()
    send_request(api, "PATCH", "/patients/SIM-FHIR", {"simulated": True})
    api.post("/patients", **IDEMPOTENT_REQUEST).raise_for_status()


def store_incomplete_fetch(api, database):
    key = send_request(api, "GET", "/patients/SIM-FHIR")["id"]
    with database.write() as connection:
        save_fetch_outcome(connection, key, "SMART https://ehr.invalid/fhir", "incomplete")


def store_notes_and_lists(api):
    action = {"text": "Simulated note", "action": "Repeat the height", "owner": "Nurse", "due_date": "2021-03-01"}
    done, withdrawn, _ = (send_request(api, "POST", "/patients/SIM-EDITED/notes", action) for _ in range(3))
    send_request(api, "PATCH", f"/notes/{done['id']}", {"done": True})
    send_request(api, "DELETE", f"/notes/{withdrawn['id']}?reason=twice")
    saved, deleted = (
        send_request(api, "POST", "/lists", {"name": name, "patient_ids": ["SIM-POST"]}) for name in ("Clinic", "Old")
    )
    send_request(api, "PATCH", f"/lists/{saved['id']}", {"patient_ids": ["SIM-POST", "SIM-EDITED"]})
    send_request(api, "DELETE", f"/lists/{deleted['id']}")


def store_access(api):
    send_request(api, "POST", "/users", USER | {"role": "clinician"})
    disabled = send_request(api, "POST", "/users", USER | {"name": "disabled", "role": "viewer"})
    send_request(api, "PATCH", f"/users/{disabled['id']}", {"disabled": True})
    revoked = send_request(api, "POST", "/tokens", {"name": "revoked", "role": "viewer"})
    send_request(api, "DELETE", f"/tokens/{revoked['id']}")
    send_request(api, "POST", "/sign-in", USER)
    api.cookies.clear()
    assert api.post("/sign-in", json=USER | {"name": "unknown"}).status_code == 401
    scoped_user = USER | {"name": "scoped"}
    scope = {"centres": ["Simulated centre"], "programmes": ["growth"]}
    send_request(api, "POST", "/users", scoped_user | scope | {"role": "clinician"})
    send_request(api, "POST", "/tokens", scope | {"name": "scoped", "role": "viewer"})
    send_request(api, "PATCH", "/patients/SIM-EDITED", {"centre": "Simulated centre"})
    headers = {"Authorization": f"Bearer {send_request(api, 'POST', '/sign-in', scoped_user)['token']}"}
    api.cookies.clear()
    emergency = {"patient_id": "SIM-POST", "reason": "Simulated emergency"}
    api.post("/emergency-accesses", json=emergency, headers=headers).raise_for_status()
    api.post("/me/second-factor", json={"current_password": USER["password"]}, headers=headers).raise_for_status()


def store_subscriptions(api):
    """No dispatcher runs here, so the flags that are raised later stay in the outbox."""
    for kind, address in (("webhook", "https://receiver.invalid/alerts"), ("email", "team@clinic.invalid")):
        body = {"name": f"Simulated {kind}", "kind": kind, "address": address, "programmes": ["cf"]}
        destination = send_request(api, "POST", "/subscriptions/destinations", body)
        send_request(api, "POST", "/subscriptions", {"destination_id": destination["id"], "programme": "cf"})
    for age, value in ((20, 90), (20.25, 91), (20.5, 70)):
        add_visit(api, "SIM-ALERT", age_years=age, fev1_pct=value, sex="male", simulated=True)


def store_acknowledgements(api, database):
    send_request(api, "PATCH", "/thresholds", {"values": {"acute_drop_percent": 12, "psa_overdue_months": 14}})
    for age, value in ((20, 90), (20.25, 91), (20.5, 70)):
        add_visit(api, "SIM-DROP", age_years=age, fev1_pct=value, sex="male", simulated=True)
    for years, value in ((0.5, "<0.1"), (1, 0.25), (1.3, 0.31)):
        add_visit(api, "SIM-RISE", years_since_surgery=years, psa_ng_ml=value, simulated=True)
    for patient_id, (programme, rule) in ACKNOWLEDGED.items():
        path, body = f"/patients/{patient_id}/acknowledgements", {"programme": programme, "rule": rule, "note": "seen"}
        send_request(api, "DELETE", f"/acknowledgements/{send_request(api, 'POST', path, body)['id']}")
        send_request(api, "POST", path, body)
    # The API allows two years at most, and the fixture must outlast that.
    with database.write() as connection:
        connection.execute(update(acknowledgements).values(expires_on=datetime.date(2999, 1, 1)))


def store_fits_and_backtests(api, database):
    for model in PAPER_MODELS:
        send_request(api, "POST", "/fits", {"programme": "cf", "model": model})
    while jobs := schedule_fits(database):
        run_fit(database, jobs[0])
    live_fit = api.get("/fits", params={"programme": "growth", "live": True}).json()["items"][0]
    send_request(api, "POST", f"/fits/{live_fit['id']}/restore")
    send_request(api, "POST", "/backtests")
    while jobs := schedule_backtests(database):
        run_stored_backtest(database, jobs[0])


def get_forecast_paths(api):
    paths = []
    for patient_id, measure in FORECASTS.items():
        path = f"/patients/{patient_id}/trajectories/{measure}"
        time = api.get(path).json()["observations"][-1]["time"] + 1
        queries = ["", *(f"&model={model}" for model in PAPER_MODELS if measure == "fev1_pct")]
        paths += [f"{path}?at={time}{query}" for query in queries]
    return paths


def get_expected_responses(api):
    paths = ["/fits", "/backtests", "/imports", "/users", "/tokens", "/changes?limit=1000", "/observations/1"]
    paths += ["/subscriptions", "/subscriptions/destinations"]
    paths += ["/actions", "/lists", "/lists/1/history", "/patients/SIM-EDITED/notes?include_withdrawn=true"]
    paths += [
        f"/{kind}/{item['id']}"
        for kind in ("imports", "backtests", "lists")
        for item in api.get(f"/{kind}").json()["items"]
    ]
    for patient_id in ("SIM-EDITED", "SIM-DUPLICATE", "SIM-FHIR", "SIM-POST", *ACKNOWLEDGED):
        suffixes = ("", "/visits?include_withdrawn=true", "/events", "/acknowledgements")
        paths += [f"/patients/{patient_id}{suffix}" for suffix in suffixes]
    forecasts = {path: send_request(api, "GET", path)["forecast"] for path in get_forecast_paths(api)}
    assert all(forecast and forecast["source"] == "fit" for forecast in forecasts.values()), api.get("/fits").text
    responses = {path: send_request(api, "GET", path) for path in paths}
    for response in responses.values():
        for name in DATE_DEPENDENT_FIELDS:
            response.pop(name, None)
    return {
        "exports": {dataset: api.get(f"/exports/{dataset}").text for dataset in ("observations", "events", "patients")},
        "forecasts": {path: forecast["points"][0] for path, forecast in forecasts.items()},
        "responses": responses,
    }


def write_compressed(name, content):
    (RELEASES_DIRECTORY / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


def main():
    with tempfile.TemporaryDirectory() as data_directory:
        settings = Settings(
            data_dir=Path(data_directory), fit_quiet_seconds=0, backtest_by_itself=False, **ALERT_SETTINGS
        )
        database = open_database(settings)
        seed_demo_database(database, {"cf": 60, "growth": 60, "prostate": 60}, seed=11)
        token = issue_token(database, "admin", "fixture")
        api = create_client(database, token)
        for store in (store_corrections, store_imports, store_exchanges, store_notes_and_lists, store_access):
            store(api)
        store_incomplete_fetch(api, database)
        store_subscriptions(api)
        store_acknowledgements(api, database)
        store_fits_and_backtests(api, database)
        send_request(api, "GET", "/worklist")
        expected = get_expected_responses(api)
        seal_pending(database)
        expected |= {"audit_key": get_key_path(database).read_text(), "token": token}
        # A backup is the database's own file, with one table more.
        backup = Path(data_directory) / "backup"
        create_backup(database, backup)
        with database.read() as connection:
            database_format = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one()
        name = f"{database_format}-{version('trajecta')}"
        write_compressed(f"{name}.sqlite", backup.read_bytes())
        write_compressed(f"{name}.json", json.dumps(expected).encode())
        write_compressed(f"{name}.openapi.json", api.get("http://testserver/openapi.json").content)


if __name__ == "__main__":
    main()
