"""Server processes to kill or pause, and clients that record acknowledged writes, for benchmarks.faults."""

import contextlib
import itertools
import random
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import httpx
import psutil

from benchmarks.report import print_progress
from harness.alerts import build_recurrence_message
from harness.hl7 import MEDIA_TYPE, get_ack_code
from harness.service import TRAJECTA, build_environment, find_free_port, wait_until
from trajecta.core.settings import Settings
from trajecta_models.inference.conda import get_cache_directory

LOG_PATH = get_cache_directory() / "faults.log"
ORPHAN_TIMEOUT_SECONDS = 15
POLL_SECONDS = 0.2

type SendRequests = Callable[[httpx.Client, int], None]  # receives the number of the iteration


class ProcessGroup:
    def __init__(self, settings: Settings, commands: list[str], executable: Path) -> None:
        self.settings, self.executable = settings, executable
        self.commands = [[name, "--port", str(find_free_port())] if name == "serve" else [name] for name in commands]
        self.urls = [f"http://127.0.0.1:{command[2]}" for command in self.commands if command[0] == "serve"]
        self.processes = [self._start_process(command) for command in self.commands]
        self._wait_until_healthy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def _start_process(self, command: list[str]) -> subprocess.Popen[bytes]:
        with LOG_PATH.open("a") as log:
            environment = build_environment(self.settings)
            return subprocess.Popen([self.executable, *command], env=environment, stdout=log, stderr=log)

    def _wait_until_healthy(self) -> None:
        def is_healthy(url: str) -> bool:
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{url}/health", verify=False).is_success
            return False

        running = [url for url, process in zip(self.urls, self.processes, strict=False) if process.poll() is None]
        wait_until(lambda: all(map(is_healthy, running)))

    def kill_and_restart(self, index: int) -> None:
        self.processes[index].kill()
        self.processes[index].wait()
        self.processes[index] = self._start_process(self.commands[index])
        self._wait_until_healthy()

    def upgrade(self) -> None:
        """Kill every process, and start this installation's all at once, so that they race to migrate."""
        self.__exit__()
        self.executable = TRAJECTA
        self.processes = [self._start_process(command) for command in self.commands]
        self._wait_until_healthy()

    @contextlib.contextmanager
    def pause_process(self, index: int) -> Iterator[None]:
        self.processes[index].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.processes[index].send_signal(signal.SIGCONT)

    def restart_stopped(self) -> int:
        stopped = [index for index, process in enumerate(self.processes) if process.poll() is not None]
        for index in stopped:
            self.kill_and_restart(index)
        return len(stopped)

    def _list_processes(self) -> dict[int, tuple[int, str]]:
        """Return the parent pid and command of each process whose environment has this data directory."""
        processes, marker = {}, f"TRAJECTA_DATA_DIR={self.settings.data_dir}\0".encode()
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if marker in (process / "environ").read_bytes():
                    parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
                    processes[int(process.name)] = parent, (process / "cmdline").read_text()
        return processes

    def find_stan_owner(self) -> int | None:
        """Return the index of the process whose job is running Stan, or None."""
        processes, root_pids = self._list_processes(), [process.pid for process in self.processes]
        for pid, command in processes.values():
            while "/programs/" in command and pid in processes:
                if pid in root_pids:
                    return root_pids.index(pid)
                pid = processes[pid][0]
        return None

    def _list_orphans(self) -> list[dict[str, Any]]:
        """Return the status of each process that does not descend from a running server or worker."""
        processes, root_pids, orphans = self._list_processes(), {process.pid for process in self.processes}, []
        for pid in processes:
            ancestor_pid = pid
            while ancestor_pid in processes and ancestor_pid not in root_pids:
                ancestor_pid = processes[ancestor_pid][0]
            if ancestor_pid not in root_pids:
                with contextlib.suppress(psutil.NoSuchProcess):
                    orphans.append(psutil.Process(pid).as_dict(["pid", "status", "cpu_times", "cmdline"]))
        return orphans

    def count_orphans(self) -> int:
        """Count the processes that outlive their server or worker by ORPHAN_TIMEOUT_SECONDS of CPU or idle time.

        Time in the run queue is excluded: a fork server needs 3 CPU seconds to start before it detects that its worker
        has exited, and 1 to exit, which takes many times longer on a loaded machine.
        """
        idle_seconds, initial_cpu_seconds = 0.0, dict[int, float]()
        while orphans := self._list_orphans():
            cpu_seconds = {orphan["pid"]: sum(orphan["cpu_times"][:2]) for orphan in orphans}
            busy_seconds = max(total - initial_cpu_seconds.setdefault(pid, total) for pid, total in cpu_seconds.items())
            if idle_seconds + busy_seconds > ORPHAN_TIMEOUT_SECONDS:
                break
            time.sleep(POLL_SECONDS)
            idle_seconds += POLL_SECONDS * all(orphan["status"] != psutil.STATUS_RUNNING for orphan in orphans)
        for orphan in orphans:
            print_progress(f"Orphan process: {orphan}")
        return len(orphans)


