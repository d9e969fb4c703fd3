"""Choose fill values for the columns that had no missing value in training.

LightGBM learns no rule for such a value. It would score a missing number as 0, and a missing
category as one that no split lists, which in a column of two categories is the rarer.
"""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from distopt.data.array_files import Matrix
from distopt.data.arrays import Array
from distopt.data.schema import Column, Schema
from distopt.data.scratch import iter_columns
from distopt.data.sparse import SparseTable
from distopt.runtime.encoders.base import BLANK
from distopt.runtime.sparse_imputation import fill_sparse_blanks

MEDIAN_SAMPLE_ROWS = 100_000


def learn_fill_values(schema: Schema, features: Matrix) -> Schema:
    """Return `schema` with `fill_values` learned from the training matrix `features`."""
    if schema.is_sparse:
        return _learn_sparse_fill_values(schema, features)
    columns = []
    start = 0
    for column in iter_columns(schema.columns, len(features)):
        stop = start + len(column.feature_names)
        fill_values = _compute_fill_values(column, features[:, start:stop])
        columns.append(replace(column, fill_values=fill_values))
        start = stop
    return replace(schema, columns=columns)


def clear_fill_values(schema: Schema) -> Schema:
    """Return `schema` without fill values, for a new training table that keeps its NaNs."""
    return replace(schema, columns=[replace(column, fill_values=[]) for column in schema.columns])


def fill_sparse_features(schema: Schema, features: Matrix) -> dict[str, Counter[str]]:
    """Fill the NaNs of the csr_matrix `features` in place; count them as `Schema.encode` does."""
    counts = fill_sparse_blanks(features, [column.fill_values for column in schema.columns])
    return {schema.columns[index].name: Counter({BLANK: count}) for index, count in counts.items()}


def _learn_sparse_fill_values(schema: Schema, features: Matrix) -> Schema:
    """Learn fill values for the mostly nonzero columns. Any other has a median of 0."""
    features = SparseTable.from_matrix(features).matrix
    stored_counts = np.bincount(features.indices, minlength=features.shape[1])
    indices = np.flatnonzero(2 * stored_counts >= features.shape[0])
    columns = list(schema.columns)
    mostly_nonzero = features[:, indices].tocsc()
    for selected_index, index in enumerate(indices):
        fill_values = _compute_fill_values(
            columns[index], mostly_nonzero[:, selected_index].toarray()
        )
        columns[index] = replace(columns[index], fill_values=fill_values)
    return replace(schema, columns=columns)


def _compute_fill_values(column: Column, features: Array) -> list[float]:
    """Return each feature's median, or the category that at least half of the rows have."""
    if column.kind == "text" or np.isnan(features).any():
        return []
    if column.kind == "category":
        counts = np.bincount(features[:, 0].astype(np.int32))
        return [float(counts.argmax())] if 2 * counts.max() >= len(features) else []
    sample = features
    if len(features) > MEDIAN_SAMPLE_ROWS:
        sample = features[np.random.default_rng(0).integers(len(features), size=MEDIAN_SAMPLE_ROWS)]
    middle = len(sample) // 2
    medians = np.partition(sample, middle, axis=0)[middle]
    # JSON cannot hold an infinite median.
    return [float(value) for value in np.nan_to_num(medians)]
