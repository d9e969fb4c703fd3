"""File locks between processes."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def lock_file(path: Path, operation: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold a `flock` on `path`. The kernel releases it when the process exits, even on SIGKILL."""
    with path.open("a") as file:
        fcntl.flock(file, operation)
        yield


def is_locked(path: Path) -> bool:
    """Return True if a process holds the exclusive lock on `path`."""
    return not can_lock(path, fcntl.LOCK_SH)


def can_lock(path: Path, operation: int) -> bool:
    """Return True if the `flock` `operation` on `path` would succeed without blocking."""
    try:
        with lock_file(path, operation | fcntl.LOCK_NB):
            return True
    except BlockingIOError:
        return False
