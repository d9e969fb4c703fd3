"""The tuners that distopt is measured against, each set up as a competent user would.

    python scripts/peers.py PEER TRAIN TEST OUT --task TASK --seconds 60 --seed 0

searches on TRAIN, refits on all of it and saves its predictions for TEST in OUT (.npy).
"""

import argparse
import os
import tempfile
import time
from dataclasses import dataclass

import lightgbm as lgb
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split

CORE_COUNT = len(os.sched_getaffinity(0))


@dataclass
class Problem:
    features: pd.DataFrame
    labels: np.ndarray
    problem_type: str
    seconds: float
    seed: int

    @property
    def params(self):
        type_params = {
            "binary": {"objective": "binary", "metric": "binary_logloss"},
            "multiclass": {"objective": "multiclass", "metric": "multi_logloss"},
            "regression": {"objective": "regression", "metric": "rmse"},
        }[self.problem_type]
        if self.problem_type == "multiclass":
            type_params["num_class"] = int(self.labels.max()) + 1
        return {**type_params, "verbosity": -1, "seed": self.seed, "num_threads": CORE_COUNT}

    def build_dataset(self, rows=slice(None)):
        return lgb.Dataset(
            self.features.iloc[rows], self.labels[rows], params={"feature_pre_filter": False}
        )

    def split_folds(self):
        splitter = KFold if self.problem_type == "regression" else StratifiedKFold
        return list(
            splitter(5, shuffle=True, random_state=self.seed).split(self.labels, self.labels)
        )

    def split_holdout(self):
        train, valid = train_test_split(
            np.arange(len(self.labels)),
            test_size=0.2,
            random_state=self.seed,
            stratify=None if self.problem_type == "regression" else self.labels,
        )
        return self.build_dataset(train), self.build_dataset(valid)

    def refit(self, params, round_count):
        params = {**self.params, **params, "num_threads": CORE_COUNT}
        return lgb.train(params, self.build_dataset(), round_count).predict


def fit_default_lightgbm(problem):
    return problem.refit({}, 100)


def fit_tuned_defaults(problem):
    """Fit the defaults of pytabkit (Holzmüller et al., 2024), with no search."""
    rate, leaves, leaf_rows, bagging = (
        (0.05, 100, 3, 0.7) if problem.problem_type == "regression" else (0.04, 50, 40, 0.75)
    )
    params = {
        "learning_rate": rate,
        "num_leaves": leaves,
        "min_data_in_leaf": leaf_rows,
        "bagging_fraction": bagging,
        "bagging_freq": 1,
        "min_sum_hessian_in_leaf": 1e-7,
    }
    train, valid = problem.split_holdout()
    stop = lgb.early_stopping(300, verbose=False)
    booster = lgb.train({**problem.params, **params}, train, 1000, [valid], callbacks=[stop])
    return problem.refit(params, booster.best_iteration)


def tune_with_optuna(problem):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    folds = problem.split_folds()

    def objective(trial):
        params = {
            "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.3, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 4, 256, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.4, 1),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.5, 1),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 2, 100, log=True),
            "lambda_l1": trial.suggest_float("lambda_l1", 1e-8, 10, log=True),
            "lambda_l2": trial.suggest_float("lambda_l2", 1e-8, 10, log=True),
            "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        }

        def prune_trial(env):
            if env.iteration % 10 == 0:
                trial.report(env.evaluation_result_list[0][2], env.iteration)
                if trial.should_prune():
                    raise optuna.TrialPruned

        history = lgb.cv(
            {**problem.params, **params, "bagging_freq": 1, "num_threads": 1},
            problem.build_dataset(),
            2000,
            folds=folds,
            callbacks=[lgb.early_stopping(50, verbose=False), prune_trial],
        )
        curve = history[f"valid {problem.params['metric']}-mean"]
        trial.set_user_attr("rounds", len(curve))
        return curve[-1]

    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=problem.seed),
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=20),
    )
    study.optimize(objective, timeout=problem.seconds, n_jobs=CORE_COUNT)
    best = study.best_trial
    return problem.refit({**best.params, "bagging_freq": 1}, best.user_attrs["rounds"])


def tune_with_optuna_stepwise(problem):
    import optuna
    from optuna_integration.lightgbm import LightGBMTunerCV

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    tuner = LightGBMTunerCV(
        problem.params,
        problem.build_dataset(),
        num_boost_round=1000,
        folds=problem.split_folds(),
        callbacks=[lgb.early_stopping(50, verbose=False)],
        time_budget=problem.seconds,
        show_progress_bar=False,
        return_cvbooster=True,
        optuna_seed=problem.seed,
    )
    tuner.run()
    return problem.refit(tuner.best_params, tuner.get_best_booster().best_iteration)


