"""Measure start-up, overheads, memory and the handling of large files.

    python scripts/speed.py TABLES [PART...]

The parts are start_up, searching, callback, files, growth, after and words.
TABLES holds adult.parquet. Run it on an otherwise idle machine, with mongod already installed.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa
from generated_tables import make_regression_table
from pyarrow import csv
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import log_loss
from time_to_quality import DISTOPT_PATH, measure_command

import distopt

TIMED_TUNE_CODE = """
import sys, time, pandas, distopt
frame, params = pandas.read_parquet(sys.argv[1]), {"num_iterations": 25, "num_leaves": 31}
options = {"params": params, "validation": 3, "racing": False, "test_fraction": 0.0, "workers": 2}
started = time.monotonic()
distopt.tune(frame, "income", trials=100, **options)
print(time.monotonic() - started)
"""
READ_TABLE_CODE = """
from distopt.data.readers import open_source
from distopt.data.source import ReadOptions
open_source("table.csv", ReadOptions()).read_table(ReadOptions())
"""
PLAIN_PREDICT_CODE = """
import sys, lightgbm, pandas
frame = pandas.read_csv(sys.argv[2]).drop(columns="y")
booster = lightgbm.Booster(model_file=sys.argv[1] + "/model.txt")
pandas.DataFrame({"prediction": booster.predict(frame)}).to_csv(sys.argv[3], index=False)
"""


def measure_seconds(*command, repeat_count=1):
    return median(measure_command(*command).seconds for _ in range(repeat_count))


def measure_start_up(_):
    print(f"--help: {measure_seconds(DISTOPT_PATH, '--help', repeat_count=7):.2f} s")
    print(
        "import distopt, with Python's start: "
        f"{measure_seconds(sys.executable, '-c', 'import distopt', repeat_count=7):.2f} s"
    )


def measure_searching(adult):
    def read_trial_spans(name):
        with distopt.job(name) as handle:
            done = [record for record in handle.view.records if record.state in ("done", "pruned")]
        return np.array(
            [(record.started_at.timestamp(), record.result.duration_seconds) for record in done]
        ).T

    for label in ("first job", "second job"):
        launch_time = datetime.now(UTC).timestamp()
        run = measure_command(
            DISTOPT_PATH, "run", adult, "--target", "income", "--time", "10s", "--json"
        )
        first = read_trial_spans(json.loads(run.stdout)["job"])[0].min() - launch_time
        print(
            f"--time 10s, {label}: first trial after {first:.2f} s, done in {run.seconds:.2f} s, "
            f"worker's peak {run.worker_peak_bytes / 1e6:.0f} MB"
        )

    flags = "--target income --trials 100 --workers 2 --folds 3 --no-racing --test-fraction 0"
    params = "--param num_iterations=25 --param num_leaves=31"
    run = measure_command(DISTOPT_PATH, "run", adult, *flags.split(), *params.split(), "--json")
    starts, durations = read_trial_spans(json.loads(run.stdout)["job"])
    busy = durations.sum() / 2 / ((starts + durations).max() - starts.min())
    print(f"Trials of {np.median(durations):.2f} s keep two workers {busy:.1%} busy")
    tune = float(measure_command(sys.executable, "-c", TIMED_TUNE_CODE, adult).stdout)
    print(f"The same job: run {run.seconds:.2f} s, tune {tune:.2f} s")


def measure_callback(adult):
    frame = pd.read_parquet(adult)
    labels = pd.factorize(frame.pop("income"))[0]
    data = lgb.Dataset(
        frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category")), labels
    )

    def measure_training(callbacks):
        start_time = time.perf_counter()
        lgb.train(
            {"objective": "binary", "verbosity": -1, "force_col_wise": True},
            data,
            300,
            callbacks=callbacks,
        )
        return time.perf_counter() - start_time

    # The rate changes in every round, but so little that the trees stay alike.
    pairs = np.array(
        [
            (
                measure_training([]),
                measure_training([distopt.schedules.cosine(horizon=300, floor=0.999)]),
            )
            for _ in range(7)
        ]
    )
    print(f"A schedule adds {pairs[:, 1].min() / pairs[:, 0].min() - 1:.1%} to training")


def write_csv(rows, columns):
    csv.write_csv(
        pa.table(make_regression_table(rows, columns).astype(float).round(6)), "table.csv"
    )
    return Path("table.csv").stat().st_size / 1e9


def measure_files(_):
    size = write_csv(2_200_000, 50)
    distopt_seconds = measure_seconds(
        DISTOPT_PATH, "run", "table.csv", "--target", "y", "--dry-run", repeat_count=3
    )
    pandas_seconds = measure_seconds(
        sys.executable, "-c", "import pandas; pandas.read_csv('table.csv')", repeat_count=3
    )
    print(
        f"Reading and checking {size:.2f} GB: {distopt_seconds:.1f} s, "
        f"{distopt_seconds / pandas_seconds:.2f} times "
        "pandas.read_csv"
    )
    read_seconds = measure_seconds(sys.executable, "-c", READ_TABLE_CODE, repeat_count=3)
    print(f"Reading alone: {read_seconds / pandas_seconds:.2f} times")
    distopt.tune(
        make_regression_table(5000, 50), "y", trials=1, params={"num_iterations": 100}, quiet=True
    ).save("model")
    run = measure_command(DISTOPT_PATH, "predict", "model", "table.csv", "--out", "distopt.csv")
    plain = measure_command(
        sys.executable, "-c", PLAIN_PREDICT_CODE, "model", "table.csv", "plain.csv"
    )
    print(
        f"predict: {run.seconds:.1f} s in {run.peak_bytes / 1e6:.0f} MB; pandas and LightGBM: "
        f"{plain.seconds:.1f} s in {plain.peak_bytes / 1e6:.0f} MB"
    )


def measure_growth(_):
    for rows in (100_000, 1_000_000, 10_000_000):
        write_csv(rows, 10)
        run = measure_command(DISTOPT_PATH, "submit", "table.csv", "--target", "y", "--detach")
        print(
            f"submit, {rows:,} rows of 10 columns: {run.seconds:.1f} s, "
            f"{run.peak_bytes / 1e6:.0f} MB"
        )


def make_customer_table(rows, seed=0):
    """Return a table of 26 numbers, three columns of categories and a date."""
    frame = make_regression_table(rows, 26).astype(float).round(4)
    rng = np.random.default_rng(seed)
    for levels in (4, 12, 50):
        codes = rng.integers(levels, size=rows)
        frame[f"c{levels}"] = np.char.add("v", codes.astype(str))
        frame["y"] += codes % 2
    days = pd.date_range("2020", periods=1000).strftime("%Y-%m-%d")
    return frame.assign(day=days[rng.integers(1000, size=rows)], y=frame["y"] > frame["y"].median())


def measure_median_milliseconds(function, rows):
    def measure_call(row):
        start_time = time.perf_counter()
        function(row)
        return (time.perf_counter() - start_time) * 1e3

    return median(map(measure_call, rows))


def measure_after(_):
    """Measure the commands that follow a search, on 10,000 rows and on a million."""
    frame = make_customer_table(1_000_000)
    small = frame[:10_000]
    for name, options in (("model", {"max_latency": "0.3ms"}), ("ensemble", {"ensemble": True})):
        result = distopt.tune(small, "y", name=name, time=8, quiet=True, **options)
        model = distopt.Model.load(result.save(name))
        rows = small[:500].to_dict("records")
        plain = measure_median_milliseconds(
            lambda row, model=model: model.booster.predict(row[None], num_threads=1),
            model.encode(small[:500]),
        )
        print(
            f"{name}, {model.booster.num_trees()} trees: a dict takes "
            f"{measure_median_milliseconds(model.predict, rows):.3f} ms, "
            f"of which LightGBM {plain:.3f} ms"
        )
    commands = {
        "predict": [DISTOPT_PATH, "predict", "model", "t.csv", "--out", "p.csv"],
        "predict.py": [sys.executable, "model/predict.py", "t.csv", "p.csv"],
        "predict, ensemble": [DISTOPT_PATH, "predict", "ensemble", "t.csv", "--out", "p.csv"],
        "retrain": [DISTOPT_PATH, "retrain", "model", "t.csv", "--out", "retrained"],
    }
    for table in (small, frame):
        csv.write_csv(pa.table(table), "t.csv")
        for name, command in commands.items():
            run = measure_command(*command)
            print(
                f"{name}, {len(table):,} rows: {run.seconds:.1f} s, {run.peak_bytes / 1e6:.0f} MB"
            )
        shutil.rmtree("retrained")
    csv.write_csv(pa.table(small), "t.csv")
    for arguments in (
        ["predict", "model", "t.csv", "--explain", "--out", "p.csv"],
        ["export", "model", "--onnx", "--out", "model"],
        ["export", "ensemble", "--onnx", "--out", "ensemble"],
        ["report", "model", "--importance"],
        ["compare", "model", "ensemble"],
    ):
        print(f"{' '.join(arguments)}: {measure_seconds(DISTOPT_PATH, *arguments):.1f} s")


def measure_words(_):
    """Classify reviews of 10 to 60 words from 20,000, of which one in ten affects the label."""
    rng = np.random.default_rng(0)
    size = 20_000
    weights = 1 / (np.arange(size) + 10)
    effects = rng.normal(size=size) * (rng.random(size) < 0.1)
    drawn = rng.choice(size, (12_000, 60), p=weights / weights.sum())
    drawn = [row[: rng.integers(10, 60)] for row in drawn]
    labels = [1.5 * effects[row].sum() + rng.logistic() > 0 for row in drawn]
    frame = pd.DataFrame({"review": [" ".join(f"w{n}" for n in row) for row in drawn], "y": labels})
    train, test = frame[:8_000], frame[8_000:]
    tfidf = TfidfVectorizer()
    pipeline = lgb.LGBMClassifier(verbose=-1).fit(tfidf.fit_transform(train["review"]), train["y"])
    baseline_loss = log_loss(test["y"], pipeline.predict_proba(tfidf.transform(test["review"])))
    tuned_loss = log_loss(
        test["y"], distopt.tune(train, "y", time=20, quiet=True).predict_proba(test)
    )
    print(
        f"Test log loss: distopt {tuned_loss:.4f}, TF-IDF and default LightGBM {baseline_loss:.4f}"
    )


PARTS = {
    "start_up": measure_start_up,
    "searching": measure_searching,
    "callback": measure_callback,
    "files": measure_files,
    "growth": measure_growth,
    "after": measure_after,
    "words": measure_words,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    args = parser.parse_args()
    adult = (args.tables / "adult.parquet").absolute()
    os.environ["DISTOPT_HOME"] = "home"
    for name in args.parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            PARTS[name](adult)


if __name__ == "__main__":
    main()
