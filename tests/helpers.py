"""Tables, real servers and real processes for the tests and the scripts."""

import json
import multiprocessing
import os
import runpy
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pymongo

BIN_DIRECTORY = Path(sys.executable).parent
REPOSITORY_ROOT = Path(__file__).parent.parent
FAULTY_MODULE_PATH = Path(__file__).with_name("faulty.py")
FAST_RUN_FLAGS = ["--param", "num_iterations=15", "--folds", "2"]
SINGLE_ROUND_FLAGS = ["--param", "num_iterations=1", "--holdout", "0.3"]


def make_frame(problem_type="binary", row_count=500, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)).round(4), columns=["a", "b", "c"])
    frame["colour"] = rng.choice(["red", "green", "blue"], row_count)
    latent = frame["a"] + frame["b"] * frame["c"] + (frame["colour"] == "red")
    latent += rng.normal(size=row_count) * 0.7
    frame.loc[rng.random(row_count) < 0.05, "b"] = np.nan
    frame["y"] = {
        "binary": np.where(latent > 0.5, "yes", "no"),
        "multiclass": np.array(["low", "mid", "top"])[np.digitize(latent, [-0.3, 1])],
        "regression": latent.round(4),
        "ranking": np.digitize(latent, [-0.3, 1, 2]),
    }[problem_type]
    if problem_type == "ranking":
        frame["search"] = rng.integers(row_count // 10, size=row_count)
    return frame


# distopt is imported inside functions: conftest.py loads this module for every test, and most
# tests need few of these modules.


def prepare_test_job(data, target="y", **options):
    from distopt.api.entry_points import resolve_job_options
    from distopt.submission.pipeline import prepare_job

    return prepare_job(resolve_job_options(data, target, options), None)


def build_datasets(job):
    from distopt.training.datasets import Datasets

    return Datasets(job.table.arrays, job.spec.dataset, job.spec.problem, job.functions)


def run_search_in_process(job, trial_count, blob_directory=None):
    """Execute the tasks of `job` in this process, with no database, and return its history."""
    from msgspec.structs import replace

    from distopt.scheduling.scheduler import Scheduler
    from distopt.scheduling.state import SchedulerState
    from distopt.schemas import Budget, TaskRecord
    from distopt.schemas.history import History
    from distopt.training.dispatch import execute_task

    def load_results(indices):
        return [(records[index].artifacts, blob_directory / str(index)) for index in indices]

    datasets = build_datasets(job)
    scheduler = Scheduler(job.spec)
    budget = Budget(seconds=None, trial_count=trial_count)
    state = SchedulerState(budget, elapsed_seconds=0, worker_count=1)
    records = []
    while not (plan := scheduler.create_plan(History(records), state)).is_finished:
        for task in plan.tasks:
            output = execute_task(datasets, task, lambda _: None, load_results)
            result = output.result
            if blob_directory and output.blob:
                (blob_directory / str(task.index)).write_bytes(output.blob)
                result = replace(result, blob=str(task.index))
            records.append(
                TaskRecord(
                    task=task, outcome=result, artifacts=output.artifacts, timing=output.timing
                )
            )
    return History(records)


def build_incumbent_model(job, history, blob_directory):
    """Return the best model of a job that `run_search_in_process` ran with `blob_directory`."""
    from distopt.reporting.incumbent_model import build_model_from_blob
    from distopt.scheduling.incumbent import find_incumbent

    best = find_incumbent(history)
    blob = (blob_directory / best.model.result.blob).read_bytes()
    model = build_model_from_blob(
        blob, best.model.artifacts.model, best, job.spec, job.table.schema, {"job_id": "7"}
    )
    model.measure_float32_rounding(job.table.arrays.train.features)
    return model


def tune_in_process(blob_directory, data, trials=2, round_count=25, **options):
    """Run a small search with no database, and return its job, history and model."""
    options["params"] = {"num_iterations": round_count, **options.get("params", {})}
    job = prepare_test_job(data, **{"validation": 2, **options})
    history = run_search_in_process(job, trials, blob_directory)
    return job, history, build_incumbent_model(job, history, blob_directory)


def load_exported_script(model, directory, name):
    """Save `model`, and return the globals of its script `name`."""
    return runpy.run_path(str(model.save(directory / "model") / name))


def run_without_distopt(code, directory):
    """Run `code` in a process that cannot import distopt, forked with the libraries preloaded."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lightgbm", "pandas"])
    preamble = f"import os, sys; os.chdir({str(directory)!r}); sys.modules['distopt'] = None\n"
    process = context.Process(target=exec, args=(preamble + code, {"__name__": "__main__"}))
    process.start()
    process.join()
    assert process.exitcode == 0, code


def run_training_script(directory):
    """Run the train.py in `directory`, and return the booster that it writes."""
    import lightgbm as lgb

    code = f"import runpy; sys.argv = [{str(directory / 'train.py')!r}]\n"
    run_without_distopt(code + "runpy.run_path(sys.argv[0], run_name='__main__')", directory.parent)
    return lgb.Booster(model_file=directory.parent / "rebuilt_model.txt")


def read_documented_example(module):
    """Return the source that docs/architecture.md shows for `module`."""
    docs = (REPOSITORY_ROOT / "docs/architecture.md").read_text()
    return docs[docs.index(f"# {module.replace('.', '/')}.py") :].partition("```")[0]


def wait_until(condition, timeout_seconds=90):
    """Poll `condition`, and return its first truthy value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} was still false after {timeout_seconds} s"
        time.sleep(0.05)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def ensure_mongod():
    from distopt.server.mongod import find_mongod, install_mongod

    return Path((find_mongod(None) or install_mongod(None)).path)


