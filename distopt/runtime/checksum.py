"""A checksum that tells whether a table was read into the rows that a job trained on."""

import zlib
from typing import Any

import numpy as np

MAX_CELL_COUNT = 1_000_000  # of a larger matrix, only evenly spaced rows are covered


def compute_rows_checksum(matrix: Any, labels: Any, weights: Any, offsets: Any) -> int:
    """Return a CRC-32 of the values in float32, since parsers differ in a float64's last bit."""
    if hasattr(matrix, "tocsr"):
        rows = matrix.tocsr()[:: matrix.count_nonzero() // MAX_CELL_COUNT + 1]
        cells = np.sort(rows.data[rows.data != 0])
    else:
        cells = matrix[:: matrix.size // MAX_CELL_COUNT + 1]
    checksum = 0
    for values in (cells, labels, weights, offsets):
        if values is not None:
            with np.errstate(over="ignore"):
                rounded = np.asarray(values, "<f4") + 0  # adding 0 turns -0.0 into 0.0
            checksum = zlib.crc32(np.nan_to_num(rounded, nan=-np.pi).tobytes("C"), checksum)
    return checksum
