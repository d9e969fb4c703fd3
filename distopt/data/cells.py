"""Adapt an Arrow column to the `Cells` interface of the column encoders."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distopt.errors import InputError
from distopt.runtime.encoders.base import (
    SAMPLE_ROW_COUNT,
    VALUE_MISSING_MARKERS,
    Cells,
    Conventions,
    Floats,
    format_cell,
)
from distopt.runtime.encoders.category import PLAIN_NUMBER
from distopt.runtime.encoders.number import MIN_DISTINCT_MEASUREMENTS, infer_decimal_marks

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
TO_MICROSECONDS = pc.CastOptions(pa.timestamp("us"), allow_time_truncate=True)


class ArrowCells(Cells):
    def __init__(self, name: str, column: pa.ChunkedArray, conventions: Conventions) -> None:
        column = decode_arrow_column(column)
        data_type = column.type
        self.time_zone = getattr(data_type, "tz", None)
        self._zoned_column = column
        if (
            pa.types.is_nested(data_type)
            or "binary" in str(data_type)
            or "interval" in str(data_type)
        ):
            type_name = str(data_type).partition("<")[0]
            raise InputError(
                f"Column {name!r} holds {type_name} values, and a cell must be one number, text or "
                "date. Split it into plain columns, or --drop it."
            )
        if pa.types.is_duration(data_type):
            ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
            column = pc.divide(ticks, float(TICKS_PER_SECOND[data_type.unit]))
        elif pa.types.is_timestamp(data_type) or pa.types.is_date(data_type):
            local = pc.local_timestamp(column) if self.time_zone else column
            column = local.cast(options=TO_MICROSECONDS)
        elif pa.types.is_float16(data_type):
            column = column.cast(pa.float32())
        super().__init__(name, column, conventions)

    def factorize(self) -> tuple[list[str], NDArray[Any]]:
        column = self.source
        if pa.types.is_null(column.type) or pa.types.is_decimal(column.type):
            column = column.cast(pa.string())
        encoded = column.dictionary_encode().combine_chunks()
        distinct, indices = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()
        if pa.types.is_time(distinct.type):
            distinct = distinct.cast(pa.string())
        values = distinct.to_numpy(zero_copy_only=False)
        if not pa.types.is_floating(distinct.type):  # tolist() would add digits to a float32
            values = values.tolist()
        return values if is_text(distinct) else list(map(format_cell, values)), indices

    def get_numbers(self, decimal: str | None) -> Floats | None:
        column = self.source
        if pa.types.is_temporal(column.type):
            return None
        if pa.types.is_decimal(column.type):  # a direct cast can miss the nearest float
            column = column.cast(pa.string())
        elif is_text(column):
            if decimal == "," and self.has_match(r"\."):
                return None
            if decimal == ",":
                column = pc.replace_substring(column, ",", ".")
            column = _cast_text(column, pa.float64(), self.conventions.na)
        return None if column is None else _cast_to_floats(column)

    def get_local_times(self) -> Floats | None:
        column = self.source
        if is_text(column):
            column = _cast_text(column, pa.timestamp("us"), self.conventions.na)
        if column is None or not pa.types.is_timestamp(column.type):
            return None
        return _cast_to_floats(column.cast(pa.int64())) / 1e6

    def get_instants(self) -> Floats | None:
        if not self.time_zone:
            return None
        return (
            _cast_to_floats(self._zoned_column.cast(options=TO_MICROSECONDS).cast(pa.int64())) / 1e6
        )

    def has_match(self, pattern: str) -> bool:
        column = self.source
        return is_text(column) and bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def decode_arrow_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode a dictionary, run-end, extension or view `column` to its plain Arrow type."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        chunks = column.chunks or [pa.array([], data_type)]
        decoded = [
            decode_arrow_column(pa.chunked_array([chunk.dictionary])).take(chunk.indices)
            for chunk in chunks
        ]
        return pa.chunked_array(
            [piece for part in decoded for piece in part.chunks], decoded[0].type
        )
    if pa.types.is_run_end_encoded(data_type):
        return decode_arrow_column(pc.run_end_decode(column))
    if isinstance(data_type, pa.BaseExtensionType):
        storage = pa.chunked_array(
            [chunk.storage for chunk in column.chunks], data_type.storage_type
        )
        if data_type.extension_name == "arrow.uuid":
            ids = [str(UUID(bytes=value)) if value else None for value in storage.to_pylist()]
            return pa.chunked_array([ids], pa.string())
        return decode_arrow_column(storage)
    if data_type == pa.binary_view():
        return column.cast(pa.large_binary())
    return column.cast(pa.large_string()) if data_type == pa.string_view() else column


def count_decimal_spellings(column: pa.ChunkedArray) -> list[dict[str, int]]:
    """Return row counts by spelling for each number with several, such as 250.0 and 250.00."""
    if not is_text(column):
        return []
    # A program writes either a fixed number of decimals, or no zero after the first.
    head = pc.utf8_trim_whitespace(decode_arrow_column(column[:SAMPLE_ROW_COUNT]))
    decimals = pc.struct_field(pc.extract_regex(head, r"^-?\d+\.(?P<digits>\d+)$"), 0).drop_null()
    is_padded = pc.any(pc.match_substring_regex(decimals, ".0$")).as_py()
    has_few_values = len(decimals) > 0 and len(head.unique()) <= MIN_DISTINCT_MEASUREMENTS
    has_mixed_padding = is_padded and len(pc.utf8_length(decimals).unique()) > 1
    if not (has_few_values or has_mixed_padding):
        return []
    cells = ArrowCells("", column, Conventions())
    spellings = defaultdict[str, Counter[str]](Counter)
    for text, count in zip(cells.texts, cells.counts.tolist(), strict=True):
        if "." in text and PLAIN_NUMBER.fullmatch(text):
            spellings[text.rstrip("0")][text] += count
    return [dict(counts) for counts in spellings.values() if len(counts) > 1]


def infer_table_decimal_mark(table: pa.Table) -> str | None:
    """Return the decimal mark that all unambiguous number columns use, or None."""
    observed_marks: set[str] = set()
    for column in map(
        decode_arrow_column, filter(is_text, table.slice(0, SAMPLE_ROW_COUNT).columns)
    ):
        texts = pc.utf8_trim_whitespace(column).drop_null()
        numbers = texts.filter(pc.match_substring_regex(texts, r"\d"))
        if len(numbers) <= len(texts) / 2:
            continue
        # Try a short prefix first: it is usually decisive, and wide tables have many columns.
        marked = numbers.filter(pc.match_substring_regex(numbers, r"\d[.,]\d"))
        for sample in (marked[:MIN_DISTINCT_MEASUREMENTS], marked):
            if len(marks := infer_decimal_marks(sample.to_pylist())[0]) < 2:
                observed_marks.update(marks)
                break
    return observed_marks.pop() if len(observed_marks) == 1 else None


def _cast_text(
    column: pa.ChunkedArray, data_type: pa.DataType, na: Sequence[str]
) -> pa.ChunkedArray | None:
    """Cast `column` with Arrow, which is much faster than the encoders. Return None on failure."""
    sample = column.slice(0, SAMPLE_ROW_COUNT)  # a cast is slow to fail
    if not na:
        with suppress(pa.ArrowInvalid):
            sample.cast(data_type)
            return column.cast(data_type)
    with suppress(pa.ArrowInvalid):
        _nullify_missing_markers(sample, na).cast(data_type)
        return _nullify_missing_markers(column, na).cast(data_type)
    return None


def _nullify_missing_markers(column: pa.ChunkedArray, na: Sequence[str]) -> pa.ChunkedArray:
    texts = pc.utf8_trim_whitespace(column)
    is_custom_marker = pc.is_in(texts, pa.array(["", *na], texts.type))
    is_default_marker = pc.is_in(pc.utf8_lower(texts), pa.array(VALUE_MISSING_MARKERS, texts.type))
    return pc.if_else(pc.or_(is_custom_marker, is_default_marker), None, texts)


def _cast_to_floats(column: pa.ChunkedArray) -> Floats:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
