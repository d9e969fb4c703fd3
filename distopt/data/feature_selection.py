"""Select the feature columns, and report those that are excluded or may leak the target."""

from collections.abc import Collection, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from distopt.data import leakage
from distopt.data.array_files import Matrix
from distopt.data.arrays import Array
from distopt.data.schema import Column, find_columns, has_decimal_codes, infer_column
from distopt.data.scratch import MatrixWriter, iter_column_groups
from distopt.data.sparse import SparseTable
from distopt.errors import InputError, format_names
from distopt.runtime.encoders.base import Conventions
from distopt.system.resources import get_usable_cpu_count

MIN_PARALLEL_ROW_COUNT = 50_000  # on fewer rows, threads cost more than they save
CONFLICTING_OPTIONS = (
    ("features", "drop"),
    ("keep", "drop"),
    ("monotone", "drop"),
    ("categorical", "text"),
)


@dataclass(frozen=True)
class ColumnOptions:
    """The column options of a job, and the columns that have a role other than feature."""

    features: Collection[str] = ()
    drop: Collection[str] = ()
    keep: Collection[str] = ()
    categorical: Collection[str] = ()
    text: Collection[str] = ()
    monotone: Collection[str] = ()
    roles: Collection[str] = ()
    """Weights, offsets, queries, groups and folds: features only if an option says so."""
    index: Collection[str] = ()
    are_rows_shuffled: bool = True
    """True if validation ignores groups and time."""
    source_row_indices: Array | None = None
    """With `--sample`, the index of each sampled row in the source table."""


def read_features(
    raw: pa.Table,
    options: ColumnOptions,
    target: Column,
    labels: Array,
    conventions: Conventions,
    notes: list[str],
) -> tuple[list[Column], Array]:
    """Return the feature columns and their matrix, which is mapped from a scratch file."""

    def infer_feature(name: str) -> tuple[Column, Array, list[str]]:
        column_notes: list[str] = []
        is_categorical = name in options.categorical or has_decimal_codes(raw[name])
        text = True if name in options.text else None
        column, values = infer_column(
            name, raw[name], conventions, is_categorical, column_notes, text
        )
        if column.kind == "date" and name in options.monotone:  # calendar parts are periodic
            column = msgspec.structs.replace(column, parts=["days"])
        return column, values, column_notes

    groups = iter_column_groups(
        _select_candidates(raw.column_names, options, target, notes), len(raw)
    )
    executor = ThreadPoolExecutor(
        get_usable_cpu_count() if len(raw) > MIN_PARALLEL_ROW_COUNT else 1
    )
    columns = []
    with executor, closing(MatrixWriter(len(raw))) as writer:
        inferred = (
            result for group in groups for result in list(executor.map(infer_feature, group))
        )
        for column, values in _filter_usable_columns(inferred, options, target, labels, notes):
            columns.append(column)
            writer.append(values, column.expand_features)
        _require_features(columns, notes)
        return columns, writer.map_matrix()


def read_sparse_features(
    table: SparseTable,
    row_indices: Array,
    options: ColumnOptions,
    target: Column,
    labels: Array,
    notes: list[str],
) -> tuple[list[Column], Matrix]:
    """Return the feature columns and matrix of a sparse `table`. Every column is numeric."""
    if non_matrix_names := [name for name in table.extra_columns if name in options.keep]:
        raise InputError(
            f"{format_names(non_matrix_names)} cannot be a feature, because it is not in the "
            "sparse matrix. Add it to the matrix, or remove it from --features and --keep."
        )
    names = _select_candidates(list(table.column_indices), options, target, notes)
    _require_features(names, notes)
    columns = [Column(name=name, kind="number") for name in names]
    matrix = table.select_columns(names)[row_indices]
    indices = leakage.screen_sparse_columns(matrix, labels, target.kind == "category")
    screened = matrix[:, indices].tocsc()
    strong_predictors = []
    for screened_index, index in enumerate(indices):
        if (column := columns[index]).name not in options.keep:
            values = screened[:, screened_index].toarray().ravel().astype(float)
            _reject_relabelled_target(column, values, target, labels)
            if _is_strong_predictor(column, values, target, labels):
                strong_predictors.append((column, values[: leakage.LAG_SEARCH_ROW_COUNT].copy()))
    notes += leakage.describe_strong_predictors(
        strong_predictors, labels, options.are_rows_shuffled
    )
    return columns, matrix


def resolve_column_options(options: ColumnOptions, names: list[str], target: str) -> ColumnOptions:
    """Return `options` with the spellings in `names`, or raise if two options conflict.

    In the result, `keep` has every column that an option requires as a feature.
    """
    names_by_option: dict[str, Any] = {
        option: set(find_columns(split_column_names(getattr(options, option), names), names))
        for option in ("features", "drop", "keep", "categorical", "text", "monotone")
    }
    for option in ("features", "keep", "text", "monotone"):
        if target in names_by_option[option]:
            raise InputError(f"The target {target!r} cannot be a feature. Take it off --{option}.")
    for first, second in CONFLICTING_OPTIONS:
        if conflicting := names_by_option[first] & names_by_option[second]:
            raise InputError(
                f"{format_names(sorted(conflicting))} cannot be in both --{first} and --{second}. "
                "Choose one."
            )
    names_by_option["keep"] |= names_by_option["features"] | names_by_option["monotone"]
    return replace(options, **names_by_option)


