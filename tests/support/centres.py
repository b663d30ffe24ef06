"""One centre's patients with every kind of related row, to test what another centre can see."""

from sqlalchemy import insert, select

from harness import fhir, hl7
from tests.support.files import import_file, upload_file
from tests.support.patients import add_cf, add_child, format_days_ago
from trajecta.alerts.tables import alert_destinations
from trajecta.schema import metadata

PASSWORD = "a password for tests"
# Every id, name and free text of the hidden centre holds this.
MARKER = "zqx"
# Reads write to these.
_BOOKKEEPING_TABLES = ("audit_", "worklist_", "stale_patients", "raised_flags", "sign_in_attempts", "idempotency_keys")


def post_json(api, path, **body):
    return api.post(path, json=body).raise_for_status().json()


def add_destination(database):
    """Inserted directly, because the API would need the settings for sending."""
    with database.write() as connection:
        connection.execute(insert(alert_destinations).values(name="Team", kind="email", address="team@example.org"))


def populate_centre(api, centre, label):
    """Return the value of each path parameter that selects a row of `centre`. Its texts all hold `label`."""
    patient_id, duplicate_id = f"{label}-1", f"{label}-duplicate"
    destinations = api.get("/subscriptions/destinations").json()["items"]
    subscription = post_json(api, "/subscriptions", destination_id=destinations[0]["id"]) if destinations else {}
    path = add_cf(api, patient_id, (95, 92, 94, 60), name=f"Name {label}", centre=centre)
    add_cf(api, duplicate_id, (), centre=centre, programme="cf")
    post_json(api, f"{path}/merges", duplicate_id=duplicate_id, reason=label)
    event = post_json(api, f"{path}/events", kind="diagnosis", date=format_days_ago(900), detail=label)
    note = post_json(api, f"{path}/notes", text=label, action=label, owner=label, due_date="2020-01-01")
    [row] = api.get("/worklist", params={"ids": patient_id}).json()["items"]
    flag = {"programme": "cf", "rule": row["flags"][0]["rule"], "note": label}
    acknowledgement = post_json(api, f"{path}/acknowledgements", **flag)
    import_file(api, f"patient_id,age_years,fev1_pct,centre\n{label}-2,20,80,{centre}\n", f"{label}.csv")
    preview = upload_file(api, f"patient_id,age_years,fev1_pct\n{label}-2,21,70\n{label}-3,20,-1\n", f"{label}-2.csv")
    sent_id = f"{label}-4"
    add_cf(api, sent_id, (), simulated=None, centre=centre, programme="cf")
    sent_patient = fhir.build_patient(sent_id, birthDate=format_days_ago(20 * 365))
    result = fhir.build_observation(3, "L", fhir.FEV1_L, subject_id=sent_id, result_id=label)
    operation = fhir.build_procedure(name=label, subject_id=sent_id)
    drug = fhir.build_medication("Statement", "Trikafta", "2021-01-01", name=label, subject_id=sent_id)
    *_, procedure, medication = fhir.send_resources(api, sent_patient, result, operation, drug)
    api.post(f"{fhir.SERVER}/hl7", content=hl7.build_message(hl7.build_pid(patient_id), hl7.build_obx(label)))
    patient, visit = api.get(path).json(), api.get(f"{path}/visits").json()["items"][0]
    user = {"name": label, "role": "viewer", "centres": [centre]}
    return {
        "patient_id": patient_id,
        "patient_key": patient["patient_key"],
        "visit_id": visit["id"],
        "observation_id": visit["observations"][0]["id"],
        "event_id": event["id"],
        "subscription_id": subscription.get("id"),
        "merge_id": api.get(f"{path}/merges").json()["items"][0]["id"],
        "note_id": note["id"],
        "acknowledgement_id": acknowledgement["id"],
        "list_id": post_json(api, "/lists", name=label, patient_ids=[patient_id])["id"],
        "import_id": preview["id"],
        "backtest_id": post_json(api, "/backtests", programme="cf")["items"][0]["id"],
        "user_id": post_json(api, "/users", password=PASSWORD, **user)["id"],
        "token_id": post_json(api, "/tokens", **user)["id"],
        "Patient": f"trj-{patient['id']}",
        "Observation": f"trj-{visit['observations'][0]['id']}",
        "Procedure": procedure["location"].partition("/")[2],
        "MedicationStatement": medication["location"].partition("/")[2],
        "Condition": f"trj-{patient['id']}.event-{event['id']}",
        "EpisodeOfCare": f"trj-{patient['id']}.cf",
        "message_id": api.get("/hl7-queue").json()["items"][-1]["id"],
        "RiskAssessment": f"trj-{patient['id']}.fev1-pct",
    }


def add_visible_child(api):
    """In the centre Leeds and the programme growth."""
    add_child(api, "child", centre="Leeds")


def dump_stored_rows(database):
    tables = [table for table in metadata.sorted_tables if not table.name.startswith(_BOOKKEEPING_TABLES)]
    with database.read() as connection:
        return {table.name: connection.execute(select(table).order_by(*table.primary_key)).all() for table in tables}
