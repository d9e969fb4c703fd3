"""Check the report's intervals and verdicts on tables whose truth is known.

    python scripts/interval_coverage.py [--runs 200]

Each run draws a new table and searches it. The true gain is that of the fits that were scored,
computed on new rows from the function that made the table.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit, log_expit
from threadpoolctl import threadpool_limits

from distopt.reporting import insights, model_summary
from distopt.scheduling.incumbent import find_incumbent
from distopt.schemas.history import History
from distopt.search_space.distributions import SearchSpace
from distopt.training.fit import Fit

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers import build_datasets, prepare_test_job, run_search_in_process

ROW_COUNT = 600
GROUP_SIZE = 6
NEW_ROW_COUNT = 4000
FEATURES = ["a", "b", "c", "d"]
SEARCH_OPTIONS = {
    "trials": 8,
    "params": {"learning_rate": 0.3, "num_iterations": 20, "max_bin": 31, "min_data_in_leaf": 5},
    "space": {"num_leaves": {"int": [2, 12]}, "feature_fraction": {"float": [0.5, 1]}},
}
GROUP_VALIDATION = {"kind": "group", "column": "group", "folds": 3}
SCHEMES = {
    "2 folds": {"validation": 2},
    "10 folds": {"validation": 10},
    "3 folds, 2 repeats": {"validation": {"folds": 3, "repeats": 2}},
    "3 folds, log loss": {"validation": 3, "task": "binary"},
    "a holdout": {"validation": "holdout"},
    "groups": {"validation": GROUP_VALIDATION},
    "time": {"validation": {"kind": "time", "folds": 3}},
    "a test holdout": {"validation": "holdout", "test_fraction": 0.25},
    "a test table, by group": {"validation": GROUP_VALIDATION | {"folds": 2}, "test": True},
}
SEED_RANGE = {"int": [1, 10**6]}
# Every trial is default LightGBM with other seeds, or with a schedule that has no effect.
NO_GAIN_OPTIONS = {
    "trials": 24,
    "params": {"num_iterations": 12, "num_leaves": 6, "subsample": 0.5, "eta": 0.3},
    "space": {
        "bagging_seed": SEED_RANGE,
        "drop_seed": SEED_RANGE,
        "schedule": {"choice": ["constant", {"cosine": {"floor": 0.999}}]},
    },
}
NO_GAIN_SCHEMES = {
    "2 folds": NO_GAIN_OPTIONS | {"validation": 2},
    "3 folds, 2 repeats": NO_GAIN_OPTIONS | {"validation": {"folds": 3, "repeats": 2}},
}
TEN_PERCENT_GAIN_OPTIONS = {
    "validation": 2,
    "rows": 3000,
    "params": SEARCH_OPTIONS["params"] | {"learning_rate": 0.26},
}


def compute_true_mean(x):
    return x[:, 0] + np.sin(2 * x[:, 1]) + (x[:, 2] > 0)


def generate_table(rng, row_count, problem_type, kind):
    """Rows of one group share a feature and some noise. Rows near in time share some noise."""
    x = rng.normal(size=(row_count, len(FEATURES)))
    noise = rng.normal(size=row_count)
    groups = np.arange(row_count) // GROUP_SIZE
    if kind == "group":
        x[:, 0] = x[groups, 0]
        noise = noise + rng.normal(size=row_count)[groups]
    elif kind == "time":
        noise = lfilter([0.7], [1, -0.7], noise)
    y = (
        rng.random(row_count) < expit(compute_true_mean(x))
        if problem_type == "binary"
        else compute_true_mean(x) + noise
    )
    frame = pd.DataFrame(x, columns=FEATURES).assign(y=y)
    return frame.assign(group=groups) if kind == "group" else frame


def compute_true_loss(job, candidate, split_indices, x):
    """Return the mean loss on `x` of the fits on `split_indices`, where None is all rows.

    A regression's loss excludes the irreducible noise.
    """
    datasets = build_datasets(job)
    config = candidate.task.config
    losses = []
    for split_index in split_indices:
        if split_index is None:
            train = datasets.build_full_subset(config)
        else:
            train, _ = datasets.get_split(config, split_index, None)
        fit = Fit(datasets, config, train, lambda _: None)
        fit.train_all_rounds()
        raw = fit.predict_raw_scores(x)
        truth = compute_true_mean(x)
        if job.spec.problem.problem_type == "binary":
            losses.append(-(expit(truth) * log_expit(raw) + expit(-truth) * log_expit(-raw)).mean())
        else:
            losses.append(((raw - truth) ** 2).mean())
    return np.mean(losses)


def run_search(options, seed):
    """Return the job's spec, its task records and its true gain."""
    rng = np.random.default_rng(seed)
    options = {"task": "regression"} | SEARCH_OPTIONS | options
    problem_type = options["task"]
    validation = options["validation"]
    kind = validation.get("kind") if isinstance(validation, dict) else None
    frame = generate_table(rng, options.pop("rows", ROW_COUNT), problem_type, kind)
    if options.get("test"):
        options["test"] = generate_table(rng, ROW_COUNT, problem_type, kind)
    metric = "l2" if problem_type == "regression" else None
    job = prepare_test_job(
        frame, metric=metric, seed=seed, default_space=False, algo="random", **options
    )
    history = run_search_in_process(job, options["trials"])
    incumbent = find_incumbent(history)
    x = rng.normal(size=(NEW_ROW_COUNT, len(FEATURES)))
    if job.spec.dataset.test_table_row_count:
        split_indices = [None]
    elif job.spec.dataset.test_holdout_row_count:
        split_indices = [0]
    else:
        split_indices = list(incumbent.scores)
    baseline_loss = compute_true_loss(job, history.get_baseline(), split_indices, x)
    tuned_loss = compute_true_loss(job, incumbent, split_indices, x)
    return job.spec, history.records, baseline_loss - tuned_loss


def evaluate_claims(options, seed):
    spec, records, true_gain = run_search(options, seed)
    history = History(records)
    incumbent = find_incumbent(history)
    gain = model_summary.summarize_gain(
        incumbent, model_summary.compute_test_score(incumbent, history, spec), history, spec
    )
    schedule = insights.compare_schedule_with_constant(history, spec)
    importance = (
        insights.compute_parameter_importance(history, SearchSpace.from_builtins(spec.space)) or []
    )
    return {
        "covers": gain.interval[0] <= true_gain <= gain.interval[1],
        "gain": gain.relative,
        "better": gain.verdict == "better",
        "schedule is better": schedule is not None and schedule.verdict == "better",
        "a parameter matters": any(entry.is_significant for entry in importance),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    seeds = range(parser.parse_args().runs)
    studies = [
        ("A real gain", SCHEMES, ["covers"]),
        ("No gain", NO_GAIN_SCHEMES, ["better", "schedule is better", "a parameter matters"]),
        ("3,000 rows", {"2 folds": TEN_PERCENT_GAIN_OPTIONS}, ["gain", "better"]),
    ]
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=[1]) as pool:
        for title, schemes, columns in studies:
            for name, options in schemes.items():
                means = pd.DataFrame(pool.map(partial(evaluate_claims, options), seeds)).mean()
                print(f"{title}, {name}:", *(f"{c} {means[c]:.1%};" for c in columns), flush=True)


if __name__ == "__main__":
    main()
