"""Jobs and model directories that commit 97ecd60 stored still open, export, retrain and resume.

scripts/record_stored_format.py wrote format_2.json.xz with that commit's code.
"""

import json
import lzma
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bson import json_util

import distopt

RECORDING_PATH = Path(__file__).with_name("format_2.json.xz")
RECORDING = json_util.loads(lzma.decompress(RECORDING_PATH.read_bytes()))
TABLE = pd.DataFrame(RECORDING["table"])
FINISHED_JOB_NAMES = [name for name in RECORDING["expected"] if name != "killed"]
PRESERVED_REPORT_KEYS = [
    *("state", "trials", "best", "baseline", "params", "params_score", "params_are_final"),
    *("final", "model_score", "test", "gain", "diagnostics", "size", "features", "classes"),
]


@pytest.fixture
def stored_cluster(cluster):
    for name, documents in RECORDING["collections"].items():
        if documents:
            cluster.db[name].insert_many(documents)
    cluster.db.job_ids.update_many({}, {"$unset": {"distopt": 1}})  # so that indexes are created
    return cluster


def assert_contains(actual, expected):
    """Assert that `actual` equals `expected`, apart from keys that only `actual` has."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == pytest.approx(expected)


def assert_predicts_as_recorded(model, name, tolerance=0):
    expected = RECORDING["expected"][name]["predictions"]
    rows = TABLE[: len(expected)]
    actual = model.predict_proba(rows) if model.classes else model.predict(rows)
    np.testing.assert_allclose(actual, expected, rtol=tolerance)


def test_finished_jobs_have_the_recorded_reports_and_predictions(stored_cluster, tmp_path):
    for name in FINISHED_JOB_NAMES:
        expected = RECORDING["expected"][name]
        with distopt.job(name, mongo=stored_cluster.address) as handle:
            report = json.loads(json.dumps(handle.report()))
            trials = json.loads(handle.trials().to_json(orient="records"))
            model = distopt.Model.load(handle.export(tmp_path / name))
        assert_contains(report, {key: expected["report"][key] for key in PRESERVED_REPORT_KEYS})
        assert_contains(trials, expected["trials"])
        assert_predicts_as_recorded(model, name)


@pytest.mark.parametrize("name", FINISHED_JOB_NAMES)
def test_model_directory_predicts_saves_and_retrains_as_recorded(name, tmp_path):
    for file_name, text in RECORDING["expected"][name]["files"].items():
        (tmp_path / file_name).write_text(text, "utf-8")
    model = distopt.Model.load(tmp_path)
    assert_predicts_as_recorded(model, name)
    assert_predicts_as_recorded(distopt.Model.load(model.save(tmp_path)), name)
    retrained = model.retrain(TABLE, trust_code=True)
    assert retrained.booster.num_trees() == model.booster.num_trees()
    if name != "ranking":  # format 2 did not shuffle the rows within each query
        assert_predicts_as_recorded(retrained, name, tolerance=1e-6)


def test_unfinished_job_keeps_its_trials_and_resumes_on_a_stock_worker(stored_cluster):
    expected = RECORDING["expected"]["killed"]["report"]
    assert_contains(stored_cluster.run_json("report", "killed")["best"], expected["best"])
    stored_cluster.start_stock_worker("--no-subprocesses")
    report = stored_cluster.run_json("resume", "killed", "--trials", 3)
    assert report["state"] == "finished"
    assert sum(report["trials"].values()) == sum(expected["trials"].values()) + 3


def test_finished_jobs_can_be_listed_and_extended(stored_cluster):
    assert len(stored_cluster.run_json("jobs")) == len(RECORDING["expected"])
    stored_cluster.start_worker("--trust-code")
    for name in FINISHED_JOB_NAMES:
        if name.startswith("custom") and sys.version_info[:2] != (3, 14):
            continue  # pickled functions load only on the Python that pickled them
        with distopt.job(name, mongo=stored_cluster.address, quiet=True) as handle:
            result = handle.resume(trials=1).wait(trust_code=True)
        assert result.report["state"] == "finished" and not result.report["failures"]
        assert len(result.trials) == len(RECORDING["expected"][name]["trials"]) + 1
