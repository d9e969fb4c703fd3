"""A cached view of one job, refreshed by reading only the documents that can have changed."""

from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from distopt.errors import DistoptError
from distopt.schemas import JobRecord, TaskRecord, WorkerRecord
from distopt.schemas.jobs import ObservedState
from distopt.storage.database import Database

if TYPE_CHECKING:
    from distopt.data.schema import Schema


class JobView:
    def __init__(self, database: Database, job: JobRecord) -> None:
        self.database = database
        self.job = job
        self.spec = database.jobs.read_spec(job.id)
        self.records: list[TaskRecord] = []
        self.workers: list[WorkerRecord] = []
        self._unfinished_indices: set[int] = set()
        self.queued_at = job.created
        """When the job was submitted, or resumed through this view."""

    def refresh(self) -> JobView:
        self.refresh_job()
        self.refresh_records()
        return self

    def refresh_job(self) -> None:
        if (job := self.database.jobs.get(self.job.id)) is None:
            raise DistoptError(f"Job {self.job.name!r} has been deleted.")
        self.job = job
        self.workers = self.database.workers.list_workers() if job.is_active else []

    def refresh_records(self) -> None:
        records = self.records.copy()  # a History may still hold the old list
        for record in self.database.tasks.read_records(
            self.job.id, len(records), self._unfinished_indices
        ):
            index = record.task.index
            if index > len(records):
                break  # the read overlapped a batch insert; the next refresh gets the rest
            if index == len(records):
                records.append(record)
            else:
                records[index] = record
            if record.outcome:
                self._unfinished_indices.discard(index)
            else:
                self._unfinished_indices.add(index)
        self.records = records

    def clear_cache(self) -> None:
        """Read all records on the next refresh: a failover may have rolled some back."""
        self.records = []
        self._unfinished_indices = set()

    @cached_property
    def schema(self) -> Schema:
        from distopt.data.schema import Schema

        schema_json = self.database.blobs.read_bytes(self.job.blobs.schema)
        return msgspec.json.decode(schema_json, type=Schema)

    @property
    def objective_source(self) -> str | None:
        return self.job.code.objective_source if self.job.code else None

    @property
    def state(self) -> ObservedState:
        return self.job.get_observed_state(self.workers)

    @property
    def serving_workers(self) -> list[WorkerRecord]:
        return [worker for worker in self.workers if self.job.id in worker.serving]

    @property
    def is_waiting_for_busy_workers(self) -> bool:
        """Whether no process serves the job, though some would if they were not busy."""
        return not self.serving_workers and any(
            worker.accepts_job(self.job) for worker in self.workers
        )

    @property
    def rejection_reasons(self) -> list[str]:
        job_id = self.job.id
        return sorted(
            {worker.declined[job_id] for worker in self.workers if job_id in worker.declined}
        )
