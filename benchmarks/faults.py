"""Kills and pauses web servers and workers at random under load, and verifies the stored data and the alerts.

python -m benchmarks.faults [KILLS] [sqlite|postgresql ...] [--baseline OTHER_VENV/bin/python]

With a baseline, the clinic starts on that release and is upgraded under load. Needs Linux, and root to mount a disk.
"""

import argparse
import contextlib
import csv
import io
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import httpx
from sqlalchemy import func, select

from benchmarks.fault_clinic import LoadClients, ProcessGroup
from benchmarks.report import print_progress, print_table
from harness.alerts import WebhookReceiver, add_subscription, run_webhook_receiver
from harness.postgresql import Postgresql, run_postgresql
from harness.service import TRAJECTA, run_server, run_trajecta, wait_until
from trajecta.alerts.tables import alert_outbox
from trajecta.core.settings import Settings
from trajecta.db.database import Database, open_database
from trajecta.fits.service import request_fit
from trajecta.fits.tables import fits, publications
from trajecta.imports.tables import imports
from trajecta.notes.tables import notes
from trajecta.patients.keys import parse_patient_key
from trajecta.patients.tables import patients

FORECAST_PATHS = ["SIM-CF-00001/trajectories/fev1_pct", "SIM-GR-00001/trajectories/height_cm"]
PAUSE_SECONDS = 8  # longer than the stall timeout
SECONDS_BEFORE_UPGRADE = 8


@contextlib.contextmanager
def mount_small_disk() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500m", "none", directory], check=True)
        try:
            yield Path(directory)
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(disk: Path, seconds: float) -> None:
    """Keep `disk` full for `seconds`, refilling any space that is freed."""
    deadline = None
    with (disk / "filler").open("wb", buffering=0) as filler:
        while deadline is None or time.monotonic() < deadline:
            try:
                filler.write(bytes(1 << 20))
            except OSError:
                deadline = deadline or time.monotonic() + seconds
                time.sleep(0.05)
    (disk / "filler").unlink()


def count_unfinished_jobs(database: Database) -> Counter[str]:
    with database.read() as connection:
        return Counter(
            fits=len(connection.execute(select(fits.c.id).where(fits.c.finished_at.is_(None))).all()),
            imports=len(
                connection.execute(select(imports.c.id).where(imports.c.status.in_(("previewing", "committing")))).all()
            ),
        )


def pause_process(clinic: ProcessGroup, clients: LoadClients, index: int) -> Counter[str]:
    """Meanwhile, another web process must accept a visit and show it on the worklist."""
    counts, deadline = Counter(Pauses=1), time.monotonic() + PAUSE_SECONDS
    with clinic.pause_process(index):
        if other_urls := clinic.urls[:index] + clinic.urls[index + 1 :]:
            patient_id, visit = f"P{time.time_ns()}", {"age_years": 20, "fev1_pct": 35, "simulated": True}
            with clients.create_client(other_urls[0]) as client:
                client.post(f"/patients/{patient_id}/visits", json=visit)
                rows = client.get("/worklist", params={"ids": patient_id}).json().get("items", [])
            counts["FAULT: visits missing from the worklist during a pause"] = [row["value"] for row in rows] != [35]
        time.sleep(max(deadline - time.monotonic(), 0))
    return counts


