"""Spill a large table to temporary files, keeping only the columns in use in memory.

The files are memory-mapped, so callers see ordinary Arrow tables and numpy arrays. They are
unlinked, so the disk space is freed however the process exits.
"""

import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from tempfile import TemporaryFile
from typing import IO, Any
from weakref import WeakSet

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distopt.data.limits import get_scratch_directory

type Array = NDArray[Any]

IN_MEMORY_BYTES = 64 << 20  # of a table's cells; the rest go to a file
MAX_GROUP_CELLS = 16_000_000  # in one group of columns that are processed together
BLOCK_ROWS = 1 << 18  # bounds the temporary arrays for one column

_mappings = WeakSet[mmap.mmap]()


def iter_column_groups[Item](columns: Sequence[Item], row_count: int) -> Iterator[Sequence[Item]]:
    """Yield groups of `columns` that fit in memory together, releasing memory between groups."""
    group_size = max(1, MAX_GROUP_CELLS // max(1, row_count))
    for start in range(0, len(columns), group_size):
        yield columns[start : start + group_size]
        if group_size < len(columns):
            release_memory()


def iter_columns[Item](columns: Sequence[Item], row_count: int) -> Iterator[Item]:
    """Yield each of `columns`, releasing memory periodically."""
    return chain.from_iterable(iter_column_groups(columns, row_count))


def iter_row_blocks(row_count: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK_ROWS) for start in range(0, row_count, BLOCK_ROWS))


def release_memory() -> None:
    """Release the resident pages of the mapped files, and Arrow's unused memory pool."""
    for mapping in _mappings:
        mapping.madvise(mmap.MADV_DONTNEED)
    pa.default_memory_pool().release_unused()


def spool_tables(tables: Iterable[pa.Table]) -> list[pa.Table]:
    """Return `tables`, with those after the first `IN_MEMORY_BYTES` mapped from disk."""
    tables = iter(tables)
    resident_tables: list[pa.Table] = []
    resident_bytes = 0
    for table in tables:
        if resident_bytes > IN_MEMORY_BYTES:
            return resident_tables + _spill_to_disk(chain([table], tables))
        resident_tables.append(table)
        resident_bytes += table.get_total_buffer_size()
    return resident_tables


def take_rows(table: pa.Table, indices: Array | pa.Array) -> pa.Table:
    """Return `table.take(indices)` without copying the whole table into memory."""
    groups = iter_column_groups(range(table.num_columns), len(table))
    parts = spool_tables(table.select(list(group)).take(indices) for group in groups)
    return pa.table([column for part in parts for column in part.columns], table.column_names)


class MatrixWriter:
    """Builds a column-major matrix on disk, as float32 if that is lossless, else as float64."""

    def __init__(self, row_count: int) -> None:
        self._row_count = row_count
        self._column_count = 0
        self._file = _open_scratch_file()
        self._dtype: np.dtype[Any] = np.dtype(np.float32)

    def append(self, values: Array, expand: Callable[[Array], list[Array]]) -> None:
        """Append the feature columns that `expand` computes from each block of `values`."""
        for block in iter_row_blocks(self._row_count):
            features = expand(values[block])
            if self._dtype == np.float32 and not all(map(fits_single_precision, features)):
                self._convert_to_float64()
            for index, feature in enumerate(features, self._column_count):
                self._file.seek((index * self._row_count + block.start) * self._dtype.itemsize)
                self._file.write(np.ascontiguousarray(feature, self._dtype).data)
        self._column_count += len(features)

    def map_matrix(self) -> Array:
        return np.frombuffer(_map_file(self._file), self._dtype).reshape(-1, self._row_count).T

    def close(self) -> None:
        self._file.close()

    def _convert_to_float64(self) -> None:
        with self._file as float32_file:
            self._file = _open_scratch_file()
            self._dtype = np.dtype(np.float64)
            float32_file.seek(0)
            while block := float32_file.read(4 * BLOCK_ROWS):
                self._file.write(np.frombuffer(block, np.float32).astype(np.float64).data)


def fits_single_precision(values: Array) -> bool:
    with np.errstate(over="ignore"):
        return bool(((values == values.astype(np.float32)) | np.isnan(values)).all())


def _spill_to_disk(tables: Iterable[pa.Table]) -> list[pa.Table]:
    """Write `tables` as separate IPC streams, since their schemas may differ, and map them."""
    with _open_scratch_file() as file:
        offsets = [0]
        for table in tables:
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            offsets.append(file.tell())
        buffer = pa.py_buffer(_map_file(file))
    mapped_tables = []
    for start, end in pairwise(offsets):
        mapped_tables.append(pa.ipc.open_stream(buffer[start:end]).read_all())
        release_memory()  # the system maps far more than the few bytes that were read
    return mapped_tables


def _open_scratch_file() -> IO[bytes]:
    return TemporaryFile(dir=get_scratch_directory())


def _map_file(file: IO[bytes]) -> mmap.mmap:
    file.flush()
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _mappings.add(mapping)
    return mapping
