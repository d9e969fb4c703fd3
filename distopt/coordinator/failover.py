"""Become the coordinator of jobs that have none."""

import logging
import threading
import time
import uuid
from contextlib import suppress
from functools import partial

from distopt.coordinator.errors import describe_search_error
from distopt.errors import DistoptError
from distopt.schemas import JobRecord
from distopt.storage.address import Document
from distopt.storage.database import Database
from distopt.storage.errors import DatabaseUnreachableError
from distopt.storage.notifications import COORDINATOR_TOPIC
from distopt.system.constants import POLL_SECONDS, SHUTDOWN_TIMEOUT_SECONDS
from distopt.system.process_identity import get_process_id
from distopt.system.threads import start_thread

log = logging.getLogger(__name__)


def coordinate_job(
    database: Database,
    job_id: str,
    stop: threading.Event,
    local_worker_count: int = 0,
    clock_origin: float | None = None,
    may_suspend: bool = False,
) -> None:
    """Coordinate a job until it ends or `stop` is set. Return at once if its lease is taken.

    `clock_origin` is the `time.monotonic()` value at which the job's elapsed time was zero.
    """
    holder = f"{get_process_id()}/{uuid.uuid4().hex}"
    if not database.jobs.acquire_lease(job_id, holder):
        return
    job = database.jobs.get(job_id)
    if job is None:
        return
    coordinator = None
    try:
        from threadpoolctl import threadpool_limits

        from distopt.coordinator.loop import Coordinator  # hyperopt takes half a second to import

        log.info("Coordinating %r.", job.name)
        coordinator = Coordinator(database, job, holder, local_worker_count, may_suspend)
        if clock_origin is not None:
            coordinator.elapsed_seconds = time.monotonic() - clock_origin
        with threadpool_limits(1, "blas"):  # idle BLAS threads spin on the workers' cores
            coordinator.run(stop)
    except DistoptError:
        raise
    except Exception as error:  # the next coordinator would raise it too
        if database.jobs.end_job(job_id, "failed", describe_search_error(error), holder):
            database.tasks.cancel_tasks(job_id)
    finally:
        with suppress(DatabaseUnreachableError):
            if coordinator:
                database.jobs.release_lease(
                    job_id, holder, coordinator.elapsed_seconds, coordinator.is_suspended
                )
            else:
                database.jobs.release_lease(job_id, holder, job.elapsed_seconds, is_suspended=False)
            job = database.jobs.get(job_id)
            if job is None or job.state == "cancelled":
                database.tasks.cancel_tasks(job_id)  # any enqueued during the cancellation


class CoordinatorFailover:
    def __init__(
        self, database: Database, job_filter: Document | None = None, is_low_priority: bool = False
    ) -> None:
        """With `is_low_priority`, other processes get `POLL_SECONDS` to take a job first."""
        self._database = database
        self._job_filter = job_filter
        self._is_low_priority = is_low_priority
        self._threads: dict[str, threading.Thread] = {}
        self._failed_job_ids: list[str] = []
        """Jobs to skip until the next poll."""
        self._stop = threading.Event()
        self._listener = database.notifications.create_listener(COORDINATOR_TOPIC)

    def poll_jobs(self) -> None:
        """Start a thread for each orphaned job, then wait for a notification. Call in a loop."""
        self._threads = {
            job_id: thread for job_id, thread in self._threads.items() if thread.is_alive()
        }
        self._failed_job_ids = []
        with suppress(DatabaseUnreachableError):
            job = self._find_orphaned_job()
            if job and self._is_low_priority:
                time.sleep(POLL_SECONDS)
                job = self._find_orphaned_job()
            while job:
                thread = start_thread(
                    partial(coordinate_job, self._database, job.id, self._stop, may_suspend=True),
                    on_error=partial(self._record_failure, job),
                )
                self._threads[job.id] = thread
                # Most jobs are suspended immediately, so waiting keeps the thread count low.
                thread.join(POLL_SECONDS)
                job = self._find_orphaned_job()
        self._listener.wait()

    def close(self) -> None:
        """Release the leases, so that other processes need not wait for them to expire."""
        self._stop.set()
        for thread in self._threads.values():
            thread.join(SHUTDOWN_TIMEOUT_SECONDS)

    def _find_orphaned_job(self) -> JobRecord | None:
        claimed_job_ids = self._database.tasks.list_claimed_job_ids()
        coordinated_job_ids = [
            job_id for job_id, thread in self._threads.items() if thread.is_alive()
        ]
        return self._database.jobs.find_orphaned_job(
            self._job_filter, claimed_job_ids, coordinated_job_ids + self._failed_job_ids
        )

    def _record_failure(self, job: JobRecord, error: BaseException) -> None:
        log.warning("Stopped coordinating %r: %s", job.name, describe_search_error(error))
        self._failed_job_ids.append(job.id)
