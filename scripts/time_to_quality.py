"""Run tuners one at a time on 70/30 splits and record the test loss of the model each delivers.

    python scripts/time_to_quality.py TABLES RESULTS.jsonl --use judge optuna@60 distopt@6

TABLES is a directory of Parquet files with a manifest.json that lists each one's name, target, task
and use. A contender is NAME@SECONDS; distopt's may carry flags, as in "distopt --ensemble@60".
Rows already in RESULTS are not measured again, so a run resumes. $PEERS_PYTHON names the Python of
another environment for the peers, which AutoGluon needs.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from generated_tables import TABLES
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

DISTOPT_PATH = Path(sys.executable).with_name("distopt")
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", sys.executable)
GENERATED_ENTRIES = [
    {"name": name, "use": "millions", "task": problem_type}
    for name, (problem_type, *_) in TABLES.items()
]


@dataclass
class Measurement:
    stdout: str = ""
    seconds: float = 0
    peak_bytes: int = 0
    worker_peak_bytes: int = 0


def split_table(tables, entry, seed):
    if entry in GENERATED_ENTRIES:
        _, row_count, make_table = TABLES[entry["name"]]
        frame = make_table(row_count + row_count // 10)
        return frame[:row_count], frame[row_count:]
    frame = pd.read_parquet(tables / f"{entry['name']}.parquet")
    labels = frame.pop(entry["target"])
    is_classification = entry["task"] != "regression"
    frame = frame.rename(columns={"y": "y_feature"})
    frame["y"] = pd.factorize(labels, sort=True)[0] if is_classification else labels.astype(float)
    stratify = frame["y"] if is_classification else None
    return train_test_split(frame, test_size=0.3, random_state=seed, stratify=stratify)


def compute_loss(problem_type, labels, predictions):
    return (root_mean_squared_error if problem_type == "regression" else log_loss)(
        labels, predictions
    )


def measure_command(*command):
    """Run `command`, and measure its wall time and its and its workers' peak resident memory."""
    run = Measurement()
    start_time = time.monotonic()
    pipe = subprocess.PIPE
    process = psutil.Popen([str(word) for word in command], stdout=pipe, stderr=pipe, text=True)
    while True:
        try:
            run.stdout, errors = process.communicate(timeout=0.25)
            break
        except subprocess.TimeoutExpired:
            with suppress(psutil.Error, OSError, IndexError):
                run.peak_bytes = read_peak_bytes(process)
                run.worker_peak_bytes = max(
                    [run.worker_peak_bytes, *map(read_peak_bytes, process.children())]
                )
    run.seconds = time.monotonic() - start_time
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{errors}")
    return run


def read_peak_bytes(process):
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


def run_peer(name, directory, problem_type, seconds, seed):
    files = [directory / name for name in ("train.parquet", "test.parquet", "predictions.npy")]
    options = ["--task", problem_type, "--seconds", seconds, "--seed", seed]
    run = measure_command(
        PEERS_PYTHON, Path(__file__).with_name("peers.py"), name, *files, *options
    )
    return {"seconds": float(run.stdout.split()[-1])}, np.load(files[-1])


def run_distopt(flags, directory, problem_type, seconds, seed):
    options = [
        "--target",
        "y",
        "--task",
        problem_type,
        "--time",
        f"{seconds}s",
        "--seed",
        seed,
        *flags,
    ]
    model = directory / "model"
    output_path = directory / "predictions.parquet"
    run = measure_command(
        DISTOPT_PATH, "run", directory / "train.parquet", *options, "--out", model, "--json"
    )
    measure_command(
        DISTOPT_PATH, "predict", model, directory / "test.parquet", "--out", output_path
    )
    predicted = pd.read_parquet(output_path)
    predicted = (
        predicted["prediction"] if problem_type == "regression" else predicted.filter(like="prob")
    )
    report = json.loads(run.stdout)
    insights = report["insights"]
    metrics = {
        "seconds": run.seconds,
        "job": report["job"],
        "trials": sum(report["trials"].values()),
        "worker_megabytes": round(run.worker_peak_bytes / 1e6),
        "more_time": insights["more_time"]["verdict"] if insights else None,
        "trees": report["final"]["trees"],
        "model_bytes": (model / "model.txt").stat().st_size,
    }
    return metrics, predicted.to_numpy()


def read_foreign_cpu_seconds():
    """Return the machine's CPU time, excluding this script and its terminated children."""
    machine = psutil.cpu_times()
    script = psutil.Process().cpu_times()
    return machine.user + machine.nice + machine.system - sum(script[:4])


def measure_contender(tables, entry, contender, seed):
    name, _, seconds = contender.partition("@")
    train, test = split_table(tables, entry, seed)
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        train.to_parquet(directory / "train.parquet", index=False)
        test.drop(columns="y").to_parquet(directory / "test.parquet", index=False)
        arguments = (directory, entry["task"], seconds or 0, seed)
        before = read_foreign_cpu_seconds()
        if name.startswith("distopt"):
            metrics, predictions = run_distopt(shlex.split(name)[1:], *arguments)
        else:
            metrics, predictions = run_peer(name, *arguments)
        foreign_seconds = round(read_foreign_cpu_seconds() - before, 1)
    loss = compute_loss(entry["task"], test["y"], predictions)
    return {"loss": loss, **metrics, "foreign_cpu_seconds": foreign_seconds}


def read_results(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("contenders", nargs="+")
    parser.add_argument("--use", default="learn", help="uses or table names, comma-separated")
    parser.add_argument("--seeds", default="0,1")
    args = parser.parse_args()

    manifest = json.loads((args.tables / "manifest.json").read_text())
    entries = [
        entry
        for entry in [*manifest, *GENERATED_ENTRIES]
        if {entry["use"], entry["name"]} & set(args.use.split(","))
    ]
    done = {(row["table"], row["contender"], row["seed"]) for row in read_results(args.results)}
    for contender in ["default", *args.contenders]:
        for seed in map(int, args.seeds.split(",")):
            for entry in entries:
                if (entry["name"], contender, seed) in done:
                    continue
                row = {"table": entry["name"], "contender": contender, "seed": seed}
                row |= measure_contender(args.tables, entry, contender, seed)
                print(row, flush=True)
                with args.results.open("a") as results:
                    results.write(json.dumps(row) + "\n")


if __name__ == "__main__":
    main()
