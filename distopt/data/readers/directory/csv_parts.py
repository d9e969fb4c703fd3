"""Delimited text files as the parts of one table, with a header in each, the first, or none."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from distopt.data.header import (
    HEAD_ROW_COUNT,
    NUMBER_LIKE,
    Header,
    count_expected_names,
    find_header,
)
from distopt.data.location import Location
from distopt.data.readers._part_sets import Chunk, PartSet
from distopt.data.readers.delimited import read_batches
from distopt.data.readers.delimited.head import Head, parse_head
from distopt.data.source import (
    ReadOptions,
    deduplicate_names,
    make_no_rows_error,
    translate_read_errors,
)
from distopt.errors import InputError, format_names
from distopt.runtime.encoders.base import normalize_column_name
from distopt.runtime.part_files import is_spark_part


def open_csv_parts(paths: list[Location], options: ReadOptions) -> PartSet:
    heads = _sample_heads(paths, options)
    header, has_header = _find_shared_header(heads, options, paths[0])
    names = deduplicate_names(header.names)
    notes: list[str] = []
    if len(paths) > 1:
        notes.append(f"Read the directory's {len(paths):,} files as one table.")
    part_options = replace(options, sep=heads[0].separator)

    def read_file(path: Location) -> Iterator[pa.Table]:
        with translate_read_errors(str(path)):
            head = parse_head(path, part_options)
            if not any(head.rows):
                return
            part_header = _match_header(head, header, path) if has_header else header
            layout = head.get_layout(part_header.skipped_row_count)
            part_names = deduplicate_names(part_header.names)
            for batch in read_batches(path, layout, len(names), notes):
                yield batch.rename_columns(part_names).select(names)

    return PartSet(
        pa.schema((name, pa.string()) for name in names),
        [Chunk(index, partial(read_file, path)) for index, path in enumerate(paths)],
        heads[0].get_layout(header.skipped_row_count),
        sum(head.estimated_row_count for head in heads),
        notes,
    )


def _sample_heads(paths: list[Location], options: ReadOptions) -> list[Head]:
    """Parse the first files that are not empty: at least two, and `HEAD_ROW_COUNT` rows in all."""
    heads: list[Head] = []
    for path in paths:
        head = parse_head(path, options)
        if any(head.rows):
            heads.append(head)
            options = replace(options, sep=head.separator)
        if len(heads) > 1 and sum(len(head.rows) for head in heads) >= HEAD_ROW_COUNT:
            break
    if not heads:
        raise make_no_rows_error(str(paths[0]))
    return heads


def _find_shared_header(
    heads: list[Head], options: ReadOptions, path: Location
) -> tuple[Header, bool]:
    """Return the first file's header, and False if the columns are numbered for lack of one."""
    first_row = heads[0].rows[0]
    has_header = options.header
    is_repeated = all(head.rows[0] == first_row for head in heads)
    if has_header is None and is_spark_part(path.name) and not is_repeated:
        has_header = False  # Spark writes a header to every file or to none
    later_rows = [row for head in heads[1:] for row in head.rows if row != first_row]
    header = find_header(
        heads[0].rows + later_rows, has_header, options.expected_columns, str(path)
    )
    for index, row in enumerate(heads[0].rows[: header.skipped_row_count]):
        if [cell.strip() for cell in row] == header.names:
            return Header(header.names, index + 1), True
    return Header([str(index) for index in range(len(header.names))], 0), False


def _match_header(head: Head, shared_header: Header, path: Location) -> Header:
    """Return the header of one file, whose column order may differ from `shared_header`."""
    expected_names = sorted(map(normalize_column_name, shared_header.names))
    spellings = {normalize_column_name(name): name for name in shared_header.names}
    for index, row in enumerate(head.rows[: shared_header.skipped_row_count]):
        if [cell.strip() for cell in row] == shared_header.names:
            return Header(shared_header.names, index + 1)
        if sorted(map(normalize_column_name, row)) == expected_names:
            return Header([spellings[normalize_column_name(cell)] for cell in row], index + 1)
    first_row = next(filter(None, head.rows))
    is_data = any(map(NUMBER_LIKE.fullmatch, first_row)) and len(first_row) == len(expected_names)
    if is_data and count_expected_names(first_row, shared_header.names) <= len(expected_names) / 2:
        return Header(shared_header.names, 0)
    raise InputError(
        f"{path} does not start with the columns of the first file in its directory: "
        f"{format_names(shared_header.names)}. Name one file, or a directory that holds one "
        "table's parts."
    )
