"""Shard a table across workers when it does not fit on one.

Each worker reads one partition and assigns its rows to the shards at random. The shards must be
identically distributed, since LightGBM computes a feature's bins from the rows of one worker.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from distopt.data.arrays import Array, Rows
from distopt.data.cells import ArrowCells
from distopt.data.drift import HISTOGRAM_ROW_COUNT
from distopt.data.labelled_rows import (
    LabelledTable,
    argsort_queries,
    build_labelled_read_options,
    read_labelled_table,
)
from distopt.data.location import Location
from distopt.data.readers import open_part
from distopt.data.schema import Schema, find_columns
from distopt.data.source import ReadOptions, Source

type ShardBlock = dict[str, Array]
"""The fields of `Rows`, as a dict so that Dask can measure its size."""


@dataclass
class TableStatistics:
    """Statistics of all rows, which are needed before any row can be encoded."""

    total_row_count: int = 0
    labelled_row_count: int = 0
    """The number of rows that have a target."""
    size_bytes: int = 0
    """The size of those rows' encoded features."""
    extreme_labels: list[float] = field(default_factory=list)
    category_counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    sample: list[pa.Table] = field(default_factory=list)

    def merge(self, other: TableStatistics) -> None:
        self.total_row_count += other.total_row_count
        self.labelled_row_count += other.labelled_row_count
        self.size_bytes += other.size_bytes
        self.extreme_labels += other.extreme_labels
        self.sample += other.sample
        for name, counts in other.category_counts.items():
            self.category_counts[name].update(counts)


@dataclass(frozen=True)
class TablePartition:
    """Partition number `index` of a table that is split into `partition_count` partitions."""

    location: Location
    options: ReadOptions
    index: int
    partition_count: int

    def compute_statistics(self, schema: Schema) -> TableStatistics:
        source = self._open_source(schema)
        statistics = TableStatistics()
        rng = np.random.default_rng(self.index)
        sample_fraction = HISTOGRAM_ROW_COUNT / max(source.min_row_count, HISTOGRAM_ROW_COUNT)
        for batch in source.iter_batches():
            statistics.total_row_count += len(batch)
            table = self._read_labelled_batch(source, batch, schema)
            if table is None:
                continue
            rows = table.rows
            sample_indices = rng.choice(
                len(rows), math.ceil(sample_fraction * len(rows)), replace=False
            )
            statistics.merge(
                TableStatistics(
                    labelled_row_count=len(rows),
                    size_bytes=rows.features.nbytes,
                    extreme_labels=[rows.labels.min(), rows.labels.max()],
                    category_counts=count_categories(table, schema),
                    sample=[table.raw.take(sample_indices)],
                )
            )
        return statistics

    def split_into_shards(self, schema: Schema) -> list[list[ShardBlock]]:
        """Return this partition's encoded rows for each shard. A query's rows stay together."""
        source = self._open_source(schema)
        rng = np.random.default_rng(self.index)
        shards: list[list[ShardBlock]] = [[] for _ in range(self.partition_count)]
        for batch in source.iter_batches():
            table = self._read_labelled_batch(source, batch, schema)
            if table is None:
                continue
            query = schema.source["query"]
            rows = replace(
                table.rows, queries=_hash_cells(_get_cells(table, query)) if query else None
            )
            shard_keys = (
                rng.integers(self.partition_count, size=len(rows))
                if rows.queries is None
                else rows.queries
            )
            for index, shard in enumerate(shards):
                fields = vars(rows.take(np.flatnonzero(shard_keys % self.partition_count == index)))
                shard.append(
                    {name: values for name, values in fields.items() if values is not None}
                )
        pa.default_memory_pool().release_unused()
        return shards

    def _open_source(self, schema: Schema) -> Source:
        options = build_labelled_read_options(self.options, schema)
        return open_part(self.location, options, slice(self.index, None, self.partition_count))

    def _read_labelled_batch(
        self, source: Source, batch: pa.Table, schema: Schema
    ) -> LabelledTable | None:
        """Encode `batch`, or return None if none of its rows has a target."""
        if batch[find_columns([schema.target.name], source.names)[0]].null_count == len(batch):
            return None
        return read_labelled_table(replace_batches(source, [batch]), self.options, schema, [])


def count_categories(table: LabelledTable, schema: Schema) -> dict[str, Counter[str]]:
    """Count the rows that hold each value of each categorical column."""
    category_counts = {
        column.name: Counter[str]() for column in schema.columns if column.kind == "category"
    }
    for name, counts in category_counts.items():
        cells = _get_cells(table, name)
        for text, count in zip(cells.texts, cells.counts.tolist(), strict=True):
            counts[text] += count
    return category_counts


def replace_batches(source: Source, batches: list[pa.Table]) -> Source:
    """Return a copy of `source` that yields `batches`."""
    return replace(source, read=lambda: batches, read_typed=None, min_row_count=0)


def concatenate_shard(*partition_blocks: list[ShardBlock]) -> Rows:
    """Concatenate the blocks that each partition assigned to one shard, sorted by query."""
    blocks = [block for blocks in partition_blocks for block in blocks]
    rows = Rows(**{name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]})
    if rows.queries is None:
        return rows
    queries = np.unique(rows.queries, return_inverse=True)[1]
    return replace(rows, queries=queries).take(argsort_queries(queries))


def _get_cells(table: LabelledTable, name: str) -> ArrowCells:
    cells = table.raw[find_columns([name], table.raw.column_names)[0]]
    return ArrowCells(name, cells, table.conventions)


def _hash_cells(cells: ArrowCells) -> Array:
    """Return a hash of each row's text that is the same on every machine."""
    import pandas as pd

    return np.asarray(pd.util.hash_array(np.array(cells.texts, object))[cells.indices])
