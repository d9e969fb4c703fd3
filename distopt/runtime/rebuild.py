"""Retrain an exported model from a pandas DataFrame, without distopt."""

import warnings
from collections.abc import Callable
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd

from .checksum import compute_rows_checksum
from .documents import ColumnDict, ManifestDict, SchemaDict
from .encoders.base import format_cell
from .encoders.category import CategoryEncoder
from .frames import convert_to_frame, encode_features, encode_offsets, get_cells, read_values
from .non_data_rows import matches_stored_cell
from .predictor import Predictor
from .refit import refit_members

DIFFERENT_ROWS_WARNING = (
    "These rows are not the ones that the job trained on, so this is not the delivered model. "
    "If the table has not changed, pandas reads it differently: use distopt retrain."
)


def select_training_rows(rows: Any, schema: SchemaDict) -> pd.DataFrame:
    """Return the rows that have a target, in the order in which the job trained on them."""
    source = schema["source"]
    frame = _drop_non_data_rows(convert_to_frame(rows, schema), schema)
    frame = frame[~np.isnan(read_values(frame, schema["target"], schema))]
    if not source["query"]:
        return frame
    tie_breakers = np.arange(len(frame), dtype=float)
    if (seed := source.get("query_shuffle_seed")) is not None:
        tie_breakers = np.random.default_rng(seed).random(len(frame))
    return frame.iloc[np.lexsort((tie_breakers, _compute_query_indices(frame, schema)))]


def learn_categories(frame: pd.DataFrame, schema: SchemaDict) -> SchemaDict:
    """Return `schema` with the categories that each categorical feature has in `frame`."""
    columns = []
    for column in schema["columns"]:
        if column["kind"] == "category":
            state, _ = CategoryEncoder().fit_column(get_cells(frame, column["name"], schema))
            column = column.copy()
            column["categories"] = state["categories"]
        columns.append(column)
    return {**schema, "columns": columns}


def train_model(
    frame: pd.DataFrame,
    schema: SchemaDict,
    manifest: ManifestDict,
    objective: Callable[..., Any] | None = None,
) -> Predictor:
    """Fit the members of `manifest` on `frame`, which `select_training_rows` has returned."""
    source = schema["source"]
    labels = read_values(frame, schema["target"], schema)
    matrix = encode_features(frame, schema)
    weights = query_sizes = None
    if source["weight"]:
        column: ColumnDict = {
            "name": source["weight"],
            "kind": "number",
            "decimal": source["decimal"],
        }
        weights = read_values(frame, column, schema)
    if source["query"]:
        query_sizes = np.bincount(_compute_query_indices(frame, schema))
    if (offsets := encode_offsets(frame, schema)) is not None:
        offsets = offsets.sum(1)
    expected = source.get("checksum")
    if expected is not None and compute_rows_checksum(matrix, labels, weights, offsets) != expected:
        warnings.warn(DIFFERENT_ROWS_WARNING, stacklevel=2)

    # The rows that GOSS samples depend on the thread count.
    has_goss = any("goss" in member["params"].values() for member in manifest["members"])
    thread_count = 1 if has_goss else 0
    text, generator_entries = refit_members(
        manifest, matrix, labels, weights, offsets, query_sizes, objective, thread_count
    )
    booster = lgb.Booster(model_str=text)
    booster.pandas_categorical = [
        column.get("categories", []) for column in schema["columns"] if column["kind"] == "category"
    ]
    return Predictor(booster, schema | {"derived": generator_entries}, manifest)


def _drop_non_data_rows(frame: pd.DataFrame, schema: SchemaDict) -> pd.DataFrame:
    """Drop the training file's totals and notes, where `frame` has the same target cells.

    An entry of `left_out` whose stored cell is None applies to any cell.
    """
    targets = get_cells(frame, schema["target"]["name"], schema).source
    is_data = np.ones(len(frame), bool)
    for row, stored in schema["source"].get("left_out", []):
        if row < len(frame):
            cell = format_cell(targets.iloc[row])
            is_data[row] = stored is not None and not matches_stored_cell(cell, stored)
    return frame[is_data]


def _compute_query_indices(frame: pd.DataFrame, schema: SchemaDict) -> Any:
    """Return each row's query index, from 0 in order of first appearance."""
    queries = get_cells(frame, schema["source"]["query"] or "", schema).source
    return pd.factorize(queries.map(lambda cell: format_cell(cell).strip()))[0]
