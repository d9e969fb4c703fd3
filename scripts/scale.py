"""Measure throughput with many workers and with many trials, on a temporary mongod.

python scripts/scale.py [sleeping] [no_op] [peers] [long_job] [waiting_jobs] [neighbours]
                        [sixteen_workers]

The last needs Linux and root, to limit each worker to an eighth of a core with a cgroup.
"""

import argparse
import json
import os
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC
from pathlib import Path

import numpy as np
import psutil
from generated_tables import make_regression_table
from threadpoolctl import threadpool_limits
from time_to_quality import compute_loss

import distopt
from distopt.scheduling.scheduler import Scheduler
from distopt.scheduling.state import SchedulerState
from distopt.schemas import Budget
from distopt.schemas.history import History

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers import FAULTY_MODULE_PATH, Cluster, Mongod, make_frame, wait_until

SINGLE_FIT_OPTIONS = {"params": {"num_iterations": 1}, "validation": "holdout", "quiet": True}
SINGLE_RANGE_OPTIONS = {"space": {"lambda_l2": {"float": [0, 1]}}, "default_space": False}
PROCESS_COUNT = 2
BATCH_SIZE = 64
SLOWDOWN = 8  # sixteen workers, each with an eighth of a core
CPU_SECONDS = 30
QUOTA_PERIOD_MICROSECONDS = 40_000


def start_workers(cluster, process_count, **environment):
    cluster.start_worker("--trust-code", process_count=process_count, **environment)
    wait_until(lambda: cluster.db["distopt.workers"].count_documents({}) == process_count, 300)


def measure_trials_per_second(cluster, trials, frame=None, **options):
    """Run a job, and return its throughput from the first trial's start to the last one's end."""
    frame = make_frame(row_count=100) if frame is None else frame
    with distopt.submit(frame, "y", trials=trials, mongo=cluster.address, **options) as handle:
        handle.watch()
    done = cluster.find_trial_documents()
    span = max(document["refresh_time"] for document in done) - min(
        document["started_at"] for document in done
    )
    return len(done) / span.total_seconds()


def measure_sleeping(cluster):
    start_workers(cluster, 64, SLEEP_SECONDS="1")
    rate = measure_trials_per_second(
        cluster, 1919, metric=f"{FAULTY_MODULE_PATH}:compute_brier_score", **SINGLE_FIT_OPTIONS
    )
    print(
        f"64 processes, 1 s trials, default algorithm: {rate:.1f} a second, {rate / 64:.1%} of "
        "ideal"
    )


def measure_no_op(cluster):
    start_workers(cluster, PROCESS_COUNT)
    rate = measure_trials_per_second(
        cluster, 2000, algo="random", **SINGLE_FIT_OPTIONS, **SINGLE_RANGE_OPTIONS
    )
    print(f"distopt, one-tree trials, {PROCESS_COUNT} processes: {rate:.0f} a second")
    cluster.db.command("profile", 2)
    distopt.tune(
        make_frame(row_count=100), "y", trials=100, mongo=cluster.address, **SINGLE_FIT_OPTIONS
    )
    cluster.db.command("profile", 0)
    profiled = list(cluster.db["system.profile"].find({"planSummary": {"$exists": True}}))
    scans = Counter(
        op["ns"].partition(".")[2] for op in profiled if "COLLSCAN" in op["planSummary"]
    )
    max_examined_count = max(
        op.get("docsExamined", 0) for op in profiled if op["ns"].endswith(f"{cluster.db.name}.jobs")
    )
    print(
        f"Of {len(profiled)} queries, scans: {dict(scans)}; "
        f"most trials examined by one: {max_examined_count}"
    )


def run_optuna_study(kind, path, trials):
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = JournalStorage(JournalFileBackend(path)) if kind == "journal" else f"sqlite:///{path}"
    study = optuna.create_study(
        storage=storage,
        sampler=optuna.samplers.RandomSampler(),
        study_name="s",
        load_if_exists=True,
    )
    start_time = time.monotonic()
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), trials)
    return start_time, time.monotonic()


