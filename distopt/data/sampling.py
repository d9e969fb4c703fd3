"""Draw the rows for `--sample` from a stream of batches, in memory proportional to the sample.

This is stratified reservoir sampling. Every row gets a random priority, which the rows of a group
share. The sample is the rows of lowest priority in each class, in source order.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distopt.data.arrays import Array
from distopt.data.cells import decode_arrow_column
from distopt.data.non_data_rows import describe_non_data_rows, find_non_data_rows, get_row_strings
from distopt.data.schema import convert_column_errors, infer_column
from distopt.data.source import ReadOptions, Source
from distopt.data.target import CLASSIFICATION_TYPES, MAX_CLASSES, MAX_INFERRED_CLASSES, TargetHints
from distopt.runtime.encoders.base import SAMPLE_ROW_COUNT, Conventions

MIN_CLASS_SIZE = 10  # rows or groups, so that each fold has some
# Class proportions are known only after the last batch. The reservoir holds enough extra rows for
# every class to fill its quota, with a margin of three standard deviations.
RESERVE_FRACTION = 0.2
RESERVE_ROWS_PER_CLASS = 300
CANDIDATE_DTYPE = np.dtype([("index", np.int64), ("priority", np.uint64), ("stratum", np.uint64)])


@dataclass(frozen=True)
class RowSample:
    source_row_indices: Array
    """Index of each sampled row in the source table."""
    source_row_count: int
    labelled_row_count: int


@dataclass
class _ScanStatistics:
    """Statistics of one pass over the source table."""

    row_count: int = 0
    labelled_count: int = 0
    non_data_rows: dict[int, list[str]] = field(default_factory=dict)
    sampled_indices: list[Array] = field(default_factory=list)


@dataclass
class RowSampler:
    size: int
    target: str
    hints: TargetHints
    group: str | None
    """The column of groups or queries."""
    seed: int
    _statistics: _ScanStatistics = field(default_factory=_ScanStatistics, init=False)

    def read_sample(
        self, source: Source, options: ReadOptions, categorical_names: list[str], notes: list[str]
    ) -> tuple[pa.Table, Conventions, dict[int, list[str]], RowSample]:
        """Return what `read_raw_table` does for the sampled rows only, and their source indices."""
        raw, conventions = source.read_table(options, categorical_names, self._draw_sample)
        notes += dict.fromkeys(source.notes)
        if self.group:  # second pass: the reservoir may have dropped part of a selected group
            group_hashes = np.unique(self._hash_column(raw, self.group))
            raw, conventions = source.read_table(
                options, categorical_names, lambda *table: self._filter_groups(group_hashes, *table)
            )
        statistics = self._statistics
        if non_data_rows := statistics.non_data_rows:
            notes.append(f"Left out {describe_non_data_rows(non_data_rows)}.")
        unlabelled_count = statistics.row_count - statistics.labelled_count - len(non_data_rows)
        if unlabelled_count:
            notes.append(f"Left out {unlabelled_count:,} rows with no target.")
        sample = RowSample(
            np.concatenate(statistics.sampled_indices),
            statistics.row_count,
            statistics.labelled_count,
        )
        return raw, conventions, statistics.non_data_rows, sample

    def _draw_sample(self, batches: Iterable[pa.Table], conventions: Conventions) -> list[pa.Table]:
        generator = np.random.PCG64(self.seed)
        reservoir = _Reservoir(int(self.size * (1 + RESERVE_FRACTION)))
        class_sizes = Counter[int]()
        max_class_count = None
        for batch, indices in self._scan_labelled_rows(batches, conventions):
            if max_class_count is None and len(batch):
                max_class_count = self._get_max_class_count(batch, conventions)
            candidates = np.zeros(len(batch), CANDIDATE_DTYPE)
            candidates["index"] = indices
            candidates["priority"] = (
                self._hash_column(batch, self.group)
                if self.group
                else generator.random_raw(len(batch))
            )
            if max_class_count:
                candidates["stratum"] = self._hash_column(batch, self.target)
                classes, sizes = np.unique(candidates["stratum"], return_counts=True)
                class_sizes.update(dict(zip(classes.tolist(), sizes.tolist(), strict=True)))
                if len(class_sizes) > max_class_count:  # the target is continuous
                    max_class_count = 0
                    class_sizes.clear()
                    candidates["stratum"] = 0
                    reservoir.merge_strata()
            reservoir.add_batch(batch, candidates)

        strata = np.array(sorted(class_sizes) or [0], np.uint64)
        labelled_count = self._statistics.labelled_count
        sizes = np.array([class_sizes[stratum] or labelled_count for stratum in strata.tolist()])
        quotas = np.diff(
            np.cumsum(sizes) * min(self.size, labelled_count) // max(1, labelled_count), prepend=0
        )
        candidates = reservoir.candidates
        reservoir.filter_rows(
            _select_lowest_priority(
                candidates, quotas[np.searchsorted(strata, candidates["stratum"])]
            )
        )
        self._statistics.sampled_indices = [reservoir.candidates["index"]]
        return reservoir.tables

    def _filter_groups(
        self, group_hashes: Array, batches: Iterable[pa.Table], conventions: Conventions
    ) -> Iterator[pa.Table]:
        assert self.group is not None
        for batch, indices in self._scan_labelled_rows(batches, conventions):
            is_selected = np.isin(self._hash_column(batch, self.group), group_hashes)
            self._statistics.sampled_indices.append(indices[is_selected])
            yield batch.filter(is_selected)

    def _scan_labelled_rows(
        self, batches: Iterable[pa.Table], conventions: Conventions
    ) -> Iterator[tuple[pa.Table, Array]]:
        """Yield each batch's labelled data rows and their source indices. Reset the statistics."""
        statistics = self._statistics = _ScanStatistics()
        for batch in batches:
            is_labelled = ~batch[self.target].is_null(nan_is_null=True).to_numpy()
            for index in find_non_data_rows(batch, conventions):
                (cells,) = get_row_strings(batch, [index])
                statistics.non_data_rows[statistics.row_count + index] = cells
                is_labelled[index] = False
            indices = statistics.row_count + np.flatnonzero(is_labelled)
            statistics.row_count += len(batch)
            statistics.labelled_count += len(indices)
            yield batch if is_labelled.all() else batch.filter(is_labelled), indices

    def _get_max_class_count(self, first_batch: pa.Table, conventions: Conventions) -> int:
        """Return the maximum number of distinct values for the target to be treated as classes."""
        if self.hints.problem_type or self.hints.requires_classes:
            is_classification = self.hints.problem_type in (None, *CLASSIFICATION_TYPES)
            return MAX_CLASSES if is_classification else 0
        column, _ = infer_column(
            self.target, first_batch[self.target][:SAMPLE_ROW_COUNT], conventions
        )
        # Doubled to allow for missing-value markers and for spellings such as 1 and 1.0.
        return 2 * MAX_INFERRED_CLASSES if column.kind == "number" else MAX_CLASSES

    def _hash_column(self, table: pa.Table, name: str) -> Array:
        """Return a seeded hash of each cell of column `name`, independent of its storage type."""
        from pandas.util import hash_array

        with convert_column_errors(name):
            texts = decode_arrow_column(table[name]).cast(pa.large_string()).fill_null("")
        encoded = pc.utf8_lower(pc.utf8_trim_whitespace(texts)).combine_chunks().dictionary_encode()
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
        hashes = hash_array(distinct, hash_key=f"{self.seed:016}", categorize=False)
        return np.asarray(hashes[encoded.indices.to_numpy()])


