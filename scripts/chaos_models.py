"""Timed jobs whose workers fail at random moments, half of them in the last quarter of the time.

Each delivered model is scored on new rows, against default LightGBM trained here.
"""

import os
import random
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import lightgbm as lgb
import pandas as pd
from generated_tables import make_regression_table
from sklearn.datasets import make_classification
from time_to_quality import compute_loss

import distopt

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers import Cluster, Mongod, wait_until

WORKER_COUNT = 2
TEST_ROW_COUNT = 20_000
MAX_LOSS_RATIO = 1.01  # times default LightGBM's
SLOWED_RUN_FRACTION = 0.2  # of each period, during which a slowed worker runs
SLOWED_PERIOD_SECONDS = 0.1


def iter_tables():
    """Yield each problem type, its training and test rows, and default LightGBM's test loss."""
    frames = {"regression": make_regression_table(10_000 + TEST_ROW_COUNT, 20)}
    for problem_type, class_count, row_count in (("binary", 2, 15_000), ("multiclass", 10, 2_000)):
        x, y = make_classification(
            row_count + TEST_ROW_COUNT,
            20,
            n_informative=10,
            n_classes=class_count,
            flip_y=0.2,
            random_state=0,
        )
        frames[problem_type] = pd.DataFrame(x).rename(columns=str).assign(y=y)
    for problem_type, frame in frames.items():
        train, test = frame[:-TEST_ROW_COUNT], frame[-TEST_ROW_COUNT:]
        model_class = lgb.LGBMRegressor if problem_type == "regression" else lgb.LGBMClassifier
        default = model_class(verbose=-1)
        default.fit(train.drop(columns="y"), train["y"])
        yield problem_type, train, test, compute_test_loss(test, problem_type, default)


def compute_test_loss(test, problem_type, model):
    predict = model.predict if problem_type == "regression" else model.predict_proba
    return compute_loss(problem_type, test["y"], predict(test.drop(columns="y")))


def inject_fault(cluster, worker, fault, delay_seconds, duration_seconds):
    """Inject `fault` after `delay_seconds`, and return `worker` or its replacement."""
    time.sleep(delay_seconds)
    if fault == "kill":
        os.killpg(worker.pid, signal.SIGKILL)
        time.sleep(duration_seconds / 2)
    if fault in ("kill", "join late"):
        return cluster.start_worker()
    pause_seconds = (
        duration_seconds if fault == "pause" else SLOWED_PERIOD_SECONDS * (1 - SLOWED_RUN_FRACTION)
    )
    end_time = time.monotonic() + duration_seconds
    while time.monotonic() < end_time:
        os.killpg(worker.pid, signal.SIGSTOP)
        time.sleep(pause_seconds)
        os.killpg(worker.pid, signal.SIGCONT)
        time.sleep(SLOWED_PERIOD_SECONDS * SLOWED_RUN_FRACTION)
    return worker


def run_job(cluster, workers, table, seconds, rng):
    problem_type, train, test, default_loss = table
    fault = rng.choice(["pause", "kill", "slow", "join late"])
    ensemble = rng.random() < 1 / 3
    target_indices = range(1 if fault == "join late" else rng.randint(1, WORKER_COUNT))
    delay_seconds = seconds * rng.uniform(rng.choice([0, 0.75]), 1)
    if fault == "join late":
        workers[0].terminate()
        workers[0].wait()
    options = {"time": seconds, "ensemble": ensemble, "seed": rng.randrange(1000), "quiet": True}
    with (
        distopt.submit(train, "y", task=problem_type, mongo=cluster.address, **options) as handle,
        ThreadPoolExecutor() as pool,
    ):
        futures = [
            pool.submit(inject_fault, cluster, workers[i], fault, delay_seconds, rng.uniform(1, 6))
            for i in target_indices
        ]
        result = handle.wait()
        workers[: len(futures)] = [future.result() for future in futures]
    return {
        "task": problem_type,
        "ensemble": ensemble,
        "fault": f"{fault} {len(target_indices)} at {delay_seconds:.1f} s",
        "state": result.report["state"],
        "seconds": result.report["seconds"]["spent"],
        "trees": result.report["final"]["trees"],
        "loss": round(compute_test_loss(test, problem_type, result) / default_loss, 4),
    }


def check_models(args):
    rng = random.Random(args.seed)
    all_tables = list(iter_tables())
    rows = []
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Mongod(Path(directory, "data")).start()) as mongod,
        closing(Cluster(f"{mongod.address}/chaos", Path(directory))) as cluster,
    ):
        workers = [cluster.start_worker() for _ in range(WORKER_COUNT)]
        wait_until(lambda: cluster.db["distopt.workers"].count_documents({}) == WORKER_COUNT)
        for _ in range(args.runs):
            rows.append(run_job(cluster, workers, rng.choice(all_tables), args.seconds, rng))
            print(rows[-1], flush=True)
    runs = pd.DataFrame(rows)
    print(runs.describe().round(3))
    assert (runs["state"] == "finished").all() and (runs["loss"] <= MAX_LOSS_RATIO).all()
