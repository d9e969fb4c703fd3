"""Run the Kubernetes manifest's command under its restrictions, which bubblewrap applies."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import BIN_DIRECTORY, FAST_RUN_FLAGS, REPOSITORY_ROOT
from ruamel.yaml import YAML

BWRAP = shutil.which("bwrap")
NAMESPACE_ARGUMENTS = ["--unshare-user", "--unshare-pid", "--as-pid-1", "--cap-drop", "ALL"]


def build_sandbox_arguments(pod, address):
    """Return bubblewrap's arguments for the only container of `pod`."""
    [container] = pod["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    arguments = [
        *NAMESPACE_ARGUMENTS,
        "--uid",
        pod["securityContext"]["runAsUser"],
        "--die-with-parent",
    ]
    for directory in set(Path("/").iterdir()) - {Path("/dev"), Path("/proc")}:
        arguments += ["--ro-bind-try", directory, directory]
    for mount in container["volumeMounts"]:
        arguments += ["--tmpfs", mount["mountPath"]]
    arguments += ["--dev", "/dev", "--proc", "/proc", "--remount-ro", "/", "--chdir", "/"]
    variables = {"HOME": "/home/distopt", "PYTHONPATH": REPOSITORY_ROOT}
    variables |= {entry["name"]: entry.get("value", address) for entry in container["env"]}
    arguments += ["--clearenv"]
    for name, value in variables.items():
        arguments += ["--setenv", name, value]
    return arguments


def test_pod_completes_job_and_exits_on_sigterm(cluster, table):
    if (
        not BWRAP
        or subprocess.run([BWRAP, *NAMESPACE_ARGUMENTS, "--ro-bind", "/", "/", "true"]).returncode
    ):
        pytest.skip("this needs bubblewrap and user namespaces")
    pod = YAML(typ="safe").load(REPOSITORY_ROOT / "deploy/kubernetes.yaml")["spec"]["template"][
        "spec"
    ]
    sandbox_arguments = build_sandbox_arguments(pod, cluster.address)
    write_program = "import tempfile; tempfile.mkstemp()"
    writer = cluster.start(*sandbox_arguments, sys.executable, "-c", write_program, program=BWRAP)
    assert writer.wait() == 1 and "No usable temporary directory" in writer.err()

    worker = cluster.start(
        *sandbox_arguments, BIN_DIRECTORY / "distopt", *pod["containers"][0]["args"], program=BWRAP
    )
    report = cluster.run_json("submit", table, "--target", "y", "--trials", 3, *FAST_RUN_FLAGS)
    assert report["state"] == "finished" and report["final"]
    assert not cluster.db.jobs.count_documents({"failures": {"$gt": 0}})
    [init_process] = psutil.Process(worker.pid).children()
    init_process.terminate()
    assert worker.wait() == 0 and "Traceback" not in worker.err()
