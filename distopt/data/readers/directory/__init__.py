"""A directory: a Delta table, or part files of one format with optional Hive partitions."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from distopt.data.compression import get_format_suffix, open_bytes
from distopt.data.location import Location
from distopt.data.readers import feather, json_lines, parquet
from distopt.data.readers._part_sets import Chunk, PartSet, unify_parts
from distopt.data.readers.directory.csv_parts import open_csv_parts
from distopt.data.readers.directory.delta import open_delta_table
from distopt.data.readers.directory.listing import is_delta_table, list_files, reject_table_formats
from distopt.data.source import ReadOptions, Source, translate_read_errors
from distopt.errors import InputError
from distopt.runtime.file_formats import FEATHER_SUFFIXES, JSON_LINES_SUFFIXES, PARQUET_SUFFIXES
from distopt.runtime.part_files import (
    are_integers,
    is_spark_part,
    list_data_files,
    parse_partitions,
    unify_names,
)

FORMATS_BY_SUFFIX = {
    **dict.fromkeys(PARQUET_SUFFIXES, "Parquet"),
    **dict.fromkeys(FEATHER_SUFFIXES, "Feather"),
    **dict.fromkeys(JSON_LINES_SUFFIXES, "JSON Lines"),
    **dict.fromkeys((".csv", ".tsv"), "CSV"),
}
FORMATS_BY_MAGIC = {b"PAR1": "Parquet", b"ARROW1": "Feather", b"{": "JSON Lines"}
SNIFFED_SUFFIXES = ("", ".part", ".txt", ".data", ".dat")  # Hive writes 000000_0, and Dask 0.part
FOOTER_THREAD_COUNT = 8  # each footer in object storage takes a round trip


def matches(path: Location) -> bool:
    return path.is_dir()


def open_table(path: Location, options: ReadOptions) -> Source:
    infos = list_files(path)
    if is_delta_table(infos):
        return open_delta_table(path, options)
    reject_table_formats(path, infos)
    files: dict[str, Location] = {}
    for name in list_data_files(infos):
        file = path / name if isinstance(path, Path) else path.make_child(name, infos[name])
        if infos[name].size or parquet.matches(file):  # an empty Parquet file is a damaged one
            files[name] = file
    if not files:
        raise InputError(f"The directory {path} has no data files. Check that it was written.")
    parts = _open_parts(list(files.values()), options)
    parts = _add_partition_columns(parts, list(files))
    return replace(parts, layout=parts.layout | {"directory": True}).to_source(str(path))


def _open_parts(files: list[Location], options: ReadOptions) -> PartSet:
    file_format = _detect_shared_format(files)
    if file_format == "CSV":
        return open_csv_parts(files, options)
    if file_format == "JSON Lines":
        return json_lines.open_parts(files, options)

    def open_file(file: Location) -> PartSet:
        with translate_read_errors(str(file)):
            return parquet.open_file(file) if file_format == "Parquet" else feather.open_file(file)

    with ThreadPoolExecutor(FOOTER_THREAD_COUNT) as executor:
        return unify_parts(list(executor.map(open_file, files)), list(map(str, files)))


def _detect_shared_format(files: list[Location]) -> str:
    examples: dict[str, Location] = {}
    for file in {get_format_suffix(file): file for file in reversed(files)}.values():
        examples.setdefault(_detect_format(file), file)
    if len(examples) > 1:
        descriptions = " and ".join(f"{name} ({file})" for name, file in examples.items())
        raise InputError(
            f"The directory has files in several formats: {descriptions}. Name one file, or a "
            "directory that holds one table's parts."
        )
    return next(iter(examples))


def _detect_format(file: Location) -> str:
    suffix = get_format_suffix(file)
    if suffix in FORMATS_BY_SUFFIX:
        return FORMATS_BY_SUFFIX[suffix]
    with translate_read_errors(str(file)), open_bytes(file) as stream:
        start = stream.read(8)
    for magic, file_format in FORMATS_BY_MAGIC.items():
        if start.startswith(magic) and (file_format != "JSON Lines" or suffix in SNIFFED_SUFFIXES):
            return file_format
    if suffix in SNIFFED_SUFFIXES and not start.startswith((b"ORC", b"Obj\x01")):
        return "CSV"
    raise InputError(
        f"{file} cannot be read as a part of a table. A directory must hold only Parquet, "
        "Feather, CSV or JSON Lines files, and text may be compressed with gzip, bzip2, xz or "
        "zstd. Write the table in one of these formats, or name one file."
    )


def _add_partition_columns(parts: PartSet, relative_paths: list[str]) -> PartSet:
    """Append a column for each `column=value` directory level that the files do not store."""
    partitions = list(map(parse_partitions, relative_paths))
    names = unify_names([parts.schema.names, *partitions])
    partitions = [
        {names[key]: value for key, value in partition.items()} for partition in partitions
    ]
    keys = dict.fromkeys(key for partition in partitions for key in partition)
    # pandas and Dask read partitions as categories, and Spark as plain values.
    is_categorical = parts.layout["format"] in ("parquet", "feather") and not is_spark_part(
        relative_paths[0].rpartition("/")[2]
    )
    columns = {
        key: _convert_partition_values(
            [partition.get(key) for partition in partitions], is_categorical
        )
        for key in keys
    }
    stored_names = set(parts.schema.names)
    schema = parts.schema
    for name, values in columns.items():
        if name not in stored_names:
            schema = schema.append(pa.field(name, values.type))

    def read_chunk(chunk: Chunk) -> Iterator[pa.Table]:
        for batch in chunk.read():
            indices = pa.repeat(chunk.file_index, len(batch))
            for name, values in columns.items():
                if name not in stored_names:
                    batch = batch.append_column(name, values.take(indices))
                elif batch[name].null_count == len(batch) and values[chunk.file_index].is_valid:
                    column = values.take(indices).cast(batch[name].type)  # stored by other files
                    batch = batch.set_column(schema.get_field_index(name), name, column)
            yield batch

    chunks = [replace(chunk, read=partial(read_chunk, chunk)) for chunk in parts.chunks]
    return replace(parts, schema=schema, chunks=chunks)


def _convert_partition_values(values: list[str | None], is_categorical: bool) -> pa.Array:
    """Return `values` as numbers only if that keeps every spelling, such as `00123`, apart."""
    array = pa.array(values, pa.string())
    if are_integers(values):
        array = array.cast(pa.int64())
    elif not is_categorical:
        with suppress(ValueError):
            if all(value is None or repr(float(value)) == value for value in values):
                array = array.cast(pa.float64())
    return array.dictionary_encode() if is_categorical else array
