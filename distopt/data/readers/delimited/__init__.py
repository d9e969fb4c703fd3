"""CSV, TSV and other delimited text: the fallback for a file that no other reader matches."""

import csv
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from distopt.data.compression import read_line_blocks
from distopt.data.header import NUMBER_LIKE, find_header
from distopt.data.limits import MAX_LINE_BYTES, make_long_line_error
from distopt.data.location import Location
from distopt.data.readers.delimited.head import parse_head
from distopt.data.readers.delimited.spark_escapes import open_standard_csv
from distopt.data.source import ReadOptions, Source
from distopt.errors import InputError, format_names
from distopt.runtime.documents import FileLayout
from distopt.runtime.file_formats import SEPARATORS

MAX_PROSE_CLAUSES = 3  # in a comment line, separated by a comma and a space
MAX_SNIFFED_CHARACTERS = 100_000  # of a row with the wrong number of cells
BLOCK_BYTES = 4 * MAX_LINE_BYTES  # Arrow needs each row to fit in a block
TYPED_BLOCK_BYTES = 4 * BLOCK_BYTES


def matches(path: Location) -> bool:
    return False


def open_table(path: Location, options: ReadOptions) -> Source:
    head = parse_head(path, options)
    header = find_header(head.rows, options.header, options.expected_columns, str(path))
    layout = head.get_layout(header.skipped_row_count)
    notes = list(header.notes)
    return Source(
        str(path),
        header.names,
        lambda: read_batches(path, layout, len(header.names), notes),
        layout,
        min_row_count=head.estimated_row_count,
        notes=notes,
        may_have_non_data_rows=True,
        read_typed=partial(_read_typed, path, layout) if head.has_plain_lines else None,
    )


def read_batches(
    path: Location, layout: FileLayout, column_count: int, notes: list[str]
) -> Iterator[pa.Table]:
    """Yield the rows of `path` in batches of strings.

    A comment line, which has a single cell, yields a null row and adds to `notes`.
    """
    ragged_rows: list[Any] = []
    comment_row_numbers: list[int] = []
    gap_indices: list[int] = []  # for each comment line, the number of data rows before it
    skipped_count = 0

    def handle_invalid_row(row: Any) -> str:
        nonlocal skipped_count
        cells = next(csv.reader([row.text[:MAX_SNIFFED_CHARACTERS]], delimiter=layout["sep"]), [])
        nonempty_cells = [cell for cell in cells if cell.strip()]
        if len(nonempty_cells) > 1 or (
            nonempty_cells and _is_record(nonempty_cells[0], column_count)
        ):
            ragged_rows.append(row)
            return "error"
        skipped_count += 1
        if nonempty_cells:
            comment_row_numbers.append(row.number)
        if row.text.strip():  # a line of spaces does not count as a row
            gap_indices.append(row.number - layout["skip"] - skipped_count)
        return "skip"

    read_options, parse_options, convert_options = _build_arrow_options(
        layout, [pa.string()] * column_count
    )
    read_options.use_threads = False  # threads that call back into Python can hang at exit
    parse_options.invalid_row_handler = handle_invalid_row
    start = 0
    try:
        with open_standard_csv(path) as stream:
            reader = arrow_csv.open_csv(stream, read_options, parse_options, convert_options)
            for batch in map(pa.table, reader):
                offsets = [gap - start for gap in gap_indices if gap <= start + len(batch)]
                del gap_indices[: len(offsets)]
                start += len(batch)
                yield _insert_null_rows(batch, offsets)
    except pa.ArrowInvalid as error:
        if ragged_rows:
            row = ragged_rows[0]
            raise InputError(
                f"Row {row.number} of {path} has {row.actual_columns} cells, not {column_count}: "
                f"{row.text[:80]!r}. Fix the row, or name the separator with --sep."
            ) from None
        if "straddl" in str(error):
            raise make_long_line_error(path) from None
        if "Empty CSV" not in str(error):
            raise
    if comment_row_numbers:  # notes are stored and published, so they quote no cell
        notes.append(
            "Lines with no separator were taken for remarks, and read as empty rows. Their row "
            f"numbers in {path.name}: {format_names(comment_row_numbers, 5)}."
        )


def _insert_null_rows(batch: pa.Table, offsets: list[int]) -> pa.Table:
    if not offsets:
        return batch
    indices = np.insert(np.arange(len(batch)), offsets, -1)
    return batch.take(pa.array(indices, mask=indices < 0))


def _is_record(text: str, column_count: int) -> bool:
    """Return True if `text`, the only cell of its line, is a row with another separator."""
    if text.startswith("#"):
        return False
    for separator in SEPARATORS:
        cells = [cell.strip(' "') for cell in text.split(separator)]
        has_number = any(map(NUMBER_LIKE.fullmatch, cells))
        is_prose = column_count <= MAX_PROSE_CLAUSES and f"{separator} " in text
        if not is_prose and (
            len(cells) == column_count or (len(cells) > column_count and has_number)
        ):
            return True
    return False


def _read_typed(path: Location, layout: FileLayout, types: list[pa.DataType]) -> Iterator[pa.Table]:
    """Yield blocks parsed on all cores. Raise ArrowInvalid at a row that does not match `types`."""
    read_options, parse_options, convert_options = _build_arrow_options(layout, types)
    parse_options.newlines_in_values = False  # if a block does end inside a cell, that is an error
    for block in read_line_blocks(path, TYPED_BLOCK_BYTES):
        yield arrow_csv.read_csv(
            pa.BufferReader(block), read_options, parse_options, convert_options
        )
        read_options.skip_rows = 0


def _build_arrow_options(layout: FileLayout, types: list[pa.DataType]) -> tuple[Any, Any, Any]:
    column_types = {str(index): column_type for index, column_type in enumerate(types)}
    return (
        arrow_csv.ReadOptions(
            column_names=list(column_types),
            skip_rows=layout["skip"],
            encoding=layout["encoding"],
            block_size=BLOCK_BYTES,
        ),
        arrow_csv.ParseOptions(
            delimiter=layout["sep"],
            newlines_in_values=True,
            # With one column, an empty line is a row whose cell is missing.
            ignore_empty_lines=len(types) > 1,
        ),
        arrow_csv.ConvertOptions(
            column_types=column_types, strings_can_be_null=True, null_values=[""]
        ),
    )
