"""Trials and refits, checked against plain LightGBM and scikit-learn."""

from types import SimpleNamespace

import lightgbm as lgb
import numpy as np
import pytest
from helpers import build_datasets, make_frame, prepare_test_job
from msgspec.structs import replace
from sklearn import metrics
from sklearn.datasets import load_breast_cancer

from distopt.data.arrays import TRAIN, VALID, Rows
from distopt.reporting import intervals
from distopt.runtime.model_text import merge_models
from distopt.scheduling.comparison import compare_scores
from distopt.scheduling.refit_configs import build_refit_config
from distopt.schemas import (
    CandidateId,
    Fidelity,
    RefitTask,
    TaskRecord,
    TrialTask,
    ValidationTask,
)
from distopt.search_space.configs import make_config
from distopt.training.cross_validation import run_trial
from distopt.training.fit import Fit
from distopt.training.refit import run_refit, run_validation
from distopt.training.thresholds import find_best_threshold


def prepare_datasets(problem_type="binary", **options):
    job = prepare_test_job(make_frame(problem_type), **options)
    return build_datasets(job), job.spec


def run_test_trial(datasets, values=(), split_count=3, **fields):
    config = make_config({"num_leaves": 6, **dict(values)}, datasets.problem)
    task = TrialTask(
        trial_number=1, fidelity=Fidelity(split_count=split_count), config=config, **fields
    )
    output = run_trial(datasets, task, lambda _: None)
    return TaskRecord(task=task, outcome=output.result, artifacts=output.artifacts)


def predict_fold_with_lightgbm(datasets, record, split_index):
    """Return a fold's labels, and its predictions from plain LightGBM."""
    rows, params = datasets.arrays.train, record.task.config.params
    train, valid = (
        datasets.arrays.splits.get_row_indices(split_index, role) for role in (TRAIN, VALID)
    )
    dataset = lgb.Dataset(rows.features, rows.labels, categorical_feature=[3], params=params)
    booster = lgb.train(
        {**params, "num_threads": 1}, dataset.subset(train), record.result.round_count
    )
    return rows.labels[valid], booster.predict(rows.features[valid])


@pytest.mark.parametrize(
    ("problem_type", "metric", "score"),
    [
        ("binary", "logloss", metrics.log_loss),
        ("binary", "auc", metrics.roc_auc_score),
        ("binary", "average_precision", metrics.average_precision_score),
        ("binary", "accuracy", lambda y, p: metrics.accuracy_score(y, p > 0.5)),
        ("binary", metrics.brier_score_loss, metrics.brier_score_loss),
        ("multiclass", "logloss", metrics.log_loss),
        ("multiclass", "f1", lambda y, p: metrics.f1_score(y, p.argmax(1), average="macro")),
        (
            "multiclass",
            "balanced_accuracy",
            lambda y, p: metrics.balanced_accuracy_score(y, p.argmax(1)),
        ),
        ("regression", "rmse", metrics.root_mean_squared_error),
        ("regression", "mae", metrics.mean_absolute_error),
        ("regression", "r2", metrics.r2_score),
        ("regression", metrics.explained_variance_score, metrics.explained_variance_score),
    ],
)
def test_trial_score_matches_plain_lightgbm_and_has_the_right_direction(
    problem_type, metric, score
):
    datasets, _ = prepare_datasets(problem_type, metric=metric)
    good, poor = (
        run_test_trial(datasets),
        run_test_trial(datasets, {"num_iterations": 1, "num_leaves": 2}),
    )
    expected = np.mean(
        [
            score(*predict_fold_with_lightgbm(datasets, good, split_index))
            for split_index in range(3)
        ]
    )
    assert datasets.problem.to_score(good.result.loss) == pytest.approx(expected, rel=1e-5)
    assert good.result.loss < poor.result.loss


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_tuned_threshold_is_optimal_and_used_in_the_score(metric):
    datasets, _ = prepare_datasets(metric=metric)
    record, score = run_test_trial(datasets), getattr(metrics, f"{metric}_score")
    folds = [predict_fold_with_lightgbm(datasets, record, index) for index in range(3)]
    threshold = record.result.threshold
    assert -record.result.loss == pytest.approx(
        np.mean([score(y, p > threshold) for y, p in folds])
    )
    y, p = folds[0]
    assert score(y, p > find_best_threshold(metric, p, Rows(p, y))) == pytest.approx(
        max(score(y, p >= c) for c in p)
    )


