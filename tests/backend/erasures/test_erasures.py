import pytest
from sqlalchemy import select

from harness import fhir
from harness.service import wait_until
from tests.support.files import import_file, upload_file
from tests.support.patients import add_cf
from tests.support.records import add_visit, get_values, list_patient_ids
from trajecta.audit.chain import verify_chain
from trajecta.core.settings import Settings
from trajecta.db.database import open_database
from trajecta.erasures import caches
from trajecta.operations.backup import create_backup, restore_backup
from trajecta.patients import search
from trajecta.patients.erased_ids import find_erased_ids
from trajecta.reports import member_years
from trajecta.schema import metadata

SECRETS = ["ERASE-ME", "OLD-NUMBER", "Secret Name", "secret name", "secret reason", "secret note"]


@pytest.mark.both_databases
def test_nothing_of_an_erased_patient_is_left(api, database, settings):
    visit = {"date": "2024-03-01", "birth_date": "2016-01-01", "sex": "male", "height_cm": 110}
    api.post("/patients/Stays/visits", json=visit)
    file = "patient_id,date,height_cm\nERASE-ME,2024-05-01,111\nERASE-ME,2024-06-01,Secret Name\n"
    committed, waiting = (api.post("/imports", files={"file": ("Secret Name.csv", file)}).json() for _ in range(2))
    assert api.post(f"/imports/{committed['id']}/commit", json={"skip_refused": True}).json()["status"] == "committed"
    api.post(
        "/patients", json=visit | {"patient_id": "OLD-NUMBER", "name": "Secret Name"}, headers={"Idempotency-Key": "1"}
    )
    note = api.post("/patients/OLD-NUMBER/notes", json={"text": "secret note", "action": "secret note"}).json()
    api.patch(f"/notes/{note['id']}", json={"done": True, "reason": "secret reason"}).raise_for_status()
    assert api.post(
        "/patients/ERASE-ME/merges", json={"duplicate_id": "OLD-NUMBER", "reason": "secret reason"}
    ).is_success
    erased = api.get("/patients/ERASE-ME/trajectories/height_cm").json()["observations"]
    api.patch(f"/observations/{erased[0]['id']}", json={"value": 109, "reason": "secret reason"})
    assert len(api.get("/worklist").json()["items"]) == 2
    for killed in ("scratch/fit-1", "scratch/import-1", "scratch/trajecta-fit-1", ".restore-1"):
        (settings.data_dir / killed).mkdir(parents=True)
        (settings.data_dir / killed / "left").write_text("ERASE-ME")

    assert api.post("/erasures", json={"patient_id": "ERASE-ME", "confirm_patient_id": "Stays"}).status_code == 422
    assert api.post("/erasures", json={"patient_id": "ERASE-ME", "confirm_patient_id": "ERASE-ME"}).status_code == 204

    with database.read() as connection:
        stored = repr([connection.execute(select(table)).all() for table in metadata.sorted_tables]).encode()
    stored += b"".join(path.read_bytes() for path in settings.data_dir.rglob("*") if path.is_file())
    assert b"Stays" in stored
    assert [secret for secret in SECRETS if secret.encode() in stored] == []
    assert api.get(f"/imports/{waiting['id']}").json()["status"] == "discarded"
    assert [row["patient_id"] for row in api.get("/worklist").json()["items"]] == ["Stays"]
    assert "erased" in {entry["action"] for entry in api.get("/audit").json()["items"]}
    verify_chain(database)
    [later] = api.post("/patients/New/visits", json=visit).json()["observations"]
    assert later["id"] > max(observation["version"] for observation in erased)


def erase_patient(api, patient_id):
    api.post("/erasures", json={"patient_id": patient_id, "confirm_patient_id": patient_id}).raise_for_status()


