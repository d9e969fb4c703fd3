"""Reported scores match the predictions for each objective, metric, boosting and schedule."""

import random
from itertools import product

import numpy as np
import pytest
from helpers import build_datasets, make_frame, prepare_test_job
from sklearn import metrics

from distopt.errors import InputError
from distopt.export.manifest import build_manifest
from distopt.export.model import Model
from distopt.schedules import SCHEDULE_CLASSES
from distopt.scheduling.refit_configs import build_trial_model_task
from distopt.schemas import Fidelity, TaskRecord, TrialTask
from distopt.search_space.configs import make_config
from distopt.search_space.distributions import SearchSpace
from distopt.training.cross_validation import run_trial
from distopt.training.metrics import RANK_BASED_METRICS
from distopt.training.parameters import METRICS, OBJECTIVES
from distopt.training.refit import run_refit, run_validation

BOOSTING_TYPES = ["gbdt", "goss", "dart", "rf"]
ALPHA, TWEEDIE_POWER, CUTOFF = 0.9, 1.5, 10  # LightGBM's defaults


def compute_huber_loss(y, p):
    error = np.abs(y - p)
    return np.where(error <= ALPHA, error**2 / 2, ALPHA * (error - ALPHA / 2)).mean()


def compute_auc_mu(y, p):
    pairs = [(a, b, np.isin(y, (a, b))) for a, b in ((0, 1), (0, 2), (1, 2))]
    logs = np.log(p)
    return np.mean(
        [metrics.roc_auc_score(y[s] == b, (logs[s, b] - logs[s, a]).round(9)) for a, b, s in pairs]
    )


def compute_ndcg(ranked_labels):
    discounts = 1 / np.log2(np.arange(len(ranked_labels[:CUTOFF])) + 2)
    dcg, ideal_dcg = (
        (2.0 ** y[:CUTOFF] - 1) @ discounts for y in (ranked_labels, np.sort(ranked_labels)[::-1])
    )
    return dcg / ideal_dcg if ideal_dcg else 1


def compute_average_precision(ranked_labels):
    hits = ranked_labels[:CUTOFF] > 0
    precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
    return (
        precisions[hits].sum() / min(CUTOFF, (ranked_labels > 0).sum())
        if ranked_labels.any()
        else 1
    )


REGRESSION_METRICS = {
    "rmse": metrics.root_mean_squared_error,
    "l2": metrics.mean_squared_error,
    "l1": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
    "mape": metrics.mean_absolute_percentage_error,
    "huber": compute_huber_loss,
    "fair": lambda y, p: (np.abs(y - p) - np.log1p(np.abs(y - p))).mean(),
    "quantile": lambda y, p: metrics.mean_pinball_loss(y, p, alpha=ALPHA),
    "poisson": lambda y, p: (p.clip(1e-10) - y * np.log(p.clip(1e-10))).mean(),
    "gamma": lambda y, p: (y / p + np.log(p)).mean(),
    "gamma_deviance": metrics.mean_gamma_deviance,
    "poisson_deviance": lambda y, p: metrics.mean_poisson_deviance(y, p.clip(1e-10)),
    "tweedie_deviance": lambda y, p: metrics.mean_tweedie_deviance(
        y, p.clip(1e-10), power=TWEEDIE_POWER
    ),
    "tweedie": lambda y, p: (
        p ** (2 - TWEEDIE_POWER) / (2 - TWEEDIE_POWER)
        - y * p ** (1 - TWEEDIE_POWER) / (1 - TWEEDIE_POWER)
    ).mean(),
}
PROBABILITY_METRICS = {
    **dict.fromkeys(
        ["binary_logloss", "multi_logloss", "cross_entropy", "kullback_leibler"], metrics.log_loss
    ),
    "auc": lambda y, p: metrics.roc_auc_score(y, p[:, 1]),
    "average_precision": lambda y, p: metrics.average_precision_score(y, p[:, 1]),
    "auc_mu": compute_auc_mu,
}
LABEL_METRICS = {
    **dict.fromkeys(["binary_error", "multi_error"], metrics.zero_one_loss),
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "f1": lambda y, p: metrics.f1_score(y, p, average="macro" if y.max() > 1 else "binary"),
}
QUERY_METRICS = {"ndcg": compute_ndcg, "map": compute_average_precision}


def make_numeric_frame(problem_type, seed):
    frame = make_frame(problem_type, row_count=200, seed=seed)
    if problem_type == "regression":  # positive, as some objectives and metrics demand
        return frame.assign(y=np.exp(frame["y"] / 2))
    return frame.assign(y=np.unique(frame["y"], return_inverse=True)[1])


FRAMES = {
    problem_type: (make_numeric_frame(problem_type, 0), make_numeric_frame(problem_type, 1))
    for problem_type in OBJECTIVES
}


