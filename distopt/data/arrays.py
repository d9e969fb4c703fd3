"""A job's dataset as numpy arrays, stored without pickle."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distopt.data.array_files import Matrix, load_archive, load_matrix, save_archive, save_matrix

Array = NDArray[Any]

UNUSED, TRAIN, VALID = 0, 1, 2
MIN_SAMPLED_VALIDATION_ROWS = 20_000  # cheap to score, and fewer would rank trials by noise
TEST_HOLDOUT_KEY = "splits.audit"  # the archive key of `Splits.test_holdout`
JACKKNIFE_BLOCK_COUNT = 20  # jackknife blocks; more would hardly narrow the confidence interval


def make_row_indices(row_count: int) -> Array:
    """Return `arange(row_count)` as int32, which is LightGBM's row index type."""
    return np.arange(row_count, dtype=np.int32)


@dataclass(frozen=True)
class Rows:
    """Features, labels and optional per-row arrays. The field names are archive keys."""

    features: Matrix
    labels: Array
    weights: Array | None = None
    queries: Array | None = None
    """Query number of each row. The rows of a query are contiguous."""
    blocks: Array | None = None
    """Jackknife blocks of a validation or test table. Training rows use `Splits.blocks`."""
    offsets: Array | None = None
    """Added to the raw scores."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Array | slice, with_features: bool = True) -> Rows:
        """Return the rows at `indices`. Without `with_features`, the matrix has no columns."""

        def take_optional(values: Array | None) -> Array | None:
            return None if values is None else values[indices]

        labels = self.labels[indices]
        return Rows(
            features=self.features[indices] if with_features else np.empty((len(labels), 0)),
            labels=labels,
            weights=take_optional(self.weights),
            queries=take_optional(self.queries),
            blocks=take_optional(self.blocks),
            offsets=take_optional(self.offsets),
        )

    @property
    def query_sizes(self) -> Array | None:
        if self.queries is None:
            return None
        starts = np.flatnonzero(np.diff(self.queries, prepend=np.nan))
        return np.diff(starts, append=len(self))


@dataclass(frozen=True)
class Splits:
    roles: Array
    """For each split and row: UNUSED, TRAIN or VALID."""
    test_holdout: Array
    """Role of each row in the test score. No split uses the rows that are VALID here."""
    priority: Array
    """Subsamples take the rows with the lowest values. Rows of one group have equal values."""
    blocks: Array
    """Jackknife block of each row. Dependent rows (a group, duplicates, a period) share a block."""
    classes: Array | None = None

    def get_row_indices(
        self, split_index: int, role: int, train_row_limit: int | None = None
    ) -> Array:
        """Return the indices of the rows that have `role` in split `split_index`.

        A limit on the training rows also subsamples the validation rows.
        """
        indices = np.flatnonzero(self.roles[split_index] == role)
        if train_row_limit is None:
            return indices
        if role == TRAIN:
            return self.subsample_indices(indices, train_row_limit)
        return self.subsample_indices(
            indices, max(train_row_limit // 2, MIN_SAMPLED_VALIDATION_ROWS)
        )

    def subsample_indices(self, indices: Array, limit: int) -> Array:
        """Return about `limit` of `indices`, keeping groups whole and every class present."""
        if limit >= len(indices):
            return indices
        priority = self.priority[indices]
        is_selected = priority <= np.partition(priority, limit - 1)[limit - 1]
        if self.classes is not None:
            classes = self.classes[indices]
            class_minima = np.full(classes.max() + 1, np.inf, priority.dtype)
            np.minimum.at(class_minima, classes, priority)
            is_selected |= np.isin(
                priority, class_minima[class_minima > priority[is_selected].max()]
            )
        return np.compress(is_selected, indices)


def _get_row_entries(prefix: str, rows: Rows | None) -> dict[str, Matrix]:
    if rows is None:
        return {}
    return {f"{prefix}.{name}": array for name, array in vars(rows).items()}


def _build_rows(prefix: str, entries: dict[str, Matrix]) -> Rows:
    keys = {field.name: f"{prefix}.{field.name}" for field in fields(Rows)}
    return Rows(**{name: entries[key] for name, key in keys.items() if key in entries})


@dataclass(frozen=True)
class DatasetArrays:
    train: Rows
    splits: Splits
    source_row_indices: Array
    """Index of each training row in the source table."""
    valid: Rows | None = None
    test: Rows | None = None

    def save(self, features_file: Path, archive_file: Path) -> None:
        """Write the feature matrix to its own file, so that jobs on one table can share it."""
        entries = {
            "positions": self.source_row_indices,
            **_get_row_entries("train", self.train),
            "splits.roles": self.splits.roles,
            "splits.priority": self.splits.priority,
            "splits.blocks": self.splits.blocks,
            "splits.classes": self.splits.classes,
            **_get_row_entries("valid", self.valid),
            **_get_row_entries("test", self.test),
            TEST_HOLDOUT_KEY: self.splits.test_holdout,
        }
        save_matrix(features_file, entries.pop("train.features"))
        save_archive(
            archive_file, {key: array for key, array in entries.items() if array is not None}
        )

    @classmethod
    def load(cls, features_file: Path, archive_file: Path) -> DatasetArrays:
        """Memory-map both files, so that all processes on a host share one copy."""
        entries = load_archive(archive_file) | {"train.features": load_matrix(features_file)}
        splits = Splits(
            roles=entries["splits.roles"],
            test_holdout=entries[TEST_HOLDOUT_KEY],
            priority=entries["splits.priority"],
            blocks=entries["splits.blocks"],
            classes=entries.get("splits.classes"),
        )
        return cls(
            train=_build_rows("train", entries),
            splits=splits,
            source_row_indices=entries["positions"],
            valid=_build_rows("valid", entries) if "valid.labels" in entries else None,
            test=_build_rows("test", entries) if "test.labels" in entries else None,
        )
