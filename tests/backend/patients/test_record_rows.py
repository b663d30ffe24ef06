"""One patient's rows come from a single UNION, and a batch's from a query for each table."""

import pytest

from tests.support.records import add_visit, amend_observation
from trajecta.patients.record_rows import build_records, fetch_record_rows
from trajecta.patients.repository import list_key_batches


@pytest.mark.both_databases
def test_one_patient_has_the_same_record_as_in_a_batch(api, database):
    for patient_id in ("P1", "P2"):
        add_visit(api, patient_id, date="2024-05-01", fev1_pct=70.0, setting="home", birth_date="2001-02-03")
        [observation] = add_visit(api, patient_id, age_years=0.1 + 22.2, fev1_pct=200 / 3)["observations"]
        amend_observation(api, observation, value=66)
        event = {"kind": "iv_antibiotics", "date": "2024-03-01", "stop_date": "2024-03-15"}
        assert api.post(f"/patients/{patient_id}/events", json=event).status_code == 201
        assert api.put(f"/patients/{patient_id}/programmes/cf", json={"member": True}).status_code == 200
    with database.read() as connection:
        [keys] = list_key_batches(connection)
        batch, *singles = (fetch_record_rows(connection, chosen) for chosen in (keys, keys[:1], keys[1:]))
    assert all(all(rows) for rows in singles), "every table needs a row"
    # repr distinguishes 70 from 70.0, and 1 from True.
    assert repr([record for rows in singles for record in build_records(rows)]) == repr(build_records(batch))
