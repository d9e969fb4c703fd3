"""A job's status and notices. They are cheap to build, and need no numpy."""

import math
import shlex
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from distopt.scheduling.trial_statistics import compute_trial_statistics
from distopt.schemas import JobRecord, JobSpec, TrialStatistics, WorkerRecord, is_refit_record
from distopt.schemas.history import History
from distopt.schemas.report import (
    BaselineScore,
    JobStatus,
    TimeUsage,
    TrialCounts,
    TrialScore,
    ValidationScores,
)
from distopt.storage.view import JobView

COORDINATOR_START_TIMEOUT = timedelta(seconds=5)  # for any process to take a new job's lease


def get_view_status(view: JobView, history: History) -> JobStatus:
    return build_status(view.job, view.spec, compute_trial_statistics(history), view.workers)


def build_status(
    job: JobRecord, spec: JobSpec, statistics: TrialStatistics, live_workers: list[WorkerRecord]
) -> JobStatus:
    problem = spec.problem

    def to_optional_score(loss: float | None) -> float | None:
        return None if loss is None else problem.to_score(loss)

    state = job.get_observed_state(live_workers)
    counts = count_trials(statistics)
    if state == "stalled":
        counts = replace(counts, queued=counts.queued + counts.running, running=0)
    best_trial = None
    if statistics.best_trial_number is not None and statistics.best_loss is not None:
        best_trial = TrialScore(
            trial_number=statistics.best_trial_number, score=problem.to_score(statistics.best_loss)
        )
    model_loss, baseline_loss = statistics.model_losses or (None, None)
    return JobStatus(
        job_name=job.name,
        state=state,
        target=spec.dataset.target,
        problem_type=problem.problem_type,
        metric=problem.metric,
        higher_is_better=problem.higher_is_better,
        row_count=spec.dataset.row_count,
        trial_counts=counts,
        baseline=BaselineScore(score=to_optional_score(statistics.baseline_loss)),
        best_trial=best_trial,
        validation_scores=ValidationScores(
            model=to_optional_score(model_loss), baseline=to_optional_score(baseline_loss)
        ),
        created=job.created.isoformat(timespec="seconds"),
        time=TimeUsage(
            elapsed_seconds=round(job.elapsed_seconds, 2), budget_seconds=job.budget.seconds
        ),
        trial_budget=job.budget.trial_count,
        is_finalizing=statistics.is_finalizing,
        worker_count=sum(job.id in worker.serving for worker in live_workers),
        error=job.error,
    )


def count_trials(statistics: TrialStatistics) -> TrialCounts:
    counts = statistics.counts_by_state
    return TrialCounts(**{state: counts.get(state, 0) for state in TrialCounts.__struct_fields__})


def build_notices(view: JobView, mongo_flag_hint: str = "") -> list[str]:
    """Return what blocks an unfinished job, each with the command that would unblock it."""
    job = view.job
    resume_hint = f"To go on: distopt resume {shlex.quote(job.name)}{mongo_flag_hint}"
    if not job.is_active:
        return [resume_hint] if job.state == "cancelled" else []
    if job.is_local:
        if job.has_live_coordinator:
            return []
        return [
            f"No worker is live for this job, as the command that ran it has ended. {resume_hint}"
        ]
    notices = []
    if view.is_waiting_for_busy_workers:
        notices.append(
            "The workers are busy with other jobs. This job's turn will come, and waiting does not "
            "count against its time."
        )
    elif not view.serving_workers:
        trust_flag = " --trust-code" if job.code else ""
        trust_note = " It runs your own code, so a worker must trust it." if job.code else ""
        notices.append(
            f"No worker is live for this job.{trust_note} Start one: "
            f"distopt worker{trust_flag}{mongo_flag_hint}"
        )
    notices += [f"A worker declined this job: {reason}." for reason in view.rejection_reasons]
    if not _lacks_coordinator(view):
        return notices
    if datetime.now(UTC) - view.queued_at < COORDINATOR_START_TIMEOUT:  # one may be starting
        notices.append(
            "If you use only hyperopt's workers, and no distopt server, also run: "
            f"distopt coordinator{mongo_flag_hint}"
        )
    else:
        notices.append(
            "No coordinator is live. Any distopt worker takes the role; for stock workers alone, "
            f"start one: distopt coordinator{mongo_flag_hint}"
        )
    return notices


def _lacks_coordinator(view: JobView) -> bool:
    """Return True if the job needs a coordinator, and no live worker can take the role."""
    job = view.job
    has_failover = any(
        worker.kind == "distopt" and (worker.accepts_job(job) or job.id in worker.serving)
        for worker in view.workers
    )
    return not (job.has_live_coordinator or job.is_suspended or has_failover)


def describe_overrun(view: JobView, history: History) -> str | None:
    """Return a notice if even the refit of default LightGBM will end after the deadline."""
    job = view.job
    baseline = history.get_baseline()
    if not (job.is_active and job.budget.seconds) or baseline.model:
        return None
    estimates = [
        record.timing.remaining_seconds
        for record in baseline.records
        if is_refit_record(record) and record.timing and record.state == "running"
    ]
    if not estimates or job.elapsed_seconds + min(estimates) <= job.budget.seconds:
        return None
    requested_seconds = job.budget.seconds - job.budget.elapsed_seconds_at_resume
    return (
        f"--time {requested_seconds:g}s is too short for even one fit of default LightGBM on this "
        f"table. It will be finished all the same, in about {math.ceil(min(estimates))} s more."
    )
