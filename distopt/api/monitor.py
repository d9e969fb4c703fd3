"""Wait for a job to end, showing its progress and coordinating it if no other process does."""

import shlex
import threading
import time
from contextlib import suppress
from typing import Protocol

from distopt.coordinator.errors import describe_search_error
from distopt.coordinator.failover import coordinate_job
from distopt.errors import DistoptError
from distopt.reporting.progress import ProgressDisplay
from distopt.reporting.status import build_notices, describe_overrun, get_view_status
from distopt.schemas import JobRecord
from distopt.schemas.history import History
from distopt.server.connection import Connection
from distopt.storage.blobs import CACHE_FULL_MESSAGE
from distopt.storage.errors import DatabaseUnreachableError
from distopt.storage.view import JobView
from distopt.system.constants import POLL_SECONDS, SHUTDOWN_TIMEOUT_SECONDS
from distopt.system.threads import start_thread

WORKER_GRACE_SECONDS = 2.0  # the delay before a notice that the job has no workers
OUTAGE_TIMEOUT_SECONDS = 600.0


class WorkerGroup(Protocol):
    """The workers that were started for one job."""

    size: int
    """The number of processes that are certain to serve the job from its start."""
    error: str


def watch_job(
    connection: Connection,
    job: JobRecord,
    progress: ProgressDisplay | None,
    workers: WorkerGroup | None = None,
    clock_origin: float | None = None,
    timeout: float | None = None,
) -> JobView:
    """Return the view of `job` once it has ended.

    Raise TimeoutError after `timeout` seconds, and DistoptError if the job cannot end.
    """
    database = connection.database
    stop_event = threading.Event()
    ended_event = threading.Event()
    coordinator_errors: list[BaseException] = []
    view = JobView(database, job)
    is_observer = job.is_local and workers is None  # another process owns this job's workers

    def coordinate_until_ended() -> None:
        worker_count = workers.size if workers else 0
        while not stop_event.is_set():
            with suppress(DatabaseUnreachableError):
                if not is_observer:
                    coordinate_job(database, job.id, stop_event, worker_count, clock_origin)
                current_job = database.jobs.get(job.id)
                if current_job is None or not current_job.is_active:
                    break
            stop_event.wait(POLL_SECONDS)
        ended_event.set()

    overrun_notice = None
    started_at = connected_at = coordinated_at = time.monotonic()
    thread = start_thread(coordinate_until_ended, on_error=coordinator_errors.append)
    try:
        while True:
            has_ended = ended_event.wait(POLL_SECONDS)
            now = time.monotonic()
            connection.raise_if_server_failed()
            if coordinator_errors:
                error = coordinator_errors[0]
                raise DistoptError(describe_search_error(error)) from error
            if timeout is not None and now - started_at > timeout and not has_ended:
                raise TimeoutError(
                    f"Job {job.name!r} has not ended after {timeout:g} s of waiting. It goes on; "
                    "wait again, or cancel it."
                )
            try:
                view.refresh()
            except DatabaseUnreachableError:
                if now - connected_at > OUTAGE_TIMEOUT_SECONDS:
                    raise
                view.clear_cache()
                stop_event.wait(POLL_SECONDS)
                continue
            connected_at = now
            if has_ended:
                return view
            if workers and view.job.is_active:
                _check_workers(workers, view)
            if view.job.has_live_coordinator or not view.job.is_active:
                coordinated_at = now
            elif is_observer and view.job.is_local and now - coordinated_at > job.lease_seconds:
                raise DistoptError(
                    f"Job {job.name!r} has stalled, because the command that ran it has ended. To "
                    f"continue it: distopt resume {shlex.quote(job.name)}"
                    f"{connection.mongo_flag_hint}"
                )
            if progress:
                messages: list[str] = []
                if not workers and now - started_at >= WORKER_GRACE_SECONDS:
                    messages += build_notices(view, connection.mongo_flag_hint)
                history = History(view.records)
                # The first text is reused, because `progress` prints each distinct message once.
                overrun_notice = overrun_notice or describe_overrun(view, history)
                if overrun_notice:
                    messages.append(overrun_notice)
                progress.show_status(get_view_status(view, history), messages)
    finally:
        stop_event.set()
        if progress:
            progress.close()
        thread.join(SHUTDOWN_TIMEOUT_SECONDS)


def _check_workers(workers: WorkerGroup, view: JobView) -> None:
    """Raise DistoptError if `workers` cannot finish the job."""
    if workers.error:
        raise DistoptError(workers.error)
    shares_one_cache = view.job.is_local and workers.size > 0
    for reason in view.rejection_reasons:
        if not view.serving_workers or (shares_one_cache and CACHE_FULL_MESSAGE in reason):
            raise DistoptError(f"The job cannot run here: {reason}")
