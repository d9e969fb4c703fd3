"""A MongoDB server for one job, with a password and a certificate authority of its own.

It stops when the process that started it ends, even by SIGKILL, which revokes its password.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from distopt.server.embedded import EmbeddedServer, NetworkConfig
from distopt.system.files import create_private_directory, get_home_directory
from distopt.system.locks import is_locked, lock_file

OWNER_LOCK = "owner.lock"


@contextmanager
def create_temporary_server(advertised_host: str) -> Iterator[EmbeddedServer]:
    """Yield a server for workers that connect to `advertised_host`, then delete its files."""
    root = create_private_directory(_get_root_directory())
    with ExitStack() as stack:
        with lock_file(root.with_suffix(".lock")):
            directory = create_private_directory(root / os.urandom(8).hex())
            stack.enter_context(lock_file(directory / OWNER_LOCK))
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        yield stack.enter_context(
            closing(EmbeddedServer(NetworkConfig.from_advertised_host(advertised_host), directory))
        )


def delete_abandoned_servers() -> None:
    """Delete the files of the temporary servers whose owner was killed."""
    root = _get_root_directory()
    if not root.exists():
        return
    with lock_file(root.with_suffix(".lock")):
        for owner_lock in root.glob(f"*/{OWNER_LOCK}"):
            with suppress(FileNotFoundError):  # its owner has just deleted it
                if not is_locked(owner_lock):
                    shutil.rmtree(owner_lock.parent, ignore_errors=True)


def _get_root_directory() -> Path:
    return get_home_directory() / "temporary-servers"
