"""Runs the real `trajecta` command, as a user would."""

import contextlib
import json
import os
import socket
import ssl
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx

from trajecta.auth.repository import create_token
from trajecta.auth.roles import Role

TRAJECTA = Path(sys.executable).with_name("trajecta")
# Without `verify`, httpx loads the CA bundle for each client, even for plain HTTP, which takes 20 ms.
TLS_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def build_environment(settings):
    values = settings.model_dump(exclude_none=True, exclude_unset=True)
    return os.environ | {
        f"TRAJECTA_{name.upper()}": json.dumps(value) if isinstance(value, dict) else str(value)
        for name, value in values.items()
    }


def run_trajecta(settings, *arguments, check=True, stdin="", executable=TRAJECTA):
    command = [executable, *map(str, arguments)]
    result = subprocess.run(command, env=build_environment(settings), input=stdin, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stderr
    return result


def issue_token(database, role, name="tests", centres=(), programmes=()):
    with database.write() as connection:
        return create_token(connection, name, Role(role), centres=centres, programmes=programmes)[1]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=120, interval_seconds=0.1):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(interval_seconds)
    return result


def is_responding(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, verify=TLS_CONTEXT).is_success


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen
    log: Path

    def create_client(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=120, verify=TLS_CONTEXT)

    def is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        return is_responding(f"{self.url}/health")


@contextlib.contextmanager
def run_server(settings, command="serve", executable=TRAJECTA, options=(), port=None):
    port = port or find_free_port()
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    log = settings.data_dir.parent / f"server-{port}.log"
    arguments = [executable, command, "--port", str(port), *options]
    with (
        log.open("w") as output,
        subprocess.Popen(arguments, env=build_environment(settings), stdout=output, stderr=output) as process,
    ):
        server = Server(f"http://127.0.0.1:{port}", process, log)
        try:
            wait_until(server.is_up)
            yield server
        finally:
            process.terminate()
