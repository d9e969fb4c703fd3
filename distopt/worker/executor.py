"""Execute claimed tasks. Both kinds of worker use this, so heartbeats and fencing are the same."""

import logging
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from distopt.data.arrays import DatasetArrays
from distopt.errors import DistoptError, describe_error
from distopt.schemas import JobRecord, JobSpec, TaskArtifacts, WorkerRecord
from distopt.storage.blobs import describe_full_cache
from distopt.storage.database import Database
from distopt.storage.errors import retry_on_disconnect
from distopt.storage.tasks import Claim
from distopt.system.files import is_disk_full
from distopt.system.parallelism import IdleCoreMonitor
from distopt.training import user_code
from distopt.training.datasets import Datasets
from distopt.training.dispatch import execute_task
from distopt.worker.heartbeat import RESTART_EXIT_CODE, ActiveClaim, ClaimLostError, Heartbeat

LOCAL_ERROR_EXPIRY_SECONDS = 60  # a full disk or a broken link may have been fixed by then

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrustPolicy:
    """Which user code a process may run: all code, or only the blob with `trusted_digest`."""

    trusts_all_code: bool = False
    trusted_digest: str | None = None

    def get_rejection_reason(self, job: JobRecord) -> str | None:
        if job.code is None:
            return None
        if not (self.trusts_all_code or job.code.blob == self.trusted_digest):
            return (
                "the job has a custom metric, objective or schedule, which runs only with "
                "--trust-code"
            )
        if job.code.python != user_code.PYTHON_VERSION:
            return (
                f"the job's custom code needs {job.code.python}, and this is "
                f"{user_code.PYTHON_VERSION}; use the same version"
            )
        return None


def open_datasets(
    database: Database, job: JobRecord, spec: JobSpec, trust_policy: TrustPolicy
) -> Datasets:
    functions = user_code.Functions()
    if rejection_reason := trust_policy.get_rejection_reason(job):
        raise DistoptError(f"This cannot be trained here: {rejection_reason}.")
    if job.code:
        functions = user_code.deserialize_functions(database.blobs.read_bytes(job.code.blob))
    arrays = DatasetArrays.load(
        database.blobs.fetch_file(job.blobs.features), database.blobs.fetch_file(job.blobs.arrays)
    )
    return Datasets(arrays, spec.dataset, spec.problem, functions)


class TaskExecutor:
    def __init__(self, database: Database, worker: WorkerRecord, trust_policy: TrustPolicy) -> None:
        self.heartbeat = Heartbeat(database, worker)
        self._database = database
        self._trust_policy = trust_policy
        self._idle_cores = IdleCoreMonitor()
        self._dataset_cache: dict[str, Datasets] = {}
        """The binned table of at most one job, by its id."""
        self._local_errors: dict[str, tuple[float, str]] = {}
        """By job id, the time and cause of the last error that was specific to this machine."""

    def get_rejection_reason(self, job: JobRecord) -> str | None:
        """Return why this process declines `job`, or None if it accepts it."""
        failed_at, cause = self._local_errors.get(job.id, (-math.inf, None))
        if time.monotonic() - failed_at < LOCAL_ERROR_EXPIRY_SECONDS:
            return cause
        return self._trust_policy.get_rejection_reason(job)

    def clear_dataset_cache(self) -> None:
        self._dataset_cache.clear()

    def execute_claim(
        self,
        claim: Claim,
        job: JobRecord,
        max_thread_count: int,
        is_shutdown: Callable[[BaseException], bool] = lambda _: False,
    ) -> None:
        """Execute a claimed task, and store its result or its failure.

        It uses up to `max_thread_count` idle cores, but at least the task's `thread_count`.
        If `is_shutdown(error)` is true, the task is released and the error is raised again.
        """
        with self.heartbeat.track_claim(claim, job) as active_claim:
            datasets = None
            try:
                datasets = retry_on_disconnect(partial(self._get_datasets, job))
                thread_count = min(max_thread_count, self._idle_cores.get_idle_core_count())
                datasets.thread_count = max(thread_count, claim.task.thread_count)
                self._execute_and_store(active_claim, datasets)
            except ClaimLostError:
                pass
            except BaseException as error:
                active_claim.clear_timeout()
                if is_shutdown(error):
                    self._database.tasks.release_task(claim)
                    raise
                self._record_error(claim, error, is_local=datasets is None or is_disk_full(error))

    def _execute_and_store(self, active_claim: ActiveClaim, datasets: Datasets) -> None:
        claim = active_claim.claim
        started_at = time.monotonic()
        active_claim.start_timeout()
        load_inputs = partial(self._load_inputs, active_claim.job)
        output = execute_task(datasets, claim.task, active_claim.report_progress, load_inputs)
        active_claim.clear_timeout()  # a database outage may last longer than any task
        digest = None
        if output.blob:
            digest = retry_on_disconnect(partial(self._database.blobs.upload_bytes, output.blob))
        result = replace(output.result, blob=digest, duration_seconds=time.monotonic() - started_at)
        worker_name = self.heartbeat.worker.name
        retry_on_disconnect(
            lambda: self._database.tasks.complete_task(
                claim, result, output.artifacts, output.timing, worker_name
            )
        )

    def _record_error(self, claim: Claim, error: BaseException, is_local: bool) -> None:
        """Count `error` as a failed attempt or, if `is_local`, release the task and decline."""
        if is_disk_full(error):
            cause = describe_full_cache()
        elif isinstance(error, DistoptError):
            cause = str(error)
        else:
            cause = describe_error(error)
        if is_local:
            # An error of this machine must not fail this task, or each one that follows it.
            self._local_errors[claim.job_id] = (time.monotonic(), cause)
            retry_on_disconnect(partial(self._database.tasks.release_task, claim))
            return
        log.debug("Task %s failed.", claim.task.index, exc_info=error)
        retry_on_disconnect(partial(self._database.tasks.fail_task, claim, cause))
        if isinstance(error, MemoryError) or "bad_alloc" in cause:
            os._exit(RESTART_EXIT_CODE)

    def _get_datasets(self, job: JobRecord) -> Datasets:
        if job.id not in self._dataset_cache:
            self.clear_dataset_cache()
            spec = self._database.jobs.read_spec(job.id)
            self._dataset_cache[job.id] = open_datasets(
                self._database, job, spec, self._trust_policy
            )
        return self._dataset_cache[job.id]

    def _load_inputs(
        self, job: JobRecord, task_indices: list[int]
    ) -> list[tuple[TaskArtifacts | None, Path]]:
        """Return the artifacts and the local blob path of each task at `task_indices`."""

        def fetch_inputs() -> list[tuple[TaskArtifacts | None, Path]]:
            records = self._database.tasks.read_with_artifacts(job.id, task_indices)
            return [
                (record.artifacts, self._database.blobs.fetch_file(record.result.blob or ""))
                for record in records
            ]

        return retry_on_disconnect(fetch_inputs) if task_indices else []
