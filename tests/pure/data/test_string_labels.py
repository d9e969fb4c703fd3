"""String labels of a typed table are preserved, and a missing-value marker can be a class."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import make_frame, prepare_test_job, tune_in_process

LABEL_POOL = ["100", "200", "410", "007", "1.0", "1", "NA", "None", "null", "?", "nan", "true"]
LABEL_POOL += ["True", "yes", "Yes", " >50K", ">50K", "2024-01-01", "-", "1,5"]


def write_parquet(frame, directory):
    frame.to_parquet(directory / "table.parquet")
    return directory / "table.parquet"


CONVERTERS = {
    "pandas": lambda frame, _: frame,
    "object": lambda frame, _: frame.astype({"y": object}),
    "categorical": lambda frame, _: frame.astype({"y": "category"}),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "arrow": lambda frame, _: pa.Table.from_pandas(frame),
    "parquet": write_parquet,
}


def decode_labels(table):
    return [table.schema.target.categories[int(code)] for code in table.arrays.train.labels]


@pytest.mark.parametrize("form", CONVERTERS)
def test_typed_string_labels_are_preserved(form, tmp_path):
    rng = np.random.default_rng(len(form))
    label_sets = [rng.choice(LABEL_POOL, count, replace=False) for count in (2, 3, 20)]
    for classes in (["100", "200", "410"], list(map(str, range(200, 215))), *label_sets):
        frame = make_frame(row_count=200).assign(y=rng.choice(classes, 200))
        table = prepare_test_job(CONVERTERS[form](frame, tmp_path)).table
        assert decode_labels(table) == frame["y"].tolist()


@pytest.mark.parametrize("classes", [["100", "200", "410"], ["NA", "None", " EU"]])
def test_predict_returns_original_string_labels(classes, tmp_path):
    frame, test = make_frame(row_count=300), make_frame(row_count=60, seed=1)
    for part in (frame, test):
        part["y"] = np.array(classes)[np.digitize(part["a"] + part["c"], [-0.5, 0.5])]
    job, _, model = tune_in_process(tmp_path, frame, trials=1, test=test)
    assert job.table.metadata.test_table_row_count == len(test)
    assert np.mean(model.predict(test) == test["y"]) > 0.7


def test_high_cardinality_numeric_strings_are_regression_labels():
    frame = make_frame("regression", row_count=200)
    table = prepare_test_job(frame.astype({"y": str})).table
    assert table.schema.task == "regression"
    np.testing.assert_array_equal(table.arrays.train.labels, frame["y"])


def test_null_blank_and_na_labels_are_missing():
    frame = make_frame(row_count=100).assign(y=["a", "b"] * 48 + [None, "", " ", "?"])
    assert decode_labels(prepare_test_job(frame, na="?").table) == ["a", "b"] * 48


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (["None", "Mild", "Severe"], {}),
        (["NA", "EU", "AS"], {}),
        (["NA", "EMEA", "APAC"], {}),
        (["NA", "Europe", "Asia"], {"categorical": "y"}),
    ],
)
def test_csv_class_may_match_missing_value_marker(classes, options, tmp_path):
    make_frame(row_count=90).assign(y=classes * 30).to_csv(tmp_path / "table.csv", index=False)
    assert decode_labels(prepare_test_job(tmp_path / "table.csv", **options).table) == classes * 30


def test_csv_na_label_is_missing_with_note(tmp_path):
    frame = pd.DataFrame({"a": np.sin(np.arange(90)), "y": ["yes", "no", "NA"] * 30})
    frame.to_csv(tmp_path / "table.csv", index=False)
    table = prepare_test_job(tmp_path / "table.csv").table
    assert decode_labels(table) == ["yes", "no"] * 30
    assert "If that marker is a class, add --categorical 'y'" in " ".join(table.notes)
