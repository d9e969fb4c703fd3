"""JSON Lines: a flat record on each line."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from distopt.data.compression import get_format_suffix, read_head, read_line_blocks
from distopt.data.limits import MAX_LINE_BYTES, check_shape, check_table_size
from distopt.data.location import Location
from distopt.data.readers._part_sets import Chunk, PartSet
from distopt.data.source import ReadOptions, Source
from distopt.errors import InputError, format_names
from distopt.runtime.encoders.base import MAX_EXACT_INTEGER, SAMPLE_ROW_COUNT, format_cell
from distopt.runtime.file_formats import JSON_LINES_SUFFIXES

BLOCK_BYTES = 16 << 20


def matches(path: Location) -> bool:
    return path.is_file() and get_format_suffix(path) in JSON_LINES_SUFFIXES


def open_table(path: Location, options: ReadOptions) -> Source:
    parts = open_parts([path], options)
    (chunk,) = parts.chunks
    return Source(str(path), parts.schema.names, chunk.read, parts.layout, parts.row_count)


def open_parts(paths: list[Location], options: ReadOptions) -> PartSet:
    """Open JSON Lines files as one table, whose columns are the keys of all their records."""
    row_count = read_head(paths[0])[1]
    keys = _scan_keys(paths, options, row_count)

    def read_file(path: Location) -> Iterator[pa.Table]:
        for table in _parse_blocks(path):
            columns = dict(zip(table.column_names, table.columns, strict=True))
            selected = [columns.pop(key, pa.nulls(len(table))) for key in keys]
            if columns and not options.training_layout:  # a trained model uses no other key
                raise InputError(
                    f"{path} has the keys {format_names(columns)} only in later records, and is "
                    "too large to be scanned for keys. Add them to the first record, as null."
                )
            yield pa.table(selected, keys)

    chunks = [Chunk(index, partial(read_file, path)) for index, path in enumerate(paths)]
    schema = pa.schema((key, pa.null()) for key in keys)
    return PartSet(schema, chunks, {"format": "jsonl"}, row_count)


def _scan_keys(paths: list[Location], options: ReadOptions, estimated_row_count: int) -> list[str]:
    """Return the keys in order of appearance. This takes a pass over the files.

    The pass ends early once it has all the columns of a model's training table, or if the table
    is too large to be loaded, so that its refusal is not delayed.
    """
    keys: dict[str, None] = {}
    training_names = set(options.training_layout.get("names", []))
    row_count = 0
    for table in chain.from_iterable(map(_parse_blocks, paths)):
        keys |= dict.fromkeys(table.column_names)
        row_count += len(table)
        if training_names and training_names <= keys.keys():
            break
        try:
            check_table_size(str(paths[0]), max(row_count, estimated_row_count), len(keys))
        except InputError:
            break
    return list(keys)


def _parse_blocks(path: Location) -> Iterator[pa.Table]:
    return (
        _parse_block(block, path)
        for block in read_line_blocks(path, BLOCK_BYTES)
        if not block.isspace()
    )


def _parse_block(block: bytes, path: Location) -> pa.Table:
    # Arrow gives every key a cell in every row, however few records have it.
    lines = io.BytesIO(block).readlines(MAX_LINE_BYTES)
    keys = set[str]().union(*_parse_records(lines[:: 1 + len(lines) // SAMPLE_ROW_COUNT], path))
    check_shape(str(path), block.count(b"\n"), len(keys))
    read_options = arrow_json.ReadOptions(block_size=2 * MAX_LINE_BYTES)
    try:
        table = arrow_json.read_json(pa.BufferReader(block), read_options)
    except pa.ArrowInvalid:
        return _parse_as_text(block, path)
    float_columns = (column for column in table.columns if pa.types.is_floating(column.type))
    if any((pc.max(pc.abs(column)).as_py() or 0) > MAX_EXACT_INTEGER for column in float_columns):
        return _parse_as_text(block, path)  # Arrow may have rounded a long identifier
    # Arrow would convert timestamps to UTC, whereas the other readers keep the local time.
    date_fields = [
        (field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)
    ]
    if not date_fields:
        return table
    parse_options = arrow_json.ParseOptions(explicit_schema=pa.schema(date_fields))
    return arrow_json.read_json(pa.BufferReader(block), read_options, parse_options).select(
        table.column_names
    )


def _parse_as_text(block: bytes, path: Location) -> pa.Table:
    """Parse every value as a string: for mixed types, such as 12 and "n/a", or huge integers."""
    records = _parse_records(block.splitlines(), path)
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(records)):
        values = [record.get(name) for record in records]
        if any(isinstance(value, list | dict) for value in values):
            columns[name] = pa.nulls(len(values), pa.list_(pa.null()))  # refused if it is used
        else:
            columns[name] = pa.array(
                [value if value is None else format_cell(value) for value in values], pa.string()
            )
    return pa.table(columns)


def _parse_records(lines: list[bytes], path: Location) -> list[dict[str, object]]:
    with suppress(json.JSONDecodeError):
        records = [json.loads(line) for line in lines if line.strip()]
        if all(isinstance(record, dict) for record in records):
            return records
    raise InputError(f"{path} is not JSON Lines. Save it with one {{...}} record on each line.")
