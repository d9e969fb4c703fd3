"""Run a job through the scheduler with synthetic task results and a simulated clock."""

import heapq
from dataclasses import dataclass

import numpy as np
from helpers import make_frame, prepare_test_job
from msgspec.structs import replace

from distopt.scheduling.scheduler import Scheduler
from distopt.scheduling.state import SchedulerState
from distopt.schemas import (
    Budget,
    EnsembleMergeResult,
    EnsembleMergeTask,
    EnsembleSelectionResult,
    EnsembleSelectionTask,
    FitTiming,
    JobSpec,
    RefitResult,
    RefitTask,
    Score,
    TaskCancellation,
    TaskFailure,
    TaskRecord,
    TrialResult,
    TrialTask,
    ValidationResult,
    ValidationTask,
)
from distopt.schemas.history import History
from distopt.system.parallelism import estimate_thread_speedup

FRAME = make_frame(row_count=300)


def compute_regret(params):
    """Return a convex loss with its minimum, 0, at 40 leaves and a feature fraction of 0.8."""
    leaves, fraction = params.get("num_leaves", 3), params.get("feature_fraction", 1)
    return np.log(leaves / 40) ** 2 / 4 + 3 * (fraction - 0.8) ** 2


def simulate_task_result(task, metadata, rng, schedule_gain, ensemble, round_seconds, late_gain):
    """Return a synthetic result and timing. Lower rates score better, as does `schedule_gain`."""
    config = task.config
    row_limit = None
    round_count = 100
    thresholds = []
    match task:
        case TrialTask():
            config, row_limit = task.effective_config, task.fidelity.row_limit
            round_count = round(100 * task.fidelity.round_multiplier)
            thresholds = task.pruning_thresholds
        case ValidationTask():
            row_limit = task.row_limit
        case RefitTask():
            row_limit = task.train_row_limit
    row_count = row_limit or metadata.train_row_count
    round_count = config.max_rounds or round_count
    if isinstance(task, RefitTask) and task.time_limit_seconds:
        best_count = round(12 / config.learning_rate * (row_count / 100_000) ** 0.45)
        affordable = task.time_limit_seconds / round_seconds * metadata.train_row_count / row_count
        round_count = max(1, min(best_count, int(affordable)))

    loss = 2 + compute_regret(config.params) + 30 / round_count
    if not config.is_constant:
        loss -= schedule_gain
    losses = []
    for split in task.split_indices:
        losses.append(float(loss + 0.1 * split + rng.normal() / 200))
        if split < len(thresholds) and np.mean(losses) > thresholds[split]:
            break
    scores = [Score(loss=x, jackknife=(x + rng.normal(size=20) / 1000).tolist()) for x in losses]
    fitted_row_count = row_count if losses else metadata.row_count
    timing = FitTiming(round_seconds=round_seconds * fitted_row_count / metadata.train_row_count)
    seconds = (
        timing.round_seconds
        * round_count
        * (len(losses) or 1)
        / estimate_thread_speedup(task.thread_count)
    )

    fit_fields = {"train_row_count": row_count, "fit_seconds": seconds, "duration_seconds": seconds}
    model_fields = {
        "round_count": round_count,
        "late_gain": late_gain / round_count,
        "leaf_count": 10 * round_count,
    }
    match task:
        case TrialTask():
            is_complete = len(losses) == task.fidelity.split_count
            result = TrialResult(
                state="done" if is_complete else "pruned",
                loss=float(np.mean(losses)),
                fold_losses=losses if is_complete else [],
                fold_minima=losses,
                member_round_count=round_count,
                blob="scores" if ensemble and is_complete and not row_limit else None,
                **fit_fields,
                **model_fields,
            )
        case ValidationTask():
            result = ValidationResult(scores=scores, **fit_fields)
        case RefitTask():
            result = RefitResult(scores=scores, **fit_fields, **model_fields)
        case EnsembleSelectionTask():
            weights = [float(index < 3) for index in range(len(task.trial_indices))]
            result = EnsembleSelectionResult(weights=weights, duration_seconds=0.01)
        case EnsembleMergeTask():
            result = EnsembleMergeResult(
                scores=scores, leaf_count=10 * round_count, duration_seconds=0.01
            )
    return result, timing


@dataclass
class SimulationResult:
    history: History
    elapsed_seconds: float
    utilization: float
    error: str | None
    spec: JobSpec


def simulate_job(
    worker_count=1,
    timeout_seconds=None,
    trial_count=None,
    *,
    recreate_scheduler=False,
    schedule_gain=0,
    inject_fault=lambda task, clock: None,
    metadata_overrides=(),
    round_seconds=0.001,
    late_gain=3,
    is_single_host=False,
    **options,
):
    """Run a job with the job options `options` to its end.

    `inject_fault(task, clock)` may return "fail", or "freeze" to stop the worker's heartbeats.
    `recreate_scheduler` builds a new scheduler for each plan, as after a coordinator failover.
    """
    spec = prepare_test_job(FRAME, **options).spec
    spec = replace(spec, dataset=replace(spec.dataset, **dict(metadata_overrides)))
    budget = Budget(seconds=timeout_seconds, trial_count=trial_count)
    rng = np.random.default_rng(0)
    scheduler = Scheduler(spec)
    records = []
    completions = []  # a heap of (end time, task index, outcome, timing)
    freeze_times = {}  # by task index
    clock = busy_seconds = 0.0
    while True:
        for index, freeze_time in freeze_times.items():
            records[index] = replace(records[index], heartbeat_age_seconds=clock - freeze_time)
        if recreate_scheduler:
            scheduler = Scheduler(spec)
        state = SchedulerState(budget, clock, worker_count, is_single_host)
        plan = scheduler.create_plan(History(records), state)
        if plan.is_finished:
            utilization = busy_seconds / clock / worker_count
            return SimulationResult(History(records), clock, utilization, plan.error, spec)
        for index in plan.cancelled_indices:
            records[index] = replace(records[index], outcome=TaskCancellation())
        records += [TaskRecord(task=task) for task in plan.tasks]

        completions = sorted(entry for entry in completions if not records[entry[1]].outcome)
        idle_worker_count = worker_count - len(completions) - len(freeze_times)
        for record in [r for r in records if r.state == "queued"][:idle_worker_count]:
            task = record.task
            fault = inject_fault(task, clock)
            records[task.index] = replace(record, worker="worker")
            result, timing = simulate_task_result(
                task,
                spec.dataset,
                rng,
                schedule_gain,
                spec.problem.ensemble,
                round_seconds,
                late_gain,
            )
            if fault == "freeze":
                freeze_times[task.index] = clock
            elif fault == "fail":
                failure = TaskFailure(error="injected fault")
                heapq.heappush(completions, (clock, task.index, failure, timing))
            else:
                end_time = clock + result.duration_seconds
                heapq.heappush(completions, (end_time, task.index, result, timing))
        if plan.tasks or plan.cancelled_indices:
            continue

        next_end_time = completions[0][0] if completions else np.inf
        step_seconds = min(plan.valid_seconds + 1e-9, 0.5, next_end_time - clock)
        clock += step_seconds
        busy_seconds += step_seconds * len(completions)
        if next_end_time <= clock + 1e-9:
            _, index, result, timing = heapq.heappop(completions)
            records[index] = replace(records[index], outcome=result, timing=timing)
