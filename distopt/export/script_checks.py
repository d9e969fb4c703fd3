"""Decide whether plain pandas would read a table into the rows that a job trains on.

This runs when a job is submitted, so it uses the cells that are already in memory and does not
import pandas. It errs towards False, which only makes the printed script longer.
"""

import csv
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from distopt.data.arrays import Array, Rows
from distopt.data.compression import read_head
from distopt.data.schema import Column, Schema
from distopt.runtime.checksum import compute_rows_checksum
from distopt.runtime.documents import Label, SourceDict
from distopt.runtime.part_files import is_spark_part

MAX_VERIFIED_CELL_COUNT = 1_000_000  # of a larger table, only the first rows are verified
MISSING_MARKERS = ["", "?", "NA", "N/A", "NaN", "nan", "null", "NULL"]
BOOLEAN_TEXTS = ["True", "TRUE", "true", "False", "FALSE", "false"]
PANDAS_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz")
NON_TEXT_PATTERN = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?|true|false|\d{4}-\d\d-\d\d.*", re.I)


@dataclass(frozen=True)
class _PandasView:
    """What the script's pandas reader makes of a table."""

    names: list[str]
    is_csv: bool = False
    parses_text: bool = False
    """True if the reader turns text into numbers and missing values."""
    strips_padding: bool = False


def add_script_checks(
    schema: Schema, data: Any, raw: pa.Table, rows: Rows, total_row_count: int, is_sample: bool
) -> Schema:
    """Return `schema` with `is_plain` and `checksum` in its `source`.

    `raw` holds the cells of `rows`, and `total_row_count` counts all the rows of `data`, with or
    without a target. `checksum` lets train.py and the printed script notice other rows.
    """
    # The cells of dropped rows are gone, and could change the types that pandas infers.
    has_dropped_rows = not is_sample and len(rows) < total_row_count
    checks: SourceDict = {
        "is_plain": not has_dropped_rows and _is_plain_table(schema, data, raw, rows)
    }
    if not is_sample:
        checks["checksum"] = compute_rows_checksum(
            rows.features, rows.labels, rows.weights, rows.offsets
        )
    return replace(schema, source=schema.source | checks)


def _is_plain_table(schema: Schema, data: Any, raw: pa.Table, rows: Rows) -> bool:
    if schema.is_sparse or schema.offsets or schema.source.get("left_out"):
        return False
    if any(column.kind not in ("number", "category") for column in schema.columns):
        return False
    if any(column.categories != sorted(column.categories) for column in schema.columns):
        return False  # pandas numbers categories in sorted order
    expected = [(column, rows.features[:, index]) for index, column in enumerate(schema.columns)]
    expected.append((schema.target, rows.labels))
    if rows.weights is not None and (weight_name := schema.source["weight"]):
        expected.append((Column(name=weight_name, kind="number"), rows.weights))

    row_limit = MAX_VERIFIED_CELL_COUNT // len(expected) + 1
    try:
        view = _inspect_source(schema, data)
        if view is None or not {column.name for column, _ in expected} <= set(view.names):
            return False
        if rows.queries is not None:
            query_name = schema.source["query"]
            query_ids = _parse_missing(raw[query_name], view, schema)
            if query_name not in view.names or query_ids.null_count:
                return False
            if len(pc.unique(query_ids)) != len(np.unique(rows.queries)):
                return False
        return all(
            _matches_column(raw[column.name][:row_limit], column, values[:row_limit], view, schema)
            for column, values in expected
        )
    except OSError, ValueError, pa.ArrowException:
        return False


def _inspect_source(schema: Schema, data: Any) -> _PandasView | None:
    """Read at most the header of `data`. Return None if the script has no pandas reader for it."""
    source = schema.source
    if "path" not in source:
        is_pandas = type(data).__module__.startswith("pandas")
        return _PandasView(list(data.columns) if is_pandas else source["names"])
    path = Path(source["path"])
    if not path.is_file():
        return None
    match source.get("format"):
        case "csv":
            return _inspect_csv(path, schema)
        case "excel":
            return _PandasView(source["names"], parses_text=True)
        case "jsonl" if (head := _read_text_head(path, "utf-8")) is not None:
            return _PandasView(list(json.loads(head.partition("\n")[0])))
        case "parquet":
            from pyarrow import parquet

            return _inspect_arrow_schema(parquet.read_schema(path))
        case "feather":
            with pa.ipc.open_file(path) as reader:
                return _inspect_arrow_schema(reader.schema)
    return None


