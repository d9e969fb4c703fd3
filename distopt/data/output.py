"""Write a stream of tables to one file atomically."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distopt.data.cells import decode_arrow_column, is_text
from distopt.data.compression import get_format_suffix
from distopt.errors import InputError
from distopt.runtime.formulas import FORMULA_PATTERN, escape_formula
from distopt.system.files import replace_atomically
from distopt.system.urls import require_local_path

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ",", "": ","}


def write_table(batches: Iterator[pa.Table], path: Path) -> int:
    """Write CSV, TSV or Parquet as `path` says; return the number of rows."""
    from pyarrow import csv, parquet

    require_local_path(path, "The output file")
    suffix = get_format_suffix(path)
    if suffix != path.suffix.lower() or suffix not in (*SEPARATORS, ".parquet"):
        raise InputError(f"{path} is not a format that distopt writes. Use .csv, .tsv or .parquet.")
    if not path.absolute().parent.is_dir() or path.is_dir():
        raise InputError(
            f"Cannot write {path}: it is a directory, or its parent directory does not exist. "
            "Choose another path."
        )
    if suffix != ".parquet":
        batches = map(_escape_formulas, batches)
    first_batch = next(batches)
    row_count = 0
    with replace_atomically(path) as temporary_path:
        writer: Any
        if suffix == ".parquet":
            writer = parquet.ParquetWriter(temporary_path, first_batch.schema)
        else:
            options = csv.WriteOptions(delimiter=SEPARATORS[suffix])
            writer = csv.CSVWriter(str(temporary_path), first_batch.schema, write_options=options)
        with writer:
            for batch in chain([first_batch], batches):
                writer.write_table(batch.cast(first_batch.schema))
                row_count += batch.num_rows
    return row_count


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Escape spreadsheet formulas in `table`, and format booleans as pandas does."""

    def escape_column(column: Any) -> Any:
        if pa.types.is_boolean(column.type):
            return pc.if_else(column, "True", "False")
        if is_text(column):
            return pc.replace_substring_regex(column, FORMULA_PATTERN, r"'\1")
        return column

    names = list(map(escape_formula, table.column_names))
    return pa.table(
        [escape_column(decode_arrow_column(column)) for column in table.columns], names=names
    )
