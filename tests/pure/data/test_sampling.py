"""`--sample` preserves class proportions, groups, time order and source row indices."""

import gc
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import make_frame, prepare_test_job
from hypothesis import given, settings
from hypothesis import strategies as st

from distopt.data.arrays import TRAIN, VALID
from distopt.data.sampling import RowSampler
from distopt.data.source import ReadOptions, Source
from distopt.data.target import TargetHints

ROW_COUNT = 12_000


@pytest.fixture
def write_parquet(tmp_path):
    """Return a function that writes a frame as a Parquet file with many row groups."""

    def write_frame(frame):
        frame.to_parquet(tmp_path / "t.parquet", row_group_size=700)
        return tmp_path / "t.parquet"

    return write_frame


@settings(max_examples=8)
@given(sizes=st.lists(st.integers(5, 5000), min_size=3, max_size=6), size=st.integers(100, 3000))
def test_sample_is_stratified_when_table_is_sorted_by_class(sizes, size, tmp_path_factory):
    sizes = np.array([4000, *sizes[1:]])
    labels = np.repeat(np.arange(len(sizes)), sizes)
    path = tmp_path_factory.mktemp("sample") / "t.parquet"
    make_frame(row_count=len(labels)).assign(y=labels).to_parquet(path, row_group_size=700)
    arrays = prepare_test_job(path, sample=size).table.arrays
    expected_counts = np.maximum(sizes * size / sizes.sum(), np.minimum(sizes, 10))
    assert np.abs(np.bincount(arrays.train.labels.astype(int)) - expected_counts).max() <= 1
    assert (labels[arrays.source_row_indices] == arrays.train.labels).all()


def test_sample_is_uniform_and_records_source_indices(write_parquet):
    frame = make_frame("regression", ROW_COUNT)
    frame.loc[::3, "y"] = np.nan
    table = prepare_test_job(write_parquet(frame), sample=2000).table
    indices = table.arrays.source_row_indices
    assert (table.metadata.row_count, table.metadata.source_row_count) == (2000, 8000)
    assert (np.diff(indices) > 0).all()
    assert np.bincount(indices * 4 // ROW_COUNT) == pytest.approx([500] * 4, abs=60)
    assert (table.arrays.train.features[:, 0] == frame["a"].to_numpy()[indices]).all()
    assert "Left out 4,000 rows with no target." in table.notes
    assert "2,000 of the table's 8,000 rows" in table.notes[-1]
    assert "distopt retrain" in table.notes[-1]


def test_sample_depends_on_seed_and_not_on_format(write_parquet, tmp_path):
    (frame := make_frame(row_count=ROW_COUNT)).to_csv(tmp_path / "t.csv", index=False)
    samples = [
        prepare_test_job(data, sample=500, seed=seed).table.arrays.source_row_indices.tolist()
        for data, seed in [
            (frame, 1),
            (write_parquet(frame), 1),
            (tmp_path / "t.csv", 1),
            (frame, 2),
        ]
    ]
    assert samples[0] == samples[1] == samples[2] != samples[3]


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("ranking", {"query": "search"}),
        ("binary", {"validation": {"kind": "group", "column": "search"}}),
    ],
)
def test_sample_keeps_noncontiguous_groups_whole(task, options, write_parquet):
    frame = make_frame(task, ROW_COUNT).assign(search=np.arange(ROW_COUNT) * 7 % 601)
    indices = prepare_test_job(
        write_parquet(frame), sample=1000, **options
    ).table.arrays.source_row_indices
    is_in_sampled_group = frame["search"].isin(frame["search"][indices])
    assert sorted(indices) == np.flatnonzero(is_in_sampled_group).tolist()
    assert 1000 <= len(indices) < 1200


def test_sample_includes_groups_of_rare_class(write_parquet):
    shops = np.arange(ROW_COUNT) % 600
    frame = make_frame(row_count=ROW_COUNT).assign(
        shop=shops, y=(shops < 6) & (np.arange(ROW_COUNT) > 9000)
    )
    validation = {"kind": "group", "column": "shop"}
    indices = prepare_test_job(
        write_parquet(frame), sample=500, validation=validation
    ).table.arrays.source_row_indices
    assert np.isin(np.flatnonzero(shops < 6), indices).all()


def test_sample_covers_time_range_and_gap_counts_source_rows(write_parquet):
    validation = {"kind": "time", "gap": 500}
    arrays = prepare_test_job(
        write_parquet(make_frame(row_count=ROW_COUNT)), sample=1000, validation=validation
    ).table.arrays
    assert arrays.source_row_indices[0] < 100 and arrays.source_row_indices[-1] > ROW_COUNT - 100
    past, future = (
        arrays.source_row_indices[arrays.splits.get_row_indices(0, role)] for role in (TRAIN, VALID)
    )
    assert 500 < future.min() - past.max() < 600


def test_full_size_sample_equals_unsampled_table(write_parquet):
    path = write_parquet(make_frame(row_count=2000))
    unsampled, sampled = (
        prepare_test_job(path, **options).table for options in ({}, {"sample": 2000})
    )
    assert (sampled.metadata, sampled.notes) == (unsampled.metadata, unsampled.notes)


def test_sample_detects_total_rows_and_row_number_columns(tmp_path):
    frame = make_frame("regression", 3000).assign(line=np.arange(3000))
    total = pd.DataFrame([{"colour": "Total", "y": frame["y"].sum()}])
    pd.concat([frame, total]).to_csv(tmp_path / "t.csv", index=False)
    schema = prepare_test_job(tmp_path / "t.csv", sample=200).table.schema
    assert [row for row, _ in schema.source["left_out"]] == [3000]
    assert "line" not in schema.feature_names


def test_sampler_releases_consumed_batches():
    references = []
    live_batch_counts = []

    def read_batches():
        for seed in range(12):
            references.append(weakref.ref(x := np.random.default_rng(seed).random(2000)))
            live_batch_counts.append(sum(reference() is not None for reference in references))
            yield pa.table([x, x + 1], ["x", "y"])

    gc.disable()  # a collection would hide a reference cycle
    try:
        sampler = RowSampler(100, "y", TargetHints(), None, 0)
        sampler.read_sample(Source("t", ["x", "y"], read_batches), ReadOptions(), [], [])
    finally:
        gc.enable()
    assert len(live_batch_counts) == 12 and max(live_batch_counts) <= 4
