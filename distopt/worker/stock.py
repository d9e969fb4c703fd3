"""The entry point of stock workers, that is, of unmodified `hyperopt-mongo-worker` processes.

Stored documents name `distopt.worker.stock.evaluate`, so it must not be renamed or moved.
"""

import logging
import os
import socket
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from distopt.system.parallelism import set_thread_environment_defaults
from distopt.system.resources import get_usable_cpu_count

set_thread_environment_defaults()

from distopt.schemas import WorkerRecord  # noqa: E402
from distopt.storage.database import Database  # noqa: E402
from distopt.worker.executor import TaskExecutor, TrustPolicy  # noqa: E402

NEXT_TASK_TIMEOUT_SECONDS = 1.0  # the next task usually arrives sooner
DECLINED_PAUSE_SECONDS = 5.0  # for another worker to claim the task

log = logging.getLogger(__name__)


def evaluate(spec: dict[str, Any], ctrl: Any) -> dict[str, Any]:
    """Execute the task that hyperopt's `ctrl` has reserved, and store its outcome."""
    reservation = ctrl.current_trial
    mongo_jobs = ctrl.trials.handle
    _disable_hyperopt_updates(mongo_jobs)
    _remove_work_directory(str(reservation["_id"]))

    database, executor = _get_session(mongo_jobs.db.address)
    worker = executor.heartbeat.worker
    job_id = reservation["job"]
    jobs, rejection_reasons = database.jobs.list_active_jobs({"_id": job_id})
    if not jobs and not rejection_reasons:
        database.tasks.cancel_tasks(job_id)
        return {}
    if jobs and jobs[0].is_local:
        # Earlier versions left a local job's tasks open to reservation. If this one were
        # requeued, the worker would reserve it again.
        database.tasks.cancel_tasks(job_id, [reservation["seq"]])
        return {}
    if reason := rejection_reasons.get(job_id) or executor.get_rejection_reason(jobs[0]):
        database.tasks.release_reservation(reservation)
        _decline_job(executor, reservation, reason)
        return {}

    job = jobs[0]
    executor.heartbeat.update_status([job_id], {})
    if job.is_suspended:  # end the suspension now: this process may exit before its heartbeat
        database.usage.add_used_seconds(job_id, 0)
    if claim := database.tasks.claim_reserved_task(reservation, worker.name):
        live_workers = database.workers.list_workers()
        host_worker_count = sum(other.host == worker.host for other in live_workers)
        max_thread_count = max(1, worker.cores // max(1, host_worker_count))
        executor.execute_claim(claim, job, max_thread_count, _is_shutdown)
    if reason := executor.get_rejection_reason(job):
        _decline_job(executor, reservation, reason)
    else:
        _wait_for_next_task(database, job_id)
    return {}


def _remove_work_directory(name: str) -> None:
    """Remove the empty directory that hyperopt creates for each trial and never deletes."""
    if Path.cwd().name == name:
        with suppress(OSError):
            os.chdir("..")
            Path(name).rmdir()


def _decline_job(executor: TaskExecutor, reservation: dict[str, Any], reason: str) -> None:
    """Publish `reason`, and pause for other workers: a stock worker cannot skip a job."""
    log.warning("Declining job %r: %s.", reservation["exp_key"], reason)
    executor.heartbeat.update_status([], {reservation["job"]: reason})
    time.sleep(DECLINED_PAUSE_SECONDS)


@cache
def _get_session(address: str) -> tuple[Database, TaskExecutor]:
    # By default each trial gets a process of its own; the worker is their parent.
    pid = os.getppid() if "--max-jobs=1" in sys.argv else os.getpid()
    host = socket.gethostname()
    worker = WorkerRecord(
        name=f"{host}:{pid}", host=host, kind="stock", cores=get_usable_cpu_count()
    )
    database = Database(address)
    return database, TaskExecutor(database, worker, TrustPolicy())


def _disable_hyperopt_updates(mongo_jobs: Any) -> None:
    """Skip hyperopt's final writes to distopt's documents, because they are not fenced."""
    original_update = type(mongo_jobs).update

    def update_foreign_document(document: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if "order" in document:
            return document
        return original_update(mongo_jobs, document, *args, **kwargs)

    mongo_jobs.update = update_foreign_document


def _is_shutdown(error: BaseException) -> bool:
    return type(error).__name__ in ("Shutdown", "WaitQuit", "KeyboardInterrupt")


def _wait_for_next_task(database: Database, job_id: str) -> None:
    """Wait briefly for a queued task: on an empty queue, a stock worker sleeps for seconds."""
    deadline = time.monotonic() + NEXT_TASK_TIMEOUT_SECONDS
    while time.monotonic() < deadline and not database.tasks.has_queued_tasks(job_id):
        time.sleep(NEXT_TASK_TIMEOUT_SECONDS / 50)
