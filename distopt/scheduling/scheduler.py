"""Plan a job's next tasks from its history and its budget.

Scheduling is asynchronous, with no barrier between batches of trials. All state is in the history,
so another coordinator can take over at any time.
"""

import math
from dataclasses import dataclass, field
from statistics import fmean

from msgspec.structs import replace

from distopt.scheduling.ensemble_finalizer import EnsembleFinalizer
from distopt.scheduling.incumbent import find_incumbent
from distopt.scheduling.refit_candidates import select_refit_candidates
from distopt.scheduling.refit_tasks import can_fit_once, plan_baseline_tasks, will_miss_deadline
from distopt.scheduling.single_model_finalizer import SingleModelFinalizer
from distopt.scheduling.small_model import plan_small_model_tasks
from distopt.scheduling.state import SchedulerState
from distopt.scheduling.successive_halving import TrialScheduler
from distopt.scheduling.timed_finalizer import TimedFinalizer
from distopt.schemas import (
    BASELINE_TRIAL_NUMBER,
    Fidelity,
    JobSpec,
    Task,
    TaskRecord,
    TrialTask,
    is_candidate_record,
    is_refit_record,
    is_trial_record,
)
from distopt.schemas.history import History
from distopt.search_space.distributions import Fixed, Group, SearchSpace, walk_nodes

Finalizer = SingleModelFinalizer | TimedFinalizer | EnsembleFinalizer

MAX_INITIAL_FAILURE_COUNT = 10  # the job fails if this many first trials all fail
REFILL_SECONDS = 0.1  # the queue holds at least as much work as is done while it is refilled
WORKERS_PER_QUEUED_TRIAL = 4  # among many workers, several finish at once
MAX_QUEUED_TRIAL_COUNT = 128  # trials sampled far ahead cannot use recent results
TIMEOUT_FACTOR = 100  # times the slowest complete trial
MIN_TIMEOUT_SECONDS = 300.0  # a busy machine may stall for minutes
INITIAL_TIMEOUT_SECONDS = 6 * 3600.0  # until a trial has completed


@dataclass(frozen=True)
class Plan:
    tasks: list[Task] = field(default_factory=list)
    cancelled_indices: list[int] = field(default_factory=list)
    """The indices of the tasks to cancel."""
    is_finished: bool = False
    error: str | None = None
    valid_seconds: float = math.inf
    """After this long, the plan changes even if no result has come in."""


