"""Several files of one format as one table: a unified schema, and chunks that can be read alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from distopt.data.cells import decode_arrow_column
from distopt.data.frames import make_arrow_source
from distopt.data.source import Source, coalesce_batches, deduplicate_names
from distopt.errors import InputError
from distopt.runtime.documents import FileLayout
from distopt.runtime.part_files import unify_names


@dataclass(frozen=True)
class Chunk:
    """The smallest unit that can be read alone: a row group, or a whole file."""

    file_index: int
    read: Callable[[], Iterable[pa.Table]]


@dataclass(frozen=True)
class PartSet:
    schema: pa.Schema
    """The columns of every chunk. For text formats, only the names are meaningful."""
    chunks: list[Chunk]
    layout: FileLayout
    row_count: int
    """A lower bound."""
    notes: list[str] = field(default_factory=list)

    def to_source(self, label: str) -> Source:
        def open_slice(selection: slice) -> Source:
            def read_chunks() -> Iterator[pa.Table]:
                return coalesce_batches(
                    batch for chunk in self.chunks[selection] for batch in chunk.read()
                )

            return make_arrow_source(label, self.schema, read_chunks, self.layout, self.row_count)

        return replace(
            open_slice(slice(None)),
            notes=self.notes,
            read_slice=lambda selection: open_slice(selection).read(),
        )


def unify_parts(parts: list[PartSet], labels: list[str]) -> PartSet:
    """Combine typed `parts`, one for each file. A column that a file lacks is null in its rows."""
    name_lists = [deduplicate_names(part.schema.names) for part in parts]
    unified_names = unify_names(name_lists)
    name_lists = [[unified_names[name] for name in names] for names in name_lists]
    column_types = defaultdict[str, dict[pa.DataType, None]](dict)
    for part, names in zip(parts, name_lists, strict=True):
        for name, column_type in zip(names, part.schema.types, strict=True):
            column_types[name][column_type] = None
    fields = [(name, _promote_types(list(types))) for name, types in column_types.items()]
    schema = pa.schema(fields, parts[0].schema.metadata)

    def read_chunk(chunk: Chunk, index: int) -> Iterator[pa.Table]:
        for batch in chunk.read():
            yield _conform_batch(batch.rename_columns(name_lists[index]), schema, labels[index])

    chunks = [
        Chunk(index, partial(read_chunk, chunk, index))
        for index, part in enumerate(parts)
        for chunk in part.chunks
    ]
    return PartSet(schema, chunks, parts[0].layout, sum(part.row_count for part in parts))


def _promote_types(types: list[pa.DataType]) -> pa.DataType:
    """Return a type that holds the values of all `types`: string, if there is no other."""
    types = [dtype for dtype in types if not pa.types.is_null(dtype)] or types
    if len(types) == 1:
        return types[0]
    if all(map(pa.types.is_timestamp, types)) and len({dtype.tz is None for dtype in types}) == 1:
        return pa.timestamp("us", types[0].tz)  # nanoseconds end in the year 2262
    if all(map(pa.types.is_dictionary, types)):
        return pa.dictionary(pa.int32(), _promote_types([dtype.value_type for dtype in types]))
    types = [dtype.value_type if pa.types.is_dictionary(dtype) else dtype for dtype in types]
    types = [pa.int8() if pa.types.is_boolean(dtype) else dtype for dtype in types]
    with suppress(pa.ArrowException):
        schemas = [pa.schema([("column", dtype)]) for dtype in types]
        promoted = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return pa.float64() if pa.types.is_floating(promoted) else promoted
    return pa.large_string()


def _conform_batch(batch: pa.Table, schema: pa.Schema, label: str) -> pa.Table:
    batch_columns = dict(zip(batch.column_names, batch.columns, strict=True))
    columns = []
    for name, column_type in zip(schema.names, schema.types, strict=True):
        column = batch_columns.get(name)
        if column is None or pa.types.is_null(column.type):
            columns.append(pa.nulls(len(batch), column_type))
            continue
        try:
            columns.append(_cast_column(column, column_type))
        except pa.ArrowException as error:
            raise InputError(
                f"Column {name!r} is {column.type} in {label}, and cannot be converted to "
                f"{column_type} to match the other files: {error}. Write all files with one type."
            ) from None
    return pa.table(columns, schema.names)


def _cast_column(column: pa.ChunkedArray, column_type: pa.DataType) -> pa.ChunkedArray:
    if column.type == column_type:
        return column
    if pa.types.is_dictionary(column_type):
        return column.cast(column_type)
    return decode_arrow_column(column).cast(
        column_type, safe=not pa.types.is_timestamp(column_type)
    )
