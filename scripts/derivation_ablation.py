"""Measure what each feature generator adds to an ensemble, on the tables marked `learn`.

    python scripts/derivation_ablation.py TABLES

The first configs of the portfolio are fitted without and with each generator. Ensembles are then
selected from all of those fits, and with some kinds excluded, and scored on the test rows.
"""

import argparse
import io
import json
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace
from time_to_quality import split_table

from distopt.api.entry_points import resolve_job_options
from distopt.runtime.generators.base import FeatureGenerator
from distopt.samplers.portfolio import load_portfolio_params
from distopt.scheduling.refit_configs import build_trial_model_task
from distopt.schemas import Fidelity, TaskRecord, TrialTask
from distopt.search_space.configs import GENERATOR_LABEL_PREFIX, make_config
from distopt.search_space.defaults import SEARCH_LEARNING_RATE
from distopt.search_space.distributions import SearchSpace
from distopt.submission.pipeline import prepare_job
from distopt.training.cross_validation import run_trial
from distopt.training.datasets import Datasets
from distopt.training.ensemble_selection import select_ensemble_weights
from distopt.training.fit import Fit

ROW_COUNT = 6_000
CONFIG_COUNT = 3
FIDELITY = Fidelity(split_count=2)
KINDS = sorted(FeatureGenerator.by_kind)
EXCLUDED_KINDS = {"nothing": [], **{kind: [kind] for kind in KINDS}, "all four": KINDS}


def compute_raw_scores(datasets, spec, params):
    """Return the out-of-fold raw scores of `params`, and its refit's on the test rows."""
    task = TrialTask(trial_number=1, fidelity=FIDELITY, config=make_config(params, spec.problem))
    output = run_trial(datasets, task, lambda _: None)
    result = replace(output.result, round_count=output.result.member_round_count)
    refit_config = build_trial_model_task(TaskRecord(task=task, outcome=result), spec).config
    fit = Fit(datasets, refit_config, datasets.build_full_subset(refit_config), lambda _: None)
    fit.train_all_rounds()
    out_of_fold = np.concatenate(list(np.load(io.BytesIO(output.blob)).values()))
    return out_of_fold, fit.predict_raw_scores(datasets.arrays.test.features)


def measure_losses(problem_type, train, test):
    """Return the ensemble's test loss for each entry of `EXCLUDED_KINDS`."""
    options = {"task": problem_type, "test": test[:ROW_COUNT], "ensemble": True}
    job = prepare_job(resolve_job_options(train[:ROW_COUNT], "y", options), None)
    spec = job.spec
    space = SearchSpace.from_builtins(spec.space)
    datasets = Datasets(job.table.arrays, spec.dataset, spec.problem, job.functions)
    kinds = [kind for kind in KINDS if GENERATOR_LABEL_PREFIX + kind in space.index_by_label]
    portfolio = load_portfolio_params(spec.problem, spec.dataset, None)[:CONFIG_COUNT]
    fits = []
    for portfolio_params, kind in product(portfolio, [None, *kinds]):
        params = portfolio_params | {"learning_rate": SEARCH_LEARNING_RATE}
        if kind:
            params[GENERATOR_LABEL_PREFIX + kind] = True
        fits.append((kind, *compute_raw_scores(datasets, spec, params)))
    rows = datasets.concatenate_validation_rows(range(FIDELITY.split_count), None)
    scorer = datasets.create_scorer(make_config(params, spec.problem).params)

    def compute_test_loss(excluded_kinds):
        included_fits = [fit for fit in fits if fit[0] not in excluded_kinds]
        _, out_of_fold, test_scores = zip(*included_fits, strict=True)
        weights = select_ensemble_weights(scorer, out_of_fold, [0] * len(test_scores), rows)
        raw_scores = sum(weight * test_scores[index] for index, weight in weights.items())
        return scorer.compute_loss(raw_scores, datasets.arrays.test)

    return {name: compute_test_loss(excluded) for name, excluded in EXCLUDED_KINDS.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    directory = parser.parse_args().tables
    manifest = json.loads((directory / "manifest.json").read_text())
    entries = [entry for entry in manifest if entry["use"] == "learn"]
    with ProcessPoolExecutor() as pool:
        runs = {
            (entry["name"], seed): pool.submit(
                measure_losses, entry["task"], *split_table(directory, entry, seed)
            )
            for entry, seed in product(entries, (0, 1))
        }
        losses = pd.DataFrame({key: run.result() for key, run in runs.items()}).T
    increases = 100 * np.log(losses.div(losses.pop("nothing"), axis=0)).groupby(level=0).mean()
    print("The increase in test loss, in percent, when this is excluded:")
    print(pd.concat([increases, increases.agg(["mean", "sem"])]).round(2).to_string())


if __name__ == "__main__":
    main()
