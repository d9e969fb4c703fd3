"""Refuse a distributed fit whose sockets would be more exposed than the Dask cluster's own.

LightGBM always listens on every IPv4 interface, with no authentication or TLS.
"""

import ipaddress
import socket
from typing import Any
from urllib.parse import urlsplit

import psutil

from distopt.errors import InputError

UNENCRYPTED_SCHEMES = ("tcp", "ws")
ALL_INTERFACES = ("0.0.0.0", "::", None)


def check_exposure(client: Any) -> None:
    """Raise InputError if a fit on the workers of `client` would widen their exposure."""
    restrictions = client.run(_inspect_worker)
    if len(restrictions) < 2:  # a fit on one worker opens no socket
        return
    for address, restriction in sorted(restrictions.items()):
        if restriction:
            raise InputError(
                f"The Dask worker at {address} {restriction}, but LightGBM's own sockets would "
                "listen on every network interface, with no password or TLS. If a firewall or a "
                "trusted network protects the workers, add --allow-open-ports (in Python, "
                "allow_open_ports=True). Otherwise retrain without --dask."
            )


def describe_restriction(listen_address: str, interface_addresses: list[str]) -> str | None:
    """Return how a listener is less exposed than LightGBM's would be, or None if it is not."""
    url = urlsplit(listen_address)
    if url.scheme not in UNENCRYPTED_SCHEMES:
        return f"accepts only {url.scheme} connections"
    if url.hostname in ALL_INTERFACES:
        return None
    external = {ip for ip in interface_addresses if not ipaddress.ip_address(ip).is_loopback}
    return None if external == {url.hostname} else f"listens only on {url.hostname}"


def _inspect_worker(dask_worker: Any) -> str | None:
    interface_addresses = [
        entry.address
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family == socket.AF_INET
    ]
    return describe_restriction(dask_worker.listen_address, interface_addresses)
