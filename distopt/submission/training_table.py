"""Read the user's training table, infer its schema, and encode its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import msgspec
import pyarrow as pa

from distopt.config.options import JobOptions
from distopt.data import drift
from distopt.data.arrays import Array, Rows
from distopt.data.feature_selection import (
    ColumnOptions,
    read_features,
    read_sparse_features,
    resolve_column_options,
    split_column_names,
)
from distopt.data.imputation import learn_fill_values
from distopt.data.labelled_rows import (
    MIN_TRAINING_ROW_COUNT,
    build_source_layout,
    read_raw_table,
    read_training_offsets,
    select_labelled_rows,
)
from distopt.data.limits import check_shape
from distopt.data.readers import open_source
from distopt.data.sampling import RowSampler
from distopt.data.schema import Column, Schema, find_columns, infer_column
from distopt.data.scratch import take_rows
from distopt.data.source import ReadOptions, Source, make_no_rows_error
from distopt.data.sparse import SparseTable
from distopt.data.split_constraints import check_validation, read_split_constraints, read_weights
from distopt.data.splitting import SplitConstraints
from distopt.data.target import CLASSIFICATION_TYPES, TargetHints, read_target
from distopt.errors import InputError, format_names
from distopt.export.script_checks import add_script_checks
from distopt.runtime.documents import SourceDict
from distopt.runtime.encoders.base import Conventions
from distopt.schemas import ProblemType

UNTYPED_FORMATS = ("csv", "excel", "libsvm")


@dataclass(frozen=True)
class TrainingTable:
    """The encoded training rows, and the raw data that splitting and duplicate detection need."""

    schema: Schema
    rows: Rows
    split_constraints: SplitConstraints
    source_indices: Array
    """Each row's index in the user's table."""
    source_row_count: int | None
    """The number of labeled rows in the user's table, if `rows` is a sample of them."""
    raw: pa.Table
    conventions: Conventions
    column_options: ColumnOptions
    sparse: SparseTable | None


@dataclass(frozen=True)
class _RawRows:
    """The rows that have a target, or a sample of them, before their features are encoded."""

    raw: pa.Table
    conventions: Conventions
    non_data_rows: dict[int, list[str]]
    problem_type: ProblemType
    target: Column
    labels: Array
    queries: Array | None
    source_indices: Array
    """Each row's index in the user's table."""
    total_row_count: int
    population_row_count: int | None
    """The number of labeled rows in the user's table, if these rows are a sample of them."""


def read_training_table(options: JobOptions, hints: TargetHints, notes: list[str]) -> TrainingTable:
    read_options = replace(
        ReadOptions.from_job_options(options),
        expected_columns=[options.target] if options.target else [],
    )
    source = open_source(options.data, read_options)
    roles = _find_role_columns(options, source)
    split_column = _find_optional_column(options.validation.column, source.names)
    column_options = _build_column_options(options, source, roles, split_column)
    hints = replace(
        hints,
        is_typed=source.layout.get("format") not in UNTYPED_FORMATS,
        is_categorical=roles["target"] in column_options.categorical,
    )
    sparse = _get_sparse_table(options, source, [*roles.values(), split_column])
    raw_rows = _read_raw_rows(
        options,
        source.select_dense_columns() if sparse else source,
        read_options,
        roles,
        split_column,
        hints,
        notes,
    )
    raw = raw_rows.raw
    conventions = raw_rows.conventions
    target = raw_rows.target

    weights = read_weights(raw, roles["weight"], conventions)
    is_sample = bool(raw_rows.population_row_count)
    column_options = replace(
        column_options, source_row_indices=raw_rows.source_indices if is_sample else None
    )
    if sparse:
        columns, features = read_sparse_features(
            sparse, raw_rows.source_indices, column_options, target, raw_rows.labels, notes
        )
    else:
        columns, features = read_features(
            raw, column_options, target, raw_rows.labels, conventions, notes
        )
    layout = build_source_layout(
        options.data, source, source.names, target.name, raw_rows.non_data_rows
    )
    schema = Schema(
        task=raw_rows.problem_type,
        target=target,
        columns=columns,
        na=options.na,
        source=cast(SourceDict, {**layout, "decimal": conventions.decimal, **roles}),
        offsets=[
            _infer_offset_column(raw, name, role, conventions)
            for role in ("offset", "exposure")
            if (name := roles[role])
        ],
        options=options.as_given or {},
        is_sparse=bool(sparse),
    )
    schema = learn_fill_values(schema, features)
    offsets = read_training_offsets(schema, raw, conventions)
    rows = Rows(features, raw_rows.labels, weights, raw_rows.queries, offsets=offsets)
    schema = msgspec.structs.replace(schema, profiles=drift.compute_histograms(schema, rows))
    schema = add_script_checks(schema, options.data, raw, rows, raw_rows.total_row_count, is_sample)

    is_classification = schema.task in CLASSIFICATION_TYPES
    check_validation(options.validation, is_classification, options.valid is not None)
    split_constraints = read_split_constraints(
        options.validation,
        raw,
        rows,
        is_classification,
        conventions,
        raw_rows.source_indices,
        raw_rows.total_row_count,
    )
    return TrainingTable(
        schema,
        rows,
        split_constraints,
        raw_rows.source_indices,
        raw_rows.population_row_count,
        raw,
        conventions,
        column_options,
        sparse,
    )


