"""Convert a job's tables to arrays: the training rows with their splits, and the scored rows."""

import hashlib
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from distopt.config.options import JobOptions
from distopt.data.array_files import Matrix, is_sparse
from distopt.data.arrays import TRAIN, VALID, Array, DatasetArrays, Rows, make_row_indices
from distopt.data.duplicate_keys import EncodedTable, add_masked_duplicates, find_duplicates
from distopt.data.duplicates import find_originals
from distopt.data.imputation import fill_sparse_features
from distopt.data.labelled_rows import read_labelled_table
from distopt.data.schema import Column, Schema
from distopt.data.scratch import release_memory
from distopt.data.source import ReadOptions
from distopt.data.sparse import SparseTable
from distopt.data.split_constraints import read_evaluation_constraints
from distopt.data.splitting import (
    SplitConstraints,
    compute_validation_periods,
    make_blocks,
    make_splits,
)
from distopt.data.target import CLASSIFICATION_TYPES, TargetHints, check_grades
from distopt.errors import InputError, format_names
from distopt.runtime.encoders.base import BLANK, describe_filled_blanks
from distopt.schemas import DatasetMetadata, ProblemType
from distopt.submission.training_table import TrainingTable, read_training_table

# A job gets a test holdout by default if it reaches these three minimums.
MIN_ROW_COUNT_FOR_HOLDOUT = 20_000
MIN_SECONDS_FOR_HOLDOUT = 60
MIN_UNIT_COUNT_FOR_HOLDOUT = 20  # groups, or distinct rows of a binary target's minority class
DEFAULT_TEST_FRACTION = 0.1
MAX_DEFAULT_TEST_ROW_COUNT = 100_000
SPARSE_CELL_BYTES = 40
SPARSE_COLUMN_BYTES = 12_000


@dataclass(frozen=True)
class PreparedTable:
    """A job's encoded tables, and the notes for the user that reading them produced."""

    schema: Schema
    arrays: DatasetArrays
    metadata: DatasetMetadata
    notes: list[str]


def build_table(options: JobOptions, hints: TargetHints) -> PreparedTable:
    notes: list[str] = []
    training_table = read_training_table(options, hints, notes)
    release_memory()
    schema = training_table.schema
    train = training_table.rows
    problem_type = schema.task
    scored = {
        option: _read_scored_table(data, options, schema, hints.grade_count, notes)
        for option, data in (("--valid", options.valid), ("--test", options.test))
        if data is not None
    }
    originals, scored_rows = _resolve_duplicates(training_table, scored, options.seed, notes)
    constraints = replace(
        training_table.split_constraints,
        originals=originals,
        has_valid_file=options.valid is not None,
    )
    test_fraction = _choose_test_fraction(options, constraints, problem_type)
    scheme = make_splits(constraints, options.validation, test_fraction, options.seed)
    valid, test = scored_rows.get("--valid"), scored_rows.get("--test")
    arrays = DatasetArrays(train, scheme.splits, training_table.source_indices, valid, test)
    if problem_type == "binary":
        _check_both_classes_present(arrays, schema.target)
    metadata = DatasetMetadata(
        target=schema.target.name,
        row_count=len(train),
        feature_names=schema.feature_names,
        lightgbm_feature_names=schema.lightgbm_feature_names,
        categorical_indices=schema.categorical_indices,
        size_bytes=_estimate_size_bytes(train.features),
        validation_description=scheme.description,
        split_count=scheme.full_split_count,
        total_split_count=len(scheme.splits.roles),
        may_skip_splits=scheme.can_skip_splits,
        train_row_count=int((scheme.splits.roles[0] == TRAIN).sum()),
        test_holdout_row_count=int((scheme.splits.test_holdout == VALID).sum()),
        test_table_row_count=len(test) if test else 0,
        digests=_compute_digests(arrays, scheme.full_split_count),
        periods=compute_validation_periods(constraints, scheme.splits),
        source_row_count=training_table.source_row_count,
        is_sparse=schema.is_sparse,
        name=Path(path).name if (path := schema.source.get("path")) else None,
    )
    return PreparedTable(schema, arrays, metadata, notes)


