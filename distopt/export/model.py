"""`Model`: a fitted model that predicts from raw tables, and can be saved and retrained."""

import json
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import lightgbm as lgb
import msgspec
import numpy as np
import pyarrow as pa

from distopt.data.array_files import Matrix, stack_rows
from distopt.data.arrays import Array
from distopt.data.prediction_input import read_prediction_batches
from distopt.data.schema import Schema, convert_column_errors
from distopt.data.source import ReadOptions, deduplicate_names
from distopt.errors import InputError, require_extra
from distopt.export.float32 import measure_float32_rounding
from distopt.export.manifest import convert_to_runtime
from distopt.export.model_directory import (
    check_destination,
    read_model_directory,
    render_model_files,
    write_model_directory,
)
from distopt.export.onnx import convert_to_onnx
from distopt.export.retraining import retrain_locally
from distopt.runtime.predictor import Predictor
from distopt.schemas.manifest import ModelManifest
from distopt.system.resources import get_usable_cpu_count
from distopt.system.urls import require_local_path

if TYPE_CHECKING:
    import pandas as pd

type OnnxOption = bool | Literal["float64"]  # True gives float32 input
type EncodedBatch = tuple[Array, Array | None]  # a feature matrix, and its offsets

IMPORTANCE_ROW_COUNT = 1_000  # enough to estimate an importance to a few percent
IMPORTANCE_BATCH_ROW_COUNT = 50
IMPORTANCE_TIMEOUT_SECONDS = 1.0  # after which no further batch is started


