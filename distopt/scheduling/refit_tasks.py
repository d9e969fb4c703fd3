"""Plan the refit and validation tasks that a candidate still lacks."""

from collections.abc import Sequence

from msgspec.structs import replace

from distopt.scheduling.state import SchedulerState
from distopt.schemas import (
    BASELINE_ID,
    BASELINE_TRIAL_NUMBER,
    Fidelity,
    JobSpec,
    RefitTask,
    Task,
    TaskRecord,
    ValidationTask,
    is_refit_record,
)
from distopt.schemas.candidate import Candidate
from distopt.schemas.history import History

STRAGGLER_HEARTBEAT_SECONDS = 1.5  # three missed heartbeats; a lease may outlast the deadline
MAX_REPLICA_COUNT = 2  # per task: the original, and one speculative duplicate of a straggler
SINGLE_FIT_MIN_TRAIN_FRACTION = 0.85  # of the table's rows, in the split's training set


def can_fit_once(spec: JobSpec, state: SchedulerState) -> bool:
    """Return True if one validated fit may serve as the model, with no refit on all rows.

    The validation rows must be few, and not the latest of a time series. Calibration and ensembles
    need validation scores before the refit.
    """
    metadata, problem = spec.dataset, spec.problem
    has_most_rows = (
        metadata.train_row_count >= SINGLE_FIT_MIN_TRAIN_FRACTION * metadata.row_count
        and not metadata.periods
    )
    is_plain = not (problem.ensemble or problem.is_calibrated)
    return (
        state.is_timed
        and metadata.is_long
        and metadata.split_count == 1
        and has_most_rows
        and is_plain
    )


def plan_missing_tasks(
    candidate: Candidate,
    refit: RefitTask,
    state: SchedulerState,
    split_count: int,
    with_model: bool = True,
    row_limit: int | None = None,
) -> list[Task]:
    """Return the tasks that `candidate` lacks: `refit`, then a validation for each split."""
    if candidate.has_failed:
        return []

    def is_missing(records: Sequence[TaskRecord]) -> bool:
        live_records = [record for record in records if record.state != "cancelled"]
        return len(live_records) < MAX_REPLICA_COUNT and all(
            is_straggler(r, state) for r in live_records
        )

    refit_records = list(filter(is_refit_record, candidate.records))
    if refit_records:  # a duplicate uses the rows of the first
        refit = replace(refit, is_validated=refit_records[0].task.is_validated)
    elif not with_model:
        refit = replace(refit, is_validated=False)
    tasks: list[Task] = []
    if with_model and is_missing(refit_records):
        tasks.append(refit)
    for split_index in range(split_count):
        split_records = [r for r in candidate.records if split_index in r.task.split_indices]
        if split_index not in refit.split_indices and is_missing(split_records):
            tasks.append(refit.to_validation(split_index, row_limit))
    return tasks


def plan_baseline_tasks(
    history: History, spec: JobSpec, state: SchedulerState, fidelity: Fidelity
) -> list[Task]:
    """Return the tasks that the baseline lacks to be delivered, and compared at `fidelity`."""
    baseline = history.get_baseline(fidelity.row_limit)
    is_calibrated = spec.problem.is_calibrated
    refit = RefitTask(
        trial_number=BASELINE_TRIAL_NUMBER,
        config=spec.baseline,
        candidate_id=BASELINE_ID,
        is_validated=can_fit_once(spec, state) and not fidelity.row_limit,
        threshold=baseline.threshold,
        shifts=baseline.shifts,
    )
    awaits_calibration = is_calibrated and spec.dataset.test_table_row_count and not baseline.scores
    with_model = fidelity.row_limit is None and not awaits_calibration
    tasks = plan_missing_tasks(
        baseline, refit, state, fidelity.split_count, with_model, fidelity.row_limit
    )
    validations = [task for task in tasks if isinstance(task, ValidationTask)]
    if not (is_calibrated and validations):
        return tasks
    # Like a trial, the baseline is calibrated once, on all splits together.
    split_count = validations[-1].split_indices.stop - validations[0].first_split_index
    pooled = replace(validations[0], split_count=split_count, threshold=None, shifts=[])
    return [*tasks[: -len(validations)], pooled]


def is_straggler(record: TaskRecord, state: SchedulerState) -> bool:
    """Return True if `record` runs in a timed job, and misses heartbeats or the deadline."""
    is_unresponsive = (record.heartbeat_age_seconds or 0) > STRAGGLER_HEARTBEAT_SECONDS
    # The baseline cannot be shortened, and a duplicate on the same host would be no faster.
    is_slow = will_miss_deadline(record, state) and not (
        record.task.trial_number == BASELINE_TRIAL_NUMBER and state.is_single_host
    )
    return state.is_timed and record.state == "running" and (is_unresponsive or is_slow)


def will_miss_deadline(record: TaskRecord, state: SchedulerState) -> bool:
    if record.state != "running" or record.timing is None:
        return False
    required_seconds = record.timing.remaining_seconds - (record.heartbeat_age_seconds or 0)
    return required_seconds > max(0, state.remaining_seconds + state.grace_seconds)
