"""A task together with its progress and its outcome, as the job's log stores it."""

from datetime import datetime
from typing import Literal, TypeGuard

from distopt.schemas.base import Record
from distopt.schemas.task_results import (
    CandidateResult,
    EnsembleMergeResult,
    EnsembleSelectionResult,
    FitTiming,
    RefitResult,
    TaskArtifacts,
    TaskCancellation,
    TaskFailure,
    TaskResult,
    TrialResult,
)
from distopt.schemas.tasks import (
    CandidateTask,
    EnsembleMergeTask,
    EnsembleSelectionTask,
    RefitTask,
    Task,
    TrialTask,
    ValidationTask,
)

type TaskState = Literal["queued", "running", "done", "pruned", "failed", "cancelled"]


class TaskRecord[T: Task = Task, R: TaskResult = TaskResult](Record, frozen=True, kw_only=True):
    task: T
    outcome: R | TaskFailure | TaskCancellation | None = None
    """None while the task is queued or running."""
    artifacts: TaskArtifacts | None = None
    timing: FitTiming | None = None
    worker: str | None = None
    attempt_count: int = 0
    started_at: datetime | None = None
    heartbeat_age_seconds: float | None = None
    """None unless the task is running."""

    @property
    def state(self) -> TaskState:
        if self.outcome:
            return self.outcome.state
        return "running" if self.worker else "queued"

    @property
    def optional_result(self) -> R | None:
        """None if the task is unfinished, has failed or was cancelled."""
        return None if isinstance(self.outcome, TaskFailure | TaskCancellation) else self.outcome

    @property
    def result(self) -> R:
        result = self.optional_result
        assert result is not None, f"a task in state {self.state!r} has no result"
        return result

    @property
    def error(self) -> str | None:
        return self.outcome.error if isinstance(self.outcome, TaskFailure) else None

    @property
    def duration_seconds(self) -> float:
        """0 for a task that has no result."""
        result = self.optional_result
        return result.duration_seconds if result else 0.0


type TrialRecord = TaskRecord[TrialTask, TrialResult]
type RefitRecord = TaskRecord[RefitTask, RefitResult]
type ModelRecord = TaskRecord[RefitTask | EnsembleMergeTask, RefitResult | EnsembleMergeResult]
type CandidateRecord = TaskRecord[CandidateTask, CandidateResult]
type EnsembleSelectionRecord = TaskRecord[EnsembleSelectionTask, EnsembleSelectionResult]


def is_trial_record(record: TaskRecord) -> TypeGuard[TrialRecord]:
    return isinstance(record.task, TrialTask)


def is_refit_record(record: TaskRecord) -> TypeGuard[RefitRecord]:
    return isinstance(record.task, RefitTask)


def is_model_record(record: TaskRecord) -> TypeGuard[ModelRecord]:
    return isinstance(record.task, RefitTask | EnsembleMergeTask)


def is_candidate_record(record: TaskRecord) -> TypeGuard[CandidateRecord]:
    return isinstance(record.task, ValidationTask | RefitTask | EnsembleMergeTask)


def is_ensemble_selection_record(record: TaskRecord) -> TypeGuard[EnsembleSelectionRecord]:
    return isinstance(record.task, EnsembleSelectionTask)
