"""`tune(cluster=...)` on real local clusters of Dask and of Spark."""

import gzip
import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest
from helpers import make_frame, wait_until
from hypothesis import given
from hypothesis import strategies as st

import distopt
from distopt.integrations import engine as engine_module
from distopt.integrations.task import ProcessSemaphore
from distopt.reporting.incumbent_model import load_incumbent_model
from distopt.server.connection import Connection

QUICK = {"params": {"num_iterations": 15}, "validation": 2, "quiet": True}
USER_CODE = """
import os, pathlib, time

DIRECTORY = pathlib.Path(__file__).parent
DRIVER_PID = os.getpid()

def brier(y_true, y_pred):
    if os.getpid() != DRIVER_PID:
        (DIRECTORY / f"busy-{os.getpid()}").touch()
        while not (DIRECTORY / "go").exists():
            time.sleep(0.05)
    return ((y_true - y_pred) ** 2).mean()

def decay(current_lr, eval_history, best_round, is_higher_better):
    return current_lr * 0.99
"""


class DaskCluster:
    def __init__(self, engine_directory, **settings):
        from distributed import Client

        self.engine_directory = engine_directory
        settings = {"n_workers": 2, "threads_per_worker": 1, "silence_logs": False, **settings}
        self.cluster = Client(
            dashboard_address="127.0.0.1:0", local_directory=engine_directory, **settings
        )

    def get_executor_process(self, worker):
        return worker.parent()

    def is_idle(self):
        running = self.cluster.run(lambda dask_worker: len(dask_worker.state.executing))
        return not any([*running.values(), *self.cluster.processing().values()])

    def read_web_pages(self):
        site = self.cluster.dashboard_link.removesuffix("/status")
        keys = [key for keys in self.cluster.processing().values() for key in keys]
        pages = ["main/workers", "main/logs", "main/exceptions", *(f"task/{key}" for key in keys)]
        self.cluster.dump_cluster_state(str(self.engine_directory / "state"), exclude=())
        state = gzip.decompress((self.engine_directory / "state.msgpack.gz").read_bytes())
        return state + b"".join(urlopen(f"{site}/info/{page}.html").read() for page in pages)

    def close(self):
        self.cluster.shutdown()


class SparkCluster:
    def __init__(self, engine_directory):
        import pyspark
        from pyspark.sql import SparkSession

        for name in ("bin", "jars", "python"):  # executors keep their logs in Spark's home
            (engine_directory / name).symlink_to(Path(pyspark.__file__).with_name(name))
        (engine_directory / "RELEASE").touch()
        self._handler = signal.getsignal(signal.SIGINT)
        settings = {
            "spark.eventLog.enabled": True,
            "spark.eventLog.compress": False,
            "spark.eventLog.dir": engine_directory,
            "spark.ui.port": 0,
            "spark.ui.showConsoleProgress": False,
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # starts sooner
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        }
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SPARK_HOME", str(engine_directory))
            patch.setenv("SPARK_SCALA_VERSION", "2.13")
            patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
            patch.setenv("PYSPARK_PYTHON", sys.executable)
            builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings)
            self.cluster = builder.getOrCreate()
        self._context = self.cluster.sparkContext

    def get_executor_process(self, worker):
        return next(parent for parent in worker.parents() if parent.name() == "java")

    def is_idle(self):
        return not self._context.statusTracker().getActiveJobsIds()

    def read_web_pages(self):
        site = self._context.uiWebUrl
        api = f"api/v1/applications/{self._context.applicationId}"
        pages = ["jobs/", "stages/", "environment/", f"{api}/stages?details=true"]
        return b"".join(urlopen(f"{site}/{page}").read() for page in pages)

    def close(self):
        java = self._context._gateway.proc
        self.cluster.stop()
        java.stdin.close()
        java.wait()
        signal.signal(signal.SIGINT, self._handler)


@pytest.fixture(autouse=True)
def engine_directory(tmp_path, monkeypatch):
    """Return the directory for the engine's files. The user's files are in `tmp_path`."""
    monkeypatch.setenv("DISTOPT_HOME", str(tmp_path / "home"))
    (tmp_path / "engine").mkdir()
    return tmp_path / "engine"


