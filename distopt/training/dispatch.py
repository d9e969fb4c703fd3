"""Dispatch a task to the function that executes its type."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from distopt.schemas import (
    EnsembleMergeTask,
    EnsembleSelectionTask,
    RefitTask,
    Task,
    TaskArtifacts,
    TrialTask,
    ValidationTask,
)
from distopt.training.blobs import RawScores, load_scores
from distopt.training.cross_validation import run_trial
from distopt.training.datasets import Datasets
from distopt.training.ensemble_selection import (
    MemberModel,
    run_ensemble_merge,
    run_ensemble_selection,
)
from distopt.training.fit import Checkpoint, TaskOutput
from distopt.training.refit import run_refit, run_validation

HISTOGRAM_BYTES = 80_000_000  # per trial; raised to the table's size if that is larger

ResultLoader = Callable[[list[int]], list[tuple[TaskArtifacts | None, Path]]]
"""Return the artifacts and the blob path of each completed task, given the task indices."""


def execute_task(
    datasets: Datasets, task: Task, checkpoint: Checkpoint, load_results: ResultLoader
) -> TaskOutput:
    def load_raw_scores(task_indices: list[int]) -> list[RawScores]:
        return [load_scores(path) for _, path in load_results(task_indices)]

    match task:
        case TrialTask():
            ensemble_scores = None
            if task.ensemble_selection_index is not None:
                (ensemble_scores,) = load_raw_scores([task.ensemble_selection_index])
            trial = _limit_histogram_pool(task, datasets)
            return run_trial(datasets, trial, checkpoint, ensemble_scores)
        case ValidationTask():
            return run_validation(datasets, task, checkpoint)
        case RefitTask():
            return run_refit(datasets, task, checkpoint)
        case EnsembleSelectionTask():
            return run_ensemble_selection(datasets, task, load_raw_scores(task.trial_indices))
        case EnsembleMergeTask():
            models = [
                MemberModel(artifacts.model, path)
                for artifacts, path in load_results(task.refit_indices)
                if artifacts and artifacts.model
            ]
            return run_ensemble_merge(datasets, task, load_raw_scores(task.trial_indices), models)


def _limit_histogram_pool(trial: TrialTask, datasets: Datasets) -> TrialTask:
    """Return `trial` with a default `histogram_pool_size` that bounds its memory.

    A trial holds one booster per split, and each would otherwise cache a histogram for every leaf.
    """
    bytes_per_booster = max(HISTOGRAM_BYTES, datasets.metadata.size_bytes) / len(
        trial.split_indices
    )
    params = {"histogram_pool_size": bytes_per_booster / 2**20, **trial.config.params}
    return replace(trial, config=replace(trial.config, params=params))
