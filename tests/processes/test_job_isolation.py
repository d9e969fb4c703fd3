"""A local job is served only by its own workers, and a cluster's credential opens only its job."""

import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pymongo
import pytest
from helpers import FAST_RUN_FLAGS, make_frame, prepare_test_job, wait_until

import distopt
from distopt.api.mirroring import mirror_job
from distopt.server.certificates import issue_certificates
from distopt.server.connection import Connection
from distopt.server.temporary import create_temporary_server
from distopt.storage.address import open_client
from distopt.storage.database import Database
from distopt.submission.pipeline import store_job

DRIVER_SCRIPT = """
import pathlib, sys
import distopt
from distributed import Client
from distopt.integrations.dask import DaskEngine

def record_assignment(engine, assignment, job_name, assign=DaskEngine.assign):
    pathlib.Path("assignment.json").write_text(assignment)
    assign(engine, assignment, job_name)

DaskEngine.assign = record_assignment
client = Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None)
options = {"params": {"num_iterations": 15}, "validation": 2, "lease": 2}
distopt.tune("train.csv", "y", name="remote", time="1h", cluster=client, **options)
"""


@pytest.fixture
def history_database(local_cluster, monkeypatch):
    """The embedded database, with an earlier job, held open as a dashboard would hold it."""
    monkeypatch.setenv("DISTOPT_HOME", local_cluster.environment["DISTOPT_HOME"])
    with Connection() as connection:
        store_job(
            prepare_test_job(make_frame(seed=1), name="earlier", trials=1),
            connection.database,
            True,
        )
        yield connection.database


def is_listening(address):
    [(host, port)] = pymongo.uri_parser.parse_uri(address)["nodelist"]
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def test_cluster_workers_of_both_kinds_skip_a_local_job(cluster, table):
    cluster.start_worker()
    cluster.start_stock_worker("--no-subprocesses", "--reserve-timeout=0")
    [shared_worker] = wait_until(lambda: cluster.db["distopt.workers"].distinct("_id"))
    process = cluster.start(
        "run", table, "--target", "y", "--trials", 6, "--workers", 1, *FAST_RUN_FLAGS
    )
    assert process.wait() == 0, process.err()
    [local_worker] = set(cluster.db.jobs.distinct("worker")) - {None}
    assert local_worker != shared_worker and local_worker.count(":") == 2
    assert cluster.db.jobs.distinct("idle_owner") == ["distopt"]


def test_only_a_pool_that_names_a_local_job_by_id_sees_it(cluster):
    with closing(Database(cluster.address).ensure_collections()) as database:
        job = store_job(prepare_test_job(make_frame(), trials=1), database, is_local=True)
        [usage] = database.usage.list_active_usages({"_id": job.id})
        assert usage.job_id == job.id
        for job_filter in (None, {"name": job.name}):
            assert database.usage.list_active_usages(job_filter) == []
            assert database.jobs.find_orphaned_job(job_filter, [], []) is None
        database.jobs.share_with_cluster(job.id)
        assert [usage.job_id for usage in database.usage.list_active_usages(None)] == [job.id]
        assert database.jobs.find_orphaned_job(None, [], []).id == job.id


def test_the_credential_opens_one_job_and_ends_with_a_killed_driver(
    history_database, local_cluster, table, tmp_path
):
    driver = local_cluster.start("-c", DRIVER_SCRIPT, program="python")

    def has_trial():
        assert driver.poll() is None, driver.err()
        return history_database.raw.jobs.find_one({"order.kind": "trial", "outcome.state": "done"})

    wait_until(has_trial)
    address = json.loads((tmp_path / "assignment.json").read_text())["address"]
    job = history_database.jobs.find_by_name("remote")
    with closing(Database(address)) as temporary_database:
        database_names = set(temporary_database.raw.client.list_database_names())
        assert database_names <= {"admin", "config", "local", "distopt"}
        assert temporary_database.jobs.list_names() == ["remote"]
        digests = set(temporary_database.raw["distopt.blobs.files"].distinct("filename"))
        assert job.blobs.features in digests
        assert history_database.jobs.find_by_name("earlier").blobs.features not in digests
    history_address = f"{address.partition('@')[0]}@{history_database.address.partition('@')[2]}"
    with open_client(history_address) as client, pytest.raises(pymongo.errors.OperationFailure):
        client.distopt["distopt.jobs"].find_one()

    driver.kill()
    wait_until(lambda: not is_listening(address))
    driver.wait()
    assert history_database.jobs.get(job.id).get_observed_state([]) == "stalled"
    report = local_cluster.run_json(
        "resume", "remote", "--trials", 1, "--workers", 1, "--out", "model"
    )
    assert report["state"] == "finished"
    assert set(distopt.Model.load(tmp_path / "model").predict(table)) == {"yes", "no"}
    assert not list((tmp_path / "home/temporary-servers").iterdir())


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_stopping_the_stored_job_stops_the_temporary_one(action, history_database, cluster):
    job = history_database.jobs.find_by_name("earlier")
    with (
        closing(Database(cluster.address).ensure_collections()) as source,
        mirror_job(history_database, source, job),
    ):
        assert source.jobs.get(job.id).is_active
        with distopt.job("earlier") as handle:
            getattr(handle, action)()
        wait_until(lambda: source.jobs.get(job.id).state == "cancelled")
    expected_states = ["cancelled"] if action == "cancel" else []
    assert [job.state for job in history_database.jobs.list_jobs()] == expected_states


def test_a_temporary_server_demands_tls_of_a_remote_cluster(history_database, tmp_path):
    with (
        create_temporary_server("gpu_node1") as server,
        Connection(server=server) as connection,
    ):
        assert "@gpu_node1:" in connection.worker_address
        assert "tls=true" in connection.worker_address
        assert connection.database.jobs.list_names() == []
    assert not list((tmp_path / "home/temporary-servers").iterdir())


@pytest.mark.parametrize(
    "host", ["gpu_node1", "GPU_Node1.lab", "ab--cd", "node-", "büro.example", "10.1.2.3", "fd00::1"]
)
def test_a_certificate_verifies_for_any_usable_host_name(host, tmp_path):
    authority, identity = issue_certificates(tmp_path, ["localhost", host, "", "x" * 64, "(none)"])
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(identity)
    client_context = ssl.create_default_context(cafile=authority)

    def run_handshake(server_hostname):
        server_end, client_end = socket.socketpair()
        with server_end, client_end, ThreadPoolExecutor(1) as thread:
            accepted = thread.submit(server_context.wrap_socket, server_end, server_side=True)
            with client_context.wrap_socket(client_end, server_hostname=server_hostname):
                accepted.result().close()

    run_handshake(host)
    with pytest.raises(ssl.SSLCertVerificationError):
        run_handshake("other_node")
