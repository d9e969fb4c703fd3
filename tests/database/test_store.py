"""The stores for blobs, jobs and tasks, on a real MongoDB server."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from helpers import make_frame, prepare_test_job
from hyperopt.mongoexp import MongoTrials

from distopt.coordinator.hyperopt_view import HyperoptView
from distopt.errors import DistoptError
from distopt.schemas import PROTOCOL, TaskArtifacts, TrialResult, TrialTask
from distopt.schemas.history import History
from distopt.search_space.hyperopt_expressions import build_trial_misc
from distopt.storage import address, blobs
from distopt.storage.database import Database
from distopt.storage.mongo_trials import TaskEnqueuer
from distopt.submission.pipeline import store_job


@pytest.fixture
def database(cluster):
    with closing(Database(cluster.address).ensure_collections()) as database:
        yield database


@pytest.fixture
def job(database):
    return store_job(prepare_test_job(make_frame(), trials=5), database, is_local=False)


@contextmanager
def open_throttled_proxy(port, bytes_per_second):
    """Yield the port of a rate-limited TCP proxy to `port` on loopback."""

    def forward_bytes(source, sink):
        with suppress(OSError), source, sink:
            while data := source.recv(bytes_per_second // 20):
                sink.sendall(data)
                time.sleep(len(data) / bytes_per_second)

    def accept_connections():
        with suppress(OSError):
            while True:
                sockets = proxy.accept()[0], socket.create_connection(("127.0.0.1", port))
                for direction in (sockets, sockets[::-1]):
                    threading.Thread(target=forward_bytes, args=direction, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=accept_connections, daemon=True).start()
        yield proxy.getsockname()[1]


def test_concurrent_clients_can_initialize_one_database(cluster):
    databases = [Database(f"{cluster.address}{index // 4}") for index in range(12)]
    with ThreadPoolExecutor(4) as threads:
        for database in threads.map(Database.ensure_collections, databases):
            assert database.raw["job_ids"].count_documents({}) == 1
            database.close()


def test_blob_transfer_may_exceed_the_socket_timeout(mongod):
    content = os.urandom(1_500_000)
    digest = blobs.cache_bytes(content)
    with (
        open_throttled_proxy(mongod.port, 1_000_000) as port,
        closing(Database(f"127.0.0.1:{port}/slow?socketTimeoutMS=1000")) as database,
    ):
        database.blobs.upload_cached_file(digest)
        blobs.get_cache_path(digest).unlink()
        assert database.blobs.fetch_file(digest).read_bytes() == content


def test_interrupted_download_resumes_from_the_partial_file(database):
    content = os.urandom(blobs.CHUNK_BYTES + 1000)
    digest = blobs.cache_bytes(content)
    database.blobs.upload_cached_file(digest)
    database.raw["distopt.blobs.chunks"].delete_one({"n": 0})
    path = blobs.get_cache_path(digest)
    path.unlink()
    path.with_suffix(".part").write_bytes(content[: blobs.CHUNK_BYTES + 10])
    assert database.blobs.fetch_file(digest).read_bytes() == content


def test_deleting_a_blob_releases_disk_space(database):
    def get_storage_bytes():
        return database.raw.command("collStats", "distopt.blobs.chunks")["storageSize"]

    large_digest, small_digest = (
        blobs.cache_bytes(os.urandom(size)) for size in (40_000_000, 1000)
    )
    for digest in (large_digest, small_digest):
        database.blobs.upload_cached_file(digest)
    database.raw.client.admin.command("fsync")
    assert get_storage_bytes() > 40_000_000
    database.blobs.delete_if_unused(large_digest, lambda _: False)
    database.blobs.collect_garbage()
    assert get_storage_bytes() < 10_000_000


@pytest.mark.parametrize("host", ["a.docdb.amazonaws.com", "a.mongo.cosmos.azure.com"])
def test_documentdb_and_cosmos_addresses_are_accepted(host, monkeypatch):
    monkeypatch.delattr(socket, "getaddrinfo")  # the address is only parsed, never looked up
    with address.open_client(f"mongodb://{host}/work", for_transfers=True) as client:
        assert client.get_default_database().name == "work"


def test_older_client_cannot_resume_a_newer_job(database, job):
    database.raw["distopt.jobs"].update_one({}, {"$inc": {"protocol": 1}})
    with pytest.raises(DistoptError, match="Upgrade"):
        database.jobs.reopen_job(job.id, job.budget)
    assert database.jobs.get(job.id).protocol == PROTOCOL + 1


def test_hyperopt_sees_each_trial_once_when_promotions_finish_out_of_order(cluster, database, job):
    enqueuer = TaskEnqueuer(database, job)
    view = HyperoptView(database, job.id, job.name)
    config = database.jobs.read_spec(job.id).baseline
    results = [(1, 0, 0.3), (2, 0, 0.4), (2, 1, 0.2), (1, 1, 0.25)]
    for index, (trial_number, rung, loss) in enumerate(results):
        task = TrialTask(index=index, trial_number=trial_number, rung=rung, config=config)
        enqueuer.enqueue_tasks([task], [build_trial_misc(*enqueuer.allocate_trial_ids(1), {}, [])])
        claim = database.tasks.claim_task(job.id, "w")
        database.tasks.complete_task(
            claim, TrialResult(state="done", loss=loss, round_count=1), TaskArtifacts(), None, "w"
        )
        view.update_statuses(History(database.tasks.read_records(job.id, 0)))
    trials = MongoTrials(f"{cluster.address.replace('mongodb', 'mongo')}/jobs", exp_key=job.name)
    with closing(trials.handle.db.client):
        assert sorted(trials.losses()) == [0.2, 0.25]


def test_cancelling_an_empty_index_list_cancels_no_task(database, job):
    enqueuer = TaskEnqueuer(database, job)
    config = database.jobs.read_spec(job.id).baseline
    task = TrialTask(index=0, trial_number=1, config=config)
    enqueuer.enqueue_tasks([task], [build_trial_misc(*enqueuer.allocate_trial_ids(1), {}, [])])
    database.tasks.cancel_tasks(job.id, [])
    assert database.tasks.has_queued_tasks(job.id)
    database.tasks.cancel_tasks(job.id)
    assert not database.tasks.has_queued_tasks(job.id)


def test_lease_is_exclusive_and_only_its_holder_can_renew_it(database, job):
    jobs = database.jobs
    assert not jobs.renew_lease(job.id, "first", 0, has_started=False)
    assert jobs.acquire_lease(job.id, "first")
    assert not jobs.acquire_lease(job.id, "second")
    assert jobs.renew_lease(job.id, "first", 2, has_started=True)

    database.raw["distopt.jobs"].update_one({}, [{"$set": {"lease_until": "$$NOW"}}])
    assert jobs.acquire_lease(job.id, "second")
    assert not jobs.renew_lease(job.id, "first", 3, has_started=True)
    stored_job = jobs.get(job.id)
    assert stored_job.holder == "second"
    assert (stored_job.state, stored_job.elapsed_seconds) == ("running", 2)
