"""The registry of worker processes and their heartbeats, timed by the server's clock."""

import msgspec
from pymongo import WriteConcern
from pymongo.collection import Collection

from distopt.schemas import WorkerRecord
from distopt.storage.address import Document
from distopt.storage.errors import translate_pymongo_errors
from distopt.storage.jobs import to_document
from distopt.system.process_identity import has_exited

LIVENESS_TIMEOUT_SECONDS = 10  # five heartbeats


def is_worker_alive(worker: WorkerRecord) -> bool:
    is_recent = worker.heartbeat_age_seconds <= LIVENESS_TIMEOUT_SECONDS
    return is_recent and not has_exited(worker.process_id)


@translate_pymongo_errors
class WorkerStore:
    def __init__(self, collection: Collection[Document]) -> None:
        self._collection = collection.with_options(write_concern=WriteConcern(w=1))

    def record_heartbeat(self, worker: WorkerRecord) -> None:
        update = {"$set": to_document(worker), "$currentDate": {"seen": True}}
        self._collection.update_one({"_id": worker.name}, update, upsert=True)

    def remove_workers(self, names: list[str]) -> None:
        self._collection.delete_many({"_id": {"$in": names}})

    def list_workers(self, max_heartbeat_age_seconds: float | None = None) -> list[WorkerRecord]:
        """Return the workers seen within `max_heartbeat_age_seconds`; by default, the live ones."""
        if max_heartbeat_age_seconds is None:
            return list(filter(is_worker_alive, self.list_workers(LIVENESS_TIMEOUT_SECONDS)))
        cutoff_time = {"$subtract": ["$$NOW", max_heartbeat_age_seconds * 1000]}
        age_seconds = {"$divide": [{"$subtract": ["$$NOW", "$seen"]}, 1000]}
        pipeline: list[Document] = [
            {"$match": {"$expr": {"$gt": ["$seen", cutoff_time]}}},
            {"$set": {"heartbeat_age_seconds": age_seconds}},
        ]
        documents = self._collection.aggregate(pipeline, hint="seen_1").to_list()
        workers = msgspec.convert(documents, list[WorkerRecord])
        return sorted(workers, key=lambda worker: worker.name)
