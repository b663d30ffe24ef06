"""HL7 v2 over MLLP on SQLite: messages a second, and acknowledged messages that are lost when the server is killed.

python -m benchmarks.hl7 [--messages 3000] [--kills 50]
"""

import argparse
import contextlib
import datetime
import itertools
import os
import random
import tempfile
import threading
import time
from pathlib import Path

from hl7.client import MLLPClient, MLLPException
from sqlalchemy import select

from benchmarks.report import print_progress, print_table
from harness.hl7 import build_message, build_obr, build_obx, build_pid, get_ack_code
from harness.service import find_free_port, run_server
from trajecta.core.settings import Settings
from trajecta.db.database import open_database
from trajecta.message_queue.tables import queued_messages
from trajecta.patients.repository import iter_records
from trajecta.patients.writes import write_rows
from trajecta.records.record import Write
from trajecta.records.rows import Row

PATIENT_COUNT = 300
FIRST_DATE = datetime.date(2000, 1, 1)
PROGRESS_INTERVAL = 500  # messages
INVALID_INTERVAL = 10  # in the kill run, every tenth message is one that must be queued


def build_result(number: int, is_valid: bool = True) -> str:
    """The value identifies the message."""
    date = f"{FIRST_DATE + datetime.timedelta(number // PATIENT_COUNT):%Y%m%d}"
    result = build_obx(f"{number / 1000}", f6="ng/mL" if is_valid else f"unit{number}")
    return build_message(build_pid(f"P{number % PATIENT_COUNT}"), build_obr(f"A{number}", date), result)


def read_cpu_seconds(pid: int) -> float:
    user_ticks, system_ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def measure_throughput(settings: Settings, message_count: int) -> None:
    """One connection waits for each ACK. The men are members, so the worker refreshes their flags meanwhile."""
    with contextlib.closing(open_database(settings)) as database, database.write() as connection:
        details = {"surgery_date": FIRST_DATE - datetime.timedelta(60)}
        rows = [Row(f"P{number}", details=details, number=number) for number in range(PATIENT_COUNT)]
        write_rows(connection, rows, Write("api", "benchmark", "benchmark"))
    port = find_free_port()
    with run_server(settings, options=["--mllp-port", str(port)]) as server, MLLPClient("127.0.0.1", port) as client:
        start, start_cpu = time.perf_counter(), read_cpu_seconds(server.process.pid)
        for number in range(1, message_count + 1):
            assert get_ack_code(client.send_message(build_result(number)).decode()) == "AA"
            if number % PROGRESS_INTERVAL == 0:
                print_progress(f"Message {number} of {message_count}")
        seconds, cpu_seconds = time.perf_counter() - start, read_cpu_seconds(server.process.pid) - start_cpu
    row = (
        message_count,
        f"{message_count / seconds:.0f}",
        f"{1000 * cpu_seconds / message_count:.1f}",
        f"{os.getloadavg()[0]:.1f}",
    )
    print_table(["Messages", "A second", "Server CPU ms each", "Load average"], [row])


def measure_losses(settings: Settings, kill_count: int) -> None:
    """An unacknowledged message is sent again after the restart, as a laboratory would send it."""
    acknowledged: dict[int, str] = {}
    rng = random.Random(1)
    for kill_index in range(kill_count):
        port = find_free_port()
        with (
            run_server(settings, options=["--mllp-port", str(port)]) as server,
            MLLPClient("127.0.0.1", port) as client,
        ):
            timer = threading.Timer(rng.uniform(0.05, 0.5), server.process.kill)
            with contextlib.suppress(MLLPException, ConnectionError):
                for number in itertools.count(len(acknowledged) + 1):
                    ack = client.send_message(build_result(number, number % INVALID_INTERVAL != 0))
                    acknowledged[number] = get_ack_code(ack.decode())
                    if timer.ident is None:
                        timer.start()
        print_progress(f"Kill {kill_index + 1} of {kill_count}: {len(acknowledged)} messages acknowledged")
    with contextlib.closing(open_database(settings)) as database, database.read() as connection:
        stored = [round(item.value * 1000) for record in iter_records(connection) for item in record.observations]
        errors = connection.scalars(select(queued_messages.c.error)).all()
    kept = {"AA": stored, "AE": [int(error.partition("'unit")[2].partition("'")[0]) for error in errors]}
    lost_count = len(acknowledged.items() - {(number, code) for code in kept for number in kept[code]})
    duplicate_count = sum(len(numbers) - len(set(numbers)) for numbers in kept.values())
    print_table(
        ["Kills", "Acknowledged", "Lost", "Stored twice"],
        [(kill_count, len(acknowledged), lost_count, duplicate_count)],
    )
    assert lost_count == duplicate_count == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=3000)
    parser.add_argument("--kills", type=int, default=50)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.messages:
            measure_throughput(Settings(data_dir=Path(directory, "throughput")), arguments.messages)
        if arguments.kills:
            measure_losses(Settings(data_dir=Path(directory, "kills")), arguments.kills)


if __name__ == "__main__":
    main()
