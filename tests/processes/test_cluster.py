"""Submitted jobs, distopt and stock workers, and the servers that they connect to."""

import json
import os
import re
import shlex
import signal
from contextlib import closing
from urllib.parse import quote

import pytest
from helpers import (
    FAST_RUN_FLAGS,
    FAULTY_MODULE_PATH,
    SINGLE_ROUND_FLAGS,
    Cluster,
    Mongod,
    find_free_port,
    make_frame,
    wait_until,
)
from hyperopt.mongoexp import MongoTrials

from distopt.schemas import PROTOCOL
from distopt.storage import blobs
from distopt.storage.hyperopt_adapter import connection_from_string


def submit_job(cluster, table, *flags, trial_count=6):
    return cluster.run_json(
        "submit", table, "--target", "y", "--trials", trial_count, "--detach", *flags
    )


def test_both_worker_kinds_share_a_job_that_hyperopt_can_read(cluster, table):
    cluster.start_stock_worker("--no-subprocesses")
    submit_process = cluster.start(
        "submit", table, "--target", "y", "--trials", 40, "--metric", "auc", "--folds", 3, "--json"
    )
    wait_until(lambda: cluster.find_trial_documents(state=2))
    cluster.start_worker()
    assert submit_process.wait() == 0, submit_process.err()
    report = json.loads(submit_process.out())
    assert len({trial["worker"] for trial in cluster.find_trial_documents(state=2)}) == 2

    trials = MongoTrials(f"{cluster.address.replace('mongodb', 'mongo')}/jobs", exp_key="train")
    assert len(trials) == 40 and trials.statuses().count("ok") == report["trials"]["done"]
    assert trials.best_trial["order"]["trial_number"] == report["best"]["trial"]
    assert trials.best_trial["result"]["loss"] == -report["best"]["score"] < -0.5
    assert trials.argmin["num_leaves"] == report["best"]["params"]["num_leaves"]


def test_stock_worker_with_default_flags_completes_a_job(cluster, table, tmp_path):
    submit_job(cluster, table, *SINGLE_ROUND_FLAGS, trial_count=1)
    cluster.start("coordinator")
    worker = cluster.start_stock_worker()
    assert cluster.wait_until_ended() == "finished"
    assert "Traceback" not in worker.err()
    assert not [path for path in tmp_path.iterdir() if re.fullmatch("[0-9a-f]{24}", path.name)]


def test_report_of_a_waiting_job_names_the_missing_processes(cluster, table):
    assert submit_job(cluster, table, *FAST_RUN_FLAGS)["state"] == "waiting"
    assert "distopt worker" in cluster.run("report").out()
    # A new job is given COORDINATOR_START_TIMEOUT in which to get a coordinator.
    wait_until(lambda: "distopt coordinator" in cluster.run("report").out())
    duplicate = cluster.run(
        "submit", table, "--target", "y", "--name", "train", expected_exit_code=2
    )
    assert "in use" in duplicate.err()
    cluster.run("worker", "--processes", 1, "--exit-when-idle", "--idle-time", "1s")
    assert cluster.find_job_document()["state"] == "finished"


def test_sigint_detaches_submit_and_elapsed_time_needs_a_worker(cluster, table):
    submit_process = cluster.start("submit", table, "--target", "y", "--time", "3s")
    wait_until(lambda: "No worker is live" in submit_process.err())
    submit_process.send_signal(signal.SIGINT)
    assert submit_process.wait() == 130 and "Stopped watching" in submit_process.err()
    job = cluster.find_job_document()
    assert (job["state"], job["elapsed_seconds"]) == ("waiting", 0)
    cluster.start_worker()
    assert cluster.wait_until_ended() == "finished"


def test_jobs_that_share_a_worker_can_be_exported_cancelled_and_deleted(cluster, table):
    for name in ("first", "second"):
        submit_job(
            cluster, table, "--name", name, "--algo", "random", *FAST_RUN_FLAGS, trial_count=100_000
        )
    cluster.start_worker()
    wait_until(
        lambda: all(
            len(cluster.find_trial_documents(exp_key=name, state=2)) > 20
            for name in ("first", "second")
        )
    )
    (worker,) = cluster.run_json("workers")
    assert worker["cores"] >= 1 and len(worker["serving"]) == 1

    running_report = cluster.run_json("report", "first")
    assert running_report["final"] is None and running_report["standing"]["trees"]
    cluster.run("export", "first", "--out", "midway", "--oof")
    assert len((cluster.directory / "midway/out_of_fold.csv").read_text().splitlines()) == 501
    cluster.run("cancel", "first")
    report = cluster.run_json("report", "first")
    assert report["state"] == "cancelled"
    assert report["trials"]["running"] == report["trials"]["queued"] == 0

    files = cluster.db["distopt.blobs.files"]
    cluster.run("delete", "first", expected_exit_code=1)  # the confirmation gets no answer
    cluster.run("delete", "first", "--yes")
    cluster.run("export", "second", "--out", "second")  # they shared the table
    cluster.run("delete", "second", "--yes")
    assert files.count_documents({}) == cluster.db["distopt.blobs.chunks"].count_documents({}) == 0


