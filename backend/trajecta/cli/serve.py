"""Long-running commands."""

import contextlib
import signal
import socket
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import click

from trajecta.cli.options import load_settings, open_configured_database
from trajecta.core.errors import TrajectaError
lazy from trajecta.app import server
lazy from trajecta.core.logging import configure_logging
lazy from trajecta.demo.clinic import DEMO_PATIENT_COUNTS, DEMO_USER, reset_demo_password, seed_demo_database
lazy from trajecta.hl7.mllp import MllpOptions, run_mllp_listener
lazy from trajecta.jobs.heartbeat import list_active_workers
lazy from trajecta.jobs.worker import run_worker

host_option = click.option("--host", default="127.0.0.1", help="The address to listen on.")
port_option = click.option("--port", type=click.IntRange(1, 65535), default=8000)


@click.command()
@host_option
@port_option
@click.option("--mllp-port", type=click.IntRange(1, 65535), help="Also receive HL7 v2 over MLLP on this port.")
@click.option("--mllp-host", type=ip_address, metavar="ADDRESS", help="The address for MLLP. By default 127.0.0.1.")
@click.option(
    "--mllp-sender", "mllp_senders", type=ip_network, multiple=True, metavar="ADDRESS",
    help="An address or network that may connect. Repeatable. Without one, only loopback may.",
)  # fmt: skip
@click.option(
    "--mllp-centre",
    help="Limit MLLP to this centre's patients, and put new patients in it. Without it, MLLP writes to every centre.",
)
def serve(
    host: str, port: int, mllp_port: int | None, mllp_host: IPv4Address | IPv6Address | None,
    mllp_senders: tuple[IPv4Network | IPv6Network, ...], mllp_centre: str | None,
) -> None:  # fmt: skip
    """Serve the API and the dashboard, and on SQLite run the background jobs too."""
    if mllp_port is None and (mllp_host or mllp_senders or mllp_centre):
        raise click.UsageError("--mllp-host, --mllp-sender and --mllp-centre need --mllp-port.")
    if mllp_centre is not None and not (mllp_centre.strip() and mllp_centre.isprintable()):
        raise click.UsageError("--mllp-centre must be the name of a centre.")
    configure_logging()
    database, banner = open_configured_database(), "Trajecta is at {address}"
    with contextlib.ExitStack() as stack:
        if mllp_port:
            options = MllpOptions(
                mllp_port, str(mllp_host or "127.0.0.1"), mllp_senders, mllp_centre and mllp_centre.strip()
            )
            stack.enter_context(run_mllp_listener(database, options))
            banner += f"\nMLLP listens on {options.host}, port {mllp_port}"
            banner += f", for {options.centre}" if options.centre else ", for every centre (see --mllp-centre)"
        server.run_server(database, host, port, banner)


@click.command()
@host_option
@port_option
def demo(host: str, port: int) -> None:
    """Serve a simulated clinic from a separate data directory, and print its credentials."""
    configure_logging()
    database = open_configured_database(data_dir=load_settings().data_dir / "demo", database_url=None)
    seed_demo_database(database, DEMO_PATIENT_COUNTS, seed=1)
    credentials = f"  Name:     {DEMO_USER}\n  Password: {reset_demo_password(database)}"
    banner = f"A simulated clinic is at {{address}}\n{credentials}\nStop it with Ctrl+C."
    server.run_server(database, host, port, banner)


@click.command()
@click.option("--check", is_flag=True, help="Only check that a worker is running on this host.")
def worker(check: bool) -> None:
    """Run background jobs in a separate process from the web server, for PostgreSQL."""
    if check:
        with open_configured_database().read() as connection:
            if not any(name.split()[0] in ("local", socket.gethostname()) for name in list_active_workers(connection)):
                raise TrajectaError("No worker is alive on this machine.")
        return

    configure_logging()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with run_worker(open_configured_database()) as wait_for_failure:
        wait_for_failure()
