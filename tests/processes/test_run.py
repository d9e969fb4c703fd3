"""`distopt run` and related commands on one machine, with the embedded server."""

import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress

import lightgbm as lgb
import numpy as np
import pandas as pd
import psutil
import pymongo
import pytest
from helpers import FAST_RUN_FLAGS, make_frame, run_training_script, wait_until
from sklearn.metrics import log_loss

from distopt import DistoptError
from distopt.server.mongod import find_mongod, install_mongod


def list_processes(cluster):
    home = cluster.environment["DISTOPT_HOME"]
    return [
        process
        for process in psutil.process_iter(["environ", "status"])
        if (process.info["environ"] or {}).get("DISTOPT_HOME") == home
        and process.info["status"] != "zombie"
    ]


def test_run_beats_baseline_and_job_persists(local_cluster, table, tmp_path):
    report = local_cluster.run_json("run", table, "--target", "y", "--trials", 8, "--out", "model")
    assert not [process for process in list_processes(local_cluster) if process.name() == "mongod"]
    assert (report["state"], report["task"], report["rows"]) == ("finished", "binary", 500)
    assert report["features"] == ["a", "b", "c", "colour"]
    assert report["trials"]["done"] + report["trials"]["pruned"] == 8
    assert report["best"]["score"] < report["baseline"]["score"]
    assert local_cluster.run_json("report") == report
    assert [job["job"] for job in local_cluster.run_json("jobs")] == ["train"]
    assert "model = lgb.train(" in local_cluster.run("report", "train").out()

    test_frame = make_frame(row_count=2000, seed=1)
    test_frame[["y", "colour", "c", "b", "a"]].to_csv(tmp_path / "new.csv", index=False)
    local_cluster.run("predict", "model", "new.csv", "--out", "predictions.csv")
    predicted = pd.read_csv(tmp_path / "predictions.csv")
    assert list(predicted) == ["prediction", "probability_no", "probability_yes"]

    train, test_frame = (
        frame.astype({"colour": "category"}) for frame in (make_frame(), test_frame)
    )
    labels, features = train.pop("y") == "yes", test_frame.drop(columns="y")
    baseline = lgb.train(
        {"objective": "binary", "verbosity": -1, "num_threads": 1}, lgb.Dataset(train, labels)
    )
    assert log_loss(test_frame["y"], predicted["probability_yes"]) < log_loss(
        test_frame["y"], baseline.predict(features)
    )
    for booster in (
        lgb.Booster(model_file=tmp_path / "model/model.txt"),
        run_training_script(tmp_path / "model"),
    ):
        np.testing.assert_allclose(
            booster.predict(features), predicted["probability_yes"], rtol=1e-12
        )


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_forked_worker_holds_no_lock_and_is_replaced_when_killed(local_cluster, table):
    flags = ["--target", "y", "--time", "10m", "--workers", 1]
    command = psutil.Process(local_cluster.start("run", table, *flags).pid)

    def find_connected_child(argument):
        for child in command.children():
            with suppress(psutil.NoSuchProcess):
                if argument in child.cmdline() and child.net_connections():
                    return child
        return None

    def list_lock_paths(process):
        return [file.path for file in process.open_files() if file.path.endswith(".lock")]

    fork = wait_until(lambda: find_connected_child("--workers"))
    assert list_lock_paths(command) and not list_lock_paths(fork)
    fork.kill()
    assert wait_until(lambda: find_connected_child("distopt.worker.process"))


def test_run_with_tiny_time_budget_returns_model(local_cluster, table):
    report = local_cluster.run_json("run", table, "--target", "y", "--time", "0.1s")
    assert report["state"] == "finished" and report["final"]["trees"] == 100


def test_demo_runs_search(local_cluster):
    report = local_cluster.run_json("demo", "--time", "5s")
    assert (report["state"], report["rows"], report["target"]) == ("finished", 569, "diagnosis")
    assert report["trials"]["done"] >= 1 and report["best"]["trial"] >= 1
    assert report["best"]["score"] < 0.3  # predicting the class frequencies scores 0.66


