"""Choose the addresses and the port on which the embedded mongod listens."""

import ipaddress
import os
import socket

from distopt.errors import DistoptError

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:  # a host name
        return host == "localhost"


def find_free_port(bind: str, port: int) -> int:
    """Return `port` if it is free on the address `bind`, or any free port if `port` is 0."""
    family = socket.AF_INET6 if ":" in bind else socket.AF_INET
    try:
        with socket.create_server((bind, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise DistoptError(
            f"Cannot listen on {bind}, port {port}: {os.strerror(error.errno or 0)}. Choose "
            "another --port or --bind."
        ) from None


def build_listen_arguments(bind: str, port: int) -> list[str]:
    """Return mongod's arguments to listen on `bind`, and on loopback for local clients."""
    address = ipaddress.ip_address(bind)
    if address.is_unspecified and address.version == 6:
        bind_ip = f"0.0.0.0,{bind}"  # mongod's IPv6 socket accepts no IPv4 connections
    elif address.is_unspecified or address.is_loopback:
        bind_ip = bind
    else:
        bind_ip = f"{LOOPBACK},{bind}"
    arguments = ["--bind_ip", bind_ip, "--port", str(port)]
    if address.version == 6:
        arguments.append("--ipv6")
    return arguments
