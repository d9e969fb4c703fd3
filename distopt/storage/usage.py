"""The worker time that each job has used, stored in the job's document for fair sharing."""

import msgspec
from pymongo import WriteConcern
from pymongo.collection import Collection

from distopt.storage.address import Document
from distopt.storage.errors import translate_pymongo_errors
from distopt.storage.jobs import ACTIVE_JOB_FILTER, CLUSTER_JOB_FILTER
from distopt.storage.notifications import COORDINATOR_TOPIC, NotificationBus


class JobUsage(msgspec.Struct, frozen=True):
    job_id: str = msgspec.field(name="_id")
    used_seconds: float | None = None
    """None until a process first serves the job."""
    process_limit: int | None = msgspec.field(name="most_processes", default=None)
    """How many processes the job has work for, if it has recently left some idle."""


@translate_pymongo_errors
class UsageStore:
    def __init__(self, jobs: Collection[Document], notifications: NotificationBus) -> None:
        self._notifications = notifications
        self._jobs = jobs.with_options(write_concern=WriteConcern(w=1))

    def list_active_usages(self, job_filter: Document | None) -> list[JobUsage]:
        """Return the usage of the unfinished jobs that match `job_filter`, oldest first.

        A local job is included only if `job_filter` selects it by `_id`, as its own workers do.
        """
        query = {**ACTIVE_JOB_FILTER, **(job_filter or {})}
        if "_id" not in query:
            query |= CLUSTER_JOB_FILTER
        cursor = self._jobs.find(query, ["used_seconds", "most_processes"], sort=[("created", 1)])
        return msgspec.convert(cursor.to_list(), list[JobUsage])

    def try_join_job(self, usage: JobUsage, used_seconds: float) -> bool:
        """Compare and swap `used_seconds`, so that only one of concurrent joins returns True."""
        query = {"_id": usage.job_id, "used_seconds": usage.used_seconds}
        update = {"$set": {"used_seconds": used_seconds, "is_suspended": False}}
        has_joined = bool(self._jobs.update_one(query, update).matched_count)
        self._notifications.publish_notification(COORDINATOR_TOPIC)
        return has_joined

    def add_used_seconds(self, job_id: str, seconds: float) -> None:
        update = {"used_seconds": {"$add": ["$used_seconds", seconds]}, "is_suspended": False}
        self._jobs.update_one({"_id": job_id, **ACTIVE_JOB_FILTER}, [{"$set": update}])

    def set_process_limit(self, job_id: str, process_limit: int | None) -> None:
        self._jobs.update_one({"_id": job_id}, {"$set": {"most_processes": process_limit}})
