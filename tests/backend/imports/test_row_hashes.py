"""An import skips the patients whose rows it has stored before, with the same result as reconciling them."""

import pytest

from tests.support.files import import_file, read_export, upload_file
from trajecta.imports import staging
from trajecta.tabular.reader import ParsedFiles

HEADER = "patient_id,sex,date,fev1_pct\n"
CONTENT = HEADER + "".join(f"P{i},F,2020-0{month}-01,{70 + i + month}\n" for i in range(3) for month in (1, 2, 3))


@pytest.fixture
def reconciled_ids(monkeypatch):
    """The patients for whom change sets were built, with hashes looked up for a file of any size."""
    patient_ids, reconcile_batch = set(), staging._reconcile_batch

    def record_batch(connection, reporter, batch, *arguments):
        patient_ids.update(batch)
        return reconcile_batch(connection, reporter, batch, *arguments)

    monkeypatch.setattr(staging, "_reconcile_batch", record_batch)
    monkeypatch.setattr(staging, "MIN_HASH_LOOKUP_ROWS", 0)
    monkeypatch.setattr(ParsedFiles, "sample_values", lambda *_: ())
    return patient_ids


def correct_value(api):
    [observation] = api.get("/patients/P0/visits").json()["items"][0]["observations"]
    api.patch(f"/observations/{observation['id']}", json={"value": 50, "reason": "retested"}).raise_for_status()


def merge_patients(api):
    api.post("/patients/P0/merges", json={"duplicate_id": "P1", "reason": "one person"}).raise_for_status()


def erase_patient(api):
    api.post("/erasures", json={"patient_id": "P0", "confirm_patient_id": "P0"}).raise_for_status()


def undo_import(api):
    api.post("/imports/1/undo").raise_for_status()


def import_correction(api):
    import_file(api, CONTENT.replace("P0,F,2020-01-01,71", "P0,F,2020-01-01,60"), source="lab")


@pytest.mark.parametrize(
    ("change", "expected_ids", "expected_counts"),
    [
        (lambda api: None, set(), {"unchanged": 9}),
        (correct_value, {"P0"}, {"unchanged": 8, "held_back": 1}),
        (merge_patients, {"P0", "P1"}, {"unchanged": 9}),
        (erase_patient, {"P0"}, {"unchanged": 6, "held_back": 3}),
        (undo_import, {"P0", "P1", "P2"}, {"new": 9}),
        (import_correction, {"P0"}, {"unchanged": 8, "changed": 1}),
    ],
)
def test_same_file_after_a_change(api, reconciled_ids, monkeypatch, change, expected_ids, expected_counts):
    import_file(api, CONTENT, source="lab")
    change(api)
    with monkeypatch.context() as patch:
        patch.setattr(staging, "MIN_HASH_LOOKUP_ROWS", 100)
        expected_report = upload_file(api, CONTENT, source="lab")["report"]
    reconciled_ids.clear()
    report = import_file(api, CONTENT, source="lab")["report"]
    assert reconciled_ids == expected_ids
    assert report == expected_report
    assert {name: count for name, count in report["rows"].items() if count} == expected_counts


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("content", "source", "expected_ids"),
    [
        (HEADER + "P9,F,2019-01-01,80\n" + CONTENT.removeprefix(HEADER) + "P1,F,2021-01-01,60\n", "lab", {"P1", "P9"}),
        (
            CONTENT.replace("P0,F,2020-01-01,71\nP0,F,2020-02-01,72", "P0,F,2020-01-01,72\nP0,F,2020-02-01,71"),
            "lab",
            {"P0"},
        ),
        (CONTENT, "registry", {"P0", "P1", "P2"}),
    ],
    ids=["appended rows", "swapped values", "other source"],
)
def test_only_patients_with_other_rows_are_reconciled(api, reconciled_ids, content, source, expected_ids):
    import_file(api, CONTENT, source="lab")
    reconciled_ids.clear()
    import_file(api, content, source=source)
    assert reconciled_ids == expected_ids
    stored = {f"{row['patient_id']},F,{row['date']},{float(row['value']):g}" for row in read_export(api)}
    assert stored == set(content.splitlines()[1:])


def test_refused_rows_and_omitted_values_are_reported_again(api, reconciled_ids):
    import_file(api, CONTENT, source="lab")
    content = CONTENT.replace("P0,F,2020-02-01,72", "P0,F,2021-02-01,55") + "P1,F,2021-01-01,60\nP1,F,2021-02-01,999\n"
    import_id = upload_file(api, content, source="lab")["id"]
    api.post(f"/imports/{import_id}/commit", json={"skip_refused": True}).raise_for_status()
    report = upload_file(api, content + "P9,F,2020-01-01,80\n", source="lab")["report"]
    assert (report["rows"]["refused"], report["rows"]["unchanged"], report["missing_count"]) == (1, 10, 1)


def test_patients_outside_the_scope_are_refused(api, create_client, reconciled_ids):
    import_file(api, CONTENT, source="lab")
    report = upload_file(create_client("admin", "north", centres=["North"]), CONTENT, source="lab")["report"]
    assert report["rows"]["refused"] == 9
