"""The home and cache directories, and atomic writes."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from distopt.errors import InputError


def get_home_directory() -> Path:
    """Return the directory in which the embedded server stores its jobs."""
    return _get_directory("DISTOPT_HOME", platformdirs.user_data_dir("distopt"))


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of the cache, and create it if it is missing."""
    root = _get_directory("DISTOPT_CACHE", platformdirs.user_cache_dir("distopt"))
    return create_private_directory(root / name)


def _get_directory(variable: str, default: str) -> Path:
    """Return the path in `variable`, or `default`. It must be a directory, or be creatable."""
    path = Path(os.path.expanduser(os.environ.get(variable) or default)).absolute()  # noqa: PTH111
    existing_path = next(parent for parent in (path, *path.parents) if os.path.lexists(parent))
    if not existing_path.is_dir() or (
        existing_path != path and not os.access(existing_path, os.W_OK)
    ):
        raise InputError(
            f"{path} cannot be used, because {existing_path} is not a writable directory. Set the "
            f"environment variable {variable} to one that is."
        )
    return path


def is_disk_full(error: BaseException) -> bool:
    """Return True if `error` reports a full disk or an exceeded quota."""
    return isinstance(error, OSError) and (
        error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
    )


def create_private_directory(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


@contextmanager
def replace_atomically(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` if the block ends without an exception."""
    temporary_path = path.with_name(f".{os.urandom(4).hex()}-{path.name}")
    temporary_path.touch(mode)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_private_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, readable only by this user."""
    with replace_atomically(path, 0o600) as temporary_path:
        temporary_path.write_bytes(content)
