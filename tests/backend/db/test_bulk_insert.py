"""Foreign keys hold for a large batch on PostgreSQL, whether or not the role may disable their triggers."""

import contextlib
import uuid

import pytest
from sqlalchemy import exc, func, insert, select

from trajecta.db.bulk_insert import MIN_BULK_CHECK_ROW_COUNT, check_foreign_keys_in_bulk, insert_columns
from trajecta.db.database import is_outage
from trajecta.patients.tables import patients, visits
from trajecta.patients.writes import open_write, stage_inserts
from trajecta.records.record import Write


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
def test_foreign_keys_are_checked_with_and_without_the_privilege(database):
    role = f"role_{uuid.uuid4().hex}"
    with database.write() as connection:
        connection.execute(insert(patients).values(key=1, patient_id="P1"))
        connection.exec_driver_sql(f"CREATE ROLE {role}; GRANT ALL ON visits, patients TO {role}")
    cases = [("NONE", 2, RuntimeError), (role, 2, exc.IntegrityError), ("NONE", 1, None), (role, 1, None)]
    for index, (role_name, last_patient, error) in enumerate(cases):
        ids = range(index * MIN_BULK_CHECK_ROW_COUNT, (index + 1) * MIN_BULK_CHECK_ROW_COUNT)
        columns = {"id": list(ids), "patient": [1] * (len(ids) - 1) + [last_patient]}
        with pytest.raises(error) if error else contextlib.nullcontext(), database.write() as connection:
            connection.exec_driver_sql(f"SET LOCAL ROLE {role_name}")
            with check_foreign_keys_in_bulk(connection, {visits: columns}, {}):
                insert_columns(connection, {visits: columns}, {})
            assert connection.exec_driver_sql("SHOW session_replication_role").scalar() == "origin"
    with database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(visits)) == 2 * MIN_BULK_CHECK_ROW_COUNT


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
def test_a_visit_of_another_patient_in_the_same_batch_is_rejected(database):
    ids, write = list(range(MIN_BULK_CHECK_ROW_COUNT)), Write("import", "tests", "tests")
    values = {"measure": ["lci"] * 2, "value": [7.0] * 2, "comparator": [""] * 2, "status": ["current"] * 2}
    inserts = {
        "patients": {"key": [1, 2], "patient_id": ["P1", "P2"]},
        "visits": {"id": ids, "patient": [1] * len(ids)},
        "observations": {"version": [1, 2], "patient": [1, 2], "visit": [5, 5], **values},
    }
    with pytest.raises(RuntimeError, match="fk_observations_visit"), database.write() as connection:
        stage_inserts(connection, inserts, open_write(connection, write))


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
@pytest.mark.parametrize("failure", ["RAISE disk_full", "PERFORM pg_terminate_backend(pg_backend_pid())"])
def test_full_disk_or_lost_connection_during_a_copy_is_an_outage(database, failure):
    with pytest.raises(exc.DBAPIError) as raised, database.write() as connection:
        connection.exec_driver_sql(
            f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {failure}; RETURN NEW; END'; "
            "CREATE TRIGGER fail BEFORE INSERT ON patients FOR EACH ROW EXECUTE FUNCTION fail()"
        )
        columns = {"key": range(100), "patient_id": [f"P{key}" for key in range(100)]}
        insert_columns(connection, {patients: columns}, {})
    assert is_outage(raised.value)
