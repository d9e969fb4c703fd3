"""Values and directions of custom and scikit-learn metrics."""

from functools import partial

import numpy as np
import pytest
from helpers import build_datasets, make_frame, prepare_test_job, tune_in_process
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, make_scorer

from distopt import InputError
from distopt.data.arrays import Rows
from distopt.scheduling.incumbent import find_incumbent
from distopt.training.user_code import deserialize_functions


class FixedClassifier(ClassifierMixin, BaseEstimator):
    """Lets a scorer evaluate probabilities whose columns are in the order of `labels`."""

    def __init__(self, labels):
        self.labels, self.classes_ = labels, np.sort(labels)

    def predict_proba(self, probabilities):
        return probabilities[:, np.argsort(self.labels)]

    def predict(self, probabilities):
        return np.array(self.labels)[probabilities.argmax(1)]


def count_approved(y_true, y_pred):
    return np.sum((y_pred == "yes") * np.where(y_true == "yes", 1, -3))


def compute_profit(y_true, y_pred):
    return np.sum((y_pred < 0.1) * np.where(y_true, -8, 1))


def compute_job_score(job, raw_scores, rows):
    """Score `raw_scores` with the job's functions after a pickle round trip, as on a worker."""
    datasets = build_datasets(job)
    datasets.functions = deserialize_functions(job.functions.serialize())
    return job.spec.problem.to_score(
        datasets.create_scorer(job.spec.baseline.params).compute_loss(raw_scores, rows)
    )


F1_OF_NO = make_scorer(metrics.f1_score, pos_label="no")
CLASSIFICATION_CASES = [
    # The problem type, the metric, and the scorer that it must agree with if it is not one itself.
    ("binary", metrics.f1_score, make_scorer(metrics.f1_score, pos_label="yes")),
    ("binary", partial(metrics.f1_score, pos_label="no"), F1_OF_NO),
    ("binary", lambda y, p: metrics.f1_score(y, p, pos_label="no"), F1_OF_NO),
    ("binary", F1_OF_NO, None),
    ("binary", metrics.accuracy_score, get_scorer("accuracy")),
    ("binary", metrics.log_loss, get_scorer("neg_log_loss")),
    ("binary", metrics.roc_auc_score, get_scorer("roc_auc")),
    ("binary", make_scorer(metrics.fbeta_score, beta=2, pos_label="yes"), None),
    ("binary", make_scorer(count_approved), None),
    (
        "binary",
        make_scorer(
            metrics.average_precision_score, response_method="predict_proba", pos_label="no"
        ),
        None,
    ),
    *(("binary", get_scorer(name), None) for name in ("roc_auc", "f1_macro", "matthews_corrcoef")),
    ("multiclass", metrics.f1_score, get_scorer("f1_macro")),
    ("multiclass", metrics.roc_auc_score, get_scorer("roc_auc_ovr")),
    ("multiclass", metrics.log_loss, get_scorer("neg_log_loss")),
    ("multiclass", make_scorer(metrics.cohen_kappa_score, weights="quadratic"), None),
    *(("multiclass", get_scorer(name), None) for name in ("neg_brier_score", "top_k_accuracy")),
]


@pytest.mark.parametrize(("problem_type", "metric", "reference"), CLASSIFICATION_CASES)
def test_classification_metric_matches_its_scorer_in_value_and_direction(
    problem_type, metric, reference
):
    reference, rng = reference or metric, np.random.default_rng(0)
    # With "no" as the positive class, the class indices are not in scikit-learn's sorted order.
    overrides_positive_class = problem_type == "binary" and metric is not metrics.f1_score
    job = prepare_test_job(
        make_frame(problem_type, 100),
        metric=metric,
        positive="no" if overrides_positive_class else None,
    )
    labels = job.table.schema.target.categories
    class_indices = rng.integers(len(labels), size=80)
    logits = rng.normal(size=(80, len(labels))) + np.eye(len(labels))[class_indices]
    raw_scores = logits[:, 1] - logits[:, 0] if problem_type == "binary" else logits
    accepts_weights = (
        "lambda" not in job.spec.problem.metric and "count" not in job.spec.problem.metric
    )
    for weights in (None, rng.exponential(size=80)):
        keywords = {"sample_weight": weights} if accepts_weights else {}
        expected = reference(
            FixedClassifier(labels), softmax(logits, 1), np.array(labels)[class_indices], **keywords
        )
        score = compute_job_score(
            job, raw_scores, Rows(raw_scores, class_indices.astype(float), weights)
        )
        assert -job.spec.problem.to_score(score) == pytest.approx(expected)
    assert not job.spec.problem.tunes_threshold


@pytest.mark.parametrize(
    ("name", "higher_is_better"), [("neg_median_absolute_error", False), ("r2", True)]
)
def test_regression_scorer_is_reported_without_negation(name, higher_is_better):
    job = prepare_test_job(make_frame("regression", 100), metric=get_scorer(name))
    labels, raw_scores = np.random.default_rng(0).normal(size=(2, 30))
    function = metrics.r2_score if higher_is_better else metrics.median_absolute_error
    assert compute_job_score(job, raw_scores, Rows(raw_scores, labels)) == function(
        labels, raw_scores
    )
    assert job.spec.problem.higher_is_better == higher_is_better
    assert job.spec.problem.metric == function.__name__


