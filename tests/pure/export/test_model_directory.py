"""A model directory is written atomically, verified when read, and self-contained."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import make_frame, tune_in_process
from msgspec.structs import replace

from distopt import InputError, Model
from distopt.export.sources import read_runtime_sources

FRAME = make_frame("regression", 120)
FOREST = {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6}
FORK_PROGRAM = """
import os, runpy, signal, sys
import pandas as pd
frame = pd.read_csv("t.csv")
if sys.argv[1] == "script":
    load = lambda: runpy.run_path("model/predict.py")["predict"]
else:
    import distopt.export.model
    distopt.export.model.get_usable_cpu_count = lambda: 2
    load = lambda: distopt.Model.load("model").predict
predict = load()
expected = str(predict(frame))
if os.fork() == 0:
    signal.alarm(60)
    os._exit(not str(predict(frame)) == str(load()(frame)) == expected)
assert os.wait()[1] == 0 and str(predict(frame)) == expected
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    frame = FRAME.assign(start=FRAME["c"].abs())
    options = {"quantiles": [0.1, 0.9], "offset": "start"}
    return tune_in_process(
        tmp_path_factory.mktemp("job"), frame, trials=1, round_count=3, **options
    )[2]


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def assert_refused(directory, cause):
    with pytest.raises(InputError, match=cause):
        Model.load(directory)
    for name in ("predict.py", "train.py"):
        with pytest.raises(SystemExit, match=cause):
            runpy.run_path(str(directory / name), run_name="__main__")


def test_load_rejects_a_truncated_model_or_reordered_schema(model, tmp_path):
    directory = model.save(tmp_path / "model")
    (directory / "model.txt").write_text(model.text[: len(model.text) // 2])
    assert_refused(directory, "model.txt has changed")
    edit_json(model.save(directory) / "schema.json", lambda schema: schema["columns"].reverse())
    assert_refused(directory, "schema.json has changed")


def test_params_json_is_refused_without_any_one_key(model, tmp_path):
    path = model.save(tmp_path / "model") / "params.json"
    document = json.loads(path.read_text())
    for key in document:
        path.write_text(
            json.dumps({name: value for name, value in document.items() if name != key})
        )
        assert_refused(path.parent, f"params.json (lacks '{key}'|has changed)")


@pytest.mark.parametrize("key", ["threshold", "params", "quantiles", "intercept", "job_id"])
def test_params_json_with_no_checksum_is_refused_without_a_needed_key(model, key, tmp_path):
    path = model.save(tmp_path / "model") / "params.json"
    edit_json(path, lambda document: document["sha256"].pop("params.json"))
    Model.load(path.parent)
    edit_json(path, lambda document: document.pop(key))
    assert_refused(path.parent, f"params.json lacks '{key}'")


def test_params_json_lists_members_only_for_an_ensemble(model, tmp_path):
    (member,) = model.manifest.members
    ensemble = replace(model.manifest, members=[replace(member, weight=0.5)] * 2)
    for manifest, has_members_key in [(model.manifest, False), (ensemble, True)]:
        directory = Model(model.text, model.schema, manifest).save(tmp_path / "model")
        document = json.loads((directory / "params.json").read_text())
        assert ("members" in document) == has_members_key
        assert ("num_boost_round" in document) != has_members_key
        assert Model.load(directory).manifest == manifest


def test_save_does_not_write_to_the_parent_of_an_existing_directory(model, tmp_path):
    """That is all that a mount point, a working directory or a read-only parent allows."""
    (directory := tmp_path / "volume").mkdir()
    (directory / "lost+found").mkdir()
    os.utime(tmp_path, (0, 0))
    inode = directory.stat().st_ino
    model.save(model.save(directory))
    assert (directory.stat().st_ino, tmp_path.stat().st_mtime) == (inode, 0)
    assert Model.load(directory).text == model.text
    assert not list(directory.glob(".*"))


def test_save_rolls_back_a_failed_replacement(model, tmp_path, monkeypatch):
    directory, rename = model.save(tmp_path / "model"), Path.rename
    (directory / "model.onnx").write_text("earlier")
    before = {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}

    def fail_at_onnx(source, destination):
        if source.name == "model.onnx":
            raise OSError("injected")
        return rename(source, destination)

    monkeypatch.setattr(Path, "rename", fail_at_onnx)
    with pytest.raises(OSError, match="injected"):
        Model(model.text + "\n", model.schema, model.manifest).save(directory)
    assert {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")} == before


def test_save_replaces_a_format_1_directory(tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "model")
    (directory / "encoding.py").touch()
    Model.load(directory).save(directory)
    assert not (directory / "encoding.py").exists()
    predict = runpy.run_path(str(directory / "predict.py"))["write_predictions"]
    predict(table := Path(__file__).with_name("format_1.csv"), tmp_path / "out.csv")
    actual = np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1, usecols=2)
    np.testing.assert_allclose(actual, Model.load(directory).predict_proba(table)[:, 1])


def test_predict_script_imports_the_runtime_of_its_directory(fit, tmp_path):
    first, second = fit(FRAME).save(tmp_path / "a"), fit(FRAME).save(tmp_path / "b")
    for name, source in read_runtime_sources().items():
        assert (first / name).read_text() == source
        assert "'''" not in source, "the printed script quotes the source with them"
    with (second / "runtime/frames.py").open("a") as file:
        file.write("\nencode_inputs = lambda predictor, rows: 'edited'\n")
    encoders = [runpy.run_path(str(path / "predict.py"))["encode"] for path in (first, second)]
    assert encoders[0](FRAME).shape == (120, 4) and encoders[1](FRAME) == "edited"


@pytest.mark.parametrize("predictor", ["model", "script"])
def test_predict_works_after_fork(fit, predictor, tmp_path):
    fit(FRAME).save(tmp_path / "model")
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-c", FORK_PROGRAM, predictor]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_explain_sums_to_a_random_forest_prediction(fit, task):
    frame = make_frame(task, 120)
    model = fit(frame, FOREST)
    contributions = model.explain(frame)
    total = contributions.sum(axis=1)
    if task == "regression":
        np.testing.assert_allclose(total, model.predict(frame))
    elif task == "binary":
        np.testing.assert_allclose(1 / (1 + np.exp(-total)), model.predict_proba(frame)[:, 1])
    else:
        raw = [model.booster.predict(model.encode(frame), tree, 1, True) for tree in range(5)]
        np.testing.assert_allclose(total, np.mean(raw, axis=0).max(1))
    importance = model.importance(frame.head(50))
    assert importance["a"] == pytest.approx(contributions["contribution_a"].head(50).abs().mean())