class _Reservoir:
    """The candidate rows: the `size` of lowest priority, plus a reserve for each class."""

    def __init__(self, size: int) -> None:
        self.tables: list[pa.Table] = []
        self._candidates: list[Array] = []
        self._size = size
        self._compaction_threshold = size
        self._highest_priority = np.uint64(np.iinfo(np.uint64).max)

    @property
    def candidates(self) -> Array:
        return np.concatenate(self._candidates)

    def add_batch(self, table: pa.Table, candidates: Array) -> None:
        is_needed = self._select_needed(candidates)
        self.tables.append(table.filter(is_needed))
        self._candidates.append(candidates[is_needed])
        if sum(map(len, self._candidates)) > self._compaction_threshold:
            candidates = self.candidates
            self._highest_priority = np.partition(candidates["priority"], self._size)[self._size]
            is_needed = self._select_needed(candidates)
            self.filter_rows(is_needed)
            self._compaction_threshold = int(
                max(self._size, is_needed.sum()) * (1 + RESERVE_FRACTION)
            )

    def filter_rows(self, mask: Array) -> None:
        ends = np.cumsum(list(map(len, self._candidates)))
        for batch_index, batch_mask in enumerate(np.split(mask, ends[:-1])):
            if not batch_mask.all():
                self.tables[batch_index] = self.tables[batch_index].filter(batch_mask)
                self._candidates[batch_index] = self._candidates[batch_index][batch_mask]

    def merge_strata(self) -> None:
        for candidates in self._candidates:
            candidates["stratum"] = 0

    def _select_needed(self, candidates: Array) -> Array:
        is_low = candidates["priority"] <= self._highest_priority
        return np.asarray(is_low | _select_lowest_priority(candidates, RESERVE_ROWS_PER_CLASS))


def _select_lowest_priority(candidates: Array, quota: Array | int) -> Array:
    """Return a mask of the `quota` lowest-priority rows of each stratum.

    Each stratum also keeps its first `MIN_CLASS_SIZE` rows or groups.
    """
    order = np.lexsort((candidates["priority"], candidates["stratum"]))
    strata = candidates["stratum"][order]
    priorities = candidates["priority"][order]
    starts = np.searchsorted(strata, strata)
    groups = np.cumsum(priorities != np.roll(priorities, 1))
    row_ranks = np.empty_like(order)
    row_ranks[order] = np.arange(len(candidates)) - starts
    group_ranks = np.empty_like(order)
    group_ranks[order] = groups - groups[starts]
    return np.asarray((row_ranks < quota) | (group_ranks < MIN_CLASS_SIZE))
