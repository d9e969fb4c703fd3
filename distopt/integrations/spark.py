"""Run workers as the tasks of a Spark application."""

import os
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any

from pyspark import SparkFiles, TaskContext

from distopt.errors import InputError
from distopt.integrations.engine import Engine, make_task_function
from distopt.integrations.task import TaskResources, run_worker
from distopt.system.constants import POLL_SECONDS
from distopt.system.resources import get_usable_cpu_count, get_usable_memory_bytes
from distopt.system.threads import start_thread

SIZE_UNITS = "bkmgtp"
# Spark's defaults for the memory of an executor.
DEFAULT_HEAP_SIZE = "1g"
MIN_OVERHEAD_SIZE = "384m"
OVERHEAD_FACTOR = "0.1"
KUBERNETES_OVERHEAD_FACTOR = "0.4"  # for an application that is not in a JVM language
MAX_CAUSE_CHARACTERS = 500  # of an error message, without its Java stack trace


class SparkEngine(Engine):
    """Each task is a separate Spark job, so that it can start and fail independently."""

    name = "Spark"

    def __init__(self, session: Any) -> None:
        if type(session).__module__.startswith("pyspark.sql.connect"):
            raise InputError(
                "This is a Spark Connect session, which cannot run workers as tasks. Use a classic "
                "session (on Databricks, compute in dedicated access mode), or leave cluster= out "
                "to search on this machine."
            )
        context = session.sparkContext
        if context._jsc is None:
            raise InputError("This Spark session has been stopped. Start another.")
        self._context = context
        self._job_group = f"distopt-{os.urandom(8).hex()}"
        self._scheduler_pool = context.getLocalProperty("spark.scheduler.pool")
        settings = dict(context.getConf().getAll())
        self._executor_limits = (
            int(settings.get("spark.executor.cores", 0)),
            get_python_memory_bytes(settings),
            get_pod_heap_bytes(settings),
        )
        self._assignment = ""
        self._description = ""

    def get_driver_host(self) -> str:
        if self._context.master.startswith("local"):
            return "localhost"
        return str(self._context.getConf().get("spark.driver.host"))

    def get_task_capacity(self) -> int:
        # defaultParallelism is configurable, so it need not match the cluster.
        context = self._context._jsc.sc()
        profile = context.resourceProfileManager().defaultResourceProfile()
        return int(context.maxNumConcurrentTasks(profile))

    def assign(self, assignment: str, job_name: str) -> None:
        self._assignment = assignment
        self._description = f"distopt worker for {job_name}"

    def submit_task(self) -> Future[str]:
        future: Future[str] = Future()
        start_thread(partial(self._run_job, future), on_error=future.set_exception)
        return future

    def get_task_error(self, future: Future[str]) -> str | None:
        if (error := future.exception()) is None:
            return future.result()
        cause = str(error).partition("\n\tat ")[0].split("SparkException: ")[-1].strip()
        return None if "ExecutorLostFailure" in cause else cause[-MAX_CAUSE_CHARACTERS:]

    def close(self, futures: list[Future[str]]) -> None:
        while not all(future.done() for future in futures):  # a job may still be in submission
            self._context.cancelJobGroup(self._job_group)
            wait(futures, POLL_SECONDS)

    def _run_job(self, future: Future[str]) -> None:
        # Spark shows properties on its pages and in its event log, but never a closure.
        task = make_task_function(__name__)
        arguments = (self._assignment, *self._executor_limits)
        self._context.setJobGroup(self._job_group, self._description, interruptOnCancel=True)
        self._context.setLocalProperty("spark.scheduler.pool", self._scheduler_pool)
        [error_message] = (
            self._context.parallelize([0], 1).map(lambda _: task(*arguments)).collect()
        )
        future.set_result(error_message)


def get_python_memory_bytes(settings: dict[str, str]) -> int | None:
    """Return the memory that an executor may use outside its heap, or None if unlimited."""
    if pyspark_bytes := _get_size_bytes(settings, "pyspark.memory"):
        return pyspark_bytes
    if settings["spark.master"].startswith("k8s"):
        factor = settings.get("spark.kubernetes.memoryOverheadFactor", KUBERNETES_OVERHEAD_FACTOR)
    elif settings["spark.master"].startswith("yarn"):
        factor = OVERHEAD_FACTOR
    else:
        return None
    factor = settings.get("spark.executor.memoryOverheadFactor", factor)
    return _get_size_bytes(settings, "memoryOverhead") or max(
        _get_size_bytes(settings, "minMemoryOverhead", MIN_OVERHEAD_SIZE),
        int(float(factor) * _get_size_bytes(settings, "memory", DEFAULT_HEAP_SIZE)),
    )


def get_pod_heap_bytes(settings: dict[str, str]) -> int:
    """Return the size of an executor's heap on Kubernetes, and 0 elsewhere."""
    if settings["spark.master"].startswith("k8s"):
        return _get_size_bytes(settings, "memory", DEFAULT_HEAP_SIZE)
    return 0


def _get_size_bytes(settings: dict[str, str], name: str, default: str = "0") -> int:
    """Parse the setting `spark.executor.<name>`. A number without a unit is in MiB."""
    text = settings.get(f"spark.executor.{name}", default).strip().lower()
    number = text.rstrip(SIZE_UNITS)
    unit = text.removeprefix(number)[:1] or "m"
    return int(number) << (10 * SIZE_UNITS.index(unit))


def run_task(
    assignment: str, executor_core_count: int, memory_bytes: int | None, pod_heap_bytes: int
) -> None:
    """Run a worker. Spark cancels a task by killing this process, which also ends the worker."""
    # In client mode Spark may size the pod by a lower factor, which its memory limit then shows.
    if memory_bytes and get_usable_memory_bytes() > pod_heap_bytes:
        memory_bytes = min(memory_bytes, get_usable_memory_bytes() - pod_heap_bytes)
    directory = Path(SparkFiles.getRootDirectory()).absolute()
    # Executors often have no home directory, and Spark removes this one when they exit.
    os.environ.setdefault("DISTOPT_CACHE", str(directory / "distopt"))
    task_core_count = TaskContext.get().cpus()
    resources = TaskResources(
        task_core_count=task_core_count,
        executor_task_capacity=max(
            1, (executor_core_count or get_usable_cpu_count()) // task_core_count
        ),
        executor_memory_bytes=memory_bytes,
        executor_directory=directory,
    )
    run_worker(assignment, resources)
