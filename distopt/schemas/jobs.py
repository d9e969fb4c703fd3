"""The mutable records of jobs and workers."""

from datetime import datetime
from typing import Literal

from distopt.schemas.base import FORMAT, PROTOCOL, Record
from distopt.system.process_identity import has_exited

JobState = Literal["waiting", "running", "finished", "cancelled", "failed"]
ObservedState = Literal[JobState, "stalled"]


class UserCode(Record, frozen=True, kw_only=True):
    """The user's pickled functions, which a worker loads only if it is set to trust code."""

    blob: str
    python: str
    objective_source: str | None = None


class Budget(Record, frozen=True, kw_only=True):
    seconds: float | None
    trial_count: int | None
    elapsed_seconds_at_resume: float = 0.0
    """The part of `seconds` that was used before the job was last resumed."""
    first_task_index: int = 0
    """The index of the first task after the last resume."""


class BlobDigests(Record, frozen=True, kw_only=True):
    """Content hashes of a job's table."""

    features: str
    arrays: str
    schema: str
    sample: str | None = None
    """A sample of the features, so that a report need not load the whole table."""


class TrialStatistics(Record, frozen=True, kw_only=True):
    """A summary of the search, stored with the job so that listings need not read its tasks."""

    counts_by_state: dict[str, int] = {}
    """The number of trials in each state."""
    best_trial_number: int | None = None
    best_loss: float | None = None
    baseline_loss: float | None = None
    """On the same splits as `best_loss`."""
    model_losses: tuple[float, float] | None = None
    """The losses of the incumbent and of the baseline, on their common splits."""
    is_finalizing: bool = False


class JobRecord(Record, frozen=True, kw_only=True):
    id: str
    name: str
    state: JobState
    created: datetime
    budget: Budget
    blobs: BlobDigests
    code: UserCode | None
    size_bytes: int
    lease_seconds: float
    is_local: bool
    """Only the workers that were started for this job serve it."""
    elapsed_seconds: float = 0.0
    error: str | None = None
    is_leased: bool = False
    holder: str | None = None
    """The coordinator that last took the lease, unless it has released it."""
    is_suspended: bool = False
    """True if its tasks are queued and no worker serves it, so it needs no coordinator."""
    trial_statistics: TrialStatistics | None = None
    format: int = FORMAT
    protocol: int = PROTOCOL

    @property
    def is_active(self) -> bool:
        return self.state in ("waiting", "running")

    @property
    def has_live_coordinator(self) -> bool:
        return self.is_leased and not has_exited(self.holder)

    def get_observed_state(self, live_workers: list[WorkerRecord]) -> ObservedState:
        """Return `state`, or "stalled" if the job has started and no live process advances it.

        A killed process cannot update `state`, so readers must use this method.
        """
        if not self.is_active:
            return self.state
        if self.is_local:
            has_started = self.state == "running" or self.holder is not None
            return "stalled" if has_started and not self.has_live_coordinator else self.state
        if self.state == "waiting" or any(worker.accepts_job(self) for worker in live_workers):
            return self.state
        kinds = {worker.kind for worker in live_workers if self.id in worker.serving}
        has_coordinator = self.has_live_coordinator or self.is_suspended or "distopt" in kinds
        return self.state if kinds and has_coordinator else "stalled"


class WorkerRecord(Record, frozen=True, kw_only=True):
    """The status of a worker process, as of its last heartbeat."""

    name: str
    host: str
    kind: Literal["distopt", "stock"]
    cores: int
    serving: list[str] = []
    takes_any_job: bool = False
    declined: dict[str, str] = {}
    current: str | None = None
    heartbeat_age_seconds: float = 0.0
    process_id: str | None = None
    """From `get_process_id`. None for a stock worker, which may start a process for each task."""

    def accepts_job(self, job: JobRecord) -> bool:
        """Return True if this process would serve `job` when it is not busy with others."""
        return self.takes_any_job and not job.is_local and job.id not in self.declined
