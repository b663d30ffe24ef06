"""The state of two records before their merge, as far as the merge overwrites it. It holds only ids and hashes."""

from typing import Any, TypedDict

from sqlalchemy import Connection, Table, select

from trajecta.alerts.tables import alert_outbox
from trajecta.auth.tables import emergency_accesses
from trajecta.fhir.statements.tables import fhir_statements
from trajecta.fhir.tables import fhir_patient_names, fhir_results
from trajecta.lists.tables import saved_list_members
from trajecta.notes.tables import notes
from trajecta.patients.incomplete_fetches import incomplete_fetches
from trajecta.patients.tables import changes, events, merges, observations, patient_fields, programmes, visits
from trajecta.worklist.tables import acknowledgements, raised_flags

# A merge sets the `patient` column of these.
MOVED_TABLES = (
    *(events, patient_fields, programmes, notes, saved_list_members, fhir_statements, fhir_patient_names, fhir_results),
    *(acknowledgements, raised_flags, alert_outbox, emergency_accesses, incomplete_fetches),
)
# Logged after the primary key. Stored logs depend on this order.
_EXTRA_COLUMNS = {
    "observations": ["first_version"],
    "events": ["id"],
    "notes": ["id"],
    "fhir_results": ["digest"],
    "fhir_statements": ["digest"],
}

type LoggedRows = dict[str, list[list[Any]]]  # by table name


class UndoLog(TypedDict):
    survivor: LoggedRows
    duplicate: LoggedRows


def load_logged_rows(connection: Connection, key: int) -> LoggedRows:
    def load_rows(table: Table) -> list[list[Any]]:
        names = [*table.primary_key.columns.keys(), *_EXTRA_COLUMNS.get(table.name, ())]
        owner = table.c.survivor if table is merges else table.c.patient
        return [list(row) for row in connection.execute(select(*table.c[tuple(names)]).where(owner == key))]

    return {table.name: load_rows(table) for table in (*MOVED_TABLES, observations, visits, changes, merges)}
