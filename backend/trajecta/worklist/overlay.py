"""Substitutes rows that could not be stored for the stored ones, in one read transaction.

A temporary view hides the table of the same name, so every query sorts, filters, counts and applies its scope as usual.
"""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Column, Connection, MetaData, Table, insert

from trajecta.worklist.tables import worklist_rows

_unstored_rows = Table("unstored_rows", MetaData(), *(Column(column.name, column.type) for column in worklist_rows.c))


def overlay_rows(connection: Connection, rows_by_key: Mapping[int, Sequence[Mapping[str, Any]]]) -> None:
    """`connection` is from `Database.read_with_temporary_tables`. A patient with no rows leaves the worklist."""
    is_sqlite = connection.dialect.name == "sqlite"
    stored = f"SELECT * FROM {'main.' if is_sqlite else ''}worklist_rows"
    unchanged = f"{stored} WHERE patient NOT IN ({', '.join(map(str, rows_by_key))})"
    for statement in (
        f"CREATE TEMP TABLE unstored_rows AS {stored} LIMIT 0",
        f"CREATE TEMP VIEW worklist_rows AS {unchanged} UNION ALL SELECT * FROM unstored_rows",
        # Cached counts are keyed by the edition.
        f"CREATE TEMP VIEW worklist_edition AS SELECT '{uuid.uuid4().hex}' AS token",
        # A prepared statement would go on reading the hidden tables.
        *(() if is_sqlite else ("DISCARD PLANS",)),
    ):
        connection.exec_driver_sql(statement)
    if rows := [row for patient_rows in rows_by_key.values() for row in patient_rows]:
        connection.execute(insert(_unstored_rows), rows)
