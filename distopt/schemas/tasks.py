"""The tasks that a coordinator enqueues. A job is an append-only log of them."""

import math
from typing import Literal

from distopt.schemas.base import Record
from distopt.schemas.job_spec import Config

type Point = dict[str, float]
"""The sampled value of each active hyperopt label."""

BASELINE_TRIAL_NUMBER = 0
"""The trial number of default LightGBM."""


class Fidelity(Record, frozen=True, kw_only=True):
    """The resources with which a trial is evaluated."""

    split_count: int
    round_multiplier: float = 1.0
    """Multiplies the rounds, and divides the learning rate."""
    row_limit: int | None = None
    """Training rows for each split; None for all of them."""


class CandidateId(Record, frozen=True):
    """Identifies the tasks that fit and validate one model.

    - `baseline`: default LightGBM.
    - `tuned`: a refit of a trial.
    - `member`: a refit of a trial for an ensemble.
    - `ensemble`: several members, merged.
    - `small`: a smaller model that is only validated. Its key is that of the model it shrinks.
    - `delivered`: a model that was delivered on its trial's scores, with no validation of its own.
    """

    role: Literal["baseline", "tuned", "member", "ensemble", "small", "delivered"]
    key: str = ""


BASELINE_ID = CandidateId("baseline")


class _BaseTask(Record, frozen=True, kw_only=True, tag_field="kind"):
    index: int = 0
    """The position in the job's log."""
    trial_number: int
    config: Config
    timeout_seconds: float = math.inf
    thread_count: int = 1
    """The scheduler keeps this many worker processes' cores free for the task."""
    is_urgent: bool = False
    """If True, running trials are cancelled to make room for it before the deadline."""


class TrialTask(_BaseTask, frozen=True, kw_only=True, tag="trial"):
    """Cross-validate `config` with early stopping and pruning."""

    fidelity: Fidelity = Fidelity(split_count=0)
    rung: int = 0
    config_key: str = ""
    """The hash of the sampled config, which is the same on every rung."""
    point: Point = {}
    pruning_thresholds: list[float] = []
    """After each split, the mean loss so far above which the trial is pruned."""
    ensemble_selection_index: int | None = None
    """If set, the trial is pruned as soon as it does not improve that task's ensemble."""
    time_limit_seconds: float | None = None
    """The time after which the trial stops boosting."""

    @property
    def effective_config(self) -> Config:
        return self.config.scale_rounds(self.fidelity.round_multiplier)

    @property
    def split_indices(self) -> range:
        return range(self.fidelity.split_count)


class _SingleModelTask(_BaseTask, frozen=True, kw_only=True):
    """`config` has a fixed number of rounds."""

    candidate_id: CandidateId
    rung: int = 0
    """The rung of the trial from which `config` was derived."""
    threshold: float | None = None
    """The decision threshold. If the job needs one and this is None, a validation tunes it."""
    shifts: list[float] = []
    """The calibration shift of each quantile, tuned likewise if empty."""
    reference_id: CandidateId | None = None
    """For a config with a schedule, the constant-rate candidate that it has to beat."""


class ValidationTask(_SingleModelTask, frozen=True, kw_only=True, tag="validation"):
    """Fit `config` on consecutive splits, and score it on their validation rows."""

    first_split_index: int = 0
    split_count: int = 1
    row_limit: int | None = None

    @property
    def split_indices(self) -> range:
        return range(self.first_split_index, self.first_split_index + self.split_count)


class RefitTask(_SingleModelTask, frozen=True, kw_only=True, tag="refit"):
    """Fit `config` on all rows, and store the model."""

    is_validated: bool = False
    """If True, fit on the first split's training rows instead, and score on its validation rows."""
    train_row_limit: int | None = None
    time_limit_seconds: float | None = None
    """If set, the fit stops early enough to be scored within this time."""
    member_trial_index: int | None = None
    """For an ensemble member, the index of its trial's task."""

    @property
    def split_indices(self) -> range:
        return range(1 if self.is_validated else 0)

    def to_validation(self, split_index: int, row_limit: int | None = None) -> ValidationTask:
        return ValidationTask(
            trial_number=self.trial_number,
            config=self.config,
            candidate_id=self.candidate_id,
            rung=self.rung,
            threshold=self.threshold,
            shifts=self.shifts,
            reference_id=self.reference_id,
            first_split_index=split_index,
            row_limit=row_limit,
        )


class _EnsembleTask(_BaseTask, frozen=True, kw_only=True):
    """`trial_number` and `config` are those of the best trial in `trial_indices`."""

    split_count: int
    trial_indices: list[int]
    """The tasks of the trials to choose from, best first."""
    size_fractions: list[float]
    """The size of each trial's model, as a fraction of the limit for the whole ensemble."""

    @property
    def split_indices(self) -> range:
        return range(self.split_count)


class EnsembleSelectionTask(_EnsembleTask, frozen=True, kw_only=True, tag="ensemble_selection"):
    """Choose a weight for each trial from its out-of-fold raw scores."""


class EnsembleMergeTask(_EnsembleTask, frozen=True, kw_only=True, tag="ensemble_merge"):
    """Choose the weights, and merge the trials' refitted models into one."""

    candidate_id: CandidateId
    refit_indices: list[int]
    """For each of `trial_indices`, the task that fitted its model."""


type CandidateTask = ValidationTask | RefitTask | EnsembleMergeTask
type Task = TrialTask | ValidationTask | RefitTask | EnsembleSelectionTask | EnsembleMergeTask


def make_refit_task(task: ValidationTask | RefitTask) -> RefitTask:
    """Return the task that fits the same candidate as `task` on all rows."""
    return RefitTask(
        trial_number=task.trial_number,
        config=task.config,
        candidate_id=task.candidate_id,
        rung=task.rung,
        threshold=task.threshold,
        shifts=task.shifts,
        reference_id=task.reference_id,
    )
