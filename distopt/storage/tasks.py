"""A job's tasks, each a document that hyperopt's `MongoTrials` and stock worker understand.

These invariants hold for every writer, however late its write arrives:
- `(job, seq)` is unique, so only one of two coordinators can append the next task.
- `version` is a claim's fencing token. Ending a claim adds `FENCING_VERSION_INCREMENT`, which
  rejects later writes from its holder and from hyperopt.
- The first outcome to arrive is final. It may be any attempt's, since all compute the same thing.
- Leases use the server's clock.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
from pymongo import ReturnDocument, WriteConcern
from pymongo.collection import Collection

from distopt.schemas import (
    FitTiming,
    Task,
    TaskArtifacts,
    TaskCancellation,
    TaskFailure,
    TaskRecord,
    TaskResult,
    TrialResult,
)
from distopt.storage.address import Document
from distopt.storage.errors import translate_pymongo_errors
from distopt.storage.jobs import READ_BATCH_SIZE, to_document
from distopt.storage.notifications import CANCELLATION_TOPIC, WORK_TOPIC, NotificationBus

NEW, RUNNING, DONE, ERROR = range(4)  # hyperopt's states
FENCING_VERSION_INCREMENT = 1_000_000  # far beyond what a fenced worker's own writes can add
MAX_FAILURE_COUNT = 3  # attempts; the retries rule out a transient error
MAX_LOST_WORKER_COUNT = 25  # after this many, the task is assumed to crash its workers
MAX_ERROR_CHARACTERS = 500  # enough for a cause, but not for a traceback
HYPEROPT_STATUSES = {
    "done": "ok",
    "pruned": "suspended",
    "cancelled": "suspended",
    "failed": "fail",
}
# The exp_key of a task that is not a trial, or whose result another rung's has superseded.
HIDDEN_EXP_KEY = "distopt/shelved"
# The pickle of a reference to distopt.worker.stock.evaluate; it holds no code.
HYPEROPT_COMMAND = ("cpickled fn", b"cdistopt.worker.stock\nevaluate\n.")
UNFINISHED_TASK_FILTER = {"state": {"$in": [NEW, RUNNING, ERROR]}}
HEARTBEAT_AGE_EXPRESSION = {"$divide": [{"$subtract": ["$$NOW", "$heartbeat_at"]}, 1000]}
RECORD_PROJECTION = {
    "_id": 0,
    "task": "$order",
    **dict.fromkeys(("outcome", "timing", "worker", "attempt_count", "started_at"), 1),
    "heartbeat_age_seconds": {
        "$cond": [{"$eq": ["$state", RUNNING]}, HEARTBEAT_AGE_EXPRESSION, None]
    },
}


@dataclass(frozen=True)
class Claim:
    """A worker's lease on one task. It is valid while the document still has this `version`."""

    id: Any
    version: int
    job_id: str
    task: Task
    failure_count: int

    @classmethod
    def from_document(cls, document: Document) -> Claim:
        return cls(
            id=document["_id"],
            version=document["version"],
            job_id=document["job"],
            task=msgspec.convert(document["order"], Task),
            failure_count=document["failures"],
        )


