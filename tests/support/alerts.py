"""Raising alerts, and reading what a receiver got."""

from sqlalchemy import update

from tests.support.patients import add_cf
from trajecta.alerts.tables import alert_outbox

PUBLIC_URL = "https://trajecta.example.org"


def raise_flag(api, patient_id, **fields):
    """Return the patient's key."""
    add_cf(api, patient_id, (95, 92, 94, 60), **fields)
    [row] = api.get("/worklist", params={"ids": patient_id}).json()["items"]
    return row["patient_key"]


def make_due(database):
    with database.write() as connection:
        connection.execute(update(alert_outbox).values(next_attempt_at=alert_outbox.c.raised_at))


def list_received_keys(receiver, destination):
    return {data["patient_key"] for data in receiver.verify_payloads(destination["secret"])}