def _build_column_options(
    options: JobOptions, source: Source, roles: dict[str, str | None], split_column: str | None
) -> ColumnOptions:
    kind = options.validation.kind
    role_columns = [*roles.values(), None if kind == "time" else split_column]
    column_options = ColumnOptions(
        features=options.features,
        drop=options.drop,
        keep=options.keep,
        categorical=options.categorical,
        text=options.text,
        monotone=[name for name, sign in options.monotone.items() if sign],
        roles=[name for name in role_columns if name],
        index=source.index_columns,
        are_rows_shuffled=kind not in ("time", "group", "column") and not roles["query"],
    )
    return resolve_column_options(column_options, source.names, str(roles["target"]))


def _read_raw_rows(
    options: JobOptions,
    source: Source,
    read_options: ReadOptions,
    roles: dict[str, str | None],
    split_column: str | None,
    hints: TargetHints,
    notes: list[str],
) -> _RawRows:
    target_name = str(roles["target"])
    query = roles["query"]
    # These columns hold identifiers or labels, so they are read verbatim and not as numbers.
    verbatim_columns = split_column_names([*options.categorical, *options.text], source.names)
    verbatim_columns += filter(None, [query, split_column])
    if hints.requires_classes or hints.problem_type in CLASSIFICATION_TYPES:
        verbatim_columns.append(target_name)
    hints = replace(hints, problem_type=hints.problem_type or ("ranking" if query else None))
    if (hints.problem_type == "ranking") != bool(query):
        raise InputError(
            "Ranking and --query COLUMN go together: that column says which rows are ranked "
            "against each other. Give both, or neither."
        )
    sample = None
    if options.sample:
        group_column = query
        if split_column and options.validation.kind not in ("time", "column"):
            group_column = split_column
        sampler = RowSampler(options.sample, target_name, hints, group_column, options.seed)
        raw, conventions, non_data_rows, sample = sampler.read_sample(
            source, read_options, verbatim_columns, notes
        )
    else:
        raw, conventions, non_data_rows = read_raw_table(
            source, read_options, verbatim_columns, notes
        )

    problem_type, target, labels = read_target(
        target_name, raw[target_name], conventions, hints, options.positive, notes
    )
    source_indices, queries = select_labelled_rows(raw, labels, query, conventions, notes)
    if len(source_indices) < MIN_TRAINING_ROW_COUNT:
        raise InputError(
            f"{len(source_indices)} rows are too few to validate. Give at least "
            f"{MIN_TRAINING_ROW_COUNT}."
        )
    total_row_count = len(raw)
    population_row_count = None
    if len(source_indices) < total_row_count or queries is not None:
        raw = take_rows(raw, source_indices)
        labels = labels[source_indices]
    if sample:
        source_indices = sample.source_row_indices[source_indices]
        total_row_count = sample.source_row_count
    if sample and len(sample.source_row_indices) < sample.labelled_row_count:
        population_row_count = sample.labelled_row_count
        notes.append(
            f"The search uses a sample of {len(raw):,} of the table's {population_row_count:,} "
            "rows. To fit its result on all of them, run: distopt retrain DIR TABLE --out NEW_DIR"
        )
    return _RawRows(
        raw,
        conventions,
        non_data_rows,
        problem_type,
        target,
        labels,
        queries,
        source_indices,
        total_row_count,
        population_row_count,
    )


def _find_role_columns(options: JobOptions, source: Source) -> dict[str, str | None]:
    """Map each role, such as target or weight, to its column's name in the table, or to None."""
    names = source.names
    is_libsvm = source.layout.get("format") == "libsvm"
    if not names:
        raise make_no_rows_error(source.label)
    if not (target := options.target or ("label" if is_libsvm else None)):
        raise InputError(f"Name the column to predict with --target: one of {format_names(names)}.")
    query = options.query or ("query" if is_libsvm and "query" in names else None)
    roles = {"target": target, "weight": options.weight, "query": query}
    roles |= {"offset": options.offset, "exposure": options.exposure}
    roles = {role: _find_optional_column(name, names) for role, name in roles.items()}
    role_columns = list(filter(None, roles.values()))
    if (options.offset or options.exposure) and len(role_columns) > len(set(role_columns)):
        raise InputError(
            "An offset or an exposure needs a column of its own, which is not also the target or "
            "the weight. Leave one of those options out."
        )
    return roles


def _find_optional_column(name: str | None, names: Sequence[str]) -> str | None:
    return find_columns([name], names)[0] if name else None


def _get_sparse_table(
    options: JobOptions, source: Source, role_columns: list[str | None]
) -> SparseTable | None:
    """Return the sparse matrix if it has only numeric features and saves memory, or else None."""
    if not (table := source.sparse) or not table.should_stay_sparse:
        return None
    has_role_column = any(name in table.column_indices for name in role_columns)
    if not (options.categorical or options.text or options.na or has_role_column):
        return table
    try:
        check_shape(source.label, len(table), len(source.names))
    except InputError:
        raise InputError(
            f"{source.label} is too large to be made dense, so its columns can only be features, "
            "read as plain numbers. Leave out --categorical, --text and --na, and any option that "
            "takes one of those columns as the target, weight, offset, group or time."
        ) from None
    return None


def _infer_offset_column(raw: pa.Table, name: str, role: str, conventions: Conventions) -> Column:
    column, _ = infer_column(name, raw[name], conventions)
    if column.kind != "number":
        raise InputError(f"The {role} {name!r} does not hold numbers. Name a column that does.")
    settings = column.settings | ({"is_exposure": True} if role == "exposure" else {})
    return msgspec.structs.replace(column, settings=settings)