class Mongod:
    def __init__(self, directory, *arguments):
        self.directory = Path(directory)
        self.port = find_free_port()
        self._arguments = arguments
        self.host = f"127.0.0.1:{self.port}"
        self.address = f"mongodb://{self.host}"

    def start(self):
        self.directory.mkdir(exist_ok=True)
        command = [
            ensure_mongod(),
            f"--dbpath={self.directory}",
            f"--port={self.port}",
            "--nounixsocket",
            "--wiredTigerCacheSizeGB=0.5",
            "--setParameter=diagnosticDataCollectionEnabled=0",
            *self._arguments,
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        with self.open_client() as client:
            client.admin.command("ping")
        return self

    def open_client(self):
        return pymongo.MongoClient(
            self.host, directConnection=True, serverSelectionTimeoutMS=90_000
        )

    def close(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    """Runs commands against one database, and kills their process groups on `close`."""

    def __init__(self, address, directory, **environment):
        self.address = address
        self.directory = directory
        self._processes = []
        self.environment = {**os.environ, **environment}
        if address:
            self.environment["DISTOPT_MONGO"] = address

    def start(self, *arguments, program="distopt", **environment):
        """Start `program`. The process's `out()` and `err()` return its output so far."""
        stdout_path = self.directory / f"process-{len(self._processes)}.out"
        stderr_path = stdout_path.with_suffix(".err")
        with stdout_path.open("w") as stdout, stderr_path.open("w") as stderr:
            process = subprocess.Popen(
                [BIN_DIRECTORY / program, *map(str, arguments)],
                env={**self.environment, **environment},
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        process.out = stdout_path.read_text
        process.err = stderr_path.read_text
        self._processes.append(process)
        return process

    def run(self, *arguments, expected_exit_code=0, **options):
        process = self.start(*arguments, **options)
        assert process.wait() == expected_exit_code, process.err()
        assert "Traceback" not in process.err()
        return process

    def run_json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").out())

    def start_worker(self, *arguments, process_count=1, **environment):
        return self.start("worker", "--processes", process_count, *arguments, **environment)

    def start_stock_worker(self, *arguments, **options):
        location = self.address.removeprefix("mongodb://")
        options.setdefault("program", "hyperopt-mongo-worker")
        return self.start("--mongo", location, "--poll-interval", 1, *arguments, **options)

    @cached_property
    def db(self):
        return pymongo.MongoClient(self.address).get_default_database()

    def find_trial_documents(self, **query):
        return list(self.db.jobs.find({"order.kind": "trial", **query}, sort=[("seq", 1)]))

    def find_job_document(self, **query):
        return self.db["distopt.jobs"].find_one(query) or {}

    def wait_until_ended(self, timeout_seconds=120, **query):
        wait_until(
            lambda: self.find_job_document(**query).get("state") in ("finished", "failed"),
            timeout_seconds,
        )
        return self.find_job_document(**query)["state"]

    def close(self):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if "db" in vars(self):
            self.db.client.close()
