"""A migration can be interrupted, and the documents of older releases break no command."""

import gzip
import lzma
from contextlib import closing
from pathlib import Path

import pytest
from bson import json_util
from helpers import wait_until
from pymongo.collection import Collection
from pymongo.errors import AutoReconnect

import distopt
from distopt.schemas import FORMAT
from distopt.storage.database import Database
from distopt.storage.errors import DatabaseUnreachableError

DIRECTORY = Path(__file__).parent
RECORDINGS = {
    1: gzip.decompress((DIRECTORY / "format_1.json.gz").read_bytes()),
    2: lzma.decompress((DIRECTORY / "format_2.json.xz").read_bytes()),
}
LEGACY_WORKER_FIELDS = {
    "name": "legacy:1",
    "host": "legacy",
    "kind": "distopt",
    "cores": 2,
    "serving": [],
    "declined": {},
    "current": None,
    "seen_seconds_ago": 0.0,
}


def restore_recording(cluster, source_format):
    """Replace the contents of the cluster's collections with those that `source_format` stored."""
    for name, documents in json_util.loads(RECORDINGS[source_format])["collections"].items():
        cluster.db[name].delete_many({})
        if documents:
            cluster.db[name].insert_many(documents)
    cluster.db.job_ids.update_many({}, {"$unset": {"distopt": 1}})  # so that indexes are created


def read_report_and_tasks(cluster, job_name):
    with distopt.job(job_name, mongo=cluster.address) as handle:
        report = handle.report()
    query = {"job": cluster.find_job_document(name=job_name)["_id"]}
    return report, cluster.db.jobs.find(query, sort=[("seq", 1)]).to_list()


@pytest.mark.parametrize(
    ("source_format", "interrupted_format", "job_name"),
    [(1, 1, "ensemble"), (1, 2, "killed"), (2, 2, "ensemble"), (2, 2, "killed")],
)
def test_interrupted_migration_gives_the_same_report_when_repeated(
    cluster, monkeypatch, source_format, interrupted_format, job_name
):
    restore_recording(cluster, source_format)
    expected = read_report_and_tasks(cluster, job_name)
    restore_recording(cluster, source_format)
    original_bulk_write = Collection.bulk_write

    def write_half_and_disconnect(collection, requests):
        if cluster.find_job_document(name=job_name)["format"] != interrupted_format:
            return original_bulk_write(collection, requests)
        assert original_bulk_write(collection, requests[: len(requests) // 2]).modified_count > 0
        raise AutoReconnect("injected")

    with monkeypatch.context() as patch, closing(Database(cluster.address)) as database:
        patch.setattr(Collection, "bulk_write", write_half_and_disconnect)
        with pytest.raises(DatabaseUnreachableError, match="injected"):
            database.jobs.find_by_name(job_name)
    assert cluster.find_job_document(name=job_name)["format"] == interrupted_format
    assert read_report_and_tasks(cluster, job_name) == expected


@pytest.mark.parametrize("source_format", [1, 2])
def test_commands_accept_a_legacy_worker_and_an_unfinished_legacy_job(cluster, source_format):
    restore_recording(cluster, source_format)
    cluster.db["distopt.jobs"].delete_many({"name": {"$ne": "killed"}})
    # The heartbeat is in the future, so that the record is live for the whole test.
    heartbeat = [{"$set": {"seen": {"$add": ["$$NOW", 300_000]}}}]
    cluster.db["distopt.workers"].insert_one({"_id": "legacy:1", **LEGACY_WORKER_FIELDS})
    cluster.db["distopt.workers"].update_one({}, heartbeat)

    worker = cluster.start_worker()
    wait_until(lambda: cluster.db["distopt.workers"].count_documents({}) == 2)
    # A worker ignores the job until a command has opened it, which migrates it.
    assert cluster.find_job_document()["format"] == source_format
    assert "legacy" in cluster.run("workers").out()
    assert "killed" in cluster.run("jobs").out()
    assert cluster.find_job_document()["format"] == FORMAT
    wait_until(lambda: cluster.db["distopt.workers"].find_one({"serving": {"$ne": []}}))
    assert worker.poll() is None
    assert "Traceback" not in worker.err()
