"""Tables that are mostly zeros: scipy's sparse matrices and LibSVM files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from distopt.data.array_files import Matrix
from distopt.data.scratch import fits_single_precision
from distopt.errors import InputError, format_names

BATCH_CELLS = 5_000_000  # cells made dense per batch; a table with no more is read as dense
MAX_DENSITY = 0.25  # above this fraction of stored cells, a sparse matrix saves little


@dataclass(frozen=True)
class SparseTable:
    matrix: Matrix
    """A scipy csr_matrix."""
    prefix: str
    """A matrix column's name is this prefix followed by its index."""
    extra_columns: dict[str, Any]
    """Arrow columns outside the matrix, such as the labels."""

    @classmethod
    def from_matrix(cls, matrix: Any) -> SparseTable:
        """Return a table for a sparse matrix or array in any scipy format."""
        from scipy.sparse import csr_matrix

        if matrix.dtype.kind not in "biuf":
            raise InputError(f"The sparse matrix holds {matrix.dtype} values. Give real numbers.")
        return cls(csr_matrix(matrix), "", {})

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    @cached_property
    def column_indices(self) -> dict[str, int]:
        """The index of each matrix column, by name."""
        return {f"{self.prefix}{index}": index for index in range(self.matrix.shape[1])}

    @property
    def names(self) -> list[str]:
        return [*self.extra_columns, *self.column_indices]

    @property
    def should_stay_sparse(self) -> bool:
        cell_count = len(self) * len(self.column_indices)
        return bool(cell_count > BATCH_CELLS and self.matrix.nnz < MAX_DENSITY * cell_count)

    def iter_row_slices(self) -> Iterator[slice]:
        batch_size = max(1, BATCH_CELLS // max(1, len(self.column_indices)))
        return (slice(start, start + batch_size) for start in range(0, len(self), batch_size))

    def iter_dense_batches(self) -> Iterator[pa.Table]:
        for row_slice in self.iter_row_slices():
            extra_columns = [column[row_slice] for column in self.extra_columns.values()]
            yield pa.table(
                [*extra_columns, *self.matrix[row_slice].toarray(order="F").T], self.names
            )

    def select_columns(self, names: Sequence[str]) -> Matrix:
        """Return a copy of the columns `names`, as float32 if that is lossless."""
        if missing := [name for name in names if name not in self.column_indices]:
            raise InputError(f"The table lacks the columns {format_names(missing)}. Add them.")
        matrix = self.matrix[:, [self.column_indices[name] for name in names]]
        matrix.sum_duplicates()
        dtype = np.float32 if fits_single_precision(matrix.data) else np.float64
        return matrix.astype(dtype, copy=False)
