"""Apply a schema's `fill_values` to a sparse matrix, which no column encoder reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def fill_sparse_blanks(matrix: Any, fill_values: Sequence[Sequence[float]]) -> dict[int, int]:
    """Replace NaN in the csr_matrix `matrix` in place, in each column that has `fill_values`.

    Return the number of replaced cells by column index.
    """
    blank_cells = np.flatnonzero(np.isnan(matrix.data))
    blank_columns = matrix.indices[blank_cells]
    replaced_counts = {}
    for index in np.unique(blank_columns).tolist():
        if fill_values[index]:
            cells = blank_cells[blank_columns == index]
            matrix.data = matrix.data.astype(float, copy=False)
            matrix.data[cells] = fill_values[index][0]
            replaced_counts[index] = len(cells)
    return replaced_counts
