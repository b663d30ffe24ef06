"""The patients whose latest fetch from a record system left results out."""

import datetime
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import Column, Connection, ForeignKey, Integer, Table, Text, delete, insert, select

from trajecta.db.base import UtcDateTime, get_utc_now, metadata

type FetchProblem = Literal["incomplete", "rejected", "not_stored"]

incomplete_fetches = Table(
    "incomplete_fetches",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("patient", ForeignKey("patients.key"), nullable=False, index=True),
    Column("source", Text, nullable=False),  # Write.source, which names the record system
    Column("problem", Text, nullable=False),
    Column("at", UtcDateTime, nullable=False),
    sqlite_autoincrement=True,
)


class IncompleteFetch(BaseModel):
    problem: FetchProblem = Field(
        description="`incomplete`: not all results were fetched. `rejected`: some were not stored. "
        "`not_stored`: none was stored."
    )
    at: datetime.datetime


def save_fetch_outcome(connection: Connection, key: int, source: str, problem: FetchProblem | None) -> None:
    """Replace the outcome of the patient's previous fetch from `source`."""
    connection.execute(delete(incomplete_fetches).filter_by(patient=key, source=source))
    if problem:
        values = {"patient": key, "source": source, "problem": problem, "at": get_utc_now()}
        connection.execute(insert(incomplete_fetches), values)


def find_incomplete_fetch(connection: Connection, key: int) -> IncompleteFetch | None:
    query = select(incomplete_fetches).filter_by(patient=key).order_by(incomplete_fetches.c.id.desc())
    row = connection.execute(query).mappings().first()
    return None if row is None else IncompleteFetch(**row)
