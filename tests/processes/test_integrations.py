"""Models and jobs in ONNX, shap and MLflow, each checked by that tool itself."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import FAST_RUN_FLAGS, find_free_port, make_frame, tune_in_process

import distopt


def make_shop_frame(problem_type, seed):
    frame = make_frame(problem_type, 300, seed).assign(
        shop=[f"s{index * 7 % 40}" for index in range(300)]
    )
    frame["years"] = np.arange(300) % 4 / 4 + 0.25
    return frame.assign(y=np.exp(frame["y"] / 2)) if problem_type == "regression" else frame


@pytest.mark.parametrize(
    ("problem_type", "options"),
    [
        ("binary", {"threshold": 0.3, "params": {"sigmoid": 2}}),
        ("binary", {"objective": "cross_entropy", "params": {"boosting": "rf"}}),
        ("multiclass", {"ensemble": True, "trials": 7}),
        ("multiclass", {"objective": "multiclassova"}),
        ("regression", {"objective": "tweedie", "exposure": "years"}),
        ("regression", {"objective": "fair", "params": {"reg_sqrt": True}}),
        ("regression", {"quantiles": "0.2,0.5,0.8", "ensemble": True, "trials": 7}),
        ("ranking", {"query": "search"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Column .* is missing in 43 rows")
def test_onnx_predictions_match_model(problem_type, options, tmp_path):
    frame = make_shop_frame(problem_type, 0)
    _, _, model = tune_in_process(tmp_path, frame, round_count=10, **options)
    session = onnxruntime.InferenceSession(model.save(tmp_path / "m", onnx=True) / "model.onnx")
    new_rows = make_shop_frame(problem_type, 1).mask(
        lambda frame: np.outer(frame.index % 7 == 0, frame.columns != "years")
    )
    inputs = {"input": model.encode(new_rows), "offset": np.log(new_rows[["years"]].to_numpy())}
    feed = {node.name: inputs[node.name].astype("f4") for node in session.get_inputs()}
    outputs = session.run(None, feed)
    if model.classes:
        expected = model.predict_proba(new_rows)
        assert np.take(model.classes, outputs[0][:, 0]).tolist() == model.predict(new_rows).tolist()
    elif "quantiles" in options:
        expected = model.predict_quantiles(new_rows)
    else:
        expected = model.predict(new_rows)[:, None]
    np.testing.assert_allclose(outputs[-1], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"linear_tree": True}, "no linear trees"),
        ({"zero_as_missing": True}, "0 as missing"),
        ({}, "too few digits for 'a'"),
    ],
)
def test_unsupported_onnx_export_writes_nothing(params, cause, tmp_path):
    frame = make_frame("regression")
    if not params:
        frame["a"] += 1_700_000_000
    with pytest.raises(distopt.InputError, match=cause):
        tune_in_process(tmp_path, frame, params=params)[2].save(tmp_path / "m", onnx=True)
    assert not (tmp_path / "m").exists()


def test_shap_values_match_explain(cluster_address):
    import shap

    frame = make_frame("regression").assign(noise=np.arange(500) * 37 % 11, unused=1)
    X, y = frame.drop(columns="y"), frame["y"]
    estimator = distopt.DistoptRegressor(
        trials=2, mongo=cluster_address, options={"drop": "unused"}
    ).fit(X, y)
    values = shap.TreeExplainer(estimator.booster_).shap_values(estimator.result_.encode(X))
    np.testing.assert_allclose(values, estimator.result_.explain(X).iloc[:, :-1])
    expected_importances = np.abs(values).mean(0) / np.abs(values).mean(0).sum()
    np.testing.assert_allclose(
        estimator.feature_importances_, [*expected_importances, 0], atol=0.05
    )


def test_mlflow_logs_job_trials_and_pyfunc_model(cluster, table, tmp_path):
    environment = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}
    process = cluster.run(
        "run",
        table,
        "--target",
        "y",
        "--trials",
        2,
        *FAST_RUN_FLAGS,
        "--mlflow",
        "--out",
        "m",
        **environment,
    )
    uri = process.err().split("Logged to MLflow. The model is ")[1].split()[0]
    program = f"""
import sys; sys.modules["distopt"] = None
import mlflow, pandas
print(sorted(mlflow.search_runs()["tags.mlflow.runName"]))
print(mlflow.pyfunc.load_model({uri!r}).predict(pandas.read_csv("train.csv")).to_json(double_precision=15))
"""
    *_, names, predicted = (
        cluster.run("-c", program, program="python", **environment).out().splitlines()
    )
    assert names == str(["train", "trial 1", "trial 2"])
    expected = distopt.Model.load(tmp_path / "m").predict_proba(table)[:, 1]
    np.testing.assert_allclose(pd.DataFrame(json.loads(predicted))["probability_yes"], expected)


def test_unreachable_mlflow_server_does_not_lose_model(cluster, table, tmp_path):
    environment = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{find_free_port()}"}
    process = cluster.run(
        "run",
        table,
        "--target",
        "y",
        "--trials",
        1,
        *FAST_RUN_FLAGS,
        "--mlflow",
        "--out",
        "m",
        **environment,
    )
    assert "distopt report train --mlflow" in process.err() and (tmp_path / "m/model.txt").exists()


def test_compare_reports_incomparable_jobs(cluster_address):
    frame = make_frame(row_count=1500)
    common_options = {"mongo": cluster_address, "trials": 1, "quiet": True}
    jobs = {
        "all": (frame, {}),
        "without_feature": (frame, {"drop": "a"}),
        "auc": (frame, {"metric": "auc"}),
        "reseeded": (frame, {"seed": 1}),
        "fewer": (frame[:999], {}),
    }
    for name, (data, options) in jobs.items():
        distopt.tune(data, "y", name=name, validation=2, **common_options, **options)
    _, without_feature, *others = (
        row["against_first"] for row in distopt.compare(*jobs, mongo=cluster_address)
    )
    assert without_feature["verdict"] == "worse" and not any(
        other["comparable"] for other in others
    )
    for other, cause in zip(
        others, ("its metric is auc", "split otherwise", "other rows"), strict=True
    ):
        assert cause in other["reason"]
