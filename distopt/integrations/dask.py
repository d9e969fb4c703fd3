"""Run workers as the tasks of a Dask cluster."""

import os
from pathlib import Path
from typing import Any

import psutil
from distributed import KilledWorker, Status, Variable, get_worker
from distributed.comm import get_address_host, parse_address
from distributed.utils import get_ip

from distopt.errors import InputError, describe_error
from distopt.integrations.engine import Engine, make_task_function
from distopt.integrations.task import TaskResources, run_worker

ASSIGNMENT_TIMEOUT_SECONDS = 30


class DaskEngine(Engine):
    name = "Dask"

    def __init__(self, client: Any) -> None:
        if client.asynchronous or client.status != "running":
            raise InputError(
                "This Dask client is closed or asynchronous. Pass an open Client that was made "
                "without asynchronous=True."
            )
        self._client = client
        # Dask logs a task that it cannot unpickle, so the password must not be an argument.
        self._assignment = Variable(client=client)

    def get_driver_host(self) -> str:
        # Use the address that the scheduler reports: the client may connect through a tunnel.
        address = self._client.scheduler_info()["address"]
        if parse_address(address)[0] == "inproc":
            return "localhost"
        return str(get_ip(get_address_host(address)))

    def get_task_capacity(self) -> int:
        return sum(self._client.nthreads().values())

    def assign(self, assignment: str, job_name: str) -> None:
        self._assignment.set(assignment)

    def submit_task(self) -> Any:
        key = f"distopt-worker-{os.urandom(16).hex()}"
        return self._client.submit(make_task_function(__name__), self._assignment.name, key=key)

    def get_task_error(self, future: Any) -> str | None:
        if future.status == "finished":
            return str(future.result())
        if future.status == "error" and not isinstance(future.exception(), KilledWorker):
            return describe_error(future.exception())
        return None

    def close(self, futures: list[Any]) -> None:
        self._client.cancel(futures)
        self._assignment.delete()


def run_task(variable_name: str) -> None:
    """Run a worker for the assignment in the Dask variable `variable_name`."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def is_cancelled() -> bool:
        # Dask cannot stop a thread, so poll. It also cancels the tasks of a dead client.
        return task.state == "cancelled" or worker.status in (Status.closing, Status.closed)

    free_bytes = None
    if limit_bytes := worker.memory_manager.memory_limit:
        free_bytes = max(1, limit_bytes - psutil.Process().memory_info().rss)
    resources = TaskResources(
        task_core_count=1,
        executor_task_capacity=worker.state.nthreads,
        executor_memory_bytes=free_bytes,
        executor_directory=Path(worker.local_directory),
    )
    assignment = Variable(variable_name).get(timeout=ASSIGNMENT_TIMEOUT_SECONDS)
    run_worker(assignment, resources, is_cancelled)
