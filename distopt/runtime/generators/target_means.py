"""Target encoding and count encoding of single columns and of pairs of columns."""

from itertools import combinations
from typing import Any

import numpy as np

from ..documents import GeneratorEntry
from ..encoders.base import Floats
from .base import SELECTION_ROW_COUNT, FeatureGenerator, TrainingData

MAX_GROUPED_COLUMN_COUNT = 24  # the most important columns whose values repeat
MAX_CROSSED_COLUMN_COUNT = 7  # of those; they make 21 pairs
MAX_FEATURE_COUNT = 24  # a grouping gives a count, and a mean for each output
MIN_ROWS_PER_VALUE = 2.5  # on average, for a numeric column to be grouped
MIN_GROUP_COUNT = 6  # a tree separates fewer groups without help
PRIOR_WEIGHT = 3  # in rows; shrinks each group's mean toward the overall mean
MIN_GROUP_SIZE = 2  # the mean of one row would store its label
MAX_GROUP_COUNT = 20_000  # for each column or pair; the largest are kept
INNER_FOLD_COUNT = 10
KEY_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, and its bits are well mixed


class TargetMeans(FeatureGenerator):
    """Groups are keyed by a hash of their values, so one sorted array serves all groupings."""

    kind = "target_means"

    def __init__(self, entry: GeneratorEntry) -> None:
        super().__init__(entry)
        self._groupings = np.array(entry["groupings"], int).reshape(-1, 2)
        self._keys = np.array([*entry["keys"], np.iinfo(np.int64).max])
        self._statistics = np.array([*entry["statistics"], [0.0] * entry["width"]])

    @classmethod
    def is_applicable(cls, data: TrainingData) -> bool:
        return data.output_count < MAX_FEATURE_COUNT / 2 and bool(
            _list_groupings(data, data.unconstrained_features)
        )

    @classmethod
    def fit_entry(cls, data: TrainingData) -> GeneratorEntry:
        sample = data.sample_rows(6 * SELECTION_ROW_COUNT)
        width = data.output_count + 1
        groupings = _list_groupings(sample, data.ranked_features)
        candidates = _compute_out_of_fold_statistics(sample, groupings)
        selected = [
            groupings[index]
            for index in sample.select_best_candidates(
                candidates, MAX_FEATURE_COUNT // width, width
            )
        ]
        table: dict[int, list[float]] = {}
        for grouping in selected:
            keys, _, sums, min_size = _sum_by_fold(data, grouping, 0)
            totals = sums.sum(1)
            is_large = totals[:, 0] >= min_size
            table |= zip(
                keys[is_large].tolist(),
                _compute_statistics(totals[is_large], 0).tolist(),
                strict=True,
            )
        labels = ["&".join(data.names[index] for index in dict.fromkeys(pair)) for pair in selected]
        parts = ["count", *(f"mean_{output}" for output in range(data.output_count))]
        return {
            "names": [f"{part}({label})" for label in labels for part in parts],
            "sources": [[[left, 0.5], [right, 0.5]] for left, right in selected for _ in parts],
            "groupings": selected,
            "width": width,
            "keys": sorted(table),
            "statistics": [table[key] for key in sorted(table)],
        }

    def generate_features(self, matrix: Floats) -> Floats:
        keys = _hash_groups(matrix, self._groupings)
        indices = np.searchsorted(self._keys, keys)
        statistics = self._statistics[np.where(self._keys[indices] == keys, indices, -1)]
        return np.asarray(statistics.reshape(len(matrix), -1))

    def compute_training_features(self, data: TrainingData) -> Floats:
        """Return out-of-fold statistics, so that no row's mean includes its own label."""
        return _compute_out_of_fold_statistics(data, self.entry["groupings"])


def _list_groupings(data: TrainingData, columns: list[int]) -> list[list[int]]:
    """Return the pairs of column indices to group by. A single column is paired with itself."""
    distinct_counts: dict[int, int] = {}
    for column in columns:
        count = len(np.unique(data.matrix[:, column]))
        if column in data.categorical or 1 < count <= len(data.labels) / MIN_ROWS_PER_VALUE:
            distinct_counts[column] = count
        if len(distinct_counts) == MAX_GROUPED_COLUMN_COUNT:
            break
    single_columns = [
        [column, column] for column, count in distinct_counts.items() if count >= MIN_GROUP_COUNT
    ]
    return single_columns + list(
        map(list, combinations(list(distinct_counts)[:MAX_CROSSED_COLUMN_COUNT], 2))
    )


def _hash_groups(matrix: Floats, groupings: Any) -> Any:
    """Return each row's hash for each of `groupings`, in 53 bits, which JSON readers preserve."""
    # One bit pattern for the two zeros, and one for the many NaNs.
    values = np.ascontiguousarray(matrix[:, groupings]) + np.float64(0)
    bits = np.fmin(values, np.inf).view(np.uint64)
    mixed = ((bits ^ (bits >> 32)) + groupings.astype(np.uint64)) * KEY_MULTIPLIER
    mixed ^= mixed >> 29
    return ((mixed[..., 0] * KEY_MULTIPLIER + mixed[..., 1]) >> 11).view(np.int64)


def _assign_inner_folds(data: TrainingData) -> Any:
    """Assign folds by a hash of the row, so that a duplicate row cannot leak its label."""
    keys = (
        _hash_groups(data.matrix, np.array([[index, index]]))
        for index in data.unconstrained_features[:MAX_GROUPED_COLUMN_COUNT]
    )
    return np.asarray(sum(keys))[:, 0] % INNER_FOLD_COUNT


def _sum_by_fold(data: TrainingData, grouping: list[int], folds: Any) -> tuple[Any, Any, Any, int]:
    """Return the group keys, each row's group, the sums by group and fold, and the minimum size."""
    keys = _hash_groups(data.matrix, np.array([grouping]))[:, 0]
    keys, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    weights = data.row_weights[:, 0]
    if data.offsets is not None:  # a row with more exposure has more weight
        curvature = data.link.compute_curvature(data.link.compute_mean(data.offsets))
        weights = weights * curvature / curvature.mean()
    summands = [np.ones(len(groups)), weights, *data.residuals.T]
    sums = [
        np.bincount(groups * INNER_FOLD_COUNT + folds, values, len(keys) * INNER_FOLD_COUNT)
        for values in summands
    ]
    min_size = max(MIN_GROUP_SIZE, np.sort(sizes)[:-MAX_GROUP_COUNT].max(initial=0) + 1)
    return keys, groups, np.stack(sums, -1).reshape(len(keys), INNER_FOLD_COUNT, -1), min_size


def _compute_statistics(sums: Floats, min_size: int) -> Floats:
    """Return each group's row count and smoothed means, or zeros below `min_size` rows."""
    means = (sums[:, 2:] / (sums[:, 1:2] + PRIOR_WEIGHT)).round(3)
    is_large = sums[:, :1] >= min_size
    return np.asarray(np.column_stack([sums[:, 0], means]) * is_large)


def _compute_out_of_fold_statistics(data: TrainingData, groupings: list[list[int]]) -> Floats:
    folds = _assign_inner_folds(data)
    blocks = [np.empty((len(data.labels), 0))]
    for grouping in groupings:
        _, groups, sums, min_size = _sum_by_fold(data, grouping, folds)
        totals = sums.sum(1)[groups]
        statistics = _compute_statistics(totals - sums[groups, folds], min_size)
        statistics[:, 0] = np.where(totals[:, 0] > min_size, totals[:, 0] - 1, 0)
        blocks.append(statistics)
    return np.hstack(blocks)
