"""The thread that sends a worker's heartbeats, and enforces task timeouts and cancellations."""

import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

from msgspec.structs import replace

from distopt.errors import DistoptError
from distopt.schemas import (
    BASELINE_TRIAL_NUMBER,
    EnsembleMergeTask,
    EnsembleSelectionTask,
    FitTiming,
    JobRecord,
    RefitTask,
    Task,
    TrialTask,
    ValidationTask,
    WorkerRecord,
)
from distopt.storage.database import Database
from distopt.storage.notifications import CANCELLATION_TOPIC
from distopt.storage.tasks import Claim
from distopt.system.process_identity import get_process_id
from distopt.system.threads import start_thread

HEARTBEAT_INTERVAL_SECONDS = 2.0  # the maximum; a short lease lowers it
REFIT_HEARTBEAT_INTERVAL_SECONDS = 0.2  # the scheduler compares its timing with the deadline
HEARTBEATS_PER_LEASE = 4  # so that a few may be lost
CANCELLATION_TIMEOUT_SECONDS = 60.0  # for a cancelled fit to stop, before the process exits
RESTART_EXIT_CODE = 75

log = logging.getLogger(__name__)


def exit_on_thread_error(error: BaseException) -> NoReturn:
    """End a worker process that has lost a thread, so that its pool replaces it."""
    log.error("A thread of this worker process failed.", exc_info=error)
    os._exit(1)


class ClaimLostError(Exception):
    """The task was cancelled or reassigned to another worker."""


@dataclass
class ActiveClaim:
    claim: Claim
    job: JobRecord
    last_heartbeat_at: float
    deadline: float = math.inf
    is_lost: bool = False
    timing: FitTiming | None = None

    def report_progress(self, timing: FitTiming) -> None:
        """Keep `timing` for the next heartbeat. Raise `ClaimLostError` if the fit must stop."""
        self.timing = timing
        if self.is_lost:
            raise ClaimLostError

    def start_timeout(self) -> None:
        self.deadline = min(self.deadline, time.monotonic() + self.claim.task.timeout_seconds)

    def clear_timeout(self) -> None:
        self.deadline = math.inf


def describe_task(task: Task) -> str:
    if task.trial_number == BASELINE_TRIAL_NUMBER:
        subject = "default LightGBM"
    else:
        subject = f"trial {task.trial_number}"
    match task:
        case TrialTask():
            return subject
        case ValidationTask():
            return f"validation of {subject}"
        case RefitTask():
            return f"model of {subject}"
        case EnsembleSelectionTask():
            return "ensemble selection"
        case EnsembleMergeTask():
            return "ensemble merge"


class Heartbeat:
    def __init__(self, database: Database, worker: WorkerRecord) -> None:
        if worker.kind == "distopt":
            worker = replace(worker, process_id=get_process_id())
        self._database = database
        self.worker = worker
        self.active_claim: ActiveClaim | None = None
        self._publish_lock = threading.Lock()
        start_thread(self._send_heartbeats, on_error=exit_on_thread_error)

    def update_status(self, serving: list[str], declined: dict[str, str]) -> None:
        """Publish a change in `serving` or `declined` now, so that the coordinator plans for it."""
        worker = replace(self.worker, serving=serving, declined=declined)
        if worker != self.worker:
            self.worker = worker
            self._publish_status()

    @contextmanager
    def track_claim(self, claim: Claim, job: JobRecord) -> Iterator[ActiveClaim]:
        self.active_claim = ActiveClaim(claim, job, time.monotonic())
        try:
            yield self.active_claim
        finally:
            self.active_claim = None

    def _send_heartbeats(self) -> None:
        listener = self._database.notifications.create_listener(CANCELLATION_TOPIC)
        published_at = -math.inf
        while True:
            may_be_cancelled = listener.wait()
            with suppress(DistoptError):
                if active_claim := self.active_claim:
                    self._enforce_timeout(active_claim)
                    self._renew_claim(active_claim, may_be_cancelled)
                if time.monotonic() - published_at > HEARTBEAT_INTERVAL_SECONDS:
                    self._publish_status()
                    published_at = time.monotonic()
                    for job_id in self.worker.serving:
                        self._database.usage.add_used_seconds(job_id, HEARTBEAT_INTERVAL_SECONDS)

    def _enforce_timeout(self, active_claim: ActiveClaim) -> None:
        if time.monotonic() <= active_claim.deadline:
            return
        timeout_seconds = active_claim.claim.task.timeout_seconds
        self._database.tasks.fail_task(
            active_claim.claim,
            f"Stopped at the time limit for one trial, {timeout_seconds:g} s. To allow longer, "
            "raise --trial-timeout.",
        )
        # Native code cannot be interrupted, so the process exits and its parent replaces it.
        os._exit(RESTART_EXIT_CODE)

    def _renew_claim(self, active_claim: ActiveClaim, may_be_cancelled: bool) -> None:
        """Record a heartbeat for the claim if one is due, or if `may_be_cancelled`."""
        now = time.monotonic()
        claim = active_claim.claim
        lease_seconds = active_claim.job.lease_seconds
        interval_seconds = min(HEARTBEAT_INTERVAL_SECONDS, lease_seconds / HEARTBEATS_PER_LEASE)
        if not isinstance(claim.task, TrialTask):
            interval_seconds = min(interval_seconds, REFIT_HEARTBEAT_INTERVAL_SECONDS)
        is_due = may_be_cancelled or now - active_claim.last_heartbeat_at > interval_seconds
        if active_claim.is_lost or not is_due:
            return
        active_claim.is_lost = not self._database.tasks.record_heartbeat(claim, active_claim.timing)
        active_claim.last_heartbeat_at = now
        if active_claim.is_lost:
            active_claim.deadline = min(active_claim.deadline, now + CANCELLATION_TIMEOUT_SECONDS)

    def _publish_status(self) -> None:
        description = None
        if active_claim := self.active_claim:
            description = f"{active_claim.job.name}: {describe_task(active_claim.claim.task)}"
        with self._publish_lock:  # otherwise an older status could overwrite a newer one
            self._database.workers.record_heartbeat(replace(self.worker, current=description))
