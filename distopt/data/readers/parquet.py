"""A Parquet file. Row groups are read one at a time, to limit Arrow's read-ahead."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from distopt.data.compression import get_format_suffix
from distopt.data.frames import register_pandas_types
from distopt.data.location import Location, open_for_arrow
from distopt.data.readers._part_sets import Chunk, PartSet
from distopt.data.source import BATCH_ROWS, ReadOptions, Source
from distopt.runtime.file_formats import PARQUET_SUFFIXES

INT96_UNIT = "us"  # Arrow's default of nanoseconds overflows outside the years 1677 to 2262


def matches(path: Location) -> bool:
    return path.is_file() and get_format_suffix(path) in PARQUET_SUFFIXES


def open_table(path: Location, options: ReadOptions) -> Source:
    return open_file(path).to_source(str(path))


def open_file(path: Location) -> PartSet:
    """Read the footer of `path`. The file is open only while a row group is read."""
    from pyarrow import parquet

    open_parquet = partial(parquet.ParquetFile, coerce_int96_timestamp_unit=INT96_UNIT)
    with open_for_arrow(path) as stream:
        file = open_parquet(stream)
        metadata = file.metadata
        schema = file.schema_arrow
        if any(b"ARROW:extension:name" in (field.metadata or {}) for field in schema):
            register_pandas_types()  # only then, as pandas takes a third of a second to import
            schema = open_parquet(stream, metadata=metadata).schema_arrow

    def read_row_group(index: int) -> Iterator[pa.Table]:
        with open_for_arrow(path) as stream:
            for batch in open_parquet(stream, metadata=metadata).iter_batches(BATCH_ROWS, [index]):
                yield pa.Table.from_batches([batch])

    chunks = [Chunk(0, partial(read_row_group, index)) for index in range(metadata.num_row_groups)]
    return PartSet(schema, chunks, {"format": "parquet"}, metadata.num_rows)