def test_finished_job_can_be_extended_and_can_seed_another(cluster, table):
    cluster.start_worker()
    cluster.run("submit", table, "--target", "y", "--trials", 3, "--folds", 2)
    assert "--trials" in cluster.run("resume", "train", expected_exit_code=2).err()
    assert sum(cluster.run_json("resume", "train", "--trials", 2)["trials"].values()) == 5
    best = cluster.run_json("report")["best"]
    flags = ["--target", "y", "--trials", 1, "--folds", 2, "--start-from", "train"]
    assert cluster.run_json("submit", table, *flags)["best"]["params"] == best["params"]


def test_user_code_runs_only_on_trusting_workers(cluster, table):
    flags = ["--metric", f"{FAULTY_MODULE_PATH}:compute_brier_score", *SINGLE_ROUND_FLAGS]
    submit_job(cluster, table, *flags)
    cluster.start_stock_worker("--no-subprocesses")
    cluster.start_worker()
    wait_until(lambda: "declined this job" in cluster.run("report").out())
    assert "distopt worker --trust-code" in cluster.run("report").out()
    local_report = cluster.run_json("run", table, "--target", "y", "--trials", 2, *flags)
    assert local_report["state"] == "finished"
    assert not cluster.db.jobs.find_one({"exp_key": "train", "attempt_count": {"$gt": 0}})
    cluster.start_worker("--trust-code")
    assert cluster.wait_until_ended(name="train") == "finished"


def test_worker_never_unpickles_a_task_command(cluster, table, tmp_path):
    submit_job(cluster, table, *SINGLE_ROUND_FLAGS, trial_count=1)
    coordinator = cluster.start("coordinator")
    wait_until(cluster.db.jobs.find_one)
    coordinator.terminate()
    payload = f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode()
    cluster.db.jobs.update_many({}, {"$set": {"misc.cmd": ["cpickled fn", payload]}})
    cluster.db.jobs.insert_one({"state": 0, "owner": None, "exp_key": "foreign"})
    cluster.start_worker()
    assert cluster.wait_until_ended() == "finished"
    assert not (tmp_path / "ran").exists()
    assert cluster.db.jobs.find_one({"exp_key": "foreign"})["state"] == 0


def test_worker_declines_a_newer_protocol_with_a_reason(cluster, table):
    submit_job(cluster, table)
    cluster.db["distopt.jobs"].update_one({}, {"$set": {"protocol": PROTOCOL + 1}})
    worker = cluster.start_worker()
    wait_until(
        lambda: "needs protocol" in worker.err() and "needs protocol" in cluster.run("report").out()
    )
    assert not cluster.find_trial_documents()


def test_corrupt_cache_file_is_downloaded_again(cluster, table, tmp_path):
    submit_job(cluster, table, *SINGLE_ROUND_FLAGS)
    digest = cluster.find_job_document()["blobs"]["features"]
    cache_path = tmp_path / "cache/blobs" / digest
    cache_path.parent.mkdir(parents=True)
    cache_path.write_bytes(b"corrupt")
    cluster.start_worker(process_count=2, DISTOPT_CACHE=str(tmp_path / "cache"))
    assert cluster.wait_until_ended() == "finished"
    assert cache_path.read_bytes().startswith(b"\x93NUMPY")


def test_server_prints_an_address_that_connects_over_verified_tls(local_cluster, table, tmp_path):
    server = local_cluster.start("server", "--port", find_free_port(), "--advertise", "localhost")
    address = shlex.split(wait_until(server.out))[0].removeprefix("DISTOPT_MONGO=")
    password = re.search(r":([^:@/]+)@", address)[1]
    (tmp_path / "remote").mkdir()
    with closing(
        Cluster(address, tmp_path / "remote", DISTOPT_CACHE=str(tmp_path / "remote"))
    ) as remote_cluster:
        submit_job(local_cluster, table, *SINGLE_ROUND_FLAGS, trial_count=2)
        stock_worker = remote_cluster.start(
            "--mongo", "DISTOPT_MONGO", "--no-subprocesses", program="hyperopt-mongo-worker"
        )
        wait_until(lambda: remote_cluster.run_json("report")["state"] == "finished")
        unverified = remote_cluster.run(
            "jobs", "--mongo", address.partition("&distoptCA")[0], expected_exit_code=1
        )
        unauthorized = remote_cluster.run(
            "jobs", "--mongo", address.replace(password, "wrong"), expected_exit_code=1
        )
        assert "certificate" in unverified.err() and "password" in unauthorized.err()
        assert not any(password in process.err() for process in (server, stock_worker, unverified))
    assert password not in (tmp_path / "home/server/mongod.log").read_text()
    server.terminate()
    assert server.wait() == 0


