"""Save arrays in numpy's .npy and .npz formats, and load them as memory maps."""

import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

Matrix = Any
"""Features: a numpy array or, for a sparse table, a scipy csr_matrix."""

SPARSE_PARTS = ("data", "indices", "indptr", "shape")
ZIP_ENTRY_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the two fields that follow it


def is_sparse(matrix: object) -> bool:
    """Return True for a scipy sparse matrix, without importing scipy."""
    return hasattr(type(matrix), "tocsr")


def to_dense_array(matrix: Matrix) -> NDArray[Any]:
    return np.asarray(matrix.toarray() if is_sparse(matrix) else matrix)


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    if not is_sparse(matrices[0]):
        return np.vstack(matrices)
    from scipy.sparse import vstack

    return vstack(matrices, "csr")


def save_matrix(path: Path, matrix: Matrix) -> None:
    """Write `matrix` to `path`. A dense matrix is written by column, to bound memory use."""
    from distopt.data.scratch import iter_columns  # it imports pyarrow, which workers do without

    if is_sparse(matrix):
        save_archive(path, {"matrix": matrix})
        return
    with path.open("wb") as file:
        header = npy.header_data_from_array_1_0(matrix) | {"fortran_order": True}
        npy.write_array_header_1_0(file, header)
        for column in iter_columns(list(matrix.T), len(matrix)):
            file.write(np.ascontiguousarray(column).data)


def load_matrix(path: Path) -> Matrix:
    with path.open("rb") as file:
        is_dense = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
    return np.load(path, mmap_mode="r") if is_dense else load_archive(path)["matrix"]


def save_archive(path: Path, arrays: dict[str, Matrix]) -> None:
    dense = {name: values for name, values in arrays.items() if not is_sparse(values)}
    for name in sorted(arrays.keys() - dense.keys()):
        dense |= {f"{name}/{part}": getattr(arrays[name], part) for part in SPARSE_PARTS}
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **dense)


def load_archive(path: Path) -> dict[str, Matrix]:
    """Load an archive written by `save_archive`. Dense arrays are memory-mapped."""
    arrays: dict[str, Matrix] = _map_archive_entries(path)
    for name in {name.partition("/")[0] for name in arrays if "/" in name}:
        from scipy.sparse import csr_matrix

        # Copied once, since an archive's arrays are not aligned and scipy would copy at each use.
        *parts, shape = (arrays.pop(f"{name}/{part}").copy() for part in SPARSE_PARTS)
        arrays[name] = csr_matrix(tuple(parts), shape)
        arrays[name].check_format()  # LightGBM would follow a damaged index out of bounds
    return arrays


def _map_archive_entries(path: Path) -> dict[str, NDArray[Any]]:
    """Memory-map each array of an .npz file. `np.load` ignores `mmap_mode` for archives."""
    memory_map = np.memmap(path, mode="c")  # copy-on-write: a custom metric may modify its labels
    arrays = {}
    with path.open("rb") as file, ZipFile(file) as archive:
        for entry in archive.infolist():
            lengths = ZIP_ENTRY_HEADER.unpack_from(memory_map.data, entry.header_offset)
            file.seek(entry.header_offset + ZIP_ENTRY_HEADER.size + sum(lengths))
            npy.read_magic(file)
            shape, is_fortran_order, dtype = npy.read_array_header_1_0(file)
            values = np.frombuffer(memory_map, dtype, math.prod(shape), file.tell())
            name = entry.filename.removesuffix(".npy")
            arrays[name] = values.reshape(shape, order="F" if is_fortran_order else "C")
    return arrays
