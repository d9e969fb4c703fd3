"""Keep the user's database current with a job that runs on a temporary server."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distopt.errors import DistoptError, describe_error
from distopt.schemas import JobRecord
from distopt.storage.database import Database
from distopt.storage.errors import DatabaseUnreachableError, retry_on_disconnect
from distopt.storage.mirror import JobMirror
from distopt.system.constants import POLL_SECONDS
from distopt.system.threads import start_thread

logger = logging.getLogger(__name__)


@contextmanager
def mirror_job(destination: Database, source: Database, job: JobRecord) -> Iterator[None]:
    """Create `job` in `source`, and keep its copy in `destination` current until the block ends."""
    mirror = JobMirror(destination, source, job)

    def fail_job(error: BaseException) -> None:
        message = f"The job's progress could not be stored ({describe_error(error)})."
        source.jobs.end_job(job.id, "failed", message)

    try:
        # Two threads, so that the transfer of a large blob does not delay the lease's renewal.
        with _call_periodically(mirror.renew_lease, fail_job):
            mirror.create_source_job()
            with _call_periodically(mirror.copy_progress, fail_job):
                yield
    finally:
        retry_on_disconnect(mirror.finish)


@contextmanager
def _call_periodically(
    action: Callable[[], None], on_error: Callable[[BaseException], None]
) -> Iterator[None]:
    """Call `action` in a thread every POLL_SECONDS. An unexpected error goes to `on_error`."""
    stop = threading.Event()

    def run_loop() -> None:
        last_error = ""
        while not stop.wait(POLL_SECONDS):
            try:
                action()
            except DatabaseUnreachableError:
                continue
            except DistoptError as error:
                if str(error) != last_error:
                    logger.warning("The job's progress could not be stored: %s", error)
                last_error = str(error)

    thread = start_thread(run_loop, on_error=on_error)
    try:
        yield
    finally:
        stop.set()
        thread.join()
