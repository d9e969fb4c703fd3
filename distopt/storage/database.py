"""A connection to one database, and the collections that distopt keeps in it."""

from contextlib import suppress

from pymongo import IndexModel
from pymongo.errors import CollectionInvalid, DuplicateKeyError, OperationFailure

from distopt.errors import DistoptError
from distopt.storage import migrations
from distopt.storage.address import DEFAULT_DATABASE, open_client
from distopt.storage.blobs import BlobStore
from distopt.storage.errors import translate_pymongo_errors
from distopt.storage.jobs import JobStore
from distopt.storage.notifications import NotificationBus
from distopt.storage.tasks import TaskStore
from distopt.storage.usage import UsageStore
from distopt.storage.workers import WorkerStore
from distopt.system.constants import MIN_MONGODB_VERSION

NAMESPACE_EXISTS_CODE = 48
NOTIFICATION_COLLECTION_BYTES = 200_000  # holds several seconds of the busiest job's notifications


@translate_pymongo_errors
class Database:
    def __init__(self, address: str) -> None:
        self.address = address
        self._client = open_client(address)
        self.raw = self._client.get_default_database(DEFAULT_DATABASE)
        self.notifications = NotificationBus(self.raw["distopt.signals"])
        self.jobs = JobStore(self.raw["distopt.jobs"], self.notifications, self._migrate_job)
        self.tasks = TaskStore(self.raw["jobs"], self.notifications)  # hyperopt's name
        self.workers = WorkerStore(self.raw["distopt.workers"])
        self.usage = UsageStore(self.raw["distopt.jobs"], self.notifications)
        self._transfer_client = open_client(address, for_transfers=True)
        self.blobs = BlobStore(self._transfer_client[self.raw.name], "distopt.blobs")

    def ensure_collections(self) -> Database:
        """Check that the server answers, and create the collections on first use."""
        if self.raw["job_ids"].find_one({"distopt": True}):
            return self
        server_info = self._client.server_info()
        if server_info["versionArray"][0] < MIN_MONGODB_VERSION:
            raise DistoptError(
                f"MongoDB {server_info['version']} is too old. Use {MIN_MONGODB_VERSION} or later."
            )
        try:
            with suppress(CollectionInvalid):
                self.raw.create_collection(
                    "distopt.signals", capped=True, size=NOTIFICATION_COLLECTION_BYTES
                )
        except OperationFailure as error:
            if error.code != NAMESPACE_EXISTS_CODE:
                raise
        self.raw["distopt.signals"].insert_one({})  # a cursor cannot wait on an empty collection
        self.raw["distopt.jobs"].create_indexes(
            [IndexModel("name", unique=True), IndexModel("state")]
        )
        self.raw["distopt.workers"].create_index("seen", expireAfterSeconds=600)
        is_distopt_task = {"job": {"$exists": True}}
        self.raw["jobs"].create_indexes(
            [
                IndexModel(["job", "seq"], unique=True, partialFilterExpression=is_distopt_task),
                IndexModel(["state", "job", "seq"]),
                # hyperopt would create these itself, but in one pass each.
                IndexModel("exp_key"),
                IndexModel("result.loss"),
                IndexModel("book_time"),
            ]
        )
        # hyperopt sleeps for a second if it has to create its own counter.
        update = {"$set": {"distopt": True}, "$setOnInsert": {"_id": 0, "last_id": 0}}
        with suppress(DuplicateKeyError):  # another process created the counter concurrently
            self.raw["job_ids"].update_one({"a": 0}, update, upsert=True)
        return self

    def create_first_user(self, name: str, password: str) -> None:
        """Create a user by the localhost exception: over loopback, on a server with no user yet."""
        # The first user may have only roles of the admin database. `compact` needs the second.
        roles = ["readWriteAnyDatabase", "dbAdminAnyDatabase"]
        self._client["admin"].command("createUser", name, pwd=password, roles=roles)

    def delete_job(self, job_id: str) -> None:
        """Remove a job and the data that no other job shares. Safe to repeat if interrupted."""

        def is_used_by_other_job(digest: str) -> bool:
            stores = (self.jobs, self.tasks)
            return any(store.is_blob_referenced(digest, job_id) for store in stores)

        self.jobs.end_job(job_id, "cancelled")
        self.tasks.cancel_tasks(job_id)
        for digest in self.jobs.get_blob_digests(job_id) | self.tasks.get_blob_digests(job_id):
            self.blobs.delete_if_unused(digest, is_used_by_other_job)
        self.tasks.delete(job_id)
        self.jobs.delete(job_id)
        self.blobs.collect_garbage()

    def _migrate_job(self, job_id: str) -> None:
        migrations.migrate_job(self.raw["distopt.jobs"], self.raw["jobs"], job_id)

    def close(self) -> None:
        self._client.close()
        self._transfer_client.close()