def _estimate_size_bytes(features: Matrix) -> int:
    """Return the size or, if sparse, that of a dense matrix that needs as much training memory."""
    if not is_sparse(features):
        return int(features.nbytes)
    return int(SPARSE_CELL_BYTES * features.nnz + SPARSE_COLUMN_BYTES * features.shape[1])


def _read_scored_table(
    data: Any, options: JobOptions, schema: Schema, grade_count: int, notes: list[str]
) -> tuple[EncodedTable, SplitConstraints]:
    """Read a --valid or --test table with the training table's `schema`."""
    table_notes: list[str] = []
    table = read_labelled_table(data, ReadOptions.from_job_options(options), schema, table_notes)
    label = table.source.label
    is_classification = schema.task in CLASSIFICATION_TYPES
    try:
        if schema.task == "ranking":
            check_grades(schema.target.name, table.rows.labels, grade_count)
        constraints = read_evaluation_constraints(
            options.validation,
            table.raw,
            table.rows,
            is_classification,
            table.conventions,
            schema.columns,
        )
    except InputError as error:
        raise InputError(f"In {label}: {error}") from None
    notes += [f"In {label}: {note}" for note in table_notes]
    rows = table.rows
    unseen_categories = table.new_categories
    if schema.is_sparse:  # duplicate detection needs the training table's representation
        rows = replace(rows, features=SparseTable.from_matrix(rows.features).matrix)
        unseen_categories = unseen_categories | fill_sparse_features(schema, rows.features)
    notes += [
        f"In {label}: {describe_filled_blanks(name, counts[BLANK])}"
        for name, counts in unseen_categories.items()
        if counts[BLANK]
    ]
    column_names = [name for name, counts in unseen_categories.items() if counts.keys() - {BLANK}]
    if column_names:
        notes.append(
            f"{label} has new categories in {format_names(column_names, 5)}; read as missing."
        )
    return EncodedTable(rows, table.raw, table.conventions), constraints


def _compute_digests(arrays: DatasetArrays, split_count: int) -> dict[str, str]:
    """Return the digests by which `compare` checks that two jobs scored the same rows."""

    def hash_arrays(*parts: Array | None) -> str:
        hasher = hashlib.sha256()
        for part in parts:
            hasher.update(b"" if part is None else np.ascontiguousarray(part).data)
        return hasher.hexdigest()

    def get_label_arrays(rows: Rows | None) -> list[Array | None]:
        return [rows.labels, rows.weights, rows.queries] if rows else []

    splits = arrays.splits
    train = get_label_arrays(arrays.train)
    digests = {
        "rows": hash_arrays(*train, *get_label_arrays(arrays.valid)),
        "splits": hash_arrays(splits.roles[:split_count], splits.blocks),
    }
    if arrays.test:
        digests["test"] = hash_arrays(*get_label_arrays(arrays.test))
    elif (splits.test_holdout == VALID).any():
        digests["test"] = hash_arrays(*train, splits.test_holdout)
    return digests


def _find_duplicates(train: TrainingTable, scored: list[EncodedTable]) -> Array:
    """Return the index of the first equal row, for each row of `train` and then of `scored`."""
    tables = [EncodedTable(train.rows, train.raw, train.conventions), *scored]
    if train.sparse is None:
        return find_duplicates(tables, train.schema, train.column_options)
    selected_count, column_count = len(train.schema.columns), len(train.sparse.column_indices)
    if scored or selected_count == column_count:
        return find_originals([table.rows for table in tables])
    all_columns = train.sparse.select_columns(list(train.sparse.column_indices))
    originals = find_originals([replace(train.rows, features=all_columns[train.source_indices])])
    return add_masked_duplicates(originals, [train.rows], selected_count, column_count)


