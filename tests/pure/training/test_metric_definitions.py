"""Built-in metrics match scikit-learn on float64 labels, in early stopping and final scores."""

from functools import partial
from itertools import combinations, permutations

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from helpers import build_datasets, make_frame, prepare_test_job, tune_in_process
from msgspec.structs import replace
from scipy.special import expit, softmax
from sklearn import metrics

from distopt import InputError
from distopt.data.arrays import Rows
from distopt.scheduling.incumbent import find_incumbent
from distopt.training.early_stopping import EarlyStoppedFit
from distopt.training.metrics import Scorer
from distopt.training.parameters import METRICS
from distopt.training.ranking_metrics import compute_ranking_metric

ALPHA, FAIR_C, TWEEDIE_POWER, CUTOFF = 0.3, 2.0, 1.3, 3
METRIC_PARAMS = {
    "huber": {"alpha": ALPHA},
    "quantile": {"alpha": ALPHA},
    "fair": {"fair_c": FAIR_C},
    "tweedie": {"tweedie_variance_power": TWEEDIE_POWER},
    "tweedie_deviance": {"tweedie_variance_power": TWEEDIE_POWER},
}
LOG_LINK_METRICS = [name for name in METRICS["regression"] if name.startswith(("po", "ga", "tw"))]


def make_mean_loss_metric(compute_losses):
    return lambda y, p, sample_weight: np.average(compute_losses(y, p), weights=sample_weight)


def make_class_metric(function):
    return lambda y, p, sample_weight: function(y, p.argmax(1), sample_weight=sample_weight)


def make_probability_metric(function):
    return lambda y, p, sample_weight: function(y, p[:, 1], sample_weight=sample_weight)


def compute_log_loss(y, p, sample_weight):
    return metrics.log_loss(y, p, sample_weight=sample_weight, labels=range(p.shape[1]))


def compute_f1(y, p, sample_weight):
    average = "binary" if p.shape[1] == 2 else "macro"
    return metrics.f1_score(y, p.argmax(1), average=average, sample_weight=sample_weight)


def compute_auc_mu(y, p, sample_weight):
    areas = []
    for first, second in combinations(np.unique(y).astype(int), 2):
        in_pair = np.isin(y, (first, second))
        margins = np.log(p[in_pair, second] / p[in_pair, first]).round(9)
        weights = None if sample_weight is None else sample_weight[in_pair]
        areas.append(metrics.roc_auc_score(y[in_pair] == second, margins, sample_weight=weights))
    return np.mean(areas)


def compute_query_ndcg(labels, scores):
    return metrics.ndcg_score([2**labels - 1], [scores], k=CUTOFF)


def compute_query_map(labels, scores):
    """Average over every order of the rows that sorts `scores`."""
    values = []
    for row_order in map(list, permutations(range(len(labels)))):
        if (np.diff(scores[row_order]) <= 0).all():
            hits = labels[row_order][:CUTOFF] > 0
            precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
            values.append(precisions[hits].sum() / min(CUTOFF, np.count_nonzero(labels)))
    return np.mean(values)


REFERENCES = {
    "rmse": metrics.root_mean_squared_error,
    "l2": metrics.mean_squared_error,
    "l1": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
    "mape": metrics.mean_absolute_percentage_error,
    "quantile": partial(metrics.mean_pinball_loss, alpha=ALPHA),
    "poisson_deviance": metrics.mean_poisson_deviance,
    "gamma_deviance": metrics.mean_gamma_deviance,
    "tweedie_deviance": partial(metrics.mean_tweedie_deviance, power=TWEEDIE_POWER),
    **dict.fromkeys(
        ["binary_logloss", "multi_logloss", "cross_entropy", "kullback_leibler"], compute_log_loss
    ),
    "auc": make_probability_metric(metrics.roc_auc_score),
    "average_precision": make_probability_metric(metrics.average_precision_score),
    "binary_error": make_class_metric(metrics.zero_one_loss),
    "multi_error": make_class_metric(metrics.zero_one_loss),
    "accuracy": make_class_metric(metrics.accuracy_score),
    "balanced_accuracy": make_class_metric(metrics.balanced_accuracy_score),
    "f1": compute_f1,
    "auc_mu": compute_auc_mu,
    "ndcg": compute_query_ndcg,
    "map": compute_query_map,
    # scikit-learn lacks these, so they follow LightGBM's formulas.
    "huber": make_mean_loss_metric(
        lambda y, p: np.where(
            abs(y - p) <= ALPHA, (y - p) ** 2 / 2, ALPHA * (abs(y - p) - ALPHA / 2)
        )
    ),
    "fair": make_mean_loss_metric(
        lambda y, p: FAIR_C * abs(y - p) - FAIR_C**2 * np.log1p(abs(y - p) / FAIR_C)
    ),
    "poisson": make_mean_loss_metric(lambda y, p: p - y * np.log(p)),
    "gamma": make_mean_loss_metric(lambda y, p: y / p + np.log(p)),
    "tweedie": make_mean_loss_metric(
        lambda y, p: (
            p ** (2 - TWEEDIE_POWER) / (2 - TWEEDIE_POWER)
            - y * p ** (1 - TWEEDIE_POWER) / (1 - TWEEDIE_POWER)
        )
    ),
}