def measure_peers(cluster):
    from hyperopt import fmin, hp, rand
    from hyperopt.mongoexp import MongoTrials

    for kind in ("journal", "sqlite"):
        path = str(cluster.directory / kind)
        run_optuna_study(kind, path, 1)
        with ProcessPoolExecutor(PROCESS_COUNT) as pool:
            futures = [pool.submit(run_optuna_study, kind, path, 300) for _ in range(PROCESS_COUNT)]
            spans = np.array([future.result() for future in futures])
        print(f"Optuna on {kind}: {300 * PROCESS_COUNT / np.ptp(spans):.0f} a second")
    for _ in range(PROCESS_COUNT):
        cluster.start_stock_worker("--no-subprocesses")
    trials = MongoTrials(cluster.address, exp_key="fmin")
    start_time = time.monotonic()
    fmin(abs, hp.uniform("x", 0, 1), rand.suggest, 15, trials=trials, show_progressbar=False)
    print(f"Stock fmin: {15 / (time.monotonic() - start_time):.1f} a second")


def measure_long_job(cluster):
    """Run 10,000 trials on a table of a million rows, of which each trial uses a few hundred."""
    start_workers(cluster, PROCESS_COUNT)
    options = {**SINGLE_FIT_OPTIONS, "validation": [(range(100), range(100, 200))], "name": "long"}
    rate = measure_trials_per_second(cluster, 10_000, make_frame(row_count=1_000_000), **options)
    print(f"10,000 trials, default algorithm: {rate:.0f} a second")
    with distopt.job("long", mongo=cluster.address) as handle, threadpool_limits(1):
        view = handle.view
        scheduler = Scheduler(view.spec)
        state = SchedulerState(
            Budget(seconds=None, trial_count=20_000), elapsed_seconds=0, worker_count=BATCH_SIZE
        )
        start_time = time.perf_counter()
        count = sum(
            len(scheduler.create_plan(History(view.records), state).tasks) for _ in range(10)
        )
    print(
        f"Sampling a config, in batches of {BATCH_SIZE}: "
        f"{(time.perf_counter() - start_time) / count * 1000:.1f} ms"
    )

    commands = [
        "report",
        "report --json",
        "trials",
        "trials --json",
        "trials --csv",
        "report --html page.html",
        "jobs",
        "export --out model",
    ]
    for command in commands:
        start_time = time.perf_counter()
        cluster.run(*command.split())
        print(f"distopt {command}: {time.perf_counter() - start_time:.2f} s")
    print(
        f"The page: {(cluster.directory / 'page.html').stat().st_size / 1e6:.1f} MB, in "
        f"{cluster.directory}"
    )
    url = (
        wait_until(cluster.start("dashboard", "--port", 0).out)
        .strip()
        .replace("/?", "/content?job=long&")
    )
    for label in ("first load", "refresh"):
        start_time = time.perf_counter()
        json.load(urllib.request.urlopen(url))
        print(f"Dashboard, {label}: {time.perf_counter() - start_time:.2f} s")


def measure_waiting_jobs(cluster):
    """Measure the load that 500 jobs with no worker put on the coordinator and the database."""
    frame = make_frame(row_count=100)
    for number in range(500):
        distopt.submit(
            frame, "y", name=f"j{number}", mongo=cluster.address, **SINGLE_FIT_OPTIONS
        ).close()
    start_time = time.monotonic()
    coordinator = psutil.Process(cluster.start("coordinator").pid)
    wait_until(
        lambda: cluster.db["distopt.jobs"].count_documents({"is_suspended": True}) == 500, 300
    )
    print(f"500 jobs were queued in {time.monotonic() - start_time:.1f} s")
    mongod = psutil.Process(cluster.db.command("serverStatus")["pid"])
    for name, process in (("coordinator", coordinator), ("mongod", mongod)):
        print(f"{name}: {process.cpu_percent(15)}% of a core, {process.num_threads()} threads")
    start_time = time.perf_counter()
    cluster.run("jobs")
    print(f"distopt jobs: {time.perf_counter() - start_time:.2f} s")


