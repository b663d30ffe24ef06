"""Throughput of 50 clients on a simulated clinic, for this installation and optionally for another.

python -m benchmarks.load [--baseline OTHER_VENV/bin/python] [--rounds 3] [--seed N]    needs Linux

Each client sends its next request as soon as it has a response. A write is a new FEV1 visit of a random patient. In the
mixed workload, a write, a forecast, a patient, their visits and a page of the worklist are equally frequent.
The population fits finish first and no other starts. The worker refreshes the worklist and seals the audit trail.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.report import print_table
from harness.postgresql import Postgresql, run_postgresql
from harness.service import TRAJECTA, Server, build_environment, run_server, run_trajecta, wait_until
from trajecta.core.settings import Settings

CLIENT_COUNT = 50
MAX_IDLE_CPU_FRACTION = 0.25
WORKLOADS = {"writes": ("write",), "mixed": ("write", "forecast", "patient", "visits", "worklist")}
# The database, the number of web processes, and the workloads.
CONFIGURATIONS = {
    "postgresql": ("PostgreSQL", 1, ("mixed", "writes")),
    "postgresql-2": ("PostgreSQL", 2, ("mixed", "writes")),
    "sqlite": ("SQLite", 1, ("mixed", "writes")),
}
_SETTINGS = {"fit_paper_model": False, "backtest_by_itself": False, "requests_per_second": 1e6}


class Clinic(NamedTuple):
    executable: Path
    backup: Path
    token: str
    latest_values: list[tuple[str, float, float]]  # each patient's id, age and FEV1


class Sample(NamedTuple):
    kind: str
    seconds: float
    is_success: bool


@dataclass(frozen=True)
class Result:
    requests_per_second: float
    p95_seconds: float  # of the worklist, if the workload reads it
    error_count: int
    cpu_ms: list[float]  # per request: web processes, worker, PostgreSQL


class Deployment(NamedTuple):
    clinic: Clinic
    servers: list[Server]
    process_groups: list[list[psutil.Process]]  # the root processes of the web servers, the worker and PostgreSQL


class Round(NamedTuple):
    samples: list[Sample]
    seconds: float
    cpu_seconds: np.ndarray  # by process group, including the background work that follows


def prepare_clinic(executable: Path, files: Path, directory: Path) -> Clinic:
    """Import `files`, wait for the fits and the worklist, and back up.

    Use the clinic within an hour: after that, release 0.2.0 starts a fit during the measurement.
    """
    settings = Settings(data_dir=directory / "data", database_url=None, fit_quiet_seconds=0, **_SETTINGS)
    run_trajecta(settings, "import", files / "visits.csv", files / "events.csv", executable=executable)
    token = run_trajecta(settings, "token", "create", "load", "--role", "admin", executable=executable).stdout.strip()
    with run_server(settings, executable=executable) as server, server.create_client(token) as api:
        wait_until(lambda: (fits := api.get("/fits").json()["items"]) and all(f["finished_at"] for f in fits), 900)
        wait_until(lambda: not api.get("/worklist").json()["catching_up"])
        rows = api.get("/worklist", params={"programme": "cf", "sort": "patient_id", "limit": 1000}).json()["items"]
    run_trajecta(settings, "backup", directory / "backup", executable=executable)
    values = [(row["patient_id"], row["last_visit_time"], row["value"]) for row in rows if row["value"]]
    return Clinic(executable, directory / "backup", token, values)


@contextlib.contextmanager
def serve_clinic(clinic: Clinic, postgresql: Postgresql | None, web_count: int) -> Iterator[Deployment]:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = postgresql and postgresql.create_database()
        settings = Settings(data_dir=directory / "data", database_url=url, fit_quiet_seconds=1e6, **_SETTINGS)
        run_trajecta(settings, "restore", clinic.backup, executable=clinic.executable)
        worker_pids, database_pids = [], []
        if postgresql:
            environment, log = build_environment(settings), stack.enter_context((directory / "worker.log").open("w"))
            worker = subprocess.Popen([clinic.executable, "worker"], env=environment, stdout=log, stderr=log)
            stack.enter_context(worker)
            stack.callback(worker.terminate)
            worker_pids, database_pids = [worker.pid], [postgresql.get_pid()]
        servers = [stack.enter_context(run_server(settings, executable=clinic.executable)) for _ in range(web_count)]
        groups = [server.process.pid for server in servers], worker_pids, database_pids
        processes = [list(map(psutil.Process, pids)) for pids in groups]
        wait_until_idle(processes)
        yield Deployment(clinic, servers, processes)


def read_cpu_seconds(roots: Sequence[psutil.Process]) -> float:
    """Include the descendants of `roots`, whether they run or have exited."""
    seconds = 0.0
    for process in [*roots, *(child for root in roots for child in root.children(recursive=True))]:
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def wait_until_idle(groups: Sequence[Sequence[psutil.Process]]) -> None:
    """Wait for start-up and background work to end."""
    roots = [process for group in groups for process in group]

    def is_idle() -> bool:
        start_seconds = read_cpu_seconds(roots)
        time.sleep(1)
        return read_cpu_seconds(roots) - start_seconds < MAX_IDLE_CPU_FRACTION

    wait_until(is_idle)


def run_client(clinic: Clinic, server: Server, kinds: Sequence[str], deadline: float, seed: str) -> list[Sample]:
    """http.client takes a fifth of httpx's CPU time, which the clients share with the servers."""
    rng, samples = random.Random(seed), []
    headers = {"Authorization": f"Bearer {clinic.token}", "Content-Type": "application/json"}
    with contextlib.closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=120)) as connection:
        while (start := time.monotonic()) < deadline:
            kind, (patient_id, age_years, fev1_pct) = rng.choice(kinds), rng.choice(clinic.latest_values)
            path = {
                "patient": f"/patients/{patient_id}",
                "forecast": f"/patients/{patient_id}/trajectories/fev1_pct",
                "worklist": "/worklist?programme=cf&limit=20",
            }.get(kind, f"/patients/{patient_id}/visits")
            visit = {"age_years": age_years - rng.random(), "fev1_pct": round(fev1_pct * rng.gauss(1, 0.03), 1)}
            method, body = ("POST", json.dumps(visit).encode()) if kind == "write" else ("GET", None)
            connection.request(method, f"/api/v1{path}", body, headers)
            response = connection.getresponse()
            response.read()
            samples.append(Sample(kind, time.monotonic() - start, response.status < 300))
    return samples


