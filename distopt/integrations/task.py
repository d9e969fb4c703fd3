"""The body of a Dask or Spark task: one worker process for one job, within resource limits."""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from distopt.errors import DistoptError
from distopt.schemas import JobRecord
from distopt.storage.address import redact_address
from distopt.storage.database import Database
from distopt.storage.errors import DatabaseUnreachableError
from distopt.system.constants import POLL_SECONDS
from distopt.system.files import create_private_directory
from distopt.system.locks import is_locked, lock_file
from distopt.system.resources import get_usable_memory_bytes
from distopt.worker.memory import compute_max_process_count
from distopt.worker.pool import WorkerPool


class Assignment(msgspec.Struct, frozen=True):
    """The job that the driver gives to its tasks."""

    address: str
    job_id: str
    code_digest: str | None
    """The only code that the worker may run. It comes from the driver, not from the database."""


@dataclass(frozen=True)
class TaskResources:
    """The resources that the engine grants to a task and to its executor."""

    task_core_count: int
    executor_task_capacity: int
    executor_memory_bytes: int | None
    executor_directory: Path


def run_worker(
    assignment_json: str, resources: TaskResources, is_cancelled: Callable[[], bool] = lambda: False
) -> None:
    """Run a worker until the job ends or `is_cancelled` returns True."""
    assignment = msgspec.json.decode(assignment_json, type=Assignment)
    with closing(Database(assignment.address)) as database:
        job = _fetch_job(database, assignment)

        def should_continue() -> bool:
            return not is_cancelled() and _may_be_active(database, job.id)

        memory_bytes = min(
            resources.executor_memory_bytes or get_usable_memory_bytes(), get_usable_memory_bytes()
        )
        process_limit = min(
            resources.executor_task_capacity,
            compute_max_process_count(job.size_bytes, memory_bytes),
        )
        lock_directory = resources.executor_directory / f"distopt-{job.id}"
        with closing(ProcessSemaphore(lock_directory, process_limit)) as semaphore:
            while should_continue():
                if not semaphore.try_acquire():
                    time.sleep(POLL_SECONDS)
                    continue
                tasks_per_process = semaphore.count_tasks_per_process()
                with closing(WorkerPool(1)) as pool:
                    pool.start(
                        database,
                        tasks_per_process * resources.task_core_count,
                        {"_id": job.id},
                        trusted_digest=assignment.code_digest,
                        memory_bytes=memory_bytes // process_limit,
                    )
                    # The process is restarted when its thread count must change.
                    while (
                        should_continue()
                        and semaphore.count_tasks_per_process() == tasks_per_process
                    ):
                        if pool.error:
                            raise DistoptError(
                                "The worker process fails as it starts. The executor's standard "
                                "error has the cause."
                            )
                        time.sleep(POLL_SECONDS)


def _fetch_job(database: Database, assignment: Assignment) -> JobRecord:
    with suppress(DatabaseUnreachableError):
        if job := database.jobs.get(assignment.job_id):
            return job
    raise DistoptError(
        f"The job's database, {redact_address(assignment.address)}, cannot be reached. Run distopt "
        "server where the executors can reach it, and pass the address that it prints as mongo=."
    )


def _may_be_active(database: Database, job_id: str) -> bool:
    """Return False if the job has ended or was deleted, and True during a database outage."""
    try:
        job = database.jobs.get(job_id)
    except DatabaseUnreachableError:
        return True
    return job is not None and job.is_active


class ProcessSemaphore:
    """Limits an executor to the `process_limit` worker processes that fit in its memory.

    A task that holds no permit starts no process, and the others use its cores. Tasks may be
    threads or processes, and may be killed, so both permits and tasks are file locks.
    """

    def __init__(self, directory: Path, process_limit: int) -> None:
        self._directory = create_private_directory(directory)
        self._process_limit = process_limit
        self._has_permit = False
        self._locks = ExitStack()
        self._locks.enter_context(lock_file(directory / f"task-{os.urandom(8).hex()}"))

    def try_acquire(self) -> bool:
        """Take a permit if one is free. Return True if this task holds one, until `close`."""
        if not self._has_permit:
            self._has_permit = any(map(self._try_lock_permit, range(self._process_limit)))
        return self._has_permit

    def count_tasks_per_process(self) -> int:
        """Return the number of live tasks whose cores each worker process may use."""
        task_count = sum(map(is_locked, self._directory.glob("task-*")))
        return max(1, task_count // self._process_limit)

    def close(self) -> None:
        self._locks.close()

    def _try_lock_permit(self, index: int) -> bool:
        path = self._directory / f"process-{index}"
        try:
            self._locks.enter_context(lock_file(path, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True
