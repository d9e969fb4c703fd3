"""train.py rebuilds a model from the user's table, without distopt."""

import runpy
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import make_frame
from scipy.special import expit

from distopt.training.user_code import (
    Convention,
    Functions,
    build_objective_source,
    deserialize_functions,
)

# pandas calls python-calamine with a default that calamine has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells:DeprecationWarning")

FRAME = make_frame("regression", row_count=80).assign(
    day=pd.date_range("2024-01-01", periods=80), w=np.arange(80) % 4 + 0.5
)
LINES = FRAME.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y").splitlines()


@pytest.fixture
def run_train_script(tmp_path, monkeypatch):
    def run_train_script(model, table):
        directory = model.save(tmp_path / "model")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            for name in [name for name in sys.modules if name.startswith("distopt")]:
                patch.setitem(sys.modules, name, None)
            script = runpy.run_path(str(directory / "train.py"))
            return script["train"](table if hasattr(table, "columns") else script["read"](table))

    return run_train_script


def get_trees(booster):
    return booster.dump_model()["tree_info"]


def make_writer(lines):
    return lambda path: path.write_text("\n".join(lines) + "\n", "utf-8")


TABLES = {
    "german.csv": make_writer(
        ["Sales", "", LINES[0], "m;m;m;;EUR;;", *LINES[1:], "Total;;;;12,5;;"]
    ),
    "remarks.csv": make_writer([*LINES[:9], "see below", ";;;;;;", "", *LINES[9:], "Total;;;;1;;"]),
    "t.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2),
    "t.parquet": FRAME.set_axis(FRAME.index * 2).to_parquet,
    "t.parq": FRAME.to_parquet,
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("name", TABLES)
def test_train_script_reads_the_training_file_as_the_job_did(name, fit, run_train_script, tmp_path):
    TABLES[name](path := tmp_path / name)
    model = fit(path, weight="w")
    assert (
        get_trees(run_train_script(model, path))
        == get_trees(model.booster)
        == get_trees(fit(FRAME, weight="w").booster)
    )


SCALE = 2.0


def compute_residuals(y_true, y_pred):
    return SCALE * (expit(y_pred - y_true) - np.float32(0.5))


def compute_with_weight(y_true, y_pred, weight):
    return compute_residuals(y_true, y_pred) * weight, weight


def compute_with_sample_weight(y_true, y_pred, sample_weight=1.0):
    return compute_residuals(y_true, y_pred) * sample_weight, np.ones_like(y_pred) * sample_weight


@pytest.mark.parametrize("function", [compute_with_weight, compute_with_sample_weight])
def test_train_script_gives_a_custom_objective_its_weights_and_globals(
    function, fit, run_train_script
):
    def objective(predictions, data):
        return function(data.get_label().astype(float), predictions, data.get_weight())

    expected = fit(FRAME, {"objective": objective}, weight="w")
    source = build_objective_source(Convention(function, takes_dataset=False))
    model = replace(fit(FRAME, weight="w"), objective_source=source)
    assert get_trees(run_train_script(model, FRAME)) == get_trees(expected.booster)


def test_pack_serializes_a_ufunc_without_the_users_script(monkeypatch):
    first = next(iter(sys.modules))  # pickle looks through the modules in order
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules[first], "expit", expit, raising=False)
        packed = Functions(objective=Convention(expit, takes_dataset=False)).serialize()
    assert deserialize_functions(packed).objective.function is expit