def _resolve_duplicates(
    train: TrainingTable,
    scored: dict[str, tuple[EncodedTable, SplitConstraints]],
    seed: int,
    notes: list[str],
) -> tuple[Array, dict[str, Rows]]:
    """Return each training row's first duplicate's index, and the scored tables by option.

    A scored table loses the rows that duplicate a row of an earlier table.
    """
    train_originals = _find_duplicates(train, [])
    if duplicate_count := np.count_nonzero(train_originals != make_row_indices(len(train.rows))):
        subject = f"{duplicate_count:,} rows are duplicates of others"
        if duplicate_count == 1:
            subject = "1 row is a duplicate of another"
        notes.append(
            f"{subject}. Each duplicate stays on the same side of every split as its original, so "
            "that no score is inflated."
        )
    if not scored:
        return train_originals, {}
    originals = _find_duplicates(train, [table for table, _ in scored.values()])
    start = len(train.rows)
    scored_rows = {}
    for option, (table, constraints) in scored.items():
        rows = table.rows
        # Negative for a row whose original is in an earlier table.
        original_indices = originals[start : start + len(rows)] - start
        start += len(rows)
        retained_indices = np.flatnonzero(original_indices >= 0)
        if not len(retained_indices):
            raise InputError(
                f"Every row of the {option} table is a duplicate of one that the search uses, so "
                f"its score would be inflated. Give other rows, or leave {option} out."
            )
        if len(retained_indices) < len(rows):
            notes.append(
                f"Left out {len(rows) - len(retained_indices):,} rows of the {option} table: "
                "they are duplicates of rows that the search uses."
            )
        original_indices = np.where(original_indices >= 0, original_indices, np.arange(len(rows)))
        blocks = make_blocks(replace(constraints, originals=original_indices), seed)
        scored_rows[option] = replace(rows, blocks=blocks).take(retained_indices)
    return train_originals, scored_rows


def _choose_test_fraction(
    options: JobOptions, constraints: SplitConstraints, problem_type: ProblemType
) -> float:
    """Return the fraction of the training table to hold out as test rows."""
    if options.test is not None and options.test_fraction:
        raise InputError("--test and --test-fraction both supply test rows. Give one.")
    if options.test is not None or options.test_fraction is not None:
        return options.test_fraction or 0.0
    has_explicit_splits = (
        options.validation.splitter is not None or options.validation.kind == "column"
    )
    is_short_job = options.time is not None and options.time < MIN_SECONDS_FOR_HOLDOUT
    if constraints.row_count < MIN_ROW_COUNT_FOR_HOLDOUT or is_short_job or has_explicit_splits:
        return 0.0
    unit_counts = [constraints.row_count]
    if constraints.groups is not None:
        unit_counts.append(len(np.unique(constraints.groups)))
    if constraints.classes is not None and problem_type == "binary":
        is_original = constraints.originals == make_row_indices(constraints.row_count)
        unit_counts.append(int(np.bincount(constraints.classes[is_original]).min()))
    if min(unit_counts) < MIN_UNIT_COUNT_FOR_HOLDOUT:
        return 0.0
    return min(DEFAULT_TEST_FRACTION, MAX_DEFAULT_TEST_ROW_COUNT / constraints.row_count)


def _check_both_classes_present(arrays: DatasetArrays, target: Column) -> None:
    """Raise InputError if a split has only one class, which LightGBM would score as perfect."""
    labels, splits = arrays.train.labels, arrays.splits
    parts = (
        labels[roles == role]
        for roles in (*splits.roles, splits.test_holdout)
        for role in (TRAIN, VALID)
    )
    scored = (rows.labels for rows in (arrays.valid, arrays.test) if rows)
    if any(len(part) and not np.ptp(part) for part in chain(parts, scored)):
        counts = np.bincount(labels.astype(int))
        raise InputError(
            "Some rows to train or validate on hold only one class; "
            f"{target.categories[counts.argmin()]!r} "
            f"has {counts.min():,} rows in all. Use fewer --folds, or add new rows of that class."
        )
