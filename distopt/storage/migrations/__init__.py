"""Convert a stored job to the current format, so that no other code depends on older ones.

Each step works on plain documents, and not on the current structs. It rewrites each task in one
write and the job's own document last, so it can be interrupted, or run by two processes at once.
"""

from pymongo import ReplaceOne
from pymongo.collection import Collection

from distopt.schemas import PROTOCOL
from distopt.storage.address import Document
from distopt.storage.migrations import format_1, format_2
from distopt.storage.tasks import DONE, FENCING_VERSION_INCREMENT, HIDDEN_EXP_KEY

MIGRATIONS = {1: format_1, 2: format_2}
"""For each released format, the module that converts it to the next."""
LEASE_MILLISECONDS = 60_000


def migrate_job(jobs: Collection[Document], tasks: Collection[Document], job_id: str) -> None:
    for source_format, migration in MIGRATIONS.items():
        job_query = {"_id": job_id, "format": source_format}
        # Take the lease, so that an older coordinator appends no task meanwhile.
        lease = {"holder": None, "lease_until": {"$add": ["$$NOW", LEASE_MILLISECONDS]}}
        job = jobs.find_one_and_update(job_query, [{"$set": lease}])
        if job is None:
            continue
        task_query = {"job": job_id, **migration.TASK_QUERY}
        _cancel_unfinished_tasks(tasks, task_query)
        documents = tasks.find(task_query).to_list()
        if replacements := migration.convert_tasks(documents, job):
            tasks.bulk_write(
                [ReplaceOne({**task_query, "_id": new["_id"]}, new) for new in replacements]
            )
        new_job = migration.convert_job(job) | {"format": source_format + 1, "protocol": PROTOCOL}
        for name in ("holder", "lease_until"):
            new_job.pop(name, None)
        jobs.replace_one(job_query, new_job)


def _cancel_unfinished_tasks(tasks: Collection[Document], query: Document) -> None:
    """Keep an older worker from storing a result in its format. The scheduler reissues them."""
    change = {
        "state": DONE,
        "outcome": {"state": "withdrawn"},
        "result": {"status": "suspended"},
        "exp_key": HIDDEN_EXP_KEY,
    }
    tasks.update_many(
        {**query, "outcome": None}, {"$set": change, "$inc": {"version": FENCING_VERSION_INCREMENT}}
    )
