"""Offsets, thresholds, quantiles, text columns and size limits, against reference values."""

import msgspec
import numpy as np
import pandas as pd
import pytest
from helpers import make_frame, prepare_test_job, tune_in_process
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from distopt import InputError
from distopt.data.arrays import Rows
from distopt.reporting.diagnostics import summarize_diagnostics
from distopt.scheduling.incumbent import find_incumbent
from distopt.scheduling.small_model import build_small_model_task
from distopt.training.thresholds import find_best_threshold


def make_claims_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"a": rng.normal(size=row_count), "years": rng.uniform(0.05, 3, row_count)}
    )
    return frame.assign(y=rng.poisson(0.1 * frame["years"] * np.exp(frame["a"] / 2)))


def make_loans_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=row_count)
    is_bad = rng.logistic(size=row_count) < 0.8 * risk - 2.8
    return pd.DataFrame({"risk": risk, "y": np.where(is_bad, "bad", "good")})


def get_diagnostics(job, history, model):
    return msgspec.to_builtins(
        summarize_diagnostics(find_incumbent(history), job.spec, model.classes)
    )


@pytest.mark.parametrize("role", ["exposure", "offset"])
def test_predicted_count_is_proportional_to_exposure_and_scored_with_it(role, tmp_path):
    train, test = make_claims_frame(1500, 0), make_claims_frame(3000, 1)
    options = {"exposure": "years"}
    if role == "offset":
        train, test = (frame.assign(years=np.log(frame["years"])) for frame in (train, test))
        options = {"offset": "years", "metric": "poisson_deviance"}
    job, history, model = tune_in_process(tmp_path, train, test=test, **options)
    predicted = model.predict(test)
    doubled = test["years"] * 2 if role == "exposure" else test["years"] + np.log(2)
    np.testing.assert_allclose(model.predict(test.assign(years=doubled)), 2 * predicted)
    assert job.spec.problem.metric == "poisson_deviance" and job.spec.dataset.feature_names == ["a"]
    assert find_incumbent(history).test_score.loss == pytest.approx(
        metrics.mean_poisson_deviance(test["y"], predicted), rel=1e-5
    )
    ratio = get_diagnostics(job, history, model)["actual_over_expected"]
    assert ratio == pytest.approx(test["y"].sum() / predicted.sum()) == pytest.approx(1, abs=0.15)


def compute_error_cost(y_true, y_pred):
    is_flagged = y_pred > 0.5
    return np.mean(is_flagged * (1 - y_true) + 10 * ~is_flagged * y_true)


@pytest.mark.parametrize(
    "options",
    [
        {"error_costs": "1,10"},
        {"metric": compute_error_cost, "threshold": "auto"},
        {"threshold": 0.09},
    ],
)
def test_cost_sensitive_threshold_lowers_cost_and_matches_the_confusion_matrix(options, tmp_path):
    test = make_loans_frame(3000, 1)
    job, history, model = tune_in_process(tmp_path, make_loans_frame(3000, 0), test=test, **options)
    is_bad, is_flagged = test["y"] == "bad", model.predict(test) == "bad"
    assert compute_error_cost(is_bad, is_flagged) < 0.92 * compute_error_cost(
        is_bad, 0 * is_flagged
    )
    diagnostics = get_diagnostics(job, history, model)
    assert diagnostics["confusion"] == metrics.confusion_matrix(is_bad, is_flagged).tolist()
    assert (diagnostics["positive_share"], diagnostics["threshold"]) == (
        is_bad.mean(),
        model.manifest.threshold,
    )
    if "metric" in options:
        assert find_incumbent(history).test_score.loss == pytest.approx(
            compute_error_cost(is_bad, is_flagged)
        )


@given(st.integers(0, 999), st.floats(0.05, 20))
def test_find_best_threshold_minimizes_error_cost(seed, ratio):
    rng = np.random.default_rng(seed)
    p = rng.random(40).round(1).clip(0.05, 0.95)
    y = (rng.random(40) < p).astype(float)

    def compute_total_cost(threshold):
        return ((p > threshold) * (1 - y) + ratio * (p <= threshold) * y).sum()

    assert compute_total_cost(find_best_threshold([1, ratio], p, Rows(p, y))) == pytest.approx(
        min(map(compute_total_cost, [0, *p]))
    )


