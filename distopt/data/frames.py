"""Convert in-memory tables to Arrow, and handle the metadata that pandas saves with a table."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from distopt.data.array_files import is_sparse
from distopt.data.cells import decode_arrow_column
from distopt.data.source import Source, deduplicate_names
from distopt.data.sparse import SparseTable
from distopt.errors import InputError
from distopt.runtime.documents import FileLayout
from distopt.runtime.encoders.base import format_cell

# Arrow converts these kinds of Python object without loss. It would shift mixed time zones.
LOSSLESS_OBJECT_TYPES = (
    "string",
    "bytes",
    "floating",
    "integer",
    "mixed-integer-float",
    "boolean",
    "decimal",
)
COLLECT_CALL_BY_LIBRARY = {"dask": "compute()", "pyspark": "toPandas()"}


def open_frame(data: Any, expected: Collection[str]) -> Source:
    """Return a source for in-memory `data`. `expected` names the model's columns, if known."""
    table = _convert_to_table(data if is_sparse(data) else _wrap_single_row(data, expected))
    if isinstance(table, SparseTable):
        return Source.from_sparse("the table", table, {})
    return make_arrow_source("the table", table.schema, lambda: [table], {}, 0)


def make_arrow_source(
    label: str,
    schema: pa.Schema,
    read_batches: Callable[[], Iterable[pa.Table | pa.RecordBatch]],
    layout: FileLayout,
    row_count: int,
) -> Source:
    """Return a source of typed batches, read like the DataFrame that they were saved from."""
    saved_index_names = (schema.pandas_metadata or {}).get("index_columns", [])
    names = schema.names
    index_names = [
        name for name in names if name in saved_index_names or name.startswith("__index_level_")
    ]

    def convert_batch(batch: pa.Table | pa.RecordBatch) -> pa.Table:
        table = batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch])
        return pa.table(list(map(_normalize_column, table.columns)), names)

    return Source(
        label, names, lambda: map(convert_batch, read_batches()), layout, row_count, index_names
    )


def append_role_columns(
    data: Any, columns: dict[str, Any]
) -> tuple[pa.Table | SparseTable, dict[str, str]]:
    """Append `columns` to `data` by row order. Return the table and each role's column name."""
    table = _convert_to_table(data)
    names = {}
    for role, values in columns.items():
        values = values.toarray() if is_sparse(values) else values
        added = _convert_to_arrow(values.to_numpy() if hasattr(values, "to_numpy") else values)
        if added.shape != (len(table), 1):
            raise InputError(
                f"The {role} has shape {added.shape}. Give one value for each of "
                f"{len(table):,} rows."
            )
        if isinstance(table, SparseTable):
            names[role] = role
            table = replace(
                table,
                extra_columns=table.extra_columns | {role: _normalize_column(added.column(0))},
            )
        else:
            names[role] = deduplicate_names([*table.column_names, role])[-1]
            table = table.append_column(names[role], added.column(0))
    return table, names


def _convert_to_table(data: Any) -> pa.Table | SparseTable:
    if isinstance(data, SparseTable):
        return data
    return SparseTable.from_matrix(data) if is_sparse(data) else _convert_to_arrow(data)


def _normalize_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if "<pandas." in str(column.type):  # periods and intervals, which only pandas can format
        return _convert_series(column.to_pandas())
    if pa.types.is_nested(column.type) and "_view" in str(column.type):
        return pa.nulls(len(column), pa.list_(pa.null()))  # Arrow cannot select its rows
    return column if pa.types.is_dictionary(column.type) else decode_arrow_column(column)


def _wrap_single_row(data: Any, expected: Collection[str]) -> Any:
    """Return `data` as a one-row DataFrame if it is a single record, and otherwise unchanged."""
    import pandas as pd

    if isinstance(data, pd.Series):
        is_column = len(expected) == 1 and not set(expected) & set(map(str, data.index))
        is_column |= len(expected) == 1 and data.index.inferred_type == "integer"
        return data if is_column else pd.DataFrame([data.array], columns=data.index, dtype=object)
    if isinstance(data, Mapping) and not any(map(pd.api.types.is_list_like, data.values())):
        return pd.DataFrame([data], dtype=object)
    is_flat = isinstance(data, list | tuple | np.ndarray) and np.ndim(data[:1]) == 1 and len(data)
    if is_flat and len(expected) > 1 and not pd.api.types.is_list_like(data[0]):
        return pd.DataFrame([data], dtype=object)
    return data


def _convert_to_arrow(data: Any) -> pa.Table:
    import pandas as pd

    if isinstance(data, pa.Table):
        return data
    if data is None:
        raise InputError("No table was given. Name a file, or pass a DataFrame.")
    if collect_call := COLLECT_CALL_BY_LIBRARY.get(type(data).__module__.partition(".")[0]):
        raise InputError(
            f"This table is spread over a cluster. If it fits in memory, pass "
            f"table.{collect_call}. If not, write it as Parquet and give that path or URL, with "
            "sample=ROWS."
        )
    if type(data).__module__ == "polars.dataframe.frame":  # Arrow has no 128-bit integers
        data = data.cast(
            {name: str for name, data_type in data.schema.items() if "Int128" in str(data_type)}
        )
    try:
        if not isinstance(data, pd.DataFrame | pd.Series) and hasattr(data, "__arrow_c_stream__"):
            return pa.table(data)
        frame = pd.DataFrame(data)
        columns = [_convert_series(series) for _, series in frame.items()]
    except (ValueError, TypeError) as error:
        raise InputError(f"The data is not a table ({error}). Pass a DataFrame.") from None
    return pa.table(columns, names=[str(name) for name in frame.columns])


def _convert_series(series: Any) -> pa.Array | pa.ChunkedArray:
    import pandas as pd

    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        categories = pd.Series(series.cat.categories)
        values = pa.chunked_array(_convert_series(categories)).combine_chunks()
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), values)
    if isinstance(series.dtype, pd.SparseDtype):
        series = pd.Series(series.to_numpy())
    is_convertible = not isinstance(series.dtype, pd.PeriodDtype | pd.IntervalDtype)
    if series.dtype == object and pd.api.types.infer_dtype(series) not in LOSSLESS_OBJECT_TYPES:
        is_convertible = any(map(pd.api.types.is_list_like, series.dropna()[:1]))
    if is_convertible:
        try:
            return pa.array(series, from_pandas=True)
        except pa.ArrowException, OverflowError, TypeError:
            pass
    # Convert any other value to the text that a CSV file would hold.
    pairs = zip(series.array, series.isna(), strict=True)
    return pa.array(
        [None if is_missing else format_cell(value) for value, is_missing in pairs], pa.string()
    )


def register_pandas_types() -> None:
    """Register pandas' Arrow extension types. Without them, Arrow reads periods as integers."""
    import pandas as pd

    pa.array(pd.arrays.IntervalArray.from_breaks([0, 1]))
