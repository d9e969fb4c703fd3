"""Measure the memory that large tables take, on a temporary mongod. It needs Linux.

python scripts/large_tables.py [parquet] [csv] [sample] [sharing] [sparse] [--rows N]

The first two submit a table of 20 columns, and the third a sample of it. `sharing` has three worker
processes train on one. `sparse` searches a LibSVM file of 200,000 by 50,000 that is 0.1% filled.
It is slow, since LightGBM takes minutes to set up each fit on that many columns.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv, parquet
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers import Cluster, Mongod

DEFAULT_ROW_COUNTS = {
    "parquet": 30_000_000,
    "csv": 10_000_000,
    "sample": 30_000_000,
    "sharing": 3_000_000,
}
BATCH_ROW_COUNT = 500_000
SAMPLE_ROW_COUNT = 1_000_000
SPARSE_SHAPE = (200_000, 50_000)
SPARSE_DENSITY = 0.001
PROCESS_COUNT = 3
POLL_SECONDS = 0.02
POLLS_PER_LISTING = 100  # listing the child processes is slow


def make_batch(row_count, rng):
    """Return float32, integer and category columns of four bytes a cell, and a binary target."""
    numbers = rng.standard_normal((14, row_count), np.float32)
    numbers[0, rng.random(row_count) < 0.05] = np.nan
    counts = rng.integers(1000, size=(4, row_count))
    codes = rng.integers(50, size=(2, row_count))
    log_odds = numbers[1] + numbers[2] * numbers[3] + counts[0] / 500 + codes[0] % 3 - 3
    levels = pa.array([f"level {code}" for code in range(50)])
    columns = [*numbers, *counts, *map(levels.take, codes), rng.logistic(size=row_count) < log_odds]
    return pa.table(columns, [*(f"x{number}" for number in range(20)), "y"])


def write_table(path, row_count):
    rng = np.random.default_rng(0)
    writer = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with writer(path, make_batch(1, rng).schema) as file:
        for start in range(0, row_count, BATCH_ROW_COUNT):
            file.write(make_batch(min(BATCH_ROW_COUNT, row_count - start), rng))
    return path


def write_sparse(path, row_count, columns):
    rng = np.random.default_rng(0)
    matrix = sparse.random(row_count, columns, SPARSE_DENSITY, "csr", np.float32, rng)
    effects = rng.standard_normal(columns) * (rng.random(columns) < 0.02) * 10
    dump_svmlight_file(matrix, rng.logistic(size=row_count) < matrix @ effects, str(path))
    return path


def read_memory_gb(process):
    """Return the resident memory of `process`, and the part of it that is anonymous."""
    memory = process.memory_info()
    return np.array([memory.rss, memory.rss - memory.shared]) / 1e9


def measure_command(cluster, *arguments):
    """Run a command, and return the peak memory of its largest process and of all together."""
    command = cluster.start(*arguments)
    start_time = time.monotonic()
    process = psutil.Process(command.pid)
    largest = np.zeros(2)
    total = np.zeros(2)
    for poll in count():
        exited_pid, status, usage = os.wait4(command.pid, os.WNOHANG)
        if exited_pid:
            break
        with suppress(psutil.Error):
            if poll % POLLS_PER_LISTING == 0:
                processes = [process, *process.children(recursive=True)]
            usages = list(map(read_memory_gb, processes))
            largest = np.max([largest, *usages], 0)
            total = np.maximum(total, sum(usages))
        time.sleep(POLL_SECONDS)
    assert status == 0, command.err()
    return {
        "largest_process_rss_gb": round(max(largest[0], usage.ru_maxrss * 1024 / 1e9), 2),
        "largest_process_anonymous_gb": round(largest[1], 2),
        "all_processes_rss_gb": round(total[0], 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "seconds": round(time.monotonic() - start_time, 1),
    }


def read_stored_sizes(cluster):
    sizes = {
        part: cluster.db["distopt.blobs.files"].find_one({"filename": digest})["length"]
        for part, digest in cluster.find_job_document()["blobs"].items()
    }
    return {f"stored_{part}_gb": round(sizes[part] / 1e9, 2) for part in ("features", "arrays")}


def measure_submit(cluster, row_count, suffix, *options):
    table = write_table(cluster.directory / f"table.{suffix}", row_count)
    peaks = measure_command(cluster, "submit", table, "--target", "y", "--detach", *options)
    return (
        {"rows": row_count, "file_gb": round(table.stat().st_size / 1e9, 2)}
        | read_stored_sizes(cluster)
        | peaks
    )


def measure_sharing(cluster, row_count):
    """Proportional set size counts a page that several processes share once in all."""
    submission = measure_submit(
        cluster, row_count, "parquet", "--trials", 6, "--param", "num_iterations=10"
    )
    pool = psutil.Process(cluster.start_worker(process_count=PROCESS_COUNT).pid)
    blobs = cluster.find_job_document()["blobs"]
    peaks = dict.fromkeys(("table_rss_gb", "table_pss_gb", "all_pss_gb"), 0)
    while cluster.find_job_document()["state"] in ("waiting", "running"):
        with suppress(psutil.Error):
            maps = [entry for process in pool.children() for entry in process.memory_maps()]
            table = [m for m in maps if m.path.endswith((blobs["features"], blobs["arrays"]))]
            sizes = sum(m.rss for m in table), sum(m.pss for m in table), sum(m.pss for m in maps)
            peaks = {key: max(peaks[key], size) for key, size in zip(peaks, sizes, strict=True)}
        time.sleep(10 * POLL_SECONDS)
    stored_sizes = {
        key: value for key, value in submission.items() if key.startswith(("rows", "stored"))
    }
    return (
        stored_sizes
        | {"processes": PROCESS_COUNT}
        | {k: round(v / 1e9, 2) for k, v in peaks.items()}
    )


def measure_sparse(cluster, row_count):
    table = write_sparse(cluster.directory / "table.svm", row_count, SPARSE_SHAPE[1])
    options = ["--trials", 1, "--param", "num_iterations=5", "--workers", 1, "--out", "model"]
    return {
        "rows": row_count,
        "run": measure_command(cluster, "run", table, *options),
        **read_stored_sizes(cluster),
        "predict": measure_command(cluster, "predict", "model", table, "--out", "predicted.csv"),
    }


CASES = {
    "parquet": lambda cluster, row_count: measure_submit(cluster, row_count, "parquet"),
    "csv": lambda cluster, row_count: measure_submit(cluster, row_count, "csv"),
    "sample": lambda cluster, row_count: measure_submit(
        cluster, row_count, "parquet", "--sample", SAMPLE_ROW_COUNT
    ),
    "sharing": measure_sharing,
    "sparse": measure_sparse,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--rows", type=int)
    args = parser.parse_args()
    for case in args.cases:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            cache = f"{name}/cache"
            with (
                closing(Mongod(directory / "mongod").start()) as mongod,
                closing(
                    Cluster(f"{mongod.address}/large", directory, DISTOPT_CACHE=cache)
                ) as cluster,
            ):
                row_count = args.rows or DEFAULT_ROW_COUNTS.get(case, SPARSE_SHAPE[0])
                print(json.dumps({"case": case} | CASES[case](cluster, row_count)), flush=True)


if __name__ == "__main__":
    main()
