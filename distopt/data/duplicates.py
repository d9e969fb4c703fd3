"""Find duplicate rows, such as those produced by joins, repeated exports and resampling.

Scoring a model on a duplicate of a training row rewards memorization. In a low-cardinality table,
however, rows are equal by chance, and new rows will be too. Those do not count as duplicates.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from distopt.data.array_files import Matrix, is_sparse
from distopt.data.arrays import Array, Rows, make_row_indices
from distopt.data.scratch import iter_columns, iter_row_blocks

PROBE_COLUMN_COUNT = 8  # usually enough to prove that all rows are distinct
CHANCE_MARGIN = 10  # multiplies the expected chance matches; large, as columns are correlated
LOW_CARDINALITY_ROW_COUNT = 100  # fewer distinct rows, each frequent, enumerate the possible cases
MAX_DOMINANT_ROW_COUNT = 4  # distinct rows, such as all zeros, that may be far more frequent
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, and its bits are well mixed


def find_originals(tables: Sequence[Rows]) -> Array:
    """Return the index of each row's first duplicate, or its own, in the concatenated `tables`.

    Rows are compared by features and label. Queries are compared as a whole.
    """

    def hash_features(columns: range) -> Array:
        return np.concatenate([_hash_matrix(table.features, columns) for table in tables])

    return _find_originals(tables, tables[0].features.shape[1], hash_features)


def find_originals_in_columns(tables: Sequence[Rows], columns: Sequence[list[Array]]) -> Array:
    """As `find_originals`, but compare `columns`, each of which has a matrix for each table."""
    return _find_originals(tables, len(columns), partial(_hash_columns, tables, columns))


def are_rows_distinct(tables: Sequence[Rows], columns: Sequence[list[Array]]) -> bool:
    """Return True if the labels and a few of `columns` show that no two rows are equal."""
    probe_hashes = _hash_columns(tables, columns, _select_probe_columns(len(columns)))
    return _are_distinct(_hash_labels(tables) + probe_hashes)


def hash_rows(matrix: Array) -> Array:
    return _hash_matrix(matrix, range(matrix.shape[1]))


def _hash_labels(tables: Sequence[Rows]) -> Array:
    return np.concatenate([hash_rows(table.labels[:, None]) for table in tables])


def _hash_columns(tables: Sequence[Rows], columns: Sequence[list[Array]], indices: range) -> Array:
    hashes = np.zeros(sum(map(len, tables)), np.uint64)
    for index in iter_columns(indices, len(hashes)):
        hashes += np.concatenate([hash_rows(matrix) for matrix in columns[index]])
        for block in iter_row_blocks(len(hashes)):
            hashes[block] = _mix_bits(hashes[block])
    return hashes


def _select_probe_columns(column_count: int) -> range:
    return range(0, column_count, max(1, column_count // PROBE_COLUMN_COUNT))


def _find_originals(
    tables: Sequence[Rows], column_count: int, hash_columns: Callable[[range], Array]
) -> Array:
    labels = _hash_labels(tables)
    if _are_distinct(labels + hash_columns(_select_probe_columns(column_count))):
        return make_row_indices(len(labels))
    middle = (column_count + 1) // 2
    left, right = hash_columns(range(middle)), hash_columns(range(middle, column_count))
    if tables[0].queries is None:
        return _match_hashes(left, right, labels)
    sizes = np.concatenate([np.asarray(table.query_sizes) for table in tables])
    starts = np.cumsum(sizes) - sizes
    first_queries = _match_hashes(
        *(np.add.reduceat(part, starts) for part in (left, right, labels))
    )
    return np.asarray(
        make_row_indices(len(labels)) + np.repeat(starts[first_queries] - starts, sizes)
    )


def _match_hashes(left: Array, right: Array, labels: Array) -> Array:
    """Return each row's first duplicate, ignoring matches that chance explains.

    `left` and `right` hash the two halves of the features, and `labels` hashes the label.
    """
    originals = _find_first_occurrences(_mix_bits(_mix_bits(left) + right) + labels)
    row_indices = make_row_indices(len(labels))
    distinct_indices = row_indices[originals == row_indices]
    distinct_count = len(distinct_indices)
    repeat_count = len(row_indices) - distinct_count
    if not repeat_count or distinct_count <= MAX_DOMINANT_ROW_COUNT:
        return row_indices
    if distinct_count < min(LOW_CARDINALITY_ROW_COUNT, repeat_count / CHANCE_MARGIN):
        return row_indices

    # The expected number of matches if the two halves of a row were independent.
    left_fractions = _compute_match_fractions(left[distinct_indices])
    right_fractions = _compute_match_fractions((_mix_bits(right) + labels)[distinct_indices])
    expected_match_count = len(row_indices) * left_fractions @ right_fractions
    if repeat_count <= CHANCE_MARGIN * expected_match_count / 2:  # a pair is one repeat
        return row_indices

    # Features that recur by chance also recur with other labels. Duplicates never do.
    feature_hashes = np.sort((_mix_bits(left) + right)[distinct_indices])
    conflict_count = np.count_nonzero(_is_equal_to_previous(feature_hashes))
    agreement = _compute_match_fractions(labels[distinct_indices]).mean()
    counts = np.bincount(originals)
    if (counts > 1).sum() * (1 - agreement) < CHANCE_MARGIN * conflict_count * agreement:
        return row_indices
    is_dominant = counts > CHANCE_MARGIN * np.sort(counts)[-MAX_DOMINANT_ROW_COUNT - 1]
    return np.where(is_dominant[originals], row_indices, originals)


def _compute_match_fractions(hashes: Array) -> Array:
    """Return, for each hash, the fraction of the other `hashes` that equal it."""
    first_indices = _find_first_occurrences(hashes)
    return np.asarray((np.bincount(first_indices)[first_indices] - 1) / (len(hashes) - 1))


def _find_first_occurrences(hashes: Array) -> Array:
    """Return the index of each hash's first occurrence, in far less memory than `np.unique`."""
    order = np.argsort(hashes).astype(np.int32)
    is_run_start = ~_is_equal_to_previous(hashes[order])
    run_minima = np.minimum.reduceat(order, np.flatnonzero(is_run_start))
    first_indices = np.empty_like(order)
    first_indices[order] = run_minima[np.cumsum(is_run_start, dtype=np.int32) - 1]
    return first_indices