@pytest.mark.parametrize("algo", ["auto", "tpe"])
def test_single_worker_search_is_reproducible(cluster, table, algo):
    arguments = ["run", table, "--target", "y", "--trials", 24, "--workers", 1, "--algo", algo]
    arguments += FAST_RUN_FLAGS
    first, second = cluster.run_json(*arguments), cluster.run_json(*arguments)
    assert (first["best"], first["final"]) == (second["best"], second["final"])
    runs = [cluster.run_json("trials", report["job"]) for report in (first, second)]
    assert [(t["params"], t["score"]) for t in runs[0]] == [
        (t["params"], t["score"]) for t in runs[1]
    ]


def test_embedded_server_is_private_shared_and_exits_after_sigkill(local_cluster, table, tmp_path):
    runs = [
        local_cluster.start("run", table, "--target", "y", "--time", "10m", "--workers", 1)
        for _ in range(2)
    ]
    wait_until(lambda: all("best" in run.err() for run in runs))
    (mongod,) = [p for p in list_processes(local_cluster) if p.name() == "mongod"]
    assert {c.laddr.ip for c in mongod.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    state_path = tmp_path / "home/server/server.json"
    state = json.loads(state_path.read_text())
    assert stat.S_IMODE(state_path.stat().st_mode) == 0o600
    assert not any(
        state["password"] in " ".join(p.cmdline()) for p in list_processes(local_cluster)
    )
    with (
        pymongo.MongoClient("127.0.0.1", state["port"]) as anonymous_client,
        pytest.raises(pymongo.errors.OperationFailure),
    ):
        anonymous_client.distopt.jobs.find_one()

    for run in runs:
        run.kill()
    wait_until(lambda: not list_processes(local_cluster))
    assert {job["job"] for job in local_cluster.run_json("jobs")} == {"train", "train-2"}
    wait_until(lambda: "distopt resume train" in local_cluster.run("report", "train").out())
    assert local_cluster.run_json("resume", "train", "--trials", 1)["state"] == "finished"


def test_sigint_prints_best_trial_and_job_is_resumable(local_cluster, table):
    run = local_cluster.start("run", table, "--target", "y", "--trials", 5000, *FAST_RUN_FLAGS)
    wait_until(lambda: "best" in run.err())
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait() == 130
    assert "Best trial" in run.out() and "distopt resume train" in run.out()
    assert "Traceback" not in run.err()
    wait_until(lambda: not list_processes(local_cluster))
    before = len(local_cluster.run_json("trials"))
    assert local_cluster.run_json("resume", "train", "--trials", 4)["state"] == "finished"
    assert [trial["trial"] for trial in local_cluster.run_json("trials")] == list(
        range(1, before + 5)
    )


def test_find_mongod_requires_matching_release_series():
    series = find_mongod(None).series
    assert find_mongod(series).series == series
    assert find_mongod("5.0") is None


def test_flags_override_job_file(cluster, tmp_path):
    make_frame("regression").assign(shop=np.arange(500) % 20).to_parquet(tmp_path / "t.parquet")
    (tmp_path / "job.yaml").write_text(
        "data: t.parquet\ntarget: y\ntrials: 99\nmetric: mae\nmonotone: {a: 1}\n"
        "validation: {kind: group, column: shop, folds: 5}\nparams: {max_depth: 3}\n"
        "space:\n  boosting: {choice: [gbdt, {dart: {drop_rate: {float: [0.05, 0.3]}}}]}\n"
    )
    report = cluster.run_json(
        "run", "job.yaml", "--trials", 4, "--folds", 2, "--test-fraction", 0.2, "--out", "m"
    )
    assert (report["validation"], report["metric"], sum(report["trials"].values())) == (
        "2 folds by group",
        "l1",
        4,
    )
    assert report["final"]["params"]["max_depth"] == 3
    assert report["test"]["rows"] == 100 and not report["gain"]["optimistic"]
    increasing_features = np.column_stack([np.linspace(-3, 3, 50), np.zeros((50, 3))])
    assert (
        np.diff(lgb.Booster(model_file=tmp_path / "m/model.txt").predict(increasing_features)) >= 0
    ).all()


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("multiclass", ["--ensemble", "--trials", 5, "--folds", 2]),
        ("regression", ["--ensemble", "--max-trees", 150, "--trials", 6, "--test", "u.csv"]),
        ("ranking", ["--query", "search", "--metric", "ndcg@3", "--trials", 3]),
        ("binary", ["--metric", "f1", "--weight", "w", "--valid", "u.csv", "--trials", 3]),
    ],
)
def test_train_script_reproduces_model(cluster, tmp_path, task, flags):
    for seed, name in enumerate(["t.csv", "u.csv"]):
        frame = make_frame(task, seed=seed).assign(
            w=np.arange(500) % 3 + 0.5, day=pd.date_range("2020", periods=500, freq="17h")
        )
        frame.to_csv(
            tmp_path / name, index=False, sep=";", decimal=",", date_format="%d/%m/%Y %H:%M"
        )
    report = cluster.run_json("run", "t.csv", "--target", "y", *flags, "--out", "m")
    exported = lgb.Booster(model_file=tmp_path / "m/model.txt")
    features = np.random.default_rng(0).normal(size=(300, exported.num_feature())) * 2
    np.testing.assert_allclose(
        run_training_script(tmp_path / "m").predict(features), exported.predict(features), rtol=1e-9
    )
    final = report["final"]
    assert final["trees"] == exported.num_trees() <= (150 if "--max-trees" in flags else np.inf)
    if task == "multiclass":
        assert all(member["weight"] > 0 for member in final["members"])
        # Only the best member's score has selection bias, so allow a 1% margin.
        assert final["ensemble"]["score"] < 1.01 * final["single"]["score"]
    if "f1" in flags:
        cluster.run("predict", "m", "t.csv", "--out", "p.parquet")
        predicted = pd.read_parquet(tmp_path / "p.parquet")
        assert final["threshold"] != 0.5
        assert (
            (predicted["probability_yes"] > final["threshold"])
            == (predicted["prediction"] == "yes")
        ).all()


