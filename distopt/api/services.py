"""The main loops of the `worker`, `coordinator` and `server` commands."""

import logging
import time
from contextlib import closing

from distopt.coordinator.failover import CoordinatorFailover
from distopt.errors import DistoptError
from distopt.server.connection import Connection
from distopt.storage.address import Document, redact_address
from distopt.storage.database import Database
from distopt.storage.errors import DatabaseUnreachableError
from distopt.system.resources import get_usable_cpu_count
from distopt.worker.pool import WorkerPool

logger = logging.getLogger(__name__)


def serve_trials(
    connection: Connection,
    process_count: int | None,
    job_name: str | None,
    trust_code: bool,
    idle_seconds: float | None,
) -> None:
    """Run worker processes until interrupted, or until there is no job for `idle_seconds`."""
    database = connection.database
    job_filter = {"name": job_name} if job_name else None
    # The pool closes first, so that its tasks are released before any other cleanup.
    # A worker machine is the likeliest to be paused or preempted, so it coordinates last.
    with (
        closing(CoordinatorFailover(database, job_filter, is_low_priority=True)) as failover,
        closing(WorkerPool(process_count or get_usable_cpu_count())) as pool,
    ):
        pool.start(database, get_usable_cpu_count(), job_filter, trusts_all_code=trust_code)
        logger.info(
            "Connected to %s. Waiting for jobs; worker processes: %s.",
            redact_address(database.address),
            pool.size,
        )
        if job_name and job_name not in database.jobs.list_names():
            logger.warning(
                "There is no job named %r yet. Waiting for it to be submitted.", job_name
            )
        last_busy_at = time.monotonic()
        while not pool.error:
            failover.poll_jobs()
            connection.raise_if_server_failed()
            if idle_seconds is None:
                continue
            if _has_work(database, pool, job_filter):
                last_busy_at = time.monotonic()
            elif time.monotonic() - last_busy_at > idle_seconds:
                logger.info("Exiting, as there is no job to work on (--exit-when-idle).")
                return
        raise DistoptError(pool.error)


def _has_work(database: Database, pool: WorkerPool, job_filter: Document | None) -> bool:
    """Return True if `pool` serves a job, or if there is an active job that it has not declined."""
    try:
        pool_workers = [
            worker for worker in database.workers.list_workers() if worker.name in pool.worker_names
        ]
        active_job_ids = {usage.job_id for usage in database.usage.list_active_usages(job_filter)}
    except DatabaseUnreachableError:
        return True
    declined_job_ids = {job_id for worker in pool_workers for job_id in worker.declined}
    return any(worker.serving for worker in pool_workers) or bool(active_job_ids - declined_job_ids)


def serve_coordination(connection: Connection) -> None:
    """Coordinate each job that has no coordinator, until interrupted."""
    with closing(CoordinatorFailover(connection.database)) as failover:
        logger.info(
            "Ready. This process plans the trials of any job that no other process is planning."
        )
        while True:
            failover.poll_jobs()
            connection.raise_if_server_failed()
