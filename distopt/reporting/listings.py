"""List a database's jobs and workers, for both the terminal and the dashboard."""

from dataclasses import dataclass

from distopt.reporting.formatting import format_duration
from distopt.reporting.status import build_status
from distopt.scheduling.trial_statistics import compute_trial_statistics
from distopt.schemas import JobRecord, JobSpec, TrialStatistics, WorkerRecord
from distopt.schemas.history import History
from distopt.schemas.report import JobStatus
from distopt.storage.database import Database
from distopt.storage.view import JobView
from distopt.storage.workers import is_worker_alive

WORKER_COLUMNS = ("worker", "state", "working on", "kind", "cores", "last seen", "declined a job")
WORKER_RETENTION_SECONDS = 60  # a worker is listed for this long after its last heartbeat


@dataclass(frozen=True)
class ListedJob:
    job: JobRecord
    spec: JobSpec
    trial_statistics: TrialStatistics


def read_listed_jobs(database: Database) -> list[ListedJob]:
    """Return every job, oldest first. Tasks are read only for a job without stored statistics."""
    jobs = database.jobs.list_jobs()
    specs = database.jobs.read_specs()
    return [
        ListedJob(
            job, specs[job.id], job.trial_statistics or _backfill_trial_statistics(database, job)
        )
        for job in jobs
        if job.id in specs  # it may have been deleted between the two reads
    ]


def read_job_rows(database: Database) -> list[JobStatus]:
    workers = database.workers.list_workers()
    return [
        build_status(listed.job, listed.spec, listed.trial_statistics, workers)
        for listed in read_listed_jobs(database)
    ]


def read_worker_rows(database: Database) -> list[WorkerRecord]:
    return database.workers.list_workers(WORKER_RETENTION_SECONDS)


def build_worker_cells(worker: WorkerRecord) -> list[str | int | None]:
    """Return a cell for each of `WORKER_COLUMNS`."""
    state = get_worker_state(worker)
    return [
        worker.name,
        state,
        worker.current if state == "working" else None,
        worker.kind,
        worker.cores,
        f"{format_duration(worker.heartbeat_age_seconds)} ago",
        "; ".join(sorted(set(worker.declined.values()))),
    ]


def get_worker_state(worker: WorkerRecord) -> str:
    if is_worker_alive(worker):
        return "working" if worker.current else "idle"
    # A stock worker sends heartbeats only while it has a task.
    return "idle or gone" if worker.kind == "stock" and not worker.current else "not responding"


def _backfill_trial_statistics(database: Database, job: JobRecord) -> TrialStatistics:
    statistics = compute_trial_statistics(History(JobView(database, job).refresh().records))
    if not job.is_active:
        database.jobs.set_trial_statistics(job.id, statistics)
    return statistics
