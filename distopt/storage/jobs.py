"""Job documents, and the lease that makes one process a job's coordinator."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
from pymongo.collection import Collection
from pymongo.errors import DuplicateKeyError

from distopt.errors import DistoptError, InputError, make_unknown_name_error
from distopt.schemas import FORMAT, PROTOCOL, Budget, JobRecord, JobSpec, JobState, TrialStatistics
from distopt.storage.address import Document
from distopt.storage.errors import translate_pymongo_errors
from distopt.storage.notifications import (
    CANCELLATION_TOPIC,
    COORDINATOR_TOPIC,
    WORK_TOPIC,
    NotificationBus,
)

ACTIVE_JOB_FILTER = {"state": {"$in": ["waiting", "running"]}}
# The jobs that a cluster's workers may serve and coordinate.
CLUSTER_JOB_FILTER = {"is_local": False}
LEASE_EXPIRED_FILTER = {"$expr": {"$lte": ["$lease_until", "$$NOW"]}}
LEASE_FIELDS = ("holder", "lease_until")
READ_BATCH_SIZE = 200  # documents; a batch must cross a slow link within the socket timeout
BLOB_FIELDS = ("blobs.features", "blobs.arrays", "blobs.schema", "blobs.sample", "code.blob")
RECORD_PROJECTION: dict[str, Any] = {
    **dict.fromkeys(JobRecord.__struct_fields__, 1),
    "id": "$_id",
    "is_leased": {"$gt": ["$lease_until", "$$NOW"]},
}


def to_document(record: object) -> Any:
    return msgspec.to_builtins(record, builtin_types=[datetime])


@translate_pymongo_errors
class JobStore:
    def __init__(
        self,
        collection: Collection[Document],
        notifications: NotificationBus,
        migrate_job: Callable[[str], None],
    ) -> None:
        """`migrate_job(job_id)` converts a stored job to the current format."""
        self._collection = collection
        self._notifications = notifications
        self._migrate_job = migrate_job

    def create(self, job: JobRecord, spec: JobSpec) -> None:
        document = to_document(job)
        del document["is_leased"]
        document["trial_statistics"] = to_document(TrialStatistics())
        document["_id"] = document.pop("id")
        # Stored as JSON text, since the user's names may not be valid MongoDB keys.
        document["spec"] = msgspec.json.encode(spec).decode()
        try:
            self._collection.insert_one(document)
        except DuplicateKeyError:
            raise make_duplicate_name_error(job.name) from None
        self._notifications.publish_notification(COORDINATOR_TOPIC, WORK_TOPIC)

    def find_by_name(self, name: str | None) -> JobRecord:
        """Return the job called `name`, or the newest job if `name` is None."""
        query = {} if name is None else {"name": name}
        if document := self._collection.find_one(query, RECORD_PROJECTION, sort=[("created", -1)]):
            return self._decode_record(document)
        if name is None:
            raise InputError("There are no jobs yet. Start one with distopt run or distopt submit.")
        raise make_unknown_name_error("job", name, self.list_names())

    def get(self, job_id: str) -> JobRecord | None:
        document = self._collection.find_one({"_id": job_id}, RECORD_PROJECTION)
        return self._decode_record(document) if document else None

    def read_spec(self, job_id: str) -> JobSpec:
        document = self._collection.find_one({"_id": job_id}, ["spec"])
        if document is None:
            raise DistoptError("The job has been deleted.")
        return msgspec.json.decode(document["spec"], type=JobSpec)

    def list_names(self) -> list[str]:
        return self._collection.distinct("name")

    def list_jobs(self) -> list[JobRecord]:
        query = {"format": {"$lte": FORMAT}}
        cursor = self._collection.find(query, RECORD_PROJECTION, sort=[("created", 1)])
        return [self._decode_record(document) for document in cursor]

    def read_specs(self) -> dict[str, JobSpec]:
        """Map the id of each job in the current format to its spec, in one query."""
        cursor = self._collection.find({"format": FORMAT}, ["spec"], batch_size=READ_BATCH_SIZE)
        return {
            document["_id"]: msgspec.json.decode(document["spec"], type=JobSpec)
            for document in cursor
        }

    def find_orphaned_job(
        self, job_filter: Document | None, claimed_job_ids: list[str], excluded_job_ids: list[str]
    ) -> JobRecord | None:
        """Return a job that needs a coordinator, preferring those that workers have served.

        A suspended job needs one only if it is in `claimed_job_ids`.
        """
        query = {
            **ACTIVE_JOB_FILTER,
            **CLUSTER_JOB_FILTER,
            **LEASE_EXPIRED_FILTER,
            "format": FORMAT,
            "protocol": PROTOCOL,
            "_id": {"$nin": excluded_job_ids},
            "$or": [{"is_suspended": {"$ne": True}}, {"_id": {"$in": claimed_job_ids}}],
        }
        document = self._collection.find_one(
            {"$and": [query, job_filter or {}]}, RECORD_PROJECTION, sort=[("used_seconds", -1)]
        )
        return self._decode_record(document) if document else None

    def list_active_jobs(
        self, job_filter: Document | None = None
    ) -> tuple[list[JobRecord], dict[str, str]]:
        """Return the compatible unfinished jobs, and the rejection reasons of the others by id."""
        jobs = []
        rejection_reasons = {}
        query = {**ACTIVE_JOB_FILTER, **(job_filter or {})}
        for document in self._collection.find(query, RECORD_PROJECTION):
            if document["format"] == FORMAT and document["protocol"] == PROTOCOL:
                jobs.append(self._decode_record(document))
            else:
                rejection_reasons[document["id"]] = _describe_protocol_mismatch(
                    document["protocol"]
                )
        return jobs, rejection_reasons

    def acquire_lease(self, job_id: str, holder: str) -> bool:
        """Give `holder` an active job's lease. Return False if another's lease is still valid."""
        condition = {"$or": [{"holder": holder}, LEASE_EXPIRED_FILTER]}
        return self._write_lease(job_id, holder, condition, {})

    def renew_lease(
        self, job_id: str, holder: str, elapsed_seconds: float, has_started: bool
    ) -> bool:
        """Extend the lease and store the progress. Return False if `holder` has lost the lease."""
        progress: Document = {"elapsed_seconds": elapsed_seconds}
        if has_started:
            progress["state"] = "running"
        return self._write_lease(job_id, holder, {"holder": holder}, progress)

    def _write_lease(
        self, job_id: str, holder: str, condition: Document, extra_fields: Document
    ) -> bool:
        query = {"_id": job_id, **ACTIVE_JOB_FILTER, **condition}
        fields = {
            "holder": {"$literal": holder},
            "is_suspended": False,
            "lease_until": {"$add": ["$$NOW", {"$multiply": ["$lease_seconds", 1000]}]},
            **extra_fields,
        }
        return self._collection.update_one(query, [{"$set": fields}]).matched_count > 0

    def set_trial_statistics(self, job_id: str, statistics: TrialStatistics) -> None:
        self._collection.update_one(
            {"_id": job_id}, {"$set": {"trial_statistics": to_document(statistics)}}
        )

    def release_lease(
        self, job_id: str, holder: str, elapsed_seconds: float, is_suspended: bool
    ) -> None:
        update = {
            "$set": {"elapsed_seconds": elapsed_seconds, "is_suspended": is_suspended},
            "$unset": dict.fromkeys(LEASE_FIELDS, 1),
        }
        self._collection.update_one({"_id": job_id, "holder": holder}, update)

    def end_job(
        self, job_id: str, state: JobState, error: str | None = None, holder: str | None = None
    ) -> bool:
        """Set an active job's final `state`. Return False if it has ended or has another holder."""
        query = {"_id": job_id, **ACTIVE_JOB_FILTER}
        if holder:
            query["holder"] = holder
        result = self._collection.update_one(query, {"$set": {"state": state, "error": error}})
        self._notifications.publish_notification(job_id, CANCELLATION_TOPIC, WORK_TOPIC)
        return result.matched_count > 0

    def reopen_job(self, job_id: str, budget: Budget) -> None:
        """Reactivate a job with a new `budget`, and revoke the lease of any coordinator."""
        fields = {
            "state": "waiting",
            "error": None,
            "budget": to_document(budget),
            "protocol": PROTOCOL,
        }
        cleared_keys = (*LEASE_FIELDS, "is_suspended", "used_seconds", "most_processes")
        result = self._collection.update_one(
            {"_id": job_id, "protocol": {"$lte": PROTOCOL}},
            {"$set": fields, "$unset": dict.fromkeys(cleared_keys, 1)},
        )
        if not result.matched_count:
            raise DistoptError("A newer distopt submitted this job. Upgrade to resume it.")
        self._notifications.publish_notification(COORDINATOR_TOPIC, WORK_TOPIC)

    def share_with_cluster(self, job_id: str) -> None:
        """Let any worker of this database serve a job that was local."""
        self._collection.update_one({"_id": job_id}, {"$set": CLUSTER_JOB_FILTER})
        self._notifications.publish_notification(COORDINATOR_TOPIC, WORK_TOPIC)

    def get_blob_digests(self, job_id: str) -> set[str]:
        return {
            digest
            for field in BLOB_FIELDS
            for digest in self._collection.distinct(field, {"_id": job_id})
        }

    def is_blob_referenced(self, digest: str, excluded_job_id: str) -> bool:
        query = {"_id": {"$ne": excluded_job_id}, "$or": [{field: digest} for field in BLOB_FIELDS]}
        return self._collection.find_one(query, ["_id"]) is not None

    def delete(self, job_id: str) -> None:
        self._collection.delete_one({"_id": job_id})

    def _decode_record(self, document: Document) -> JobRecord:
        if document["format"] > FORMAT:
            name = document["name"]
            raise DistoptError(f"A newer distopt stored job {name!r}. Upgrade to open it.")
        if document["format"] < FORMAT:
            self._migrate_job(document["id"])
            migrated = self._collection.find_one({"_id": document["id"]}, RECORD_PROJECTION)
            document = migrated or document
        return msgspec.convert(document, JobRecord)


def _describe_protocol_mismatch(job_protocol: int) -> str:
    if job_protocol < PROTOCOL:
        remedy = "resume it with distopt resume, which brings it up to date"
    else:
        remedy = "install the version that submitted it"
    return (
        "the job is from another version of distopt: it needs protocol "
        f"{job_protocol}, and this one has {PROTOCOL}; {remedy}"
    )


def make_duplicate_name_error(name: str) -> InputError:
    return InputError(
        f"The name {name!r} is in use by another job. Choose another --name, or use distopt resume "
        "or distopt delete on that job."
    )