def compute_expected_score(problem_type, metric, raw_scores, rows):
    reference = REFERENCES[metric]
    if problem_type == "ranking":
        queries = [rows.queries == query for query in np.unique(rows.queries)]
        values = [
            reference(rows.labels[q], raw_scores[q]) if rows.labels[q].any() else 1 for q in queries
        ]
        weights = None if rows.weights is None else [rows.weights[q].mean() for q in queries]
        return np.average(values, weights=weights)
    predictions = np.exp(raw_scores) if metric in LOG_LINK_METRICS else raw_scores
    if problem_type == "binary":
        predictions = np.column_stack([expit(-raw_scores), expit(raw_scores)])
    elif problem_type == "multiclass":
        predictions = softmax(raw_scores, axis=1)
    return reference(rows.labels, predictions, sample_weight=rows.weights)


def make_table(problem_type, rng, row_count):
    """Features with few distinct values, so that scores tie; and weights of which some are 0."""
    frame = pd.DataFrame(rng.integers(4, size=(row_count, 2)), columns=["a", "b"])
    signal = frame["a"] - frame["b"] + rng.normal(size=row_count)
    frame["y"] = np.digitize(signal, [0] if problem_type == "binary" else [-1, 1])
    if problem_type == "regression":
        frame["y"] = np.exp(signal / 3)
    frame["w"] = rng.exponential(size=row_count) * (rng.random(row_count) > 0.1)
    frame["q"] = np.arange(row_count) // 4
    return frame


def list_cases():
    for problem_type, names in METRICS.items():
        for metric in names:
            variants = {"multiclass": ["plain", "absent_class"], "regression": ["small", "integer"]}
            for variant in variants.get(problem_type, ["plain"]):
                yield problem_type, metric, variant
            if problem_type == "regression" and metric not in LOG_LINK_METRICS:
                yield problem_type, metric, "shifted"


def transform_labels(frame, variant):
    transforms = {
        "small": lambda y: y * 0.01,
        "integer": lambda y: np.ceil(y * 10),
        "shifted": lambda y: 1.8e9 + y * 20,
    }
    return frame.assign(y=transforms[variant](frame["y"])) if variant in transforms else frame


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(("problem_type", "metric", "variant"), list(list_cases()))
def test_early_stopping_and_final_scores_match_the_reference(problem_type, metric, variant, weight):
    rng = np.random.default_rng(0)
    train, valid = (transform_labels(make_table(problem_type, rng, n), variant) for n in (120, 60))
    if variant == "absent_class":
        valid = valid[valid["y"] != 1]
    job = prepare_test_job(
        train,
        valid=valid,
        task=problem_type,
        metric=f"{metric}@{CUTOFF}" if problem_type == "ranking" else metric,
        features=["a", "b"],
        weight=weight,
        query="q" if problem_type == "ranking" else None,
        threshold=0.5
        if metric in ("f1", "balanced_accuracy") and problem_type == "binary"
        else None,
        params={"min_data_in_leaf": 5, "learning_rate": 0.3, **METRIC_PARAMS.get(metric, {})},
        default_space=False,
    )
    datasets, config, problem = build_datasets(job), job.spec.baseline, job.spec.problem
    fit = EarlyStoppedFit(datasets, config, datasets.get_split(config, 0, None), lambda _: None)
    fit.train_until(3, np.inf)
    rows, raw_scores = job.table.arrays.valid, fit.predict_validation_scores(3)
    assert np.array_equal(np.sort(rows.labels), np.sort(valid["y"]))

    expected = pytest.approx(
        compute_expected_score(problem_type, metric, raw_scores, rows), rel=1e-6, abs=0
    )
    assert problem.to_score(fit.losses[-1]) == expected
    assert (
        problem.to_score(datasets.create_scorer(config.params).compute_loss(raw_scores, rows))
        == expected
    )


