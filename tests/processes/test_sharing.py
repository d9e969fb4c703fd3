"""Jobs that share a cluster."""

from contextlib import closing

import psutil
from helpers import FAULTY_MODULE_PATH, SINGLE_ROUND_FLAGS, wait_until

import distopt
from distopt.storage.database import Database
from distopt.worker.pool import WorkerPool


def submit_job(cluster, table, name, *flags):
    cluster.run(
        "submit", table, "--target", "y", "--name", name, *SINGLE_ROUND_FLAGS, "--detach", *flags
    )


def test_job_that_crashes_its_processes_does_not_starve_another(cluster, table):
    metric = f"{FAULTY_MODULE_PATH}:abort_in_metric"
    submit_job(cluster, table, "crashing", "--trials", 1000, "--metric", metric)
    submit_job(cluster, table, "healthy", "--trials", 3)
    cluster.start_worker("--trust-code", INJECT_FAULTS="1")
    assert cluster.wait_until_ended(name="healthy") == "finished"
    assert cluster.find_job_document(name="crashing")["state"] in ("waiting", "running")


def test_process_over_the_memory_limit_is_killed_and_replaced(cluster, table, monkeypatch):
    metric = f"{FAULTY_MODULE_PATH}:exhaust_memory_in_metric"
    submit_job(cluster, table, "oversized", "--trials", 1, "--metric", metric)
    submit_job(cluster, table, "healthy", "--trials", 1)
    cluster.start("coordinator")
    monkeypatch.setenv("INJECT_FAULTS", "1")
    with closing(Database(cluster.address)) as database, closing(WorkerPool(1)) as pool:
        pool.start(database, 1, None, trusts_all_code=True, memory_bytes=400_000_000)
        failed_task = wait_until(lambda: cluster.db.jobs.find_one({"outcome.state": "failed"}))
        assert "memory" in failed_task["outcome"]["error"]
        assert cluster.wait_until_ended(name="healthy") == "finished"


def test_job_with_blocked_trials_does_not_starve_another(cluster, table, tmp_path):
    for name, flags in (
        ("long", ["--metric", f"{FAULTY_MODULE_PATH}:compute_brier_score"]),
        ("short", []),
    ):
        submit_job(cluster, table, name, "--trials", 8, *flags)
    cluster.start_worker("--trust-code", process_count=2, WAIT_FOR_FILE=str(tmp_path / "never"))
    assert cluster.wait_until_ended(name="short") == "finished"
    wait_until(lambda: cluster.db.jobs.count_documents({"exp_key": "long", "state": 1}) == 2)


def test_suspended_job_uses_no_thread_and_a_stock_worker_resumes_it(cluster, table):
    for number in range(30):
        options = {"params": {"num_iterations": 1}, "validation": "holdout", "quiet": True}
        distopt.submit(
            table, "y", name=f"j{number}", trials=1, mongo=cluster.address, **options
        ).close()
    coordinator = cluster.start("coordinator")
    jobs = cluster.db["distopt.jobs"]
    wait_until(lambda: jobs.count_documents({"is_suspended": True}) == 30)
    assert psutil.Process(coordinator.pid).num_threads() < 20
    cluster.start_stock_worker("--no-subprocesses", "--exp-key", "j7")
    assert cluster.wait_until_ended(name="j7") == "finished"
    report = cluster.run_json("report", "j7")
    statistics = cluster.find_job_document(name="j7")["trial_statistics"]
    assert statistics["best_loss"] == report["best"]["score"]
    assert jobs.count_documents({"is_suspended": True, "elapsed_seconds": 0}) == 29
