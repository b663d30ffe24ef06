"""An acknowledged flag stops asking for attention until the data get worse, or the acknowledgement expires."""

import datetime
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from trajecta.core.errors import NotFoundError
from trajecta.db.base import get_utc_now
from trajecta.programmes.findings import Finding, Magnitudes
from trajecta.programmes.formatting import is_at_least
from trajecta.worklist.staleness import mark_stale
from trajecta.worklist.tables import acknowledgements

FlagKey = tuple[int, str, str]  # patient, programme and rule
_BY_PATIENT = select(acknowledgements).where(acknowledgements.c.patient.in_(bindparam("keys", expanding=True)))
_BY_PATIENT = _BY_PATIENT.order_by(acknowledgements.c.id)


class Acknowledgement(NamedTuple):
    id: int
    patient: int
    programme: str
    rule: str
    magnitudes: Magnitudes  # stored in the column `severity`
    note: str
    actor: str
    at: datetime.datetime
    expires_on: datetime.date
    withdrawn_by: str | None

    def covers_finding(self, finding: Finding, today: datetime.date) -> bool:
        status, magnitudes = finding.result.status, finding.result.magnitudes
        if status != "raised" or self.withdrawn_by or today >= self.expires_on:
            return False
        is_comparable = len(magnitudes) == len(self.magnitudes)
        return is_comparable and all(map(is_at_least, self.magnitudes, magnitudes, strict=True))


def load_acknowledgements(connection: Connection, patients: Collection[int]) -> list[Acknowledgement]:
    return [Acknowledgement(*row) for row in connection.execute(_BY_PATIENT, {"keys": list(patients)})]


def load_latest_acknowledgements(connection: Connection, patients: Collection[int]) -> dict[FlagKey, Acknowledgement]:
    return {(row.patient, row.programme, row.rule): row for row in load_acknowledgements(connection, patients)}


def insert_acknowledgement(connection: Connection, finding: Finding, **columns: Any) -> Acknowledgement:
    values = columns | {"rule": finding.rule.name, "severity": list(finding.result.magnitudes), "at": get_utc_now()}
    row = connection.execute(insert(acknowledgements).values(values).returning(acknowledgements)).one()
    mark_stale(connection, row.patient)
    return Acknowledgement._make(row)


def mark_withdrawn(connection: Connection, acknowledgement_id: int, actor: str) -> None:
    has_id = acknowledgements.c.id == acknowledgement_id
    patient = connection.scalar(select(acknowledgements.c.patient).where(has_id))
    if patient is None:
        raise NotFoundError("There is no such acknowledgement.")
    statement = update(acknowledgements).where(has_id, acknowledgements.c.withdrawn_by.is_(None))
    connection.execute(statement.values(withdrawn_by=actor))
    mark_stale(connection, patient)
