"""Read the columns that structure the rows: weights, queries, groups, folds and times."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from distopt.config.durations import parse_duration
from distopt.config.options import ValidationOptions
from distopt.data.arrays import Array, Rows
from distopt.data.schema import Column, find_columns, infer_column, parse_column_as
from distopt.data.splitting import MAX_SPLIT_COUNT, SplitConstraints
from distopt.errors import InputError
from distopt.runtime.encoders.base import Conventions
from distopt.runtime.encoders.date import DAY_SECONDS, EPOCH
from distopt.runtime.encoders.time_zones import convert_to_local

MAX_QUERY_ROWS = 10_000  # LightGBM's own limit


def read_weights(raw: pa.Table, name: str | None, conventions: Conventions) -> Array | None:
    if name is None:
        return None
    column, weights = infer_column(name, raw[name], conventions)
    if column.kind != "number" or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(
            f"The weight column {name!r} has cells that are empty, negative or not numbers. Give "
            "every row a weight of 0 or more."
        )
    if not weights.any():
        raise InputError(
            f"Every weight in {name!r} is zero. Name another column, or leave out --weight."
        )
    return weights


def read_queries(raw: pa.Table, name: str, conventions: Conventions) -> Array:
    """Return each row's query number. Queries are numbered in order of first appearance."""
    _, first_indices, inverse, sizes = np.unique(
        _read_required_codes(raw, name, conventions),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    if sizes.max() > MAX_QUERY_ROWS:
        raise InputError(
            f"One query in {name!r} has {sizes.max():,} rows, and LightGBM's limit is "
            f"{MAX_QUERY_ROWS:,}. Split that query, or check that --query names the right column."
        )
    return np.argsort(np.argsort(first_indices))[inverse]


def read_split_constraints(
    validation: ValidationOptions,
    raw: pa.Table,
    train: Rows,
    is_classification: bool,
    conventions: Conventions,
    source_row_indices: Array,
    source_row_count: int,
) -> SplitConstraints:
    """Return the constraints that `validation` puts on splits of the training table."""
    name = find_columns([validation.column], raw.column_names)[0] if validation.column else None
    groups = train.queries
    if name and (validation.kind == "group" or validation.splitter is not None):
        groups = _read_required_codes(raw, name, conventions)
    classes = train.labels.astype(np.int16) if is_classification else None
    constraints = SplitConstraints(len(train), classes, groups)

    if validation.splitter is not None:
        custom_splits = _read_custom_splits(
            validation.splitter, train, groups, source_row_indices, source_row_count
        )
        constraints = replace(constraints, custom_splits=custom_splits)
    elif name and validation.kind == "column":
        _, folds = infer_column(name, raw[name], conventions, categorical=True)
        constraints = replace(constraints, assigned_folds=folds)
    elif validation.kind == "time":
        times, is_date, time_zone = _read_times(raw, name, conventions, source_row_indices)
        constraints = replace(
            constraints,
            times=times,
            gap=_parse_gap(validation.gap, is_date),
            format_time=_make_time_formatter(times, name, is_date, time_zone),
        )
    if train.queries is not None:
        _check_queries_intact(constraints, train.queries)
    return constraints


def _check_queries_intact(constraints: SplitConstraints, queries: Array) -> None:
    """Raise if the group, fold, time or custom split differs between rows of one query."""
    keys = [constraints.groups, constraints.assigned_folds, constraints.times]
    for pair in constraints.custom_splits or []:
        keys += [np.isin(np.arange(len(queries)), indices) for indices in pair]
    starts = np.flatnonzero(np.diff(queries, prepend=-1))
    for key in keys:
        if key is not None and not np.array_equal(key, key[starts][queries], equal_nan=True):
            raise InputError(
                "This validation would put rows of one query on both sides of a split. Give all "
                "the rows of a query the same group, time or fold."
            )


def read_evaluation_constraints(
    validation: ValidationOptions,
    raw: pa.Table,
    rows: Rows,
    is_classification: bool,
    conventions: Conventions,
    columns: list[Column],
) -> SplitConstraints:
    """Return the constraints of a validation or test table, which may lack `validation.column`."""
    groups = rows.queries
    times = None
    name = None
    if validation.column:
        with suppress(InputError):
            (name,) = find_columns([validation.column], raw.column_names)
    if validation.kind == "time":
        times = np.arange(len(rows)) if groups is None else groups
        if name:
            column = next((column for column in columns if column.name == name), None)
            times = (
                parse_column_as(column, raw[name], conventions)[0]
                if column
                else infer_column(name, raw[name], conventions)[1]
            )
    elif name and validation.kind != "column":
        groups = infer_column(name, raw[name], conventions, categorical=True)[1]
    return SplitConstraints(
        len(rows), rows.labels.astype(int) if is_classification else None, groups, times
    )


def check_validation(
    validation: ValidationOptions, is_classification: bool, has_valid_file: bool
) -> None:
    """Raise if the `validation` options contradict each other or the target."""
    kind = validation.kind
    has_splitter = validation.splitter is not None
    if has_valid_file and (kind or has_splitter or validation.folds or validation.repeats):
        raise InputError(
            "With --valid, that table is the only validation. Leave out --folds and the other "
            "validation options, or leave out --valid."
        )
    if kind in ("group", "column") and not validation.column:
        raise InputError(
            f"Validation of kind {kind!r} needs a column, as in {{kind: {kind}, column: NAME}}."
        )
    if validation.column and kind not in ("group", "time", "column") and not has_splitter:
        raise InputError(
            f"Validation names the column {validation.column!r}, but not its use. Add kind: group, "
            "kind: time or, if it holds each row's fold, kind: column."
        )
    if kind == "stratified" and not is_classification:
        raise InputError(
            "Stratified folds need a target of classes, and this is not one. Use kind: kfold."
        )
    if validation.gap and kind != "time":
        raise InputError(
            "--gap applies only to validation in time order. Add --time-column COLUMN."
        )
    if validation.repeats and kind in ("time", "column"):
        raise InputError(
            "Splits by time or by a fold column are always the same, so they cannot be repeated. "
            "Leave out --repeats."
        )


def _read_required_codes(raw: pa.Table, name: str, conventions: Conventions) -> Array:
    codes = infer_column(name, raw[name], conventions, categorical=True)[1]
    _require_every_row(codes, name)
    return codes


def _require_every_row(values: Array, name: str) -> None:
    if missing_count := np.isnan(values).sum():
        raise InputError(
            f"Rows are split by the column {name!r}, which is empty in {missing_count:,} of them. "
            "Fill in those cells, or remove those rows."
        )


def _read_times(
    raw: pa.Table, name: str | None, conventions: Conventions, source_row_indices: Array
) -> tuple[Array, bool, str | None]:
    """Return each row's time, whether it is a date, and its zone. With no column, use row order."""
    if not name:
        return source_row_indices.astype(float), False, None
    column, times = infer_column(name, raw[name], conventions)
    if column.kind == "category":
        raise InputError(
            f"The time column {name!r} holds neither dates nor numbers. Give --time-column a "
            "column that does."
        )
    _require_every_row(times, name)
    return times, column.kind == "date", column.time_zone


def _make_time_formatter(
    times: Array, name: str | None, is_date: bool, time_zone: str | None
) -> Callable[[float], str]:
    if not name:
        return lambda index: f"row {index + 1:,.0f}"
    if not is_date:
        return lambda time: f"{name} {time:.15g}"
    has_time_of_day = (convert_to_local(times, time_zone) % DAY_SECONDS).any()
    date_format = "%Y-%m-%d %H:%M" if has_time_of_day else "%Y-%m-%d"

    def format_time(seconds: float) -> str:
        (local_time,) = convert_to_local(np.array([seconds]), time_zone)
        return f"{EPOCH + timedelta(seconds=local_time):{date_format}}"

    return format_time


def _parse_gap(gap: str | float, is_date: bool) -> float:
    """Return `gap` in the unit of the time column, which is seconds for dates."""
    is_number = str(gap).replace(".", "", 1).isdecimal()
    if is_number and not (is_date and float(gap)):
        return float(gap)
    if is_number or not is_date:
        example = "a length of time, such as 7d" if is_date else "a number in the column's own unit"
        raise InputError(f"--gap {gap} does not suit the time column. Give {example}.")
    return parse_duration(gap, "gap")


def _read_custom_splits(
    splitter: Any,
    train: Rows,
    groups: Array | None,
    source_row_indices: Array,
    source_row_count: int,
) -> list[tuple[Array, Array]]:
    """Return the (train, valid) indices from a scikit-learn splitter or an iterable of pairs."""
    try:
        if hasattr(splitter, "split"):
            split_kwargs = {} if groups is None else {"groups": groups}
            pairs = splitter.split(train.features, train.labels, **split_kwargs)
            return [
                (train_indices, valid_indices)
                for train_indices, valid_indices in islice(pairs, MAX_SPLIT_COUNT + 1)
            ]
        # Explicit indices refer to the source table, which includes the unlabelled rows.
        dataset_indices = np.full(source_row_count, -1)
        dataset_indices[source_row_indices] = np.arange(len(source_row_indices))
        pairs = [
            (dataset_indices[np.asarray(train_indices)], dataset_indices[np.asarray(valid_indices)])
            for train_indices, valid_indices in islice(splitter, MAX_SPLIT_COUNT + 1)
        ]
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"Your splitter failed: {error}. Pass a scikit-learn splitter or (train, valid) "
            "pairs of row positions; for groups, {'splitter': ..., 'column': ...}."
        ) from None
    if not pairs:
        raise InputError("Your splitter made no splits. Pass at least one (train, valid) pair.")
    return [
        (train_indices[train_indices >= 0], valid_indices[valid_indices >= 0])
        for train_indices, valid_indices in pairs
    ]
