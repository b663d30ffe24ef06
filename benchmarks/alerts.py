"""Alerts that are lost when the server is killed while results arrive over MLLP and webhooks are sent.

python -m benchmarks.alerts [--kills 50]
"""

import argparse
import contextlib
import datetime
import json
import os
import random
import tempfile
import time
from pathlib import Path

from hl7.client import MLLPClient
from sqlalchemy import func, select

from benchmarks.report import print_progress, print_table
from harness.alerts import WebhookReceiver, add_subscription, build_recurrence_message, run_webhook_receiver
from harness.hl7 import get_ack_code
from harness.service import find_free_port, issue_token, run_server, wait_until
from trajecta.alerts.tables import alert_outbox
from trajecta.core.settings import Settings
from trajecta.db.database import Database, open_database
from trajecta.patients.keys import format_patient_key
from trajecta.patients.tables import patients
from trajecta.patients.writes import write_rows
from trajecta.records.record import Write
from trajecta.records.rows import Row

PATIENTS_PER_KILL = 4
RESPONSE_SECONDS = 0.05  # so that many kills interrupt a request
FAILURE_PROBABILITY = 0.1


def run_until_killed(
    database: Database, receiver: WebhookReceiver, patient_ids: list[str], delay_seconds: float
) -> None:
    """Kill the server `delay_seconds` after the last result, which is sent once webhooks are in progress."""
    with database.write() as connection:
        rows = [Row(patient_id, details={"surgery_date": datetime.date(2023, 1, 1)}) for patient_id in patient_ids]
        write_rows(connection, rows, Write("api", "benchmark", "benchmark"))
    port, request_count = find_free_port(), len(receiver.requests)
    with (
        run_server(database.settings, options=["--mllp-port", str(port)]) as server,
        MLLPClient("127.0.0.1", port) as client,
    ):
        for patient_id in patient_ids:
            if patient_id == patient_ids[-1]:
                wait_until(lambda: len(receiver.requests) > request_count)
            assert get_ack_code(client.send_message(build_recurrence_message(patient_id)).decode()) == "AA"
        time.sleep(delay_seconds)
        server.process.kill()


def count_unsent_alerts(database: Database) -> int:
    with database.read() as connection:
        return connection.execute(select(func.count()).select_from(alert_outbox)).scalar_one()


def measure_losses(database: Database, receiver: WebhookReceiver, kill_count: int) -> None:
    rng, token, accepted = random.Random(1), issue_token(database, "admin"), []

    def get_status(body: bytes) -> int:
        time.sleep(RESPONSE_SECONDS)
        if rng.random() < FAILURE_PROBABILITY:
            return 503
        if (data := json.loads(body)["data"])["rule"] == "recurrence":
            accepted.append(data["patient_key"])
        return 204

    receiver.get_status = get_status
    with run_server(database.settings) as server, server.create_client(token) as api:
        add_subscription(api, api, receiver.url)
    for kill_index in range(kill_count):
        patient_ids = [f"P{kill_index}-{index}" for index in range(PATIENTS_PER_KILL)]
        run_until_killed(database, receiver, patient_ids, rng.uniform(0, 0.4))
        print_progress(f"Kill {kill_index + 1} of {kill_count}: {len(accepted)} alerts accepted")
    print_progress(f"Waiting for {count_unsent_alerts(database)} unsent alerts")
    with run_server(database.settings) as server, server.create_client(token) as api:
        api.get("/worklist").raise_for_status()
        wait_until(lambda: api.post("/subscriptions/1/retries") and not count_unsent_alerts(database), 300)
    with database.read() as connection:
        expected = set(map(format_patient_key, connection.scalars(select(patients.c.key))))
    lost_count, repeat_count = len(expected - set(accepted)), len(accepted) - len(set(accepted))
    row = kill_count, len(expected), lost_count, repeat_count, f"{os.getloadavg()[1]:.1f}"
    print_table(["Kills", "Recurrences", "Lost", "Repeated", "Load average"], [row])
    assert lost_count == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kill_count = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as directory, run_webhook_receiver() as receiver:
        settings = Settings(data_dir=Path(directory, "data"), public_url="http://localhost", fit_quiet_seconds=3600)
        with contextlib.closing(open_database(settings)) as database:
            measure_losses(database, receiver, kill_count)


if __name__ == "__main__":
    main()
