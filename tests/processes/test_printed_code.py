"""The code and the dict that a report prints give the delivered model, with no distopt."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from helpers import make_frame, run_without_distopt
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import distopt
from distopt.schedules import SCHEDULE_CLASSES

SMALL = {"trials": 3, "validation": 2, "quiet": True}
WEAK_DEFAULT = {"params": {"min_data_in_leaf": 2}}  # so that a tuned model is the one delivered


def predict_with_printed_script(result, directory, is_sparse):
    """Run the report's code in an empty directory, and predict for the training rows."""
    code = result.report["code"] + "\nout = predict(frame.sort_index()) if 'predict' in dir() else "
    rows = "matrix" if is_sparse else "frame.sort_index()"
    code += f"model.predict(features({rows}))\nimport numpy; numpy.save('out', out)"
    (empty := directory / "empty").mkdir()
    run_without_distopt(code, empty)
    return np.load(empty / "out.npy")


def assert_reproduced(result, path, directory, is_sparse=False):
    expected = result.predict_proba(path) if result.classes else result.predict(path)
    expected = expected[:, 1] if len(result.classes) == 2 else expected
    printed = predict_with_printed_script(result, directory, is_sparse)
    np.testing.assert_allclose(printed, expected, rtol=1e-6, atol=1e-9)


def write_csv(frame, directory, **options):
    frame.to_csv(directory / "t.csv", index=False, **options)
    return directory / "t.csv"


@pytest.mark.parametrize("ensemble", [False, True])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "ranking"])
def test_printed_script_reproduces_every_problem_type(cluster_address, tmp_path, task, ensemble):
    path, query = (
        write_csv(make_frame(task, seed=1), tmp_path),
        "search" if task == "ranking" else None,
    )
    options = SMALL | WEAK_DEFAULT | {"trials": 5, "query": query, "ensemble": ensemble}
    narrow_space = {
        "num_leaves": {"int": [5, 6]},
        "seed": {"int": [1, 999]},
    }  # so that an ensemble helps
    options |= {
        "space": narrow_space | {"bagging_fraction": {"float": [0.3, 0.4]}},
        "default_space": False,
    }
    result = distopt.tune(path, "y", mongo=cluster_address, **options)
    assert result.report["model_score"]["trial"] != 0
    assert result.report["params_are_final"] != ("members" in result.report["final"])
    assert ("members" in result.report["final"]) == ensemble
    assert_reproduced(result, path, tmp_path)


@pytest.mark.parametrize("kind", sorted(SCHEDULE_CLASSES.keys() - {"constant"}))
def test_printed_script_reproduces_every_schedule(cluster_address, tmp_path, kind):
    path = write_csv(make_frame("regression"), tmp_path)
    options = SMALL | WEAK_DEFAULT | {"trials": 1, "schedule": kind}
    result = distopt.tune(path, "y", mongo=cluster_address, **options)
    assert result.schedule["kind"] == kind and result.report["final"]["extra_seeds"]
    assert not result.report["params_are_final"] and result.report["params_score"]["trial"] == 1
    assert_reproduced(result, path, tmp_path)


def test_printed_script_reproduces_dates_weights_and_a_custom_objective(cluster_address, tmp_path):
    def compute_logistic_gradients(y_true, raw, weight):
        p = 1 / (1 + np.exp(-raw))
        return weight * (p - y_true), weight * p * (1 - p)

    frame = make_frame().rename(columns={"a": 'it\'s: "a"'}).assign(w=np.arange(500) % 3 + 1)
    moments = pd.Series(pd.date_range("2020", periods=500, freq="17h")).sample(500, random_state=0)
    frame.insert(1, "day", moments.dt.strftime("%d/%m/%Y %H:%M").array)
    frame.insert(0, "at", moments.dt.strftime("%H:%M").array)
    path = write_csv(frame, tmp_path, sep=";", decimal=",")
    options = SMALL | {"weight": "w", "positive": "no", "objective": compute_logistic_gradients}
    assert_reproduced(distopt.tune(path, "y", mongo=cluster_address, **options), path, tmp_path)


def test_printed_script_reproduces_free_text(cluster_address, tmp_path):
    frame, rng = make_frame(), np.random.default_rng(0)
    words = ["Ｆast", "slow,", "STRASSE", "straße", "it's", "東京", "a", *map(str, range(30))]
    notes = [" ".join(rng.choice(words, 8)) + " fine" * (y == "yes") for y in frame["y"]]
    frame.insert(1, "note", pd.Series(notes).where(rng.random(500) > 0.3))
    path = write_csv(frame, tmp_path)
    result = distopt.tune(path, "y", mongo=cluster_address, **SMALL | {"trials": 1})
    assert result.report["columns"][1]["kind"] == "text"
    assert_reproduced(result, path, tmp_path)


@pytest.mark.parametrize("width", [8, 11_000])
def test_printed_script_reads_dense_and_sparse_libsvm(cluster_address, tmp_path, width):
    frame, path = make_frame("ranking").sort_values("search").fillna(0), tmp_path / "t.svm"
    noise = sparse.random(500, width, density=2 / width, random_state=0)
    matrix = sparse.hstack([frame[["a", "b", "c"]].to_numpy(), noise], "csr")
    dump_svmlight_file(matrix, frame["y"], str(path), query_id=frame["search"].tolist())
    result = distopt.tune(
        path, "label", mongo=cluster_address, drop=["f1"], **SMALL | {"trials": 1}
    )
    assert_reproduced(result, path, tmp_path, is_sparse=width > 8)


def test_printed_script_drops_a_total_row(cluster_address, tmp_path):
    frame = make_frame("regression")
    path = write_csv(frame, tmp_path)
    path.write_text(f"{path.read_text()}Total,,,,{frame['y'].sum():.4f}\n")
    result = distopt.tune(path, "y", mongo=cluster_address, **SMALL)
    with pytest.warns(UserWarning, match="empty rows"):
        assert_reproduced(result, path, tmp_path)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "ranking"])
def test_best_params_reproduce_the_model_in_lightgbm_estimators(cluster_address, task):
    frame = make_frame(task).astype({"colour": "category"})
    frame = frame.sort_values("search") if task == "ranking" else frame
    query = "search" if task == "ranking" else None
    result = distopt.tune(frame, "y", mongo=cluster_address, query=query, **SMALL, **WEAK_DEFAULT)
    if query:  # the job shuffles the rows of each query
        seed = result._model.schema.source["query_shuffle_seed"]
        tie_breakers = np.random.default_rng(seed).random(len(frame))
        frame = frame.iloc[np.lexsort((tie_breakers, frame[query]))]
    params, features = result.best_params, frame[["a", "b", "c", "colour"]]
    assert params == result.report["params"] and result.report["params_are_final"]
    assert not params.keys() & {"verbosity", "deterministic", "force_col_wise", "metric"}

    estimator = {"regression": lgb.LGBMRegressor, "ranking": lgb.LGBMRanker}
    fitted = estimator.get(task, lgb.LGBMClassifier)(**params, verbose=-1, n_jobs=1)
    fitted.fit(features, frame["y"], **{"group": frame.groupby(query).size()} if query else {})
    method = "predict_proba" if result.classes else "predict"
    np.testing.assert_allclose(getattr(fitted, method)(features), getattr(result, method)(frame))