def test_max_bin_change_is_applied_despite_the_dataset_cache():
    datasets, _ = prepare_datasets()
    coarse, fine, repeated = (
        run_test_trial(datasets, {"max_bin": bins}).result.loss for bins in (3, 255, 3)
    )
    assert coarse == repeated != fine


def test_trial_is_pruned_at_the_first_fold_above_its_threshold():
    result = run_test_trial(
        prepare_datasets()[0], split_count=5, pruning_thresholds=[9, 0, 0, 0]
    ).result
    assert (result.state, len(result.fold_minima), result.fold_losses) == ("pruned", 2, [])


def test_early_stopping_does_not_stop_during_warmup():
    datasets, _ = prepare_datasets(patience=1)
    schedule = {"kind": "warmup", "horizon": 150, "start": 0.9}
    assert (
        run_test_trial(
            datasets, {"learning_rate": 0.5, "schedule": schedule}
        ).artifacts.round_numbers[-1]
        >= 150
    )


def test_timed_out_trial_is_scored_at_its_last_round(monkeypatch):
    timings = []  # one per round; the fake clock advances 1 s for each
    for module in ("cross_validation", "early_stopping"):
        monkeypatch.setattr(
            f"distopt.training.{module}.time", SimpleNamespace(monotonic=timings.__len__)
        )
    datasets, _ = prepare_datasets(patience=1000)
    config = make_config({"learning_rate": 0.01}, datasets.problem)
    task = TrialTask(
        trial_number=1,
        fidelity=Fidelity(split_count=1),
        config=config,
        time_limit_seconds=30,
    )
    assert run_trial(datasets, task, timings.append).result.round_count == len(timings) == 31


def test_dart_trains_for_all_rounds():
    assert (
        run_test_trial(
            prepare_datasets()[0], {"boosting": "dart", "num_iterations": 70}
        ).result.round_count
        == 70
    )


@pytest.mark.parametrize("kind", ["constant", "warmup", "cyclic", "plateau"])
@pytest.mark.parametrize("extra_trees", [False, True])
def test_plain_lightgbm_reproduces_the_refit_from_member_metadata(kind, extra_trees):
    datasets, spec = prepare_datasets("regression", params={"boost_from_average": False})
    values = {
        "schedule": {"kind": kind, "patience": 1} if kind == "plateau" else kind,
        "extra_trees": extra_trees,
        "bagging_fraction": 0.7,
        "feature_fraction": 0.8,
        "num_leaves": 12,
    }
    record = run_test_trial(datasets, values)
    datasets.thread_count = 2
    task = RefitTask(
        candidate_id=CandidateId("tuned"),
        trial_number=1,
        config=build_refit_config(record, spec, 0.08, np.inf),
    )
    output = run_refit(datasets, task, lambda _: None)

    (member,), rows = output.artifacts.model.members, datasets.arrays.train
    booster = lgb.Booster(model_str=output.blob.decode())
    tree_rates = [tree["shrinkage"] for tree in booster.dump_model()["tree_info"]]
    assert tree_rates == pytest.approx(member.learning_rates, rel=1e-5)
    assert np.mean(tree_rates) == pytest.approx(0.08, rel=0.25)
    assert (len(set(tree_rates)) == 1) == (kind == "constant")
    params_by_round = {"learning_rate": member.learning_rates, "extra_seed": member.extra_seeds}
    callback = lgb.reset_parameter(
        **{name: values for name, values in params_by_round.items() if values}
    )
    dataset = lgb.Dataset(rows.features, rows.labels, categorical_feature=[3])
    plain = lgb.train(
        {**member.params, "num_threads": 1}, dataset, len(tree_rates), callbacks=[callback]
    )
    np.testing.assert_array_equal(plain.predict(rows.features), booster.predict(rows.features))


