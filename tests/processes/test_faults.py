"""Workers, coordinators and databases are killed and frozen; no trial is lost or counted twice."""

import os
import signal
import time
from contextlib import ExitStack, closing

import psutil
import pytest
from helpers import FAULTY_MODULE_PATH, SINGLE_ROUND_FLAGS, Cluster, Mongod, wait_until

from distopt.storage.blobs import get_cache_path
from distopt.system.locks import lock_file

LEASE_SECONDS = 2
SCORED_TASK_FILTER = {"order.kind": {"$ne": "refit"}}


def submit_blocking_job(cluster, table, trial_count=4, lease_seconds=LEASE_SECONDS):
    """Submit a job whose metric blocks until the file that WAIT_FOR_FILE names, if any, exists."""
    flags = ["--target", "y", "--trials", trial_count, "--lease", lease_seconds, "--algo", "random"]
    flags += ["--metric", f"{FAULTY_MODULE_PATH}:compute_brier_score", *SINGLE_ROUND_FLAGS]
    cluster.run("submit", table, "--detach", *flags)


def start_blocked_worker(cluster):
    """Start a worker that blocks until the file "gate" exists. Return it and its claimed task."""
    worker = cluster.start_worker("--trust-code", WAIT_FOR_FILE=str(cluster.directory / "gate"))
    return worker, wait_until(lambda: cluster.db.jobs.find_one({"state": 1, **SCORED_TASK_FILTER}))


def assert_each_trial_finishes_once(cluster, trial_count):
    assert cluster.wait_until_ended() == "finished"
    states = [(row["trial"], row["state"]) for row in cluster.run_json("trials")]
    assert states == [(number, "done") for number in range(1, trial_count + 1)]
    documents = cluster.find_trial_documents()
    config_keys = {document["order"]["config_key"] for document in documents}
    assert len(documents) == len(config_keys) == trial_count


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_task_of_a_lost_worker_is_retried_and_its_late_result_is_ignored(cluster, table, fault):
    submit_blocking_job(cluster, table)
    lost_worker, claimed_task = start_blocked_worker(cluster)  # it is the coordinator too
    os.killpg(lost_worker.pid, fault)
    cluster.start_worker("--trust-code")
    assert_each_trial_finishes_once(cluster, 4)
    retried_task = cluster.db.jobs.find_one({"_id": claimed_task["_id"]})
    assert (retried_task["attempt_count"], retried_task["losses"], retried_task["failures"]) == (
        2,
        1,
        0,
    )
    assert retried_task["worker"] != claimed_task["worker"]

    if fault == signal.SIGSTOP:
        expected_documents = list(cluster.db.jobs.find()), cluster.find_job_document()
        (cluster.directory / "gate").touch()
        os.killpg(lost_worker.pid, signal.SIGCONT)
        wait_until(
            lambda: cluster.db["distopt.workers"].find_one(
                {"_id": claimed_task["worker"], "serving": []}
            )
        )
        assert (list(cluster.db.jobs.find()), cluster.find_job_document()) == expected_documents


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_task_of_a_lost_stock_worker_is_retried_and_its_late_result_is_ignored(
    cluster, table, fault
):
    flags = ["--trials", 1, "--lease", LEASE_SECONDS, "--algo", "random", *SINGLE_ROUND_FLAGS]
    cluster.run("submit", table, "--target", "y", "--detach", *flags)
    cluster.start("coordinator")
    # While the test holds this lock, the worker holds its task and cannot load the table.
    cache_path = get_cache_path(cluster.find_job_document()["blobs"]["features"])
    with lock_file(cache_path.with_suffix(".lock")):
        lost_worker = cluster.start_stock_worker("--no-subprocesses")
        claimed_task = wait_until(
            lambda: cluster.db.jobs.find_one({"state": 1, "attempt_count": 1})
        )
        lost_worker.send_signal(fault)
        if fault == signal.SIGSTOP:
            wait_until(lambda: psutil.Process(lost_worker.pid).status() == psutil.STATUS_STOPPED)
        else:
            lost_worker.wait()
    if fault == signal.SIGTERM:
        released_task = cluster.db.jobs.find_one({"_id": claimed_task["_id"]})
        assert (lost_worker.returncode, released_task["state"], released_task["losses"]) == (
            0,
            0,
            0,
        )
    cluster.start_worker()
    assert_each_trial_finishes_once(cluster, 1)
    assert (
        cluster.db.jobs.find_one({"_id": claimed_task["_id"]})["worker"] != claimed_task["worker"]
    )

    if fault == signal.SIGSTOP:
        expected_documents = list(cluster.db.jobs.find())
        finished_count = lost_worker.err().count("job finished")
        lost_worker.send_signal(signal.SIGCONT)
        wait_until(lambda: lost_worker.err().count("job finished") > finished_count)
        assert list(cluster.db.jobs.find()) == expected_documents


