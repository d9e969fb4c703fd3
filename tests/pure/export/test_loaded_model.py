"""`Model.load`: predictions of a loaded model, and errors for a damaged directory."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_frame

from distopt import InputError, Model

NAMES = {"a": "größe [cm]", "b": "a, b", "c": "a: b"}


def make_table(**options):
    frame = make_frame("multiclass", **options).rename(columns=NAMES)
    return frame.assign(zone=np.arange(len(frame)) % 4, y=frame["y"].replace("top", "=top()"))


@pytest.fixture(scope="module")
def model_directory(fit, tmp_path_factory):
    return fit(make_table(), categorical="zone").save(tmp_path_factory.mktemp("saved") / "model")


def test_predict_matches_columns_by_name_and_applies_the_schema(model_directory):
    model, frame = Model.load(model_directory), make_table(row_count=50, seed=1)
    reformatted = frame.assign(
        zone=frame["zone"].map("{:.1f}".format), colour=frame["colour"].str.upper(), extra=1
    )
    np.testing.assert_array_equal(
        model.predict_proba(reformatted.iloc[:, ::-1]), model.predict_proba(frame)
    )
    assert set(model.predict(frame)) == {"low", "mid", "=top()"}


def test_predict_names_missing_and_invalid_columns(model_directory):
    model, frame = Model.load(model_directory), make_table(row_count=50)
    with pytest.raises(InputError, match="'a, b', 'zone'"):
        model.predict(frame.drop(columns=["zone", "a, b"]))
    with pytest.raises(InputError, match=r"held numbers in training.*'tall'"):
        model.predict(frame.assign(**{"größe [cm]": "tall"}))
    with pytest.warns(UserWarning, match=r"50 rows of 'colour'.*'mauve'"):
        model.predict(frame.assign(colour="mauve"))


def test_predict_proba_normalizes_multiclassova(fit):
    frame = make_table()
    model = fit(frame, {"objective": "multiclassova", "is_unbalance": True})
    unnormalized = model.booster.predict(frame.drop(columns="y").astype({"colour": "category"}))
    assert not np.allclose(unnormalized.sum(axis=1), 1)
    np.testing.assert_allclose(
        model.predict_proba(frame), unnormalized / unnormalized.sum(axis=1)[:, None]
    )


def test_predict_averages_a_random_forest(fit):
    frame = make_frame("regression").drop(columns="colour")
    model = fit(frame, {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6})
    trees = [model.booster.predict(frame.iloc[:, :3], tree, 1) for tree in range(5)]
    np.testing.assert_allclose(model.predict(frame), np.mean(trees, axis=0))


def test_load_reads_format_1():
    test_directory = Path(__file__).parent
    expected = pd.read_csv(test_directory / "format_1.csv")["expected"]
    actual = Model.load(test_directory / "format_1").predict_proba(test_directory / "format_1.csv")[
        :, 1
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["model.txt", "schema.json", "params.json"])
@pytest.mark.parametrize("damage", ["truncated", "removed"])
def test_load_rejects_a_damaged_directory(model_directory, tmp_path, name, damage):
    path = shutil.copytree(model_directory, tmp_path / "copy") / name
    if damage == "removed":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(InputError, match="Write it again with distopt export"):
        Model.load(path.parent)


def test_load_accepts_crlf_line_endings(model_directory, tmp_path):
    for path in shutil.copytree(model_directory, tmp_path / "copy").rglob("*.*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    copied = pickle.loads(pickle.dumps(Model.load(tmp_path / "copy")))
    np.testing.assert_array_equal(
        copied.predict(make_table()), Model.load(model_directory).predict(make_table())
    )


def test_save_refuses_a_directory_with_other_files(model_directory, tmp_path):
    model = Model.load(model_directory)
    model.save(model.save(tmp_path / "m"))
    (tmp_path / "m/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        model.save(tmp_path / "m")
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