@pytest.mark.parametrize("values", [{}, {"schedule": "cosine"}, {"boosting": "rf"}])
def test_validation_at_the_trial_round_count_reproduces_its_fold_losses(values):
    datasets, _ = prepare_datasets()
    trial = run_test_trial(datasets, values)
    refit_config = replace(trial.task.config, max_rounds=trial.result.round_count)
    task = ValidationTask(
        candidate_id=CandidateId("tuned"), trial_number=1, config=refit_config, split_count=3
    )
    result = run_validation(datasets, task, lambda _: None).result
    assert [score.loss for score in result.scores] == pytest.approx(trial.result.fold_losses)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "binary"},
        {"objective": "multiclass", "num_class": 2},
        {"objective": "poisson"},
        {"linear_tree": True},
    ],
)
def test_merged_model_is_the_weighted_sum_of_raw_scores(params):
    rng = np.random.default_rng(0)
    x, y = rng.random((200, 3)), rng.integers(2, size=200)
    params = {**params, "verbosity": -1, "num_threads": 1}
    boosters = [lgb.train({**params, "num_leaves": n}, lgb.Dataset(x, y), n) for n in (3, 9)]
    merged = lgb.Booster(
        model_str=merge_models([b.model_to_string() for b in boosters], [0.3, 0.7])
    )
    first, second = (booster.predict(x, raw_score=True) for booster in boosters)
    np.testing.assert_allclose(
        merged.predict(x, raw_score=True), 0.3 * first + 0.7 * second, atol=1e-12
    )


def test_gain_interval_has_nominal_coverage_when_there_is_no_gain():
    datasets, _ = prepare_datasets("regression")
    scorer = datasets.create_scorer(datasets.problem.params)
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(40):
        labels, first, second = rng.normal(size=(3, 200))
        scores = [
            [scorer.score_with_jackknife(x, Rows(labels, labels), None)] for x in (first, second)
        ]
        covered_count += (
            intervals.classify_interval(intervals.compute_gain_interval(compare_scores(*scores)))
            == "within noise"
        )
    assert 35 <= covered_count < 40


def test_round_count_minimizes_the_mean_loss_when_one_fold_keeps_improving():
    job = prepare_test_job(load_breast_cancer(as_frame=True).frame, "target")
    datasets = build_datasets(job)
    values = {"extra_trees": True, "num_leaves": 16, "min_sum_hessian_in_leaf": 1e-4}
    for seed in range(4):
        record = run_test_trial(datasets, {**values, "seed": seed}, split_count=5)
        assert record.result.loss <= min(record.artifacts.losses) + 1e-12


def test_refit_config_raises_the_rate_sublinearly_under_a_round_limit():
    datasets, spec = prepare_datasets()
    trial = run_test_trial(datasets, {"learning_rate": 0.12, "num_leaves": 2})
    round_count = trial.result.round_count
    unlimited, limited, truncated = (
        build_refit_config(trial, spec, 0.03, n * round_count) for n in (9, 2, 0.25)
    )
    assert (
        unlimited.learning_rate == 0.03
        and 4 * round_count <= unlimited.round_count <= 5 * round_count
    )
    assert 0.06 <= limited.learning_rate < 0.08 and limited.round_count <= 2 * round_count
    assert 0.12 < truncated.learning_rate < 0.2 and truncated.round_count == round_count // 4


@pytest.mark.parametrize("time_limit_seconds", [1e-9, 600])
def test_time_limited_refit_ends_at_its_best_round_and_scores_all_held_out_rows(time_limit_seconds):
    job = prepare_test_job(make_frame("regression", 2000), validation="holdout", test_fraction=0.1)
    arrays, config = job.table.arrays, replace(job.spec.baseline, max_rounds=5000)
    task = RefitTask(
        candidate_id=CandidateId("tuned"), trial_number=1, config=config, is_validated=True
    )
    task = replace(task, train_row_limit=500, time_limit_seconds=time_limit_seconds)
    output = run_refit(build_datasets(job), task, lambda _: None)
    result, model = output.result, lgb.Booster(model_str=output.blob.decode())
    errors = model.predict(arrays.train.features) - arrays.train.labels
    held_out_masks = (
        roles == VALID for roles in (arrays.splits.roles[0], arrays.splits.test_holdout)
    )
    scores = [np.sqrt(np.mean(errors[rows] ** 2)) for rows in held_out_masks]
    assert [result.loss, result.test_score.loss] == pytest.approx(scores)
    assert result.train_row_count == 500 and (result.late_gain > 0) == (result.round_count > 1)
    assert result.round_count == 1 if time_limit_seconds < 1 else 10 < result.round_count < 200

    # The trees equal those of a fit with a fixed round count.
    refit_config = replace(config, max_rounds=result.round_count)
    datasets = build_datasets(job)
    train, _ = datasets.get_split(refit_config, 0, 500)
    plain = Fit(datasets, refit_config, train, lambda _: None)
    plain.train_all_rounds()
    assert (
        plain.predict_raw_scores(arrays.train.features) == model.predict(arrays.train.features)
    ).all()
    assert output.artifacts.model.members[0].learning_rates == plain.tracker.rates