def _are_distinct(hashes: Array) -> bool:
    hashes.sort()
    return not _is_equal_to_previous(hashes).any()


def _is_equal_to_previous(values: Array) -> Array:
    return np.append(False, values[1:] == values[:-1])


def _hash_matrix(matrix: Matrix, columns: range) -> Array:
    """Return one hash for each row of `matrix`, over `columns`."""
    if is_sparse(matrix):
        part = matrix[:, columns.start : columns.stop : columns.step]
        part.eliminate_zeros()
        sums = np.cumsum(
            _mix_bits(_mix_bits(_to_canonical_bits(part.data)) + part.indices.astype(np.uint64))
        )
        return np.asarray(np.diff(np.append(np.uint64(0), sums)[part.indptr]))
    hashes = np.zeros(len(matrix), np.uint64)
    for column in iter_columns(columns, len(matrix)):
        for block in iter_row_blocks(len(matrix)):
            hashes[block] = _mix_bits(hashes[block] + _to_canonical_bits(matrix[block, column]))
    return hashes


def _to_canonical_bits(values: Array) -> Array:
    """Return `values` as uint64, with one bit pattern for both zeros and one for all NaNs."""
    return np.asarray(np.fmin(values.astype(np.float64) + 0.0, np.inf)).view(np.uint64)


def _mix_bits(hashes: Array) -> Array:
    mixed: Array = hashes ^ (hashes >> np.uint64(32))
    mixed *= HASH_MULTIPLIER
    mixed ^= mixed >> np.uint64(29)
    return mixed
