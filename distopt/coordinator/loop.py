"""The coordinator: a role, held under a lease, that keeps a job's queue filled and ends the job.

All its state is in the database, so any process can take over at any time.
"""

import logging
import math
import threading
import time
from contextlib import suppress
from typing import NoReturn

from distopt.coordinator.errors import describe_search_error
from distopt.coordinator.publisher import HistoryPublisher
from distopt.errors import DistoptError
from distopt.scheduling.scheduler import Scheduler
from distopt.scheduling.state import SchedulerState
from distopt.schemas import JobRecord, JobState, Task, TrialTask
from distopt.schemas.history import History
from distopt.search_space.hyperopt_expressions import build_trial_misc
from distopt.storage.database import Database
from distopt.storage.errors import DatabaseUnreachableError
from distopt.storage.mongo_trials import TaskEnqueuer
from distopt.storage.view import JobView
from distopt.system.constants import POLL_SECONDS

TICK_SECONDS = 0.03  # the poll interval when the plan is about to expire

log = logging.getLogger(__name__)


class _LeaseLostError(Exception):
    """Another process holds the lease, or the job has ended or is suspended."""


class Coordinator:
    def __init__(
        self,
        database: Database,
        job: JobRecord,
        holder: str,
        local_worker_count: int,
        may_suspend: bool,
    ) -> None:
        """`holder` must hold the job's lease.

        If `local_worker_count` is positive, elapsed time counts even while no worker is live.
        """
        self._database = database
        self._holder = holder
        self._local_worker_count = local_worker_count
        self._may_suspend = may_suspend
        self._view = JobView(database, job)
        self._scheduler = Scheduler(self._view.spec)
        self._enqueuer = TaskEnqueuer(database, job)
        self._publisher = HistoryPublisher(database, job)
        self._process_limit: float | None = math.nan  # as last stored; NaN forces the first write
        self._worker_count = 0
        self._has_started = False
        self._last_tick_at = self._connected_since = time.monotonic()
        self._last_maintenance_at = -math.inf
        self._plan_expires_at = math.inf
        self.elapsed_seconds = job.elapsed_seconds
        self.is_suspended = False

    def run(self, stop: threading.Event) -> None:
        """Coordinate until the job ends or is suspended, the lease is lost, or `stop` is set."""
        listener = self._database.notifications.create_listener(self._view.job.id)
        with suppress(_LeaseLostError):
            while not stop.is_set():
                try:
                    if self._execute_next_plan():
                        continue
                    remaining_seconds = self._plan_expires_at - time.monotonic()
                    if remaining_seconds < POLL_SECONDS:  # expiry publishes no notification
                        time.sleep(max(0, min(remaining_seconds, TICK_SECONDS)))
                    else:
                        listener.wait()
                except DatabaseUnreachableError as error:
                    if self._view.records:
                        log.warning("%s Trying again until it answers.", error)
                    self._view.clear_cache()
                    self._publisher.clear_cache()
                    self._worker_count = 0
                    self._connected_since = math.inf
                    stop.wait(POLL_SECONDS)
                except _LeaseLostError, DistoptError:
                    raise
                except Exception as error:  # the next coordinator would raise it too
                    log.debug("The search failed.", exc_info=True)
                    self._end_job("failed", describe_search_error(error))

    def _execute_next_plan(self) -> bool:
        """Create and apply one plan. Return True if it changed the queue, so another is due."""
        history, state = self._read_state()
        plan = self._scheduler.create_plan(history, state)
        self._plan_expires_at = self._last_tick_at + plan.valid_seconds
        if plan.is_finished:
            self._end_job("failed" if plan.error else "finished", plan.error)
        if plan.cancelled_indices:
            self._renew_lease()
            self._database.tasks.cancel_tasks(self._view.job.id, plan.cancelled_indices)
        if plan.tasks:
            self._enqueue_tasks(plan.tasks)
        if plan.tasks or plan.cancelled_indices:
            self._set_process_limit(None)
            return True
        thread_count = sum(record.task.thread_count for record in history.unfinished_records)
        # A timed job keeps its idle processes, because its plan assumes that it has them all.
        if thread_count < self._worker_count and not state.is_timed:
            self._set_process_limit(thread_count)
        if self._may_suspend and not self._worker_count:
            self._suspend_job(history)
        return False

    def _set_process_limit(self, process_limit: int | None) -> None:
        if process_limit != self._process_limit:
            self._database.usage.set_process_limit(self._view.job.id, process_limit)
            self._process_limit = process_limit

    def _suspend_job(self, history: History) -> None:
        """Stop coordinating unless a task is claimed. A worker that joins ends the suspension."""
        if self._view.job.id not in self._database.tasks.list_claimed_job_ids():
            self._publisher.publish_history(history)
            self.is_suspended = True
            raise _LeaseLostError

    def _read_state(self) -> tuple[History, SchedulerState]:
        view = self._view
        now = time.monotonic()
        if self._local_worker_count or (self._has_started and self._worker_count):
            self.elapsed_seconds += now - self._last_tick_at
        if now - self._last_tick_at > view.job.lease_seconds / 2:
            self._connected_since = math.inf  # this process or the database was frozen
        self._last_tick_at = now
        if now - self._last_maintenance_at > POLL_SECONDS:
            self._run_maintenance()
        view.refresh_records()
        history = History(view.records)
        # A read is not a snapshot, so it can show one worker running two consecutive tasks.
        busy_workers = {record.worker for record in history.unfinished_records if record.worker}
        has_finished_task = len(history.unfinished_records) < len(view.records)
        self._has_started = bool(busy_workers) or has_finished_task
        workers = view.serving_workers
        self._worker_count = max(len(workers), self._local_worker_count, len(busy_workers))
        is_one_machine = (
            len({(worker.host, worker.kind) for worker in workers}) == 1
            and workers[0].cores >= self._worker_count
        )
        return history, SchedulerState(
            view.job.budget, self.elapsed_seconds, max(1, self._worker_count), is_one_machine
        )

    def _run_maintenance(self) -> None:
        self._renew_lease()
        view = self._view
        now = time.monotonic()
        view.refresh_job()
        # After an outage, give live workers one lease period to send a heartbeat.
        self._connected_since = min(self._connected_since, now)
        if now - self._connected_since > view.job.lease_seconds:
            self._database.tasks.requeue_lost_tasks(view.job.id, view.job.lease_seconds)
        self._publisher.publish_history(History(view.records))
        self._last_maintenance_at = now

    def _enqueue_tasks(self, tasks: list[Task]) -> None:
        labels = list(self._scheduler.space.index_by_label)
        trial_ids = self._enqueuer.allocate_trial_ids(len(tasks))
        miscs = [
            build_trial_misc(trial_id, task.point if isinstance(task, TrialTask) else {}, labels)
            for trial_id, task in zip(trial_ids, tasks, strict=True)
        ]
        self._renew_lease()
        self._enqueuer.enqueue_tasks(tasks, miscs)

    def _end_job(self, state: JobState, error: str | None = None) -> NoReturn:
        self._renew_lease()
        self._database.tasks.cancel_tasks(self._view.job.id)
        try:
            self._view.refresh_records()
            self._publisher.publish_history(History(self._view.records))
        finally:  # the error that failed the search may recur while publishing
            self._database.jobs.end_job(self._view.job.id, state, error, self._holder)
        raise _LeaseLostError

    def _renew_lease(self) -> None:
        """Raise `_LeaseLostError` if the lease is lost. Call before each write, as a fence."""
        if not self._database.jobs.renew_lease(
            self._view.job.id, self._holder, self.elapsed_seconds, self._has_started
        ):
            raise _LeaseLostError
