"""One process of a `distopt worker`, which claims and executes tasks in a loop.

A pool starts it early, so that it imports while the table is read. The pool later writes its
settings to stdin, which keeps the password out of its arguments. It exits when stdin closes.
"""

import logging
import math
import os
import socket
import sys
import time
from collections import Counter
from contextlib import suppress

import msgspec

from distopt.errors import DistoptError
from distopt.system.constants import POLL_SECONDS, SHUTDOWN_TIMEOUT_SECONDS
from distopt.system.imports import import_lightgbm_minimal
from distopt.system.streams import ignore_write_errors
from distopt.system.threads import start_thread
from distopt.worker.memory import compute_max_process_count
from distopt.worker.pool import ProcessSettings

import_lightgbm_minimal()

from distopt.schemas import JobRecord, WorkerRecord  # noqa: E402
from distopt.storage.database import Database  # noqa: E402
from distopt.storage.errors import retry_on_disconnect  # noqa: E402
from distopt.storage.notifications import WORK_TOPIC  # noqa: E402
from distopt.storage.usage import JobUsage  # noqa: E402
from distopt.worker.executor import TaskExecutor, TrustPolicy  # noqa: E402
from distopt.worker.fair_share import TIME_SLICE_SECONDS, compute_usage_after_join, select_next_job  # noqa: E402
from distopt.worker.heartbeat import exit_on_thread_error  # noqa: E402

log = logging.getLogger("distopt.worker")


class WorkerProcess:
    def __init__(self, settings: ProcessSettings, process_index: int) -> None:
        self._settings = settings
        self._process_index = process_index
        self._database = Database(settings.address)
        self._worker = WorkerRecord(
            name=f"{settings.name_prefix}:{os.getpid()}",
            host=socket.gethostname(),
            kind="distopt",
            cores=settings.core_count,
            takes_any_job=not settings.job_filter,
        )
        trust_policy = TrustPolicy(settings.trusts_all_code, settings.trusted_digest)
        self._executor = TaskExecutor(self._database, self._worker, trust_policy)
        self._jobs_by_id: dict[str, JobRecord] = {}
        self._job: JobRecord | None = None
        self._selected_at = self._joined_at = -math.inf

    def run(self) -> None:
        listener = self._database.notifications.create_listener(WORK_TOPIC)
        while True:
            if not retry_on_disconnect(self._execute_next_task):
                listener.wait()
                if self._job is None:
                    self._selected_at = -math.inf

    def deregister_worker(self) -> None:
        with suppress(DistoptError):
            if active_claim := self._executor.heartbeat.active_claim:
                self._database.tasks.release_task(active_claim.claim)
            self._database.workers.remove_workers([self._worker.name])

    def _execute_next_task(self) -> bool:
        """Claim and execute one task. Return False if the caller should wait for new work."""
        if time.monotonic() - self._selected_at > POLL_SECONDS:
            if not self._select_job():
                return True
            self._selected_at = time.monotonic()
        job = self._job
        if job is None:
            return False
        claim = self._database.tasks.claim_task(job.id, self._worker.name)
        if claim is None:
            return False
        max_thread_count = max(1, self._settings.core_count // self._get_process_count(job))
        self._executor.execute_claim(claim, job, max_thread_count)
        if self._executor.get_rejection_reason(job):
            self._selected_at = -math.inf
        return True

    def _select_job(self) -> bool:
        """Select the job to serve. Return False if another process joined that job first."""
        usages, rejection_reasons = self._list_eligible_jobs()
        heartbeat = self._executor.heartbeat
        if not usages:
            self._job = None
            self._executor.clear_dataset_cache()
            heartbeat.update_status([], rejection_reasons)
            return True
        other_process_counts: Counter[str] = Counter()
        if len(usages) > 1:
            for worker in self._database.workers.list_workers():
                if worker.name != self._worker.name:
                    other_process_counts.update(worker.serving)
        current_job_id = self._job.id if self._job else None
        is_time_slice_over = time.monotonic() - self._joined_at > TIME_SLICE_SECONDS
        usage = select_next_job(usages, other_process_counts, current_job_id, is_time_slice_over)
        heartbeat.update_status([usage.job_id], rejection_reasons)
        if usage.job_id != current_job_id:
            used_seconds = compute_usage_after_join(usage, usages)
            if not self._database.usage.try_join_job(usage, used_seconds):
                return False
            self._job = self._jobs_by_id[usage.job_id]
            self._joined_at = time.monotonic()
        return True

    def _list_eligible_jobs(self) -> tuple[list[JobUsage], dict[str, str]]:
        """Return the usages of the jobs that this process can serve, and why it declines others."""
        usages = self._database.usage.list_active_usages(self._settings.job_filter)
        active_ids = [usage.job_id for usage in usages]
        cached_jobs = self._jobs_by_id
        self._jobs_by_id = {
            job_id: cached_jobs[job_id] for job_id in active_ids if job_id in cached_jobs
        }
        rejection_reasons: dict[str, str] = {}
        if new_ids := [job_id for job_id in active_ids if job_id not in cached_jobs]:
            jobs, rejection_reasons = self._database.jobs.list_active_jobs(
                {"_id": {"$in": new_ids}}
            )
            self._jobs_by_id |= {job.id: job for job in jobs}
        eligible_ids = set()
        for job in self._jobs_by_id.values():
            if reason := self._executor.get_rejection_reason(job):
                rejection_reasons[job.id] = reason
            elif self._process_index < self._get_process_count(job):
                eligible_ids.add(job.id)
        if self._process_index == 0:
            for job_id in (
                rejection_reasons.keys() - self._executor.heartbeat.worker.declined.keys()
            ):
                log.warning("Declining a job: %s.", rejection_reasons[job_id])
        return [usage for usage in usages if usage.job_id in eligible_ids], rejection_reasons

    def _get_process_count(self, job: JobRecord) -> int:
        """Return how many of the pool's processes fit in memory with the table of `job`."""
        max_count = compute_max_process_count(job.size_bytes, self._settings.memory_bytes)
        return min(self._settings.process_count, max_count)


def run_worker_process(process_index: int) -> None:
    # A print() in the user's code must not fail once the terminal has closed.
    sys.stdout = sys.stderr = ignore_write_errors(sys.stderr)
    if not (line := sys.stdin.readline()):
        return
    settings = msgspec.json.decode(line, type=ProcessSettings)
    sys.path += [directory for directory in settings.import_path if directory not in sys.path]
    # Only one process warns for the pool.
    log_level = logging.WARNING if process_index == 0 else logging.ERROR
    logging.basicConfig(level=log_level, format="%(message)s")
    process = WorkerProcess(settings, process_index)

    def exit_when_stdin_closes() -> None:
        os.read(0, 1)
        cleanup_thread = start_thread(process.deregister_worker, on_error=exit_on_thread_error)
        cleanup_thread.join(SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(0)

    start_thread(exit_when_stdin_closes, on_error=exit_on_thread_error)
    try:
        process.run()
    except DistoptError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    run_worker_process(int(sys.argv[1]))
