"""Compute predictions and SHAP values from encoded features."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import lightgbm as lgb
import numpy as np
from numpy.typing import NDArray

from .documents import ColumnDict, ManifestDict, SchemaDict
from .encoders.base import (
    Cells,
    ColumnEncoder,
    Conventions,
    Floats,
    describe_unseen_values,
    format_cell,
    read_column,
)
from .encoders.number import compute_offset_scores
from .generators.base import FeatureGenerator, append_generated_features, attribute_to_sources
from .links import get_link

OMP_PAUSE_SOFT = 1


def _release_openmp_threads() -> None:
    """End the calling thread's OpenMP pool, which the next parallel region starts again.

    A child of fork() has no worker threads, and GNU OpenMP would wait for them for ever.
    """
    library = lgb.basic._LIB  # type: ignore[attr-defined]  # its handle finds the OpenMP it links
    if pause := getattr(library, "omp_pause_resource_all", None):  # since OpenMP 5.0
        pause(OMP_PAUSE_SOFT)


if sys.platform == "linux":  # LLVM's OpenMP, which macOS has, handles fork() itself
    os.register_at_fork(before=_release_openmp_threads)


def predict_class_indices(probabilities: Floats, threshold: float | None) -> Any:
    """Return each row's class index. A binary `threshold` of None means 0.5."""
    if probabilities.ndim == 2:
        return probabilities.argmax(1)
    return (probabilities > (0.5 if threshold is None else threshold)).astype(int)


def find_median_index(quantiles: list[float]) -> int:
    """Return the index of the quantile nearest to 0.5, which serves as the point prediction."""
    return min(range(len(quantiles)), key=lambda index: round(abs(quantiles[index] - 0.5), 9))


class Predictor:
    """A booster with its `schema` (schema.json) and `manifest` (params.json).

    A `matrix` argument has the input features, without generated ones. `offsets` has a column of
    raw scores for each of the schema's `offsets`.
    """

    def __init__(self, booster: lgb.Booster, schema: SchemaDict, manifest: ManifestDict) -> None:
        self.booster = booster
        self.schema = schema
        self._manifest = manifest
        self._objective: str = manifest["members"][0]["params"]["objective"]
        self._generators = list(map(FeatureGenerator.load, schema.get("derived", [])))
        self.quantiles = manifest.get("quantiles", [])
        classes = schema["target"].get("categories", [])
        has_text_classes = bool(classes) and isinstance(classes[0], str)
        self.classes = np.array(classes, object if has_text_classes else None)

    def build_inputs(self, matrix: Floats) -> Floats:
        """Return the booster's input: `matrix`, then the generated features."""
        return append_generated_features(matrix, self._generators)

    def predict_outputs(
        self, matrix: Floats, offsets: Floats | None, thread_count: int = 0
    ) -> Floats:
        """Return values, probabilities or a column per quantile, in LightGBM's shapes."""
        inputs = self.build_inputs(matrix)
        if offsets is None:
            return np.asarray(self.booster.predict(inputs, num_threads=thread_count))
        raw = np.asarray(self.booster.predict(inputs, raw_score=True, num_threads=thread_count))
        raw = raw / self._averaged_round_count
        return get_link(self._objective).compute_mean((raw.T + offsets.sum(1)).T)

    def compute_predictions(self, outputs: Floats) -> Any:
        """Return each row's class label or value."""
        if len(self.classes):
            return self.classes[predict_class_indices(outputs, self._manifest["threshold"])]
        if self.quantiles:
            return self.expand_outputs(outputs)[:, find_median_index(self.quantiles)]
        return outputs

    def expand_outputs(self, outputs: Floats) -> Floats:
        """Return a column for each class probability or quantile."""
        if self.quantiles:  # quantiles are fitted independently, so they could cross
            return np.sort(outputs.reshape(len(outputs), -1))
        if outputs.ndim == 1:
            return np.array([1 - outputs, outputs]).T
        is_one_vs_all = self._objective == "multiclassova"
        return outputs / outputs.sum(axis=1, keepdims=True) if is_one_vs_all else outputs

    def build_output_columns(self, outputs: Floats) -> dict[str, NDArray[Any]]:
        """Return the columns of the prediction table, by name."""
        columns = {"prediction": self.compute_predictions(outputs)}
        names = [f"probability_{label}" for label in self.classes.tolist()]
        names += [f"quantile_{quantile}" for quantile in self.quantiles]
        if names:
            columns.update(zip(names, self.expand_outputs(outputs).T, strict=True))
        return columns

    def compute_shap_values(
        self, matrix: Floats, offsets: Floats | None, thread_count: int = 0
    ) -> Floats:
        """Return the predicted output's SHAP values: each column, each offset, then the base."""
        inputs = self.build_inputs(matrix.toarray() if hasattr(matrix, "toarray") else matrix)
        values = np.asarray(
            self.booster.predict(inputs, pred_contrib=True, num_threads=thread_count)
        )
        values = values.reshape(len(inputs), -1, inputs.shape[1] + 1) / self._averaged_round_count
        # Each row's predicted output: the most probable class, or the sorted median quantile.
        rank = find_median_index(self.quantiles) if self.quantiles else -1
        values = values[np.arange(len(values)), np.argsort(values.sum(2))[:, rank]]
        widths = [len(column.get("parts", [])) or 1 for column in self.schema["columns"]]
        by_feature = attribute_to_sources(values[:, :-1], self.schema.get("derived", []))
        blocks = [np.add.reduceat(by_feature, np.cumsum([0, *widths[:-1]]), axis=1)]
        if offsets is not None:
            blocks.append(offsets)
        return np.hstack([*blocks, values[:, -1:]])

    def read_row(self, row: Mapping[Any, Any]) -> tuple[Floats, Floats | None] | None:
        """Return one row's `matrix` and `offsets`, or None if it must be read as a table."""
        values: list[float] = []
        for name, read in self._cell_readers:
            if name not in row or (features := read(row[name])) is None:
                return None
            values += features
        if not (columns := self.schema.get("offsets")):
            return np.array([values]), None
        offsets = compute_offset_scores(np.array([values[-len(columns) :]]), columns)
        return np.array([values[: -len(columns)]]), offsets

    @cached_property
    def _averaged_round_count(self) -> int:
        """A random forest predicts its trees' mean, but its raw scores and SHAP values are sums."""
        is_forest = "\naverage_output\n" in self.booster.model_to_string(num_iteration=1)
        return self.booster.current_iteration() if is_forest else 1

    @cached_property
    def _cell_readers(self) -> list[tuple[str, Callable[[object], list[float] | None]]]:
        columns = [*self.schema["columns"], *self.schema.get("offsets", [])]
        return [
            (column["name"], _build_cell_reader(column, self.schema["na"])) for column in columns
        ]


def _build_cell_reader(column: ColumnDict, na: list[str]) -> Callable[[object], list[float] | None]:
    encoder = ColumnEncoder.by_kind[column["kind"]]
    read_fast = encoder.build_cell_reader(column, Conventions(na))

    def read_cell(cell: Any) -> list[float] | None:
        if (features := read_fast(cell)) is not None:
            return features
        if not (cell is None or np.isscalar(cell)):
            return None
        cells = Cells(column["name"], ["" if cell is None else format_cell(cell)], Conventions(na))
        values = read_column(cells, column)
        if cells.unseen:
            warnings.warn(describe_unseen_values(column["name"], cells.unseen), stacklevel=5)
        return [float(feature[0]) for feature in encoder.compute_features(values, column)]

    return read_cell
