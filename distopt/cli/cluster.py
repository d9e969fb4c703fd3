"""The commands that run or list the services of a cluster."""

import ipaddress
import logging
import shlex
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import click

from distopt.cli.common import (
    get_explicit_flags,
    json_option,
    mongo_option,
    print_json,
    print_message,
    trust_option,
)
from distopt.cli.interrupts import Interrupt
from distopt.config.durations import parse_duration
from distopt.errors import InputError
from distopt.system.imports import import_lightgbm_minimal

CLUSTER_PORT = 27317
DASHBOARD_PORT = 8317


@click.command("worker")
@click.option(
    "--processes",
    "process_count",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Default: one for each CPU.",
)
@click.option("--job", "job_name", metavar="NAME", help="Work on this job only.")
@click.option("--exit-when-idle", is_flag=True, help="Exit once there is no job to work on.")
@click.option(
    "--idle-time",
    default="5s",
    metavar="TIME",
    show_default=True,
    help="How long --exit-when-idle waits.",
)
@trust_option
@mongo_option
def run_worker(
    process_count: int | None,
    job_name: str | None,
    exit_when_idle: bool,
    idle_time: str,
    trust_code: bool,
    mongo: str | None,
) -> None:
    """Run the trials of submitted jobs on this machine."""
    from distopt.api.services import serve_trials
    from distopt.server.connection import Connection

    if get_explicit_flags("idle_time") and not exit_when_idle:
        raise InputError("--idle-time applies only with --exit-when-idle. Give both, or neither.")
    idle_seconds = parse_duration(idle_time, "--idle-time") if exit_when_idle else None
    with _run_as_service(), Connection(mongo) as connection:
        serve_trials(connection, process_count, job_name, trust_code, idle_seconds)


@click.command("coordinator")
@mongo_option
def run_coordinator(mongo: str | None) -> None:
    """Coordinate jobs that have no coordinator.

    Only a fleet of stock hyperopt workers needs this; distopt worker and server do it too.
    """
    from distopt.api.services import serve_coordination
    from distopt.server.connection import Connection

    with _run_as_service(), Connection(mongo) as connection:
        serve_coordination(connection)


@click.command("server")
@click.option(
    "--bind",
    default="0.0.0.0",
    metavar="ADDRESS",
    show_default=True,
    help="The IP address to listen on.",
)
@click.option(
    "--port",
    default=CLUSTER_PORT,
    type=click.IntRange(0, 65535),
    metavar="N",
    show_default=True,
    help="The port to listen on.",
)
@click.option(
    "--advertise",
    metavar="HOST",
    help="The name that workers reach this machine by. Default: its address.",
)
def run_server(bind: str, port: int, advertise: str | None) -> None:
    """Run a MongoDB for a cluster, and print the line that joins it.

    It always requires a password and, off loopback, TLS. The printed line contains the password.
    """
    from distopt.api.services import serve_coordination
    from distopt.server.connection import Connection
    from distopt.server.embedded import EmbeddedServer, NetworkConfig

    network_config = NetworkConfig(bind, port, _list_host_names(bind, advertise))
    with _run_as_service(), Connection(server=EmbeddedServer(network_config)) as connection:
        address = connection.worker_address
        print_message(
            "MongoDB is up. To start a worker on another machine, run this there (it holds the "
            "password):\n"
        )
        click.echo(f"DISTOPT_MONGO={shlex.quote(address)} distopt worker")
        print_message(
            "\nAny other distopt command uses this server when DISTOPT_MONGO is set that way.\n"
            "Your commands on this machine find it without the variable."
        )
        serve_coordination(connection)


@click.command("workers")
@json_option
@mongo_option
def list_workers(as_json: bool, mongo: str | None) -> None:
    """List the worker processes seen in the last minute."""
    from distopt.server.connection import Connection

    with Connection(mongo) as connection:
        connection.start_server_if_installed()
        from distopt.reporting import listings, terminal

        rows = listings.read_worker_rows(connection.database)
    if as_json:
        print_json(rows)
    elif not rows:
        print_message(
            "No worker was seen in the last minute. Start one: "
            f"distopt worker{connection.mongo_flag_hint}"
        )
    else:
        click.echo(
            terminal.format_table(listings.WORKER_COLUMNS, map(listings.build_worker_cells, rows))
        )


@click.command("dashboard")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    default=DASHBOARD_PORT,
    type=click.IntRange(0, 65535),
    metavar="N",
    show_default=True,
    help="0 picks a free one.",
)
@mongo_option
def serve_dashboard(host: str, port: int, mongo: str | None) -> None:
    """Serve live, read-only pages of the jobs and workers."""
    from distopt.server.connection import Connection

    with _run_as_service(), Connection(mongo) as connection:
        connection.start_server_if_installed()
        import_lightgbm_minimal()
        from distopt.reporting import dashboard

        dashboard.serve_dashboard(
            connection.database, host, port, click.echo, connection.mongo_flag_hint
        )


@contextmanager
def _run_as_service() -> Iterator[None]:
    """Enable INFO logging, and exit with status 0 on SIGTERM or SIGHUP."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("distopt").setLevel(logging.INFO)
    try:
        yield
    except Interrupt as interrupt:
        if interrupt.signal_number == signal.SIGINT:
            raise


def _list_host_names(bind: str, advertise: str | None) -> list[str]:
    """Return the names by which workers can reach the server, the preferred one first."""
    try:
        is_wildcard = ipaddress.ip_address(bind).is_unspecified
    except ValueError:
        raise InputError(
            f"--bind takes an IP address, not {bind!r}. For a name, use --advertise."
        ) from None
    names = [advertise] if advertise else []
    if is_wildcard:
        names += _list_external_addresses(include_ipv6=":" in bind)
    else:
        names.append(bind)
    return [*names, socket.gethostname()]


def _list_external_addresses(include_ipv6: bool) -> list[str]:
    """Return this machine's IP addresses, IPv4 first, without loopback and link-local ones."""
    import psutil

    families = (socket.AF_INET, socket.AF_INET6) if include_ipv6 else (socket.AF_INET,)
    addresses = (
        ipaddress.ip_address(entry.address)
        for family in families
        for interface in psutil.net_if_addrs().values()
        for entry in interface
        if entry.family == family
    )
    return [str(ip) for ip in addresses if not (ip.is_loopback or ip.is_link_local)]


COMMANDS = (run_worker, list_workers, run_server, run_coordinator, serve_dashboard)