def compute_expected_score(model, metric, frame):
    y = frame["y"].to_numpy()
    if metric in QUERY_METRICS:
        sorted_frame = frame.assign(p=-model.predict(frame)).sort_values("p", kind="stable")
        return np.mean(
            [QUERY_METRICS[metric](q.to_numpy()) for _, q in sorted_frame.groupby("search")["y"]]
        )
    if metric in PROBABILITY_METRICS:
        return PROBABILITY_METRICS[metric](y, model.predict_proba(frame))
    return (REGRESSION_METRICS | LABEL_METRICS)[metric](y, model.predict(frame))


def list_combinations():
    """Pair every objective with every metric, each with a seeded random boosting and schedule."""
    pairs = [(t, *pair) for t in OBJECTIVES for pair in product(OBJECTIVES[t], METRICS[t])]
    training_modes = [
        *product(["gbdt"], SCHEDULE_CLASSES),
        ("goss", "warmup"),
        *product(BOOSTING_TYPES, ["constant"]),
    ]
    rng = random.Random(0)
    return [(*pair, *rng.choice(training_modes)) for pair in pairs]


@pytest.mark.parametrize(
    ("problem_type", "objective", "metric", "boosting", "schedule"), list_combinations()
)
def test_reported_score_matches_the_predictions(
    problem_type, objective, metric, boosting, schedule
):
    train, test = FRAMES[problem_type]
    params = {"boosting": boosting, "num_iterations": 12, "min_data_in_leaf": 5}
    params |= {"huber": {"alpha": ALPHA}, "fair": {"fair_c": 1}}.get(metric, {})
    options = {"task": problem_type, "objective": objective, "metric": metric, "schedule": schedule}
    query = "search" if problem_type == "ranking" else None
    job = prepare_test_job(
        train, valid=test, query=query, params=params, default_space=False, **options
    )
    datasets, problem = build_datasets(job), job.spec.problem
    config = make_config({"schedule": schedule}, problem)
    task = TrialTask(trial_number=1, config=config, fidelity=Fidelity(split_count=1))
    trial = run_trial(datasets, task, lambda _: None).result

    refit_task = build_trial_model_task(TaskRecord(task=task, outcome=trial), job.spec)
    output = run_refit(datasets, refit_task, lambda _: None)
    manifest = build_manifest(
        output.artifacts.model, job.spec, refit_task.threshold, refit_task.shifts
    )
    model = Model(output.blob.decode(), job.table.schema, manifest)
    expected = pytest.approx(compute_expected_score(model, metric, test), rel=1e-5)
    validation_task = refit_task.to_validation(0)
    assert (
        problem.to_score(run_validation(datasets, validation_task, lambda _: None).result.loss)
        == expected
    )
    if metric not in RANK_BASED_METRICS:  # a trial ranks by raw scores, among which fewer tie
        assert problem.to_score(trial.loss) == expected


@pytest.mark.parametrize(
    ("boosting", "schedule"), [("dart", "warmup"), ("rf", "step"), ("goss", "cyclic")]
)
def test_schedule_incompatible_with_the_boosting_type_is_rejected(boosting, schedule):
    with pytest.raises(InputError, match=f"{boosting} (takes only|cannot follow)"):
        prepare_test_job(FRAMES["binary"][0], params={"boosting": boosting}, schedule=schedule)


@pytest.mark.parametrize(
    ("metric", "objective"),
    [("mae", "regression_l1"), ("quantile", "quantile"), ("gamma_deviance", "gamma")],
)
def test_objective_follows_the_metric_unless_it_is_fixed(metric, objective):
    train = FRAMES["regression"][0]
    assert prepare_test_job(train, metric=metric).spec.baseline.params["objective"] == objective
    fixed = prepare_test_job(train, metric=metric, objective="huber")
    assert fixed.spec.baseline.params["objective"] == "huber"


def test_aliases_of_random_forest_and_one_vs_all_are_normalized():
    train = FRAMES["multiclass"][0]
    assert prepare_test_job(train, params={"boosting_type": "RF"}).spec.baseline.is_forest
    space = {"objective": {"choice": ["OVA", "softmax"]}, "boost": {"choice": ["RF", "Dart"]}}
    stored_space = SearchSpace.from_builtins(
        prepare_test_job(train, space=space, default_space=False).spec.space
    )
    samples = [
        stored_space.evaluate_point(stored_space.decode_vector(np.full(2, unit)))
        for unit in (0.0, 0.9)
    ]
    assert [(values["objective"], values["boosting"]) for values in samples] == [
        ("multiclassova", "rf"),
        ("multiclass", "dart"),
    ]


def test_metric_undefined_for_the_predictions_is_rejected_with_the_cause():
    options = {"objective": "fair", "metric": "gamma", "params": {"boosting": "rf", "min_data": 5}}
    with pytest.raises(InputError, match="predicts only positive numbers"):
        prepare_test_job(FRAMES["regression"][0], **options)