def tune_with_flaml(problem):
    from flaml import AutoML

    is_regression = problem.problem_type == "regression"
    automl = AutoML()
    automl.fit(
        problem.features,
        problem.labels,
        task="regression" if is_regression else "classification",
        metric="rmse" if is_regression else "log_loss",
        estimator_list=["lgbm"],
        time_budget=problem.seconds,
        seed=problem.seed,
        n_jobs=CORE_COUNT,
        verbose=0,
    )
    if problem.problem_type == "binary":
        return lambda features: automl.predict_proba(features)[:, 1]
    return automl.predict if is_regression else automl.predict_proba


def tune_with_hyperopt(problem):
    from hyperopt import Trials, fmin, hp, tpe
    from hyperopt.pyll import scope

    space = {
        "sampling": hp.choice(
            "boosting",
            [
                {"bagging_fraction": hp.uniform("subsample", 0.5, 1), "bagging_freq": 1},
                {"data_sample_strategy": "goss"},
            ],
        ),
        "max_depth": scope.int(hp.quniform("max_depth", 3, 10, 1)),
        "num_leaves": scope.int(hp.quniform("num_leaves", 15, 150, 1)),
        "learning_rate": hp.loguniform("learning_rate", np.log(0.005), np.log(0.5)),
        "subsample_for_bin": scope.int(hp.quniform("for_bin", 20_000, 300_000, 20_000)),
        "feature_fraction": hp.uniform("feature_fraction", 0.6, 1),
        "min_data_in_leaf": scope.int(hp.qloguniform("min_data_in_leaf", 0, 6, 1)),
        "min_child_weight": hp.loguniform("min_child_weight", -16, 5),
        "lambda_l1": hp.uniform("lambda_l1", 0, 1),
        "lambda_l2": hp.uniform("lambda_l2", 0, 1),
    }

    def objective(point):
        params = {**point.pop("sampling"), **point}
        train, valid = problem.split_holdout()
        stop = lgb.early_stopping(50, verbose=False)
        booster = lgb.train({**problem.params, **params}, train, 1000, [valid], callbacks=[stop])
        loss = booster.best_score["valid_0"][problem.params["metric"]]
        return {"status": "ok", "loss": loss, "params": params, "rounds": booster.best_iteration}

    trials = Trials()
    fmin(
        objective,
        space,
        tpe.suggest,
        timeout=problem.seconds,
        trials=trials,
        rstate=np.random.default_rng(problem.seed),
        show_progressbar=False,
    )
    best = trials.best_trial["result"]
    return problem.refit(best["params"], best["rounds"])


def tune_with_autogluon(problem):
    """Fit AutoGluon's bagged LightGBM alone, with no stacking."""
    from autogluon.tabular import TabularPredictor

    is_regression = problem.problem_type == "regression"
    directory = tempfile.TemporaryDirectory()
    metric = "root_mean_squared_error" if is_regression else "log_loss"
    predictor = TabularPredictor(
        "y", problem.problem_type, metric, directory.name, verbosity=0
    ).fit(
        problem.features.assign(y=problem.labels),
        presets="best_quality",
        included_model_types=["GBM"],
        time_limit=problem.seconds,
        num_stack_levels=0,
        dynamic_stacking=False,
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
    )

    def predict(features):
        with directory:
            return (predictor.predict if is_regression else predictor.predict_proba)(features)

    return predict


def fit_catboost(problem):
    """Fit CatBoost's defaults, with no search."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    categories = list(problem.features.select_dtypes("category"))

    def convert_categories_to_text(features):  # CatBoost rejects a missing category
        return features.assign(**{name: list(map(str, features[name])) for name in categories})

    is_regression = problem.problem_type == "regression"
    model = (CatBoostRegressor if is_regression else CatBoostClassifier)(
        cat_features=categories, random_seed=problem.seed, verbose=0, allow_writing_files=False
    ).fit(convert_categories_to_text(problem.features), problem.labels)
    predict = model.predict if is_regression else model.predict_proba
    return lambda features: predict(convert_categories_to_text(features))


PEERS = {
    "default": fit_default_lightgbm,
    "tuned-defaults": fit_tuned_defaults,
    "optuna": tune_with_optuna,
    "flaml": tune_with_flaml,
    "hyperopt": tune_with_hyperopt,
    "optuna-stepwise": tune_with_optuna_stepwise,
    "autogluon": tune_with_autogluon,
    "catboost": fit_catboost,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    for name in ("train", "test", "out", "--task"):
        parser.add_argument(name)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    train, test = pd.read_parquet(args.train), pd.read_parquet(args.test)
    labels = train.pop("y").to_numpy()
    for name in train.select_dtypes(exclude=["number", "bool"]):
        train[name] = train[name].astype("category")
        test[name] = test[name].where(test[name].isin(train[name])).astype(train[name].dtype)
    names = [f"f{index}" for index in range(train.shape[1])]  # LightGBM rejects some characters
    test = test[train.columns].set_axis(names, axis=1)
    train = train.set_axis(names, axis=1)

    start_time = time.monotonic()
    predict = PEERS[args.peer](Problem(train, labels, args.task, args.seconds, args.seed))
    print(time.monotonic() - start_time)
    np.save(args.out, predict(test))


if __name__ == "__main__":
    main()
