"""Enqueue tasks through hyperopt's `MongoTrials`. Only a coordinator imports this module."""

from collections.abc import Mapping, Sequence
from typing import Any

from gridfs import GridFS
from hyperopt.mongoexp import MongoJobs, MongoTrials
from pymongo.errors import BulkWriteError

from distopt.schemas import JobRecord, Task
from distopt.storage.address import Document
from distopt.storage.database import Database
from distopt.storage.errors import translate_pymongo_errors
from distopt.storage.hyperopt_adapter import LegacyDatabase
from distopt.storage.jobs import to_document
from distopt.storage.notifications import WORK_TOPIC
from distopt.storage.tasks import HYPEROPT_COMMAND

RESERVED_OWNER = "distopt"  # stock workers reserve only documents that have no owner
DUPLICATE_KEY_CODE = 11000
ID_BATCH_SIZE = 256  # ids are allocated in batches, to avoid a write for each task


class _BatchedTrials(MongoTrials):  # type: ignore[misc]
    def _insert_trial_docs(self, docs: list[Document]) -> Any:
        return self.handle.jobs.insert_many(docs).inserted_ids


@translate_pymongo_errors
class TaskEnqueuer:
    def __init__(self, database: Database, job: JobRecord) -> None:
        self._database = database
        self._job = job
        self._trials: Any = None
        self._unused_ids: list[int] = []

    def allocate_trial_ids(self, count: int) -> list[int]:
        """Return `count` new hyperopt trial ids, which are unique across the database."""
        if self._trials is None:
            raw = self._database.raw
            legacy_database = LegacyDatabase(raw.client, raw.name)
            handle = MongoJobs(
                legacy_database, legacy_database["jobs"], GridFS(raw), raw.client, None, "spec"
            )
            self._trials = _BatchedTrials(handle, exp_key=self._job.name, refresh=False)
        if len(self._unused_ids) < count:
            self._unused_ids += self._trials.new_trial_ids(count + ID_BATCH_SIZE)
        trial_ids = self._unused_ids[:count]
        del self._unused_ids[:count]
        return trial_ids

    def enqueue_tasks(self, tasks: list[Task], miscs: Sequence[Mapping[str, object]]) -> None:
        """Append `tasks` to the job's log, up to the first index that another coordinator took."""
        owner = RESERVED_OWNER if self._job.code or self._job.is_local else None
        documents = self._trials.new_trial_docs(
            [misc["tid"] for misc in miscs],
            [None] * len(tasks),
            [{"status": "new"} for _ in tasks],
            [{**misc, "cmd": HYPEROPT_COMMAND, "workdir": None} for misc in miscs],
        )
        for document, task in zip(documents, tasks, strict=True):
            document |= {
                "job": self._job.id,
                "seq": task.index,
                # The key stays "order" because the stock workers of older releases recognise
                # distopt's documents by it.
                "order": to_document(task),
                "owner": owner,
                "idle_owner": owner,
                "attempt_count": 0,
                "failures": 0,
                "losses": 0,
            }
        try:
            self._trials.insert_trial_docs(documents)
        except BulkWriteError as error:
            error_codes = [write_error["code"] for write_error in error.details["writeErrors"]]
            if error_codes != [DUPLICATE_KEY_CODE]:
                raise
        self._database.notifications.publish_notification(WORK_TOPIC)