def test_quantiles_do_not_cross_and_have_nominal_test_coverage(tmp_path):
    train, test = (
        make_frame("regression", row_count, seed) for seed, row_count in enumerate((1500, 4000))
    )
    overfitting = {"params": {"min_data_in_leaf": 2, "learning_rate": 0.5}, "test": test}
    job, history, model = tune_in_process(tmp_path, train, quantiles="0.9,0.1,0.5", **overfitting)
    predicted = model.predict_quantiles(test)
    covered = (test[["y"]].to_numpy() <= predicted).mean(0)
    assert (np.diff(predicted) >= 0).all() and covered == pytest.approx([0.1, 0.5, 0.9], abs=0.04)
    assert [
        entry["covered"] for entry in get_diagnostics(job, history, model)["coverage"]
    ] == pytest.approx(covered)
    losses = [
        metrics.mean_pinball_loss(test["y"], p, alpha=q)
        for p, q in zip(predicted.T, (0.1, 0.5, 0.9), strict=True)
    ]
    assert find_incumbent(history).test_score.loss == pytest.approx(np.mean(losses))


def test_text_detection_accepts_free_text_but_not_names_or_long_labels(tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in rng.integers(30, size=8)) for _ in range(400)]
    frame = pd.DataFrame({"review": texts, "y": ["w3" in text.split() for text in texts]})
    frame["label"] = rng.choice(
        ["one of only two long labels", "the other of two long labels"], 400
    )
    frame["name"] = [f"Ann {n % 150} Lee" for n in range(400)]
    model = tune_in_process(tmp_path, frame)[2]
    assert [column.kind for column in model.schema.columns] == ["text", "category", "category"]
    new = frame[:2].assign(review=["W3! and something new", "w30 w13"])
    assert model.predict(new).tolist() == [True, False]
    assert prepare_test_job(frame, text="name").table.schema.columns[2].kind == "text"


def test_small_model_is_validated_but_is_not_the_incumbent(tmp_path):
    job, history, _ = tune_in_process(tmp_path, make_frame("regression", 1000), round_count=80)
    small_task, model = build_small_model_task(history, job.spec), find_incumbent(history)
    assert history.get_candidate(small_task.candidate_id).scores.keys() == model.scores.keys()
    assert (
        small_task.config.round_count * small_task.config.params["num_leaves"]
        < 0.15 * model.model.result.leaf_count
    )


def test_max_latency_limits_the_tree_count():
    problem = prepare_test_job(
        make_frame(), max_latency="20ms", max_trees=10**8, ensemble=True
    ).spec.problem
    assert problem.max_latency == 0.02 and problem.max_trees < 10**8


@pytest.mark.parametrize(
    ("problem_type", "options", "cause"),
    [
        ("regression", {"threshold": 0.3}, "decide between two classes"),
        ("binary", {"threshold": 0.3, "error_costs": [1, 2]}, "Give only one of them"),
        ("binary", {"threshold": 1.5}, "threshold cannot be"),
        ("binary", {"error_costs": "five"}, "as in 1,5"),
        ("binary", {"error_costs": [1]}, "error_costs cannot be"),
        ("regression", {"quantiles": "10,90"}, "quantiles cannot be"),
        ("regression", {"quantiles": [0.2], "metric": "rmse"}, "its own objective and metric"),
        ("regression", {"quantiles": [0.2], "params": {"boosting": "rf"}}, "do not work with"),
        ("multiclass", {"offset": "a"}, "works for regression and binary"),
        ("regression", {"offset": "b"}, "no usable value in 'b'"),
        ("regression", {"offset": "colour"}, "does not hold numbers"),
        ("regression", {"offset": "y"}, "a column of its own"),
        ("regression", {"exposure": "a"}, "is below 0"),
        (
            "regression",
            {"exposure": "size", "objective": "huber"},
            "needs an objective with a log link",
        ),
        ("regression", {"max_latency": "1us"}, "even with the smallest model"),
        ("regression", {"text": "colour", "categorical": "colour"}, "cannot be in both"),
    ],
)
def test_invalid_options_are_rejected_with_the_cause(problem_type, options, cause):
    with pytest.raises(InputError, match=cause):
        prepare_test_job(
            make_frame(problem_type, 100).assign(size=np.arange(100) % 3 + 1), **options
        )


def test_start_from_inherits_options_but_not_custom_code(tmp_path):
    options = {
        "drop": "c",
        "error_costs": "1,3",
        "validation": {"folds": 3},
        "metric": compute_error_cost,
    }
    model_directory = tune_in_process(tmp_path, make_frame(), **options)[2].save(tmp_path / "model")
    spec = prepare_test_job(
        make_frame(seed=1), None, start_from=model_directory, error_costs=[1, 9]
    ).spec
    assert spec.dataset.feature_names == ["a", "b", "colour"] and spec.dataset.split_count == 3
    assert (spec.problem.error_costs, spec.problem.metric) == ([1, 9], "binary_logloss")
    other_frame = make_frame().rename(columns={"y": "z"})
    assert (
        "c"
        in prepare_test_job(other_frame, "z", start_from=model_directory).spec.dataset.feature_names
    )
