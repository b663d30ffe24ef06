"""Finds the patients for whom an import would change nothing, without loading their records.

An import stores a hash of each patient's parsed rows. It is valid until any later write or undo affects that patient.
"""

import datetime
from collections.abc import Iterable, Mapping
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, exists, select
lazy import pandas as pd

from trajecta.db.policies import bypass_policy
from trajecta.imports.attribution import find_missing_observations
from trajecta.patients.read_tracking import record_reads
from trajecta.patients.tables import changes, patients, writes
from trajecta.records.change_set import RecordChangeSet
from trajecta.records.record import Write
from trajecta.records.rows import ReportedValues
from trajecta.tabular.reader import ParsedFiles
from trajecta.tabular.table import ParsedTable

type Hashes = NDArray[np.uint64]


def hash_rows_by_patient(parsed: ParsedFiles) -> dict[str, int]:
    """Return a signed 64-bit hash by patient id. It depends only on that patient's rows and their order."""
    patient_ids, patient_indices = parsed.patient_index
    numbers = parsed.list_row_numbers()
    if not len(numbers):
        return {}
    row_hashes = np.concatenate([_hash_rows(table) for table in parsed.tables])[numbers]
    starts = np.flatnonzero(np.diff(patient_indices[numbers], prepend=-1))
    positions = np.arange(len(numbers)) - starts.repeat(np.diff(starts, append=len(numbers)))
    hashes = np.add.reduceat(_combine_hashes(row_hashes, pd.util.hash_array(positions)), starts).view(np.int64)
    indices = patient_indices[numbers[starts]].tolist()
    return dict(zip(map(patient_ids.__getitem__, indices), hashes.tolist(), strict=True))


def _hash_rows(table: ParsedTable) -> Hashes:
    value_times = [column for times in table.value_times.values() for column in times]
    # Another release may reconcile the same rows differently.
    hashes = _hash_items([(version("trajecta"), len(table.values), list(table.value_times))])
    attributes = table.patient_ids, table.details, table.enrolments
    for column in (*attributes, *table.times, *table.values, *value_times, *table.events):
        hashes = _combine_hashes(hashes, _hash_items(column.items)[column.codes])
    return hashes


def _hash_items(items: Iterable[object]) -> Hashes:
    return pd.util.hash_array(np.fromiter(map(repr, items), object), categorize=False)


def _combine_hashes(first: Hashes, second: Hashes) -> Hashes:
    return pd.util.hash_array(first ^ second)


def is_fully_stored(change_set: RecordChangeSet, reported: ReportedValues) -> bool:
    """Whether the same rows, after `change_set` and in any file, would all be unchanged and omit no stored value."""
    if change_set.issues or "held_back" in change_set.outcomes.values():
        return False
    record, source = change_set.before, change_set.write.source
    return not (record.visits and find_missing_observations(record, reported, source, datetime.date.min))


def find_unchanged_ids(connection: Connection, write: Write, hashes: Mapping[str, int]) -> set[str]:
    """Return the patients in scope whose latest write is an import, from the source of `write`, with their hash."""
    later_changes, later_writes = bypass_policy(changes).alias(), writes.alias()
    has_later_write = exists().where(
        later_changes.c.patient == changes.c.patient,
        later_changes.c.write == later_writes.c.id,
        later_writes.c.revision > writes.c.revision,
    )
    query = select(patients.c.key, patients.c.patient_id, changes.c.rows_hash).join_from(changes, writes).join(patients)
    query = query.where(
        writes.c.source == write.source, writes.c.state == "committed", changes.c.rows_hash.is_not(None)
    )
    rows = connection.execute(query.where(~has_later_write)).all()
    unchanged = {key: patient_id for key, patient_id, rows_hash in rows if hashes.get(patient_id) == rows_hash}
    record_reads(unchanged)
    return set(unchanged.values())
