"""Identify a process, so that others on its machine detect its exit before its lease expires."""

import hashlib
import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path


def get_process_id() -> str:
    """Return `NAMESPACE/PID`, where NAMESPACE identifies the scope in which PID is valid."""
    return f"{_get_namespace()}/{os.getpid()}"


def has_exited(process_id: str | None) -> bool:
    """Return True if `process_id` starts with the id of a process that has exited.

    The result is False for a process of another machine or container, whose state is unknown.
    """
    namespace, _, suffix = (process_id or "").partition("/")
    if namespace != _get_namespace():
        return False
    import psutil

    pid = int(suffix.partition("/")[0])
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


@cache
def _get_namespace() -> str:
    parts = [socket.gethostname(), str(os.getuid())]  # /proc may hide other users' processes
    with suppress(OSError):  # only Linux has these files
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]
