"""Samples and sparse tables, through a real database and worker."""

import numpy as np
import pandas as pd
from helpers import make_frame
from scipy import sparse

import distopt
from distopt.api.estimators import DistoptClassifier

FAST_OPTIONS = {"trials": 1, "validation": 2, "params": {"num_iterations": 5}, "quiet": True}


def count_root_rows(model):
    return model.booster.trees_to_dataframe()["count"][0]


def test_search_uses_the_sample_and_retrain_uses_all_rows(cluster_address, tmp_path):
    frame = make_frame("regression", 3000)
    with distopt.submit(frame, "y", sample=400, mongo=cluster_address, **FAST_OPTIONS) as handle:
        handle.wait()
        model_directory = handle.export(tmp_path / "model", out_of_fold=True)
    out_of_fold = pd.read_csv(model_directory / "out_of_fold.csv")
    assert len(out_of_fold) == 400
    assert out_of_fold["actual"].tolist() == frame["y"][out_of_fold["row"]].tolist()
    model = distopt.Model.load(model_directory)
    sample_row_count = count_root_rows(model)
    full_row_count = count_root_rows(model.retrain(frame))
    assert sample_row_count <= 400
    assert full_row_count > 1400  # bagging may leave out half


def test_an_estimator_keeps_a_sparse_matrix_sparse(cluster_address):
    matrix = sparse.random(5000, 1100, 0.01, "lil", float, np.random.default_rng(0))
    labels = np.arange(5000) % 3 == 0
    matrix[:, 7] = labels[:, None]
    matrix = matrix.tocsr()
    estimator = DistoptClassifier(
        mongo=cluster_address,
        options={"keep": "7"},  # a copy of the target is otherwise refused
        **FAST_OPTIONS | {"params": {"num_iterations": 20}},
    )
    estimator.fit(matrix, labels)
    assert sparse.issparse(estimator.result_.encode(matrix))
    assert (estimator.predict(matrix) == labels).all()
    assert estimator.feature_importances_.argmax() == 7
