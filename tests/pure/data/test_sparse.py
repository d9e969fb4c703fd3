"""A sparse table stays sparse, and yields the same model as its dense equivalent."""

import numpy as np
import pytest
from helpers import load_exported_script, prepare_test_job, run_training_script, tune_in_process
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from distopt import InputError
from distopt.data import limits
from distopt.data.arrays import DatasetArrays
from distopt.data.source import ReadOptions
from distopt.export.model import IMPORTANCE_BATCH_ROW_COUNT


@pytest.fixture(autouse=True)
def lower_sparse_threshold(monkeypatch):
    monkeypatch.setattr("distopt.data.sparse.BATCH_CELLS", 5_000)


def make_sparse_table(row_count=600, column_count=40, class_count=2):
    rng = np.random.default_rng(0)
    matrix = sparse.random(row_count, column_count, 0.2, "csr", np.float32, rng)
    matrix.data = np.ceil(matrix.data * 64)
    signal = matrix[:, :8] @ rng.normal(size=8) + rng.normal(size=row_count)
    return matrix, np.argsort(np.argsort(signal)) * class_count // row_count


@pytest.mark.parametrize("sparse_format", [sparse.csr_matrix, sparse.csc_array, sparse.dok_array])
def test_sparse_dataset_matches_dense_dataset(sparse_format, tmp_path):
    matrix, labels = make_sparse_table()
    rows = np.r_[0:500, 0:200]  # with duplicates
    labels = np.where(rows % 50, labels[rows], np.nan)
    options = {"drop": ["3"], "test": (matrix[480:], make_sparse_table()[1][480:])}
    sparse_table, dense_table = (
        prepare_test_job(x, labels, **options).table
        for x in (sparse_format(matrix[rows]), matrix[rows].toarray())
    )
    sparse_table.arrays.save(tmp_path / "features", tmp_path / "rest")
    loaded = DatasetArrays.load(tmp_path / "features", tmp_path / "rest")
    for part in ("train", "test"):
        actual, expected = (
            getattr(arrays, part).features for arrays in (loaded, dense_table.arrays)
        )
        np.testing.assert_array_equal(actual.toarray(), expected, strict=True)
    assert (sparse_table.metadata.digests, sparse_table.notes) == (
        dense_table.metadata.digests,
        dense_table.notes,
    )
    assert sparse_table.schema.feature_names == dense_table.schema.feature_names


@pytest.mark.parametrize(("classes", "ensemble"), [(2, False), (3, True)])
def test_model_outputs_match_for_sparse_and_dense_input(classes, ensemble, tmp_path):
    matrix, labels = make_sparse_table(class_count=classes)
    _, _, model = tune_in_process(tmp_path, matrix, target=labels, trials=3, ensemble=ensemble)
    expected = model.predict_proba(matrix.toarray())
    assert model.schema.is_sparse and not model.schema.derived
    assert (expected.argmax(1) == labels).mean() > 0.7
    assert (model.predict_proba(matrix) == expected).all()
    assert (model.encode(matrix) != matrix).nnz == 0
    assert model.explain(matrix).equals(model.explain(matrix.toarray()))
    first_batch = matrix[:IMPORTANCE_BATCH_ROW_COUNT]  # later batches depend on elapsed time
    assert model.importance(first_batch) == model.importance(first_batch.toarray())
    predicted = load_exported_script(model, tmp_path, "predict.py")["predict"](matrix)
    assert (predicted.to_numpy()[:, 1:] == expected).all()
    with pytest.raises(InputError, match="lacks the columns '39'"):
        model.predict(matrix[:, :-1])


def test_libsvm_search_predict_and_retrain(tmp_path):
    matrix, labels = make_sparse_table(class_count=3)
    path, narrow = tmp_path / "t.svm", tmp_path / "narrow.svm"
    dump_svmlight_file(matrix, labels, str(path), query_id=np.arange(600) // 10)
    dump_svmlight_file(matrix[:, :30], labels, str(narrow))
    _, _, model = tune_in_process(tmp_path, path, target=None)
    assert (model.schema.is_sparse, model.schema.task) == (True, "ranking")
    expected = model.booster.predict(matrix)
    assert (model.predict(path) == expected).all()
    assert (run_training_script(model.save(tmp_path / "model")).predict(matrix) == expected).all()
    assert (model.retrain(path).predict(path) == expected).all()
    padded = np.pad(matrix[:, :30].toarray(), [(0, 0), (0, 10)])
    assert (model.predict(narrow) == model.booster.predict(padded)).all()
    for passthrough_name in ("label", "f2"):
        first = next(model.predict_batches(path, ReadOptions(), [passthrough_name], []))
        assert first.column_names == [passthrough_name, "prediction"]
        assert first["prediction"].to_pylist() == expected[: len(first)].tolist()


def test_sample_of_sparse_table_matches_source_rows():
    matrix, labels = make_sparse_table()
    arrays = prepare_test_job(matrix, labels, sample=200).table.arrays
    assert arrays.train.features.shape == (200, 40)
    assert (arrays.train.features != matrix[arrays.source_row_indices]).nnz == 0


def test_categorical_option_densifies_within_memory_limit(monkeypatch):
    matrix, labels = make_sparse_table()
    assert prepare_test_job(
        matrix, labels, categorical=["2"]
    ).table.metadata.categorical_indices == [2]
    monkeypatch.setattr(limits, "get_usable_memory_bytes", lambda: 200_000)
    with pytest.raises(InputError, match="too large to be made dense"):
        prepare_test_job(matrix, labels, categorical=["2"])


def test_libsvm_column_index_above_limit_is_rejected(tmp_path):
    (tmp_path / "t.svm").write_text("1 1:1 2000000000:1\n" * 30)
    with pytest.raises(InputError, match="100,001 columns"):
        prepare_test_job(tmp_path / "t.svm", None)
