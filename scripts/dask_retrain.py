"""Retrain on a table three times the memory of a Dask worker, and compare with one machine's fit.

python scripts/dask_retrain.py [--limit-mb 1000] [--workers 16] [--rounds 100]

Dask kills a worker that passes 95% of the limit. The fit on one machine has no limit.
"""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from generated_tables import make_regression_table

COLUMN_COUNT = 50
TEST_ROW_COUNT = 200_000
SAMPLE_ROW_COUNT = 200_000
ROW_GROUP_SIZE = 50_000
TABLE_TO_LIMIT_RATIO = 3


def write_tables(directory, row_count):
    frame = make_regression_table(row_count + TEST_ROW_COUNT, COLUMN_COUNT)
    for name in frame.columns.drop("y"):  # float64 values that float32 cannot represent
        frame[name] = frame[name].astype(float) * math.pi
    frame[:row_count].to_parquet(directory / "train.parquet", row_group_size=ROW_GROUP_SIZE)
    frame[row_count:].to_parquet(directory / "test.parquet")


def get_peak_mb(usage=None):
    return round((usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * 1024 / 1e6)


def run_distopt(directory, *arguments):
    """Run a distopt command, and return its peak memory in MB."""
    process = subprocess.Popen(
        [sys.executable, "-m", "distopt", *map(str, arguments)],
        cwd=directory,
        env=os.environ | {"DISTOPT_HOME": str(directory / "home")},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"distopt {arguments[0]} failed.")
    return get_peak_mb(usage)


def compute_test_rmse(directory, model):
    run_distopt(
        directory, "predict", model, "test.parquet", "--id", "y", "--out", "predicted.parquet"
    )
    predicted = pd.read_parquet(directory / "predicted.parquet")
    return np.sqrt(np.mean((predicted["prediction"] - predicted["y"]) ** 2))


def main(directory, limit_mb, workers, rounds):
    row_count = math.ceil(TABLE_TO_LIMIT_RATIO * limit_mb * 1e6 / (8 * COLUMN_COUNT))
    with ProcessPoolExecutor(1) as executor:  # otherwise later processes inherit its peak memory
        executor.submit(write_tables, directory, row_count).result()
    print(
        f"{row_count:,} rows of {COLUMN_COUNT} columns: "
        f"{row_count * COLUMN_COUNT * 8 / 1e6:,.0f} MB as a matrix, "
        f"{(directory / 'train.parquet').stat().st_size / 1e6:,.0f} MB as Parquet"
    )
    search_flags = [
        "--sample",
        SAMPLE_ROW_COUNT,
        "--trials",
        2,
        "--param",
        f"num_iterations={rounds}",
    ]
    run_distopt(
        directory, "run", "train.parquet", "--target", "y", *search_flags, "--out", "sampled"
    )

    retrain_arguments = ["retrain", "sampled", "train.parquet", "--out"]
    network_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    size_options = {"n_workers": workers, "threads_per_worker": 1, "memory_limit": f"{limit_mb}MB"}
    dask.config.set({"distributed.worker.memory.spill": False})  # the rows in use cannot be spilled
    with LocalCluster(**network_options, **size_options) as cluster, Client(cluster) as client:
        command_peak_mb = run_distopt(
            directory, *retrain_arguments, "dask", "--dask", cluster.scheduler_address
        )
        print(f"Peaks in MB, against a limit of {limit_mb}:")
        print(f"  workers {sorted(client.run(get_peak_mb).values())}")
        print(f"  scheduler {get_peak_mb()}, the command {command_peak_mb}", flush=True)
    print(f"  the command without --dask {run_distopt(directory, *retrain_arguments, 'local'):,}")

    sample_rmse, dask_rmse, local_rmse = (
        compute_test_rmse(directory, name) for name in ("sampled", "dask", "local")
    )
    print(f"Test RMSE: {sample_rmse:.4f} on the sample, {local_rmse:.4f} on one machine, ", end="")
    print(f"{dask_rmse:.4f} on Dask ({dask_rmse / local_rmse - 1:+.2%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit-mb", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=100)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
