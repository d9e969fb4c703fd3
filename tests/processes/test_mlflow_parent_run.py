"""A job is logged as a child of the user's MLflow run, which is not modified."""

import json

from helpers import FAST_RUN_FLAGS

PROGRAM = """
import json, os
import distopt, mlflow

client = mlflow.MlflowClient()
job = distopt.job()
states = []

def log_and_record(parent_id):
    assert job.log_to_mlflow() and job.log_to_mlflow()
    parent = client.get_run(parent_id)
    runs = client.search_runs([parent.info.experiment_id], "tags.`distopt.job` = 'train'")
    models = client.search_logged_models([parent.info.experiment_id])
    states.append({
        "parent": [parent.info.run_name, parent.info.status, parent.data.params],
        "is_child": [run.data.tags["mlflow.parentRunId"] == parent_id for run in runs],
        "model_count": len(models),
    })

run_id = client.create_run(client.create_experiment("first"), run_name="parent").info.run_id
os.environ["MLFLOW_RUN_ID"] = run_id
log_and_record(run_id)
assert os.environ.pop("MLFLOW_RUN_ID") == run_id and mlflow.active_run() is None

with mlflow.start_run(experiment_id=client.create_experiment("second"), run_name="parent") as run:
    log_and_record(run.info.run_id)
    assert mlflow.active_run().info.run_id == run.info.run_id
assert not client.search_runs(["0"])
print(json.dumps(states))
"""


def test_job_is_logged_as_child_of_active_run(cluster, table, tmp_path):
    cluster.run("run", table, "--target", "y", "--trials", 1, "--workers", 1, *FAST_RUN_FLAGS)
    tracking_uri = f"sqlite:///{tmp_path}/mlflow.db"
    process = cluster.run("-c", PROGRAM, program="python", MLFLOW_TRACKING_URI=tracking_uri)
    expected = {"parent": ["parent", "RUNNING", {}], "is_child": [True], "model_count": 1}
    assert json.loads(process.out().splitlines()[-1]) == [expected, expected]
