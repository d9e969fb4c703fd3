"""The embedded server's `server.json`. Released versions share the file, so its keys are fixed."""

import secrets
from pathlib import Path

import msgspec

from distopt.system.files import write_private_file

STATE_FILE_NAME = "server.json"


class ServerState(msgspec.Struct, kw_only=True):
    """The password, which is permanent, and the settings of the latest launch."""

    password: str
    series: str | None = None
    """The MongoDB series that wrote the data files."""
    port: int = 0
    ca_certificate: str | None = msgspec.field(name="authority", default=None)
    """In PEM format. None if the server does not use TLS."""
    advertised_host: str | None = msgspec.field(name="advertised", default=None)
    """The host for workers on other machines."""
    host: str = ""
    """The host for clients on this machine."""
    command: list[str] = []
    """The mongod command line, with which any client can restart the server."""


def read_server_state(directory: Path) -> ServerState:
    """Return the state in `directory`, or a state with a new password if there is none."""
    path = directory / STATE_FILE_NAME
    if not path.exists():
        return ServerState(password=secrets.token_urlsafe(24))
    return msgspec.json.decode(path.read_bytes(), type=ServerState)


def write_server_state(directory: Path, state: ServerState) -> None:
    write_private_file(directory / STATE_FILE_NAME, msgspec.json.encode(state))
