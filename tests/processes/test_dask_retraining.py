"""Retraining on a real Dask cluster gives the model that one machine would."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import make_frame, tune_in_process, wait_until
from msgspec.structs import replace

from distopt import DistoptError, InputError, Model
from distopt.export import dask_retraining
from distopt.export.dask_exposure import describe_restriction

# With few values, a column has the same bins whichever worker's rows they are taken from.
DECIMALS_BY_COLUMN = dict.fromkeys("abc", 0)
# On several machines LightGBM draws other samples, and estimates a leaf's rows and the mean label.
DETERMINISTIC_PARAMS = {
    "bagging_fraction": 1.0,
    "feature_fraction": 1.0,
    "extra_trees": False,
    "num_leaves": 6,
}
DETERMINISTIC_PARAMS |= {"min_data_in_leaf": 1, "path_smooth": 0, "boost_from_average": False}
JOBS = {
    "weights": ("binary", {"weight": "years", "schedule": "cosine"}),
    "classes": ("multiclass", {}),
    "exposure": ("regression", {"exposure": "years"}),
}


def make_table(task, row_count=3000, seed=0):
    frame = make_frame(task, row_count, seed).round(DECIMALS_BY_COLUMN)
    frame[["a", "b", "c"]] = frame[["a", "b", "c"]].clip(-2, 2)
    frame["years"] = np.random.default_rng(seed).integers(1, 4, row_count)
    return frame.assign(y=np.exp(frame["y"] / 2).round()) if task == "regression" else frame


def fit_model(directory, task, **options):
    return tune_in_process(
        directory, make_table(task, 400), round_count=8, params=DETERMINISTIC_PARAMS, **options
    )[2]


def replace_member(model, **changes):
    (member,) = model.manifest.members
    manifest = replace(model.manifest, members=[replace(member, **changes)])
    return Model(model.text, model.schema, manifest)


def make_dask_options(client):
    return {"dask": client, "allow_open_ports": True}


def write_parquet(frame, path, **options):
    frame.to_parquet(path, row_group_size=1500, **options)
    return path


@pytest.fixture(scope="module")
def client():
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **addresses)
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit_model(tmp_path_factory.mktemp("job"), "regression", objective="poisson")


def assert_same_predictions(distributed, local, frame):
    inputs = local.encode(frame)
    np.testing.assert_array_equal(distributed.encode(frame), inputs)
    np.testing.assert_allclose(
        distributed.booster.predict(inputs), local.booster.predict(inputs), atol=1e-5
    )


@pytest.mark.parametrize("job", JOBS)
def test_dask_retrain_matches_local_retrain(job, client, tmp_path):
    task, options = JOBS[job]
    model, frame = fit_model(tmp_path, task, **options), make_table(task, seed=1)
    # Sorted, so that no two parts are alike.
    path = write_parquet(frame.sort_values("y"), tmp_path / "t.parquet")
    assert_same_predictions(
        model.retrain(path, **make_dask_options(client)), model.retrain(path), frame
    )


def test_dask_retrain_of_a_ranker_matches_local_retrain(client, tmp_path):
    """Each shuffles a query's rows in its own way, which has no effect on queries of two rows."""
    model = fit_model(tmp_path, "ranking", query="search")
    frame = make_table("ranking", seed=1).assign(search=np.arange(3000) // 2)
    path = write_parquet(frame.sort_values("y"), tmp_path / "t.parquet")
    distributed, local = model.retrain(path, **make_dask_options(client)), model.retrain(path)
    assert local.predict(frame).std() > 0.1
    assert_same_predictions(distributed, local, frame)


def test_dask_retrain_scales_targets_and_weights(client, tmp_path):
    def create_frame(row_count, seed):
        frame = make_table("regression", row_count, seed)
        return frame.assign(y=frame["y"] + 1.8e9, years=frame["years"] * 1e-6)

    params = DETERMINISTIC_PARAMS | {
        "lambda_l1": 0,
        "lambda_l2": 0,
        "min_sum_hessian_in_leaf": 1e-3,
    }
    options = {"task": "regression", "weight": "years", "params": params}
    model = tune_in_process(tmp_path, create_frame(400, 0), round_count=8, **options)[2]
    path = write_parquet(frame := create_frame(3000, 1), tmp_path / "t.parquet")
    distributed, local = (
        model.retrain(path, **make_dask_options(c)).predict(frame) for c in (client, None)
    )
    assert local.std() > 0.1
    np.testing.assert_allclose(distributed - 1.8e9, local - 1.8e9, atol=1e-3)


def test_dask_retrain_refuses_a_loopback_cluster_without_allow_open_ports(model, client, tmp_path):
    path = write_parquet(make_table("regression"), tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"listens only on 127\.0\.0\.1.*--allow-open-ports"):
        model.retrain(path, dask=client)


@pytest.mark.parametrize(
    ("listen_address", "external_addresses", "expected"),
    [
        ("tcp://0.0.0.0:9", ["10.0.0.1", "10.1.0.1"], None),
        ("tcp://10.0.0.1:9", ["10.0.0.1"], None),
        ("tcp://10.0.0.1:9", ["10.0.0.1", "10.1.0.1"], "listens only on 10.0.0.1"),
        ("tcp://127.0.0.1:9", [], "listens only on 127.0.0.1"),
        ("tcp://[::1]:9", ["10.0.0.1"], "listens only on ::1"),
        ("tls://0.0.0.0:9", ["10.0.0.1"], "accepts only tls connections"),
        ("inproc://10.0.0.1/7/1", ["10.0.0.1"], "accepts only inproc connections"),
    ],
)
def test_describe_restriction(listen_address, external_addresses, expected):
    assert describe_restriction(listen_address, ["127.0.0.1", *external_addresses]) == expected


def test_dask_retrain_follows_each_members_schedule(model, client, tmp_path):
    (member,) = model.manifest.members
    decaying_rates = np.linspace(0.3, 0.01, len(member.learning_rates)).tolist()
    members = [
        replace(member, weight=0.3),
        replace(member, weight=0.7, learning_rates=decaying_rates),
    ]
    ensemble = Model(model.text, model.schema, replace(model.manifest, members=members))
    (frame := make_table("regression", seed=1)).to_csv(path := tmp_path / "t.csv", index=False)
    assert_same_predictions(
        ensemble.retrain(path, **make_dask_options(client)), ensemble.retrain(path), frame
    )


def test_dask_retrain_keeps_quantile_coverage(client, tmp_path):
    model = tune_in_process(
        tmp_path, make_frame("regression"), round_count=30, quantiles=[0.2, 0.8]
    )[2]
    path = write_parquet(frame := make_frame("regression", 3000, 1), tmp_path / "t.parquet")
    distributed, local = (
        (
            frame[["y"]].to_numpy()
            < model.retrain(path, **make_dask_options(dask)).predict_quantiles(frame)
        ).mean(0)
        for dask in (client, None)
    )
    np.testing.assert_allclose(distributed, local, atol=0.02)


def test_retrain_command_learns_categories_from_a_partitioned_directory(
    model, client, local_cluster, tmp_path
):
    frame = make_table("regression", seed=1).replace({"blue": "mauve"})
    frame["y"] += 9 * (frame["colour"] == "mauve")
    unlabelled = frame[:50].assign(colour="grey", y=np.nan)
    path = write_parquet(
        pd.concat([frame, unlabelled]), tmp_path / "t", partition_cols=["colour"], index=False
    )
    address, local = client.scheduler.address, model.retrain(path)
    process = local_cluster.run(
        "retrain",
        model.save(tmp_path / "old"),
        "t",
        "--out",
        "new",
        "--dask",
        address,
        "--allow-open-ports",
    )
    assert "Left out 50 rows" in process.err() and "'mauve'" in local.notes[1]
    assert all(note in process.err() for note in local.notes[1:])
    assert_same_predictions(distributed := Model.load(tmp_path / "new"), local, frame)
    assert (
        distributed.schema.columns == local.schema.columns and "127.0.0.1" not in distributed.text
    )


def test_dask_retrain_rejects_invalid_input_and_frees_the_workers(model, client, tmp_path):
    frame = make_table("regression")
    one_bad = frame.assign(y=frame["y"].mask(frame.index == 7, -1))
    for data, message in [
        (frame, "path or URL"),
        (write_parquet(frame[:30], tmp_path / "few.parquet"), "too small"),
        (write_parquet(frame.assign(a="many"), tmp_path / "words.parquet"), "held numbers"),
        (write_parquet(one_bad, tmp_path / "negative.parquet"), "label is negative"),
    ]:
        with pytest.raises(InputError, match=message):
            model.retrain(data, **make_dask_options(client))
    for change, message in [
        ({"derived": ["pairs"]}, "--no-derive"),
        ({"params": {"linear_tree": True}}, "linear trees"),
    ]:
        with pytest.raises(InputError, match=message):
            replace_member(model, **change).retrain("t", **make_dask_options(client))
    wait_until(
        lambda: not any(client.processing().values()) and not any(client.has_what().values())
    )


def test_dask_retrain_rejects_shards_that_exceed_memory(model, client, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_retraining, "SHARD_COPY_COUNT", 100_000)
    with pytest.raises(InputError, match=r"at least 3\.00 GB.*Add workers"):
        model.retrain(
            write_parquet(make_table("regression"), tmp_path / "t.parquet"),
            **make_dask_options(client),
        )


def test_dask_retrain_fails_if_a_worker_is_lost(model, client, tmp_path):
    slow = replace_member(model, learning_rates=[1e-6] * 100_000, extra_seeds=None)
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(
            slow.retrain,
            write_parquet(make_table("regression"), tmp_path / "t.pq"),
            **make_dask_options(client),
        )
        wait_until(lambda: future.done() or "_train_part" in str(client.processing()))
        os.kill(min(client.run(os.getpid).values()), 9)
        with pytest.raises(DistoptError, match="Restart the workers"):
            future.result()
    client.restart()
