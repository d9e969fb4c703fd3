"""Read a table for prediction, in batches, with the training schema. Row order is preserved."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from distopt.data.array_files import Matrix
from distopt.data.arrays import Array
from distopt.data.imputation import fill_sparse_features
from distopt.data.non_data_rows import (
    describe_non_data_rows,
    find_empty_rows,
    find_non_data_rows,
    nullify_rows,
)
from distopt.data.readers import open_source
from distopt.data.schema import Schema, find_columns
from distopt.data.source import ReadOptions, make_no_rows_error
from distopt.data.sparse import SparseTable
from distopt.errors import format_names
from distopt.runtime.encoders.base import Conventions, describe_unseen_values


def read_prediction_batches(
    data: Any,
    options: ReadOptions,
    schema: Schema,
    passthrough_names: Sequence[str],
    notes: list[str],
) -> Iterator[tuple[Matrix, Array | None, pa.Table]]:
    """Yield the features, offsets and `passthrough_names` columns of each batch of `data`."""
    expected = [column.name for column in (*schema.columns, *schema.offsets)]
    na = [*schema.na, *options.na]
    options = replace(options, na=na, expected_columns=expected, training_layout=schema.source)
    source = open_source(data, options)
    source.names = _infer_positional_names(schema, source.names) or source.names
    passthrough_names = find_columns(passthrough_names, source.names)
    sparse = source.sparse
    non_feature_names = {*passthrough_names, *(column.name for column in schema.offsets)}
    if schema.is_sparse and sparse and non_feature_names <= sparse.extra_columns.keys():
        yield from _read_sparse_batches(sparse, schema, passthrough_names, Conventions(na), notes)
        return
    batches = source.iter_batches()
    if (first_batch := next(batches, None)) is None:
        raise make_no_rows_error(source.label)
    conventions = options.infer_conventions(first_batch)
    unseen: dict[str, Counter[str]] = {}
    all_batches = chain([first_batch], batches)
    missing_offset_count = 0
    pairs = (
        _strip_footer(all_batches, schema, conventions, notes)
        if source.may_have_non_data_rows
        else ((batch, batch) for batch in all_batches)
    )
    for batch, original_batch in pairs:
        offsets = schema.read_offsets(batch, conventions)
        if offsets is not None:
            missing_offset_count += int(np.isnan(offsets).any(1).sum())
        yield (
            schema.encode(batch, conventions, unseen),
            offsets,
            original_batch.select(passthrough_names),
        )
    notes += source.notes
    notes += [describe_unseen_values(name, counts) for name, counts in unseen.items()]
    if missing_offset_count:
        names = format_names(column.name for column in schema.offsets)
        notes.append(
            f"{missing_offset_count:,} rows have no value in {names}, and so no prediction."
        )


def _read_sparse_batches(
    table: SparseTable,
    schema: Schema,
    passthrough_names: list[str],
    conventions: Conventions,
    notes: list[str],
) -> Iterator[tuple[Matrix, Array | None, pa.Table]]:
    """Yield batches that are small enough to be made dense, which `explain` requires."""
    if not len(table):
        raise make_no_rows_error("The table")
    features = table.select_columns(schema.feature_names)
    extra_columns = pa.table(table.extra_columns)
    fill_counts = fill_sparse_features(schema, features)
    notes += [describe_unseen_values(name, counts) for name, counts in fill_counts.items()]
    for row_slice in table.iter_row_slices():
        offsets = schema.read_offsets(extra_columns[row_slice], conventions)
        yield features[row_slice], offsets, extra_columns[row_slice].select(passthrough_names)


def _strip_footer(
    batches: Iterator[pa.Table], schema: Schema, conventions: Conventions, notes: list[str]
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield each batch twice: with non-data rows blanked, and unchanged.

    Rows after the last data row are dropped, unless the table has no data row.
    """
    categories = {str(label) for column in schema.columns for label in column.categories}
    pending: list[tuple[pa.Table, pa.Table]] = []  # empty rows, yielded only if data follows
    labels_by_row: dict[int, str] = {}
    start = 0
    has_data = False
    for batch in batches:
        non_data_rows = find_non_data_rows(batch, conventions, categories)
        labels_by_row |= {start + index: label for index, label in non_data_rows.items()}
        start += len(batch)
        blanked = nullify_rows(batch, non_data_rows)
        end = np.delete(np.arange(len(batch)), find_empty_rows(blanked)).max(initial=-1) + 1
        if end:
            yield from pending
            yield blanked[:end], batch[:end]
            pending = []
            has_data = True
        if end < len(batch):
            pending.append((blanked[end:], batch[end:]))
    if labels_by_row:
        notes.append(f"Treated as empty rows: {describe_non_data_rows(labels_by_row)}.")
    if not has_data:
        yield from pending
    elif pending:
        empty_count = sum(len(batch) for batch, _ in pending)
        notes.append(f"Left out {empty_count:,} empty rows below the data.")


def _infer_positional_names(schema: Schema, source_names: list[str]) -> list[str] | None:
    """Return the training column names for a headerless table of the same width, or None."""
    names = schema.source["names"]
    if names[:1] != ["0"] or source_names != list(map(str, range(len(source_names)))):
        return None
    names_without_target = [name for name in names if name != schema.target.name]
    for candidate in (names, names_without_target):
        if len(candidate) == len(source_names):
            return candidate
    return None
