"""Finds stale worklist rows from stored data alone, so a crash cannot lose a pending refresh.

A row is stale when its patient's record has changed, or its basis: the day, fit, correction, standards or release.
"""

import datetime
import functools
import hashlib
from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, bindparam, delete, func, insert, select, union_all

from trajecta.db.scope import unrestricted
from trajecta.fits.repository import get_track_record
from trajecta.fits.tables import fits
from trajecta.patients.tables import changes, writes
from trajecta.programmes.registry import DEFINITIONS
from trajecta.standards.repository import load_standards
from trajecta.worklist.tables import stale_patients, worklist_progress, worklist_rows

_RELEASE = version("trajecta")  # another release may have other rules
_ROW_FORMAT = 2  # increment when a row's stored fields change
_PROGRESS = select(
    *(select(func.coalesce(func.max(table.c.revision), 0)).scalar_subquery() for table in (worklist_progress, writes))
)
_IS_IN_RANGE = (writes.c.revision > bindparam("queued_revision")) & (writes.c.revision <= bindparam("data_revision"))
_IS_UNQUEUED = changes.c.write.in_(select(writes.c.id).where(_IS_IN_RANGE))
_CHANGE_SIZE = func.count().over(partition_by=changes.c.write).label("company")
_UNQUEUED = select(_CHANGE_SIZE, changes.c.patient).where(_IS_UNQUEUED)
_ENQUEUE = insert(stale_patients).from_select(["company", "patient"], _UNQUEUED)
# The patients of small changes go first, so that a correction never waits behind an import.
_CHANGES: Executable = (
    union_all(select(*stale_patients.c["company", "patient"]), _UNQUEUED)
    .order_by("company", "patient")
    .limit(bindparam("limit"))
)
_KEYS: Any = bindparam("keys", expanding=True)
_QUEUED_KEYS = select(stale_patients.c.patient).where(stale_patients.c.patient.in_(_KEYS))
_CHANGED_KEYS = select(changes.c.patient).where(_IS_UNQUEUED, changes.c.patient.in_(_KEYS))
_DELETE_PROGRESS, _INSERT_PROGRESS = delete(worklist_progress), insert(worklist_progress)
_ACTIVE_FITS = select(*fits.c["programme", "model", "job"]).where(fits.c.live)


class Progress(NamedTuple):
    """The patients of the writes after `queued_revision`, up to `data_revision`, are not in the queue yet."""

    queued_revision: int
    data_revision: int

    @property
    def is_queued(self) -> bool:
        return self.queued_revision >= self.data_revision


@unrestricted()
def load_progress(connection: Connection) -> Progress:
    return Progress(*connection.execute(_PROGRESS).one())


def enqueue_changes(connection: Connection) -> int:
    """Queue the patients of every write that was committed or undone since the last call. Return the data revision."""
    if not (progress := load_progress(connection)).is_queued:
        connection.execute(_ENQUEUE, progress._asdict())
        connection.execute(_DELETE_PROGRESS)
        connection.execute(_INSERT_PROGRESS, {"revision": progress.data_revision})
    return progress.data_revision


def mark_stale(connection: Connection, patient: int) -> None:
    connection.execute(insert(stale_patients).values(patient=patient, company=1))


def list_changes(connection: Connection, progress: Progress, limit: int) -> list[tuple[int, int]]:
    """Return the first `limit` changes, queued or not, as (patients in the write, patient key). Keys may repeat."""
    return [(size, key) for size, key in connection.execute(_CHANGES, progress._asdict() | {"limit": limit})]


def find_changed_keys(connection: Connection, keys: Collection[int]) -> set[int]:
    """Return those of `keys` that have a change, queued or not."""
    queued_keys = set(connection.scalars(_QUEUED_KEYS, {"keys": list(keys)}))
    return queued_keys | find_keys_changed_between(connection, keys, *load_progress(connection))


def find_keys_changed_between(connection: Connection, keys: Collection[int], after: int, until: int) -> set[int]:
    """Return those of `keys` that have a revision greater than `after` and at most `until`."""
    parameters = Progress(after, until)._asdict() | {"keys": list(keys)}
    return set(connection.scalars(_CHANGED_KEYS, parameters)) if after < until else set()


def load_active_fit_jobs(connection: Connection) -> dict[str, list[str | None]]:
    """Return the job ids of each programme's active fits. None is the shipped prior."""
    jobs = {(programme, model): job for programme, model, job in connection.execute(_ACTIVE_FITS)}
    return {
        name: [jobs.get((name, target.default_model_name)) for target in definition.assessed_targets]
        for name, definition in DEFINITIONS.items()
    }


def compute_basis_hashes(connection: Connection, today: datetime.date) -> dict[str, str]:
    """Hash, for each programme, every input of its rows except the patient's record."""
    common = f"{_RELEASE} {_ROW_FORMAT} {today} {load_standards(connection)}"
    hashes = {}
    for name, jobs in load_active_fit_jobs(connection).items():
        record = get_track_record(connection, name)
        correction = (record.source, record.correction) if record and record.correction else None
        text = f"{common} {jobs} {correction}"
        hashes[name] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return hashes


def list_outdated_patients(connection: Connection, basis: Mapping[str, str], limit: int) -> list[int]:
    """Return the patient keys of up to `limit` rows whose basis is not the one from `compute_basis_hashes`."""
    return list(connection.scalars(_select_outdated(tuple(basis.items()), limit)))


@functools.lru_cache(maxsize=16)
def _select_outdated(basis: tuple[tuple[str, str], ...], limit: int) -> Executable:
    rows = worklist_rows.c
    # Two index range scans, because `!=` would scan the whole index.
    ranges = [
        select(rows.patient).where(rows.programme == name, differs)
        for name, basis_hash in basis
        for differs in (rows.basis < basis_hash, rows.basis > basis_hash)
    ]
    return union_all(*ranges).limit(limit)