def list_worker_processes():
    processes = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "distopt.worker.process" in process.cmdline():
                processes.append(process)
    return processes


def tune_with_concurrent_action(action, **options):
    """Run a search while `action` runs in another thread, and return both results."""
    thread = ThreadPoolExecutor(1)
    action_future = thread.submit(action)
    thread.shutdown(wait=False)
    return distopt.tune(make_frame(), "y", **QUICK, **options), action_future.result()


@pytest.mark.timeout(600)  # Spark starts four Java processes
@pytest.mark.parametrize("cluster_class", [DaskCluster, SparkCluster])
def test_executor_loss_interrupt_and_version_mismatch(
    cluster_class, engine_directory, monkeypatch, capfd, caplog
):
    """Three scenarios share one cluster, which takes longer to start than a search takes."""
    home = engine_directory.parent
    preexisting_workers = list_worker_processes()
    passwords = []

    def list_busy_pids():
        return [int(path.name.removeprefix("busy-")) for path in home.glob("busy-*")]

    def kill_executor():
        wait_until(lambda: len(list_busy_pids()) == 2)
        engine.get_executor_process(psutil.Process(list_busy_pids()[0])).kill()
        wait_until(lambda: len(list_busy_pids()) == 3)  # on the replacement executor
        pages = engine.read_web_pages()
        for state_file in home.glob("home/**/server.json"):  # the user's server and the job's
            passwords.append(json.loads(state_file.read_text())["password"].encode())
        (home / "go").touch()
        return pages

    def interrupt_search():
        with Connection() as connection:
            wait_until(lambda: "endless" in connection.database.jobs.list_names())
        with distopt.job("endless") as job:
            wait_until(lambda: load_incumbent_model(job.view) and job.state == "running")
        os.kill(os.getpid(), signal.SIGINT)

    def is_released():
        return engine.is_idle() and set(list_worker_processes()) <= set(preexisting_workers)

    with closing(cluster_class(engine_directory)) as engine:
        (home / f"{cluster_class.__name__}_user.py").write_text(USER_CODE)
        monkeypatch.chdir(home)
        monkeypatch.syspath_prepend(home)  # on the driver alone
        user_module = import_module(f"{cluster_class.__name__}_user")
        monkeypatch.setattr(sys, "path", sys.path[1:])
        options = {"metric": user_module.brier, "schedule": user_module.decay, "lease": 2}
        result, pages = tune_with_concurrent_action(
            kill_executor, cluster=engine.cluster, trials=3, **options
        )
        assert result.report["state"] == "finished" and len(result.trials) == 3
        assert set(result.trials["state"]) <= {"done", "pruned"}
        assert result.best_score < 0.25 and set(result.trials["schedule"]) == {"custom"}
        with distopt.job(result.name) as stored_job:
            assert stored_job.state == "finished"
            assert stored_job.trials().equals(result.trials)
            assert stored_job.result(trust_code=True).model.model_to_string() == (
                result.model.model_to_string()
            )
        wait_until(is_released)

        result, _ = tune_with_concurrent_action(
            interrupt_search, cluster=engine.cluster, name="endless", time="1h"
        )
        assert result.report["state"] == "cancelled"
        assert set(result.predict(make_frame())) == {"yes", "no"}
        wait_until(is_released)

        monkeypatch.setattr(engine_module, "__version__", "99")
        with pytest.raises(distopt.DistoptError, match=r"has distopt 0.* Install distopt 99"):
            distopt.tune(make_frame(), "y", cluster=engine.cluster, **QUICK)
        pages += engine.read_web_pages()

    assert len(set(passwords)) == 2
    files = [Path(top, name) for top, _, names in os.walk(engine_directory) for name in names]
    logs = (
        b"".join(map(Path.read_bytes, files)) + "".join([*capfd.readouterr(), caplog.text]).encode()
    )
    for text in (pages, logs):
        assert b"distopt" in text and not any(password in text for password in passwords)