@dataclass
class Model:
    text: str
    """The booster in LightGBM's text format."""
    schema: Schema
    manifest: ModelManifest
    objective_source: str | None = None
    notes: list[str] = field(default_factory=list)
    """Set by `retrain`: new categories, dropped rows and drifted columns."""

    @classmethod
    def load(cls, folder: str | Path) -> Model:
        """Read and verify the model directory `folder`."""
        return cls(*read_model_directory(Path(folder)))

    def save(
        self, folder: str | Path, out_of_fold: pa.Table | None = None, onnx: OnnxOption = False
    ) -> Path:
        """Write the model directory `folder` atomically, and return its absolute path.

        It must be new, empty, or hold an earlier model of the same job, which is replaced.
        """
        require_local_path(folder, "A model directory")
        directory = Path(folder).resolve()
        check_destination(directory, self.manifest.job_id)
        files = render_model_files(self.text, self.schema, self.manifest, self.objective_source)
        if onnx:
            files["model.onnx"] = convert_to_onnx(
                self.text, self._predictor, self.manifest, is_float64=onnx == "float64"
            )
        write_model_directory(directory, files, out_of_fold)
        return directory

    @cached_property
    def booster(self) -> lgb.Booster:
        return lgb.Booster(model_str=self.text)

    @property
    def classes(self) -> list[Any]:
        return self.schema.target.categories

    def predict(self, data: Any) -> Array:
        """Return a prediction for each row, in the target's labels. A dict or Series is one row."""
        return np.asarray(self._predictor.compute_predictions(self._predict_outputs(data)))

    def predict_proba(self, data: Any) -> Array:
        """Return a column of probabilities for each of `classes`."""
        if not self.classes:
            raise InputError("Only a classifier has probabilities. Use predict.")
        return self._predictor.expand_outputs(self._predict_outputs(data))

    def predict_quantiles(self, data: Any) -> Array:
        """Return a column for each of the job's quantiles, in ascending order."""
        if not self.manifest.quantiles:
            raise InputError("This model has no quantiles. Search with quantiles=[0.1, 0.9].")
        return self._predictor.expand_outputs(self._predict_outputs(data))

    def encode(self, data: Any) -> Array:
        """Return the input matrix of `booster` for `data`."""
        return self._predictor.build_inputs(self._read_matrix(data))

    def explain(self, data: Any) -> pd.DataFrame:
        """Return each column's contribution to each row's raw score, and the base value."""
        import pandas as pd

        batches = self._read_batches(data, self.schema)
        values = np.vstack([self._compute_contributions(*batch) for batch in batches])
        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(values, index, self._contribution_names)

    def importance(self, data: Any) -> dict[str, float]:
        """Return each column's mean absolute contribution, on a sample of the rows of `data`."""
        return self.compute_matrix_importance(self._read_matrix(data))

    def compute_matrix_importance(self, matrix: Array) -> dict[str, float]:
        """Return `importance` for `matrix`, which is encoded but has no generated features."""
        indices = np.random.default_rng(0).permutation(matrix.shape[0])[:IMPORTANCE_ROW_COUNT]
        deadline = time.monotonic() + IMPORTANCE_TIMEOUT_SECONDS
        sums = np.zeros(len(self.schema.columns))
        row_count = 0
        for start in range(0, len(indices), IMPORTANCE_BATCH_ROW_COUNT):
            batch_indices = indices[start : start + IMPORTANCE_BATCH_ROW_COUNT]
            contributions = self._compute_contributions(matrix[batch_indices], None)
            sums += np.abs(contributions).sum(0)[:-1]  # the last column is the base value
            row_count += len(batch_indices)
            if time.monotonic() > deadline:
                break
        names = [column.name for column in self.schema.columns]
        return dict(zip(names, (sums / row_count).tolist(), strict=True))

    def measure_float32_rounding(self, matrix: Matrix) -> None:
        """Record in `manifest` how float32 would route the training rows `matrix`, for ONNX."""
        rounding = measure_float32_rounding(self.text, matrix)
        self.manifest = msgspec.structs.replace(self.manifest, float32_rounding=rounding)

    def retrain(
        self,
        data: Any,
        trust_code: bool = False,
        options: ReadOptions | None = None,
        dask: Any = None,
        allow_open_ports: bool = False,
    ) -> Model:
        """Return a model with the same settings, fitted on `data`. Its `notes` list what changed.

        Given a Dask client or a scheduler's address as `dask`, that cluster's workers read and fit
        the table. LightGBM's sockets have no authentication and listen on every interface, so a
        cluster that is less exposed than that is refused unless `allow_open_ports` is True.
        """
        if self.objective_source and dask is not None:
            raise InputError("--dask cannot fit a custom objective. Retrain without --dask.")
        if self.objective_source and not trust_code:
            raise InputError(
                "The model has a custom objective, so retraining runs its objective.py. If you "
                "trust that code, add --trust-code."
            )
        options = options or ReadOptions()
        options = replace(options, na=[*self.schema.na, *options.na])
        notes: list[str] = []
        if dask is None:
            text, schema, manifest = retrain_locally(
                self.schema, self.manifest, self.objective_source, data, options, notes
            )
        else:
            require_extra("dask", "dask", "distributed")
            from distopt.export.dask_retraining import retrain_on_dask

            text, schema, manifest = retrain_on_dask(
                self.schema, self.manifest, data, options, notes, dask, allow_open_ports
            )
        return Model(
            add_pandas_categories(text, schema), schema, manifest, self.objective_source, notes
        )

    def predict_batches(
        self,
        data: Any,
        options: ReadOptions,
        carried: Sequence[str],
        notes: list[str],
        explain: bool = False,
    ) -> Iterator[pa.Table]:
        """Yield tables of the columns of `data` that `carried` names, followed by predictions.

        `notes` is complete only when the iterator is exhausted.
        """
        batches = read_prediction_batches(data, options, self.schema, carried, notes)
        for matrix, offsets, passthrough in batches:
            predictions = self.build_prediction_table(
                self._predictor.predict_outputs(matrix, offsets, get_usable_cpu_count())
            )
            columns = [*passthrough.columns, *predictions.columns]
            names = [*passthrough.column_names, *predictions.column_names]
            if explain:
                columns += list(self._compute_contributions(matrix, offsets).T)
                names += self._contribution_names
            yield pa.table(columns, names)

    def build_prediction_table(self, outputs: Array) -> pa.Table:
        """Return the columns that `distopt predict` writes for the booster's `outputs`."""
        return pa.table(self._predictor.build_output_columns(outputs))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    @cached_property
    def _predictor(self) -> Predictor:
        schema = msgspec.to_builtins(self.schema)
        return Predictor(self.booster, schema, convert_to_runtime(self.manifest))

    @cached_property
    def _contribution_names(self) -> list[str]:
        columns = [*self.schema.columns, *self.schema.offsets]
        base, *names = deduplicate_names(["base", *(column.name for column in columns)])
        return [f"contribution_{name}" for name in (*names, base)]

    def _compute_contributions(self, matrix: Array, offsets: Array | None) -> Array:
        if "\nis_linear=1\n" in self.text:
            raise InputError("LightGBM cannot explain linear trees. Search without linear_tree.")
        return self._predictor.compute_shap_values(matrix, offsets, get_usable_cpu_count())

    def _read_matrix(self, data: Any) -> Matrix:
        """Return the encoded features of `data`, which need not have the offset columns."""
        schema = msgspec.structs.replace(self.schema, offsets=[])
        return stack_rows([matrix for matrix, _ in self._read_batches(data, schema)])

    def _predict_outputs(self, data: Any) -> Array:
        if row := self._read_single_row(data):
            return self._predictor.predict_outputs(*row, 1)  # one thread is fastest for one row
        batches = self._read_batches(data, self.schema)
        return np.concatenate(
            [self._predictor.predict_outputs(*batch, get_usable_cpu_count()) for batch in batches]
        )

    def _read_single_row(self, data: Any) -> EncodedBatch | None:
        """Encode a mapping or a pandas Series. Return None for any other `data`."""
        is_series = type(data).__name__ == "Series" and hasattr(data, "iloc")
        row = data.to_dict() if is_series else data
        if not isinstance(row, Mapping):
            return None
        with convert_column_errors(""):
            return self._predictor.read_row(row)

    def _read_batches(self, data: Any, schema: Schema) -> Iterator[EncodedBatch]:
        """Yield the encoded rows of `data`, then issue the reader's notes as warnings."""
        if row := self._read_single_row(data):
            yield row
            return
        notes: list[str] = []
        for matrix, offsets, _ in read_prediction_batches(data, ReadOptions(), schema, (), notes):
            yield matrix, offsets
        for note in notes:
            warnings.warn(note, stacklevel=5)


def add_pandas_categories(text: str, schema: Schema) -> str:
    """Return `text` with the categories of `schema`, so that a Booster accepts a DataFrame."""
    categories = [column.categories for column in schema.columns if column.kind == "category"]
    before_categories = text[: text.rindex("pandas_categorical:")]
    return f"{before_categories}pandas_categorical:{json.dumps(categories)}\n"
