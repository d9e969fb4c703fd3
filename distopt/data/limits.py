"""Reject a table that is too large, before reading it exhausts the memory or the disk."""

import resource
import shutil
from pathlib import Path

from distopt.errors import InputError
from distopt.system.files import get_cache_directory
from distopt.system.resources import get_usable_memory_bytes

MAX_COLUMNS = 50_000
MAX_SPARSE_COLUMNS = 100_001  # from 0 to 100,000; a job's record, of at most 16 MB, names them all
MAX_LINE_BYTES = 2 << 20  # enough for MAX_COLUMNS cells of 40 bytes
# Lower bounds of the space that a table needs.
DISK_CELL_BYTES = 4  # a float32 in the feature matrix
MEMORY_CELL_BYTES = 12  # a float64 while the cell is read, plus that float32
ROW_BYTES = 56  # the label, the row index, the split indices and one column's temporaries
SAMPLING_REMEDY = "Search on fewer rows with --sample ROWS"


def get_scratch_directory() -> Path:
    """Return the blob cache directory, since the system's temporary directory may be a tmpfs."""
    return get_cache_directory("blobs")


def check_table_size(label: str, row_count: int, column_count: int) -> None:
    """Raise if a table that spills to disk cannot fit. `row_count` may be a lower bound."""
    check_column_count(label, column_count)
    subject = _describe_table(label, row_count, column_count)
    memory_bytes = row_count * ROW_BYTES
    disk_bytes = row_count * column_count * DISK_CELL_BYTES
    _check_available_memory(subject, memory_bytes, get_usable_memory_bytes(), SAMPLING_REMEDY)
    mapped_bytes = memory_bytes + disk_bytes
    _check_available_memory(subject, mapped_bytes, _get_address_space_limit(), SAMPLING_REMEDY)
    directory = get_scratch_directory()
    free_bytes = shutil.disk_usage(directory).free
    if disk_bytes > free_bytes:
        raise InputError(
            f"{subject} needs at least {disk_bytes / 1e9:,.1f} GB of disk in {directory}, which "
            f"has {free_bytes / 1e9:,.1f} GB free. {SAMPLING_REMEDY}, or set DISTOPT_CACHE to a "
            "directory on a larger disk."
        )


def check_column_count(label: str, column_count: int, limit: int = MAX_COLUMNS) -> None:
    if column_count > limit:
        raise InputError(
            f"{label} has more than {limit:,} columns, which is the limit. Save it with fewer."
        )


def check_shape(
    label: str, row_count: int, column_count: int, nonzero_count: int | None = None
) -> None:
    """Raise if a table or batch cannot fit in memory. Pass `nonzero_count` if it is sparse."""
    if nonzero_count is None:
        check_column_count(label, column_count)
        cell_count = row_count * column_count
    else:
        check_column_count(label, column_count, MAX_SPARSE_COLUMNS)
        cell_count = nonzero_count
    required_bytes = cell_count * MEMORY_CELL_BYTES + row_count * ROW_BYTES
    check_memory(_describe_table(label, row_count, column_count), required_bytes)


def check_memory(subject: str, required_bytes: int) -> None:
    _check_available_memory(
        subject, required_bytes, get_memory_limit(), "Give fewer rows or columns"
    )


def get_memory_limit() -> int:
    """Return the bytes that this process may allocate."""
    return int(min(get_usable_memory_bytes(), _get_address_space_limit()))


def make_long_line_error(label: object) -> InputError:
    return InputError(
        f"{label} has a line that is past the limit of {MAX_LINE_BYTES >> 20} MB. Check that it is "
        "a table with a line for each row, and that its quotes are closed."
    )


def _describe_table(label: str, row_count: int, column_count: int) -> str:
    return f"{label}, with {row_count:,} rows or more of {column_count:,} columns,"


def _get_address_space_limit() -> float:
    """Return RLIMIT_AS in bytes. Memory-mapped files count against it."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return float("inf") if limit == resource.RLIM_INFINITY else limit


def _check_available_memory(
    subject: str, required_bytes: int, available_bytes: float, remedy: str
) -> None:
    if required_bytes > available_bytes:
        raise InputError(
            f"{subject} needs at least {required_bytes / 1e9:,.1f} GB of memory, and this process "
            f"may use {available_bytes / 1e9:,.1f} GB. {remedy}, or use a larger machine."
        )