def measure_neighbours(cluster):
    """Submit a 10 s job while both processes are halfway through another job's 40 s trials."""
    start_workers(cluster, PROCESS_COUNT, SLEEP_SECONDS="40")
    options = {
        "mongo": cluster.address,
        "metric": f"{FAULTY_MODULE_PATH}:compute_brier_score",
        **SINGLE_FIT_OPTIONS,
    }
    with distopt.submit(make_frame(), "y", name="long", **options):
        wait_until(lambda: cluster.db.jobs.count_documents({"state": 1}) == PROCESS_COUNT)
        time.sleep(20)
        submit_time = time.time()
        result = distopt.tune(make_frame(), "y", time="10s", mongo=cluster.address, quiet=True)
    first_start = min(
        document["started_at"] for document in cluster.find_trial_documents(exp_key=result.name)
    )
    wait_seconds = first_start.replace(tzinfo=UTC).timestamp() - submit_time
    print(
        f"It waited {wait_seconds:.1f} s, "
        f"ran for {time.time() - submit_time - wait_seconds:.1f} s and reported "
        f"{result.report['seconds']['spent']:.1f} s"
    )


def throttle_worker(worker, cleanup):
    """Limit `worker` and its children to 1/`SLOWDOWN` of a core, under cgroups v1 or v2."""
    root = Path("/sys/fs/cgroup")
    quota = QUOTA_PERIOD_MICROSECONDS // SLOWDOWN
    limits = {"cpu.max": f"{quota} {QUOTA_PERIOD_MICROSECONDS}"}
    if (root / "cpu").is_dir():
        root /= "cpu"
        limits = {"cpu.cfs_period_us": QUOTA_PERIOD_MICROSECONDS, "cpu.cfs_quota_us": quota}
    group = root / f"distopt-{os.getpid()}-{worker.pid}"
    group.mkdir()
    cleanup.callback(group.rmdir)
    cleanup.callback(wait_until, lambda: not (group / "cgroup.procs").read_text())
    cleanup.callback(worker.terminate)
    for name, limit in limits.items():
        (group / name).write_text(str(limit))
    parent = psutil.Process(worker.pid)
    for process in (parent, *parent.children()):
        (group / "cgroup.procs").write_text(str(process.pid))


def measure_sixteen_workers(cluster):
    frame = make_regression_table(60_000, 20)
    train, test = frame[:10_000], frame[10_000:]
    for slowdown in (1, SLOWDOWN):
        count = PROCESS_COUNT * slowdown
        workers = [cluster.start_worker() for _ in range(count)]
        wait_until(lambda n=count: cluster.db["distopt.workers"].count_documents({}) == n, 300)
        with ExitStack() as cleanup:
            for worker in workers:
                cleanup.callback(worker.wait)
                if slowdown > 1:
                    throttle_worker(worker, cleanup)
                else:
                    cleanup.callback(worker.terminate)
            for ensemble in (False, True):
                times = {"time": CPU_SECONDS / PROCESS_COUNT * slowdown, "lease": 10 * slowdown}
                result = distopt.tune(
                    train, "y", mongo=cluster.address, ensemble=ensemble, quiet=True, **times
                )
                busy, used = compute_busy_fractions(cluster, result.name, count)
                loss = compute_loss("regression", test["y"], result.predict(test))
                label = f"{count} workers, --ensemble" if ensemble else f"{count} workers"
                print(
                    f"{label}: {busy:.1%} busy, {used:.1%} in "
                    f"fits that finished; {len(result.trials)} trials; test RMSE {loss:.4f}",
                    flush=True,
                )


def compute_busy_fractions(cluster, name, worker_count):
    """Return the fractions of the workers' time spent in any task, and in uncancelled ones."""
    fits = list(
        cluster.db.jobs.find(
            {"job": cluster.find_job_document(name=name)["_id"], "started_at": {"$ne": None}}
        )
    )
    span = max(fit["refresh_time"] for fit in fits) - min(fit["started_at"] for fit in fits)
    fractions = np.array(
        [(fit["refresh_time"] - fit["started_at"]) / span / worker_count for fit in fits]
    )
    return fractions.sum(), fractions[
        [fit["outcome"]["state"] != "cancelled" for fit in fits]
    ].sum()


PARTS = {
    "sleeping": measure_sleeping,
    "no_op": measure_no_op,
    "peers": measure_peers,
    "long_job": measure_long_job,
    "waiting_jobs": measure_waiting_jobs,
    "neighbours": measure_neighbours,
    "sixteen_workers": measure_sixteen_workers,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as data, closing(Mongod(data).start()) as mongod:
        for name in args.parts or PARTS:
            directory = Path(tempfile.mkdtemp(prefix=name))
            with closing(Cluster(f"{mongod.address}/{name}", directory)) as cluster:
                PARTS[name](cluster)


if __name__ == "__main__":
    main()
