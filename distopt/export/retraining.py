"""Fit a model's manifest on a new table, with no search and no database."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from distopt.data import drift
from distopt.data.arrays import Rows
from distopt.data.imputation import clear_fill_values, learn_fill_values
from distopt.data.labelled_rows import (
    MIN_TRAINING_ROW_COUNT,
    LabelledTable,
    build_source_layout,
    read_labelled_table,
)
from distopt.data.partitions import count_categories
from distopt.data.schema import Column, Schema, find_columns
from distopt.data.source import ReadOptions
from distopt.errors import InputError, format_names
from distopt.export.float32 import measure_float32_rounding
from distopt.export.manifest import convert_from_runtime, convert_to_runtime
from distopt.runtime.documents import GeneratorEntry
from distopt.runtime.encoders.base import Cells, Conventions, read_column
from distopt.runtime.encoders.category import CategoryEncoder
from distopt.runtime.generators.base import attribute_to_sources
from distopt.runtime.refit import refit_members, update_scaling
from distopt.schedules import is_goss
from distopt.schemas.manifest import ModelManifest
from distopt.system.resources import get_usable_cpu_count


class RetrainedModel(NamedTuple):
    text: str
    schema: Schema
    manifest: ModelManifest


def retrain_locally(
    schema: Schema,
    manifest: ModelManifest,
    objective_source: str | None,
    data: Any,
    options: ReadOptions,
    notes: list[str],
) -> RetrainedModel:
    """Fit `manifest` on `data` in this process. This executes `objective_source`."""
    schema = clear_fill_values(schema)
    table = read_labelled_table(data, options, schema, notes)
    check_labels(table.source.label, len(table.rows), table.rows.labels)
    new_schema = update_schema(schema, table, count_categories(table, schema), data, notes)
    rows = table.rows
    if not schema.is_sparse and new_schema.columns != schema.columns:
        features = new_schema.encode(table.raw, table.conventions, {})
        rows = dataclasses.replace(rows, features=features)
    del table  # frees the raw cells before the fit

    namespace: dict[str, Any] = {}
    exec(objective_source or "", namespace)
    objective = namespace.get("distopt_objective")
    # The rows that GOSS samples depend on the thread count.
    has_goss = any(is_goss(member.params) for member in manifest.members)
    thread_count = 1 if has_goss else get_usable_cpu_count()
    fit_arguments = (rows.labels, rows.weights, rows.offsets, rows.query_sizes, objective)
    with translate_lightgbm_errors():
        rescaled = update_scaling(convert_to_runtime(manifest), *fit_arguments)
        text, derived = refit_members(rescaled, rows.features, *fit_arguments, thread_count)
    return build_retrained_model(text, derived, new_schema, convert_from_runtime(rescaled), rows)


def check_labels(table_name: str, row_count: int, labels: ArrayLike) -> None:
    """Raise InputError if `row_count` is too small, or all `labels` are equal."""
    if row_count < MIN_TRAINING_ROW_COUNT or not np.ptp(np.asarray(labels)):
        raise InputError(
            f"{table_name} has {row_count:,} rows with a target. Give at least "
            f"{MIN_TRAINING_ROW_COUNT}, with more than one outcome."
        )


def update_schema(
    schema: Schema,
    table: LabelledTable,
    category_counts: Mapping[str, Counter[str]],
    data: Any,
    notes: list[str],
) -> Schema:
    """Return `schema` with the categories and layout of `table`. Features keep their indices.

    `table` may be a sample of the rows that `category_counts` covers.
    """
    weight_name = schema.source["weight"]
    if weight_name and table.rows.weights is None:
        raise InputError(
            f"{table.source.label} lacks the column of weights, {weight_name!r}. Add it."
        )

    def update_column(column: Column) -> Column:
        if column.kind == "category":
            return _learn_categories(column, category_counts[column.name], notes)
        date_order = table.conventions.date_order_by_column.get(column.name, column.date_order)
        decimal = table.conventions.decimal or column.decimal
        return replace(column, date_order=date_order, decimal=decimal)

    columns = [update_column(column) for column in schema.columns]
    notes += _describe_drift(schema, table.rows)
    names = table.raw.column_names
    target_name = find_columns([schema.target.name], names)[0]
    source = build_source_layout(data, table.source, names, target_name, table.non_data_rows)
    query_name = schema.source.get("query")
    source["weight"] = find_columns([weight_name], names)[0] if weight_name else None
    source["query"] = find_columns([query_name], names)[0] if query_name else None
    source |= {"target": target_name, "decimal": table.conventions.decimal}
    return replace(schema, columns=columns, source=source)


@contextmanager
def translate_lightgbm_errors() -> Iterator[None]:
    """Raise InputError in place of a LightGBMError."""
    try:
        yield
    except lgb.basic.LightGBMError as error:
        raise InputError(
            f"LightGBM cannot fit this table: {format_lightgbm_error(error)}. Check that its "
            "target and columns are like those that the model was trained on."
        ) from None


def format_lightgbm_error(error: lgb.basic.LightGBMError) -> str:
    """Return the message of `error` without its C++ source location."""
    return str(error).partition(" at /")[0].strip()


def build_retrained_model(
    text: str,
    derived: list[GeneratorEntry],
    schema: Schema,
    manifest: ModelManifest,
    rows: Rows,
) -> RetrainedModel:
    """Update `schema` and `manifest` for the booster `text`, which was fitted on `rows`."""
    booster = lgb.Booster(model_str=text)
    gains = attribute_to_sources(booster.feature_importance("gain"), derived).tolist()
    manifest = replace(
        manifest,
        job_id=os.urandom(12).hex(),  # so that it never replaces the directory that it came from
        tree_count=booster.num_trees(),
        feature_importance=dict(zip(schema.feature_names, gains, strict=True)),
        ensemble_cost=None,
        single_cost=None,
        float32_rounding=measure_float32_rounding(text, rows.features),
    )
    schema = learn_fill_values(schema, rows.features)
    schema = replace(
        schema,
        derived=derived,
        profiles=drift.compute_histograms(schema, rows),
    )
    return RetrainedModel(text, schema, manifest)


def _learn_categories(column: Column, counts: Counter[str], notes: list[str]) -> Column:
    """Return `column` with the categories in `counts`, which maps a cell to its row count."""
    cells = Cells(column.name, list(counts), Conventions())
    cells.counts = np.array(list(counts.values()), np.int64)
    read_column(cells, column.to_dict())
    if cells.unseen:
        notes.append(
            f"Learned {len(cells.unseen):,} new categories in {column.name!r}: "
            f"{format_names(cells.unseen, 5)}."
        )
    learned_fields, _ = CategoryEncoder().fit_column(cells)
    notes += cells.notes
    return replace(column, **learned_fields)


def _describe_drift(schema: Schema, rows: Rows) -> list[str]:
    if not schema.profiles:
        return ["The model directory is from an older distopt, so drift cannot be measured."]
    notes = [
        f"Column {name!r} has drifted: its population stability index is {stability_index:.2f}."
        for name, stability_index in drift.find_drifted_columns(schema, rows).items()
    ]
    if schema.is_sparse:
        return [*notes, "In a sparse table, only the target is checked for drift."]
    return notes or ["No column has drifted from the training table."]
