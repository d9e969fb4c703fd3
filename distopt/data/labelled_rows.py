"""Select the rows to train or score on, and read their labels, weights and offsets."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from distopt.data.arrays import Array, Rows, make_row_indices
from distopt.data.location import Location, format_location
from distopt.data.non_data_rows import (
    describe_non_data_rows,
    find_empty_rows,
    find_non_data_rows,
    get_row_strings,
    nullify_rows,
)
from distopt.data.readers import open_source
from distopt.data.schema import Schema, find_columns, parse_column_as
from distopt.data.scratch import take_rows
from distopt.data.source import ReadOptions, Source
from distopt.data.split_constraints import read_queries, read_weights
from distopt.errors import InputError, format_names
from distopt.runtime.documents import SourceDict
from distopt.runtime.encoders.base import Conventions, normalize_column_name
from distopt.runtime.non_data_rows import compute_checksum

MIN_TRAINING_ROW_COUNT = 20  # fewer cannot be validated
QUERY_SHUFFLE_SEED = 0


@dataclass(frozen=True)
class LabelledTable:
    """A labelled table that was encoded with a training schema."""

    source: Source
    raw: pa.Table
    """The cells of `rows`."""
    conventions: Conventions
    rows: Rows
    non_data_rows: dict[int, list[str]]
    new_categories: dict[str, Counter[str]]


def read_raw_table(
    source: Source, options: ReadOptions, categorical_names: list[str], notes: list[str]
) -> tuple[pa.Table, Conventions, dict[int, list[str]]]:
    """Return the table with non-data rows blanked, its conventions, and those rows' cells."""
    raw, conventions = source.read_table(options, categorical_names)
    notes += source.notes
    if empty_count := len(find_empty_rows(raw)):
        notes.append(f"Left out {empty_count:,} empty rows.")
    if non_data_rows := find_non_data_rows(raw, conventions):
        notes.append(f"Left out {describe_non_data_rows(non_data_rows)}.")
    non_data_cells = {index: get_row_strings(raw, [index])[0] for index in non_data_rows}
    return nullify_rows(raw, non_data_rows), conventions, non_data_cells


def select_labelled_rows(
    raw: pa.Table, labels: Array, query: str | None, conventions: Conventions, notes: list[str]
) -> tuple[Array, Array | None]:
    """Return the indices of the labelled rows, grouped by query, and their query numbers."""
    indices = make_row_indices(len(labels))[~np.isnan(labels)]
    if unlabelled_count := raw.num_rows - len(find_empty_rows(raw)) - len(indices):
        notes.append(f"Left out {unlabelled_count:,} rows with no target.")
    if query is None:
        return indices, None
    queries = read_queries(raw.select([query]).take(indices), query, conventions)
    order = argsort_queries(queries)
    return indices[order], queries[order]


def argsort_queries(queries: Array) -> Array:
    """Return the row indices that sort `queries`, in a seeded random order within each query.

    The rows are shuffled because LightGBM's ranking objectives break ties by row order.
    """
    return np.lexsort((np.random.default_rng(QUERY_SHUFFLE_SEED).random(len(queries)), queries))


def read_training_offsets(schema: Schema, raw: pa.Table, conventions: Conventions) -> Array | None:
    """Return the sum of each row's offsets, or None if `schema` has none."""
    if (offsets := schema.read_offsets(raw, conventions)) is None:
        return None
    if invalid_count := np.count_nonzero(~np.isfinite(offsets).all(1)):
        names = format_names(column.name for column in schema.offsets)
        raise InputError(
            f"{invalid_count:,} rows have no usable value in {names}. "
            "Each needs a number, and an exposure must be above 0. Correct or remove those rows."
        )
    return np.asarray(offsets.sum(1))


def build_source_layout(
    data: Any, source: Source, names: list[str], target: str, non_data_rows: dict[int, list[str]]
) -> SourceDict:
    """Return the entries of `Schema.source` that train.py needs to read the file again."""
    layout = cast(SourceDict, source.layout.copy())
    if isinstance(data, str | Location):
        layout["path"] = format_location(data)
    layout["names"] = names
    layout["left_out"] = [
        [index, compute_checksum(cells[names.index(target)])]
        for index, cells in non_data_rows.items()
    ]
    layout["query_shuffle_seed"] = QUERY_SHUFFLE_SEED
    return layout


def build_labelled_read_options(options: ReadOptions, schema: Schema) -> ReadOptions:
    """Return `options` for a labelled table that should match the training table."""
    expected = [column.name for column in (schema.target, *schema.columns)]
    return replace(options, expected_columns=expected, training_layout=schema.source)


def read_labelled_table(
    data: Any, options: ReadOptions, schema: Schema, notes: list[str]
) -> LabelledTable:
    """Read and encode a validation, test or retraining table with the training `schema`."""
    columns = [schema.target, *schema.columns]
    options = build_labelled_read_options(options, schema)
    source = open_source(data, options)
    categorical_names = [column.name for column in columns if column.kind == "category"]
    sparse = source.sparse if schema.is_sparse else None
    dense_source = source.select_dense_columns() if sparse else source
    raw, conventions, non_data_rows = read_raw_table(
        dense_source, options, categorical_names, notes
    )
    try:
        (target,) = find_columns([schema.target.name], raw.column_names)
        if query := schema.source["query"]:
            (query,) = find_columns([query], raw.column_names)
        labels, unseen_classes = parse_column_as(schema.target, raw[target], conventions)
        if unseen_classes or np.isinf(labels).any() or np.isnan(labels).all():
            raise InputError(
                f"Its target has {format_names(unseen_classes) or 'infinite or no values'}, unlike "
                "the training table's. Correct or remove those rows."
            )
        indices, queries = select_labelled_rows(raw, labels, query, conventions, notes)
        raw = take_rows(raw, indices)
        if weight := schema.source["weight"]:
            weight = {normalize_column_name(name): name for name in source.names}.get(
                normalize_column_name(weight)
            )
        new_categories: dict[str, Counter[str]] = {}
        if sparse:
            features = sparse.select_columns(schema.feature_names)[indices]
        else:
            features = schema.encode(raw, conventions, new_categories)
        rows = Rows(
            features,
            labels[indices],
            read_weights(raw, weight, conventions),
            queries,
            offsets=read_training_offsets(schema, raw, conventions),
        )
    except InputError as error:
        raise InputError(f"In {source.label}: {error}") from None
    return LabelledTable(source, raw, conventions, rows, non_data_rows, new_categories)
