"""A job's result does not depend on the units of its weights or target, or on a target offset."""

import json
from functools import cache

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_datasets,
    make_frame,
    prepare_test_job,
    run_training_script,
    tune_in_process,
)

from distopt.export.manifest import serialize_manifest
from distopt.reporting.scaling import describe_scaling
from distopt.runtime.documents import parse_manifest
from distopt.runtime.refit import refit_members
from distopt.runtime.scaling import fit_custom_objective_scaling
from distopt.scheduling.incumbent import find_incumbent
from distopt.search_space.configs import make_config
from distopt.search_space.units import scale_sampled_params
from distopt.training.refit import predict_member_raw_scores
from distopt.training.user_code import build_objective_source

TRAIN_ROW_COUNT = 400
FEATURES = ["a", "b"]
TIMESTAMP = 1.8e9
IDENTITY_OBJECTIVES = ["regression", "regression_l1", "huber", "fair", "quantile"]


@cache
def create_table():
    """Return a table with a positive target `y`, a `baseline` that explains some of it, and `w`."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-1, 1, (700, 2)), columns=FEATURES)
    table["w"] = rng.uniform(0.5, 1.5, len(table))
    table["baseline"] = rng.uniform(0.8, 1.25, len(table))
    signal = table["a"] + 0.5 * table["b"] + rng.normal(0, 0.15, len(table))
    return table.assign(y=2 * table["baseline"] * np.exp(signal))


def run_search(directory, table, **options):
    """Return the job, history and model of a search on the first rows, tested on the rest."""
    directory.mkdir()
    train, test = table[:TRAIN_ROW_COUNT], table[TRAIN_ROW_COUNT:]
    job, history, model = tune_in_process(directory, train, test=test, features=FEATURES, **options)
    attach_objective_source(job, model)
    return job, history, model


def attach_objective_source(job, model):
    if job.functions.objective:
        model.objective_source = build_objective_source(job.functions.objective)


def measure_error(directory, scale=1.0, shift=0.0, **options):
    """Return the test MAE, in the original units, of a search on `y * scale + shift`."""
    original = create_table()
    table = original.assign(y=original["y"] * scale + shift)
    if "offset" in options:
        table["baseline"] = original["baseline"] * scale + shift
    _, _, model = run_search(directory, table, **options)
    test = table[TRAIN_ROW_COUNT:]
    predictions = model.predict(test)
    retrained = model.retrain(table[:TRAIN_ROW_COUNT], trust_code=True).predict(test)
    np.testing.assert_allclose((retrained - predictions) / scale, 0, atol=1e-5)
    return np.abs(predictions - test["y"]).mean() / scale


def compute_squared_error(y_true, y_pred):
    return y_pred - y_true, np.ones(len(y_true))


def compute_relative_error(y_true, y_pred):
    return (y_pred - y_true) / y_true**2, 1 / y_true**2


def compute_softmax_loss(y_true, y_pred):
    probabilities = np.exp(y_pred - np.logaddexp.reduce(y_pred, axis=1, keepdims=True))
    indicators = y_true[:, None] == np.arange(y_pred.shape[1])
    return probabilities - indicators, 2 * probabilities * (1 - probabilities)


@pytest.mark.parametrize(
    "options",
    [
        *({"objective": name} for name in IDENTITY_OBJECTIVES),
        {"objective": compute_squared_error},
        {"quantiles": [0.1, 0.5, 0.9]},
        {"offset": "baseline"},
        {"objective": "regression", "params": {"boosting": "rf"}},
    ],
    ids=lambda options: "-".join(getattr(v, "__name__", str(v)) for v in options.values()),
)
def test_target_scale_and_shift_do_not_change_the_error(tmp_path, options):
    expected = measure_error(tmp_path / "original", **options)
    for scale, shift in [(3e5, 0), (1e-20, 0), (10, TIMESTAMP)]:
        error = measure_error(tmp_path / str(scale), scale, shift, **options)
        assert error == pytest.approx(expected, rel=0.1), (scale, shift)


@pytest.mark.parametrize(
    "options",
    [
        *({"objective": name} for name in ("poisson", "tweedie", "gamma", "mape")),
        {"objective": compute_relative_error},
        {"exposure": "baseline"},
    ],
    ids=lambda options: "-".join(getattr(v, "__name__", str(v)) for v in options.values()),
)
def test_target_scale_does_not_change_the_error_of_relative_losses(tmp_path, options):
    expected = measure_error(tmp_path / "original", **options)
    for scale in (1e-6, 3e5, 1e9):
        error = measure_error(tmp_path / str(scale), scale, **options)
        assert error == pytest.approx(expected, rel=0.1), scale


@pytest.mark.parametrize("problem_type", ["binary", "multiclass", "regression", "ranking"])
def test_weight_scale_does_not_change_the_test_score(tmp_path, problem_type):
    table = make_frame(problem_type, row_count=700)
    weights = create_table()["w"] / create_table()["w"][:TRAIN_ROW_COUNT].mean()
    options = {"query": "search"} if problem_type == "ranking" else {}
    losses = []
    for scale in (1, 1 / TRAIN_ROW_COUNT, 1e-12, 1e12):
        scaled = table.assign(w=weights * scale)
        _, history, model = run_search(tmp_path / str(scale), scaled, weight="w", **options)
        losses.append(find_incumbent(history).test_score.loss)
    assert losses == pytest.approx([losses[0]] * len(losses), rel=0.01)

    retrained = model.retrain(table.assign(w=weights * 1e-7)[:TRAIN_ROW_COUNT])
    assert serialize_manifest(retrained.manifest)["scaling"] == {
        "weight_divisor": pytest.approx(1e-7)
    }
    matrix = model.encode(table)
    assert retrained.booster.predict(matrix) == pytest.approx(
        model.booster.predict(matrix), abs=0.01
    )


@pytest.mark.parametrize(
    "options",
    [{"objective": "huber"}, {"quantiles": [0.2, 0.5]}, {"exposure": "baseline"}],
    ids=["huber", "quantiles", "exposure"],
)
def test_retraining_in_other_units_scales_the_predictions(tmp_path, options):
    table = create_table()
    _, _, model = run_search(tmp_path / "job", table, **options)
    expected = model.predict(table)
    for scale in (1e-6, 1e5):
        retrained = model.retrain(table.assign(y=table["y"] * scale)[:TRAIN_ROW_COUNT])
        assert np.abs(retrained.predict(table) / scale - expected).mean() < 0.05 * expected.std()


def test_scores_of_a_large_target_use_exact_labels(tmp_path):
    table = create_table().assign(y=create_table()["y"] * 10 + TIMESTAMP)
    train, valid, test = table[:300], table[300:500], table[500:]
    options = {"valid": valid, "test": test, "features": FEATURES, "validation": None}
    job, history, model = tune_in_process(tmp_path, train, **options)
    candidate = find_incumbent(history)

    def compute_rmse(predictions, rows):
        return np.sqrt(np.mean((predictions - rows["y"]) ** 2))

    booster = lgb.Booster(model_file=model.save(tmp_path / "model") / "model.txt")
    test_rmse = compute_rmse(booster.predict(test[FEATURES].to_numpy()), test)
    assert candidate.test_score.loss == pytest.approx(test_rmse, rel=1e-4)
    assert test_rmse < 0.4 * test["y"].std()
    out_of_fold = predict_member_raw_scores(
        build_datasets(job), candidate.model.artifacts.model.members[0], 0
    )
    assert candidate.scores[0].loss == pytest.approx(compute_rmse(out_of_fold, valid), rel=1e-4)
    assert history.best_trial.result.loss < 0.4 * valid["y"].std()


@pytest.mark.parametrize(
    ("scale", "shift", "objective"),
    [(10, TIMESTAMP, "regression"), (1e-6, 0, "poisson"), (10, TIMESTAMP, compute_squared_error)],
)
def test_train_script_reproduces_a_scaled_ensemble(tmp_path, scale, shift, objective):
    original = create_table()
    table = original.assign(y=original["y"] * scale + shift, w=original["w"] * 1e-5)
    table[:TRAIN_ROW_COUNT].to_parquet(path := tmp_path / "train.parquet")
    options = {"objective": objective, "weight": "w", "features": FEATURES, "ensemble": True}
    job, _, model = tune_in_process(tmp_path, path, 6, **options)
    attach_objective_source(job, model)
    members = serialize_manifest(model.manifest).get(
        "members", [serialize_manifest(model.manifest)]
    )
    assert any(member.get("derived") for member in members)

    test = table[TRAIN_ROW_COUNT:]
    predictions = model.predict(test)
    assert np.abs(predictions - test["y"]).mean() < 0.3 * test["y"].std()
    booster = run_training_script(model.save(tmp_path / "model"))
    np.testing.assert_allclose(
        (booster.predict(model.encode(test)) - predictions) / scale, 0, atol=1e-5
    )


def test_params_alone_reproduce_the_model_of_an_unscaled_table(tmp_path):
    table = create_table().assign(y=create_table()["y"] * 3e5)
    train = table[:TRAIN_ROW_COUNT]
    for objective in ("huber", "tweedie", "mape"):
        _, _, model = run_search(tmp_path / objective, table, objective=objective, weight="w")
        assert serialize_manifest(model.manifest)["scaling"] == {}
        dataset = lgb.Dataset(train[FEATURES], train["y"], weight=train["w"])
        booster = lgb.train(
            serialize_manifest(model.manifest)["params"],
            dataset,
            serialize_manifest(model.manifest)["num_boost_round"],
        )
        assert booster.predict(table[FEATURES]) == pytest.approx(model.predict(table))


def test_parameters_from_the_user_are_not_rescaled():
    table = create_table().assign(y=create_table()["y"] * 3e5)
    assert (
        prepare_test_job(table, objective="huber", params={"alpha": 7}).spec.baseline.params[
            "alpha"
        ]
        == 7
    )

    problem = prepare_test_job(
        table, objective="poisson", space={"lambda_l2": {"float": [1, 2]}}
    ).spec.problem
    sampled = scale_sampled_params({"lambda_l2": 1.5, "cat_l2": 2}, problem)
    params = make_config(sampled, problem).params
    assert params["lambda_l2"] == 1.5
    assert params["cat_l2"] == pytest.approx(2 * table["y"].mean(), rel=0.01)


def test_report_line_and_params_json_record_the_scaling(tmp_path):
    table = create_table().assign(y=create_table()["y"] * 0.01, w=0.0025)
    job, _, model = run_search(tmp_path / "job", table, objective="mape", weight="w")
    stored = json.loads((model.save(tmp_path / "model") / "params.json").read_text())
    assert stored["scaling"] == {"weight_divisor": 0.0025, "target_divisor": 0.001}
    line = describe_scaling(job.spec.problem.get_scaling(stored["params"]), has_offsets=False)
    assert "divide the weights by 0.0025 and divide the target by 0.001." in line


def test_model_stored_without_scaling_is_refitted_on_unscaled_values():
    table = create_table()
    matrix, labels, weights = table[FEATURES].to_numpy(), table["y"] / 100, table["w"] / 100
    params = {"objective": "mape", "verbosity": -1}
    manifest = {"params": params, "num_boost_round": 5, "learning_rates": [0.1] * 5}
    manifest |= {"extra_seeds": None, "feature_name": FEATURES, "categorical_feature": []}
    text, _ = refit_members(
        parse_manifest(manifest), matrix, labels.to_numpy(), weights.to_numpy(), None, None, None, 1
    )
    expected = lgb.train(params, lgb.Dataset(matrix, labels, weight=weights), 5)
    assert lgb.Booster(model_str=text).predict(matrix) == pytest.approx(expected.predict(matrix))


SKEWED_LABELS = np.random.default_rng(0).lognormal(20, 1, 1001)
RARE_CLASS_LABELS = np.repeat([0.0, 1.0], [995, 5])


@pytest.mark.parametrize(
    ("labels", "compute_gradients", "expected"),
    [
        (SKEWED_LABELS, lambda y, raw_scores: raw_scores - y, SKEWED_LABELS.mean()),
        (SKEWED_LABELS, lambda y, raw_scores: np.sign(raw_scores - y), np.median(SKEWED_LABELS)),
        (SKEWED_LABELS, lambda y, raw_scores: np.exp(raw_scores) - y, np.log(SKEWED_LABELS.mean())),
        (
            RARE_CLASS_LABELS,
            lambda y, raw_scores: 1 / (1 + np.exp(-raw_scores)) - y,
            np.log(5 / 995),
        ),
        (RARE_CLASS_LABELS, lambda y, raw_scores: np.ones(len(y)), 0),
    ],
    ids=["squared", "absolute", "poisson", "logistic", "unbounded"],
)
def test_initial_score_is_the_best_constant(labels, compute_gradients, expected):
    def bind_objective(indices):
        return lambda raw_scores: (
            compute_gradients(labels[indices], raw_scores),
            np.ones(len(raw_scores)),
        )

    fields = fit_custom_objective_scaling(bind_objective, labels, None, {"objective": "regression"})
    assert fields.get("initial_scores", [0]) == pytest.approx([expected], rel=1e-3)


def test_custom_multiclass_objective_starts_from_the_class_frequencies(tmp_path):
    table = make_frame("multiclass", row_count=700)
    options = {"objective": compute_softmax_loss, "task": "multiclass"}
    job, history, model = run_search(tmp_path / "job", table, **options)
    odds = np.exp(serialize_manifest(model.manifest)["scaling"]["initial_scores"])
    labels = job.table.arrays.train.labels.astype(int)
    assert odds / odds.sum() == pytest.approx(np.bincount(labels) / len(labels), abs=1e-3)

    test = job.table.arrays.test
    probabilities = model.booster.predict(test.features)[
        np.arange(len(test)), test.labels.astype(int)
    ]
    assert find_incumbent(history).test_score.loss == pytest.approx(-np.log(probabilities).mean())