def test_slow_trial_keeps_its_lease_and_sigterm_releases_it(cluster, table):
    submit_blocking_job(cluster, table)
    worker, claimed_task = start_blocked_worker(cluster)
    time.sleep(3 * LEASE_SECONDS)
    assert (
        cluster.db.jobs.find_one({"_id": claimed_task["_id"]})["version"] == claimed_task["version"]
    )
    worker.terminate()
    assert worker.wait() == 0
    released_task = cluster.db.jobs.find_one({"_id": claimed_task["_id"]})
    assert (released_task["state"], released_task["losses"], released_task["failures"]) == (0, 0, 0)
    assert cluster.run_json("workers") == []


def test_faulty_trial_fails_with_its_cause_and_the_job_continues(cluster, table, tmp_path):
    faults = "[none, raise, segfault, memory, hang]"
    function = f"{FAULTY_MODULE_PATH}:inject_schedule_fault"
    space = f"space: {{schedule: {{'{function}': {{fault: {{choice: {faults}}}}}}}}}"
    (tmp_path / "job.yaml").write_text(f"data: {table}\ntarget: y\ndefault_space: false\n{space}\n")
    cluster.run(
        "submit", "job.yaml", "--trial-timeout", "2s", "--param", "num_iterations=3", "--detach"
    )
    cluster.start_worker("--trust-code", process_count=2, INJECT_FAULTS="1")
    assert cluster.wait_until_ended() == "finished"
    trials = {row["schedule"]["fault"]: row for row in cluster.run_json("trials")}
    assert trials.pop("none")["state"] == "done"
    causes = {
        "raise": "RuntimeError: <b>boom",
        "segfault": "SIGSEGV",
        "memory": "MemoryError",
        "hang": "one trial, 2 s",
    }
    for fault, cause in causes.items():
        assert (trials[fault]["state"], trials[fault]["attempts"]) == ("failed", 3)
        assert cause in trials[fault]["error"]
    assert not any(
        "\x1b" in cluster.run(*command).out()
        for command in (["report"], ["trials"], ["trials", "--csv"])
    )


def test_job_fails_early_with_the_cause_if_every_trial_fails(cluster, table):
    submit_blocking_job(cluster, table, trial_count=1000)
    cluster.start_worker("--trust-code", SCORE_NAN="1")
    assert cluster.wait_until_ended() == "failed"
    report = cluster.run_json("report")
    assert "compute_brier_score came out as nan" in report["error"]
    assert report["trials"]["failed"] < 20


def test_result_computed_during_a_database_outage_is_stored(tmp_path, table):
    with (
        closing(Mongod(tmp_path / "db").start()) as mongod,
        closing(Cluster(f"{mongod.address}/work", tmp_path)) as cluster,
    ):
        submit_blocking_job(cluster, table, lease_seconds=4)
        worker, claimed_task = start_blocked_worker(cluster)
        with mongod.open_client() as client:
            client.admin.command("fsync")
        mongod.close()
        (tmp_path / "gate").touch()
        wait_until(lambda: worker.err().count("Trying again") >= 2)
        mongod.start()
        assert_each_trial_finishes_once(cluster, 4)
        assert cluster.db.jobs.find_one({"_id": claimed_task["_id"]})["attempt_count"] == 1


def test_job_survives_a_replica_set_failover(tmp_path, table):
    with ExitStack() as stack:
        members = [
            stack.enter_context(
                closing(Mongod(tmp_path / f"db{index}", "--replSet", "set").start())
            )
            for index in range(3)
        ]
        hosts = [{"_id": index, "host": member.host} for index, member in enumerate(members)]
        with members[0].open_client() as client:
            client.admin.command(
                "replSetInitiate",
                {"_id": "set", "members": hosts, "settings": {"electionTimeoutMillis": 2000}},
            )
        address = f"mongodb://{','.join(member.host for member in members)}/work?replicaSet=set"
        cluster = stack.enter_context(closing(Cluster(address, tmp_path)))
        cluster.db.ready.insert_one({})
        submit_blocking_job(cluster, table, trial_count=30)
        cluster.start_worker("--trust-code", process_count=2, SLEEP_SECONDS="0.1")
        wait_until(lambda: len(cluster.find_trial_documents(state=2)) > 5)
        next(member for member in members if member.port == cluster.db.client.primary[1]).close()
        assert_each_trial_finishes_once(cluster, 30)