def test_external_server_is_used_by_its_standard_uri(tmp_path, table):
    password = "p@ss:w/ord?%"
    with (
        closing(Mongod(tmp_path / "db", "--auth").start()) as mongod,
        mongod.open_client() as client,
    ):
        client.admin.command("createUser", "ada", pwd=password, roles=["readWriteAnyDatabase"])
        address = f"mongodb://ada:{quote(password, safe='')}@{mongod.host}/work?authSource=admin"
        with closing(Cluster(address, tmp_path)) as cluster:
            cluster.start_stock_worker("--no-subprocesses")
            flags = ["--target", "y", "--trials", 2, *SINGLE_ROUND_FLAGS]
            assert cluster.run_json("submit", table, *flags)["state"] == "finished"
            unencoded_address = f"mongodb://ada:{password}@{mongod.host}/work"
            error = cluster.run("jobs", "--mongo", unencoded_address, expected_exit_code=2).err()
            assert "percent-encoded" in error and "w/ord" not in error
            error = cluster.run("jobs", "--mongo", mongod.address, expected_exit_code=1).err()
            assert "user and password" in error
    assert "cannot be reached" in cluster.run("jobs", expected_exit_code=1).err()


@pytest.mark.parametrize(
    ("url", "database"),
    [
        ("mongo://{}/work/jobs", "work"),
        ("mongo://{}/work/jobs?appName=a", "work"),
        ("mongo://{}/work?appName=a/jobs", "work"),
        ("mongo://mongodb://{}/work/jobs", "work"),
        ("mongo://{}/jobs", "distopt"),
        ("mongodb://{}/work", "work"),
    ],
)
def test_hyperopt_adapter_accepts_each_address_form(mongod, url, database):
    collection = connection_from_string(url.format(mongod.host))[3]
    assert (collection.full_name, collection.count()) == (f"{database}.jobs", 0)


def test_submit_killed_during_upload_leaves_no_job(tmp_path):
    make_frame().to_csv(tmp_path / "t.csv", index=False)
    with (
        closing(
            Mongod(tmp_path / "db", "--setParameter", "enableTestCommands=1").start()
        ) as mongod,
        mongod.open_client() as client,
        closing(Cluster(f"{mongod.address}/work", tmp_path)) as cluster,
    ):
        block_inserts = {
            "failCommands": ["insert"],
            "namespace": "work.distopt.blobs.files",
            "blockConnection": True,
            "blockTimeMS": 3000,
        }
        client.admin.command(
            "configureFailPoint", "failCommand", mode="alwaysOn", data=block_inserts
        )
        submit_process = cluster.start("submit", "t.csv", "--target", "y", "--detach")
        wait_until(cluster.db["distopt.blobs.chunks"].find_one)
        os.killpg(submit_process.pid, signal.SIGKILL)
        assert cluster.run_json("jobs") == []

        fail_with_disk_full = {"failCommands": ["insert"], "errorCode": 14031}
        client.admin.command(
            "configureFailPoint", "failCommand", mode="alwaysOn", data=fail_with_disk_full
        )
        rejected = cluster.run("submit", "t.csv", "--target", "y", "--detach", expected_exit_code=1)
        assert "disk is full" in rejected.err()
        client.admin.command("configureFailPoint", "failCommand", mode="off")
        assert submit_job(cluster, "t.csv")["job"] == "t"


def test_cache_evicts_least_recently_used_files(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTOPT_CACHE", str(tmp_path))
    monkeypatch.setenv("DISTOPT_CACHE_GB", "0.0000025")
    paths = [blobs.get_cache_path(blobs.cache_bytes(bytes([index]) * 1000)) for index in range(3)]
    for age, path in enumerate(paths):
        os.utime(path, (0, 1000 - age))
    new_path = tmp_path / "blobs/new"
    new_path.write_bytes(b"x" * 1000)
    blobs.cache_file(new_path)
    assert [path.exists() for path in paths] == [True, False, False]


def test_unfinished_job_of_an_older_protocol_continues_after_resume(cluster, table):
    submit_job(cluster, table)
    cluster.db["distopt.jobs"].update_one({}, {"$set": {"protocol": PROTOCOL - 1}})
    worker = cluster.start_worker()
    wait_until(lambda: "resume it" in worker.err())
    cluster.run("resume", cluster.find_job_document()["name"], "--detach")
    assert cluster.wait_until_ended() == "finished"
