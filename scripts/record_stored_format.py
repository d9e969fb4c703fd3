"""Record what a released commit stores, for the tests that open it with the current code.

Run it with that commit's checkout first on the import path, against an empty database:

    PYTHONPATH=CHECKOUT python scripts/record_stored_format.py MONGODB_URI OUTPUT.json.xz

The output holds the database's collections, and each job's report, trials, predictions and model
directory as that commit produced them.
"""

import argparse
import json
import lzma
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymongo
from bson import json_util

import distopt

SMALL_MODEL = {"num_iterations": 8, "num_leaves": 4}
PREDICTED_ROW_COUNT = 10


def make_table(row_count=160):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)).round(3), columns=["a", "b", "c"])
    table["colour"] = rng.choice(["red", "green", "blue"], row_count)
    table["day"] = pd.date_range("2024-01-01", periods=row_count, freq="7h").astype(str)
    table["weight"] = rng.uniform(0.001, 0.01, row_count).round(5)
    table["years"] = rng.uniform(0.5, 2, row_count).round(2)
    table["search"] = np.arange(row_count) // 8
    signal = table.a + table.b * table.c + (table.colour == "red") + rng.normal(size=row_count) / 2
    table["amount"] = signal.round(3)
    table["claims"] = rng.poisson(np.exp(signal / 2) * table.years)
    table["churn"] = np.where(signal > 0.5, "yes", "no")
    table["grade"] = np.digitize(signal, [-0.3, 1])
    return table


def list_job_options():
    def compute_error_cost(y_true, y_pred):
        return float(((y_pred > 0.3) != y_true).mean())

    def compute_squared_error_gradients(y_true, y_pred):
        return y_pred - y_true, y_true * 0 + 1

    return {
        "default": {"target": "churn", "trials": 8, "test_fraction": 0.2},
        "timed": {"target": "amount", "time": "12s", "trials": 8},
        "ensemble": {"target": "amount", "trials": 10, "ensemble": True},
        "schedule": {"target": "grade", "task": "multiclass", "schedule": "cosine"},
        "threshold": {"target": "churn", "metric": "f1"},
        "quantiles": {"target": "amount", "quantiles": [0.1, 0.5, 0.9]},
        "exposure": {"target": "claims", "exposure": "years"},
        "weighted": {"target": "amount", "weight": "weight", "objective": "huber"},
        "ranking": {"target": "grade", "query": "search"},
        "custom_metric": {"target": "churn", "metric": compute_error_cost},
        "custom_objective": {"target": "amount", "objective": compute_squared_error_gradients},
    }


def record_job(name, options, table, address):
    common = {"features": ["a", "b", "c", "colour", "day"], "validation": 2, "params": SMALL_MODEL}
    options = {"trials": 3, **common, **options}
    result = distopt.tune(table, name=name, mongo=address, workers=1, quiet=True, **options)
    rows = table[:PREDICTED_ROW_COUNT]
    predictions = result.predict_proba(rows) if result.classes else result.predict(rows)
    with tempfile.TemporaryDirectory() as scratch:
        directory = result.save(Path(scratch, "model"))
        paths = [path for path in directory.rglob("*") if path.is_file()]
        files = {path.relative_to(directory).as_posix(): path.read_text() for path in paths}
    return {
        "report": json.loads(json.dumps(result.report, default=str)),
        "trials": json.loads(result.trials.to_json(orient="records")),
        "predictions": predictions.tolist(),
        "files": files,
    }


def record_killed_job(table, address, database):
    """Kill a job's only worker, which also coordinates it, after a few trials."""
    options = {"features": ["a", "b", "c"], "validation": 2, "params": SMALL_MODEL, "trials": 40}
    with distopt.submit(table, "churn", name="killed", mongo=address, **options) as handle:
        command = [sys.executable, "-m", "distopt", "worker", "--processes=1", "--mongo", address]
        worker = subprocess.Popen(command)
        while database.jobs.count_documents({"exp_key": "killed", "state": 2}) < 4:
            time.sleep(0.01)
        worker.kill()
        worker.wait()
        time.sleep(3)  # for its child process to exit
        return {"report": json.loads(json.dumps(handle.report(), default=str))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("output_path", type=Path)
    args = parser.parse_args()
    address = args.address
    table = make_table()
    database = pymongo.MongoClient(address).get_default_database()
    expected = {
        name: record_job(name, options, table, address)
        for name, options in list_job_options().items()
    }
    expected["killed"] = record_killed_job(table, address, database)
    transient = ("distopt.signals", "distopt.workers")
    names = [name for name in database.list_collection_names() if name not in transient]
    recording = {
        "collections": {name: database[name].find().to_list() for name in names},
        "table": table.to_dict("list"),
        "expected": expected,
    }
    args.output_path.write_bytes(lzma.compress(json_util.dumps(recording).encode()))


if __name__ == "__main__":
    main()
