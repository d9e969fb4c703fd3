"""Load a job's incumbent model, or fit the model of any trial in this process."""

from functools import cache

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from distopt.data.array_files import Matrix, load_matrix
from distopt.errors import DistoptError, InputError
from distopt.export.model import Model
from distopt.reporting.incumbent_model import build_job_model, load_incumbent_model
from distopt.scheduling.incumbent import build_fallback_model_task
from distopt.scheduling.refit_configs import build_trial_model_task
from distopt.scheduling.small_model import build_small_model_task
from distopt.schemas import RefitTask, TaskRecord
from distopt.schemas.history import History
from distopt.storage.view import JobView
from distopt.system.resources import get_usable_cpu_count
from distopt.training.cross_validation import run_trial
from distopt.training.datasets import Datasets
from distopt.training.refit import predict_member_raw_scores, run_refit
from distopt.worker.executor import TrustPolicy, open_datasets

MAX_DOWNLOAD_BYTES = 256 * 2**20


def build_model(
    view: JobView,
    trial: int | str | None = None,
    out_of_fold: bool = False,
    trust_code: bool = False,
) -> tuple[Model, pa.Table | None]:
    """Return the model of `trial`, or the incumbent, and its predictions if `out_of_fold`."""

    @cache
    def get_datasets() -> Datasets:
        datasets = open_datasets(
            view.database, view.job, view.spec, TrustPolicy(trusts_all_code=trust_code)
        )
        datasets.thread_count = get_usable_cpu_count()
        return datasets

    model = load_incumbent_model(view) if trial is None else None
    if model is None:
        try:
            task = _build_model_task(trial, view, get_datasets())
            output = run_refit(get_datasets(), task, lambda _: None)
        except DistoptError:
            raise
        except Exception as error:
            raise DistoptError(
                f"The model cannot be fitted: {error}. See distopt report."
            ) from None
        assert output.blob is not None and output.artifacts.model is not None
        model = build_job_model(view, output.blob, output.artifacts.model, task)
    model.measure_float32_rounding(_load_training_matrix(view))
    return model, _predict_out_of_fold(get_datasets(), model) if out_of_fold else None


def _load_training_matrix(view: JobView) -> Matrix:
    """Return the training features, or their stored sample if they exceed `MAX_DOWNLOAD_BYTES`."""
    blobs = view.job.blobs
    is_large = view.spec.dataset.size_bytes > MAX_DOWNLOAD_BYTES
    digest = blobs.sample if is_large and blobs.sample else blobs.features
    return load_matrix(view.database.blobs.fetch_file(digest))


def _build_model_task(name: int | str | None, view: JobView, datasets: Datasets) -> RefitTask:
    history = History(view.records)
    if name is None:
        return build_fallback_model_task(history, view.spec)
    if str(name).lower() == "small" and (small := build_small_model_task(history, view.spec)):
        return small
    trial = history.trials.get(int(name)) if str(name).isdecimal() else None
    if trial is None:
        raise InputError(f"The job has no trial {name}. See distopt trials.")
    if trial.state != "done":  # it has no round count yet
        task = replace(trial.task, pruning_thresholds=[], time_limit_seconds=None)
        trial = TaskRecord(task=task, outcome=run_trial(datasets, task, lambda _: None).result)
    return build_trial_model_task(trial, view.spec)


def _predict_out_of_fold(datasets: Datasets, model: Model) -> pa.Table:
    """Predict the rows of each validation split. `row` is the index in the user's table."""
    members = model.manifest.members
    scorer = datasets.create_scorer(members[0].params)
    arrays = datasets.arrays
    tables = []
    for split_index in range(datasets.metadata.split_count):
        raw_scores = sum(
            member.weight * predict_member_raw_scores(datasets, member, split_index)
            for member in members
        )
        raw_scores = np.asarray(raw_scores) + (model.manifest.shifts or 0)
        source, row_indices = datasets.get_validation_rows(split_index, None)
        rows = source.take(row_indices, with_features=False)
        table = model.build_prediction_table(scorer.compute_predictions(raw_scores, rows))
        labels = rows.labels
        if not arrays.valid:
            row_indices = arrays.source_row_indices[row_indices].astype(np.int64)
        leading = {
            "row": row_indices,
            "split": np.full(len(labels), split_index + 1),
            "actual": pa.array(model.classes).take(labels.astype(int)) if model.classes else labels,
        }
        tables.append(pa.table(leading | {name: table[name] for name in table.column_names}))
    return pa.concat_tables(tables).sort_by("row")
