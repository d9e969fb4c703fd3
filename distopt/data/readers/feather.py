"""Feather, which is Arrow's own file format."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from distopt.data.compression import get_format_suffix
from distopt.data.frames import register_pandas_types
from distopt.data.location import Location, open_for_arrow
from distopt.data.readers._part_sets import Chunk, PartSet
from distopt.data.source import ReadOptions, Source
from distopt.errors import InputError
from distopt.runtime.file_formats import FEATHER_SUFFIXES


def matches(path: Location) -> bool:
    return path.is_file() and get_format_suffix(path) in FEATHER_SUFFIXES


def open_table(path: Location, options: ReadOptions) -> Source:
    # The file is a single chunk, so Dask's workers divide its batches instead.
    return replace(open_file(path).to_source(str(path)), read_slice=None)


def open_file(path: Location) -> PartSet:
    from pyarrow import dataset

    register_pandas_types()
    with open_for_arrow(path) as file:
        try:
            schema = pa.ipc.open_file(file).schema
        except TypeError:  # pandas writes these, and cannot read them back either
            raise InputError(
                f"{path} has categories that are intervals or periods, as from pd.cut, which "
                "Arrow cannot read back. Save that column as text, with astype(str)."
            ) from None
        row_count = dataset.IpcFileFormat().make_fragment(file).count_rows()

    def read_batches() -> Iterator[pa.Table]:
        with open_for_arrow(path) as file:
            reader = pa.ipc.open_file(file)
            for index in range(reader.num_record_batches):
                yield pa.Table.from_batches([reader.get_batch(index)])

    return PartSet(schema, [Chunk(0, read_batches)], {"format": "feather"}, row_count)
