"""The result of `tune`. It needs no database, and can be pickled."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distopt.data.arrays import Array
from distopt.export.model import Model, OnnxOption
from distopt.reporting import terminal
from distopt.reporting.serialization import serialize_report
from distopt.reporting.trial_rows import flatten_trial_row
from distopt.schemas import Params
from distopt.schemas.report import JobReport, TrialRow

if TYPE_CHECKING:
    import lightgbm as lgb
    import pandas as pd


@dataclass(repr=False)
class Result:
    _report: JobReport
    _trials: list[TrialRow]
    _model: Model

    @cached_property
    def report(self) -> dict[str, Any]:
        """What `distopt report --json` prints."""
        return serialize_report(self._report)

    @property
    def name(self) -> str:
        return self._report.job_name

    @property
    def best_params(self) -> Params:
        """For plain LightGBM, rounds included. Their score is `report["params_score"]`."""
        return dict(self._report.params)

    @property
    def best_score(self) -> float:
        """The best trial's validation score; NaN if the job was stopped before there was one."""
        best_trial = self._report.best_trial
        return best_trial.score if best_trial else math.nan

    @property
    def schedule(self) -> Params:
        """The model's learning-rate schedule; of an ensemble, its first member's."""
        return dict(self._model.manifest.members[0].schedule)

    @property
    def model(self) -> lgb.Booster:
        return self._model.booster

    @property
    def classes(self) -> list[Any]:
        return self._model.classes

    @cached_property
    def trials(self) -> pd.DataFrame:
        return build_trials_frame(self._trials)

    def predict(self, data: Any) -> Array:
        """Return a prediction for each row, in the target's own labels."""
        return self._model.predict(data)

    def predict_proba(self, data: Any) -> Array:
        """Return a column of probabilities for each of `classes`."""
        return self._model.predict_proba(data)

    def predict_quantiles(self, data: Any) -> Array:
        """Return a column for each of the job's quantiles, the lowest first."""
        return self._model.predict_quantiles(data)

    def encode(self, data: Any) -> Array:
        """Return the feature matrix that `model` takes."""
        return self._model.encode(data)

    def explain(self, data: Any) -> pd.DataFrame:
        """Return each column's SHAP contribution to each row's raw score."""
        return self._model.explain(data)

    def importance(self, data: Any) -> dict[str, float]:
        """Return each column's mean absolute SHAP value, on a sample of the rows of `data`."""
        return self._model.importance(data)

    def save(self, folder: str | Path, onnx: OnnxOption = False) -> Path:
        """Write the model directory at `folder`, and return its path."""
        return self._model.save(folder, onnx=onnx)

    def __repr__(self) -> str:
        return terminal.format_report(self._report)

    def _repr_html_(self) -> str:
        from distopt.reporting.html.page import render_notebook_summary

        return render_notebook_summary(self._report)


def build_trials_frame(rows: list[TrialRow]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(map(flatten_trial_row, rows))