@pytest.mark.both_databases
def test_an_erased_patient_does_not_come_back_until_the_id_is_released(api, database, tmp_path):
    file = "patient_id,age_years,height_cm\nP1,8,126\nP2,8,127\n"
    import_file(api, file, "registry_2026Q1.csv")
    add_visit(api, "OLD", age_years=7, height_cm=120)
    api.post("/patients/P1/merges", json={"duplicate_id": "OLD", "reason": "same child"}).raise_for_status()
    erase_patient(api, "P1")

    later = import_file(api, file + "OLD,7,120\nP1,9,131\nP2,9,132\n", "registry_2026Q2.csv")
    assert (later["rows"]["held_back"], later["rows"]["new"]) == (3, 1)
    responses = [
        api.post("/patients", json={"patient_id": "P1"}),
        api.post("/patients/P1/visits", json={"age_years": 9, "height_cm": 131}),
        fhir.post_bundle(api, fhir.build_bundle(fhir.build_patient("P1"), fhir.build_observation())),
    ]
    assert [(response.status_code, "erased" in response.text) for response in responses] == [(422, True)] * 3
    assert list_patient_ids(api) == ["P2"]

    create_backup(database, tmp_path / "backup")
    restored = open_database(Settings(data_dir=tmp_path / "restored", database_url=None))
    restore_backup(restored, tmp_path / "backup")
    with restored.read() as connection:
        assert find_erased_ids(connection, ["P1", "P2", "OLD"]) == {"P1", "OLD"}
    restored.close()

    assert api.post("/erasures/releases", json={"patient_id": "P2"}).status_code == 404
    api.post("/erasures/releases", json={"patient_id": "P1"}).raise_for_status()
    add_visit(api, age_years=9, height_cm=131)
    assert get_values(api) == [131]


@pytest.mark.both_databases
def test_erasure_removes_the_source_name_of_details_kept_by_an_undo(api, database):
    imported = import_file(api, "patient_id,sex,age_years,height_cm\nP1,male,8,126\n", "Secret Name.csv")
    add_visit(api, age_years=9, height_cm=131)
    api.post(f"/imports/{imported['id']}/undo").raise_for_status()
    erase_patient(api, "P1")
    with database.read() as connection:
        stored = repr([connection.execute(select(table)).all() for table in metadata.sorted_tables])
    assert "secret name" not in stored.casefold()


def test_a_renumbered_fhir_patient_stays_erased(api):
    original = fhir.build_entry(fhir.build_patient(), "PUT")
    renumbered = fhir.build_entry(fhir.build_patient(identifier=[{"system": fhir.HOSPITAL, "value": "N2"}]), "PUT")
    for _ in range(2):
        fhir.send_resources(api, original)
        fhir.send_resources(api, renumbered)
        erase_patient(api, "P1")
        assert "erased" in fhir.send_invalid_resources(api, renumbered)
        api.post("/erasures/releases", json={"patient_id": "P1"}).raise_for_status()


def test_erasure_leaves_other_patients_previews_and_refusals(api):
    def import_with_refusals(name, *row_patient_ids):
        rows = "".join(f"{item},8,126\n{item},9,bad cell of {item}\n" for item in row_patient_ids)
        return upload_file(api, f"patient_id,age_years,height_cm\n{rows}", name)["id"]

    shared, unrelated = import_with_refusals("north.csv", "P1", "P2"), import_with_refusals("south.csv", "P3")
    for import_id in (shared, unrelated):
        api.post(f"/imports/{import_id}/commit", json={"skip_refused": True}).raise_for_status()
    waiting = import_with_refusals("east.csv", "P4")
    erase_patient(api, "P1")

    for import_id, patient_id in ((shared, "P2"), (unrelated, "P3"), (waiting, "P4")):
        for path in (f"/imports/{import_id}", f"/imports/{import_id}/refusals"):
            text = api.get(path).text
            assert f"bad cell of {patient_id}" in text and "P1" not in text
    assert api.post(f"/imports/{waiting}/commit", json={"skip_refused": True}).json()["status"] == "committed"


def test_erasure_clears_the_search_and_centre_report_caches(api, database, monkeypatch):
    def find_patient_ids():
        return [item["patient_id"] for item in api.get("/patients", params={"search": "name"}).json()["items"]]

    monkeypatch.setattr(caches, "POLL_SECONDS", 0.01)
    for patient_id in ("Stays", "ERASE-ME"):
        add_cf(api, patient_id, [90], name=f"{patient_id} Name")
    with caches.clear_caches_on_erasure(database):
        assert find_patient_ids() == ["Stays", "ERASE-ME"]
        api.get("/reports/cf/centre").raise_for_status()
        assert database in member_years._caches and database.engine in search._NAMES.cache
        erase_patient(api, "ERASE-ME")
        wait_until(lambda: database not in member_years._caches, timeout_seconds=10)
    assert database.engine not in search._NAMES.cache
    assert find_patient_ids() == ["Stays"]
