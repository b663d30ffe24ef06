"""Seed the demo database with simulated patients and a user."""

import datetime
import itertools
from collections.abc import Mapping

from trajecta.auth.roles import Role
from trajecta.auth.service import add_user, find_user_id, generate_password, update_user
from trajecta.db.database import Database
from trajecta.demo.simulation import simulate_programme
from trajecta.patients.repository import RECORD_BATCH_SIZE, get_data_revision
from trajecta.patients.writes import write_rows
from trajecta.programmes.registry import SIMULATED_DEFINITIONS
from trajecta.records.record import Write

DEMO_USER = "demo"
DEMO_PATIENT_COUNTS = dict.fromkeys(SIMULATED_DEFINITIONS, 60)


def seed_demo_database(database: Database, patient_counts: Mapping[str, int], seed: int) -> None:
    """Write simulated patients, by programme, if the database is empty."""
    write, today = Write("import", "simulator", DEMO_USER), datetime.date.today()
    cohorts = (simulate_programme(SIMULATED_DEFINITIONS[name], n, seed, today) for name, n in patient_counts.items())
    simulated_patients = itertools.chain.from_iterable(cohorts)
    with database.write() as connection:
        if get_data_revision(connection):
            return
        for batch in itertools.batched(simulated_patients, RECORD_BATCH_SIZE, strict=False):
            write_rows(connection, [row for patient in batch for row in patient.build_rows()], write)


def reset_demo_password(database: Database) -> str:
    """Generate a new password for DEMO_USER, since only the hash of the previous one is stored."""
    password = generate_password()
    with database.read() as connection:
        user_id = find_user_id(connection, DEMO_USER)
    if user_id is None:
        add_user(database, DEMO_USER, Role.ADMIN, password)
    else:
        update_user(database, user_id, role=Role.ADMIN, disabled=False, password=password)
    return password
