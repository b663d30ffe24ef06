"""Reads raised flags and published fits in time order."""

import heapq
import itertools

from sqlalchemy import Connection, func, select

from trajecta.db.policies import bypass_policy
from trajecta.feed.schemas import Change, FitPublished, FlagRaised
from trajecta.fits.tables import publications
from trajecta.patients.keys import format_patient_key
from trajecta.patients.read_tracking import record_reads
from trajecta.patients.repository import PATIENT_EXISTS
from trajecta.patients.tables import patients
from trajecta.worklist.tables import raised_flags

_FLAGS = bypass_policy(raised_flags)


def load_changes(connection: Connection, cursor: str, limit: int) -> tuple[list[Change], str, bool]:
    """Return up to `limit` changes after `cursor`, the next cursor, and whether more changes exist.

    Each table has one writer at a time, so ids are committed in order and none can appear behind a cursor.
    """
    flag_id, fit_id = _get_max_ids(connection) if cursor == "now" else map(int, cursor.split("-"))
    flags = select(_FLAGS, patients.c.patient_id).join(patients, patients.c.key == _FLAGS.c.patient)
    flags = flags.where(PATIENT_EXISTS, _FLAGS.c.id > flag_id)
    flag_rows = connection.execute(flags.order_by(_FLAGS.c.id).limit(limit + 1)).mappings().all()
    fits = select(publications, publications.c.fit.label("fit_id")).where(publications.c.id > fit_id)
    fit_rows = connection.execute(fits.order_by(publications.c.id).limit(limit + 1)).mappings().all()
    raised: list[Change] = [FlagRaised(**row, patient_key=format_patient_key(row["patient"])) for row in flag_rows]
    published: list[Change] = [FitPublished(**row) for row in fit_rows]
    changes = list(itertools.islice(heapq.merge(raised, published, key=lambda change: change.at), limit))
    last_ids = {"flag_raised": flag_id, "fit_published": fit_id} | {change.kind: change.id for change in changes}
    record_reads(row["patient"] for row in flag_rows if row["id"] <= last_ids["flag_raised"])
    return changes, "-".join(map(str, last_ids.values())), len(flag_rows) + len(fit_rows) > limit


def _get_max_ids(connection: Connection) -> list[int]:
    return [connection.scalar(select(func.max(table.c.id))) or 0 for table in (raised_flags, publications)]
