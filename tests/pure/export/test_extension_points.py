"""The one-module extensions of docs/architecture.md: a column encoder and a file reader."""

import shutil

import msgspec
import numpy as np
import pytest
from helpers import load_exported_script, make_frame, prepare_test_job, read_documented_example

from distopt.data import readers
from distopt.data.schema import Schema
from distopt.export import sources
from distopt.runtime import encoders
from distopt.runtime.encoders import ColumnEncoder

FRAME = make_frame("regression", row_count=40)


@pytest.fixture
def add_example_module(tmp_path, monkeypatch):
    monkeypatch.setattr(ColumnEncoder, "by_kind", dict(ColumnEncoder.by_kind))

    def add_example_module(package, name):
        directory = tmp_path / "added"
        directory.mkdir()
        (directory / f"{name}.py").write_text(
            read_documented_example(f"{package.__name__}.{name}"), "utf-8"
        )
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(directory)])

    return add_example_module


def test_added_encoder_is_used_in_training_prediction_and_model_directory(
    add_example_module, fit, tmp_path, monkeypatch
):
    add_example_module(encoders, "stars")
    encoders.load_modules()
    stars = np.arange(40) % 4 + 1
    frame = FRAME.assign(a=["*" * count for count in stars])
    model = fit(frame)
    assert model.schema.columns[0].kind == "stars"
    numeric_frame = FRAME.assign(a=stars)
    np.testing.assert_array_equal(model.predict(frame), fit(numeric_frame).predict(numeric_frame))

    runtime = shutil.copytree(sources.RUNTIME_DIRECTORY, tmp_path / "runtime")
    shutil.copy(tmp_path / "added/stars.py", runtime / "encoders")
    monkeypatch.setattr(sources, "RUNTIME_DIRECTORY", runtime)
    encoded = load_exported_script(model, tmp_path, "predict.py")["encode"](frame)
    np.testing.assert_array_equal(encoded[:, 0], stars)


def test_added_reader_is_discovered(add_example_module, tmp_path):
    add_example_module(readers, "toml")
    path = tmp_path / "t.toml"
    path.write_text(f"a = {FRAME['a'].tolist()}\ny = {FRAME['y'].tolist()}")
    np.testing.assert_array_equal(
        prepare_test_job(path).table.arrays.train.features[:, 0], FRAME["a"]
    )


def test_schema_keeps_the_keys_that_an_extension_stores():
    document = msgspec.to_builtins(prepare_test_job(FRAME).table.schema)
    document["source"]["table_name"] = "sales"
    document["columns"][0]["settings"] = {"symbol": "*"}
    document["derived"] = [{"kind": "clusters", "centers": [[0.5]]}]
    document["options"] = {"validation": {"folds": 3}}
    schema = msgspec.json.decode(msgspec.json.encode(document), type=Schema)
    assert msgspec.to_builtins(schema) == document
    assert msgspec.convert(document, Schema) == schema
