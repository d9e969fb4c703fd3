"""Replicate one job from the database in which it runs to the one that keeps the user's jobs.

Only that job goes to the source. Only its tasks, their blobs and its progress come back, so whoever
can write to the source cannot change the job's definition, or any other job.
"""

import uuid

from pymongo import ReplaceOne

from distopt.schemas import JobRecord
from distopt.storage.database import Database
from distopt.storage.errors import translate_pymongo_errors
from distopt.storage.jobs import READ_BATCH_SIZE
from distopt.storage.mongo_trials import RESERVED_OWNER
from distopt.storage.tasks import HYPEROPT_COMMAND, RUNNING
from distopt.system.process_identity import get_process_id


@translate_pymongo_errors
class JobMirror:
    """Holds the job's coordinator lease in `history`, so that no other process appends there."""

    def __init__(self, history: Database, source: Database, job: JobRecord) -> None:
        self._history = history
        self._source = source
        self._job = job
        self._holder = f"{get_process_id()}/{uuid.uuid4().hex}"
        self._copied_versions: dict[int, int] = {}
        self._copied_blobs: set[str] = set()
        self._worker_names: set[str] = set()
        self._has_lease = history.jobs.acquire_lease(job.id, self._holder)

    def create_source_job(self) -> None:
        for digest in self._history.jobs.get_blob_digests(self._job.id):
            _copy_blob(digest, self._history, self._source)
        self._source.jobs.create(self._job, self._history.jobs.read_spec(self._job.id))

    def renew_lease(self) -> None:
        """Renew the lease in `history`. If a cancel, delete or resume revoked it, stop the job."""
        job = self._source.jobs.get(self._job.id) or self._job
        self._has_lease = self._history.jobs.renew_lease(
            self._job.id, self._holder, job.elapsed_seconds, has_started=job.state != "waiting"
        )
        if not self._has_lease:
            self._source.jobs.end_job(self._job.id, "cancelled")

    def copy_progress(self) -> None:
        if not self._has_lease:
            return
        self._copy_tasks()
        if (job := self._source.jobs.get(self._job.id)) and job.trial_statistics:
            self._history.jobs.set_trial_statistics(self._job.id, job.trial_statistics)
        for worker in self._source.workers.list_workers():
            if worker.serving == [self._job.id] and not worker.takes_any_job:
                self._history.workers.record_heartbeat(worker)
                self._worker_names.add(worker.name)

    def finish(self) -> None:
        """Copy the last results, and end the history's job as the source's has ended."""
        history = self._history
        job_id = self._job.id
        self.renew_lease()
        self.copy_progress()
        history.workers.remove_workers(list(self._worker_names))
        job = self._source.jobs.get(job_id) or self._job
        history.jobs.end_job(
            job_id, "cancelled" if job.is_active else job.state, job.error, self._holder
        )
        history.jobs.release_lease(job_id, self._holder, job.elapsed_seconds, is_suspended=False)
        # A copy may have been in progress when the user deleted or cancelled the job.
        if (stored_job := history.jobs.get(job_id)) is None:
            history.delete_job(job_id)
        elif not stored_job.is_active:
            history.tasks.cancel_tasks(job_id)

    def _copy_tasks(self) -> None:
        tasks = self._source.raw["jobs"]
        job_filter = {"job": self._job.id}
        # A heartbeat changes a running task without changing its version.
        changed_indices = [
            task["seq"]
            for task in tasks.find(job_filter, ["seq", "version", "state"])
            if task["state"] == RUNNING or task["version"] != self._copied_versions.get(task["seq"])
        ]
        if not changed_indices:
            return
        query = {**job_filter, "seq": {"$in": changed_indices}}
        documents = tasks.find(query, {"_id": 0}, sort=[("seq", 1)], batch_size=READ_BATCH_SIZE)
        changed_tasks = documents.to_list()
        # Blobs go first, so that no stored result refers to a missing model.
        for digest in self._source.tasks.get_blob_digests(self._job.id) - self._copied_blobs:
            _copy_blob(digest, self._source, self._history)
            self._copied_blobs.add(digest)
        for task in changed_tasks:
            task["misc"]["cmd"] = HYPEROPT_COMMAND  # a stock worker would unpickle it
            task["owner"] = task["owner"] or RESERVED_OWNER
        last_id = max(task["tid"] for task in changed_tasks)
        self._history.raw["job_ids"].update_one({"a": 0}, {"$max": {"last_id": last_id + 1}})
        self._history.raw["jobs"].bulk_write(
            [
                ReplaceOne({**job_filter, "seq": task["seq"]}, task, upsert=True)
                for task in changed_tasks
            ]
        )
        self._copied_versions |= {task["seq"]: task["version"] for task in changed_tasks}


def _copy_blob(digest: str, source: Database, destination: Database) -> None:
    source.blobs.fetch_file(digest)
    destination.blobs.upload_cached_file(digest)
