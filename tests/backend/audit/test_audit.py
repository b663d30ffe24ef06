import datetime

import pytest
from sqlalchemy import delete, func, select, update

from tests.support.commands import invoke_trajecta
from trajecta.audit.chain import AuditTamperError, ChainHead, get_head_path, seal_pending, verify_chain
from trajecta.audit.tables import audit_entries, audit_patients

pytestmark = pytest.mark.both_databases


@pytest.fixture
def audit_trail(create_client, database):
    ward, laboratory = create_client("viewer", "ward"), create_client("clinician", "laboratory")
    for patient in ("P1", "P2"):
        laboratory.post(f"/patients/{patient}/visits", json={"age_years": 8, "height_cm": 126, "sex": "male"})
    assert ward.get("/patients/P1/trajectories/height_cm").is_success
    seal_pending(database)


def search_audit(api, **query):
    return {(e["actor"], e["action"], *e["patient_ids"]) for e in api.get("/audit", params=query).json()["items"]}


def test_entries_record_actor_action_and_patient(audit_trail, api):
    assert search_audit(api, actor="ward") == {("token:ward", "read", "P1")}
    assert ("token:laboratory", "changed", "P2") in search_audit(api, patient_id="P2")
    assert not any(actor == "token:ward" for actor, *_ in search_audit(api, patient_id="P2"))


def test_a_page_of_patients_records_only_those_on_it(audit_trail, api, create_client):
    assert create_client("viewer", "list").get("/patients?limit=1").json()["next"]
    assert search_audit(api, actor="list") == {("token:list", "read", "P1")}


def test_entry_lists_first_patients_and_total_count(api):
    api.post("/visits", json={"visits": [{"patient_id": f"P{i}", "age_years": 8, "height_cm": 126} for i in range(7)]})
    api.get("/patients/P6")
    newest, *earlier = api.get("/audit").json()["items"]
    assert (newest["patient_count"], newest["patient_ids"]) == (1, ["P6"])
    [change] = [entry for entry in earlier if entry["action"] == "changed"]
    assert (change["patient_count"], change["patient_ids"]) == (7, ["P0", "P1", "P2", "P3", "P4"])


def test_exports_and_worklists_are_recorded(audit_trail, api, create_client, settings):
    assert create_client("admin", "research").get("/exports/observations").is_success
    assert create_client("viewer", "clinic").get("/worklist").json()["items"]
    invoke_trajecta(settings, "export")
    entries = {(actor.partition(":")[0] if "command" in actor else actor, *rest) for actor, *rest in search_audit(api)}
    assert entries >= {
        ("token:research", "exported", "P1", "P2"),
        ("token:clinic", "read", "P1", "P2"),
        ("command", "exported", "P1", "P2"),
    }


def delete_last_entry(connection):
    last = connection.scalar(select(func.max(audit_entries.c.id)))
    connection.execute(delete(audit_patients).where(audit_patients.c.entry == last))
    connection.execute(delete(audit_entries).where(audit_entries.c.id == last))


@pytest.mark.parametrize(
    "tamper",
    [
        lambda connection: connection.execute(update(audit_entries).where(audit_entries.c.id == 2).values(actor="x")),
        lambda connection: connection.execute(delete(audit_patients).where(audit_patients.c.patient == 2)),
        delete_last_entry,
    ],
)
def test_tampering_is_detected_after_later_entries(audit_trail, api, database, tamper):
    verify_chain(database)
    with database.write() as connection:
        tamper(connection)
    api.get("/patients/P1")
    assert api.get("/audit/check").json()["intact"] is False


def test_saved_head_detects_truncation_without_head_file(audit_trail, database):
    saved_head = verify_chain(database)
    with database.write() as connection:
        delete_last_entry(connection)
    get_head_path(database).unlink()
    with pytest.raises(AuditTamperError, match="cut short"):
        verify_chain(database, ChainHead(*saved_head))


def test_undo_is_attributed_to_its_actor(api, create_client):
    file = {"file": ("heights.csv", "patient_id,age_years,height_cm\nP1,8,126\n")}
    path = "/imports/{id}".format(**api.post("/imports", files=file).json())
    api.post(f"{path}/commit")
    assert ("token:tests", "changed", "P1") in search_audit(api)
    create_client("admin", "second").post(f"{path}/undo")
    create_client("admin", "third").get(path)
    assert search_audit(api) >= {("token:second", "undone", "P1"), ("token:third", "read")}


def test_a_bulk_entry_lists_the_patient_searched_for_first(api):
    api.post("/visits", json={"visits": [{"patient_id": f"P{i}", "age_years": 8, "height_cm": 126} for i in range(9)]})
    for patient_id, expected in (("P7", ["P7", "P0", "P1", "P2", "P3"]), ("P2", ["P2", "P0", "P1", "P3", "P4"])):
        [entry] = api.get("/audit", params={"patient_id": patient_id, "action": "changed"}).json()["items"]
        assert (entry["patient_count"], entry["patient_ids"]) == (9, expected)
        assert entry["patient_keys"][0] == api.get(f"/patients/{patient_id}").json()["patient_key"]
    assert search_audit(api, patient_id="unknown") == set()


def test_filters_by_action_and_inclusive_dates(audit_trail, api, database):
    assert search_audit(api, action="changed") == {("token:laboratory", "changed", name) for name in ("P1", "P2")}
    with database.write() as connection:
        last_minute = datetime.datetime(2026, 3, 10, 23, 59).astimezone()
        connection.execute(update(audit_entries).where(audit_entries.c.actor == "token:ward").values(at=last_minute))
    assert search_audit(api, start_date="2026-03-10", end_date="2026-03-10") == {("token:ward", "read", "P1")}
    assert search_audit(api, end_date="2026-03-09") == search_audit(api, actor="ward", start_date="2026-03-11") == set()
    for query in ("start_date=2026-03-11&end_date=2026-03-10", "end_date=0001-01-01", "action=looked"):
        assert api.get(f"/audit?{query}").status_code == 422