def test_sklearn_ndcg_is_averaged_over_queries():
    job = prepare_test_job(make_frame("ranking", 100), query="search", metric=metrics.ndcg_score)
    rows = job.table.arrays.train
    raw_scores = np.random.default_rng(0).normal(size=len(rows))
    queries = [rows.queries == query for query in np.unique(rows.queries)]
    expected = np.mean([metrics.ndcg_score([rows.labels[q]], [raw_scores[q]]) for q in queries])
    assert compute_job_score(job, raw_scores, rows) == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"threshold": 0.3}, {"error_costs": "1,5"}])
def test_metric_with_internal_cutoff_receives_probabilities(options, tmp_path):
    train, test = make_frame(row_count=400), make_frame(row_count=400, seed=1)
    params = {"learning_rate": 0.3}
    _, history, model = tune_in_process(
        tmp_path, train, metric=compute_profit, test=test, params=params, **options
    )
    expected = compute_profit(test["y"] == "yes", model.predict_proba(test)[:, 1])
    assert -find_incumbent(history).test_score.loss == expected != 0
    assert (model.manifest.threshold is None) == (not options)


@pytest.mark.parametrize(
    "metric", ["accuracy", "auc", metrics.matthews_corrcoef, metrics.brier_score_loss]
)
def test_threshold_auto_finds_the_boundary_and_preserves_probability_metrics(metric):
    job = prepare_test_job(make_frame(row_count=100), metric=metric, threshold="auto")
    raw_scores = np.linspace(-4, 0, 200)
    rows = Rows(raw_scores, (raw_scores > -2).astype(float))
    scorer = build_datasets(job).create_scorer(job.spec.baseline.params)
    assert scorer.tune_threshold(raw_scores, rows) == pytest.approx(expit(-2), abs=0.01)
    is_brier = metric is metrics.brier_score_loss
    expected = metric(rows.labels, expit(raw_scores)) if is_brier else 1
    assert compute_job_score(job, raw_scores, rows) == pytest.approx(expected, abs=0.03)
    assert any("balanced accuracy" in note for note in job.spec.notes) == (
        is_brier or metric == "auc"
    )


def make_frame_with_rare_class():
    frame = make_frame(row_count=150)
    frame.loc[:2, "y"] = "rare"
    return frame


def test_search_succeeds_when_a_class_has_fewer_rows_than_folds(tmp_path):
    frame = make_frame_with_rare_class()
    _, history, model = tune_in_process(
        tmp_path, frame, 1, round_count=3, metric="auc_mu", validation=5
    )
    assert len(find_incumbent(history).scores) == 5
    assert (model.predict(frame) == frame["y"]).mean() > 0.55


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (metrics.log_loss, -np.log([0.6, 0.2]).mean()),
        # These have no value without the absent class, so they get conditional probabilities.
        (lambda y, p: metrics.log_loss(y, p), -np.log([0.6 / 0.8, 0.2 / 0.4]).mean()),
        (metrics.roc_auc_score, 1),
    ],
)
def test_fold_with_an_absent_class_is_scored(metric, expected):
    job = prepare_test_job(make_frame_with_rare_class(), metric=metric)
    assert job.table.schema.target.categories == ["no", "rare", "yes"]
    raw_scores = np.log([[0.6, 0.2, 0.2], [0.2, 0.6, 0.2]])
    assert compute_job_score(
        job, raw_scores, Rows(raw_scores, np.array([0.0, 2.0]))
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    "metric",
    [
        metrics.root_mean_squared_log_error,
        get_scorer("neg_mean_poisson_deviance"),
        lambda y, p: np.mean((np.log1p(y) - np.log1p(p)) ** 2),
    ],
)
def test_metric_that_rejects_negative_predictions_selects_tweedie(metric, tmp_path):
    frame = make_frame("regression", 300).eval("y = exp(2 * y)")
    model = tune_in_process(tmp_path, frame, 1, round_count=15, metric=metric)[2]
    assert model.manifest.members[0].params["objective"] == "tweedie"
    assert model.predict(frame).min() > 0


@pytest.mark.parametrize(
    ("problem_type", "metric", "message"),
    [
        ("binary", make_scorer(metrics.f1_score, pos_label="oui"), "classes are .*Set pos_label"),
        ("binary", metrics.fbeta_score, "'beta'.*make_scorer"),
        ("binary", lambda y, p: 1.0, "direction is unknown"),
        ("regression", metrics.f1_score, "fails on this regression task"),
        ("regression", make_scorer(metrics.mean_squared_error), "Pass greater_is_better=False"),
    ],
)
def test_invalid_metric_is_rejected_with_a_remedy(problem_type, metric, message):
    with pytest.raises(InputError, match=message):
        prepare_test_job(make_frame(problem_type, 100), metric=metric)
