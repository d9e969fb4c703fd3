"""Start a job, with or without local workers.

The imports at the top are light, so that the server and the workers start before the slow imports
begin.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from distopt.config.options import JobOptions
from distopt.server.connection import Connection
from distopt.system.resources import get_usable_cpu_count
from distopt.worker.launcher import WorkerEntryPoint
from distopt.worker.pool import WorkerPool

if TYPE_CHECKING:
    from distopt.api.handle import JobHandle
    from distopt.submission.pipeline import PreparedJob

DEFAULT_LOCAL_SECONDS = 60.0
DEFAULT_CLUSTER_TRIAL_COUNT = 200


def apply_default_budget(options: JobOptions, is_local: bool) -> JobOptions:
    """Return `options` with a default budget, unless it sets `time` or `trials`."""
    if options.time or options.trials:
        return options
    if is_local:
        return replace(options, time=DEFAULT_LOCAL_SECONDS)
    return replace(options, trials=DEFAULT_CLUSTER_TRIAL_COUNT)


def prepare_job(options: JobOptions, connection: Connection, quiet: bool) -> PreparedJob:
    """Read the table and validate `options`. Unless `quiet`, print how they were interpreted."""
    from distopt.reporting import progress
    from distopt.submission import pipeline

    prepared = pipeline.prepare_job(options, lambda: connection.database)
    if not quiet:
        progress.print_to_stderr(prepared.format_summary() + "\n")
    return prepared


def submit_job(options: JobOptions, connection: Connection, quiet: bool) -> JobHandle:
    """Store a job for the cluster's workers."""
    connection.start_server_if_installed()
    from distopt.api.handle import JobHandle
    from distopt.submission import pipeline

    prepared = prepare_job(apply_default_budget(options, is_local=False), connection, quiet)
    job = pipeline.store_job(prepared, connection.database, is_local=False)
    return JobHandle(connection, job, quiet)


@contextmanager
def start_local_job(
    options: JobOptions,
    connection: Connection,
    worker_count: int | None,
    *,
    quiet: bool,
    started_at: float,
    is_shared: bool = False,
    preloaded_entry_point: WorkerEntryPoint | None = None,
) -> Iterator[JobHandle]:
    """Store a job and run worker processes for it on this machine until the block ends.

    The job's elapsed time counts from the monotonic time `started_at`. The database's other
    workers also serve the job only if `is_shared` is True. `WorkerPool` describes
    `preloaded_entry_point`.
    """
    connection.start_server_if_installed()
    with closing(WorkerPool(worker_count or get_usable_cpu_count(), preloaded_entry_point)) as pool:
        prepared = prepare_job(apply_default_budget(options, is_local=True), connection, quiet)
        install_started_at = time.monotonic()
        connection.install_and_start_server()
        install_seconds = time.monotonic() - install_started_at  # excluded from the budget
        import distopt.coordinator.loop  # noqa: F401  # preloaded while the server starts
        from distopt.api.handle import JobHandle
        from distopt.submission import pipeline

        job = pipeline.store_job(prepared, connection.database, is_local=not is_shared)
        del prepared  # free the table's memory for the workers
        handle = JobHandle(connection, job, quiet)
        handle.start_workers(pool, started_at + install_seconds, trust_code=True)
        yield handle