def _inspect_arrow_schema(arrow_schema: pa.Schema) -> _PandasView:
    index_names = (arrow_schema.pandas_metadata or {}).get("index_columns", [])
    return _PandasView([name for name in arrow_schema.names if name not in index_names])


def _inspect_csv(path: Path, schema: Schema) -> _PandasView | None:
    source = schema.source
    names = source["names"]
    head = _read_text_head(path, source["encoding"] or "utf-8")
    if head is None or is_spark_part(path.name) or any("\n" in name for name in names):
        return None
    if source["skip"] == 1:  # otherwise the script passes the names to pandas
        lines = io.StringIO(head, newline=None)
        header = next(csv.reader(lines, delimiter=source["sep"], skipinitialspace=True))
        names = [name or f"Unnamed: {index}" for index, name in enumerate(header)]
    # pandas keeps padding inside quotes, and a parsed cell no longer shows whether it was quoted.
    return _PandasView(names, is_csv=True, parses_text=True, strips_padding='"' not in head)


def _read_text_head(path: Path, encoding: str) -> str | None:
    """Return the start of a file's text, or None if pandas would not decompress the file."""
    head, _ = read_head(path)
    if path.suffix not in PANDAS_COMPRESSION_SUFFIXES:
        with path.open("rb") as file:
            if file.read(len(head)) != head:
                return None
    return head.decode(encoding, "ignore").removeprefix("\ufeff")


def _matches_column(
    cells: pa.ChunkedArray, column: Column, values: Array, view: _PandasView, schema: Schema
) -> bool:
    """Return True if pandas reads `cells` as `values`, which are numbers or category codes."""
    cells = _parse_missing(cells, view, schema)
    if column.categories:
        is_missing = np.isnan(values)
        codes = pa.array(np.where(is_missing, 0, values).astype(np.int64), mask=is_missing)
        labels = pa.array(column.categories).take(codes)
        if pa.types.is_string(labels.type):
            is_equal = _is_text(cells) and cells.cast(pa.string()).equals(
                pa.chunked_array([labels])
            )
            return is_equal and _is_read_as_text(column.categories, view)
        values = labels.cast(pa.float64()).to_numpy(zero_copy_only=False)
    numbers = _parse_numbers(cells, view, schema.source.get("decimal"))
    if numbers is None:
        return False
    with np.errstate(over="ignore"):
        return np.array_equal(numbers.astype(values.dtype), values, equal_nan=True)


def _parse_missing(cells: pa.ChunkedArray, view: _PandasView, schema: Schema) -> pa.ChunkedArray:
    """Apply the options `skipinitialspace` and `na_values` of the script's reader to `cells`."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if not (view.parses_text and _is_text(cells)):
        return cells
    if view.strips_padding:
        cells = pc.utf8_ltrim(cells, " ")
    markers = pa.array([*MISSING_MARKERS, *schema.na], cells.type)
    return pc.if_else(pc.is_in(cells, markers), pa.scalar(None, cells.type), cells)


def _parse_numbers(cells: pa.ChunkedArray, view: _PandasView, decimal: str | None) -> Array | None:
    """Return `cells` as floats. Raise ArrowInvalid for text that is not a plain number."""
    if _is_text(cells):
        if not view.parses_text:
            return None
        if pc.all(pc.is_in(cells.drop_null(), pa.array(BOOLEAN_TEXTS, cells.type))).as_py():
            cells = cells.cast(pa.bool_())
        elif decimal == ",":
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            cells = pc.replace_substring(cells, ",", ".")
    elif pa.types.is_temporal(cells.type):
        return None
    return np.asarray(cells.cast(pa.float64()).to_numpy())


def _is_read_as_text(labels: list[Label], view: _PandasView) -> bool:
    """Return True if pandas has every one of `labels` as a string.

    `read_csv` infers one type for a column. In other sources each cell can have its own.
    """
    matches = [NON_TEXT_PATTERN.fullmatch(str(label)) for label in labels]
    return not all(matches) if view.is_csv else not any(matches)


def _is_text(cells: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))
