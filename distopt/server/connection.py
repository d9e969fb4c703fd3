"""A connection to the user's MongoDB or, if there is no address, to the embedded server."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Self

from distopt.server.embedded import EmbeddedServer
from distopt.server.temporary import delete_abandoned_servers

if TYPE_CHECKING:
    from distopt.storage.database import Database


class Connection:
    """Connects lazily to `server`, or else `mongo`, `DISTOPT_MONGO` or the embedded server."""

    def __init__(self, mongo: str | None = None, server: EmbeddedServer | None = None) -> None:
        default_address = os.environ.get("DISTOPT_MONGO")
        self._address = mongo or default_address or ""
        if server is None and not self._address:
            server = EmbeddedServer()
        self._server = server
        self.mongo_flag_hint = " --mongo URL" if mongo and mongo != default_address else ""
        """The flag that a suggested command needs for this database, without the password."""

    @property
    def worker_address(self) -> str:
        if self._server:
            return self._server.wait_for_address(for_workers=True)
        return self.database.address

    @property
    def is_embedded(self) -> bool:
        return self._server is not None

    def start_server_if_installed(self) -> None:
        """Start the embedded server in the background, unless mongod must be installed first."""
        if self._server:
            self._server.start(may_install=False)

    def install_and_start_server(self) -> None:
        """Start the embedded server in the background, after installing mongod if needed."""
        if self._server:
            self._server.start()

    def raise_if_server_failed(self) -> None:
        """Raise the cause if the embedded server has stopped and could not be restarted."""
        if self._server:
            self._server.raise_if_failed()

    @cached_property
    def database(self) -> Database:
        self.install_and_start_server()
        from distopt.storage.database import Database

        address = self._server.wait_for_address() if self._server else self._address
        return Database(address).ensure_collections()

    def close(self) -> None:
        if database := vars(self).pop("database", None):
            database.close()
        if self._server:
            self._server.close()
            delete_abandoned_servers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