def test_baseline_is_final_model_if_no_trial_beats_it(cluster, table, tmp_path):
    make_frame("regression").to_csv(table, index=False)
    (tmp_path / "job.yaml").write_text(
        f"data: {table}\nspace: {{min_data_in_leaf: {{int: [400, 450]}}}}\n"
    )
    final = cluster.run_json("run", "job.yaml", "--target", "y", "--trials", 2)["final"]
    assert (final["trial"], final["learning_rates"]) == (0, [0.1] * 100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.csv", "--target", "y"], "no file at missing.csv"),
        (["run", "train.csv"], "--target"),
        (["run", "train.csv", "--target", "y", "--out", "."], "already holds"),
        (["submit", "train.csv", "--target", "y", "--param", "depth"], "NAME=VALUE"),
        (["report"], "no jobs yet"),
        (["predict", "nowhere", "train.csv", "--out", "p.csv"], "not a complete model directory"),
    ],
)
def test_bad_input_exits_2_and_stores_nothing(cluster, table, arguments, message):
    assert message in cluster.run(*arguments, expected_exit_code=2).err()
    assert not cluster.find_job_document()


def test_dry_run_starts_no_server(local_cluster, table, tmp_path):
    output = local_cluster.run("run", table, "--target", "y", "--dry-run").out()
    assert "500 rows, 4 features" in output and "positive class 'yes'" in output
    assert not (tmp_path / "home/server/data").exists()


def test_schedules_command_compares_and_plots(local_cluster, table, tmp_path):
    rows = local_cluster.run_json(
        "schedules", table, "--target", "y", "--folds", 3, "--plot", "rates.png"
    )
    assert len(rows) == 10 and rows[2]["round"] > rows[0]["round"]
    assert [row["against_best_constant"] for row in rows].count(None) == 1
    assert (tmp_path / "rates.png").read_bytes().startswith(b"\x89PNG")


def test_cli_import_loads_no_heavy_library():
    code = "import sys, distopt.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "pandas", "lightgbm", "pymongo", "hyperopt"} & set(loaded.stdout.split())


def test_jobs_command_does_not_import_numpy(cluster, table):
    cluster.run("submit", table, "--target", "y", "--detach")
    process = cluster.run("jobs", PYTHONPROFILEIMPORTTIME="1")
    assert (
        "waiting" in process.out() and "pymongo" in process.err() and "numpy" not in process.err()
    )


def test_mongod_install_error_names_remedy():
    with pytest.raises(DistoptError, match=r"could not be installed.*on PATH.*--mongo"):
        install_mongod("1.0")
