"""Run a job's workers as the tasks of a cluster engine, Dask or Spark.

This module runs on the driver, and `task.py` on the executors. Tables, trials and models go
through MongoDB, so the engine only decides where and when a worker runs.
"""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from distopt import __version__
from distopt.errors import DistoptError, describe_error
from distopt.integrations.task import Assignment
from distopt.schemas import JobRecord
from distopt.storage.database import Database
from distopt.system.constants import POLL_SECONDS, SHUTDOWN_TIMEOUT_SECONDS
from distopt.system.threads import start_thread

MAX_AUTOSCALE_TASK_COUNT = 32  # an autoscaling cluster costs money, and may have no maximum size
START_WARNING_SECONDS = 30  # the delay before the warning that no worker has started

logger = logging.getLogger(__name__)


class Engine(ABC):
    """An adapter for a cluster that runs tasks."""

    name: str

    @abstractmethod
    def get_driver_host(self) -> str:
        """Return the host name or IP address at which executors reach this machine."""

    @abstractmethod
    def get_task_capacity(self) -> int:
        """Return how many tasks the cluster can run concurrently at its current size."""

    @abstractmethod
    def assign(self, assignment: str, job_name: str) -> None:
        """Set the JSON `assignment` of all tasks. It contains a password, so do not log it."""

    @abstractmethod
    def submit_task(self) -> Any:
        """Start one task, and return its future."""

    @abstractmethod
    def get_task_error(self, future: Any) -> str | None:
        """Return the error message of a completed `future`. A lost executor is not an error."""

    @abstractmethod
    def close(self, futures: list[Any]) -> None:
        """Cancel `futures`, and remove the assignment from the cluster."""


class EngineWorkerPool:
    """Keeps `task_count` tasks running for `job`, or as many as fit if `task_count` is None.

    The tasks connect to `database` at `address`.
    """

    size = 0  # no worker is guaranteed to start, so the job's clock waits for the first

    def __init__(
        self,
        engine: Engine,
        database: Database,
        job: JobRecord,
        address: str,
        task_count: int | None,
    ) -> None:
        self.error = ""
        self._engine = engine
        self._database = database
        self._job_id = job.id
        self._task_count = task_count
        self._futures: list[Any] = []
        self._task_errors: list[str] = []
        self._closing = threading.Event()
        assignment = Assignment(address, job.id, job.code.blob if job.code else None)
        engine.assign(msgspec.json.encode(assignment).decode(), job.name)
        self._thread = start_thread(self._supervise_tasks, on_error=self._record_error)

    def close(self) -> None:
        """Wait briefly for the tasks, so that the engine shows them as succeeded, then cancel."""
        self._closing.set()
        try:
            self._thread.join(SHUTDOWN_TIMEOUT_SECONDS)
            deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
            while time.monotonic() < deadline:
                if all(future.done() for future in self._futures):
                    break
                time.sleep(POLL_SECONDS / 10)
        finally:
            with suppress(Exception):  # an engine that has shut down has no tasks to cancel
                self._engine.close(self._futures)

    def _record_error(self, error: BaseException) -> None:
        self.error = (
            f"The thread that starts {self._engine.name} tasks failed ({describe_error(error)})."
        )

    def _supervise_tasks(self) -> None:
        started_at = time.monotonic()
        logged_warnings: set[str] = set()
        while not self.error:
            job = None
            with suppress(DistoptError):  # the thread that waits for the job reports this error
                job = self._database.jobs.get(self._job_id)
            if job and job.is_active:
                self._maintain_tasks(job)
                warnings = self._get_warnings(job, time.monotonic() - started_at)
                for warning in warnings - logged_warnings:
                    logger.warning(warning)
                logged_warnings |= warnings
            if self._closing.wait(POLL_SECONDS):
                return

    def _maintain_tasks(self, job: JobRecord) -> None:
        """Submit the missing tasks, and set `error` if no task can run."""
        engine_name = self._engine.name
        try:
            self._submit_missing_tasks()
        except Exception as error:
            message = f"The {engine_name} cluster no longer responds ({describe_error(error)})."
        else:
            if self._futures:
                return
            message = f"Every {engine_name} task failed. {self._task_errors[0]}"
        if job.state == "running":
            message += f"\nThe job is kept. For its best model: distopt.job({job.name!r}).result()"
        self.error = message

    def _submit_missing_tasks(self) -> None:
        """Replace the tasks that were lost, but not those that failed: they would fail again."""
        target_count = self._task_count or _compute_task_count(self._engine.get_task_capacity())
        for future in [future for future in self._futures if future.done()]:
            self._futures.remove(future)
            if message := self._engine.get_task_error(future):
                self._task_errors.append(message)
        for _ in range(target_count - len(self._task_errors) - len(self._futures)):
            self._futures.append(self._engine.submit_task())

    def _get_warnings(self, job: JobRecord, elapsed_seconds: float) -> set[str]:
        engine_name = self._engine.name
        is_waiting = job.state == "waiting"
        if self.error or (is_waiting and elapsed_seconds < START_WARNING_SECONDS):
            return set()
        if is_waiting and not self._task_errors:
            return {
                f"{engine_name} has not started a worker yet. It may have no machines, or other "
                "work may fill them. The job's time begins when one starts."
            }
        return {
            f"A {engine_name} task could not run a worker. {cause}" for cause in self._task_errors
        }


def _compute_task_count(capacity: int) -> int:
    """Return `capacity`, or more on a small cluster: queued tasks make it scale up."""
    return max(capacity, min(2 * capacity + 1, MAX_AUTOSCALE_TASK_COUNT))


def make_task_function(module_name: str) -> Callable[..., str]:
    """Wrap `run_task` of the module `module_name`. The wrapper returns an error message or "".

    A nested function is pickled by value, so it runs even where distopt is not installed.
    """
    driver_version = __version__

    def distopt_worker(*arguments: object) -> str:
        import socket
        import sys
        from importlib import import_module

        interpreter = f"{sys.executable} on {socket.gethostname()}"
        remedy = (
            f"Install distopt {driver_version}, as the driver has, for the Python of every "
            "executor."
        )
        try:
            executor_version = import_module("distopt").__version__
            if executor_version != driver_version:
                return f"{interpreter} has distopt {executor_version}. {remedy}"
            import_module(module_name).run_task(*arguments)
        except ImportError as error:
            return f"{interpreter} cannot import distopt ({error}). {remedy}"
        except import_module("distopt").DistoptError as error:
            return f"On {socket.gethostname()}: {error}"
        except Exception as error:
            return f"{interpreter} raised {type(error).__name__}: {error}"
        return ""

    return distopt_worker
