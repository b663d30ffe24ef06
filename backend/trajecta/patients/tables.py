"""Clinical data tables. They are append-only, and a row is visible only while its write is committed."""

from typing import get_args

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    schema,
    text,
)

from trajecta.core.declarations import Axis
from trajecta.db.base import UtcDateTime, metadata
from trajecta.db.policies import INTERNAL, SHARED, build_patient_policy

# A write can span centres, so it is not filtered. Read `source` and `reason` only through a patient's rows.
writes = Table(
    "writes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("channel", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("reason", Text),
    Column("at", UtcDateTime, nullable=False),
    Column("state", Text, nullable=False),  # staging -> committed -> undone, or staging -> clearing -> abandoned
    Column("revision", Integer, unique=True),  # sequence number among commits and undos
    Column("undone_by", Text),
    Column("undone_at", UtcDateTime),
    Column("programmes", JSON, nullable=False),  # programmes whose cohorts it changed
    info=INTERNAL,
    sqlite_autoincrement=True,
)

patients = Table(
    "patients",
    metadata,
    Column("key", Integer, primary_key=True, autoincrement=False),
    Column("patient_id", Text, nullable=False, unique=True),
    info=build_patient_policy("key"),
)


def _build_patient_column(primary_key: bool = False) -> Column[int]:
    return Column("patient", ForeignKey("patients.key"), nullable=False, index=not primary_key, primary_key=primary_key)


def _build_write_column() -> Column[int]:
    return Column("write", ForeignKey("writes.id"), nullable=False)


def _build_time_columns(prefix: str = "") -> list[Column]:
    return [Column(f"{prefix}date", Date), *(Column(prefix + axis, Double) for axis in get_args(Axis))]


# The patients that each write changed. A patient exists while at least one of these writes is committed.
changes = Table(
    "changes",
    metadata,
    _build_patient_column(primary_key=True),
    Column("write", ForeignKey("writes.id"), primary_key=True, index=True),
    Column("rows_hash", BigInteger),  # of the patient's rows in an import that stored them all: imports/row_hashes.py
)

patient_fields = Table(
    "patient_fields",
    metadata,
    Column("version", Integer, primary_key=True),
    _build_patient_column(),
    Column("name", Text, nullable=False),
    Column("value", Text),
    _build_write_column(),
)

programmes = Table(
    "programmes",
    metadata,
    Column("version", Integer, primary_key=True),
    _build_patient_column(),
    Column("programme", Text, nullable=False),
    Column("member", Boolean, nullable=False),
    Column("start_date", Date),
    Column("end_date", Date),
    Column("diagnosis", Text),
    _build_write_column(),
)

# A patient and a reported time. A visit is visible while one of its observations is.
visits = Table(
    "visits",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("patient", ForeignKey("patients.key"), nullable=False),
    *_build_time_columns(),
    schema.UniqueConstraint("patient", "id"),
)

_IS_LATER_VERSION = text("first_version IS NOT NULL")
observations = Table(
    "observations",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("first_version", Integer),  # the observation's id; null in its first version
    _build_patient_column(),
    Column("visit", Integer, nullable=False),
    Column("measure", Text, nullable=False),
    Column("value", Double, nullable=False),
    Column("comparator", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("equation", Text),
    Column("external_id", Text),
    Column("bronchodilator", Text),
    Column("time_of_day", Text),
    Column("setting", Text),
    Column("position", Text),
    Column("text", Text),
    _build_write_column(),
    # Including patient limits the check on deleting a visit to that patient's observations.
    schema.ForeignKeyConstraint(["patient", "visit"], ["visits.patient", "visits.id"], name="fk_observations_visit"),
    Index(None, "first_version", sqlite_where=_IS_LATER_VERSION, postgresql_where=_IS_LATER_VERSION),
)

events = Table(
    "events",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("id", Integer, nullable=False, index=True),
    _build_patient_column(),
    Column("kind", Text, nullable=False),
    *_build_time_columns("start_"),
    *_build_time_columns("stop_"),
    Column("detail", Text, nullable=False),
    Column("status", Text, nullable=False),
    _build_write_column(),
    Column("dose_mg_kg_week", Double),
)

# The last change to each programme's cohort. A fit is due until one has been trained on this revision.
cohort_revisions = Table(
    "cohort_revisions",
    metadata,
    Column("programme", Text, primary_key=True),
    Column("revision", Integer, nullable=False),
    Column("changed_at", UtcDateTime, nullable=False),
    info=INTERNAL,
)

merges = Table(
    "merges",
    metadata,
    Column("duplicate", ForeignKey("patients.key"), primary_key=True),
    Column("survivor", ForeignKey("patients.key"), nullable=False, index=True),
    Column("write", ForeignKey("writes.id"), nullable=False),
    Column("undo_log", JSON(none_as_null=True)),  # null for a merge by release 0.4.0 or earlier
)

# The maximum ids at each erasure, so that an erased patient's ids are never reused.
erasures = Table(
    "erasures",
    metadata,
    Column("id", Integer, primary_key=True),
    *(Column(name, Integer, nullable=False) for name in ("patients", "visits", "observations", "events")),
    info=INTERNAL,
)
# The keyed hash of each erased patient id, so that a later file or message cannot recreate the patient.
erased_ids = Table("erased_ids", metadata, Column("id_hash", Text, primary_key=True), info=SHARED)