@translate_pymongo_errors
class TaskStore:
    def __init__(self, collection: Collection[Document], notifications: NotificationBus) -> None:
        self._collection = collection
        self._notifications = notifications
        # Claims and heartbeats need no majority: if a failover rolls one back, it is repeated.
        self._primary_ack_collection = collection.with_options(write_concern=WriteConcern(w=1))

    def read_records(
        self, job_id: str, first_index: int, reread_indices: Iterable[int] = ()
    ) -> list[TaskRecord]:
        """Return the records from `first_index` on and at `reread_indices`, without artifacts."""
        query = {
            "$or": [
                {"job": job_id, "seq": {"$gte": first_index}},
                {"job": job_id, "seq": {"$in": list(reread_indices)}},
            ]
        }
        cursor = self._collection.find(query, RECORD_PROJECTION, batch_size=READ_BATCH_SIZE)
        return sorted(_decode_records(cursor.to_list()), key=lambda record: record.task.index)

    def read_with_artifacts(self, job_id: str, indices: list[int]) -> list[TaskRecord]:
        """Return the records at `indices`, in that order, with their artifacts."""
        query = {"job": job_id, "seq": {"$in": indices}}
        cursor = self._collection.find(query, {**RECORD_PROJECTION, "artifacts": 1})
        by_index = {record.task.index: record for record in _decode_records(cursor.to_list())}
        return [by_index[index] for index in indices]

    def claim_task(self, job_id: str, worker_name: str) -> Claim | None:
        return self._claim_matching_task({"state": NEW, "job": job_id}, worker_name)

    def claim_reserved_task(self, reservation: Document, worker_name: str) -> Claim | None:
        """Convert a stock worker's `reservation` into a claim. Return None if it has expired."""
        return self._claim_matching_task(
            {"_id": reservation["_id"], "version": reservation["version"]}, worker_name
        )

    def _claim_matching_task(self, query: Document, worker_name: str) -> Claim | None:
        update = {
            "$set": {"state": RUNNING, "owner": worker_name, "worker": worker_name, "timing": None},
            "$inc": {"version": 1, "attempt_count": 1},
            "$currentDate": dict.fromkeys(
                ("heartbeat_at", "started_at", "book_time", "refresh_time"), True
            ),
        }
        fields = ["version", "job", "order", "failures"]
        document = self._primary_ack_collection.find_one_and_update(
            query, update, fields, sort=[("seq", 1)], return_document=ReturnDocument.AFTER
        )
        return Claim.from_document(document) if document else None

    def record_heartbeat(self, claim: Claim, timing: FitTiming | None) -> bool:
        """Renew `claim` and store `timing`. Return False if the claim has ended."""
        update = {"$currentDate": {"heartbeat_at": True}, "$set": {"timing": to_document(timing)}}
        result = self._primary_ack_collection.update_one(_build_claim_filter(claim), update)
        return result.matched_count > 0

    def complete_task(
        self,
        claim: Claim,
        result: TaskResult,
        artifacts: TaskArtifacts,
        timing: FitTiming | None,
        worker_name: str,
    ) -> None:
        """Store `result` unless the task has an outcome, even if `claim` has expired."""
        update = _build_completion_update(result)
        update["$set"] |= {
            "artifacts": to_document(artifacts),
            "timing": to_document(timing),
            "worker": worker_name,
        }
        self._collection.update_one({"_id": claim.id, "outcome": None}, update)
        self._notifications.publish_notification(claim.job_id)

    def fail_task(self, claim: Claim, error: str) -> None:
        """Requeue the task, or fail it with `error` if this is failure `MAX_FAILURE_COUNT`."""
        if claim.failure_count + 1 < MAX_FAILURE_COUNT:
            self._requeue_task(_build_claim_filter(claim), failures=1)
        else:
            self._collection.update_one(_build_claim_filter(claim), _build_failure_update(error))
            self._notifications.publish_notification(claim.job_id)

    def release_task(self, claim: Claim) -> None:
        """Requeue the task without counting a failure."""
        self._requeue_task(_build_claim_filter(claim))

    def release_reservation(self, reservation: Document) -> None:
        """Requeue a stock worker's `reservation` without decoding its task."""
        self._requeue_task({"_id": reservation["_id"], "version": reservation["version"]})

    def find_worker_claims(self, worker_names: list[str]) -> list[Claim]:
        cursor = self._collection.find({"state": RUNNING, "worker": {"$in": worker_names}})
        return [Claim.from_document(document) for document in cursor]

    def has_queued_tasks(self, job_id: str) -> bool:
        return self._collection.find_one({"state": NEW, "job": job_id}, ["_id"]) is not None

    def list_claimed_job_ids(self) -> list[str]:
        """Return the ids of the jobs that have a claimed task, even if its worker has died."""
        return self._collection.distinct("job", {"state": {"$in": [RUNNING, ERROR]}})

    def requeue_lost_tasks(self, job_id: str, lease_seconds: float) -> None:
        """Requeue tasks whose heartbeat has expired, or that a stock worker set to `ERROR`."""
        running_filter = {"state": RUNNING, "job": job_id}
        # Until its objective starts, a stock worker's reservation has no time by the server's
        # clock, so start its lease now.
        self._collection.update_many(
            {**running_filter, "heartbeat_at": None}, {"$currentDate": {"heartbeat_at": True}}
        )
        cutoff_time = {"$subtract": ["$$NOW", lease_seconds * 1000]}
        expired_filter = {
            **running_filter,
            "heartbeat_at": {"$ne": None},
            "$expr": {"$lt": ["$heartbeat_at", cutoff_time]},
        }
        for lost_filter in (expired_filter, {"state": ERROR, "job": job_id}):
            for document in self._collection.find(lost_filter, ["version", "losses", "error"]):
                query = {**lost_filter, "_id": document["_id"], "version": document["version"]}
                if document["losses"] < MAX_LOST_WORKER_COUNT:  # "losses" counts lost workers
                    self._requeue_task(query, losses=1)
                    continue
                cause = " ".join(map(str, document.get("error", ["it stopped answering"])))
                error = f"{MAX_LOST_WORKER_COUNT} workers in turn stopped while running it: {cause}"
                self._collection.update_one(query, _build_failure_update(error))

    def cancel_tasks(self, job_id: str, indices: list[int] | None = None) -> None:
        """Cancel the unfinished tasks at `indices`, or all of the job's if `indices` is None."""
        query: Document = {**UNFINISHED_TASK_FILTER, "job": job_id}
        if indices is not None:
            query["seq"] = {"$in": indices}
        self._collection.update_many(query, _build_completion_update(TaskCancellation()))
        self._notifications.publish_notification(CANCELLATION_TOPIC)

    def set_hyperopt_status(
        self, job_id: str, indices: list[int], exp_key: str, status: str
    ) -> None:
        """Set what hyperopt reads from the tasks at `indices`. Only status "ok" has a loss."""
        is_outdated = [{"exp_key": {"$ne": exp_key}}, {"result.status": {"$ne": status}}]
        loss = "$outcome.loss" if status == HYPEROPT_STATUSES["done"] else "$$REMOVE"
        update = {
            "exp_key": {"$literal": exp_key},
            "result": {"status": status, "loss": loss},
            "version": {"$add": ["$version", 1]},
        }
        query = {"job": job_id, "seq": {"$in": indices}, "$or": is_outdated}
        self._collection.update_many(query, [{"$set": update}])

    def is_exp_key_used(self, name: str) -> bool:
        return self._collection.find_one({"exp_key": name}, ["_id"]) is not None

    def get_blob_digests(self, job_id: str) -> set[str]:
        return set(self._collection.distinct("outcome.blob", {"job": job_id})) - {None}

    def is_blob_referenced(self, digest: str, excluded_job_id: str) -> bool:
        query = {"outcome.blob": digest, "job": {"$ne": excluded_job_id}}
        return self._collection.find_one(query, ["_id"]) is not None

    def delete(self, job_id: str) -> None:
        self._collection.delete_many({"job": job_id})

    def _requeue_task(self, query: Document, **counter_increments: int) -> None:
        """End the claim that matches `query`, and increment the named counters."""
        fields: Document = {
            "state": NEW,
            "owner": "$idle_owner",
            "worker": None,
            "heartbeat_at": None,
            "started_at": None,
        }
        for key, increment in {"version": FENCING_VERSION_INCREMENT, **counter_increments}.items():
            fields[key] = {"$add": [f"${key}", increment]}
        if self._collection.update_one(query, [{"$set": fields}]).matched_count:
            self._notifications.publish_notification(WORK_TOPIC)


def _decode_records(documents: list[Document]) -> list[TaskRecord]:
    return msgspec.convert(documents, list[TaskRecord[Task, TaskResult]])


def _build_claim_filter(claim: Claim) -> Document:
    return {"_id": claim.id, "version": claim.version}


def _build_failure_update(error: str) -> Document:
    return _build_completion_update(TaskFailure(error=error[:MAX_ERROR_CHARACTERS]))


def _build_completion_update(outcome: TaskResult | TaskFailure | TaskCancellation) -> Document:
    fields: Document = {"state": DONE, "outcome": to_document(outcome)}
    if isinstance(outcome, TrialResult | TaskFailure):
        fields["result"] = {"status": HYPEROPT_STATUSES[outcome.state]}
        if isinstance(outcome, TrialResult) and outcome.state == "done":
            fields["result"]["loss"] = outcome.loss
    else:  # hyperopt must not count it as a trial
        fields |= {"result": {"status": HYPEROPT_STATUSES["cancelled"]}, "exp_key": HIDDEN_EXP_KEY}
    return {
        "$set": fields,
        "$inc": {"version": FENCING_VERSION_INCREMENT},
        "$currentDate": {"refresh_time": True},
    }