def test_adaptive_cluster_scales_up_and_down(engine_directory):
    from sklearn.base import clone

    frame = make_frame()
    with closing(DaskCluster(engine_directory, n_workers=0)) as dask:
        dask.cluster.cluster.adapt(minimum=0, maximum=1, interval="200ms")
        estimator = clone(distopt.DistoptClassifier(trials=1, cluster=dask.cluster, **QUICK))
        assert estimator.cluster is dask.cluster
        estimator.fit(frame.drop(columns="y"), frame["y"])
        wait_until(lambda: not dask.cluster.nthreads())
    assert pickle.loads(pickle.dumps(estimator)).score(frame.drop(columns="y"), frame["y"]) > 0.7


def test_executor_reports_missing_distopt():
    import cloudpickle

    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
    task = cloudpickle.dumps(engine_module.make_task_function("distopt.integrations.dask"))
    command = [sys.executable, "-c", f"import sys; sys.modules['distopt'] = None; {script}"]
    output = subprocess.run(command, input=task, capture_output=True, check=True).stdout.decode()
    assert "cannot import distopt" in output and f"Install distopt {distopt.__version__}" in output


def test_invalid_cluster_and_dask_dataframe_are_rejected():
    import dask.dataframe

    with pytest.raises(distopt.InputError, match="SparkSession or a Dask Client"):
        distopt.tune(make_frame(), "y", cluster="tcp://127.0.0.1:8786")
    with pytest.raises(distopt.InputError, match=r"table\.compute\(\)"):
        distopt.tune(dask.dataframe.from_pandas(make_frame()), "y", workers=0)


def test_executor_overhead_factor_overrides_kubernetes_factor():
    from distopt.integrations.spark import get_python_memory_bytes

    settings = {"spark.master": "k8s://host", "spark.executor.memory": "8g"}
    settings["spark.kubernetes.memoryOverheadFactor"] = "0.5"
    assert get_python_memory_bytes(settings) == 4 * 2**30
    assert (
        get_python_memory_bytes({**settings, "spark.executor.memoryOverheadFactor": "1"}) == 2**33
    )


@pytest.mark.parametrize(
    ("master", "settings", "expected_mebibytes"),
    [
        ("spark://host:7077", {"memory": "8g"}, None),
        ("spark://host:7077", {"pyspark.memory": "2GB"}, 2048),
        ("yarn", {}, 384),
        ("yarn", {"memory": "8g", "memoryOverheadFactor": "0.25"}, 2048),
        ("yarn", {"memory": "10g"}, 1024),
        ("k8s://host", {"memory": "10g"}, 4096),
        ("k8s://host", {"memory": "8g", "memoryOverheadFactor": "0.25"}, 2048),
        ("k8s://host", {"memory": "8g", "memoryOverhead": "3000"}, 3000),
    ],
)
def test_spark_python_memory_limit(master, settings, expected_mebibytes):
    from distopt.integrations.spark import get_python_memory_bytes

    settings = {f"spark.executor.{name}": value for name, value in settings.items()}
    actual_bytes = get_python_memory_bytes({"spark.master": master, **settings})
    assert actual_bytes == (None if expected_mebibytes is None else expected_mebibytes * 2**20)


@given(st.integers(1, 5), st.lists(st.integers(-6, 6), max_size=15))
def test_process_semaphore_limits_processes_and_divides_cores(
    tmp_path_factory, process_limit, events
):
    """A negative event ends a task, and any other starts one."""
    directory = tmp_path_factory.mktemp("executor")
    semaphores = []
    for event in events:
        if event >= 0:
            semaphores.append(ProcessSemaphore(directory, process_limit))
        elif semaphores:
            semaphores.pop(event % len(semaphores)).close()
        core_counts = [
            semaphore.count_tasks_per_process()
            for semaphore in semaphores
            if semaphore.try_acquire()
        ]
        assert len(core_counts) == min(process_limit, len(semaphores))
        assert len(semaphores) - process_limit < sum(core_counts) <= len(semaphores)
    for semaphore in semaphores:
        semaphore.close()
