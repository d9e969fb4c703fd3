"""A command ends with a model or a cause, and a dead job is never listed as running."""

import errno
import json
import os
import resource
import signal
import subprocess
from contextlib import closing
from datetime import timedelta

import psutil
import pytest
from helpers import BIN_DIRECTORY, FAST_RUN_FLAGS, Cluster, wait_until

import distopt
from distopt.api import monitor
from distopt.coordinator import loop
from distopt.server.connection import Connection
from distopt.server.embedded import EmbeddedServer
from distopt.storage import blobs
from distopt.worker import pool

LONG_JOB_FLAGS = ["--target", "y", "--trials", 100_000, "--workers", 1, *FAST_RUN_FLAGS]
SHORT_JOB_OPTIONS = {"trials": 2, "workers": 1, "validation": 2, "params": {"num_iterations": 5}}


def find_server_processes(directory):
    """Return the supervisor and the mongod whose arguments name `directory`."""
    processes = [
        process
        for process in psutil.process_iter(["cmdline", "name"])
        if str(directory / "data") in (process.info["cmdline"] or [])
    ]
    return sorted(processes, key=lambda process: process.info["name"] == "mongod")


def has_model(cluster):
    return cluster.db.jobs.find_one({"order.kind": "refit", "outcome.state": "done"})


def test_sigterm_writes_the_model_after_the_supervisor_is_killed(local_cluster, table, tmp_path):
    run = local_cluster.start("run", table, *LONG_JOB_FLAGS, "--out", "m", "--json")
    directory = tmp_path / "home/server"
    wait_until(lambda: (directory / "data/user-created").exists())
    with closing(EmbeddedServer(directory=directory)) as server:
        address = server.wait_for_address()
    with closing(Cluster(address, tmp_path)) as observer:
        wait_until(lambda: has_model(observer))
        supervisor, mongod = find_server_processes(directory)
        supervisor.kill()
        wait_until(lambda: mongod not in find_server_processes(directory))
        task_count = observer.db.jobs.count_documents({})
        wait_until(lambda: observer.db.jobs.count_documents({}) > task_count + 2)
    run.terminate()  # `timeout` signals the process, and then its group
    os.killpg(run.pid, signal.SIGTERM)
    assert run.wait() == 128 + signal.SIGTERM, run.err()
    stored = json.loads((tmp_path / "m/params.json").read_text())
    assert stored["trees"] == json.loads(run.out())["final"]["trees"]


def test_sighup_writes_the_model_after_the_terminal_is_closed(cluster, table, tmp_path):
    controller, terminal = os.openpty()
    with subprocess.Popen(
        [
            BIN_DIRECTORY / "distopt",
            "run",
            table,
            *map(str, LONG_JOB_FLAGS),
            "--out",
            tmp_path / "m",
        ],
        env=cluster.environment,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
    ) as run:
        try:
            os.close(terminal)
            wait_until(lambda: has_model(cluster))
            os.close(controller)
        finally:
            os.killpg(run.pid, signal.SIGHUP)
    assert run.returncode == 128 + signal.SIGHUP
    assert (tmp_path / "m/model.txt").exists()
    assert cluster.find_job_document()["state"] == "cancelled"


def test_a_killed_job_is_stalled_and_resumes_with_closed_streams(cluster, table, tmp_path):
    run = cluster.start("run", table, *LONG_JOB_FLAGS, "--lease", "1h")
    wait_until(lambda: has_model(cluster) and cluster.find_job_document()["state"] == "running")
    with distopt.job(mongo=cluster.address) as handle:
        assert handle.state == "running"
        os.killpg(run.pid, signal.SIGKILL)
        run.wait()
        assert handle.state == "stalled"
        report = handle.report()
        assert (report["state"], report["trials"]["running"]) == ("stalled", 0)
        assert "distopt resume train" in report["notices"][0]
        assert [row["state"] for row in cluster.run_json("jobs")] == ["stalled"]

        command = '"$0" resume train --trials 1 --workers 1 --out m >&- 2>&-'
        shell = ["sh", "-c", command, BIN_DIRECTORY / "distopt"]
        subprocess.run(shell, env=cluster.environment, cwd=tmp_path, check=True, timeout=120)
        assert handle.state == "finished" and (tmp_path / "m/model.txt").exists()


@pytest.mark.parametrize(
    ("module", "attribute_name"),
    [(monitor, "coordinate_job"), (loop, "Scheduler"), (pool, "select_process_to_kill")],
)
def test_an_exception_in_a_thread_fails_the_job(
    cluster, table, monkeypatch, module, attribute_name
):
    def raise_error(*_):
        raise ZeroDivisionError("injected")

    monkeypatch.setattr(module, attribute_name, raise_error)
    monkeypatch.setenv("DISTOPT_MONGO", cluster.address)  # mongo= would make it a cluster's job
    with pytest.raises(distopt.DistoptError, match="ZeroDivisionError: injected"):
        distopt.tune(table, "y", **{**SHORT_JOB_OPTIONS, "trials": 100_000})
    job = cluster.find_job_document()
    assert job["state"] == "failed"
    assert "injected" in job["error"]


def test_a_server_that_cannot_restart_raises_the_cause(tmp_path):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Connection(server=EmbeddedServer(directory=tmp_path)) as connection:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard_limit))
        try:
            connection.database.jobs.list_names()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
        _, mongod = find_server_processes(tmp_path)
        assert mongod.rlimit(resource.RLIMIT_NOFILE)[0] == min(hard_limit, 64_000)

        def get_error():
            try:
                connection.raise_if_server_failed()
            except distopt.DistoptError as error:
                return str(error)

        (tmp_path / "data").rename(tmp_path / "moved")
        mongod.kill()
        assert str(tmp_path / "mongod.log") in wait_until(get_error)


def test_models_are_stored_and_read_when_the_cache_is_full(cluster, monkeypatch, caplog):
    def raise_disk_full(_digest):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(blobs, "get_cache_path", raise_disk_full)
    with Connection(cluster.address) as connection:
        store = connection.database.blobs
        assert store.read_bytes(store.upload_bytes(b"model")) == b"model"
    assert "the disk that holds the cache is full" in caplog.text


def test_a_new_job_reports_no_missing_coordinator(cluster, table, monkeypatch):
    with distopt.submit(table, "y", mongo=cluster.address, quiet=True) as handle:
        view = handle.view
        monkeypatch.setattr(
            "distopt.reporting.status.COORDINATOR_START_TIMEOUT", timedelta(hours=1)
        )
        assert "No coordinator" not in " ".join(handle.report()["notices"])
        view.queued_at = view.job.created - timedelta(hours=2)
        assert "No coordinator" in " ".join(handle.report()["notices"])
