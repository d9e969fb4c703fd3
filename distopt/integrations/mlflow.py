"""Log a job, its trials and its model to MLflow."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distopt.errors import describe_error
from distopt.export.model import Model
from distopt.reporting.serialization import serialize_report
from distopt.reporting.trial_rows import write_trials_csv
from distopt.schemas.report import JobReport, TrialRow

MAX_TRIAL_RUN_COUNT = 200  # each run takes several requests; trials.csv lists every trial
# By default MLflow retries for minutes, while the user waits for their result.
HTTP_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
RUN_ID_VARIABLE = "MLFLOW_RUN_ID"
PYFUNC_MODEL_SOURCE = '''"""Predict from raw rows with the predict.py of the model directory."""

import runpy

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class DistoptModel(PythonModel):
    def load_context(self, context):
        self._predict = runpy.run_path(context.artifacts["folder"] + "/predict.py")["predict"]

    def predict(self, context, model_input: pd.DataFrame, params=None):
        return self._predict(model_input)


set_model(DistoptModel())
'''


def log_job(report: JobReport, trials: list[TrialRow], model: Model) -> tuple[bool, str]:
    """Log the job. Return whether that succeeded, and a message for the user.

    Errors are caught, so that an MLflow failure never loses the job's result.
    """
    http_settings = {name: os.environ.get(name, value) for name, value in HTTP_DEFAULTS.items()}
    try:
        with _override_environment(http_settings), tempfile.TemporaryDirectory() as directory:
            model_uri = _log_run(report, trials, model, Path(directory))
    except Exception as error:
        return False, f"The job could not be logged to MLflow ({describe_error(error)[:300]})."
    return True, f"Logged to MLflow. The model is {model_uri}"


def _log_run(report: JobReport, trials: list[TrialRow], model: Model, work_directory: Path) -> str:
    """Return the model's URI. Log a new run unless a finished run already has this model."""
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    (work_directory / "model.py").write_text(PYFUNC_MODEL_SOURCE, "utf-8")
    with (work_directory / "trials.csv").open("w", newline="", encoding="utf-8") as file:
        write_trials_csv(trials, file)
    tags = {
        "distopt.job": report.job_name,
        "distopt.task": report.problem_type,
        "distopt.target": report.target,
        "distopt.metric": report.metric,
    }
    model_digest = hashlib.sha256(f"{model.manifest.job_id}{model.text}".encode()).hexdigest()
    tags["distopt.export"] = model_digest
    run_filter = f"tags.`distopt.export` = '{model_digest}' and attributes.status = 'FINISHED'"
    parent = mlflow.active_run()
    if parent is None and (parent_id := os.environ.get(RUN_ID_VARIABLE)):
        parent = mlflow.get_run(parent_id)
    experiment_ids = [parent.info.experiment_id] if parent else None
    if existing_runs := mlflow.search_runs(experiment_ids, run_filter, output_format="list"):
        return f"runs:/{existing_runs[0].info.run_id}/model"
    with (
        _override_environment({RUN_ID_VARIABLE: None}),  # or start_run would resume that run
        mlflow.start_run(
            run_name=report.job_name,
            experiment_id=parent.info.experiment_id if parent else None,
            parent_run_id=parent.info.run_id if parent else None,
            nested=True,
            tags=tags,
        ) as run,
    ):
        mlflow.log_params(report.params)
        mlflow.log_metrics(_collect_metrics(report))
        mlflow.log_dict(serialize_report(report), "report.json")
        mlflow.log_artifact(str(work_directory / "trials.csv"))
        model_info = mlflow.pyfunc.log_model(
            name="model",
            python_model=str(work_directory / "model.py"),
            artifacts={"folder": str(model.save(work_directory / "folder"))},
            pip_requirements=[
                f"{name}=={version(name)}" for name in ("lightgbm", "numpy", "pandas")
            ],
        )
        _log_trials(run.info, trials, report.higher_is_better)
    return str(model_info.model_uri)


def _collect_metrics(report: JobReport) -> dict[str, float]:
    assert report.final_model is not None
    metrics: dict[str, float | None] = {
        "trees": report.final_model.tree_count,
        "seconds": report.time.elapsed_seconds,
    }
    for name, scores in (("validation", report.model_score), ("test", report.test)):
        if scores:
            metrics |= {f"{name}_score": scores.score, f"{name}_baseline": scores.baseline}
    return {name: value for name, value in metrics.items() if value is not None}


def _log_trials(parent: Any, trials: list[TrialRow], higher_is_better: bool) -> None:
    """Log the best `MAX_TRIAL_RUN_COUNT` of `trials` as child runs of the run info `parent`."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    def get_sort_key(trial: TrialRow) -> tuple[int, float]:
        score = trial.partial_score if trial.score is None else trial.score
        sign = -1 if higher_is_better else 1
        return -trial.fidelity.rung, sign * (score or 0)

    client = MlflowClient()
    for trial in sorted(trials, key=get_sort_key)[:MAX_TRIAL_RUN_COUNT]:
        tags = {"mlflow.parentRunId": parent.run_id, "distopt.state": trial.state}
        run = client.create_run(
            parent.experiment_id, tags=tags, run_name=f"trial {trial.trial_number}"
        )
        metrics = {
            "score": trial.score,
            "partial_score": trial.partial_score,
            "seconds": trial.duration_seconds,
        }
        params = trial.params | {"schedule": trial.schedule, "derived": trial.derived}
        client.log_batch(
            run.info.run_id,
            [
                Metric(name, value, run.info.start_time, 0)
                for name, value in metrics.items()
                if value is not None
            ],
            [Param(name, str(value)) for name, value in params.items()],
        )
        client.set_terminated(run.info.run_id, "FAILED" if trial.state == "failed" else None)


@contextmanager
def _override_environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set the variables in `values`, or unset those that are None, until the block ends."""
    previous = {name: os.environ.get(name) for name in values}
    _update_environment(values)
    try:
        yield
    finally:
        _update_environment(previous)


def _update_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
