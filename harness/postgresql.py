"""A private PostgreSQL server from conda-forge, on a Unix socket in a temporary directory."""

import contextlib
import os
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

from trajecta_models.inference.conda import ensure_package

POSTGRESQL_VERSION = "17"


@dataclass(frozen=True)
class Postgresql:
    directory: Path
    fsync: bool

    def run_program(self, program, *arguments):
        bin_directory = ensure_package("postgresql", POSTGRESQL_VERSION) / "bin"
        # PostgreSQL does not run as root, so a user namespace maps root to another uid.
        unshare = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
        command = [*unshare, bin_directory / program, "-D", self.directory / "data", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-c listen_addresses='' -c unix_socket_directories={self.directory} -c max_connections=300"
        options += f" -c fsync={self.fsync}"
        self.run_program("pg_ctl", "start", "-w", "-l", self.directory / "log", "-o", options)

    def stop(self):
        self.run_program("pg_ctl", "stop", "-w", "-m", "immediate")

    def get_pid(self):
        return int((self.directory / "data" / "postmaster.pid").read_text().split()[0])

    def get_url(self, name):
        return f"postgresql://postgres@/{name}?host={self.directory}"

    def create_database(self, template="template1"):
        name = f"trajecta_{uuid.uuid4().hex}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.get_url(name)

    def disconnect_clients(self, name):
        """A database with a session cannot be a template, and a lock's last heartbeat can outlive `Database.close`."""
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])

    def drop_database(self, url):
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {conninfo_to_dict(url)['dbname']} WITH (FORCE)")


@contextlib.contextmanager
def run_postgresql(parent_directory=None, *, fsync=True):
    """Without `fsync`, commits survive a crash of the server, but not one of the host."""
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        server = Postgresql(Path(directory), fsync)
        server.run_program("initdb", "-U", "postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        server.start()
        try:
            yield server
        finally:
            server.stop()
