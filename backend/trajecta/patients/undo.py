"""Preserves the fields and enrolments of an undone import's new patients, if they have later writes."""

from typing import Any

from sqlalchemy import Connection, Select, delete, exists, func, insert, literal, select

from trajecta.patients.tables import changes, patient_fields, programmes, writes
from trajecta.records.details import KEPT_AFTER_UNDO

_DETAIL_TABLES = ((patient_fields, "name"), (programmes, "programme"))
_IS_COPY = (writes.c.channel == "import") & (func.coalesce(writes.c.reason, "") == KEPT_AFTER_UNDO)


def _has_other_write(*conditions: Any) -> Any:
    """For a query on `changes`: the patient has a committed write that meets `conditions`."""
    other = changes.alias()
    return exists().where(
        other.c.patient == changes.c.patient, other.c.write == writes.c.id, writes.c.state == "committed", *conditions
    )


def select_patients_to_keep(undone_id: int) -> Select[Any]:
    return select(changes.c.patient).where(
        changes.c.write == undone_id, _has_other_write(~_IS_COPY), ~_has_other_write(writes.c.id < undone_id)
    )


def copy_details(connection: Connection, undone_id: int, target_id: int) -> None:
    """Copy, from write `undone_id` to write `target_id`, the fields and enrolments that no committed write has."""
    patient_keys = select_patients_to_keep(undone_id)
    for table, key in _DETAIL_TABLES:
        other = table.alias()
        is_same = (other.c.patient == table.c.patient) & (other.c[key] == table.c[key])
        is_committed = exists().where(is_same, other.c.write == writes.c.id, writes.c.state == "committed")
        columns = [column for column in table.c if column.name not in ("version", "write")]
        rows = select(*columns, literal(target_id)).where(table.c.write == undone_id, table.c.patient.in_(patient_keys))
        names = [*(column.name for column in columns), "write"]
        connection.execute(insert(table).from_select(names, rows.where(~is_committed).order_by(table.c.version)))
    connection.execute(insert(changes).from_select(["patient", "write"], patient_keys.add_columns(literal(target_id))))


def delete_unused_copies(connection: Connection, undone_id: int) -> None:
    """Delete the copies of patients who have no other write left, now that `undone_id` is undone too."""
    unused = select(changes.c.patient).where(changes.c.write == undone_id, ~_has_other_write(~_IS_COPY)).correlate(None)
    copy_ids = connection.scalars(select(writes.c.id).where(_IS_COPY)).all()
    for table in (patient_fields, programmes, changes) if copy_ids else ():
        connection.execute(delete(table).where(table.c.write.in_(copy_ids), table.c.patient.in_(unused)))