def inject_faults(
    clinic: ProcessGroup, clients: LoadClients, database: Database, kills: int, disk: Path, server: Postgresql | None
) -> Counter[str]:
    rng, counts = random.Random(1), Counter[str]()
    for kill in range(kills):
        # Every seventh delay is longer, so that kills also occur late in a job and some jobs finish.
        time.sleep(rng.uniform(0, 12 if kill % 7 == 6 else 2))
        if kill % 2 == 0:
            counts.update(pause_process(clinic, clients, kill // 2 % len(clinic.processes)))
        if kill % 10 == 3:
            with database.write() as connection:
                request_fit(connection, "cf", None, "fault run")
            with contextlib.suppress(AssertionError):
                wait_until(lambda: clinic.find_stan_owner() is not None, timeout_seconds=60)
        unfinished, owner = count_unfinished_jobs(database), clinic.find_stan_owner()
        counts.update(
            {"Kills during a fit": bool(unfinished["fits"]), "Kills during an import": bool(unfinished["imports"])}
        )
        counts["Kills of the process that ran Stan"] += owner is not None
        clinic.kill_and_restart(rng.randrange(len(clinic.processes)) if owner is None else owner)
        counts["Kills"] += 1
        print_progress(f"Kill {kill + 1} of {kills}")
        counts["FAULT: orphan processes"] += clinic.count_orphans()
        if server and kill in (kills // 4, kills // 2):
            server.stop()
            time.sleep(3)
            server.start()
            counts["Database restarts"] += 1
        if kill == 3 * kills // 4:
            fill_disk(disk, seconds=10)
            counts["Full disks"] += 1
            if server:  # PostgreSQL stops itself when it cannot write its log
                with contextlib.suppress(subprocess.CalledProcessError):
                    server.stop()
                server.start()
            counts["Processes that stopped on the full disk"] += clinic.restart_stopped()
    return counts


def count_stale_publications(database: Database) -> int:
    with database.read() as connection:
        published = select(*fits.c["programme", "model", "data_revision"]).join(publications)
        newest: dict[tuple[str, str], int] = {}
        stale_count = 0
        for programme, model, revision in connection.execute(published.order_by(publications.c.id)):
            stale_count += revision < newest.get((programme, model), 0)
            newest[programme, model] = revision
    return stale_count


def check_data(export: str, clients: LoadClients) -> Counter[str]:
    rows = list(csv.DictReader(io.StringIO(export)))
    stored = {(row["patient_id"], float(row["age_years"])) for row in rows if row["age_years"]}
    imported = Counter(row["patient_id"].partition("/")[0] for row in rows)
    return Counter(
        {
            "Acknowledged visits": len(clients.visits),
            "Acknowledged imports": len(clients.imports),
            "FAULT: lost visits": len(clients.visits - stored),
            "FAULT: lost imports": sum(not imported[name] for name in clients.imports),
            "FAULT: half imports": sum(imported[name] not in (0, size) for name, size in clients.row_counts.items()),
            "Acknowledged HL7 messages": len(clients.hl7_patient_ids),
            "Acknowledged merges": sum(clients.merges.values()),
            "FAULT: lost or repeated HL7 results": sum(imported[name] != 2 for name in clients.hl7_patient_ids),
            "FAULT: lost or half merges": sum(
                (imported[name], imported[f"{name}-duplicate"]) not in ((2, 0), (2, 0) if is_acknowledged else (1, 1))
                for name, is_acknowledged in clients.merges.items()
            ),
            "FAULT: answers of 500": clients.server_error_count,
        }
    )


def check_notes_and_alerts(database: Database, clients: LoadClients, receiver: WebhookReceiver) -> Counter[str]:
    def count_queued_alerts() -> int:
        with database.read() as connection:
            return connection.execute(select(func.count()).select_from(alert_outbox)).scalar_one()

    with contextlib.suppress(AssertionError):
        wait_until(lambda: not count_queued_alerts(), timeout_seconds=180)
    with database.read() as connection:
        stored_notes = set(map(tuple, connection.execute(select(patients.c.patient_id, notes.c.text).join(notes))))
        keys = dict(connection.execute(select(patients.c.patient_id, patients.c.key)).all())
    alerted_keys = {parse_patient_key(json.loads(body)["data"]["patient_key"]) for _, body in receiver.requests}
    return Counter(
        {
            "Acknowledged notes": len(clients.notes),
            "Alerts": len(receiver.requests),
            "FAULT: lost notes": len(clients.notes - stored_notes),
            "FAULT: recurrences with no alert": sum(
                keys.get(name) not in alerted_keys for name in clients.hl7_patient_ids
            ),
        }
    )


def get_forecasts(client: httpx.Client) -> list[object]:
    return [client.get(f"/patients/{path}").raise_for_status().json() for path in FORECAST_PATHS]


def seed_clinic(settings: Settings, executable: Path, directory: Path) -> str:
    """Return an admin's token."""
    for programme, patient_count in {"cf": 150, "growth": 40}.items():
        options = "--programme", programme, "--patients", patient_count, "--out", directory / programme
        run_trajecta(settings, "simulate", *options, executable=executable)
        files = (directory / programme / name for name in ("visits.csv", "events.csv"))
        run_trajecta(settings, "import", *files, executable=executable)
    return run_trajecta(settings, "token", "create", "faults", "--role", "admin", executable=executable).stdout.strip()


def run_fault_test(kills: int, disk: Path, server: Postgresql | None, executable: Path) -> Counter[str]:
    def create_settings(name: str) -> Settings:
        values = {"fit_paper_model": False, "backtest_by_itself": False, "public_url": "https://trajecta.example.org"}
        return Settings(data_dir=disk / name, database_url=server and server.create_database(), **values)

    settings = create_settings("data")
    token = seed_clinic(settings, executable, disk)
    commands = ["serve", "serve", "worker", "worker"] if server else ["serve"]
    with ProcessGroup(settings, commands, executable) as clinic, run_webhook_receiver() as receiver:
        clients = LoadClients(clinic.urls, token)
        clients.start_thread(clients.post_visit, interval_seconds=0.03)
        clients.start_thread(clients.import_file, interval_seconds=3)
        try:
            if executable != TRAJECTA:
                time.sleep(SECONDS_BEFORE_UPGRADE)
                clinic.upgrade()
            old_visit_count, database = len(clients.visits), open_database(settings)
            with clients.create_client() as client:
                add_subscription(client, client, receiver.url, programme="prostate", min_severity="review")
            clients.start_thread(clients.send_results_and_note, interval_seconds=0.3)
            clients.start_thread(clients.merge_patients, interval_seconds=0.5)
            counts = inject_faults(clinic, clients, database, kills, disk, server)
        finally:
            clients.stop_threads()
        counts["Visits acknowledged by the end of the upgrade"] = old_visit_count * (executable != TRAJECTA)
        with clients.create_client() as client:
            print_progress("Waiting for the last jobs and alerts")
            client.post("/fits").raise_for_status()
            with contextlib.suppress(AssertionError):
                wait_until(lambda: not +count_unfinished_jobs(database), timeout_seconds=600)
            counts["FAULT: stuck jobs"] = count_unfinished_jobs(database).total()
            fit_items = client.get("/fits?limit=1000").json()["items"]
            for fit in (item for item in fit_items if item["status"] == "failed"):
                print_progress(f"A {fit['model']} fit failed: {fit['reason']}")
            statuses = Counter(fit["status"] for fit in fit_items)
            counts.update({"Fits that passed": statuses["passed"], "Fits that failed": statuses["failed"]})
            counts.update(check_notes_and_alerts(database, clients, receiver))
            before = get_forecasts(client)
            run_trajecta(settings, "backup", disk / "backup")
    counts["FAULT: orphan processes"] += clinic.count_orphans()
    counts["FAULT: older fits that replaced newer"] = count_stale_publications(database)
    counts["FAULT: broken audit trail"] = run_trajecta(settings, "audit", "verify", check=False).returncode
    export = run_trajecta(settings, "export").stdout
    counts.update(check_data(export, clients))
    restored = create_settings("restored")
    run_trajecta(restored, "restore", disk / "backup")
    counts["FAULT: restored export differs"] = run_trajecta(restored, "export").stdout != export
    with run_server(restored) as second, second.create_client(token) as client:
        counts["FAULT: restored forecasts differ"] = get_forecasts(client) != before
    database.close()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kills", type=int, nargs="?", default=50)
    parser.add_argument("databases", nargs="*", choices=("sqlite", "postgresql"))
    parser.add_argument("--baseline", type=Path, help="the Python executable of an earlier release")
    arguments, results = parser.parse_args(), {}
    executable = arguments.baseline.with_name("trajecta") if arguments.baseline else TRAJECTA
    for name in arguments.databases or ("sqlite", "postgresql"):
        with (
            mount_small_disk() as disk,
            run_postgresql(disk) if name == "postgresql" else contextlib.nullcontext() as server,
        ):
            results[name] = run_fault_test(arguments.kills, disk, server, executable)
    labels = sorted({label for counts in results.values() for label in counts}, key=lambda s: ("FAULT" in s, s))
    print_table(["", *results], [[s, *(int(counts[s]) for counts in results.values())] for s in labels])
    sys.exit(any(counts[s] for counts in results.values() for s in labels if "FAULT" in s))


if __name__ == "__main__":
    main()
