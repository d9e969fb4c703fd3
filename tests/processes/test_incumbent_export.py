"""However a job ends, it exports a complete model that is no worse than default LightGBM."""

import json
import signal
import time

import psutil
import pytest
from helpers import FAULTY_MODULE_PATH, make_frame, wait_until


def assert_model_beats_baseline(report):
    score = report["model_score"]
    assert report["final"]["trees"] >= 20
    assert score["trial"] != 0 and score["score"] < score["baseline"]


def wait_for_tuned_model(cluster):
    def has_tuned_model():
        losses = cluster.find_job_document().get("trial_statistics", {}).get("model_losses")
        return losses and losses[0] < losses[1]

    wait_until(has_tuned_model)


def get_worker_process(worker):
    (process,) = wait_until(psutil.Process(worker.pid).children)
    return process


@pytest.mark.parametrize("flags", [[], ["--ensemble"]])
def test_worker_frozen_near_the_deadline_leaves_the_incumbent_model(cluster, table, flags):
    worker = cluster.start_worker()
    cluster.run("submit", table, "--target", "y", "--time", "10m", "--detach", *flags)
    wait_for_tuned_model(cluster)
    get_worker_process(worker).suspend()
    deadline = {"budget.seconds": {"$add": ["$elapsed_seconds", 2]}}
    cluster.db["distopt.jobs"].update_one({}, [{"$set": deadline}])
    assert cluster.wait_until_ended() == "finished"
    assert_model_beats_baseline(cluster.run_json("report"))
    cluster.run("export", "--out", "model")


def test_sigint_writes_the_incumbent_model(cluster, table, tmp_path):
    run = cluster.start("run", table, "--target", "y", "--time", "10m", "--out", "m", "--json")
    wait_for_tuned_model(cluster)
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    report = json.loads(run.out())
    assert_model_beats_baseline(report)
    assert json.loads((tmp_path / "m/params.json").read_text())["trees"] == report["final"]["trees"]
    assert json.loads(cluster.run("report", "--params").out()) == report["params"]


def test_job_with_no_results_exports_default_lightgbm(cluster, table, tmp_path):
    cluster.run("submit", table, "--target", "y", "--detach")
    cluster.run("export", "--out", "m")
    stored = json.loads((tmp_path / "m/params.json").read_text())
    assert (stored["trial"], stored["learning_rates"]) == (0, [0.1] * 100)


def test_slow_metric_does_not_truncate_the_model(cluster, table):
    metric = f"{FAULTY_MODULE_PATH}:compute_brier_score"
    flags = ["--target", "y", "--time", "4s", "--metric", metric, "--json"]
    final = json.loads(cluster.run("run", table, *flags, SLEEP_SECONDS="0.05").out())["final"]
    if final["trial"] == 0:  # the time may not suffice for a tuned model
        assert final["trees"] == 100
    assert final["trees"] >= 20


def test_insufficient_time_is_reported_and_the_baseline_is_completed(cluster, tmp_path):
    make_frame("regression", row_count=2000).to_parquet(tmp_path / "t.parquet")
    objective = f"{FAULTY_MODULE_PATH}:compute_l2_gradients"
    flags = ["--target", "y", "--time", "1s", "--objective", objective, "--json"]
    run = cluster.run("run", "t.parquet", *flags, SLEEP_SECONDS="0.04")
    assert run.err().count("--time 1s is too short") == 1
    report = json.loads(run.out())
    assert (report["final"]["trial"], report["final"]["trees"]) == (0, 100)
    assert not (report["gain"] or {}).get("value")


def test_validation_splits_run_on_different_workers(cluster, tmp_path):
    make_frame(row_count=6000).to_parquet(tmp_path / "t.parquet")
    process = get_worker_process(cluster.start_worker())
    flags = ["--target", "y", "--trials", 2, "--repeats", 2, "--schedule", "constant"]
    cluster.run("submit", "t.parquet", *flags, "--lease", 2, "--detach")
    validations = {"order.kind": "validation", "order.trial_number": {"$gt": 0}}

    def advance_to_first_validation():
        process.resume()
        time.sleep(0.25)  # much less than the ten validation fits take
        process.suspend()
        return cluster.db.jobs.find_one({**validations, "outcome.state": "done"})

    wait_until(advance_to_first_validation)  # the first worker stays suspended from here on
    cluster.start_stock_worker("--no-subprocesses")
    assert cluster.wait_until_ended() == "finished"
    assert len(cluster.db.jobs.distinct("worker", validations)) == 2
