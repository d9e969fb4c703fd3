"""Jobs as commit 4fa8c5a stored them still open, export and resume.

format_1.json.gz holds that commit's collections after five jobs on generated tables, with the
report and the predictions that it gave for each.
"""

import gzip
from pathlib import Path

import numpy as np
import pytest
from bson import json_util
from helpers import make_frame

import distopt

RECORDING_PATH = Path(__file__).with_name("format_1.json.gz")
RECORDING = json_util.loads(gzip.decompress(RECORDING_PATH.read_bytes()))
FINISHED_JOB_NAMES = ["timed", "ensemble", "threshold", "default"]
NEW_ROWS = make_frame(row_count=160, seed=1)[:10]


@pytest.fixture
def stored_cluster(cluster):
    for name, documents in RECORDING["collections"].items():
        cluster.db[name].insert_many(documents)
    cluster.db.job_ids.update_many({}, {"$unset": {"distopt": 1}})  # so that indexes are created
    return cluster


@pytest.mark.parametrize("name", FINISHED_JOB_NAMES)
def test_finished_job_has_the_recorded_report_and_predictions(stored_cluster, name, tmp_path):
    expected = RECORDING["expected"][name]
    with distopt.job(name, mongo=stored_cluster.address) as handle:
        report = json_util.loads(json_util.dumps(handle.report()))
        model = distopt.Model.load(handle.export(tmp_path / "model", out_of_fold=True))
        handle.export(tmp_path / "first", trial=1)
    for key in ("state", "trials", "best", "baseline", "final", "test"):
        assert report[key] == expected["report"][key]
    if report["final"]["shortened"]:  # the gain was its trial's, which the model may lack
        assert report["gain"] is None
    else:
        assert report["gain"]["value"] == pytest.approx(max(0, expected["report"]["gain"]["value"]))
    predicted = model.predict_proba(NEW_ROWS) if model.classes else model.predict(NEW_ROWS)
    np.testing.assert_array_equal(predicted, expected["predictions"])


def test_unfinished_job_keeps_its_trials_and_resumes_on_a_stock_worker(stored_cluster, tmp_path):
    before = RECORDING["expected"]["killed"]["report"]
    assert stored_cluster.run_json("report", "killed")["best"] == before["best"]
    job_id = stored_cluster.find_job_document(name="killed")["_id"]
    trials = stored_cluster.find_trial_documents(job=job_id)
    commands = {tuple(trial["misc"]["cmd"]) for trial in trials}
    assert commands == {("cpickled fn", b"cdistopt.worker.stock\nevaluate\n.")}
    stored_cluster.run("export", "killed", "--out", "model")
    stored_cluster.start_stock_worker("--no-subprocesses")
    after = stored_cluster.run_json("resume", "killed")
    assert (after["state"], sum(after["trials"].values())) == ("finished", 12)
    assert not after["model_score"]["of_trial"]


def test_finished_jobs_can_be_listed_and_extended(stored_cluster):
    assert len(stored_cluster.run_json("jobs")) == 5
    stored_cluster.start_worker()
    for name in FINISHED_JOB_NAMES:
        with distopt.job(name, mongo=stored_cluster.address, quiet=True) as handle:
            result = handle.resume(trials=1).wait()
        trials = RECORDING["expected"][name]["report"]["trials"]
        assert result.report["state"] == "finished" and not result.report["failures"]
        assert len(result.trials) == sum(trials.values()) + 1