@pytest.mark.parametrize("metric", ["multi_error", "auc_mu"])
def test_constant_multiclass_model_scores_at_chance_level(metric):
    job = prepare_test_job(make_frame("multiclass", 100), metric=metric)
    scorer = build_datasets(job).create_scorer(job.spec.baseline.params)
    loss = scorer.compute_loss(np.zeros((6, 3)), Rows(np.empty((6, 0)), np.arange(6.0) % 3))
    assert abs(loss) == pytest.approx({"multi_error": 2 / 3, "auc_mu": 0.5}[metric])


@pytest.mark.parametrize("metric", ["ndcg", "map"])
@pytest.mark.parametrize("seed", range(3))
def test_ranking_scores_ignore_row_order_and_equal_lightgbm_without_ties(metric, seed):
    rng = np.random.default_rng(seed)
    queries = np.sort(rng.integers(40, size=200))
    rows = Rows(np.zeros((200, 1)), rng.choice([0.0, 0, 0, 1, 3], 200), queries=queries)
    params = {"label_gain": [0, 2, 3, 10]}
    tied_scores, row_order = rng.integers(3, size=200) / 2, np.lexsort((rng.random(200), queries))
    assert compute_ranking_metric(f"{metric}@4", tied_scores, rows, params) == pytest.approx(
        compute_ranking_metric(f"{metric}@4", tied_scores[row_order], rows.take(row_order), params)
    )

    scores = rng.normal(size=200)
    params |= {"objective": "lambdarank", "metric": metric, "eval_at": [4], "verbosity": -1}
    dataset = lgb.Dataset(rows.features, rows.labels, group=rows.query_sizes, init_score=scores)
    assert compute_ranking_metric(f"{metric}@4", scores, rows, params) == pytest.approx(
        lgb.Booster(params, dataset).eval_train()[0][2]
    )


def test_ranking_rows_are_shuffled_within_queries():
    frame = make_frame("ranking", 2000).sort_values("y", ascending=False)
    rows = prepare_test_job(frame, query="search").table.arrays.train
    index_in_query = pd.Series(rows.queries).groupby(rows.queries).cumcount()
    assert abs(np.corrcoef(index_in_query, rows.labels)[0, 1]) < 0.08


def test_stored_job_with_native_mape_keeps_that_definition():
    """Otherwise, the trials of a resumed job could not be compared with its earlier ones."""
    job = prepare_test_job(make_table("regression", np.random.default_rng(0), 50), metric="mape")
    params = job.spec.baseline.params | {"metric": "mape"}
    scorer = Scorer(replace(job.spec.problem, params=params), params, job.functions)
    rows = Rows(np.empty((2, 0)), np.array([0.0, 0.5]))
    assert scorer.compute_loss(np.array([0.25, 0.25]), rows) == 0.25


def test_mape_on_small_labels_is_reported_and_optimized(tmp_path):
    rng = np.random.default_rng(0)
    train, test = (make_table("regression", rng, 600).eval("y = y / 100") for _ in range(2))
    _, history, model = tune_in_process(
        tmp_path, train, metric="mape", test=test, features=["a", "b"]
    )
    expected = metrics.mean_absolute_percentage_error(test["y"], model.predict(test))
    assert find_incumbent(history).test_score.loss == pytest.approx(expected)
    assert expected < 0.32  # the noise alone accounts for 0.26


@pytest.mark.parametrize(
    ("metric", "label", "cause"),
    [
        ("mape", 0, "is 0"),
        ("gamma", 0, "is 0 or negative"),
        ("poisson_deviance", -1, "is negative"),
    ],
)
@pytest.mark.parametrize("option", ["data", "test"])
def test_labels_outside_the_metric_domain_are_rejected(metric, label, cause, option):
    rng = np.random.default_rng(0)
    tables = {name: make_table("regression", rng, 50) for name in ("data", "test")}
    tables[option].loc[7, "y"] = label
    with pytest.raises(InputError, match=f"'y' {cause} in 1 of the 50 rows.*--metric l1"):
        prepare_test_job(**tables, metric=metric)
    assert prepare_test_job(**tables, metric="l1").spec.problem.metric == "l1"