class LoadClients:
    def __init__(self, urls: list[str], token: str) -> None:
        self.urls, self.token = urls, token
        self.stop_event = threading.Event()
        self.visits: set[tuple[str, float]] = set()
        self.imports: set[str] = set()
        self.row_counts: dict[str, int] = {}  # of every attempted import
        self.notes: set[tuple[str, str]] = set()  # patient id and text
        self.hl7_patient_ids: set[str] = set()
        self.merges: dict[str, bool] = {}  # by survivor id: whether the merge was acknowledged
        self.server_error_count = 0
        self.threads: list[threading.Thread] = []

    def start_thread(self, send_requests: SendRequests, interval_seconds: float) -> None:
        self.threads.append(threading.Thread(target=self._repeat_until_stopped, args=(send_requests, interval_seconds)))
        self.threads[-1].start()

    def stop_threads(self) -> None:
        self.stop_event.set()
        for thread in self.threads:
            thread.join()

    def create_client(self, url: str | None = None) -> httpx.Client:
        def count_server_error(response: httpx.Response) -> None:
            self.server_error_count += response.status_code == 500

        return httpx.Client(
            base_url=f"{url or random.choice(self.urls)}/api/v1",
            headers={"Authorization": f"Bearer {self.token}"},
            event_hooks={"response": [count_server_error]},
            timeout=120,
            verify=False,  # plain HTTP: this only avoids loading certificates for each client
        )

    def _repeat_until_stopped(self, send_requests: SendRequests, interval_seconds: float) -> None:
        """A failed request is expected, since its server may be down. It ends only that iteration."""
        for number in itertools.count():
            if self.stop_event.wait(interval_seconds):
                return
            with contextlib.suppress(httpx.HTTPError), self.create_client() as client:
                send_requests(client, number)

    def post_visit(self, client: httpx.Client, number: int) -> None:
        if number % 100 == 99:
            self.stop_event.wait(4)  # so that a fit can start
        patient, age = f"W{number // 20}", 10 + number % 20 / 4
        visit = {"age_years": age, "fev1_pct": round(random.gauss(80, 4), 1), "simulated": True}
        if client.post(f"/patients/{patient}/visits", json=visit).status_code == 201:
            self.visits.add((patient, age))

    def import_file(self, client: httpx.Client, number: int) -> None:
        # The unmapped column makes every second file large enough to need a job.
        name, padding = f"I{number}", "x" * (1200 if number % 2 else 0)
        rows = [f"{name}/{row // 25},{30 + row % 25},170,none,{padding}\n" for row in range(5000)]
        self.row_counts[name] = len(rows)
        file = "patient_id,age_years,height_cm,programme,padding\n" + "".join(rows)
        path = "/imports/{id}".format(**client.post("/imports", files={"file": file}).raise_for_status().json())
        status = client.post(f"{path}/commit").raise_for_status().json()["status"]
        # An accepted commit must finish, even if the server is killed.
        if status in ("committing", "committed"):
            self.imports.add(name)
        while status == "committing" and not self.stop_event.wait(0.5):
            status = client.get(path).raise_for_status().json()["status"]

    def send_results_and_note(self, client: httpx.Client, number: int) -> None:
        """The HL7 message confirms a recurrence, which raises a flag and so an alert."""
        patient_id, text = f"H{number}", f"Note {number}"
        patient = {"patient_id": patient_id, "surgery_date": "2023-01-01", "simulated": True}
        client.post("/patients", json=patient).raise_for_status()
        message = build_recurrence_message(patient_id).replace("|P|2.5.1", "|T|2.5.1")
        url, headers = client.base_url.join("/hl7"), {"Content-Type": MEDIA_TYPE}
        if get_ack_code(client.post(url, content=message, headers=headers).raise_for_status().text) == "AA":
            self.hl7_patient_ids.add(patient_id)
        client.post(f"/patients/{patient_id}/notes", json={"text": text}).raise_for_status()
        self.notes.add((patient_id, text))

    def merge_patients(self, client: httpx.Client, number: int) -> None:
        survivor_id, duplicate_id = f"M{number}", f"M{number}-duplicate"
        for patient_id, age_years in ((survivor_id, 8), (duplicate_id, 9)):
            visit = {"age_years": age_years, "height_cm": 80 + 6 * age_years, "simulated": True}
            client.post(f"/patients/{patient_id}/visits", json=visit).raise_for_status()
        self.merges[survivor_id] = False
        merge = {"duplicate_id": duplicate_id, "reason": "the same child"}
        self.merges[survivor_id] = client.post(f"/patients/{survivor_id}/merges", json=merge).is_success