def measure_round(deployment: Deployment, kinds: Sequence[str], seconds: float, seed: str) -> Round:
    """Time the round until its last response: a fixed period would omit the slowest requests."""
    clinic, servers, groups = deployment
    start_cpu_seconds, start = np.array(list(map(read_cpu_seconds, groups))), time.monotonic()
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        clients = [
            pool.submit(run_client, clinic, server, kinds, start + seconds, f"{seed} {index}")
            for index, server in zip(range(CLIENT_COUNT), itertools.cycle(servers))
        ]
    elapsed_seconds = time.monotonic() - start
    wait_until_idle(groups)
    samples = [sample for client in clients for sample in client.result()]
    return Round(samples, elapsed_seconds, np.array(list(map(read_cpu_seconds, groups))) - start_cpu_seconds)


def measure_workload(deployments: Sequence[Deployment], workload: str, options: argparse.Namespace) -> list[Result]:
    """The deployments take turns, so that a change in the host's speed affects them equally.

    The first round is not counted: it runs lazy imports, and PostgreSQL prepares its statements.
    """
    kinds, rounds = WORKLOADS[workload], [list[Round]() for _ in deployments]
    for index in range(options.rounds + 1):
        for deployment, results in zip(deployments, rounds, strict=True):
            results.append(measure_round(deployment, kinds, options.seconds, f"{options.seed} {workload} {index}"))
    return [summarize_rounds(results[1:], kinds[-1]) for results in rounds]


def summarize_rounds(rounds: Sequence[Round], timed_kind: str) -> Result:
    samples = [sample for item in rounds for sample in item.samples]
    success_count = sum(sample.is_success for sample in samples)
    return Result(
        success_count / sum(item.seconds for item in rounds),
        float(np.percentile([sample.seconds for sample in samples if sample.kind == timed_kind], 95)),
        len(samples) - success_count,
        list(1000 * np.sum([item.cpu_seconds for item in rounds], axis=0) / success_count),
    )


def format_result(result: Result) -> list[object]:
    cpu_text = " + ".join(f"{ms:.1f}" for ms in result.cpu_ms if ms)
    return [f"{result.requests_per_second:.0f}", f"{result.p95_seconds:.2f}", cpu_text, result.error_count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=Path, help="the Python executable of another installation")
    parser.add_argument("--seconds", type=float, default=5, help="of each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--patients", type=int, default=1000)
    parser.add_argument("--only", nargs="*", choices=CONFIGURATIONS, default=list(CONFIGURATIONS))
    arguments = parser.parse_args()
    executables = {"this": TRAJECTA} | (
        {"baseline": arguments.baseline.with_name("trajecta")} if arguments.baseline else {}
    )
    rows = []
    with tempfile.TemporaryDirectory() as scratch, run_postgresql() as postgresql:
        directory = Path(scratch)
        files = directory / "files"
        # The baseline simulates, since it may not read a later release's columns.
        options = "--programme", "cf", "--patients", arguments.patients, "--seed", arguments.seed, "--out", files
        run_trajecta(Settings(data_dir=scratch), "simulate", *options, executable=[*executables.values()][-1])
        clinics = [prepare_clinic(executable, files, directory / name) for name, executable in executables.items()]
        for database_name, web_count, workloads in map(CONFIGURATIONS.get, arguments.only):
            database = postgresql if database_name == "PostgreSQL" else None
            with contextlib.ExitStack() as stack:
                deployments = [stack.enter_context(serve_clinic(clinic, database, web_count)) for clinic in clinics]
                results = {workload: measure_workload(deployments, workload, arguments) for workload in workloads}
            for workload, (result, *others) in results.items():
                rows.append([database_name, web_count, workload, *format_result(result)])
                for other in others:
                    rows[-1] += [
                        *format_result(other),
                        f"{result.requests_per_second / other.requests_per_second:.1f}×",
                    ]
                print(*rows[-1], sep=" | ", file=sys.stderr)
    columns = ["A second", "p95, s", "CPU ms each", "Errors"]
    baseline_columns = [*(f"Baseline: {name}" for name in columns), "Ratio"] if arguments.baseline else []
    print_table(["Database", "Web processes", "Workload", *columns, *baseline_columns], rows)
    print(f"Seed {arguments.seed}. The mixed workload's p95 is the worklist's. CPU is web + worker + PostgreSQL.")


if __name__ == "__main__":
    main()