class Scheduler:
    def __init__(self, spec: JobSpec) -> None:
        self._spec = spec
        self.space = SearchSpace.from_builtins(spec.space)
        nodes = [node for node, _ in walk_nodes(self.space.root)]
        has_schedule = any(isinstance(node, Group) and "schedule" in node.entries for node in nodes)
        self._allows_constant = not has_schedule or Fixed("constant") in nodes
        self._trial_scheduler = TrialScheduler(spec, self.space)

    def create_plan(self, history: History, state: SchedulerState) -> Plan:
        """Return the tasks to enqueue or cancel now, or a plan that ends the job."""
        first_index = state.budget.first_task_index
        if history.best_trial is None and _starts_with_failures(history, first_index):
            return _build_failure_plan(history)
        if _is_past_deadline(history, state):
            return Plan(is_finished=True)
        queue_capacity = self._compute_queue_capacity(history, state)
        if history.unfinished_records and not (queue_capacity or state.is_timed):
            return Plan()
        if cancelled_indices := _find_tasks_to_cancel(history, state):
            return Plan(cancelled_indices=cancelled_indices)

        tasks, search_seconds = self._plan_tasks(history, state, queue_capacity)
        if tasks or history.unfinished_records:
            hard_deadline_seconds = state.remaining_seconds + state.grace_seconds
            deadlines = (search_seconds, state.remaining_seconds, hard_deadline_seconds)
            valid_seconds = min((seconds for seconds in deadlines if seconds > 0), default=math.inf)
            tasks = self._assign_indices_and_timeouts(tasks, history, state)
            return Plan(tasks, valid_seconds=valid_seconds)
        if history.best_trial and find_incumbent(history):
            return Plan(is_finished=True)
        return _build_failure_plan(history)

    def _plan_tasks(
        self, history: History, state: SchedulerState, queue_capacity: int
    ) -> tuple[list[Task], float]:
        """Return the next tasks, and the seconds until finalization has to start."""
        trial_scheduler = self._trial_scheduler
        finalizer = self._create_finalizer(history, state)
        search_seconds = state.remaining_seconds
        if finalizer:
            search_seconds -= finalizer.finalization_seconds
        rung = trial_scheduler.select_rung(history, state, search_seconds)

        # Candidates are validated on unsampled splits, even while the trials use a sample.
        fidelity = trial_scheduler.get_fidelity(rung)
        unsampled_fidelity = Fidelity(split_count=fidelity.split_count)
        tasks = plan_baseline_tasks(history, self._spec, state, unsampled_fidelity)
        if fidelity.row_limit:
            tasks += plan_baseline_tasks(history, self._spec, state, fidelity)
        if tasks:
            return tasks, search_seconds

        def plan_trials(seconds: float) -> list[Task]:
            if not queue_capacity:
                return []
            return trial_scheduler.plan_trial_tasks(history, state, rung, queue_capacity, seconds)

        if finalizer is None:
            return plan_trials(search_seconds), search_seconds
        trial_seconds = trial_scheduler.estimate_trial_seconds(history, rung)
        has_idle_worker = _count_reserved_threads(history) < state.worker_count
        is_searching = bool(history.unfinished_trials)
        is_too_late_for_trial = search_seconds <= trial_seconds / 2
        can_start_trial = not is_too_late_for_trial and (
            has_idle_worker or search_seconds > trial_seconds
        )
        if search_seconds <= 0 or (is_too_late_for_trial and not is_searching):
            tasks = self._plan_final_tasks(history, state, finalizer)
            if not tasks and has_idle_worker:  # a late trial may still win, or serve a resumed job
                tasks = plan_trials(math.inf)
        elif queue_capacity and can_start_trial:
            if trial_scheduler.has_remaining_trials(history, state):
                tasks = finalizer.plan_interim_tasks()
            tasks = tasks or plan_trials(search_seconds)
        if not (tasks or is_searching or trial_scheduler.has_remaining_trials(history, state)):
            tasks = self._plan_final_tasks(history, state, finalizer)
        return tasks, search_seconds

    def _create_finalizer(self, history: History, state: SchedulerState) -> Finalizer | None:
        spec = self._spec
        if spec.problem.ensemble and history.ensemble_eligible_trials:
            return EnsembleFinalizer(spec, history, state)
        if history.best_trial is None:
            return None
        if can_fit_once(spec, state) and (
            refit_candidates := select_refit_candidates(history, self._allows_constant, state)
        ):
            timed_finalizer = TimedFinalizer(spec, history, state, refit_candidates[0].trial)
            if timed_finalizer.is_needed:
                return timed_finalizer
        return SingleModelFinalizer(spec, history, state, self._allows_constant)

    def _plan_final_tasks(
        self, history: History, state: SchedulerState, finalizer: Finalizer
    ) -> list[Task]:
        if tasks := finalizer.plan_final_tasks():
            return [replace(task, is_urgent=state.is_timed) for task in tasks]
        is_finalized = not history.unfinished_finalization_records
        return plan_small_model_tasks(history, self._spec, state) if is_finalized else []

    def _compute_queue_capacity(self, history: History, state: SchedulerState) -> int:
        """Return how many trials to enqueue, so that no worker idles and none is sampled early."""
        if state.worker_count == 1 and not state.is_timed:  # sequential, hence deterministic
            return 0 if history.unfinished_records else 1
        recent_records = history.records[-4 * MAX_QUEUED_TRIAL_COUNT :]
        durations = [record.duration_seconds for record in recent_records if record.outcome]
        queue_length = state.worker_count // WORKERS_PER_QUEUED_TRIAL
        if durations:
            refill_count = REFILL_SECONDS * state.worker_count / max(fmean(durations), 0.002)
            queue_length = max(queue_length, int(refill_count))
        queue_length = min(queue_length, MAX_QUEUED_TRIAL_COUNT)
        capacity = state.worker_count + queue_length - _count_reserved_threads(history)
        if capacity < max(1, queue_length // 3):  # refill in batches
            return 0
        return min(capacity, self._trial_scheduler.sampler.max_batch_size)

    def _assign_indices_and_timeouts(
        self, tasks: list[Task], history: History, state: SchedulerState
    ) -> list[Task]:
        timeout = INITIAL_TIMEOUT_SECONDS
        if history.best_trial and tasks:
            max_trial_seconds = max(
                record.result.duration_seconds
                for record in history.rank_trials(history.best_trial.task.rung)
            )
            timeout = max(MIN_TIMEOUT_SECONDS, TIMEOUT_FACTOR * max_trial_seconds)
        trial_timeout = self._spec.trial_timeout or min(
            timeout, state.total_seconds + MIN_TIMEOUT_SECONDS
        )
        # A refit may have many more rounds and rows than a trial.
        refit_timeout = max(timeout, INITIAL_TIMEOUT_SECONDS)
        return [
            replace(
                task,
                index=index,
                timeout_seconds=trial_timeout if isinstance(task, TrialTask) else refit_timeout,
            )
            for index, task in enumerate(tasks, len(history.records))
        ]


def _count_reserved_threads(history: History) -> int:
    return sum(record.task.thread_count for record in history.unfinished_records)


def _is_past_deadline(history: History, state: SchedulerState) -> bool:
    """Return True if the deadline has passed and there is an incumbent.

    A running task of an incomplete candidate extends the deadline by `state.grace_seconds`.
    """
    if state.remaining_seconds > 0 or not (history.best_trial and find_incumbent(history)):
        return False
    incomplete_candidates = (c for c in history.candidates if not (c.model and c.scores))
    has_running_task = any(
        record.state == "running" for c in incomplete_candidates for record in c.records
    )
    return not has_running_task or state.remaining_seconds + state.grace_seconds <= 0


def _find_tasks_to_cancel(history: History, state: SchedulerState) -> list[int]:
    """Return the indices of refits that will be late, or of trials that block urgent tasks."""
    records = [
        record
        for record in history.unfinished_finalization_records
        if record.task.trial_number != BASELINE_TRIAL_NUMBER
    ]
    if history.get_baseline().model and any(
        will_miss_deadline(record, state) for record in records
    ):
        return [
            record.task.index
            for record in records
            if will_miss_deadline(record, state) or _is_model_too_late(record, history, state)
        ]
    if not any(record.task.is_urgent and record.state == "queued" for record in records):
        return []
    excess_count = _count_reserved_threads(history) - state.worker_count
    trial_indices = [trial.task.index for trial in reversed(history.unfinished_trials)]
    return trial_indices[: max(0, excess_count)]


def _is_model_too_late(record: TaskRecord, history: History, state: SchedulerState) -> bool:
    """Return True if the refit of the same candidate is late, and no other host can run it."""
    if not is_candidate_record(record):
        return False
    records = history.get_candidate(record.task.candidate_id).records
    refits = [
        record for record in records if is_refit_record(record) and record.state != "cancelled"
    ]
    return (
        state.is_single_host
        and bool(refits)
        and all(will_miss_deadline(record, state) for record in refits)
    )


def _starts_with_failures(history: History, first_index: int) -> bool:
    """Return True if the first `MAX_INITIAL_FAILURE_COUNT` trials from `first_index` all failed.

    Trials count in order of creation, because failures finish sooner than successes.
    """
    trials = list(filter(is_trial_record, history.records[first_index:]))
    failure_count = sum(trial.state == "failed" for trial in trials[:MAX_INITIAL_FAILURE_COUNT])
    return failure_count == MAX_INITIAL_FAILURE_COUNT


def _build_failure_plan(history: History) -> Plan:
    causes = "; ".join(cause for cause, _ in history.failure_counts[:3])
    summary = "No model could be fitted" if history.best_trial else "Every trial failed"
    return Plan(is_finished=True, error=f"{summary}: {causes}")
