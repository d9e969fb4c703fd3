"""Learn the configs that a search starts from, on the tables marked `learn` and generated ones.

    python scripts/learn_portfolio.py TABLES [--shape "many categories"]

Each candidate is fitted on every table at a low rate, as a final model would be, and scored on the
test rows. The candidate that most lowers the mean regret of the best so far is then added
greedily. The first entries are selected by the loss reached within `SHORT_SECONDS`, because a short
search evaluates only those, with little time for each.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from generated_tables import make_regression_table
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split
from time_to_quality import split_table

from distopt.api.entry_points import resolve_job_options
from distopt.samplers.portfolio import LEARNED_ROW_COUNT
from distopt.schemas import Fidelity, TrialTask
from distopt.search_space.configs import make_config
from distopt.search_space.distributions import SearchSpace
from distopt.submission.pipeline import prepare_job
from distopt.training.cross_validation import run_trial
from distopt.training.datasets import Datasets

PORTFOLIO_PATH = Path(__file__).parent.parent / "distopt/samplers/portfolio.json"
PORTFOLIO_SIZE = 7
EARLY_ENTRY_COUNT = 3
MIN_GAIN = 0.001  # of the mean regret
FIDELITY = Fidelity(split_count=1, round_multiplier=2)
SHORT_SECONDS = 0.6  # for a fit
LONG_SECONDS = 3.0

TREE_SIZES = [(5, 6), (9, 6), (16, 12), (32, 6), (56, 2), (110, 4), (110, 30)]
STYLES = [
    {"feature_fraction": 0.85, "feature_fraction_bynode": 0.7, "bagging_fraction": 0.85},
    {"feature_fraction": 0.55, "bagging_fraction": 0.9, "max_cat_to_onehot": 32},
    {"feature_fraction": 0.9, "bagging_fraction": 0.95, "lambda_l2": 0.1, "extra_trees": True},
]
BASE_PARAMS = {
    "extra_trees": False,
    "feature_fraction_bynode": 1.0,
    "lambda_l2": 0.3,
    "lambda_l1": 0.001,
    "path_smooth": 0.01,
    "min_sum_hessian_in_leaf": 0.001,
    "max_bin": 255,
    "max_cat_to_onehot": 4,
    "min_data_per_group": 20,
    "cat_smooth": 10,
    "cat_l2": 5,
}
CATEGORY_STYLES = [
    STYLES[1] | {"max_cat_to_onehot": 100_000, "lambda_l2": 1},
    STYLES[1] | {"min_data_per_group": 100, "cat_l2": 20, "lambda_l2": 3},
    STYLES[2] | {"feature_fraction": 0.6, "min_data_per_group": 3, "cat_smooth": 3},
]
CANDIDATES = {
    shape: [
        {"num_leaves": leaf_count, "min_data_in_leaf": row_count, **BASE_PARAMS, **style}
        for style, (leaf_count, row_count) in product(styles, sizes)
    ]
    for shape, styles, sizes in [
        ("usual", STYLES, TREE_SIZES),
        ("many categories", [*STYLES[1:], *CATEGORY_STYLES], TREE_SIZES[1:5]),
    ]
}


def iter_generated_tables():
    """Yield what the public tables lack: low noise, many interactions, correlated columns."""
    x, y = make_classification(
        8000, 8, n_informative=6, n_redundant=1, n_clusters_per_class=12, random_state=0
    )
    yield "clusters", "binary", pd.DataFrame(x).assign(y=y)
    yield "terms", "regression", make_regression_table(10_000, 20)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 6)) @ rng.normal(size=(6, 50)) + rng.normal(0, 1.5, (4000, 50))
    y = x @ (rng.normal(size=50) * rng.exponential(size=50) ** 2)
    yield "additive", "regression", pd.DataFrame(x).assign(y=y / y.std() + rng.normal(0, 0.4, 4000))


def iter_categorical_tables(directory):
    """Yield tables with effects of single categories, and of pairs of clustered zones."""
    access = pd.read_parquet(directory / "amazon_access.parquet")
    labels = access.pop("ACTION")
    yield "access", "binary", access.map("c{}".format).assign(y=labels)
    rng = np.random.default_rng(0)
    row_count = 16_000

    def draw_codes(levels):
        weights = 1 / (np.arange(levels) + 5)
        return rng.choice(levels, row_count, p=weights / weights.sum())

    def build_frame(codes, x, y):
        text = {f"c{i}": [f"v{code}" for code in column] for i, column in enumerate(codes)}
        return pd.DataFrame({**text, "x": x, "y": y})

    codes = [draw_codes(levels) for levels in (120, 250, 600, 40, 8)]
    x = rng.normal(size=row_count)
    effects = [rng.normal(size=600)[column] for column in codes]
    signal = 0.7 * sum(effects) + effects[0] * effects[4] / 2 + x * effects[3] / 2
    yield "levels", "binary", build_frame(codes, x, signal + rng.logistic(size=row_count) > 0)
    start, end, maker = draw_codes(200), draw_codes(200), draw_codes(400)
    coordinates = rng.normal(size=(10, 2))[np.arange(200) % 10] + rng.normal(0, 0.3, (200, 2))
    distance = np.linalg.norm(coordinates[start] - coordinates[end], axis=1)
    y = distance * np.exp(rng.normal(0, 0.2, 400)[maker] + x / 5) + rng.normal(0, 0.3, row_count)
    yield "zones", "regression", build_frame([start, end, maker, start % 10], x, y)


def measure_candidates(candidates, problem_type, train, test):
    train = train[:LEARNED_ROW_COUNT]
    job = prepare_job(resolve_job_options(train, "y", {"task": problem_type, "valid": test}), None)
    spec = job.spec
    space = SearchSpace.from_builtins(job.spec.space)
    datasets = Datasets(job.table.arrays, spec.dataset, spec.problem, job.functions)
    losses = []
    for candidate in candidates:
        row = space.encode_params(
            {**candidate, "objective": "regression", "schedule": {"kind": "constant"}}
        )
        config = make_config(space.evaluate_point(space.decode_vector(row)), spec.problem)
        task = TrialTask(
            trial_number=1,
            fidelity=FIDELITY,
            config=config,
            time_limit_seconds=LONG_SECONDS,
        )
        output = run_trial(datasets, task, lambda _: None)
        is_early = (
            np.array(output.artifacts.round_numbers) * output.timing.round_seconds <= SHORT_SECONDS
        )
        losses.append((np.array(output.artifacts.losses)[is_early].min(), output.result.loss))
    return losses


def select_portfolio(early_losses, losses, styles):
    """Return the indices of the selected candidates. The losses have one row for each table."""
    selected = []
    for position in range(1, PORTFOLIO_SIZE + 1):
        position_losses = early_losses if position <= EARLY_ENTRY_COUNT else losses
        regrets = np.log(position_losses / position_losses.min(1, keepdims=True))
        best = regrets[:, selected].min(1, keepdims=True, initial=np.inf)
        totals = np.minimum(best, regrets).mean(0)
        totals[selected] = np.inf
        is_new_style = ~np.isin(styles, styles[selected])
        if best.mean() - totals.min() < MIN_GAIN and is_new_style.any():
            totals = np.where(is_new_style, regrets.mean(0), np.inf)  # for tables unlike these
        selected.append(int(totals.argmin()))
        print(f"{position}: candidate {selected[-1]}, mean regret {totals.min():.2%}")
    return selected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--shape", choices=CANDIDATES, default="usual")
    args = parser.parse_args()
    directory = args.tables
    candidates = CANDIDATES[args.shape]
    is_default_shape = args.shape == "usual"
    tables = {
        entry["name"]: (entry["task"], *split_table(directory, entry, seed=2))
        for entry in json.loads((directory / "manifest.json").read_text())
        if entry["use"] == "learn" and is_default_shape
    }
    for name, problem_type, frame in (
        iter_generated_tables() if is_default_shape else iter_categorical_tables(directory)
    ):
        halves = train_test_split(frame.rename(columns=str), test_size=0.5, random_state=0)
        tables[name] = (problem_type, *halves)
    with ProcessPoolExecutor() as pool:
        futures = [pool.submit(measure_candidates, candidates, *table) for table in tables.values()]
        early, losses = np.array([future.result() for future in futures]).transpose(2, 0, 1)
    for name, row in zip(tables, losses, strict=True):
        print(f"{name:18}", *(f"{100 * (loss / row.min() - 1):4.1f}" for loss in row))
    styles = np.array([str(c | {"num_leaves": 0, "min_data_in_leaf": 0}) for c in candidates])
    selected = {
        args.shape: [candidates[index] for index in select_portfolio(early, losses, styles)]
    }
    by_shape = json.loads(PORTFOLIO_PATH.read_text()) | selected
    lines = (f'"{s}": [\n' + ",\n".join(map(json.dumps, by_shape[s])) + "\n]" for s in by_shape)
    PORTFOLIO_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
