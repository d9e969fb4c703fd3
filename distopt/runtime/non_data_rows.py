"""Recognize the training table's non-data rows, such as totals, without storing their contents."""

import zlib

from .encoders.category import normalize_spelling

CHECKSUM_MASK = 0xFFFF  # too few bits to recover a cell from


def compute_checksum(cell: str) -> int:
    return zlib.crc32(normalize_spelling(cell).encode()) & CHECKSUM_MASK


def matches_stored_cell(cell: str, stored: int | str) -> bool:
    """Return True if a row's target `cell` is the one that an entry of `left_out` describes.

    `stored` is a checksum, or the cell's text in a schema of format 1 or 2.
    """
    expected = compute_checksum(stored) if isinstance(stored, str) else stored
    return compute_checksum(cell) == expected