def _select_candidates(
    names: list[str], options: ColumnOptions, target: Column, notes: list[str]
) -> list[str]:
    """Return the `names` that `options` allows as features."""
    excluded = {target.name, *options.roles, *options.drop}
    if options.features:
        excluded.update(names)
    candidates = [name for name in names if name in options.keep or name not in excluded]
    if ignored := {*options.categorical, *options.text} - {*candidates, target.name}:
        notes.append(
            f"Left out {format_names(sorted(ignored), 5)}: --categorical and --text only say how a "
            "feature is read. To use such a column, name it with --keep and not with --drop."
        )
    if index_names := [
        name for name in options.index if name in candidates and name not in options.keep
    ]:
        notes.append(
            f"Left out {format_names(index_names, 5)}, which pandas saved as the DataFrame's "
            "index. To use it as a feature, name it with --keep."
        )
    return [name for name in candidates if name not in index_names]


def _filter_usable_columns(
    inferred: Iterable[tuple[Column, Array, list[str]]],
    options: ColumnOptions,
    target: Column,
    labels: Array,
    notes: list[str],
) -> Iterator[tuple[Column, Array]]:
    """Yield the `inferred` columns that are neither empty nor row identifiers."""
    empty_names = []
    identifier_names = []
    strong_predictors = []
    sentinels: dict[int | None, list[str]] = {
        leakage.find_sentinel_value(target, labels): [target.name]
    }
    for column, values, column_notes in inferred:
        name = column.name
        if column.kind == "text":
            yield column, values
            continue
        if np.isnan(values).all():
            empty_names.append(name)
            continue
        if name not in options.keep:
            _reject_relabelled_target(column, values, target, labels)
            if is_identifier(column, values, options.source_row_indices):
                identifier_names.append(name)
                continue
            if _is_strong_predictor(column, values, target, labels):
                strong_predictors.append((column, values[: leakage.LAG_SEARCH_ROW_COUNT].copy()))
        notes += column_notes
        if options.are_rows_shuffled:
            notes += leakage.suggest_validation_options(column, values)
        sentinels.setdefault(leakage.find_sentinel_value(column, values), []).append(name)
        yield column, values

    notes += leakage.describe_strong_predictors(
        strong_predictors, labels, options.are_rows_shuffled
    )
    if empty_names:
        notes.append(f"Left out empty columns: {format_names(empty_names, 5)}.")
    if identifier_names:
        notes.append(
            "Left out as row identifiers, with a different value in nearly every row: "
            f"{format_names(identifier_names, 5)}. To use one as a feature, name it with --keep."
        )
    notes += [
        f"{value} may mean missing in {format_names(column_names, 3)}. If so, add --na={value}."
        for value, column_names in sentinels.items()
        if value is not None
    ]


def _reject_relabelled_target(column: Column, values: Array, target: Column, labels: Array) -> None:
    if leakage.is_target_relabelled(column, values, labels, target.kind == "category"):
        raise InputError(
            f"Column {column.name!r} is the target {target.name!r} in another form, so a model "
            f"would only copy it. Add --drop {column.name!r}, or --keep {column.name!r} if it "
            "really is known when you predict."
        )


def _is_strong_predictor(column: Column, values: Array, target: Column, labels: Array) -> bool:
    explained_fraction = leakage.compute_explained_variance(
        column, values, labels, target.kind == "category"
    )
    return explained_fraction > leakage.LEAK_THRESHOLD_FRACTION


def is_identifier(column: Column, values: Array, source_row_indices: Array | None) -> bool:
    """Return True if `column` identifies rows. `source_row_indices` is None without `--sample`."""
    return leakage.is_row_identifier(column, values) or _is_source_row_number(
        values, source_row_indices
    )


def _is_source_row_number(values: Array, source_row_indices: Array | None) -> bool:
    """Return True if `values` number the source rows, which the gaps in a sample would hide."""
    return source_row_indices is not None and any(
        np.array_equal(values, source_row_indices + start) for start in (0, 1)
    )


def _require_features(columns: Sized, notes: list[str]) -> None:
    if not columns:
        raise InputError(
            f"No column is left to learn from. {' '.join(notes)} Check --features and --drop, or "
            "add columns to the table."
        )


def split_column_names(arguments: Collection[str], names: list[str]) -> list[str]:
    """Split each of `arguments` at commas, unless it is exactly one of the column `names`."""
    parts = []
    for argument in arguments:
        parts += [argument] if argument in names else argument.split(",")
    return parts
