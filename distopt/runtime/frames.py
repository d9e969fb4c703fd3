"""Encode a pandas DataFrame by a model's schema, for the scripts that run without distopt."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix  # a dependency of LightGBM

from .documents import ColumnDict, SchemaDict
from .encoders.base import (
    CellError,
    ColumnEncoder,
    Conventions,
    Floats,
    SeriesCells,
    describe_filled_blanks,
    describe_unseen_values,
    normalize_column_name,
    read_column,
)
from .encoders.number import compute_offset_scores
from .predictor import Predictor
from .sparse_imputation import fill_sparse_blanks

SPARSE_CELLS = "(sparse cells)"  # a column that holds each row's column indices and values


def convert_to_frame(rows: Any, schema: SchemaDict) -> pd.DataFrame:
    """Convert any input of `pd.DataFrame`, a sparse matrix, or one row as a dict or a Series."""
    if hasattr(rows, "tocsr"):
        return _convert_sparse_matrix(rows, schema)
    is_mapping = isinstance(rows, dict | pd.Series)
    if is_mapping and not any(map(pd.api.types.is_list_like, dict(rows).values())):
        return pd.DataFrame([dict(rows)], dtype=object)
    frame = pd.DataFrame(rows)
    index_names = [name for name in frame.index.names if name and name not in frame]
    if index_names:
        frame = frame.reset_index(index_names).set_axis(frame.index)
    return frame


def _convert_sparse_matrix(matrix: Any, schema: SchemaDict) -> pd.DataFrame:
    """Convert `matrix` to one `SPARSE_CELLS` column if the model is sparse, else to dense ones."""
    if not schema.get("is_sparse"):
        return pd.DataFrame(matrix.toarray())
    last_name = schema["columns"][-1]["name"]
    if matrix.shape[1] <= _parse_column_index(last_name):
        raise CellError(f"The table has no column {last_name!r}. Add it.")
    matrix = matrix.tocsr()
    by_row = (np.split(part, matrix.indptr[1:-1]) for part in (matrix.indices, matrix.data))
    return pd.DataFrame({SPARSE_CELLS: list(zip(*by_row, strict=True))})


def select_sparse_columns(cells: Any, names: list[str]) -> Any:
    """Return the columns `names` of a `SPARSE_CELLS` column as a CSR matrix."""
    selected = list(map(_parse_column_index, names))
    indices, values = map(np.concatenate, zip(*cells, strict=True))
    starts = np.cumsum([0, *(len(row_indices) for row_indices, _ in cells)])
    shape = len(cells), indices.max(initial=max(selected)) + 1
    matrix = csr_matrix((values.astype(float), indices, starts), shape)[:, selected]
    matrix.sum_duplicates()
    return matrix


def _parse_column_index(name: str) -> int:
    return int(name.removeprefix("f"))


def get_cells(frame: pd.DataFrame, name: str, schema: SchemaDict) -> SeriesCells:
    """Return the column `name`, whatever its letter case and spacing in `frame`."""
    matches: list[Any] = [name]
    if name not in frame:
        matches = [
            label
            for label in frame
            if normalize_column_name(str(label)) == normalize_column_name(name)
        ]
    if len(matches) != 1:
        raise CellError(f"The table has no column {name!r}. Add it.")
    return SeriesCells(name, frame[matches[0]], Conventions(schema["na"]))


def read_values(frame: pd.DataFrame, column: ColumnDict, schema: SchemaDict) -> Floats:
    """Read one column as it was read in training."""
    cells = get_cells(frame, column["name"], schema)
    values = read_column(cells, column)
    if cells.unseen:
        warnings.warn(describe_unseen_values(column["name"], cells.unseen), stacklevel=2)
    return values


def encode_features(frame: pd.DataFrame, schema: SchemaDict) -> Any:
    """Return the matrix of the input features, without generated features."""
    if SPARSE_CELLS in frame:
        names = [column["name"] for column in schema["columns"]]
        matrix = select_sparse_columns(frame[SPARSE_CELLS], names)
        fill_values = [column.get("fill_values", []) for column in schema["columns"]]
        for index, row_count in fill_sparse_blanks(matrix, fill_values).items():
            warnings.warn(describe_filled_blanks(names[index], row_count), stacklevel=2)
        return matrix
    features = []
    for column in schema["columns"]:
        values = read_values(frame, column, schema)
        features += ColumnEncoder.by_kind[column["kind"]].compute_features(values, column)
    return np.array(features).T


def encode_offsets(frame: pd.DataFrame, schema: SchemaDict) -> Floats | None:
    if not (columns := schema.get("offsets")):
        return None
    values = [read_values(frame, column, schema) for column in columns]
    return compute_offset_scores(np.array(values).T, columns)


def encode_inputs(predictor: Predictor, rows: Any) -> Floats:
    """Return the matrix that the booster takes for `rows`."""
    frame = convert_to_frame(rows, predictor.schema)
    return predictor.build_inputs(encode_features(frame, predictor.schema))


def predict_outputs(predictor: Predictor, frame: pd.DataFrame) -> Floats:
    schema = predictor.schema
    return predictor.predict_outputs(encode_features(frame, schema), encode_offsets(frame, schema))
